"""A set of edges on a device, in the forms that kernels read."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fanin.ir.build import other_side
from fanin_kernels import adjacency
from fanin_kernels.adjacency import NOTHING, Adjacency
from fanin_kernels.target import Target


class Relation:
    """Keeps each side's endpoints in edge-id order, and its adjacency. Either is derived when first needed.

    Segments and indexes are relations too, with destinations but no sources.
    """

    def __init__(self, target: Target, counts: Mapping[str, int], num_edges: int) -> None:
        self.target, self.counts, self.num_edges = target, counts, num_edges
        self._endpoints: dict[str, Tensor] = {}
        self._adjacencies: dict[str, Adjacency] = {}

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

    @property
    def nbytes(self) -> int:
        parts: list[Tensor | Adjacency] = [*self._endpoints.values(), *self._adjacencies.values()]
        return sum(part.nbytes for part in parts)

    def endpoints(self, side: str) -> Tensor:
        if side not in self._endpoints:
            self._endpoints[side] = torch.repeat_interleave(self.degrees(side), output_size=self.num_edges)
        return self._endpoints[side]

    def adjacency(self, side: str) -> Adjacency:
        """CSC for "dst", CSR for "src"."""
        if side not in self._adjacencies:
            others = self._endpoints.get(other_side(side), NOTHING)
            rows = self._endpoints[side].cpu()
            self._adjacencies[side] = adjacency.group_edges(self.target, rows, others.cpu(), self.counts[side])
        return self._adjacencies[side]

    def is_sorted(self, side: str) -> bool:
        return not self.adjacency(side).edge_ids.numel()

    def degrees(self, side: str) -> Tensor:
        return self.adjacency(side).offsets.diff()
