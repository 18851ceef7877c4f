"""The CUDA sources under NVIDIA's own compiler. No GPU is needed, and nothing here is timed."""

import functools
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks import sweep
from fanin import Client, compute, ops
from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.launch import sparse
from fanin_kernels.structure import device_search, locality
from fanin_kernels.toolchain import cache, nvrtc
from fanin_service.cli.recording import CudaRecorder
from fanin_service.engine import Engine
from tests.support import properties
from tests.support.emulator.compiled import AlsoCompiled

# Folders that `pip install --target` has put an NVRTC in, separated as in PATH.
NVRTC_FOLDERS = list(filter(None, os.environ.get("FANIN_TEST_NVRTC", "").split(os.pathsep)))
KNOWN_TO = {
    "12.6": [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90],
    "12.8": [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120],
    "13.0": [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121],
}
TINY = 'extern "C" __global__ void fanin_kernel(int* out) { *out = 1; }'


@pytest.mark.parametrize(
    ("check", "seed"), [(check, seed + i % 4) for i, (check, seed) in enumerate(properties.CASES[::4])]
)
def test_a_kernel_compiles_without_spills(check, seed):
    gpu = AlsoCompiled()

    check(Client(Engine(gpu)), seed)

    assert not gpu.logs or gpu.most(r"(\d+) bytes (?:spill|stack frame)") == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_common_kernels_leave_room_for_full_occupancy(dtype):
    gpu = AlsoCompiled()
    g, x = Client(Engine(gpu)).create_graph((np.arange(3), np.arange(3))), torch.ones(3, 64, dtype=dtype)

    ops.copy_u_sum(g, x), ops.u_mul_e_sum(g, x, x[:, :1]), ops.copy_u_max(g, x), ops.u_dot_v(g, x, x)
    ops.edge_softmax(g, x[:, :8])

    assert len(gpu.logs) == 10
    assert gpu.most(r"Used (\d+) registers") <= 64, gpu.logs
    assert gpu.most(r"(\d+) bytes (?:spill|stack frame)") == 0


@pytest.mark.parametrize(
    "name", ["sum16", "sum256", "sum128bf", "mul128", "dot128", "soft8", "gat128+", "mm64+", "mm256+"]
)
def test_a_hot_kernel_loads_sixteen_bytes_at_a_time_and_does_not_spill(name):
    gpu = AlsoCompiled()
    call = (sweep.STAGES | sweep.PRODUCTS)[name](3, 3, lambda *shape: torch.ones(shape))

    call(Client(Engine(gpu)).create_graph((np.arange(3), np.arange(3))))

    assert all(re.search(r"ld\.global\.nc\.v4\.[ub]32", ptx) for ptx in gpu.ptx)
    assert gpu.most(r"(\d+) bytes (?:spill|stack frame)") == 0


