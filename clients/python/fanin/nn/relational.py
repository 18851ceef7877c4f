"""R-GCN, and the linear map by type under it."""

from typing import Any

import torch
from torch import nn

from fanin import ops
from fanin.errors import InvalidArgument, require_choice
from fanin.graphs.core import require_graph
from fanin.handles import Graph
from fanin.nn import fusing
from fanin.nn.common import Activation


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

    def _matrices(self) -> tuple[torch.Tensor, ...]:
        """For each block on the diagonal, `(num_types, in, out)`."""
        weights = torch.tensordot(self.coeff, self.W, 1) if self.regularizer == "basis" else self.W
        if self.regularizer != "bdd":
            return (weights,)
        return weights.view(len(weights), self._blocks, *self._block_shape).unbind(1)


def _by_type(blocks: tuple[Any, ...], x: Any, types: Any) -> Any:
    if len(blocks) == 1:
        return ops.gather_mm(x, blocks[0], idx_b=types)
    pairs = zip(x.chunk(len(blocks), 1), blocks, strict=True)
    return torch.cat([ops.gather_mm(part, block, idx_b=types) for part, block in pairs], 1)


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
        own = None if self.loop_weight is None else feat if len(g.ntypes) == 1 else feat[: g.num_dst_nodes()]
        linear = self.linear_r._matrices() if fusing.is_plain(self.linear_r, TypedLinear) else self.linear_r
        if self.layer_norm_weight is None and fusing.fuses(g, feat, (self.loop_weight, self.h_bias)):
            h = _convolve(g, feat, own, etypes, norm, linear, self.h_bias, self.loop_weight)
        else:
            h = _convolve(g, feat, None, etypes, norm, linear, None, None)
            h = h if self.layer_norm_weight is None else self.layer_norm_weight(h)
            h = _with_own(h, own, self.h_bias, self.loop_weight)
        return self.dropout(self.activation(h) if self.activation else h)


@fusing.one_program(always=True, feat="u", own="v", etypes="e", norm="e")
def _convolve(g: Graph, feat: Any, own: Any, etypes: Any, norm: Any, linear: Any, bias: Any, loop_weight: Any) -> Any:
    sent = ops.copy_u(g, feat)
    sent = _by_type(linear, sent, etypes) if isinstance(linear, tuple) else linear(sent, etypes)
    return _with_own(ops.copy_e_sum(g, sent if norm is None else sent * norm), own, bias, loop_weight)


def _with_own(h: Any, own: Any, bias: Any, loop_weight: Any) -> Any:
    h = h if bias is None else h + bias
    return h if loop_weight is None else h + own @ loop_weight
