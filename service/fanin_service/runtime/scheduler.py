"""Who uses the device next. Small runs go first, and on few threads whatever the callers' number.

There is a lane for light runs and one for the rest, so a light run never waits for a long kernel. On a GPU, they and
each builder have a stream of their own. A CPU has few threads, since each that enters a parallel kernel gets an OpenMP
team of its own. The heavy lane's team has a lower priority. While quick answers are being given, the heaviest runs go
to a team that has only idle cores, which the system interrupts at once, even inside a kernel.
"""

import contextlib
import contextvars
import functools
import heapq
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fanin_kernels import cgroups
from fanin_kernels.targets.cuda import CudaTarget
from fanin_kernels.targets.target import Target
from fanin_service import calls

Result = TypeVar("Result")
Pause = Callable[[], None]
_Using = Callable[[], AbstractContextManager[None]]  # a stream

_SERIAL_BELOW = 2**17  # bytes; such work wakes no other thread, and costs less than a change of threads would
_PATIENCE = 1e-8  # seconds that a run lets smaller ones go first, for each byte that it moves
_MUCH_SMALLER = 8
_BUILDERS, _NICENESS = 2, 10
_YIELDING_SECONDS = 1  # after a quick answer
_LIGHT_BELOW, _LIGHT_ON_A_CPU = 2**26, 2**23  # bytes that the device moves
_BUS_SLOWNESS = 32  # beside a GPU's own memory


_is_awaited = contextvars.ContextVar("is_awaited", default=False)


@contextlib.contextmanager
def awaited_by_others() -> Iterator[None]:
    """Quick answers depend on the runs inside, which therefore do not wait for idle cores."""
    token = _is_awaited.set(True)
    try:
        yield
    finally:
        _is_awaited.reset(token)


def is_small(cost: int) -> bool:
    return cost < _SERIAL_BELOW


def is_light(cost: int, copied: int = 0) -> bool:
    return cost + _BUS_SLOWNESS * copied < _LIGHT_BELOW


@dataclass(order=True)
class _Job:
    due: float
    serial: int
    work: Callable[[Pause], Any] = field(compare=False)
    cost: int = field(compare=False)
    context: contextvars.Context = field(compare=False, default_factory=contextvars.copy_context)
    queued: float = field(compare=False, default_factory=time.perf_counter)
    done: threading.Event = field(compare=False, default_factory=threading.Event)
    outcome: Any = field(compare=False, default=None)


class Scheduler:
    """Shares a device between a service's callers. Without a `target`, it is taken for a CPU."""

    def __init__(self, target: Target | None = None) -> None:
        streams = target.open_streams(_BUILDERS) if isinstance(target, CudaTarget) else None
        self._has_streams, self._yields_until = streams is not None, 0.0
        self._on_idle_cores = ThreadPoolExecutor(1, "fanin-yielding", _use_only_idle_cores)
        self._builders = ThreadPoolExecutor(_BUILDERS, thread_name_prefix="fanin-build")
        self._idle_streams: queue.SimpleQueue[_Using] = queue.SimpleQueue()
        if streams is None:
            self._light = _Lane("fanin-light", contextlib.nullcontext, on_any_thread=True)
            self._heavy = _Lane("fanin-compute", contextlib.nullcontext, niceness=_NICENESS)
        else:
            self._light = _Lane("fanin-light", functools.partial(streams.using, streams.small))
            self._heavy = _Lane("fanin-compute", functools.partial(streams.using, streams.large))
        for i in range(_BUILDERS):
            self._idle_streams.put(
                functools.partial(streams.using, streams.builders[i]) if streams else self._light.using
            )

    @property
    def waiting(self) -> int:
        return sum(lane.waiting for lane in {self._light, self._heavy})

    def build(self, work: Callable[[], Result], cost: int) -> Result:
        """Check and sort a graph, or move a tensor, beside the kernels rather than ahead of them."""

        def unless_cancelled() -> Result:
            calls.check()
            using = self._idle_streams.get()
            try:
                with using():
                    return work()
            finally:
                self._idle_streams.put(using)

        if is_small(cost):
            with self._light.using():
                return work()
        return self._builders.submit(contextvars.copy_context().run, unless_cancelled).result()

    def run(self, work: Callable[[Pause], Result], cost: int, copied: int = 0) -> Result:
        """Wait for the device. `work` calls its argument between steps, which lets smaller runs through.

        Args:
            cost: The bytes that it moves on the device.
            copied: Those that it copies to or from a GPU.
        """
        is_short = is_light(cost, copied) if self._has_streams else cost < _LIGHT_ON_A_CPU
        if not (is_light(cost) or self._has_streams or _is_awaited.get()):
            work = functools.partial(self._yielding, work)
        return (self._light if is_short else self._heavy).run(work, cost)

    def note_quick_answer(self) -> None:
        self._yields_until = time.monotonic() + _YIELDING_SECONDS

    def _yielding(self, work: Callable[[Pause], Result], pause: Pause) -> Result:
        if time.monotonic() > self._yields_until or threading.current_thread().name.startswith("fanin-yielding"):
            return work(pause)
        return self._on_idle_cores.submit(contextvars.copy_context().run, work, pause).result()


