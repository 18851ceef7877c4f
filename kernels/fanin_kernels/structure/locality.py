"""An order of visiting rows in which those that share neighbours come together, and so find them in the cache.

Tensors keep the caller's numbering and each row keeps its own order of edges, so no bit of a result changes.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fanin_kernels.structure.adjacency import Adjacency
from fanin_kernels.targets.target import Target, ceil_div

ROUNDS = 16
FINE_ROUND = 2  # its small communities order the rows within the final ones
SAMPLES = 16
CROWDING = 4.0  # what a label loses, over the votes that it would get by chance
_BLOCK_ROWS = 256
_BUCKETS = 2**12
_COUNTED = 2**16  # nodes, whose labels stand for those of all


def source(target: Target) -> str:
    constants = {"kSamples": SAMPLES, "kBuckets": _BUCKETS, "kBlockRows": _BLOCK_ROWS, "kLanes": 4}
    return target.translation_unit("labels", False, constants)


def community_orders(
    target: Target, sides: tuple[Adjacency, Adjacency], pause: Callable[[], None] | None = None
) -> list[Tensor]:
    """The rows of each side of a relation, by community. Labels pass from one side to the other and back."""
    kernel, counts = target.kernel(source(target)), [rows.num_rows for rows in sides]
    labels = [torch.arange(count, out=target.empty([count], torch.int32)) for count in counts]
    holders, ones = target.empty([_BUCKETS], torch.int32), target.empty([1], torch.int32).fill_(1)
    for turn in range(2 * ROUNDS):
        if pause:
            pause()
        rows, own, theirs = sides[turn % 2], labels[turn % 2], labels[1 - turn % 2]
        counted = theirs[:: ceil_div(len(theirs), _COUNTED)] & (_BUCKETS - 1)
        holders.zero_().index_add_(0, counted, ones.expand(len(counted)))
        reads, grid = (
            [rows.offsets, rows.neighbours, theirs, holders],
            (ceil_div(len(own), _BLOCK_ROWS), 1, _BLOCK_ROWS),
        )
        target.launch(kernel, reads, [own], [len(own), turn], [CROWDING / len(counted)], grid)
        if turn == 2 * FINE_ROUND - 1:
            fine = [each.clone() for each in labels]
    keys = (last.long() * max(counts) + early for last, early in zip(labels, fine, strict=True))
    return [key.argsort(stable=True).int() for key in keys]
