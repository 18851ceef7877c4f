"""Layers that aggregate their neighbours' features as they are."""

import math
from typing import Any

import torch
from torch import nn

from fanin import fn, ops
from fanin.errors import InvalidArgument, require_choice
from fanin.graphs.passing.bucketing import Eager
from fanin.graphs.passing.vertex import VertexProgram
from fanin.handles import Graph
from fanin.ir import make
from fanin.lazy import values
from fanin.lazy.values import Value
from fanin.nn import fusing
from fanin.nn.common import Activation, NeedsInEdges, aggregate, degrees, ends, normalised_sum
from fanin.nn.fusing import through
from fanin.torch_hooks.dynamo import opaque
from fanin.utils import expand_as_pair

_NORM_POWERS = {"none": (0, 0), "left": (-1, 0), "right": (0, -1), "both": (-0.5, -0.5)}


class GraphConv(NeedsInEdges):
    """The graph convolution of GCN (Kipf and Welling, 2017).

        out[v] = sum(feat[u] / sqrt(out_degree(u) * in_degree(v)) for each edge from u to v) @ weight + bias

    It adds no self-loops, so call `g.add_self_loop()` for a node to see its own features.

    Args:
        in_feats: The width of the input.
        out_feats: The width of the output.
        norm: `both` is the formula above. `right` divides by the in-degree alone, `left` by the out-degree alone, and
            `none` by nothing. Degrees count edges, never edge weights.
        weight: Whether the layer has a weight matrix of its own.
        bias: Whether it has a bias.
        activation: A function to apply to the result.
        allow_zero_in_degree: Whether to accept nodes with no in-edges, which otherwise raise `InvalidArgument`.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.GraphConv(2, 4)(g, torch.ones(3, 2)).shape
        torch.Size([3, 4])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: str = "both",
        weight: bool = True,
        bias: bool = True,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        require_choice("GraphConv: 'norm'", norm, _NORM_POWERS)
        self._norm, self._activation = norm, activation
        self.weight = nn.Parameter(torch.empty(in_feats, out_feats)) if weight else None
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight again, by Glorot's uniform rule, and set the bias to 0.

        Examples:
            >>> fanin.nn.GraphConv(2, 4).reset_parameters()
        """
        if self.weight is not None:
            nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, graph: Graph, feat: Any, weight: Any = None, edge_weight: Any = None) -> Any:
        """Convolve features over a graph or a block.

        Args:
            feat: `(num_src_nodes, in_feats)`, as a tensor or a Value. Of a `(source, destination)` pair, the first is
                used.
            weight: `(in_feats, out_feats)`, for a layer that was built with `weight=False`.
            edge_weight: One number per edge, which scales its message.

        Returns:
            `(num_dst_nodes, out_feats)`. It is lazy if `feat` is a Value.

        Examples:
            >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
            >>> fanin.nn.GraphConv(2, 4)(g, fanin.value(torch.ones(3, 2)), edge_weight=torch.ones(3))
            <fanin.Value float32[3 nodes, 4], lazy>
        """
        self.check_in_edges(graph, feat)
        if weight is not None and self.weight is not None:
            raise InvalidArgument(
                "GraphConv: 'weight' was passed, but the layer has its own; build it with weight=False"
            )
        weight, h = self.weight if weight is None else weight, expand_as_pair(feat)[0]
        first = weight is not None and fusing.multiplies_first(graph, h, edge_weight, *weight.shape[:2])
        relu = fusing.is_relu(self._activation)
        h = _convolve(graph, h, edge_weight, weight, self.bias, self._norm, first, relu)
        return self._activation(h) if self._activation and not relu else h


@fusing.one_program(feat="u", edge_weight="e")
def _convolve(
    graph: Graph, h: Any, edge_weight: Any, weight: Any, bias: Any, norm: str, first: bool, relu: bool
) -> Any:
    h = normalised_sum(graph, h @ weight if first else h, edge_weight, *_NORM_POWERS[norm])
    h = h if first or weight is None else h @ weight
    h = h if bias is None else h + bias
    return h.relu() if relu else h


