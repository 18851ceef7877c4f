"""The memory and CPU limits of this process's own cgroups, in v1 or v2. A cgroup's ancestors limit it too."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")  # of /proc and /sys
_USUAL_MOUNT = "/sys/fs/cgroup"
_OCTAL = re.compile(r"\\([0-7]{3})")  # how mountinfo writes a space


def memory_left() -> Iterator[int]:
    """The bytes that each limit leaves. Cached files do not count as used, since Linux drops them to make room."""
    for folder in _folders("memory"):
        stat = dict(re.findall(r"^(\w+) (\d+)$", _read(folder / "memory.stat"), re.MULTILINE))
        used = int(stat.get("anon") or stat.get("total_rss") or stat.get("rss") or 0)
        limits = [_read(folder / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes")]
        limits.append(stat.get("hierarchical_memory_limit", ""))  # v1 tells even of ancestors that are out of sight
        yield from (max(0, int(limit) - used) for limit in limits if limit.isdecimal())


def cores() -> int:
    """How many this process can keep busy: those that it may run on, within any quota, rounded up."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _folders("cpu"):
        both = _read(folder / "cpu.max") or " ".join(_read(folder / f"cpu.cfs_{x}_us") for x in ("quota", "period"))
        if quota := re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", both):  # none is `max` in v2, and -1 in v1
            count = min(count, math.ceil(int(quota[1]) / int(quota[2])))
    return count


def _folders(controller: str) -> Iterator[Path]:
    """Of the process's cgroup for this controller, and of each ancestor that can be seen."""
    memberships = re.findall(r"^\d+:([^:\n]*):(.*)$", _read(ROOT / "proc/self/cgroup"), re.MULTILINE)
    in_v1 = [path for controllers, path in memberships if controller in controllers.split(",")]
    own = PurePosixPath(next(iter(in_v1 or [path for controllers, path in memberships if not controllers]), "/"))
    mounts = list(_mounts(controller if in_v1 else None))
    # A mount may show only a subtree, as in a container. One that hides the process's path is taken for its cgroup.
    showing = [(point, own.relative_to(top)) for point, top in mounts if own.is_relative_to(top)]
    for point, below in showing or [(point, PurePosixPath()) for point, _ in mounts]:
        if ".." not in below.parts:
            yield from (point / each for each in (below, *below.parents))


def _mounts(v1_controller: str | None) -> Iterator[tuple[Path, str]]:
    """Where a hierarchy is mounted, and which of its cgroups is at the top there."""
    listed = False
    lines = re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", _read(ROOT / "proc/self/mountinfo"), re.M
    )
    for top, point, kind, options in lines:
        if (kind == "cgroup" and v1_controller in options.split(",")) or (kind == "cgroup2" and not v1_controller):
            listed = True
            yield ROOT / _unescaped(point).lstrip("/"), _unescaped(top)
    if not listed:
        yield ROOT / _USUAL_MOUNT.lstrip("/") / (v1_controller or ""), "/"


def _unescaped(path: str) -> str:
    return _OCTAL.sub(lambda found: chr(int(found[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
