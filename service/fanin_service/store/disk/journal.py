"""A graph's journal: its small changes, in order. Those that arrive together are one record, with one sync.

A record is its length, its CRC-32 and the CRC-32 of those two, and then an Arrow IPC stream.
"""

import contextlib
import dataclasses
import logging
import os
import secrets
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fanin.protocol import codec
from fanin.protocol.commands import Document
from fanin_service.store.disk.parts import Key
from fanin_service.store.io import files
from fanin_service.store.io.files import Damaged

SUFFIX, TORN_SUFFIX = ".journal", ".torn"
_SIZES, _CHECK = struct.Struct("<QI"), struct.Struct("<I")
_HEAD = _SIZES.size + _CHECK.size
_RECORD_WEIGHT = 2**15  # reading one back costs as much as this many bytes would
_log = logging.getLogger("fanin")


def position_of(description: Document) -> list[Any]:
    """Names one state of one graph, among all the histories that its copies may have had."""
    return [description["id"], description["version"], description.get("stamp")]


class Record(NamedTuple):
    version: int  # that it leads to
    amendments: Document  # to the description: each key's new value, None, or for a list its length and new entries
    deltas: Sequence[tuple[Key, Document]]
    after: list[Any] | None = None  # the `position` that it follows. Format 2 has none
    whole: Sequence[tuple[Key, Document]] = ()  # parts that it replaces, which only a replica is sent

    @classmethod
    def decode(cls, payload: memoryview) -> "Record":
        found = codec.decode(payload)
        deltas, whole = ([(Key.decode(x.pop("part")), x) for x in found.get(each, ())] for each in ("deltas", "whole"))
        return cls(found["graph"]["version"], found["graph"], deltas, found.get("after"), whole)

    def encode(self) -> codec.Encoded:
        deltas, whole = ([{"part": list(key), **x} for key, x in each] for each in (self.deltas, self.whole))
        document = {"graph": codec.Plain(self.amendments), "after": self.after, "deltas": deltas}
        return codec.encode(document | ({"whole": whole} if whole else {}))

    @property
    def position(self) -> list[Any]:
        """That it leads to."""
        return [self.after and self.after[0], self.version, self.amendments.get("stamp")]

    @classmethod
    def between(cls, before: Document, after: Document, deltas: Sequence[tuple[Key, Document]]) -> "Record":
        amendments: Document = dict.fromkeys(before.keys() - after.keys())
        for name, new in after.items():
            if isinstance(old := before.get(name), list) and old is not new:
                entries = [
                    [i, x] for i, (x, was) in enumerate(zip(new, old, strict=False)) if x is not was and x != was
                ]
                if (entries := entries + list(map(list, enumerate(new[len(old) :], len(old))))) or len(new) < len(old):
                    amendments[name] = {"length": len(new), "entries": entries}
            elif old != new:
                amendments[name] = new
        return cls(after["version"], amendments, deltas, position_of(before))

    def amended(self, description: Document) -> Document:
        found = description | self.amendments
        for name, new in self.amendments.items():
            if isinstance(new, dict):
                entries = dict(enumerate(description[name])) | dict(new["entries"])
                found[name] = [entries[i] for i in range(new["length"])]
        return {name: x for name, x in found.items() if x is not None}


@dataclass(frozen=True)
class Journal:
    path: Path
    size: int = 0  # of the records that are known to be whole
    weight: int = 0
    changed: frozenset[Key] = frozenset()
    sealed: int = 0  # the size that the manifest gives, below which nothing can be an unfinished write

    @classmethod
    def create(cls, folder: Path) -> "Journal":
        files.write_file(path := folder / (secrets.token_hex(12) + SUFFIX), [], durable=True)
        return cls(path)

    def appended(self, record: Record, payload: bytes) -> "Journal":
        sizes = _SIZES.pack(len(payload), zlib.crc32(payload))
        with self.path.open("r+b", buffering=0) as file:
            try:
                file.seek(self.size)
                left = memoryview(sizes + _CHECK.pack(zlib.crc32(sizes)) + payload)
                while left:
                    left = left[file.write(left) :]
                os.fsync(file.fileno())
            except BaseException:
                with contextlib.suppress(OSError):
                    file.truncate(self.size)
                raise
        return self._with(record, self.size + _HEAD + len(payload))

    def recovered(self, description: Document) -> tuple["Journal", Document]:
        """With every whole record, and the description that those lead to. A write that was cut off is set aside."""
        journal = dataclasses.replace(self, size=0)
        for record, end in self._read(None):
            journal = journal._with(record, end)
            description = record.amended(description) if record.version > description["version"] else description
        with files.reading(self.path), self.path.open("rb") as file:
            file.seek(journal.size)
            torn = file.read()
        if torn:
            kept = self.path.with_suffix(f".{journal.size}-{zlib.crc32(torn):08x}{TORN_SUFFIX}")
            with files.reading(self.path):
                files.write_file(kept, [torn], durable=True)
                os.truncate(self.path, journal.size)
            _log.warning(
                "a journal ended in an unfinished write, whose %d bytes are in %s", len(torn), files.shown(kept)
            )
        return journal, description

    def is_intact(self) -> bool:
        """A record that is written after a lost one, or after what a failed write left, could not be read."""
        try:
            return self.path.stat().st_size == self.size
        except OSError:
            return False

    def records(self) -> Iterator[Record]:
        return (record for record, _ in self._read(self.size))

    def _with(self, record: Record, end: int) -> "Journal":
        weight = self.weight + max(end - self.size, _RECORD_WEIGHT)
        return Journal(self.path, end, weight, self.changed.union(key for key, _ in record.deltas), self.sealed)

    def _read(self, size: int | None) -> Iterator[tuple[Record, int]]:
        with files.reading(self.path), self.path.open("rb") as file:
            at, size = 0, os.fstat(file.fileno()).st_size if size is None else size
            while at < size:
                head = file.read(_HEAD)
                intact = len(head) == _HEAD and head[_SIZES.size :] == _CHECK.pack(zlib.crc32(head[: _SIZES.size]))
                length, checksum = _SIZES.unpack_from(head) if intact else (0, None)
                payload = bytearray(file.read(length))
                if len(payload) != length or zlib.crc32(payload) != checksum:
                    # A cut write ends early, or after a power loss in zeros where Arrow's end marker would be.
                    is_cut = len(payload) < length or not (any(payload[-8:]) or any(file.read()))
                    if is_cut and at >= self.size:
                        return
                    raise Damaged(f"{files.shown(self.path)} has a bad record at byte {at:,}")
                at += _HEAD + length
                yield Record.decode(memoryview(payload)), at
            if at < self.size:
                raise Damaged(f"{files.shown(self.path)} has {at:,} bytes, but {self.size:,} were written")
