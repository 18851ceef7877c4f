"""Rows that were removed and are still stored, so that a removal need not move the rest.

A row's *slot* is where it lies. Its id, which is all that a caller sees, is its slot less the gaps before that.
"""

from functools import cached_property

import numpy as np

MOST_GAPS = 2**18  # a removal copies the list, so beyond this the rows are closed up


class Gaps:
    def __init__(self, slots: np.ndarray) -> None:
        self.slots = slots  # rising int64

    def __len__(self) -> int:
        return len(self.slots)

    @cached_property
    def _rows_before(self) -> np.ndarray:
        return self.slots - np.arange(len(self))

    def slots_of(self, ids: np.ndarray) -> np.ndarray:
        return ids + self._rows_before.searchsorted(ids, "right").astype(ids.dtype) if len(self.slots) else ids

    def ids_of(self, slots: np.ndarray) -> np.ndarray:
        """A gap has the id of the row after it."""
        return slots - self.slots.searchsorted(slots).astype(slots.dtype) if len(self.slots) else slots

    def has(self, slots: np.ndarray) -> np.ndarray:
        return self.slots.searchsorted(slots) != self.slots.searchsorted(slots, "right")

    def closed(self, rows: np.ndarray) -> np.ndarray:
        """The rows that remain of those in the first slots."""
        return np.delete(rows, self.slots[self.slots < len(rows)], 0) if len(self.slots) else rows

    def opened(self, ids: np.ndarray) -> "Gaps":
        """With these distinct, rising ids gone too."""
        return Gaps(inserted(self.slots, self.slots_of(ids)))


NO_GAPS = Gaps(np.empty(0, np.int64))


class Removal:
    """Some distinct, rising ids. A relation and its fields mostly have the same gaps, and so go on sharing them."""

    def __init__(self, ids: np.ndarray) -> None:
        self.ids = ids
        self._opened: dict[Gaps, Gaps] = {}

    def after(self, gaps: Gaps) -> Gaps:
        if gaps not in self._opened:
            self._opened[gaps] = gaps.opened(self.ids)
        return self._opened[gaps]


def inserted(rising: np.ndarray, more: np.ndarray) -> np.ndarray:
    return np.insert(rising, rising.searchsorted(more), more)
