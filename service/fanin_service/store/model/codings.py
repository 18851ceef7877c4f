"""Fields of dates and of categories: what a caller may say of one, and what becomes of text that is sent for one."""

import functools
import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, NotFound, quote, require_choice
from fanin.protocol import times
from fanin.protocol.commands import Coding, Frame
from fanin_service.store.model.field import Field
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.key_index import Keys


def coded(field: Field, name: str, coding: Coding) -> Field:
    if coding.unit is not None:
        require_choice("'unit'", coding.unit, times.NANOSECONDS)
    if coding.categories is None:
        return field.coded(coding.unit, None)
    dtype = arrays.dtype_of(field)
    if coding.unit or "int" not in dtype or np.iinfo(dtype).max < len(coding.categories):
        raise InvalidArgument(f"the field {quote(name)} cannot hold codes up to {len(coding.categories):,}, or a unit")
    return field.coded(None, Keys.of(list(coding.categories), "'categories'"))


def holder(graph: StoredGraph, name: str, wanted: Iterable[Frame | None]) -> Frame:
    """Whose field this is. The caller need not say if only one node type or relation has it."""
    named = set(filter(None, wanted))
    frames = [frame for frame, each in graph.fields if each == name and (not named or frame in named)]
    if not frames:
        raise NotFound(f"there is no field {quote(name)}; there are {quote([each for _, each in graph.fields])}")
    if len(frames) > 1:
        raise InvalidArgument(f"{quote(frames)} each have a field {quote(name)}; name one as 'ntype' or 'etype'")
    return frames[0]


def numbers(given: Any, old: Field | None, label: str) -> tuple[arrays.Array, str | None]:
    """Rows for a field, which may come as dates or text, and the unit of those if they begin a new field of dates."""
    if old and old.categories is not None and not isinstance(given, dict):
        return _codes(given, old.categories, label), None
    if not isinstance(given, list | dict):
        return arrays.as_array(given, label), None
    if isinstance(given, list) and not any(each is not None for each in given) and not (old and old.unit):
        return np.full(len(given), np.nan), None  # gaps
    if (old and not old.unit) or (not old and isinstance(given, list)):
        raise InvalidArgument(f"{label} takes numbers, but was given text or dates; see 'categories' and set_time")
    unit = old.unit if old else "ns" if given.get("unit") == "ns" else "us"  # type: ignore[union-attr]
    found = times.instants(given, unit, label)
    if found.dtype.kind == "f" and not (old and old.dtype.is_floating_point):
        raise InvalidArgument(f"{label} holds whole units of {unit!r}, and cannot hold these times; round them to that")
    return found, None if old else unit


def _codes(given: Any, categories: Keys, label: str) -> np.ndarray:
    """A number is a category where those are all numerals, and otherwise a code."""
    cells = given if isinstance(given, list) else arrays.to_numpy(arrays.as_array(given, label)).ravel().tolist()

    def code(cell: Any) -> int:
        if cell is None or cell != cell:
            return 0
        if not isinstance(cell, str) and not (isinstance(cell, int | float) and cell % 1 == 0):
            raise InvalidArgument(f"{label} has {quote(cell)}; pass the categories' text, or whole numbers")
        if isinstance(cell, str) or categories.are_numerals:
            return int(categories.find([cell if isinstance(cell, str) else str(int(cell))])[0]) + 1
        if not 0 <= cell <= len(categories):
            raise InvalidArgument(f"{label} has {cell}, but its codes are 0 to {len(categories)}; pass the text")
        return int(cell)

    return np.fromiter(map(functools.cache(code), map(_hashable, cells)), np.int64, len(cells))


def _hashable(cell: Any) -> Any:
    return cell if isinstance(cell, Hashable) else tuple(map(repr, cell))


def check_times(graph: StoredGraph) -> None:
    """That its time fields are all in one unit."""
    units = {field.unit for (_, name), field in graph.fields.items() if name == graph.time} - {None}
    if len(units) > 1:
        raise InvalidArgument(
            f"the fields {quote(graph.time)} are in the units {quote(sorted(map(str, units)))}; use one"
        )


def require_times(rows: arrays.Array, name: str, members: str) -> None:
    label = f"the {members}' time {quote(name)}"
    if math.prod(rows.shape[1:]) != 1 or arrays.dtype_of(rows) in ("bool", "uint64"):
        raise InvalidArgument(f"{label} is {arrays.row_type(rows)}; a time is one int64 or float64")
    times.require_present(arrays.to_numpy(rows).reshape(-1), label)
