"""Fields from the columns of a binary table, in their own types."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fanin.errors import InvalidArgument
from fanin.io.table import Table, to_numpy

_EXACT_IN_FLOAT64 = 2**53
_DIGITS_IN_FLOAT64 = 15


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def storable(values: np.ndarray, label: str) -> np.ndarray | None:
    """An array in a type that a field can have and that holds every value, or None if it is not of real numbers."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if 0 in values.shape[1:]:
        return None
    if kind in "mM":
        gaps = np.isnat(values)
        return _with_gaps(values.astype(np.int64), gaps, label) if gaps.any() else values.astype(np.int64)
    if kind not in "biuf" or size > 8:
        return None
    return np.require(values, values.dtype.newbyteorder("="), ["C", "A", "W"])


def typed_values(table: Table, column: int) -> np.ndarray | None:
    """A column as an array with an axis for each level of lists. None for text, and for lists of several lengths."""
    cells, label = table.columns[column], table.label(column)
    shape = [len(cells)]
    while is_list(cells.type):
        lengths = to_numpy(pc.list_value_length(cells).fill_null(0))
        if not len(lengths) or not lengths[0] or (lengths != lengths[0]).any():
            return None
        shape.append(int(lengths[0]))
        cells = cells.flatten()
    values = _flat_values(cells, label)
    return None if values is None else values.reshape(shape)


def _flat_values(cells: pa.Array, label: str) -> np.ndarray | None:
    kind = cells.type
    if pa.types.is_decimal(kind):
        cells = _from_decimals(cells, label)
    elif pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        cells = cells.view(pa.int32() if kind.bit_width == 32 else pa.int64()).cast(pa.int64())
    elif pa.types.is_floating(kind):
        return to_numpy(cells)
    elif pa.types.is_boolean(kind) and cells.null_count:
        cells = cells.cast(pa.int8())
    elif not (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return None
    if not cells.null_count:
        return storable(to_numpy(cells), label)
    return _with_gaps(to_numpy(cells.fill_null(0)), to_numpy(cells.is_null()), label)


def _from_decimals(cells: pa.Array, label: str) -> pa.Array:
    try:
        if cells.type.scale == 0:
            return cells.cast(pa.int64())
        # Through text, since Arrow's direct cast does not always give the nearest float.
        text = cells.cast(pa.large_string())
        digits = pc.utf8_length(pc.utf8_trim(pc.replace_substring_regex(text, r"[-.]|E.*", ""), "0"))
        if (pc.max(digits).as_py() or 0) <= _DIGITS_IN_FLOAT64:
            return text.cast(pa.float64())
    except pa.ArrowException:
        pass
    raise InvalidArgument(f"{label} has decimals that would lose digits in int64 or float64; cast or drop the column")


def _with_gaps(values: np.ndarray, gaps: np.ndarray, label: str) -> np.ndarray:
    if values.dtype.kind != "f":
        large = ~gaps & ((values > _EXACT_IN_FLOAT64) | (values < -_EXACT_IN_FLOAT64))
        if large.any():
            raise InvalidArgument(
                f"{label} has missing values, which need float64, but {values[large][0]} would lose digits there; "
                "fill the gaps or drop the column"
            )
    return np.where(gaps, np.nan, values)
