"""One request's hold on the graphs that it reads and the memory that it works in."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fanin.commands import Document, GraphRef
from fanin.errors import Conflict, quote
from fanin_service import calls
from fanin_service.store.catalog import Catalog
from fanin_service.store.changes import Change
from fanin_service.store.entry import Entry
from fanin_service.store.graph import StoredGraph
from fanin_service.store.memory import Claim, Shortfall

Result = TypeVar("Result")
Builder = Callable[[Callable[[], Any], int], Any]  # runs a job of about so many bytes, on a thread of its choosing
Leasing = Callable[[Callable[["Lease", Any], Any], Any], Any]  # runs work and its argument under a new lease

_CHECKED_FROM = 2**26


class Lease:
    def __init__(self, catalog: Catalog, build: Builder) -> None:
        self._catalog, self._ledger, self._build = catalog, catalog.ledger, build
        self._claim = Claim()
        self._refs: dict[GraphRef, None] = {}
        self._workspace = self._asked = 0  # the most that any attempt has asked for, and what this one has

    @property
    def is_limited(self) -> bool:
        return self._ledger is not None

    def run(self, work: Callable[["Lease", Any], Result], argument: Any) -> Result:
        """`work` may be started again from the top, so it changes nothing until it has all that it needs."""
        while True:
            try:
                if self._ledger and (self._refs or self._workspace):
                    self._claim = Claim(since=self._claim.since)
                    entries = list(map(self._catalog.find, self._refs))
                    self._ledger.promise(self._claim, entries, self._workspace, wait=True)
                    self._ledger.grant(self._claim, self._workspace)
                self._asked = 0
                return work(self, argument)
            except Shortfall:
                calls.may_block()
                calls.check()
            finally:
                if self._ledger:
                    self._ledger.release(self._claim)

    def get(self, ref: GraphRef) -> StoredGraph:
        """The graph as it is now, on the device, where it stays while the lease lasts."""
        entry = self._catalog.find(ref)
        if self._ledger is None:
            return _unrevised(entry.graph or self._load(entry), ref)
        if entry not in self._claim.entries:
            self.hold([ref])
            if entry not in self._claim.entries:  # it was replaced just now
                raise Shortfall
        graph = self._claim.entries[entry] = self._claim.entries[entry] or entry.graph or self._load(entry)
        return _unrevised(graph, ref)

    def hold(self, refs: Sequence[GraphRef]) -> None:
        """Claim many graphs in one step, ahead of getting them."""
        if self._ledger:
            self._refs |= dict.fromkeys(refs)
            self._ledger.promise(self._claim, map(self._catalog.find, refs), 0, wait=False)

    def reserve(self, nbytes: int) -> None:
        """Have this much more workspace."""
        if self._ledger:
            self._asked, held = self._asked + nbytes, self._claim.workspace
            if self._asked > held:
                self._workspace = self._asked
                self._ledger.promise(self._claim, [], self._asked, wait=False)
                self._ledger.grant(self._claim, self._asked - held)

    def add(self, graph: StoredGraph, replace: bool) -> Document:
        """Store a graph that was built in this lease's workspace, and describe it."""
        size = 0 if graph.placement else graph.nbytes
        self.reserve(max(0, size - self._asked))
        entry = self._catalog.add(graph, replace)
        if self._ledger:
            self._ledger.arrived(self._claim, entry, size)
        return entry.description

    def update(self, ref: GraphRef, change_for: Callable[[StoredGraph], Change | None]) -> StoredGraph:
        """`change_for` is asked again if another write comes first."""
        seen = self.get(ref)
        change = change_for(seen)
        if change and not seen.placement:
            # Appended rows are allocated only by a merge, so a graph could otherwise grow past ever loading again.
            self.reserve(size := change.growth_bytes(self._catalog.target, seen))
            if size >= _CHECKED_FROM and size > (free := self._catalog.target.available()) and not self._ledger:
                raise MemoryError(f"the change needs {size:,} bytes, but {free:,} are free")
        return self._catalog.update(seen.ref, lambda latest: change if latest is seen else change_for(latest))

    def move(self, ref: GraphRef, moved: Callable[[StoredGraph], StoredGraph]) -> Document:
        """To the workers, or back. `moved` gives the same graph in its new place, while other writes wait."""
        self.get(ref)
        return self._catalog.move(ref, moved).description

    def _load(self, entry: Entry) -> StoredGraph:
        calls.may_block()
        with calls.timed("load"), entry.loading:
            if entry.graph is not None:
                return entry.graph
            calls.check()
            size, cost = self._ledger.need(entry) if self._ledger else 0, entry.description["bytes"]
            if self._ledger:
                self._ledger.grant(self._claim, size)
            with entry.lock:
                if entry.gone:  # its files went with it
                    raise Shortfall
                self._build(lambda: entry.load(self._catalog.home_of(entry.description)), cost)
            if self._ledger:
                self._ledger.arrived(self._claim, entry, size)
        assert entry.graph is not None
        return entry.graph


def _unrevised(graph: StoredGraph, ref: GraphRef) -> StoredGraph:
    if ref.revision is not None and ref.revision != graph.revision:
        raise Conflict(f"the graph {quote(ref.name)} had an append, an update or a removal since the forward pass")
    return graph
