"""Layers in which each edge has a message of its own, made from its features or from both its ends."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from fanin import ops
from fanin.errors import InvalidArgument, require_choice
from fanin.graphs.core import require_graph
from fanin.handles import Graph
from fanin.lazy.values import Value
from fanin.nn import fusing
from fanin.nn.common import Activation, NeedsInEdges, aggregate, degrees, ends, require_no_message
from fanin.utils import expand_as_pair


class EdgeConv(NeedsInEdges):
    """The layer of the dynamic graph CNN for point clouds (Wang and others, 2019), with DGL's sign.

        out[v] = max(theta(feat[v] - feat[u]) + phi(feat[v]) for each edge from u to v)

    Args:
        in_feat: The width of the input.
        out_feat: The width of the output.
        batch_norm: Whether to normalise the messages over all the edges, before the maximum.
        allow_zero_in_degree: Whether to accept nodes with no in-edges, which then get 0. Otherwise they raise
            `InvalidArgument`.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.EdgeConv(2, 4)(g, torch.ones(3, 2)).shape
        torch.Size([3, 4])
    """

    def __init__(
        self, in_feat: int, out_feat: int, batch_norm: bool = False, allow_zero_in_degree: bool = False
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self.batch_norm = batch_norm
        self.theta, self.phi = nn.Linear(in_feat, out_feat), nn.Linear(in_feat, out_feat)
        if batch_norm:
            self.bn = nn.BatchNorm1d(out_feat)

    def forward(self, g: Graph, feat: Any) -> Any:
        """Convolve features over a graph or a block.

        Args:
            feat: `(num_src_nodes, in_feat)`, as a tensor or a Value; or a `(source, destination)` pair of them.

        Returns:
            `(num_dst_nodes, out_feat)`. It is lazy if `feat` is a Value, which with `batch_norm` needs `eval()`.

        Examples:
            >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
            >>> fanin.nn.EdgeConv(2, 4, batch_norm=True).eval()(g, fanin.value(torch.ones(3, 2)))
            <fanin.Value float32[3 nodes, 4], lazy>
        """
        sources, own = ends(g, feat)
        self.check_in_edges(g, own)
        if not self._splits(g, own):
            messages = ops.e_add_v(g, self.theta(ops.v_sub_u(g, own, sources)), self.phi(own))
            return ops.copy_e_max(g, self.bn(messages) if self.batch_norm else messages)
        sent = nn.functional.linear(sources, self.theta.weight)
        kept = sent if own is sources else nn.functional.linear(own, self.theta.weight)
        kept = kept + self.phi(own) + self.theta.bias
        if self.batch_norm:
            return _largest(g, sent, kept, *_batch_norm(self.bn, g, sent, kept))
        return _largest(g, sent, kept, None, None)

    def _splits(self, g: Graph, own: Any) -> bool:
        """Whether a message is a row of its destination less a row of its source, so that no edge needs one."""
        if not fusing.is_plain(self.theta, nn.Linear) or self.theta.bias is None:
            return False
        if not self.batch_norm:
            return True
        if not (fusing.is_plain(self.bn, nn.BatchNorm1d) and self.bn.affine and self.bn.track_running_stats):
            return False
        if self.bn.running_mean is None:  # as test-time adaptation leaves it
            return False
        return own.ndim == 2 and (not self.bn.training or (not isinstance(own, Value) and g.num_edges() > 1))


def _batch_norm(norm: nn.BatchNorm1d, g: Graph, sent: Any, kept: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale and shift that `norm` would apply to the edges' `kept[v] - sent[u]`. It keeps its statistics too."""
    mean, variance, seen = map(norm.get_buffer, ("running_mean", "running_var", "num_batches_tracked"))
    if norm.training:
        running, count = (mean, variance), g.num_edges()
        sent, kept = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (sent, kept))
        mean = (_over_edges(g.in_degrees, kept) - _over_edges(g.out_degrees, sent)) / count
        variance = _squares(g, sent, kept, mean).sum(0) / count
        seen += 1
        rate = 1 / int(seen) if norm.momentum is None else norm.momentum
        for old, new in zip(running, (mean, variance * (count / (count - 1))), strict=True):
            old.lerp_(new.detach().to(old.dtype), rate)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale.to(norm.weight.dtype), (norm.bias - mean * scale).to(norm.weight.dtype)


def _over_edges(count: Callable[..., Any], x: torch.Tensor) -> torch.Tensor:
    """The sum of one end's rows. A node with no edge takes no part, even if it is NaN."""
    times = degrees(count, x)
    return (x.where(times > 0, 0) * times).sum(0)


@fusing.one_program(always=True, feat="u", own="v")
def _squares(g: Graph, sent: Any, kept: Any, mean: Any) -> Any:
    return ops.copy_e_sum(g, ops.v_sub_u(g, kept - mean, sent) ** 2)


@fusing.one_program(always=True, feat="u", own="v")
def _largest(g: Graph, sent: Any, kept: Any, scale: Any, shift: Any) -> Any:
    if scale is not None:  # it may be negative, so it comes before the extreme
        sent, kept = sent * scale, kept * scale + shift
    return torch.where(degrees(g.in_degrees, kept) > 0, kept - ops.copy_u_min(g, sent), 0)


