"""Choosing a target by name."""

import functools
import re
import warnings

import torch

from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.targets.cuda import CudaTarget
from fanin_kernels.targets.target import Target

_NO_GPU = ("Found no NVIDIA driver", "No CUDA GPUs are available")  # torch's words on a machine that has none


def gpu_count() -> int:
    # ROCm builds answer to torch.cuda too, but cannot run these kernels.
    return torch.cuda.device_count() if torch.version.cuda and torch.cuda.is_available() else 0


def unusable_gpu() -> str | None:
    """Why CUDA torch sees no GPU on a machine that has a driver. Most often, the driver is too old for it."""
    with warnings.catch_warnings(action="ignore"):  # torch warns of the same thing
        if not torch.version.cuda or torch.cuda.is_available():
            return None
        try:
            torch.cuda.init()
        except RuntimeError as error:
            cause = str(error).partition("Please update")[0].strip().partition("\n")[0].rstrip(".")
            if not any(words in cause for words in _NO_GPU):
                return (
                    f"torch {torch.__version__} cannot use the GPU: {cause}; "
                    f"it needs a driver for CUDA {torch.version.cuda}, so update the driver or install an older torch"
                )
    return None


def select_target(name: str) -> Target:
    """The target for `auto`, `cpu`, `cuda` or `cuda:N`. `auto` is the first GPU if there is one."""
    if name == "cpu" or (name == "auto" and not gpu_count()):
        return _target(None)
    match = re.fullmatch(r"auto|cuda(?::(\d{1,4}))?", name)
    if not match:
        raise ValueError(f"'device' is {name[:40]!r}; use auto, cpu, cuda or cuda:N")
    index = int(match[1] or 0)
    if index >= gpu_count():
        why = unusable_gpu() or f"torch {torch.__version__} sees {gpu_count()} GPUs"
        raise KernelUnavailable(f"'device' is {name!r}, but {why}")
    return _target(index)


@functools.cache
def _target(gpu: int | None) -> Target:
    return CpuTarget() if gpu is None else CudaTarget(torch.device("cuda", gpu))
