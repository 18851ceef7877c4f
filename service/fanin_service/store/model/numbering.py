"""Items and their positions, shared between a graph's versions so that adding a few copies only a few."""

from collections.abc import Sequence
from typing import Any, NamedTuple

_SMALL_RUN = 32


class _Run(NamedTuple):
    start: int
    items: list[Any]
    positions: dict[Any, int]


class Numbering:
    """Items in the order that they came. It never changes, so a version that is thrown away leaves nothing behind.

    Each run is over twice the size of the next. An item that came twice has its later position.
    """

    def __init__(self, items: Sequence[Any] = (), earlier: tuple[_Run, ...] = ()) -> None:
        start = earlier[-1].start + len(earlier[-1].items) if earlier else 0
        self.count = start + len(items)
        self._runs = (*earlier, _Run(start, list(items), dict(zip(items, range(start, self.count), strict=True))))

    @property
    def is_distinct(self) -> bool:
        """Of one that has not been extended."""
        return len(self._runs[0].positions) == self.count

    def position(self, item: Any) -> int:
        for run in self._runs[::-1]:
            if (found := run.positions.get(item)) is not None:
                return found
        return -1

    def item(self, position: int) -> Any:
        run = next(run for run in self._runs[::-1] if run.start <= position)
        return run.items[position - run.start]

    def items(self) -> list[Any]:
        return [item for run in self._runs for item in run.items]

    def extended(self, items: Sequence[Any]) -> "Numbering":
        runs = self._runs
        while runs and len(runs[-1].items) <= max(2 * len(items), _SMALL_RUN):
            runs, items = runs[:-1], [*runs[-1].items, *items]
        return Numbering(items, runs)
