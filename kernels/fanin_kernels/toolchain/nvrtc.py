"""NVRTC, which compiles CUDA kernels with no toolkit and no GPU. CUDA builds of torch ship it."""

import ctypes
import functools
import re
import sys
from pathlib import Path
from typing import NamedTuple

import torch

from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.toolchain import cache

_UNUSED_VARIABLE = 177  # not every stage needs every constant of its tiling
# Without --fmad=false the compiler picks what to fuse, and two kernels can disagree on one expression.
_OPTIONS = (
    f"--diag-suppress={_UNUSED_VARIABLE}",
    "--std=c++17",
    "--device-as-default-execution-space",
    "--fmad=false",
    "--ptxas-options=-v",
)
_MIN_BLOCKS = re.compile(r"kMinBlocks = (\d+);")
_OWN_CACHE_FROM = (12, 9)  # older releases refuse --no-cache
_OLDEST = 70  # kernels take their arguments as __grid_constant__
# NVIDIA promises no binary compatibility to or from a Tegra, such as Jetson Orin (87) or Thor (101, later 110).
_TEGRA = frozenset([72, 87, 88, 101, 110])


class Compiled(NamedTuple):
    cubin: bytes
    ptx: str
    log: str  # ptxas's count of registers and spills


def library_in(folder: str, major: str = "*") -> ctypes.CDLL | None:
    """The NVRTC that pip installed in `folder`, if there is one."""
    for path in sorted(Path(folder).glob(f"nvidia/*/lib/libnvrtc.so.{major}"), reverse=True):
        # NVRTC opens its companion by bare name, which only works once that is loaded.
        for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(str(path))
    return None


@functools.cache
def _library() -> ctypes.CDLL:
    # Torch's own major version is the one that the installed driver is known to load.
    major = (torch.version.cuda or "*").split(".")[0]
    for folder in sys.path:
        if found := library_in(folder, major):
            return found
    try:
        return ctypes.CDLL("libnvrtc.so" if major == "*" else f"libnvrtc.so.{major}")
    except OSError as error:
        raise KernelUnavailable(
            "CUDA kernels need NVRTC, which was not found; install a CUDA build of torch, "
            "or `pip install nvidia-cuda-nvrtc`"
        ) from error


def _release() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def version() -> str:
    return "NVRTC {}.{}".format(*_release())


def architectures() -> list[int]:
    """What this NVRTC compiles for, oldest first: 86 stands for sm_86."""
    count = ctypes.c_int()
    _library().nvrtcGetNumSupportedArchs(ctypes.byref(count))
    numbers = (ctypes.c_int * count.value)()
    _library().nvrtcGetSupportedArchs(numbers)
    return sorted(numbers)


def compile_cuda(source: str, architecture: str) -> Compiled:
    """A kernel asks for `kMinBlocks` on a multiprocessor, and settles for as many as it can have without spilling."""
    while True:
        compiled, asked = _compile(source, architecture), _MIN_BLOCKS.search(source)
        if not asked or asked[1] == "1" or not re.search(r"[1-9]\d* bytes (spill|stack frame)", compiled.log):
            return compiled
        source = _MIN_BLOCKS.sub(f"kMinBlocks = {int(asked[1]) * 3 // 4};", source)


def _compile(source: str, architecture: str) -> Compiled:
    nvrtc, program = _library(), ctypes.c_void_p()
    options = [option.encode() for option in (*_OPTIONS, f"-arch={architecture}", f"-I{cache.CSRC}")]
    if _release() >= _OWN_CACHE_FROM:
        options.append(b"--no-cache")  # a hit in NVRTC's own cache has an empty log, which would hide a spill

    def fetch(part: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
        return buffer.raw

    if status := nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None):
        raise KernelUnavailable(f"NVRTC could not start, with status {status}")
    try:
        status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise KernelUnavailable(f"NVRTC failed for {architecture}, with status {status}: {log[:1000]}")
        return Compiled(fetch("CUBIN"), fetch("PTX").decode(), log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def build_cubin(source: str, architecture: str) -> Path:
    """An image that a card of this architecture loads: any cached cubin that runs on it, or else `build_nearest`."""
    for number in _cubins_for(_number_of(architecture)):
        if found := cache.find(_key(source, number), ".cubin"):
            return found
    return build_nearest(source, architecture)


def build_nearest(source: str, architecture: str) -> Path:
    """The image for the nearest architecture that NVRTC knows: a cubin if one runs on the card, or else PTX.

    Raises:
        KernelUnavailable: The card is older than this NVRTC, or than the kernels, allow.
    """
    card, known = _number_of(architecture), architectures()
    if card < max(_OLDEST, known[0]):
        raise KernelUnavailable(_too_old(card, known[0]))
    native = [number for number in _cubins_for(card) if number in known]
    nearest = native[0] if native else max(number for number in known if number < card and number not in _TEGRA)

    def build(output: Path) -> None:
        compiled = compile_cuda(source, f"sm_{nearest}")
        # The driver is given no length, and reads PTX as a C string.
        output.write_bytes(compiled.cubin if native else compiled.ptx.rstrip("\0").encode() + b"\0")

    if native:
        return cache.get_or_build(_key(source, nearest), ".cubin", build)
    # A driver refuses the PTX of any later release, even one with its own major version.
    return cache.get_or_build([*_key(source, nearest), version()], ".ptx", build)


def _number_of(architecture: str) -> int:
    # The kernels use nothing that is special to a variant such as sm_90a.
    if named := re.fullmatch(r"sm_(\d+)[af]?", architecture):
        return int(named[1])
    raise KernelUnavailable(f"{architecture!r} is not a GPU architecture, such as sm_86")


def _cubins_for(card: int) -> list[int]:
    """The architectures whose cubins run on a card, nearest first: those of its major version, up to its minor."""
    older = range(card - 1, card // 10 * 10 - 1, -1)
    return [card] if card in _TEGRA else [card, *(number for number in older if number not in _TEGRA)]


def _key(source: str, number: int) -> list[str]:
    headers = cache.sources_digest(cache.CSRC, "common", "cuda")
    major = version().partition(".")[0]  # a driver loads the cubins of every release with its own major version
    return [source, headers, major, f"sm_{number}", *_OPTIONS]


def _too_old(card: int, oldest_known: int) -> str:
    remedy = (
        "install a build of torch for CUDA 12.6, whose NVRTC supports it"
        if card >= _OLDEST
        else f"no NVRTC builds Fanin's kernels for a GPU below sm_{_OLDEST}, so use the device 'cpu'"
    )
    return (
        f"NVRTC failed for sm_{card}: a GPU of compute capability {card // 10}.{card % 10} is too old, since "
        f"{version()} builds the kernels for sm_{max(_OLDEST, oldest_known)} and newer; {remedy}"
    )
