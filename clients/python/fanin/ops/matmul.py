"""Matrix products in which each row picks its weight matrix by type. No matrix is copied per row."""

from typing import Any

from fanin.client import Client
from fanin.errors import InvalidArgument
from fanin.ir import Node, build, make
from fanin.lazy import values
from fanin.lazy.builder import Builder
from fanin.lazy.call_cache import remembered
from fanin.ops.segment import indexed
from fanin.torch_hooks.dynamo import opaque


@opaque
@remembered
def segment_mm(a: Any, b: Any, seglen_a: Any, *, b_trans: bool = False, client: Client | None = None) -> Any:
    """Multiply each consecutive run of rows by its own matrix.

        out[run r] = a[run r] @ b[r]

    Args:
        a: `(rows, k)`.
        b: `(runs, k, p)`.
        seglen_a: The length of each run. They add up to the rows of `a`.
        b_trans: Whether `b` is `(runs, p, k)` instead.
        client: Where it runs. By default where a Value among the operands lives, or else in this process.

    Returns:
        `(rows, p)`. It is lazy if an operand is a Value.

    Examples:
        >>> b = np.stack([np.eye(2), 10 * np.eye(2)])
        >>> ops.segment_mm(np.ones((3, 2)), b, [2, 1]).tolist()
        [[1.0, 1.0], [1.0, 1.0], [10.0, 10.0]]
    """
    builder, label = Builder(client), "segment_mm: 'seglen_a'"
    rows, weights = _operands("segment_mm", builder, a, b, b_trans)
    runs = make(
        "segments", builder.ids(seglen_a, label, weights.domain), rows.rows, weights.rows, offsets=False, label=label
    )
    return values.finish(builder, [make("typed_matmul", rows, weights, runs)])[0]


@opaque
@remembered
def gather_mm(
    a: Any,
    b: Any,
    *,
    idx_b: Any = None,
    idx_a: Any = None,
    idx_c: Any = None,
    num_rows: int | None = None,
    b_trans: bool = False,
    client: Client | None = None,
) -> Any:
    """Multiply chosen rows by chosen matrices.

        out[i] = a[idx_a[i]] @ b[idx_b[i]]

    Args:
        a: `(rows, k)`.
        b: `(types, k, p)`.
        idx_b: The matrix of each product. By default, product i takes matrix i.
        idx_a: The row of each product. By default, product i takes row i. Give this, `idx_b` or both.
        idx_c: Add product i into row `idx_c[i]` of the result.
        num_rows: With `idx_c`, how many rows the result has.
        b_trans: Whether `b` is `(types, p, k)` instead.
        client: Where it runs. By default where a Value among the operands lives, or else in this process.

    Returns:
        `(products, p)`, or `(num_rows, p)`. It is lazy if an operand is a Value.

    Examples:
        >>> b = np.stack([np.eye(2), 10 * np.eye(2)])
        >>> ops.gather_mm(np.ones((3, 2)), b, idx_b=[1, 0, 1]).tolist()
        [[10.0, 10.0], [1.0, 1.0], [10.0, 10.0]]
    """
    builder = Builder(client)
    rows, weights = _operands("gather_mm", builder, a, b, b_trans)
    if idx_a is None and idx_b is None:
        raise InvalidArgument("gather_mm: 'idx_b' is missing; pass the matrix of each row")
    if (idx_c is None) != (num_rows is None):
        raise InvalidArgument("gather_mm: 'idx_c' and 'num_rows' go together; pass both or neither")
    if idx_a is not None:
        label = "gather_mm: 'idx_a'"
        rows = build.take(rows, builder.ids(idx_a, label, weights.domain if idx_b is None else None), label)
    label = "gather_mm: 'idx_b'"
    chosen = make("positions", rows.rows) if idx_b is None else builder.ids(idx_b, label, rows.domain)
    out = make("typed_matmul", rows, weights, make("index", chosen, weights.rows, label=label))
    if idx_c is not None:
        out = build.reduce(out, indexed("gather_mm", builder, out, ("idx_c", idx_c), num_rows))
    return values.finish(builder, [out])[0]


def _operands(name: str, builder: Builder, a: Any, b: Any, b_trans: bool) -> list[Node]:
    rows, weights = builder.operand(a, f"{name}: 'a'"), builder.operand(b, f"{name}: 'b'")
    if len(rows.shape) != 1 or len(weights.shape) != 2:
        raise InvalidArgument(
            f"{name}: 'a' has {len(rows.shape) + 1} axes and 'b' {len(weights.shape) + 1}; pass 2 and 3"
        )
    if rows.shape[0] != weights.shape[bool(b_trans)]:
        raise InvalidArgument(
            f"{name}: 'a' has {rows.shape[0]} columns, but 'b' holds matrices of shape {weights.shape} "
            f"and 'b_trans' is {bool(b_trans)}"
        )
    return build.promote([rows, build.permute(weights, (1, 0)) if b_trans else weights])
