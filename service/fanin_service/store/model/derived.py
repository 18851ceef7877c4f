"""The one owner of what is worked out from stored data or a caller's tensors, and kept to save doing it again.

An entry is keyed on its *source*, an object that never changes, and goes when that does. A write makes new objects, so
nothing here is ever stale. Entries count against the memory limit, and go before any graph is evicted. A request may
be started again from the top, so building one has no other effect.
"""

import contextlib
import logging
import math
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from fanin_kernels.errors import KernelUnavailable

Value = TypeVar("Value")
Builder = Callable[[Callable[[], Any], int], Any]  # runs a job of about so many bytes, on a thread of its choosing

_ENTRY_BYTES = 400
_NO = ("0", "false", "no", "off")
_STILL_RECENT = 3
_ASKS_BETWEEN_TRIES = 1000
_log = logging.getLogger("fanin")


class Kind(NamedTuple):
    name: str  # as /v1/info and `explain` give it
    most: int = 1  # entries of one source


@dataclass(eq=False, slots=True)
class _Entry(Generic[Value]):
    source: weakref.ref[Any]
    kind: Kind
    owner: str  # the id of the graph that it is reported with
    value: Value | None = None
    nbytes: int = _ENTRY_BYTES
    asks: int = 0
    moved_at: int = 0


