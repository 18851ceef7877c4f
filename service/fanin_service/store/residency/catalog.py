"""The graphs that an engine holds, by name. With a data directory, a write is on disk before it can be seen."""

import contextlib
import dataclasses
import functools
import math
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fanin.errors import Conflict, DeadlineExceeded, NotFound, ResourceExhausted, quote
from fanin.protocol.commands import Document, GraphRef, is_distributed, is_named
from fanin_kernels.targets.target import Target
from fanin_service import calls
from fanin_service.store.disk import manifest, parts
from fanin_service.store.disk.directory import DataDirectory, Unreadable, folder_name
from fanin_service.store.disk.journal import Record
from fanin_service.store.io.files import Damaged
from fanin_service.store.io.mapped import MappedTarget
from fanin_service.store.io.spill import HostPart, Spill
from fanin_service.store.model import footprint, growth
from fanin_service.store.model.derived import Derived
from fanin_service.store.model.graph import StoredGraph, new_stamp
from fanin_service.store.model.program import versions_in
from fanin_service.store.mutate.changes import Deltas, Revision, Step
from fanin_service.store.mutate.records import redescribed
from fanin_service.store.residency.commits import Revise, Write
from fanin_service.store.residency.entry import Entry, Saved, damaged, report_damage
from fanin_service.store.residency.feed import Feed
from fanin_service.store.residency.memory import Ledger
from fanin_service.store.residency.writer import Writer

_WAIT_SECONDS = 10  # for a version, if the request has no deadline


