"""A graph as a block, and a block as a graph. Like `rewiring`, these run in this process."""

from typing import Any

import numpy as np

from fanin.base import EID, NID
from fanin.errors import InvalidArgument
from fanin.graphs import host_graph
from fanin.graphs.core import G, require_graph
from fanin.graphs.graph_types import block_relation, block_type
from fanin.graphs.host_graph import HostGraph
from fanin.torch_hooks.dynamo import opaque
from fanin.transforms import cutting
from fanin.transforms.cutting import NONE


@opaque
def to_block(g: G, dst_nodes: Any = None, include_dst_in_src: bool = True, src_nodes: Any = None) -> G:
    """The edges as a block, whose sources are its destinations and then the other nodes that send to them.

    Args:
        dst_nodes: They must include every node that has an in-edge. By default, just those. With several types, a dict
            by type.
        include_dst_in_src: Whether the destinations come first among the sources, as layers expect.
        src_nodes: The sources, in order. They must include every node that has an out-edge, and with
            `include_dst_in_src` must start with the destinations. With several types, a dict by type.

    Returns:
        A block with the graph's fields. `fanin.NID` and `fanin.EID` hold the positions that its rows had.

    Examples:
        >>> block = fanin.to_block(fanin.graph(([0, 1], [2, 2])))
        >>> block.srcdata[fanin.NID], block.dstdata[fanin.NID]
        (tensor([2, 0, 1]), tensor([2]))
    """
    reader, old = cutting.reader_of("to_block", g), host_graph.read(g)
    given = None if dst_nodes is None else cutting.chosen_nodes(reader, dst_nodes, "to_block: 'dst_nodes'")
    given_sources = None if src_nodes is None else cutting.chosen_nodes(reader, src_nodes, "to_block: 'src_nodes'")
    block = HostGraph({}, {}, old.id_dtype, is_block=True)
    for etype, ends in old.edges.items():
        block.edges[block_relation(etype)] = ends
        ids = np.arange(len(ends[0]), dtype=old.id_dtype)
        block.set_fields(block_relation(etype), old.rows(etype, slice(None)) | {EID: ids})
    for ntype, count in old.num_nodes.items():
        reached = np.unique(np.concatenate([NONE, *(dst for e, (_, dst) in old.edges.items() if e[2] == ntype)]))
        receivers = reached if given is None else given[ntype]
        if len(missing := np.setdiff1d(reached, receivers)):
            raise InvalidArgument(f"to_block: node {missing[0]} has an in-edge, but is not in 'dst_nodes'")
        sources = (np.asarray(src) for etype, (src, _) in old.edges.items() if etype[0] == ntype)
        senders = cutting.distinct([receivers if include_dst_in_src else NONE, *sources])
        if given_sources:
            if include_dst_in_src and not np.array_equal(given_sources[ntype][: len(receivers)], receivers):
                raise InvalidArgument("to_block: 'src_nodes' must start with the destinations, in their order")
            if len(missing := np.setdiff1d(senders, given_sources[ntype])):
                raise InvalidArgument(f"to_block: node {missing[0]} has an out-edge, but is not in 'src_nodes'")
            senders = given_sources[ntype]
        for side, ids in (("src", senders), ("dst", receivers)):
            block.num_nodes[own := block_type(ntype, side)] = count
            block.keep_nodes(own, ids)
            block.set_fields(own, old.rows(ntype, ids) | {NID: ids.astype(old.id_dtype)})
    return host_graph.like(g, block)


@opaque
def block_to_graph(block: G) -> G:
    """A `block` as an ordinary graph with the same fields, whose node types end in `_src` and `_dst`.

    Examples:
        >>> fanin.block_to_graph(fanin.create_block(([0, 1], [0, 0]))).canonical_etypes
        [('_N_src', '_E', '_N_dst')]
    """
    if not require_graph("block_to_graph", "block", block).is_block:
        raise InvalidArgument("block_to_graph: the graph is no block; use it as it is")
    old, types = host_graph.read(block), block.types
    names: dict[Any, Any] = {own: f"{types.name(own)}_{side}" for side, each in types.sides.items() for own in each}
    names |= {(src, name, dst): (names[src], name, names[dst]) for src, name, dst in types.relations}
    edges = {names[etype]: ends for etype, ends in old.edges.items()}
    num_nodes = {names[ntype]: count for ntype, count in old.num_nodes.items()}
    fields = {(names[frame], name): x for (frame, name), x in old.fields.items()}
    return host_graph.like(block, HostGraph(edges, num_nodes, old.id_dtype, fields))
