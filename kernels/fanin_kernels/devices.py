"""Choosing a target by name."""

import functools
import re

import torch

from fanin_kernels.cpu import CpuTarget
from fanin_kernels.cuda import CudaTarget
from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.target import Target


def gpu_count() -> int:
    # ROCm builds answer to torch.cuda too, but cannot run these kernels.
    return torch.cuda.device_count() if torch.version.cuda and torch.cuda.is_available() else 0


def select_target(name: str) -> Target:
    """The target for `auto`, `cpu`, `cuda` or `cuda:N`. `auto` is the first GPU if there is one."""
    if name == "cpu" or (name == "auto" and not gpu_count()):
        return _target(None)
    match = re.fullmatch(r"auto|cuda(?::(\d{1,4}))?", name)
    if not match:
        raise ValueError(f"'device' is {name[:40]!r}; use auto, cpu, cuda or cuda:N")
    index = int(match[1] or 0)
    if index >= gpu_count():
        raise KernelUnavailable(f"'device' is {name!r}, but torch {torch.__version__} sees {gpu_count()} GPUs")
    return _target(index)


@functools.cache
def _target(gpu: int | None) -> Target:
    return CpuTarget() if gpu is None else CudaTarget(torch.device("cuda", gpu))
