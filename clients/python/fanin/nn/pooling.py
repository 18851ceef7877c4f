"""Layers that give one row for each graph of a batch."""

from typing import Any

import numpy as np
import torch
from torch import nn

from fanin.client import Client
from fanin.errors import InvalidArgument
from fanin.fn import combine
from fanin.graphs.core import require_graph
from fanin.handles import Graph
from fanin.ir import build
from fanin.lazy import values
from fanin.lazy.builder import Builder
from fanin.lazy.call_cache import remembered
from fanin.lazy.values import Value
from fanin.nn.common import require_at_least
from fanin.ops.readout import readout_nodes
from fanin.ops.segment import segments
from fanin.torch_hooks.dynamo import opaque


class _Pooling(nn.Module):
    reducer: str

    def __init__(self) -> None:
        super().__init__()

    def forward(self, graph: Graph, feat: Any) -> Any:
        """Reduce `feat`, a tensor or a Value with a row per node, to a row for each graph of the batch.

        Examples:
            >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
            >>> fanin.nn.SumPooling()(g, torch.tensor([1.0, 2.0, 4.0]))  # any other graph is a batch of one
            tensor([7.])
        """
        return readout_nodes(graph, feat, op=self.reducer)


class SumPooling(_Pooling):
    """The sum over the nodes of each graph of a batch.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.nn.SumPooling()(g, torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0]))
        tensor([ 3., 12.])
    """

    reducer = "sum"


class AvgPooling(_Pooling):
    """The mean over the nodes of each graph of a batch.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.nn.AvgPooling()(g, torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0]))
        tensor([1.5000, 4.0000])
    """

    reducer = "mean"


class MaxPooling(_Pooling):
    """The maximum over the nodes of each graph of a batch.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.nn.MaxPooling()(g, torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0]))
        tensor([2., 5.])
    """

    reducer = "max"


class SortPooling(nn.Module):
    """The pooling of DGCNN (Zhang and others, 2018): the `k` nodes of each graph that have the largest features.

    Each node's features are sorted, and the nodes are ranked by the last. Among equals, the first node ranks higher.

    Args:
        k: How many nodes to keep. A smaller graph is padded with 0.

    Examples:
        >>> g = fanin.graph(([0, 1], [1, 2]))
        >>> fanin.nn.SortPooling(2)(g, torch.tensor([[5.0, 1.0], [2.0, 3.0], [0.0, 7.0]]))
        tensor([[0., 7., 1., 5.]])
    """

    def __init__(self, k: int) -> None:
        super().__init__()
        require_at_least("SortPooling: 'k'", k, 0)
        self.k = k

    def forward(self, graph: Graph, feat: torch.Tensor) -> torch.Tensor:
        """From `feat`, a tensor of `(num_nodes, width)`, give `(graphs, k * width)`. It takes no lazy Value.

        Examples:
            >>> g = fanin.batch([fanin.graph(([0], [0])), fanin.graph(([0], [1]))])
            >>> fanin.nn.SortPooling(2)(g, torch.tensor([[1.0], [2.0], [3.0]])).tolist()
            [[1.0, 0.0], [3.0, 2.0]]
        """
        if isinstance(feat, Value):
            raise InvalidArgument("SortPooling: a lazy Value cannot be sorted; pass feat.torch()")
        counts = _sizes(self, graph, feat)
        if feat.ndim != 2:
            raise InvalidArgument(f"SortPooling: 'feat' has shape {tuple(feat.shape)}; pass ({len(feat)}, width)")
        sizes = torch.as_tensor(counts, device=feat.device)
        order = feat.detach().amax(1).argsort(descending=True, stable=True)
        order = order[torch.repeat_interleave(sizes, output_size=len(feat))[order].argsort(stable=True)]
        graphs, places = (torch.arange(self.k, device=feat.device) < sizes[:, None]).nonzero(as_tuple=True)
        chosen = order[(sizes.cumsum(0) - sizes)[graphs] + places]
        # Only the rows that are kept need sorting.
        kept = feat.index_select(0, chosen).sort(1).values
        return feat.new_zeros(len(sizes), self.k, feat.shape[1]).index_put((graphs, places), kept).flatten(1)


class WeightAndSum(nn.Module):
    """A sum over the nodes of each graph of a batch, in which each node learns its own weight.

        out[i] = sum(sigmoid(linear(feats[v])) * feats[v] for each node v of graph i)

    Args:
        in_feats: The width of the input.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.nn.WeightAndSum(4)(g, torch.ones(5, 4)).shape
        torch.Size([2, 4])
    """

    def __init__(self, in_feats: int) -> None:
        super().__init__()
        self.in_feats = in_feats
        self.atom_weighting = nn.Sequential(nn.Linear(in_feats, 1), nn.Sigmoid())

    def forward(self, g: Graph, feats: Any) -> Any:
        """Reduce `feats`, a tensor or a Value of `(num_nodes, in_feats)`, to a row for each graph of the batch.

        Examples:
            >>> fanin.nn.WeightAndSum(4)(fanin.graph(([0], [1])), fanin.value(torch.ones(2, 4)))
            <fanin.Value float32[1 rows, 4], lazy>
        """
        return _weighted_sum(_sizes(self, g, feats), feats, self.atom_weighting(feats), "weights", False, g.client)[0]