class EdgeWeightNorm(nn.Module):
    """Divides edge weights by the weighted degrees, for a `GraphConv` with `norm="none"`.

        out[e] = weight[e] / sqrt(sum(weights out of e's source) * sum(weights into its destination))

    Args:
        norm: `both` is the formula above. `right` divides by the sum at the destination, and `none` by nothing.
        eps: Added to each sum.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> fanin.nn.EdgeWeightNorm("right")(g, torch.tensor([5.0, 1.0, 3.0]))
        tensor([1.0000, 0.2500, 0.7500])
    """

    def __init__(self, norm: str = "both", eps: float = 0.0) -> None:
        super().__init__()
        require_choice("EdgeWeightNorm: 'norm'", norm, ("both", "right", "none"))
        self._norm, self._eps = norm, eps

    def forward(self, graph: Graph, edge_weight: Any) -> Any:
        """Normalise `edge_weight`, which has one number per edge, as the result does. `both` needs them above 0.

        Examples:
            >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
            >>> fanin.nn.EdgeWeightNorm("right")(g, fanin.value(torch.ones(3)))
            <fanin.Value float32[3 edges], lazy>
        """
        if edge_weight.ndim != 1:
            raise InvalidArgument(f"EdgeWeightNorm: 'edge_weight' has {edge_weight.ndim} axes; pass a number an edge")
        if self._norm == "none":
            return edge_weight
        if self._norm == "right":
            return ops.e_div_v(graph, edge_weight, ops.copy_e_sum(graph, edge_weight) + self._eps)
        is_lazy = isinstance(edge_weight, Value)
        out = _normalised_at_both_ends(graph, edge_weight, self._eps, is_lazy)
        return out if is_lazy else out.torch() if isinstance(edge_weight, torch.Tensor) else out.numpy()


@opaque
def _normalised_at_both_ends(graph: Graph, edge_weight: Any, eps: float, allows_zero: bool) -> Value:
    """The weights are checked when it runs, so a deployed program checks those that were appended."""
    weight = values.value(edge_weight)
    sent, received = _sum_of_out_edges(graph, weight=weight), ops.copy_e_sum(graph, weight)
    scale = ops.u_mul_v(graph, (sent + eps) ** -0.5, (received + eps) ** -0.5)
    refused = (weight < 0) | (scale == math.inf) if allows_zero else weight <= 0
    problem = "EdgeWeightNorm: norm='both' takes roots, so every weight must be above 0"
    return values.combine("require", [weight * scale, ~refused], lambda *nodes: make("require", *nodes, label=problem))


@VertexProgram
def _sum_of_out_edges(v: Any) -> Any:
    return v.sum(v.outedges.weight)


class SAGEConv(nn.Module):
    """The layer of GraphSAGE (Hamilton, Ying and Leskovec, 2017).

        out[v] = fc_self(feat[v]) + fc_neigh(aggregate(feat[u] for each edge from u to v))

    Args:
        in_feats: The width of the input, or a pair of the sources' and the destinations' widths.
        out_feats: The width of the output.
        aggregator_type: `mean`; `gcn`, a mean that takes in the node itself, in place of `fc_self`; `pool`, the maximum
            after a linear layer and a ReLU; or `lstm`, which runs in the caller's process.
        feat_drop: The rate of dropout on the input.
        bias: Whether it has a bias.
        norm: A function to apply last, after the activation.
        activation: A function to apply to the result.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.SAGEConv(2, 4, "mean")(g, torch.ones(3, 2)).shape
        torch.Size([3, 4])
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        aggregator_type: str,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Activation = None,
        activation: Activation = None,
    ) -> None:
        super().__init__()
        require_choice("SAGEConv: 'aggregator_type'", aggregator_type, ("mean", "gcn", "pool", "lstm"))
        source_width, destination_width = expand_as_pair(in_feats)
        self._aggregator, self.norm, self.activation = aggregator_type, norm, activation
        self.feat_drop = nn.Dropout(feat_drop)
        if aggregator_type == "pool":
            self.fc_pool = nn.Linear(source_width, source_width)
        if aggregator_type == "lstm":
            self.lstm = nn.LSTM(source_width, source_width, batch_first=True)
        self.fc_neigh = nn.Linear(source_width, out_feats, bias=False)
        if aggregator_type == "gcn":
            self.bias = nn.Parameter(torch.zeros(out_feats)) if bias else None
        else:
            self.fc_self = nn.Linear(destination_width, out_feats, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the linear weights again, by Glorot's uniform rule, and reset any LSTM. The linear biases are kept.

        Examples:
            >>> fanin.nn.SAGEConv(2, 4, "mean").reset_parameters()
        """
        for name, part in self.named_children():
            if isinstance(part, nn.LSTM):
                part.reset_parameters()
            elif isinstance(part, nn.Linear) and name.startswith("fc_"):
                nn.init.xavier_uniform_(part.weight, nn.init.calculate_gain("relu"))

    def forward(self, graph: Graph, feat: Any, edge_weight: Any = None) -> Any:
        """Combine each node's features with its neighbours', on a graph or a block.

        Args:
            feat: `(num_src_nodes, in_feats)`, as a tensor or a Value; or a `(source, destination)` pair of them.
            edge_weight: One number per edge, which scales its message.

        Returns:
            `(num_dst_nodes, out_feats)`. It is lazy if `feat` is a Value.

        Examples:
            >>> block = fanin.create_block(([1, 2], [0, 0]))
            >>> fanin.nn.SAGEConv(2, 4, "mean")(block, torch.ones(3, 2)).shape
            torch.Size([1, 4])
        """
        sources, own = ends(graph, feat, self.feat_drop)
        how, fc = self._aggregator, self.fc_neigh
        relu = how != "lstm" and fusing.is_relu(self.activation)
        if how == "lstm":
            h = fc(self._run_lstm(graph, sources, edge_weight)) + self.fc_self(own)
        else:
            first = how != "pool" and fusing.multiplies_first(
                graph, sources, edge_weight, fc.in_features, fc.out_features
            )
            pool = fusing.linear(self.fc_pool) if how == "pool" else None
            last = self.bias if how == "gcn" else fusing.linear(self.fc_self)
            h = _sage(graph, sources, own, edge_weight, how, pool, fusing.linear(fc), last, first, relu)
        h = self.activation(h) if self.activation and not relu else h
        return self.norm(h) if self.norm else h

    def _run_lstm(self, graph: Graph, sources: Any, edge_weight: Any) -> Any:
        def last_state(nodes: Any) -> dict[str, Any]:
            _, (hidden, _) = self.lstm(torch.as_tensor(nodes.mailbox["m"]))
            return {"out": hidden[0]}

        with graph.local_scope():
            graph.srcdata["h"] = sources
            graph.dstdata["out"] = torch.zeros(graph.num_dst_nodes(), self.lstm.hidden_size).to(self.fc_neigh.weight)
            if edge_weight is not None:
                graph.edata["w"] = edge_weight
            graph.update_all(
                fn.copy_u("h", "m") if edge_weight is None else fn.u_mul_e("h", "w", "m"), Eager(last_state)
            )
            return graph.dstdata["out"]


