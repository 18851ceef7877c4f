import os
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Test processes share few cores, where threads that spin while they wait only hold each other up.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Subprocesses run this checkout too, installed or not.
_paths = [str(ROOT / folder) for folder in ("clients/python", "service", "kernels")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*_paths, os.environ.get("PYTHONPATH")]))

import httpx  # noqa: E402
import pytest  # noqa: E402

import fanin  # noqa: E402
from fanin_kernels.devices import gpu_count  # noqa: E402
from tests import emulator  # noqa: E402

DEVICES = ["cpu", "emulated", *(["cuda"] if gpu_count() else [])]


@pytest.fixture(scope="session")
def url():
    """A real service process."""
    pytest.importorskip("fastapi")
    from fanin_service.cli.demonstration import running_service

    with running_service() as address:
        yield address


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, timeout=120) as session:
        yield session
        for graph in session.get("/v1/graphs").json()["graphs"]:
            fanin.connect(url).graph(graph["name"]).delete()


def _connect(request):
    if request.param == "rest":
        request.getfixturevalue("http")
        return fanin.connect(request.getfixturevalue("url"))
    return emulator.connect() if request.param == "emulated" else fanin.connect(device=request.param)


@pytest.fixture(params=[*DEVICES, "rest"])
def client(request):
    """Every device, and every transport."""
    with _connect(request) as connected:
        yield connected


@pytest.fixture(params=DEVICES)
def device(request):
    """An embedded client on every device."""
    with _connect(request) as connected:
        yield connected


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the folder of real graphs and recorded results, ../shared, is absent")
    return folder
