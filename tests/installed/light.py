"""Run by full.py where only fanin-client is installed. Usage: light.py [a service's URLs]"""

import importlib
import importlib.util
import pkgutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np

import fanin
from fanin import fn, ops
from fanin import functional as F

ROOT = Path(__file__).resolve().parents[2]


def refusal(call):
    try:
        call()
    except fanin.Unavailable as error:
        return str(error)
    raise AssertionError("it was not refused")


def check_files():
    assert not any(map(importlib.util.find_spec, ("torch", "fanin_service", "fanin_kernels", "fastapi")))
    assert "fanin/py.typed" in map(str, metadata.files("fanin-client"))
    assert metadata.distribution("fanin-client").read_text("licenses/LICENSE") == (ROOT / "LICENSE").read_text()
    for module in pkgutil.walk_packages(fanin.__path__, "fanin."):
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            assert error.name == "torch" or module.name in ("fanin.nn", "fanin.pyg"), (
                f"{module.name} needs {error.name}"
            )


def check_service(url):
    with fanin.connect(url) as client, tempfile.TemporaryDirectory() as folder:
        g = client.create_graph(([0], [1]))
        assert ops.copy_u_sum(g, np.float32([1, 2])).tolist() == [0, 1]

        Path(folder, "edges.csv").write_text("src,dst,w\na,c,2\nb,c,-3\nc,a,1\n")
        g = client.load_graph(Path(folder, "edges.csv"))
        g.ndata["x"] = np.float32([1, 2, 4])
        g.update_all(fn.u_mul_e("x", "w", "m"), fn.sum("m", "h"))
        assert g.ndata["h"].numpy().tolist() == [4, 0, -4]
        g.deploy("score", F.relu(ops.copy_u_sum(g, g.ndata["x"])))
        assert g.run("score", nodes=["c"]).tolist() == [3]
        assert fanin.vertex_program(lambda v: v.max(v.innbs.x))(g).numpy().tolist() == [4, 0, 2]

        assert "pip install torch" in refusal(g.ndata["x"].torch)


def check_refusals():
    assert "pip install torch" in refusal(lambda: fanin.nn)
    assert "pip install torch" in refusal(lambda: fanin.pyg)
    for embedded in (fanin.connect, lambda: ops.segment_reduce([1], [1.0]), lambda: fanin.graph(([0], [1]))):
        assert "install the full `fanin`" in refusal(embedded)


if __name__ == "__main__":
    check_files()
    check_refusals()
    for url in sys.argv[1:]:
        check_service(url)
