"""A softmax of very narrow scores whose groups are scattered through the edges, by csrc/cpu/softmax_sweep.h.

Walking such groups costs a cache line for every score, and again for every weight.
"""

import functools
import math

import torch
from torch import Tensor

from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.targets.target import Functor, Target, ceil_div

# By the number of columns. Past these the tallies miss the cache too, three times an edge where a walk misses twice.
MOST_ROWS = {1: 3 * 2**18, 2: 2**18}
MOST_COLUMNS = max(MOST_ROWS)
MOST_TALLY_BYTES = 2**28  # of all threads

_FIND_PEAKS, _JOIN_PEAKS, _FIND_MASSES, _JOIN_MASSES, _WEIGH = range(5)
_C_TYPES = {torch.float32: "float", torch.float16: "Half", torch.bfloat16: "BFloat16"}
_NUMBER_BYTES = 8  # in a tally, and in the totals
_NUMBERS_PER_TASK = 2**16


def serves(target: Target, functor: Functor, num_rows: int, num_edges: int) -> bool:
    """Its bits are not a walk's, so this must not depend on threads, or on what has run before."""
    fits = not functor.double and num_rows <= MOST_ROWS.get(math.prod(functor.geometry.shape), 0)
    is_dense = num_edges >= max(target.sweeps_from_edges, target.sweeps_from_degree * num_rows)
    return functor.is_plain_softmax and fits and is_dense


def scratch_bytes(num_rows: int, num_edges: int, columns: int) -> int:
    return (_sweepers(num_rows, num_edges, columns) + 1) * num_rows * columns * _NUMBER_BYTES


def softmax(target: Target, rows: Tensor, num_rows: int, scores: Tensor, out: Tensor) -> None:
    """`rows` holds each edge's group, as checked int32 ids. There is at least one edge."""
    edges, columns = len(rows), scores.numel() // len(rows)
    kernel, sweepers = target.kernel(_source(target, scores.dtype, columns)), _sweepers(num_rows, edges, columns)
    scratch = [target.empty([count, num_rows, columns], torch.int64) for count in (1, sweepers)]
    unit = 2.0 ** -min(51, 63 - edges.bit_length())
    by_row, by_edge = (ceil_div(count * columns, _NUMBERS_PER_TASK) for count in (num_rows, edges))
    tasks = {_FIND_PEAKS: sweepers, _JOIN_PEAKS: by_row, _FIND_MASSES: sweepers, _JOIN_MASSES: by_row, _WEIGH: by_edge}
    for phase, count in tasks.items():
        target.launch(kernel, [rows, scores], [out, *scratch], [phase, edges, num_rows, sweepers], [unit], (count,))


def _sweepers(num_rows: int, num_edges: int, columns: int) -> int:
    """Each clears and joins a whole tally, which must not take longer than its share of the edges."""
    affordable = MOST_TALLY_BYTES // (num_rows * columns * _NUMBER_BYTES)
    return min(torch.get_num_threads(), ceil_div(num_edges, num_rows), affordable)


@functools.cache
def _source(target: Target, dtype: torch.dtype, columns: int) -> str:
    assert isinstance(target, CpuTarget)
    constants = {"kLanes": target.lanes(False), "kColumns": columns}
    return f"{target.translation_unit('softmax_sweep', False, constants)}FANIN_SWEEP_KERNEL({_C_TYPES[dtype]})\n"
