"""The data directory. A write is published by one rename, after everything that it names is on disk.

    fanin.lock                    held by the one engine that uses the directory
    graphs/<hash of the name>/    a manifest, and the files and the journal that it names
    .fanin-scratch/               graphs on their way in or out, and evicted unnamed ones; emptied at each start

Writes to one graph must not overlap. Those to different graphs may.
"""

import dataclasses
import fcntl
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fanin.errors import Conflict, InvalidArgument, Unavailable, quote
from fanin.protocol.commands import Document
from fanin_service.store.disk import manifest, parts
from fanin_service.store.disk.journal import TORN_SUFFIX, Journal
from fanin_service.store.disk.manifest import Manifest
from fanin_service.store.io import files
from fanin_service.store.io.files import Damaged, PartFile

GRAPHS, UNFINISHED = "graphs", "graphs.unfinished"  # a snapshot has the second until it is whole
_FOLDER_NAME = re.compile(r"[0-9a-f]{32}")
_DRAFT = manifest.NAME + ".draft"


class Unreadable(NamedTuple):
    """A graph whose manifest is damaged. Its files are left as they are."""

    folder: str
    name: str | None
    problem: str


def folder_name(graph: str) -> str:
    """A name never becomes a path."""
    return hashlib.sha256(graph.encode(errors="surrogatepass")).hexdigest()[:32]


class DataDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InvalidArgument(f"'data_dir' is {quote(path)}; pass a path")
        root = Path(path).expanduser().absolute()
        self._graphs, self.scratch = root / GRAPHS, root / ".fanin-scratch"
        if os.path.exists(root / UNFINISHED):
            raise InvalidArgument(f"{root} holds a snapshot that was never finished; use another, or take it again")
        try:
            missing = [folder for folder in (self._graphs, *self._graphs.parents) if not folder.exists()]
            self._graphs.mkdir(parents=True, exist_ok=True, mode=0o700)
            for folder in missing:
                files.sync_folder(folder.parent)
            self._lock = (root / "fanin.lock").open("a")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._lock.close()
                raise Conflict(f"the data directory {root} is in use by another Fanin; stop that one first") from None
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True, mode=0o700)
        except OSError as error:
            raise Unavailable(f"cannot use the data directory {root}: {error.strerror}") from None

    def close(self) -> None:
        self._lock.close()

    def holds(self, part: PartFile) -> bool:
        return part.path.parent.parent == self._graphs

    def scan(self) -> Iterator[Manifest | Unreadable]:
        """Every stored graph. Files that an interrupted write left behind are removed."""
        for folder in sorted(self._graphs.iterdir()):
            if not _FOLDER_NAME.fullmatch(folder.name):
                continue
            try:
                found = manifest.read(folder)
                if (expected := folder_name(found.description["name"])) != folder.name:
                    raise Damaged(f"graphs/{folder.name} holds a graph that belongs in graphs/{expected}")
            except Damaged as damage:
                name = manifest.name_in(folder)
                yield Unreadable(folder.name, name if name and folder_name(name) == folder.name else None, str(damage))
            else:
                # A graph that lacks a file is left whole, for whoever comes to mend it.
                if all(path.exists() for path in found.paths()):
                    _sweep(folder, found)
                yield found

    def save(
        self,
        description: Document,
        kept: Mapping[parts.Key, PartFile],
        journal: Journal | None,
        extract: Callable[[parts.Key], Document],
        published: Callable[[Manifest], None],
    ) -> None:
        """Publish a version of a graph, writing only the parts that are not `kept`.

        Args:
            journal: What the kept parts have gained since they were written. Without one, a new one is begun.
            published: Called once a restart would find it, even if the last sync then failed.
        """
        home = self._graphs / folder_name(description["name"])
        # A new graph is made in scratch, so a folder in graphs/ with no manifest is always damage, never debris.
        folder = home if home.is_dir() else self.scratch / secrets.token_hex(12)
        written: dict[parts.Key, PartFile] = {}
        begun = None
        with files.writing(f"storing the graph {quote(description['name'])}"):
            try:
                folder.mkdir(exist_ok=True)
                for key in parts.keys_of(description):
                    if key not in kept:
                        written[key] = PartFile.write(folder, extract(key), durable=True)
                placed = {
                    key: dataclasses.replace(file, path=home / file.path.name, version=description["version"])
                    for key, file in written.items()
                }
                if journal is None:
                    journal = Journal(home / (begun := Journal.create(folder).path).name)
                saved = Manifest(description, {**kept, **placed}, dataclasses.replace(journal, sealed=journal.size))
                files.write_file(folder / _DRAFT, [saved.encode()], durable=True)
                files.sync_folder(folder)
                (folder / _DRAFT).replace(folder / manifest.NAME)
                if folder != home:
                    files.sync_folder(folder)
                    folder.rename(home)
            except BaseException:
                for path in filter(None, [*(file.path for file in written.values()), begun]):
                    files.discard(path)
                if folder != home:
                    shutil.rmtree(folder, ignore_errors=True)
                raise
            try:
                files.sync_folder(home if folder == home else self._graphs)
            finally:
                published(saved)
        _sweep(home, saved)

    def seal(self, journal: Journal) -> Journal:
        """Write a journal's present size in its manifest."""
        folder = journal.path.parent
        files.write_file(folder / _DRAFT, [manifest.read(folder)._replace(journal=journal).encode()], durable=True)
        (folder / _DRAFT).replace(folder / manifest.NAME)
        files.sync_folder(folder)
        return dataclasses.replace(journal, sealed=journal.size)

    def erase_leftovers(self, folder: Path) -> None:
        """Replaced files, of which a failure to remove one is otherwise let pass, and unfinished writes."""
        named = {path.name for path in manifest.read(folder).paths()}
        for path in folder.iterdir():
            if path.suffix == TORN_SUFFIX or (manifest.PART_NAME.fullmatch(path.name) and path.name not in named):
                path.unlink()
        files.sync_folder(folder)

    def delete(self, name: str, published: Callable[[], None]) -> None:
        home, doomed = self._graphs / folder_name(name), self.scratch / secrets.token_hex(12)
        with files.writing(f"deleting the graph {quote(name)}"):
            if home.exists():
                home.rename(doomed)
            try:
                files.sync_folder(self._graphs)
            finally:
                published()
        shutil.rmtree(doomed, ignore_errors=True)


def _sweep(folder: Path, current: Manifest) -> None:
    named = {path.name for path in current.paths()}
    for name in os.listdir(folder):
        if name == _DRAFT or (manifest.PART_NAME.fullmatch(name) and name not in named):
            files.discard(folder / name)
