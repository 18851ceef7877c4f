"""The host's C++ compiler, which builds the extension and the CPU kernels."""

import functools
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from fanin_kernels import cache
from fanin_kernels.errors import KernelUnavailable

TIMEOUT_SECONDS = 300


def command() -> tuple[str, ...]:
    if chosen := os.environ.get("CXX"):
        return tuple(shlex.split(chosen))
    if found := next(filter(None, map(shutil.which, ("g++", "clang++", "c++"))), None):
        return (found,)
    raise KernelUnavailable(
        "Fanin compiles its kernels on first use, and found no C++ compiler; "
        "install one (`apt-get install g++`) or name it in CXX"
    )


@functools.cache
def version(compiler: tuple[str, ...]) -> str:
    return _run([*compiler, "--version"]).partition("\n")[0]


def build_library(source: str, flags: Sequence[str], headers: str, paths: Sequence[str] = ()) -> Path:
    """Compile `source` to a shared library, or find it in the cache.

    Args:
        headers: A digest of what the source includes.
        paths: Include and library options. They differ between installs, so they stay out of the key.
    """
    compiler = command()

    def build(output: Path) -> None:
        common = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-x", "c++", "-", "-o", str(output)]
        _run([*compiler, *common, *paths, *flags], source)

    return cache.get_or_build([source, headers, version(compiler), platform.machine(), *flags], ".so", build)


def _run(arguments: list[str], source: str = "") -> str:
    try:
        done = subprocess.run(arguments, input=source, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise KernelUnavailable(f"cannot run the C++ compiler {arguments[0]}: {error}") from error
    if done.returncode != 0:
        errors = [line for line in done.stderr.splitlines() if "error" in line] or [done.stderr]
        detail = "\n".join(errors[:5])[:1000].strip()
        raise KernelUnavailable(f"the C++ compiler {arguments[0]} failed with status {done.returncode}: {detail}")
    return done.stdout
