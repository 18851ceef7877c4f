"""Sparse products: their pattern, and their values, by csrc/common/sparse.h."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fanin_kernels import host_memory
from fanin_kernels.limits import MAX_INDEX
from fanin_kernels.structure import device_structure
from fanin_kernels.structure.adjacency import NOTHING, Adjacency
from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.targets.target import Target, ceil_div
from fanin_kernels.toolchain import extension

CUDA_THREADS = 256
CUDA_LANES = 4  # per entry of a product
BYTES_PER_ENTRY = 48  # of a stored product, with its values and what building it takes
_CPU_ENTRIES_PER_TASK = 2**13


class Edges(Protocol):
    counts: Mapping[str, int]

    def endpoints(self, side: str) -> Tensor: ...
    def adjacency(self, side: str) -> Adjacency: ...
    def sorted_adjacency(self, side: str) -> Adjacency: ...


class Matrix(NamedTuple):
    """Edges read as a matrix, with the ends on one side as its rows."""

    edges: Edges
    rows: str
    values: Tensor

    @property
    def columns(self) -> str:
        return "src" if self.rows == "dst" else "dst"

    @property
    def shape(self) -> tuple[int, int]:
        return self.edges.counts[self.rows], self.edges.counts[self.columns]


def product_pattern(
    target: Target,
    a: tuple[Tensor, Tensor],
    b: tuple[Tensor, Tensor],
    num_columns: int,
    reserve: Callable[[int], None] = lambda nbytes: None,
) -> tuple[Tensor, Tensor]:
    """The CSR offsets and columns of `a @ b`, each row in order, from those of `a` and `b`. All are int32.

    Args:
        reserve: Told of more bytes that the result needs, before they are taken. It may raise.
    """
    free = target.available()
    limit = min(MAX_INDEX, free // BYTES_PER_ENTRY)

    def check(total: int) -> None:
        if total > limit:
            raise MemoryError(
                f"the result has at least {total:,} edges and needs {total * BYTES_PER_ENTRY:,} bytes, "
                f"but {free:,} are free and a graph holds at most {MAX_INDEX:,} edges"
            )

    if target.builds_structure(len(a[1]) + len(b[1])):
        parts, total = [(a[1][:0], a[1][:0])], 0
        for part in device_structure.product_rows(target, a, b, num_columns):
            check(total := total + len(part[0]))
            reserve(len(part[0]) * BYTES_PER_ENTRY)
            parts.append(part)
        rows, columns = (torch.cat(ends) for ends in zip(*parts, strict=True))
        return torch.searchsorted(rows, device_structure.steps(target, len(a[0])), out_int32=True), columns

    on_host = [x.cpu() for x in (*a, *b)]
    lengths = extension.ops("search").count_product(*on_host, num_columns, limit)
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    check(total := int(offsets[-1]))
    reserve(total * BYTES_PER_ENTRY)
    offsets, columns = offsets.int(), host_memory.empty([total], torch.int32)
    extension.ops("search").fill_product(*on_host, num_columns, offsets, columns)
    return offsets, columns


@functools.cache
def source(target: Target, double: bool, product: bool) -> str:
    constants = {"kLanes": 4}
    if not isinstance(target, CpuTarget):
        constants = {"kLanes": CUDA_LANES if product else 1, "kBlockThreads": CUDA_THREADS}
    return target.translation_unit("sparse", double, {"kProduct": product, **constants})


def sample(target: Target, a: Matrix, b: Matrix | None, out: Matrix) -> None:
    """Fill `out.values` with `a @ b.T`, or with no `b` with `a`, at the entries of `out`."""
    entries, (rows, columns) = len(out.values), out.shape
    if not entries:
        return
    kernel = target.kernel(source(target, a.values.dtype == torch.float64, b is not None))
    values = [a.values, b.values if b else NOTHING]
    if isinstance(target, CpuTarget):
        forms = [(a, a.rows), (b, b and b.rows), (b, b and b.columns), (out, out.rows)]
        reads = [
            part
            for matrix, side in forms
            for part in _arrays(matrix.edges.adjacency(side) if matrix and side else None)
        ]
        tasks, cells = min(torch.get_num_threads(), ceil_div(entries, _CPU_ENTRIES_PER_TASK)), max(columns, a.shape[1])
        scratch = target.empty([tasks, 2, cells], a.values.dtype).zero_()
        run = min(max(rows // (tasks * 256), 8), 512)  # short runs balance the load, and long ones prefetch better
        target.launch(kernel, [*reads, *values], [scratch, out.values], [rows, cells, run], (), (tasks,))
    else:
        reads = [part for m in (a, b) for part in _arrays(m.edges.sorted_adjacency(m.rows) if m else None)]
        reads += [out.edges.endpoints(out.rows), out.edges.endpoints(out.columns)]
        blocks = ceil_div(entries * (CUDA_LANES if b else 1), CUDA_THREADS)
        target.launch(kernel, [*reads, *values], [out.values], [entries], (), (blocks, 1, CUDA_THREADS))


def _arrays(rows: Adjacency | None) -> list[Tensor]:
    return [rows.offsets, rows.neighbours, rows.edge_ids] if rows else [NOTHING] * 3
