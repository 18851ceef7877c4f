"""The forms in which callers hand over a graph, turned into one command."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fanin import arrays, commands
from fanin.commands import BIPARTITE, EDGE_ARRAYS, HOMOGENEOUS, CreateGraph, Edges
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.ir.rules import EdgeType

if TYPE_CHECKING:
    from fanin.readers import EdgeTable

NodeCounts = int | Sequence[int] | Mapping[str, int] | None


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


def from_table(table: "EdgeTable", name: str | None, replace_existing: bool) -> CreateGraph:
    relations, counts = describe((table.src, table.dst), table.num_nodes)
    relations = {etype: replace(edges, data=table.fields) for etype, edges in relations.items()}
    return CreateGraph(name, relations, counts, table.keys, replace_existing)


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
        raise InvalidArgument(f"'edges' is {quote(edges)}; pass (src, dst), a sparse matrix or a dict of them")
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
