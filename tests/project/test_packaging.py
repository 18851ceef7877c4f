"""The two distributions describe one package. `.ci/check-installs` builds and installs them."""

import tomllib

from tests.support.machine import ROOT

CLIENT = ROOT / "clients/python"


def test_the_client_asks_for_what_the_full_distribution_does():
    full, client = (tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, CLIENT))

    assert set(client["dependencies"]) < set(full["dependencies"])
    assert client["requires-python"] == full["requires-python"]
    assert (CLIENT / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
