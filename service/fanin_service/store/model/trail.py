"""Which nodes each recent version of a graph has touched, so that what was computed on one can serve another.

The trail names nodes by slots of its own, which no removal moves.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fanin.protocol.commands import Frame
from fanin_service.store.model.gaps import NO_GAPS, Gaps

_STRETCH, _STEP_WEIGHT = 2**20, 256  # in nodes. The trail keeps from one to two stretches


class Cause(NamedTuple):
    """A field's rows were written; or with no field, the frame's rows were added or removed."""

    frame: Frame
    field: str | None = None
    side: str | None = None  # of a relation: the end at which its nodes are


RENUMBERED = Cause("")
Touched = dict[Cause, np.ndarray | None]  # None stands for every node


class Trail:
    """One version's place in it."""

    __slots__ = ("_anchor", "_depth", "_parent", "_touched", "_weight", "gaps")

    def __init__(self) -> None:
        self.gaps: Mapping[str, Gaps] = {}  # by node type
        self._touched: Touched = {}
        self._parent: Trail | None = None
        self._anchor: Trail | None = None  # where this stretch began
        self._depth = self._weight = 0

    def gaps_of(self, ntype: str) -> Gaps:
        return self.gaps.get(ntype, NO_GAPS)

    def followed(self, touched: Touched, gaps: Mapping[str, Gaps]) -> "Trail":
        step = Trail()
        step.gaps, step._touched, step._parent, step._anchor, step._depth = (
            gaps,
            touched,
            self,
            self._anchor,
            self._depth + 1,
        )
        step._weight = self._weight + _STEP_WEIGHT + sum(len(slots) for slots in touched.values() if slots is not None)
        if step._weight > _STRETCH:
            if self._anchor:
                self._anchor._parent = self._anchor._anchor = None
            step._anchor, step._weight = self, 0
        return step

    def steps_from(self, other: "Trail") -> int:
        """At the least."""
        return abs(self._depth - other._depth)

    def difference(self, other: "Trail") -> Touched | None:
        """What either has touched since they parted, or None if that is no longer known."""
        found, later = defaultdict(list), self
        while later is not other:
            later, other = (other, later) if later._depth < other._depth else (later, other)
            if (parent := later._parent) is None:
                return None
            for cause, slots in later._touched.items():
                found[cause].append(slots)
            later = parent
        return {
            cause: None if any(x is None for x in each) else np.concatenate(each)  # type: ignore[arg-type]
            for cause, each in found.items()
        }
