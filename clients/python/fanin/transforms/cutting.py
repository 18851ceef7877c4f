"""What the subgraphs have in common: a caller's choice of rows, and the graph of those rows.

Only the chosen edges and rows are fetched, so a small part of a large graph is cheap.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fanin import arrays
from fanin.base import EID, NID
from fanin.errors import InvalidArgument, quote
from fanin.graphs import host_graph, selections, structure
from fanin.graphs.core import GraphCore, require_graph
from fanin.graphs.field_views import FieldReader
from fanin.graphs.graph_types import by_type
from fanin.graphs.host_graph import HostGraph
from fanin.graphs.selections import Found
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import Frame

Nodes = Mapping[str, np.ndarray]
Edges = Mapping[EdgeType, Found]

NONE = np.empty(0, np.int64)
_SCANNED_FROM = 4  # with a quarter of the nodes, a pass over all the edges is quicker than a search and a sort
_TABLE_PER_LOOKUP = 32  # entries that can be cleared in the time of one binary search


def reader_of(name: str, graph: GraphCore) -> FieldReader:
    if require_graph(name, "graph", graph).is_block:
        raise InvalidArgument(f"{name}: the graph is a block; pass the graph that it came from")
    return FieldReader(graph)


def chosen_nodes(reader: FieldReader, given: Any, label: str, may_repeat: bool = False) -> dict[str, np.ndarray]:
    """Ids or a mask, or a dict of those, as positions for every node type."""
    chosen = dict.fromkeys(reader.graph.types.nodes, NONE)
    for ntype, nodes in by_type(given, reader.graph.types.node).items():
        ids = unmasked(reader, ntype, nodes, label)
        chosen[ntype] = selections.nodes(reader, ntype, ids, label) if ids is nodes else ids
        if not may_repeat and not np.diff(np.sort(chosen[ntype])).all():
            raise InvalidArgument(f"{label} names a node twice, in {quote(chosen[ntype].tolist())}; pass each once")
    return chosen


def unmasked(reader: FieldReader, frame: Frame, given: Any, label: str) -> Any:
    if not arrays.is_array(given) or arrays.dtype_of(given) != "bool":
        return given
    if tuple(given.shape) != (count := reader.count(frame),):
        raise InvalidArgument(f"{label} is a mask of shape {tuple(given.shape)}, but there are {count} rows")
    return np.flatnonzero(arrays.to_numpy(given))


def edges_at(reader: FieldReader, side: str, nodes: Nodes) -> dict[EdgeType, Found]:
    """The edges that have one of the nodes at that side, node by node."""
    end = 0 if side == "src" else 2
    return {etype: _edges_at(reader, etype, side, nodes[etype[end]]) for etype in reader.graph.types.relations}


def edges_among(reader: FieldReader, nodes: Nodes) -> dict[EdgeType, Found]:
    """The edges that have one of the nodes at each end, in order of id."""
    found = {}
    for etype in reader.graph.types.relations:
        (sources, num_src), (destinations, num_dst) = ((nodes[ntype], reader.count(ntype)) for ntype in etype[::2])
        if len(destinations) * _SCANNED_FROM >= num_dst:
            src, dst = structure.endpoints(reader.graph, etype)
            ids = np.flatnonzero((places(sources, src, num_src) >= 0) & (places(destinations, dst, num_dst) >= 0))
            found[etype] = [src[ids], dst[ids], ids]
            continue
        edges = _edges_at(reader, etype, "dst", destinations)
        inside = np.flatnonzero(places(sources, edges[0], num_src) >= 0)
        inside = inside[np.argsort(edges[2][inside])]
        found[etype] = [part[inside] for part in edges]
    return found


def _edges_at(reader: FieldReader, etype: EdgeType, side: str, nodes: np.ndarray) -> Found:
    return selections.find(reader, etype, "'nodes'", **{side: nodes}) if len(nodes) else [NONE] * 3


def ends_of(ntypes: list[str], *graphs: Edges, first: Nodes | None = None) -> dict[str, np.ndarray]:
    """The nodes `first` and then the edges' ends, as they first appear: a relation's sources, then its destinations."""
    ends = {ntype: [first[ntype] if first else NONE] for ntype in ntypes}
    for edges in graphs:
        for etype, (src, dst, _) in edges.items():
            ends[etype[0]].append(src)
            ends[etype[2]].append(dst)
    return {ntype: distinct(parts) for ntype, parts in ends.items()}


def distinct(parts: list[np.ndarray]) -> np.ndarray:
    ids = np.concatenate(parts)
    return ids[selections.firsts(ids)]


def places(ids: np.ndarray, wanted: np.ndarray, count: int) -> np.ndarray:
    """Where each of `wanted` is among the distinct `ids`, or -1. All are below `count`."""
    if count <= _TABLE_PER_LOOKUP * len(wanted):
        table = np.full(count, -1, np.int32)
        table[ids] = np.arange(len(ids))
        return table[wanted]
    order = np.argsort(ids)
    ordered, order = np.r_[ids[order], count], np.r_[order, -1]
    at = np.searchsorted(ordered, wanted)
    return np.where(ordered[at] == wanted, order[at], -1)


def cut(
    reader: FieldReader, edges: Edges, nodes: Nodes, store_ids: bool, ndata: bool = True, edata: bool = True
) -> HostGraph:
    """Those edges and nodes, numbered in that order, with their fields and keys. A type not in `nodes` stays whole."""
    g, types = reader.graph, reader.graph.types

    def numbered(ntype: str, ends: np.ndarray) -> np.ndarray:
        return places(nodes[ntype], ends, reader.count(ntype)) if ntype in nodes else ends

    part = HostGraph(
        {etype: (numbered(etype[0], src), numbered(etype[2], dst)) for etype, (src, dst, _) in edges.items()},
        {ntype: len(nodes[ntype]) if ntype in nodes else reader.count(ntype) for ntype in types.nodes},
        g.id_dtype,
        node_order=types.nodes,
    )
    for ntype, keys in host_graph.keys_of(g, types.nodes).items():
        part.keys[ntype] = host_graph.keys_at(keys, nodes[ntype]) if ntype in nodes else keys
    chosen: list[tuple[Frame, np.ndarray]] = [*nodes.items(), *((etype, each[2]) for etype, each in edges.items())]
    rows, fields = {frame: ids.astype(np.int64) for frame, ids in chosen}, {}
    for frame in (*(types.nodes if ndata else ()), *(types.relations if edata else ())):
        for name in reader.names(frame):
            x = reader.read(frame, name)
            fields[frame, name] = arrays.rows_at(x, rows[frame]) if frame in rows else x
    part.fields = host_graph.computed(g, fields)
    for frame, ids in chosen if store_ids else ():
        part.fields[frame, NID if isinstance(frame, str) else EID] = ids.astype(g.id_dtype)
    return part
