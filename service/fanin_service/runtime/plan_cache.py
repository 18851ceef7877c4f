"""What has been worked out from programs: their checks, rewritten forms and plans. It is bounded by bytes.

There is one for the process, as there is one table of interned nodes.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from fanin.ir import Node, postorder

Function = TypeVar("Function", bound=Callable[..., Any])

LEAST_BYTES, MOST_BYTES = 2**25, 2**29
_ENTRY_BYTES, _NODE_BYTES = 1000, 600
_ALWAYS_KEPT = 4  # what one run makes, however large


@dataclass(slots=True)
class _Entry:
    result: Any
    nbytes: int
    is_used: bool = False  # since the clock last passed it


class PlanCache:
    """Evicts by the clock algorithm, so a hit takes no lock, and a flood of new programs spares those in use."""

    def __init__(self) -> None:
        self.nbytes, self._limit = 0, MOST_BYTES
        self._clock: deque[tuple[dict[Hashable, _Entry], Hashable]] = deque()
        self._changing = threading.Lock()

    def fit_to(self, memory_limit: int) -> None:
        self._limit = min(max(memory_limit // 4, LEAST_BYTES), MOST_BYTES)

    def remembers(self, weigh: Callable[..., int]) -> Callable[[Function], Function]:
        """A decorator. `weigh` gives the bytes that an entry keeps alive, from the result and then the arguments."""

        def decorate(function: Function) -> Function:
            table: dict[Hashable, _Entry] = {}

            @functools.wraps(function)
            def remembered(*arguments: Hashable) -> Any:
                if (entry := table.get(arguments)) is not None:
                    entry.is_used = True
                    return entry.result
                result = function(*arguments)
                return self._keep(table, arguments, _Entry(result, _ENTRY_BYTES + weigh(result, *arguments))).result

            return cast(Function, remembered)

        return decorate

    def _keep(self, table: dict[Hashable, _Entry], key: Hashable, new: _Entry) -> _Entry:
        with self._changing:
            if (entry := table.setdefault(key, new)) is not new:
                return entry
            self.nbytes += new.nbytes
            while self.nbytes > self._limit and len(self._clock) >= _ALWAYS_KEPT:
                owner, old = place = self._clock.popleft()
                if owner[old].is_used:
                    owner[old].is_used = False
                    self._clock.append(place)
                else:
                    self.nbytes -= owner.pop(old).nbytes
            self._clock.append((table, key))
        return new


def bytes_of(roots: Iterable[Node]) -> int:
    """Of these nodes and all below them."""
    return sum(_NODE_BYTES + len(repr(node.attrs)) for node in postorder(roots))


plans = PlanCache()
by_program = plans.remembers(lambda _, program, *others: bytes_of(program))  # for what adds little to its program
