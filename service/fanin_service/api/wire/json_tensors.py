"""Tensors as JSON. No number changes on the way in without a refusal, beyond a float's rounding."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from fanin import arrays
from fanin.arrays import Array
from fanin.errors import InvalidArgument, quote
from fanin.ir import dtypes
from fanin.ir.checks import MAX_RANK
from fanin.lazy.builder import FieldName
from fanin.protocol import node_keys

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_WHOLE_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24 - 1, "float64": 2**53 - 1}
_PIECE = 2**14  # numbers


def decode_number(raw: Any) -> Any:
    return NON_FINITE.get(raw, raw) if isinstance(raw, str) else raw


def decode_ids(raw: Any, label: str) -> Array:
    return decode(raw, label, "int64")


def decode_nodes(raw: Any, label: str) -> Any:
    """Positions or keys."""
    return node_keys.listed(decode_ids(raw, label) if isinstance(raw, dict) else raw, label)


def decode_fields(raw: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Tensors by name. Untyped numbers take the dtype of the field that they are added to.

    Dates and categories stay as they are, for the engine to turn into that field's numbers.
    """

    def rows_of(name: str, rows: Any) -> Any:
        field = (stored or {}).get(name, {})
        is_text = isinstance(rows, list) and any(isinstance(cell, str | None) for cell in rows)
        if (is_text and field.keys() & {"unit", "categories"}) or (stored is not None and _are_dates(rows)):
            return rows
        return decode(rows, f"the field {quote(name)}", field.get("dtype"))

    return {name: rows_of(name, rows) for name, rows in raw.items()}


def decode_by_type(raw: Any, label: str, decode_one: Callable[[Any, str], Any]) -> Any:
    """One list or tensor, or an object of them by name."""
    if isinstance(raw, dict) and not (raw.keys() > {"data"} and raw.keys() <= {"data", "dtype", "shape"}):
        return {name: decode_one(each, label) for name, each in raw.items()}
    return decode_one(raw, label)


def decode_pairs(raw: Any, label: str) -> dict[str, Any]:
    """A list of pairs, or the SDK's `src` and `dst`."""
    if isinstance(raw, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in raw):
        raw = {"src": [pair[0] for pair in raw], "dst": [pair[1] for pair in raw]}
    if not isinstance(raw, dict) or raw.keys() != {"src", "dst"}:
        raise InvalidArgument(f"{label} is {quote(raw)}; pass a list of [source, destination]")
    return {side: decode_nodes(nodes, label) for side, nodes in raw.items()}


def decode_times(raw: Any, label: str) -> Any:
    """Numbers keep their own type, and text is for the engine to read."""
    if not isinstance(raw, dict) or _are_dates(raw):
        return raw
    return decode(raw, label, "float64") if "data" in raw else decode_by_type(raw, label, _decode_plain_times)


def _decode_plain_times(raw: Any, label: str) -> Any:
    return decode(raw, label, "float64") if isinstance(raw, dict) and not _are_dates(raw) else raw


def _are_dates(raw: Any) -> bool:
    """As `times.portable` gives them."""
    return isinstance(raw, dict) and raw.keys() == {"unit", "counts"} and isinstance(raw["unit"], str)


def decode_operand(raw: object, label: str, dtype: str | None) -> Array | FieldName:
    """A tensor in a body, which may be `{"field": name}`."""
    if not isinstance(raw, dict) or "field" not in raw:
        return decode(raw, label, dtype)
    if len(raw) != 1 or not isinstance(raw["field"], str):
        raise InvalidArgument(f'{label} is {quote(raw)}; a stored field is just {{"field": name}}')
    return FieldName(raw["field"])


def decode(raw: Any, label: str, dtype: str | None = None) -> Array:
    """A nested list or `{"data": ..., "dtype": ..., "shape": ...}`. An array from a binary body passes through."""
    shape = None
    if isinstance(raw, dict):
        if "data" not in raw or not raw.keys() <= {"data", "dtype", "shape"}:
            raise InvalidArgument(
                f"{label} has the keys {quote(list(raw))}; a tensor has data, and may have dtype and shape"
            )
        raw, dtype, shape = raw["data"], raw.get("dtype") or dtype, raw.get("shape")
    if isinstance(raw, np.ndarray):
        return raw
    array = _from_lists(raw, label, None if dtype is None else arrays.dtype_name(dtype, f"the 'dtype' of {label}"))
    if shape is None:
        return array
    try:
        return array.reshape(shape)
    except (ValueError, TypeError):
        raise InvalidArgument(f"{label} declares the shape {quote(shape)}, but holds {array.size} values") from None


def encode(array: Array) -> dict[str, Any]:
    return {"dtype": arrays.dtype_of(array), "shape": list(array.shape), "data": _as_lists(array)}


def encode_in_pieces(array: Array) -> Iterator[str]:
    """The text of `encode`, never much of it at once."""
    yield f'{{"dtype": "{arrays.dtype_of(array)}", "shape": {list(array.shape)}, "data": '
    yield from _list_pieces(array)
    yield "}"


