"""The last two minutes' requests, second by second, so that a console has a past as soon as it is opened."""

import time
from collections import defaultdict, deque
from dataclasses import dataclass

from fanin.protocol.commands import Document

SECONDS = 120

Key = tuple[str, str, str, int]  # the transport, the method, the route and the status


@dataclass(slots=True)
class _Total:
    requests: int = 0
    errors: int = 0
    seconds: float = 0


class Traffic:
    """Used on the event loop alone, so it has no lock."""

    def __init__(self) -> None:
        self._seconds: deque[tuple[int, dict[tuple[str, str], _Total]]] = deque(maxlen=SECONDS + 1)

    def record(self, key: Key, seconds: float) -> None:
        now = int(time.monotonic())
        if not self._seconds or self._seconds[-1][0] != now:
            self._seconds.append((now, defaultdict(_Total)))
        total = self._seconds[-1][1][key[1:3]]
        total.requests += 1
        total.errors += key[3] >= 400
        total.seconds += seconds

    def describe(self) -> Document:
        """Whole seconds, the oldest first; and the routes over all of them, the busiest first."""
        first, requests, errors = int(time.monotonic()) - SECONDS, [0] * SECONDS, [0] * SECONDS
        routes: dict[tuple[str, str], _Total] = defaultdict(_Total)
        for second, totals in self._seconds:
            for route, total in totals.items() if 0 <= second - first < SECONDS else ():
                requests[second - first] += total.requests
                errors[second - first] += total.errors
                routes[route].requests += total.requests
                routes[route].errors += total.errors
                routes[route].seconds += total.seconds
        by_route = [
            {"method": method, "route": route, "requests": x.requests, "errors": x.errors, "seconds": x.seconds}
            for (method, route), x in sorted(routes.items(), key=lambda item: -item[1].requests)
        ]
        return {"requests": requests, "errors": errors, "routes": by_route}
