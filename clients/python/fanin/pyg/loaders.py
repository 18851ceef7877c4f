"""PyG's neighbour loaders, on Fanin's sampler in place of the one in `pyg-lib`."""

from collections.abc import Callable
from typing import Any

import torch
from torch_geometric.loader import LinkLoader, NodeLoader

from fanin.errors import InvalidArgument
from fanin.handles import Graph
from fanin.lazy.values import Value
from fanin.protocol import descriptions, times
from fanin.pyg.sampler import Sampler
from fanin.sampling.samples import positions_of, require_forkable


class _WithFields:
    """The caller's transform must wait until a stored graph's batch has its fields."""

    _sampler: Sampler
    _transform: Callable[[Any], Any] | None

    def filter_fn(self, out: Any) -> Any:
        batch = super().filter_fn(out)  # type: ignore[misc]
        self._sampler.add_fields(batch, out)
        return batch if self._transform is None else self._transform(batch)


class NeighborLoader(_WithFields, NodeLoader):
    """PyG's `NeighborLoader`, with its arguments and its batches. It needs no `pyg-lib` or `torch-sparse`.

    Args:
        data: A `Data` or a `HeteroData`; or a graph of Fanin's, whose fields become each batch's attributes. For one on
            a service, a batch takes one request and needs only the read key.
        num_neighbors: How many edges each node keeps in each hop, or -1 for all; or a dict of such lists by edge type.
        input_nodes: The seeds, or a mask of them. By default, all. With several node types, `(type, seeds)` or a type.
        input_time: A time for each seed. By default, with `time_attr`, the seed's own.
        replace: Whether an edge can be drawn more than once.
        subgraph_type: `"directional"` keeps the edges that were drawn, `"bidirectional"` adds their reverses, and
            `"induced"` keeps every edge between the nodes.
        disjoint: Whether each seed has a neighbourhood of its own, as it always has with `time_attr`.
        temporal_strategy: `"uniform"`, or `"last"` for the most recent edges.
        time_attr: The attribute that holds the times of nodes or of edges. Only those up to and including a seed's time
            are drawn. For a graph of Fanin's, it is the name that `set_time` was given.
        weight_attr: The edge attribute to draw by.
        transform: Is given each batch, and returns what the loader yields.
        transform_sampler_output: Is given each sample, before it has its features.
        is_sorted: Has no effect.
        filter_per_worker: Whether workers gather the features too. By default they do, unless those are on a GPU.
        neighbor_sampler: The `node_sampler` of another of these loaders, to share.
        directed: False is an older spelling of `subgraph_type="induced"`.
        **kwargs: Those of torch's `DataLoader`, such as `batch_size`, `shuffle`, `num_workers` and `sampler`.

    Examples:
        >>> from torch_geometric.data import Data
        >>> data = Data(x=torch.ones(3, 4), edge_index=torch.tensor([[0, 0, 1], [1, 2, 2]]))
        >>> batch = next(iter(fanin.pyg.NeighborLoader(data, [5, 5], input_nodes=torch.tensor([2]))))
        >>> batch.n_id, batch.batch_size
        (tensor([2, 0, 1]), 1)
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        if input_time is not None and time_attr is None:
            raise InvalidArgument("NeighborLoader: 'input_time' needs 'time_attr', which names the graph's own times")
        how = replace, subgraph_type if directed else "induced", disjoint, temporal_strategy, time_attr, weight_attr
        self._sampler, self._transform = neighbor_sampler or Sampler(data, num_neighbors, *how), transform
        if isinstance(data, Graph):
            require_forkable(data, bool(kwargs.get("num_workers")))
            input_nodes, input_time = _seeds(data, input_nodes, kwargs), _times(data, input_time, "'input_time'")
            seeds = input_nodes if data.is_homogeneous else input_nodes[1]
            count = data.num_nodes(None if data.is_homogeneous else input_nodes[0]) if seeds is None else len(seeds)
            input_time = _one_each(input_time, count, "'input_time'")
        options = input_nodes, input_time, None, transform_sampler_output, filter_per_worker
        super().__init__(self._sampler.data, self._sampler, *options, **kwargs)


class LinkNeighborLoader(_WithFields, LinkLoader):
    """PyG's `LinkNeighborLoader`, with its arguments and its batches. It needs no `pyg-lib` or `torch-sparse`.

    As in PyG, the edges under test can be drawn too, unless they are not in `data`, or `edge_label_time` is before
    their own times. `exclude_labelled` keeps them out in any case.

    Args:
        data: As for `NeighborLoader`. So are `num_neighbors`, `replace`, `subgraph_type`, `disjoint`, `directed`,
            `temporal_strategy`, `weight_attr`, `transform`, `transform_sampler_output`, `is_sorted`,
            `filter_per_worker`, `neighbor_sampler` and `kwargs`.
        edge_label_index: The pairs to score, as `(2, pairs)`. By default, every edge. With several edge types,
            `(edge_type, pairs)` or an edge type.
        edge_label: A label for each pair.
        edge_label_time: A time for each pair, with `time_attr`.
        neg_sampling: `"binary"`, `"triplet"` or PyG's `NegativeSampling`, to add random pairs to each batch.
        neg_sampling_ratio: An older spelling of how many binary ones there are for each pair.
        exclude_labelled: Whether to leave out of a batch every edge between the two nodes of one of its true pairs, in
            either direction and of any type.

    Examples:
        >>> from torch_geometric.data import Data
        >>> data = Data(x=torch.ones(3, 4), edge_index=torch.tensor([[0, 0, 1], [1, 2, 2]]))
        >>> next(iter(fanin.pyg.LinkNeighborLoader(data, [5], neg_sampling="binary", batch_size=2))).edge_label
        tensor([1., 1., 0., 0.])
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        exclude_labelled: bool = False,
        **kwargs: Any,
    ) -> None:
        if (edge_label_time is None) != (time_attr is None):
            raise InvalidArgument("LinkNeighborLoader: pass both 'edge_label_time' and 'time_attr', or neither")
        how = replace, subgraph_type if directed else "induced", disjoint, temporal_strategy, time_attr, weight_attr
        self._sampler, self._transform = neighbor_sampler or Sampler(data, num_neighbors, *how), transform
        if exclude_labelled:
            self._sampler = self._sampler.excluding_labelled()
        if isinstance(data, Graph):
            require_forkable(data, bool(kwargs.get("num_workers")))
            edge_label_index, edge_label_time = (
                _pairs(data, edge_label_index),
                _times(data, edge_label_time, "'edge_label_time'"),
            )
            count = (edge_label_index if data.is_homogeneous else edge_label_index[1]).shape[1]
            edge_label_time = _one_each(edge_label_time, count, "'edge_label_time'")
            edge_label = edge_label.torch() if isinstance(edge_label, Value) else edge_label
        labels = edge_label_index, edge_label, edge_label_time, neg_sampling, neg_sampling_ratio
        super().__init__(
            self._sampler.data, self._sampler, *labels, None, transform_sampler_output, filter_per_worker, **kwargs
        )


