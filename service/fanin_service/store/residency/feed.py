"""The latest records of every graph, for replicas. They are kept only while some replica asks for them."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fanin.protocol import codec
from fanin.protocol.commands import Document, is_named
from fanin_service.store.disk.journal import Journal, Record, position_of
from fanin_service.store.io.files import Damaged, PartFile
from fanin_service.store.io.spill import Spill

FOLLOWED_SECONDS = 600
MOST_IN_MEMORY, MOST_ON_DISK = 2**26, 2**30  # bytes
_SPILLED_FROM, _BYTES_EACH = 2**20, 500


class _Step(NamedTuple):
    graph: str
    position: list[Any]  # that it leads to
    payload: bytes | PartFile


class Feed:
    """Also tells whoever waits that some graph has changed."""

    def __init__(self, spill: Spill) -> None:
        self._spill, self._changed = spill, threading.Condition()
        self._steps: collections.OrderedDict[tuple[Any, ...], _Step] = collections.OrderedDict()  # by what they follow
        self._in_memory = self._on_disk = self.changes = 0
        self._followed_until = 0.0

    def follow(self) -> None:
        self._followed_until = time.monotonic() + FOLLOWED_SECONDS

    def add(self, before: Document, make: Callable[[], Record], payload: bytes | None = None) -> None:
        """Before the version can be seen. If a record cannot be kept, replicas copy its graph afresh."""
        is_followed, after = time.monotonic() < self._followed_until, tuple(position_of(before))
        with self._changed:
            for each in [after] if is_followed else list(self._steps):  # that one is of a write that then failed
                self._drop(each)
        with contextlib.suppress(OSError, MemoryError):
            if is_followed and is_named(before["name"]):
                self._keep(before["name"], after, make(), payload)

    def _keep(self, graph: str, after: tuple[Any, ...], record: Record, payload: bytes | None) -> None:
        encoded = codec.Encoded([payload]) if payload else record.encode()
        if encoded.size > MOST_ON_DISK:
            return
        kept = bytes(encoded) if encoded.size < _SPILLED_FROM else self._spill.write(encoded, record.version)
        with self._changed:
            self._steps[after] = _Step(graph, record.position, kept)
            self._count(kept, 1)
            while self._in_memory > MOST_IN_MEMORY or self._on_disk > MOST_ON_DISK:
                self._drop(next(iter(self._steps)))

    def forget(self, graph: str, only_files: bool = False) -> None:
        with self._changed:
            for after, step in list(self._steps.items()):
                if step.graph == graph and not (only_files and isinstance(step.payload, bytes)):
                    self._drop(after)

    def between(self, start: list[Any], end: list[Any], journal: Journal | None) -> Iterator[bytes]:
        """The records that lead on from `start`, as far as they are known. The journal outlasts a restart."""
        with contextlib.suppress(Damaged, OSError):  # its file may just have been replaced
            if journal and start[0] == end[0] and tuple(start) not in self._steps:
                for record in journal.records():
                    if record.after == start and record.version <= end[1]:
                        start = record.position
                        yield bytes(record.encode())
            while start[0] == end[0] and (step := self._steps.get(tuple(start))) and step.position[1] <= end[1]:
                start = step.position
                yield step.payload if isinstance(step.payload, bytes) else step.payload.path.read_bytes()

    def announce(self) -> None:
        with self._changed:
            self.changes += 1
            self._changed.notify_all()

    def wait(self, changes: int, seconds: float) -> None:
        """Until there have been more than so many."""
        with self._changed:
            self._changed.wait_for(lambda: self.changes > changes, seconds)

    def _drop(self, after: tuple[Any, ...]) -> None:
        if step := self._steps.pop(after, None):
            self._count(step.payload, -1)

    def _count(self, payload: bytes | PartFile, sign: int) -> None:
        self._in_memory += sign * (_BYTES_EACH + (len(payload) if isinstance(payload, bytes) else 0))
        self._on_disk += 0 if isinstance(payload, bytes) else sign * payload.size
