"""Launches the products of csrc/common/typed_matmul.h, in float32 or float64, and on CUDA in halves too."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fanin_kernels.structure.adjacency import NOTHING, Adjacency
from fanin_kernels.targets.cpu import STREAM_FROM_BYTES, CpuTarget
from fanin_kernels.targets.cuda import LOAD_BYTES, WARP, CudaTarget
from fanin_kernels.targets.target import NO_CHUNKS, Scheduling, Target, ceil_div, ceil_power_of_two

# The launch table.
OUTER_ITEM_ROWS = 2048  # each piece of a longer type costs one partial matrix
CPU_ITEM_ROWS = (96, 1536)  # the range of rows that share one packing of the weights
CPU_BAND_ROWS = 132
CUDA_LEAST_OUTER_ROWS = 128
CUDA_TILE_BYTES = 512  # of a tile's longest side
CUDA_HALF_TILE = 128  # the longest side of a tile of halves
CUDA_HALF_SLAB = (32, 128)  # the range of its steps between barriers
CUDA_HALF_SLAB_NUMBERS = 8192  # of both operands; two such slabs fit in a block's 48 KB of shared memory

_HALVES = (torch.float16, torch.bfloat16)
_FRAGMENT_SIDE = 16  # mirrored in csrc/cuda/fragments.cuh
_ITEM_BYTES = 16


Scheduled = Callable[[Scheduling], Adjacency]  # the rows of each type, cut into items as a product asks


class _CudaKernel(NamedTuple):
    source: str
    rows: int
    columns: int
    threads: int


def takes_halves(target: Target) -> bool:
    """Whether `matmul` and `outer` take float16 and bfloat16 there. They then sum in float32, and round once."""
    return isinstance(target, CudaTarget)


def matmul(target: Target, types: Scheduled, x: Tensor, weights: Tensor, out: Tensor) -> None:
    """`out[i] = x[i] @ weights[the type of row i]`"""
    _launch(target, types, x, weights, out, outer=False)


def outer(target: Target, types: Scheduled, x: Tensor, y: Tensor, out: Tensor) -> None:
    """`out[t] = x[the rows of type t].T @ y[those rows]`"""
    _launch(target, types, x, y, out, outer=True)


def scratch_bytes(target: Target, dtype: torch.dtype, outer: bool, rows: int, types: int, k: int, p: int) -> int:
    """The most that a product takes beyond its operands and result: its schedule, and partial sums for cut types."""
    if not (types and k and p):
        return 0
    item_rows = _item_rows(target, dtype, outer, rows, k, p)
    cuts = min(types, rows // (item_rows + 1))
    slots = rows // item_rows + cuts if cuts else 0
    return (types + slots + cuts) * _ITEM_BYTES + (slots * k * p * _sum_dtype(dtype).itemsize if outer else 0)


def _sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in _HALVES else dtype


def _item_rows(target: Target, dtype: torch.dtype, outer: bool, rows: int, k: int, p: int) -> int:
    if not isinstance(target, CudaTarget):
        # How rows are shared out changes no bit of a plain product, so that may follow the thread count.
        least, most = CPU_ITEM_ROWS
        return OUTER_ITEM_ROWS if outer else min(most, max(least, rows // (8 * torch.get_num_threads())))
    kernel = _cuda_kernel_for(target, dtype, outer, k, p)
    if not outer:
        return kernel.rows
    # Tensor cores make an item quicker than its partial matrix is to write, so where tiles fill the card, items grow.
    tiles = ceil_div(k, kernel.rows) * ceil_div(p, kernel.columns) if dtype in _HALVES else 1
    fills_card = ceil_power_of_two(rows * tiles // target.table.outer_items_wanted)
    return min(OUTER_ITEM_ROWS, max(CUDA_LEAST_OUTER_ROWS, fills_card))


@functools.cache
def source(target: CpuTarget, double: bool, outer: bool) -> str:
    constants = {"kLanes": target.lanes(double), "kBandRows": CPU_BAND_ROWS, "kStreamFromBytes": STREAM_FROM_BYTES}
    constants["kPanelValues"] = 4 if target.instruction_set.vector_bytes == 64 else 2  # with 32 registers, or 16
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


@functools.lru_cache(1024)
def half_kernel(target: CudaTarget, dtype: torch.dtype, outer: bool, k: int, p: int) -> _CudaKernel:
    """Like `cuda_kernel`, for tensor cores. Each operand is loaded as widely as its own rows allow."""
    full_width = LOAD_BYTES // dtype.itemsize
    left_width, right_width = math.gcd(k, full_width), math.gcd(p, full_width)
    is_ragged = min(left_width, right_width) < full_width  # narrow loads take more registers
    longest = CUDA_HALF_TILE // 2 if is_ragged else CUDA_HALF_TILE
    rows = min(longest, max(_FRAGMENT_SIDE, ceil_power_of_two(k))) if outer else longest
    columns = min(longest, max(_FRAGMENT_SIDE, ceil_power_of_two(p)))
    threads = max(128, rows * columns // 64)
    # A warp's share is as square as it can be, since each piece of an operand then serves the most products.
    share = max(_FRAGMENT_SIDE**2, rows * columns * WARP // threads)
    warp_columns = max(share // rows, min(columns, 2 * _FRAGMENT_SIDE, share // _FRAGMENT_SIDE))
    # A small outer product reads little in a step, so it keeps more steps in flight.
    least, most = CUDA_HALF_SLAB
    deepest = min(most, CUDA_HALF_SLAB_NUMBERS // ceil_power_of_two(rows + columns))
    constants = {
        "kOuter": outer,
        "kBFloat16": dtype == torch.bfloat16,
        "kLeftWidth": left_width,
        "kRightWidth": right_width,
        "kTileRows": rows,
        "kTileColumns": columns,
        "kWarpRows": share // warp_columns,
        "kWarpColumns": warp_columns,
        "kSlab": deepest if outer and not is_ragged else least,
        "kBlockThreads": threads,
        "kMinBlocks": target.table.product_blocks * 256 // threads,
    }
    return _CudaKernel(target.translation_unit("half_matmul", False, constants), rows, columns, threads)


def _cuda_kernel_for(target: CudaTarget, dtype: torch.dtype, outer: bool, k: int, p: int) -> _CudaKernel:
    if dtype in _HALVES:
        return half_kernel(target, dtype, outer, k, p)
    return cuda_kernel(target, dtype == torch.float64, outer, k, p)


def _launch(target: Target, types: Scheduled, x: Tensor, y: Tensor, out: Tensor, outer: bool) -> None:
    if not out.numel():
        return
    (n, k), p = x.shape, y.shape[-1]
    item_rows = _item_rows(target, x.dtype, outer, n, k, p)
    grids: list[tuple[int, ...]]
    if isinstance(target, CudaTarget):
        text, rows, columns, threads = _cuda_kernel_for(target, x.dtype, outer, k, p)
        work = types(Scheduling(item_rows, 1, NO_CHUNKS))
        num_cuts, bands = (work.cuts.numel() // 4, ceil_div(k, rows)) if outer else (0, 1)
        blocks = work.num_items * bands * ceil_div(p, columns), num_cuts * ceil_div(k * p, threads)
        grids = [(count, 1, threads) for count in blocks]
    else:
        text = source(target, x.dtype == torch.float64, outer)
        work = types(Scheduling(item_rows, 1, item_rows // 2))
        num_cuts, bands = (work.cuts.numel() // 4, ceil_div(k, CPU_BAND_ROWS)) if outer else (0, 1)
        grids = [((work.chunks.numel() - 1) * bands,), (num_cuts * bands,)]

    partials = target.empty([work.num_slots, k, p], _sum_dtype(x.dtype)) if num_cuts else NOTHING
    kernel, reads = target.kernel(text), [work.items, work.cuts, work.chunks, work.edge_ids, x, y]
    for merges, grid in enumerate(grids[: 2 if num_cuts else 1]):
        target.launch(kernel, reads, [partials, out], [k, p, merges, n, n], (), grid)
