"""Layers whose weights depend on the types of the edges or nodes, and the linear maps by type under them."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from fanin import ops
from fanin.errors import FaninWarning, InvalidArgument, require_choice
from fanin.graphs.core import require_graph
from fanin.handles import Graph
from fanin.lazy.values import Value
from fanin.nn import fusing
from fanin.nn.common import Activation, aggregate, require_at_least, require_homogeneous, require_no_message


class TypedLinear(nn.Module):
    """A linear map with a matrix for each type of row, and no bias.

        out[i] = x[i] @ W[x_type[i]]

    Args:
        in_size: The width of the input.
        out_size: The width of the output.
        num_types: How many types there are.
        regularizer: None leaves each matrix free. `basis` mixes it from shared ones, and `bdd` makes it block-diagonal.
        num_bases: How many shared matrices or blocks there are. The number of blocks must divide both widths.

    Examples:
        >>> fanin.nn.TypedLinear(2, 4, num_types=2)(torch.ones(3, 2), torch.tensor([0, 1, 1])).shape
        torch.Size([3, 4])
    """

    def __init__(
        self, in_size: int, out_size: int, num_types: int, regularizer: str | None = None, num_bases: int | None = None
    ) -> None:
        super().__init__()
        if regularizer is not None:
            require_choice("'regularizer'", regularizer, ("basis", "bdd"))
            if not num_bases:
                raise InvalidArgument(f"the regularizer {regularizer!r} needs 'num_bases'")
        self.in_size, self.out_size, self.num_types = in_size, out_size, num_types
        self.regularizer, self._blocks = regularizer, num_bases if regularizer == "bdd" and num_bases else 1
        if in_size % self._blocks or out_size % self._blocks:
            raise InvalidArgument(f"'num_bases' is {num_bases}, which must divide the sizes {in_size} and {out_size}")
        self._block_shape = in_size // self._blocks, out_size // self._blocks
        if regularizer == "bdd":
            self.W = nn.Parameter(torch.empty(num_types, in_size * out_size // self._blocks))
        else:
            self.W = nn.Parameter(torch.empty(num_bases if regularizer and num_bases else num_types, in_size, out_size))
        if regularizer == "basis":
            self.coeff = nn.Parameter(torch.empty(num_types, len(self.W)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights again, uniformly.

        Examples:
            >>> fanin.nn.TypedLinear(2, 4, num_types=2).reset_parameters()
        """
        bound = self._block_shape[0] ** -0.5
        nn.init.uniform_(self.W, -bound, bound)
        if self.regularizer == "basis":
            nn.init.xavier_uniform_(self.coeff, nn.init.calculate_gain("relu"))

    def forward(self, x: Any, x_type: Any, sorted_by_type: bool = False) -> Any:
        """Multiply each row by the matrix of its type.

        Args:
            x: `(rows, in_size)`, as a tensor or a Value.
            x_type: Each row's type, from 0 to `num_types - 1`.
            sorted_by_type: Has no effect, since sorted types are noticed.

        Returns:
            `(rows, out_size)`. It is lazy if an argument is a Value.

        Examples:
            >>> fanin.nn.TypedLinear(2, 4, num_types=2)(fanin.value(torch.ones(3, 2)), torch.tensor([0, 1, 1]))
            <fanin.Value float32[3 rows, 4], lazy>
        """
        return _by_type(self._matrices(), x, x_type)

    def get_weight(self) -> torch.Tensor:
        """The matrices, as `(num_types, in_size, out_size)`. With `bdd`, each type has one row of its blocks instead.

        Examples:
            >>> fanin.nn.TypedLinear(2, 4, 5, "basis", num_bases=3).get_weight().shape
            torch.Size([5, 2, 4])
        """
        return torch.tensordot(self.coeff, self.W, 1) if self.regularizer == "basis" else self.W

    def _matrices(self) -> tuple[torch.Tensor, ...]:
        """For each block on the diagonal, `(num_types, in, out)`."""
        weights = self.get_weight()
        if self.regularizer != "bdd":
            return (weights,)
        return weights.view(len(weights), self._blocks, *self._block_shape).unbind(1)


def as_setting(linear: Any) -> Any:
    """For a program: the matrices of a `TypedLinear`, or a module that must be called."""
    return linear._matrices() if fusing.is_plain(linear, TypedLinear) else linear


def through_typed(linear: Any, x: Any, types: Any) -> Any:
    return _by_type(linear, x, types) if isinstance(linear, tuple) else linear(x, types)


def _by_type(blocks: tuple[Any, ...], x: Any, types: Any) -> Any:
    if len(blocks) == 1:
        return ops.gather_mm(x, blocks[0], idx_b=types)
    pairs = zip(x.chunk(len(blocks), 1), blocks, strict=True)
    return torch.cat([ops.gather_mm(part, block, idx_b=types) for part, block in pairs], 1)


