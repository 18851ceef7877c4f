"""Finds and samples the edges of some rows on the host, by csrc/extension/neighbourhood.h and cover.h."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fanin_kernels import host_memory
from fanin_kernels.structure.adjacency import NOTHING
from fanin_kernels.toolchain import extension

ALL = -1


class Strategy(enum.IntEnum):
    UNIFORM, LAST, WEIGHTED = range(3)


class Level(NamedTuple):
    """Edges grouped by row. A row's are in order of id, or if there are times, of time and then of id."""

    rows: Tensor  # the first level's offsets, or the row of each edge in a later one
    neighbours: Tensor
    edge_ids: Tensor  # empty where the edges came in this order
    times: Tensor = NOTHING  # int64
    weights: Tensor = NOTHING  # float64


class Query(NamedTuple):
    """Some int32 rows, and which of their edges count."""

    rows: Tensor
    lower: Tensor = NOTHING  # the earliest time: one for all the rows, or one for each
    upper: Tensor = NOTHING  # the first time that is too late, likewise
    excluded_ids: Tensor = NOTHING  # distinct and sorted
    excluded_rows: Tensor = NOTHING  # the rows of those edges, sorted
    slots: Tensor = NOTHING  # where the levels have the rows, if nodes have been removed
    removed: Tensor = (
        NOTHING  # rising int64: each edge that is to be passed over, under its row's slot in the upper half
    )


class Draw(NamedTuple):
    """With the node, these decide which of its edges are kept."""

    fanout: int = ALL
    seed: int = 0
    layer: int = 0
    strategy: int = 0
    replaces: int = 0


class Found(NamedTuple):
    """Edges, by row. A slot that its row did not fill has the edge id -1."""

    owners: Tensor  # positions in the rows that were asked for
    neighbours: Tensor
    edge_ids: Tensor


class Cover(NamedTuple):
    """Ranges of edges, cut into pieces that they can share. See csrc/extension/cover.h."""

    firsts: Tensor
    lasts: Tensor
    members: Tensor
    blocks: Tensor
    pieces: Tensor
    queries: Tensor


class Search:
    """On the host. `DeviceSearch` gives the same on a GPU."""

    def put(self, tensor: Tensor) -> Tensor:
        return tensor

    def slots(self, levels: Sequence[Level], query: Query, draw: Draw) -> Tensor:
        """The most edges that each row can keep, which with the default draw is its degree."""
        return ranges(levels, query, draw)[0]

    def edges(self, levels: Sequence[Level], query: Query, draw: Draw, ends: Tensor, total: int, by_id: bool) -> Found:
        """`ends` is the running sum of the slots. With `by_id`, a row's edges are in order of id and not of time."""
        found = Found(*(host_memory.empty([total], torch.int32) for _ in Found._fields))
        extension.ops("search").draw_edges.default(_flat(levels), query, draw, ends, by_id, *found)
        return found

    def relabel(self, known: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The known keys followed by the new ones as they first appear, and the position of each key among those."""
        room = host_memory.empty([known.numel() + keys.numel()], keys.dtype)
        positions = host_memory.empty(keys.shape, torch.int32)
        return room[: extension.ops("search").relabel.default(known, keys, room, positions)], positions


def ranges(levels: Sequence[Level], query: Query, draw: Draw = Draw()) -> tuple[Tensor, Tensor]:  # noqa: B008
    """Each row's slots, and how many of its edges are too early."""
    return extension.ops("search").count_edges.default(_flat(levels), query, draw)


def cover(rows: Tensor, begins: Tensor, lengths: Tensor) -> Cover:
    return Cover(*extension.ops("search").cover_ranges.default(rows, begins, lengths))


def order_by_time(offsets: Tensor, times: Tensor) -> Tensor:
    """The order that sorts each row's edges by time, and leaves those of one time as they are."""
    return extension.ops("search").order_by_time.default(offsets, times)


def take_rows(table: Tensor, rows: Tensor, out: Tensor) -> None:
    """Of bytes, by checked int32 positions, and past the cache."""
    extension.ops("search").take_rows.default(table, rows, out)


def _flat(levels: Sequence[Level]) -> list[Tensor]:
    return [tensor for level in levels for tensor in level]
