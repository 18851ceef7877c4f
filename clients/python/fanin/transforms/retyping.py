"""A graph of several types as a graph of one, and back. Like `rewiring`, these run in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.base import EID, ETYPE, NID, NTYPE
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.graphs import host_graph
from fanin.graphs.core import GraphCore, require_graph
from fanin.graphs.host_graph import HostGraph
from fanin.protocol.commands import HOMOGENEOUS, Frame
from fanin.torch_hooks.dynamo import opaque
from fanin.transforms.cutting import NONE


@opaque
def to_homogeneous(
    G: GraphCore,
    ndata: Sequence[str] | None = None,
    edata: Sequence[str] | None = None,
    store_type: bool = True,
    return_count: bool = False,
) -> Any:
    """A new graph of one type, which holds all the node types and relations end to end.

    Its fields `fanin.NID` and `fanin.EID` hold each row's id within its old type.

    Args:
        ndata: The node fields to take along, which every type must have. By default, none.
        edata: The edge fields to take along, likewise.
        store_type: Whether the fields `fanin.NTYPE` and `fanin.ETYPE` hold each row's old type, as a position in
            `ntypes` or `canonical_etypes`.
        return_count: Also return the lists of how many nodes and edges each type has.

    Returns:
        The graph, or `(graph, node_counts, edge_counts)`.

    Examples:
        >>> g = fanin.to_homogeneous(fanin.heterograph({("user", "buys", "item"): ([0, 1], [0, 0])}))
        >>> g.edges(), g.ndata[fanin.NTYPE]
        ((tensor([1, 2]), tensor([0, 0])), tensor([0, 1, 1]))
    """
    old = host_graph.read(require_graph("to_homogeneous", "G", G), ndata=bool(ndata), edata=bool(edata))
    nodes, edges = list(old.num_nodes.values()), [len(src) for src, _ in old.edges.values()]
    new = HostGraph({HOMOGENEOUS: old.end_to_end()}, {HOMOGENEOUS[0]: sum(nodes)}, old.id_dtype)
    kinds: list[tuple[Frame, list[Any], list[int], Any, str, str]] = [
        (HOMOGENEOUS[0], list(old.num_nodes), nodes, ndata, NID, NTYPE),
        (HOMOGENEOUS, list(old.edges), edges, edata, EID, ETYPE),
    ]
    for whole, frames, counts, names, id_field, type_field in kinds:
        filled = [frame for frame, count in zip(frames, counts, strict=True) if count] or frames
        new.set_fields(whole, {name: _joined_field(old, filled, name) for name in names or ()})
        new.fields[whole, id_field] = np.concatenate([np.arange(count, dtype=old.id_dtype) for count in counts])
        if store_type:
            new.fields[whole, type_field] = np.arange(len(counts)).repeat(counts)
    result = host_graph.like(G, new)
    return (result, nodes, edges) if return_count else result


@opaque
def to_heterogeneous(
    G: GraphCore,
    ntypes: Sequence[str],
    etypes: Sequence[str],
    ntype_field: str = NTYPE,
    etype_field: str = ETYPE,
    metagraph: Any = None,
) -> Any:
    """A new graph with the nodes and edges shared out among types, which undoes `to_homogeneous`.

    Rows keep their order within a type, and their fields. `fanin.NID` and `fanin.EID` hold the positions that they had.

    Args:
        ntypes: The names of the node types.
        etypes: The names of the relations. One that joins several pairs of node types gives several relations.
        ntype_field: The node field that holds each node's type, as a position in `ntypes`.
        etype_field: The edge field that holds each edge's position in `etypes`.
        metagraph: The relations to make, as `Graph.metagraph` gives them. Other edges are dropped. By default, those
            that have edges.

    Examples:
        >>> h = fanin.heterograph({("user", "buys", "item"): ([0, 1], [0, 0])})
        >>> fanin.to_heterogeneous(fanin.to_homogeneous(h), h.ntypes, h.etypes).canonical_etypes
        [('user', 'buys', 'item')]
    """
    if not require_graph("to_heterogeneous", "G", G).is_homogeneous:
        raise InvalidArgument("to_heterogeneous: the graph has several types already; see to_homogeneous")
    old, nodes, edges = host_graph.read(G), G.types.node(), G.types.relation()
    node_types, edge_types = _type_ids(old, nodes, ntype_field, ntypes), _type_ids(old, edges, etype_field, etypes)
    if len(set(ntypes)) < len(ntypes):
        raise InvalidArgument(f"to_heterogeneous: 'ntypes' is {quote(ntypes)}; name each type once")
    src, dst = old.edges[edges]
    by_ntype, names = _grouped(node_types), sorted(set(etypes))
    name_ids = np.array([names.index(name) for name in etypes], np.int64)[edge_types]
    by_triple = _grouped((node_types[src] * len(names) + name_ids) * len(ntypes) + node_types[dst])
    groups = {
        (ntypes[node_types[src[ids[0]]]], names[name_ids[ids[0]]], ntypes[node_types[dst[ids[0]]]]): ids
        for ids in by_triple.values()
    }
    if metagraph is not None:
        groups = {(u, name, v): groups.get((u, name, v), NONE) for u, v, name in metagraph.edges(keys=True)}
        if unknown := [e for e in groups if e[1] not in etypes or e[0] not in ntypes or e[2] not in ntypes]:
            raise InvalidArgument(f"to_heterogeneous: 'metagraph' has {quote(unknown[0])}, which the types do not")
    if not groups:
        raise InvalidArgument("to_heterogeneous: there are no edges to tell the relations by; pass 'metagraph'")
    new, within_type = HostGraph({}, {}, old.id_dtype), np.empty(len(node_types), np.int64)
    for i, ntype in enumerate(ntypes):
        ids = by_ntype.get(i, NONE)
        new.num_nodes[ntype], within_type[ids] = len(ids), np.arange(len(ids))
        new.set_fields(ntype, old.rows(nodes, ids) | {NID: ids})
        if nodes in old.keys:
            new.keys[ntype] = host_graph.keys_at(old.keys[nodes], ids)
    for etype, ids in groups.items():
        new.edges[etype] = within_type[src[ids]], within_type[dst[ids]]
        new.set_fields(etype, old.rows(edges, ids) | {EID: ids})
    return host_graph.like(G, new)


def _type_ids(old: HostGraph, frame: Frame, field: str, names: Sequence[str]) -> np.ndarray:
    """Takes the field out of `old`."""
    kind, label = "node" if isinstance(frame, str) else "edge", f"to_heterogeneous: the field {quote(field)}"
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InvalidArgument(f"to_heterogeneous: the {kind} types are {quote(names)}; pass a list of names")
    if (frame, field) not in old.fields:
        raise NotFound(f"to_heterogeneous: there is no {kind} field {quote(field)}, which must hold the types")
    ids = arrays.as_positions(old.fields.pop((frame, field)), label).astype(np.int64)
    if (outside := (ids < 0) | (ids >= len(names))).any():
        raise InvalidArgument(f"{label} holds {ids[outside][0]}, but there are {len(names)} {kind} types")
    return ids


def _grouped(codes: np.ndarray) -> dict[int, np.ndarray]:
    """The positions at which each code is."""
    order = np.argsort(codes, kind="stable")
    return {int(codes[ids[0]]): ids for ids in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(ids)}


def _joined_field(old: HostGraph, frames: list[Frame], name: str) -> arrays.Array:
    if missing := [frame for frame in frames if (frame, name) not in old.fields]:
        raise NotFound(f"to_homogeneous: {quote(missing[0])} has no field {quote(name)}; every type needs it")
    parts = [old.fields[frame, name] for frame in frames]
    if len(kinds := {arrays.row_type(x) for x in parts}) > 1:
        raise InvalidArgument(f"to_homogeneous: the field {quote(name)} has rows of {quote(sorted(kinds))}; use one")
    return arrays.join(parts)
