"""The coordinator's workers: who is alive, the group that they form, and a new group when that one fails."""

import atexit
import dataclasses
import ipaddress
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

from fanin.errors import FaninError, ResourceExhausted, Unavailable, quote
from fanin.protocol.commands import Document
from fanin.version import __version__
from fanin_kernels.toolchain import extension
from fanin_service import calls
from fanin_service.distributed import holdings
from fanin_service.distributed.group import LOST_TOUCH, Group, Job, Member, Order
from fanin_service.distributed.lobby import PULSE_SECONDS, Address, Lobby, Seat
from fanin_service.distributed.processes import LocalWorker
from fanin_service.store.model.graph import StoredGraph

_START_SECONDS = 20  # that a worker is given to come back, beyond the timeout
_STALL_TIMEOUTS = 60  # a worker that has a pulse but does not answer is given this many
_QUIET_SECONDS = 1  # with no pulse, after which a worker is in doubt
_START_WAITS = 4  # a local worker that has not come back after this many waits for it is stuck
_MAX_WAITING = 192  # of the 256 requests that a service admits, so that a fault leaves room for other graphs'
_GROWING = "another worker has joined"
_log = logging.getLogger("fanin")


class Cluster:
    """A group is all the workers that are there. Any change of members ends it, and they all start again.

    Args:
        devices: One for each worker to start here.
        address: Where others may join too. By default, a free loopback port.
        timeout: Seconds with no pulse, after which a worker is taken for dead.
        graphs: Lists those that a new group should load.
    """

    def __init__(
        self,
        devices: Sequence[str],
        address: Address | None,
        timeout: float,
        memory_limit: int | None,
        graphs: Callable[[], Sequence[StoredGraph]],
        adapts: bool,
    ) -> None:
        if devices:
            extension.load_all()  # or on a new host, each of them would build it at once
        self._lobby, self._timeout, self._graphs = Lobby(address or Address("127.0.0.1", 0)), timeout, graphs
        self.address, self.generation, self.failures = self._lobby.address, 0, 0
        self._local = [LocalWorker(self._lobby.from_here, each, memory_limit, len(devices), adapts) for each in devices]
        self._is_open = address is not None
        self._roster: dict[int, Member] = {}
        self._group: Group | None = None
        self._threads: list[threading.Thread] = []  # of groups. One that never formed waits on the lobby
        self._expected, self._expected_by = 0, 0.0  # a group waits for this many workers, until then
        self._expect(len(devices))
        self._is_wanted = False  # no group is formed until one is needed, since each later arrival would end it
        self._closed, self._places = threading.Event(), threading.Semaphore(_MAX_WAITING)
        self._watcher = threading.Thread(target=self._watch, name="fanin-cluster", daemon=True)
        self._watcher.start()
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._closed.set()
        self._watcher.join()
        if group := self._group:
            group.end("the service is shutting down")
            self._group = None
        for worker in self._local:
            worker.kill()  # all at once, or the last would report the loss of the first
        for worker in self._local:
            worker.close()
        vars(self).pop("_lobby", None)  # which closes its port
        for thread in self._threads:
            thread.join(1)  # one that came back from torch while Python exits would abort the process

    def await_local_workers(self) -> None:
        while len(self._roster) < len(self._local) and time.monotonic() < self._expected_by:
            time.sleep(PULSE_SECONDS)

    def resume(self, parts: int) -> None:
        """Load the stored graphs, once there are as many workers as they have parts, or the rest are overdue."""
        if self._is_open:
            self._expected = max(self._expected, parts)
        self._is_wanted = True

    def run(self, job: Job) -> Any:
        """On the group's thread. A job that never began waits for the next group; one that did fails with its own."""
        calls.may_block()
        if not self._places.acquire(blocking=False):
            cause = f"{_MAX_WAITING} requests are waiting for them, which is the limit"
            raise ResourceExhausted(f"the workers are busy: {cause}; try again shortly").retried_after(1)
        try:
            return self._run(job)
        finally:
            self._places.release()

    def _run(self, job: Job) -> Any:
        self._is_wanted, deadline = True, time.monotonic() + 2 * self._timeout + _START_SECONDS
        while True:
            group = self._group
            if group and not group.failure and len(self._roster) <= group.size:
                future = group.submit(job)
                if self._has_ended(future, group):
                    return future.result()
            is_deserted = not self._roster and time.monotonic() > self._expected_by
            if is_deserted or time.monotonic() > deadline or self._closed.is_set():
                raise Unavailable(
                    f"the graph is on the workers, but {len(self._roster)} are there; "
                    f"start one with `fanin worker --coordinator {self.address}`, or see the log for why they left"
                )
            calls.check()
            time.sleep(calls.POLL_SECONDS)

    def describe(self) -> list[Document]:
        group = self._group
        ranks = {member: rank for rank, member in enumerate(group.members)} if group else {}
        return [
            {
                "rank": ranks.get(member),
                **{name: getattr(member.who, name) for name in ("host", "pid", "device")},
                "bytes": sum(member.held.values()),
                "sent_bytes": member.sent_bytes,
            }
            for member in self._roster.copy().values()
        ]

    def bytes_of(self, graph: StoredGraph) -> list[int]:
        """On each worker."""
        return holdings.bytes_of(group, graph) if (group := self._group) else []

    def _has_ended(self, future: Future[Any], group: Group) -> bool:
        try:
            with calls.timed("kernel"):
                while not wait([future], calls.POLL_SECONDS).done:
                    if group.failure and future.cancel():
                        return False
                    if group is not self._group and not future.done():  # by now, the watcher knows who failed
                        raise Unavailable(f"{group.failure}; the workers are starting again, so repeat the request")
                    calls.check()
            return True
        finally:
            future.cancel()

    # The watcher alone changes the roster and the group.

    def _watch(self) -> None:
        while not self._closed.wait(PULSE_SECONDS):
            try:
                self._admit()
                self._check_pulses()
                self._tend_group()
                self._tend_processes()
            except Exception:
                _log.exception("the workers could not be checked")

    def _admit(self) -> None:
        for ticket, who in self._lobby.arrivals().items():
            if who.version != __version__:
                self._lobby.refuse(ticket, f"the coordinator runs Fanin {__version__}, and this worker {who.version}")
                continue
            self._roster[ticket] = Member(ticket, who, time.monotonic())
            _log.info("a worker joined: %s, with %s", who, who.device)

    def _check_pulses(self) -> None:
        local = {worker.token: worker for worker in self._local}
        for member in list(self._roster.values()):
            process = local.get(member.who.token or "")
            if (pulse := self._lobby.pulse(member.ticket)) != member.pulse:
                member.pulse, member.heard = pulse, time.monotonic()
            if member.who.token and (process is None or process.exit_status is not None):
                self._lose(member, "ended")
            elif time.monotonic() > member.heard + self._timeout:
                self._lose(member, f"gave no sign of life for {self._timeout:g} s")
                if process:
                    process.kill()

    def _lose(self, member: Member, how: str) -> None:
        if self._group and member in self._group.members:
            self._group.end(f"worker {self._group.members.index(member)} ({member.who}) {how}")
            return
        _log.warning("a worker (%s) %s", member.who, how)
        self._dismiss([member])
        if member.who.token:
            self._expect(max(self._expected, len(self._local)))

    def _tend_group(self) -> None:
        group, count = self._group, len(self._roster)
        heard = sum(time.monotonic() < member.heard + _QUIET_SECONDS for member in self._roster.values())
        if group is None:
            has_enough = count >= self._expected or time.monotonic() > self._expected_by
            if self._is_wanted and has_enough and 0 < heard == count:
                self._form()
        elif group.failure:
            self._await_cause(group)
            if group.failure != _GROWING:
                self.failures += 1
                _log.error("%s", group.failure)
            self._expect(max(group.size, heard, len(self._local)))  # a dead worker and its successor count once
            self._dismiss(group.members)
            self._group = None
        elif group.is_idle and count > group.size:
            group.submit(lambda same: same.end(_GROWING))
        elif group.is_idle and group.unwanted:
            group.submit(lambda same: same.ask(lambda rank: Order({"do": "report"})))

    def _await_cause(self, group: Group) -> None:
        """A process's sockets close before it is seen to have ended, and on a busy host well before."""
        deadline = time.monotonic() + _QUIET_SECONDS
        while True:
            time.sleep(PULSE_SECONDS)
            self._check_pulses()
            if group.failure != LOST_TOUCH or time.monotonic() > deadline:
                return

    def _tend_processes(self) -> None:
        """Before the first group, a slow one is left alone."""
        now, present = time.monotonic(), {member.who.token for member in self._roster.values()}
        for worker in self._local:
            if worker.token in present or not self.generation:
                worker.seen = now
            elif now > worker.seen + _START_WAITS * (self._timeout + _START_SECONDS):
                _log.warning("a worker got stuck while it started")
                worker.kill()
                worker.seen = now
            worker.revive()

    def _form(self) -> None:
        self.generation += 1
        members = sorted(self._roster.values(), key=lambda member: (member.who.host, member.who.device, member.who.pid))
        gpus, host = {member.who.gpu for member in members}, self.address.host
        if ipaddress.ip_address(host).is_unspecified:  # take the address that the furthest worker reached us by
            host = min((member.who.dialled for member in members), key=lambda ip: ipaddress.ip_address(ip).is_loopback)
        uses_nccl = None not in gpus and len(gpus) == len(members)
        seat = Seat(self.generation, 0, len(members), host, uses_nccl, _STALL_TIMEOUTS * self._timeout)
        for rank, member in enumerate(members):
            self._lobby.seat(member.ticket, dataclasses.replace(seat, rank=rank))
        group = Group(members, self._lobby.from_here, seat)
        group.submit(self._reload)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), group.thread]
        self._group = group
        _log.info("%d workers form a group, on %s", len(members), "NCCL" if uses_nccl else "gloo")

    def _reload(self, group: Group) -> None:
        for graph in self._graphs():
            try:
                holdings.hold_all(group, graph)
            except (FaninError, MemoryError) as error:
                _log.error("the workers could not load the graph %s: %s", quote(graph.name), error)

    def _expect(self, count: int) -> None:
        self._expected, self._expected_by = count, time.monotonic() + self._timeout + _START_SECONDS

    def _dismiss(self, members: Sequence[Member]) -> None:
        for member in members:
            self._lobby.dismiss(member.ticket)
            self._roster.pop(member.ticket, None)
