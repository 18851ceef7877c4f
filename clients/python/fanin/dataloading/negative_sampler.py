"""Draws pairs of nodes to stand for the edges that a graph does not have. Each follows `torch.manual_seed`.

Call one with a graph and some edge ids, or a dict of those by relation. It gives `(src, dst)`, or a dict of those.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fanin import arrays
from fanin.graphs import selections
from fanin.handles import Graph
from fanin.ir.rules import EdgeType
from fanin.protocol import drawing

_ATTEMPTS = 8


class _BaseNegativeSampler:
    def __call__(self, g: Graph, eids: Any) -> Any:
        if not isinstance(eids, Mapping):
            return self._generate(g, eids, g.to_canonical_etype(None))
        return {(etype := g.to_canonical_etype(name)): self._generate(g, ids, etype) for name, ids in eids.items()}

    def _generate(self, g: Graph, eids: Any, canonical_etype: EdgeType) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class PerSourceUniform(_BaseNegativeSampler):
    """For each edge, `k` pairs of its source and any node of its destination's type. One may happen to be an edge.

    Examples:
        >>> fanin.dataloading.negative_sampler.PerSourceUniform(2)(fanin.graph(([3], [1])), torch.tensor([0]))[0]
        tensor([3, 3])
    """

    def __init__(self, k: int) -> None:
        self.k = arrays.as_count(k, "'k'")

    def _generate(self, g: Graph, eids: Any, canonical_etype: EdgeType) -> tuple[Tensor, Tensor]:
        src = arrays.to_torch(g.find_edges(eids, canonical_etype)[0]).repeat_interleave(self.k)
        return src, _any_of(g.num_nodes(canonical_etype[2]), len(src)).to(src)


class GlobalUniform(_BaseNegativeSampler):
    """For each edge, `k` pairs that are no edge, from all nodes. On a nearly complete graph it may find fewer.

    Args:
        k: How many for each edge.
        exclude_self_loops: Whether a node may not be paired with itself.
        replace: Whether a pair can be drawn more than once.

    Examples:
        >>> fanin.dataloading.negative_sampler.GlobalUniform(1)(fanin.graph(([0], [1])), torch.tensor([0]))
        (tensor([1]), tensor([0]))
    """

    def __init__(self, k: int, exclude_self_loops: bool = True, replace: bool = False) -> None:
        self.k, self.exclude_self_loops, self.replace = arrays.as_count(k, "'k'"), exclude_self_loops, replace

    def _generate(self, g: Graph, eids: Any, canonical_etype: EdgeType) -> tuple[Tensor, Tensor]:
        sources, destinations = (g.num_nodes(ntype) for ntype in canonical_etype[::2])
        wanted, pairs = self.k * len(eids), torch.empty(0, dtype=torch.int64)
        for _ in range(_ATTEMPTS if wanted else 0):
            drawn = _any_of(sources * destinations, 2 * wanted + 16)
            src, dst = drawn // destinations, drawn % destinations
            is_taken = arrays.to_torch(g.has_edges_between(src, dst, canonical_etype)).cpu()
            is_loop = (src == dst) & (self.exclude_self_loops and canonical_etype[0] == canonical_etype[2])
            pairs = torch.cat([pairs, drawn[~(is_taken | is_loop)]])
            pairs = pairs if self.replace else pairs[selections.firsts(pairs.numpy())]
            if len(pairs) >= wanted:
                break
        pairs = pairs[:wanted].to(g.torch_device)
        return pairs // max(1, destinations), pairs % max(1, destinations)


Uniform = PerSourceUniform


def _any_of(count: int, size: int) -> Tensor:
    return torch.randint(max(1, count), (size,), generator=drawing.generator.get(), device="cpu")
