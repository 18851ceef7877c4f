"""The heterogeneous graph transformer."""

from typing import Any

import torch
from torch import nn

from fanin import ops
from fanin.handles import Graph
from fanin.lazy.values import Value
from fanin.nn import fusing
from fanin.nn.common import ends, like, require_no_message
from fanin.nn.relational import TypedLinear, as_setting, through_typed

_SMALL = 2**22  # multiplications by the zeros beside one head's matrix, which take about as long as its own calls


class HGTConv(nn.Module):
    """The layer of the heterogeneous graph transformer, HGT (Hu and others, 2020), on a homogeneous graph with types.

    Each node's key, query and value come from matrices of its type. For each head, with `t = etype[e]`:

        score[e] = (key[u] @ relation_att[t]) . query[v] * relation_pri[t] / sqrt(head_size)
        h[v] = sum(edge_softmax(score)[e] * value[u] @ relation_msg[t] for each edge e from u to v)

    The heads are joined, pass through one more matrix of the node's type, and are mixed with the node's own input.

    Args:
        in_size: The width of the input.
        head_size: The width of each head's output.
        num_heads: How many heads it has.
        num_ntypes: How many types of node there are.
        num_etypes: How many types of edge there are.
        dropout: The rate of dropout, before the node's own input is mixed in.
        use_norm: Whether to end with a layer norm.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> layer = fanin.nn.HGTConv(2, 4, num_heads=2, num_ntypes=2, num_etypes=3)
        >>> layer(g, torch.ones(3, 2), torch.tensor([0, 0, 1]), torch.tensor([0, 1, 2])).shape
        torch.Size([3, 8])
    """

    def __init__(
        self,
        in_size: int,
        head_size: int,
        num_heads: int,
        num_ntypes: int,
        num_etypes: int,
        dropout: float = 0.2,
        use_norm: bool = False,
    ) -> None:
        super().__init__()
        self.in_size, self.head_size, self.num_heads = in_size, head_size, num_heads
        self.use_norm = use_norm
        width = head_size * num_heads
        self.linear_k, self.linear_q, self.linear_v, self.linear_a = (
            TypedLinear(each, width, num_ntypes) for each in (in_size, in_size, in_size, width)
        )
        self.relation_pri = nn.ParameterList(torch.ones(num_etypes) for _ in range(num_heads))
        self.relation_att, self.relation_msg = (
            nn.ModuleList(TypedLinear(head_size, head_size, num_etypes) for _ in range(num_heads)) for _ in range(2)
        )
        self.skip = nn.Parameter(torch.ones(num_ntypes))
        self.drop = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(width) if use_norm else None
        self.residual_w = None
        if in_size != width:
            self.residual_w = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_size, width)))

    def forward(self, g: Graph, x: Any, ntype: Any, etype: Any, *, presorted: bool = False) -> Any:
        """Attend to each node's in-edges, on a graph or a block. `fanin.to_homogeneous` gives the graph and the types.

        Args:
            x: `(num_src_nodes, in_size)`, as a tensor or a Value.
            ntype: Each of those nodes' type, from 0 to `num_ntypes - 1`.
            etype: Each edge's type, from 0 to `num_etypes - 1`.
            presorted: Has no effect, since sorted types are noticed.

        Returns:
            `(num_dst_nodes, num_heads * head_size)`. It is lazy if `x` is a Value.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 1, 2], [1, 2, 0]))
            >>> g.ndata.update(x=torch.ones(3, 2), kind=torch.tensor([0, 0, 1]))
            >>> g.edata["kind"] = torch.tensor([0, 1, 2])
            >>> fanin.nn.HGTConv(2, 4, 2, 2, 3).eval()(g, g.ndata["x"], g.ndata["kind"], g.edata["kind"]).shape
            (3, 8)
        """
        require_no_message(self)
        ntype = like(x, ntype)
        (x, own), (ntype, own_type) = ends(g, x), ends(g, ntype)
        h = self._attend(g, self.linear_k(x, ntype), self.linear_q(own, own_type), self.linear_v(x, ntype), etype)
        h = self.drop(self.linear_a(h, own_type))
        share = torch.index_select(self.skip.sigmoid()[:, None], 0, own_type)
        h = h * share + (own if self.residual_w is None else own @ self.residual_w) * (1 - share)
        return h if self.norm is None else self.norm(h)

    def _attend(self, g: Graph, keys: Any, queries: Any, values: Any, etype: Any) -> Any:
        priors = torch.stack(list(self.relation_pri)) / self.head_size**0.5
        for_keys: list[Any]
        if self._joins_heads(g, keys):
            att, msg = (
                torch.stack([as_setting(each)[0] for each in part]) for part in (self.relation_att, self.relation_msg)
            )
            for_keys, for_values = [(_block_diagonal(att * priors[..., None, None]),)], [(_block_diagonal(msg),)]
        else:
            for_keys = list(map(_scaled, self.relation_att, priors))
            for_values = list(map(as_setting, self.relation_msg))
        parts, heads = len(for_keys), self.num_heads // len(for_keys)
        # Scores, softmax and sums are separate programs, so that a large graph multiplies by node and type in each.
        scores = [
            _scores(g, key, query, etype, linear, heads)
            for key, query, linear in zip(keys.chunk(parts, 1), queries.chunk(parts, 1), for_keys, strict=True)
        ]
        weights = ops.edge_softmax(g, torch.cat(scores, 1)).chunk(parts, 1)
        sums = [
            _weighted_sums(g, value, weight, etype, linear, heads)
            for value, weight, linear in zip(values.chunk(parts, 1), weights, for_values, strict=True)
        ]
        return torch.cat(sums, 1)

    def _joins_heads(self, g: Graph, keys: Any) -> bool:
        """On a small graph, one product with the heads' matrices on a diagonal is quicker than a call for each."""
        linears = (*self.relation_att, *self.relation_msg)
        if isinstance(keys, Value) or not all(fusing.is_plain(x, TypedLinear) and not x.regularizer for x in linears):
            return False
        return (g.num_edges() + len(self.relation_pri[0])) * self.num_heads * self.head_size**2 < _SMALL


def _block_diagonal(matrices: torch.Tensor) -> torch.Tensor:
    """From `(heads, types, size, size)` to `(types, heads * size, heads * size)`."""
    return matrices.permute(1, 2, 3, 0).diag_embed(0, 1, 3).flatten(3).flatten(1, 2)


def _scaled(linear: Any, scales: torch.Tensor) -> Any:
    """As `as_setting`, with each type's result multiplied by a number."""
    if isinstance(setting := as_setting(linear), tuple):
        return tuple(block * scales[:, None, None] for block in setting)
    return lambda x, types: linear(x, types) * torch.index_select(scales[:, None], 0, types)


def _by_head(x: Any, heads: int) -> Any:
    return x if heads == 1 else x.unflatten(1, (heads, -1))


@fusing.one_program(always=True, x="u", own="v", etype="e")
def _scores(g: Graph, keys: Any, queries: Any, etype: Any, linear: Any, heads: int) -> Any:
    terms = through_typed(linear, ops.copy_u(g, keys), etype) * ops.copy_v(g, queries)
    return _by_head(terms, heads).sum(-1, keepdims=True)


@fusing.one_program(always=True, x="u", weights="e", etype="e")
def _weighted_sums(g: Graph, values: Any, weights: Any, etype: Any, linear: Any, heads: int) -> Any:
    messages = through_typed(linear, ops.copy_u(g, values), etype)
    return ops.copy_e_sum(g, _by_head(messages, heads) * weights).flatten(1)