def _seeds(g: Graph, given: Any, options: dict[str, Any]) -> Any:
    """As positions, which is how PyG knows nodes."""
    is_typed = isinstance(given, tuple | list) and len(given) == 2 and not g.is_homogeneous
    ntype, nodes = given if is_typed else (given, None) if isinstance(given, str) else (None, given)
    ntype = g.types.node(ntype)
    nodes = nodes.numpy() if isinstance(nodes, Value) else nodes
    found = None if nodes is None else torch.from_numpy(positions_of(g, nodes, ntype, "'input_nodes'")).long()
    if str(getattr(nodes, "dtype", "")).endswith("bool"):
        options.setdefault("input_id", found)
    return found if g.is_homogeneous else (ntype, found)


def _pairs(g: Graph, given: Any) -> Any:
    is_named = not g.is_homogeneous and isinstance(given, tuple | list)
    name, pairs = (
        (None, given) if not is_named else (given, None) if isinstance(given[0], str) and len(given) == 3 else given
    )
    etype = g.types.relation(tuple(name) if isinstance(name, list) else name)
    if pairs is None:
        ends = g.cpu().edges(etype=etype)
    else:
        ends = [
            torch.from_numpy(positions_of(g, x, t, "'edge_label_index'"))
            for x, t in zip(pairs, etype[::2], strict=True)
        ]
    found = torch.stack(list(ends)).long()
    return found if g.is_homogeneous else (etype, found)


def _times(g: Graph, given: Any, label: str) -> Any:
    return (
        None if given is None else torch.from_numpy(times.instants(given, descriptions.time_unit(g.describe()), label))
    )


def _one_each(given: Any, count: int, label: str) -> Any:
    if given is not None and given.shape not in ((), (count,)):
        raise InvalidArgument(f"{label} has shape {tuple(given.shape)}; pass one time, or {count}")
    return given if given is None else given.expand(count)
