"""Runs concurrent requests for one program as one. None waits for company: a batch is whatever came during the last."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from fanin_service import calls

MAX_NODES = 1024  # in a batch; a larger request runs alone


@dataclass(eq=False)
class _Request:
    nodes: np.ndarray
    woken: threading.Event = field(default_factory=threading.Event)
    leads: bool = False
    rows: list[Tensor] | None = None


class Batcher:
    def __init__(self) -> None:
        self.batches = self.requests = 0
        self._lock = threading.Lock()
        self._waiting: dict[Hashable, list[_Request]] = {}  # has a key while a batch of it runs

    @property
    def waiting(self) -> int:
        return sum(map(len, list(self._waiting.values())))

    def run(self, key: Hashable, nodes: np.ndarray, evaluate: Callable[[np.ndarray], list[Tensor]]) -> list[Tensor]:
        """`evaluate` gives each output's row for each node, and is the same for every request with this key."""
        if len(nodes) > MAX_NODES // 4:
            return evaluate(nodes)
        request = _Request(nodes)
        with self._lock:
            request.leads = key not in self._waiting
            self._waiting.setdefault(key, []).append(request)
        if not request.leads:
            self._wait(key, request)
        if request.leads:
            self._lead(key, evaluate)
        # A batch that failed may have been too large, or led by a caller that went away.
        return evaluate(nodes) if request.rows is None else request.rows

    def _wait(self, key: Hashable, request: _Request) -> None:
        with calls.timed("queue"):
            while not request.woken.wait(calls.POLL_SECONDS):
                with self._lock:
                    if not request.leads and request in (waiting := self._waiting.get(key, [])):
                        try:
                            calls.check()
                        except BaseException:
                            waiting.remove(request)
                            raise

    def _lead(self, key: Hashable, evaluate: Callable[[np.ndarray], list[Tensor]]) -> None:
        with self._lock:
            waiting = self._waiting[key]
            ends = np.cumsum([len(request.nodes) for request in waiting])
            batch = waiting[: int(ends.searchsorted(MAX_NODES, "right"))]
            del waiting[: len(batch)]
            self.batches, self.requests = self.batches + 1, self.requests + len(batch)
        try:
            rows = evaluate(np.concatenate([request.nodes for request in batch]))
            for request, end in zip(batch, ends.tolist(), strict=False):
                request.rows = [each[end - len(request.nodes) : end] for each in rows]
        except Exception:
            if len(batch) == 1:
                raise
        finally:
            with self._lock:
                if waiting:
                    waiting[0].leads = True
                    waiting[0].woken.set()
                else:
                    del self._waiting[key]
            for request in batch:
                request.woken.set()
