"""R-GCN, and the linear map by type under it."""

from typing import Any

import torch
from torch import nn

from fanin import fn, ops
from fanin.errors import InvalidArgument, require_choice
from fanin.graphs.core import require_graph
from fanin.handles import Graph
from fanin.nn.common import Activation, like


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
        weights = torch.tensordot(self.coeff, self.W, 1) if self.regularizer == "basis" else self.W
        blocks = weights.view(len(weights), self._blocks, *self._block_shape).unbind(1)
        parts = [
            ops.gather_mm(part, block, idx_b=x_type)
            for part, block in zip(x.chunk(self._blocks, 1), blocks, strict=True)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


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
        """Convolve features over a graph or a block. It holds a row for each edge while it does.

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

        def message(edges: Any) -> dict[str, Any]:
            sent = self.linear_r(edges.src["h"], edges.data["type"])
            return {"m": sent if norm is None else sent * edges.data["norm"]}

        with require_graph("RelGraphConv", "g", g).local_scope():
            g.srcdata["h"] = feat
            g.edata.update({"type": etypes} if norm is None else {"type": etypes, "norm": norm})
            g.update_all(message, fn.sum("m", "out"))
            h = like(feat, g.dstdata["out"])
        h = h if self.layer_norm_weight is None else self.layer_norm_weight(h)
        h = h if self.h_bias is None else h + self.h_bias
        if self.loop_weight is not None:
            h = h + (feat if len(g.ntypes) == 1 else feat[: g.num_dst_nodes()]) @ self.loop_weight
        return self.dropout(self.activation(h) if self.activation else h)
