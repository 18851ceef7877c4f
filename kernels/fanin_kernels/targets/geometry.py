"""How a stage's feature axes split into heads and columns.

Columns are the axes that a kernel vectorises over, and the only ones it can sum over. Heads are the
other axes, and are independent of each other. A value that varies along the columns is wide; one with
a single number per head is narrow. Broadcasting between heads becomes a table of offsets, so one
compiled kernel serves every shape of its width class.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

Shape = tuple[int, ...]

MAX_HELD_COLUMNS = 512  # the most of one head that a stage keeps in registers


@dataclass(frozen=True)
class Geometry:
    shape: Shape  # all operands broadcast to it
    column_axes: tuple[int, ...]
    sums_columns: bool  # then a head cannot be cut into tiles
    operands: tuple[Shape, ...]  # each of the same rank as `shape`

    @cached_property
    def columns(self) -> int:
        return self.columns_of(self.shape)

    def columns_of(self, shape: Shape) -> int:
        return math.prod(shape[axis] for axis in self.column_axes)

    def is_wide(self, shape: Shape) -> bool:
        return self.columns_of(shape) > 1 or self.columns == 1

    @cached_property
    def head_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.shape) if size > 1 and axis not in self.column_axes)

    @cached_property
    def tabled(self) -> bool:
        """Whether some operand's columns are not adjacent in memory."""
        interleaved = any(head > column for head in self.head_axes for column in self.column_axes)
        return interleaved or any(self.columns_of(shape) not in (1, self.columns) for shape in self.operands)

    @cached_property
    def rolled(self) -> bool:
        """Whether columns are looped over at run time. No wide value can then be kept in registers."""
        return self.tabled or (self.sums_columns and self.columns > MAX_HELD_COLUMNS)

    @cached_property
    def head_strides(self) -> tuple[int, ...]:
        """For each operand, the step from one head to the next within a run."""
        return tuple(_strides(shape)[self.head_axes[-1]] if self.head_axes else 0 for shape in self.operands)

    @cached_property
    def head_offsets(self) -> np.ndarray:
        """`(runs, heads, operands)`. The heads of one run are evenly spaced in every operand."""
        heads = 1
        for axis in reversed(self.head_axes):
            steps = zip(self.operands, self.head_strides, strict=True)
            if any(_strides(shape)[axis] != step * heads for shape, step in steps):
                break
            heads *= self.shape[axis]
        return self._offsets(self.head_axes).T.reshape(-1, heads, len(self.operands))

    def offset_table(self, heads_per_tile: int) -> tuple[int, np.ndarray]:
        """The number of head tiles, and the table that kernels find their operands by."""
        heads = self.head_offsets.shape[1]
        firsts = np.minimum(np.arange(0, heads, heads_per_tile), heads - heads_per_tile)
        tiles = self.head_offsets[:, firsts].reshape(-1, len(self.operands))
        columns = [self._offsets(self.column_axes).ravel()] if self.tabled else []
        return len(tiles), np.concatenate([tiles.ravel(), *columns])

    def _offsets(self, axes: Sequence[int]) -> np.ndarray:
        offsets = np.zeros((len(self.operands), 1), np.int64)
        for axis in axes:
            steps = np.outer([_strides(shape)[axis] for shape in self.operands], np.arange(self.shape[axis]))
            offsets = (offsets[:, :, None] + steps[:, None, :]).reshape(len(self.operands), -1)
        return offsets


def _strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape))
