"""Graphs whose edges stand for paths in another. Each is counted before it is listed, and is listed with no waste."""

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument
from fanin.graphs import host_graph, structure
from fanin.graphs.core import G, GraphCore, require_graph
from fanin.graphs.field_views import Fields
from fanin.graphs.host_graph import HostGraph
from fanin.protocol.commands import HOMOGENEOUS, MAX_COUNT, check_count
from fanin.torch_hooks.dynamo import opaque


@opaque
def line_graph(g: G, backtracking: bool = True, shared: bool = False) -> G:
    """A new graph with a node for each edge, and an edge from `u -> v` to each other edge `v -> w`.

    Its edges are sorted by source and destination. The graph must have one node type and one relation.

    Args:
        backtracking: Whether `u -> v` leads to `v -> u` too.
        shared: Whether the edge fields become its node fields.

    Examples:
        >>> g = fanin.graph(([0, 1, 1], [1, 0, 2]))
        >>> fanin.line_graph(g).edges()
        (tensor([0, 0, 1]), tensor([1, 2, 0]))
        >>> fanin.line_graph(g, backtracking=False).edges()
        (tensor([0]), tensor([2]))
    """
    src, dst = _edges("line_graph", g)
    ids, degrees = np.arange(len(src)), np.bincount(src, minlength=g.num_nodes())
    starts = (degrees.cumsum() - degrees)[dst]
    stops = starts + degrees[dst]
    # Each edge leads to a run of the edges sorted by source, but for a gap: its reverses, or itself.
    if backtracking:
        order, gap, loops = np.argsort(src, kind="stable"), np.stack([stops, stops]), src == dst
        place = np.empty_like(order)
        place[order] = ids
        gap[:, loops] = place[loops] + [[0], [1]]
    else:
        codes, back = structure.pair_codes(src, dst), structure.pair_codes(dst, src)
        order, asked, gap = np.argsort(codes), np.argsort(back), np.empty((2, len(src)), np.int64)
        gap[:, asked] = [np.searchsorted(codes[order], back[asked], side) for side in ("left", "right")]
    counts = np.stack([gap[0] - starts, stops - gap[1]], 1)
    check_count(int(counts.sum()), "line_graph: the number of edges")
    first, second = (
        ids.repeat(counts.sum(1)),
        order[arrays.ranges(np.stack([starts, gap[1]], 1).ravel(), counts.ravel())],
    )
    if not backtracking:
        second = np.sort(structure.pair_codes(first, second)) & 0xFFFFFFFF
    result = HostGraph({HOMOGENEOUS: (first, second)}, {HOMOGENEOUS[0]: len(src)}, g.id_dtype)
    if shared:
        fields = Fields(g, g.types.relations).items()
        result.fields = host_graph.computed(g, {(HOMOGENEOUS[0], name): x for name, x in fields})
    return host_graph.like(g, result)


@opaque
def khop_graph(g: G, k: int, copy_ndata: bool = True) -> G:
    """A new graph with an edge from the start to the end of each path of exactly `k` edges, sorted by source.

    Args:
        k: The length of the paths. The graph must have one node type and one relation.
        copy_ndata: Whether to keep the node fields.

    Examples:
        >>> fanin.khop_graph(fanin.graph(([0, 1, 2], [1, 2, 3])), 2).edges()
        (tensor([0, 1]), tensor([2, 3]))
    """
    (src, dst), count = _edges("khop_graph", g), g.num_nodes()
    paths, goes_on = np.ones(count), []  # by the hops left after it: whether an edge can be part of a whole path
    for _ in range(arrays.as_count(k, "khop_graph: 'k'")):
        goes_on.append(paths[dst] > 0)
        paths = np.minimum(np.bincount(src, paths[dst], count), MAX_COUNT + 1)
    check_count(int(paths.sum()), "khop_graph: the least number of edges")
    first = last = np.flatnonzero(paths)
    order = np.argsort(src, kind="stable")
    for is_useful in reversed(goes_on):
        useful = order[is_useful[order]]
        degrees = np.bincount(src[useful], minlength=count)
        first, last = (
            first.repeat(degrees[last]),
            dst[useful[arrays.ranges((degrees.cumsum() - degrees)[last], degrees[last])]],
        )
    old, ntype = host_graph.with_nodes_of(g, {g.types.relation(): ()}, copy_ndata), HOMOGENEOUS[0]
    fields: host_graph.FieldArrays = {(ntype, name): x for (_, name), x in old.fields.items()}
    keys = dict(zip([ntype], old.keys.values(), strict=False))
    return host_graph.like(g, HostGraph({HOMOGENEOUS: (first, last)}, {ntype: count}, g.id_dtype, fields, keys=keys))


def _edges(name: str, g: GraphCore) -> list[np.ndarray]:
    if not require_graph(name, "g", g).is_homogeneous:
        raise InvalidArgument(f"{name}: the graph must have one node type and one relation; see to_homogeneous")
    return structure.endpoints(g)
