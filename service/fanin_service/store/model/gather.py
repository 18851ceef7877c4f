"""Reading some rows of a tensor, by positions that the host has."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fanin_kernels.structure import neighbourhood
from fanin_kernels.structure.adjacency import NOTHING
from fanin_kernels.targets.devices import select_target
from fanin_kernels.targets.target import Placed, Target

WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # torch indexes these, whatever the dtype
_STREAMED_FROM = 2**23  # bytes, which would not stay in the cache until they are used
_WIDE_FROM = 64  # bytes of a row


class Gather(NamedTuple):
    """Rows that are yet to be read, so that its `arrays` can go to a GPU in one copy with others."""

    base: Tensor
    rows: Tensor
    places: Tensor = NOTHING  # in the result, of the rows that `base` lacks or has out of date
    data: Tensor = NOTHING  # their bytes

    def arrays(self) -> list[Tensor]:
        return [self.rows, self.places, self.data]

    def fill(self, out: Tensor, placed: Placed) -> Tensor:
        """Read them into `out`, which is where `base` is."""
        if not out.numel():
            return out
        select_rows(self.base, placed(self.rows), out) if len(self.base) else as_bytes(out).zero_()
        if len(self.places):
            as_bytes(out).index_copy_(0, placed(self.places), placed(self.data))
        return out

    def onto(self, target: Target) -> Tensor:
        """The rows on a target, wherever `base` is."""
        if not target.holds(self.base):
            return target.put(self.in_place())
        return self.fill(target.empty(self._shape(), self.base.dtype), target.send(self.arrays()))

    def in_place(self) -> Tensor:
        """The rows, where `base` is."""
        if self.base.is_cpu:
            return self.onto(select_target("cpu"))
        return self.fill(self.base.new_empty(self._shape()), lambda x: x.to(self.base.device))

    def _shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.base.shape[1:]


def select_rows(x: Tensor, rows: Tensor, out: Tensor) -> None:
    """By checked positions. All three are on one device."""
    if out.nbytes >= _STREAMED_FROM and out.is_cpu and x.is_contiguous() and out.nbytes >= _WIDE_FROM * len(out):
        neighbourhood.take_rows(as_bytes(x), rows.int().contiguous(), as_bytes(out))
    else:
        torch.index_select(x.view(word := WORDS[out.dtype.itemsize]), 0, rows, out=out.view(word))


def as_bytes(x: Tensor) -> Tensor:
    """Rows of bytes, which torch's indexing and gloo take whatever the dtype."""
    flat = x.contiguous().view(-1).as_strided([x.numel()], [1])  # a lone number may have any stride
    return flat.view(torch.uint8).view(len(x) if x.ndim else 1, math.prod(x.shape[1:]) * x.dtype.itemsize)
