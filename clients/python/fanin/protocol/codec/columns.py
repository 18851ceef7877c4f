"""How arrays are laid out as Arrow columns, and the bytes that surround them in a stream of one batch."""

import functools
import itertools
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fanin import arrays

HEADER_KEY, PLACEHOLDER = b"fanin", "$column"
CACHE_LINE = 64
REMEMBERED_BELOW = 2**15  # bytes of header
_ALIGNED_FROM = 2**16


class Column(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def carrier(self) -> np.dtype:
        return arrays.BFLOAT16_BITS if self.dtype == "bfloat16" else np.dtype(self.dtype)

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.uint16() if self.dtype == "bfloat16" else pa.from_numpy_dtype(self.carrier)

    @property
    def nbytes(self) -> int:
        count = math.prod(self.shape)
        return (count + 7) // 8 if self.dtype == "bool" else count * self.carrier.itemsize


def aligned_empty(count: int, dtype: np.dtype) -> np.ndarray:
    room = np.empty(count * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(count, dtype, room, -room.ctypes.data % CACHE_LINE)


def schema_of(header: bytes, columns: Sequence[Column]) -> pa.Schema:
    fields = [
        pa.field(c.name, pa.large_list(c.arrow_type), metadata={"shape": json.dumps(c.shape), "dtype": c.dtype})
        for c in columns
    ]
    return pa.schema(fields, {HEADER_KEY: header})


def batch_of(schema: pa.Schema, values: Sequence[pa.Array]) -> pa.RecordBatch:
    lists = [pa.LargeListArray.from_arrays(np.array([0, len(each)], np.int64), each) for each in values]
    return pa.record_batch(lists, schema=schema)


def frame_of(header: bytes, columns: tuple[Column, ...]) -> list[bytes]:
    """What Arrow writes before, between and after the columns' data. A repeated call has the same frame."""
    return (_remembered_frame if len(header) < REMEMBERED_BELOW else _aligned_frame)(header, columns)


def _aligned_frame(header: bytes, columns: tuple[Column, ...]) -> list[bytes]:
    """Pads the header until the largest array starts on a cache line, where kernels can use it as it lies."""
    frame, sizes = _frame(header, columns), [column.nbytes for column in columns]
    if max(sizes, default=0) < _ALIGNED_FROM:
        return frame
    largest = sizes.index(max(sizes))
    padding = -(sum(map(len, frame[: largest + 1])) + sum(sizes[:largest])) % CACHE_LINE
    return _frame(header + b" " * padding, columns) if padding else frame


_remembered_frame = functools.lru_cache(256)(_aligned_frame)


class _Recorder:
    closed = False

    def __init__(self) -> None:
        self.parts: list[Any] = []

    def write(self, data: Any) -> None:
        self.parts.append(data)


def _frame(header: bytes, columns: Sequence[Column]) -> list[bytes]:
    """Arrow writes a stream of blank columns. It hands each on uncopied, so the rest is what lies between them."""
    blanks = [pa.py_buffer(np.empty(column.nbytes, np.uint8)) for column in columns]  # never touched
    schema, recorder = schema_of(header, columns), _Recorder()
    with pa.ipc.new_stream(pa.PythonFile(recorder, mode="w"), schema) as writer:
        if columns:
            pairs = zip(columns, blanks, strict=True)
            values = [pa.Array.from_buffers(c.arrow_type, math.prod(c.shape), [None, blank]) for c, blank in pairs]
            writer.write_batch(batch_of(schema, values))

    parts = iter(recorder.parts)

    def up_to(blank: pa.Buffer) -> bytes:
        return b"".join(itertools.takewhile(lambda part: getattr(part, "address", None) != blank.address, parts))

    return [*(up_to(blank) if blank.size else b"" for blank in blanks), b"".join(parts)]
