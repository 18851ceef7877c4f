"""Fanin's sampler behind PyG's interface for one, so that PyG's own loaders can make the batches."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from fanin import arrays
from fanin.client import Client
from fanin.errors import InvalidArgument, quote
from fanin.graphs.field_views import Fields
from fanin.graphs.structure import pair_codes
from fanin.handles import Graph
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import HOMOGENEOUS, CreateGraph, Edges, FindEdges, Frame
from fanin.sampling.samples import Sample

_TIME, _WEIGHT = "time", "weight"


class Sampler(BaseSampler):
    """`data` is what PyG's loader filters. For a stored graph it has no fields, and those come with each sample."""

    edge_permutation = None
    _edge_codes: dict[EdgeType, tuple[np.ndarray, np.ndarray]] | None = None  # sorted, with their edge ids

    def __init__(
        self,
        given: Any,
        num_neighbors: Any,
        replace: bool,
        subgraph_type: Any,
        disjoint: bool,
        temporal_strategy: str,
        time_attr: str | None,
        weight_attr: str | None,
    ) -> None:
        self.is_stored, self.subgraph_type = isinstance(given, Graph), SubgraphType(subgraph_type)
        if not isinstance(given, Graph | Data | HeteroData):
            raise InvalidArgument(f"'data' is {quote(given)}; pass a Data, a HeteroData or a graph of Fanin's")
        if self.is_stored:
            self.graph, self.data = given.cpu(), _outline(given)
            if time_attr not in (None, given.describe().get("time")):
                raise InvalidArgument(f"'time_attr' is {quote(time_attr)}; call set_time with that name first")
        else:
            self.graph, self.data = _structure(given, time_attr, weight_attr), given
        self.is_typed, self.disjoint = isinstance(self.data, HeteroData), disjoint or time_attr is not None
        if self.disjoint and self.subgraph_type is SubgraphType.induced:
            raise InvalidArgument("an induced subgraph cannot be disjoint, or have times; use another 'subgraph_type'")
        self._counts = {ntype: self.graph.num_nodes(ntype) for ntype in self.graph.ntypes}
        self._node_times = self._times_of_nodes(time_attr)
        self._is_timed, self._fanout = time_attr is not None, _by_layer(num_neighbors)
        self._how = {"replace": bool(replace), "prob": weight_attr if self.is_stored else weight_attr and _WEIGHT}
        self._how |= {"strategy": temporal_strategy, "inclusive": True} if self._is_timed else {}
        with torch.random.fork_rng([]):  # it checks the arguments, and sorts what workers would each have to
            self._drawn({}, {} if self._is_timed else None, False)

    def sample_from_nodes(self, index: Any, **kwargs: Any) -> Any:
        return self._finished(node_sample(index, self._sample))

    def sample_from_edges(self, index: Any, neg_sampling: Any = None) -> Any:
        counts, times = self._unwrapped(self._counts), self._unwrapped(self._node_times) if self._node_times else None
        sample = functools.partial(self._sample, exclude=self._edge_codes and self._between(index))
        return self._finished(edge_sample(index, sample, counts, self.disjoint, times, neg_sampling))

    def excluding_labelled(self) -> "Sampler":
        """One that draws no edge between the nodes of a pair that it is asked about."""
        if self.subgraph_type is SubgraphType.induced:
            raise InvalidArgument("an induced subgraph has every edge, so it cannot be used with 'exclude_labelled'")
        twin = copy.copy(self)
        codes = {etype: pair_codes(*self.graph.edges(etype=etype)) for etype in self.graph.canonical_etypes}
        twin._edge_codes = {etype: (each[order := each.argsort()], order) for etype, each in codes.items()}
        return twin

    def _between(self, pairs: Any) -> dict[EdgeType, np.ndarray]:
        ends, found = (pairs.input_type or self.graph.canonical_etypes[0])[::2], {}
        both_ways = [(ends, pair_codes(pairs.row, pairs.col)), (ends[::-1], pair_codes(pairs.col, pairs.row))]
        for etype, (codes, ids) in (self._edge_codes or {}).items():
            wanted = np.concatenate([codes[:0], *(each for types, each in both_ways if types == etype[::2])])
            begins, stops = (codes.searchsorted(wanted, side) for side in ("left", "right"))
            lengths = stops - begins
            found[etype] = ids[np.arange(lengths.sum()) + (stops - lengths.cumsum()).repeat(lengths)]
        return found

    def add_fields(self, batch: Any, out: Any) -> None:
        """Give a batch of a stored graph the fields that came with its sample."""
        for frame, fields in out.fields.items():
            store = batch[frame] if self.is_typed else batch
            if fields is None:  # its edges are not those that were drawn
                fields = {name: x[store.e_id] for name, x in Fields(self.graph, [frame]).items()}
            for name, x in fields.items():
                store[name] = x if isinstance(x, Tensor) else x.torch()

    def _finished(self, out: Any) -> Any:
        return out.to_bidirectional() if self.subgraph_type is SubgraphType.bidirectional else out

    def _drawn(self, seeds: Mapping[str, np.ndarray], as_of: Any, disjoint: bool, exclude: Any = None) -> Sample:
        with_edges = self.is_stored and self.subgraph_type is SubgraphType.directional
        how = {
            "by_position": True,
            "revisit": False,
            "disjoint": disjoint,
            "as_of": as_of,
            "exclude": exclude,
            **self._how,
        }
        return Sample(self.graph, seeds, self._fanout, None, None, self.is_stored, with_edges, **how)

    def _sample(self, seed: Any, seed_time: Any = None, exclude: Any = None) -> Any:
        only = self.graph.ntypes[0]
        seeds = {ntype: arrays.to_numpy(ids) for ntype, ids in (seed if self.is_typed else {only: seed}).items()}
        as_of = seed_time if self.is_typed or seed_time is None else {only: seed_time}
        if self._is_timed and as_of is None:
            if missing := seeds.keys() - self._node_times.keys():
                raise InvalidArgument(f"the nodes {quote(missing.pop())} have no times of their own; pass 'input_time'")
            as_of = {ntype: self._node_times[ntype][ids] for ntype, ids in seeds.items()}
        # A batch's first rows are its seeds, so a seed that repeats needs a neighbourhood of its own.
        repeats = any(len(np.unique(ids)) < len(ids) for ids in seeds.values())
        if repeats and self.subgraph_type is SubgraphType.induced:
            raise InvalidArgument("a batch has a seed twice, which an induced subgraph cannot; pass distinct seeds")
        sample = self._drawn(seeds, as_of, self.disjoint or repeats, exclude)

        nodes = {ntype: _long(entry["nodes"]) for ntype, entry in sample.nodes.items()}
        fields: dict[Frame, Any] = {t: sample.fields(t, nodes[t], e.get("ndata", {})) for t, e in sample.nodes.items()}
        edges: dict[str, dict[EdgeType, Any]] = {"src": {}, "dst": {}, "edge_ids": {}, "counts": {}}
        for etype, blocks in sample.edges.items():
            hops = blocks[::-1] if self.subgraph_type is not SubgraphType.induced else [self._among(etype, nodes)]
            for part in ("src", "dst", "edge_ids"):
                edges[part][etype] = _long(arrays.join([hop[part] for hop in hops]))
            edges["counts"][etype], fields[etype] = [len(hop["src"]) for hop in hops], None
            if self.subgraph_type is SubgraphType.directional:
                joined = {name: arrays.join([hop["edata"][name] for hop in hops]) for name in hops[0].get("edata", ())}
                fields[etype] = sample.fields(etype, edges["edge_ids"][etype], joined)
        groups = {ntype: _long(entry["groups"]) for ntype, entry in sample.nodes.items()} if self.disjoint else None
        sizes = {ntype: np.diff(entry["sizes"][::-1], prepend=0).tolist() for ntype, entry in sample.nodes.items()}
        parts = nodes, edges["src"], edges["dst"], edges["edge_ids"], groups, sizes, edges["counts"]
        out = (HeteroSamplerOutput if self.is_typed else SamplerOutput)(*(x and self._unwrapped(x) for x in parts))
        out.fields = fields if self.is_stored else {}
        return out

    def _among(self, etype: EdgeType, nodes: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
        """Every edge between the sampled nodes."""
        sources, destinations = nodes[etype[0]].numpy(), nodes[etype[2]].numpy()
        found = self.graph.client.send(FindEdges(self.graph.ref, etype, dst=destinations))
        kept = np.isin(found["src"], sources)

        def local(side: str, known: np.ndarray) -> np.ndarray:
            order = known.argsort()
            return order[known.searchsorted(found[side][kept], sorter=order)]

        return {"src": local("src", sources), "dst": local("dst", destinations), "edge_ids": found["edge_ids"][kept]}

    def _unwrapped(self, by_type: Mapping[Any, Any]) -> Any:
        return by_type if self.is_typed else next(iter(by_type.values()))

    def _times_of_nodes(self, name: str | None) -> dict[str, Tensor]:
        if self.is_stored:
            found = {t: fields[name] for t in self.graph.ntypes if name in (fields := Fields(self.graph, [t]))}  # type: ignore[index]
            return {ntype: (x if isinstance(x, Tensor) else x.torch()).reshape(-1) for ntype, x in found.items()}
        stores = _stores(self.data)[0].items()
        return {t: store[name].cpu() for t, store in stores if name and name in store and store.is_node_attr(name)}


def _stores(data: Any) -> tuple[dict[str, Any], dict[EdgeType, Any]]:
    if isinstance(data, HeteroData):
        return dict(data.node_items()), dict(data.edge_items())
    return {HOMOGENEOUS[0]: data.stores[0]}, {HOMOGENEOUS: data.stores[0]}


def _structure(data: Any, time_attr: str | None, weight_attr: str | None) -> Graph:
    """Its edges, with their times and weights. The features stay where they are."""
    (nodes, edges), relations = _stores(data), {}
    for etype, store in edges.items():
        if "edge_index" not in store:
            raise InvalidArgument(f"'data' needs an 'edge_index' for {quote(etype)}, and not a sparse matrix")
        (src, dst), sources, fields = store["edge_index"].detach().cpu(), nodes[etype[0]], {}
        if time_attr and time_attr in sources and sources.is_node_attr(time_attr):
            fields[_TIME] = sources[time_attr].detach().cpu()[src]  # PyG asks only when the neighbour began
        elif time_attr and time_attr in store:
            fields[_TIME] = store[time_attr].detach()
        if weight_attr and weight_attr in store:
            fields[_WEIGHT] = store[weight_attr].detach()
        relations[etype] = Edges("coo", (src.as_subclass(Tensor), dst.as_subclass(Tensor)), fields)
    for name, own, label in ((time_attr, _TIME, "time_attr"), (weight_attr, _WEIGHT, "weight_attr")):
        if name is not None and not any(own in each.data for each in relations.values()):
            raise InvalidArgument(
                f"{label!r} is {quote(name)}, but 'data' has no such attribute on edges or their sources"
            )
    counts = {ntype: store.num_nodes or 0 for ntype, store in nodes.items()}
    return Client.nearest(None).upload(CreateGraph(None, relations, counts, time=time_attr and _TIME))


def _outline(g: Graph) -> Any:
    """Its types and counts."""
    data = Data() if g.is_homogeneous else HeteroData()
    for frame in g.frames:
        store = data if g.is_homogeneous else data[frame]
        if isinstance(frame, str):
            store.num_nodes = g.num_nodes(frame)
        else:
            store.edge_index = torch.empty(2, 0, dtype=torch.int64)
    return data


def _by_layer(num_neighbors: Any) -> list[Any]:
    """PyG lists the seeds' own hop first."""
    given = (
        num_neighbors if isinstance(num_neighbors, Mapping | list | tuple) else getattr(num_neighbors, "values", None)
    )
    if isinstance(given, Mapping) and len({len(each) for each in given.values()}) == 1:
        return [dict(zip(given, hop, strict=True)) for hop in zip(*given.values(), strict=True)][::-1]
    if not isinstance(given, list | tuple):
        raise InvalidArgument(
            f"'num_neighbors' is {quote(num_neighbors)}; pass a list, or lists of one length by edge type"
        )
    return list(given[::-1]) or [0]


def _long(ids: arrays.Array) -> Tensor:
    return arrays.to_torch(ids).cpu().long()
