"""Times and durations as callers give them, turned into the numbers that a time field holds."""

import datetime
import math
import numbers
import re
from fractions import Fraction
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote

NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # in each unit of a time field
MISSING = -(2**63)  # as NumPy and pandas store one

_SPANS = {"w": 7 * NANOSECONDS["D"], "d": NANOSECONDS["D"], "h": 3600 * 10**9, "min": 60 * 10**9, "m": 60 * 10**9}
_SPANS |= NANOSECONDS
_SPAN = rf"(\d{{1,20}}(?:\.\d{{1,20}})?) *({'|'.join(sorted(_SPANS, key=len, reverse=True))}) *"
_ISO = re.compile(r"(\d{4}-\d\d-\d\d(?:[T ][\d:.]{2,18})?) ?(?:Z|([+-])([01]\d|2[0-3]):?([0-5]\d)?)?")
_NO_UNIT = "but the time field holds plain numbers; pass a number, or name their unit, as in set_time(name, unit='s')"


def are_dates(given: Any) -> bool:
    first = given[0] if isinstance(given, list | tuple) and given else given
    if isinstance(given, np.ndarray) and given.dtype == object and given.size:
        first = given.flat[0]
    return isinstance(first, datetime.date) or getattr(getattr(first, "dtype", None), "kind", "") == "M"


def portable(given: Any, label: str) -> Any:
    """Times as any transport can carry them: an array of numbers, or dates as `counts` of a `unit`."""
    if arrays.is_torch(given):
        return arrays.to_numpy(given)
    if isinstance(given, dict):
        return given
    try:
        found = np.asarray(getattr(given, "values", given))  # pandas gives UTC in that way
    except (ValueError, TypeError):
        raise InvalidArgument(f"{label} is {quote(given)}; pass one time, or a list of them") from None
    if found.dtype.kind in "iuf":
        return found
    if found.dtype.kind != "M":
        found = np.array([_date(each, label) for each in found.ravel().tolist()], "M").reshape(found.shape)
    unit = np.datetime_data(found.dtype)[0]
    unit = unit if unit in NANOSECONDS else "ns" if unit in ("ps", "fs", "as") else "s"
    return {"unit": unit, "counts": found.astype(f"M8[{unit}]").astype(np.int64)}


def instants(given: Any, unit: str | None, label: str) -> np.ndarray:
    """As int64 where they are whole numbers of the `unit`, and else as float64. None may be missing."""
    found = portable(given, label)
    if not isinstance(found, dict):
        is_large = found.dtype == np.uint64 and found.size and found.max() >= 2**63
        return require_present(found.astype("f8" if found.dtype.kind == "f" or is_large else "i8", copy=False), label)
    counts = found.get("counts")
    if str(found.get("unit")) not in NANOSECONDS or not isinstance(counts, np.ndarray) or counts.dtype != np.int64:
        raise InvalidArgument(f"{label} is {quote(given)}; pass numbers or ISO 8601 times")
    require_present(counts, label)
    if unit is None:
        raise InvalidArgument(f"{label} is a date, {_NO_UNIT}")
    return converted(counts, found["unit"], unit)


def converted(counts: np.ndarray, unit: str, wanted: str) -> np.ndarray:
    """In another unit: as int64 if that holds them exactly, and else as float64."""
    ratio = Fraction(NANOSECONDS[unit], NANOSECONDS[wanted])
    whole, rest = np.divmod(counts, ratio.denominator)
    if counts.dtype.kind == "f" or rest.any() or int(np.abs(whole).max(initial=0)) * ratio.numerator >= 2**63:
        return np.asarray((whole + rest / ratio.denominator) * float(ratio.numerator))
    return np.asarray(whole * ratio.numerator)


def require_present(times: np.ndarray, label: str) -> np.ndarray:
    gaps = np.isnan(times) if times.dtype.kind == "f" else times == MISSING
    if gaps.any():
        place = f"[{gaps.argmax()}]" if times.ndim else ""
        raise InvalidArgument(f"{label}{place} is NaN or missing, but a time is needed there")
    return times


def portable_duration(given: Any) -> Any:
    """A number, or text such as "24h"."""
    if isinstance(given, datetime.timedelta | np.timedelta64):
        if type(given) is datetime.timedelta:
            return f"{given // datetime.timedelta(microseconds=1)}us"
        exact = np.timedelta64(getattr(given, "asm8", given))  # pandas keeps its nanoseconds there
        unit = np.datetime_data(exact.dtype)[0]
        unit = unit if unit in ("ms", "us", "ns") else "s"
        return f"{exact.astype(f'm8[{unit}]').astype(np.int64)}{unit}"
    given = given.item() if getattr(given, "ndim", None) == 0 else given
    if isinstance(given, str | None):
        return given
    if isinstance(given, bool) or not isinstance(given, numbers.Real) or not float(given) >= 0:
        raise InvalidArgument(f"'window' is {quote(given)}; pass a number of 0 or more, or a duration such as '24h'")
    return None if given == math.inf else given


def duration(given: Any, unit: str | None) -> int | float | None:
    """In the `unit`, and as an int if it is a whole one. None for no limit."""
    if isinstance(given := portable_duration(given), str):
        if not re.fullmatch(f" *(?:{_SPAN}){{1,8}}", given):
            raise InvalidArgument(f"'window' is {quote(given)}; write a duration as in '90s', '15min', '24h' or '7d'")
        if unit is None:
            raise InvalidArgument(f"'window' is {quote(given)}, {_NO_UNIT}")
        given = sum(Fraction(count) * _SPANS[name] for count, name in re.findall(_SPAN, given)) / NANOSECONDS[unit]
    return None if given is None else int(given) if given == int(given) and given < 2**63 else float(given)


def _date(given: Any, label: str) -> np.datetime64:
    """A time with no zone is taken to be in UTC."""
    if given is None or given != given:
        return np.datetime64("NaT", "D")
    text = given.isoformat() if isinstance(given, datetime.date) else given
    try:
        if isinstance(given, np.datetime64):
            return given
        if isinstance(text, str) and (parts := _ISO.fullmatch(text.strip())):
            ahead = int(f"{parts[2]}1") * (60 * int(parts[3]) + int(parts[4] or 0)) if parts[2] else 0
            return np.datetime64(parts[1].replace(" ", "T")) - np.timedelta64(ahead, "m")
    except ValueError:
        pass
    raise InvalidArgument(f"{label} has {quote(given)}; pass numbers, datetimes or text like '2024-03-01T12:00:00Z'")
