"""What csrc/extension builds on the host, built where the ids already are by torch's sorts and scans.

The results are the same, number for number.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fanin_kernels.limits import MAX_INDEX
from fanin_kernels.targets.target import Scheduling, Target

SORT_BYTES_PER_EDGE = 36  # torch sorts int64 positions along with the keys, through a second copy of both
SCHEDULE_BYTES_PER_ROW = 96
PATHS_AT_ONCE = 2**26  # of a sparse product


def steps(target: Target, count: int, dtype: torch.dtype = torch.int32) -> Tensor:
    return torch.arange(count, out=target.empty([count], dtype))


def offsets_of(target: Target, rows: Tensor, num_rows: int) -> Tensor:
    """Where each row's edges will start, found with no sort."""
    degrees, one = target.empty([num_rows + 1], torch.int32).zero_(), target.empty([1], torch.int32).fill_(1)
    degrees[1:].index_add_(0, rows, one.expand(len(rows)))
    return degrees.cumsum_(0)


def sort_edges(rows: Tensor, others: Tensor, num_rows: int) -> tuple[Tensor, Tensor]:
    """Neighbours and edge ids, by row."""
    edge_ids = _narrowest(rows, num_rows).argsort(stable=True).int()
    return others.index_select(0, edge_ids) if others.numel() else others, edge_ids


def schedule_sizes(offsets: Tensor, scheduling: Scheduling) -> Tensor:
    """The rows that stay whole, the slots of all cut rows, and the most of any one. The host needs these first."""
    is_whole, pieces = _pieces(offsets.diff(), scheduling.max_edges)
    return torch.stack([is_whole.sum(), pieces.sum(), pieces.max()])


def _pieces(degrees: Tensor, most: int) -> tuple[Tensor, Tensor]:
    is_whole = degrees <= most
    return is_whole, ((degrees - 1) // most + 1).masked_fill_(is_whole, 0)


def schedule_rows(
    target: Target, offsets: Tensor, scheduling: Scheduling, order: Tensor | None, sizes: Sequence[int] | None = None
) -> tuple[Tensor, Tensor, int, int]:
    """Items, cuts, the slots of all cut rows, and the most of any one. Rows are taken in `order`, if there is one.

    Args:
        sizes: From `schedule_sizes`. Without them, the host waits for the device.
    """
    most, window = scheduling.max_edges, scheduling.window
    num_whole, num_slots, max_slots = sizes or target.fetch([schedule_sizes(offsets, scheduling)])[0].tolist()
    table = torch.stack(
        [steps(target, len(offsets) - 1), offsets[:-1], offsets[1:], torch.full_like(offsets[1:], -1)], 1
    )
    table = table if order is None else table.index_select(0, order)
    degrees = table[:, 2] - table[:, 1]
    is_whole, pieces = _pieces(degrees, most)
    rank = is_whole.cumsum(0)
    num_cuts = len(table) - num_whole
    if num_whole + num_slots > MAX_INDEX:
        raise MemoryError("the schedule needs more than 2^31 - 1 items")

    # Cut rows come first, and then each window of whole rows, longest first.
    keys = ((rank - 1) // window * (most + 1) + (most + 1 - degrees)).mul_(is_whole)
    places = _narrowest(keys, (num_whole // window + 1) * (most + 1) + 1).argsort(stable=True)
    items = target.empty([num_slots + num_whole, 4], torch.int32)
    torch.index_select(table, 0, places[num_cuts:], out=items[num_slots:])
    if not num_cuts:
        return items.view(-1), offsets.new_empty(0), 0, 0

    cut = places[:num_cuts]
    (row, begin, _, _), degree, slots = table[cut].long().unbind(1), degrees[cut].long(), pieces[cut].long()
    cuts = torch.stack([row, slots.cumsum(0) - slots, slots, degree, begin], 1)
    owner = torch.repeat_interleave(slots, output_size=num_slots)
    row, first_slot, slots, degree, begin = cuts[owner].unbind(1)
    done = degree * (steps(target, num_slots) - first_slot)
    items[:num_slots] = torch.stack([row, begin + done // slots, begin + (done + degree) // slots, owner], 1)
    return items.view(-1), cuts[:, :4].int().view(-1), num_slots, max_slots


def product_rows(
    target: Target, a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor], num_columns: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """The rows and columns of the entries of `a @ b`, in order, some rows at a time. Both matrices are CSR."""
    (a_offsets, a_columns), (b_offsets, b_columns) = a, b
    begins = b_offsets.index_select(0, a_columns)
    lengths = b_offsets[1:].index_select(0, a_columns) - begins
    before = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))  # paths, ahead of each entry of `a`
    shifts = begins - before[:-1]
    bases = torch.repeat_interleave(a_offsets.diff(), output_size=len(a_columns)).long() * num_columns

    by_row = before.index_select(0, a_offsets)
    marks = steps(target, int(before[-1]) // PATHS_AT_ONCE + 2, torch.int64) * PATHS_AT_ONCE
    firsts = torch.searchsorted(by_row, marks).clamp_(max=len(by_row) - 1)
    entries, paths = torch.stack([a_offsets[firsts], by_row[firsts]]).tolist()
    for first, last, start, stop in zip(entries, entries[1:], paths, paths[1:], strict=False):
        if stop > start:
            entry = torch.repeat_interleave(lengths[first:last], output_size=stop - start)
            at = (shifts[first:last] + start).index_select(0, entry).add_(steps(target, stop - start))
            keys = bases[first:last].index_select(0, entry).add_(b_columns.index_select(0, at)).unique()
            yield (keys // num_columns).int(), (keys % num_columns).int()


def _narrowest(keys: Tensor, largest: int) -> Tensor:
    """A radix sort makes a pass for each byte of its keys."""
    fits = (dtype for dtype in (torch.uint8, torch.int16, torch.int32) if largest <= torch.iinfo(dtype).max)
    return keys.to(next(fits, torch.int64))
