"""Graph attention. Scores, softmax and the weighted sum are one vertex program, and so one pass over the edges."""

from typing import Any

import torch
from torch import nn

from fanin import functional as F
from fanin import ops
from fanin.graphs.passing.vertex import VertexProgram
from fanin.handles import Graph
from fanin.nn import fusing
from fanin.nn.common import Activation, NeedsInEdges, dropped, drops, ends, like
from fanin.nn.fusing import through
from fanin.utils import expand_as_pair


@VertexProgram
def _attend(v: Any, slope: float, attn: Any, scaled: bool, get_attention: bool) -> Any:
    score = F.leaky_relu(v.innbs.left + v.right, slope)
    weights = v.softmax(score if attn is None else (score * attn).sum(-1, keepdims=True))
    weights = weights * v.inedges.scale if scaled else weights
    out = v.sum(weights * (v.innbs.value if attn is None else v.innbs.left))
    return (out, weights) if get_attention else (out,)


class _Attention(NeedsInEdges):
    res_fc: nn.Module | None
    activation: Activation

    def __init__(self, heads: int, width: int, dropouts: tuple[float, float], slope: float, allow_zero: bool) -> None:
        super().__init__(allow_zero)
        self._heads, self._width, self._slope = heads, width, slope
        self.feat_drop, self.attn_drop = map(nn.Dropout, dropouts)

    def add_residual(self, residual: bool, in_width: int, bias: bool) -> None:
        out_width = self._heads * self._width
        self.res_fc = (
            None if not residual else nn.Identity() if in_width == out_width else nn.Linear(in_width, out_width, bias)
        )

    def reset_parameters(self) -> None:
        """Draw the weights again, by Glorot's normal rule, and set the biases to 0.

        Examples:
            >>> fanin.nn.GATConv(2, 4, num_heads=2).reset_parameters()
        """
        for name, parameter in self.named_parameters():
            if name.endswith("bias") and not name.startswith("activation"):
                nn.init.zeros_(parameter)
            elif not name.startswith("activation"):
                nn.init.xavier_normal_(parameter, nn.init.calculate_gain("relu"))

    def attend(self, graph: Graph, feat: Any, edge_weight: Any, get_attention: bool, *weights: Any) -> Any:
        """`weights` are the linear layers of each end, their two vectors or GATv2's one, and the bias."""
        sources, own = ends(graph, feat, self.feat_drop)
        self.check_in_edges(graph, own)
        scale = None if edge_weight is None else edge_weight.reshape(-1, 1, 1)
        if (mask := self._dropout_mask(graph, own)) is not None:
            scale = mask if scale is None else scale * mask
        for_sources, for_own, *others = weights
        linears = fusing.linear(for_sources), None if for_own is for_sources else fusing.linear(for_own)
        settings = self._heads, self._width, self._slope, get_attention
        out, *attention = _layer(graph, sources, own, scale, *linears, fusing.linear(self.res_fc), *others, *settings)
        out = self.activation(out) if self.activation else out
        return (out, *attention) if get_attention else out

    def _dropout_mask(self, graph: Graph, own: Any) -> Any:
        """One number per edge and head, from torch's own generator."""
        if not drops(self.attn_drop):
            return None
        ones = next(self.parameters()).new_ones(graph.num_edges(), *own.shape[1:-1], self._heads, 1)
        return dropped(self.attn_drop, ones, own)


@fusing.one_program(feat="u", own="v", edge_weight="e")
def _layer(
    graph: Graph,
    sources: Any,
    own: Any,
    scale: Any,
    for_sources: fusing.Linear,
    for_own: fusing.Linear | None,
    residual: fusing.Linear | None,
    attn: tuple[Any, ...],
    bias: Any,
    heads: int,
    width: int,
    slope: float,
    get_attention: bool,
) -> tuple[Any, ...]:
    def by_head(x: Any) -> Any:
        return torch.unflatten(x, -1, (heads, width))

    value = by_head(through(for_sources, sources))
    for_own = for_sources if for_own is None else for_own
    query = value if own is sources and for_own is for_sources else by_head(through(for_own, own))
    if len(attn) == 1:
        inputs = {"left": value, "right": query, "attn": attn[0].squeeze(0)}
    else:
        left, right = ((x * vector).sum(-1, keepdims=True) for x, vector in zip((value, query), attn, strict=True))
        inputs = {"left": left, "right": right, "value": value, "attn": None}
    inputs |= {} if scale is None else {"scale": scale}
    results = _attend(graph, slope=slope, scaled=scale is not None, get_attention=get_attention, **inputs)
    out, *attention = (like(own, result) for result in results)
    out = out if residual is None else out + by_head(through(residual, own))
    return out if bias is None else out + by_head(bias), *attention


