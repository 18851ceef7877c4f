"""A set of edges on a device, in the forms that kernels read."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fanin.ir.build import other_side
from fanin.protocol.commands import check_count
from fanin_kernels.structure import adjacency, device_structure
from fanin_kernels.structure.adjacency import NOTHING, Adjacency, Side, plan_on_host
from fanin_kernels.targets.target import Placed, Target
from fanin_service.store.model import merges

_OBJECT_BYTES = 12_000  # on the host, of a relation, its two adjacencies and their tensors
_FEW_ROWS = 2**15  # for which calling torch takes longer than NumPy does to finish


def settled_bytes(num_edges: int, sides: Iterable[tuple[int, bool]]) -> int:
    """Of a stored relation, from each side's number of nodes and whether the edges are in its order."""
    kept = (adjacency.kept_bytes(rows, num_edges, in_order) for rows, in_order in sides)
    return _OBJECT_BYTES + sum(torch.int32.itemsize * num_edges + each for each in kept)


class Planned(NamedTuple):
    """What the host has made of a relation, for a GPU."""

    adjacencies: Mapping[str, Adjacency]
    endpoints: Mapping[str, Tensor]

    def arrays(self) -> list[Tensor]:
        return [*self.endpoints.values(), *(array for rows in self.adjacencies.values() for array in rows.arrays())]


