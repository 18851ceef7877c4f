"""A chain of layers that each take a graph."""

from typing import Any

from torch import nn

from fanin.errors import InvalidArgument, quote
from fanin.handles import Graph


class Sequential(nn.Sequential):
    """Torch's `Sequential`, for modules whose first argument is a graph.

    Args:
        *args: The modules, or an `OrderedDict` of them by name.

    Examples:
        >>> model = fanin.nn.Sequential(fanin.nn.GraphConv(2, 4), fanin.nn.SumPooling())
        >>> model(fanin.graph(([0, 1, 2], [1, 2, 0])), torch.ones(3, 2)).shape
        torch.Size([1, 4])
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)

    def forward(self, graph: Any, *feats: Any) -> Any:
        """Call each module on a graph and on what the one before returned. A tuple is passed as several arguments.

        Args:
            graph: The graph of all the modules, or a list with one for each, such as a sampler's blocks.
            *feats: The first module's other arguments.

        Examples:
            >>> blocks = [fanin.create_block(([1, 2], [0, 1])), fanin.create_block(([1], [0]))]
            >>> model = fanin.nn.Sequential(fanin.nn.GINConv(), fanin.nn.GINConv())
            >>> model(blocks, torch.tensor([1.0, 2.0, 4.0]))
            tensor([9.])
        """
        graphs = [graph] * len(self) if isinstance(graph, Graph) else graph
        if not isinstance(graphs, list | tuple):
            raise InvalidArgument(f"Sequential: 'graph' is {quote(graph)}; pass a graph, or a list of them")
        if len(graphs) != len(self):
            raise InvalidArgument(
                f"Sequential has {len(self)} modules, but got {len(graphs)} graphs; pass one for each"
            )
        out: Any = feats
        for each, module in zip(graphs, self, strict=True):
            out = module(each, *out) if isinstance(out, tuple) else module(each, out)
        return out
