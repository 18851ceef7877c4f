"""A relation with appended edges. They wait in a few sorted runs, until a pass over all the edges needs them merged."""

import threading
import weakref
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin.ir.build import SIDES, other_side
from fanin_kernels.structure.adjacency import Adjacency
from fanin_kernels.structure.neighbourhood import Level
from fanin_kernels.targets.target import Target
from fanin_service.store.model.relation import Relation, settled_bytes

BYTES_PER_EDGE = 32  # in a run
_MERGED_BYTES_PER_EDGE = 24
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


class GrownRelation:
    """Each run is over twice the size of the next, so there are few, and an edge is sorted again only a few times."""

    def __init__(self, before: "AnyRelation", counts: Mapping[str, int], added: Mapping[str, np.ndarray]) -> None:
        self.target: Target = before.target
        self.counts = counts
        self.num_edges: int = before.num_edges + len(added["dst"])
        base, runs = layers(before)
        first_id = before.num_edges
        if len(added["dst"]):
            while runs and runs[-1].size <= max(2 * len(added["dst"]), SMALL_RUN):
                added = {side: np.concatenate([runs[-1].ends[side], added[side]]) for side in SIDES}
                first_id, runs = runs[-1].first_id, runs[:-1]
            runs = (*runs, _Run.sort(first_id, added))
        self.layers: tuple[Relation, tuple[_Run, ...]] = base, runs
        self._merging = threading.Lock()

    @property
    def settled_bytes(self) -> int:
        """Once it is merged. Appended edges are taken to be out of order."""
        base, runs = self.layers
        return settled_bytes(self.num_edges, [(n, not runs and base.is_sorted(s)) for s, n in self.counts.items()])

    @property
    def nbytes(self) -> int:
        base, runs = self.layers
        waiting = (BYTES_PER_EDGE - _MERGED_BYTES_PER_EDGE) * sum(run.size for run in runs)
        return self.settled_bytes + waiting + base.nbytes - base.settled_bytes

    @property
    def is_merged(self) -> bool:
        base, runs = self.layers
        return not runs and base.counts == self.counts

    def merged(self) -> Relation:
        """Sorts all the edges again, once. Later appends start from the result."""
        with self._merging:
            if not self.is_merged:
                base, runs = self.layers
                added = {side: [self.target.put(torch.from_numpy(run.ends[side])) for run in runs] for side in SIDES}
                ends = {side: torch.cat([base.endpoints(side), *added[side]]) for side in SIDES}
                merged = Relation.from_endpoints(self.target, self.counts, ends).with_both_sides()
                merged.clusters = base.clusters
                merged.share()
                self.layers = merged, ()
        return self.layers[0]


AnyRelation = Relation | GrownRelation


def whole(relation: AnyRelation) -> Relation:
    """As kernels read it."""
    return relation.merged() if isinstance(relation, GrownRelation) else relation


def is_whole(relation: AnyRelation) -> bool:
    return not isinstance(relation, GrownRelation) or relation.is_merged


def layers(relation: AnyRelation) -> tuple[Relation, tuple[_Run, ...]]:
    return relation.layers if isinstance(relation, GrownRelation) else (relation, ())


def levels(relation: AnyRelation, side: str) -> list[Level]:
    """On the host, for a search."""
    base, runs = layers(relation)
    rows = base.adjacency(side)
    if rows not in _on_host:
        _on_host[rows] = Level(*base.target.fetch([rows.offsets, rows.neighbours, rows.edge_ids]))
    return [_on_host[rows], *(run.levels[side] for run in runs)]


def ends_of(relation: AnyRelation, side: str, edge_ids: np.ndarray | None = None) -> np.ndarray:
    """One end of some edges, or of all, on the host and with no merge."""
    base, runs = layers(relation)
    if edge_ids is None:
        first = base.host_endpoints(side).numpy()
        return np.concatenate([first, *(run.ends[side] for run in runs)]) if runs else first
    ends, old = np.empty(len(edge_ids), np.int32), edge_ids < base.num_edges
    if side not in (known := _ends_on_host.setdefault(base, {})):
        known[side] = base.host_endpoints(side)
    ends[old] = known[side].numpy()[edge_ids[old]]
    for run in runs:
        within = (edge_ids >= run.first_id) & (edge_ids - run.first_id < run.size)
        ends[within] = run.ends[side][edge_ids[within] - run.first_id]
    return ends
