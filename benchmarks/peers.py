"""The libraries that Fanin is measured against. One that is not installed is left out, and reported."""

import ctypes
import importlib
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from importlib import metadata
from typing import Any

import torch

from benchmarks.results import Unfit
from fanin_kernels import host_memory

TORCH_REDUCERS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}

POOL_BYTES = 2**32
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def spare_page_faults() -> None:
    """Make glibc keep all freed memory, and Fanin's buffer pool too, so that nobody pays for fresh pages."""
    host_memory.resize_pool(POOL_BYTES)
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, -1)


def dgl(device: torch.device) -> Any:
    if device.type != "cpu":  # its last wheel on PyPI has no CUDA kernels
        return None
    os.environ["DGLBACKEND"] = "pytorch"
    sys.modules.setdefault("dgl.graphbolt", types.ModuleType("dgl.graphbolt"))  # has no binary for this torch
    return _optional("dgl")


def pyg() -> Any:
    return _optional("torch_geometric")


def compiled(function: Callable[..., Any], dynamic: bool = False) -> Callable[..., Any]:
    """`torch.compile`, with nothing left over from an earlier case to use up its limit on recompiling."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=dynamic)


def require_web_stack() -> None:
    """Raise `Unfit` where no service can start, as on a bare GPU host."""
    if not importlib.util.find_spec("fastapi"):
        raise Unfit("FastAPI is not installed")


def versions() -> dict[str, str]:
    installed = {
        distribution.name.lower().replace("_", "-"): distribution.version for distribution in metadata.distributions()
    }
    return {name: installed.get(name, "not installed") for name in ("torch", "dgl", "torch-geometric", "triton")}


def _optional(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return None
