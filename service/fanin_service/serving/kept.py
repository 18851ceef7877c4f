"""The kept rows of one deployed program's layers. A stale row is computed afresh, never adjusted, so nothing drifts."""

import contextlib
import functools
import math
import threading
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fanin.ir import Node, dtypes
from fanin_kernels.targets.target import Target
from fanin_service import calls
from fanin_service.compiler.layers import Layer, Layers
from fanin_service.compiler.selection import Need, Nodes
from fanin_service.runtime import scheduler
from fanin_service.runtime.bindings import Bindings, Slot
from fanin_service.runtime.receptive import WORTHWHILE_SHARE, ReceptiveField
from fanin_service.runtime.runner import Runner
from fanin_service.runtime.steps import dtype_of
from fanin_service.sampling.sampler import Sampler
from fanin_service.serving import staleness
from fanin_service.store.model.gather import WORDS, Gather
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.program import Program
from fanin_service.store.residency.lease import Lease

SMALL_FIELD = 2**16  # rows, which are computed by themselves whatever share of the graph they are
_SPARE_SHARE, _LEAST_SPARE = 8, 64  # for new nodes
_QUICK_STEPS = 64


class MostlyStale(Exception):
    """A full pass would take less time than the rows that are wanted."""


def capacity(graph: StoredGraph, ntype: str) -> int:
    slots = _slots(graph, ntype)
    return slots + max(_LEAST_SPARE, slots // _SPARE_SHARE)


def row_bytes(layer: Layer) -> int:
    return 1 + sum(math.prod(value.shape) * dtypes.itemsize(value.dtype) for value in layer.columns)


class Kept:
    """Rows lie at the slots of the graph's trail. The values are on the device, and the flags on the host."""

    def __init__(self, target: Target, layers: Layers, graph: StoredGraph) -> None:
        self.layers, self._trail, self._lock = layers, graph.trail, threading.Lock()
        self.is_current = [np.zeros(capacity(graph, layer.ntype), bool) for layer in layers.layers]
        self.columns = {
            slot: target.empty((len(flags), *value.shape), dtype_of(value))
            for layer, flags in zip(layers.layers, self.is_current, strict=True)
            for value, slot in layer.columns.items()
        }
        target.share(self.columns.values())

    def has_room_for(self, graph: StoredGraph) -> bool:
        return all(_slots(graph, x.ntype) <= len(f) for x, f in zip(self.layers.layers, self.is_current, strict=True))

    @contextlib.contextmanager
    def on(self, graph: StoredGraph, program: Program) -> Iterator[None]:
        """Held by one request, with every row that is marked current being this version's, whether older or newer."""
        if not self._lock.acquire(blocking=False):
            calls.may_block()
            with calls.timed("queue"):
                while not self._lock.acquire(timeout=calls.POLL_SECONDS):
                    calls.check()
        try:
            if graph.trail is not self._trail:
                self._catch_up(graph, program)
            yield
        finally:
            self._lock.release()

    def _catch_up(self, graph: StoredGraph, program: Program) -> None:
        if graph.trail.steps_from(self._trail) > _QUICK_STEPS:
            calls.may_block()
        stale: list[staleness.Slots] = [None] * len(self.is_current)
        if (touched := graph.trail.difference(self._trail)) is not None:
            stale = staleness.stale_rows(self.layers, program.bindings, self.is_current, touched, graph)
        for flags, slots in zip(self.is_current, stale, strict=True):
            flags[slice(None) if slots is None else slots] = False
        self._trail = graph.trail


class Visit:
    """One request's use of the kept rows, while it holds them. `tally` counts each layer's rows, by how they came."""

    def __init__(
        self,
        kept: Kept,
        runner: Runner,
        lease: Lease,
        graph: StoredGraph,
        program: Program,
        tally: Counter[tuple[int, str]],
    ) -> None:
        self._kept, self._runner, self._lease, self._graph, self._program = kept, runner, lease, graph, program
        self._layers, self._tally, self.has_computed = kept.layers, tally, False

    def gathers(self, values: Sequence[Node], nodes: np.ndarray) -> list[Gather]:
        """Of some checked int32 nodes."""
        slots = [self._layers.slot_of[value] for value in values]
        for layer in {self._layers.layer_of[slot] for slot in slots}:
            self._refresh(layer, nodes)
        return [self.gather(slot, nodes) for slot in slots]

    def gather(self, slot: int, nodes: np.ndarray, are_ids: bool = False) -> Gather:
        ntype = self._layers.layers[self._layers.layer_of[slot]].ntype
        return Gather(self._kept.columns[slot], torch.from_numpy(self._graph.trail.gaps_of(ntype).slots_of(nodes)))

    def column(self, value: Node) -> Gather | Tensor:
        """Every node's row."""
        slot, count = self._layers.slot_of[value], self._graph.count(ntype := value.rows.attrs["ntype"])
        if self._graph.trail.gaps_of(ntype):
            return self.gathers([value], np.arange(count, dtype=np.int32))[0]
        stale = np.flatnonzero(~self._kept.is_current[layer := self._layers.layer_of[slot]][:count])
        self._refresh(layer, stale.astype(np.int32))
        self._tally[layer, "reused"] += count - len(stale)
        return self._kept.columns[slot][:count]

    def compile(self) -> None:
        for position in range(len(self._layers.layers)):
            self._compute(position, np.empty(0, np.int32))

    @scheduler.awaited_by_others()
    def fill(self) -> None:
        """Every row, by one full pass."""
        layers, target = self._layers.layers, self._runner.target

        def keep(results: Sequence[Tensor]) -> None:
            each = iter(results)
            for layer in layers:
                found, gaps = [next(each) for _ in layer.columns], self._graph.trail.gaps_of(layer.ntype)
                if gaps:
                    self._put(target, layer, gaps.slots_of(np.arange(len(found[0]))), found)
                for slot, rows in () if gaps else zip(layer.columns.values(), found, strict=True):
                    self._kept.columns[slot][: len(rows)].copy_(rows)

        self._runner.full_pass(self._lease, tuple(x for layer in layers for x in layer.columns), self._bound, keep)
        for position, (layer, flags) in enumerate(zip(layers, self._kept.is_current, strict=True)):
            flags[: _slots(self._graph, layer.ntype)] = True
            flags[self._graph.trail.gaps_of(layer.ntype).slots] = False
            self._tally[position, "computed"] += self._graph.count(layer.ntype)

    @functools.cached_property
    def _bound(self) -> Bindings:
        slots = [*self._program.bindings, *[0] * len(self._kept.columns)]
        return Bindings(self._runner.target.steady, self._lease, slots)

    def _refresh(self, position: int, nodes: np.ndarray) -> None:
        gaps = self._graph.trail.gaps_of(self._layers.layers[position].ntype)
        stale = nodes[~self._kept.is_current[position][gaps.slots_of(nodes)]]
        if len(stale):
            self._compute(position, np.unique(stale) if len(stale) > 1 else stale)
        self._tally[position, "reused"] += len(nodes) - len(stale)

    @scheduler.awaited_by_others()
    def _compute(self, position: int, nodes: np.ndarray) -> None:
        layer, graph, self.has_computed = self._layers.layers[position], self._graph, True
        sampler = Sampler(self._lease.derived, self._runner.on_host(self._lease))
        budget = max(SMALL_FIELD, WORTHWHILE_SHARE * (graph.description["num_nodes"] + graph.description["num_edges"]))
        with self._lease.for_a_while():
            field = _LayerField(self, layer, self._bound.extended([len(nodes), nodes]), sampler, budget, nodes)
            if not field.is_complete:
                raise MostlyStale
            for below, space in layer.below:
                self._refresh(below, field.nodes(space))
            slots = graph.trail.gaps_of(layer.ntype).slots_of(nodes)
            keep = functools.partial(self._put, self._runner.target, layer, slots)
            self._runner.execute(self._lease, layer.selection.outputs, field.bind(), 0, None, finish=keep)
        self._kept.is_current[position][slots] = True
        self._tally[position, "computed"] += len(nodes)

    def _put(self, target: Target, layer: Layer, slots: np.ndarray, results: Sequence[Tensor]) -> None:
        index = target.put(torch.from_numpy(slots.astype(np.int64)))
        for slot, rows in zip(layer.columns.values(), results, strict=True):
            column = self._kept.columns[slot].view(word := WORDS[rows.dtype.itemsize])
            column.index_copy_(0, index, rows.view(word).reshape(len(slots), *column.shape[1:]))

    def is_column(self, slot: int) -> bool:
        return slot in self._kept.columns


class _LayerField(ReceptiveField):
    def __init__(
        self, visit: Visit, layer: Layer, bound: Bindings, sampler: Sampler, budget: float, nodes: np.ndarray
    ) -> None:
        self._visit, self._nodes = visit, nodes
        super().__init__(layer.selection, bound, sampler, budget)

    def nodes(self, space: Nodes) -> np.ndarray:
        return self._ids(space)

    def _start(self) -> None:
        space = next(iter(self._selection.roots.values()))
        assert isinstance(space, Nodes)
        self._sampler.reached[space.groups[0]] = torch.from_numpy(self._nodes)
        self._meet([])

    def _binding(self, need: Need) -> Slot:
        if need.kind == "rows" and need.node and self._visit.is_column(slot := need.node.attrs["slot"]):
            return functools.partial(self._visit.gather, slot, self._ids(need.space))
        return super()._binding(need)


def _slots(graph: StoredGraph, ntype: str) -> int:
    return graph.count(ntype) + len(graph.trail.gaps_of(ntype))
