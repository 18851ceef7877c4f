"""Sparse matrix algebra. A graph with one weight per edge is a matrix whose rows are its sources.

Each parallel edge takes part. A resulting graph stays on the engine, with its edges sorted by (source, destination).
"""

from collections.abc import Sequence
from typing import Any

from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import require_graph
from fanin.handles import Graph
from fanin.ir import Node, build, make
from fanin.lazy import values
from fanin.lazy.builder import Builder
from fanin.protocol.commands import DeriveGraph
from fanin.torch_hooks.dynamo import opaque
from fanin.transforms.derived import deleted_on_failure, derive


@opaque
def csrmm(
    a: Graph, a_weights: Any, b: Graph, b_weights: Any, num_vtypes: int | None = None, *, name: str | None = None
) -> tuple[Graph, Any]:
    """The product `a @ b`, as a graph and its weights. It has an edge wherever a path does, even of weight 0.

    Args:
        num_vtypes: 2 makes a square product bipartite, as any other is.
        name: For the resulting graph.
    """
    if num_vtypes not in (None, 1, 2):
        raise InvalidArgument(f"csrmm: 'num_vtypes' is {quote(num_vtypes)}; use 1 or 2")
    builder = Builder()
    left, left_values = _matrix("csrmm", builder, ("a", a), ("a_weights", a_weights))
    right, right_values = _matrix("csrmm", builder, ("b", b), ("b_weights", b_weights))
    with deleted_on_failure(derive(DeriveGraph("product", name=name, num_vtypes=num_vtypes), [a, b])) as c:
        operands = (*build.promote([left_values, right_values]), left, right, c.relation(builder))
        return c, values.finish(builder, [make("sampled_product", *operands, sides=("src", "dst", "src"))])[0]


@opaque
def csrsum(graphs: Sequence[Graph], weights: Sequence[Any], *, name: str | None = None) -> tuple[Graph, Any]:
    """The sum of matrices of one shape, as a graph and its weights."""
    if not all(isinstance(each, list | tuple) for each in (graphs, weights)) or not 0 < len(graphs) == len(weights):
        raise InvalidArgument("csrsum: 'graphs' and 'weights' must be lists of one length, of at least 1")
    builder = Builder()
    terms = [
        _matrix("csrsum", builder, (f"graphs[{i}]", graph), (f"weights[{i}]", weights[i]))
        for i, graph in enumerate(graphs)
    ]
    promoted = build.promote([term for _, term in terms])
    with deleted_on_failure(derive(DeriveGraph("sum", name=name), graphs)) as c:
        result = c.relation(builder)
        sampled = [make("sample", term, relation, result) for (relation, _), term in zip(terms, promoted, strict=True)]
        return c, values.finish(builder, [build.add_all(sampled)])[0]


@opaque
def csrmask(a: Graph, a_weights: Any, b: Graph) -> Any:
    """`a`'s weights at each of `b`'s edges, or 0 where `a` has no such edge."""
    builder = Builder()
    relation, weights = _matrix("csrmask", builder, ("a", a), ("a_weights", a_weights))
    mask = require_graph("csrmask", "b", b).relation(builder)
    return values.finish(builder, [make("sample", build.as_float(weights), relation, mask)])[0]


def _matrix(name: str, builder: Builder, graph: tuple[str, Graph], weights: tuple[str, Any]) -> tuple[Node, Node]:
    relation = require_graph(name, *graph).relation(builder)
    entries = builder.operand(weights[1], f"{name}: '{weights[0]}'", relation.domain)
    if entries.shape:
        raise InvalidArgument(f"{name}: '{weights[0]}' has rows of shape {entries.shape}; pass one number per edge")
    return relation, entries