class GlobalAttentionPooling(nn.Module):
    """A mean over the nodes of each graph of a batch, weighted by attention (Li and others, 2016).

        out[i] = sum(softmax_nodes(gate_nn(feat))[v] * feat_nn(feat)[v] for each node v of graph i)

    Args:
        gate_nn: A module that gives each node a score, with a last axis of size 1.
        feat_nn: A module to apply to the features before they are summed. By default, none.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.nn.GlobalAttentionPooling(torch.nn.Linear(4, 1))(g, torch.ones(5, 4)).shape
        torch.Size([2, 4])
    """

    def __init__(self, gate_nn: nn.Module, feat_nn: nn.Module | None = None) -> None:
        super().__init__()
        self.gate_nn, self.feat_nn = gate_nn, feat_nn

    def forward(self, graph: Graph, feat: Any, get_attention: bool = False) -> Any:
        """Reduce the nodes of each graph to one row.

        Args:
            feat: A row per node, as a tensor or a Value.
            get_attention: Also return each node's weight.

        Returns:
            A row per graph, or that and the weights. They are lazy if `feat` is a Value.

        Examples:
            >>> pool = fanin.nn.GlobalAttentionPooling(torch.nn.Linear(4, 1))
            >>> pool(fanin.graph(([0], [1])), torch.ones(2, 4), get_attention=True)[1].tolist()
            [[0.5], [0.5]]
        """
        sizes, gate = _sizes(self, graph, feat), self.gate_nn(feat)
        if gate.shape[-1] != 1:
            raise InvalidArgument(
                f"GlobalAttentionPooling: 'gate_nn' gave the shape {tuple(gate.shape)}; its last axis must have size 1"
            )
        feat = feat if self.feat_nn is None else self.feat_nn(feat)
        results = _weighted_sum(sizes, feat, gate, "scores", bool(get_attention), graph.client)
        return results if get_attention else results[0]


class Set2Set(nn.Module):
    """Pooling by an LSTM that attends to the nodes of each graph (Vinyals, Bengio and Kudlur, 2016). It repeats:

        query[i] = lstm(out[i])
        out[i] = cat(query[i], sum(softmax_nodes(feat . query[i])[v] * feat[v] for each node v of graph i))

    Args:
        input_dim: The width of the input. The output is twice as wide.
        n_iters: How many times it repeats.
        n_layers: How many layers the LSTM has.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> fanin.nn.Set2Set(4, n_iters=3, n_layers=1)(g, torch.ones(5, 4)).shape
        torch.Size([2, 8])
    """

    def __init__(self, input_dim: int, n_iters: int, n_layers: int) -> None:
        super().__init__()
        require_at_least("Set2Set: 'n_iters'", n_iters, 0)
        self.input_dim, self.output_dim = input_dim, 2 * input_dim
        self.n_iters, self.n_layers = n_iters, n_layers
        self.lstm = nn.LSTM(self.output_dim, input_dim, n_layers)

    def reset_parameters(self) -> None:
        """Draw the LSTM's weights again.

        Examples:
            >>> fanin.nn.Set2Set(4, 3, 1).reset_parameters()
        """
        self.lstm.reset_parameters()

    def forward(self, graph: Graph, feat: Any) -> Any:
        """Reduce `feat`, a tensor or a Value of `(num_nodes, input_dim)`, to `(graphs, 2 * input_dim)`.

        Examples:
            >>> fanin.nn.Set2Set(4, 3, 1)(fanin.graph(([0], [1])), fanin.value(torch.ones(2, 4)))
            <fanin.Value float32[1 rows, 8], lazy>
        """
        sizes = _sizes(self, graph, feat)
        out = next(self.lstm.parameters(), feat).new_zeros(len(sizes), self.output_dim)  # a quantised one has none
        state: Any = (out.new_zeros(self.n_layers, len(sizes), self.input_dim),) * 2
        for _ in range(self.n_iters):
            query, state = self._step(out, state)
            out = torch.cat([query, *_weighted_sum(sizes, feat, query, "query", False, graph.client)], 1)
        return out

    def _step(self, x: Any, state: Any) -> tuple[Any, Any]:
        if isinstance(x, torch.Tensor):
            out, state = self.lstm(x[None], state)
            return out[0], state
        # A Value has no axis of time before its rows, so it goes through the LSTM's cells.
        layers = []
        for hidden, cell, weights in zip(*state, self.lstm.all_weights, strict=True):
            layers.append(torch.lstm_cell(x, (hidden, cell), *weights))
            x = layers[-1][0]
        return x, tuple(zip(*layers, strict=True))

    def extra_repr(self) -> str:
        """What printing the layer shows beside its LSTM.

        Examples:
            >>> fanin.nn.Set2Set(4, 3, 1).extra_repr()
            'n_iters=3'
        """
        return f"n_iters={self.n_iters}"


@opaque
def _sizes(layer: nn.Module, graph: Graph, feat: Any) -> np.ndarray:
    """How many nodes each graph of the batch has."""
    name = type(layer).__name__
    sizes = np.array(require_graph(name, "graph", graph).batch_sizes(graph.types.node(None)), np.int64)
    if len(feat) != sizes.sum():
        raise InvalidArgument(f"{name}: the features have {len(feat)} rows, but there are {sizes.sum()} nodes")
    return sizes


@opaque
@remembered
def _weighted_sum(sizes: np.ndarray, feat: Any, given: Any, kind: str, returns_weights: bool, client: Client) -> Any:
    """One pass over the nodes. What is `given` is their weights, their scores for a softmax, or each graph's query."""
    builder, label = Builder(client), "the layer's 'feat'"
    rows = build.as_float(builder.operand(feat, label))
    graphs = segments("the batch", builder, rows, sizes, None)
    if kind == "query":
        query = build.gather(builder.operand(given, "the query", graphs.end("dst")), graphs)
        weights = combine("dot", (label, rows), ("the query", query))
    else:
        weights = builder.operand(given, f"the {kind}", rows.domain)
    weights = weights if kind == "weights" else build.softmax(weights, graphs)
    total = build.reduce(combine("mul", (label, rows), ("the weights", weights)), graphs)
    return tuple(values.finish(builder, [total, weights] if returns_weights else [total]))
