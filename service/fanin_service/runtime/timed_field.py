"""The receptive field of queries that have times, with the ranges of edges whose work they share."""

import numpy as np
import torch
from torch import Tensor

from fanin.ir.build import other_side
from fanin_kernels.structure.adjacency import NOTHING
from fanin_service.compiler.selection import Edges, Need, Nodes, Space
from fanin_service.compiler.timed import Covered, Ends, TimedSelection
from fanin_service.runtime.bindings import Bindings, Slot
from fanin_service.runtime.receptive import ReceptiveField
from fanin_service.sampling.sampler import ON_HOST, Ranges, Sampler, groups_of

_MOST_PIECES, _PIECES_PER_ROW = 32, 8  # of a range; and that take as much memory as one row of the field


class TimedField(ReceptiveField):
    """The sampler's period has a time for each of `groups`, which gives each query's, or one time for all."""

    def __init__(
        self, selection: TimedSelection, bound: Bindings, sampler: Sampler, budget: float, groups: np.ndarray | None
    ) -> None:
        self._groups = groups
        self._ranges: dict[Covered, Ranges] = {}
        self._arrays: dict[tuple[Covered, str], np.ndarray] = {}
        self._ends: dict[Ends, tuple[Tensor, Tensor]] = {}
        super().__init__(selection, bound, sampler, budget)
        for covered in selection.covered if self.is_complete else ():
            graph, etype = self._stored(covered.relation)
            rows = self._keys(selection.end(Edges(*covered), covered.side))
            lengths = (self._ranges.setdefault(covered, sampler.ranges(graph, etype, covered.side, rows))).lengths
            pieces = int(lengths.clamp(max=_MOST_PIECES).sum())
            self.num_edges += min(int(lengths.sum()), graph.count(etype)) + pieces // _PIECES_PER_ROW
        self.is_complete &= self.num_edges + self.num_nodes <= budget
        for covered, ranges in self._ranges.items() if self.is_complete else ():
            cover, nodes, found = sampler.cover(ranges)
            self._edge_ids[covered] = found.edge_ids.numpy()
            self._arrays |= {(covered, name): x.numpy() for name, x in cover._asdict().items()}
            self._arrays[covered, "nodes"], self._arrays[covered, covered.side] = nodes.numpy(), found.owners.numpy()
            self._arrays[covered, other_side(covered.side)] = found.neighbours.numpy()

    def _start(self) -> None:
        roots = self._selection.roots
        space, picked = next(iter(roots.values())), self._picked(next(iter(roots)))  # all ask for the same nodes
        assert isinstance(space, Nodes)
        keys = self._sampler.keys(picked, self._groups)
        if self._selection.hops:
            return self._meet([(root, space, keys) for root in roots])
        # With no further hop, finding the queries that repeat would take longer than answering them.
        self._sampler.reached[space.groups[0]] = keys
        self._local |= dict.fromkeys(roots, np.arange(len(picked), dtype=np.int32))
        return self._meet([])

    def _lengths(self, edges: Edges, keys: Tensor) -> np.ndarray:
        ranges = self._ranges.get(Covered(edges.relation, edges.side or "", edges.level))
        return ranges.lengths.numpy() if ranges else super()._lengths(edges, keys)

    def _distinct(self, ends: Ends) -> tuple[Tensor, Tensor]:
        """The nodes at one end of the covered edges, and each edge's position among them."""
        if ends not in self._ends:
            found = torch.from_numpy(self._arrays[ends.covered, ends.side])
            nodes = torch.from_numpy(self._arrays[ends.covered, "nodes"])
            self._ends[ends] = (nodes, found) if ends.side == ends.covered.side else ON_HOST.relabel(NOTHING, found)
        return self._ends[ends]

    def _ids(self, space: Space) -> np.ndarray:
        if isinstance(space, Ends):
            return self._distinct(space)[0].numpy()
        return self._edge_ids[space] if isinstance(space, Covered) else super()._ids(space)

    def _times(self, space: Space) -> np.ndarray:
        """Each row's `as_of`."""
        if isinstance(space, Edges) and space.side:
            return self._times(self._selection.end(space, space.side))[self._local_ends(space, space.side)]
        assert isinstance(space, Nodes) and self._sampler.period
        keys, as_of = [self._keys(Nodes((each,), space.level)) for each in space.groups], self._sampler.period.as_of
        if not as_of.ndim:
            return np.full(sum(map(len, keys)), as_of)
        return np.concatenate([as_of[groups_of(each.long()).numpy()] for each in keys])

    def _binding(self, need: Need) -> Slot:
        match need:
            case Need("times", space):
                return torch.from_numpy(self._times(space))
            case Need("count", Covered() as covered, _, "blocks"):
                return int((self._arrays[covered, "blocks"][-1:] + 1).sum())
            case Need("count", Covered() as covered, _, name) if name:
                return len(self._arrays[covered, name])
            case Need("local", Covered() as covered, _, name):
                return torch.from_numpy(self._arrays[covered, name])
            case Need("picks", Covered() as covered, _, side):
                return self._distinct(Ends(covered, side))[1]
        return super()._binding(need)
