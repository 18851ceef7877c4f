"""The on-disk cache of compiled code, keyed by content and safe to share between processes and hosts."""

import contextlib
import functools
import hashlib
import os
import platform
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from fanin_kernels import environment
from fanin_kernels.errors import KernelUnavailable

Loaded = TypeVar("Loaded")

CSRC = Path(__file__).parents[1] / "csrc"
DEFAULT_LIMIT_MB = 512
_BUILDS_BETWEEN_TRIMS = 64

builds = 0  # made by this process
_unloadable: set[str] = set()


def directory() -> Path:
    return Path(os.environ.get("FANIN_KERNEL_CACHE") or _users_directory())


def writable_directory() -> Path:
    """What a read-only cache lacks is built in the user's own."""
    chosen = directory()
    return _users_directory() if os.path.isdir(chosen) and not os.access(chosen, os.W_OK) else chosen


def limit() -> int:
    return environment.megabytes("FANIN_KERNEL_CACHE_MB", DEFAULT_LIMIT_MB)


@functools.cache
def sources_digest(root: Path, *folders: str) -> str:
    files = sorted(path for folder in folders for path in (root / folder).iterdir())
    return _digest(path.read_text() for path in files)


def find(key: Sequence[str], suffix: str) -> Path | None:
    limit()  # a bad setting shows at the start, and not at the first trim
    name = _name(key, suffix)
    for folder in (directory(), writable_directory()):
        if os.access(folder / name, os.R_OK):
            with contextlib.suppress(OSError):  # a read-only cache still serves
                os.utime(folder / name)
            return folder / name
    return None


def get_or_build(key: Sequence[str], suffix: str, build: Callable[[Path], None]) -> Path:
    """The cached file for `key`. On a miss, `build` writes it, and it appears whole or not at all."""
    global builds
    if found := find(key, suffix):
        return found
    path = writable_directory() / _name(key, suffix)
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o755)  # others may load this code, but never write it
        with tempfile.TemporaryDirectory(prefix="building-", dir=path.parent) as scratch:
            built = Path(scratch) / path.name
            build(built)
            with built.open("rb") as file:
                os.fsync(file.fileno())
            built.replace(path)
    except OSError as error:
        raise KernelUnavailable(
            f"cannot write the kernel cache {path.parent}: {error.strerror}; "
            "set FANIN_KERNEL_CACHE to a writable directory"
        ) from error
    if builds % _BUILDS_BETWEEN_TRIMS == 0:
        trim(keep=path)
    builds += 1
    return path


def load(build: Callable[[], Path | str], open_library: Callable[[str], Loaded]) -> Loaded:
    """Open the library that `build` caches.

    One that does not open is built again under another name: it may serve the newer system that made it.
    """
    path = Path(build())
    try:
        return open_library(str(path))
    except (OSError, RuntimeError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
    _unloadable.add(path.name)
    try:
        return open_library(str(build()))
    except (OSError, RuntimeError) as error:
        raise KernelUnavailable(f"cannot load {path} ({cause}), nor build it again: {error}") from error


def trim(keep: Path) -> None:
    """Remove the least recently loaded files beside `keep`, until the cache is within its limit."""
    room = limit()
    # Another process may be trimming too.
    with contextlib.suppress(FileNotFoundError):
        ours = [(path.stat(), path) for path in keep.parent.glob("[0-9a-f]" * 32 + ".*")]
        for status, path in sorted(ours, key=lambda entry: -entry[0].st_mtime):
            room -= status.st_size
            if room < 0 and path != keep:
                path.unlink()


def _users_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "fanin" / "kernels"


def _name(key: Sequence[str], suffix: str) -> str:
    name = _digest(key) + suffix
    return _digest([name, *platform.libc_ver()]) + suffix if name in _unloadable else name


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]
