import json
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

pytest.importorskip("typer")

import fanin
from fanin import Client, nn, ops
from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.targets.cpu import CpuTarget, host_instruction_set
from fanin_kernels.targets.cuda import CudaTarget
from fanin_kernels.toolchain import extension, host_compiler, nvrtc
from fanin_service.cli import common_calls
from fanin_service.cli.precompile import fill_cache
from fanin_service.cli.process import ServiceProcess
from fanin_service.cli.recording import CpuRecorder, CudaRecorder
from fanin_service.engine import Engine
from tests.support import emulator

SRC, DST = np.random.default_rng(0).integers(50, size=(2, 2000))
FEW = {"groups": ["products"], "widths": [16], "dtypes": ["float32"], "jobs": 2}
ANOTHER_HOST = """
import os, sys
import pytest, torch
import fanin
from fanin import ops
from fanin_service.cli.diagnosis import diagnose

client = fanin.connect(device="cpu")
g, x = client.create_graph(([0, 1], [2, 2])), torch.ones(3, 16, requires_grad=True)
ops.copy_u_mean(g, x).sum().backward()
assert x.grad[:, 0].tolist() == [0.5, 0.5, 0]
if not torch.cuda.is_available():
    diagnose(as_json=True)
with pytest.raises(fanin.Unavailable, match="no C.. compiler; run `apt-get install g..` or `pip install ziglang`"):
    ops.copy_u_min(g, x.detach().double())

os.environ["CXX"] = sys.argv[1]
assert ops.copy_u_max(g, x)[2].tolist() == [1] * 16 and client.info()["compilations"] == 0
assert ops.copy_u_min(g, x.detach().double())[2].tolist() == [1] * 16 and client.info()["compilations"] == 1
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that the command has filled, and what it printed."""
    folder = tmp_path_factory.mktemp("kernels")
    options = ["--target", host_instruction_set(), "--target", "sm_80", "--only", "aggregation", "--width", "16"]
    command = [sys.executable, "-m", "fanin_service", "precompile", "--json", *options]
    return folder, subprocess.check_output(command, text=True, env=os.environ | {"FANIN_KERNEL_CACHE": str(folder)})


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    extension.load_all()
    monkeypatch.setenv("FANIN_KERNEL_CACHE", str(tmp_path))
    return tmp_path


def test_the_summary_counts_the_files(filled):
    folder, summary = filled
    counts = {name: target["kernels"] for name, target in json.loads(summary)["targets"].items()}

    assert counts["sm_80"] == len(list(folder.glob("*.cubin"))) > 0
    assert counts[host_instruction_set()] == len(list(folder.glob("*.so"))) - 3  # the parts of the extension


def test_a_new_service_starts_and_trains_without_compiling(filled):
    environment = {"FANIN_KERNEL_CACHE": str(filled[0])}
    with ServiceProcess("--device", "cpu", environment=environment) as service, fanin.connect(service.url) as client:
        g, x = client.create_graph((SRC, DST), name="g"), torch.rand(50, 16, requires_grad=True)
        g.ndata["x"] = x.detach()

        ops.copy_u_mean(g, g.ndata["x"]).numpy()
        (ops.copy_u_max(g, x) + ops.u_mul_e_sum(g, x, torch.rand(2000, 1, requires_grad=True))).sum().backward()
        assert client.info()["compilations"] == 0

        ops.copy_u_min(g, x.double())
        assert client.info()["compilations"] > 0


