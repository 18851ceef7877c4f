import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support.machine import ROOT


def accuracy(script, *arguments):
    printed = subprocess.check_output([sys.executable, ROOT / "clients/examples" / script, *arguments], text=True)
    return float(re.findall(r"accuracy ([\d.]+)%", printed)[-1])


def test_sgc_through_the_service_is_within_a_point_of_its_paper(shared, http, url):
    assert 80 <= accuracy("sgc_cora.py", shared / "data/cora", "--url", url) <= 82


def test_gcn_comes_within_a_point_of_its_paper(shared):
    assert accuracy("gcn_cora.py", shared / "data/cora") >= 80.5


def test_gcn_trains_through_a_service_as_it_does_embedded(shared, http, url):
    short_run = "gcn_cora.py", shared / "data/cora", "--seeds", "1", "--epochs", "100"

    assert accuracy(*short_run, "--url", url) == accuracy(*short_run) > 60


def test_gat_comes_within_a_point_of_its_paper(shared):
    assert accuracy("gat_cora.py", shared / "data/cora") >= 82


def test_rgcn_learns_on_wn18rr(shared):
    assert accuracy("rgcn_wn18rr.py", shared / "data/wn18rr", "--epochs", "10") > 70


def test_sage_trained_on_sampled_blocks_is_as_good_deployed(shared):
    assert accuracy("sage_blocks_cora.py", shared / "data/cora") >= 78


def test_pygs_sage_trains_from_the_loader(shared):
    assert accuracy("pyg_sage_cora.py", shared / "data/cora") >= 78


def test_the_f1_model_beats_the_reference_and_is_served_as_it_was_tested(shared, http, url):
    command = [sys.executable, ROOT / "clients/examples/f1_dnf.py", shared / "data/f1", "--seeds", "1", "--url", url]

    printed = subprocess.check_output(command, text=True)

    frozen, rolling = map(float, re.findall(r"([\d.]+) ±", printed))
    assert frozen >= 72 and rolling >= 83 and "served scores equal offline ones" in printed


def test_lightgcn_comes_within_a_hundredth_of_its_published_recall_through_top_k(shared):
    command = [sys.executable, ROOT / "clients/examples/lightgcn_lastfm.py", shared / "data/lastfm"]

    assert float(subprocess.check_output(command, text=True).split()[-1]) >= 0.196


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_tutorial_prints_what_it_shows_and_a_bad_rating_raises_the_risk(shared, http, url):
    text = (ROOT / "docs/tutorial.md").read_text().replace("http://localhost:8000", url).replace("localhost:8000", url)
    loading, asking = re.findall(r"```bash\n(.*?)```", text, re.DOTALL)
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))

    def run(*command):
        return subprocess.check_output(command, text=True, cwd=shared / "data/formats").splitlines()

    def shell(block):
        lines = [line.replace("fanin ", f"{sys.executable} -m fanin_service ") for line in block.splitlines()]
        return [run(*shlex.split(line))[0] for line in lines if not line.startswith("#")]

    printed = [*shell(loading), *run(sys.executable, "-c", code), *shell(asking)]

    shown = re.findall(r"(?:^|\)  )# (.*)", loading + code + asking, re.MULTILINE)
    for line, expected in zip(printed, shown, strict=True):  # trained numbers differ a little between machines
        assert re.sub(r"0\.[\d.]+", "", line) == re.sub(r"0\.[\d.]+", "", expected)
        assert _fractions(line) == pytest.approx(_fractions(expected), abs=0.02)
    before, after = (json.loads(line)["out"]["data"][0] for line in printed[-3::2])
    assert after > 2 * before


def _fractions(line):
    return [float(digits) for digits in re.findall(r"0\.\d+", line)]
