"""The libraries that Fanin is measured against. One that is not installed is left out, and reported."""

import ctypes
import functools
import importlib
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from importlib import metadata
from typing import Any

import torch
from torch import Tensor

from benchmarks.results import Unfit
from fanin_kernels import host_memory

TORCH_REDUCERS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}

POOL_BYTES = 2**32
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_ABSENT = "not installed"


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


def mkl_product(matrix: Any) -> Callable[[Tensor, Tensor], Tensor]:
    """Multiplies a SciPy matrix by one tensor, into another."""
    mkl = _mkl()

    def multiply(x: Tensor, out: Tensor) -> Tensor:
        mkl.dot_product_mkl(matrix, x.detach().numpy(), out=out.numpy(), out_scalar=0)
        return out

    return multiply


def has_mkl() -> bool:
    return all(versions()[name] != _ABSENT for name in ("mkl", "sparse-dot-mkl"))


@functools.cache
def _mkl() -> Any:
    if not has_mkl():
        raise Unfit("mkl or sparse-dot-mkl is not installed")
    library = next(file for file in metadata.files("mkl") if file.name.startswith("libmkl_rt.so"))
    os.environ["MKL_RT"] = str(library.locate())
    os.environ["MKL_THREADING_LAYER"] = "GNU"  # torch's threads, or two pools would spin against each other
    return importlib.import_module("sparse_dot_mkl")


def compiled(function: Callable[..., Any], dynamic: bool = False) -> Callable[..., Any]:
    """`torch.compile`, with nothing left over from an earlier case to use up its limit on recompiling."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=dynamic)


def require_web_stack() -> None:
    """Raise `Unfit` where no service can start, as on a bare GPU host."""
    if not importlib.util.find_spec("fastapi"):
        raise Unfit("FastAPI is not installed")


@functools.cache
def versions() -> dict[str, str]:
    installed = {
        distribution.name.lower().replace("_", "-"): distribution.version for distribution in metadata.distributions()
    }
    names = "torch", "dgl", "torch-geometric", "triton", "mkl", "sparse-dot-mkl"
    return {name: installed.get(name, _ABSENT) for name in names}


def _optional(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return None
