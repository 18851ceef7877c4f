"""Ids from columns that are known to hold them, so that no cell is second-guessed."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fanin.errors import InvalidArgument
from fanin.readers.ids import whole_numbers
from fanin.readers.options import NodeCounts
from fanin.readers.table import MISSING, NUMERAL, Table, is_text, matches, to_int64, to_numpy

Keys = np.ndarray | list[str]

_MISSING = "so an id is missing; fill it in or remove the row"


def id_column(table: Table, column: int) -> pa.Array:
    """A column as int64 or text, with no gaps."""
    cells = table.columns[column]
    if not (is_text(cells) or pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        raise InvalidArgument(f"{table.label(column)} holds {cells.type}, not ids; choose a column of integers or text")
    table.refuse(to_numpy(cells.is_null()), column, _MISSING)
    if is_text(cells):
        table.refuse(to_numpy(pc.binary_length(cells)) == 0, column, _MISSING)
        table.refuse(to_numpy(pc.match_substring(cells, "\ufffd")), column, "which is not UTF-8; save it as UTF-8")
        return cells
    values = to_numpy(cells)
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            exact = (values == np.floor(values)) & (abs(values) < 2 ** (np.finfo(values.dtype).nmant + 1))
        table.refuse(~exact, column, "not an exact integer; save ids as integers or text")
    elif len(values) and values.max() >= 2**63:
        return cells.cast(pa.large_string())
    return pa.array(values.astype(np.int64, copy=False))


def written_ids(table: Table, column: int) -> pa.Array:
    """Like `id_column`, allowing for what a spreadsheet does to text: 7.0 for 7, and NULL for a gap."""
    ids = id_column(table, column)
    if table.typed or to_int64(ids) is not None:
        return ids
    if to_int64(whole := whole_numbers(ids)) is not None:
        return whole
    # 'NA' is a country, but not in a column of numbers.
    if 2 * matches(ids, NUMERAL).sum() >= len(ids):
        table.refuse(matches(ids, MISSING), column, _MISSING)
    return ids


def plain_integers(ids: pa.Array) -> np.ndarray | None:
    """The ids as int64, if that loses nothing of their spelling."""
    if not is_text(ids):
        return to_numpy(ids)
    return to_int64(ids) if matches(ids, r"0|-?[1-9]\d*").all() else None


def number_keys(columns: Sequence[pa.Array]) -> tuple[list[np.ndarray], Keys]:
    """Each id's rank, by column, and the sorted ids."""
    if any(map(is_text, columns)):
        columns = [ids.cast(pa.large_string()) for ids in columns]
    encoded = pa.concat_arrays(columns).dictionary_encode()
    distinct = encoded.dictionary
    if (integers := plain_integers(distinct)) is not None:
        distinct = pa.array(integers)
    order = to_numpy(pc.sort_indices(distinct))
    rank = np.empty(len(order), np.int64)
    rank[order] = np.arange(len(order))
    keys = distinct.take(order)
    ranks = np.split(rank[to_numpy(encoded.indices)], np.cumsum([len(ids) for ids in columns])[:-1])
    return ranks, keys.to_pylist() if is_text(keys) else to_numpy(keys)


def describe_keys(keys: Keys | None) -> str:
    return f"ids are {'positions' if keys is None else 'text keys' if isinstance(keys, list) else 'integer keys'}"


def integers_of(table: Table, column: int) -> np.ndarray:
    cells = id_column(table, column)
    values = to_int64(cells) if is_text(cells) else to_numpy(cells)
    if values is None:
        bad = ~matches(cells.cast(pa.large_string()), r"[+-]?\d{1,18}")
        raise table.error(int(bad.argmax()), column, "not an integer of up to 18 digits; correct it")
    return values


def positions_of(table: Table, ends: Sequence[int], num_nodes: NodeCounts, first: int = 0) -> list[np.ndarray]:
    """Two columns of ids that count from `first`, as positions from 0."""
    counts = num_nodes if isinstance(num_nodes, tuple) else (num_nodes, num_nodes)
    columns = []
    for column, count in zip(ends, counts, strict=True):
        ids = integers_of(table, column)
        problem = f"but there are {count:,} nodes, numbered from {first}; correct the id or the count"
        table.refuse((ids < first) | (ids - first >= count), column, problem)
        columns.append(ids - first)
    return columns


def refuse_repeats(table: Table, column: int, ids: pa.Array) -> None:
    codes = to_numpy(ids.dictionary_encode().indices)
    # Codes are given in order of appearance, so the first repeat is the first that falls behind.
    table.refuse(codes != np.arange(len(codes)), column, "which an earlier row has too; keep one row for each node")
