"""Layers that hold a module for each relation or node type of a heterograph."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import nn

from fanin import NotFound
from fanin.errors import InvalidArgument, quote, require_choice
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


class HeteroLinear(nn.Module):
    """A linear layer for each type, all with one width of output.

    Args:
        in_size: The width of the input, by node type or relation.
        out_size: The width of the output.
        bias: Whether each has a bias.

    Examples:
        >>> layer = fanin.nn.HeteroLinear({"user": 2, "item": 3}, 4)
        >>> layer({"item": torch.ones(5, 3)})["item"].shape
        torch.Size([5, 4])
    """

    def __init__(self, in_size: Mapping[Any, int], out_size: int, bias: bool = True) -> None:
        super().__init__()
        self.linears = nn.ModuleDict({str(key): nn.Linear(width, out_size, bias) for key, width in in_size.items()})

    def forward(self, feat: Mapping[Any, Any]) -> dict[Any, Any]:
        """Pass each entry of `feat`, a dict of tensors or Values by type, through the layer of its type.

        Examples:
            >>> fanin.nn.HeteroLinear({"user": 2}, 4)({"user": fanin.value(torch.ones(5, 2))})
            {'user': <fanin.Value float32[5 rows, 4], lazy>}
        """
        return _each_type("HeteroLinear: 'feat'", self.linears, feat)


class HeteroEmbedding(nn.Module):
    """A table of embeddings for each type, all of one width.

    Args:
        num_embeddings: How many rows each table has, by node type or relation.
        embedding_dim: The width of a row.

    Examples:
        >>> tables = fanin.nn.HeteroEmbedding({"user": 10, "item": 20}, 4)
        >>> tables({"item": torch.tensor([7, 19])})["item"].shape
        torch.Size([2, 4])
    """

    def __init__(self, num_embeddings: Mapping[Any, int], embedding_dim: int) -> None:
        super().__init__()
        self.raw_keys = {str(key): key for key in num_embeddings}
        self.embeds = nn.ModuleDict({str(key): nn.Embedding(n, embedding_dim) for key, n in num_embeddings.items()})

    @property
    def weight(self) -> dict[Any, torch.Tensor]:
        """The whole tables, by type.

        Examples:
            >>> fanin.nn.HeteroEmbedding({"user": 10}, 4).weight["user"].shape
            torch.Size([10, 4])
        """
        return {key: cast(nn.Embedding, self.embeds[name]).weight for name, key in self.raw_keys.items()}

    def reset_parameters(self) -> None:
        """Draw the tables again, by Glorot's uniform rule. Until then they are standard normal, as torch's are.

        Examples:
            >>> fanin.nn.HeteroEmbedding({"user": 10}, 4).reset_parameters()
        """
        for table in self.weight.values():
            nn.init.xavier_uniform_(table)

    def forward(self, input_ids: Mapping[Any, Any]) -> dict[Any, Any]:
        """Look up each entry of `input_ids`, a dict of integer tensors or Values by type, in the table of its type.

        Examples:
            >>> fanin.nn.HeteroEmbedding({"user": 10}, 4)({"user": fanin.value(torch.tensor([3, 3, 9]))})
            {'user': <fanin.Value float32[3 rows, 4], lazy>}
        """
        return _each_type("HeteroEmbedding: 'input_ids'", self.embeds, input_ids)


def _each_type(label: str, modules: nn.ModuleDict, inputs: Mapping[Any, Any]) -> dict[Any, Any]:
    if not isinstance(inputs, Mapping):
        raise InvalidArgument(f"{label} is a {type(inputs).__name__}; pass a dict by type")
    for key in inputs:
        if str(key) not in modules:
            raise NotFound(f"{label} has {quote(key)}, but the layer has only {quote(list(modules))}")
    return {key: modules[str(key)](x) for key, x in inputs.items()}
