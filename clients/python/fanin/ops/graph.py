"""Operators over the edges of a graph."""

import numbers
from typing import Any

from fanin import values
from fanin.builder import Builder
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.graphs import Graph
from fanin.ir import Node, build, make
from fanin.ir.rules import broadcast

ARITHMETIC = ("add", "sub", "mul", "div")
MESSAGES = (*ARITHMETIC, "copy_lhs", "copy_rhs")
EDGE_OPERATIONS = (*MESSAGES, "dot")
TARGETS = {"u": "src", "e": None, "v": "dst"}


def gspmm(
    g: Graph,
    op: str,
    reduce_op: str,
    lhs_data: Any = None,
    rhs_data: Any = None,
    *,
    empty: float = 0,
    return_arg: bool = False,
) -> Any:
    """Reduce a message from each in-edge, without ever holding the messages.

        out[v] = reduce_op(op(lhs_data[u], rhs_data[e]) for each edge e from u to v)

    Args:
        op: `add`, `sub`, `mul`, `div`, `copy_lhs` or `copy_rhs`. A copy ignores the other operand.
        reduce_op: `sum`, `mean`, `max` or `min`.
        lhs_data: One row per source node.
        rhs_data: One row per edge, in upload order. The rows broadcast as in NumPy.
        empty: What a node with no in-edges gets.
        return_arg: For max and min, also return the winning source and edge, or -1. The lowest edge id wins a tie.

    Returns:
        One row per destination node, or `(out, arg_u, arg_e)`.
    """
    require_choice("gspmm: 'op'", op, MESSAGES)
    check_reduction("gspmm", "reduce_op", reduce_op, empty, return_arg)
    builder = Builder()
    relation = _relation_of("gspmm", builder, g)
    message = _message("gspmm", builder, relation, op, (lhs_data, "u"), (rhs_data, "e"))
    out = build.reduce(message, relation, reduce_op, empty=empty)
    if not return_arg:
        return values.finish(builder, [out])[0]
    arg_e = build.winner(message, relation, reduce_op)
    arg_u = make("lookup", arg_e, make("endpoints", relation, side="src"))
    return tuple(values.finish(builder, [out, *(build.cast(arg, g.idtype.name) for arg in (arg_u, arg_e))]))


def gsddmm(
    g: Graph, op: str, lhs_data: Any = None, rhs_data: Any = None, lhs_target: str = "u", rhs_target: str = "v"
) -> Any:
    """Combine two operands at each edge.

        out[e] = op(lhs_data[lhs_target of e], rhs_data[rhs_target of e])

    Args:
        op: `add`, `sub`, `mul`, `div`, `dot`, `copy_lhs` or `copy_rhs`. `dot` sums over the last axis,
            which both operands must have at one size, and keeps it with size 1.
        lhs_target: Whose rows the operand has: `u` (sources), `e` (edges) or `v` (destinations).

    Returns:
        One row per edge, in upload order.
    """
    require_choice("gsddmm: 'op'", op, EDGE_OPERATIONS)
    require_choice("gsddmm: 'lhs_target'", lhs_target, TARGETS)
    require_choice("gsddmm: 'rhs_target'", rhs_target, TARGETS)
    builder = Builder()
    relation = _relation_of("gsddmm", builder, g)
    out = _message("gsddmm", builder, relation, op, (lhs_data, lhs_target), (rhs_data, rhs_target))
    return values.finish(builder, [out])[0]


def edge_softmax(g: Graph, logits: Any, eids: Any = None, norm_by: str = "dst") -> Any:
    """Normalise edge scores among the edges that share an endpoint.

        out[e] = exp(logits[e]) / sum(exp(logits[f]) for f with the same endpoint as e)

    Args:
        logits: One row per edge, in upload order. Each trailing position is its own softmax.
        eids: Only these edges take part, and `logits` has one row for each of them.
        norm_by: `dst` groups a node's incoming edges, `src` its outgoing ones.

    Returns:
        The shape of `logits`. A group that is all -inf gives 0.
    """
    require_choice("edge_softmax: 'norm_by'", norm_by, build.SIDES)
    builder = Builder()
    relation = _relation_of("edge_softmax", builder, g)
    if eids is not None:
        relation = make("subset", relation, builder.ids(eids, "edge_softmax: 'eids'"), label="edge_softmax: 'eids'")
    scores = builder.operand(logits, "edge_softmax: 'logits'", relation.domain)
    return values.finish(builder, [build.softmax(scores, relation, norm_by)])[0]


def check_reduction(name: str, argument: str, reducer: str, empty: Any, return_arg: Any) -> None:
    require_choice(f"{name}: '{argument}'", reducer, build.REDUCERS)
    if not isinstance(empty, float | int | numbers.Real) or (isinstance(empty, int) and abs(empty) > 2**1023):
        raise InvalidArgument(f"{name}: 'empty' is {quote(empty)}; pass a number")
    if return_arg and reducer not in ("max", "min"):
        raise InvalidArgument(f"{name}: 'return_arg' needs max or min, but '{argument}' is {reducer!r}")


def combine(name: str, op: str, lhs: Node, rhs: Node) -> Node:
    """A binary message from two edge operands."""
    if broadcast(lhs.shape, rhs.shape) is None:
        problem = "which do not broadcast"
    elif op == "dot" and (lhs.shape[-1:] or (1,)) != (rhs.shape[-1:] or (1,)):
        problem = "but dot needs last axes of one size"
    else:
        return build.dot(lhs, rhs) if op == "dot" else build.apply(op, lhs, rhs)
    raise InvalidArgument(f"{name}: 'lhs_data' has rows of shape {lhs.shape} and 'rhs_data' {rhs.shape}, {problem}")


def _relation_of(name: str, builder: Builder, g: Graph) -> Node:
    if not isinstance(g, Graph):
        raise InvalidArgument(f"{name}: 'g' is {quote(g)}; pass a graph from client.create_graph")
    return g.relation(builder)


def _message(name: str, builder: Builder, relation: Node, op: str, lhs: tuple[Any, str], rhs: tuple[Any, str]) -> Node:
    def on_edges(argument: str, data: Any, target: str) -> Node:
        side = TARGETS[target]
        x = builder.operand(data, f"{name}: '{argument}'", relation.end(side) if side else relation.domain)
        return build.gather(x, relation, side) if side else x

    if op == "copy_lhs":
        return build.as_float(on_edges("lhs_data", *lhs))
    if op == "copy_rhs":
        return build.as_float(on_edges("rhs_data", *rhs))
    return combine(name, op, on_edges("lhs_data", *lhs), on_edges("rhs_data", *rhs))
