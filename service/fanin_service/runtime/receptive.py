"""Finds the receptive field of a selection on the graph as it is now, and binds the rewritten program to it."""

import copy
import functools
from collections.abc import Hashable, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from fanin import arrays
from fanin.ir import Node
from fanin.ir.build import SIDES, other_side
from fanin.ir.rules import EdgeType, parts_of
from fanin_service.compiler.selection import Edges, Need, Nodes, Selection, Space
from fanin_service.runtime.bindings import Bindings, Slot, members_of
from fanin_service.sampling.sampler import Sampler, nodes_of
from fanin_service.store.model import growth, ids
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.growth import AnyRelation

# Finding and copying a row or an edge costs about twice what a full pass spends on it.
WORTHWHILE_SHARE = 1 / 3
_LEAST_CAPACITY, _CAPACITY_STEP = 256, 4
_NO_KEYS = torch.empty(0, dtype=torch.int32, device="cpu")

Met = tuple[object, Nodes, Tensor]  # what the keys are for, where they lie, and they themselves


def capacity(count: int) -> int:
    """One of a few sizes, with at least one row to spare."""
    size = _LEAST_CAPACITY
    while size <= count:
        size *= _CAPACITY_STEP
    return size


class ReceptiveField:
    """`is_complete` is False if it grew past `budget` rows: by default, the worthwhile share of a full pass."""

    def __init__(self, selection: Selection, bound: Bindings, sampler: Sampler, budget: float | None = None) -> None:
        self._selection, self._bound, self._sampler = selection, bound, sampler
        self._counts: list[dict[Hashable, int]] = []  # by level
        self._edge_ids: dict[Space, np.ndarray] = {}
        self._local: dict[object, np.ndarray] = {}  # positions in the field: by root, or by block and side
        self.num_edges, self.is_complete, self._is_padded = 0, False, False
        sampled_hops = sampler.rule.sampled_hops(selection.hops, selection.last_hop_only_counts)
        self._start()
        budget = WORTHWHILE_SHARE * self.full_work() if budget is None else budget
        by_id = sampler.period is not None and sampler.rule.keeps_all  # as on a graph of only the edges in range

        for level in range(selection.hops):
            steps = {
                (block, side): sampler.step(
                    *self._stored(block.relation),
                    side,
                    self._keys(selection.end(block, side)),
                    sampled_hops - 1 - level,
                )
                for block in selection.blocks
                if (side := block.side) and block.level == level
            }
            self.num_edges += sum(step.total for step in steps.values())
            if self.num_edges + self.num_nodes > budget:
                return
            met: list[Met] = []
            for (block, side), step in steps.items():
                found = sampler.take(step, by_id)
                self._edge_ids[block], self._local[block, side] = found.edge_ids.numpy(), found.owners.numpy()
                met.append(((block, other_side(side)), selection.end(block, other_side(side)), found.neighbours))
            self._meet(met)
        self.is_complete = self.num_edges + self.num_nodes <= budget

    @property
    def num_nodes(self) -> int:
        return sum(self._counts[-1].values())

    def summary(self) -> str:
        if not self.is_complete:
            return "full pass: the receptive field of the selected rows is too much of the graph"
        hops, left = self._selection.hops, self._selection.left_whole()
        found = f"selected rows only: their receptive field is {self.num_nodes:,} nodes and {self.num_edges:,} edges"
        return f"{found}, in {hops} hop{'s' * (hops != 1)}" + (
            f"; {' and '.join(left)} still needs every row" * bool(left)
        )

    def bind(self) -> Bindings:
        """For the rewritten program. Rows are taken only when it runs, so that it is on the device's own thread."""
        selection = self._selection
        vouched = {slot for need, slot in selection.needs.items() if need.kind in ("local", "picks")}
        counts = {root.rows: self._size(self._bound.count(root.rows)) for root in selection.roots}
        return self._bound.selecting(list(map(self._binding, selection.needs)), vouched, counts)

    def padded(self) -> "ReceptiveField":
        """With every count rounded up to a `capacity`, so that many fields give one shape.

        A spare node or edge repeats the graph's first. Spare edges join the last spare nodes, so no real row reads one.
        """
        padded = copy.copy(self)
        padded._is_padded = True
        return padded

    def _size(self, count: int) -> int:
        return capacity(count) if self._is_padded else count

    def _join(self, parts: Sequence[np.ndarray], spare: int = 0) -> np.ndarray:
        if self._is_padded:
            fills = [np.full(capacity(len(part)) - len(part), spare, part.dtype) for part in parts]
            parts = [each for pair in zip(parts, fills, strict=True) for each in pair]
        return _joined(parts)

    def _start(self) -> None:
        seeds: list[Met] = []
        for root, space in self._selection.roots.items():
            picked = self._picked(root)
            if isinstance(space, Nodes):
                seeds.append((root, space, self._sampler.keys(picked)))
                continue
            assert isinstance(space, Edges)
            self._edge_ids[space] = picked
            self.num_edges += len(picked)
            for side in SIDES:
                ends = growth.ends_of(self._edges(space), side, picked)
                seeds.append(((space, side), self._selection.end(space, side), self._sampler.keys(ends)))
        self._meet(seeds)

    def _picked(self, root: Node) -> np.ndarray:
        index, domain = root.args[1], root.args[0].rows
        given = arrays.to_numpy(self._bound.tensor(index.args[0], on_device=False))
        return ids.checked_ids(given, self._bound.count(domain), index.attrs["label"], members_of(domain)).numpy()

    def _meet(self, met: Sequence[Met]) -> None:
        """Adds a level."""
        found = self._sampler.meet([(space.groups[0], keys) for _, space, keys in met])
        self._local.update((each[0], local.numpy()) for each, local in zip(met, found, strict=True))
        self._counts.append({group: keys.numel() for group, keys in self._sampler.reached.items()})

    def full_work(self) -> int:
        spaces = [need.space for need in self._selection.needs if need.kind == "count"]
        groups = {space.groups[0] for space in (*spaces, *self._selection.roots.values()) if isinstance(space, Nodes)}
        return sum(map(self._bound.count, groups)) + sum(self._edges(b).num_edges for b in self._selection.blocks)

    def _stored(self, relation: Node) -> tuple[StoredGraph, EdgeType]:
        return self._bound.graph(relation.args[0]), relation.attrs["etype"]

    def _edges(self, block: Edges) -> AnyRelation:
        graph, etype = self._stored(block.relation)
        return graph.edges(etype)

    def _keys(self, space: Nodes) -> Tensor:
        """Of a level of one node type."""
        keys, count = self._sampler.reached.get(space.groups[0], _NO_KEYS), self._count(space.groups[0], space.level)
        return keys if count == keys.numel() else keys[:count]

    def _count(self, group: Node, level: int) -> int:
        return self._counts[level].get(group, 0)

    def _ids(self, space: Space) -> np.ndarray:
        """Positions in the whole graph's domain."""
        if isinstance(space, Nodes):
            parts = [(nodes_of(self._keys(Nodes((each,), space.level))).numpy(), each) for each in space.groups]
        else:
            assert isinstance(space, Edges)
            parts = [(self._edge_ids[part], part.relation.rows) for part in space.parts()]
        starts = accumulate((self._bound.count(domain) for _, domain in parts[:-1]), initial=0)
        return self._join([each + start if start else each for (each, _), start in zip(parts, starts, strict=True)])

    def _local_ends(self, edges: Edges, side: str) -> np.ndarray:
        end = self._selection.end(edges, side)
        *starts, total = accumulate((self._size(self._count(group, end.level)) for group in end.groups), initial=0)
        start_of = dict(zip(parts_of(edges.relation.end(side)), starts, strict=True))
        ends = [self._local[part, side] + start_of[part.relation.end(side)] for part in edges.parts()]
        return self._join(ends, total - 1)

    def _degrees(self, node: Node, space: Nodes) -> np.ndarray:
        """Of all the edges that count, sampled or not."""
        side, domains = node.attrs["side"], parts_of(node.rows)
        keys = {
            domain: self._keys(Nodes((each,), space.level)) for domain, each in zip(domains, space.groups, strict=True)
        }
        totals = {domain: np.zeros(len(each), np.int32) for domain, each in keys.items()}
        for part in Edges(node.args[0], side, space.level).parts():
            domain = part.relation.end(side)
            totals[domain] += self._lengths(part, keys[domain])
        return self._join(list(totals.values()))

    def _lengths(self, edges: Edges, keys: Tensor) -> np.ndarray:
        return self._sampler.ranges(*self._stored(edges.relation), edges.side or "", keys).lengths.numpy()

    def _binding(self, need: Need) -> Slot:
        match need:
            case Need("count", space):
                return len(self._ids(space))
            case Need("rows", space, Node() as node):
                return functools.partial(self._bound.rows, node, self._ids(space))
            case Need("degree", Nodes() as space, Node() as node):
                found = self._degrees(node, space)
            case Need("local", Edges() as space, _, side):
                found = self._local_ends(space, side)
            case Need("endpoints", Edges() as space, _, side):
                found = self._ids(self._selection.end(space, side))[self._local_ends(space, side)]
            case Need("picks", _, root):
                found = self._join([self._local[root]])
            case _:
                found = self._ids(need.space)
        return torch.from_numpy(found)


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
