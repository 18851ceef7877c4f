"""What the layers share."""

import numbers
import weakref
from collections.abc import Callable
from typing import Any

import torch

from fanin import ops
from fanin.errors import InvalidArgument, quote
from fanin.fn import combine
from fanin.graphs.core import require_graph
from fanin.handles import Graph
from fanin.ir import Node, build, dtypes, make
from fanin.lazy import values
from fanin.lazy.builder import Builder
from fanin.lazy.call_cache import remembered
from fanin.lazy.values import Value
from fanin.protocol.commands import DROPOUT_MASK
from fanin.torch_hooks import torch_modes
from fanin.torch_hooks.dynamo import opaque
from fanin.utils import expand_as_pair

Activation = Callable[[Any], Any] | None

# The version of each graph that was last found to have them, since looking makes the host wait for the device.
_with_in_edges: weakref.WeakKeyDictionary[Graph, int] = weakref.WeakKeyDictionary()


def ends(graph: Graph, feat: Any, dropout: Callable[[Any], Any] = lambda x: x) -> tuple[Any, Any]:
    """The features of the sources, and of the destinations, each with its own dropout if they came as a pair."""
    require_graph("the layer", "graph", graph)
    if not isinstance(feat, tuple):
        return expand_as_pair(dropout(feat), graph)
    if not isinstance(own := feat[1], Value) and len(own) != (count := graph.num_dst_nodes()):  # one would broadcast
        raise InvalidArgument(f"the second of 'feat' has {len(own)} rows, but there are {count} destination nodes")
    return dropout(feat[0]), dropout(own)


def require_homogeneous(layer: torch.nn.Module, graph: Graph, feat: Any) -> None:
    """For a layer that sends what it has received, and so needs the same nodes at both ends."""
    name = type(layer).__name__
    if not require_graph(name, "graph", graph).is_homogeneous:
        raise InvalidArgument(
            f"{name} takes several steps over one set of nodes, but the graph is a block or has several types; "
            "pass a homogeneous graph"
        )
    if isinstance(feat, tuple):
        raise InvalidArgument(f"{name}: 'feat' is a pair; pass one array with a row per node")


def require_at_least(label: str, count: Any, least: int) -> None:
    if not isinstance(count, numbers.Integral) or int(count) < least:
        raise InvalidArgument(f"{label} is {quote(count)}; pass an integer from {least} up")


def require_no_message(layer: torch.nn.Module) -> None:
    """For a layer whose `message` DGL calls. Ignoring a subclass's would quietly give a different model."""
    if callable(getattr(type(layer), "message", None)):
        raise InvalidArgument(
            f"{type(layer).__name__} has a 'message' method, which the fused layer would not call; "
            "override 'forward' too, and pass the method to update_all there"
        )


def drops(dropout: Any) -> bool:
    """By its own mode and not the layer's, since Monte Carlo dropout trains it alone. It may have been replaced."""
    return dropout.training and not isinstance(dropout, torch.nn.Identity) and getattr(dropout, "p", None) != 0


def dropped(dropout: Any, on_edges: Any, feat: Any) -> Any:
    """Beside lazy features the draw is labelled, so that `deploy` refuses it."""
    out = dropout(on_edges)
    if isinstance(out, Value) or not isinstance(feat, Value):
        return out
    builder = Builder()
    return values.lazy(builder, builder.operand(out, DROPOUT_MASK))


def degrees(count: Callable[..., Any], like: Any) -> Any:
    """`g.in_degrees` or `g.out_degrees`, shaped to scale the rows of `like`."""
    found = count(lazy=True).astype(like.dtype) if isinstance(like, Value) else torch.as_tensor(count()).to(like)
    return found.reshape(-1, *[1] * (like.ndim - 1))


def aggregate(graph: Graph, reducer: str, x: Any, edge_weight: Any) -> Any:
    out = ops.gspmm(graph, "copy_lhs" if edge_weight is None else "mul", reducer, x, edge_weight)
    return like(x, out)


def normalised_sum(
    graph: Graph, x: Any, edge_weight: Any, source_power: float, destination_power: float, source_side: str = "src"
) -> Any:
    """The weighted sum, with the rows at each end scaled by a power of their degree, as one program.

    A source's degree counts its out-edges, or if `source_side` is `dst`, its in-edges.
    """
    return like(x, _normalised_sum(graph, x, edge_weight, source_power, destination_power, source_side))


@opaque
@remembered
def _normalised_sum(
    graph: Graph, x: Any, edge_weight: Any, source_power: float, destination_power: float, source_side: str
) -> Any:
    builder = Builder()
    relation = graph.relation(builder)

    def scale(like: Node, side: str, power: float) -> Node:
        degree = build.reshape(make("degree", relation, side=side), (1,) * len(like.shape))
        degree = build.cast(degree, dtypes.computed_in([like.dtype]))
        return build.apply("pow", build.apply("maximum", degree, 1.0), float(power))

    sent = build.as_float(builder.operand(x, "the layer's 'feat'", relation.end("src")))
    messages = build.gather(sent, relation, "src")
    if source_power:
        messages = build.apply("mul", messages, build.gather(scale(sent, source_side, source_power), relation, "src"))
    if edge_weight is not None:
        label = "the layer's 'edge_weight'"
        messages = combine(
            "mul", ("the layer's 'feat'", messages), (label, builder.operand(edge_weight, label, relation.domain))
        )
    total = build.reduce(messages, relation)
    total = build.apply("mul", total, scale(total, "dst", destination_power)) if destination_power else total
    return values.finish(builder, [total])[0]


def like(features: Any, out: Any) -> Any:
    """Stored edge data makes a result lazy, but a layer answers in the kind of its features."""
    return out.torch() if isinstance(out, Value) and not isinstance(features, Value) else out


class NeedsInEdges(torch.nn.Module):
    def __init__(self, allow_zero_in_degree: bool) -> None:
        super().__init__()
        self._allow_zero_in_degree = allow_zero_in_degree

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Accept nodes with no in-edges from now on if `set_value` is true, and else refuse them.

        Examples:
            >>> fanin.nn.GraphConv(2, 4).set_allow_zero_in_degree(True)
        """
        self._allow_zero_in_degree = set_value

    @opaque
    def check_in_edges(self, graph: Graph, feat: Any) -> None:
        require_graph(type(self).__name__, "graph", graph)
        if isinstance(expand_as_pair(feat)[0], Value):  # it will run later, on the graph as it is then
            return
        if self._allow_zero_in_degree or _with_in_edges.get(graph) == (version := graph.describe()["version"]):
            return
        with torch_modes.eagerly():
            all_have = bool(graph.in_degrees().all())
        if not all_have:
            raise InvalidArgument(
                f"{type(self).__name__}: some nodes have no in-edges, so their output would ignore their "
                "features; use g.add_self_loop(), or pass allow_zero_in_degree=True"
            )
        _with_in_edges[graph] = version
