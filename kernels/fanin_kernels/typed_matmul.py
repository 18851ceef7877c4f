"""Launches the products of csrc/common/typed_matmul.h, in float32 or float64."""

import functools

import torch
from torch import Tensor

from fanin_kernels import adjacency, cuda
from fanin_kernels.adjacency import NOTHING, Adjacency
from fanin_kernels.cpu import STREAM_FROM_BYTES, CpuTarget
from fanin_kernels.target import Scheduling, Target, ceil_div

# The launch table.
OUTER_ITEM_ROWS = 2048  # each piece of a longer type costs one partial matrix
CPU_ITEM_ROWS = (96, 1536)  # the range of rows that share one packing of the weights
CPU_BAND_ROWS = 264
CUDA_TILE_BYTES, CUDA_TILE_COLUMNS, CUDA_THREADS = 512, 64, 128


def matmul(target: Target, types: Adjacency, x: Tensor, weights: Tensor, out: Tensor) -> None:
    """`out[i] = x[i] @ weights[the type of row i]`"""
    _launch(target, types, x, weights, out, outer=False)


def outer(target: Target, types: Adjacency, x: Tensor, y: Tensor, out: Tensor) -> None:
    """`out[t] = x[the rows of type t].T @ y[those rows]`"""
    _launch(target, types, x, y, out, outer=True)


def _cuda_tile_rows(double: bool) -> int:
    return CUDA_TILE_BYTES // (8 if double else 4)


def _cpu_item_rows(rows: int) -> int:
    # How rows are shared out changes no bit of a product, so this may follow the thread count.
    least, most = CPU_ITEM_ROWS
    return min(most, max(least, rows // (8 * torch.get_num_threads())))


@functools.cache
def source(target: Target, double: bool, outer: bool) -> str:
    if isinstance(target, CpuTarget):
        constants = {"kLanes": target.lanes(double), "kBandRows": CPU_BAND_ROWS, "kStreamFromBytes": STREAM_FROM_BYTES}
    else:
        rows = _cuda_tile_rows(double)
        constants = {"kTileRows": rows, "kTileColumns": CUDA_TILE_COLUMNS, "kBlockThreads": CUDA_THREADS}
    return target.translation_unit("typed_matmul", double, {"kOuter": outer, **constants})


def _launch(target: Target, types: Adjacency, x: Tensor, y: Tensor, out: Tensor, outer: bool) -> None:
    if not out.numel():
        return
    k, p, double, on_cuda = x.shape[1], y.shape[-1], x.dtype == torch.float64, isinstance(target, cuda.CudaTarget)
    item_rows = OUTER_ITEM_ROWS if outer else _cuda_tile_rows(double) if on_cuda else _cpu_item_rows(len(x))
    work = adjacency.reschedule(target, types, Scheduling(item_rows, 1, item_rows // 2))
    num_cuts = work.cuts.numel() // 4 if outer else 0
    partials = target.empty([work.num_slots, k, p], x.dtype) if num_cuts else NOTHING

    bands = ceil_div(k, _cuda_tile_rows(double) if on_cuda else CPU_BAND_ROWS) if outer else 1
    grids: list[tuple[int, ...]] = [((work.chunks.numel() - 1) * bands,), (num_cuts * bands,)]
    if on_cuda:
        blocks = work.num_items * bands * ceil_div(p, CUDA_TILE_COLUMNS), num_cuts * ceil_div(k * p, CUDA_THREADS)
        grids = [(count, 1, CUDA_THREADS) for count in blocks]
    kernel, reads = (
        target.kernel(source(target, double, outer)),
        [work.items, work.cuts, work.chunks, types.edge_ids, x, y],
    )
    for merges, grid in enumerate(grids[: 2 if num_cuts else 1]):
        target.launch(kernel, reads, [partials, out], [k, p, merges, len(x)], (), grid)
