"""A replica's one writer. It asks the primary what it lacks, and stores that as any other write is stored."""

import functools
import logging
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

from fanin import Client
from fanin.errors import FaninError, InvalidArgument, NotFound, ResourceExhausted, quote
from fanin.protocol import commands
from fanin.protocol.commands import Document, GraphRef
from fanin_service.replication import download
from fanin_service.runtime.scheduler import Scheduler
from fanin_service.serving.keeper import passing_failures
from fanin_service.serving.versions import Versions
from fanin_service.store.disk import directory, manifest
from fanin_service.store.disk.journal import Record, position_of
from fanin_service.store.model import footprint
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.mutate import records
from fanin_service.store.mutate.changes import Revision
from fanin_service.store.residency.catalog import Catalog
from fanin_service.store.residency.commits import Write
from fanin_service.store.residency.entry import Entry
from fanin_service.store.residency.lease import Lease, Leasing

TIMEOUT_SECONDS, COPY_SECONDS = 5, 120  # of silence, after which a link is taken to be cut
_WAIT_SECONDS, _GRACE_SECONDS = 1, 0.25
_FIRST_PAUSE, _LONGEST_PAUSE, _PAUSE_AFTER_COPY = 0.05, 1, 10
_log = logging.getLogger("fanin")


class Follower:
    """`primary` has a short timeout, and `patient` a long one, for snapshots."""

    def __init__(
        self,
        name: str,
        primary: Client,
        patient: Client,
        catalog: Catalog,
        leased: Leasing,
        versions: Versions,
        scheduler: Scheduler,
    ) -> None:
        self._name, self._primary, self._patient = name, primary, patient
        self._catalog, self._leased, self._versions, self._build = catalog, leased, versions, scheduler.build
        self.has_tried = threading.Event()  # it has caught up, or has met a problem
        self.copies = self.records = 0
        self._problem: str | None = None
        self._level_at: float | None = None  # when it last had all that the primary had
        self._waits_until = 0.0  # while it is level, and waiting to hear of a change
        self._primarys_lag = 0.0  # if that is a replica too
        self._failed: dict[str, tuple[float, str]] = {}  # by graph: when to try it again, and what went wrong

    @property
    def has_caught_up(self) -> bool:
        return self._level_at is not None

    @property
    def lag(self) -> float | None:
        """The most seconds for which a change can have been missing."""
        if self._level_at is None:
            return None
        return self._primarys_lag + (0.0 if (now := time.monotonic()) < self._waits_until else now - self._level_at)

    def describe(self) -> Document:
        counts = {"copies": self.copies, "records": self.records}
        return {"primary": self._primary.url, "lag_seconds": self.lag, "problem": self._problem, **counts}

    def run(self, stop: threading.Event) -> None:
        pause, is_level = 0.0, False
        while not stop.wait(pause):
            try:
                is_level, pause = self._step(is_level), 0
                problem = next((text for _, text in self._failed.values()), None)
            except Exception as error:
                is_level, problem = False, str(error) or type(error).__name__
                pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            self._waits_until = 0
            if problem != self._problem and not stop.is_set():
                _log.warning("this replica is not following: %s", problem) if problem else _log.info("following again")
            self._problem = problem
            if is_level or problem:
                self.has_tried.set()

    def _step(self, was_level: bool) -> bool:
        """Whether it then has all that the primary had."""
        positions, asked_at = self._positions(), time.monotonic()
        paused = [name for name, (until, _) in self._failed.items() if asked_at < until]
        request = commands.Follow(self._name, positions, _WAIT_SECONDS * (was_level or bool(paused)), self.lag, paused)
        self._waits_until = asked_at + _WAIT_SECONDS + _GRACE_SECONDS if was_level else 0
        reply, answered_at = self._primary.send(request), time.monotonic()
        if was_level:  # the answer came as soon as there was a change
            self._level_at = answered_at
        self._waits_until, heads, self._primarys_lag = 0, reply["heads"], reply["lag_seconds"]
        for name in {entry.name for entry in self._catalog.all()} - heads.keys():
            self._catalog.remove(GraphRef(name))
        arrived, start = defaultdict(list), 0
        for name, size in reply["records"]:
            arrived[name].append(Record.decode(reply["data"][start : start + size].copy().data))
            start += size
        for name in [*arrived, *reply["copy"]]:
            self._update(name, arrived[name])
        positions = self._positions()
        behind = {name for name, head in heads.items() if head not in (None, positions.get(name))}
        self._failed = {name: each for name, each in self._failed.items() if name in behind}
        if not behind:
            self._level_at = answered_at
        return not behind

    def _positions(self) -> Document:
        """A graph that is damaged here has none, and so is copied afresh."""
        return {x.name: position_of(x.description) for x in self._catalog.all() if "damage" not in x.description}

    def _update(self, name: str, arrived: list[Record]) -> None:
        """One graph's trouble does not hold up the others."""
        try:
            try:
                self._leased(self._apply, (GraphRef(name), arrived)) if arrived else self._copy(name)
            except (records.Diverged, ResourceExhausted) as error:
                if not arrived:
                    raise
                _log.warning("a change to the graph %s does not fit this copy: %r", quote(name), error)
                self._copy(name)
            self._failed.pop(name, None)
        except (FaninError, MemoryError, OSError) as error:
            is_passing = isinstance(error, NotFound) or getattr(error, "retry_after", None) is not None
            pause = _FIRST_PAUSE if is_passing else _PAUSE_AFTER_COPY
            self._failed[name] = time.monotonic() + pause, f"the graph {quote(name)} is behind: {error}"

    def _apply(self, lease: Lease, work: tuple[GraphRef, list[Record]]) -> None:
        """In groups. A version of a program is made ready before the record that serves it is stored."""
        ref, left = work
        graph = lease.get(ref)
        while left:
            steps: list[tuple[StoredGraph, Revision]] = []
            with lease.for_a_while():
                for record in left:
                    steps.append((graph, revision := self._revision(lease, graph, record)))
                    before, graph = graph, revision.graph
                    if started := set(graph.serving.values()) - set(before.serving.values()):
                        self._prepare(lease, graph, started)
                    if started or revision.replaced:
                        break
                writes = [Write(functools.partial(_following, *step)) for step in steps]
                self._catalog.update_all(ref, writes)
            for write in writes:
                write.result()
                del left[0]  # since the lease may start this again
                self.records += 1
            for slot in started:
                self._catalog.derived.later(functools.partial(self._versions.settle, graph, slot))

    def _revision(self, lease: Lease, graph: StoredGraph, record: Record) -> Revision:
        try:
            return records.revision_for(self._catalog.target, graph, record, lease.reserve)
        except (InvalidArgument, LookupError):
            raise records.Diverged from None

    def _prepare(self, lease: Lease, graph: StoredGraph, slots: set[str]) -> None:
        for slot in () if graph.placement else slots:
            with passing_failures():  # the primary may serve a program whose field has gone
                self._versions.prepare(lease, graph, slot)

    def _copy(self, name: str) -> None:
        """The copy that it has goes on serving until the new one is ready."""
        described, ledger = self._primary.send(commands.DescribeGraph(GraphRef(name))), self._catalog.ledger
        size = sum(map(footprint.of_part, described["fields"]))
        if ledger and size > ledger.limit and not commands.is_distributed(described):  # before a long download
            raise ResourceExhausted(f"its fields have {size:,} bytes, but the memory limit is {ledger.limit:,}")
        _log.info("copying the graph %s from the primary", quote(name))
        folder = Path(tempfile.mkdtemp(dir=self._catalog.spill.folder()))
        try:
            download.fetch(self._patient, [name], folder, lambda *_: None, durable=False)
            entry = Entry(threading.RLock(), {}, self._catalog.target)
            entry.open(manifest.read(folder / directory.folder_name(name)))
            self._leased(self._install, entry)
            self.copies += 1
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _install(self, lease: Lease, entry: Entry) -> None:
        home = self._catalog.home_of(entry.description)
        lease.reserve(size := footprint.of_description(self._catalog.target, entry.description))
        graph = self._build(lambda: entry.assembled(home), size)
        with lease.for_a_while():
            self._prepare(lease, graph, set(graph.serving.values()))
        lease.add(graph, replace=True)


def _following(expected: StoredGraph, revision: Revision, latest: StoredGraph) -> Revision:
    if latest is not expected:  # the write before it was refused
        raise records.Diverged
    return revision
