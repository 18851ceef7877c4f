"""From Arrow to a document. Nothing is allocated on the word of a size that has not been checked."""

import contextlib
import functools
import json
import math
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fanin import arrays
from fanin.errors import FaninError, InvalidArgument, quote
from fanin.ir import dtypes
from fanin.ir.checks import MAX_RANK
from fanin.protocol.codec import framing, json_text
from fanin.protocol.codec.columns import HEADER_KEY, PLACEHOLDER, REMEMBERED_BELOW, Column, aligned_empty, frame_of
from fanin.protocol.commands import Document

Allocate = Callable[[int, np.dtype], np.ndarray]

MAX_COLUMNS = 2**16
_ROWS_KEY = b"num_rows"
_TEXTS = (pa.string(), pa.large_string())
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType


class _Layout(NamedTuple):
    """Where everything lies in a stream that `encode` wrote."""

    header: bytes
    frame: list[tuple[int, bytes]]
    columns: list[tuple[int, str, np.dtype, tuple[int, ...]]]


def decode(
    body: memoryview, make_room: Callable[[int], None] | None = None, allocate: Allocate = aligned_empty
) -> Document:
    """The arrays point into `body` where they can, and are writable if it is.

    Args:
        make_room: Told the bytes that a body will take once it is read, so that it can refuse.
        allocate: Gives the memory for an array that has to be put together.
    """
    with _refusing():
        if layout := _own_layout(body):
            found = {name: np.ndarray(shape, dtype, body, at) for at, name, dtype, shape in layout.columns}
            return _document(layout.header, found)
        declared = framing.declared_bytes(body)
        if make_room:
            make_room(declared)
        is_file = body[:6] == framing.FILE_MAGIC
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(pa.py_buffer(body))
        _check_schema(reader.schema)
        table = reader.read_all()
        table.validate(full=True)
        metadata = table.schema.metadata or {}
        if (rows := int(metadata.get(_ROWS_KEY, table.num_rows))) != table.num_rows:
            raise InvalidArgument(f"the Arrow table declares {rows:,} rows, but {table.num_rows:,} arrived")
        pairs = zip(table.schema, table, strict=True)
        return _document(
            metadata.get(HEADER_KEY, b"{}"), {f.name: _to_array(f, chunks, body, allocate) for f, chunks in pairs}
        )


def decode_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Document:
    """What `encode_batches` wrote. Each batch is copied into place as it arrives."""
    columns = [_column_of(field) for field in schema]
    flats = [np.empty(math.prod(column.shape), column.carrier) for column in columns]
    filled = [0] * len(columns)
    for batch in batches:
        for i, lists in enumerate(batch.columns):
            piece = _flat_numpy(lists.values).view(flats[i].dtype)
            flats[i][filled[i] : filled[i] + len(piece)] = piece
            filled[i] += len(piece)
    if filled != list(map(len, flats)):
        raise ValueError("the stream ended before its arrays did")
    pairs = zip(columns, flats, strict=True)
    return _document(schema.metadata[HEADER_KEY], {column.name: flat.reshape(column.shape) for column, flat in pairs})


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (FaninError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, OverflowError, RecursionError, struct.error) as error:
        raise InvalidArgument(f"the body is not a valid Arrow IPC stream: {str(error)[:200]}") from None


def _own_layout(body: memoryview) -> _Layout | None:
    """A body whose every byte, bar the data, is what we would have written needs no parsing and no validation."""
    end = 8 + int.from_bytes(body[4:8], "little")
    if body[:4] != framing.CONTINUATION or end > min(len(body), REMEMBERED_BELOW):
        return None
    layout = _expected_layout(bytes(body[:end]), len(body))
    return layout if layout and all(bytes(body[at : at + len(part)]) == part for at, part in layout.frame) else None


@functools.lru_cache(256)
def _expected_layout(schema_message: bytes, size: int) -> _Layout | None:
    """What `encode` would write for this schema, if that has this size. Booleans are packed, so they need parsing."""
    try:
        if framing.body_length(memoryview(schema_message)[8:]):
            return None
        schema = pa.ipc.read_schema(pa.py_buffer(schema_message))
        _check_schema(schema)
        header, columns = schema.metadata[HEADER_KEY], tuple(map(_column_of, schema))
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError, RecursionError, struct.error):
        return None
    if sum(column.nbytes for column in columns) > size or any(column.dtype == "bool" for column in columns):
        return None
    layout, at = _Layout(header, [], []), 0
    for part, column in zip(frame_of(header, columns), [*columns, None], strict=True):
        layout.frame.append((at, part))
        at += len(part)
        if column:
            layout.columns.append((at, column.name, column.carrier, column.shape))
            at += column.nbytes
    return layout if at == size else None


def _column_of(field: pa.Field) -> Column:
    dtype, shape = field.metadata[b"dtype"].decode(), json.loads(field.metadata[b"shape"])
    if dtype not in dtypes.ALL or not _is_shape(shape):
        raise ValueError("a column declares no tensor")
    return Column(field.name, dtype, tuple(shape))


def _is_shape(shape: Any) -> bool:
    if not isinstance(shape, list) or len(shape) > MAX_RANK or not all(type(n) is int and n >= 0 for n in shape):
        return False
    return math.prod(filter(None, shape)) < 2**56


