"""cuSPARSE called directly, from the library that torch ships, with nothing left to do in a call but the product."""

import contextlib
import ctypes
import functools
import re
import weakref
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.results import Unfit
from benchmarks.workload import Grouped

SPMM = {"CSR_ALG1": 4, "CSR_ALG2": 6, "CSR_ALG3": 12, "COO_ALG4": 5}
SPMV = {"SpMV CSR_ALG1": 2, "SpMV CSR_ALG2": 3, "SpMV COO_ALG1": 1}
SDDMM = "SDDMM"

_DTYPES = {torch.float32: 0, torch.bfloat16: 14}
_INT32, _ROW_MAJOR, _PLAIN, _TRANSPOSED, _IN_FLOAT32 = 2, 2, 0, 1, 0
_ONE, _ZERO = c_float(1), c_float(0)


@functools.cache
def _library() -> tuple[ctypes.CDLL, c_void_p]:
    loaded = re.search(r"/\S*/libcusparse\.so\S*", Path("/proc/self/maps").read_text())
    library, handle = ctypes.CDLL(loaded[0] if loaded else "libcusparse.so.12"), c_void_p()
    if status := library.cusparseCreate(byref(handle)):  # on the default stream, as torch is
        raise RuntimeError(f"cusparseCreate failed with status {status}")
    return library, handle


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library()[0], f"cusparse{name}")(*arguments):
        raise Unfit(f"cusparse{name} gave status {status}")


def version() -> str:
    number = ctypes.c_int()
    _call("GetVersion", _library()[1], byref(number))
    return f"{number.value // 1000}.{number.value // 100 % 10}.{number.value % 100}"


def algorithms(width: int) -> list[str]:
    return [*SPMM, *(SPMV if width == 1 else ())]


def _at(tensor: Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())


class Product:
    """`own = matrix @ other`, or for SDDMM `values = own @ other.T` at the matrix's entries.

    The dense operands are 2-D, and their rows may be spaced out.
    """

    def __init__(self, algorithm: str, rows: Grouped, values: Tensor, other: Tensor, own: Tensor) -> None:
        self._rows, self._operands, dtype = rows, (values, other, own), _DTYPES[values.dtype]
        self._dense = "DnVec" if algorithm in SPMV else "DnMat"
        size = c_int64(len(own)), c_int64(len(other)), c_int64(len(values))
        if "COO" in algorithm:
            matrix = self._create("Coo", *size, _at(rows.rows), _at(rows.neighbours), _at(values), _INT32, 0, dtype)
        else:
            indices = _at(rows.offsets), _at(rows.neighbours)
            matrix = self._create("Csr", *size, *indices, _at(values), _INT32, _INT32, 0, dtype)
        self._descriptors = matrix, theirs, ours = matrix, self._describe(other), self._describe(own)

        if algorithm == SDDMM:
            name, operands = SDDMM, (_PLAIN, _TRANSPOSED, byref(_ONE), ours, theirs, byref(_ZERO), matrix)
        else:
            name, plain = ("SpMV", [_PLAIN]) if algorithm in SPMV else ("SpMM", [_PLAIN, _PLAIN])
            operands = (*plain, byref(_ONE), matrix, theirs, byref(_ZERO), ours)
        arguments, needed = (_library()[1], *operands, _IN_FLOAT32, (SPMM | SPMV).get(algorithm, 0)), c_size_t()
        _call(f"{name}_bufferSize", *arguments, byref(needed))
        self._workspace = torch.empty(max(1, needed.value), dtype=torch.uint8, device=own.device)
        if "COO" not in algorithm:
            _call(f"{name}_preprocess", *arguments, _at(self._workspace))
        self._run = functools.partial(getattr(_library()[0], f"cusparse{name}"), *arguments, _at(self._workspace))
        self._written = 0 if algorithm == SDDMM else 2

    def __call__(self) -> Tensor:
        if status := self._run():
            raise Unfit(f"cuSPARSE gave status {status}")
        return self._operands[self._written]

    def on(self, values: Tensor, other: Tensor, own: Tensor) -> Tensor:
        """The same product of other tensors, laid out as the first were."""
        self._operands = values, other, own
        kinds = "SpMat", self._dense, self._dense
        for kind, descriptor, tensor in zip(kinds, self._descriptors, self._operands, strict=True):
            _call(f"{kind}SetValues", descriptor, _at(tensor))
        return self()

    def _describe(self, x: Tensor) -> c_void_p:
        if self._dense == "DnVec":
            return self._create("DnVec", c_int64(len(x)), _at(x), _DTYPES[x.dtype])
        return self._create("DnMat", *map(c_int64, (*x.shape, x.stride(0))), _at(x), _DTYPES[x.dtype], _ROW_MAJOR)

    def _create(self, kind: str, *arguments: Any) -> c_void_p:
        descriptor = c_void_p()
        _call(f"Create{kind}", byref(descriptor), *arguments)
        weakref.finalize(self, _call, f"Destroy{kind if kind.startswith('Dn') else 'SpMat'}", descriptor).atexit = False
        return descriptor


class Fastest:
    """A sparse matrix times a dense one, by whichever algorithm proves fastest for each layout."""

    def __init__(self, rows: Grouped) -> None:
        self._rows = rows
        self._products: dict[Any, Product] = {}

    def multiply(self, values: Tensor, other: Tensor, own: Tensor) -> Tensor:
        return self._best(list(SPMM), values, other, own).on(values, other, own)

    def sample(self, values: Tensor, other: Tensor, own: Tensor) -> Tensor:
        return self._best([SDDMM], values, other, own).on(values, other, own)

    def _best(self, names: list[str], *operands: Tensor) -> Product:
        key = names[0], *((x.shape, x.stride(), x.data_ptr() % 16) for x in operands[1:])
        if key not in self._products:
            times = {}
            for name in names:
                with contextlib.suppress(Unfit):  # not every algorithm takes every layout
                    product = Product(name, self._rows, *operands)
                    times[product] = _milliseconds(product)
            if not times:
                raise Unfit(f"cuSPARSE refused {', '.join(names)}")
            self._products[key] = min(times, key=times.__getitem__)
        return self._products[key]


def _milliseconds(product: Product) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    product(), start.record(), product(), end.record(), end.synchronize()
    return start.elapsed_time(end)