def _use_only_idle_cores() -> None:
    """With one core, steady requests would leave it none. A sandbox may refuse."""
    if cgroups.cores() > 1:
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


class _Lane:
    """One run at a time, on one thread. A tiny one runs where it is if the lane is idle.

    On a GPU that holds only for the event loop, since cuBLAS keeps a workspace for each thread that has used it.
    """

    def __init__(self, name: str, using: _Using, on_any_thread: bool = False, niceness: int = 0) -> None:
        self.using, self._on_any_thread = using, on_any_thread
        self._changed = threading.Condition()
        self._queue: list[_Job] = []
        self._serials = itertools.count()
        self._busy = False
        threading.Thread(target=self._serve, args=[niceness], name=name, daemon=True).start()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def run(self, work: Callable[[Pause], Result], cost: int) -> Result:
        with self._changed:
            job = None
            if is_small(cost) and not self._busy and not self._queue and (self._on_any_thread or calls.is_quick()):
                self._busy = True
            else:
                calls.may_block()
                job = _Job(time.monotonic() + cost * _PATIENCE, next(self._serials), work, cost)
                heapq.heappush(self._queue, job)
                self._changed.notify()
        if job is not None:
            return self._await(job)
        try:
            calls.check()
            calls.spend("queue", 0)
            with calls.timed("kernel"), self.using():
                return work(calls.check)
        finally:
            self._go_idle()

    def _await(self, job: _Job) -> Any:
        while not job.done.wait(calls.POLL_SECONDS):
            try:
                calls.check()
            except BaseException:
                if self._take(lambda queued: queued is job):
                    calls.spend("queue", time.perf_counter() - job.queued)
                    raise
        outcome, job.outcome = job.outcome, None
        try:
            if isinstance(outcome, BaseException):
                raise outcome
            return outcome
        finally:
            del outcome  # or the traceback would keep a failed run's tensors until the collector comes

    def _serve(self, niceness: int) -> None:
        os.nice(niceness)  # which on Linux is the thread's own, and is inherited by its team
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue and not self._busy)
                self._busy, job = True, heapq.heappop(self._queue)
            job.context.run(self._execute, job)
            del job
            self._go_idle()

    def _execute(self, job: _Job) -> None:
        def pause() -> None:
            calls.check()
            if self._queue:
                paused = time.perf_counter()
                for smaller in self._take(lambda queued: queued.cost * _MUCH_SMALLER < job.cost):
                    smaller.context.run(self._execute, smaller)
                calls.spend("queue", waited := time.perf_counter() - paused)
                calls.spend("kernel", -waited)

        calls.spend("queue", time.perf_counter() - job.queued)
        try:
            calls.check()
            with calls.timed("kernel"), self.using():
                job.outcome = job.work(pause)
        except BaseException as error:
            job.outcome = error
        job.done.set()

    def _take(self, wanted: Callable[[_Job], bool]) -> list[_Job]:
        with self._changed:
            taken = sorted(filter(wanted, self._queue))
            self._queue = sorted(job for job in self._queue if not wanted(job))
        return taken

    def _go_idle(self) -> None:
        with self._changed:
            self._busy = False
            if self._queue:
                self._changed.notify()
