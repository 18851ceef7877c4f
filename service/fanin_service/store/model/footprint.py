"""The device memory that a graph will take, known before it is built."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from fanin import arrays
from fanin.ir import dtypes
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import MAX_COUNT, CreateGraph, DeriveGraph, Document, is_distributed
from fanin_kernels.structure import adjacency
from fanin_kernels.targets.target import Target
from fanin_service.store.model.graph import StoredGraph

Reserve = Callable[[int], None]  # told of bytes before they are taken, so that it can refuse

_ID_BYTES = 4


def of_relation(target: Target, num_edges: int, sides: Iterable[int]) -> int:
    """Its endpoints, and its adjacency by each side, given that side's count of nodes."""
    total = sorting = 0
    for rows in sides:
        # The host's peak bounds what a side keeps. A GPU's sort takes more, for one side at a time.
        kept = adjacency.build_bytes(rows, num_edges)
        total += _ID_BYTES * num_edges + kept
        sorting = max(sorting, adjacency.build_bytes(rows, num_edges, target) - kept)
    return total + sorting


def of_upload(target: Target, command: CreateGraph) -> int:
    counts = dict(command.num_nodes)
    for etype, edges in command.relations.items():
        ntypes = (etype[2], etype[0]) if edges.format == "csc" else (etype[0], etype[2])
        for position, (ntype, ids) in enumerate(zip(ntypes, edges.arrays, strict=True)):
            if ntype not in command.num_nodes and len(ids):
                needed = len(ids) if edges.format != "coo" and position == 0 else _count_of(ids)
                counts[ntype] = max(needed, counts.get(ntype, 0))
    sizes = {etype: len(edges.arrays[1]) for etype, edges in command.relations.items()}
    frames = [*command.ndata.values(), *(edges.data for edges in command.relations.values())]
    fields = sum(array.nbytes for data in frames for array in data.values())
    return _of_structure(target, counts, sizes) + fields


def of_description(target: Target, description: Document) -> int:
    """What bringing a graph back takes. Its fields come after the structure is built."""
    if is_distributed(description):
        return 0
    counts = {entry["ntype"]: entry["num_nodes"] for entry in description["node_types"]}
    structure = _of_structure(
        target, counts, {tuple(entry["etype"]): entry["num_edges"] for entry in description["relations"]}
    )
    return max(structure, description["bytes"])


def bound_of_description(target: Target, description: Document) -> int:
    """No less than `of_description`, with no look at each relation."""
    edges = description["num_edges"]
    return 2 * description["bytes"] + of_relation(target, edges, [description["num_nodes"]] * 2)


def of_part(described: Document) -> int:
    """A field's, or a program's."""
    return (
        described["bytes"]
        if "bytes" in described
        else math.prod(described["shape"]) * dtypes.itemsize(described["dtype"])
    )


def of_derivation(target: Target, command: DeriveGraph, graphs: Sequence[StoredGraph]) -> int:
    """A product's own size is known only once it is counted, so this leaves it out."""
    if command.operation == "product":
        return 0
    total = 0
    for graph in graphs:
        loops = sum(graph.num_nodes.values()) if command.operation == "add_self_loop" else 0
        total += _of_structure(
            target, graph.num_nodes, {etype: r.num_edges + loops for etype, r in graph.relations.items()}
        )
        for (frame, name), field in graph.fields.items():
            if command.keeps(frame, name):
                added = 0 if isinstance(frame, str) else loops
                total += field.nbytes + added * field.row_bytes
    return total


def _of_structure(target: Target, num_nodes: Mapping[str, int], num_edges: Mapping[EdgeType, int]) -> int:
    return sum(of_relation(target, n, (num_nodes.get(e[0], 0), num_nodes.get(e[2], 0))) for e, n in num_edges.items())


def _count_of(ids: arrays.Array) -> int:
    """An id that is out of range counts for nothing: it is refused by name when the graph is built."""
    unsigned = arrays.dtype_of(ids).startswith("uint")  # torch has no max for these
    largest = int((arrays.to_numpy(ids) if unsigned else ids).max())
    return largest + 1 if 0 <= largest < MAX_COUNT else 0
