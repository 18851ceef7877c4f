"""Between the workers: NCCL if each has a GPU of its own, and else gloo, through host memory."""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fanin_kernels import host_memory
from fanin_kernels.targets.target import Target
from fanin_service.distributed.links import Broken, breaking, gloo_group, is_on_host
from fanin_service.distributed.lobby import Seat
from fanin_service.store.model.gather import as_bytes

_FINISHED = -1


class PeerFailed(Exception):
    """Another worker has given up on this order, and will say why."""


class Mesh:
    def __init__(self, store: dist.Store, seat: Seat, host: str, target: Target) -> None:
        self.rank, self.size, self.target = seat.rank, seat.size, target
        self.sent_bytes = 0
        self._gloo = gloo_group(store, f"{seat.generation}/mesh", seat.rank, seat.size, host, seat.patience)
        self._nccl: Any = None
        if seat.nccl:
            nccl: Any = dist.ProcessGroupNCCL
            options = nccl.Options()
            options._timeout = timedelta(seconds=seat.patience)
            self._nccl = nccl(dist.PrefixStore(f"{seat.generation}/nccl", store), seat.rank, seat.size, options)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Around an order. If it fails on one worker, the others stop at their next exchange, and the group lives."""
        try:
            yield
        except (Broken, PeerFailed):
            raise
        except Exception:
            with contextlib.suppress(PeerFailed):
                self._agree(_FINISHED, failed=True)
            raise
        self._agree(_FINISHED)

    @contextlib.contextmanager
    def exchange(self, serial: int) -> Iterator[None]:
        """Around transfers. Those of different sizes would be mixed up silently, so each worker must be at this one."""
        self._agree(serial)
        with breaking():
            yield

    def swap(self, out: Tensor, given: Tensor, receives: Sequence[int], sends: Sequence[int]) -> Tensor:
        """Each worker in turn gets `sends` of the given rows, and fills `receives` of those of `out`."""
        into, source = as_bytes(out), as_bytes(given)
        self.sent_bytes += (sum(sends) - sends[self.rank]) * source.shape[1]
        if self._nccl or is_on_host(out):
            (self._nccl or self._gloo).alltoall_base(into, source, list(receives), list(sends)).wait()
        else:
            staged = host_memory.empty(into.shape, torch.uint8)
            self._gloo.alltoall_base(staged, source.cpu(), list(receives), list(sends)).wait()
            into.copy_(staged)
        return out

    def everyones(self, x: Tensor) -> Tensor:
        """Each worker's, along a new first axis."""
        copies, ones = x.expand(self.size, *x.shape), [1] * self.size
        return self.swap(self.target.empty(copies.shape, x.dtype), copies, ones, ones)

    def _agree(self, serial: int, failed: bool = False) -> None:
        mine = torch.tensor([[failed, serial]] * self.size, dtype=torch.int64, device="cpu")
        with breaking():
            self._gloo.alltoall_base(theirs := torch.empty_like(mine), mine, [], []).wait()
        failures, serials = theirs.T.tolist()
        if any(failures):
            raise PeerFailed
        if len(set(serials)) > 1:
            raise Broken(f"the workers are at different exchanges: {serials}")
