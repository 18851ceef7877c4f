"""The torch extension, built on first use against the installed torch."""

import functools
import threading
from pathlib import Path
from typing import Any

import torch

from fanin_kernels import cache, host_compiler
from fanin_kernels.errors import KernelUnavailable

_STABLE_ABI_2_10 = "0x020a000000000000"
_loading = threading.Lock()


@functools.cache
def ops() -> Any:
    """`torch.ops.fanin`."""
    with _loading:
        if not hasattr(torch.ops.fanin, "launch_cpu"):
            _load()
    return torch.ops.fanin


def _load() -> None:
    root = Path(torch.__file__).parent
    library = host_compiler.build_library(
        '#include "extension/library.cpp"',
        ["-O2", f"-DTORCH_TARGET_VERSION={_STABLE_ABI_2_10}", "-ltorch_cpu", "-ldl"],
        cache.sources_digest(cache.CSRC, "common", "extension"),
        [f"-I{cache.CSRC}", f"-I{root / 'include'}", f"-L{root / 'lib'}"],
    )
    try:
        torch.ops.load_library(str(library))
    except OSError as error:
        raise KernelUnavailable(f"cannot load {library}: {error.__cause__ or error}") from error