def cells_in(array: Array) -> int:
    """Its numbers, or the empty lists that stand in their place."""
    return math.prod(itertools.takewhile(bool, array.shape))


def _list_pieces(array: Array) -> Iterator[str]:
    if cells_in(array) <= _PIECE:
        yield json.dumps(_as_lists(array))
        return
    rows = _PIECE // cells_in(array[0])
    for start in range(0, len(array), rows or 1):
        opening = ", " if start else "["
        if rows:
            yield opening + json.dumps(_as_lists(array[start : start + rows]))[1:-1]
        else:
            yield opening
            yield from _list_pieces(array[start])
    yield "]"


def _as_lists(array: Array) -> Any:
    numbers = arrays.to_numpy(array)
    if numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
        cells = numbers.astype(object)
        for name, number in NON_FINITE.items():
            cells[np.isnan(numbers) if name == "NaN" else numbers == number] = name
        numbers = cells
    return numbers.tolist()


def _flatten(raw: Any, label: str) -> tuple[list[Any], tuple[int, ...], set[type]]:
    cells = [raw]
    shape: list[int] = []
    while list in (kinds := set(map(type, cells))):
        if len(kinds) > 1 or len(set(map(len, cells))) > 1:
            raise InvalidArgument(f"{label} has rows of different lengths along axis {len(shape)}; pass equal rows")
        shape.append(len(cells[0]))
        if len(shape) > MAX_RANK:
            raise InvalidArgument(f"{label} has more than {MAX_RANK} axes, which is the limit")
        cells = cells[0] if len(cells) == 1 else [cell for row in cells for cell in row]
    return cells, tuple(shape), kinds


def _from_lists(raw: Any, label: str, dtype: str | None) -> np.ndarray:
    cells, shape, kinds = _flatten(raw, label)

    def refuse(position: int, problem: str) -> InvalidArgument:
        index = "".join(f"[{i}]" for i in np.unravel_index(position, shape)) if shape else ""
        return InvalidArgument(f"{label}{index} is {quote(cells[position])}, {problem}")

    for overflowed in (math.inf, -math.inf):  # a real infinity is still a string here
        if float in kinds and overflowed in cells:
            raise refuse(cells.index(overflowed), 'having overflowed; write "Infinity" if that is meant')
    if str in kinds or type(None) in kinds:
        gap = math.nan if shape and dtype in (None, *dtypes.FLOATS) else None  # only a float can hold one
        cells = [gap if cell is None else decode_number(cell) for cell in cells]
        kinds = set(map(type, cells))
    is_default = dtype is None
    dtype = dtype or ("bool" if kinds == {bool} else "float32")
    allowed = {bool, int} if dtype == "bool" else {int, float}
    if not kinds <= allowed:
        raise refuse(next(i for i, cell in enumerate(cells) if type(cell) not in allowed), f"which is no {dtype}")

    unfit = f"which {dtype} cannot hold" + ("" if dtype == "int64" else "; name a 'dtype' that can")
    if dtype not in dtypes.FLOATS:
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if cells and (float in kinds or min(cells) < low or max(cells) > high):
            for position, cell in enumerate(cells):
                if not low <= cell <= high or cell != int(cell):
                    raise refuse(position, unfit)
        return np.array(cells, dtype).reshape(shape)

    try:
        exact = np.array(cells, np.float64)
    except OverflowError:
        raise refuse(
            next(i for i, cell in enumerate(cells) if type(cell) is int and cell.bit_length() > 1023), unfit
        ) from None
    with np.errstate(over="ignore"):
        rounded = arrays.to_carrier(torch.from_numpy(exact).bfloat16()) if dtype == "bfloat16" else exact.astype(dtype)
    # A float type holds every integer up to this, so most tensors need no closer look.
    if np.abs(exact).max(initial=0) <= _WHOLE_UP_TO[dtype]:
        return rounded.reshape(shape)
    # A float literal may round, but may not overflow. An integer literal may do neither.
    held = arrays.to_numpy(rounded).astype(np.float64)
    too_large = np.isinf(held) & np.isfinite(exact)
    for suspect in np.flatnonzero(too_large | (np.abs(exact) >= 2**53) | ((held != exact) & (exact == exact.round()))):
        if too_large[suspect] or (type(cells[suspect]) is int and cells[suspect] != float(held[suspect])):
            raise refuse(int(suspect), unfit)
    # Nor may one lose whole units, as a time in seconds would, to a type that the caller never chose.
    if is_default:
        large = np.flatnonzero((np.abs(exact) > _WHOLE_UP_TO[dtype]) & (np.abs(exact) < 2**63) & (held != exact))
        if len(lost := large[rounded[large].astype(str).astype(np.float64) != exact[large]]):
            raise refuse(int(lost[0]), unfit)
    return rounded.reshape(shape)
