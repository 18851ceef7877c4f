"""Turn the further columns into edge fields."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fanin.errors import quote
from fanin.readers.table import INTEGER, MISSING, NUMBER, NUMERAL, Table, matches, to_int64, to_numpy

_FLOAT = f"{NUMBER}|[+-]?(?i:inf|infinity|nan)"
_DECIMAL_COMMA = r"[+-]?\d*,\d+([eE][+-]?\d+)?"
_FIX = "write numbers as 1234.5"


def read_fields(table: Table, ends: tuple[int, int]) -> tuple[dict[str, np.ndarray], list[str]]:
    """The numeric columns other than `ends` by name, and notes on them and on the rest."""
    fields: dict[str, np.ndarray] = {}
    kept, left_out = [], []
    for column, cells in enumerate(table.columns):
        if column in ends or not (to_numpy(pc.binary_length(cells)).any() or (table.names and table.names[column])):
            continue
        values = _numbers(table, column)
        if values is None:
            left_out.append(table.label(column))
            continue
        name = table.names[column] if table.names else "weight"
        if not name or name in fields:
            name = f"column{column}"
        while name in fields:
            name += "_"
        fields[name] = values
        gaps = np.isnan(values).sum()
        kept.append(f"{quote(name)} ({values.dtype}{f', {gaps} missing as NaN' if gaps else ''})")
    notes = {"fields": kept, "left out as not numeric": left_out}
    return fields, [f"{label}: {', '.join(items)}" for label, items in notes.items() if items]


def _numbers(table: Table, column: int) -> np.ndarray | None:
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
        if (comma := matches(cells, _DECIMAL_COMMA)).any():
            _refuse_grouping(table, column, comma, ",")
            if matches(cells, r".*\..*").any():
                table.refuse(comma, column, f"though the column also has decimal points; {_FIX}")
            cells = pc.replace_substring(cells, ",", ".")
        table.refuse(~matches(cells, _FLOAT), column, f"in a column of numbers; {_FIX}, or leave it empty")
    if table.delimiter == ";":
        # Semicolons come from places where a point groups thousands.
        _refuse_grouping(table, column, matches(table.columns[column], r".*\..*"), r"\.")
    values = to_numpy(cells.cast(pa.float64()))
    if (large := abs(values) >= 2**53).any():
        lost = (large & matches(cells, INTEGER)) | (np.isinf(values) & matches(cells, NUMBER))
        table.refuse(lost, column, "which would lose digits: the column fits neither int64 nor float64; rescale it")
    return values


def _refuse_grouping(table: Table, column: int, marked: np.ndarray, mark: str) -> None:
    """Refuse cells such as 1,234, unless another such as 0,5 shows that the mark is decimal."""
    if matches(table.columns[column].filter(marked), rf"[+-]?[1-9]\d{{0,2}}{mark}\d{{3}}").all():
        problem = "which may be thousands or a decimal; remove the mark, or add a fourth decimal place"
        table.refuse(marked, column, problem)
