"""Layers that take several hops over the normalised adjacency matrix, with no weights between the hops."""

import numbers
from typing import Any

import torch
from torch import nn

from fanin.errors import InvalidArgument
from fanin.handles import Graph
from fanin.lazy.values import Value
from fanin.nn import fusing
from fanin.nn.common import (
    Activation,
    NeedsInEdges,
    dropped,
    drops,
    normalised_sum,
    require_at_least,
    require_homogeneous,
)
from fanin.nn.convolution import EdgeWeightNorm
from fanin.nn.fusing import through
from fanin.ops.readout import broadcast_nodes

_AT_BOTH_ENDS = EdgeWeightNorm("both")


def _normalised(graph: Graph, edge_weight: Any) -> Any:
    return None if edge_weight is None else _AT_BOTH_ENDS(graph, edge_weight)


def _hop(graph: Graph, h: Any, weight: Any) -> Any:
    """By weights that are normalised already, or else by the in-degree at both ends."""
    power = -0.5 if weight is None else 0
    return normalised_sum(graph, h, weight, power, power, source_side="dst")


class APPNPConv(nn.Module):
    """Propagation by personalised PageRank, APPNP (Gasteiger, Bojchevski and Günnemann, 2019). It has no weights.

    From `h = feat`, it repeats:

        h[v] = (1 - alpha) * sum(h[u] / sqrt(out_degree(u) * in_degree(v)) for each edge from u to v) + alpha * feat[v]

    Args:
        k: How many times it repeats.
        alpha: The share of the input that each step keeps.
        edge_drop: The rate of dropout on the edges, which is drawn again for each step.

    Examples:
        >>> g = fanin.graph(([0, 1], [1, 0]))
        >>> fanin.nn.APPNPConv(k=2, alpha=0.5)(g, torch.tensor([[4.0], [0.0]])).tolist()
        [[3.0], [1.0]]
    """

    def __init__(self, k: int, alpha: float, edge_drop: float = 0.0) -> None:
        super().__init__()
        require_at_least("APPNPConv: 'k'", k, 0)
        self._k, self._alpha = k, alpha
        self.edge_drop = nn.Dropout(edge_drop)

    def forward(self, graph: Graph, feat: Any, edge_weight: Any = None) -> Any:
        """Propagate features over a homogeneous graph.

        Args:
            feat: A row per node, as a tensor or a Value.
            edge_weight: One positive number per edge. `EdgeWeightNorm` of them replaces the degrees.

        Returns:
            The shape of `feat`. It is lazy if that is a Value.

        Examples:
            >>> g = fanin.graph(([0, 1], [1, 0]))
            >>> fanin.nn.APPNPConv(10, 0.1)(g, fanin.value(torch.ones(2, 4)), edge_weight=torch.ones(2))
            <fanin.Value float32[2 nodes, 4], lazy>
        """
        require_homogeneous(self, graph, feat)
        weight, power = _normalised(graph, edge_weight), -0.5 if edge_weight is None else 0
        is_dropped = drops(self.edge_drop)
        if is_dropped and weight is None:
            weight = torch.ones(graph.num_edges(), dtype=_torch_dtype(feat), device=feat.device)
        h = feat
        for _ in range(self._k):  # a program for each step, so that any `k` compiles once
            kept = dropped(self.edge_drop, weight, feat) if is_dropped else weight
            h = _restart(graph, h, feat, kept, power, self._alpha)
        return h


def _torch_dtype(x: Any) -> torch.dtype:
    return getattr(torch, x.node.dtype) if isinstance(x, Value) else x.dtype


@fusing.one_program(always=True, feat="u", start="v", edge_weight="e")
def _restart(graph: Graph, h: Any, start: Any, weight: Any, power: float, alpha: Any) -> Any:
    return normalised_sum(graph, h, weight, power, power) * (1 - alpha) + start * alpha


