"""Group commit. The writes that arrive while one is being made durable are made together, by one of their threads."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.mutate.changes import Revision

Revise = Callable[[StoredGraph], Revision | None]


@dataclass(eq=False)
class Write:
    revise: Revise
    context: contextvars.Context = field(default_factory=contextvars.copy_context)  # its own request's
    outcome: StoredGraph | BaseException | None = None
    turn: threading.Lock = field(default_factory=threading.Lock)  # released when it is done, or is to lead

    def result(self) -> StoredGraph:
        outcome, self.outcome = self.outcome, None
        try:
            if isinstance(outcome, StoredGraph):
                return outcome
            raise outcome or RuntimeError("a write was given no outcome")
        finally:
            del outcome  # or its traceback would keep the request's body until the collector comes


class Commits:
    """One graph's."""

    def __init__(self) -> None:
        self._changing = threading.Lock()
        self._waiting: list[Write] | None = None  # a list while some thread leads

    def submit(self, writes: Sequence[Write], commit: Callable[[list[Write]], None]) -> None:
        """`commit` gives an outcome to each write of a group."""
        for write in writes:
            write.turn.acquire()
        with self._changing:
            must_wait, self._waiting = self._waiting is not None, [*(self._waiting or ()), *writes]
        if must_wait:
            writes[0].turn.acquire()
        if writes[0].outcome is None:
            self._lead(commit)

    def _lead(self, commit: Callable[[list[Write]], None]) -> None:
        with self._changing:
            group, self._waiting = self._waiting or [], []
        try:
            commit(group)
        except BaseException as error:
            for write in group:
                write.outcome = write.outcome or error
        finally:
            with self._changing:
                following, self._waiting = self._waiting or [], self._waiting or None
            for write in (*following[:1], *group[1:]):  # the first is this thread's own
                write.turn.release()
