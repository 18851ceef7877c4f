"""One request's hold on the graphs that it reads and the memory that it works in."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from fanin.errors import Conflict, quote
from fanin.protocol.commands import Document, GraphRef, is_distributed
from fanin_service import calls
from fanin_service.store.model.derived import Builder
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.mutate import dependents
from fanin_service.store.mutate.changes import Change, Revision, Step
from fanin_service.store.residency.catalog import Catalog
from fanin_service.store.residency.commits import Revise
from fanin_service.store.residency.entry import Entry
from fanin_service.store.residency.memory import Claim, Crowded, Shortfall

Result = TypeVar("Result")
Leasing = Callable[[Callable[["Lease", Any], Any], Any], Any]  # runs work and its argument under a new lease

_CHECKED_FROM = 2**26


class Lease:
    def __init__(self, catalog: Catalog, build: Builder) -> None:
        self._catalog, self._ledger, self._build = catalog, catalog.ledger, build
        self.derived = catalog.derived
        self._claim = Claim()
        self._refs: dict[GraphRef, None] = {}
        self._workspace = self._asked = 0  # the most that any attempt has asked for, and what this one has
        self._only_removes = False

    @property
    def is_limited(self) -> bool:
        return self._ledger is not None

    def run(self, work: Callable[["Lease", Any], Result], argument: Any) -> Result:
        """`work` may be started again from the top, so it changes nothing until it has all that it needs."""
        while True:
            try:
                if self._ledger and (self._refs or self._workspace or self._claim.is_alone):
                    self._claim = Claim(since=self._claim.since, is_alone=self._claim.is_alone)
                    entries = list(map(self._catalog.find, self._refs))
                    self._ledger.promise(self._claim, entries, self._workspace, wait=True)
                    self._ledger.grant(self._claim, self._workspace)
                self._asked = 0
                return work(self, argument)
            except Shortfall as shortfall:
                calls.may_block()
                calls.check()
                if self._ledger and (isinstance(shortfall, Crowded) or self._claim.is_alone):
                    if not self._only_removes:
                        self._ledger.require(set(map(self._catalog.find, self._refs)), self._asked)
                    self._claim.is_alone, self._refs, self._workspace = True, {}, 0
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

    def seeing(self, graph: StoredGraph) -> "Lease":
        """The same lease, for work on one version of a graph that it holds, though that may not be the latest."""
        return cast(Lease, _Seeing(self, graph))

    def hold(self, refs: Sequence[GraphRef]) -> None:
        """Claim many graphs in one step, ahead of getting them."""
        if self._ledger:
            self._refs |= dict.fromkeys(refs)
            entries = list(map(self._catalog.find, refs))
            for entry in entries if self._claim.is_alone else ():
                if entry.graph and not entry.graph.is_settled:
                    self._ledger.evict(entry)
            self._ledger.promise(self._claim, entries, 0, wait=False)

    def reserve(self, nbytes: int) -> None:
        """Have this much more workspace."""
        if self._ledger:
            self._asked += nbytes
            self._have(self._asked)

    @contextlib.contextmanager
    def borrowing(self, nbytes: int) -> Iterator[None]:
        """Room to merge part of a graph beside its old form. A request that runs alone has nothing to merge."""
        self._have(self._asked + nbytes)
        yield
        if self._ledger:
            for entry in list(self._claim.entries):  # another version may still hold the old form
                self._ledger.recount(entry)

    @contextlib.contextmanager
    def for_a_while(self) -> Iterator[None]:
        """What is reserved inside can be used again afterwards."""
        before = self._asked
        yield
        self._asked = before

    @property
    def limit(self) -> int | None:
        return self._ledger.limit if self._ledger else None

    def add(self, graph: StoredGraph, replace: bool) -> Document:
        """Store a graph that was built in this lease's workspace, and describe it."""
        size = 0 if graph.placement or not self._ledger else graph.nbytes
        self.reserve(max(0, size - self._asked))
        replaced = self._catalog.description_of(graph.name) if replace else None
        entry = self._catalog.add(graph, replace)
        if self._ledger:
            self._ledger.arrived(self._claim, entry, size)
        return entry.description | dependents.of_replaced(replaced) if replaced else entry.description

    def update(self, ref: GraphRef, step: Step) -> StoredGraph:
        """`step` is asked again if another write comes first."""
        seen = self.get(ref)
        change = self._with_room(step, seen)
        steps, target = [lambda latest: change if latest is seen else step(latest)], self._catalog.target
        return self.commit(seen.ref, lambda latest: Revision.of(target, latest, steps))

    def revised(self, graph: StoredGraph, steps: Sequence[Step]) -> Revision | None:
        """A next version that nobody else can see."""
        return Revision.of(self._catalog.target, graph, [functools.partial(self._with_room, step) for step in steps])

    def commit(self, ref: GraphRef, revise: Revise) -> StoredGraph:
        """`revise` is given the latest version, while other writes wait."""
        return self._catalog.update(ref, revise)

    def _with_room(self, step: Step, graph: StoredGraph) -> Change | None:
        if (change := step(graph)) and not graph.placement:
            self.reserve(size := change.growth_bytes(self._catalog.target, graph))
            if size >= _CHECKED_FROM and size > (free := self._catalog.target.available()) and not self._ledger:
                raise MemoryError(f"the change needs {size:,} bytes, but {free:,} are free")
        return change

    def shrink(self, ref: GraphRef, step: Step) -> Document:
        """`update`, by a change that only removes. With no room for it on the device, it is made off the device."""
        self._only_removes, entry = True, self._catalog.find(ref)
        if not (self._ledger and self._claim.is_alone) or is_distributed(entry.description):
            return self.update(ref, step).description
        self._ledger.evict(entry)
        self._have(size := min(entry.description["bytes"], self._ledger.limit))  # for what passes through memory
        return self._build(lambda: self._catalog.update_off_device(ref, [step]), size)

    def move(self, ref: GraphRef, moved: Callable[[StoredGraph], StoredGraph]) -> Document:
        """To the workers, or back. `moved` gives the same graph in its new place, while other writes wait."""
        self.get(ref)
        return self._catalog.move(ref, moved).description

    def _have(self, workspace: int) -> None:
        if self._ledger and workspace > (held := self._claim.workspace):
            self._workspace = workspace
            self._ledger.promise(self._claim, [], workspace, wait=False)
            self._ledger.grant(self._claim, workspace - held)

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


class _Seeing:
    def __init__(self, lease: Lease, graph: StoredGraph) -> None:
        self._lease, self._graph, self.derived = lease, graph, lease.derived

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lease, name)

    def get(self, ref: GraphRef) -> StoredGraph:
        return self._graph if ref.name == self._graph.name else self._lease.get(ref)


def _unrevised(graph: StoredGraph, ref: GraphRef) -> StoredGraph:
    if ref.revision is not None and ref.revision != graph.revision:
        raise Conflict(f"the graph {quote(ref.name)} had an append, an update or a removal since the forward pass")
    return graph
