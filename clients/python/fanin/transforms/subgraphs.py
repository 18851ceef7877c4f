"""Parts of a graph as graphs of their own, with DGL's arguments. They are put together in this process.

Nodes and edges are ids or a boolean mask; with several types, a dict by type, in which a type left out has none.
The fields `NID` and `EID` of a result hold the positions that its rows had.
"""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fanin import arrays, moved
from fanin.base import NID
from fanin.errors import InvalidArgument, quote
from fanin.graphs import host_graph, selections, structure
from fanin.graphs.core import G, GraphCore, require_graph
from fanin.graphs.field_views import FieldReader
from fanin.graphs.graph_types import Relation, by_type
from fanin.protocol.commands import Frame
from fanin.torch_hooks.dynamo import opaque
from fanin.transforms import cutting
from fanin.transforms.copies import to
from fanin.transforms.cutting import NONE

__getattr__ = functools.partial(moved.attribute, "transforms.subgraphs")


@opaque
def node_subgraph(
    graph: G, nodes: Any, *, relabel_nodes: bool = True, store_ids: bool = True, output_device: Any = None
) -> G:
    """A new graph of some nodes and the edges among them, with their fields. The edges keep their order.

    Args:
        nodes: The nodes, or a boolean mask. With several types, a dict by type, in which a type left out has none.
        relabel_nodes: Whether to number the nodes from 0, in the order given. Otherwise every node stays.
        store_ids: Whether the fields `fanin.NID` and `fanin.EID` hold the positions that its rows had.
        output_device: The torch device that the result is moved to, as by `Graph.to`.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> part = fanin.node_subgraph(g, [1, 2])
        >>> part.edges(), part.ndata[fanin.NID]
        ((tensor([0]), tensor([1])), tensor([1, 2]))
    """
    reader = cutting.reader_of("node_subgraph", graph)
    chosen = cutting.chosen_nodes(reader, nodes, "node_subgraph: 'nodes'")
    part = cutting.cut(reader, cutting.edges_among(reader, chosen), chosen if relabel_nodes else {}, store_ids)
    return to(host_graph.like(graph, part), output_device)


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
    reader, own = cutting.reader_of("remove_nodes", g), g.types.node(ntype)
    nodes = {each: np.arange(reader.count(each)) for each in g.types.nodes}
    nodes[own] = np.delete(nodes[own], selections.nodes(reader, own, nids, "remove_nodes: 'nids'"))
    return with_only(reader, nodes, store_ids)


def with_only(reader: FieldReader, nodes: cutting.Nodes, store_ids: bool) -> Any:
    """The graph of some nodes, which are sorted, so that a batch stays one."""
    g, edges = reader.graph, cutting.edges_among(reader, nodes)
    part = cutting.cut(reader, edges, nodes, store_ids)
    if g._sizes or g.batch_size > 1:
        rows: list[tuple[Frame, np.ndarray]] = [*nodes.items(), *((etype, each[2]) for etype, each in edges.items())]
        part.batch_sizes = {frame: arrays.sizes_after(g.batch_sizes(frame), kept) for frame, kept in rows}
    return host_graph.like(g, part)._with_attributes_of(g)


@opaque
def edge_subgraph(
    graph: G, edges: Any, *, relabel_nodes: bool = True, store_ids: bool = True, output_device: Any = None
) -> G:
    """A new graph of some edges, in the order given, and the nodes at their ends, with their fields.

    Args:
        edges: Edge ids, or a boolean mask. With several relations, a dict, in which a relation left out has none.
        relabel_nodes: Whether to keep only the ends, numbered as they first appear among the sources and then the
            destinations. Otherwise every node stays.
        store_ids: Whether the fields `fanin.NID` and `fanin.EID` hold the positions that its rows had.
        output_device: The torch device that the result is moved to, as by `Graph.to`.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> part = fanin.edge_subgraph(g, [1])
        >>> part.edges(), part.ndata[fanin.NID]
        ((tensor([0]), tensor([1])), tensor([0, 2]))
    """
    reader, label = cutting.reader_of("edge_subgraph", graph), "edge_subgraph: 'edges'"
    chosen = dict.fromkeys(graph.types.relations, [NONE] * 3)
    for etype, given in by_type(edges, graph.types.relation).items():
        chosen[etype] = selections.edges(reader, etype, cutting.unmasked(reader, etype, given, label), label)
    nodes = cutting.ends_of(graph.types.nodes, chosen) if relabel_nodes else {}
    return to(host_graph.like(graph, cutting.cut(reader, chosen, nodes, store_ids)), output_device)


