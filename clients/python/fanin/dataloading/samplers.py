"""What turns a batch of nodes into blocks."""

from collections.abc import Mapping, Sequence
from typing import Any

from fanin import arrays
from fanin.base import NID
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.handles import Graph
from fanin.sampling.neighbors import SIDES
from fanin.sampling.samples import Sample


class Sampler:
    """The base class of what a `DataLoader` calls for each batch.

    Examples:
        >>> class Induced(fanin.dataloading.Sampler):
        ...     def sample(self, g, indices):
        ...         return g.subgraph(indices)
    """

    def sample(self, g: Graph, indices: Any) -> Any:
        """The batch for `indices` of the graph `g`: a tensor of positions, or with several types a dict of those.

        Examples:
            >>> fanin.dataloading.NeighborSampler([5]).sample(fanin.graph(([0], [1])), torch.tensor([1]))[0]
            tensor([1, 0])
        """
        raise NotImplementedError

    def _prepare(self, g: Graph, is_timed: bool) -> None:
        """Comes before each epoch, in the main process, so that workers need not each do it."""


class NeighborSampler(Sampler):
    """Samples a block for each layer, as `Graph.node_flow` does. It follows `torch.manual_seed`.

    A batch is `(input_nodes, output_nodes, blocks)`. The blocks hold the graph's fields, from the same request.

    Args:
        fanouts: For each block, the input layer's first: a count, -1 for all, or a dict of those by relation.
        edge_dir: `"in"`, or `"out"` to follow out-edges. A block's edges then point from each neighbour to its node.
        prob: The edge field to draw by. A weight of 0 is never drawn.
        mask: A boolean edge field, in place of `prob`. Only edges that have True are drawn.
        replace: Whether an edge can be drawn more than once.
        prefetch_node_feats: If this and `prefetch_labels` are both given, the blocks have only the fields that they and
            `prefetch_edge_feats` name. Each is a list, or a dict of lists by type. Otherwise blocks have all fields.
        output_device: Where the blocks go. A loader's `device` does the same.
        fused: Has no effect.
        strategy: `"uniform"`, or `"last"` for the most recent edges.
        as_of: One time for all seeds. A `DataLoader` takes one for each.
        window: With `inclusive`, as for `Graph.node_flow`.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> inputs, outputs, blocks = fanin.dataloading.NeighborSampler([5, 5]).sample(g, torch.tensor([2]))
        >>> inputs, len(blocks)
        (tensor([2, 0, 1]), 2)
    """

    def __init__(
        self,
        fanouts: Sequence[Any],
        edge_dir: str = "in",
        prob: str | None = None,
        mask: str | None = None,
        replace: bool = False,
        prefetch_node_feats: Any = None,
        prefetch_labels: Any = None,
        prefetch_edge_feats: Any = None,
        output_device: Any = None,
        fused: bool = True,
        *,
        strategy: str = "uniform",
        as_of: Any = None,
        window: Any = None,
        inclusive: bool = False,
    ) -> None:
        require_choice("NeighborSampler: 'edge_dir'", edge_dir, SIDES)
        if prob is not None and mask is not None:
            raise InvalidArgument(
                "NeighborSampler: pass 'prob' or 'mask', and not both; or multiply them into one field"
            )
        if not isinstance(fanouts, list | tuple) or not fanouts:
            raise InvalidArgument(
                f"NeighborSampler: 'fanouts' is {quote(fanouts)}; pass a list, with one for each layer"
            )
        self.fanouts, self.edge_dir, self.prob, self.replace = fanouts, edge_dir, prob or mask, replace
        self.output_device, self.as_of = output_device, as_of
        self._how = {"strategy": strategy, "window": window, "inclusive": inclusive}
        self._fields: list[Any] = [True, True]
        if prefetch_node_feats is not None and prefetch_labels is not None:
            self._fields = [_names(prefetch_node_feats) + _names(prefetch_labels), _names(prefetch_edge_feats)]

    def sample(self, g: Graph, seed_nodes: Any, exclude_eids: Any = None, *, as_of: Any = None) -> Any:
        """The batch for some positions.

        Args:
            g: The graph.
            seed_nodes: Positions. With several node types, a dict by type.
            exclude_eids: The ids of edges that must not be drawn. With several relations, a dict by relation.
            as_of: A time for each seed, in the same form.

        Examples:
            >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
            >>> fanin.dataloading.NeighborSampler([5]).sample(g, torch.tensor([2]), exclude_eids=[1])[0]
            tensor([2, 1])
        """
        sample = self._drawn(g if g.torch_device else g.cpu(), seed_nodes, exclude_eids, as_of)
        if self.edge_dir == "out":
            _turn_round(sample)
        blocks = [block.to(self.output_device) for block in sample.blocks(sample.client_for_blocks(prefers_local=True))]
        return blocks[0].srcdata[NID], blocks[-1].dstdata[NID], blocks

    sample_blocks = sample

    def _drawn(self, g: Graph, seeds: Any, exclude: Any, as_of: Any) -> Sample:
        if isinstance(seeds, Mapping):
            seeds = {g.types.node(ntype): arrays.as_positions(ids, "'seeds'") for ntype, ids in seeds.items()}
        else:
            seeds = arrays.as_positions(seeds, "'seeds'")
        how = {"prob": self.prob, "replace": bool(self.replace), "side": SIDES[self.edge_dir], "exclude": exclude}
        how |= self._how | {"as_of": self.as_of if as_of is None else as_of}
        return Sample(g, seeds, self.fanouts, None, None, *self._fields, by_position=True, **how)

    def _prepare(self, g: Graph, is_timed: bool) -> None:
        """An empty batch has the engine sort and check what every batch will read."""
        self._drawn(g, {}, None, 0 if is_timed else None)


class MultiLayerFullNeighborSampler(NeighborSampler):
    """A `NeighborSampler` that keeps every edge in each of `num_layers` blocks. It takes the same `kwargs`.

    Examples:
        >>> fanin.dataloading.MultiLayerFullNeighborSampler(2).fanouts
        [-1, -1]
    """

    def __init__(self, num_layers: int, **kwargs: Any) -> None:
        super().__init__([-1] * num_layers, **kwargs)


def _names(given: Any) -> list[str]:
    return [name for each in given.values() for name in each] if isinstance(given, Mapping) else list(given or ())


def _turn_round(sample: Sample) -> None:
    """A block leads to the nodes that it was drawn for."""
    turned = {etype[::-1]: blocks for etype, blocks in sample.edges.items()}
    for etype, blocks in sample.edges.items():
        for block in blocks:
            block["src"], block["dst"] = block["dst"], block["src"]
            block["edata"] = sample.fields(etype, block["edge_ids"], block.get("edata", {}))
    sample.edges = turned
