"""What turns a batch of edges into the pairs to score, and the blocks of their ends."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin import arrays
from fanin.base import EID, NID
from fanin.dataloading.samplers import Sampler
from fanin.errors import InvalidArgument, require_choice
from fanin.graphs import host_graph, selections
from fanin.graphs.field_views import Fields
from fanin.graphs.graph_types import by_type
from fanin.graphs.host_graph import HostGraph
from fanin.handles import Graph
from fanin.interop.dgl_rules import as_dgl_graph
from fanin.ir.rules import EdgeType

_CPU = torch.device("cpu")


class EdgePredictionSampler(Sampler):
    """What `as_edge_prediction_sampler` makes. It has the same arguments.

    Those are `sampler`, `exclude`, `reverse_eids`, `reverse_etypes`, `negative_sampler` and `prefetch_labels`.

    Examples:
        >>> sampler = fanin.dataloading.EdgePredictionSampler(fanin.dataloading.NeighborSampler([5]))
    """

    def __init__(
        self,
        sampler: Any,
        exclude: Any = None,
        reverse_eids: Any = None,
        reverse_etypes: Mapping[Any, Any] | None = None,
        negative_sampler: Any = None,
        prefetch_labels: Any = None,
    ) -> None:
        if exclude is not None and not callable(exclude):
            require_choice("'exclude'", exclude, ["self", "reverse_id", "reverse_types"])
        needed = {"reverse_id": ("reverse_eids", reverse_eids), "reverse_types": ("reverse_etypes", reverse_etypes)}
        if exclude in needed and needed[exclude][1] is None:
            raise InvalidArgument(f"exclude={exclude!r} needs {needed[exclude][0]!r}")
        self.sampler, self.exclude, self.negative_sampler = sampler, exclude, negative_sampler
        self.reverse_eids, self.reverse_etypes = reverse_eids, reverse_etypes
        self._copy: tuple[Any, Graph] | None = None

    def sample(self, g: Graph, seed_edges: Any, *, as_of: Any = None) -> Any:
        """The batch for some edges.

        Args:
            g: The graph.
            seed_edges: Edge ids. With several relations, a dict by relation.
            as_of: A time for each edge, in the same form. Each end of each pair then has a neighbourhood of its own.

        Examples:
            >>> sampler = fanin.dataloading.as_edge_prediction_sampler(fanin.dataloading.NeighborSampler([5]))
            >>> inputs, pairs, blocks = sampler.sample(fanin.graph(([0, 0, 1], [1, 2, 2])), torch.tensor([2]))
            >>> pairs.ndata[fanin.NID], pairs.edges()
            (tensor([1, 2]), (tensor([0]), tensor([1])))
        """
        known, by_relation = self._known(g), _by_relation(g, seed_edges)
        chosen = {etype: torch.as_tensor(ids).long().cpu() for etype, ids in by_relation.items()}
        kinds = [{etype: known.find_edges(ids, etype) for etype, ids in chosen.items()}]
        if self.negative_sampler is not None:
            kinds.append(_by_relation(g, self.negative_sampler(known, seed_edges)))
        places = [(kind, etype, end) for kind, pairs in enumerate(kinds) for etype in pairs for end in (0, 1)]
        seeds, times, local = {}, {}, dict[tuple[int, EdgeType, int], np.ndarray]()
        for ntype in g.types.nodes:
            own = [place for place in places if place[1][2 * place[2]] == ntype]
            parts = [arrays.to_numpy(kinds[kind][etype][end]).astype(np.int64) for kind, etype, end in own]
            nodes = np.concatenate([np.empty(0, np.int64), *parts])
            seeds[ntype], positions = _distinct(nodes) if as_of is None else (nodes, np.arange(len(nodes)))
            local.update(zip(own, np.split(positions, np.cumsum(list(map(len, parts)))), strict=False))
            if as_of is not None:
                each = [_spread(_by_relation(g, as_of)[place[1]], len(x)) for place, x in zip(own, parts, strict=True)]
                times[ntype] = np.concatenate(each) if each else np.empty(0, np.int64)

        def pair_graph(kind: int) -> Graph:
            nobody = np.empty(0, np.int64)
            edges: Any = {
                e: (local.get((kind, e, 0), nobody), local.get((kind, e, 1), nobody)) for e in g.types.relations
            }
            host = HostGraph(edges, {ntype: len(nodes) for ntype, nodes in seeds.items()}, g.id_dtype)
            host.fields = {(ntype, NID): nodes for ntype, nodes in seeds.items()}
            for etype in g.types.relations if kind == 0 else ():
                ids = chosen.get(etype, torch.from_numpy(nobody))
                host.set_fields(etype, {name: x[ids] for name, x in Fields(known, [etype]).items()} | {EID: ids})
            host.fields = host_graph.computed(known, host.fields)
            return as_dgl_graph(host, g.torch_device or _CPU)

        tensors, timing = {ntype: torch.from_numpy(x) for ntype, x in seeds.items()}, {"as_of": times} if times else {}
        nodes_by_type = tensors if len(tensors) > 1 or times else next(iter(tensors.values()))
        inputs, _, blocks = self.sampler.sample(g, nodes_by_type, self._excluded(g, chosen, seed_edges), **timing)
        return inputs, *map(pair_graph, range(len(kinds))), blocks

    def _excluded(self, g: Graph, chosen: dict[EdgeType, Tensor], given: Any) -> Any:
        if self.exclude is None or callable(self.exclude):
            return self.exclude and self.exclude(given)
        found = {etype: [ids] for etype, ids in chosen.items()}
        if self.exclude == "reverse_id":
            for etype, twins in _by_relation(g, self.reverse_eids).items():
                if etype in chosen:
                    found[etype].append(torch.as_tensor(twins).cpu()[chosen[etype]].long())
        elif self.exclude == "reverse_types":
            for etype, twin in _by_relation(g, self.reverse_etypes).items():
                if etype in chosen:
                    found.setdefault(g.types.relation(twin), []).append(chosen[etype])
        joined = {etype: torch.cat(parts) for etype, parts in found.items()}
        return joined if len(g.types.relations) > 1 else next(iter(joined.values()))

    def _known(self, g: Graph) -> Graph:
        """A graph that gives its edges with no request, and names its nodes by position."""
        if not (g.client.url or g.is_keyed):
            return g if g.torch_device else g.cpu()
        if self._copy is None or self._copy[0][0] != g.ref:
            self._fetch(g)
        return self._copy[1]  # type: ignore[index]

    def _fetch(self, g: Graph) -> None:
        if (version := (g.ref, g.describe()["version"])) != (self._copy or [None])[0]:
            host = host_graph.read(g, ndata=False)
            host.keys = {}
            self._copy = version, as_dgl_graph(host, _CPU)

    def _prepare(self, g: Graph, is_timed: bool) -> None:
        if g.client.url or g.is_keyed:
            self._fetch(g)
        for etype in g.types.relations:
            self._known(g).find_edges([], etype)
        if isinstance(self.sampler, Sampler):
            self.sampler._prepare(g, is_timed)


def as_edge_prediction_sampler(
    sampler: Any,
    exclude: Any = None,
    reverse_eids: Any = None,
    reverse_etypes: Mapping[Any, Any] | None = None,
    negative_sampler: Any = None,
    prefetch_labels: Any = None,
) -> EdgePredictionSampler:
    """Make a sampler of nodes into one of edges, for link prediction and edge classification.

    A batch is `(input_nodes, pair_graph, blocks)`, or `(input_nodes, pair_graph, negative_graph, blocks)`. The nodes of
    both pair graphs are the last block's destinations. For a graph on a service, it keeps a copy of the edges and their
    fields in this process, so that a batch is still one request.

    Args:
        sampler: Of nodes, such as a `NeighborSampler`.
        exclude: The edges to keep out of the blocks. `"self"` is the batch's own, and `"reverse_id"` and
            `"reverse_types"` are those and their reverses. Or a function from the batch's edge ids to those to exclude.
        reverse_eids: For `"reverse_id"`, the id of each edge's reverse. With several relations, a dict by relation.
        reverse_etypes: For `"reverse_types"`, each relation's reverse, whose edges have the same ids.
        negative_sampler: One of `negative_sampler`, or any function of a graph and edge ids that gives `(src, dst)`.
        prefetch_labels: Has no effect, since the pair graph has all the edge fields.

    Examples:
        >>> nodes, negatives = fanin.dataloading.NeighborSampler([5]), fanin.dataloading.negative_sampler.Uniform(3)
        >>> sampler = fanin.dataloading.as_edge_prediction_sampler(nodes, "self", negative_sampler=negatives)
        >>> inputs, pairs, others, blocks = sampler.sample(fanin.graph(([0, 0, 1], [1, 2, 2])), torch.tensor([2]))
        >>> pairs.num_edges(), others.num_edges()
        (1, 3)
    """
    return EdgePredictionSampler(sampler, exclude, reverse_eids, reverse_etypes, negative_sampler, prefetch_labels)


def _by_relation(g: Graph, given: Any) -> dict[EdgeType, Any]:
    return by_type(given, g.types.relation)


def _distinct(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In the order in which they first appear, and each node's position among them."""
    distinct = nodes[selections.firsts(nodes)]
    order = distinct.argsort()
    return distinct, order[distinct.searchsorted(nodes, sorter=order)]


def _spread(times: Any, count: int) -> np.ndarray:
    """The pairs that were drawn for an edge follow one another, and have its time."""
    times = arrays.to_numpy(times)
    return times[np.arange(count) * len(times) // max(1, count)]
