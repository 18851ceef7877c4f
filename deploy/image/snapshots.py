"""Keeps a folder of snapshots, each named for the time at which it was begun.

snapshots.py take FOLDER KEEP         adds one, and then deletes all but the newest KEEP
snapshots.py restore FOLDER NAME DIR  copies one, or `latest`, into a data directory that was never used
"""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

_NAME = re.compile(r"\d{8}T\d{6}Z")
_GRAPHS, _UNFINISHED = "graphs", "graphs.unfinished"


def _named(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _NAME.fullmatch(path.name))


def _whole(folder: Path) -> list[Path]:
    return [path for path in _named(folder) if (path / _GRAPHS).is_dir()]


def _listing(folder: Path) -> str:
    return f"whole snapshots: {' '.join(path.name for path in _whole(folder)) or 'none'}"


def _delete(snapshot: Path) -> None:
    if (snapshot / _GRAPHS).exists():  # so that one which is half deleted does not look whole
        (snapshot / _GRAPHS).rename(snapshot / _UNFINISHED)
    shutil.rmtree(snapshot)


def _sync(path: Path) -> None:
    os.fsync(descriptor := os.open(path, os.O_RDONLY))
    os.close(descriptor)


def take(folder: Path, keep: int) -> int:
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(f"another snapshot is being written to {folder}")
        for unfinished in set(_named(folder)) - set(_whole(folder)):
            _delete(unfinished)
        earlier, new = _whole(folder), folder / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        if not (status := subprocess.call(["fanin", "snapshot", new])):
            if any((new / _GRAPHS).iterdir()):
                for old in earlier[::-1][keep - 1 :]:
                    _delete(old)
            else:  # a primary that has lost its volume must not push out the snapshots that would mend it
                print("the service has no graphs, so this snapshot is not kept")
                _delete(new)
        print(_listing(folder))
    return status


def restore(folder: Path, name: str, data: Path) -> int:
    if (data / _GRAPHS).exists():  # this runs again whenever the pod is replaced
        print(f"{data} is a data directory already, so nothing is restored")
        return 0
    if not (found := [path for path in _whole(folder) if name in (path.name, "latest")]):
        sys.exit(f"there is no whole snapshot {name!r}; {_listing(folder)}")
    shutil.rmtree(copy := data / _UNFINISHED, ignore_errors=True)
    shutil.copytree(found[-1] / _GRAPHS, copy)
    for path in (*copy.rglob("*"), copy):
        _sync(path)
    copy.rename(data / _GRAPHS)
    _sync(data)
    print(f"restored {found[-1].name}")
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # a container's first process would ignore it
    match sys.argv[1:]:
        case ["take", folder, keep] if keep.isdecimal() and int(keep) > 0:
            sys.exit(take(Path(folder), int(keep)))
        case ["restore", folder, name, data]:
            sys.exit(restore(Path(folder), name, Path(data)))
    sys.exit(__doc__)
