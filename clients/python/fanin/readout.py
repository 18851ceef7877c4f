"""One row for each graph of a batch."""

from typing import Any

from fanin import ops
from fanin.dynamo import opaque
from fanin.frames import Fields
from fanin.graphs import Graph, require_graph
from fanin.values import Value, compute, value


@opaque
def readout_nodes(graph: Graph, feat: Any, weight: Any = None, *, op: str = "sum", ntype: str | None = None) -> Any:
    """The `sum`, `mean`, `max` or `min` of `feat` times `weight` over each graph's nodes.

    Args:
        feat: A field's name, a Value or an array. Likewise `weight`.
    """
    require_graph("readout_nodes", "graph", graph)
    return _readout(graph, graph.nodes[ntype].data, graph.batch_sizes(graph.to_ntype(ntype)), feat, weight, op)


@opaque
def readout_edges(graph: Graph, feat: Any, weight: Any = None, *, op: str = "sum", etype: Any = None) -> Any:
    """`readout_nodes`, over each graph's edges."""
    require_graph("readout_edges", "graph", graph)
    return _readout(
        graph, graph.edges[etype].data, graph.batch_sizes(graph.to_canonical_etype(etype)), feat, weight, op
    )


def _readout(graph: Graph, fields: Fields, sizes: list[int], feat: Any, weight: Any, op: str) -> Any:
    feat, weight = (fields[x] if isinstance(x, str) else x for x in (feat, weight))
    if weight is None:
        return ops.segment_reduce(sizes, feat, op, client=graph.client)
    weighted = ops.segment_reduce(sizes, value(feat) * value(weight), op, client=graph.client)
    return weighted if isinstance(feat, Value) or isinstance(weight, Value) else compute(weighted)[0]
