"""Host memory for results: checked before it is taken, and reused once its tensor is gone.

Fresh pages cost more than most kernels do, so large buffers are mapped as huge pages and pooled.
"""

import contextlib
import math
import mmap
import os
import re
import weakref
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from fanin_kernels import cgroups, environment

DEFAULT_POOL_MB = 1024
_POOLED_FROM = 2**18
_CHECKED_FROM = 2**26
_HUGE_PAGE = 2**21
_MAX_IDLE_BUFFERS = 64
_CARRIERS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}

# Finalizers append from any thread at any time, so this takes no lock: each deque call is atomic.
_idle: deque[mmap.mmap] = deque()
_lent: dict[int, tuple[weakref.ref[np.ndarray], mmap.mmap]] = {}
_pool_bytes = environment.megabytes("FANIN_BUFFER_POOL_MB", DEFAULT_POOL_MB)


def available() -> int:
    """Bytes that this process can still take, within the limits of its cgroups."""
    free = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    with contextlib.suppress(OSError, ValueError):
        free = _figure("/proc/meminfo", "MemAvailable:") * 1024
    return min([free, *cgroups.memory_left()])


def idle_bytes() -> int:
    return sum(map(len, list(_idle)))


def release_idle() -> None:
    _idle.clear()


def resize_pool(nbytes: int) -> None:
    """Keep this many bytes of idle buffers, unless the operator has chosen an amount."""
    global _pool_bytes
    if "FANIN_BUFFER_POOL_MB" not in os.environ:
        _pool_bytes = nbytes


def limit_pool(nbytes: int) -> None:
    resize_pool(min(_pool_bytes, nbytes))


def require(nbytes: int, purpose: str) -> None:
    """Refuse what cannot fit now, since Linux would grant it and then kill the process."""
    if nbytes >= _CHECKED_FROM and nbytes > available():
        release_idle()
        if nbytes > (free := available()):
            raise MemoryError(f"{purpose} needs {nbytes:,} bytes, but {free:,} are free")


def empty(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < _POOLED_FROM:
        return torch.empty(shape, dtype=dtype, device="cpu")
    buffer = _take(_size_class(nbytes), shape)
    lease = np.ndarray(shape, _CARRIERS[dtype.itemsize], buffer)
    loan = weakref.ref(lease, _give_back)
    _lent[id(loan)] = loan, buffer
    # A view as another dtype is a tensor in its own right, which autograd lets a caller change in place.
    return torch.from_numpy(lease).view(dtype)


def buffer(nbytes: int) -> memoryview:
    """Bytes to fill, which start on a cache line."""
    return empty([nbytes], torch.uint8).numpy().data


def _size_class(nbytes: int) -> int:
    step = min(max(1 << (nbytes.bit_length() - 4), _HUGE_PAGE), 1 << (nbytes.bit_length() - 1))
    return -(-nbytes // step) * step


def _take(size: int, shape: Sequence[int]) -> mmap.mmap:
    for buffer in reversed(list(_idle)):  # the latest is the likeliest to be in the cache
        if len(buffer) == size:
            with contextlib.suppress(ValueError):
                _idle.remove(buffer)
                return buffer
    require(size, f"a tensor of shape {tuple(shape)}")
    try:
        buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"a tensor of shape {tuple(shape)} needs {size:,} bytes: {error.strerror}") from error
    with contextlib.suppress(AttributeError, OSError):
        buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer


def _give_back(loan: weakref.ref[np.ndarray]) -> None:
    _idle.append(_lent.pop(id(loan))[1])
    with contextlib.suppress(IndexError):
        while len(_idle) > _MAX_IDLE_BUFFERS or idle_bytes() > _pool_bytes:
            _idle.popleft()


def _figure(path: str, name: str) -> int:
    match = re.search(rf"^{name} +(\d+)", Path(path).read_text(), re.MULTILINE)
    return int(match[1] if match else "")
