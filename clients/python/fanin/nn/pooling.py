"""Layers that give one row for each graph of a batch."""

from typing import Any

from torch import nn

from fanin.handles import Graph
from fanin.ops.readout import readout_nodes


class _Pooling(nn.Module):
    reducer: str

    def forward(self, graph: Graph, feat: Any) -> Any:
        return readout_nodes(graph, feat, op=self.reducer)


class SumPooling(_Pooling):
    """The sum over each graph's nodes."""

    reducer = "sum"


class AvgPooling(_Pooling):
    """The mean over each graph's nodes."""

    reducer = "mean"


class MaxPooling(_Pooling):
    """The maximum over each graph's nodes."""

    reducer = "max"
