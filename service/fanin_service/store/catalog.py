"""The graphs that an engine holds, by name. With a data directory, a write is on disk before it can be seen."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import Tensor

from fanin.commands import Document, FieldRef, Frame, GraphRef, is_named
from fanin.errors import Conflict, NotFound, Unavailable, quote
from fanin_kernels.target import Target
from fanin_service import calls
from fanin_service.store import footprint, parts
from fanin_service.store.directory import DataDirectory, Unreadable, folder_name
from fanin_service.store.entry import Entry, Saved, damaged, report_damage
from fanin_service.store.graph import StoredGraph
from fanin_service.store.memory import Ledger
from fanin_service.store.spill import Spill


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
                entry.rest(*found)
                entry.check_files()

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
            self._save(graph.description, {}, graph, publish)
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

    def commit(self, ref: GraphRef, fields: Mapping[tuple[Frame, str], Tensor]) -> None:
        """Set fields of a graph that a lease holds: all of them, or none."""
        with self._lock_of(ref.name):
            entry = self.find(ref)
            assert entry.graph is not None
            graph, changed = entry.graph.with_fields(fields), {parts.Key("field", *key) for key in fields}
            kept = {key: part for key, part in entry.intact().items() if key not in changed}
            self._save(graph.description, kept, graph, lambda saved: entry.install(graph, saved))

    def delete_field(self, field: FieldRef) -> None:
        """The graph need not be on the device, so one that no longer fits, or has a damaged field, can be mended."""
        with self._lock_of(field.graph.name):
            entry, key = self.find(field.graph), parts.Key("field", field.frame, field.name)
            before = entry.description
            fields = [each for each in before["fields"] if parts.Key.of_field(each) != key]
            if len(fields) == len(before["fields"]):
                names = [each["name"] for each in fields if parts.frame_in(each) == field.frame]
                raise NotFound(f"there is no field {quote(field.name)}; there are {quote(names)}")
            freed = footprint.of_fields(before["fields"]) - footprint.of_fields(fields)
            after = before | {"fields": fields, "version": before["version"] + 1, "bytes": before["bytes"] - freed}
            after.pop("damage", None)

            def publish(saved: Saved) -> None:
                if entry.graph is None:
                    entry.rest(after, saved)
                    entry.check_files()
                else:
                    entry.install(entry.graph.with_fields({(field.frame, field.name): None}), saved)

            self._save(
                after, {other: part for other, part in entry.intact().items() if other != key}, entry.graph, publish
            )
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

    def _save(
        self,
        description: Document,
        kept: Mapping[parts.Key, Any],
        graph: StoredGraph | None,
        publish: Callable[[Saved], None],
    ) -> None:
        spare = kept

        def extract(key: parts.Key) -> Document:
            return parts.extract(graph, key) if graph else spare[key].read()

        self._check_open()
        calls.check()
        if self._directory is None or not is_named(description["name"]):
            publish(kept)
            return
        kept = {key: part for key, part in kept.items() if self._directory.holds(part)}
        with calls.timed("disk"):
            self._directory.save(description, kept, extract, publish)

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
