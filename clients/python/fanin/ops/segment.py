"""Operators over rows grouped by lengths, offsets or an index. They need no graph.

They run on `client`; without one, where their Value lives, or else embedded.
"""

from typing import Any

from fanin import arrays
from fanin.client import Client
from fanin.errors import InvalidArgument
from fanin.ir import Node, build, make
from fanin.lazy import values
from fanin.lazy.builder import Builder
from fanin.lazy.call_cache import remembered
from fanin.ops.graph import check_reduction
from fanin.torch_hooks.dynamo import opaque


@opaque
@remembered
def segment_reduce(
    seglen: Any = None,
    value: Any = None,
    reducer: str = "sum",
    *,
    offsets: Any = None,
    empty: float = 0,
    return_arg: bool = False,
    client: Client | None = None,
) -> Any:
    """Reduce consecutive runs of rows.

        out[i] = reducer(value[offsets[i] : offsets[i + 1]])

    Args:
        seglen: The length of each run. They add up to the rows of `value`.
        value: `(rows, *shape)`.
        reducer: Any of `gspmm`'s, such as `sum`, `mean`, `max` or `min`.
        offsets: In place of `seglen`: where each run starts, from 0, and then where the last one ends.
        empty: What a run of no rows gets.
        return_arg: For max and min, also return the winning row of `value`, or -1. The first wins a tie.
        client: Where it runs. By default where a Value among the operands lives, or else in this process.

    Returns:
        `(runs, *shape)`, or `(out, arg)`. They are lazy if an operand is a Value.

    Examples:
        >>> ops.segment_reduce([2, 0, 1], np.array([1.0, 2.0, 4.0]))
        array([3., 0., 4.])
    """
    check_reduction("segment_reduce", "reducer", reducer, empty, return_arg)
    builder = Builder(client)
    rows = build.as_float(builder.operand(value, "segment_reduce: 'value'"))
    runs = segments("segment_reduce", builder, rows, seglen, offsets)
    out = build.reduce(rows, runs, reducer, empty=empty)
    if not return_arg:
        return values.finish(builder, [out])[0]
    return tuple(values.finish(builder, [out, build.cast(build.winner(rows, runs, reducer), "int64")]))


@opaque
@remembered
def segment_softmax(seglen: Any = None, value: Any = None, *, offsets: Any = None, client: Client | None = None) -> Any:
    """Softmax within consecutive runs of rows.

        out[j] = exp(value[j]) / sum(exp(value[k]) for k in the same run as j)

    Args:
        seglen: The length of each run. They add up to the rows of `value`.
        value: `(rows, *shape)`. Each trailing position is its own softmax.
        offsets: In place of `seglen`: where each run starts, from 0, and then where the last one ends.
        client: Where it runs. By default where a Value among the operands lives, or else in this process.

    Returns:
        The shape of `value`, and lazy if an operand is a Value. A run that is all -inf gives 0.

    Examples:
        >>> ops.segment_softmax([2, 1], np.array([3.0, 3.0, 7.0]))
        array([0.5, 0.5, 1. ])
    """
    builder = Builder(client)
    rows = builder.operand(value, "segment_softmax: 'value'")
    runs = segments("segment_softmax", builder, rows, seglen, offsets)
    return values.finish(builder, [build.softmax(rows, runs)])[0]


@opaque
@remembered
def scatter_add(value: Any, index: Any, num_rows: int, *, client: Client | None = None) -> Any:
    """Add each row into the row that its index names. Reruns agree bit for bit.

        out[i] = sum(value[j] for each j with index[j] == i)

    Args:
        value: `(rows, *shape)`.
        index: For each row, an integer from 0 to `num_rows - 1`, in any order.
        num_rows: How many rows the result has. One that no index names is 0.
        client: Where it runs. By default where a Value among the operands lives, or else in this process.

    Returns:
        `(num_rows, *shape)`. It is lazy if an operand is a Value.

    Examples:
        >>> ops.scatter_add(np.array([1.0, 2.0, 4.0]), [2, 0, 2], num_rows=3)
        array([2., 0., 5.])
    """
    builder = Builder(client)
    rows = build.as_float(builder.operand(value, "scatter_add: 'value'"))
    into = indexed("scatter_add", builder, rows, ("index", index), num_rows)
    return values.finish(builder, [build.reduce(rows, into)])[0]


def indexed(name: str, builder: Builder, rows: Node, index: tuple[str, Any], num_rows: Any) -> Node:
    """The relation that leads each of `rows` to the row that its index names."""
    label, count_label = f"{name}: '{index[0]}'", f"{name}: 'num_rows'"
    ids = builder.ids(index[1], label, rows.domain)
    return make("index", ids, builder.rows(arrays.as_count(num_rows, count_label), count_label), label=label)


def segments(name: str, builder: Builder, rows: Node, seglen: Any, offsets: Any) -> Node:
    """The relation that leads each of `rows` to its run."""
    if (seglen is None) == (offsets is None):
        raise InvalidArgument(f"{name}: pass either 'seglen' or 'offsets'")
    label = f"{name}: '{'seglen' if offsets is None else 'offsets'}'"
    bounds = builder.ids(seglen if offsets is None else offsets, label)
    if offsets is None:
        return make("segments", bounds, rows.rows, bounds.rows, offsets=False, label=label)
    count = builder.count(bounds.rows)
    if count == 0:
        raise InvalidArgument(f"{label} is empty; it must start with 0")
    return make("segments", bounds, rows.rows, builder.rows(count - 1, label), offsets=True, label=label)