class NNConv(nn.Module):
    """The edge-conditioned convolution of MPNN (Gilmer and others, 2017), in which each edge makes its own matrix.

        out[v] = aggregate(feat[u] @ edge_func(efeat[e]) for each edge e from u to v) + res_fc(feat[v]) + bias

    Args:
        in_feats: The width of the input, or a pair of the sources' and the destinations' widths.
        out_feats: The width of the output.
        edge_func: A module or a function that gives `in_feats * out_feats` numbers for each edge.
        aggregator_type: `sum`, `mean` or `max`. As in DGL, `max` is taken of each term of the product with the matrix,
            before the terms are added.
        residual: Whether to add each node's own input, through a linear layer if the widths differ.
        bias: Whether it has a bias.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.NNConv(2, 4, torch.nn.Linear(5, 2 * 4))(g, torch.ones(3, 2), torch.ones(3, 5)).shape
        torch.Size([3, 4])
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        edge_func: Callable[[Any], Any],
        aggregator_type: str = "mean",
        residual: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        require_choice("NNConv: 'aggregator_type'", aggregator_type, ("sum", "mean", "max"))
        source_width, own_width = expand_as_pair(in_feats)
        self._shape, self._aggregator = (source_width, out_feats), aggregator_type
        self.edge_func = edge_func
        self.res_fc: nn.Module | None = None
        if residual:
            self.res_fc = nn.Identity() if own_width == out_feats else nn.Linear(own_width, out_feats, bias=False)
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the residual weight again, by Glorot's normal rule, and set the bias to 0. `edge_func` is kept.

        Examples:
            >>> fanin.nn.NNConv(2, 4, torch.nn.Linear(5, 8)).reset_parameters()
        """
        if isinstance(self.res_fc, nn.Linear):
            nn.init.xavier_normal_(self.res_fc.weight, nn.init.calculate_gain("relu"))
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, graph: Graph, feat: Any, efeat: Any) -> Any:
        """Convolve features over a graph or a block.

        Args:
            feat: `(num_src_nodes, in_feats)`, as a tensor or a Value; or a `(source, destination)` pair of them.
            efeat: What `edge_func` takes, with a row per edge.

        Returns:
            `(num_dst_nodes, out_feats)`. It is lazy if `feat` is a Value.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 1, 2], [1, 2, 0]))
            >>> g.ndata["x"], g.edata["bond"] = torch.ones(3, 2), torch.ones(3, 5)
            >>> fanin.nn.NNConv(2, 4, torch.nn.Linear(5, 8))(g, g.ndata["x"], g.edata["bond"]).shape
            (3, 4)
        """
        sources, own = ends(graph, feat)
        if sources.shape[1:] != self._shape[:1]:
            raise InvalidArgument(f"NNConv: 'feat' has shape {tuple(sources.shape)}; pass rows of {self._shape[0]}")
        network: Any = self.edge_func
        *first, last = network if fusing.is_plain(network, nn.Sequential) and len(network) else [network]
        for part in first:
            efeat = part(efeat)
        if self._sums_first(graph, efeat, last):
            h = self._by_node(graph, sources, efeat, last)
        else:
            h = self._by_edge(graph, sources, last(efeat))
        h = h if self.res_fc is None else h + self.res_fc(own)
        return h if self.bias is None else h + self.bias

    def _sums_first(self, graph: Graph, hidden: Any, last: Any) -> bool:
        """Whether the last layer of `edge_func` can come after the sum, and whether less is then held in memory."""
        if self._aggregator == "max" or not fusing.is_plain(last, nn.Linear):
            return False
        if hidden.shape[1:] != (last.in_features,) or last.out_features != math.prod(self._shape):
            return False
        return bool(graph.num_dst_nodes() * last.in_features <= graph.num_edges() * self._shape[1])

    def _by_node(self, graph: Graph, sources: Any, hidden: Any, last: nn.Linear) -> Any:
        """Sums the products of each column of `hidden` with each of `sources`, so no edge's matrix is ever made."""
        products = aggregate(graph, self._aggregator, sources.unsqueeze(1), hidden.unsqueeze(2))
        h = products.flatten(1) @ last.weight.T.reshape(-1, self._shape[1])
        if last.bias is None:
            return h
        return h + aggregate(graph, self._aggregator, sources, None) @ last.bias.view(self._shape)

    def _by_edge(self, graph: Graph, sources: Any, matrices: Any) -> Any:
        if math.prod(matrices.shape[1:]) != math.prod(self._shape):
            raise InvalidArgument(
                f"NNConv: 'edge_func' gave the shape {tuple(matrices.shape)}, but each edge needs "
                f"{self._shape[0]} * {self._shape[1]} numbers"
            )
        matrices = matrices.reshape(matrices.shape[0], *self._shape)
        return aggregate(graph, self._aggregator, sources.unsqueeze(2), matrices).sum(1)


