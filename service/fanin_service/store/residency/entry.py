"""A graph in the catalog, wherever its data is now."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from fanin.errors import Unavailable, quote
from fanin.protocol.commands import Document
from fanin_kernels import host_memory
from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.targets.target import Target
from fanin_service.store.disk import parts, replay
from fanin_service.store.disk.journal import Journal
from fanin_service.store.disk.manifest import Manifest
from fanin_service.store.io import files
from fanin_service.store.io.files import Damaged, PartFile
from fanin_service.store.io.mapped import MappedTarget
from fanin_service.store.io.spill import HostPart, Part
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.residency.commits import Commits

Saved = Mapping[parts.Key, Part]

_HOST_SHARE = 4  # a GPU's graph waits in host memory if this many of it would fit there
_STILL_HERE = "the graph is still in memory, and its next write stores it again"
_log = logging.getLogger("fanin")


class Entry:
    """Changed only under `lock`, which every graph that has had this name shares."""

    def __init__(self, lock: Any, notes: Document, target: Target) -> None:
        self.lock, self.loading = lock, threading.Lock()
        self.commits = Commits()
        self.graph: StoredGraph | None = None  # while it is on the device
        self.saved: Saved = {}  # the parts that are held off the device too
        self.journal: Journal | None = None  # and what those have gained since
        self.description: Document = {}
        self.gone = False  # deleted or replaced
        self.touched = time.monotonic()
        self._notes, self._target = notes, target
        self._journal_damage: Damaged | None = None

    @property
    def name(self) -> str:
        return self.description["name"]

    def install(self, graph: StoredGraph, saved: Saved) -> None:
        if self._target.card:
            graph.share(self._target)
        self.graph, self.saved, self.description = graph, saved, graph.description | self._notes

    def rest(self, description: Document, saved: Saved) -> None:
        """Be off the device, with every part in `saved`."""
        place = "host" if any(isinstance(part, HostPart) for part in saved.values()) else "disk"
        self.graph, self.saved, self.description = None, saved, description | {"device": place}

    def open(self, found: Manifest) -> None:
        self.rest(found.description, found.files)
        self.journal = found.journal
        self.recover()

    def recover(self) -> None:
        """Take the description from the journal's last record, if that is later than the manifest."""
        try:
            self.journal, latest = self.journal.recovered(self.description) if self.journal else (None, None)
        except Damaged as damage:
            self._journal_damage = damage
            self._report(damage)
            return
        if latest and latest["version"] > self.description["version"]:
            self.rest(latest, self.saved)
        self.check_files()

    def check_writable(self) -> None:
        """A manifest written over a damaged journal would hide that changes were lost."""
        if self._journal_damage:
            self._journal_damage = None
            self.recover()
        if self._journal_damage:
            raise damaged(self.name, str(self._journal_damage))

    def check_files(self) -> None:
        try:
            for part in self.saved.values():
                if isinstance(part, PartFile):
                    part.check_size()
        except Damaged as damage:
            self._report(damage)

    def intact(self) -> Saved:
        """The saved parts, less files that have been lost or cut while the device has a copy to write again."""
        kept = dict(self.saved)
        for key, part in self.saved.items() if self.graph else ():
            try:
                if isinstance(part, PartFile):
                    part.check_size()
            except Damaged as damage:
                report_damage(self.name, f"{damage}; {_STILL_HERE}")
                del kept[key]
        return kept

    def reader(self) -> Callable[[parts.Key], Document]:
        """Of the parts as they are now, while it is off the device."""
        deltas: dict[parts.Key, list[tuple[int, Document]]] = defaultdict(list)
        for record in self.journal.records() if self.journal else ():
            for key, delta in record.deltas:
                deltas[key].append((record.version, delta))

        def read(key: parts.Key) -> Document:
            part = self.saved.get(key)
            later = [delta for version, delta in deltas.pop(key, ()) if part is None or version > part.version]
            return replay.replayed(self.description, key, part, later)

        return read

    def load(self, target: Target) -> None:
        self.install(self.assembled(target), self.saved)

    def assembled(self, target: Target) -> StoredGraph:
        """From its saved parts, with every change merged in."""
        self.check_writable()
        try:
            return parts.assemble(target, self.description, self.reader())
        except Damaged as damage:
            self._report(damage)
            raise damaged(self.name, str(damage)) from None

    def save_off_device(self, mapped: MappedTarget) -> None:
        assert self.graph is not None
        self.saved = self.intact()
        if self.journal and not self.journal.is_intact():
            report_damage(self.name, f"{files.shown(self.journal.path)} has changed; {_STILL_HERE}")
            self.saved, self.journal = {k: p for k, p in self.saved.items() if k not in self.journal.changed}, None
        self.saved = self.completed(self.saved, self.graph, mapped)

    def completed(self, saved: Saved, graph: StoredGraph, mapped: MappedTarget) -> Saved:
        """With a copy, off the device, of each part of the graph that has none."""
        on_host = not isinstance(self._target, CpuTarget) and graph.nbytes * _HOST_SHARE < host_memory.available()
        keep, scratch = (HostPart, None) if on_host else (mapped.spill.write, mapped)
        missing = [key for key in parts.keys_of(graph.description) if key not in saved]
        with files.writing(f"moving the graph {quote(self.name)} off the device to make room"):
            return {**saved, **{key: keep(parts.extract(graph, key, scratch), graph.version) for key in missing}}

    def _report(self, damage: Damaged) -> None:
        if self.description.get("damage") != str(damage):
            report_damage(self.name, str(damage))
        self.description = self.description | {"damage": str(damage)}


def report_damage(name: str | None, problem: str) -> None:
    _log.error("the graph %s is damaged: %s", "with no readable name" if name is None else quote(name), problem)


def damaged(name: str, problem: str) -> Unavailable:
    return Unavailable(
        f"the graph {quote(name)} is damaged: {problem}; restore the file from a backup, or delete or replace the graph"
    )
