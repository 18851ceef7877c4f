import importlib.util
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
from tests.support import emulator  # noqa: E402
from tests.support.machine import DEVICES  # noqa: E402

TRANSPORTS = ["rest", "flight"]
# A bare GPU host has no web stack, and these import it.
_SERVED = ["api", "store/test_durability.py", "distributed/test_faults.py", "distributed/test_hosts.py"]
collect_ignore = [] if importlib.util.find_spec("fastapi") else [f"service/{path}" for path in _SERVED]
collect_ignore += [] if importlib.util.find_spec("torch_geometric") else ["sdk/pyg", "project/test_help.py"]


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A real service process, which tests share. It is durable, as one in use would be."""
    pytest.importorskip("fastapi")
    from fanin_service.cli.process import ServiceProcess

    with ServiceProcess("--data-dir", tmp_path_factory.mktemp("data"), "--log-level", "error") as running:
        yield running


@pytest.fixture(scope="session")
def url(service):
    return service.url


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, timeout=120) as session:
        yield session
        for graph in session.get("/v1/graphs").json()["graphs"]:
            fanin.connect(url).graph(graph["name"]).delete()


def _connect(request):
    if request.param in TRANSPORTS:
        request.getfixturevalue("http")
        service = request.getfixturevalue("service")
        return fanin.connect(service.url if request.param == "rest" else service.flight_url)
    return emulator.connect() if request.param == "emulated" else fanin.connect(device=request.param)


@pytest.fixture(params=[*DEVICES, *TRANSPORTS])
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


# With these, `pytest -m quick` passes through every layer.
_QUICK = [
    *("sdk/protocol/", "sdk/io/test_readers", "sdk/io/test_formats", "sdk/transforms/", "sdk/interop/"),
    *("sdk/lazy/test_call_cache", "sdk/ops/test_operators", "sdk/ops/test_reducers", "sdk/pyg/test_models", "sdk/nn/"),
    *("sdk/graphs/test_graphs.py::test_a_field", "sdk/graphs/test_vertex_programs.py::test_a_model_and_its_gradients"),
    *("service/api/test_rest", "service/api/test_flight", "service/cli/test_self_check"),
    *("service/compiler/test_integers", "service/runtime/test_waits"),
    *("service/serving/", "service/store/test_derived"),
    "service/store/test_durability.py::test_every_released_format",
    "service/distributed/test_programs.py::test_a_heterograph",
    *("kernels/test_cpu_walks", "kernels/test_emulator"),
]


def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(tuple(_QUICK)):
            item.add_marker(pytest.mark.quick)
