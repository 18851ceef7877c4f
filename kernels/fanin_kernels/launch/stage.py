"""Launches a generated functor in the stage skeleton of csrc/common/stage.h."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fanin_kernels.structure.adjacency import NOTHING, Adjacency
from fanin_kernels.targets.target import Functor, Target, Tiling, Work, ceil_div
from fanin_kernels.toolchain.extension import Launch

OPERANDS_AT = 7  # among a launch's tensors
_ACCUMULATE, _MERGE, _EMIT = range(3)
_REMEMBERED_KERNELS = 256  # by one adjacency
_CODE_BYTES = 2**16  # of a loaded kernel
_NO_ADJACENCY = [NOTHING] * 5
_CHUNK_NUMBERS = 2**15  # of a stage with no edges

_serials = itertools.count()
_Phase = tuple[list[int], tuple[int, ...]]  # its sizes and its grid


class _Prepared(NamedTuple):
    schedule: list[Tensor]
    partial_bytes: int
    launches: list[_Phase]


def stage_source(target: Target, functor: Functor, tiling: Tiling | None = None) -> str:
    tiling = tiling or target.tile(functor)
    return (
        target.translation_unit("stage", functor.double, tiling.constants)
        + f"\nnamespace fanin {{\n\n{functor.source}\n\n"
        + f"static_assert(sizeof(Stage::State) <= {max(1, tiling.state_bytes)}, "
        + '"the partials would not fit");\n\n}  // namespace fanin\n\nFANIN_STAGE_KERNEL(fanin::Stage)\n'
    )


class StageKernel:
    def __init__(self, target: Target, functor: Functor) -> None:
        geometry = functor.geometry
        self._target = target
        self._tiling = target.tile(functor)
        self._kernel = target.kernel(stage_source(target, functor, self._tiling))
        self._serial = next(_serials)  # adjacencies know it by this, and so do not keep it alive
        self._emits = functor.emits_after_reducing
        self._width = math.prod(geometry.shape)
        self._head_tiles, offsets = geometry.offset_table(self._tiling.heads_per_tile)
        self._offsets = target.put(torch.from_numpy(offsets))
        self.nbytes = _CODE_BYTES + len(functor.source) + geometry.head_offsets.nbytes + offsets.nbytes
        if target.card:  # every stream will read it
            target.card.wait()
            target.share([self._offsets])
        self._sizes = [self._head_tiles, self._tiling.column_tiles, geometry.columns]
        for shape, step in zip(geometry.operands, geometry.head_strides, strict=True):
            self._sizes += [math.prod(shape), step]

    def over_rows(self, rows: int, reads: list[Tensor], writes: list[Tensor], scalars: Sequence[float]) -> None:
        if rows:
            work = Work(rows, min(rows, ceil_div(rows * self._width, _CHUNK_NUMBERS)), self._head_tiles)
            tensors = [*_NO_ADJACENCY, self._offsets, NOTHING, *reads]
            grid = self._target.grid(self._tiling, work, False)
            self._target.launch(self._kernel, tensors, writes, [0, 0, rows, 0, 0, *self._sizes], scalars, grid)

    def in_strips(self, rows: int, operands: list[Tensor], scalars: Sequence[float]) -> Launch:
        """`over_rows`, for the caller to launch on the CPU with other kernels."""
        tensors = [*_NO_ADJACENCY, self._offsets, NOTHING, *operands]
        return Launch(self._kernel, tensors, [0, 0, rows, 0, 0, *self._sizes], scalars)

    def over_edges(
        self,
        adjacency: Adjacency,
        reads: list[Tensor],
        writes: list[Tensor],
        scalars: Sequence[float],
        in_walk_order: bool = False,
    ) -> None:
        """Launch it on each row's edges.

        Args:
            in_walk_order: That is the order of the edge operands, and the functor needs no edge ids.
        """
        schedule, partial_bytes, launches = adjacency.launches.get(self._serial) or self._prepare(adjacency)
        partials = self._target.empty([partial_bytes], torch.uint8) if partial_bytes else NOTHING
        edge_ids = NOTHING if in_walk_order else adjacency.edge_ids
        tensors = [*schedule, adjacency.neighbours, edge_ids, self._offsets, partials, *reads]
        for sizes, grid in launches:
            self._target.launch(self._kernel, tensors, writes, sizes, scalars, grid)

    def _prepare(self, adjacency: Adjacency) -> _Prepared:
        target, tiling = self._target, self._tiling
        slot_bytes = tiling.state_bytes * tiling.column_lanes * tiling.column_tiles * self._head_tiles
        partial_bytes = slot_bytes * adjacency.num_slots
        edge_lanes = target.edge_lanes(tiling, adjacency.num_edges / max(1, adjacency.num_items))

        def launch(phase: int, stride: int, items: int, chunks: int, lanes: int) -> _Phase:
            sizes = [phase, stride, items, adjacency.num_edges, lanes.bit_length() - 1, *self._sizes]
            return sizes, target.grid(tiling, Work(items, chunks, self._head_tiles, lanes), True)

        launches = []
        if adjacency.num_items:
            launches.append(launch(_ACCUMULATE, 0, adjacency.num_items, adjacency.chunks.numel() - 1, edge_lanes))
        if partial_bytes:
            stride, cut = 1, (adjacency.num_slots, adjacency.slot_chunks)
            while stride < adjacency.max_slots:
                launches.append(launch(_MERGE, stride, *cut, 1))
                stride *= target.merge_fan_in
            if self._emits:
                lanes = target.edge_lanes(tiling, target.scheduling(adjacency.num_edges).max_edges)
                launches.append(launch(_EMIT, 0, *cut, lanes))
        if len(adjacency.launches) >= _REMEMBERED_KERNELS:
            adjacency.launches.clear()
        prepared = _Prepared(adjacency.tensors[:3], partial_bytes, launches)
        adjacency.launches[self._serial] = prepared
        return prepared
