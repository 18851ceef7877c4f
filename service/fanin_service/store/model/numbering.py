"""Items and their positions, shared between a graph's versions so that adding a few copies none."""

import threading
from collections.abc import Sequence
from typing import Any

_extending = threading.Lock()


class Numbering:
    """Distinct items, in the order that they came. It sees the first `count` of a list that only grows."""

    def __init__(self, items: Sequence[Any] = ()) -> None:
        self._items, self.count = list(items), len(items)
        self._positions = {item: position for position, item in enumerate(self._items)}

    @property
    def is_distinct(self) -> bool:
        return len(self._positions) == len(self._items)

    def position(self, item: Any) -> int:
        position = self._positions.get(item, -1)
        return position if position < self.count else -1

    def first(self) -> Any:
        return self._items[0] if self.count else None

    def items(self) -> list[Any]:
        return self._items[: self.count]

    def extended(self, items: Sequence[Any]) -> "Numbering":
        with _extending:
            if len(self._items) == self.count:
                longer = Numbering()
                self._positions.update((item, self.count + i) for i, item in enumerate(items))
                self._items += items
                longer._items, longer._positions, longer.count = self._items, self._positions, len(self._items)
                return longer
        return Numbering([*self.items(), *items])  # a derived graph, or a write that failed, got there first
