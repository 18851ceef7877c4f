"""Parquet and Arrow IPC as tables."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fanin.errors import InvalidArgument, quote
from fanin.io.archives import Archive
from fanin.io.content import Budget, naming, parsing
from fanin.io.formats import ARROW, PARQUET, binary_format
from fanin.io.table import Table
from fanin.io.typed_fields import is_list
from fanin.protocol.codec.framing import FILE_MAGIC, declared_bytes

_BATCH_ROWS = 1 << 16
_MAX_COMPRESSION = 1 << 16  # Zstandard stops short of this.
_PARQUET_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}
_TEXTS = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def read_columnar(content: bytes, max_bytes: int | None) -> Table:
    return _as_table(_read(content, Budget(max_bytes), Budget(max_bytes)), str(binary_format(content)))


def from_arrow(table: pa.Table) -> Table:
    batches = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
    return _as_table(pa.concat_tables([_plain_table(batch, Budget(None)) for batch in batches]), "a table")


def is_columnar(content: bytes) -> bool:
    return binary_format(content) in (PARQUET, ARROW)


def read_parts(archive: Archive, parts: Iterable[bytes], max_bytes: int | None) -> Table:
    """The parts of one table, in order. A folder named `column=value` gives that column to the parts in it."""
    declared, decoded = Budget(max_bytes), Budget(max_bytes)
    tables: list[pa.Table] = []
    for name, content in zip(archive.members, parts, strict=True):
        if not is_columnar(content):
            raise archive.refusal("all Parquet or Arrow")
        with naming(name):
            table = _read(content, declared, decoded)
        for column, value in re.findall(r"([^/=]+)=([^/]*)/", name.encode(errors="replace").decode()):
            if column not in table.column_names:
                decoded.spend((len(value) + 8) * len(table))
                cell = int(value) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) else unquote(value)
                table = table.append_column(column, _plain(pa.repeat(cell, len(table)), Budget(None)))
        if tables and sorted(table.column_names) != sorted(tables[0].column_names):
            raise InvalidArgument(
                f"{quote(name)} has the columns {quote(table.column_names)}, but the first part has "
                f"{quote(tables[0].column_names)}; pass the parts of one table"
            )
        tables.append(table)
    try:
        whole = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InvalidArgument(f"the parts disagree on a column's type: {quote(str(error))}") from None
    return _as_table(whole, f"a table in {len(tables)} parts")


def _as_table(table: pa.Table, format: str) -> Table:
    with parsing("table"):
        columns = [column.combine_chunks() for column in table.columns]
    return Table(columns, table.column_names, np.arange(1, len(table) + 1), notes=[format], typed=True)


def _read(content: bytes, declared: Budget, decoded: Budget) -> pa.Table:
    format = binary_format(content)
    with parsing(f"{format} file"):
        schema, batches = _parquet(content, declared) if format == PARQUET else _arrow(content, declared)
        tables = [_plain_table(batch, decoded) for batch in batches]
        return pa.concat_tables(tables or [_plain_table(pa.RecordBatch.from_pylist([], schema), decoded)])


def _parquet(content: bytes, declared: Budget) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    from pyarrow import parquet

    metadata = parquet.read_metadata(pa.BufferReader(content))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
    # Runs of one value take almost no room in the file, so the rows count too.
    row_bytes = sum(_PARQUET_BYTES.get(leaf.physical_type, 8) for leaf in leaves)
    declared.spend(sum(max(group.total_byte_size, group.num_rows * row_bytes, 0) for group in groups))
    lists = [index for index, leaf in enumerate(leaves) if leaf.max_repetition_level]
    if lists and declared.limit is not None:
        # Asking for damaged column metadata aborts the process. A scan raises for it, and holds no values.
        parquet.ParquetFile(pa.BufferReader(content)).scan_contents()
        for group in groups:
            for index in lists:
                items = max(group.column(index).num_values - group.num_rows, 0)
                declared.spend(items * _PARQUET_BYTES.get(leaves[index].physical_type, 8))

    def batches(texts: list[str]) -> Any:
        file = parquet.ParquetFile(pa.BufferReader(content), read_dictionary=texts, page_checksum_verification=True)
        return file.iter_batches(_BATCH_ROWS, use_threads=False)

    def checked() -> Iterable[pa.RecordBatch]:
        # As dictionaries, a long string that many rows share can be measured before it is copied.
        texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY" and leaf.path == leaf.name]
        rows = 0
        try:
            for batch in batches(texts):
                rows += len(batch)
                yield batch
        except (OSError, pa.ArrowNotImplementedError) as error:
            if rows or "not yet implemented" not in str(error).lower():
                raise
            for batch in batches([]):  # Arrow has no dictionary reader for the delta encodings.
                rows += len(batch)
                yield batch
        if rows != metadata.num_rows:
            raise ValueError(f"it declares {metadata.num_rows:,} rows, but has {rows:,}")

    return metadata.schema.to_arrow_schema(), checked()


def _arrow(content: bytes, declared: Budget) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    size = declared_bytes(memoryview(content))
    declared.spend(size)
    if size > len(content) * _MAX_COMPRESSION:
        raise ValueError(f"it declares {size:,} bytes")
    open_ipc = pa.ipc.open_file if content.startswith(FILE_MAGIC) else pa.ipc.open_stream
    table = open_ipc(pa.py_buffer(content), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
    table.validate(full=True)
    if len(table) > size:
        raise ValueError(f"it declares {len(table):,} rows")
    return table.schema, table.to_batches()


def _plain_table(batch: pa.RecordBatch, decoded: Budget) -> pa.Table:
    batch.validate(full=True)
    return pa.Table.from_arrays([_plain(cells, decoded) for cells in batch.columns], batch.schema.names)


def _plain(cells: pa.Array, decoded: Budget) -> pa.Array:
    """A column with no dictionary or extension type, and one kind of text. What has no use becomes nulls."""
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if pa.types.is_dictionary(cells.type):
        values = _plain(cells.dictionary, Budget(decoded.limit))
        if pa.types.is_nested(values.type):
            return pa.nulls(len(cells))
        lengths = pc.sum(pc.binary_length(values).take(cells.indices)).as_py() if values.type in _TEXTS else 0
        decoded.spend((lengths or 0) + 8 * len(cells))
        return values.take(cells.indices)
    if cells.type in (pa.string_view(), pa.binary_view()):
        # Views may share their bytes. Each is 16 bytes, and begins with its length.
        views = np.frombuffer(cells.buffers()[1] or b"", np.uint32, 4 * len(cells), 16 * cells.offset)
        decoded.spend(int(views[::4].sum(dtype=np.int64)))
    else:
        decoded.spend(cells.nbytes)
    if cells.type in _TEXTS:
        try:
            return cells.cast(pa.large_string())
        except pa.ArrowInvalid:  # Bytes that are not text.
            return cells.cast(pa.large_binary())
    item = cells.type
    while is_list(item):
        item = item.value_type
    return cells if pa.types.is_primitive(item) or pa.types.is_decimal(item) else pa.nulls(len(cells))
