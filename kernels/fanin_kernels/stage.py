"""Launches a generated functor in the stage skeleton of csrc/common/stage.h."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fanin_kernels.adjacency import NOTHING, Adjacency
from fanin_kernels.target import Functor, Target, Work, ceil_div

_ACCUMULATE, _MERGE, _EMIT = range(3)
_MERGE_FAN_IN = 32
_NO_ADJACENCY = [NOTHING] * 5
_CHUNK_NUMBERS = 2**15  # of a stage with no edges


def stage_source(target: Target, functor: Functor) -> str:
    tiling = target.tile(functor)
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
        self._kernel = target.kernel(stage_source(target, functor))
        self._emits = functor.emits_after_reducing
        self._width = math.prod(geometry.shape)
        self._head_tiles, offsets = geometry.offset_table(self._tiling.heads_per_tile)
        self._offsets = target.put(torch.from_numpy(offsets))
        self._sizes = [self._head_tiles, self._tiling.column_tiles, geometry.columns]
        for shape, step in zip(geometry.operands, geometry.head_strides, strict=True):
            self._sizes += [math.prod(shape), step]

    def over_rows(self, rows: int, reads: list[Tensor], writes: list[Tensor], scalars: Sequence[float]) -> None:
        if rows:
            work = Work(rows, min(rows, ceil_div(rows * self._width, _CHUNK_NUMBERS)), self._head_tiles)
            tensors = [*_NO_ADJACENCY, self._offsets, NOTHING, *reads]
            grid = self._target.grid(self._tiling, work, False)
            self._target.launch(self._kernel, tensors, writes, [0, 0, rows, 0, *self._sizes], scalars, grid)

    def over_edges(
        self, adjacency: Adjacency, reads: list[Tensor], writes: list[Tensor], scalars: Sequence[float]
    ) -> None:
        tiling = self._tiling
        slot_bytes = tiling.state_bytes * tiling.column_lanes * tiling.column_tiles * self._head_tiles
        has_partials = slot_bytes > 0 and adjacency.num_slots > 0
        partials = self._target.empty([adjacency.num_slots * slot_bytes], torch.uint8) if has_partials else NOTHING
        tensors = [*adjacency.tensors, self._offsets, partials, *reads]

        def launch(phase: int, stride: int, items: int, chunks: int) -> None:
            sizes = [phase, stride, items, adjacency.num_edges, *self._sizes]
            grid = self._target.grid(tiling, Work(items, chunks, self._head_tiles), True)
            self._target.launch(self._kernel, tensors, writes, sizes, scalars, grid)

        if adjacency.num_items:
            launch(_ACCUMULATE, 0, adjacency.num_items, adjacency.chunks.numel() - 1)
        if has_partials:
            stride = 1
            while stride < adjacency.max_slots:
                launch(_MERGE, stride, adjacency.num_slots, adjacency.slot_chunks)
                stride *= _MERGE_FAN_IN
            if self._emits:
                launch(_EMIT, 0, adjacency.num_slots, adjacency.slot_chunks)
