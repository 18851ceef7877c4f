"""A graph's journal: its small changes, in order, each made durable by one write and one sync.

A record is its length, its CRC-32 and the CRC-32 of those two, and then an Arrow IPC stream.
"""

import contextlib
import dataclasses
import logging
import os
import secrets
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fanin.protocol import codec
from fanin.protocol.commands import Document
from fanin_service.store.disk.parts import Key
from fanin_service.store.io import files
from fanin_service.store.io.files import Damaged

SUFFIX, _TORN_SUFFIX = ".journal", ".torn"
_SIZES, _CHECK = struct.Struct("<QI"), struct.Struct("<I")
_HEAD = _SIZES.size + _CHECK.size
_RECORD_WEIGHT = 2**15  # reading one back costs as much as this many bytes would
_log = logging.getLogger("fanin")


class Record(NamedTuple):
    description: Document  # of the version that it leads to
    deltas: Mapping[Key, Document]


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

    def appended(self, record: Record) -> "Journal":
        deltas = [{"part": list(key), **delta} for key, delta in record.deltas.items()]
        payload = bytes(codec.encode({"graph": codec.Plain(record.description), "deltas": deltas}))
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

    def recovered(self) -> tuple["Journal", Document | None]:
        """With every whole record, and the last one's description. A write that was cut off is set aside."""
        journal, description = dataclasses.replace(self, size=0), None
        for record, end in self._read(None):
            journal, description = journal._with(record, end), record.description
        with files.reading(self.path), self.path.open("rb") as file:
            file.seek(journal.size)
            torn = file.read()
        if torn:
            kept = self.path.with_suffix(f".{journal.size}-{zlib.crc32(torn):08x}{_TORN_SUFFIX}")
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

    def records(self) -> list[Record]:
        return [record for record, _ in self._read(self.size)]

    def _with(self, record: Record, end: int) -> "Journal":
        weight = self.weight + max(end - self.size, _RECORD_WEIGHT)
        return Journal(self.path, end, weight, self.changed.union(record.deltas), self.sealed)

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
                found, at = codec.decode(memoryview(payload)), at + _HEAD + length
                yield Record(found["graph"], {Key.decode(delta.pop("part")): delta for delta in found["deltas"]}), at
            if at < self.size:
                raise Damaged(f"{files.shown(self.path)} has {at:,} bytes, but {self.size:,} were written")