@opaque
def in_subgraph(
    graph: G, nodes: Any, *, relabel_nodes: bool = False, store_ids: bool = True, output_device: Any = None
) -> G:
    """A new graph of the edges into some nodes, node by node, with their fields.

    Args:
        nodes: The nodes, or a boolean mask. With several types, a dict by type, in which a type left out has none.
        relabel_nodes: Whether to keep only the edges' ends, numbered as by `edge_subgraph`. Otherwise all stay.
        store_ids: Whether the fields `fanin.NID` and `fanin.EID` hold the positions that its rows had.
        output_device: The torch device that the result is moved to, as by `Graph.to`.

    Examples:
        >>> fanin.in_subgraph(fanin.graph(([0, 0, 1], [1, 2, 2])), [2]).edges()
        (tensor([0, 1]), tensor([2, 2]))
    """
    return to(_one_hop("in_subgraph", graph, "dst", nodes, relabel_nodes, store_ids), output_device)


@opaque
def out_subgraph(
    graph: G, nodes: Any, *, relabel_nodes: bool = False, store_ids: bool = True, output_device: Any = None
) -> G:
    """A new graph of the edges out of some nodes, node by node, with their fields.

    Args:
        nodes: The nodes, or a boolean mask. With several types, a dict by type, in which a type left out has none.
        relabel_nodes: Whether to keep only the edges' ends, numbered as by `edge_subgraph`. Otherwise all stay.
        store_ids: Whether the fields `fanin.NID` and `fanin.EID` hold the positions that its rows had.
        output_device: The torch device that the result is moved to, as by `Graph.to`.

    Examples:
        >>> fanin.out_subgraph(fanin.graph(([0, 0, 1], [1, 2, 2])), [0]).edges()
        (tensor([0, 0]), tensor([1, 2]))
    """
    return to(_one_hop("out_subgraph", graph, "src", nodes, relabel_nodes, store_ids), output_device)