class SGConv(NeedsInEdges):
    """The simplified graph convolution, SGC (Wu and others, 2019): `k` hops, and then one linear layer. A hop is:

        h[v] = sum(h[u] / sqrt(in_degree(u) * in_degree(v)) for each edge from u to v)

    Args:
        in_feats: The width of the input.
        out_feats: The width of the output.
        k: How many hops it takes.
        cached: Whether to keep the hops' result from the first call, and use it whatever later calls pass. It is for
            one graph with fixed features. A call on a lazy Value neither keeps it nor uses it.
        bias: Whether it has a bias.
        norm: A function to apply between the hops and the linear layer.
        allow_zero_in_degree: Whether to accept nodes with no in-edges, which otherwise raise `InvalidArgument`.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.SGConv(2, 4, k=2)(g, torch.ones(3, 2)).shape
        torch.Size([3, 4])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 1,
        cached: bool = False,
        bias: bool = True,
        norm: Activation = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        require_at_least("SGConv: 'k'", k, 0)
        self._k, self._cached = k, cached
        self._cached_h: torch.Tensor | None = None
        self.fc = nn.Linear(in_feats, out_feats, bias)
        self.norm = norm
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight again, by Glorot's uniform rule, and set the bias to 0.

        Examples:
            >>> fanin.nn.SGConv(2, 4).reset_parameters()
        """
        nn.init.xavier_uniform_(self.fc.weight)
        if self.fc.bias is not None:
            nn.init.zeros_(self.fc.bias)

    def forward(self, graph: Graph, feat: Any, edge_weight: Any = None) -> Any:
        """Convolve features over a homogeneous graph.

        Args:
            feat: `(num_nodes, in_feats)`, as a tensor or a Value.
            edge_weight: One positive number per edge. `EdgeWeightNorm` of them replaces the degrees.

        Returns:
            `(num_nodes, out_feats)`. It is lazy if `feat` is a Value.

        Examples:
            >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
            >>> fanin.nn.SGConv(2, 4, k=2)(g, fanin.value(torch.ones(3, 2)))
            <fanin.Value float32[3 nodes, 4], lazy>
        """
        require_homogeneous(self, graph, feat)
        self.check_in_edges(graph, feat)
        caches = self._cached and not isinstance(feat, Value)
        if caches and self._cached_h is not None:
            return self.fc(self._cached_h)
        weight, fc = _normalised(graph, edge_weight), self.fc
        if not caches and self.norm is None and fusing.is_plain(fc, nn.Linear):
            first = fusing.multiplies_first(graph, feat, weight, fc.in_features, fc.out_features)
            return _simplified(graph, feat, weight, fc.weight, fc.bias, self._k, first)
        h = _simplified(graph, feat, weight, None, None, self._k, False)
        h = h if self.norm is None else self.norm(h)
        if caches:
            self._cached_h = h
        return fc(h)


@fusing.one_program(feat="u", edge_weight="e")
def _simplified(graph: Graph, h: Any, weight: Any, matrix: Any, bias: Any, k: int, first: bool) -> Any:
    h = nn.functional.linear(h, matrix) if first else h
    for _ in range(k):
        h = _hop(graph, h, weight)
    h = h if first or matrix is None else nn.functional.linear(h, matrix)
    return h if bias is None else h + bias


