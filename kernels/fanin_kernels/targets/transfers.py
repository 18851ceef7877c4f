"""Copies between the host and a card, packed so that there are few and the host seldom waits."""

import ctypes
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from fanin_kernels.targets.card import Card

ALIGNMENT = 256  # as torch's own allocations have
MOST_PINNED_BYTES = 2**26  # torch never unpins memory, so a larger copy goes straight from the caller's, and waits


def packed_bytes(sizes: Iterable[int]) -> int:
    """The bytes of a parcel of tensors of these sizes."""
    return sum(-(-size // ALIGNMENT) * ALIGNMENT for size in sizes)


class Parcel:
    """Host tensors that go to the card together, in one pinned copy that nobody waits for.

    Calling it with one of them gives its twin on the card. The twins share one allocation, and so keep each other.

    Args:
        into: Bytes on the card to lay them out in. The same sizes in the same order give the same addresses.
    """

    def __init__(self, card: Card, tensors: Iterable[Tensor], into: Tensor | None = None) -> None:
        self._card = card
        self._sent = {id(x): x for x in tensors if x.is_cpu and x.numel() and not card.holds(x)}
        self._starts: dict[int, int] = {}
        self._twins: dict[int, Tensor] = {}
        total = packed_bytes(x.nbytes for x in self._sent.values())
        if not total or total > MOST_PINNED_BYTES or card.is_capturing():  # a replay would read stale pinned memory
            return
        staged, start = card.pinned([total], torch.uint8), 0
        for key, x in self._sent.items():
            dense, self._starts[key] = x.resolve_neg().contiguous(), start
            ctypes.memmove(staged.data_ptr() + start, dense.data_ptr(), x.nbytes)
            start += packed_bytes([x.nbytes])
        self._bytes = card.empty([total], torch.uint8) if into is None else into[:total]
        card.copy(self._bytes, staged, wait=False)

    def __call__(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._sent:
            return upload(self._card, tensor)
        if (twin := self._twins.get(id(tensor))) is None:
            if (start := self._starts.get(id(tensor))) is None:
                twin = upload(self._card, tensor)
            else:
                twin = self._bytes[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
            self._twins[id(tensor)] = twin
        return twin


def upload(card: Card, tensor: Tensor) -> Tensor:
    """The tensor on the card, in an allocation of its own."""
    if card.holds(tensor):
        return tensor
    twin = card.empty(tensor.shape, tensor.dtype)
    if not tensor.numel():
        return twin
    if not tensor.is_cpu or tensor.nbytes > MOST_PINNED_BYTES or card.is_capturing():
        return card.copy(twin, tensor, wait=True)
    return card.copy(twin, card.pinned(tensor.shape, tensor.dtype).copy_(tensor), wait=False)


def download(card: Card, tensors: Sequence[Tensor], sleep: bool = False) -> list[Tensor]:
    """The tensors on the host, after one wait for the current stream."""
    wanted = {id(x): x for x in tensors if card.holds(x)}
    is_pinned = sum(x.nbytes for x in wanted.values()) <= MOST_PINNED_BYTES
    arrived = {}
    for x in wanted.values():
        room = card.pinned(x.shape, x.dtype) if is_pinned else torch.empty(x.shape, dtype=x.dtype, device="cpu")
        arrived[id(x)] = card.copy(room, x, wait=not is_pinned) if x.numel() else room
    card.wait(sleep)
    # A caller may keep a result for long, and pinned memory is scarce.
    return [
        x.cpu() if id(x) not in arrived else arrived[id(x)].clone() if is_pinned else arrived[id(x)] for x in tensors
    ]
