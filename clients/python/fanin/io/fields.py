"""Turn the further columns into fields."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fanin.errors import InvalidArgument, quote
from fanin.io.meanings import Meanings, coding_of
from fanin.io.names import PANDAS_INDEX
from fanin.io.table import BOOLEAN, INTEGER, MISSING, NUMBER, NUMERAL, Table, matches, to_int64, to_numpy
from fanin.io.typed_fields import typed_values
from fanin.protocol.commands import Coding

_FLOAT = f"{NUMBER}|[+-]?(?i:inf|infinity|nan)"
_DECIMAL_COMMA = r"[+-]?\d*,\d+([eE][+-]?\d+)?"
_CODE = r"[A-Za-z\d][A-Za-z\d /_-]{3,}"  # anything shorter, such as 3x, is more likely a slip
_FIX = "write numbers as 1234.5"


def read_fields(
    table: Table, used: Collection[int], *, unnamed: str = "weight", meanings: Meanings | None = None
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The columns other than `used` by name, and notes on them and on those that cannot be fields.

    Without a header, the first field is called `unnamed`.
    """
    fields: dict[str, np.ndarray] = {}
    kept, left_out = [], []
    if meanings and (unknown := [name for name in meanings.named if name not in (table.names or ())]):
        raise InvalidArgument(f"'categories' names {quote(unknown[0])}, but the columns are {quote(table.names)}")
    for column, cells in enumerate(table.columns):
        if column in used or not (table.typed or (table.names and table.names[column]) or is_filled(cells)):
            continue
        found: tuple[np.ndarray, Coding | None] | None = meanings.before_numbers(table, column) if meanings else None
        if not found:
            values, why = _numbers(table, column, bool(meanings and meanings.allows_mixed))
            if values is not None:
                found = values, coding_of(cells.type)
            elif meanings:
                found = meanings.after_numbers(table, column)
        if not found:
            why = f" (it has {quote(meanings.misfits[column][1])})" if meanings and column in meanings.misfits else why
            left_out.append(table.label(column) + why)
            continue
        values, coding = found
        name = table.names[column] if table.names else unnamed
        name = " ".join(name.split())  # A spreadsheet's header may wrap.
        if not name or name in fields:
            name = f"column{column}"
        while name in fields:
            name += "_"
        fields[name] = values
        unit = getattr(cells.type, "unit", "days" if pa.types.is_date32(cells.type) else "")
        if meanings and coding:
            meanings.codings[name] = coding
            unit = unit or coding.unit or f"{len(coding.categories or ()):,} categories"
        kept.append(describe(name, values, unit))
    notes = {"fields": kept, "left out as not numeric": left_out}
    return fields, [f"{label}: {', '.join(items)}" for label, items in notes.items() if items]


def _numbers(table: Table, column: int, allows_mixed: bool) -> tuple[np.ndarray | None, str]:
    """Or None, and perhaps a word on why."""
    try:
        return typed_values(table, column) if table.typed else _text_values(table, column), ""
    except InvalidArgument:
        # A postcode among numbers shows that all are codes. A bare word is more likely a mistake.
        cells = table.columns[column]
        if table.typed:
            raise
        code = matches(cells, _CODE) & ~matches(cells, f"{NUMERAL}|[^0-9]*")
        if allows_mixed:
            code |= ~matches(cells, f"{NUMERAL}|{_FLOAT}|{MISSING}|{BOOLEAN}")
        if not code.any():
            raise
        return None, f" (it has {quote(cells[int(code.argmax())].as_py())})"


def describe(name: str, values: np.ndarray, unit: str = "") -> str:
    facts = [str(values.dtype)]
    if unit:
        facts.append(f"in {unit}")
    if values.ndim > 1:
        facts.append(f"{' x '.join(map(str, values.shape[1:]))} wide")
    if gaps := np.isnan(values).sum():
        facts.append(f"{gaps} missing as NaN")
    return f"{quote(name)} ({', '.join(facts)})"


def describe_all(fields: Mapping[str, np.ndarray], label: str = "fields") -> str:
    return f"{label}: {', '.join(map(describe, fields, fields.values()))}" if fields else ""