class Catalog:
    """Reads take no lock, since a graph's versions never change. Writes to one name take turns."""

    def __init__(
        self,
        target: Target,
        directory: DataDirectory | None,
        memory_limit: int | None,
        unnamed_ttl: float | None,
        derived: Derived,
    ) -> None:
        self.derived = derived
        self.target, self._directory, self._unnamed_ttl = target, directory, unnamed_ttl
        self.spill = Spill(directory.scratch if directory else None)
        self.mapped, self.feed = MappedTarget(self.spill), Feed(self.spill)
        self.ledger = (
            Ledger(target, memory_limit, derived, lambda entry: entry.save_off_device(self.mapped))
            if memory_limit
            else None
        )
        self._entries: dict[str, Entry] = {}
        self._unreadable: dict[str, Unreadable] = {}  # by folder
        self._locks: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._naming, self._writer = threading.RLock(), Writer(directory, self.mapped)
        for found in directory.scan() if directory else ():
            if isinstance(found, Unreadable):
                self._unreadable[found.folder] = found
                report_damage(found.name, found.problem)
            else:
                entry = self._entries[found.description["name"]] = self._new_entry(found.description["name"])
                entry.open(found)
        self.seal_journals()

    def close(self) -> None:
        self._writer.is_closed = True
        self.seal_journals()
        self.derived.close()
        self._entries = {}
        self.spill.close()
        if self._directory:
            for lock in list(self._locks.values()):
                with lock:  # lets a write in progress end while the directory is still ours
                    pass
            self._directory.close()

    def seal_journals(self) -> None:
        """Have each manifest say how long its journal is by now, so that a shorter one is known to be damaged."""
        for entry in list(self._entries.values()):
            if entry.journal and entry.journal.size > entry.journal.sealed:
                with entry.lock:
                    self._writer.seal(entry)

    def find(self, ref: GraphRef) -> Entry:
        entry = self._entries.get(ref.name)
        if entry is None:
            raise self._absent(ref.name)
        if ref.id is not None and ref.id != entry.description["id"]:
            raise Conflict(f"the graph {quote(ref.name)} was replaced; get the new one with client.graph(name)")
        entry.touched = time.monotonic()
        return entry

    def await_version(self, ref: GraphRef, version: int, is_replica: bool) -> None:
        """On a replica, the graph itself may be yet to come."""
        call, began = calls.current.get(), time.monotonic()
        until = call.deadline if call and call.deadline < math.inf else began + _WAIT_SECONDS
        while True:
            changes, found = self.feed.changes, None
            with contextlib.suppress(*(NotFound, Conflict) if is_replica else ()):
                if (found := self.find(ref).description["version"]) >= version:
                    return calls.spend("queue", time.monotonic() - began)
            calls.may_block()
            if time.monotonic() > until - calls.POLL_SECONDS:  # so that the caller still hears why
                state = "has not arrived" if found is None else f"has the version {found}"
                raise DeadlineExceeded(f"the graph {quote(ref.name)} {state}, and did not reach {version} in time")
            calls.check()
            self.feed.wait(changes, calls.POLL_SECONDS / 2)

    def home_of(self, description: Document) -> Target:
        return self.mapped if is_distributed(description) else self.target

    def all(self) -> list[Entry]:
        return [entry for _, entry in sorted(self._entries.copy().items())]

    def manifest_of(self, entry: Entry) -> manifest.Manifest | None:
        """Under its lock: the files that hold the graph as it is now, unless some of it is only in memory."""
        if not (entry.journal and entry.journal.is_intact()) or "damage" in entry.description:
            return None
        with contextlib.suppress(Damaged):
            found = manifest.read(entry.journal.path.parent)
            for part in found.files.values():
                part.check_size()
            if found.journal and found.journal.path == entry.journal.path:
                return found._replace(journal=entry.journal)
        return None

    def damage(self) -> list[Document]:
        hurt = [(entry.name, entry.description.get("damage")) for entry in self.all()]
        lost = [(found.name, found.problem) for found in self._unreadable.copy().values()]
        return [{"name": name, "problem": problem} for name, problem in (*hurt, *lost) if problem]

    def describe(self, entry: Entry) -> Document:
        """With the bytes that have been derived from the graph."""
        description, derived = entry.description, self.derived.bytes_of(entry.description["id"])
        return description | {"bytes": description["bytes"] + derived} if derived else description

    def description_of(self, name: str) -> Document | None:
        entry = self._entries.get(name)
        return entry.description if entry else None

    def check_free(self, name: str) -> None:
        if name in self._entries or (self._unreadable and folder_name(name) in self._unreadable):
            raise Conflict(f"the graph {quote(name)} exists; pass replace=true to take its name")

    def add(self, graph: StoredGraph, replace: bool) -> Entry:
        entry = self._new_entry(graph.name)
        self._check_loadable(graph.description)

        def publish(saved: Saved) -> None:
            entry.install(graph, saved)
            self._retire(graph.name, entry)

        with entry.lock:
            if not replace:
                self.check_free(graph.name)
            self._writer.save(entry, graph.description, graph, set(), publish)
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

    def update(self, ref: GraphRef, revise: Revise) -> StoredGraph:
        """Change a graph that a lease holds, from its latest version: wholly, or not at all."""
        self.update_all(ref, [write := Write(revise)])
        return write.result()

    def update_all(self, ref: GraphRef, writes: Sequence[Write]) -> None:
        """Several such changes, each of which gets an outcome of its own."""
        self.find(ref).commits.submit(writes, functools.partial(self._commit, ref))

    def _commit(self, ref: GraphRef, group: list[Write]) -> None:
        """Those that fit the journal become one record. None is seen, or answered, before that is on disk."""
        with self._lock_of(ref.name):
            entry = self.find(ref)
            assert entry.graph is not None
            graph, deltas, pending = entry.graph, Deltas(), dict[Write, StoredGraph]()
            takes_record = self._writer.takes_record(entry)

            def flush() -> None:
                began = time.perf_counter()
                if entry.graph and graph is not entry.graph:
                    payload = bytes((record := _record(entry.description, graph.description, deltas)).encode())
                    self._writer.append(entry, record, payload)
                    self.feed.add(entry.description, lambda: record, payload)
                    entry.install(graph, entry.saved)
                for each, made in pending.items():
                    each.context.run(calls.spend, "disk", time.perf_counter() - began)
                    each.outcome = made
                deltas.clear()
                pending.clear()

            for write in group:
                try:
                    revision = write.context.run(self._checked, write.revise, graph)
                except Exception as error:
                    write.outcome = error
                    continue
                if revision is None or (takes_record and not revision.replaced and not _compacts(graph, revision)):
                    graph = pending[write] = revision.graph if revision else graph
                    deltas += revision.deltas if revision else []
                    continue
                flush()
                try:
                    write.context.run(self._rewrite, entry, revision)
                    write.outcome = revision.graph
                except Exception as error:
                    write.outcome = error
                graph, takes_record = entry.graph, self._writer.takes_record(entry)
            flush()
        self.feed.announce()

    def _checked(self, revise: Revise, before: StoredGraph) -> Revision | None:
        calls.check()
        if revision := revise(before):
            self._check_loadable(revision.graph.description, before.description)
        return revision

    def _rewrite(self, entry: Entry, revision: Revision) -> None:
        """A compaction writes anew whatever the journal has changed, and removes the files that held it before."""
        assert entry.graph is not None
        graph, compacts = revision.graph, _compacts(entry.graph, revision)
        for field in graph.fields.values() if compacts and graph.placement else ():  # which lie in mapped files
            field.merged()
        for relation in graph.relations.values() if compacts and graph.placement else ():
            growth.whole(relation)
        self._feed(entry, revision)
        publish, folds = functools.partial(entry.install, graph), compacts or not revision.replaced
        self._writer.save(entry, graph.description, graph, revision.changed, publish, fold_journal=folds)
        if compacts:
            self.feed.forget(graph.name, only_files=True)
            self._writer.erase_leftovers(entry)

    def _feed(self, entry: Entry, revision: Revision) -> None:
        def record() -> Record:
            keys = [key for key in parts.keys_of(graph.description) if key in revision.replaced]
            whole = [(key, parts.extract(graph, key)) for key in keys if key.kind != "placement"]
            return _record(entry.description, graph.description, revision.deltas)._replace(whole=whole)

        graph = revision.graph
        self.feed.add(entry.description, record)

    def update_off_device(self, ref: GraphRef, steps: Sequence[Step]) -> Document:
        """`update`, for a graph that is off the device and that no other request can load meanwhile."""
        with self._lock_of(ref.name):
            entry = self.find(ref)
            if revision := Revision.of(self.mapped, entry.assembled(self.mapped), steps):
                graph = revision.graph

                def publish(saved: Saved) -> None:
                    entry.rest(graph.description, entry.completed(saved, graph, self.mapped))

                self._feed(entry, revision)
                self._writer.save(entry, graph.description, graph, revision.changed, publish)
            return entry.description

    def move(self, ref: GraphRef, moved: Callable[[StoredGraph], StoredGraph]) -> Entry:
        """Replace a graph that a lease holds by the same one under another placement, or none."""
        with self._lock_of(ref.name):
            entry = self.find(ref)
            assert entry.graph is not None
            graph = dataclasses.replace(moved(entry.graph), stamp=new_stamp())
            self.feed.forget(graph.name)
            # Copies that an eviction left in host memory would now be a second mapped.
            stale = {key for key, part in entry.saved.items() if key.kind == "placement" or isinstance(part, HostPart)}
            self._writer.save(entry, graph.description, graph, stale, functools.partial(entry.install, graph))
            return entry

    def delete_part(self, ref: GraphRef, key: parts.Key) -> None:
        """A field, or every version of a program. The graph can be off the device, so a damaged one can be mended."""
        with self._lock_of(ref.name):
            (entry := self.find(ref)).check_writable()
            before = entry.description
            listed = versions_in(before) if key.kind == "program" else {}
            siblings = {parts.Key("program", None, slot): each for slot, each in listed.items()}
            siblings |= {parts.Key.of_field(x): x for x in before["fields"] if parts.frame_in(x) == key.frame}
            if not (doomed := {part: each for part, each in siblings.items() if each["name"] == key.name}):
                names = list(dict.fromkeys(each["name"] for each in siblings.values()))
                raise NotFound(f"there is no {key.kind} {quote(key.name)}; there are {quote(names)}")
            after: Document = manifest.lasting(before) | {"version": before["version"] + 1, "stamp": new_stamp()}
            after["bytes"] -= sum(map(footprint.of_part, doomed.values()))
            if key.kind == "field":
                after["fields"] = [each for each in before["fields"] if each is not doomed[key]]
            else:
                after["programs"] = [each for each in before["programs"] if each["name"] != key.name]
                idle = [each for each in after.pop("idle_programs", ()) if each["name"] != key.name]
                after |= {"idle_programs": idle} if idle else {}

            def publish(saved: Saved) -> None:
                if entry.graph is None:
                    entry.rest(after, saved)
                    entry.check_files()
                else:
                    entry.install(redescribed(self.target, entry.graph, after, {}), saved)

            self.feed.add(before, lambda: _record(before, after, []))
            self._writer.save(entry, after, entry.graph, {*doomed, key._replace(kind="categories")}, publish)
        self.feed.announce()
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

    def _check_loadable(self, description: Document, before: Document | None = None) -> None:
        """A graph never grows past what could be loaded again."""
        if not self.ledger or footprint.bound_of_description(self.target, description) <= self.ledger.limit:
            return
        if (size := footprint.of_description(self.target, description)) <= self.ledger.limit:
            return
        if before is None or size > footprint.of_description(self.target, before):
            raise ResourceExhausted(
                f"after this write the graph {quote(description['name'])} needs {size:,} bytes to be loaded, "
                f"but the memory limit is {self.ledger.limit:,}; nothing was changed"
            )

    def _retire(self, name: str, successor: Entry | None) -> None:
        old = self._entries.get(name)
        if successor is None:
            self._entries.pop(name, None)
        else:
            self._entries[name] = successor
        if self._unreadable:
            self._unreadable.pop(folder_name(name), None)
        if is_named(name):
            self.feed.forget(name)
            self.feed.announce()
        if old is not None:
            old.gone = True
            if self.ledger:
                self.ledger.recount(old)

    def _new_entry(self, name: str) -> Entry:
        expires = self._unnamed_ttl is not None and not is_named(name)
        return Entry(self._lock_of(name), {"expires_after": self._unnamed_ttl} if expires else {}, self.target)

    def _lock_of(self, name: str) -> Any:
        with self._naming:
            return self._locks.setdefault(name, threading.RLock())

    def _absent(self, name: str) -> Exception:
        self._writer.check_open()
        if found := self._unreadable.get(folder_name(name)):
            return damaged(name, found.problem)
        may_expire = self._unnamed_ttl and not is_named(name)
        hint = "; an unnamed graph expires when its client falls silent" if may_expire else ""
        return NotFound(f"there is no graph {quote(name)}{hint}")


def _record(before: Document, after: Document, deltas: Deltas) -> Record:
    return Record.between(manifest.lasting(before), manifest.lasting(after), deltas)


def _compacts(before: StoredGraph, revision: Revision) -> bool:
    return revision.graph.compacted != before.compacted