class GATConv(_Attention):
    """The layer of the graph attention network, GAT (Veličković and others, 2018). For each head:

        score[e] = leaky_relu(attn_l . fc(feat[u]) + attn_r . fc(feat[v])), for the edge e from u to v
        out[v] = sum(edge_softmax(score)[e] * fc(feat[u]) for each edge e from u to v)

    Args:
        in_feats: The width of the input, or a pair of the sources' and the destinations' widths.
        out_feats: The width of each head's output.
        num_heads: How many heads it has.
        feat_drop: The rate of dropout on the input.
        attn_drop: The rate of dropout on the attention weights.
        negative_slope: The slope of `leaky_relu` below 0.
        residual: Whether to add each node's own input, through a linear layer if the widths differ.
        activation: A function to apply to the result.
        allow_zero_in_degree: Whether to accept nodes with no in-edges, which otherwise raise `InvalidArgument`.
        bias: Whether it has a bias.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.GATConv(2, 4, num_heads=2)(g, torch.ones(3, 2)).shape
        torch.Size([3, 2, 4])
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__(num_heads, out_feats, (feat_drop, attn_drop), negative_slope, allow_zero_in_degree)
        if isinstance(in_feats, tuple):
            self.fc_src, self.fc_dst = (nn.Linear(width, num_heads * out_feats, bias=False) for width in in_feats)
        else:
            self.fc = nn.Linear(in_feats, num_heads * out_feats, bias=False)
        self.attn_l, self.attn_r = (nn.Parameter(torch.empty(1, num_heads, out_feats)) for _ in range(2))
        self.add_residual(residual, expand_as_pair(in_feats)[1], bias)
        has_own_bias = bias and not isinstance(self.res_fc, nn.Linear)
        self.bias = nn.Parameter(torch.empty(num_heads * out_feats)) if has_own_bias else None
        self.activation = activation
        self.reset_parameters()

    def forward(self, graph: Graph, feat: Any, edge_weight: Any = None, get_attention: bool = False) -> Any:
        """Attend to each node's in-edges, on a graph or a block.

        Args:
            feat: `(num_src_nodes, in_feats)`, as a tensor or a Value; or a `(source, destination)` pair of them.
            edge_weight: One number per edge, which scales its attention after the softmax.
            get_attention: Also return the attention, as `(num_edges, num_heads, 1)`.

        Returns:
            `(num_dst_nodes, num_heads, out_feats)`, or that and the attention. On a stored graph, they are lazy if
            `feat` is a Value.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 1, 2], [1, 2, 0]))
            >>> out, attention = fanin.nn.GATConv(2, 4, 2)(g, fanin.value(torch.ones(3, 2)), get_attention=True)
            >>> attention
            <fanin.Value float32[3 edges, 2, 1], lazy>
        """
        linears = expand_as_pair(self.fc) if hasattr(self, "fc") else (self.fc_src, self.fc_dst)
        return self.attend(graph, feat, edge_weight, get_attention, *linears, (self.attn_l, self.attn_r), self.bias)


class GATv2Conv(_Attention):
    """The layer of GATv2 (Brody, Alon and Yahav, 2022). For each head:

        score[e] = attn . leaky_relu(fc_src(feat[u]) + fc_dst(feat[v])), for the edge e from u to v
        out[v] = sum(edge_softmax(score)[e] * fc_src(feat[u]) for each edge e from u to v)

    Args:
        in_feats: The width of the input, or a pair of the sources' and the destinations' widths.
        out_feats: The width of each head's output.
        num_heads: How many heads it has.
        feat_drop: The rate of dropout on the input.
        attn_drop: The rate of dropout on the attention weights.
        negative_slope: The slope of `leaky_relu` below 0.
        residual: Whether to add each node's own input, through a linear layer if the widths differ.
        activation: A function to apply to the result.
        allow_zero_in_degree: Whether to accept nodes with no in-edges, which otherwise raise `InvalidArgument`.
        bias: Whether its linear layers have biases.
        share_weights: Whether `fc_src` and `fc_dst` are one layer. It has no effect if `in_feats` is a pair.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.GATv2Conv(2, 4, num_heads=2)(g, torch.ones(3, 2)).shape
        torch.Size([3, 2, 4])
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
        share_weights: bool = False,
    ) -> None:
        super().__init__(num_heads, out_feats, (feat_drop, attn_drop), negative_slope, allow_zero_in_degree)
        source_width, destination_width = expand_as_pair(in_feats)
        self.fc_src = nn.Linear(source_width, num_heads * out_feats, bias)
        shares = share_weights and not isinstance(in_feats, tuple)
        self.fc_dst = self.fc_src if shares else nn.Linear(destination_width, num_heads * out_feats, bias)
        self.attn = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.add_residual(residual, destination_width, bias)
        self.activation = activation
        self.reset_parameters()

    def forward(self, graph: Graph, feat: Any, get_attention: bool = False) -> Any:
        """Attend to each node's in-edges, on a graph or a block.

        Args:
            feat: `(num_src_nodes, in_feats)`, as a tensor or a Value; or a `(source, destination)` pair of them.
            get_attention: Also return the attention, as `(num_edges, num_heads, 1)`.

        Returns:
            `(num_dst_nodes, num_heads, out_feats)`, or that and the attention. On a stored graph, they are lazy if
            `feat` is a Value.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 1, 2], [1, 2, 0]))
            >>> out, attention = fanin.nn.GATv2Conv(2, 4, 2)(g, fanin.value(torch.ones(3, 2)), get_attention=True)
            >>> attention
            <fanin.Value float32[3 edges, 2, 1], lazy>
        """
        return self.attend(graph, feat, None, get_attention, self.fc_src, self.fc_dst, (self.attn,), None)


