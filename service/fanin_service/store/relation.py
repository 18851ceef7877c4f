"""A set of edges on a device, in the forms that kernels read."""

import dataclasses
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from fanin.commands import check_count
from fanin.ir.build import other_side
from fanin_kernels import adjacency
from fanin_kernels.adjacency import NOTHING, Adjacency
from fanin_kernels.target import Target


class Relation:
    """Keeps each side's endpoints in edge-id order, and its adjacency. Either is derived when needed.

    Segments and indexes are relations too, with destinations but no sources.
    """

    def __init__(self, target: Target, counts: Mapping[str, int], num_edges: int) -> None:
        self.target, self.counts, self.num_edges = target, counts, num_edges
        self._endpoints: dict[str, Tensor] = {}
        self._adjacencies: dict[str, Adjacency] = {}
        self._sorted: dict[str, Adjacency] = {}

    @classmethod
    def from_endpoints(cls, target: Target, counts: Mapping[str, int], endpoints: Mapping[str, Tensor]) -> "Relation":
        """From checked int32 ids, on the host or the device."""
        relation = cls(target, counts, len(endpoints["dst"]))
        relation._endpoints = {side: target.put(ids) for side, ids in endpoints.items()}
        return relation

    @classmethod
    def from_offsets(cls, target: Target, offsets: Tensor) -> "Relation":
        """Consecutive runs of edges, from checked int32 offsets on the host."""
        relation = cls(target, {"dst": len(offsets) - 1}, int(offsets[-1]))
        relation._adjacencies["dst"] = adjacency.from_offsets(target, offsets)
        return relation

    @classmethod
    def joined(cls, counts: Mapping[str, int], parts: Sequence[tuple["Relation", Mapping[str, int]]]) -> "Relation":
        """The parts' edges end to end, each part's ends shifted by its amount for that side."""
        for count in (*counts.values(), sum(part.num_edges for part, _ in parts)):
            check_count(count, "the number of joined nodes or edges")
        ends = {
            side: torch.cat([part.endpoints(side) + shift.get(side, 0) for part, shift in parts]) for side in counts
        }
        return cls.from_endpoints(parts[0][0].target, counts, ends)

    def reversed(self) -> "Relation":
        turned = Relation(self.target, {other_side(side): n for side, n in self.counts.items()}, self.num_edges)
        turned._endpoints = {other_side(side): ids for side, ids in self._endpoints.items()}
        turned._adjacencies = {other_side(side): rows for side, rows in self._adjacencies.items()}
        return turned

    def with_both_sides(self) -> "Relation":
        for side in self.counts:
            self.adjacency(side)
        return self

    @property
    def nbytes(self) -> int:
        parts: list[Tensor | Adjacency] = [*self._endpoints.values(), *self._adjacencies.values()]
        return sum(part.nbytes for part in parts)

    def endpoints(self, side: str) -> Tensor:
        if side not in self._endpoints:
            return torch.repeat_interleave(self.degrees(side), output_size=self.num_edges)
        return self._endpoints[side]

    def adjacency(self, side: str) -> Adjacency:
        """CSC for "dst", CSR for "src"."""
        if side not in self._adjacencies:
            others = self._endpoints.get(other_side(side), NOTHING)
            rows = self._endpoints[side].cpu()
            self._adjacencies[side] = adjacency.group_edges(self.target, rows, others.cpu(), self.counts[side])
        return self._adjacencies[side]

    def sorted_adjacency(self, side: str) -> Adjacency:
        """Like `adjacency`, with each row in order of neighbour rather than of edge id."""
        if side not in self._sorted:
            # A stable sort by row, of edges that are already in order of neighbour.
            by_neighbour, order = self.adjacency(other_side(side)), self.edge_order(other_side(side))
            neighbours = self.endpoints(other_side(side)).index_select(0, order)
            rows = adjacency.group_edges(
                self.target, by_neighbour.neighbours.cpu(), neighbours.cpu(), self.counts[side]
            )
            edge_ids = order.index_select(0, rows.edge_ids) if rows.edge_ids.numel() else order
            self._sorted[side] = dataclasses.replace(rows, edge_ids=edge_ids)
        return self._sorted[side]

    def edge_order(self, side: str) -> Tensor:
        if self.is_sorted(side):
            return self.target.put(torch.arange(self.num_edges, dtype=torch.int32, device="cpu"))
        return self.adjacency(side).edge_ids

    def is_sorted(self, side: str) -> bool:
        return not self.adjacency(side).edge_ids.numel()

    def degrees(self, side: str) -> Tensor:
        return self.adjacency(side).offsets.diff()
