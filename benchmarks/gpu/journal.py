"""What a step's process is told, and what it tells. A line is on the disk before the work that might crash begins."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

RUNNING, OK, SKIPPED, STOPPED = "running", "ok", "skipped", "stopped"
FAILURES = WRONG, FAILED, CRASHED, HUNG = "wrong", "failed", "crashed", "hung"
MACHINE = "the machine"  # the first job of every step

Record = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Orders:
    device: str
    edge_files: list[str] = dataclasses.field(default_factory=list)
    only: str = ""  # a pattern for the names of jobs
    done: dict[str, str] = dataclasses.field(default_factory=dict)  # statuses, from the processes before this one
    fatal_peers: list[list[str]] = dataclasses.field(default_factory=list)  # a job, and the peer that ended a process

    @property
    def tiny(self) -> bool:
        """The CPU only rehearses."""
        return self.device == "cpu"


class Journal:
    """A folder that one process writes to, and its supervisor reads."""

    def __init__(self, folder: Path) -> None:
        self._orders, self._lines, self._read = folder / "orders.json", folder / "lines.jsonl", 0

    def give(self, orders: Orders) -> None:
        self._orders.write_text(json.dumps(dataclasses.asdict(orders)))

    def orders(self) -> Orders:
        return Orders(**json.loads(self._orders.read_text()))

    def write(self, **line: Any) -> None:
        """One of: a `job` with its `status`; how many jobs are `left`; or that the process has `ended`."""
        with self._lines.open("a") as file:
            file.write(json.dumps(line) + "\n")

    def news(self) -> Iterator[Record]:
        """The whole lines since the last call."""
        with contextlib.suppress(FileNotFoundError), self._lines.open("rb") as file:
            file.seek(self._read)
            while (line := file.readline()).endswith(b"\n"):
                self._read += len(line)
                yield json.loads(line)
