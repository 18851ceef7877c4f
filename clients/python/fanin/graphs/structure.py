"""The methods that ask about a graph's edges, with DGL's arguments.

Answers are positions, as torch if the graph was made from torch and else as NumPy.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.arrays import Array
from fanin.base import is_all
from fanin.errors import InvalidArgument, require_choice
from fanin.graphs import selections
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import FieldReader
from fanin.graphs.graph_types import Relation
from fanin.ir import build, make
from fanin.lazy import evaluation, values
from fanin.lazy.builder import Builder
from fanin.protocol import commands, node_keys

_FORMS = ("uv", "eid", "all")


def all_edges(g: GraphCore, form: str = "uv", order: str | None = "eid", etype: Relation = None) -> Any:
    """Every edge. `g.edges(...)` is the same call.

    Args:
        form: `uv` gives `(src, dst)`, `eid` the edge ids, and `all` gives `(src, dst, ids)`.
        order: `eid` or None for upload order; `srcdst` to sort by source, and then by destination.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.all_edges("all")
        (array([0, 0, 1]), array([1, 2, 2]), array([0, 1, 2]))
    """
    require_choice("edges: 'form'", form, _FORMS)
    require_choice("edges: 'order'", order or "eid", ("eid", "srcdst"))
    if order == "srcdst":
        src, dst = endpoints(g, etype)
        ids = np.lexsort((dst, src))
        return _in_form(g, form, [src[ids], dst[ids], ids])
    wanted = {"uv": build.SIDES, "eid": ["id"], "all": [*build.SIDES, "id"]}[form]
    listed = _listed(g, wanted, etype, g.torch_device)
    return listed[0] if form == "eid" else tuple(listed)


def endpoints(g: GraphCore, etype: Relation = None) -> list[np.ndarray]:
    """`edges()`, always as NumPy."""
    if draft := g._current_draft():
        return list(draft.edges[g.types.relation(etype)].astype(g.id_dtype))
    return list(map(arrays.to_numpy, _listed(g, build.SIDES, etype, None)))


def _listed(g: GraphCore, wanted: Sequence[str], etype: Relation, device: Any) -> list[Array]:
    """Each edge's `src`, `dst` or `id`. On the engine's own device, they never leave it."""
    builder = Builder()
    relation = g.relation(builder, etype)
    parts = [make("positions", relation.rows) if x == "id" else make("endpoints", relation, side=x) for x in wanted]
    return evaluation.evaluate(builder, [build.cast(part, g.id_dtype) for part in parts], device)


def in_edges(g: GraphCore, v: Any, form: str = "uv", etype: Relation = None) -> Any:
    """The edges into some nodes, node by node.

    Args:
        v: One node, or several.
        form: `uv` gives `(src, dst)`, `eid` the edge ids, and `all` gives `(src, dst, ids)`.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.in_edges(2)
        (array([0, 1]), array([2, 2]))
    """
    require_choice("in_edges: 'form'", form, _FORMS)
    return _in_form(g, form, _edges_at(g, "dst", v, etype, "in_edges: 'v'"))


def out_edges(g: GraphCore, u: Any, form: str = "uv", etype: Relation = None) -> Any:
    """The edges out of some nodes, node by node.

    Args:
        u: One node, or several.
        form: `uv` gives `(src, dst)`, `eid` the edge ids, and `all` gives `(src, dst, ids)`.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.out_edges(0, form="eid")
        array([0, 1])
    """
    require_choice("out_edges: 'form'", form, _FORMS)
    return _in_form(g, form, _edges_at(g, "src", u, etype, "out_edges: 'u'"))


def predecessors(g: GraphCore, v: Any, etype: Relation = None) -> Array:
    """The source of each edge into the node `v`. With several relations, name one as `etype`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.predecessors(2)
        array([0, 1])
    """
    return g.as_ids(_edges_at(g, "dst", v, etype, "predecessors: 'v'")[0])


def successors(g: GraphCore, v: Any, etype: Relation = None) -> Array:
    """The destination of each edge out of the node `v`. With several relations, name one as `etype`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.successors(0)
        array([1, 2])
    """
    return g.as_ids(_edges_at(g, "src", v, etype, "successors: 'v'")[1])


def find_edges(g: GraphCore, eid: Any, etype: Relation = None) -> tuple[Array, Array]:
    """`(src, dst)` of the edges whose ids are `eid`. With several relations, name one as `etype`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.find_edges([2, 0])
        (array([1, 0]), array([2, 1]))
    """
    label = "find_edges: 'eid'"
    found = selections.edges(FieldReader(g), g.types.relation(etype), node_keys.listed(eid, label), label)
    return _in_form(g, "uv", found)


def edge_ids(g: GraphCore, u: Any, v: Any, return_uv: bool = False, etype: Relation = None) -> Any:
    """The id of each edge `u[i] -> v[i]`. Of parallel edges, the lowest.

    Args:
        u: The sources. A single node goes with each of `v`.
        v: The destinations. A single node goes with each of `u`.
        return_uv: Return `(src, dst, ids)` of every edge between the pairs. A pair with none is then no error.
        etype: The relation, if the graph has several.

    Returns:
        An array, or an int if `u` and `v` are single nodes.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.edge_ids([1, 0], [2, 1])
        array([2, 0])
    """
    src, dst, counts, ids = _between(g, u, v, etype, "edge_ids: (u, v)")
    if return_uv:
        return _in_form(g, "all", [src.repeat(counts), dst.repeat(counts), ids])
    if not counts.all():
        at = counts.argmin()
        raise InvalidArgument(f"edge_ids: (u, v)[{at}] is {src[at]} -> {dst[at]}, which is no edge")
    lowest = ids[counts.cumsum() - counts]
    return int(lowest[0]) if node_keys.is_one(u) and node_keys.is_one(v) else g.as_ids(lowest)


def has_edges_between(g: GraphCore, u: Any, v: Any, etype: Relation = None) -> Any:
    """Whether there is an edge `u[i] -> v[i]`, for each pair.

    Args:
        u: The sources. A single node goes with each of `v`.
        v: The destinations. A single node goes with each of `u`.
        etype: The relation, if the graph has several.

    Returns:
        A boolean array, or a bool if `u` and `v` are single nodes.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.has_edges_between([0, 2], [2, 0])
        array([ True, False])
    """
    found = _between(g, u, v, etype, "has_edges_between: (u, v)")[2] > 0
    return bool(found[0]) if node_keys.is_one(u) and node_keys.is_one(v) else g.as_ours(found)


def has_nodes(g: GraphCore, vid: Any, ntype: str | None = None) -> Any:
    """Whether the graph has some nodes.

    Args:
        vid: One node, which gives a bool, or several, which give a boolean array.
        ntype: The node type, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
        >>> g.has_nodes(["ann", "dee"])
        array([ True, False])
    """
    given = node_keys.listed(vid, "has_nodes: 'vid'")
    if (known := g.keys_of(g.types.node(ntype))) is not None:
        found = np.isin(np.array(given, str), np.array(known, str))  # a decimal string stands for an integer
    else:
        positions = arrays.as_positions(given, "has_nodes: 'vid'")
        found = (positions >= 0) & (positions < g.num_nodes(g.types.node(ntype)))
    return bool(found[0]) if node_keys.is_one(vid) else g.as_ours(found)


def is_multigraph(g: GraphCore) -> bool:
    """Whether any relation has parallel edges. It fetches the edges to find out.

    Examples:
        >>> fanin.graph(([0, 0], [1, 1])).is_multigraph
        True
    """
    codes = (pair_codes(*endpoints(g, etype)) for etype in g.types.relations)
    return any(len(np.unique(each)) < len(each) for each in codes)


def in_degrees(g: GraphCore, v: Any = None, etype: Relation = None, *, lazy: bool = False) -> Any:
    """How many edges lead into each node.

    Args:
        v: One node, which gives an int, or several. By default, all.
        etype: The relation, if the graph has several.
        lazy: Give a float32 Value, which reads the degrees when it runs. Use it in a program that you deploy.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.in_degrees()
        array([0, 1, 2])
    """
    return _degrees(g, "dst", v, etype, lazy)


def out_degrees(g: GraphCore, u: Any = None, etype: Relation = None, *, lazy: bool = False) -> Any:
    """How many edges lead out of each node.

    Args:
        u: One node, which gives an int, or several. By default, all.
        etype: The relation, if the graph has several.
        lazy: Give a float32 Value, which reads the degrees when it runs. Use it in a program that you deploy.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.out_degrees()
        array([2, 1, 0])
    """
    return _degrees(g, "src", u, etype, lazy)


def adj_tensors(g: GraphCore, fmt: str, etype: Relation = None) -> tuple[Array, ...]:
    """The adjacency matrix, as the arrays of a sparse format.

    Args:
        fmt: `coo`; `csr`, which groups the edges by source; or `csc`, which groups them by destination.
        etype: The relation, if the graph has several.

    Returns:
        `(src, dst)` for `coo`, and else `(indptr, indices, edge_ids)`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.adj_tensors("csr")
        (array([0, 2, 3, 3]), array([1, 2, 2]), array([0, 1, 2]))
    """
    require_choice("adj_tensors: 'fmt'", fmt, commands.EDGE_ARRAYS)
    if fmt == "coo":
        return all_edges(g, etype=etype)
    builder, side = Builder(), "src" if fmt == "csr" else "dst"
    relation = g.relation(builder, etype)
    order = make("edge_order", relation, side=side)
    indices = make("lookup", order, make("endpoints", relation, side=build.other_side(side)))
    parts = [build.cast(part, g.id_dtype) for part in (make("degree", relation, side=side), indices, order)]
    found: list[Any] = evaluation.evaluate(builder, parts, g.torch_device)
    degrees, *others = found
    return arrays.join([g.as_ids(np.zeros(1)), degrees.cumsum(0, dtype=degrees.dtype)]), *others


def _in_form(g: GraphCore, form: str, found: selections.Found) -> Any:
    if form == "eid":
        return g.as_ids(found[2])
    return tuple(map(g.as_ids, found[:2] if form == "uv" else found))


def _edges_at(g: GraphCore, side: str, nodes: Any, etype: Relation, label: str) -> selections.Found:
    reader, relation = FieldReader(g), g.types.relation(etype)
    positions = selections.nodes(reader, relation[0 if side == "src" else 2], nodes, label)
    return selections.find(reader, relation, label, **{side: positions})


def _between(g: GraphCore, u: Any, v: Any, etype: Relation, label: str) -> list[np.ndarray]:
    """The pairs, how many edges each has, and the ids of those: pair by pair, the lowest first."""
    reader, relation = FieldReader(g), g.types.relation(etype)
    src, dst = selections.pairs(reader, relation, u, v, label)
    *ends, ids = selections.find(reader, relation, label, src=np.unique(src))
    codes, wanted = pair_codes(*ends), pair_codes(src, dst)
    order = np.lexsort((ids, codes))
    starts = np.searchsorted(codes, wanted, "left", order)
    counts = np.searchsorted(codes, wanted, "right", order) - starts
    places = arrays.ranges(starts, counts)
    return [src, dst, counts, ids[order[places]]]


def _degrees(g: GraphCore, side: str, nodes: Any, etype: Relation, lazy: bool) -> Any:
    builder = Builder()
    degrees = make("degree", g.relation(builder, etype), side=side)
    if not is_all(nodes):
        positions = g.positions(node_keys.listed(nodes, "'nodes'"), ntype=degrees.rows.attrs["ntype"])
        degrees = build.take(degrees, builder.ids(positions, "'nodes'"), "'nodes'")
    if lazy:
        return values.lazy(builder, build.cast(degrees, "float32"))
    (counts,) = evaluation.evaluate(builder, [build.cast(degrees, g.id_dtype)], g.torch_device)
    return int(counts[0]) if not is_all(nodes) and node_keys.is_one(nodes) else counts


def pair_codes(src: Array, dst: Array) -> np.ndarray:
    """One integer for each edge, which sorts by source and then destination."""
    return np.asarray(src, np.int64) << 32 | np.asarray(dst, np.int64)
