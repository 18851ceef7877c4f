"""From a document to Arrow, without copying its arrays."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fanin import arrays
from fanin.protocol.codec.columns import PLACEHOLDER, Column, batch_of, frame_of, schema_of
from fanin.protocol.commands import Document

SLICE_BYTES = 2**20


class Plain(dict[str, Any]):
    """A part of a document that holds no array, and so need not be searched for one."""


_LONG_LIST = 16
_WITHOUT_ARRAYS = frozenset([str, int, float, bool, type(None), Plain])


class Encoded:
    """An IPC stream that points into the document's arrays."""

    def __init__(self, parts: Sequence[bytes | memoryview]) -> None:
        self._parts, self.size = parts, sum(map(len, parts))

    def __bytes__(self) -> bytes:
        return b"".join(self._parts)

    def slices(self) -> Iterator[bytes | memoryview]:
        """At most a megabyte at a time: servers copy what a socket does not take at once."""
        for part in self._parts:
            for start in range(0, len(part), SLICE_BYTES):
                yield memoryview(part)[start : start + SLICE_BYTES]


def encode(document: Document) -> Encoded:
    """One batch, so that a reader can use the arrays where they lie."""
    header, columns, flats = _take_apart(document)
    frame = frame_of(header, columns)
    parts: list[bytes | memoryview] = [frame[0]]
    for flat, after in zip(flats, frame[1:], strict=True):
        parts += [(np.packbits(flat, bitorder="little") if flat.dtype == bool else flat.view(np.uint8)).data, after]
    return Encoded(parts)


def encode_batches(document: Document) -> tuple[pa.Schema, Iterator[pa.RecordBatch], int]:
    """Batches of about a megabyte, which is what gRPC moves fastest, and the bytes of the arrays in them."""
    header, columns, flats = _take_apart(document)
    schema, total = schema_of(header, columns), sum(flat.nbytes for flat in flats)
    count = max(1, math.ceil(total / SLICE_BYTES)) if flats else 0

    def batch(i: int) -> pa.RecordBatch:
        return batch_of(
            schema, [pa.array(flat[len(flat) * i // count : len(flat) * (i + 1) // count]) for flat in flats]
        )

    return schema, map(batch, range(count)), total


def _take_apart(document: Document) -> tuple[bytes, tuple[Column, ...], list[np.ndarray]]:
    found: list[tuple[str, arrays.Array]] = []
    header = json.dumps(_without_arrays(document, "", found)).encode()
    columns = tuple(Column(name, arrays.dtype_of(array), tuple(array.shape)) for name, array in found)
    flats = [arrays.to_carrier(array).ravel() for _, array in found]
    return header, columns, [flat.view(np.uint16) if flat.dtype == arrays.BFLOAT16_BITS else flat for flat in flats]


# Not a closure: one that calls itself is a cycle, which would keep the arrays alive until a collection.
def _without_arrays(value: Any, name: str, found: list[tuple[str, arrays.Array]]) -> Any:
    if type(value) in _WITHOUT_ARRAYS:
        return value
    if isinstance(value, dict):
        return {key: _without_arrays(item, f"{name}/{key}" if name else key, found) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if len(value) > _LONG_LIST and set(map(type, value)) <= _WITHOUT_ARRAYS:
            return value
        return [_without_arrays(item, f"{name}/{i}", found) for i, item in enumerate(value)]
    if not arrays.is_array(value):
        return value
    found.append((name, value))
    return {PLACEHOLDER: name}
