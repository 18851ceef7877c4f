"""Zig's Clang, from the `ziglang` package, as the C++ compiler of a host that has no other."""

import importlib.util
import platform
import re
from collections.abc import Sequence
from pathlib import Path

NOTICE = "On first use Zig builds its own C++ library, which can take a few minutes."

_GLIBC = "2.28"  # the oldest that torch's wheels run on
_GNU_RUNTIME = re.compile(r" (/.*/lib(?:stdc\+\+|gcc_s)[^/\n]*\.so[.\d]*)$", re.MULTILINE)


def command() -> tuple[str, ...]:
    """Empty if it is not installed."""
    package = importlib.util.find_spec("ziglang")
    program = Path(package.origin).with_name("zig") if package and package.origin else None
    return (str(program), "c++") if program and program.is_file() else ()


def is_zig(compiler: Sequence[str]) -> bool:
    return any(Path(word).name in ("zig", "python-zig", "ziglang") for word in compiler)


def arguments(usual: Sequence[str]) -> list[str]:
    # With no target, Zig builds for this very processor, and a cache could not go to another host.
    chosen = ["-target", f"{platform.machine()}-linux-gnu.{_GLIBC}", "-g0", "-s", "-w", *usual]
    if "-nostdlib" in usual:
        return chosen
    # Torch catches only what GNU's runtime throws. Named first, that is linked in place of Zig's own.
    return [*chosen, *dict.fromkeys(_GNU_RUNTIME.findall(Path("/proc/self/maps").read_text()))]


def environment(scratch: Path) -> dict[str, str]:
    """Zig would keep a second copy of every kernel, for ever."""
    return {"ZIG_LOCAL_CACHE_DIR": str(scratch / "zig")}