def test_another_host_loads_it_read_only_with_no_compiler_or_another(filled, tmp_path):
    copy = shutil.copytree(filled[0], tmp_path / "copy")
    for path in (*copy.iterdir(), copy):
        path.chmod(0o555)
    before = {path: path.stat().st_ino for path in copy.iterdir()}
    (tmp_path / "ziglang.py").touch()  # hides the package, if it is installed
    other = tmp_path / "other-c++"
    other.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo "c++ 99.0" && exit\n'
        f'PATH={shlex.quote(os.environ["PATH"])} exec {shlex.join(host_compiler.command())} "$@"'
    )
    other.chmod(0o755)
    # Root may write anywhere, unless it gives that up.
    ordinary = [shutil.which("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"] if not os.geteuid() else []
    if None in ordinary:
        pytest.skip("as root, a read-only folder needs setpriv")
    variables = {"PATH": "", "CXX": "", "FANIN_KERNEL_CACHE": str(copy), "XDG_CACHE_HOME": str(tmp_path / "own")}

    subprocess.run(
        [*ordinary, sys.executable, "-c", ANOTHER_HOST, other], cwd=tmp_path, env=os.environ | variables, check=True
    )

    assert {path: path.stat().st_ino for path in copy.iterdir()} == before
    assert len(list((tmp_path / "own/fanin/kernels").iterdir())) == 1


def test_the_common_calls_cover_the_kernels_of_large_graphs():
    class AsInUse(CpuRecorder):
        def __init__(self):
            CpuTarget.__init__(self)  # with the real thresholds
            self.name, self.sources = "host", set()

    common, used = CpuRecorder(host_instruction_set()), AsInUse()
    common_calls.make_calls(Client(Engine(common)), ["aggregation", "edges"], [1, 16], ["float32"])
    edges, nodes = int(used.leans_firmly_from_edges), 4096
    src, dst = torch.arange(edges) * nodes // edges, torch.arange(edges) * 7 % nodes
    g = Client(Engine(used)).create_graph((src, dst))
    x, weights, scores = (torch.ones(shape, requires_grad=True) for shape in [(nodes, 1), (edges, 1), (edges, 4)])

    for _ in range(3):  # communities wait for several walks
        outs = [ops.u_mul_e_sum(g, x, weights), ops.u_dot_v(g, x, x), ops.copy_u_max(g, x)]
        for out in (*outs, ops.edge_softmax(g, weights), ops.edge_softmax(g, scores)):
            out.backward(torch.ones_like(out))

    assert all(any(f"cpu/{name}.h" in source for source in used.sources) for name in ("labels", "softmax_sweep"))
    assert used.sources <= common.sources


def test_a_gpu_of_that_architecture_or_a_later_minor_finds_its_cubins(filled, monkeypatch):
    class Gpu(emulator.EmulatedGpu):
        def image(self, source):
            with monkeypatch.context() as patch:
                patch.setenv("FANIN_KERNEL_CACHE", str(filled[0]))
                patch.setattr(nvrtc, "compile_cuda", lambda *_: pytest.fail("not in the cache"))
                assert CudaTarget.image(self, source).startswith(b"\x7fELF")
            return super().image(source)

    def train(capability):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        x = torch.ones(50, 16, requires_grad=True)
        ops.copy_u_sum(Client(Engine(Gpu())).create_graph((SRC, DST)), x).sum().backward()
        return x.grad[:, 0].tolist()

    assert train((8, 0)) == train((8, 6)) == train((8, 9)) == np.bincount(SRC).tolist()
    with pytest.raises(pytest.fail.Exception, match="not in the cache"):
        train((9, 0))


@pytest.mark.parametrize(("kind", "name"), [(CpuRecorder, "avx512"), (CudaRecorder, "sm_90")])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_common_calls_cover_models_on_another_graph(kind, name, dtype):
    common, used = kind(name), kind(name)
    used.can_compile = lambda: False
    common_calls.make_calls(Client(Engine(common)), common_calls.GROUPS, [64], [dtype])
    g = Client(Engine(used)).create_graph((SRC, DST))

    for layer in (nn.GraphConv(100, 64), nn.SAGEConv(64, 70, "mean"), nn.GATConv(5, 8, 8), nn.GATv2Conv(5, 16, 4)):
        width = {nn.GraphConv: 100, nn.SAGEConv: 64}.get(type(layer), 5)
        x = torch.ones(50, width, dtype=getattr(torch, dtype), requires_grad=True)
        layer.to(x.dtype)(g, x).sum().backward()

    assert set() < used.sources <= common.sources


def test_the_common_calls_cover_whole_layers_of_their_own_width():
    common, used = CpuRecorder("avx512"), CpuRecorder("avx512")
    common_calls.make_calls(Client(Engine(common)), ["layers"], [64], ["float32"])
    g = Client(Engine(used)).create_graph((SRC, DST))

    for layer in (nn.GraphConv(64, 64), nn.SAGEConv(64, 64, "mean"), nn.GATConv(64, 8, 8)):
        layer(g, torch.ones(50, 64, requires_grad=True)).sum().backward()

    assert set() < used.sources <= common.sources


def test_a_missing_nvrtc_is_an_error_only_if_cuda_was_named(empty_cache, monkeypatch, capsys):
    def absent():
        raise KernelUnavailable("CUDA kernels need NVRTC")

    monkeypatch.setattr(nvrtc, "_library", absent)
    monkeypatch.setattr(common_calls, "make_calls", lambda *_: None)
    for target in ("sm_86", "cuda"):
        with pytest.raises(fanin.Unavailable, match="^CUDA kernels need NVRTC$"):
            fill_cache(["cpu", target], **FEW)
    assert not list(empty_cache.iterdir())

    fill_cache([], **FEW)

    assert capsys.readouterr().err.startswith("Skipping CUDA: CUDA kernels need NVRTC\n")
    assert {path.suffix for path in empty_cache.iterdir()} == {".so"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": ["h100"]}, "--target is 'h100'; use cpu, cuda"),
        ({"targets": ["sm_10"]}, "NVRTC failed for sm_10"),
        ({"groups": ["all"]}, "--only is 'all'; use one of aggregation"),
        ({"dtypes": ["int8"]}, "--dtype is 'int8'; use one of float32"),
    ],
)
def test_a_bad_choice_is_one_line(empty_cache, change, message):
    with pytest.raises(fanin.FaninError, match=rf"^{message}[^\n]*\Z"):
        fill_cache(**{"targets": ["cpu"], **FEW, **change})
