"""Tensors in mapped files, which take memory only while it is spare: distributed graphs, and parts in passing."""

import math
import os
import tempfile
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from fanin_kernels.targets.cpu import CpuTarget
from fanin_service.store.io import files
from fanin_service.store.io.spill import Spill

_MAPPED_FROM = 2**18  # bytes


class MappedTarget(CpuTarget):
    """Workers are loaded from it, again after a fault. Its files have no names, so each goes when its tensor does."""

    runs_kernels = False

    def __init__(self, spill: Spill) -> None:
        super().__init__()
        self.spill = spill
        self._mapped: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def put(self, tensor: Tensor) -> Tensor:
        if tensor.nbytes < _MAPPED_FROM:
            return tensor.cpu().contiguous()
        return tensor if tensor.untyped_storage() in self._mapped else self.copy(tensor.cpu())

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        count = math.prod(shape)
        if count * dtype.itemsize < _MAPPED_FROM:
            return torch.empty(shape, dtype=dtype, device="cpu")
        with (
            files.writing("keeping part of a graph in a scratch file"),
            tempfile.NamedTemporaryFile(dir=self.spill.folder()) as file,
        ):
            os.posix_fallocate(file.fileno(), 0, count * dtype.itemsize)  # or a full disk would be a SIGBUS later
            tensor = torch.from_file(file.name, shared=True, size=count, dtype=dtype, device="cpu")
        self._mapped.add(tensor.untyped_storage())
        return tensor.view(shape)
