"""Settings for glibc's allocator that suit a long-lived service. With another C library they do nothing."""

import contextlib
import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_libc = ctypes.CDLL(None)


def tune() -> None:
    """Left alone, glibc maps fresh pages for every Flight batch, and each thread's arena keeps what it has freed."""
    with contextlib.suppress(AttributeError):
        for option, value in ((_M_MMAP_THRESHOLD, 2**21), (_M_TRIM_THRESHOLD, 2**25), (_M_ARENA_MAX, 2)):
            _libc.mallopt(option, value)


def release_free_pages() -> None:
    """By itself glibc returns only the top of a heap, so the holes that requests leave would add up."""
    with contextlib.suppress(AttributeError):
        _libc.malloc_trim(ctypes.c_size_t(0))
