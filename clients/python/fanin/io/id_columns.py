"""Ids from columns that are known to hold them, so that no cell is second-guessed."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fanin.errors import InvalidArgument
from fanin.io.options import NodeCounts
from fanin.io.table import MISSING, NUMERAL, Table, chain, is_text, matches, to_int64, to_numpy

Keys = np.ndarray | list[str]

NO_ID = "so an id is missing; fill it in or remove the row"
# Integers that were saved as floats, or as R writes 100000. Not 1.000, which may be a thousand, or 1.23457E+11,
# which lost digits.
_WHOLE = r"[+-]?(\d+\.(0|00|0{4,})|\d\.\d{15,}[eE][+-]?\d+|\d(\.\d{1,4})?e\+\d\d)"


def id_column(table: Table, column: int) -> pa.Array:
    """A column as int64 or text, with no gaps."""
    cells = table.columns[column]
    if not (is_text(cells) or pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        raise InvalidArgument(f"{table.label(column)} holds {cells.type}, not ids; choose a column of integers or text")
    table.refuse(to_numpy(cells.is_null()), column, NO_ID)
    if is_text(cells):
        table.refuse(to_numpy(pc.binary_length(cells)) == 0, column, NO_ID)
        return cells
    values = to_numpy(cells)
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            exact = (values == np.floor(values)) & (abs(values) < 2 ** (np.finfo(values.dtype).nmant + 1))
        table.refuse(~exact, column, "not an exact integer; save ids as integers or text")
    elif len(values) and values.max() >= 2**63:
        return cells.cast(pa.large_string())
    return pa.array(values.astype(np.int64, copy=False))


def whole_numbers(values: pa.Array) -> pa.Array:
    """The values, with 7.0 spelled 7."""
    if not (whole := matches(values, _WHOLE)).any():
        return values
    floats = to_numpy(pc.if_else(whole, values, "0").cast(pa.float64()))
    whole &= (floats == np.floor(floats)) & (abs(floats) < 2**53)
    digits = pa.array(np.where(whole, floats, 0).astype(np.int64)).cast(values.type)
    return pc.if_else(whole, digits, values)


def written_ids(table: Table, column: int) -> pa.Array:
    """Like `id_column`, allowing for what a spreadsheet does to text: 7.0 for 7, and NULL for a gap."""
    ids = id_column(table, column)
    if table.typed or to_int64(ids) is not None:
        return ids
    if to_int64(whole := whole_numbers(ids)) is not None:
        return whole
    # 'NA' is a country, but not in a column of numbers.
    if 2 * matches(ids, NUMERAL).sum() >= len(ids):
        table.refuse(matches(ids, MISSING), column, NO_ID)
    return ids


def plain_integers(ids: pa.Array) -> np.ndarray | None:
    """The ids as int64, if that loses nothing of their spelling."""
    if not is_text(ids):
        return to_numpy(ids)
    return to_int64(ids) if matches(ids, r"0|-?[1-9]\d*").all() else None


def encode(columns: Sequence[pa.Array]) -> tuple[np.ndarray, pa.Array]:
    """The index of each id among the distinct ones, with the columns end to end; and those."""
    ids = chain(columns)
    chunks = ids.dictionary_encode().chunks or [ids.combine_chunks().dictionary_encode()]
    return np.concatenate([chunk.indices for chunk in chunks], dtype=np.int64), chunks[-1].dictionary


def sort_keys(codes: np.ndarray, distinct: pa.Array) -> Keys:
    """The sorted keys. The `codes` become positions among them in place, since they are as large as the graph."""
    keys = distinct.unique().sort()
    ranks = to_numpy(pc.index_in(distinct, value_set=keys))
    for part in np.array_split(codes.reshape(-1), 1 + codes.size // 2**20):
        part[:] = ranks[part]
    return keys.to_pylist() if is_text(keys) else to_numpy(keys)


def number_keys(columns: Sequence[pa.Array]) -> tuple[list[np.ndarray], Keys]:
    """Each id's rank, by column, and the sorted ids."""
    codes, distinct = encode(columns)
    integers = plain_integers(distinct)
    keys = sort_keys(codes, distinct if integers is None else pa.array(integers))
    return np.split(codes, np.cumsum([len(ids) for ids in columns])[:-1]), keys


def describe_keys(keys: Keys) -> str:
    return f"ids are {'text' if isinstance(keys, list) else 'integer'} keys"


def integers_of(table: Table, column: int, fix: str = "") -> np.ndarray:
    cells = written_ids(table, column)
    values = to_int64(cells) if is_text(cells) else to_numpy(cells)
    if values is None:
        bad = ~matches(whole_numbers(cells), r"[+-]?0*\d{1,18}")
        raise table.error(int(bad.argmax()), column, f"not an integer, or too large; correct it{fix}")
    return values


def positions_of(
    table: Table, ends: Sequence[int], nodes: NodeCounts, first: int = 0, fix: str = ""
) -> list[np.ndarray]:
    """Two columns of ids that count from `first`, as positions from 0."""
    columns = []
    for column, count in zip(ends, nodes if isinstance(nodes, tuple) else (nodes, nodes), strict=True):
        ids = integers_of(table, column, fix)
        problem = f"but there are {count:,} nodes, numbered from {first} and below {count + first}; correct it{fix}"
        table.refuse((ids < first) | (ids > count - 1 + first), column, problem)
        columns.append(ids - first if first else ids)
    return columns


def refuse_repeats(table: Table, column: int, ids: pa.Array) -> None:
    codes = to_numpy(ids.dictionary_encode().indices)
    # Codes are given in order of appearance, so the first repeat is the first that falls behind.
    table.refuse(codes != np.arange(len(codes)), column, "which an earlier row has too; keep one row for each node")
