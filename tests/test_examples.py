import re
import subprocess
import sys

from tests.conftest import ROOT


def accuracy(script, *arguments):
    printed = subprocess.check_output([sys.executable, ROOT / "clients/examples" / script, *arguments], text=True)
    return float(re.findall(r"accuracy ([\d.]+)%", printed)[-1])


def test_sgc_through_the_service_is_within_a_point_of_its_paper(shared, http, url):
    assert 80 <= accuracy("sgc_cora.py", shared / "data/cora", "--url", url) <= 82


def test_the_readmes_python_runs(http, url):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]

    printed = subprocess.check_output([sys.executable, "-c", code.replace("http://localhost:8000", url)], text=True)

    assert printed.splitlines() == re.findall(r"print\(.*\) +# (.*)", code)


def test_gcn_comes_within_a_point_of_its_paper(shared):
    assert accuracy("gcn_cora.py", shared / "data/cora") >= 80.5


def test_gcn_trains_through_a_service_as_it_does_embedded(shared, http, url):
    short_run = "gcn_cora.py", shared / "data/cora", "--seeds", "1", "--epochs", "100"

    assert accuracy(*short_run, "--url", url) == accuracy(*short_run) > 60


def test_gat_comes_within_a_point_of_its_paper(shared):
    assert accuracy("gat_cora.py", shared / "data/cora") >= 82


def test_rgcn_learns_on_wn18rr(shared):
    assert accuracy("rgcn_wn18rr.py", shared / "data/wn18rr", "--epochs", "10") > 70
