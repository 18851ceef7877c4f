"""Between the rows of a batch and one row for each of its graphs. Any other graph is a batch of one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fanin import arrays, ops
from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import require_graph
from fanin.graphs.field_views import FieldReader
from fanin.graphs.graph_types import Relation
from fanin.handles import Graph
from fanin.ir.reducers import REDUCERS
from fanin.lazy.values import Value, compute, value
from fanin.protocol.commands import Frame
from fanin.torch_hooks.dynamo import opaque


@opaque
def readout_nodes(graph: Graph, feat: Any, weight: Any = None, *, op: str = "sum", ntype: str | None = None) -> Any:
    """Reduce the nodes of each graph of a batch to one row. Any other graph is a batch of one.

        out[i] = op(feat[v] * weight[v] for each node v of graph i)

    Args:
        feat: A node field's name, or an array or a Value with a row per node.
        weight: Likewise. It multiplies `feat`, and its rows broadcast.
        op: Any of `ops.gspmm`'s reducers, such as `sum`, `mean`, `max` or `min`.
        ntype: The node type, if the graph has several.

    Returns:
        One row per graph, and 0 for a graph with no nodes. It is lazy if an operand is a Value or a stored field.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.readout_nodes(g, np.array([1.0, 2.0, 3.0, 4.0, 5.0]), op="min")
        array([1., 3.])
    """
    return _readout(graph, require_graph("readout_nodes", "graph", graph).types.node(ntype), feat, weight, op)


@opaque
def readout_edges(graph: Graph, feat: Any, weight: Any = None, *, op: str = "sum", etype: Relation = None) -> Any:
    """Reduce the edges of each graph of a batch to one row. Any other graph is a batch of one.

        out[i] = op(feat[e] * weight[e] for each edge e of graph i)

    Args:
        feat: An edge field's name, or an array or a Value with a row per edge.
        weight: Likewise. It multiplies `feat`, and its rows broadcast.
        op: Any of `ops.gspmm`'s reducers, such as `sum`, `mean`, `max` or `min`.
        etype: The relation, if the graph has several.

    Returns:
        One row per graph, and 0 for a graph with no edges. It is lazy if an operand is a Value or a stored field.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.readout_edges(g, np.array([1.0, 2.0, 3.0]), op="min")
        array([1., 2.])
    """
    return _readout(graph, require_graph("readout_edges", "graph", graph).types.relation(etype), feat, weight, op)


def _named_readouts(reducer: str, example_result: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def of_nodes(graph: Graph, feat: Any, weight: Any = None, *, op: str = reducer, ntype: str | None = None) -> Any:
        return readout_nodes(graph, feat, weight, op=op, ntype=ntype)

    def of_edges(graph: Graph, feat: Any, weight: Any = None, *, op: str = reducer, etype: Relation = None) -> Any:
        return readout_edges(graph, feat, weight, op=op, etype=etype)

    for function, member, choice in (
        (of_nodes, "node", "ntype: The node type"),
        (of_edges, "edge", "etype: The relation"),
    ):
        function.__name__ = function.__qualname__ = f"{reducer}_{member}s"  # by which it is pickled
        function.__doc__ = f"""For each graph of a batch, {REDUCERS[reducer].meaning} over its {member}s.

        Any other graph is a batch of one.

        Args:
            feat: The name of a field of the {member}s, or an array or a Value with a row per {member}.
            weight: Likewise. It multiplies `feat`, and its rows broadcast.
            op: Another reducer to use instead, as for `readout_{member}s`.
            {choice}, if the graph has several.

        Returns:
            One row per graph, and 0 for one with no {member}s. It is lazy if an operand is a Value or a stored field.

        Examples:
            >>> g = fanin.batch([fanin.graph(([0], [0])), fanin.graph(([0, 1], [1, 0]))])
            >>> fanin.{function.__name__}(g, np.array([1.0, 2.0, 4.0]))
            {example_result}
        """
    return of_nodes, of_edges


sum_nodes, sum_edges = _named_readouts("sum", "array([1., 6.])")
mean_nodes, mean_edges = _named_readouts("mean", "array([1., 3.])")
max_nodes, max_edges = _named_readouts("max", "array([1., 4.])")


@opaque
def softmax_nodes(graph: Graph, feat: Any, *, ntype: str | None = None) -> Any:
    """Softmax among the nodes of each graph of a batch. Any other graph is a batch of one.

    Args:
        feat: A node field's name, or an array or a Value with a row per node.
        ntype: The node type, if the graph has several.

    Returns:
        The shape of `feat`. It is lazy if that is a Value or a stored field.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.softmax_nodes(g, np.zeros(5)).round(2)
        array([0.5 , 0.5 , 0.33, 0.33, 0.33])
    """
    return _softmax(graph, require_graph("softmax_nodes", "graph", graph).types.node(ntype), feat)


@opaque
def softmax_edges(graph: Graph, feat: Any, *, etype: Relation = None) -> Any:
    """Softmax among the edges of each graph of a batch. Any other graph is a batch of one.

    Args:
        feat: An edge field's name, or an array or a Value with a row per edge.
        etype: The relation, if the graph has several.

    Returns:
        The shape of `feat`. It is lazy if that is a Value or a stored field.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.softmax_edges(g, np.zeros(3))
        array([1. , 0.5, 0.5])
    """
    return _softmax(graph, require_graph("softmax_edges", "graph", graph).types.relation(etype), feat)


@opaque
def broadcast_nodes(graph: Graph, graph_feat: Any, *, ntype: str | None = None) -> Any:
    """Give each node of a batch the row of its graph. Any other graph is a batch of one.

    Args:
        graph_feat: An array or a Value with a row per graph.
        ntype: The node type, if the graph has several.

    Returns:
        One row per node.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.broadcast_nodes(g, torch.tensor([1.0, 2.0]))
        tensor([1., 1., 2., 2., 2.])
    """
    return _broadcast(graph, require_graph("broadcast_nodes", "graph", graph).types.node(ntype), graph_feat)


@opaque
def broadcast_edges(graph: Graph, graph_feat: Any, *, etype: Relation = None) -> Any:
    """Give each edge of a batch the row of its graph. Any other graph is a batch of one.

    Args:
        graph_feat: An array or a Value with a row per graph.
        etype: The relation, if the graph has several.

    Returns:
        One row per edge.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.broadcast_edges(g, torch.tensor([1.0, 2.0]))
        tensor([1., 2., 2.])
    """
    return _broadcast(graph, require_graph("broadcast_edges", "graph", graph).types.relation(etype), graph_feat)


@opaque
def topk_nodes(
    graph: Graph, feat: Any, k: int, *, descending: bool = True, sortby: int | None = None, ntype: str | None = None
) -> tuple[Any, Any]:
    """The `k` best node rows of each graph of a batch. They are ranked in this process, so a Value is fetched.

    Args:
        feat: A node field's name, or an array or a Value, of the shape `(num_nodes, width)`.
        k: How many rows to keep. A smaller graph is padded with 0.
        descending: Whether the largest come first.
        sortby: The column that ranks whole rows. By default, each column is ranked by itself.
        ntype: The node type, if the graph has several.

    Returns:
        The rows, as `(graphs, k, width)`, and their positions in their own graph. Those have the same shape, or
        `(graphs, k)` with `sortby`.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> best, positions = fanin.topk_nodes(g, torch.tensor([[1.0], [2.0], [5.0], [4.0], [3.0]]), 1, sortby=0)
        >>> best.tolist(), positions.tolist()
        ([[[2.0]], [[5.0]]], [[1], [0]])
    """
    return _topk(graph, require_graph("topk_nodes", "graph", graph).types.node(ntype), feat, k, descending, sortby)


@opaque
def topk_edges(
    graph: Graph, feat: Any, k: int, *, descending: bool = True, sortby: int | None = None, etype: Relation = None
) -> tuple[Any, Any]:
    """The `k` best edge rows of each graph of a batch. They are ranked in this process, so a Value is fetched.

    Args:
        feat: An edge field's name, or an array or a Value, of the shape `(num_edges, width)`.
        k: How many rows to keep. A smaller graph is padded with 0.
        descending: Whether the largest come first.
        sortby: The column that ranks whole rows. By default, each column is ranked by itself.
        etype: The relation, if the graph has several.

    Returns:
        The rows, as `(graphs, k, width)`, and their ids in their own graph. Those have the same shape, or `(graphs, k)`
        with `sortby`.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> best, ids = fanin.topk_edges(g, torch.tensor([[1.0], [2.0], [3.0]]), 1, sortby=0)
        >>> best.tolist(), ids.tolist()
        ([[[1.0]], [[3.0]]], [[0], [1]])
    """
    return _topk(graph, require_graph("topk_edges", "graph", graph).types.relation(etype), feat, k, descending, sortby)


def _operand(graph: Graph, frame: Frame, x: Any) -> Any:
    return FieldReader(graph).read(frame, x) if isinstance(x, str) else x


def _sizes(graph: Graph, frame: Frame) -> np.ndarray:
    return np.array(graph.batch_sizes(frame), np.int64)


def _readout(graph: Graph, frame: Frame, feat: Any, weight: Any, op: str) -> Any:
    sizes, feat, weight = _sizes(graph, frame), _operand(graph, frame, feat), _operand(graph, frame, weight)
    if weight is None:
        return ops.segment_reduce(sizes, feat, op, client=graph.client)
    weighted = ops.segment_reduce(sizes, value(feat) * value(weight), op, client=graph.client)
    return weighted if isinstance(feat, Value) or isinstance(weight, Value) else compute(weighted)[0]


def _softmax(graph: Graph, frame: Frame, feat: Any) -> Any:
    return ops.segment_softmax(_sizes(graph, frame), _operand(graph, frame, feat), client=graph.client)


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
