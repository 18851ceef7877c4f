"""The host's C++ compiler, which builds the extension and the CPU kernels."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.toolchain import cache, zig

TIMEOUT_SECONDS = 600  # Zig builds its C++ library on first use
HOW_TO_INSTALL = "run `apt-get install g++` or `pip install ziglang` (the extra fanin[compiler]), or name one in CXX"


def is_present() -> bool:
    return bool(_find())


def command() -> tuple[str, ...]:
    if found := _find():
        return found
    raise KernelUnavailable(f"a kernel is not in {cache.directory()}, and there is no C++ compiler; {HOW_TO_INSTALL}")


def try_out() -> str:
    """Build a small library outside the cache, and return the compiler's name and version."""
    compiler = command()
    with tempfile.TemporaryDirectory() as scratch:
        _compile(compiler, "inline constexpr int kSinceCpp17 = 0;", ["-nostdlib"], Path(scratch, "trial.so"))
    return _run([*compiler, "--version"]).partition("\n")[0] + (", from Zig" if zig.is_zig(compiler) else "")


def build_library(source: str, flags: Sequence[str], headers: str, paths: Sequence[str] = (), notice: str = "") -> Path:
    """Compile `source` to a shared library, or find it in the cache.

    The compiler is no part of the key, so a host with another one, or with none, finds the same files.

    Args:
        headers: A digest of what the source includes.
        paths: Include and library options. They differ between installs, so they stay out of the key.
        notice: Shown on a terminal before a long build.
    """
    key = [source, headers, platform.machine(), *flags]
    if found := cache.find(key, ".so"):
        return found
    compiler = command()
    if notice and sys.stderr and sys.stderr.isatty():
        print(f"{notice} {zig.NOTICE}" if zig.is_zig(compiler) else notice, file=sys.stderr, flush=True)
    return cache.get_or_build(key, ".so", lambda output: _compile(compiler, source, [*paths, *flags], output))


def _find() -> tuple[str, ...]:
    try:
        chosen = shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise KernelUnavailable(f"CXX is not a command: {error}") from None
    found = next(filter(None, map(shutil.which, ("g++", "clang++", "c++"))), None)
    return tuple(chosen) or ((found,) if found else zig.command())


def _compile(compiler: Sequence[str], source: str, options: Sequence[str], output: Path) -> None:
    arguments = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-x", "c++", "-", "-x", "none", "-o", str(output), *options]
    if zig.is_zig(compiler):
        _run([*compiler, *zig.arguments(arguments)], source, zig.environment(output.parent))
    else:
        _run([*compiler, *arguments], source)


def _run(arguments: list[str], source: str = "", variables: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            arguments,
            input=source,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            env=variables and {**os.environ, **variables},
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else f"it took over {TIMEOUT_SECONDS} s"
        raise KernelUnavailable(f"cannot run the C++ compiler {arguments[0]}: {cause}; {HOW_TO_INSTALL}") from error
    if done.returncode != 0:
        errors = [line for line in done.stderr.splitlines() if "error" in line] or [done.stderr]
        detail = "\n".join(errors[:5])[:1000].strip()
        raise KernelUnavailable(f"the C++ compiler {arguments[0]} failed with status {done.returncode}: {detail}")
    return done.stdout