@pytest.fixture
def compiled_for(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> list[str]:
    """What NVRTC is asked for, from an empty cache. It gives the architecture's name in place of code."""
    asked = []

    def compile_cuda(source: str, architecture: str) -> nvrtc.Compiled:
        asked.append(architecture)
        return nvrtc.Compiled(f"cubin {architecture}".encode(), f"PTX {architecture}\0", "")

    monkeypatch.setenv("FANIN_KERNEL_CACHE", str(tmp_path))
    monkeypatch.setattr(nvrtc, "compile_cuda", compile_cuda)
    return asked


def pose_as(release: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(nvrtc, "_release", lambda: tuple(map(int, release.split("."))))
    monkeypatch.setattr(nvrtc, "architectures", lambda: KNOWN_TO[release])


@pytest.mark.parametrize(
    ("release", "card", "image"),
    [
        ("12.8", "sm_89", b"cubin sm_89"),
        ("12.8", "sm_90a", b"cubin sm_90"),
        ("12.8", "sm_103", b"cubin sm_100"),
        ("12.8", "sm_121", b"cubin sm_120"),
        ("12.8", "sm_110", b"PTX sm_100\0"),
        ("12.6", "sm_120", b"PTX sm_90\0"),
        ("13.0", "sm_103", b"cubin sm_103"),
    ],
)
def test_a_card_gets_the_nearest_image_that_runs_on_it(compiled_for, monkeypatch, release, card, image):
    pose_as(release, monkeypatch)

    assert [nvrtc.build_cubin(TINY, card).read_bytes() for _ in range(2)] == [image, image]
    assert len(compiled_for) == 1


def test_a_cached_cubin_serves_later_minors_but_no_tegra_and_no_other_major(compiled_for, monkeypatch):
    pose_as("13.0", monkeypatch)
    shipped = nvrtc.build_cubin(TINY, "sm_80")

    served = [card for card in (75, 86, 87, 89, 90) if nvrtc.build_cubin(TINY, f"sm_{card}") == shipped]

    assert served == [86, 89]
    assert compiled_for == ["sm_80", "sm_75", "sm_87", "sm_90"]


def test_precompiling_for_a_card_builds_its_own_cubin_which_it_then_prefers(compiled_for, monkeypatch):
    pose_as("13.0", monkeypatch)
    for name in ("sm_80", "sm_89"):
        CudaRecorder(name).compile(TINY)

    assert [nvrtc.build_cubin(TINY, name).read_bytes() for name in ("sm_86", "sm_89")] == [
        b"cubin sm_80",
        b"cubin sm_89",
    ]


@pytest.mark.parametrize(
    ("release", "card", "message"),
    [
        ("13.0", "sm_70", "7.0 is too old.*install a build of torch for CUDA 12.6"),
        ("12.6", "sm_61", "6.1 is too old.*use the device 'cpu'"),
        ("13.0", "h100", "'h100' is not a GPU architecture"),
    ],
)
def test_a_card_that_nothing_runs_on_is_refused_with_a_remedy(compiled_for, monkeypatch, release, card, message):
    pose_as(release, monkeypatch)

    with pytest.raises(KernelUnavailable, match=message):
        nvrtc.build_cubin(TINY, card)


def test_a_card_newer_than_nvrtc_gets_real_ptx_that_ends_as_a_c_string(tmp_path, monkeypatch):
    monkeypatch.setenv("FANIN_KERNEL_CACHE", str(tmp_path))

    image = nvrtc.build_cubin(TINY, "sm_990").read_bytes()

    assert b".entry fanin_kernel" in image
    assert image.index(b"\0") == len(image) - 1


@pytest.mark.parametrize(("release", "is_passed"), [((12, 8), False), ((12, 9), True), ((13, 0), True)])
def test_nvrtcs_own_cache_is_turned_off_where_it_has_one(monkeypatch, release, is_passed):
    given = []

    def refuse(program: object, count: int, options: list[bytes]) -> int:
        given.extend(options)
        return 6

    monkeypatch.setattr(nvrtc, "_release", lambda: release)
    monkeypatch.setattr(nvrtc._library(), "nvrtcCompileProgram", refuse)
    with pytest.raises(KernelUnavailable, match="with status 6"):
        nvrtc.compile_cuda(TINY, "sm_80")

    assert (b"--no-cache" in given) == is_passed


@functools.cache
def every_kind_of_kernel() -> list[str]:
    target = CudaRecorder("sm_80")
    client = Client(Engine(target))
    g = client.create_graph((np.arange(3), np.arange(3)))
    for name in ("sum1", "sum41", "sum128bf", "mul128", "dot128", "soft8", "gat128+"):
        sweep.STAGES[name](3, 3, lambda *shape: torch.ones(shape))(g)
    ops.copy_u_max(g, torch.ones(3, 64, dtype=torch.float16, requires_grad=True)).sum().backward()
    scattered = torch.ones(3, 1, 3, 1, dtype=torch.float64, requires_grad=True)  # its gradient sums over a table
    ops.u_mul_e_sum(g, torch.ones(3, 2, 1, 4).double(), scattered).sum().backward()
    ops.u_dot_v(g, *torch.ones(2, 3, 5000))
    g.ndata.update(x=torch.ones(3, 64), time=torch.ones(3, dtype=torch.int64))
    compute(*(ops.gspmm(g, "copy_lhs", reducer, g.ndata["x"]) for reducer in ("std", "logsumexp", "prod")))
    ops.copy_e_max(g, ops.u_sub_v(g, g.ndata["time"], g.ndata["time"]) // 7).numpy()
    for dtype, width in [
        (torch.float32, 128),
        (torch.float64, 16),
        (torch.float16, 128),
        (torch.bfloat16, 64),
        (torch.bfloat16, 41),
    ]:
        weights = torch.ones(1, width, width, dtype=dtype, requires_grad=True)
        ops.segment_mm(torch.ones(3, width, dtype=dtype), weights, [3], client=client).sum().backward()
    others = [locality.source(target), sparse.source(target, False, True), sparse.source(target, True, False)]
    others.append(device_search.source(target))
    return sorted({*target.sources, *others})


def test_the_sample_has_every_kind_of_kernel():
    kinds = {path.name for path in (cache.CSRC / "cuda").iterdir() if "__global__" in path.read_text()}
    sample = "".join(every_kind_of_kernel())

    assert set(re.findall(r'#include "cuda/(.+)"', sample)) == kinds
    assert all(f"{flag} = true" in sample for flag in ("kRolled", "kTabled", "kSharesEdges", "kSpreads", "kOuter"))


def given_compilers() -> list:
    cases = []
    for folder in NVRTC_FOLDERS:
        library = nvrtc.library_in(folder)
        assert library, f"FANIN_TEST_NVRTC names {folder}, which holds no NVRTC"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(nvrtc, "_library", lambda library=library: library)
            release, numbers = nvrtc.version().split()[1], nvrtc.architectures()
        cases += [pytest.param(library, number, id=f"{release}-sm_{number}") for number in numbers if number >= 75]
    return cases


@pytest.mark.skipif(not NVRTC_FOLDERS, reason="FANIN_TEST_NVRTC lists no folders")
@pytest.mark.parametrize(("library", "number"), given_compilers())
def test_every_kind_of_kernel_compiles_with_each_given_nvrtc(library, number, monkeypatch):
    monkeypatch.setattr(nvrtc, "_library", lambda: library)
    for source in every_kind_of_kernel():
        cubin, ptx, log = nvrtc.compile_cuda(source, f"sm_{number}")

        assert cubin.startswith(b"\x7fELF")
        assert "warning" not in log, log + source
        assert set(re.findall(r"(\d+) bytes (?:spill|stack frame)", log)) == {"0"}, log + source
        has_tensor_cores = "kBFloat16 = false" in source or ("kBFloat16 = true" in source and number >= 80)
        assert ("wmma.mma" in ptx) == has_tensor_cores, source


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_product_of_halves_and_its_gradient_compile_to_tensor_cores_without_atomics(dtype):
    gpu, weights = AlsoCompiled(), torch.ones(1, 128, 128, dtype=dtype, requires_grad=True)

    out = ops.segment_mm(torch.ones(3, 128, dtype=dtype), weights, [3], client=Client(Engine(gpu)))
    out.backward(torch.ones_like(out))

    assert len(gpu.ptx) == 4
    assert all(re.search(r"wmma\.mma\S*\.f32 ", ptx) and re.search(r"ld\.global\.nc\.v4", ptx) for ptx in gpu.ptx)
    assert not any(re.search(r"\s(atom|red)\.", ptx) for ptx in gpu.ptx)
    assert gpu.most(r"(\d+) bytes (?:spill|stack frame)") == 0
