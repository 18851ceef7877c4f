"""The forms in which callers hand over a graph, turned into one command."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.ir.rules import EdgeType
from fanin.protocol import commands, node_keys
from fanin.protocol.commands import BIPARTITE, EDGE_ARRAYS, HOMOGENEOUS, CreateGraph, Edges

NodeCounts = int | Sequence[int] | Mapping[str, int] | None


def command_for(
    edges: Any, num_nodes: NodeCounts, name: str | None, replace_existing: bool, keyed: bool = False
) -> CreateGraph:
    """From `create_graph`'s arguments."""
    given = edges if isinstance(edges, Mapping) else {HOMOGENEOUS: edges}
    pairs = {etype: _pair_of(relation) for etype, relation in given.items()}
    if not keyed and not any(pair and any(map(node_keys.are_text, pair)) for pair in pairs.values()):
        return CreateGraph(name, *describe(edges, num_nodes), replace=replace_existing)
    if num_nodes is not None or not all(pair and isinstance(e, tuple) and len(e) == 3 for e, pair in pairs.items()):
        raise InvalidArgument("nodes that are named by keys need edges as (src, dst), and no 'num_nodes'")
    named: dict[str, node_keys.KeyList] = {}
    ends: dict[tuple[EdgeType, int], np.ndarray] = {}
    for ntype in {ntype for etype in pairs for ntype in etype[::2]}:
        sides = [(etype, side) for etype in pairs for side in (0, 1) if etype[2 * side] == ntype]
        labels = [f"'{EDGE_ARRAYS['coo'][side]}'" for _, side in sides]
        named[ntype], positions = node_keys.number([pairs[etype][side] for etype, side in sides], labels)
        ends |= dict(zip(sides, positions, strict=True))
    numbered = {
        e: Edges("coo", (ends[e, 0], ends[e, 1]), x.data if isinstance(x, Edges) else {}) for e, x in given.items()
    }
    return CreateGraph(
        name, *describe(numbered, {ntype: len(each) for ntype, each in named.items()}), named, replace_existing
    )


