"""The sizes that an Arrow IPC body declares. Arrow allocates on their word, and offers no way to read them first."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

CONTINUATION, FILE_MAGIC = b"\xff\xff\xff\xff", b"ARROW1"

# Positions in Arrow's Message.fbs and File.fbs.
_KIND, _HEADER, _BODY_LENGTH = 1, 2, 3
_DICTIONARY_BATCH, _RECORD_BATCH, _DICTIONARY_DATA = 2, 3, 1
_NODES, _BUFFERS, _COMPRESSION = 1, 2, 3
_FILE_DICTIONARIES, _FILE_BATCHES = 2, 3


class _Table(NamedTuple):
    """A flatbuffer table. A read outside `data` raises struct.error."""

    data: memoryview
    start: int

    def number(self, slot: int, code: str) -> int:
        at = self._find(slot)
        return _read(code, self.data, at) if at else 0

    def table(self, slot: int) -> "_Table | None":
        at = self._find(slot)
        return _Table(self.data, at + _read("<I", self.data, at)) if at else None

    def structs(self, slot: int, code: str) -> Iterator[tuple[int, ...]]:
        vector = self.table(slot)
        if vector is None:
            return iter(())
        first, size = vector.start + 4, _read("<I", self.data, vector.start) * struct.calcsize(code)
        # Copied: before Python 3.12.7, collecting an iterator over a memoryview in a cycle crashes.
        return struct.iter_unpack(code, bytes(self.data[first : first + size]))

    def _find(self, slot: int) -> int:
        slots = self.start - _read("<i", self.data, self.start)
        offset = _read("<H", self.data, slots + 4 + 2 * slot) if 4 + 2 * slot < _read("<H", self.data, slots) else 0
        return offset and self.start + offset


def is_arrow(body: memoryview) -> bool:
    return body[:4] == CONTINUATION or body[:6] == FILE_MAGIC


def body_length(metadata: memoryview) -> int:
    """Of the message that has this metadata."""
    return _root(metadata).number(_BODY_LENGTH, "<q")


def declared_bytes(body: memoryview) -> int:
    """What the body's batches take once they are read: decompressed, with any that overlap counted again."""
    total = 0
    for message, data in _file_messages(body) if body[:6] == FILE_MAGIC else _stream_messages(body):
        kind, batch = message.number(_KIND, "<B"), message.table(_HEADER)
        if batch is not None and kind == _DICTIONARY_BATCH:
            batch = batch.table(_DICTIONARY_DATA)
        if batch is None or kind not in (_DICTIONARY_BATCH, _RECORD_BATCH):
            continue
        compressed = batch.table(_COMPRESSION) is not None
        buffers = sum(
            max(length, _read("<q", data, offset)) if compressed and length else abs(length)
            for offset, length in batch.structs(_BUFFERS, "<qq")
        )
        # Booleans, and rows that need no buffer, still take a byte each.
        total += max([buffers, *(length for length, _ in batch.structs(_NODES, "<qq"))])
    return total


def _stream_messages(body: memoryview) -> Iterator[tuple[_Table, memoryview]]:
    at = 0
    while at < len(body) and (found := _message(body, at)):
        message, data, at = found
        yield message, data


def _file_messages(body: memoryview) -> Iterator[tuple[_Table, memoryview]]:
    end = len(body) - len(FILE_MAGIC) - 4
    footer = _root(body[end - _read("<I", body, end) : end])
    for slot in (_FILE_DICTIONARIES, _FILE_BATCHES):
        for offset, metadata_length, length in footer.structs(slot, "<qi4xq"):
            found = _message(body, offset)
            if found is None or found[2] != offset + metadata_length + length or len(found[1]) != length:
                raise ValueError("its footer disagrees with a batch")
            yield found[:2]


def _message(body: memoryview, at: int) -> tuple[_Table, memoryview, int] | None:
    """A message's metadata, its data and its end; or None at the end of the stream."""
    at += 4 * (body[at : at + 4] == CONTINUATION)
    if not (size := _read("<I", body, at)):
        return None
    message, start = _root(body[at + 4 : at + 4 + size]), at + 4 + size
    length = message.number(_BODY_LENGTH, "<q")
    if not 0 <= length <= len(body) - start:
        raise ValueError(f"a message declares {length:,} bytes, but {max(0, len(body) - start):,} follow")
    return message, body[start : start + length], start + length


def _root(data: memoryview) -> _Table:
    return _Table(data, _read("<I", data, 0))


def _read(code: str, data: memoryview, at: int) -> int:
    if not 0 <= at < len(data):
        raise struct.error("an offset points outside its message")
    return struct.unpack_from(code, data, at)[0]
