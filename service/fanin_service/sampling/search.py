"""Finds the edges of some nodes, whole or sampled. The work follows their degrees, not the graph's size."""

from collections.abc import Sequence

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.ir.build import SIDES
from fanin.protocol.commands import MAX_COUNT, Document, FindEdges, SampleBlocks, check_count
from fanin_kernels import host_memory
from fanin_kernels.structure import neighbourhood
from fanin_kernels.structure.neighbourhood import ALL, NO_NODES, Draw, Found
from fanin_service.store.model import growth, ids
from fanin_service.store.model.footprint import Reserve
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.growth import AnyRelation
from fanin_service.store.mutate import edits

BYTES_PER_EDGE = 48  # with the table that numbers its nodes
MAX_LAYERS = 64


def count_edges(relation: AnyRelation, side: str, nodes: np.ndarray, fanout: int = ALL) -> int:
    degrees = neighbourhood.degrees(growth.levels(relation, side), nodes)
    return int((degrees if fanout == ALL else np.minimum(degrees, fanout)).sum(dtype=np.int64))


def edges_at(relation: AnyRelation, side: str, nodes: np.ndarray, draw: Draw, reserve: Reserve) -> Found:
    check_count(total := count_edges(relation, side, nodes, draw.fanout), "the number of edges found")
    reserve(total * BYTES_PER_EDGE)
    host_memory.require(total * BYTES_PER_EDGE, "listing the edges")
    return neighbourhood.edges(growth.levels(relation, side), nodes, draw)


def draws(fanout: int | Sequence[int], seed: int, layers: int | None) -> list[Draw]:
    """One for each layer, the input layer first."""
    fanouts = [fanout] * (1 if layers is None else layers) if isinstance(fanout, int) else list(fanout)
    if not all(type(n) is int and ALL <= n <= MAX_COUNT for n in fanouts) or len(fanouts) > MAX_LAYERS:
        raise InvalidArgument(f"'fanout' is {quote(fanout)}; pass a count for each layer, or -1 for all neighbours")
    if layers is not None and len(fanouts) != layers:
        raise InvalidArgument(f"'fanout' has {len(fanouts)} entries, but the program has {layers} layers")
    if type(seed) is not int or not -(2**63) <= seed < 2**64:
        raise InvalidArgument(f"'seed' is {quote(seed)}; pass an integer of 64 bits")
    return [Draw(count, seed - 2**64 * (seed >= 2**63), layer) for layer, count in enumerate(fanouts)]


def sample_blocks(graph: StoredGraph, command: SampleBlocks, reserve: Reserve) -> Document:
    """Each layer's nodes start with the next one's, so the first layer's and the sizes give them all."""
    relation, (source_type, _, ntype) = graph.edges(command.etype), command.etype
    layers = draws(command.fanout, command.seed, None)
    if source_type != ntype or not layers:
        raise InvalidArgument("node_flow needs one or more fanouts, and a relation within one node type")
    seeds = edits.positions(graph, ntype, command.seeds, "'seeds'")
    nodes, _ = neighbourhood.relabel(NO_NODES, seeds)
    sizes, blocks = [len(nodes)], []
    for draw in reversed(layers):
        found = edges_at(relation, "dst", nodes, draw, reserve)
        nodes, sources = neighbourhood.relabel(nodes, found.neighbours)
        sizes.append(len(nodes))
        blocks.append({"src": sources, "dst": found.owners, "edge_ids": found.edge_ids})
    return {"nodes": nodes, "sizes": sizes[::-1], "blocks": blocks[::-1], "version": graph.version}


def find_edges(relation: AnyRelation, query: FindEdges, reserve: Reserve) -> Document:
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
    asker, others, edge_ids = edges_at(relation, side, nodes[side], Draw(), reserve)
    if len(nodes) == 2:
        matches = others == nodes["dst"][asker]
        asker, others, edge_ids = asker[matches], others[matches], edge_ids[matches]
        if len(missing := np.flatnonzero(np.bincount(asker, minlength=len(nodes["src"])) == 0)):
            at = missing[0]
            pair = f"{nodes['src'][at]} -> {nodes['dst'][at]}"
            raise InvalidArgument(f"{query.label}[{at}] is {pair}, which is no edge (those are positions, not keys)")
    return {"edge_ids": edge_ids, **{each: nodes[side][asker] if each == side else others for each in SIDES}}