class Derived:
    """Safe to use from many threads.

    Args:
        adapts: Whether to make the forms that only speed up a repeated call. By default, as `FANIN_ADAPTIVE` says.
        build: Runs slow builds, which then take place off the request's thread.
    """

    def __init__(self, adapts: bool | None = None, build: Builder | None = None) -> None:
        self.adapts = os.environ.get("FANIN_ADAPTIVE", "").lower() not in _NO if adapts is None else adapts
        self.nbytes = 0
        self.room: Callable[[], float] = lambda: math.inf  # what the memory limit leaves for these
        self._build = build
        self._entries: dict[tuple[int, Kind, Hashable], _Entry[Any]] = {}  # least recently used first
        self._by_source: dict[tuple[int, Kind], dict[Hashable, None]] = {}
        self._by_owner: Counter[str] = Counter()
        self._orphans: list[tuple[int, Kind, Hashable]] = []
        self._changing = threading.Lock()
        self._background = ThreadPoolExecutor(1, thread_name_prefix="fanin-derive")
        self._is_closed = False
        self._moves = 0

    def needed(
        self,
        source: object,
        kind: Kind,
        key: Hashable,
        build: Callable[[], tuple[Value, int]],
        owner: str = "",
        is_current: Callable[[Value], bool] | None = None,
    ) -> Value:
        """Something that a run cannot do without. It is kept if there is room.

        Args:
            build: Gives it, and its bytes.
            is_current: For a source that a caller can change.
        """
        entry = self._entries.get((id(source), kind, key))
        # One that was used within the last few is recent enough, and putting it last takes a lock.
        if entry is None or entry.source() is not source or self._moves - entry.moved_at > _STILL_RECENT:
            entry = self._entry(source, kind, key, owner)
        value = entry.value
        if value is None or (is_current and not is_current(value)):
            value, nbytes = build()
            self._fill(entry, (id(source), kind, key), value, nbytes)
        return value

    def adaptive(
        self,
        source: object,
        kind: Kind,
        key: Hashable,
        build: Callable[[], tuple[Value, int]],
        owner: str,
        after: int,
        peak_bytes: int,
        is_slow: bool = False,
    ) -> Value | None:
        """Something that only makes a run quicker, or None. It is built when it is asked for the `after`th time."""
        if not self.adapts:
            return None
        entry, place = self._entry(source, kind, key, owner), (id(source), kind, key)
        if (value := entry.value) is not None:
            return value
        entry.asks += 1
        if entry.asks < after or peak_bytes > self.room() - self.nbytes:
            return None
        entry.asks = -_ASKS_BETWEEN_TRIES  # in case it fails, and while it is under way
        self._fill(entry, place, None, peak_bytes)

        def attempt(run: Builder) -> None:
            made: tuple[Value | None, int] = None, 0
            try:
                made = run(build, peak_bytes)
            except (KernelUnavailable, MemoryError, torch.OutOfMemoryError, CancelledError) as error:
                _log.info("going on without %s: %s", kind.name, error)
            finally:
                self._fill(entry, place, *made)

        if is_slow and self._build:
            self._background.submit(attempt, self._build)
            return None
        attempt(lambda work, _: work())
        return entry.value

    def later(self, work: Callable[[], None]) -> None:
        """Run a slow build of the caller's own, in turn with the others."""
        with contextlib.suppress(RuntimeError):  # it has been closed
            self._background.submit(work)

    def wait(self) -> None:
        """Until the slow builds that have begun are done, as a benchmark must."""
        self._background.submit(int).result()

    def check_open(self) -> None:
        """For a slow build to call now and then."""
        if self._is_closed or not threading.main_thread().is_alive():
            raise CancelledError

    def close(self) -> None:
        self._is_closed = True
        self._background.shutdown(cancel_futures=True)
        self.shed(math.inf)

    def peek(self, source: object, kind: Kind, key: Hashable = None) -> Any:
        entry = self._entries.get((id(source), kind, key))
        return entry.value if entry and entry.source() is source else None

    def drop(self, source: object, kind: Kind, key: Hashable = None) -> None:
        with self._changing:
            self._remove((id(source), kind, key))

    def shed(self, nbytes: float) -> None:
        """Drop the least recently used, until that much is free or none is left."""
        with self._changing:
            self._shrink_to(self.nbytes - nbytes)

    def bytes_of(self, owner: str) -> int:
        return self._by_owner.get(owner, 0)

    def by_kind(self, owner: str | None = None) -> dict[str, int]:
        """The bytes of each kind: in all, or of one graph."""
        totals: Counter[str] = Counter()
        with self._changing:
            self._shrink_to(math.inf)
            for entry in self._entries.values():
                if owner is None or (owner == entry.owner and entry.value is not None):
                    totals[entry.kind.name] += entry.nbytes
        return dict(totals)

    def _entry(self, source: object, kind: Kind, key: Hashable, owner: str) -> _Entry[Any]:
        place = id(source), kind, key
        with self._changing:
            if self._orphans:
                self._shrink_to(math.inf)
            if (entry := self._entries.pop(place, None)) is None:
                siblings = self._by_source.setdefault(place[:2], {})
                siblings[key] = None
                if len(siblings) > kind.most:
                    self._remove((*place[:2], next(iter(siblings))))
                entry = _Entry(weakref.ref(source, _forgetter(weakref.ref(self), place)), kind, owner)
                self.nbytes += entry.nbytes
            elif kind.most > 1:
                siblings = self._by_source[place[:2]]
                siblings[key] = siblings.pop(key)
            self._entries[place] = entry
            entry.moved_at = self._moves = self._moves + 1
        return entry

    def _fill(self, entry: _Entry[Value], place: tuple[int, Kind, Hashable], value: Value | None, nbytes: int) -> None:
        with self._changing:
            if self._entries.get(place) is entry:  # it may have been dropped meanwhile
                self._resize(entry, _ENTRY_BYTES + nbytes)
                entry.value = value
                if entry.nbytes > (room := self.room()):
                    self._remove(place)
                self._shrink_to(room)

    def _resize(self, entry: _Entry[Any], nbytes: int) -> None:
        self._by_owner[entry.owner] += max(nbytes, _ENTRY_BYTES) - entry.nbytes
        if not self._by_owner[entry.owner]:
            del self._by_owner[entry.owner]
        self.nbytes += nbytes - entry.nbytes
        entry.nbytes = nbytes

    def _shrink_to(self, nbytes: float) -> None:
        while self._orphans or (self._entries and self.nbytes > nbytes):
            self._remove(self._orphans.pop() if self._orphans else next(iter(self._entries)))

    def _remove(self, place: tuple[int, Kind, Hashable]) -> None:
        if entry := self._entries.pop(place, None):
            self._resize(entry, 0)
            del (siblings := self._by_source[place[:2]])[place[2]]
            if not siblings:
                del self._by_source[place[:2]]

    def _forget(self, place: tuple[int, Kind, Hashable]) -> None:
        """A source can die on any thread at any time, even while that thread holds the lock."""
        self._orphans.append(place)
        if self._changing.acquire(blocking=False):
            try:
                self._shrink_to(math.inf)
            finally:
                self._changing.release()


def _forgetter(keeper: weakref.ref[Derived], place: tuple[int, Kind, Hashable]) -> Callable[[Any], None]:
    def forget(_: Any) -> None:
        if derived := keeper():
            derived._forget(place)

    return forget
