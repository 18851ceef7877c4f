"""One generation of workers, as the coordinator sees it. It takes one job at a time, on a thread of its own."""

import itertools
import logging
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from fanin import arrays
from fanin.errors import ERROR_OF_CODE
from fanin.protocol.commands import Document
from fanin_service.distributed import lobby
from fanin_service.distributed.links import COORDINATOR, Broken, Link, Rows, breaking, gloo_group
from fanin_service.distributed.lobby import Address, Introduction, Seat
from fanin_service.store.model.placement import Placement

if TYPE_CHECKING:
    from fanin_service.distributed.holdings import Shards

Job = Callable[["Group"], Any]

LOST_TOUCH = "the connection to a worker was lost"
_log = logging.getLogger("fanin")


@dataclass(eq=False)
class Member:
    ticket: int
    who: Introduction
    heard: float  # when its pulse last changed
    pulse: int = -1
    held: dict[int, int] = field(default_factory=dict)  # bytes, by shard
    sent_bytes: int = 0  # to other workers


class Order(NamedTuple):
    """For one worker."""

    document: Document
    rows: Sequence[Rows] = ()
    results: Sequence[Rows] = ()  # where its answer goes


class Group:
    """Whoever waits for a job must watch `failure` too, since the thread may be stuck on a frozen worker."""

    def __init__(self, members: Sequence[Member], address: Address, seat: Seat) -> None:
        self.members, self.size = members, len(members)
        self.failure: str | None = None
        self.tokens = itertools.count()  # for what the workers hold
        self.unwanted: deque[int] = deque()  # tokens to drop, with the next order. Finalizers add to it
        self.shards: weakref.WeakKeyDictionary[Placement, Shards] = weakref.WeakKeyDictionary()
        self.is_idle = False
        self._jobs: queue.SimpleQueue[tuple[Job, Future[Any]] | None] = queue.SimpleQueue()
        self._links: list[Link] = []
        self.thread = threading.Thread(target=self._serve, args=(address, seat), name="fanin-group", daemon=True)
        self.thread.start()

    def submit(self, job: Job) -> Future[Any]:
        self.is_idle, future = False, Future[Any]()
        self._jobs.put((job, future))
        return future

    def end(self, why: str) -> None:
        """The worker whose connection broke first may only have left because another had, so any other cause wins."""
        if self.failure in (None, LOST_TOUCH):
            self.failure = why
        self._jobs.put(None)

    def ask(self, order_for: Callable[[int], Order], leaves: Sequence[int] = ()) -> None:
        """Within a job: give each worker its order, and wait for all. Raises the error that one of them met.

        Args:
            leaves: The tokens of what the order leaves with the workers. If it fails, some may have got that far.
        """
        drop, awaited, failures = [self.unwanted.popleft() for _ in range(len(self.unwanted))], [], []
        with breaking():
            for rank, link in enumerate(self._links):
                document, rows, results = order_for(rank)
                tensors = [{"shape": each.shape, "dtype": arrays.dtype_of(each.tensor)} for each in rows]
                link.send(document | {"drop": drop, "tensors": tensors}, rows)
                awaited.append(results)
            for member, link, results in zip(self.members, self._links, awaited, strict=True):
                reply = link.receive()
                member.held, member.sent_bytes = dict(reply["held"]), reply["sent"]
                failures.append(reply.get("failed"))
                for into in () if "failed" in reply else results:
                    link.receive_into(into)
        if first := next(filter(None, failures), None):
            self.unwanted.extend(leaves)
            raise ERROR_OF_CODE[first["code"]](first["detail"])

    def _serve(self, address: Address, seat: Seat) -> None:
        try:
            with breaking():
                store, name = lobby.connect(address), f"{seat.generation}/orders"
                gloo = gloo_group(store, name, COORDINATOR, self.size + 1, seat.coordinator, seat.patience)
            self._links = [Link(gloo, rank + 1) for rank in range(self.size)]
            while not self.failure:
                self.is_idle = self._jobs.empty()
                self._take(self._jobs.get())
        except Broken as error:
            if not self.failure:
                _log.warning("a transfer failed: %s", error)
            self.end(LOST_TOUCH)
        self._links = []

    def _take(self, queued: tuple[Job, Future[Any]] | None) -> None:
        if queued and not self.failure and queued[1].set_running_or_notify_cancel():
            try:
                queued[1].set_result(queued[0](self))
            except Broken:
                raise
            except Exception as error:
                queued[1].set_exception(error)
