"""DGL's transforms that work out a new edge list. The originals are left as they are.

These run in this process: a stored graph is fetched, with the fields that are kept, and the result is stored beside it.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from fanin import arrays, moved
from fanin.base import EID
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.graphs import host_graph
from fanin.graphs.core import G, GraphCore, require_graph
from fanin.graphs.graph_types import Relation
from fanin.graphs.host_graph import HostGraph
from fanin.graphs.structure import pair_codes
from fanin.ir import build, dtypes, make
from fanin.ir.rules import EdgeType
from fanin.lazy import values
from fanin.lazy.builder import Builder
from fanin.torch_hooks.dynamo import opaque

__getattr__ = functools.partial(moved.attribute, "transforms.rewiring")


@opaque
def remove_self_loop(g: G, etype: Relation = None) -> G:
    """A new graph without the edges from a node to itself. Later ids shift down, and a batch stays one.

    Args:
        etype: The relation, if the graph has several.

    Examples:
        >>> fanin.remove_self_loop(fanin.graph(([0, 0], [0, 1]))).edges()
        (tensor([0]), tensor([1]))
    """
    relation = require_graph("remove_self_loop", "g", g).types.relation(etype)
    _require_one_type("remove_self_loop", relation)
    found = host_graph.read(g)
    kept = np.flatnonzero(np.not_equal(*found.edges[relation]))
    found.keep_edges(relation, kept)
    found.shrink_batch(relation, kept)
    return host_graph.like(g, found)._with_attributes_of(g)


@opaque
def add_reverse_edges(
    g: G,
    readonly: None = None,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    ignore_bipartite: bool = False,
    exclude_self: bool = True,
) -> G:
    """A new graph with the reverse of each edge after the existing ones.

    Args:
        readonly: Has no effect, as in DGL.
        copy_ndata: Whether to keep the node fields.
        copy_edata: Whether to keep the edge fields. A reverse gets the row of its edge, whose id is in `fanin.EID`.
        ignore_bipartite: Leave relations between two node types as they are, rather than refuse them.
        exclude_self: Whether a self-loop stays single.

    Examples:
        >>> fanin.add_reverse_edges(fanin.graph(([0, 1], [1, 2]))).edges()
        (tensor([0, 1, 1, 2]), tensor([1, 2, 0, 1]))
    """
    found = host_graph.read(require_graph("add_reverse_edges", "g", g), ndata=copy_ndata, edata=copy_edata)
    for etype in found.edges:
        if etype[0] == etype[2] or not ignore_bipartite:
            if copy_edata:
                found.fields[etype, EID] = np.arange(len(found.edges[etype][0]), dtype=found.id_dtype)
            _add_reverses("add_reverse_edges", found, etype, exclude_self)
    return host_graph.like(g, found)


@opaque
def to_bidirected(g: G, copy_ndata: bool = False, readonly: None = None) -> G:
    """A new graph with one edge each way between neighbours, sorted by source and destination.

    Args:
        copy_ndata: Whether to keep the node fields. Edge fields are never kept.
        readonly: Has no effect, as in DGL.

    Examples:
        >>> fanin.to_bidirected(fanin.graph(([0, 1, 1], [1, 0, 2]))).edges()
        (tensor([0, 1, 1, 2]), tensor([1, 0, 2, 1]))
    """
    found = host_graph.read(require_graph("to_bidirected", "g", g), ndata=copy_ndata, edata=False)
    for etype in found.edges:
        _add_reverses("to_bidirected", found, etype, exclude_self=True)
        _merge_parallel(found, etype)
    return host_graph.like(g, found)


@opaque
def to_simple(
    g: GraphCore,
    return_counts: str | None = "count",
    writeback_mapping: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    aggregator: str = "arbitrary",
) -> Any:
    """A new graph with parallel edges merged, sorted by source and destination.

    Args:
        return_counts: The edge field that says how many each edge stands for, or None.
        writeback_mapping: Also return the new id of each old edge; with several relations, as a dict.
        copy_ndata: Whether to keep the node fields.
        copy_edata: Whether to keep the edge fields.
        aggregator: What a merged edge gets of its rows: `arbitrary` is that of the lowest id, which `fanin.EID` then
            holds, or else `sum` or `mean`. Sums of integers are exact, and their means are floats.

    Returns:
        The graph, or `(graph, new_ids)`.

    Examples:
        >>> simple = fanin.to_simple(fanin.graph(([1, 0, 1], [2, 1, 2])))
        >>> simple.edges(), simple.edata["count"]
        ((tensor([0, 1]), tensor([1, 2])), tensor([1, 2]))
    """
    found = host_graph.read(require_graph("to_simple", "g", g), ndata=copy_ndata, edata=copy_edata)
    require_choice("to_simple: 'aggregator'", aggregator, ["arbitrary", "sum", "mean"])
    new_ids, old_fields = {}, dict(found.fields)
    for etype in found.edges:
        if copy_edata and aggregator == "arbitrary":
            found.fields[etype, EID] = np.arange(len(found.edges[etype][0]), dtype=found.id_dtype)
        merged = _merge_parallel(found, etype)
        for key, x in old_fields.items() if aggregator != "arbitrary" else ():
            if key[0] == etype:
                found.fields[key] = _aggregated(g, x, merged, len(found.edges[etype][0]), aggregator)
        new_ids[g.types.name(etype)] = g.as_ids(merged)
        if return_counts is not None:
            found.fields[etype, return_counts] = np.bincount(merged).astype(g.id_dtype)
    simple = host_graph.like(g, found)
    if not writeback_mapping:
        return simple
    return simple, new_ids if len(new_ids) > 1 else new_ids.popitem()[1]


@opaque
def unbatch(g: G, node_split: Any = None, edge_split: Any = None) -> list[G]:
    """A list of the graphs that `fanin.batch` joined, with their fields.

    Args:
        node_split: How many nodes each graph has, in place of `batch_num_nodes`; with several types, a dict by type.
        edge_split: How many edges each has, likewise.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> [each.num_nodes() for each in fanin.unbatch(g)]
        [2, 3]
    """
    types, whole = require_graph("unbatch", "g", g).types, host_graph.read(g)
    sizes = {frame: g.batch_sizes(frame) for frame in types.frames}
    totals = {frame: sum(each) for frame, each in sizes.items()}
    for label, given, resolve in (("node_split", node_split, types.node), ("edge_split", edge_split, types.relation)):
        for key, each in (given if isinstance(given, Mapping) else {} if given is None else {None: given}).items():
            sizes[resolve(key)] = arrays.as_ids(each, f"unbatch: '{label}'").tolist()
    count = len(sizes[types.nodes[0]])
    for frame, each in sizes.items():
        if len(each) != count or sum(each) != totals[frame] or min(each, default=0) < 0:
            raise InvalidArgument(
                f"unbatch: {quote(each)} does not share the {totals[frame]} rows of {quote(frame)} among {count} graphs"
            )
    starts = {frame: np.cumsum([0, *each]).tolist() for frame, each in sizes.items()}

    def part(i: int) -> G:
        spans = {frame: slice(*each[i : i + 2]) for frame, each in starts.items()}
        edges = {
            etype: (src[spans[etype]] - starts[etype[0]][i], dst[spans[etype]] - starts[etype[2]][i])
            for etype, (src, dst) in whole.edges.items()
        }
        fields = {(frame, name): x[spans[frame]] for (frame, name), x in whole.fields.items()}
        num_nodes = {ntype: sizes[ntype][i] for ntype in types.nodes}
        return host_graph.like(
            g, HostGraph(edges, num_nodes, whole.id_dtype, fields, is_block=whole.is_block, node_order=whole.node_order)
        )

    return list(map(part, range(count)))


def _require_one_type(name: str, etype: EdgeType) -> None:
    if etype[0] != etype[2]:
        raise InvalidArgument(f"{name}: {quote(etype)} joins two node types; it needs a relation within one")


def _add_reverses(name: str, found: HostGraph, etype: EdgeType, exclude_self: bool) -> None:
    _require_one_type(name, etype)
    src, dst = found.edges[etype]
    back = np.flatnonzero(src != dst) if exclude_self else np.arange(len(src))
    found.set_fields(etype, found.rows(etype, np.r_[: len(src), back]))
    found.edges[etype], found.batch_sizes = (np.r_[src, dst[back]], np.r_[dst, src[back]]), {}


def _merge_parallel(found: HostGraph, etype: EdgeType) -> np.ndarray:
    """Returns the new id of each old edge."""
    _, lowest, new_ids = np.unique(pair_codes(*found.edges[etype]), return_index=True, return_inverse=True)
    found.keep_edges(etype, lowest)
    found.batch_sizes = {}
    return new_ids


def _aggregated(g: GraphCore, x: arrays.Array, owners: np.ndarray, count: int, reducer: str) -> arrays.Array:
    if arrays.dtype_of(x) not in dtypes.FLOATS and reducer == "sum":  # the engine would add them as floats
        rows = arrays.to_numpy(x)
        totals = np.zeros((count, *rows.shape[1:]), np.int64 if rows.dtype == bool else rows.dtype)
        np.add.at(totals, owners, rows)
        return totals
    builder = Builder(g.client)
    edges = build.as_float(builder.operand(x, "an edge field"))
    ids = builder.ids(owners, "the new ids", edges.domain)
    into = make("index", ids, builder.rows(count, "the new edges"), label="the new ids")
    (result,) = host_graph.computed(g, {None: values.lazy(builder, build.reduce(edges, into, reducer))}).values()
    return result
