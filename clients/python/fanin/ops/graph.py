"""Operators over the edges of a graph.

On a heterograph they take and return dicts by node type or relation, and work across all relations together.
"""

import numbers
from collections.abc import Hashable, Sequence
from typing import Any

from fanin import values
from fanin.builder import Builder
from fanin.dynamo import opaque
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.fn import ARITHMETIC, TARGETS, combine
from fanin.graphs import Graph, require_graph
from fanin.ir import Node, build, make
from fanin.ir.rules import EdgeType, broadcast, parts_of
from fanin.ops.bundles import Bundle, Operand, bundles, deliver, is_typed
from fanin.recipes import remembered

MESSAGES = (*ARITHMETIC, "copy_lhs", "copy_rhs")
EDGE_OPERATIONS = (*MESSAGES, "dot")


@opaque
@remembered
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
        One row per destination node, or `(out, arg_u, arg_e)`. A heterograph adds `arg_ntype` and `arg_etype`,
        which are positions in `g.ntypes` and `g.canonical_etypes`.
    """
    require_choice("gspmm: 'op'", op, MESSAGES)
    check_reduction("gspmm", "reduce_op", reduce_op, empty, return_arg)
    builder = Builder()
    operands = _operands("gspmm", builder, g, op, (lhs_data, "u"), (rhs_data, "e"))
    results: list[dict[str, Node]] = [{} for _ in range(1 if not return_arg else 5 if is_typed(g, operands) else 3)]
    for ntype, bundle in sorted(bundles(builder, g, lambda etype: etype[2]).items()):
        message = _message("gspmm", op, bundle, operands)
        results[0][ntype] = build.reduce(message, bundle.relation, reduce_op, empty=empty)
        if return_arg:
            winners = _locate(g, bundle, build.winner(message, bundle.relation, reduce_op))
            for result, ids in zip(results[1:], winners, strict=False):
                result[ntype] = build.cast(ids, g.idtype.name)
    delivered = deliver(builder, g, operands, *results)
    return tuple(delivered) if return_arg else delivered[0]


@opaque
@remembered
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
    operands = _operands("gsddmm", builder, g, op, (lhs_data, lhs_target), (rhs_data, rhs_target))
    out: dict[EdgeType, Node] = {}
    for bundle in bundles(builder, g, lambda etype: _row_types(operands, etype)).values():
        out |= bundle.split(_message("gsddmm", op, bundle, operands))
    return deliver(builder, g, operands, dict(sorted(out.items())))[0]


@opaque
@remembered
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
    require_graph("edge_softmax", "g", g)
    if eids is not None:
        label = "edge_softmax: 'eids'"
        chosen = make("subset", g.relation(builder), builder.ids(eids, label), label=label)
        scores = builder.operand(logits, "edge_softmax: 'logits'", chosen.domain)
        return values.finish(builder, [build.softmax(scores, chosen, norm_by)])[0]
    operand = Operand(builder, g, "edge_softmax: 'logits'", logits, "e")
    out: dict[EdgeType, Node] = {}
    for bundle in bundles(builder, g, lambda etype: etype[0 if norm_by == "src" else 2]).values():
        out |= bundle.split(
            build.softmax(_message("edge_softmax", "copy_lhs", bundle, [operand]), bundle.relation, norm_by)
        )
    return deliver(builder, g, [operand], dict(sorted(out.items())))[0]


def check_reduction(name: str, argument: str, reducer: str, empty: Any, return_arg: Any) -> None:
    require_choice(f"{name}: '{argument}'", reducer, build.REDUCERS)
    if not isinstance(empty, float | int | numbers.Real) or (isinstance(empty, int) and abs(empty) > 2**1023):
        raise InvalidArgument(f"{name}: 'empty' is {quote(empty)}; pass a number")
    if return_arg and reducer not in ("max", "min"):
        raise InvalidArgument(f"{name}: 'return_arg' needs max or min, but '{argument}' is {reducer!r}")


def _operands(
    name: str, builder: Builder, g: Graph, op: str, lhs: tuple[Any, str], rhs: tuple[Any, str]
) -> list[Operand]:
    require_graph(name, "g", g)
    sides = {"lhs": lhs, "rhs": rhs}
    used = [op.removeprefix("copy_")] if op.startswith("copy_") else sides
    return [Operand(builder, g, f"{name}: '{side}_data'", *sides[side]) for side in used]


def _row_types(operands: Sequence[Operand], etype: EdgeType) -> Hashable:
    return tuple((operand.of(etype).shape, operand.of(etype).dtype) for operand in operands)


def _message(name: str, op: str, bundle: Bundle, operands: Sequence[Operand]) -> Node:
    if len(bundle.etypes) > 1:
        shapes = {broadcast(*(operand.of(etype).shape for operand in operands)): etype for etype in bundle.etypes}
        if len(shapes) > 1:
            raise InvalidArgument(f"{name}: relations that meet need messages of one shape, but got {quote(shapes)}")
    on_edges = [bundle.on_edges(operand) for operand in operands]
    if len(on_edges) == 1:
        return build.as_float(on_edges[0])
    return combine(op, (operands[0].label, on_edges[0]), ("'rhs_data'", on_edges[1]))


def _locate(g: Graph, bundle: Bundle, edge: Node) -> list[Node]:
    """Each winning edge's source and id within its relation, and the numbers of that source's type and relation."""
    relation = bundle.relation
    source = make("lookup", edge, make("endpoints", relation, side="src"))
    ntypes = tuple(g.ntypes.index(domain.attrs["ntype"]) for domain in parts_of(relation.end("src")))
    etypes = tuple(map(g.canonical_etypes.index, bundle.etypes))
    found = [(source, relation.end("src"), ntypes), (edge, relation.rows, etypes)]
    return [
        *(make("within_part", ids, domain) if domain.op == "union" else ids for ids, domain, _ in found),
        *(make("part_of", ids, domain, numbers=numbers) for ids, domain, numbers in found),
    ]
