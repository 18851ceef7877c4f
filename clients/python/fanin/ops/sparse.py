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
    """The product `a @ b` of two sparse matrices, each given as a graph whose sources are its rows.

        out[i, k] = sum(a[i, j] * b[j, k] for each j)

    Args:
        a: The left matrix's entries. It has as many destinations as `b` has sources.
        a_weights: One number per edge of `a`.
        b: The right matrix's entries, on the same engine.
        b_weights: One number per edge of `b`.
        num_vtypes: 2 makes a square product bipartite, as any other is.
        name: For the resulting graph.

    Returns:
        `(graph, weights)`. The graph has an edge wherever a path does, even of weight 0, sorted by source and then
        destination.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> w = np.array([10.0, 20.0, 30.0])
        >>> two_hops, weights = ops.csrmm(g, w, g, w)
        >>> two_hops.edges(), weights
        ((array([0]), array([2])), array([300.]))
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
    """The sum of sparse matrices, each given as a graph whose sources are its rows.

    Args:
        graphs: A list of graphs on one engine, with the same numbers of sources and of destinations.
        weights: For each graph, one number per edge.
        name: For the resulting graph.

    Returns:
        `(graph, weights)`. The graph has one edge wherever any of `graphs` has, sorted by source and then destination.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> total, weights = ops.csrsum([g, g], [np.array([10.0, 20.0, 30.0]), np.ones(3)])
        >>> weights
        array([11., 21., 31.])
    """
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
    """Read a sparse matrix at the edges of another graph.

    Args:
        a: The matrix's entries, as a graph whose sources are its rows.
        a_weights: One number per edge of `a`. Those of parallel edges add up.
        b: A graph on the same engine, with the same numbers of sources and of destinations.

    Returns:
        One number per edge of `b`, which is 0 where `a` has no such edge.

    Examples:
        >>> client = fanin.connect()
        >>> a, b = client.create_graph(([0, 0, 1], [1, 2, 2])), client.create_graph(([1, 2], [2, 0]))
        >>> ops.csrmask(a, np.array([10.0, 20.0, 30.0]), b)
        array([30.,  0.])
    """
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
