"""When a layer is quicker on PyG's own code: its graph is new at every call, and its messages fit in the cache.

Tracing a call and sorting a graph take a fixed millisecond or so, which such messages do not repay.
"""

import weakref
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from fanin.pyg import given
from fanin.pyg.scope import Scope

REASON = "its graphs are small and new at every call, where PyG's own code is quicker"
MOST_NUMBERS = 3_500_000  # as `Scope.numbers` counts them
CALLS_TO_SEE = 8


class SmallGraphs:
    def __init__(self) -> None:
        self._calls = 0  # in a row
        self._most_edges = 0.0
        self._latest: weakref.ref[Tensor] | None = None

    def __reduce__(self) -> Any:
        return SmallGraphs, ()

    def saw(self, call: Scope) -> None:
        """After a traced call."""
        is_small = len(call.used) == 1 and call.has_new_edges and call.numbers < MOST_NUMBERS
        self._calls = self._calls + 1 if is_small and call.numbers else 0
        if self._calls:
            self._most_edges = call.used[0].count * MOST_NUMBERS / call.numbers

    def go_on(self, arguments: Iterable[Any]) -> bool:
        """Whether the last calls were on such graphs, and this one is too."""
        if self._calls < CALLS_TO_SEE:
            return False
        edges = next(filter(given.is_edge_index, arguments), None)
        if edges is None or edges.shape[1] > self._most_edges or (self._latest and self._latest() is edges):
            self._calls = 0
            return False
        self._latest = weakref.ref(edges)
        return True