class TAGConv(nn.Module):
    """The topology adaptive graph convolution, TAGCN (Du and others, 2017): one linear layer over 0 to `k` hops.

        out = lin(cat(feat, hop(feat), hop(hop(feat)), ...))
        hop(h)[v] = sum(h[u] / sqrt(in_degree(u) * in_degree(v)) for each edge from u to v)

    Args:
        in_feats: The width of the input.
        out_feats: The width of the output.
        k: The most hops.
        bias: Whether it has a bias.
        activation: A function to apply to the result.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.TAGConv(2, 4)(g, torch.ones(3, 2)).shape
        torch.Size([3, 4])
    """

    def __init__(
        self, in_feats: int, out_feats: int, k: int = 2, bias: bool = True, activation: Activation = None
    ) -> None:
        super().__init__()
        require_at_least("TAGConv: 'k'", k, 0)
        self._k, self._activation = k, activation
        self.lin = nn.Linear(in_feats * (k + 1), out_feats, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight again, by Glorot's normal rule. The bias is kept.

        Examples:
            >>> fanin.nn.TAGConv(2, 4).reset_parameters()
        """
        nn.init.xavier_normal_(self.lin.weight, nn.init.calculate_gain("relu"))

    def forward(self, graph: Graph, feat: Any, edge_weight: Any = None) -> Any:
        """Convolve features over a homogeneous graph.

        Args:
            feat: `(num_nodes, in_feats)`, as a tensor or a Value.
            edge_weight: One positive number per edge. `EdgeWeightNorm` of them replaces the degrees.

        Returns:
            `(num_nodes, out_feats)`. It is lazy if `feat` is a Value.

        Examples:
            >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
            >>> fanin.nn.TAGConv(2, 4)(g, fanin.value(torch.ones(3, 2)))
            <fanin.Value float32[3 nodes, 4], lazy>
        """
        require_homogeneous(self, graph, feat)
        h = _adaptive(graph, feat, _normalised(graph, edge_weight), fusing.linear(self.lin), self._k)
        return self._activation(h) if self._activation else h


@fusing.one_program(feat="u", edge_weight="e")
def _adaptive(graph: Graph, h: Any, weight: Any, linear: fusing.Linear, k: int) -> Any:
    hops = [h]
    for _ in range(k):
        hops.append(_hop(graph, hops[-1], weight))
    return through(linear, torch.cat(hops, -1))


class ChebConv(nn.Module):
    """The Chebyshev spectral convolution (Defferrard, Bresson and Vandergheynst, 2016).

        out = linear(cat(z[0], ..., z[k - 1]))
        z[0] = feat, z[1] = scaled(feat), z[i] = 2 * scaled(z[i - 1]) - z[i - 2]
        scaled(h) = 2 / lambda_max * (h - hop(h)) - h
        hop(h)[v] = sum(h[u] / sqrt(in_degree(u) * in_degree(v)) for each edge from u to v)

    Args:
        in_feats: The width of the input.
        out_feats: The width of the output.
        k: How many terms there are, which is one more than the hops.
        activation: A function to apply to the result, or None.
        bias: Whether it has a bias.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.ChebConv(2, 4, k=3)(g, torch.ones(3, 2)).shape
        torch.Size([3, 4])
    """

    def __init__(
        self, in_feats: int, out_feats: int, k: int, activation: Activation = nn.functional.relu, bias: bool = True
    ) -> None:
        super().__init__()
        require_at_least("ChebConv: 'k'", k, 1)
        self._k, self.activation = k, activation
        self.linear = nn.Linear(k * in_feats, out_feats, bias)

    def forward(self, graph: Graph, feat: Any, lambda_max: Any = None) -> Any:
        """Convolve features over a homogeneous graph, or a batch of them.

        Args:
            feat: `(num_nodes, in_feats)`, as a tensor or a Value.
            lambda_max: The largest eigenvalue of each graph's normalised Laplacian, as a list or a tensor; or one
                number for all. By default it is 2, which is the most that it can be on an undirected graph.

        Returns:
            `(num_nodes, out_feats)`. It is lazy if `feat` is a Value.

        Examples:
            >>> g = fanin.batch([fanin.graph(([0, 1], [1, 0])), fanin.graph(([0], [0]))])
            >>> fanin.nn.ChebConv(2, 4, k=3)(g, fanin.value(torch.ones(3, 2)), lambda_max=[2.0, 1.5])
            <fanin.Value float32[3 nodes, 4], lazy>
        """
        require_homogeneous(self, graph, feat)
        relu = fusing.is_relu(self.activation)
        h = _chebyshev(graph, feat, _scale(graph, feat, lambda_max), fusing.linear(self.linear), self._k, relu)
        return self.activation(h) if self.activation and not relu else h


def _scale(graph: Graph, feat: Any, lambda_max: Any) -> torch.Tensor | None:
    """`2 / lambda_max` for each node, or None where that is 1."""
    if lambda_max is None:
        return None
    given = [lambda_max] * graph.batch_size if isinstance(lambda_max, numbers.Real) else lambda_max
    largest = torch.as_tensor(given, dtype=_torch_dtype(feat), device=feat.device)
    if largest.numel() != graph.batch_size:
        raise InvalidArgument(
            f"ChebConv: 'lambda_max' has {largest.numel()} numbers, but there are {graph.batch_size} graphs; "
            "pass one for each"
        )
    scale = 2 / largest.reshape(-1, 1)
    # A deployed program shares one graph's number among its rows, and so also with the nodes that come later.
    return scale if isinstance(feat, Value) and len(scale) == 1 else broadcast_nodes(graph, scale)


@fusing.one_program(feat="u", lambda_max="v")
def _chebyshev(graph: Graph, h: Any, scale: Any, linear: fusing.Linear, k: int, relu: bool) -> Any:
    def scaled(z: Any) -> Any:
        return -_hop(graph, z, None) if scale is None else (z - _hop(graph, z, None)) * scale - z

    terms = [h, scaled(h)] if k > 1 else [h]
    for _ in range(k - 2):
        terms.append(scaled(terms[-1]) * 2 - terms[-2])
    h = through(linear, torch.cat(terms, 1))
    return h.relu() if relu else h
