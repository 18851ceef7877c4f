"""Edges grouped by one of their ends, with the schedule that kernels walk them by."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fanin_kernels import device_structure, extension, host_memory
from fanin_kernels.edge_copies import EdgeCopies
from fanin_kernels.target import NO_CHUNKS, Scheduling, Target, ceil_div

NOTHING = torch.empty(0, dtype=torch.int32, device="cpu")  # reaches a kernel as a null pointer
# Below either, the lines that a sort writes to stay in the cache anyway.
_TWO_PASSES_FROM_ROWS, _TWO_PASSES_FROM_EDGES = 2**12, 2**20


@dataclass(eq=False)
class Adjacency:
    """CSC when the rows are destinations, CSR when they are sources. All int32, on the target's device."""

    offsets: Tensor
    neighbours: Tensor  # empty where edges have only one end
    edge_ids: Tensor  # empty where the edges came in this order
    items: Tensor
    cuts: Tensor
    chunks: Tensor  # for the CPU
    num_edges: int
    num_slots: int  # items that are pieces of cut rows
    max_slots: int  # of any one row
    slot_chunks: int  # chunks that hold those items
    # What is made from it when it is first needed.
    rescheduled: dict[Scheduling, "Adjacency"] = field(default_factory=dict, init=False)
    clustered: "Adjacency | None" = field(default=None, init=False)  # the same items, by community
    launches: dict[Any, Any] = field(default_factory=dict, init=False)  # by kernel
    walks: int = field(default=0, init=False)
    edge_copies: EdgeCopies = field(default_factory=EdgeCopies, init=False)

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [self.items, self.cuts, self.chunks, self.neighbours, self.edge_ids]

    @property
    def num_rows(self) -> int:
        return self.offsets.numel() - 1

    @property
    def num_items(self) -> int:
        return self.items.numel() // 4

    def held(self) -> Iterator[Tensor]:
        """Every tensor that this keeps alive, some more than once."""
        yield from (self.offsets, *self.tensors, *self.edge_copies.held())
        for other in filter(None, (self.clustered, *list(self.rescheduled.values()))):
            yield from other.held()


def build_bytes(num_rows: int, num_edges: int, target: Target | None = None) -> int:
    """Memory that `group_edges` takes at its peak: on the target if it sorts that many, else on the host."""
    if target and target.builds_structure(max(num_rows, num_edges)):
        return device_structure.SCHEDULE_BYTES_PER_ROW * num_rows + device_structure.SORT_BYTES_PER_EDGE * num_edges
    return 24 * num_rows + 12 * num_edges


def kept_bytes(num_rows: int, num_edges: int, in_order: bool) -> int:
    """What the result of `group_edges` adds to its arguments, but for the few bytes of its cut rows and chunks."""
    return 20 * num_rows + (0 if in_order else 8 * num_edges)


def group_edges(target: Target, rows: Tensor, others: Tensor, num_rows: int) -> Adjacency:
    """Sort edges by `rows`, keeping edge-id order within a row. Takes checked int32 ids on the target."""
    if target.builds_structure(max(num_rows, len(rows))):
        grouped = device_structure.group_edges(target, rows, others, num_rows)
    else:
        host_memory.require(build_bytes(num_rows, len(rows)), f"sorting edges into {num_rows:,} rows")
        grouped = _group_on_host(rows.cpu(), others.cpu(), num_rows)
    return from_offsets(target, len(rows), *grouped)


def _group_on_host(rows: Tensor, others: Tensor, num_rows: int) -> tuple[Tensor, Tensor, Tensor]:
    offsets = host_memory.empty([num_rows + 1], torch.int32)
    if in_order(rows):
        extension.ops().group_edges(rows, others, offsets, NOTHING, NOTHING, NOTHING)
        return offsets, others, NOTHING
    neighbours, edge_ids = (host_memory.empty([len(ids)], torch.int32) for ids in (others, rows))
    in_two_passes = num_rows >= _TWO_PASSES_FROM_ROWS and len(rows) >= _TWO_PASSES_FROM_EDGES
    scratch = host_memory.empty([ceil_div(len(rows), 2)], torch.int32) if in_two_passes else NOTHING
    extension.ops().group_edges(rows, others, offsets, neighbours, edge_ids, scratch)
    return offsets, neighbours, edge_ids


def in_order(ids: Tensor) -> bool:
    """Whether int32 ids on the host never fall."""
    return bool(extension.ops().ids_in_order(ids))


def reschedule(target: Target, rows: Adjacency, scheduling: Scheduling) -> Adjacency:
    """The same rows, cut into items of another size."""
    if scheduling not in rows.rescheduled:
        rows.rescheduled[scheduling] = from_offsets(target, rows.num_edges, rows.offsets, scheduling=scheduling)
    return rows.rescheduled[scheduling]


def reordered(target: Target, rows: Adjacency, order: Tensor) -> Adjacency:
    """The same items, with their rows visited in this order. Only a stage can read it: `offsets` stay as they were."""
    scheduling = target.scheduling(rows.num_edges)
    items, cuts, _, _ = device_structure.schedule_rows(target, rows.offsets, scheduling, order)
    if scheduling.chunk_cost == NO_CHUNKS:
        return dataclasses.replace(rows, items=items, cuts=cuts)
    # The CPU prefetches by reading ahead in the edges, past the end of a row, so those are copied in this order too.
    lengths = items[2::4] - items[1::4]
    ends = lengths.cumsum(0, dtype=torch.int32)
    places = torch.repeat_interleave(items[2::4] - ends, lengths, output_size=rows.num_edges)
    places += device_structure.steps(target, rows.num_edges)
    items[1::4], items[2::4] = ends - lengths, ends

    def moved(ids: Tensor) -> Tensor:
        return torch.index_select(ids, 0, places, out=target.empty(ids.shape, ids.dtype))

    costs = (lengths + 1).cumsum(0)
    bounds = torch.searchsorted(costs, torch.arange(0, int(costs[-1]), scheduling.chunk_cost, device="cpu")).unique()
    chunks = torch.nn.functional.pad(bounds, (0, 1), value=len(costs)).int()
    return dataclasses.replace(
        rows,
        neighbours=moved(rows.neighbours),
        edge_ids=moved(rows.edge_ids) if rows.edge_ids.numel() else places,
        items=items,
        cuts=cuts,
        chunks=chunks,
        slot_chunks=int(chunks.numpy().searchsorted(rows.num_slots)),
    )


def from_offsets(
    target: Target,
    num_edges: int,
    offsets: Tensor,
    neighbours: Tensor = NOTHING,
    edge_ids: Tensor = NOTHING,
    scheduling: Scheduling | None = None,
) -> Adjacency:
    """The tensors may be on the host or on the target."""
    scheduling, placed = scheduling or target.scheduling(num_edges), target.put(offsets)
    chunks, slot_chunks = NOTHING, 0
    if target.builds_structure(len(offsets) - 1):
        items, cuts, num_slots, max_slots = device_structure.schedule_rows(target, placed, scheduling, None)
    else:
        items, cuts, bounds = extension.ops().schedule_rows(offsets.cpu(), *scheduling)
        slots = cuts.numpy()[2::4]
        num_slots, max_slots = int(slots.sum()), int(slots.max(initial=0))
        if scheduling.chunk_cost < NO_CHUNKS:
            chunks, slot_chunks = bounds, int(bounds.numpy().searchsorted(num_slots))
    neighbours, edge_ids, items, cuts = map(target.put, (neighbours, edge_ids, items, cuts))
    return Adjacency(placed, neighbours, edge_ids, items, cuts, chunks, num_edges, num_slots, max_slots, slot_chunks)
