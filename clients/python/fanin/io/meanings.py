"""Columns of dates and of categories, whose fields must remember what their numbers stand for."""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fanin.errors import InvalidArgument, quote
from fanin.io.dates import read_dates
from fanin.io.table import Table, is_text, matches, to_numpy
from fanin.protocol import times
from fanin.protocol.commands import Coding, Frame

_GAP = r"|\\N|NULL|null"  # of a category in text. NA and None can be names


@dataclass
class Meanings:
    """What the caller says of one table's columns, and the `codings` that are then found, by field."""

    categories: Any = None  # the columns' names, or True for all that hold text
    day_first: bool | None = None
    allows_mixed: bool = False  # whether words among numbers make a column text, as in a database, and no mistake
    codings: dict[str, Coding] = field(default_factory=dict)
    misfits: dict[int, tuple[int, str]] = field(default_factory=dict)  # the first row and cell among dates that is none

    def __post_init__(self) -> None:
        is_list = isinstance(self.categories, list | tuple) and all(isinstance(name, str) for name in self.categories)
        if not (is_list or isinstance(self.categories, bool | None)):
            raise InvalidArgument(f"'categories' is {quote(self.categories)}; pass a list of columns' names, or True")
        if not isinstance(self.day_first, bool | None):
            raise InvalidArgument(f"'day_first' is {quote(self.day_first)}; pass True or False")

    @property
    def named(self) -> list[str]:
        return [] if isinstance(self.categories, bool | None) else list(self.categories)

    def before_numbers(self, table: Table, column: int) -> tuple[np.ndarray, Coding] | None:
        """A column that is named as categories, or that holds dates as text."""
        if table.names and table.names[column] in self.named:
            return _categories(table, column)
        dates = read_dates(table, column, self.day_first) if is_text(table.columns[column]) else None
        if isinstance(dates, int):
            self.misfits[column] = dates, table.columns[column][dates].as_py()
        return (dates[0], Coding(dates[1])) if isinstance(dates, tuple) else None

    def after_numbers(self, table: Table, column: int) -> tuple[np.ndarray, Coding] | None:
        """A column that has turned out to hold none."""
        return _categories(table, column) if self.categories is True and is_text(table.columns[column]) else None


def coding_of(kind: pa.DataType) -> Coding | None:
    """Of a binary table's column."""
    if pa.types.is_timestamp(kind):
        return Coding(kind.unit)
    return Coding("D" if pa.types.is_date32(kind) else "ms") if pa.types.is_date(kind) else None


def in_one_unit(fields: Mapping[Frame, MutableMapping[str, Any]], codings: dict[tuple[Frame, str], Coding]) -> None:
    """Dates of one name take the finest of their units, so that they can be the graph's time."""
    units = {key: coding.unit for key, coding in codings.items() if coding.unit}
    for (frame, name), unit in units.items():
        finest = min((each for key, each in units.items() if key[1] == name), key=times.NANOSECONDS.__getitem__)
        if finest != unit:
            fields[frame][name], codings[frame, name] = (
                times.converted(fields[frame][name], unit, finest),
                Coding(finest),
            )


def _categories(table: Table, column: int) -> tuple[np.ndarray, Coding]:
    cells = table.columns[column]
    if pa.types.is_floating(cells.type) and pc.all(pc.equal(pc.floor(cells), cells)).as_py() is not False:
        cells = cells.cast(pa.int64(), safe=False)  # pandas holds integers with a gap as floats
    if not (is_text(cells) or pa.types.is_integer(cells.type) or pa.types.is_null(cells.type)):
        raise InvalidArgument(f"{table.label(column)} holds {cells.type}; categories are text or integers")
    cells = cells.cast(pa.large_string())
    given = cells.filter(~matches(cells.fill_null(""), "" if table.typed else _GAP))
    known = given.unique().sort()
    codes = to_numpy(pc.index_in(cells, known).fill_null(-1)).astype(np.int64) + 1
    return codes, Coding(categories=known.to_pylist())
