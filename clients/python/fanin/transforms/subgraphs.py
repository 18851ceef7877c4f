"""Parts of a graph as graphs of their own, with DGL's arguments. Like `rewiring`, these run in this process.

Nodes and edges are ids or a boolean mask; with several types, a dict by type, in which a type left out has none.
The fields `NID` and `EID` of a result hold the positions that its rows had.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fanin import arrays
from fanin.base import EID, NID
from fanin.errors import InvalidArgument, quote
from fanin.graphs import host_graph, selections
from fanin.graphs.core import G, GraphCore, require_graph
from fanin.graphs.field_views import FieldReader
from fanin.graphs.graph_types import block_relation, block_type
from fanin.graphs.host_graph import HostGraph
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import Frame
from fanin.torch_hooks.dynamo import opaque

_NONE = np.empty(0, np.int64)


@opaque
def node_subgraph(graph: G, nodes: Any, *, relabel_nodes: bool = True, store_ids: bool = True) -> G:
    """A new graph of some nodes and the edges among them, with their fields. The edges keep their order.

    Args:
        nodes: The nodes, or a boolean mask. With several types, a dict by type, in which a type left out has none.
        relabel_nodes: Whether to number the nodes from 0, in the order given. Otherwise every node stays.
        store_ids: Whether the fields `fanin.NID` and `fanin.EID` hold the positions that its rows had.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> part = fanin.node_subgraph(g, [1, 2])
        >>> part.edges(), part.ndata[fanin.NID]
        ((tensor([0]), tensor([1])), tensor([1, 2]))
    """
    found = _read("node_subgraph", graph)
    chosen = _nodes(graph, nodes, "node_subgraph: 'nodes'")
    return cut(graph, found, _among(found, chosen), chosen if relabel_nodes else {}, store_ids)


@opaque
def remove_nodes(g: G, nids: Any, ntype: str | None = None, store_ids: bool = False) -> G:
    """A new graph without some nodes and their edges. Later ids shift down, and a batch stays one.

    Args:
        nids: One node, or several.
        ntype: The node type, if the graph has several.
        store_ids: Whether the fields `fanin.NID` and `fanin.EID` hold the positions that its rows had.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> fanin.remove_nodes(g, [0]).edges()
        (tensor([0]), tensor([1]))
    """
    found, own = _read("remove_nodes", g, as_batch=True), g.types.node(ntype)
    nodes = {each: np.arange(count) for each, count in found.num_nodes.items()}
    nodes[own] = np.delete(nodes[own], selections.nodes(FieldReader(g), own, nids, "remove_nodes: 'nids'"))
    edges = _among(found, nodes)
    rows: list[tuple[Frame, np.ndarray]] = [*nodes.items(), *edges.items()]
    for frame, kept in rows:
        found.shrink_batch(frame, kept)
    return cut(g, found, edges, nodes, store_ids)


@opaque
def edge_subgraph(graph: G, edges: Any, *, relabel_nodes: bool = True, store_ids: bool = True) -> G:
    """A new graph of some edges, in the order given, and the nodes at their ends, with their fields.

    Args:
        edges: Edge ids, or a boolean mask. With several relations, a dict, in which a relation left out has none.
        relabel_nodes: Whether to keep only the ends, numbered as they first appear among the sources and then the
            destinations. Otherwise every node stays.
        store_ids: Whether the fields `fanin.NID` and `fanin.EID` hold the positions that its rows had.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> part = fanin.edge_subgraph(g, [1])
        >>> part.edges(), part.ndata[fanin.NID]
        ((tensor([0]), tensor([1])), tensor([0, 2]))
    """
    found, reader, label = _read("edge_subgraph", graph), FieldReader(graph), "edge_subgraph: 'edges'"
    chosen = dict.fromkeys(found.edges, _NONE)
    ends = {ntype: [_NONE] for ntype in found.num_nodes}
    for etype, given in sorted(_by_type(edges, graph.types.relation).items()):
        src, dst, chosen[etype] = selections.edges(reader, etype, _unmasked(reader, etype, given, label), label)
        ends[etype[0]].append(src)
        ends[etype[2]].append(dst)
    nodes = {ntype: _distinct(parts) for ntype, parts in ends.items()}
    return cut(graph, found, chosen, nodes if relabel_nodes else {}, store_ids)


@opaque
def to_block(g: G, dst_nodes: Any = None, include_dst_in_src: bool = True) -> G:
    """The edges as a block, whose sources are its destinations and then the other nodes that send to them.

    Args:
        dst_nodes: They must include every node that has an in-edge. By default, just those. With several types, a dict
            by type.
        include_dst_in_src: Whether the destinations come first among the sources, as layers expect.

    Returns:
        A block with the graph's fields. `fanin.NID` and `fanin.EID` hold the positions that its rows had.

    Examples:
        >>> block = fanin.to_block(fanin.graph(([0, 1], [2, 2])))
        >>> block.srcdata[fanin.NID], block.dstdata[fanin.NID]
        (tensor([2, 0, 1]), tensor([2]))
    """
    old = _read("to_block", g)
    given = None if dst_nodes is None else _nodes(g, dst_nodes, "to_block: 'dst_nodes'")
    block = HostGraph({}, {}, old.id_dtype, is_block=True)
    for etype, ends in old.edges.items():
        block.edges[block_relation(etype)] = ends
        ids = np.arange(len(ends[0]), dtype=old.id_dtype)
        block.set_fields(block_relation(etype), old.rows(etype, slice(None)) | {EID: ids})
    for ntype, count in old.num_nodes.items():
        reached = np.unique(np.concatenate([_NONE, *(dst for e, (_, dst) in old.edges.items() if e[2] == ntype)]))
        receivers = reached if given is None else given[ntype]
        if len(missing := np.setdiff1d(reached, receivers)):
            raise InvalidArgument(f"to_block: node {missing[0]} has an in-edge, but is not in 'dst_nodes'")
        sources = (np.asarray(src) for etype, (src, _) in old.edges.items() if etype[0] == ntype)
        senders = _distinct([receivers if include_dst_in_src else _NONE, *sources])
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


def _among(found: HostGraph, nodes: Mapping[str, np.ndarray]) -> dict[EdgeType, np.ndarray]:
    return {
        etype: np.flatnonzero(np.isin(src, nodes[etype[0]]) & np.isin(dst, nodes[etype[2]]))
        for etype, (src, dst) in found.edges.items()
    }


def _read(name: str, graph: GraphCore, as_batch: bool = False) -> HostGraph:
    if require_graph(name, "graph", graph).is_block:
        raise InvalidArgument(f"{name}: the graph is a block; pass the graph that it came from")
    found = host_graph.read(graph)
    found.batch_sizes = found.batch_sizes if as_batch else {}
    return found


def cut(graph: G, found: HostGraph, edges: Mapping[Any, Any], nodes: Mapping[str, Any], store_ids: bool) -> G:
    for etype, ids in edges.items():
        found.keep_edges(etype, ids.astype(np.int64))
    for ntype, ids in nodes.items():
        found.keep_nodes(ntype, ids.astype(np.int64))
    if store_ids:
        found.fields |= {(etype, EID): ids.astype(found.id_dtype) for etype, ids in edges.items()}
        found.fields |= {(ntype, NID): ids.astype(found.id_dtype) for ntype, ids in nodes.items()}
    return host_graph.like(graph, found)


def _nodes(graph: GraphCore, given: Any, label: str) -> dict[str, np.ndarray]:
    reader, chosen = FieldReader(graph), dict.fromkeys(graph.types.nodes, _NONE)
    for ntype, nodes in _by_type(given, graph.types.node).items():
        ids = _unmasked(reader, ntype, nodes, label)
        chosen[ntype] = selections.nodes(reader, ntype, ids, label) if ids is nodes else ids
        if len(np.unique(chosen[ntype])) < len(chosen[ntype]):
            raise InvalidArgument(f"{label} names a node twice, in {quote(chosen[ntype].tolist())}; pass each once")
    return chosen


def _by_type(given: Any, resolve: Any) -> dict[Any, Any]:
    return {resolve(key): ids for key, ids in (given if isinstance(given, Mapping) else {None: given}).items()}


def _unmasked(reader: FieldReader, frame: Frame, given: Any, label: str) -> Any:
    if not arrays.is_array(given) or arrays.dtype_of(given) != "bool":
        return given
    if tuple(given.shape) != (count := reader.count(frame),):
        raise InvalidArgument(f"{label} is a mask of shape {tuple(given.shape)}, but there are {count} rows")
    return np.flatnonzero(arrays.to_numpy(given))


def _distinct(parts: list[np.ndarray]) -> np.ndarray:
    ids = np.concatenate(parts)
    return ids[selections.firsts(ids)]
