"""A layer for each relation of a heterograph."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from fanin import NotFound
from fanin.errors import quote, require_choice
from fanin.handles import Graph
from fanin.utils import expand_as_pair

_ACROSS_RELATIONS: dict[str, Callable[[Any], Any]] = {
    "sum": lambda stacked: stacked.sum(1),
    "mean": lambda stacked: stacked.mean(1),
    "max": lambda stacked: stacked.max(1).values,
    "min": lambda stacked: stacked.min(1).values,
    "stack": lambda stacked: stacked,
}


class HeteroGraphConv(nn.Module):
    """Runs a layer on each relation of a heterograph, and combines the results that reach one node type.

    Args:
        mods: The layers, by relation name or triple. Nodes with no in-edges are allowed in them.
        aggregate: `sum`, `mean`, `max`, `min`, `stack`, or a function of the list of results and the node type.

    Examples:
        >>> g = fanin.heterograph({("user", "buys", "item"): ([0, 1], [0, 0])})
        >>> layer = fanin.nn.HeteroGraphConv({"buys": fanin.nn.SAGEConv(2, 4, "mean")})
        >>> layer(g, {"user": torch.ones(2, 2), "item": torch.ones(1, 2)})["item"].shape
        torch.Size([1, 4])
    """

    def __init__(self, mods: Mapping[Any, nn.Module], aggregate: str | Callable[[list[Any], str], Any] = "sum") -> None:
        super().__init__()
        if not callable(aggregate):
            require_choice("HeteroGraphConv: 'aggregate'", aggregate, _ACROSS_RELATIONS)
        self.mods, self._aggregate = nn.ModuleDict({str(key): layer for key, layer in mods.items()}), aggregate
        for layer in mods.values():
            if callable(allow := getattr(layer, "set_allow_zero_in_degree", None)):
                allow(True)

    def forward(self, g: Graph, inputs: Any, mod_args: Any = None, mod_kwargs: Any = None) -> dict[str, Any]:
        """Run each relation's layer. A relation with an end that has no input is skipped.

        Args:
            inputs: Features by node type, or a `(source, destination)` pair of such dicts.
            mod_args: Further positional arguments for the layers, by relation name.
            mod_kwargs: Further keywords for the layers, by relation name.

        Returns:
            A dict of the results, for each node type that some relation reached.

        Examples:
            >>> g = fanin.heterograph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> layer = fanin.nn.HeteroGraphConv({"buys": fanin.nn.GINConv()})
            >>> layer(g, {"user": torch.tensor([1.0, 2.0]), "item": torch.tensor([4.0])})
            {'item': tensor([7.])}
        """
        sources, own = expand_as_pair(inputs, g)
        results: dict[str, list[Any]] = {ntype: [] for ntype in g.dsttypes}
        for etype in g.canonical_etypes:
            src, name, dst = etype
            if src in sources and dst in own:
                args, kwargs = (mod_args or {}).get(name, ()), (mod_kwargs or {}).get(name, {})
                results[dst].append(self._layer(etype)(g[etype], (sources[src], own[dst]), *args, **kwargs))
        return {ntype: self._combined(parts, ntype) for ntype, parts in results.items() if parts}

    def _layer(self, etype: tuple[str, str, str]) -> nn.Module:
        for key in (str(etype), etype[1]):
            if key in self.mods:
                return self.mods[key]
        raise NotFound(f"HeteroGraphConv has no layer for {quote(etype)}; it has {quote(list(self.mods))}")

    def _combined(self, parts: list[Any], ntype: str) -> Any:
        if callable(self._aggregate):
            return self._aggregate(parts, ntype)
        return _ACROSS_RELATIONS[self._aggregate](torch.stack(parts, 1))
