"""Cells in columns, and the patterns that say what a cell holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fanin.errors import InvalidArgument, quote

MAX_COLUMNS = 4096
# Each pattern is valid for both `re` and Arrow.
INTEGER = r"[+-]?\d+"
NUMBER = r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?"
# A number in any locale's spelling, such as 1.234,5.
NUMERAL = "[+\u2212-]?[.,]?\\d[\\d.,' \u00a0\u202f\u2019]*([eE][+-]?\\d+)?"
BOOLEAN = r"(?i:true|false)"
MISSING = r"(?i:|na|n/a|nan|null|none|nil|<na>|\\n|-+|\?|\.|#n/a|#[a-z/0]+[!?])"


@dataclass(frozen=True)
class Table:
    columns: list[pa.Array]  # Trimmed strings, never null; or, if `typed`, what the file has.
    names: list[str] | None  # The header.
    lines: np.ndarray  # Each row's line in the file, from 1.
    delimiter: str = ""
    notes: list[str] = field(default_factory=list)  # How the file was read, for the summary.
    doubtful_comment: tuple[int, str] | None = None  # The line and text of a comment that has the shape of a row.
    typed: bool = False  # From a binary format, which has rows in place of lines.
    counting: str = "line"  # What `lines` counts in text whose parser does not give lines.
    files: np.ndarray | None = None  # Each row's file, if there are several.

    @classmethod
    def of_names(cls, names: list[str]) -> "Table":
        """A header alone, so that named arrays are chosen as columns are."""
        return cls([pa.nulls(0)] * len(names), names, np.zeros(0))

    def take(self, rows: np.ndarray) -> "Table":
        files = None if self.files is None else self.files[rows]
        return replace(self, columns=[cells.take(rows) for cells in self.columns], lines=self.lines[rows], files=files)

    def select(self, columns: Sequence[int]) -> "Table":
        names = self.names and [self.names[at] for at in columns]
        return replace(self, columns=[self.columns[at] for at in columns], names=names)

    def label(self, column: int) -> str:
        return quote(self.names[column]) if self.names and self.names[column] else f"column {column}"

    def error(self, row: int, column: int, problem: str) -> InvalidArgument:
        value = quote(self.columns[column][row].as_py())
        file = "" if self.files is None else f"in {quote(self.files[row])}, "
        place = f"{file}{'row' if self.typed else self.counting} {self.lines[row]}"
        return InvalidArgument(f"{place}: {self.label(column)} is {value}, {problem}")

    def refuse(self, bad: np.ndarray, column: int, problem: str) -> None:
        """Raise for the first row that is `bad`, if any is."""
        if bad.any():
            raise self.error(int(bad.argmax()), column, problem)


def to_numpy(array: pa.Array) -> np.ndarray:
    return np.require(array.to_numpy(zero_copy_only=False), requirements="W")


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def chain(arrays: Sequence[pa.Array]) -> pa.ChunkedArray:
    """Arrays end to end, with nothing copied unless their types differ or 32-bit offsets could overflow."""
    if any(map(is_text, arrays)) and (len({x.type for x in arrays}) > 1 or sum(x.nbytes for x in arrays) >= 2**30):
        arrays = [x.cast(pa.large_string()) for x in arrays]
    return pa.chunked_array(arrays)


def text_array(cells: list[str]) -> pa.Array:
    return pa.array(cells, pa.large_string())


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """Which cells match `pattern` from end to end."""
    return to_numpy(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def to_int64(cells: pa.Array) -> np.ndarray | None:
    """The cells as integers, or None if one is anything else or does not fit."""
    # Arrow's cast alone would accept 0x1f and refuse +1.
    if not to_numpy(pc.ascii_is_decimal(cells)).all():
        if not matches(cells[:100], INTEGER).all() or not matches(cells, INTEGER).all():
            return None
        cells = pc.ascii_ltrim(cells, "+")
    try:
        return to_numpy(cells.cast(pa.int64()))
    except pa.ArrowInvalid:
        return None
