"""Small writes come straight from the event loop, and one thread for each graph makes all that have gathered.

With a thread for each write, they would spend as long passing the interpreter's lock among them as working.
"""

import contextvars
import functools
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from fanin.protocol.commands import Document, Edit, GraphRef, Transact
from fanin_service import calls
from fanin_service.serving.transactions import Write
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.mutate.changes import Revision
from fanin_service.store.residency import commits
from fanin_service.store.residency.catalog import Catalog
from fanin_service.store.residency.lease import Lease, Leasing

_MOST_THREADS = 256


class _Waiting(NamedTuple):
    write: Write
    more: Document  # for its reply
    context: contextvars.Context
    reply: Future[Document]


class Intake:
    def __init__(self, catalog: Catalog, leased: Leasing) -> None:
        self._catalog, self._leased = catalog, leased
        self._waiting: dict[GraphRef, list[_Waiting]] = {}  # a graph is here while it has a thread
        self._changing, self._threads = threading.Lock(), ThreadPoolExecutor(_MOST_THREADS, "fanin-write")

    def take(self, command: Edit | Transact) -> calls.HandedOver:
        """A transaction must be one that commits and runs no program."""
        more = {"committed": True} if isinstance(command, Transact) else {}
        each = _Waiting(Write(command), more, contextvars.copy_context(), Future())
        each.reply.set_running_or_notify_cancel()
        calls.leave_loop()
        with self._changing:
            if command.graph not in self._waiting:
                self._threads.submit(self._drain, command.graph)
            self._waiting.setdefault(command.graph, []).append(each)
        return calls.HandedOver(each.reply)

    def _drain(self, ref: GraphRef) -> None:
        while group := self._next_group(ref):
            writes: list[commits.Write] = []
            try:
                self._leased(functools.partial(self._commit, ref, group), writes)
            except Exception as error:
                for write in writes:
                    write.outcome = write.outcome or error
            for i, each in enumerate(group):
                outcome = writes[i].outcome if writes else calls.WouldBlock()
                if isinstance(outcome, StoredGraph):
                    each.reply.set_result(each.write.reply(outcome.description) | each.more)
                else:
                    each.reply.set_exception(outcome)

    def _next_group(self, ref: GraphRef) -> list[_Waiting]:
        with self._changing:
            if group := self._waiting.pop(ref):
                self._waiting[ref] = []
            return group

    def _commit(self, ref: GraphRef, group: list[_Waiting], lease: Lease, writes: list[commits.Write]) -> None:
        def revise(write: Write, latest: StoredGraph) -> Revision | None:
            try:
                return write.revise(lease, latest)
            except Exception:
                raise calls.WouldBlock from None  # on a thread of its own, it can wait for memory or be refused

        lease.get(ref)
        writes += [commits.Write(functools.partial(revise, each.write), each.context) for each in group]
        self._catalog.update_all(ref, writes)