def _check_schema(schema: pa.Schema) -> None:
    if len(schema) > MAX_COLUMNS:
        raise InvalidArgument(f"the Arrow table has {len(schema):,} columns, but the limit is {MAX_COLUMNS:,}")
    if len(set(schema.names)) != len(schema):
        raise ValueError("its column names must be distinct")
    for field in schema:
        kind = field.type
        if _holds_keys(kind):
            continue
        while isinstance(kind, _LISTS | pa.FixedShapeTensorType):
            kind = kind.value_type
        if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
            raise InvalidArgument(
                f"the Arrow column {quote(field.name)} holds {quote(str(kind))}; pass numbers or booleans"
            )


def _holds_keys(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return kind.value_type in _TEXTS or pa.types.is_integer(kind.value_type)
    return kind in (*_TEXTS, pa.string_view())


def _to_keys(column: pa.ChunkedArray, label: str) -> Any:
    """A list of strings, as JSON would give, or integers. A dictionary's strings are shared, and not copied."""
    if nulls := column.null_count:
        raise InvalidArgument(f"{label} holds {nulls} nulls; fill or drop them")
    pieces = []
    for chunk in column.chunks:
        if isinstance(chunk, pa.StringViewArray):  # views may share their bytes too
            chunk = chunk.dictionary_encode()
        values, at = (
            (chunk.dictionary, chunk.indices) if isinstance(chunk, pa.DictionaryArray) else (chunk, slice(None))
        )
        if values.null_count:
            raise InvalidArgument(f"{label} holds nulls; fill or drop them")
        pieces.append(values.to_numpy(zero_copy_only=False)[at])
    keys = np.concatenate(pieces) if pieces else np.zeros(0, np.int64)
    return keys.tolist() if keys.dtype == object else keys


def _document(header: bytes, columns: dict[str, np.ndarray]) -> Document:
    unused = dict(columns)

    def insert(part: dict[str, Any]) -> Any:
        if not isinstance(name := part.get(PLACEHOLDER), str):
            return part
        if name not in unused:
            raise InvalidArgument(f"the Arrow header names a column {quote(name)} twice, or one that is not there")
        return unused.pop(name)

    document = json_text.loads(header, object_hook=insert)
    if not isinstance(document, dict):
        raise ValueError("its header must be an object")
    return document | unused


def _to_array(field: pa.Field, column: pa.ChunkedArray, body: memoryview, allocate: Allocate) -> np.ndarray:
    label, metadata = f"the Arrow column {quote(field.name)}", field.metadata or {}
    if _holds_keys(field.type):
        return _to_keys(column, label)
    shape, axes, chunks = [len(column)], None, column.chunks or [pa.nulls(0, field.type)]
    if isinstance(field.type, pa.FixedShapeTensorType):
        axes, declared = field.type.permutation, [len(column), *field.type.shape]
        chunks = [chunk.storage for chunk in chunks]
    else:
        declared = json.loads(metadata.get(b"shape", b"null"))
    while not (nulls := sum(chunk.null_count for chunk in chunks)) and isinstance(chunks[0].type, _LISTS):
        if declared is None:
            shape.append(_row_length(chunks, label))
        chunks = [chunk.flatten() for chunk in chunks]
    if nulls:
        raise InvalidArgument(f"{label} holds {nulls} nulls; fill or drop them")

    shape, count = shape if declared is None else declared, sum(map(len, chunks))
    if isinstance(shape, list) and len(shape) > MAX_RANK:
        raise InvalidArgument(f"{label} has more than {MAX_RANK} axes, which is the limit")
    if not _is_shape(shape) or math.prod(shape) != count:
        raise InvalidArgument(f"{label} declares the shape {quote(shape)}, but holds {count:,} values")
    flat = _joined([_flat_numpy(chunk) for chunk in chunks], body, allocate)
    if metadata.get(b"dtype") == b"bfloat16" and flat.dtype == np.uint16:
        flat = flat.view(arrays.BFLOAT16_BITS)
    return flat.reshape(shape).transpose([0, *(axis + 1 for axis in axes)]) if axes else flat.reshape(shape)


def _row_length(chunks: list[pa.Array], label: str) -> int:
    if isinstance(chunks[0].type, pa.FixedSizeListType):
        return int(chunks[0].type.list_size)
    each = [np.diff(_flat_numpy(chunk.offsets)) for chunk in chunks if len(chunk)]
    lengths = np.unique(np.concatenate(each)) if each else np.zeros(1)
    if len(lengths) > 1:
        raise InvalidArgument(f"{label} has lists of {lengths[0]} and of {lengths[1]} values; pass equal rows")
    return int(lengths[0])


def _joined(pieces: list[np.ndarray], body: memoryview, allocate: Allocate) -> np.ndarray:
    """Arrow's buffers are read-only, so a lone piece inside the body is pointed at the body itself."""
    first = pieces[0]
    offset = first.ctypes.data - np.frombuffer(body, np.uint8).ctypes.data
    if len(pieces) == 1 and first.flags.aligned and first.size and 0 <= offset < len(body):
        return np.ndarray(first.shape, first.dtype, body, offset)
    return np.concatenate(pieces, out=allocate(sum(map(len, pieces)), first.dtype))


def _flat_numpy(values: pa.Array) -> np.ndarray:
    if pa.types.is_boolean(values.type) or not len(values):
        return values.to_numpy(zero_copy_only=False)
    dtype = np.dtype(values.type.to_pandas_dtype())
    return np.frombuffer(values.buffers()[1], dtype, len(values), values.offset * dtype.itemsize)