def is_table(edges: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return hasattr(edges, "__arrow_c_stream__") or (pandas is not None and isinstance(edges, pandas.DataFrame))


def _pair_of(edges: Any) -> Any:
    """`(src, dst)`, if that is their form."""
    if isinstance(edges, Edges):
        return edges.arrays if edges.format == "coo" else None
    is_dense = isinstance(edges, tuple | list | np.ndarray) or (
        arrays.is_torch(edges) and not str(edges.layout).count("sparse")
    )
    is_pair = is_dense and getattr(edges, "ndim", None) != 0 and len(edges) == 2 and not isinstance(edges[0], str)
    return tuple(edges) if is_pair else None


def describe(edges: Any, num_nodes: NodeCounts) -> tuple[dict[EdgeType, Edges], dict[str, int]]:
    """The relations and the known node counts of `create_graph`'s arguments."""
    if isinstance(edges, Mapping):
        if not edges or not all(isinstance(etype, tuple) and len(etype) == 3 for etype in edges):
            raise InvalidArgument(f"'edges' has the keys {quote(list(edges))}; use (src_type, relation, dst_type)")
        if num_nodes is not None and not isinstance(num_nodes, Mapping):
            raise InvalidArgument(f"'num_nodes' is {quote(num_nodes)}; typed edges need a dict by node type")
        parsed = {etype: _parse(relation) for etype, relation in edges.items()}
    else:
        if isinstance(num_nodes, Mapping):
            raise InvalidArgument(
                f"'num_nodes' is {quote(num_nodes)}, but the edges have no types; pass an int or a pair"
            )
        relation, shape = _parse(edges)
        two_counts = isinstance(num_nodes, tuple | list)
        bipartite = two_counts or (num_nodes is None and shape is not None and shape[0] != shape[1])
        parsed = {BIPARTITE if bipartite else HOMOGENEOUS: (relation, shape)}

    given = _counts_by_type(num_nodes)
    counts: dict[str, int] = {}
    for (src_type, _, dst_type), (_, shape) in parsed.items():
        for ntype, count in zip((src_type, dst_type), shape or (), strict=False):
            counts[ntype] = max(count, counts.get(ntype, 0))
    return {etype: relation for etype, (relation, _) in parsed.items()}, counts | given


def parse_columns(text: str) -> list[str | int]:
    """`SOURCE,DESTINATION`, each a name or a position."""
    return [int(part) if part.isdecimal() and len(part) < 10 else part for part in text.split(",")]


def check(command: CreateGraph) -> None:
    """What can be refused without reading an array, and so before any is copied or sent."""
    if command.name is not None:
        commands.check_new_graph_name(command.name)
    for ntype, count in command.num_nodes.items():
        commands.check_name(ntype, "node type")
        commands.check_count(count, "'num_nodes'")
    for etype, edges in command.relations.items():
        for name, what in zip(etype, ("node type", "relation", "node type"), strict=True):
            commands.check_name(name, what)
        commands.check_count(len(edges.arrays[1]), "the number of edges")
        first, second = map(len, edges.arrays)
        if edges.format == "coo" and first != second:
            raise InvalidArgument(f"'src' has {first:,} ids, but 'dst' has {second:,}; pass one of each per edge")


def torch_device(command: CreateGraph) -> Any:
    """The device of the edges, if they are torch tensors."""
    ids = (array for edges in command.relations.values() for array in edges.arrays)
    return next((array.device for array in ids if arrays.is_torch(array)), None)


def _counts_by_type(num_nodes: NodeCounts) -> dict[str, int]:
    if num_nodes is None:
        return {}
    if isinstance(num_nodes, Mapping):
        return {ntype: arrays.as_count(n, f"'num_nodes' of {quote(ntype)}") for ntype, n in num_nodes.items()}
    if isinstance(num_nodes, tuple | list):
        if len(num_nodes) != 2:
            raise InvalidArgument(f"'num_nodes' is {quote(num_nodes)}; pass an int, or (num_src, num_dst)")
        return _counts_by_type({BIPARTITE[0]: num_nodes[0], BIPARTITE[2]: num_nodes[1]})
    return {HOMOGENEOUS[0]: arrays.as_count(num_nodes, "'num_nodes'")}


def _parse(edges: Any) -> tuple[Edges, tuple[int, ...] | None]:
    """One relation, and its (sources, destinations) if it came as a matrix."""
    if isinstance(edges, Edges):
        return _with_ids(edges.format, edges.arrays, edges.data), None
    if (scipy := sys.modules.get("scipy.sparse")) and scipy.issparse(edges):
        return _from_scipy(edges), tuple(edges.shape)
    if arrays.is_torch(edges) and edges.layout is not sys.modules["torch"].strided:
        return _from_torch(edges), tuple(edges.shape[:2])
    format, pair = "coo", edges
    if isinstance(edges, tuple | list) and len(edges) == 2 and isinstance(edges[0], str):
        format, pair = edges
    if not (isinstance(pair, tuple | list) or (arrays.is_array(pair) and pair.ndim)) or len(pair) != 2:
        raise InvalidArgument(
            f"'edges' is {quote(edges)}; pass (src, dst), a sparse matrix or a dict of them, or one table"
        )
    return _with_ids(format, pair, {}), None


def _with_ids(format: str, pair: Any, data: Mapping[str, Any]) -> Edges:
    require_choice("'format'", format, EDGE_ARRAYS)
    first, second = (arrays.as_ids(ids, f"'{name}'") for ids, name in zip(pair, EDGE_ARRAYS[format], strict=True))
    return Edges(format, (first, second), {name: arrays.as_array(x, quote(name)) for name, x in data.items()})


def _from_scipy(matrix: Any) -> Edges:
    if matrix.ndim != 2:
        raise InvalidArgument(f"'edges' is a sparse array of shape {matrix.shape}; pass a matrix")
    if matrix.format in ("csr", "csc"):
        stored = slice(matrix.nnz)  # the arrays may have spare room at the end
        return _with_ids(matrix.format, (matrix.indptr, matrix.indices[stored]), {"weight": matrix.data[stored]})
    matrix = matrix.tocoo()
    return _with_ids("coo", (matrix.row, matrix.col), {"weight": matrix.data})


def _from_torch(matrix: Any) -> Edges:
    layout = str(matrix.layout).removeprefix("torch.sparse_")
    require_choice("the layout of 'edges'", layout, EDGE_ARRAYS)
    if matrix.ndim - matrix.dense_dim() != 2:
        raise InvalidArgument(f"'edges' is a sparse tensor of shape {tuple(matrix.shape)}; pass a matrix")
    if matrix.requires_grad:
        raise InvalidArgument("'edges' requires grad, which stored weights would lose; pass matrix.detach()")
    if layout == "coo":
        # The public accessors would need coalescing, which merges parallel edges and reorders the rest.
        return _with_ids(layout, matrix._indices(), {"weight": matrix._values()})
    if layout == "csr":
        return _with_ids(layout, (matrix.crow_indices(), matrix.col_indices()), {"weight": matrix.values()})
    return _with_ids(layout, (matrix.ccol_indices(), matrix.row_indices()), {"weight": matrix.values()})