class EdgeGATConv(_Attention):
    """Graph attention in which the edges have features too (Monninger and others, 2023). For each head:

        score[e] = leaky_relu(attn_l . fc(feat[u]) + attn_r . fc(feat[v]) + attn_edge . fc_edge(edge_feat[e]))
        out[v] = sum(edge_softmax(score)[e] * (fc(feat[u]) + fc_edge(edge_feat[e])) for each edge e from u to v)

    Args:
        in_feats: The width of the input, or a pair of the sources' and the destinations' widths.
        edge_feats: The width of the edges' features.
        out_feats: The width of each head's output.
        num_heads: How many heads it has.
        feat_drop: The rate of dropout on the nodes' features.
        attn_drop: The rate of dropout on the attention weights.
        negative_slope: The slope of `leaky_relu` below 0.
        residual: Whether to add each node's own input, through a linear layer.
        activation: A function to apply to the result.
        allow_zero_in_degree: Whether to accept nodes with no in-edges, which otherwise raise `InvalidArgument`.
        bias: Whether it has a bias.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.EdgeGATConv(2, 5, 4, num_heads=2)(g, torch.ones(3, 2), torch.ones(3, 5)).shape
        torch.Size([3, 2, 4])
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        edge_feats: int,
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = True,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__(num_heads, out_feats, (feat_drop, attn_drop), negative_slope, allow_zero_in_degree)
        width = num_heads * out_feats
        if isinstance(in_feats, tuple):
            self.fc_src, self.fc_dst = (nn.Linear(each, width, bias=False) for each in in_feats)
        else:
            self.fc = nn.Linear(in_feats, width, bias=False)
        self.attn_l, self.attn_r = (nn.Parameter(torch.empty(1, num_heads, out_feats)) for _ in range(2))
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self.res_fc = nn.Linear(expand_as_pair(in_feats)[1], width, bias=False) if residual else None
        self.fc_edge = nn.Linear(edge_feats, width, bias=False)
        self.attn_edge = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.activation = activation
        self.reset_parameters()

    def forward(self, graph: Graph, feat: Any, edge_feat: Any, get_attention: bool = False) -> Any:
        """Attend to each node's in-edges, on a graph or a block.

        Args:
            feat: `(num_src_nodes, in_feats)`, as a tensor or a Value; or a `(source, destination)` pair of them.
            edge_feat: `(num_edges, edge_feats)`, likewise.
            get_attention: Also return the attention, as `(num_edges, num_heads, 1)`.

        Returns:
            `(num_dst_nodes, num_heads, out_feats)`, or that and the attention. They are lazy if `feat` is a Value.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 1, 2], [1, 2, 0]))
            >>> g.ndata["x"], g.edata["bond"] = torch.ones(3, 2), torch.ones(3, 5)
            >>> fanin.nn.EdgeGATConv(2, 5, 4, 2)(g, g.ndata["x"], g.edata["bond"]).shape
            (3, 2, 4)
        """
        sources, own = ends(graph, feat, self.feat_drop)
        self.check_in_edges(graph, own)
        for_sources, for_own = expand_as_pair(self.fc) if hasattr(self, "fc") else (self.fc_src, self.fc_dst)
        value = self._by_head(for_sources(sources))
        query = value if own is sources and for_own is for_sources else self._by_head(for_own(own))

        # A matrix commutes with the dot product and with the weighted sum, so no edge's row has to go through it.
        # It does only if the nodes would hold more than the edges, as with wide features on a very sparse graph.
        commutes = fusing.is_plain(self.fc_edge, nn.Linear) and self.fc_edge.bias is None
        sums_first = commutes and graph.num_dst_nodes() * self.fc_edge.in_features <= graph.num_edges() * self._width
        edge_rows = edge_feat.unsqueeze(-2) if sums_first else self._by_head(self.fc_edge(edge_feat))
        if commutes:
            matrices = self.fc_edge.weight.view(self._heads, self._width, -1)
            edge_score = edge_feat @ (matrices * self.attn_edge[0, :, :, None]).sum(1).T
        else:
            edge_score = (edge_rows * self.attn_edge).sum(-1)
        on_edges = edge_rows, edge_score.unsqueeze(-1), self._dropout_mask(graph, own)
        vectors = self.attn_l[0], self.attn_r[0]
        out, of_edges, *attention = _with_edges(graph, value, query, *on_edges, *vectors, self._slope, get_attention)
        if sums_first:
            of_edges = self._by_head(of_edges.flatten(-2) @ torch.block_diag(*matrices).T)

        out = out + of_edges
        out = out if self.res_fc is None else out + self._by_head(self.res_fc(own))
        out = out if self.bias is None else out + self._by_head(self.bias)
        out = self.activation(out) if self.activation else out
        return (out, *attention) if get_attention else out

    def _by_head(self, x: Any) -> Any:
        return torch.unflatten(x, -1, (self._heads, self._width))


@fusing.one_program(always=True, feat="u", own="v", edge_feat="e", edge_score="e", mask="e")
def _with_edges(
    graph: Graph,
    value: Any,
    query: Any,
    edge_rows: Any,
    edge_score: Any,
    mask: Any,
    attn_l: Any,
    attn_r: Any,
    slope: float,
    get_attention: bool,
) -> tuple[Any, ...]:
    """The weighted sums of the sources' rows and of the edges' rows, and then the weights if they are wanted."""
    left, right = (value * attn_l).sum(-1, keepdims=True), (query * attn_r).sum(-1, keepdims=True)
    weights = ops.edge_softmax(graph, F.leaky_relu(ops.u_add_v(graph, left, right) + edge_score, slope))
    weights = weights if mask is None else weights * mask
    sums = ops.u_mul_e_sum(graph, value, weights), ops.copy_e_sum(graph, weights * edge_rows)
    return (*sums, weights) if get_attention else sums
