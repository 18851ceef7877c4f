"""The few messages of Flight.proto that carry Arrow data, which pyarrow does not serialise on their own."""

from collections.abc import Iterator

import pyarrow as pa

from fanin.errors import InvalidArgument
from fanin.protocol import codec
from fanin.protocol.codec.framing import CONTINUATION
from fanin.protocol.commands import Document

# Field numbers of FlightData.
DESCRIPTOR, HEADER, BODY = 1, 2, 1000
END_OF_STREAM = CONTINUATION + bytes(4)
_DELIMITED = 2  # protobuf's wire type for bytes, strings and messages, which is all that these hold
_MAX_FIELDS = 16


def message(fields: dict[int, bytes | memoryview | pa.Buffer]) -> bytes:
    return b"".join(
        part
        for number, data in fields.items()
        for part in (_varint(number << 3 | _DELIMITED), _varint(len(data)), data)
    )


def fields_of(encoded: bytes) -> dict[int, memoryview]:
    data, at = memoryview(encoded), 0
    fields: dict[int, memoryview] = {}
    for _ in range(_MAX_FIELDS):
        if at == len(data):
            return fields
        tag, at = _read_varint(data, at)
        size, at = _read_varint(data, at)
        if tag & 7 != _DELIMITED or at + size > len(data):
            break
        fields[tag >> 3], at = data[at : at + size], at + size
    raise InvalidArgument("a Flight message is malformed")


def data_messages(document: Document) -> Iterator[bytes]:
    schema, batches, _ = codec.encode_batches(document)
    yield message({HEADER: pa.ipc.read_message(schema.serialize()).metadata})
    for batch in batches:
        framed = pa.ipc.read_message(batch.serialize())
        yield message({HEADER: framed.metadata, BODY: framed.body or b""})


def as_ipc(fields: dict[int, memoryview]) -> list[bytes | memoryview]:
    """A FlightData's part of an IPC stream."""
    header, body = fields.get(HEADER), fields.get(BODY, b"")
    if not header:
        return []
    padding = bytes(-len(header) % 8)
    prefix = b"".join([CONTINUATION, (len(header) + len(padding)).to_bytes(4, "little"), header, padding])
    return [part for part in (prefix, body, bytes(-len(body) % 8)) if part]


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for i, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return number, at + i + 1
    raise InvalidArgument("a Flight message is malformed")
