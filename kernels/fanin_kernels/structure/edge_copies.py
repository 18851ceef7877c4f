"""Copies of narrow edge tensors in the order that a walk reads them, for tensors that come again and again unchanged.

Read through the edge ids, each number costs a cache line and a page walk. A model's edge weights are the same at every
layer and step, so comparing them with what they were, byte for byte, costs far less.
"""

from collections.abc import Hashable

import torch
from torch import Tensor

from fanin_kernels import host_memory
from fanin_kernels.toolchain import extension

MOST_TENSORS = 2
MOST_ROW_BYTES = 16
_PLAIN = (Tensor, torch.nn.Parameter)
_SAMPLES = 61
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def are_same(a: Tensor, b: Tensor) -> bool:
    """Bit for bit, of two tensors of one dtype and device."""
    are_plain = type(a) in _PLAIN and type(b) in _PLAIN and a.is_cpu
    if are_plain and a.shape == b.shape and a.is_contiguous() and b.is_contiguous():
        return bool(extension.ops().same_bytes.default(a, b))
    return torch.equal(*(x.view(_WORDS[x.dtype.itemsize]) for x in (a, b)))


def likeness(x: Tensor) -> Hashable:
    """A few of its rows, by which to know it again."""
    flat = x.view(-1).view(torch.uint8).numpy().reshape(len(x), -1)
    return x.dtype, x.shape, flat[:: len(x) // _SAMPLES + 1].tobytes()


def copied(x: Tensor, edge_ids: Tensor) -> tuple[Tensor, Tensor]:
    """`x` as it is now, and `x[edge_ids]`. Both are contiguous, and on the host."""
    before, walked = host_memory.empty(x.shape, x.dtype).copy_(x), host_memory.empty(x.shape, x.dtype)
    source, into = (each.view(len(x), -1).squeeze(1).view(_WORDS[x.dtype.itemsize]) for each in (before, walked))
    torch.index_select(source, 0, edge_ids, out=into)
    return before, walked
