"""The request that a thread is working for. An embedded caller has none, and these functions then do nothing."""

import contextlib
import contextvars
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from fanin.errors import DeadlineExceeded, quote

POLL_SECONDS = 0.05  # how soon waiting work notices that it is no longer wanted
READ_ONLY = "this key can only read; storing or deleting needs the read-write key"


class WouldBlock(Exception):
    """The work is not quick after all. Nothing has changed, so it can start again on a thread."""


class HandedOver(Exception):
    """Another thread is finishing the request. `reply` gets its document, or WouldBlock if nothing has changed."""

    def __init__(self, reply: Future[Any]) -> None:
        self.reply = reply


@dataclass(eq=False)
class Call:
    id: str
    may_write: bool = False
    denial: str = READ_ONLY  # why not
    deadline: float = math.inf  # by time.monotonic
    abandoned: bool = False
    on_loop: bool = False  # running on the event loop, where it must neither wait nor take long
    hold: Callable[[int], None] | None = None  # counts host bytes against the queue, or refuses
    seconds: dict[str, float] = field(default_factory=dict)  # by phase
    warnings: list[str] = field(default_factory=list)  # for the reply
    unread: set[str] = field(default_factory=set)  # query parameters that nothing has used
    problem: str | None = None  # what it was refused with
    is_inference: bool = False  # by the Open Inference Protocol, whose errors have a form of their own
    program: tuple[str, str, int] | None = None  # the graph, name and version of one that it ran

    def all_warnings(self) -> list[str]:
        unread = [f"the query parameters {quote(sorted(self.unread))} were not used; see /docs"] if self.unread else []
        return [*dict.fromkeys(self.warnings), *unread]


current: contextvars.ContextVar[Call | None] = contextvars.ContextVar("call", default=None)


def check() -> None:
    """Stop work that nobody waits for."""
    call = current.get()
    if call and call.abandoned:
        raise DeadlineExceeded("the caller went away, so the request was cancelled")
    if call and time.monotonic() > call.deadline:
        raise DeadlineExceeded("the request's timeout passed, so it was cancelled")


def is_quick() -> bool:
    return (call := current.get()) is not None and call.on_loop


def leave_loop() -> None:
    if call := current.get():
        call.on_loop = False


def may_block() -> None:
    """Comes before anything that can wait or take long."""
    if is_quick():
        raise WouldBlock


def hold(nbytes: int) -> None:
    """Say that the request will keep this much more host memory until it is answered."""
    if (call := current.get()) and call.hold:
        call.hold(nbytes)


def warn(text: str) -> None:
    if call := current.get():
        call.warnings.append(text)


def spend(phase: str, seconds: float) -> None:
    if call := current.get():
        call.seconds[phase] = call.seconds.get(phase, 0) + seconds


@contextlib.contextmanager
def timed(phase: str) -> Iterator[None]:
    began = time.perf_counter()
    try:
        yield
    finally:
        spend(phase, time.perf_counter() - began)
