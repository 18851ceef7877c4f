"""Deleting an unnamed graph once nothing refers to it."""

import atexit
import contextlib
import functools
import os
import queue
import threading
import weakref

from fanin.commands import DeleteGraph, GraphRef
from fanin.errors import FaninError
from fanin.transport import Transport

_remote: weakref.WeakSet["Leases"] = weakref.WeakSet()
_due: queue.SimpleQueue["Leases"] = queue.SimpleQueue()


class Leases:
    def __init__(self, transport: Transport, in_background: bool) -> None:
        self._transport = transport
        self._in_background = in_background
        self._held: set[str] = set()
        self._dropped: list[str] = []
        self._flushing = threading.RLock()
        self._owner = os.getpid()

    def hold(self, graph: GraphRef) -> None:
        if self._in_background:
            _start_reaper()
            _remote.add(self)
        self._held.add(graph.name)
        weakref.finalize(graph, self._drop, graph.name).atexit = False

    def forget(self, graph: GraphRef) -> None:
        self._held.discard(graph.name)

    def release_all(self) -> None:
        self._dropped += list(self._held)
        self.flush()

    def flush(self) -> None:
        if os.getpid() != self._owner:  # a forked child's copies do not own the graphs
            return
        with self._flushing:
            while self._dropped:
                name = self._dropped.pop()
                if name in self._held:
                    self._held.discard(name)
                    with contextlib.suppress(FaninError):
                        self._transport.send(DeleteGraph(GraphRef(name)))

    def _drop(self, name: str) -> None:
        # The collector can call this inside an HTTP request, whose locks a second request would wait on.
        self._dropped.append(name)
        if self._in_background:
            _due.put(self)
        else:
            self.flush()


@functools.cache
def _start_reaper() -> None:
    def reap() -> None:
        while True:
            _due.get().flush()

    def release_everything() -> None:
        for leases in list(_remote):
            leases.release_all()

    threading.Thread(target=reap, name="fanin-leases", daemon=True).start()
    atexit.register(release_everything)
