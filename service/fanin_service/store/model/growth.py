"""A relation with appended edges, which wait in a few sorted runs, and removed ones, which leave gaps.

They stay so until a pass over all the edges needs them merged.
"""

import threading
import weakref
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin.ir.build import SIDES, other_side
from fanin_kernels.structure.adjacency import Adjacency
from fanin_kernels.structure.neighbourhood import Draw, Found, Level, Query, Search
from fanin_kernels.targets.target import Target
from fanin_service.store.model import merges
from fanin_service.store.model.gaps import MOST_GAPS, NO_GAPS, Gaps, Removal, inserted
from fanin_service.store.model.relation import Relation, settled_bytes

BYTES_PER_EDGE = 32  # in a run
_MERGED_BYTES_PER_EDGE = 24
_BYTES_PER_GAP = 32
BYTES_PER_NODE = 20  # at each side, once merged
SMALL_RUN = 512  # merging costs next to nothing up to here

# A GPU's rows are searched on the host, where a few nodes' edges are found with no wait for the device.
_on_host: weakref.WeakKeyDictionary[Adjacency, Level] = weakref.WeakKeyDictionary()
_ends_on_host: weakref.WeakKeyDictionary[Relation, dict[str, Tensor]] = weakref.WeakKeyDictionary()


class _Run(NamedTuple):
    first_id: int
    ends: Mapping[str, np.ndarray]
    levels: Mapping[str, Level]

    @classmethod
    def sort(cls, first_id: int, ends: Mapping[str, np.ndarray]) -> "_Run":
        def level(side: str) -> Level:
            order = np.argsort(ends[side], kind="stable").astype(np.int32)
            return Level(*map(torch.from_numpy, (ends[side][order], ends[other_side(side)][order], order + first_id)))

        return cls(first_id, ends, {side: level(side) for side in SIDES})

    @property
    def size(self) -> int:
        return len(self.ends["dst"])


class Removed(NamedTuple):
    edges: Gaps
    nodes: Mapping[str, Gaps]  # by side
    by_row: Mapping[str, np.ndarray]  # by side: each edge's slot, under its end's slot in the upper half, rising


_NOTHING_REMOVED = Removed(NO_GAPS, dict.fromkeys(SIDES, NO_GAPS), dict.fromkeys(SIDES, NO_GAPS.slots))


class Layers(NamedTuple):
    """A relation as it lies. The base and the runs know edges and nodes by slot, and these methods by id."""

    base: Relation
    runs: tuple[_Run, ...] = ()
    removed: Removed = _NOTHING_REMOVED

    @property
    def has_gaps(self) -> bool:
        return self.removed is not _NOTHING_REMOVED

    def levels(self, side: str) -> list[Level]:
        """On the host, for a search."""
        rows = self.base.adjacency(side)
        if rows not in _on_host:
            _on_host[rows] = Level(*self.base.target.fetch([rows.offsets, rows.neighbours, rows.edge_ids]))
        return [_on_host[rows], *(run.levels[side] for run in self.runs)]

    def located(self, side: str, query: Query) -> Query:
        """As a search of the `levels` takes it."""
        if not self.has_gaps:
            return query
        edges, nodes, by_row = self.removed
        slots = nodes[side].slots_of(query.rows.numpy()), edges.slots_of(query.excluded_ids.numpy()), by_row[side]
        return query._replace(
            **dict(zip(("slots", "excluded_ids", "removed"), map(torch.from_numpy, slots), strict=True))
        )

    def named(self, side: str, found: Found) -> Found:
        """What such a search has found, in ids."""
        if not self.has_gaps:
            return found
        neighbours = self.removed.nodes[other_side(side)].ids_of(found.neighbours.numpy())
        return Found(
            found.owners, *map(torch.from_numpy, (neighbours, self.removed.edges.ids_of(found.edge_ids.numpy())))
        )

    def degrees(self, side: str, nodes: np.ndarray) -> Tensor:
        return Search().slots(self.levels(side), self.located(side, Query(torch.from_numpy(nodes))), Draw())

    def edges_at(self, side: str, nodes: np.ndarray, degrees: Tensor | None = None) -> Found:
        """All those of some int32 nodes."""
        ends = (self.degrees(side, nodes) if degrees is None else degrees).cumsum(0)
        query, total = self.located(side, Query(torch.from_numpy(nodes))), int(ends[-1]) if len(nodes) else 0
        return self.named(side, Search().edges(self.levels(side), query, Draw(), ends, total, False))

    def ends(self, side: str, edge_ids: np.ndarray | None = None) -> np.ndarray:
        edges, nodes, _ = self.removed
        if edge_ids is not None:
            return nodes[side].ids_of(self._slots_of_ends(side, edges.slots_of(edge_ids)))
        first = self.base.host_endpoints(side).numpy()
        every = np.concatenate([first, *(run.ends[side] for run in self.runs)]) if self.runs else first
        return nodes[side].ids_of(edges.closed(every))

    def with_added(self, count: int, added: Mapping[str, np.ndarray]) -> "Layers":
        """It has `count` edges. Each run is over twice the size of the next, so an edge is seldom sorted again."""
        runs, first_id = self.runs, count + len(self.removed.edges)
        added = {side: self.removed.nodes[side].slots_of(added[side]) for side in SIDES}
        while runs and runs[-1].size <= max(2 * len(added["dst"]), SMALL_RUN):
            added = {side: np.concatenate([runs[-1].ends[side], added[side]]) for side in SIDES}
            first_id, runs = runs[-1].first_id, runs[:-1]
        return self._replace(runs=(*runs, _Run.sort(first_id, added)))

    def without(self, edges: Removal | None, nodes: Mapping[str, Removal]) -> "Layers":
        """The edges include all those of the nodes."""
        gaps, by_side, by_row = self.removed
        if edges:
            slots, gaps = gaps.slots_of(edges.ids), edges.after(gaps)
            marks = {side: self._slots_of_ends(side, slots).astype(np.int64) << 32 | slots for side in SIDES}
            by_row = {side: inserted(by_row[side], np.sort(marks[side])) for side in SIDES}
        by_side = {side: nodes[side].after(each) if side in nodes else each for side, each in by_side.items()}
        return self._replace(removed=Removed(gaps, by_side, by_row))

    def _slots_of_ends(self, side: str, slots: np.ndarray) -> np.ndarray:
        ends, old = np.empty(len(slots), np.int32), slots < self.base.num_edges
        if side not in (known := _ends_on_host.setdefault(self.base, {})):
            known[side] = self.base.host_endpoints(side)
        ends[old] = known[side].numpy()[slots[old]]
        for run in () if old.all() else self.runs:
            within = (slots >= run.first_id) & (slots - run.first_id < run.size)
            ends[within] = run.ends[side][slots[within] - run.first_id]
        return ends


