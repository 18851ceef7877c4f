"""Makes a graph's next version durable: by a record in its journal, or by new files and a manifest."""

import logging
from collections.abc import Callable

from fanin.errors import Unavailable, quote
from fanin.protocol.commands import Document, is_named
from fanin_service import calls
from fanin_service.store.disk import parts
from fanin_service.store.disk.directory import DataDirectory
from fanin_service.store.disk.journal import Record
from fanin_service.store.disk.manifest import Manifest
from fanin_service.store.io import files
from fanin_service.store.io.files import Damaged, PartFile
from fanin_service.store.io.mapped import MappedTarget
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.residency.entry import Entry, Saved, damaged

LEAST_JOURNAL = 2**24
_log = logging.getLogger("fanin")


class Writer:
    """Called under the entry's lock. With no directory, or for an unnamed graph, a version is only published."""

    def __init__(self, directory: DataDirectory | None, scratch: MappedTarget) -> None:
        self._directory, self._scratch = directory, scratch
        self.is_closed = False

    def check_open(self) -> None:
        if self.is_closed:
            raise Unavailable("this client is closed")

    def takes_record(self, entry: Entry) -> bool:
        """A journal grows until it weighs as much as the graph, so rewriting that costs each change a fixed share."""
        if entry.journal is None:
            return False
        stored = sum(part.size for part in entry.saved.values() if isinstance(part, PartFile))
        return entry.journal.weight < max(stored, LEAST_JOURNAL) and entry.journal.is_intact()

    def append(self, entry: Entry, record: Record, payload: bytes) -> None:
        self.check_open()
        assert entry.journal is not None
        with files.writing(f"changing the graph {quote(entry.name)}"):
            entry.journal = entry.journal.appended(record, payload)

    def erase_leftovers(self, entry: Entry) -> None:
        if self._directory and entry.journal:
            with files.writing(f"compacting the graph {quote(entry.name)}"):
                self._directory.erase_leftovers(entry.journal.path.parent)

    def seal(self, entry: Entry) -> None:
        """Nothing depends on it yet, so a failure is only logged."""
        if self._directory and entry.journal and not entry.gone and entry.journal.is_intact():
            try:
                entry.journal = self._directory.seal(entry.journal)
            except (OSError, Damaged) as error:
                _log.warning("the manifest of the graph %s was not brought up to date: %s", quote(entry.name), error)

    def save(
        self,
        entry: Entry,
        description: Document,
        graph: StoredGraph | None,
        changed: set[parts.Key],
        publish: Callable[[Saved], None],
        *,
        fold_journal: bool = False,
    ) -> None:
        """Write the changed parts and a manifest. To fold the journal is to write all that it has changed, too."""
        self.check_open()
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
                return parts.extract(graph, key, self._scratch) if graph else entry.reader()(key)
            except Damaged as damage:
                raise damaged(entry.name, str(damage)) from None

        def published(saved: Manifest) -> None:
            entry.journal = saved.journal
            publish(saved.files)

        with calls.timed("disk"):
            self._directory.save(description, on_disk, journal, extract, published)
