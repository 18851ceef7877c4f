"""Keeping an unnamed graph for as long as something refers to it, and deleting it after."""

import atexit
import contextlib
import functools
import math
import os
import queue
import threading
import time
import weakref

from fanin.errors import FaninError, NotFound
from fanin.protocol.commands import DeleteGraph, GraphRef, RenewGraphs
from fanin.transport import Transport

_RENEWALS = 4  # in the time that a service keeps a silent client's graph


class Leases:
    def __init__(self, transport: Transport, in_background: bool) -> None:
        self._transport = transport
        self._in_background = in_background
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._held: set[str] = set()
        self._dropped: list[str] = []
        self._flushing = threading.RLock()
        self._owner = os.getpid()
        self._renew_every = math.inf
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._starting, self._tended = threading.Lock(), False

    def hold(self, graph: GraphRef, expires_after: float | None) -> None:
        if os.getpid() != self._owner:
            self._start_afresh()
        self._held.add(graph.name)
        weakref.finalize(graph, self._drop, graph.name).atexit = False
        if self._in_background:
            self._renew_every = (expires_after or math.inf) / _RENEWALS
            with self._starting:
                if not self._tended:
                    self._tended = True
                    _to_release_at_exit().add(self)
                    threading.Thread(target=self._tend, name="fanin-leases", daemon=True).start()

    def forget(self, graph: GraphRef) -> None:
        self._held.discard(graph.name)

    def release_all(self) -> None:
        self._dropped += list(self._held)
        self.flush()
        self._wake.put(None)

    def flush(self) -> None:
        if os.getpid() != self._owner:  # a forked child's copies do not own the graphs
            return
        with self._flushing:
            reachable = True
            while self._dropped:
                name = self._dropped.pop()
                if name in self._held:
                    self._held.discard(name)
                    reachable = reachable and self._delete(name)

    def _delete(self, name: str) -> bool:
        """Whether the service answered. If not, its graphs are left to expire."""
        try:
            self._transport.send(DeleteGraph(GraphRef(name)))
        except FaninError as error:
            return isinstance(error, NotFound)
        return True

    def _drop(self, name: str) -> None:
        # The collector can call this inside an HTTP request, whose locks a second request would wait on.
        self._dropped.append(name)
        if self._in_background:
            self._wake.put(None)
        else:
            self.flush()

    def _tend(self) -> None:
        """Deletes and renews, until no graph is held."""
        renewed = time.monotonic()
        while True:
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=min(3600, max(0, renewed + self._renew_every - time.monotonic())))
            self.flush()
            with self._starting:
                if not self._held:
                    self._tended = False
                    return
            if time.monotonic() >= renewed + self._renew_every:
                renewed = time.monotonic()
                with contextlib.suppress(FaninError):
                    self._transport.send(RenewGraphs(list(self._held)))


@functools.cache
def _to_release_at_exit() -> weakref.WeakSet[Leases]:
    remote: weakref.WeakSet[Leases] = weakref.WeakSet()

    @atexit.register
    def release_everything() -> None:
        for leases in list(remote):
            leases.release_all()

    return remote