class WeightBasis(nn.Module):
    """Many weights of one shape, each a mixture of a few shared ones, as in R-GCN.

        out[i] = sum(w_comp[i, b] * weight[b] for each basis b)

    Args:
        shape: The shape of one weight.
        num_bases: How many shared weights there are. It warns if they are no fewer than the outputs.
        num_outputs: How many weights it gives.

    Examples:
        >>> fanin.nn.WeightBasis((2, 4), num_bases=3, num_outputs=10)().shape
        torch.Size([10, 2, 4])
    """

    def __init__(self, shape: Sequence[int], num_bases: int, num_outputs: int) -> None:
        super().__init__()
        if num_bases >= num_outputs:
            message = f"WeightBasis: {num_bases} bases for {num_outputs} outputs save no parameters; pass fewer bases"
            warnings.warn(message, FaninWarning, stacklevel=2)
        self.shape, self.num_bases, self.num_outputs = shape, num_bases, num_outputs
        self.weight = nn.Parameter(torch.empty(num_bases, *shape))
        self.w_comp = nn.Parameter(torch.empty(num_outputs, num_bases))
        for parameter in self.parameters():
            nn.init.xavier_uniform_(parameter, nn.init.calculate_gain("relu"))

    def forward(self) -> torch.Tensor:
        """The weights, as `(num_outputs, *shape)`.

        Examples:
            >>> len(fanin.nn.WeightBasis((2, 4), 3, 10)())
            10
        """
        return torch.tensordot(self.w_comp, self.weight, 1)


