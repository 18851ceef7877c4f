"""A relation's edges as a search reads them: each row's in order of time, or with their weights.

Each level is worked out by itself, and lasts through appends. So an append costs a sort of only the newest edges.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin.errors import InvalidArgument, quote
from fanin.ir.build import other_side
from fanin.ir.rules import EdgeType
from fanin_kernels.structure import adjacency, neighbourhood
from fanin_kernels.structure.neighbourhood import Level
from fanin_kernels.targets.target import Target
from fanin_service import calls
from fanin_service.sampling.rules import sortable
from fanin_service.store.model.derived import Derived, Kind
from fanin_service.store.model.field import Field
from fanin_service.store.model.footprint import Reserve
from fanin_service.store.model.gaps import NO_GAPS, Gaps
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.growth import Layers, Removed

BY_TIME, WEIGHTED = Kind("edges by time", 2), Kind("weights for sampling", 4)
ON_DEVICE = Kind("edges for sampling on the GPU", 4)
_PEAK_BYTES_PER_EDGE = 48

Columns = dict[str, Tensor]  # some of a level's


class Clock(NamedTuple):
    """Where a relation's edges get their times: from their own field, or else from the later of their ends'."""

    target: Target
    fields: dict[str, Field]  # by "edge", or by side

    @classmethod
    def of(cls, graph: StoredGraph, etype: EdgeType) -> "Clock":
        own = graph.times_of(etype)
        found = {"edge": own} if own else {"src": graph.times_of(etype[0]), "dst": graph.times_of(etype[2])}
        return cls(graph.edges(etype).target, {place: field for place, field in found.items() if field})

    @property
    def has_floats(self) -> bool:
        return any(field.dtype.is_floating_point for field in self.fields.values())

    def read(self, **positions: np.ndarray) -> np.ndarray:
        """The `sortable` times of some edges, given their `edge` ids and their ends."""
        found = [field.read(self.target, positions[place]) for place, field in self.fields.items()]
        return sortable(np.maximum(found[0], found[-1], dtype=np.float64 if self.has_floats else np.int64))


class Timelines:
    def __init__(self, derived: Derived, reserve: Reserve) -> None:
        self._derived, self._reserve = derived, reserve

    def levels(
        self, graph: StoredGraph, etype: EdgeType, layers: Layers, side: str, clock: Clock | None, prob: str | None
    ) -> list[Level]:
        found, weights = layers.levels(side), graph.fields.get((etype, prob or ""))
        timing = clock and tuple((place, field.lineage) for place, field in clock.fields.items())
        removed = layers.removed
        for position, level in enumerate(found if clock or weights else ()):
            if clock and timing:
                level = self._kept(graph, BY_TIME, timing, _by_time, level, removed, position == 0, side, clock)
            if weights:
                key = timing, weights.lineage
                level = self._kept(graph, WEIGHTED, key, _weighted, level, removed, layers.base.target, weights, prob)
            found[position] = level
        return found

    def on_device(self, graph: StoredGraph, etype: EdgeType, side: str, level: Level) -> Level:
        """The only level of a relation that has no waiting appends."""
        relation = graph.relation(etype)
        rows = relation.adjacency(side)
        if (source := level.weights if level.weights.numel() else level.times).numel() == 0:
            return Level(rows.offsets, rows.neighbours, rows.edge_ids)

        def build() -> tuple[Level, int]:
            sent = [relation.target.put(x) if x.numel() else x for x in level[1:]]
            return Level(rows.offsets, *sent), sum(x.nbytes for x in sent)

        return self._derived.needed(source, ON_DEVICE, None, build, graph.id)

    def _kept(
        self,
        graph: StoredGraph,
        kind: Kind,
        key: Hashable,
        make: Callable[..., Columns],
        level: Level,
        removed: Removed,
        *more: Any,
    ) -> Level:
        def build() -> tuple[_Kept, int]:
            calls.may_block()
            self._reserve(_PEAK_BYTES_PER_EDGE * len(level.neighbours))
            return _Kept(made := make(level, removed, *more), removed.edges), sum(x.nbytes for x in made.values())

        # An entry must not hold its own source, or it would never go.
        kept = self._derived.needed(level.rows, kind, key, build, graph.id, lambda kept: kept.serves(removed.edges))
        return level._replace(**kept.columns)


@dataclass
class _Kept:
    columns: Columns
    unread: Gaps  # edges that had been removed. Another version may have them, as after a transaction is discarded
    served: Gaps = NO_GAPS

    def serves(self, gaps: Gaps) -> bool:
        if self.unread and not (gaps is self.served and gaps) and not gaps.has(self.unread.slots).all():
            return False
        self.served = gaps
        return True


def _edge_ids(level: Level) -> np.ndarray:
    return level.edge_ids.numpy() if level.edge_ids.numel() else np.arange(len(level.neighbours), dtype=np.int32)


def _live(removed: Removed, slots: np.ndarray) -> np.ndarray | slice:
    return ~removed.edges.has(slots) if removed.edges else slice(None)


def _by_time(level: Level, removed: Removed, are_offsets: bool, side: str, clock: Clock) -> Columns:
    rows, edge_ids = level.rows.numpy(), _edge_ids(level)
    offsets = rows if are_offsets else np.flatnonzero(np.diff(rows, prepend=-1, append=-1)).astype(np.int32)
    if are_offsets and side in clock.fields:
        rows = np.arange(len(offsets) - 1, dtype=np.int32).repeat(np.diff(offsets))
    slots = {"edge": edge_ids, side: rows, other_side(side): level.neighbours.numpy()}
    gaps, live = {"edge": removed.edges, **removed.nodes}, _live(removed, edge_ids)
    times = torch.zeros(len(edge_ids), dtype=torch.int64, device="cpu")
    times.numpy()[live] = clock.read(**{place: gaps[place].ids_of(slots[place][live]) for place in clock.fields})
    if adjacency.in_order(order := neighbourhood.order_by_time(torch.from_numpy(offsets), times)):
        return {"times": times}
    given = {"neighbours": level.neighbours, "edge_ids": torch.from_numpy(edge_ids), "times": times}
    return {name: x.index_select(0, order) for name, x in given.items()}


def _weighted(level: Level, removed: Removed, target: Target, field: Field, name: str) -> Columns:
    if math.prod(field.shape[1:]) != 1:
        raise InvalidArgument(
            f"'prob' is {quote(name)}, whose rows have shape {field.shape[1:]}; an edge needs one weight"
        )
    slots = _edge_ids(level)
    weights, edge_ids, live = np.zeros(len(slots)), removed.edges.ids_of(slots), _live(removed, slots)
    weights[live] = field.read(target, edge_ids[live])
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))):
        problem = f"edge {edge_ids[bad[0]]} has the weight {weights[bad[0]]}"
        raise InvalidArgument(f"'prob' is {quote(name)}, in which {problem}; a weight is finite and not negative")
    return {"weights": torch.from_numpy(weights)}
