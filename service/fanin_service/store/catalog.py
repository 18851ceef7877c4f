"""The graphs that an engine holds, by name. With a data directory, a write is on disk before it can be seen."""

import contextlib
import dataclasses
import functools
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from fanin.commands import Document, GraphRef, is_named
from fanin.errors import Conflict, NotFound, Unavailable, quote
from fanin_kernels.target import Target
from fanin_service import calls
from fanin_service.store import files, footprint, manifest, parts
from fanin_service.store.changes import Change
from fanin_service.store.directory import DataDirectory, Unreadable, folder_name
from fanin_service.store.entry import Entry, Saved, damaged, report_damage
from fanin_service.store.files import Damaged, PartFile
from fanin_service.store.graph import StoredGraph
from fanin_service.store.journal import Record
from fanin_service.store.manifest import Manifest
from fanin_service.store.memory import Ledger
from fanin_service.store.spill import Spill

_LEAST_JOURNAL = 2**24


class Catalog:
    """Reads take no lock, since a graph's versions never change. Writes to one name take turns."""

    def __init__(
        self, target: Target, directory: DataDirectory | None, memory_limit: int | None, unnamed_ttl: float | None
    ) -> None:
        self.target, self._directory, self._unnamed_ttl = target, directory, unnamed_ttl
        self._spill = spill = Spill(directory.scratch if directory else None)
        self.ledger = (
            Ledger(target, memory_limit, lambda entry: entry.save_off_device(target, spill)) if memory_limit else None
        )
        self._entries: dict[str, Entry] = {}
        self._unreadable: dict[str, Unreadable] = {}  # by folder
        self._locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._naming, self._closed = threading.RLock(), False
        for found in directory.scan() if directory else ():
            if isinstance(found, Unreadable):
                self._unreadable[found.folder] = found
                report_damage(found.name, found.problem)
            else:
                entry = self._entries[found.description["name"]] = self._new_entry(found.description["name"])
                entry.rest(found.description, found.files)
                entry.journal = found.journal
                entry.recover()

    def close(self) -> None:
        self._closed, self._entries = True, {}
        self._spill.close()
        if self._directory:
            for lock in list(self._locks.values()):
                with lock:  # lets a write in progress end while the directory is still ours
                    pass
            self._directory.close()

    def find(self, ref: GraphRef) -> Entry:
        entry = self._entries.get(ref.name)
        if entry is None:
            raise self._absent(ref.name)
        if ref.id is not None and ref.id != entry.description["id"]:
            raise Conflict(f"the graph {quote(ref.name)} was replaced; get the new one with client.graph(name)")
        entry.touched = time.monotonic()
        return entry

    def all(self) -> list[Entry]:
        return [entry for _, entry in sorted(self._entries.copy().items())]

    def damage(self) -> list[Document]:
        hurt = [(entry.name, entry.description.get("damage")) for entry in self.all()]
        lost = [(found.name, found.problem) for found in self._unreadable.copy().values()]
        return [{"name": name, "problem": problem} for name, problem in (*hurt, *lost) if problem]

    def check_free(self, name: str) -> None:
        if name in self._entries or (self._unreadable and folder_name(name) in self._unreadable):
            raise Conflict(f"the graph {quote(name)} exists; pass replace=true to take its name")

    def add(self, graph: StoredGraph, replace: bool) -> Entry:
        entry = self._new_entry(graph.name)

        def publish(saved: Saved) -> None:
            entry.install(graph, saved)
            self._retire(graph.name, entry)

        with entry.lock:
            if not replace:
                self.check_free(graph.name)
            self._save(entry, graph.description, graph, set(), publish)
        return entry

    def remove(self, ref: GraphRef) -> None:
        # The collector may drop an unnamed graph at any moment, so that must wait for no lock.
        with self._lock_of(ref.name) if is_named(ref.name) else contextlib.nullcontext():
            if not self._unreadable or folder_name(ref.name) not in self._unreadable:
                self.find(ref)
            if self._directory and is_named(ref.name):
                with calls.timed("disk"):
                    self._directory.delete(ref.name, lambda: self._retire(ref.name, None))
            else:
                self._retire(ref.name, None)

    def update(self, ref: GraphRef, change_for: Callable[[StoredGraph], Change | None]) -> StoredGraph:
        """Change a graph that a lease holds, from its latest version: wholly, or not at all."""
        with self._lock_of(ref.name):
            entry = self.find(ref)
            before = entry.graph
            assert before is not None
            if (change := change_for(before)) is None:
                return before
            graph, replaced, deltas = change.apply(self.target, before), change.replaced(before), change.deltas(before)
            if replaced or not self._takes_record(entry):
                publish = functools.partial(entry.install, graph)
                self._save(entry, graph.description, graph, replaced | deltas.keys(), publish, not replaced)
            else:
                self._append(entry, Record(manifest.lasting(graph.description), deltas))
                entry.install(graph, entry.saved)
            return graph

    def delete_part(self, ref: GraphRef, key: parts.Key) -> None:
        """A field or a program. The graph can be off the device, so one that is too large or damaged is mended."""
        with self._lock_of(ref.name):
            entry, listing = self.find(ref), f"{key.kind}s"
            entry.check_writable()
            before = entry.description
            siblings = [each for each in before[listing] if key.frame is None or parts.frame_in(each) == key.frame]
            doomed = next((each for each in siblings if each["name"] == key.name), None)
            if doomed is None:
                names = [each["name"] for each in siblings]
                raise NotFound(f"there is no {key.kind} {quote(key.name)}; there are {quote(names)}")
            after: Document = manifest.lasting(before) | {
                listing: [each for each in before[listing] if each is not doomed]
            }
            after |= {"version": before["version"] + 1, "bytes": before["bytes"] - footprint.of_part(doomed)}

            def publish(saved: Saved) -> None:
                if (graph := entry.graph) is None:
                    entry.rest(after, saved)
                    entry.check_files()
                else:
                    fields = {name: x for name, x in graph.fields.items() if parts.Key("field", *name) != key}
                    programs = {
                        name: x for name, x in graph.programs.items() if parts.Key("program", None, name) != key
                    }
                    entry.install(
                        dataclasses.replace(graph, fields=fields, programs=programs, version=after["version"]), saved
                    )

            self._save(entry, after, entry.graph, {key}, publish)
        if self.ledger:
            self.ledger.recount(entry)

    def renew(self, names: Iterable[str]) -> None:
        for entry in filter(None, map(self._entries.get, names)):
            entry.touched = time.monotonic()

    def expire(self) -> int:
        """Delete the unnamed graphs that nobody has used or renewed in time. Returns how many."""
        if self._unnamed_ttl is None:
            return 0
        busy, oldest = self.ledger.in_use() if self.ledger else set(), time.monotonic() - self._unnamed_ttl
        idle = [entry for entry in self.all() if entry.touched < oldest and entry not in busy]
        expired = [entry.name for entry in idle if not is_named(entry.name)]
        for name in expired:
            self._retire(name, None)
        return len(expired)

    def _takes_record(self, entry: Entry) -> bool:
        """A journal grows until it weighs as much as the graph, so rewriting that costs each change a fixed share."""
        if entry.journal is None:
            return False
        stored = sum(part.size for part in entry.saved.values() if isinstance(part, PartFile))
        return entry.journal.weight < max(stored, _LEAST_JOURNAL) and entry.journal.is_intact()

    def _append(self, entry: Entry, record: Record) -> None:
        self._check_open()
        calls.check()
        assert entry.journal is not None
        with calls.timed("disk"), files.writing(f"changing the graph {quote(entry.name)}"):
            entry.journal = entry.journal.appended(record)

    def _save(
        self,
        entry: Entry,
        description: Document,
        graph: StoredGraph | None,
        changed: set[parts.Key],
        publish: Callable[[Saved], None],
        fold_journal: bool = False,
    ) -> None:
        """Write the changed parts and a manifest. To fold the journal is to write all that it has changed, too."""
        self._check_open()
        calls.check()
        kept = {key: part for key, part in entry.intact().items() if key not in changed}
        if self._directory is None or not is_named(description["name"]):
            publish(kept)
            return
        journal = entry.journal
        if journal and graph and (fold_journal or not journal.is_intact()):
            kept, journal = {key: part for key, part in kept.items() if key not in journal.changed}, None
        on_disk = {
            key: part for key, part in kept.items() if isinstance(part, PartFile) and self._directory.holds(part)
        }

        def extract(key: parts.Key) -> Document:
            try:
                return parts.extract(graph, key) if graph else entry.reader()(key)
            except Damaged as damage:
                raise damaged(entry.name, str(damage)) from None

        def published(saved: Manifest) -> None:
            entry.journal = saved.journal
            publish(saved.files)

        with calls.timed("disk"):
            self._directory.save(description, on_disk, journal, extract, published)

    def _retire(self, name: str, successor: Entry | None) -> None:
        old = self._entries.get(name)
        if successor is None:
            self._entries.pop(name, None)
        else:
            self._entries[name] = successor
        if self._unreadable:
            self._unreadable.pop(folder_name(name), None)
        if old is not None:
            old.gone = True
            if self.ledger:
                self.ledger.recount(old)

    def _new_entry(self, name: str) -> Entry:
        expires = self._unnamed_ttl is not None and not is_named(name)
        return Entry(self._lock_of(name), {"expires_after": self._unnamed_ttl} if expires else {})

    def _lock_of(self, name: str) -> Any:
        with self._naming:
            return self._locks.setdefault(name, threading.RLock())

    def _check_open(self) -> None:
        if self._closed:
            raise Unavailable("this client is closed")

    def _absent(self, name: str) -> Exception:
        self._check_open()
        if found := self._unreadable.get(folder_name(name)):
            return damaged(name, found.problem)
        expired = "; an unnamed graph expires when its client falls silent" * (
            not is_named(name) and bool(self._unnamed_ttl)
        )
        return NotFound(f"there is no graph {quote(name)}{expired}")
