"""Whole programs in DGL's idiom, each in a process of its own, under DGL and with only the imports changed."""

import json
import re
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose

from tests.support.machine import ROOT

PREAMBLES = {
    "dgl": f"import sys, torch; sys.path.append({str(ROOT)!r})\n"
    "from benchmarks import peers; peers.dgl(torch.device('cpu'))",
    "fanin": "import sys; sys.modules['dgl'] = None",  # so that it cannot be imported
}


@pytest.fixture
def run(dgl, tmp_path):
    def run(name, library):
        source = (ROOT / f"tests/support/dgl_programs/{name}.py").read_text()
        source = re.sub(r"^(import|from) dgl\b", rf"\1 {library}", source, flags=re.M)
        source = re.sub(r"^import fanin$", "import fanin as dgl", source, flags=re.M)
        command = [sys.executable, "-c", f"{PREAMBLES[library]}\n{source}"]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return json.loads(ended.stdout.splitlines()[-1])

    return run


def assert_agree(ours, theirs, *names):
    for name in names:
        assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.parametrize(("writer", "reader"), [("dgl", "fanin"), ("fanin", "dgl")])
def test_molecule_regression_from_the_other_librarys_file(run, writer, reader):
    wrote, read = run("molecules", writer), run("molecules", reader)

    assert (wrote["loaded"], read["loaded"]) == (False, True)
    assert_agree(read, wrote, "losses", "predictions")
    assert sum(read["losses"][-4:]) < sum(read["losses"][:4]) / 2


def test_sampled_link_prediction_on_a_heterograph(run):
    ours, theirs = run("links", "fanin"), run("links", "dgl")

    assert_agree(ours, theirs, "losses", "before")
    # From here the two draw different neighbours and negatives.
    assert ours["before"] < 0.6 and ours["after"] > 0.99
    assert ours["after"] == pytest.approx(theirs["after"], abs=0.01)


def test_a_line_graph_model(run):
    ours, theirs = run("line_graphs", "fanin"), run("line_graphs", "dgl")

    assert_agree(ours, theirs, "losses", "predictions")
    assert ours["losses"][-1] < ours["losses"][0] / 2
