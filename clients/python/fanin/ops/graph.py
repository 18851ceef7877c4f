"""Operators over the edges of a graph.

On a heterograph they take and return dicts by node type or relation, and work across all relations together.
"""

import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from fanin.base import also_named, is_all
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.fn import ARITHMETIC, TARGETS, combine
from fanin.graphs import bundles
from fanin.graphs.core import require_graph
from fanin.handles import Graph
from fanin.ir import Node, build, make
from fanin.ir.reducers import REDUCERS
from fanin.ir.rules import EdgeType, broadcast, parts_of
from fanin.lazy.builder import Builder
from fanin.lazy.call_cache import remembered
from fanin.ops.operands import Operand, deliver, is_typed
from fanin.torch_hooks.dynamo import opaque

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

    On a heterograph, operands and results are dicts by node type or relation, and all relations reduce together.

    Args:
        op: `add`, `sub`, `mul`, `div`, `copy_lhs` or `copy_rhs`. A copy ignores the other operand.
        reduce_op: `sum`, `mean`, `max`, `min`, `var`, `std`, `logsumexp` or `prod`. `var` and `std` divide by the
            number of messages.
        lhs_data: One row per source node.
        rhs_data: One row per edge, in upload order. The rows broadcast as in NumPy.
        empty: What a node with no in-edges gets.
        return_arg: For max and min, also return the winning source and edge, or -1. The lowest edge id wins a tie.

    Returns:
        One row per destination node, or `(out, arg_u, arg_e)`. A heterograph adds `arg_ntype` and `arg_etype`, which
        are positions in `g.ntypes` and `g.canonical_etypes`. They are lazy if an operand is a Value.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> ops.gspmm(g, "mul", "sum", np.array([1.0, 2.0, 4.0]), np.array([10.0, 20.0, 30.0]))
        array([ 0., 10., 80.])
    """
    require_choice("gspmm: 'op'", op, MESSAGES)
    check_reduction("gspmm", "reduce_op", reduce_op, empty, return_arg)
    builder = Builder()
    operands = _operands("gspmm", builder, g, op, (lhs_data, "u"), (rhs_data, "e"))
    typed = is_typed(g, operands)
    results: list[dict[str, Node]] = [{} for _ in range(1 if not return_arg else 5 if typed else 3)]
    for ntype, etypes in sorted(bundles.grouped(g.types.relations, lambda etype: etype[2]).items()):
        bundle = bundles.relation(builder, g, etypes)
        message = _message("gspmm", op, bundle, etypes, operands)
        results[0][ntype] = build.reduce(message, bundle, reduce_op, empty=empty)
        if return_arg:
            winners = _locate(g, bundle, etypes, build.winner(message, bundle, reduce_op))
            for result, ids in zip(results[1:], winners, strict=False):
                result[ntype] = build.cast(ids, g.id_dtype)
    delivered = deliver(builder, g, typed, *results)
    return tuple(delivered) if return_arg else delivered[0]


@opaque
@remembered
def gsddmm(
    g: Graph, op: str, lhs_data: Any = None, rhs_data: Any = None, lhs_target: str = "u", rhs_target: str = "v"
) -> Any:
    """Combine two operands at each edge.

        out[e] = op(lhs_data[lhs_target of e], rhs_data[rhs_target of e])

    On a heterograph, operands and results are dicts by node type or relation.

    Args:
        op: `add`, `sub`, `mul`, `div`, `dot`, `copy_lhs` or `copy_rhs`. `dot` sums over the last axis, which both
            operands must have at one size, and keeps it with size 1. A copy ignores the other operand.
        lhs_data: The left operand.
        rhs_data: The right operand. The rows broadcast as in NumPy.
        lhs_target: Whose rows `lhs_data` has: `u` (sources), `e` (edges) or `v` (destinations).
        rhs_target: Whose rows `rhs_data` has.

    Returns:
        One row per edge, in upload order. It is lazy if an operand is a Value.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> x = np.array([1.0, 2.0, 4.0])
        >>> ops.gsddmm(g, "add", x, x, "u", "v")
        array([3., 5., 6.])
    """
    require_choice("gsddmm: 'op'", op, EDGE_OPERATIONS)
    require_choice("gsddmm: 'lhs_target'", lhs_target, TARGETS)
    require_choice("gsddmm: 'rhs_target'", rhs_target, TARGETS)
    builder = Builder()
    operands = _operands("gsddmm", builder, g, op, (lhs_data, lhs_target), (rhs_data, rhs_target))
    out: dict[EdgeType, Node] = {}
    for etypes in bundles.grouped(g.types.relations, lambda etype: _row_types(operands, etype)).values():
        out |= bundles.split(_message("gsddmm", op, bundles.relation(builder, g, etypes), etypes, operands), etypes)
    return deliver(builder, g, is_typed(g, operands), dict(sorted(out.items())))[0]


@opaque
@also_named(graph="g")
@remembered
def edge_softmax(g: Graph, logits: Any, eids: Any = None, norm_by: str = "dst") -> Any:
    """Normalise edge scores among the edges that share an endpoint.

        out[e] = exp(logits[e]) / sum(exp(logits[f]) for f with the same endpoint as e)

    Args:
        g: The graph. DGL's name for it, `graph`, works too.
        logits: One row per edge, in upload order. Each trailing position is its own softmax. On a heterograph, a dict
            by relation, and the relations that meet at a node are normalised together.
        eids: Only these edges take part, and `logits` has one row for each of them. On a heterograph, a dict too.
        norm_by: `dst` groups a node's incoming edges, `src` its outgoing ones.

    Returns:
        The shape of `logits`, and lazy if that is a Value. A group that is all -inf gives 0.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> ops.edge_softmax(g, np.array([7.0, 3.0, 3.0]))
        array([1. , 0.5, 0.5])
    """
    require_choice("edge_softmax: 'norm_by'", norm_by, build.SIDES)
    builder = Builder()
    require_graph("edge_softmax", "g", g)
    if not is_all(eids):
        return _softmax_of_some(builder, g, logits, eids, norm_by)
    operands = [Operand(builder, g, "edge_softmax: 'logits'", logits, "e")]
    out: dict[EdgeType, Node] = {}
    for etypes in _sharing_an_end(g.types.relations, norm_by):
        bundle = bundles.relation(builder, g, etypes)
        scores = _message("edge_softmax", "copy_lhs", bundle, etypes, operands)
        out |= bundles.split(build.softmax(scores, bundle, norm_by), etypes)
    return deliver(builder, g, is_typed(g, operands), dict(sorted(out.items())))[0]


def _softmax_of_some(builder: Builder, g: Graph, logits: Any, eids: Any, side: str) -> Any:
    def by_relation(given: Any) -> dict[EdgeType, Any]:
        keyed = given if isinstance(given, Mapping) else {None: given}
        return {g.types.relation(key): x for key, x in keyed.items()}

    ids, given, label = by_relation(eids), by_relation(logits), "edge_softmax: 'eids'"
    if not ids or ids.keys() != given.keys():
        raise InvalidArgument(
            f"{label} has {quote(list(ids))} and 'logits' {quote(list(given))}; pass the same relations, one or more"
        )
    out: dict[EdgeType, Node] = {}
    for etypes in _sharing_an_end(sorted(ids), side):
        chosen = [make("subset", g.relation(builder, e), builder.ids(ids[e], label), label=label) for e in etypes]
        scores = [
            builder.operand(given[etype], "edge_softmax: 'logits'", edges.domain)
            for etype, edges in zip(etypes, chosen, strict=True)
        ]
        if len(etypes) == 1:
            out[etypes[0]] = build.softmax(scores[0], chosen[0], side)
            continue
        if len(shapes := {x.shape for x in scores}) > 1:
            raise InvalidArgument(f"edge_softmax: relations that meet need logits of one shape, not {quote(shapes)}")
        ends = build.join_rows([make("endpoints", edges, side=side) for edges in chosen])
        owners = make("index", ends, chosen[0].end(side), label=label)
        out |= bundles.split(build.softmax(build.join_rows(scores), owners), etypes)
    return deliver(builder, g, isinstance(logits, Mapping), dict(sorted(out.items())))[0]


def _sharing_an_end(etypes: Sequence[EdgeType], side: str) -> Iterable[list[EdgeType]]:
    return bundles.grouped(etypes, lambda etype: etype[0 if side == "src" else 2]).values()


def check_reduction(name: str, argument: str, reducer: str, empty: Any, return_arg: Any) -> None:
    require_choice(f"{name}: '{argument}'", reducer, REDUCERS)
    if not isinstance(empty, float | int | numbers.Real) or (isinstance(empty, int) and abs(empty) > 2**1023):
        raise InvalidArgument(f"{name}: 'empty' is {quote(empty)}; pass a number")
    if return_arg and not REDUCERS[reducer].winner_state:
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


def _message(name: str, op: str, bundle: Node, etypes: Sequence[EdgeType], operands: Sequence[Operand]) -> Node:
    if len(etypes) > 1:
        shapes = {broadcast(*(operand.of(etype).shape for operand in operands)): etype for etype in etypes}
        if len(shapes) > 1:
            raise InvalidArgument(f"{name}: relations that meet need messages of one shape, but got {quote(shapes)}")
    on_edges = [operand.on_edges(bundle, etypes) for operand in operands]
    if len(on_edges) == 1:
        return build.as_float(on_edges[0])
    return combine(op, (operands[0].label, on_edges[0]), ("'rhs_data'", on_edges[1]))


def _locate(g: Graph, relation: Node, etypes: Sequence[EdgeType], edge: Node) -> list[Node]:
    """Each winning edge's source and id within its relation, and the numbers of that source's type and relation."""
    source = make("lookup", edge, make("endpoints", relation, side="src"))
    ntypes = tuple(g.get_ntype_id(domain.attrs["ntype"]) for domain in parts_of(relation.end("src")))
    found = [(source, relation.end("src"), ntypes), (edge, relation.rows, tuple(map(g.get_etype_id, etypes)))]
    return [
        *(make("within_part", ids, domain) if domain.op == "union" else ids for ids, domain, _ in found),
        *(make("part_of", ids, domain, numbers=numbers) for ids, domain, numbers in found),
    ]
