"""The on-disk cache of compiled code, keyed by content and safe to share between processes."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from fanin_kernels.errors import KernelUnavailable

CSRC = Path(__file__).parent / "csrc"
DEFAULT_LIMIT_MB = 512
_BUILDS_BETWEEN_TRIMS = 64

builds = 0  # made by this process


def directory() -> Path:
    if chosen := os.environ.get("FANIN_KERNEL_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fanin" / "kernels"


@functools.cache
def sources_digest(root: Path, *folders: str) -> str:
    files = sorted(path for folder in folders for path in (root / folder).iterdir())
    return _digest(path.read_text() for path in files)


def get_or_build(key: Iterable[str], suffix: str, build: Callable[[Path], None]) -> Path:
    """The cached file for `key`. On a miss, `build` writes it, and it appears whole or not at all."""
    global builds
    path = directory() / (_digest(key) + suffix)
    if path.exists():
        with contextlib.suppress(OSError):  # a read-only cache still serves
            os.utime(path)
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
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


def trim(keep: Path) -> None:
    """Remove the least recently loaded files until the cache is within its limit."""
    room = float(os.environ.get("FANIN_KERNEL_CACHE_MB", DEFAULT_LIMIT_MB)) * 2**20
    # Another process may be trimming too.
    with contextlib.suppress(FileNotFoundError):
        ours = [(path.stat(), path) for path in directory().glob("[0-9a-f]" * 32 + ".*")]
        for status, path in sorted(ours, key=lambda entry: -entry[0].st_mtime):
            room -= status.st_size
            if room < 0 and path != keep:
                path.unlink()


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]
