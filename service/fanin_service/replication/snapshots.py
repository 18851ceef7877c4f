"""Graphs set aside as they were at one moment, for a caller to read at its own pace.

Stored files never change, and a journal only grows, so a hard link to each is enough.
"""

import contextlib
import copy
import dataclasses
import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fanin.errors import InvalidArgument, NotFound, Unavailable, quote
from fanin.protocol.commands import Document, GraphRef, ReadSnapshot, is_named
from fanin_service import calls
from fanin_service.store.disk import manifest, parts
from fanin_service.store.disk.directory import folder_name
from fanin_service.store.disk.journal import Journal
from fanin_service.store.io import files
from fanin_service.store.residency.catalog import Catalog
from fanin_service.store.residency.entry import Entry, damaged

PIECE_BYTES, IDLE_SECONDS, MOST_OPEN = 2**23, 60, 16


@dataclass
class _Open:
    folder: Path
    files: list[Document]
    touched: float


class Snapshots:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._open, self._changing = catalog, dict[str, _Open](), threading.Lock()

    def begin(self, names: Sequence[str] | None) -> Document:
        folder = self._catalog.spill.folder() / (name := secrets.token_hex(12))
        try:
            with files.writing("setting a snapshot aside"):
                graphs, manifests = self._set_aside(folder, names)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        listing = [each for found in manifests for each in _files_of(found)]
        with self._changing:
            self._open[name] = _Open(folder, listing, time.monotonic())
            oldest = sorted(self._open, key=lambda each: self._open[each].touched)[:-MOST_OPEN]
        for each in oldest:
            self.end(each)
        return {"snapshot": name, "graphs": graphs, "files": listing}

    def read(self, command: ReadSnapshot) -> Document:
        gone = NotFound(f"there is no snapshot {quote(command.snapshot)}; it may have expired, so begin another")
        if (found := self._open.get(command.snapshot)) is None:
            raise gone
        if not 0 <= command.file < len(found.files) or not 0 <= command.offset <= found.files[command.file]["bytes"]:
            raise InvalidArgument(f"the snapshot has no byte {command.offset} of a file {command.file}")
        found.touched, file = time.monotonic(), found.files[command.file]
        calls.hold(count := min(PIECE_BYTES, file["bytes"] - command.offset))
        try:
            return {"data": np.fromfile(found.folder / file["path"], np.uint8, count, offset=command.offset)}
        except FileNotFoundError:
            raise gone from None

    def end(self, name: str) -> None:
        with self._changing:
            found = self._open.pop(name, None)
        if found:
            shutil.rmtree(found.folder, ignore_errors=True)

    def expire(self) -> None:
        for name, found in self._open.copy().items():
            if time.monotonic() > found.touched + IDLE_SECONDS:
                self.end(name)

    def _set_aside(self, folder: Path, names: Sequence[str] | None) -> tuple[Document, list[manifest.Manifest]]:
        """With each graph's version, which may be later than its manifest's."""
        linked, in_memory = [], []
        with self._all_at_rest(names) as entries:
            versions = {entry.name: entry.description["version"] for entry in entries}
            for entry in entries:
                (home := folder / folder_name(entry.name)).mkdir(parents=True)
                if found := self._catalog.manifest_of(entry):
                    for path in found.paths():
                        _link(path, home / path.name)
                    linked.append(found)
                elif entry.graph is None and entry.journal:
                    raise damaged(entry.name, entry.description.get("damage", "a file is missing or cut short"))
                else:
                    in_memory.append(copy.copy(entry))
        manifests = [*linked, *(self._written(each, folder / folder_name(each.name)) for each in in_memory)]
        for found in manifests:
            (folder / folder_name(found.description["name"]) / manifest.NAME).write_bytes(found.encode())
        return versions, manifests

    @contextlib.contextmanager
    def _all_at_rest(self, names: Sequence[str] | None) -> Iterator[list[Entry]]:
        """With no write under way. It waits for a long one with nothing held, so that other graphs' writes go on."""
        while True:
            calls.check()
            entries = self._chosen(names)
            with contextlib.ExitStack() as held:
                for entry in entries:
                    if not entry.lock.acquire(timeout=calls.POLL_SECONDS):
                        break
                    held.callback(entry.lock.release)
                else:
                    if entries == self._chosen(names):
                        yield entries
                        return
                    continue
            with entry.lock:
                pass

    def _chosen(self, names: Sequence[str] | None) -> list[Entry]:
        if names is not None:
            return [self._catalog.find(GraphRef(name)) for name in sorted(set(names))]
        for each in self._catalog.damage():
            if each["name"] is None or self._catalog.description_of(each["name"]) is None:
                raise Unavailable(f"a snapshot would lack a damaged graph: {each['problem']}; mend or delete it")
        return [entry for entry in self._catalog.all() if is_named(entry.name)]

    def _written(self, entry: Entry, home: Path) -> manifest.Manifest:
        """A graph that the data directory does not hold."""
        description, written, read = entry.description, {}, None if entry.graph else entry.reader()
        for key in parts.keys_of(description):
            calls.check()
            part = read(key) if read else parts.extract(entry.graph, key, self._catalog.mapped)  # type: ignore[arg-type]
            file = files.PartFile.write(home, part, durable=False)
            written[key] = dataclasses.replace(file, version=description["version"])
        return manifest.Manifest(description, written, Journal.create(home))


def _link(path: Path, to: Path) -> None:
    try:
        os.link(path, to)
    except OSError:  # some network file systems have no links
        shutil.copyfile(path, to)


def _files_of(found: manifest.Manifest) -> list[Document]:
    assert found.journal is not None
    sizes = {manifest.NAME: len(found.encode())} | {each.path.name: each.size for each in found.files.values()}
    sizes[found.journal.path.name] = found.journal.size
    return [{"path": f"{folder_name(found.description['name'])}/{name}", "bytes": size} for name, size in sizes.items()]
