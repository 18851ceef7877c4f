"""A DGL file as one graph to upload. Several graphs become a batch."""

import io
from collections.abc import Sequence

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.io.dgl.layout import Fields, SavedGraph
from fanin.io.dgl.reader import Reader
from fanin.io.graph_file import MAX_TYPES, GraphFile, coo, describe_direction, listed, summarise
from fanin.io.options import OF_EDGE_LISTS, OF_TABLES, Options
from fanin.ir import dtypes
from fanin.protocol.commands import Edges, Frame, check_count


def read_dgl(content: bytes, options: Options) -> GraphFile:
    options.refuse("a DGL file", *OF_EDGE_LISTS, *OF_TABLES)
    reader = Reader(io.BytesIO(content))
    graphs = [reader.graph(index) for index in range(len(reader))]
    _require_one_batch(graphs)
    first, count = graphs[0], len(graphs)
    if options.undirected:
        for graph in graphs:
            _add_reverses(graph)

    sizes = {frame: [graph.count(frame) for graph in graphs] for frame in first.fields}
    num_nodes = {ntype: sum(sizes[ntype]) for ntype in first.num_nodes}
    check_count(max(num_nodes.values()), "the number of nodes in the DGL file")
    fields: dict[Frame, Fields] = {}
    left_out: dict[str, None] = {}
    for frame in sizes:
        fields[frame], others = _shared_fields(graphs, frame)
        left_out |= dict.fromkeys(others)
    id_dtype = np.int32 if all(graph.id_dtype == "int32" for graph in graphs) else np.int64
    relations = {}
    for etype in first.edges:
        src, dst = (_joined([graph.edges[etype][side] for graph in graphs]) for side in (0, 1))
        if count > 1:
            starts = (np.cumsum([0, *sizes[ntype][:-1]]).repeat(sizes[etype]) for ntype in etype[::2])
            src, dst = src + next(starts), dst + next(starts)
        relations[etype] = Edges(
            "coo", (src.astype(id_dtype, copy=False), dst.astype(id_dtype, copy=False)), fields[etype]
        )

    notes = [f"DGL file, {f'{count:,} graphs as one batch' if count > 1 else '1 graph'}"]
    notes += [describe_direction(bool(options.undirected)), "ids are positions"]
    for label, frames in (("node fields", num_nodes), ("edge fields", relations)):
        notes.append(listed(label, dict.fromkeys(name for frame in frames for name in fields[frame])))
    notes += [listed("fields left out, as complex or not alike in every graph", left_out)]
    notes += [listed("labels left out", reader.labels)]
    ndata = {ntype: fields[ntype] for ntype in num_nodes if fields[ntype]}
    return GraphFile(relations, num_nodes, {}, ndata, sizes if count > 1 else {}, summarise(notes))


def _require_one_batch(graphs: Sequence[SavedGraph]) -> None:
    if not graphs:
        raise InvalidArgument("the DGL file holds no graph; read its labels with fanin.data.load_labels")
    if (count := max(len(graphs[0].num_nodes), len(graphs[0].edges))) > MAX_TYPES:
        raise InvalidArgument(f"the DGL file has {count:,} node types or relations, over the limit of {MAX_TYPES:,}")
    for index, graph in enumerate(graphs):
        if differing := graph.fields.keys() ^ graphs[0].fields.keys():
            raise InvalidArgument(
                f"the DGL file's graphs cannot be one batch: only one of graph 0 and graph {index:,} has "
                f"{quote(min(differing, key=str))}; choose some with fanin.load_graphs, and save those on their own"
            )


def _add_reverses(graph: SavedGraph) -> None:
    for etype, ends in graph.edges.items():
        if etype[0] != etype[2]:
            raise InvalidArgument(f"{quote(etype)} cannot be 'undirected': its two sides number different nodes")
        edges = coo(*ends, graph.fields[etype], True)
        graph.edges[etype] = arrays.to_numpy(edges.arrays[0]), arrays.to_numpy(edges.arrays[1])
        graph.fields[etype] = {name: arrays.to_carrier(x) for name, x in edges.data.items()}


def _shared_fields(graphs: Sequence[SavedGraph], frame: Frame) -> tuple[Fields, list[str]]:
    """The fields that can be joined and stored, and the names of the others. A graph with no rows need have none."""
    holders = [graph for graph in graphs if graph.count(frame)] or graphs[:1]
    parts: dict[str, list[np.ndarray]] = {}
    for graph in holders:
        for name, x in graph.fields[frame].items():
            parts.setdefault(name, []).append(x)
    kept = {
        name: _joined(each)
        for name, each in parts.items()
        if len(each) == len(holders)
        and len({(x.dtype, x.shape[1:]) for x in each}) == 1
        and arrays.dtype_of(each[0]) in dtypes.ALL
    }
    return kept, [name for name in parts if name not in kept]


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
