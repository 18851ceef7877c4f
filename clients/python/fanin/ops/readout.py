"""Between the rows of a batch and one row for each of its graphs. Any other graph is a batch of one.

A `feat` or a `weight` is a field's name, a Value or an array.
"""

import functools
from typing import Any

import numpy as np

from fanin import arrays, ops
from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import require_graph
from fanin.graphs.field_views import FieldReader
from fanin.graphs.graph_types import Relation
from fanin.handles import Graph
from fanin.lazy.values import Value, compute, value
from fanin.protocol.commands import Frame
from fanin.torch_hooks.dynamo import opaque


@opaque
def readout_nodes(graph: Graph, feat: Any, weight: Any = None, *, op: str = "sum", ntype: str | None = None) -> Any:
    """The `sum`, `mean`, `max` or `min` of `feat` times `weight` over each graph's nodes."""
    return _readout(graph, require_graph("readout_nodes", "graph", graph).types.node(ntype), feat, weight, op)


@opaque
def readout_edges(graph: Graph, feat: Any, weight: Any = None, *, op: str = "sum", etype: Relation = None) -> Any:
    """`readout_nodes`, over each graph's edges."""
    return _readout(graph, require_graph("readout_edges", "graph", graph).types.relation(etype), feat, weight, op)


sum_nodes, mean_nodes, max_nodes = (functools.partial(readout_nodes, op=op) for op in ("sum", "mean", "max"))
sum_edges, mean_edges, max_edges = (functools.partial(readout_edges, op=op) for op in ("sum", "mean", "max"))


@opaque
def softmax_nodes(graph: Graph, feat: Any, *, ntype: str | None = None) -> Any:
    """Softmax among each graph's nodes."""
    return _softmax(graph, require_graph("softmax_nodes", "graph", graph).types.node(ntype), feat)


@opaque
def softmax_edges(graph: Graph, feat: Any, *, etype: Relation = None) -> Any:
    """Softmax among each graph's edges."""
    return _softmax(graph, require_graph("softmax_edges", "graph", graph).types.relation(etype), feat)


@opaque
def broadcast_nodes(graph: Graph, graph_feat: Any, *, ntype: str | None = None) -> Any:
    """Each graph's row of `graph_feat`, for each of its nodes."""
    return _broadcast(graph, require_graph("broadcast_nodes", "graph", graph).types.node(ntype), graph_feat)


@opaque
def broadcast_edges(graph: Graph, graph_feat: Any, *, etype: Relation = None) -> Any:
    """Each graph's row of `graph_feat`, for each of its edges."""
    return _broadcast(graph, require_graph("broadcast_edges", "graph", graph).types.relation(etype), graph_feat)


@opaque
def topk_nodes(
    graph: Graph, feat: Any, k: int, *, descending: bool = True, sortby: int | None = None, ntype: str | None = None
) -> tuple[Any, Any]:
    """Each graph's `k` best rows, as `(graphs, k, width)`, and their positions in that graph.

    Rows are ranked by the column `sortby`, or else each column by itself. A smaller graph is padded with 0.
    """
    return _topk(graph, require_graph("topk_nodes", "graph", graph).types.node(ntype), feat, k, descending, sortby)


@opaque
def topk_edges(
    graph: Graph, feat: Any, k: int, *, descending: bool = True, sortby: int | None = None, etype: Relation = None
) -> tuple[Any, Any]:
    """`topk_nodes`, among each graph's edges."""
    return _topk(graph, require_graph("topk_edges", "graph", graph).types.relation(etype), feat, k, descending, sortby)


def _operand(graph: Graph, frame: Frame, x: Any) -> Any:
    return FieldReader(graph).read(frame, x) if isinstance(x, str) else x


def _readout(graph: Graph, frame: Frame, feat: Any, weight: Any, op: str) -> Any:
    sizes, feat, weight = graph.batch_sizes(frame), _operand(graph, frame, feat), _operand(graph, frame, weight)
    if weight is None:
        return ops.segment_reduce(sizes, feat, op, client=graph.client)
    weighted = ops.segment_reduce(sizes, value(feat) * value(weight), op, client=graph.client)
    return weighted if isinstance(feat, Value) or isinstance(weight, Value) else compute(weighted)[0]


def _softmax(graph: Graph, frame: Frame, feat: Any) -> Any:
    return ops.segment_softmax(graph.batch_sizes(frame), _operand(graph, frame, feat), client=graph.client)


def _broadcast(graph: Graph, frame: Frame, rows: Any) -> Any:
    sizes, rows = graph.batch_sizes(frame), rows if isinstance(rows, Value) else arrays.as_array(rows, "'graph_feat'")
    if rows.shape[:1] != (len(sizes),):
        if len(sizes) > 1 or isinstance(rows, Value):
            raise InvalidArgument(
                f"'graph_feat' has shape {tuple(rows.shape)}, but there are {len(sizes)} graphs; pass a row for each"
            )
        rows = rows[None]  # a single graph's row, without its first axis
    return arrays.rows_at(rows, np.arange(len(sizes)).repeat(sizes))


def _topk(graph: Graph, frame: Frame, feat: Any, k: int, descending: bool, sortby: int | None) -> tuple[Any, Any]:
    sizes, x = np.array(graph.batch_sizes(frame)), _operand(graph, frame, feat)
    x = graph.fetch(x)[0] if isinstance(x, Value) else arrays.as_array(x, "topk: 'feat'")
    if x.ndim != 2 or len(x) != sizes.sum():
        raise InvalidArgument(f"topk: 'feat' has shape {tuple(x.shape)}; pass ({sizes.sum()}, width)")
    if sortby is not None and sortby not in range(-x.shape[1], x.shape[1]):
        raise InvalidArgument(f"topk: 'sortby' is {quote(sortby)}, but there are {x.shape[1]} columns")
    scores = arrays.to_numpy(x if sortby is None else x[:, [sortby]])
    ranks = np.unique(scores, return_inverse=True)[1].reshape(scores.shape)  # unlike scores, any can be negated
    owners = np.broadcast_to(np.arange(len(sizes)).repeat(sizes)[:, None], ranks.shape)
    order = np.lexsort((-ranks if descending else ranks, owners), axis=0)
    starts, places = (sizes.cumsum() - sizes)[:, None], np.arange(arrays.as_count(k, "topk: 'k'"))
    is_real = places < sizes[:, None]
    rows = arrays.with_filled_rows(order, 1, len(x), "order")[np.where(is_real, starts + places, len(x))]
    best = arrays.with_filled_rows(x, 1, 0, "feat")[rows, np.arange(x.shape[1])]
    positions = np.where(is_real[..., None], rows - starts[..., None], places[:, None])
    positions = positions if sortby is None else positions[..., 0]
    return best, arrays.to_torch(positions).to(x.device) if arrays.is_torch(x) else positions
