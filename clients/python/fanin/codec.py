"""Documents as Arrow IPC streams.

Each array is a `large_list` column of one row, flat, with its shape and dtype in the field's metadata;
bfloat16 travels as uint16. The rest of the document is JSON in the schema's metadata, where
`{"$column": name}` stands for an array. Columns that it does not mention are top-level keys,
so an ordinary Arrow table is a document too.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fanin import arrays
from fanin.commands import Document
from fanin.errors import InvalidArgument, quote
from fanin.ir.checks import MAX_RANK

MEDIA_TYPE = "application/vnd.apache.arrow.stream"
_STREAM_MAGIC, _FILE_MAGIC = b"\xff\xff\xff\xff", b"ARROW1"
_HEADER_KEY, _COLUMN = b"fanin", "$column"
_SLICE_BYTES = 2**20


class Encoded:
    """An IPC stream that points into the arrays rather than copying them."""

    closed = False

    def __init__(self) -> None:
        self._parts: list[memoryview] = []

    def write(self, data: Any) -> None:
        self._parts.append(memoryview(data).cast("B"))

    @property
    def size(self) -> int:
        return sum(map(len, self._parts))

    def slices(self) -> Iterator[bytes]:
        """About a megabyte at a time: HTTP libraries copy a large buffer again for every write."""
        pending: list[memoryview] = []
        for part in self._parts:
            for start in range(0, len(part), _SLICE_BYTES):
                pending.append(part[start : start + _SLICE_BYTES])
                if len(pending[-1]) > _SLICE_BYTES // 16:
                    yield b"".join(pending)
                    pending = []
        yield b"".join(pending)


def is_arrow(body: memoryview) -> bool:
    return body[:4] == _STREAM_MAGIC or body[:6] == _FILE_MAGIC


def encode(document: Document) -> Encoded:
    fields: list[pa.Field] = []
    columns: list[pa.Array] = []

    def extract(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: extract(item, f"{name}/{key}" if name else key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [extract(item, f"{name}/{i}") for i, item in enumerate(value)]
        if not arrays.is_array(value):
            return value
        metadata = {"shape": json.dumps(list(value.shape)), "dtype": arrays.dtype_of(value)}
        flat = arrays.to_carrier(value).ravel()
        flat = flat.view(np.uint16) if flat.dtype == arrays.BFLOAT16_BITS else flat
        columns.append(pa.LargeListArray.from_arrays([0, flat.size], pa.array(flat)))
        fields.append(pa.field(name, columns[-1].type, metadata=metadata))
        return {_COLUMN: name}

    header = json.dumps(extract(document, ""))
    schema, encoded = pa.schema(fields, {_HEADER_KEY: header}), Encoded()
    with pa.ipc.new_stream(pa.PythonFile(encoded, mode="w"), schema) as writer:
        if columns:
            writer.write_batch(pa.record_batch(columns, schema=schema))
    return encoded


def decode(body: memoryview) -> Document:
    """The arrays point into `body`, and are writable if it is."""
    try:
        buffer = pa.py_buffer(body)
        table = (pa.ipc.open_file if body[:6] == _FILE_MAGIC else pa.ipc.open_stream)(buffer).read_all()
        table.validate(full=True)
        header = json.loads((table.schema.metadata or {}).get(_HEADER_KEY, b"{}"))
        columns = {
            field.name: _writable(_to_array(field, column), body)
            for field, column in zip(table.schema, table, strict=True)
        }
        if not isinstance(header, dict) or len(columns) != table.num_columns:
            raise ValueError("its header must be an object, and its column names distinct")
        used: set[str] = set()
        document = {key: _insert(value, columns, used) for key, value in header.items()}
    except InvalidArgument:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, RecursionError) as error:
        raise InvalidArgument(f"the body is not a valid Arrow IPC stream: {str(error)[:200]}") from None
    return document | {name: column for name, column in columns.items() if name not in used}


def _insert(value: Any, columns: dict[str, np.ndarray], used: set[str]) -> Any:
    if isinstance(value, list):
        return [_insert(item, columns, used) for item in value]
    if not isinstance(value, dict):
        return value
    if not isinstance(name := value.get(_COLUMN), str):
        return {key: _insert(item, columns, used) for key, item in value.items()}
    if name not in columns:
        raise InvalidArgument(f"the Arrow header names a column {quote(name)} that is not there")
    used.add(name)
    return columns[name]


def _to_array(field: pa.Field, column: pa.ChunkedArray) -> np.ndarray:
    label, metadata = f"the Arrow column {quote(field.name)}", field.metadata or {}
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    shape, axes = [len(values)], None
    if isinstance(values.type, pa.FixedShapeTensorType):
        axes = values.type.permutation
        declared, values = [len(values), *values.type.shape], values.storage
    else:
        declared = json.loads(metadata.get(b"shape", b"null"))
    while not values.null_count and isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        lengths = np.unique(values.value_lengths().to_numpy())
        if len(lengths) > 1 and declared is None:
            raise InvalidArgument(f"{label} has lists of {lengths[0]} and of {lengths[1]} values; pass equal rows")
        shape.append(int(lengths[0]) if len(lengths) else getattr(values.type, "list_size", 0))
        values = values.flatten()
    if values.null_count:
        raise InvalidArgument(f"{label} holds {values.null_count} nulls; fill or drop them")
    if not any(test(values.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)):
        raise InvalidArgument(f"{label} holds {quote(str(values.type))}; pass numbers or booleans")

    shape = shape if declared is None else declared
    valid = isinstance(shape, list) and len(shape) <= MAX_RANK and all(type(n) is int and n >= 0 for n in shape)
    if not valid or math.prod(shape) != len(values):
        raise InvalidArgument(f"{label} declares the shape {quote(shape)}, but holds {len(values):,} values")
    flat = _flat_numpy(values)
    if metadata.get(b"dtype") == b"bfloat16" and flat.dtype == np.uint16:
        flat = flat.view(arrays.BFLOAT16_BITS)
    return flat.reshape(shape).transpose([0, *(axis + 1 for axis in axes)]) if axes else flat.reshape(shape)


def _writable(array: np.ndarray, body: memoryview) -> np.ndarray:
    """Arrow's buffers are read-only, so an array inside the body is pointed at the body itself."""
    offset = array.ctypes.data - np.frombuffer(body, np.uint8).ctypes.data
    if array.flags.aligned and array.size and 0 <= offset < len(body):
        return np.ndarray(array.shape, array.dtype, body, offset, array.strides)
    return array.copy()


def _flat_numpy(values: pa.Array) -> np.ndarray:
    if pa.types.is_boolean(values.type) or not len(values):
        return values.to_numpy(zero_copy_only=False)
    dtype = np.dtype(values.type.to_pandas_dtype())
    return np.frombuffer(values.buffers()[1], dtype, len(values), values.offset * dtype.itemsize)
