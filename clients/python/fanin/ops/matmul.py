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
        b: `(runs, k, p)`, or `(runs, p, k)` with `b_trans`.
        seglen_a: The length of each run. They add up to the rows of `a`.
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
        b: `(types, k, p)`, or `(types, p, k)` with `b_trans`.
        idx_a: By default, product i takes row i. Likewise `idx_b`, though one of the two must be given.
        idx_c: With `num_rows`, product i is added into row `idx_c[i]` of that many.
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