class GINEConv(nn.Module):
    """The graph isomorphism layer with edge features, GINE (Hu and others, 2020).

        out[v] = apply_func((1 + eps) * node_feat[v] + sum(relu(node_feat[u] + edge_feat[e]) for each e from u to v))

    Args:
        apply_func: A function or a module, usually a small MLP. By default, none.
        init_eps: The first value of `eps`.
        learn_eps: Whether `eps` is a parameter to train.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.GINEConv(torch.nn.Linear(2, 4))(g, torch.ones(3, 2), torch.ones(3, 2)).shape
        torch.Size([3, 4])
    """

    def __init__(self, apply_func: Activation = None, init_eps: float = 0, learn_eps: bool = False) -> None:
        super().__init__()
        self.apply_func = apply_func
        self.eps = (nn.Parameter if learn_eps else nn.Buffer)(torch.tensor([float(init_eps)]))

    def forward(self, graph: Graph, node_feat: Any, edge_feat: Any) -> Any:
        """Combine each node's features with its neighbours' and its in-edges', on a graph or a block.

        Args:
            node_feat: A row per source node, as a tensor or a Value; or a `(source, destination)` pair of them.
            edge_feat: A row per edge, of the same shape.

        Returns:
            A row per destination node, as `apply_func` shapes it. It is lazy if `node_feat` is a Value.

        Examples:
            >>> g = fanin.graph(([0, 1], [2, 2]))
            >>> fanin.nn.GINEConv()(g, torch.tensor([1.0, 2.0, 4.0]), torch.tensor([10.0, -10.0]))
            tensor([ 1.,  2., 15.])
        """
        require_no_message(self)
        sources, own = ends(graph, node_feat)
        leading, others = fusing.leading_layers(self.apply_func)
        h = _gine(graph, sources, own, edge_feat, 1 + self.eps, *leading)
        for part in others:
            h = part(h)
        return h


@fusing.one_program(node_feat="u", own="v", edge_feat="e")
def _gine(graph: Graph, sources: Any, own: Any, edge_feat: Any, share: Any, *layers: Any) -> Any:
    return fusing.through_leading(layers, own * share + _rectified_sum(graph, sources, edge_feat))


@fusing.one_program(always=True, node_feat="u", edge_feat="e")
def _rectified_sum(graph: Graph, sources: Any, edge_feat: Any) -> Any:
    return ops.copy_e_sum(graph, ops.u_add_e(graph, sources, edge_feat).relu())


class ShiftedSoftplus(nn.Module):
    """SchNet's activation, `softplus(inputs) - log(shift)`. `beta` and `threshold` are those of torch's `Softplus`."""

    def __init__(self, beta: float = 1, shift: float = 2, threshold: float = 20) -> None:
        super().__init__()
        self.shift = shift
        self.softplus = nn.Softplus(beta, threshold)

    def forward(self, inputs: Any) -> Any:
        return self.softplus(inputs) - math.log(self.shift)


class CFConv(nn.Module):
    """The continuous-filter convolution of SchNet (Schütt and others, 2017).

        out[v] = project_out(sum(project_node(node_feats[u]) * project_edge(edge_feats[e]) for each e from u to v))

    `project_edge` has two linear layers and `project_out` one, each followed by `softplus(x) - log(2)`.

    Args:
        node_in_feats: The width of the nodes' input.
        edge_in_feats: The width of the edges' input.
        hidden_feats: The width of a message.
        out_feats: The width of the output.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.CFConv(2, 5, 8, 4)(g, torch.ones(3, 2), torch.ones(3, 5)).shape
        torch.Size([3, 4])
    """

    def __init__(self, node_in_feats: int, edge_in_feats: int, hidden_feats: int, out_feats: int) -> None:
        super().__init__()
        self.project_edge = nn.Sequential(
            nn.Linear(edge_in_feats, hidden_feats),
            ShiftedSoftplus(),
            nn.Linear(hidden_feats, hidden_feats),
            ShiftedSoftplus(),
        )
        self.project_node = nn.Linear(node_in_feats, hidden_feats)
        self.project_out = nn.Sequential(nn.Linear(hidden_feats, out_feats), ShiftedSoftplus())

    def forward(self, g: Graph, node_feats: Any, edge_feats: Any) -> Any:
        """Convolve features over a graph or a block.

        Args:
            node_feats: `(num_src_nodes, node_in_feats)`, as a tensor or a Value. Of a `(source, destination)` pair,
                the first is used.
            edge_feats: `(num_edges, edge_in_feats)`, likewise.

        Returns:
            `(num_dst_nodes, out_feats)`. It is lazy if `node_feats` is a Value.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 1, 2], [1, 2, 0]))
            >>> g.ndata["x"], g.edata["distance"] = torch.ones(3, 2), torch.ones(3, 5)
            >>> fanin.nn.CFConv(2, 5, 8, 4)(g, g.ndata["x"], g.edata["distance"]).shape
            (3, 4)
        """
        require_graph("CFConv", "g", g)
        sent = self.project_node(expand_as_pair(node_feats)[0])
        return self.project_out(aggregate(g, "sum", sent, self.project_edge(edge_feats)))