class RelGraphConv(nn.Module):
    """The layer of R-GCN (Schlichtkrull and others, 2018), on a homogeneous graph with a type for each edge.

        out[v] = sum(norm[e] * feat[u] @ W[etypes[e]] for each edge e from u to v) + bias + feat[v] @ loop_weight

    Args:
        in_feat: The width of the input.
        out_feat: The width of the output.
        num_rels: How many types of edge there are.
        regularizer: None, `basis` or `bdd`, as for `TypedLinear`.
        num_bases: How many shared matrices or blocks there are. By default, `num_rels`.
        bias: Whether it has a bias.
        activation: A function to apply to the result.
        self_loop: Whether to add each node's own features, through `loop_weight`.
        dropout: The rate of dropout on the output.
        layer_norm: Whether to normalise the sum of the messages.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.RelGraphConv(2, 4, num_rels=2)(g, torch.ones(3, 2), torch.tensor([0, 1, 1])).shape
        torch.Size([3, 4])
    """

    def __init__(
        self,
        in_feat: int,
        out_feat: int,
        num_rels: int,
        regularizer: str | None = None,
        num_bases: int | None = None,
        bias: bool = True,
        activation: Activation = None,
        self_loop: bool = True,
        dropout: float = 0.0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.linear_r = TypedLinear(in_feat, out_feat, num_rels, regularizer, num_bases or num_rels)
        self.h_bias = nn.Parameter(torch.zeros(out_feat)) if bias else None
        self.layer_norm_weight = nn.LayerNorm(out_feat) if layer_norm else None
        self.loop_weight = nn.Parameter(torch.empty(in_feat, out_feat)) if self_loop else None
        if self.loop_weight is not None:
            nn.init.xavier_uniform_(self.loop_weight, nn.init.calculate_gain("relu"))
        self.activation, self.dropout = activation, nn.Dropout(dropout)

    def forward(self, g: Graph, feat: Any, etypes: Any, norm: Any = None, *, presorted: bool = False) -> Any:
        """Convolve features over a graph or a block.

        Args:
            feat: `(num_src_nodes, in_feat)`, as a tensor or a Value.
            etypes: Each edge's type, from 0 to `num_rels - 1`.
            norm: `(num_edges, 1)`, which scales each message.
            presorted: Has no effect, since sorted types are noticed.

        Returns:
            `(num_dst_nodes, out_feat)`.

        Examples:
            >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
            >>> layer = fanin.nn.RelGraphConv(2, 4, num_rels=2)
            >>> layer(g, torch.ones(3, 2), torch.tensor([0, 1, 1]), norm=torch.full((3, 1), 0.5)).shape
            torch.Size([3, 4])
        """
        require_graph("RelGraphConv", "g", g)
        require_no_message(self)
        own = None if self.loop_weight is None else feat if len(g.ntypes) == 1 else feat[: g.num_dst_nodes()]
        linear = as_setting(self.linear_r)
        if self.layer_norm_weight is None and fusing.fuses(g, feat, (self.loop_weight, self.h_bias)):
            h = _convolve(g, feat, own, etypes, norm, linear, self.h_bias, self.loop_weight)
        else:
            h = _convolve(g, feat, None, etypes, norm, linear, None, None)
            h = h if self.layer_norm_weight is None else self.layer_norm_weight(h)
            h = _with_own(h, own, self.h_bias, self.loop_weight)
        return self.dropout(self.activation(h) if self.activation else h)


@fusing.one_program(always=True, feat="u", own="v", etypes="e", norm="e")
def _convolve(g: Graph, feat: Any, own: Any, etypes: Any, norm: Any, linear: Any, bias: Any, loop_weight: Any) -> Any:
    sent = through_typed(linear, ops.copy_u(g, feat), etypes)
    return _with_own(ops.copy_e_sum(g, sent if norm is None else sent * norm), own, bias, loop_weight)


def _with_own(h: Any, own: Any, bias: Any, loop_weight: Any) -> Any:
    h = h if bias is None else h + bias
    return h if loop_weight is None else h + own @ loop_weight


class GatedGraphConv(nn.Module):
    """The layer of the gated graph network, GGNN (Li and others, 2016). It pads `feat` with zeros, and then repeats:

        h[v] = gru(sum(linears[etypes[e]](h[u]) for each edge e from u to v), h[v])

    Args:
        in_feats: The width of the input, which is at most `out_feats`.
        out_feats: The width of the output.
        n_steps: How many times it repeats.
        n_etypes: How many types of edge there are.
        bias: Whether the GRU has biases. The linear layers always do.

    Examples:
        >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
        >>> fanin.nn.GatedGraphConv(2, 4, n_steps=3, n_etypes=2)(g, torch.ones(3, 2), torch.tensor([0, 1, 1])).shape
        torch.Size([3, 4])
    """

    def __init__(self, in_feats: int, out_feats: int, n_steps: int, n_etypes: int, bias: bool = True) -> None:
        super().__init__()
        require_at_least("GatedGraphConv: 'out_feats'", out_feats, in_feats)
        require_at_least("GatedGraphConv: 'n_steps'", n_steps, 0)
        require_at_least("GatedGraphConv: 'n_etypes'", n_etypes, 1)
        self._width, self._steps = out_feats, n_steps
        self.linears = nn.ModuleList(nn.Linear(out_feats, out_feats) for _ in range(n_etypes))
        self.gru = nn.GRUCell(out_feats, out_feats, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset the GRU, draw the linear weights again by Glorot's normal rule, and set their biases to 0.

        Examples:
            >>> fanin.nn.GatedGraphConv(2, 4, 3, 2).reset_parameters()
        """
        self.gru.reset_parameters()
        for linear in self.linears:
            nn.init.xavier_normal_(linear.get_parameter("weight"), nn.init.calculate_gain("relu"))
            nn.init.zeros_(linear.get_parameter("bias"))

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """`set_value` has no effect, here or in DGL, since this layer always accepts nodes with no in-edges.

        Examples:
            >>> fanin.nn.GatedGraphConv(2, 4, 3, 2).set_allow_zero_in_degree(True)
        """

    def forward(self, graph: Graph, feat: Any, etypes: Any = None) -> Any:
        """Take `n_steps` steps over a homogeneous graph.

        Args:
            feat: `(num_nodes, in_feats)`, as a tensor or a Value.
            etypes: Each edge's type, from 0 to `n_etypes - 1`. It may be left out if there is one type.

        Returns:
            `(num_nodes, out_feats)`. It is lazy if `feat` is a Value.

        Examples:
            >>> g = fanin.graph(([0, 1, 2], [1, 2, 0]))
            >>> fanin.nn.GatedGraphConv(2, 4, 3, n_etypes=1)(g, fanin.value(torch.ones(3, 2)))
            <fanin.Value float32[3 nodes, 4], lazy>
        """
        require_homogeneous(self, graph, feat)
        if feat.ndim != 2 or feat.shape[1] > self._width:
            raise InvalidArgument(
                f"GatedGraphConv: 'feat' has shape {tuple(feat.shape)}; pass rows of at most {self._width} numbers"
            )
        send, h = self._sender(graph, etypes), _padded(feat, self._width, 0)
        for _ in range(self._steps):
            h = self.gru(send(h), h)
        return h

    def _sender(self, graph: Graph, etypes: Any) -> Callable[[Any], Any]:
        """From the nodes' states to the sums of their messages."""
        if etypes is None:
            if len(self.linears) > 1:
                raise InvalidArgument(f"GatedGraphConv has {len(self.linears)} types of edge; pass 'etypes'")
            return lambda h: ops.copy_u_sum(graph, self.linears[0](h))
        etypes = etypes if isinstance(etypes, Value) else torch.as_tensor(etypes)
        if etypes.dtype not in (torch.int32, torch.int64):  # DGL only compares them, so they come in any dtype
            etypes = etypes.long()
        if all(fusing.is_plain(linear, nn.Linear) and linear.bias is not None for linear in self.linears):
            # Each bias is a last row of its matrix, which a column of ones meets.
            weights, biases = map(torch.stack, zip(*((each.weight, each.bias) for each in self.linears), strict=True))
            matrices = torch.cat([weights.mT, biases[:, None]], 1)
            return lambda h: _convolve(
                graph, _padded(h, self._width + 1, 1), None, etypes, None, (matrices,), None, None
            )
        return lambda h: sum(
            aggregate(graph, "sum", linear(h), etypes == etype) for etype, linear in enumerate(self.linears)
        )


def _padded(x: Any, width: int, number: float) -> Any:
    missing = width - x.shape[1]
    column = x[:, :1] if x.shape[1] else x.sum(1, keepdims=True)
    return torch.cat([x, torch.full_like(column, number).expand(-1, missing)], 1) if missing else x
