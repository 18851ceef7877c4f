"""Finds the receptive field of a selection on the graph as it is now, and binds the rewritten program to it."""

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch

from fanin import arrays
from fanin.ir import Node
from fanin.ir.build import SIDES, other_side
from fanin.ir.rules import parts_of
from fanin_kernels.structure import neighbourhood
from fanin_kernels.structure.neighbourhood import NO_NODES, Draw
from fanin_service.compiler.selection import Edges, Need, Nodes, Selection, Space
from fanin_service.runtime.bindings import Bindings, Slot, members_of
from fanin_service.sampling import search
from fanin_service.store.model import growth, ids
from fanin_service.store.model.growth import AnyRelation

# Finding and copying a row or an edge costs about twice what a full pass spends on it.
WORTHWHILE_SHARE = 1 / 3
_LEAST_CAPACITY, _CAPACITY_STEP = 256, 4


def capacity(count: int) -> int:
    """One of a few sizes, with at least one row to spare."""
    size = _LEAST_CAPACITY
    while size <= count:
        size *= _CAPACITY_STEP
    return size


class ReceptiveField:
    """`is_complete` is False if it grew past the worthwhile share of a full pass. A sample is always completed."""

    def __init__(
        self, selection: Selection, bound: Bindings, draws: Sequence[Draw] | None, reserve: Callable[[int], None]
    ) -> None:
        self._selection, self._bound = selection, bound
        self._nodes: dict[Node, np.ndarray] = defaultdict(lambda: NO_NODES)
        self._counts: list[dict[Node, int]] = []  # by level
        self._edge_ids: dict[Edges, np.ndarray] = {}
        self._local: dict[object, np.ndarray] = {}  # positions in the field: by root, or by block and side
        self.num_edges, self.is_complete, self._is_padded = 0, False, False
        self._meet(self._seeds())
        budget = WORTHWHILE_SHARE * self._full_work() if draws is None else np.inf

        for level in range(selection.hops):
            blocks = [(block, block.side) for block in selection.blocks if block.side and block.level == level]
            draw, met = draws[-1 - level] if draws else Draw(), []
            rows = [self._ids(selection.end(block, side)) for block, side in blocks]
            pairs = zip(blocks, rows, strict=True)
            self.num_edges += sum(search.count_edges(self._edges(b), side, r, draw.fanout) for (b, side), r in pairs)
            if self.num_edges + self.num_nodes > budget:
                return
            for (block, side), nodes in zip(blocks, rows, strict=True):
                found = search.edges_at(self._edges(block), side, nodes, draw, reserve)
                self._edge_ids[block], self._local[block, side] = found.edge_ids, found.owners
                met.append(((block, other_side(side)), selection.end(block, other_side(side)), found.neighbours))
            self._meet(met)
        self.is_complete = self.num_edges + self.num_nodes <= budget

    @property
    def num_nodes(self) -> int:
        return sum(map(len, self._nodes.values()))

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

    def _seeds(self) -> list[tuple[object, Nodes, np.ndarray]]:
        seeds: list[tuple[object, Nodes, np.ndarray]] = []
        for root, space in self._selection.roots.items():
            index, domain = root.args[1], root.args[0].rows
            given = arrays.to_numpy(self._bound.tensor(index.args[0], on_device=False))
            picked = ids.checked_ids(given, self._bound.count(domain), index.attrs["label"], members_of(domain)).numpy()
            if isinstance(space, Nodes):
                seeds.append((root, space, picked))
                continue
            self._edge_ids[space] = picked
            self.num_edges += len(picked)
            for side in SIDES:
                ends = growth.ends_of(self._edges(space), side, picked)
                seeds.append(((space, side), self._selection.end(space, side), ends))
        return seeds

    def _meet(self, met: Sequence[tuple[object, Nodes, np.ndarray]]) -> None:
        """Adds a level, with one table for each node type however many relations lead to it."""
        by_group = defaultdict(list)
        for key, space, nodes in met:
            by_group[space.groups[0]].append((key, nodes))
        for group, parts in by_group.items():
            self._nodes[group], local = neighbourhood.relabel(self._nodes[group], _joined([x for _, x in parts]))
            for key, nodes in parts:
                self._local[key], local = local[: len(nodes)], local[len(nodes) :]
        self._counts.append({group: len(nodes) for group, nodes in self._nodes.items()})

    def _full_work(self) -> int:
        spaces = [need.space for need in self._selection.needs if need.kind == "count"]
        groups = {space.groups[0] for space in spaces if isinstance(space, Nodes)} | self._nodes.keys()
        return sum(map(self._bound.count, groups)) + sum(self._edges(b).num_edges for b in self._selection.blocks)

    def _edges(self, block: Edges) -> AnyRelation:
        return self._bound.graph(block.relation.args[0]).edges(block.relation.attrs["etype"])

    def _count(self, group: Node, level: int) -> int:
        return self._counts[level].get(group, 0)

    def _ids(self, space: Space) -> np.ndarray:
        """Positions in the whole graph's domain."""
        if isinstance(space, Nodes):
            parts = [(self._nodes[group][: self._count(group, space.level)], group) for group in space.groups]
        else:
            parts = [(self._edge_ids[part], part.relation.rows) for part in space.parts()]
        starts = np.cumsum([0, *(self._bound.count(domain) for _, domain in parts[:-1])]).tolist()
        return self._join([each + start if start else each for (each, _), start in zip(parts, starts, strict=True)])

    def _local_ends(self, edges: Edges, side: str) -> np.ndarray:
        end = self._selection.end(edges, side)
        *starts, total = np.cumsum([0, *(self._size(self._count(group, end.level)) for group in end.groups)]).tolist()
        start_of = dict(zip(parts_of(edges.relation.end(side)), starts, strict=True))
        ends = [self._local[part, side] + start_of[part.relation.end(side)] for part in edges.parts()]
        return self._join(ends, total - 1)

    def _degrees(self, node: Node, space: Nodes) -> np.ndarray:
        """In the whole graph, sampled or not."""
        side, nodes = node.attrs["side"], [self._ids(Nodes((group,), space.level)) for group in space.groups]
        totals = {domain: np.zeros_like(each) for domain, each in zip(parts_of(node.rows), nodes, strict=True)}
        for part in Edges(node.args[0], side, space.level).parts():
            position = parts_of(node.rows).index(domain := part.relation.end(side))
            totals[domain] += neighbourhood.degrees(growth.levels(self._edges(part), side), nodes[position])
        return _joined(list(totals.values()))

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