class Relation:
    """Keeps each side's endpoints in edge-id order, and its adjacency. Either is derived when needed.

    Segments and indexes are relations too, with destinations but no sources.
    """

    def __init__(self, target: Target, counts: Mapping[str, int], num_edges: int) -> None:
        self.target, self.counts, self.num_edges = target, counts, num_edges
        self.clusters = True  # unless it is a sample, which is thrown away before that could pay
        self._endpoints: dict[str, Tensor] = {}
        self._on_host: dict[str, Tensor] = {}  # a GPU's ends that began there, and so are sorted there with no wait
        self._adjacencies: dict[str, Adjacency] = {}
        self._sorted: dict[str, Adjacency] = {}
        self._in_order: dict[str, bool] = {}
        self._is_shared = False

    @classmethod
    def from_endpoints(cls, target: Target, counts: Mapping[str, int], endpoints: Mapping[str, Tensor]) -> Self:
        """From checked int32 ids, on the host or the device."""
        relation = cls(target, counts, len(endpoints["dst"]))
        is_small = target.plans_on_host(max(relation.num_edges, *counts.values()))
        if is_small and not any(map(target.holds, endpoints.values())):
            relation._on_host = dict(endpoints)
        else:
            relation._endpoints = {side: target.put(ids) for side, ids in endpoints.items()}
        return relation

    @classmethod
    def from_offsets(cls, target: Target, offsets: Tensor, num_edges: int) -> "Relation":
        """Consecutive runs of edges, from checked int32 offsets on the host or the device."""
        relation = cls(target, {"dst": len(offsets) - 1}, num_edges)
        relation._adjacencies["dst"] = adjacency.from_offsets(target, num_edges, offsets)
        return relation

    @classmethod
    def from_csr(cls, target: Target, counts: Mapping[str, int], offsets: Tensor, columns: Tensor) -> "Relation":
        """Edges in order of source, from checked int32 offsets and destinations on the host or the device."""
        relation = cls(target, counts, len(columns))
        rows = adjacency.from_offsets(target, len(columns), offsets, columns)
        relation._adjacencies["src"], relation._endpoints["dst"] = rows, rows.neighbours
        return relation

    @classmethod
    def joined(
        cls, counts: Mapping[str, int], parts: Sequence["Relation"], shifts: Mapping[str, Sequence[int]] | None = None
    ) -> "Relation":
        """The parts' edges end to end, each part's ends shifted by its amount for that side."""
        target, sizes = parts[0].target, [part.num_edges for part in parts]
        for count in (*counts.values(), sum(sizes)):
            check_count(count, "the number of joined nodes or edges")
        on_host = target.card is None or all(part._on_host for part in parts)
        read, ends = cls.host_endpoints if target.card and on_host else cls.endpoints, {}
        for side in counts:
            ends[side] = torch.cat([read(part, side) for part in parts])
            if shifts and on_host:
                ends[side].numpy()[:] += np.array(shifts[side], np.int32).repeat(sizes)
            elif shifts:  # a part at a time, so that the amounts need not be copied there
                for ids, shift in zip(ends[side].split(sizes), shifts[side], strict=True):
                    ids.add_(shift)
        joined = cls.from_endpoints(target, counts, ends)
        joined.clusters = all(part.clusters for part in parts)
        return joined

    def reversed(self) -> "Relation":
        turned = Relation(self.target, {other_side(side): n for side, n in self.counts.items()}, self.num_edges)
        turned._endpoints = {other_side(side): ids for side, ids in self._endpoints.items()}
        turned._adjacencies = {other_side(side): rows for side, rows in self._adjacencies.items()}
        turned._on_host = {other_side(side): ids for side, ids in self._on_host.items()}
        turned.clusters = self.clusters
        return turned

    def with_both_sides(self) -> "Relation":
        if self.target.runs_kernels:
            self._build(self.counts, with_ends=True)
        if self.target.builds_structure(self.num_edges):  # those of a small graph are kept, for batching it
            self._on_host = {}
        return self

    def share(self) -> None:
        """It is stored from now on, so every stream may read it, and what it derives later."""
        if not self._is_shared:
            self.target.share(self._held())
            self._is_shared = True

    def for_storing(self, defer: bool) -> "Relation":
        """With both sides, or to `defer` on the CPU, with one: CSC, unless it was made from CSR."""
        if not defer:
            return self.with_both_sides()
        if not self._adjacencies:
            self.adjacency("dst")
        return self

    @functools.cached_property
    def settled_bytes(self) -> int:
        """Both sides' endpoints and adjacencies, whether or not they have been made yet."""
        return settled_bytes(self.num_edges, [(count, self.is_sorted(side)) for side, count in self.counts.items()])

    @property
    def nbytes(self) -> int:
        """With the order by neighbour, if a sparse product has asked for it."""
        sides = self._adjacencies.copy().values()
        settled = [*self._endpoints.copy().values(), *(x for rows in sides for x in (rows.offsets, *rows.tensors))]
        derived = {tensor.data_ptr(): tensor.nbytes for tensor in self._held()}
        return self.settled_bytes + sum(derived[at] for at in derived.keys() - {x.data_ptr() for x in settled})

    def _held(self) -> Iterator[Tensor]:
        yield from self._endpoints.copy().values()
        for rows in (*self._adjacencies.copy().values(), *self._sorted.copy().values()):
            yield from rows.held()

    def endpoints(self, side: str) -> Tensor:
        if side not in self._endpoints and self._on_host:
            self._build((), with_ends=True)
        if side in self._endpoints:
            return self._endpoints[side]
        ids = torch.repeat_interleave(self.degrees(side), output_size=self.num_edges)
        if len(self.counts) == 2:  # a graph's are kept, as an uploaded one's are. Segments seldom need theirs twice
            self._keep({}, {side: ids})
        return self._endpoints.get(side, ids)

    def host_endpoints(self, side: str) -> Tensor:
        ids = self._on_host.get(side)
        return self.target.fetch([self.endpoints(side)])[0] if ids is None else ids

    def adjacency(self, side: str) -> Adjacency:
        """CSC for "dst", CSR for "src"."""
        if side not in self._adjacencies:
            self._build([side], with_ends=False)
        return self._adjacencies[side]

    def plan(
        self, sides: Iterable[str], with_ends: bool, planner: Callable[[Target, Side], Adjacency] = plan_on_host
    ) -> Planned:
        """Those of these forms that it lacks and the host can make. Send their arrays, and then `receive` them."""
        ends = self._on_host
        lacking = [side for side in sides if ends and side not in self._adjacencies]
        return Planned(
            {side: planner(self.target, self._side(side, ends.__getitem__)) for side in lacking},
            {side: ids for side, ids in ends.items() if with_ends and side not in self._endpoints},
        )

    def receive(self, planned: Planned, placed: Placed) -> None:
        adjacencies = {side: rows.placed(placed) for side, rows in planned.adjacencies.items()}
        self._keep(adjacencies, {side: placed(ids) for side, ids in planned.endpoints.items()})

    def _build(self, sides: Iterable[str], with_ends: bool) -> None:
        if self._on_host:
            planned = self.plan(sides, with_ends)
            self.receive(planned, self.target.send(planned.arrays()))
        if lacking := [side for side in sides if side not in self._adjacencies]:
            grouped = adjacency.group_sides(self.target, [self._side(side, self.endpoints) for side in lacking])
            self._keep(dict(zip(lacking, grouped, strict=True)), {})

    def _side(self, side: str, ends: Callable[[str], Tensor]) -> Side:
        return Side(ends(side), ends(other_side(side)) if len(self.counts) == 2 else NOTHING, self.counts[side])

    def _keep(self, adjacencies: Mapping[str, Adjacency], endpoints: Mapping[str, Tensor]) -> None:
        self._publish(adjacencies.values(), *endpoints.values())
        for side, rows in adjacencies.items():
            self._adjacencies.setdefault(side, rows)  # another thread may have been first
        for side, ids in endpoints.items():
            self._endpoints.setdefault(side, ids)

    def _publish(self, adjacencies: Iterable[Adjacency], *tensors: Tensor) -> None:
        if self._is_shared:
            self.target.share([*tensors, *(tensor for rows in adjacencies for tensor in rows.held())])

    def sorted_adjacency(self, side: str) -> Adjacency:
        """Like `adjacency`, with each row in order of neighbour rather than of edge id."""
        if side not in self._sorted:
            # A stable sort by row, of edges that are already in order of neighbour.
            by_neighbour, order = self.adjacency(other_side(side)), self.edge_order(other_side(side))
            neighbours = self.endpoints(other_side(side)).index_select(0, order)
            rows = adjacency.group_edges(self.target, by_neighbour.neighbours, neighbours, self.counts[side])
            edge_ids = order.index_select(0, rows.edge_ids) if rows.edge_ids.numel() else order
            self._publish([rows := dataclasses.replace(rows, edge_ids=edge_ids)])
            self._sorted[side] = rows
            merges.note()
        return self._sorted[side]

    def edge_order(self, side: str) -> Tensor:
        if self.is_sorted(side):
            return device_structure.steps(self.target, self.num_edges)
        return self.adjacency(side).edge_ids

    def is_sorted(self, side: str) -> bool:
        if side in self._adjacencies or self.target.card:
            return not self.adjacency(side).edge_ids.numel()
        if side not in self._in_order:
            self._in_order[side] = adjacency.in_order(self._endpoints[side])
        return self._in_order[side]

    def degrees(self, side: str) -> Tensor:
        offsets = self.adjacency(side).offsets
        if self.target.card or len(offsets) > _FEW_ROWS:
            return offsets.diff()
        return torch.from_numpy((starts := offsets.numpy())[1:] - starts[:-1])
