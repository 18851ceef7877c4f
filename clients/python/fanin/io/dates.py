"""Dates that are written as text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fanin.io.table import MISSING, Table, matches, to_numpy
from fanin.protocol.times import NANOSECONDS

_CLOCK = (
    r"(?:[T, ]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<half>(?i:[ap]m))? ?(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<hours_ahead>\d\d):?(?P<minutes_ahead>\d\d)?)?)?"
)
_SPELLINGS = [
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<first>\d\d?)[-/.](?P<next>\d\d?)[-/.](?P<year>\d{4})",
    r"(?P<first>\d\d?)/(?P<next>\d\d?)/(?P<short_year>\d\d)",
    r"(?P<day>\d\d?)[ -](?P<name>[A-Za-z]{3,9})[.,]?[ -](?P<year>\d{4})",
    r"(?P<day>\d\d?)-(?P<name>[A-Za-z]{3})-(?P<short_year>\d\d)",
    r"(?P<name>[A-Za-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
]
_MONTHS = "january february march april may june july august september october november december"
_FIRST_SHORT_YEAR = 69  # as POSIX has it, an earlier one is in the 2000s


def read_dates(table: Table, column: int, day_first: bool | None) -> tuple[np.ndarray, str] | int | None:
    """The times since 1970 began, which a gap makes float64, and their unit.

    Or the first row that is no date, in a column that begins like dates; or None for any other column.
    """
    cells = table.columns[column].fill_null("")
    given = ~matches(cells, MISSING) if _spelling(cells[:1000]) or matches(cells[:1000], MISSING).all() else None
    if given is None or not (spelling := _spelling(cells.filter(given)[:1])):
        return None
    coded = pc.utf8_trim_whitespace(cells.filter(given)).dictionary_encode()
    parts = pc.extract_regex(coded.dictionary, spelling)
    is_ambiguous, codes, rows = "first" in parts.type.names, to_numpy(coded.indices), np.flatnonzero(given)
    if parts.null_count:
        return int(rows[to_numpy(parts.is_null())[codes].argmax()])
    orders = [day_first] if day_first is not None or not is_ambiguous else [True, False]
    readings = [_seconds(parts, bool(order)) for order in orders]
    valid = [seconds for seconds, is_valid in readings if is_valid.all()]
    if not valid and is_ambiguous and day_first is not None:
        row = rows[(~readings[0][1])[codes].argmax()]
        raise table.error(int(row), column, f"which is no date with day_first={day_first}; correct it, or that option")
    if len(valid) > 1 and (differs := valid[0] != valid[1]).any():
        advice = "which could have its day or its month first; pass day_first=True or day_first=False"
        raise table.error(int(rows[differs[codes].argmax()]), column, advice)
    if not valid:
        return int(rows[(~readings[0][1])[codes].argmax()])
    if is_ambiguous and day_first is None and "short_year" in parts.type.names:
        advice = "whose day, month and year could be in any order; pass day_first=True or day_first=False"
        raise table.error(int(rows[0]), column, advice)
    nanoseconds = _numbers(pc.utf8_rpad(parts.field("fraction"), 9, "0"))
    unit = next(name for name in ("s", "us", "ns") if not (nanoseconds % NANOSECONDS[name]).any())
    unit = "us" if unit == "ns" and np.abs(valid[0]).max() >= 2**63 // 10**9 else unit
    values = (valid[0] * (10**9 // NANOSECONDS[unit]) + nanoseconds // NANOSECONDS[unit])[codes]
    if given.all():
        return values, unit
    gapped = np.full(len(given), np.nan)
    gapped[given] = values
    return gapped, unit


def _spelling(cells: pa.Array) -> str | None:
    patterns = (f"^{spelling}{_CLOCK}$" for spelling in _SPELLINGS)
    return next(
        (each for each in patterns if to_numpy(pc.match_substring_regex(pc.utf8_trim_whitespace(cells), each)).any()),
        None,
    )


def _numbers(text: pa.Array) -> np.ndarray:
    return to_numpy(pc.utf8_lpad(text, 1, "0").cast(pa.int64()))


def _seconds(parts: pa.StructArray, day_first: bool) -> tuple[np.ndarray, np.ndarray]:
    """In UTC, and which of them are real times."""

    def number(name: str) -> np.ndarray:
        return _numbers(parts.field(name))

    names = parts.type.names
    year = (
        number("year")
        if "year" in names
        else (number("short_year") - _FIRST_SHORT_YEAR) % 100 + 1900 + _FIRST_SHORT_YEAR
    )
    if "first" in names:
        day, month = (number(name) for name in (("first", "next") if day_first else ("next", "first")))
    elif "name" in names:
        spelled = pa.array([*_MONTHS.split(), *(name[:3] for name in _MONTHS.split())], parts.field("name").type)
        found = to_numpy(pc.index_in(pc.utf8_lower(parts.field("name")), spelled).fill_null(-1))
        day, month = number("day"), np.where(found < 0, 0, found % 12 + 1)
    else:
        day, month = number("day"), number("month")
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    date = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    hour, minute, second, half = (
        *map(number, ("hour", "minute", "second")),
        to_numpy(pc.utf8_lower(parts.field("half"))),
    )
    is_valid = (date.astype("M8[M]") == months) & (month >= 1) & (month <= 12) & (minute < 60) & (second < 61)
    is_valid &= hour < np.where(half == "", 24, 13)
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    ahead = (60 * number("hours_ahead") + number("minutes_ahead")) * np.where(
        to_numpy(parts.field("sign")) == "-", -1, 1
    )
    return date.astype(np.int64) * 86_400 + (hour * 60 + minute - ahead) * 60 + second, is_valid
