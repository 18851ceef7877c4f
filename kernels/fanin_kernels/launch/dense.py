"""Dense products on the CPU, which are typed products of one type.

They are tall and thin, which suits csrc/cpu/typed_matmul.h better than a general library. Their bits do not depend on
the threads, and those of a row do not depend on the other rows.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fanin_kernels.launch import typed_matmul
from fanin_kernels.launch.typed_matmul import CPU_BAND_ROWS, CPU_ITEM_ROWS, OUTER_ITEM_ROWS
from fanin_kernels.structure.adjacency import NOTHING
from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.targets.target import Target, ceil_div
from fanin_kernels.toolchain import extension
from fanin_kernels.toolchain.extension import Launch, Scratch

# The launch table.
MOST_WEIGHTS = 2**19  # more do not stay in the cache, and torch's product is as quick
MOST_PIECES = 128  # of an outer product, each with a partial matrix
STRIP_BYTES = 3 * 2**17  # of products, which a thread keeps in its cache until a stage has read them
TASK_MULTIPLIES = 2**20  # fewer do not repay waking a thread

_NO_TYPES = [NOTHING] * 4
_OUT_AT = 7  # among the kernel's tensors


class Product(NamedTuple):
    """`x @ weight`, of contiguous matrices."""

    x: Tensor
    weight: Tensor
    out: Tensor | None  # if it is kept


def serves(target: Target, dtype: str, weights: int) -> bool:
    """Without fused multiply-adds, the kernel would be slower than torch's."""
    has_fma = isinstance(target, CpuTarget) and target.instruction_set.vector_bytes >= 32
    return has_fma and dtype in ("float32", "float64") and 0 < weights <= MOST_WEIGHTS


def source(target: Target, dtype: str, outer: bool) -> str:
    assert isinstance(target, CpuTarget)
    return typed_matmul.source(target, dtype == "float64", outer)


def matmul(target: Target, kernel: int, x: Tensor, weight: Tensor, out: Tensor) -> None:
    """`out = x @ weight`, of contiguous tensors. `x` and `out` may have further leading axes."""
    k, p = weight.shape
    if rows := x.numel() // k:
        least, most = CPU_ITEM_ROWS
        wanted = max(least, TASK_MULTIPLIES // (k * p), min(most, rows // (4 * torch.get_num_threads())))
        reads = [*_NO_TYPES, x, weight, NOTHING]
        target.launch(kernel, reads, [out], [k, p, 0, rows, rows], (), (ceil_div(rows, wanted),))


def outer(target: Target, kernel: int, x: Tensor, y: Tensor, out: Tensor) -> None:
    """`out = x.T @ y`, likewise."""
    k, p = out.shape
    rows = x.numel() // k
    pieces, bands = _pieces(rows, k, p), ceil_div(k, CPU_BAND_ROWS)
    partials = target.empty([pieces, k, p], out.dtype) if pieces > 1 else NOTHING
    reads = [*_NO_TYPES, x, y, partials]
    target.launch(kernel, reads, [out], [k, p, 0, rows, 0, pieces], (), (pieces * bands,))
    if pieces > 1:
        target.launch(kernel, reads, [out], [k, p, 1, rows, 0, pieces], (), (bands,))


def outer_scratch(rows: int, k: int, p: int) -> int:
    """The numbers in its partial matrices."""
    return pieces * k * p if (pieces := _pieces(rows, k, p)) > 1 else 0


def _pieces(rows: int, k: int, p: int) -> int:
    is_worth_two = rows >= 2 * CPU_ITEM_ROWS[0] and rows * k * p >= 2 * TASK_MULTIPLIES
    return min(MOST_PIECES, max(1 + is_worth_two, ceil_div(rows, OUTER_ITEM_ROWS)))


def strip_rows(row_bytes: int) -> int:
    """For products with this much in a row between them. With too few, packing the weights would take over."""
    return max(CPU_ITEM_ROWS[0], STRIP_BYTES // row_bytes)


def before_stage(kernel: int, products: Sequence[Product], stage: Launch, slots: Mapping[int, int], rows: int) -> None:
    """Run the products and then a stage with no edges, a strip of rows at a time.

    Args:
        slots: For each of the stage's tensors that is a product which is not kept, that product's position.
    """
    sizes = [weight.shape[1] * weight.element_size() for _, weight, _ in products]
    launches, scratch = [], []
    for position, ((x, weight, out), row_bytes) in enumerate(zip(products, sizes, strict=True)):
        tensors = [*_NO_TYPES, x, weight, NOTHING, NOTHING if out is None else out]
        launches.append(Launch(kernel, tensors, [*weight.shape, 0, rows], ()))
        if out is None:
            readers = [(len(products), slot) for slot, read in slots.items() if read == position]
            scratch.append(Scratch(row_bytes, [(position, _OUT_AT), *readers]))
    extension.launch_in_strips([*launches, stage], scratch, rows, ceil_div(rows, strip_rows(sum(sizes))))
