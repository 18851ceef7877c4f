"""Between the coordinator and one worker: documents and rows, over gloo."""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from fanin.protocol.commands import Document
from fanin_kernels import host_memory
from fanin_service.store.model.gather import as_bytes

COORDINATOR = 0  # its rank. A worker's is its own rank among the workers, plus 1
FOR_EVER = timedelta(days=3650)

_GROUPS_TIMEOUT = timedelta(0)  # torch's way to name none of its own
_SLICE_BYTES = 2**25  # so that neither end needs a second copy of a large tensor
_HEAD_BYTES = 4096  # most documents fit, and so take one message
_LENGTH_BYTES = 8


class Broken(Exception):
    """The group can no longer be used."""


@contextlib.contextmanager
def breaking() -> Iterator[None]:
    """Around work that others wait on, and that cannot be taken up again."""
    try:
        yield
    except Broken:
        raise
    except Exception as error:
        raise Broken(f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}") from error


def gloo_group(store: dist.Store, name: str, rank: int, size: int, host: str, patience: float) -> Any:
    """It listens on `host` alone. No group is torch's default one, so an embedded caller keeps that."""
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._devices, options._threads = [gloo.create_device(hostname=host)], 1
    options._timeout = timedelta(seconds=patience)
    return gloo(dist.PrefixStore(name, store), rank, size, options)


class Rows(NamedTuple):
    """A tensor, or those of its rows that have these ids."""

    tensor: Tensor
    ids: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape) if self.ids is None else (len(self.ids), *self.tensor.shape[1:])


class Link:
    def __init__(self, group: Any, peer: int) -> None:
        self._group, self._peer = group, peer

    def send(self, document: Document, rows: Sequence[Rows] = ()) -> None:
        text = json.dumps(document).encode()
        framed = bytearray((len(text).to_bytes(_LENGTH_BYTES, "little") + text).ljust(_HEAD_BYTES))
        for piece in torch.frombuffer(framed, dtype=torch.uint8).tensor_split([_HEAD_BYTES]):
            self._send(piece)
        for each in rows:
            source = as_bytes(each.tensor)
            for chosen, shape in _slices(each.shape, each.tensor.dtype):
                if each.ids is None:
                    self._send(source[chosen].cpu())
                else:
                    out = host_memory.empty(shape, torch.uint8)
                    self._send(torch.index_select(source, 0, torch.from_numpy(each.ids[chosen]), out=out))

    def receive(self, timeout: timedelta = _GROUPS_TIMEOUT) -> Document:
        head = self._receive(torch.empty(_HEAD_BYTES, dtype=torch.uint8, device="cpu"), timeout).numpy().tobytes()
        end = _LENGTH_BYTES + int.from_bytes(head[:_LENGTH_BYTES], "little")
        rest = self._receive(torch.empty(max(0, end - _HEAD_BYTES), dtype=torch.uint8, device="cpu"))
        return json.loads((head + rest.numpy().tobytes())[_LENGTH_BYTES:end])

    def receive_into(self, rows: Rows) -> None:
        out = as_bytes(rows.tensor)
        for chosen, shape in _slices(rows.shape, rows.tensor.dtype):
            if rows.ids is None and is_on_host(out):
                self._receive(out[chosen])
            elif rows.ids is None:
                out[chosen].copy_(self._receive(host_memory.empty(shape, torch.uint8)))
            else:
                ids = torch.from_numpy(rows.ids[chosen]).long()
                out.index_copy_(0, ids, self._receive(host_memory.empty(shape, torch.uint8)))

    def skip(self, shape: Sequence[int], dtype: torch.dtype) -> None:
        for _, size in _slices(shape, dtype):
            self._receive(host_memory.empty(size, torch.uint8))

    def _send(self, x: Tensor) -> None:
        if x.numel():
            self._group.send([x], self._peer, 0).wait()

    def _receive(self, x: Tensor, timeout: timedelta = _GROUPS_TIMEOUT) -> Tensor:
        if x.numel():
            self._group.recv([x], self._peer, 0).wait(timeout)
        return x


def is_on_host(x: Tensor) -> bool:
    """Whether gloo can use its memory as it is. A subclass may only stand for a device's."""
    return x.is_cpu and type(x) is Tensor


def _slices(shape: Sequence[int], dtype: torch.dtype) -> Iterator[tuple[slice, tuple[int, int]]]:
    count, row_bytes = shape[0] if shape else 1, math.prod(shape[1:]) * dtype.itemsize
    step = max(1, _SLICE_BYTES // max(1, row_bytes))
    for start in range(0, count if row_bytes else 0, step):
        yield slice(start, start + step), (min(step, count - start), row_bytes)
