"""Samples on a GPU what the host would, edge for edge, for batches that are too large to plan on the host."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fanin_kernels.structure.adjacency import NOTHING
from fanin_kernels.structure.device_structure import steps
from fanin_kernels.structure.neighbourhood import Draw, Found, Level, Query, Search
from fanin_kernels.targets.target import Target, ceil_div

_BLOCK_ROWS = 128


def source(target: Target) -> str:
    return target.translation_unit("sampling", False, {"kBlockRows": _BLOCK_ROWS, "kLanes": 4})


class DeviceSearch(Search):
    """Takes one level, and tensors that are all on the device."""

    def __init__(self, target: Target) -> None:
        self._target, self._kernel = target, target.kernel(source(target))

    def put(self, tensor: Tensor) -> Tensor:
        return self._target.put(tensor)

    def slots(self, levels: Sequence[Level], query: Query, draw: Draw) -> Tensor:
        self._launch(levels, query, draw, NOTHING, [slots := self._target.empty(query.rows.shape, torch.int32)])
        return slots

    def edges(self, levels: Sequence[Level], query: Query, draw: Draw, ends: Tensor, total: int, by_id: bool) -> Found:
        assert not by_id
        found = Found(*(self._target.empty([total], torch.int32) for _ in Found._fields))
        if total:
            self._launch(levels, query, draw, ends, [*found, self._target.empty([2 * total], torch.int64)])
        return found

    def relabel(self, known: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        if not len(both := torch.cat([known, keys]) if len(known) else keys):
            return keys, keys.int()
        ordered, order = both.sort(stable=True)
        begins_run = torch.nn.functional.pad(ordered[1:] != ordered[:-1], (1, 0), value=True)
        # The sort is stable, so each run of equal keys begins with the one that appeared first.
        firsts = order[(steps(self._target, len(both)) * begins_run).cummax(0).values]
        is_first = torch.empty_like(begins_run).scatter_(0, order, begins_run)
        numbers = (is_first.cumsum(0) - 1).int()
        return both[is_first], torch.empty_like(numbers).scatter_(0, order, numbers[firsts])[len(known) :]

    def _launch(self, levels: Sequence[Level], query: Query, draw: Draw, ends: Tensor, writes: list[Tensor]) -> None:
        (level,), rows = levels, len(query.rows)
        if rows:
            sizes = [rows, len(query.upper) > 1, len(query.excluded_ids), *draw]
            grid = ceil_div(rows, _BLOCK_ROWS), 1, _BLOCK_ROWS
            self._target.launch(self._kernel, [*level, *query[:5], ends], writes, sizes, (), grid)
