"""Finds edges by their ids or their ends. The work follows those nodes' degrees, not the graph's size."""

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument
from fanin.ir.build import SIDES
from fanin.protocol.commands import Document, FindEdges
from fanin_service.sampling.sampler import Sampler
from fanin_service.store.model import growth, ids
from fanin_service.store.model.graph import StoredGraph


def find_edges(graph: StoredGraph, query: FindEdges, sampler: Sampler) -> Document:
    relation = graph.edges(query.etype)

    def checked(given: arrays.Array, count: int, members: str) -> np.ndarray:
        return ids.checked_on_host(given, count, query.label, members)

    given = {"src": query.src, "dst": query.dst}
    nodes = {side: checked(x, relation.counts[side], "nodes") for side, x in given.items() if x is not None}
    if (query.edge_ids is None) != bool(nodes) or len({len(each) for each in nodes.values()}) > 1:
        raise InvalidArgument(
            f"{query.label}: give edge ids, sources, destinations, or as many sources as destinations"
        )
    if query.edge_ids is not None:
        edge_ids = checked(query.edge_ids, relation.num_edges, "edges")
        return {"edge_ids": edge_ids, **{side: growth.ends_of(relation, side, edge_ids) for side in SIDES}}

    side = next(iter(nodes))
    step = sampler.step(graph, query.etype, side, sampler.keys(nodes[side]), 0)
    asker, others, edge_ids = (x.numpy() for x in sampler.take(step))
    if len(nodes) == 2:
        matches = others == nodes["dst"][asker]
        asker, others, edge_ids = asker[matches], others[matches], edge_ids[matches]
        if len(missing := np.flatnonzero(np.bincount(asker, minlength=len(nodes["src"])) == 0)):
            at = missing[0]
            pair = f"{nodes['src'][at]} -> {nodes['dst'][at]}"
            raise InvalidArgument(f"{query.label}[{at}] is {pair}, which is no edge (those are positions, not keys)")
    return {"edge_ids": edge_ids, **{each: nodes[side][asker] if each == side else others for each in SIDES}}
