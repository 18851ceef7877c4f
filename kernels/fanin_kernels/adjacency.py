"""Edges grouped by one of their ends, with the schedule that kernels walk them by."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from fanin_kernels import extension, host_memory
from fanin_kernels.target import Scheduling, Target

NOTHING = torch.empty(0, dtype=torch.int32, device="cpu")  # reaches a kernel as a null pointer


@dataclass(frozen=True)
class Adjacency:
    """CSC when the rows are destinations, CSR when they are sources. All int32, on the target's device."""

    offsets: Tensor
    neighbours: Tensor  # empty where edges have only one end
    edge_ids: Tensor  # empty where the edges came in this order
    items: Tensor
    cuts: Tensor
    chunks: Tensor
    num_edges: int
    num_slots: int  # items that are pieces of cut rows
    max_slots: int  # of any one row
    slot_chunks: int  # chunks that hold those items
    rescheduled: dict[Scheduling, "Adjacency"] = field(default_factory=dict)

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [self.items, self.cuts, self.chunks, self.neighbours, self.edge_ids]

    @property
    def num_items(self) -> int:
        return self.items.numel() // 4

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (self.offsets, *self.tensors))


def build_bytes(num_rows: int, num_edges: int) -> int:
    """Host memory that `group_edges` takes at its peak."""
    return 24 * num_rows + 12 * num_edges


def group_edges(target: Target, rows: Tensor, others: Tensor, num_rows: int) -> Adjacency:
    """Sort edges by `rows`, keeping edge-id order within a row. Takes checked int32 ids on the host."""
    host_memory.require(build_bytes(num_rows, rows.numel()), f"sorting edges into {num_rows:,} rows")
    return from_offsets(target, *extension.ops().group_edges(rows, others, num_rows))


def reschedule(target: Target, rows: Adjacency, scheduling: Scheduling) -> Adjacency:
    """The same rows, cut into items of another size."""
    if scheduling not in rows.rescheduled:
        rows.rescheduled[scheduling] = from_offsets(target, rows.offsets.cpu(), scheduling=scheduling)
    return rows.rescheduled[scheduling]


def from_offsets(
    target: Target,
    offsets: Tensor,
    neighbours: Tensor = NOTHING,
    edge_ids: Tensor = NOTHING,
    scheduling: Scheduling | None = None,
) -> Adjacency:
    num_edges = int(offsets[-1])
    items, cuts, chunks = extension.ops().schedule_rows(offsets, *(scheduling or target.scheduling(num_edges)))
    slots = cuts.numpy()[2::4]
    num_slots = int(slots.sum())
    return Adjacency(
        offsets=target.put(offsets),
        neighbours=target.put(neighbours),
        edge_ids=target.put(edge_ids),
        items=target.put(items),
        cuts=target.put(cuts),
        chunks=target.put(chunks),
        num_edges=num_edges,
        num_slots=num_slots,
        max_slots=int(slots.max(initial=0)),
        slot_chunks=int(chunks.numpy().searchsorted(num_slots)),
    )
