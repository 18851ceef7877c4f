"""From a table with a row per node to its keys and fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.io import formats
from fanin.io.archives import Archive, open_source
from fanin.io.columnar import is_columnar, read_columnar, read_parts
from fanin.io.content import Progress, Source, Text
from fanin.io.delimited import read_table
from fanin.io.endpoints import find_column
from fanin.io.fields import describe, pandas_index, read_fields
from fanin.io.graph_file import listed, summarise
from fanin.io.id_columns import Keys, describe_keys, plain_integers, refuse_repeats, written_ids
from fanin.io.in_memory import as_table
from fanin.io.meanings import Meanings
from fanin.io.names import NODE_KEYS, PANDAS_INDEX, plain
from fanin.io.neo4j import neo4j_mark, with_properties
from fanin.io.numpy_files import Arrays, id_table, read_npy, read_npz
from fanin.io.options import OF_TABLES, Options, is_column_list
from fanin.io.table import INTEGER, NUMERAL, Table, matches
from fanin.io.typed_fields import storable
from fanin.protocol.commands import Coding
from fanin.protocol.uploads import is_table

Column = str | int


@dataclass(frozen=True)
class NodeTable:
    """The rows of a node table, in its order.

    Attributes:
        keys: Each row's id, all distinct: int64 if all are plain integers, else text as written. None if the file
            has no key, so that rows are in node order.
        fields: Arrays with one row per key.
        summary: One line on what was understood, and what was left out.
    """

    keys: Keys | None
    fields: dict[str, np.ndarray]
    summary: str
    codings: dict[str, Coding] = field(default_factory=dict)


def read_node_data(
    source: Source | Any,
    *,
    key: Column | None = None,
    columns: Sequence[Column] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    max_bytes: int | None = None,
    progress: Progress | None = None,
    meanings: Meanings | None = None,
) -> NodeTable:
    """Read node fields from CSV, TSV, Parquet, Arrow, .npz or .npy, compressed or not.

    Args:
        source: The path of a file or folder, or a file's content.
        key: The column of ids, by name or index from 0. The default is a well-known name such as `id`, else a
            table's first column.
        columns: The columns to keep, in order. The default is all that hold numbers or booleans.
        encoding, delimiter, header: Of a text file, as for `Client.load_graph`.
        max_bytes: The most that the content may expand to. More is `ResourceExhausted`.
        progress: Called with the bytes read so far, and their total, as they are stored.
    """
    if key is not None and not is_column_list([key]):
        raise InvalidArgument(f"'key' is {quote(key)}; pass a column's name, or its index from 0")
    if columns is not None and not is_column_list(columns):
        raise InvalidArgument(f"'columns' is {quote(columns)}; pass a list of names, or of indices from 0")
    options = Options(encoding=encoding, delimiter=delimiter, header=header)
    if is_table(source):
        options.refuse("a table", "encoding", *OF_TABLES)
        return _from_table(as_table(source, "the table"), key, columns, meanings)
    content = open_source(source, max_bytes, progress)
    if isinstance(content, Archive):
        if content.is_npz:
            return _from_arrays(read_npz(content), key, columns, "NumPy .npz")
        if len(content.members) > 1:
            return _from_table(
                read_parts(content, map(content.read, content.members), max_bytes), key, columns, meanings
            )
        content = content.read(*content.members)
    if is_columnar(content):
        return _from_table(read_columnar(content, max_bytes), key, columns, meanings)
    if (format := formats.binary_format(content)) == formats.NPY:
        return _from_arrays({"x": read_npy(content)}, key, columns, "NumPy .npy")
    if format or (format := formats.text_format((text := Text(content, encoding)).start)):
        raise InvalidArgument(f"the file is {format}, not a node table; save it as CSV, Parquet, Arrow or .npz")
    return _from_text(text, key, columns, options, meanings)


def _from_text(
    text: Text, key: Column | None, columns: Sequence[Column] | None, options: Options, meanings: Meanings | None
) -> NodeTable:
    mark = neo4j_mark(text)
    wanted = [name for name in (key or mark, *(columns or ())) if isinstance(name, str)]
    table = read_table(text, wanted or _key_name_near_start(text), options, holds="nodes")
    if key is None and table.names and mark in table.names and mark != "_start":
        table, left_out = with_properties(table, [table.names.index(mark)])
        table.notes.append(listed("left out", left_out))
        key = 0
    return _from_table(table, key, columns, meanings)


def _key_name_near_start(text: Text) -> list[str]:
    """A well-known name that begins an early line. It marks the header even if the other names are numbers."""
    cells = re.findall(r'(?m)^"?([^\n,;|\t"]+)"?[,;|\t]', text.start[:1024])
    return [cell for cell in cells[:1] if plain(cell) in NODE_KEYS]


def _known_key(names: Sequence[str] | None) -> int | None:
    words = [plain(name) for name in names or ()]
    # A column of names is a label if an id such as 'user_id' leads.
    if words and names and "id" not in words and re.search(r"(?i:[_ :]id)$|[a-z]I[dD]$", names[0]):
        return next((words.index(name) for name in NODE_KEYS[:-1] if name in words), 0)
    index = names.index(PANDAS_INDEX) if names and PANDAS_INDEX in names else None
    return next((words.index(name) for name in NODE_KEYS if name in words), index)


def _from_table(
    table: Table, key: Column | None, columns: Sequence[Column] | None, meanings: Meanings | None
) -> NodeTable:
    if not len(table.lines) or not table.columns:
        raise InvalidArgument("the table has no rows; put a node on each")
    at = (_known_key(table.names) or 0) if key is None else find_column(table, key, "'key'")
    everything = set(range(len(table.columns)))
    asked = [find_column(table, column) for column in columns or ()]
    chosen = (everything - pandas_index(table) if columns is None else set(asked)) - {at}
    keys = read_keys(table, at)
    fields, notes = read_fields(table, everything - chosen, unnamed="", meanings=meanings)
    if not fields or (columns is not None and len(fields) < len(chosen)):
        which = "a chosen" if columns else "any"
        raise InvalidArgument(
            f"no field can be made of {which} column; it takes numbers or booleans. {summarise(notes)}"
        )
    if asked:  # their order is that of a stacked field's columns
        read = dict(zip(sorted(chosen), fields.items(), strict=True))
        fields = dict(read[column] for column in asked if column != at)
    summary = summarise([*table.notes, f"keyed by {table.label(at)}", describe_keys(keys), *notes])
    return NodeTable(keys, fields, summary, meanings.codings if meanings else {})


def read_keys(table: Table, column: int) -> Keys:
    ids = written_ids(table, column)
    if not table.typed and (numeral := matches(ids, NUMERAL)).mean() > 0.5:
        fraction = numeral & ~matches(ids, rf"{INTEGER}|\d+(\.\d+){{2,}}")
        table.refuse(fraction, column, "not an id; write plain integers, or name the column of ids with 'key'")
        table.refuse(matches(ids, "(?i:(grand |sub)?total|sum):?"), column, "among integer ids; remove the line")
    refuse_repeats(table, column, ids)
    integers = plain_integers(ids)
    return ids.to_pylist() if integers is None else integers


def _from_arrays(arrays: Arrays, key: Column | None, columns: Sequence[Column] | None, format: str) -> NodeTable:
    names = list(arrays)
    header = Table.of_names(names)
    # Arrays have no order to speak of, so the first is not taken for the key.
    words = [plain(name).removesuffix("s") for name in names]
    at = next((words.index(name) for name in NODE_KEYS[:-1] if name in words), None)
    at = at if key is None else find_column(header, key, "'key'")
    keys = None if at is None else read_keys(id_table({names[at]: arrays[names[at]]}), 0)
    fields, left_out = {}, []
    for column in range(len(names)) if columns is None else [find_column(header, column) for column in columns]:
        name = names[column]
        if column == at:
            continue
        if arrays[name].ndim and (values := storable(arrays[name], quote(name))) is not None:
            fields[name] = values
        else:
            left_out.append(name)
    if not fields or (columns is not None and left_out):
        raise InvalidArgument(f"no field can be made of {quote(left_out or names)}; a field needs rows of numbers")
    lengths = {name: len(arrays[name]) for name in names if name in fields or (at is not None and name == names[at])}
    if len(set(lengths.values())) > 1:
        raise InvalidArgument(f"the arrays have {quote(lengths)} rows; choose those of the nodes with 'columns'")
    notes = [
        format,
        "rows are in node order"
        if at is None or keys is None
        else f"keyed by {quote(names[at])}; {describe_keys(keys)}",
        f"fields: {', '.join(map(describe, fields, fields.values()))}",
        listed("left out as not numeric", left_out),
    ]
    return NodeTable(keys, fields, summarise(notes))
