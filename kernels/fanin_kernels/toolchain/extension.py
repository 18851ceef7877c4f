"""The torch extension. Each of its parts is built on first use, against the installed torch."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fanin_kernels.limits import MAX_SCALARS, MAX_SIZES, MAX_TENSORS
from fanin_kernels.toolchain import cache, host_compiler

_STABLE_ABI_2_10 = "0x020a000000000000"
_address = Tensor.data_ptr
_loading = {part: threading.Lock() for part in ("core", "search", "cuts")}


class Launch(NamedTuple):
    kernel: int
    tensors: Sequence[Tensor]
    sizes: Sequence[int]
    scalars: Sequence[float]


class Scratch(NamedTuple):
    """A tensor of which only the present strip's rows exist."""

    row_bytes: int
    uses: Sequence[tuple[int, int]]  # a launch's position, and the position among its tensors


@functools.cache
def ops(part: str = "core") -> Any:
    """`torch.ops.fanin`, with the operators of csrc/extension/{part}.cpp."""
    _library(part)
    return torch.ops.fanin


@functools.cache
def load_all() -> None:
    """For a process that should not stop later to compile."""
    with ThreadPoolExecutor() as compilers:
        list(compilers.map(ops, _loading))


def launch(
    kernel: int,
    gpu: int,
    grid: Sequence[int],
    tensors: Sequence[Tensor],
    sizes: Sequence[int],
    scalars: Sequence[float],
) -> None:
    """Trusts that the tensors are contiguous, and on the kernel's device. `gpu` is 0 for the CPU."""
    pack, run = _launcher(len(grid), len(tensors), len(sizes), len(scalars))
    if error := run(pack(kernel, gpu, *grid, *map(_address, tensors), *sizes, *scalars)):
        raise RuntimeError(error.decode(errors="replace"))


def launch_in_strips(launches: Sequence[Launch], scratch: Sequence[Scratch], rows: int, strips: int) -> None:
    """Run CPU kernels in turn on each strip of rows. See csrc/extension/launch.h."""
    jobs, uses, bytes_before = [], [], 0
    for kernel, tensors, sizes, scalars in launches:
        pack, _ = _launcher(0, len(tensors), len(sizes), len(scalars))
        jobs.append(pack(kernel, 0, *map(_address, tensors), *sizes, *scalars))
    for row_bytes, places in scratch:
        uses += [struct.pack("=4q", *place, row_bytes, bytes_before) for place in places]
        bytes_before += row_bytes
    if error := _function("fanin_launch_in_strips")(b"".join(jobs), len(jobs), b"".join(uses), len(uses), rows, strips):
        raise RuntimeError(error.decode(errors="replace"))


@functools.cache
def _launcher(*counts: int) -> tuple[Callable[..., bytes], Callable[[bytes], bytes | None]]:
    """Packs the `Launch` of csrc/extension/launch.h."""
    parts = zip(counts, (3, MAX_TENSORS, MAX_SIZES, MAX_SCALARS), "qQqd", strict=True)
    layout = struct.Struct("=QQ" + "".join(f"{used}{code}{8 * (room - used)}x" for used, room, code in parts))
    return layout.pack, _function("fanin_launch")


@functools.cache
def _function(name: str) -> Callable[..., bytes | None]:
    function = getattr(_library("core"), name)
    function.restype = ctypes.c_char_p
    return function


def _library(part: str) -> ctypes.CDLL:
    with _loading[part]:
        return _load(part)


@functools.cache
def _load(part: str) -> ctypes.CDLL:
    return cache.load(functools.partial(_build, part), _open)


def _build(part: str) -> Path:
    root = Path(torch.__file__).parent
    return host_compiler.build_library(
        f'#include "extension/{part}.cpp"',
        ["-O2", f"-DTORCH_TARGET_VERSION={_STABLE_ABI_2_10}", "-ltorch_cpu", "-ldl"],
        cache.sources_digest(cache.CSRC, "common", "extension"),
        [f"-I{cache.CSRC}", f"-I{root / 'include'}", f"-L{root / 'lib'}"],
        notice="Fanin is compiling its torch extension, which it does only once." if part == "core" else "",
    )


def _open(path: str) -> ctypes.CDLL:
    torch.ops.load_library(path)
    return ctypes.CDLL(path)