class GrownRelation:
    def __init__(self, layers: Layers, counts: Mapping[str, int], num_edges: int) -> None:
        self.target: Target = layers.base.target
        self.layers, self.counts, self.num_edges = layers, counts, num_edges
        self._merging = threading.Lock()

    @property
    def settled_bytes(self) -> int:
        """Once it is merged. Appended edges are taken to be out of order."""
        base, runs, _ = self.layers
        return settled_bytes(self.num_edges, [(n, not runs and base.is_sorted(s)) for s, n in self.counts.items()])

    @property
    def nbytes(self) -> int:
        base, runs, removed = self.layers
        waiting = (BYTES_PER_EDGE - _MERGED_BYTES_PER_EDGE) * sum(run.size for run in runs)
        gaps = (_MERGED_BYTES_PER_EDGE + _BYTES_PER_GAP) * len(removed.edges)
        gaps += BYTES_PER_NODE * sum(map(len, removed.nodes.values()))
        return self.settled_bytes + waiting + gaps + base.nbytes - base.settled_bytes

    @property
    def is_merged(self) -> bool:
        layers = self.layers
        return not layers.runs and not layers.has_gaps and layers.base.counts == self.counts

    def merged(self) -> Relation:
        """Sorts all the edges again, once. Later changes start from the result."""
        with self._merging:
            if not self.is_merged:
                base, runs, _ = layers = self.layers
                if layers.has_gaps:
                    ends = {side: torch.from_numpy(layers.ends(side)) for side in SIDES}
                else:
                    added = {s: [self.target.put(torch.from_numpy(run.ends[s])) for run in runs] for s in SIDES}
                    ends = {side: torch.cat([base.endpoints(side), *added[side]]) for side in SIDES}
                merged = Relation.from_endpoints(self.target, self.counts, ends).with_both_sides()
                merged.clusters = base.clusters
                merged.share()
                self.layers = Layers(merged)
                merges.note()
        return self.layers.base


AnyRelation = Relation | GrownRelation


def changed(
    relation: AnyRelation,
    counts: Mapping[str, int],
    added: Mapping[str, np.ndarray] | None,
    edges: Removal | None,
    nodes: Mapping[str, Removal],
) -> AnyRelation:
    """With these `counts` of nodes, some edges `added`, and then some `edges` and `nodes` removed."""
    found, count = layers(relation), relation.num_edges
    if added and len(added["dst"]):
        found, count = found.with_added(count, added), count + len(added["dst"])
    if edges or nodes:
        found, count = found.without(edges, nodes), count - (len(edges.ids) if edges else 0)
    result = GrownRelation(found, counts, count)
    return (
        result.merged() if max(map(len, (found.removed.edges, *found.removed.nodes.values()))) > MOST_GAPS else result
    )


def whole(relation: AnyRelation) -> Relation:
    """As kernels read it."""
    return relation.merged() if isinstance(relation, GrownRelation) else relation


def is_whole(relation: AnyRelation) -> bool:
    return not isinstance(relation, GrownRelation) or relation.is_merged


def layers(relation: AnyRelation) -> Layers:
    return relation.layers if isinstance(relation, GrownRelation) else Layers(relation)


def ends_of(relation: AnyRelation, side: str, edge_ids: np.ndarray | None = None) -> np.ndarray:
    """One end of some edges, or of all, on the host and with no merge."""
    return layers(relation).ends(side, edge_ids)