@fusing.one_program(feat="u", own="v", edge_weight="e")
def _sage(
    graph: Graph, sources: Any, own: Any, weight: Any, how: str, pool: Any, fc: Any, last: Any, first: bool, relu: bool
) -> Any:
    """`last` is the bias if the aggregator is `gcn`, and else the linear layer of a node's own features."""
    sent = through(pool, sources).relu() if how == "pool" else through(fc, sources) if first else sources
    h = aggregate(graph, {"pool": "max", "gcn": "sum"}.get(how, how), sent, weight)
    if how == "gcn":
        h = h + (sent if own is sources else through(fc, own) if first else own)
        h = h / (degrees(graph.in_degrees, h) + 1)
    h = h if first else through(fc, h)
    h = h + through(last, own) if how != "gcn" else h if last is None else h + last
    return h.relu() if relu else h


class GINConv(nn.Module):
    """The layer of the graph isomorphism network, GIN (Xu and others, 2019).

        out[v] = apply_func((1 + eps) * feat[v] + aggregate(feat[u] for each edge from u to v))

    Args:
        apply_func: A function or a module, usually a small MLP. By default, none.
        aggregator_type: `sum`, `max` or `mean`.
        init_eps: The first value of `eps`.
        learn_eps: Whether `eps` is a parameter to train.
        activation: A function to apply to the result.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.GINConv(torch.nn.Linear(2, 4))(g, torch.ones(3, 2)).shape
        torch.Size([3, 4])
    """

    def __init__(
        self,
        apply_func: Activation = None,
        aggregator_type: str = "sum",
        init_eps: float = 0,
        learn_eps: bool = False,
        activation: Activation = None,
    ) -> None:
        super().__init__()
        require_choice("GINConv: 'aggregator_type'", aggregator_type, ("sum", "max", "mean"))
        self.apply_func, self._aggregator, self.activation = apply_func, aggregator_type, activation
        self.eps = (nn.Parameter if learn_eps else nn.Buffer)(torch.tensor([float(init_eps)]))

    def forward(self, graph: Graph, feat: Any, edge_weight: Any = None) -> Any:
        """Combine each node's features with its neighbours', on a graph or a block.

        Args:
            feat: A row per source node, as a tensor or a Value; or a `(source, destination)` pair of them.
            edge_weight: One number per edge, which scales its message.

        Returns:
            A row per destination node, as `apply_func` shapes it. It is lazy if `feat` is a Value.

        Examples:
            >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
            >>> fanin.nn.GINConv()(g, torch.tensor([1.0, 2.0, 4.0]))
            tensor([1., 3., 7.])
        """
        sources, own = ends(graph, feat)
        leading, others = fusing.leading_layers(self.apply_func)
        h = _gin(graph, sources, own, edge_weight, 1 + self.eps, self._aggregator, *leading)
        for part in others:
            h = part(h)
        return self.activation(h) if self.activation else h


@fusing.one_program(feat="u", own="v", edge_weight="e")
def _gin(graph: Graph, sources: Any, own: Any, edge_weight: Any, share: Any, reducer: str, *layers: Any) -> Any:
    return fusing.through_leading(layers, own * share + aggregate(graph, reducer, sources, edge_weight))
