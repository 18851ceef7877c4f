"""Layers that give one row for each graph of a batch."""

from typing import Any

from torch import nn

from fanin.handles import Graph
from fanin.ops.readout import readout_nodes


class _Pooling(nn.Module):
    reducer: str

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
