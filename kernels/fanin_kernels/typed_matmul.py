"""Launches the products of csrc/common/typed_matmul.h, in float32 or float64."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from fanin_kernels import adjacency
from fanin_kernels.adjacency import NOTHING, Adjacency
from fanin_kernels.cpu import STREAM_FROM_BYTES, CpuTarget
from fanin_kernels.cuda import LOAD_BYTES, CudaTarget
from fanin_kernels.target import NO_CHUNKS, Scheduling, Target, ceil_div, ceil_power_of_two

# The launch table.
OUTER_ITEM_ROWS = 2048  # each piece of a longer type costs one partial matrix
CPU_ITEM_ROWS = (96, 1536)  # the range of rows that share one packing of the weights
CPU_BAND_ROWS = 264
CUDA_LEAST_OUTER_ROWS = 128
CUDA_TILE_BYTES = 512  # of a tile's longest side


class _CudaKernel(NamedTuple):
    source: str
    rows: int
    columns: int
    threads: int


def matmul(target: Target, types: Adjacency, x: Tensor, weights: Tensor, out: Tensor) -> None:
    """`out[i] = x[i] @ weights[the type of row i]`"""
    _launch(target, types, x, weights, out, outer=False)


def outer(target: Target, types: Adjacency, x: Tensor, y: Tensor, out: Tensor) -> None:
    """`out[t] = x[the rows of type t].T @ y[those rows]`"""
    _launch(target, types, x, y, out, outer=True)


def _cpu_item_rows(rows: int) -> int:
    # How rows are shared out changes no bit of a product, so this may follow the thread count.
    least, most = CPU_ITEM_ROWS
    return min(most, max(least, rows // (8 * torch.get_num_threads())))


@functools.cache
def source(target: CpuTarget, double: bool, outer: bool) -> str:
    constants = {"kLanes": target.lanes(double), "kBandRows": CPU_BAND_ROWS, "kStreamFromBytes": STREAM_FROM_BYTES}
    return target.translation_unit("typed_matmul", double, {"kOuter": outer, **constants})


@functools.lru_cache(1024)
def cuda_kernel(target: CudaTarget, double: bool, outer: bool, k: int, p: int) -> _CudaKernel:
    """The tile follows the result's width, and an outer product's height, in powers of two from 16."""
    table, itemsize = target.table, 8 if double else 4
    longest, width = CUDA_TILE_BYTES // itemsize, math.gcd(k, p, LOAD_BYTES // itemsize)
    if width * itemsize < LOAD_BYTES:  # single loads take more registers, which leaves fewer for the tile
        width, longest = 1, longest // 2
    rows = min(longest, max(16, ceil_power_of_two(k))) if outer else longest
    columns = min(longest, table.product_columns, max(16, ceil_power_of_two(p)))
    threads = max(128, rows * columns // 64)
    each = rows * columns // threads
    thread_columns = 8 if each >= 64 else min(each, 4)
    constants = {
        "kOuter": outer,
        "kWidth": width,
        "kTileRows": rows,
        "kTileColumns": columns,
        "kThreadRows": each // thread_columns,
        "kThreadColumns": thread_columns,
        "kSlab": 32 if outer and rows + columns <= 64 else table.product_slab,
        "kBlockThreads": threads,
        "kMinBlocks": table.product_blocks * 256 // threads if each >= 64 and table.product_blocks > 1 else 1,
    }
    return _CudaKernel(target.translation_unit("typed_matmul", double, constants), rows, columns, threads)


def _launch(target: Target, types: Adjacency, x: Tensor, y: Tensor, out: Tensor, outer: bool) -> None:
    if not out.numel():
        return
    (n, k), p, double = x.shape, y.shape[-1], x.dtype == torch.float64
    grids: list[tuple[int, ...]]
    if isinstance(target, CudaTarget):
        text, rows, columns, threads = cuda_kernel(target, double, outer, k, p)
        fills_card = max(CUDA_LEAST_OUTER_ROWS, ceil_power_of_two(n // target.table.outer_items_wanted))
        item_rows = min(OUTER_ITEM_ROWS, fills_card) if outer else rows
        work = adjacency.reschedule(target, types, Scheduling(item_rows, 1, NO_CHUNKS))
        num_cuts, bands = (work.cuts.numel() // 4, ceil_div(k, rows)) if outer else (0, 1)
        blocks = work.num_items * bands * ceil_div(p, columns), num_cuts * ceil_div(k * p, threads)
        grids = [(count, 1, threads) for count in blocks]
    else:
        text, item_rows = source(target, double, outer), OUTER_ITEM_ROWS if outer else _cpu_item_rows(n)
        work = adjacency.reschedule(target, types, Scheduling(item_rows, 1, item_rows // 2))
        num_cuts, bands = (work.cuts.numel() // 4, ceil_div(k, CPU_BAND_ROWS)) if outer else (0, 1)
        grids = [((work.chunks.numel() - 1) * bands,), (num_cuts * bands,)]

    partials = target.empty([work.num_slots, k, p], x.dtype) if num_cuts else NOTHING
    kernel, reads = target.kernel(text), [work.items, work.cuts, work.chunks, types.edge_ids, x, y]
    for merges, grid in enumerate(grids[: 2 if num_cuts else 1]):
        target.launch(kernel, reads, [partials, out], [k, p, merges, n], (), grid)