@opaque
def khop_in_subgraph(
    graph: GraphCore,
    nodes: Any,
    k: int,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> Any:
    """The `node_subgraph` of the nodes that reach `nodes` by `k` edges or fewer.

    Args:
        nodes: The nodes, or a boolean mask. With several types, a dict by type, in which a type left out has none.
        k: The number of hops.
        relabel_nodes: Whether to number the nodes from 0, in the order of their old ids. Otherwise every node stays.
        store_ids: Whether the fields `fanin.NID` and `fanin.EID` hold the positions that its rows had.
        output_device: The torch device that the result is moved to, as by `Graph.to`.

    Returns:
        `(graph, new_ids)`, with the new ids of `nodes` as a dict if they came as one. Without `relabel_nodes`, only
        the graph.

    Examples:
        >>> part, new_ids = fanin.khop_in_subgraph(fanin.graph(([0, 1, 2], [1, 2, 3])), [3], k=2)
        >>> part.ndata[fanin.NID], new_ids
        (tensor([1, 2, 3]), tensor([2]))
    """
    return _hops("khop_in_subgraph", graph, "dst", nodes, k, relabel_nodes, store_ids, output_device)


@opaque
def khop_out_subgraph(
    graph: GraphCore,
    nodes: Any,
    k: int,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> Any:
    """The `node_subgraph` of the nodes that `nodes` reach by `k` edges or fewer.

    Args:
        nodes: The nodes, or a boolean mask. With several types, a dict by type, in which a type left out has none.
        k: The number of hops.
        relabel_nodes: Whether to number the nodes from 0, in the order of their old ids. Otherwise every node stays.
        store_ids: Whether the fields `fanin.NID` and `fanin.EID` hold the positions that its rows had.
        output_device: The torch device that the result is moved to, as by `Graph.to`.

    Returns:
        `(graph, new_ids)`, with the new ids of `nodes` as a dict if they came as one. Without `relabel_nodes`, only
        the graph.

    Examples:
        >>> part, new_ids = fanin.khop_out_subgraph(fanin.graph(([0, 1, 2], [1, 2, 3])), [0], k=2)
        >>> part.ndata[fanin.NID], new_ids
        (tensor([0, 1, 2]), tensor([0]))
    """
    return _hops("khop_out_subgraph", graph, "src", nodes, k, relabel_nodes, store_ids, output_device)


@opaque
def compact_graphs(graphs: Any, always_preserve: Any = None, copy_ndata: bool = True, copy_edata: bool = True) -> Any:
    """New graphs without the nodes that have no edge in any of them. The others get the same new ids in each.

    Args:
        graphs: A graph, which gives a graph, or a list of graphs with the same nodes, which gives a list.
        always_preserve: Nodes that stay, and come first. With several types, a dict by type. The other nodes follow as
            they first appear among each relation's sources and then its destinations.
        copy_ndata: Whether to keep the node fields, and to put the old ids in `fanin.NID`.
        copy_edata: Whether to keep the edge fields.

    Examples:
        >>> a, b = fanin.compact_graphs([fanin.graph(([5], [9])), fanin.graph(([9], [2]))])
        >>> a.ndata[fanin.NID], b.edges()
        (tensor([5, 9, 2]), (tensor([1]), tensor([2])))
    """
    is_one = not isinstance(graphs, list | tuple)
    readers = [cutting.reader_of("compact_graphs", g) for g in ([graphs] if is_one else graphs)]
    if not readers:
        return []
    counts = [{ntype: reader.count(ntype) for ntype in reader.graph.types.nodes} for reader in readers]
    for i, each in enumerate(counts):
        if each != counts[0]:
            raise InvalidArgument(
                f"compact_graphs: graph 0 has the nodes {quote(counts[0])} and graph {i} {quote(each)}; "
                "give them the same, as with 'num_nodes'"
            )
    given = {} if always_preserve is None else always_preserve
    first = cutting.chosen_nodes(readers[0], given, "compact_graphs: 'always_preserve'", may_repeat=True)
    edges = [
        {e: [*structure.endpoints(reader.graph, e), np.arange(reader.count(e))] for e in reader.graph.types.relations}
        for reader in readers
    ]
    nodes, results = cutting.ends_of(list(counts[0]), *edges, first=first), []
    for reader, own in zip(readers, edges, strict=True):
        part = cutting.cut(reader, own, nodes, False, copy_ndata, copy_edata)
        part.fields |= {(ntype, NID): ids.astype(part.id_dtype) for ntype, ids in nodes.items() if copy_ndata}
        results.append(host_graph.like(reader.graph, part))
    return results[0] if is_one else results


@opaque
def edge_type_subgraph(graph: G, etypes: Sequence[Relation], output_device: Any = None) -> G:
    """A view of some relations, and their node types. It shares the graph's fields.

    Args:
        etypes: A list of relations.
        output_device: The torch device that the result is moved to, as by `Graph.to`.

    Examples:
        >>> edges = {("user", "buys", "item"): ([0, 1], [0, 0]), ("user", "follows", "user"): ([0], [1])}
        >>> g = fanin.connect().create_graph(edges)
        >>> g.edge_type_subgraph(["follows"]).ntypes
        ['user']
    """
    view = copy.copy(require_graph("edge_type_subgraph", "graph", graph))
    if not isinstance(etypes, list | tuple) or not etypes:
        raise InvalidArgument(f"edge_type_subgraph: 'etypes' is {quote(etypes)}; pass a list of relations")
    view.types = graph.types.of_relations(sorted(set(map(graph.types.relation, etypes))))
    return to(view, output_device)


@opaque
def node_type_subgraph(graph: G, ntypes: Sequence[str], output_device: Any = None) -> G:
    """A view of the relations among some node types. It shares the graph's fields.

    Args:
        ntypes: A list of node types.
        output_device: The torch device that the result is moved to, as by `Graph.to`.

    Examples:
        >>> edges = {("user", "buys", "item"): ([0, 1], [0, 0]), ("user", "follows", "user"): ([0], [1])}
        >>> g = fanin.connect().create_graph(edges)
        >>> g.node_type_subgraph(["user"]).etypes
        ['follows']
    """
    types = require_graph("node_type_subgraph", "graph", graph).types
    chosen = set(types.names([types.node(ntype) for ntype in ntypes]))
    if not (among := [etype for etype in graph.canonical_etypes if chosen.issuperset(etype[::2])]):
        raise InvalidArgument(f"node_type_subgraph: there is no relation among {quote(ntypes)}")
    return edge_type_subgraph(graph, among, output_device)


def _one_hop(name: str, graph: G, side: str, nodes: Any, relabel_nodes: bool, store_ids: bool) -> G:
    reader = cutting.reader_of(name, graph)
    edges = cutting.edges_at(reader, side, cutting.chosen_nodes(reader, nodes, f"{name}: 'nodes'", may_repeat=True))
    ends = cutting.ends_of(graph.types.nodes, edges) if relabel_nodes else {}
    return host_graph.like(graph, cutting.cut(reader, edges, ends, store_ids))


def _hops(
    name: str, graph: GraphCore, side: str, nodes: Any, k: int, relabel_nodes: bool, store_ids: bool, device: Any
) -> Any:
    reader, far = cutting.reader_of(name, graph), int(side == "src")
    seeds = cutting.chosen_nodes(reader, nodes, f"{name}: 'nodes'", may_repeat=True)
    reached = newest = {ntype: np.unique(ids) for ntype, ids in seeds.items()}
    for _ in range(arrays.as_count(k, f"{name}: 'k'")):
        met = {ntype: [NONE] for ntype in seeds}
        for etype, edges in cutting.edges_at(reader, side, newest).items():
            met[etype[2 * far]].append(edges[far])
        newest = {ntype: np.setdiff1d(np.concatenate(parts), reached[ntype]) for ntype, parts in met.items()}
        if not any(map(len, newest.values())):
            break
        reached = {ntype: np.sort(np.r_[ids, newest[ntype]]) for ntype, ids in reached.items()}
    part = cutting.cut(reader, cutting.edges_among(reader, reached), reached if relabel_nodes else {}, store_ids)
    result = to(host_graph.like(graph, part), device)
    if not relabel_nodes:
        return result
    new_ids = {ntype: result.as_ours(np.searchsorted(reached[ntype], ids)) for ntype, ids in seeds.items()}
    if isinstance(nodes, Mapping):
        return result, {key: new_ids[graph.types.node(key)] for key in nodes}
    return result, new_ids[graph.types.node()]
