"""Edges grouped by one of their ends, with the schedule that kernels walk them by."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin_kernels import host_memory
from fanin_kernels.structure import device_structure
from fanin_kernels.targets.target import NO_CHUNKS, Placed, Scheduling, Target, ceil_div
from fanin_kernels.toolchain import extension

NOTHING = torch.empty(0, dtype=torch.int32, device="cpu")  # reaches a kernel as a null pointer
# Below either, the lines that a sort writes to stay in the cache anyway.
_TWO_PASSES_FROM_ROWS, _TWO_PASSES_FROM_EDGES = 2**12, 2**20


@dataclass(eq=False)
class Adjacency:
    """CSC when the rows are destinations, CSR when they are sources. All int32, on the target's device.

    One that the host has planned for a GPU is on the host until it is `placed`.
    """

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
    host_offsets: Tensor | None = None  # where the host has them, so that it can schedule the rows again
    launches: dict[Any, Any] = field(default_factory=dict, init=False)  # by kernel

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [self.items, self.cuts, self.chunks, self.neighbours, self.edge_ids]

    @property
    def num_rows(self) -> int:
        return self.offsets.numel() - 1

    @property
    def num_items(self) -> int:
        return self.items.numel() // 4

    def arrays(self) -> list[Tensor]:
        """What goes to the device."""
        return [self.offsets, self.neighbours, self.edge_ids, self.items, self.cuts]

    def placed(self, placed: Placed) -> "Adjacency":
        """On the device, once its `arrays` have been sent."""
        offsets, neighbours, edge_ids, items, cuts = map(placed, self.arrays())
        return dataclasses.replace(
            self, offsets=offsets, neighbours=neighbours, edge_ids=edge_ids, items=items, cuts=cuts
        )

    def held(self) -> list[Tensor]:
        return [self.offsets, *self.tensors]

    def bytes_beside(self, other: "Adjacency") -> int:
        """Of what it does not share with the one that it was made from."""
        theirs = {tensor.data_ptr() for tensor in other.held()}
        return sum(tensor.nbytes for tensor in self.held() if tensor.data_ptr() not in theirs)


class Side(NamedTuple):
    """Edges, to be grouped by their `rows` end. The ids are checked int32s."""

    rows: Tensor
    others: Tensor  # empty where edges have only one end
    num_rows: int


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
    return group_sides(target, [Side(rows, others, num_rows)])[0]


def group_sides(target: Target, sides: Sequence[Side]) -> list[Adjacency]:
    """`group_edges` for each side. A GPU is waited for once."""
    if target.builds_structure(max(max(side.num_rows, len(side.rows)) for side in sides)):
        return _group_on_device(target, sides)
    ends = iter(target.fetch([ids for side in sides for ids in side[:2]]))
    return place(target, [plan_on_host(target, Side(next(ends), next(ends), side.num_rows)) for side in sides])


def plan_on_host(target: Target, side: Side) -> Adjacency:
    """Group and schedule, on the host, edges whose ids are there."""
    return _scheduled(target.scheduling(len(side.rows)), len(side.rows), *_group_on_host(*side))


def place(target: Target, planned: Sequence[Adjacency]) -> list[Adjacency]:
    """Send what the host has planned to the device, in one copy."""
    if target.card is None:
        return list(planned)
    placed = target.send(array for rows in planned for array in rows.arrays())
    return [rows.placed(placed) for rows in planned]


def plan_padded(target: Target, side: Side, has_sink: bool) -> Adjacency:
    """`plan_on_host`, with sizes and launches that follow from the numbers of rows and edges alone.

    Args:
        has_sink: Whether the last row's edges are only padding, which no kernel need walk.
    """
    count, scheduling = len(side.rows), target.scheduling(len(side.rows))
    offsets, neighbours, edge_ids = _group_on_host(*side)
    if not edge_ids.numel():
        neighbours, edge_ids = neighbours.clone(), torch.arange(count, dtype=torch.int32, device="cpu")
    if has_sink:
        offsets[-1] = offsets[-2]
    exact = _scheduled(scheduling, count, offsets, neighbours, edge_ids)
    most_cuts = count // scheduling.max_edges
    most_slots = 2 * most_cuts + 1
    items, given = np.full((most_slots + side.num_rows, 4), -1, np.int32), exact.items.numpy().reshape(-1, 4)
    items[: exact.num_slots] = given[: exact.num_slots]
    items[most_slots:][: len(given) - exact.num_slots] = given[exact.num_slots :]
    cuts = np.zeros(4 * most_cuts, np.int32)
    cuts[: len(exact.cuts)] = exact.cuts.numpy()
    return dataclasses.replace(
        exact,
        items=torch.from_numpy(items.reshape(-1)),
        cuts=torch.from_numpy(cuts),
        num_slots=most_slots,
        max_slots=ceil_div(count, scheduling.max_edges),
    )


def _group_on_device(target: Target, sides: Sequence[Side]) -> list[Adjacency]:
    """All that the host must know follows from the degrees, so it asks once, before anything is sorted."""
    offsets = [device_structure.offsets_of(target, side.rows, side.num_rows) for side in sides]
    asked: list[Tensor] = []
    for side, starts in zip(sides, offsets, strict=True):
        asked += (side.rows[1:] < side.rows[:-1]).any(), _to_schedule(target, starts, target.scheduling(len(side.rows)))
    answers, grouped = target.fetch(asked), []
    for side, starts, is_shuffled, known in zip(sides, offsets, answers[::2], answers[1::2], strict=True):
        edges = device_structure.sort_edges(*side) if is_shuffled else (side.others, NOTHING)
        grouped.append(_from_device(target, target.scheduling(len(side.rows)), len(side.rows), known, starts, *edges))
    return grouped


def _group_on_host(rows: Tensor, others: Tensor, num_rows: int) -> tuple[Tensor, Tensor, Tensor]:
    host_memory.require(build_bytes(num_rows, len(rows)), f"sorting edges into {num_rows:,} rows")
    offsets = host_memory.empty([num_rows + 1], torch.int32)
    if in_order(rows):
        extension.ops().group_edges.default(rows, others, offsets, NOTHING, NOTHING, NOTHING)
        return offsets, others, NOTHING
    neighbours, edge_ids = (host_memory.empty([len(ids)], torch.int32) for ids in (others, rows))
    in_two_passes = num_rows >= _TWO_PASSES_FROM_ROWS and len(rows) >= _TWO_PASSES_FROM_EDGES
    scratch = host_memory.empty([ceil_div(len(rows), 2)], torch.int32) if in_two_passes else NOTHING
    extension.ops().group_edges.default(rows, others, offsets, neighbours, edge_ids, scratch)
    return offsets, neighbours, edge_ids


def in_order(ids: Tensor) -> bool:
    """Whether int32 ids on the host never fall."""
    return bool(extension.ops().ids_in_order.default(ids))


def reschedule(target: Target, rows: Adjacency, scheduling: Scheduling) -> Adjacency:
    """The same rows, cut into items of another size."""
    offsets = rows.offsets if rows.host_offsets is None else rows.host_offsets
    return from_offsets(target, rows.num_edges, offsets, rows.neighbours, rows.edge_ids, scheduling)


def reordered(target: Target, rows: Adjacency, order: Tensor = NOTHING) -> Adjacency:
    """The same items, with their rows visited in this order, but by length among those that are near in it.

    Only a stage can read the result, since `offsets` stay as they were.
    """
    if target.rescheduling is None:
        items, cuts, _, _ = device_structure.schedule_rows(
            target, rows.offsets, target.scheduling(rows.num_edges), order
        )
        return dataclasses.replace(rows, items=items, cuts=cuts)
    # The CPU prefetches by reading ahead in the edges, past the end of a row, so those are copied in this order too.
    copies = [target.empty([count], torch.int32) for count in (len(rows.neighbours), rows.num_edges)]
    given = rows.offsets, rows.neighbours, rows.edge_ids, order
    items, cuts, chunks = extension.ops().lay_out(*given, *target.rescheduling, *copies)
    slot_chunks = int(chunks.numpy().searchsorted(rows.num_slots))
    return dataclasses.replace(
        rows, neighbours=copies[0], edge_ids=copies[1], items=items, cuts=cuts, chunks=chunks, slot_chunks=slot_chunks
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
    scheduling, num_rows = scheduling or target.scheduling(num_edges), len(offsets) - 1
    if target.card is None or (not target.holds(offsets) and target.plans_on_host(num_rows)):
        return place(target, [_scheduled(scheduling, num_edges, offsets.cpu(), neighbours, edge_ids)])[0]
    offsets = target.put(offsets)
    (known,) = target.fetch([_to_schedule(target, offsets, scheduling)])
    return _from_device(target, scheduling, num_edges, known, offsets, neighbours, edge_ids)


def _to_schedule(target: Target, offsets: Tensor, scheduling: Scheduling) -> Tensor:
    """What the host needs of offsets on the device: a few sums, or if it is to schedule them itself, all."""
    is_long = target.builds_structure(len(offsets) - 1)
    return device_structure.schedule_sizes(offsets, scheduling) if is_long else offsets


def _from_device(
    target: Target, scheduling: Scheduling, num_edges: int, known: Tensor, offsets: Tensor, *edges: Tensor
) -> Adjacency:
    """`known` is the host's copy of `_to_schedule`, and `edges` are the neighbours and the edge ids."""
    if not target.builds_structure(len(offsets) - 1):
        return place(target, [dataclasses.replace(_scheduled(scheduling, num_edges, known, *edges), offsets=offsets)])[
            0
        ]
    items, cuts, *slots = device_structure.schedule_rows(target, offsets, scheduling, None, known.tolist())
    neighbours, edge_ids = map(target.put, edges)
    return Adjacency(offsets, neighbours, edge_ids, items, cuts, NOTHING, num_edges, slots[0], slots[1], 0)


def _scheduled(scheduling: Scheduling, num_edges: int, offsets: Tensor, *edges: Tensor) -> Adjacency:
    """By the host, from offsets that are there."""
    items, cuts, bounds = extension.ops().schedule_rows.default(offsets, *scheduling)
    slots, chunks, slot_chunks = cuts.numpy()[2::4].tolist() if cuts.numel() else [], NOTHING, 0
    num_slots, max_slots = sum(slots), max(slots, default=0)
    if scheduling.chunk_cost < NO_CHUNKS:
        chunks, slot_chunks = bounds, num_slots and int(bounds.numpy().searchsorted(num_slots))
    kept = None if chunks is bounds else offsets  # the CPU's own are the host's
    return Adjacency(
        offsets, edges[0], edges[1], items, cuts, chunks, num_edges, num_slots, max_slots, slot_chunks, kept
    )
