"""NumPy's basic indexing, as IR."""

import numbers
from collections.abc import Sequence
from typing import Any

from fanin.errors import InvalidArgument, quote
from fanin.ir import Node, build

EVERYTHING = slice(None)


def expand_index(index: Any, ndim: int) -> list[Any]:
    """One part for each axis, and a None for each new one."""
    parts = list(index) if isinstance(index, tuple) else [index]
    for part in parts:
        bounds = (part.start, part.stop, part.step) if isinstance(part, slice) else ()
        valid = all(n is None or isinstance(n, numbers.Integral) for n in bounds) and bounds[2:] != (0,)
        if isinstance(part, bool) or not valid:
            raise InvalidArgument(f"{quote(part)} is no index")
    named = sum(part is not None and part is not Ellipsis for part in parts)
    dots = [i for i, part in enumerate(parts) if part is Ellipsis]
    if named > ndim or len(dots) > 1:
        raise InvalidArgument(f"{quote(index)} is no index for a value with {ndim} axes")
    fill = dots[0] if dots else len(parts)
    parts[fill : fill + 1] = [EVERYTHING] * (ndim - named)
    return parts


def is_basic(part: Any) -> bool:
    return part is None or isinstance(part, slice | numbers.Integral)


def is_everything(part: Any) -> bool:
    return isinstance(part, slice) and part == EVERYTHING


def index_within(x: Node, parts: Sequence[Any]) -> Node:
    """Index each row."""
    shape: list[int] = []
    axis = 0
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        size = x.shape[axis]
        if isinstance(part, slice) and (part.step is None or part.step > 0):
            x = build.slice_axis(x, axis, *part.indices(size))
            shape.append(x.shape[axis])
        elif isinstance(part, numbers.Integral) and -size <= int(part) < size:
            x = build.slice_axis(x, axis, int(part) % size, int(part) % size + 1)
        else:
            raise InvalidArgument(f"{quote(part)} is no index for an axis of {size}; use an int or a forward slice")
        axis += 1
    return build.reshape(x, tuple(shape))
