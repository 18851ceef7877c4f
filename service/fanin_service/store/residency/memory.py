"""The memory limit: which graphs are on the device, and whose turn it is to take more of it.

A request holds a lease on its graphs and its workspace. It never waits while it holds one: if it needs more than
it can have at once, it gives everything back, waits for all of it together and starts again. So nothing deadlocks.

A request that cannot fit even so runs *alone*, on graphs that have been loaded afresh. These hold no more than their
settled size, which is what every write is checked against. So whatever was stored can be read.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from fanin.errors import ResourceExhausted, quote
from fanin.protocol.commands import is_distributed
from fanin_kernels.targets.target import Target
from fanin_service import calls
from fanin_service.store.model import footprint
from fanin_service.store.model.derived import Derived
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.residency.entry import Entry

_PATIENCE_SECONDS = 0.5  # for which later requests that fit may overtake one that does not
_OVERDRAFT = 2**16  # bytes of workspace past the limit, so that rows of a graph that fills it can be read and changed


class Shortfall(Exception):
    """A lease cannot grow without waiting."""


class Crowded(Shortfall):
    """Waiting would not help, though running alone might."""


@dataclass(eq=False)
class Claim:
    """What one request has been promised, and how much of that it has been given."""

    entries: dict[Entry, StoredGraph | None] = field(default_factory=dict)  # with the version that it reads
    workspace: int = 0
    granted: int = 0
    since: float = field(default_factory=time.monotonic)
    is_alone: bool = False


class Ledger:
    """Promises never add up to more than the limit, so what is unpromised can always be evicted to keep them.

    Args:
        save: Puts a copy of an entry's data off the device.
    """

    def __init__(self, target: Target, limit: int, derived: Derived, save: Callable[[Entry], None]) -> None:
        self.limit, self.evictions = limit, 0
        self.used = 0  # by graphs, and granted as workspace
        self._target, self._save = target, save
        self._derived, derived.room = derived, lambda: self.limit - self.used
        self._changed = threading.Condition()
        self._resident: dict[Entry, int] = {}  # bytes, least recently used first
        self._leaving: set[Entry] = set()
        self._claims: set[Claim] = set()
        self._waiting: list[Claim] = []

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def promise(self, claim: Claim, entries: Iterable[Entry], workspace: int, *, wait: bool) -> None:
        """Add graphs to a claim, and raise its workspace to this much."""
        with self._changed:
            graphs = dict.fromkeys(entries) | claim.entries
            wanted = Claim(graphs, max(workspace, claim.workspace), since=claim.since, is_alone=claim.is_alone)
            if not self._may_go(wanted, claim):
                if not wait:
                    raise Shortfall
                self._wait(wanted, claim)
            claim.entries, claim.workspace = wanted.entries, wanted.workspace
            self._claims.add(claim)

    def grant(self, claim: Claim, nbytes: int) -> None:
        """Make room for bytes that were promised."""
        while True:
            with self._changed:
                self._shed(nbytes)
                victim = self._victim() if self.used + nbytes > self.limit else None
                if victim is None and (self.used + nbytes <= self.limit or not self._leaving):
                    self.used += nbytes
                    claim.granted += nbytes
                    return
                calls.may_block()
                if victim is None:
                    self._changed.wait(calls.POLL_SECONDS)
                    continue
                self._leaving.add(victim)
            self.evict(victim)

    def arrived(self, claim: Claim, entry: Entry, granted: int) -> None:
        """Count a graph as resident, in place of bytes that were granted for it."""
        with self._changed:
            claim.entries.setdefault(entry)
            claim.granted -= granted
            self.used -= granted
            self._measure(entry)

    def release(self, claim: Claim) -> None:
        with self._changed:
            self._claims.discard(claim)
            self.used -= claim.granted
            for entry, graph in claim.entries.items():
                # A quick call cannot have made it grow, so it only becomes the most recently used.
                if calls.is_quick() and graph is entry.graph and not entry.gone and entry in self._resident:
                    self._resident[entry] = self._resident.pop(entry)
                else:
                    self._measure(entry)
            claim.entries = {}
            if self._waiting:
                self._changed.notify_all()

    def evict(self, entry: Entry) -> None:
        """Move a graph off the device, unless a request has claimed it."""
        try:
            with calls.timed("evict"), entry.lock:
                if entry.graph is not None and not entry.gone and not entry.graph.placement:
                    self._save(entry)
                    with self._changed:
                        if entry not in self.in_use():  # it may have been asked for meanwhile
                            entry.rest(entry.description, entry.saved)
                            self.evictions += 1
        finally:
            with self._changed:
                self._leaving.discard(entry)
                self._measure(entry)
                self._changed.notify_all()

    def recount(self, entry: Entry) -> None:
        with self._changed:
            self._measure(entry)
            self._changed.notify_all()

    @property
    def held(self) -> int:
        """All that counts against the limit."""
        return self.used + self._derived.nbytes

    @property
    def stored(self) -> int:
        """The bytes of the graphs on the device."""
        with self._changed:
            return sum(self._resident.values())

    def in_use(self) -> set[Entry]:
        with self._changed:
            return {entry for claim in list(self._claims) for entry in claim.entries}

    def need(self, entry: Entry) -> int:
        size = self._resident.get(entry)
        return footprint.of_description(self._target, entry.description) if size is None else size

    def require(self, entries: Collection[Entry], workspace: int) -> None:
        """Refuse a request that would not fit even alone."""
        graphs = sum(entry.description["bytes"] for entry in entries if not is_distributed(entry.description))
        if graphs + (0 if entries and workspace <= _OVERDRAFT else workspace) > self.limit:
            names = ", ".join(quote(entry.name) for entry in list(entries)[:3])
            shares = f" ({graphs:,} for {names}, and {workspace:,} more)" if entries else ""
            raise ResourceExhausted(
                f"the request needs {graphs + workspace:,} bytes{shares}, but the memory limit is {self.limit:,}"
            )

    def _may_go(self, wanted: Claim, held: Claim) -> bool:
        """Whether `wanted` fits now, in place of `held`, and it is its turn. Raises if waiting would not help."""
        if wanted.is_alone:
            self.require(wanted.entries, wanted.workspace)
        elif self._total([wanted]) > self.limit and not self._has_old_versions(wanted):
            raise Crowded
        if self._waiting and self._waiting[0] is not wanted and held not in self._claims:
            first = self._waiting[0].since
            if first < wanted.since and time.monotonic() > first + _PATIENCE_SECONDS:
                return False
        others = [claim for claim in list(self._claims) if claim is not held]
        if wanted.is_alone or any(claim.is_alone for claim in others):
            return not others
        return self._total([wanted, *others]) <= self.limit

    def _total(self, claims: list[Claim]) -> int:
        entries = {entry for claim in claims for entry in claim.entries}
        return sum(map(self.need, entries)) + sum(claim.workspace for claim in claims)

    def _has_old_versions(self, wanted: Claim) -> bool:
        """Whether its graphs will shrink when other requests end."""
        return any(len(self._versions(entry)) > 1 for entry in wanted.entries)

    def _wait(self, wanted: Claim, held: Claim) -> None:
        self._waiting.append(wanted)
        self._waiting.sort(key=lambda claim: claim.since)
        try:
            with calls.timed("queue"):
                while not self._may_go(wanted, held):
                    calls.check()
                    self._changed.wait(calls.POLL_SECONDS)
        finally:
            self._waiting.remove(wanted)
            self._changed.notify_all()

    def _versions(self, entry: Entry) -> list[StoredGraph]:
        graphs = [None if entry.gone else entry.graph, *(claim.entries.get(entry) for claim in list(self._claims))]
        return list({id(graph): graph for graph in graphs if graph is not None}.values())

    def _measure(self, entry: Entry) -> None:
        """A replaced field still counts while a request reads the version that had it."""
        self.used -= self._resident.pop(entry, 0)
        if versions := [graph for graph in self._versions(entry) if not graph.placement]:
            current = {id(each.base) for each in versions[0].fields.values()}
            older = {
                id(f.base): f.base.nbytes for g in versions[1:] for f in g.fields.values() if id(f.base) not in current
            }
            self._resident[entry] = versions[0].nbytes + sum(older.values())
            self.used += self._resident[entry]
            self._shed(0)

    def _shed(self, coming: int) -> None:
        """Derived data has only the room that graphs and workspace leave."""
        if self._derived.nbytes and (excess := self.used + coming + self._derived.nbytes - self.limit) > 0:
            self._derived.shed(excess)

    def _victim(self) -> Entry | None:
        kept = self.in_use() | self._leaving
        return next((entry for entry in list(self._resident) if entry not in kept), None)