def pandas_index(table: Table) -> set[int]:
    """The column of row labels that pandas adds, if there is one. It is no field."""
    return {column for column, name in enumerate(table.names or ()) if name == PANDAS_INDEX}


def is_filled(cells: pa.Array) -> bool:
    return bool(to_numpy(pc.binary_length(cells)).any())


def _text_values(table: Table, column: int) -> np.ndarray | None:
    return next((x for read in (read_numbers, _booleans, _lists) if (x := read(table, column)) is not None), None)


def _booleans(table: Table, column: int) -> np.ndarray | None:
    cells = table.columns[column]
    if not (boolean := matches(cells, BOOLEAN)).any():
        return None
    missing = matches(cells, MISSING)
    if 2 * boolean.sum() <= (~missing).sum():
        return None
    table.refuse(~(boolean | missing), column, "in a column of booleans; write true or false, or leave it empty")
    values = matches(cells, "(?i:true)")
    return np.where(missing, np.nan, values) if missing.any() else values


def _lists(table: Table, column: int) -> np.ndarray | None:
    """Cells such as [1, 2.5], all of one length, as rows."""
    cells = table.columns[column]
    if not len(cells) or not matches(cells, rf"\[ *({_FLOAT}|null)( *, *({_FLOAT}|null))* *\]").all():
        return None
    lists = pc.split_pattern(pc.utf8_trim(cells, "[]"), ",")
    lengths = to_numpy(pc.list_value_length(lists))
    if (lengths != lengths[0]).any():
        return None
    items = Table([pc.utf8_trim_whitespace(lists.flatten())], None, np.repeat(table.lines, lengths))
    values = read_numbers(items, 0)
    return None if values is None else values.reshape(len(cells), -1)


def read_numbers(table: Table, column: int) -> np.ndarray | None:
    """A column as int64 or float64, or None if it is text."""
    cells = pc.replace_substring(table.columns[column], "\u2212", "-")
    if (integers := to_int64(cells)) is not None:
        return integers
    number = matches(cells, _FLOAT)
    if not number.all():
        missing = matches(cells, MISSING)
        numeral = (number | matches(cells, NUMERAL)) & ~matches(cells, r"\d+(\.\d+){3}|\d\d?\.\d\d?\.[\d. ]+")
        if 2 * (numeral & ~missing).sum() < max((~missing).sum(), 1):
            return None
        cells = pc.if_else(missing, "nan", cells)
        comma = matches(cells, _DECIMAL_COMMA)
        table.refuse(~(number | missing | comma), column, f"in a column of numbers; {_FIX}, or leave it empty")
        if comma.any():
            if (point := matches(cells, r".*\..*")).any():
                rarer = point if point.sum() < comma.sum() else comma
                table.refuse(rarer, column, f"though the column has both decimal points and commas; {_FIX}")
            _refuse_grouping(table, column, comma, ",")
            cells = pc.replace_substring(cells, ",", ".")
    if table.delimiter == ";":
        # Semicolons come from places where a point groups thousands.
        _refuse_grouping(table, column, matches(table.columns[column], r".*\..*"), r"\.")
    values = to_numpy(cells.cast(pa.float64()))
    if (large := abs(values) >= 2**53).any():
        lost = (large & matches(cells, INTEGER)) | (np.isinf(values) & matches(cells, NUMBER))
        table.refuse(lost, column, "which would lose digits: the column fits neither int64 nor float64; rescale it")
    return values


def require_numbers(table: Table, column: int) -> np.ndarray:
    if (values := read_numbers(table, column)) is None:
        raise table.error(0, column, f"in a column that is mostly not numbers; {_FIX}")
    return values


def _refuse_grouping(table: Table, column: int, marked: np.ndarray, mark: str) -> None:
    """Refuse cells such as 1,234, unless another such as 0,5 shows that the mark is decimal."""
    if matches(table.columns[column].filter(marked), rf"[+-]?[1-9]\d{{0,2}}{mark}\d{{3}}").all():
        problem = "which may be thousands or a decimal; remove the mark, or add a fourth decimal place"
        table.refuse(marked, column, problem)
