"""DGL's constructors. Their graphs are embedded, and keep their fields as torch tensors, with autograd."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fanin import arrays
from fanin.arrays import Array
from fanin.client import Client
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.graphs.graph_types import block_relation, block_type
from fanin.graphs.host_graph import HostGraph
from fanin.handles import Graph
from fanin.interop.dgl_rules import as_dgl_graph
from fanin.ir.rules import EdgeType
from fanin.protocol import drawing
from fanin.protocol.commands import BIPARTITE, EDGE_ARRAYS, HOMOGENEOUS, MAX_COUNT
from fanin.torch_hooks.dynamo import opaque


@opaque
def graph(
    data: Any,
    *,
    num_nodes: int | None = None,
    idtype: Any = None,
    device: Any = None,
    row_sorted: bool = False,
    col_sorted: bool = False,
) -> Graph:
    """Make a graph as DGL does: in this process, with fields that are torch tensors and keep their gradients.

    To store a graph on an engine or a service instead, use `Client.create_graph`.

    Args:
        data: `(src, dst)`, `("coo", (src, dst))`, `("csr" or "csc", (indptr, indices, edge_ids))`, or a list of `(u,
            v)` pairs.
        num_nodes: By default, one more than the largest id.
        idtype: int32 or int64, for the ids that the graph gives back. By default int32 if the edges are int32 tensors,
            and else int64.
        device: The torch device that holds it. By default that of the edges, or the CPU.
        row_sorted: Has no effect, since sorted edges are noticed.
        col_sorted: Has no effect either.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = torch.ones(3)
        >>> g.in_degrees(), g.ndata["x"]
        (tensor([0, 1, 2]), tensor([1., 1., 1.]))
    """
    return _made({HOMOGENEOUS: data}, {HOMOGENEOUS[0]: num_nodes}, idtype, device)


@opaque
def heterograph(
    data_dict: Mapping[EdgeType, Any],
    num_nodes_dict: Mapping[str, int] | None = None,
    idtype: Any = None,
    device: Any = None,
) -> Graph:
    """Like `fanin.graph`, with several node types or relations.

    Args:
        data_dict: Edges as for `fanin.graph`, by `(src_type, relation, dst_type)`. Each type counts its nodes from 0.
        num_nodes_dict: Counts by node type. By default, one more than the type's largest id.
        idtype: int32 or int64, for the ids that the graph gives back. By default int32 if the edges are int32 tensors,
            and else int64.
        device: The torch device that holds it. By default that of the edges, or the CPU.

    Examples:
        >>> g = fanin.heterograph({("user", "buys", "item"): ([0, 1], [0, 0])})
        >>> g.num_nodes("user"), g.num_nodes("item")
        (2, 1)
    """
    return _made(_by_relation("heterograph", data_dict), _by_type("'num_nodes_dict'", num_nodes_dict), idtype, device)


@opaque
def create_block(
    data_dict: Any, num_src_nodes: Any = None, num_dst_nodes: Any = None, idtype: Any = None, device: Any = None
) -> Graph:
    """A bipartite graph whose first sources are its destinations, which is what a layer takes of a sample.

    Args:
        data_dict: Edges as for `fanin.graph`, or as for `fanin.heterograph`. The counts are then dicts by node type.
        num_src_nodes: By default, one more than the largest source.
        num_dst_nodes: By default, one more than the largest destination.
        idtype: int32 or int64, for the ids that the graph gives back. By default int32 if the edges are int32 tensors,
            and else int64.
        device: The torch device that holds it. By default that of the edges, or the CPU.

    Examples:
        >>> block = fanin.create_block(([1, 2], [0, 0]))
        >>> block.num_src_nodes(), block.num_dst_nodes()
        (3, 1)
    """
    counts = {"src": num_src_nodes, "dst": num_dst_nodes}
    if not isinstance(data_dict, Mapping):
        data_dict, counts = {HOMOGENEOUS: data_dict}, {side: {HOMOGENEOUS[0]: n} for side, n in counts.items()}
    edges = {block_relation(etype): data for etype, data in _by_relation("create_block", data_dict).items()}
    num_nodes = {
        block_type(ntype, side): count
        for side, given in counts.items()
        for ntype, count in _by_type(f"'num_{side}_nodes'", given).items()
    }
    return _made(edges, num_nodes, idtype, device, is_block=True)


@opaque
def rand_graph(num_nodes: int, num_edges: int, idtype: Any = None, device: Any = None) -> Graph:
    """Like `fanin.graph`, with random edges. It follows `fanin.seed`, or else `torch.manual_seed`.

    Args:
        num_nodes: How many nodes it has.
        num_edges: How many distinct edges to draw, uniformly. Self-loops may be among them.
        idtype: int32, or by default int64, for the ids that the graph gives back.
        device: The torch device that holds it. By default, the CPU.

    Examples:
        >>> fanin.rand_graph(10, 30).num_edges()
        30
    """
    count = arrays.as_count(num_nodes, "'num_nodes'")
    return graph(_drawn("rand_graph", count, count, num_edges), num_nodes=count, idtype=idtype, device=device)


@opaque
def rand_bipartite(
    utype: str,
    etype: str,
    vtype: str,
    num_src_nodes: int,
    num_dst_nodes: int,
    num_edges: int,
    idtype: Any = None,
    device: Any = None,
) -> Graph:
    """Like `rand_graph`, with the one relation `(utype, etype, vtype)` between two node types.

    Args:
        num_src_nodes: How many nodes `utype` has.
        num_dst_nodes: How many nodes `vtype` has.
        num_edges: With `idtype` and `device`, as for `rand_graph`.

    Examples:
        >>> fanin.rand_bipartite("user", "buys", "item", 10, 5, 30).num_edges()
        30
    """
    counts = arrays.as_count(num_src_nodes, "'num_src_nodes'"), arrays.as_count(num_dst_nodes, "'num_dst_nodes'")
    edges = {(utype, etype, vtype): _drawn("rand_bipartite", *counts, num_edges)}
    return heterograph(edges, counts_of("rand_bipartite", utype, vtype, counts), idtype, device)


def counts_of(name: str, utype: str, vtype: str, counts: tuple[int, ...]) -> dict[str, int]:
    if utype == vtype and counts[0] != counts[1]:
        raise InvalidArgument(
            f"{name}: {quote(utype)} cannot have both {counts[0]} and {counts[1]} nodes; use two types"
        )
    return {utype: counts[0], vtype: counts[1]}


def _drawn(name: str, rows: int, columns: int, num_edges: int) -> tuple[np.ndarray, np.ndarray]:
    count = arrays.as_count(num_edges, "'num_edges'")
    if max(rows, columns) > MAX_COUNT or count > min(rows * columns, MAX_COUNT):
        nodes = f"{rows:,}" if name == "rand_graph" else f"{rows:,} and {columns:,}"
        raise InvalidArgument(f"{name}: cannot draw {count:,} distinct edges among {nodes} nodes")
    codes = np.random.default_rng(drawing.seed_of(None)).choice(rows * columns, count, replace=False)
    return np.divmod(codes, max(columns, 1))


def _by_relation(name: str, given: Any) -> Mapping[EdgeType, Any]:
    keys = list(given) if isinstance(given, Mapping) else []
    if not keys or not all(isinstance(key, tuple) and list(map(type, key)) == [str] * 3 for key in keys):
        raise InvalidArgument(f"{name}: 'data_dict' is {quote(given)}; pass edges by (src_type, relation, dst_type)")
    return given


def _by_type(label: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InvalidArgument(f"{label} is {quote(given)}; typed edges need a dict by node type")
    return given or {}


def _made(
    given: Mapping[EdgeType, Any], counts: Mapping[str, Any], idtype: Any, device: Any, is_block: bool = False
) -> Graph:
    edges, needed = {}, dict[str, int]()
    for etype, data in given.items():
        edges[etype], shape = _edges(data)
        for ntype, count in zip(etype[::2], shape, strict=False):
            needed[ntype] = max(count, needed.get(ntype, 0))
    num_nodes = {ntype: arrays.as_count(n, "'num_nodes'") for ntype, n in counts.items() if n is not None}
    for etype, ends in edges.items():  # offsets count their nodes, which other relations may add to
        for ntype, ids in zip(etype[::2], ends, strict=True):
            if ntype in needed and len(ids):
                needed[ntype] = max(needed[ntype], int(ids.max()) + 1)
    tensors = [ids for ends in edges.values() for ids in ends if arrays.is_torch(ids)]
    if idtype is None:
        idtype = "int32" if tensors and all(arrays.dtype_of(ids) == "int32" for ids in tensors) else "int64"
    device = (
        tensors[0].device if tensors and device is None else arrays.torch_device("cpu" if device is None else device)
    )
    found = HostGraph(edges, needed | num_nodes, arrays.id_dtype(idtype), is_block=is_block)
    return as_dgl_graph(found, device)


def _edges(data: Any) -> tuple[tuple[Array, Array], tuple[int, ...]]:
    """`(src, dst)`, and how many of each there are if the format says."""
    if isinstance(data, list) and not any(map(arrays.is_array, data)):
        pairs = arrays.as_array(data or np.empty((0, 2), np.int64), "'data'")
        if pairs.shape[1:] != (2,):
            raise InvalidArgument(f"'data' is {quote(data)}; a list holds (u, v) pairs, and a tuple is (src, dst)")
        data = tuple(pairs.T)
    if not (isinstance(data, tuple | list) or (arrays.is_array(data) and data.ndim)) or len(data) != 2:
        raise InvalidArgument(f"'data' is {quote(data)}; pass (src, dst), or use from_scipy or from_networkx")
    format, parts = data if isinstance(data[0], str) else ("coo", data)
    require_choice("the format of 'data'", format, EDGE_ARRAYS)
    if len(parts) not in ((2,) if format == "coo" else (2, 3)):
        raise InvalidArgument(f"'data' has {len(parts)} arrays; {format} takes {', '.join(EDGE_ARRAYS[format])}")
    first, second, *order = (arrays.as_ids(part, "'data'") for part in parts)
    if format == "coo":
        return (first, second), ()
    matrix = Client.nearest(None).create_graph({BIPARTITE: (format, (first, second))})
    src, dst = matrix.edges()
    if order and len(order[0]):
        by_id = np.argsort(edge_ids := arrays.to_numpy(order[0]))
        if not np.array_equal(edge_ids[by_id], np.arange(len(src))):
            raise InvalidArgument(f"the edge ids of 'data' must hold each of 0 to {len(src) - 1} once, or be empty")
        src, dst = src[by_id], dst[by_id]
    return (src, dst), (matrix.num_src_nodes(), matrix.num_dst_nodes())
