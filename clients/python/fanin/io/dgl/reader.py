"""The graphs and labels of a DGL file. DGL saves no checksum, so each count and id is checked against the others."""

from typing import BinaryIO

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.io import formats
from fanin.io.dgl import layout
from fanin.io.dgl.cursor import Cursor
from fanin.io.dgl.layout import Fields, SavedGraph
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import Frame, check_count

Ends = tuple[np.ndarray, np.ndarray]

_VERSION_1_RELATION = ("_U", "_E", "_U")  # as DGL names it
_ALL_FORMATS = sum(layout.FORMAT_BITS.values())


class Reader:
    """Making one reads the labels and the index. A graph is read when it is asked for."""

    def __init__(self, file: BinaryIO) -> None:
        self._cursor = cursor = _opened(file, layout.FILE, formats.DGL)
        _, self.version, kind, count = cursor.words(4, "the header")
        if self.version not in (1, 2):
            raise InvalidArgument(
                f"the DGL file has format version {self.version:,}, but only 1 and 2 are read; "
                "if it is not damaged, save it again with DGL 2"
            )
        if self.version == 2 and kind != 2:
            raise cursor.damaged(f"{kind:,} is not a kind of graph")
        cursor.take(layout.HEADER_BYTES - cursor.at, "the header")
        self.labels, starts, end = _contents_2(cursor, count) if self.version == 2 else _contents_1(cursor)
        self._bounds = np.append(starts, np.uint64(end))
        # Graphs that overlapped could make a small file large.
        if self._bounds[0] != cursor.at or (self._bounds[1:] <= self._bounds[:-1]).any():
            cursor.part = "the index of graphs"
            raise cursor.damaged("the graphs do not follow one another from the labels to the end")

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def graph(self, index: int) -> SavedGraph:
        cursor = self._cursor
        cursor.enter(f"graph {index:,}", *self._bounds[index : index + 2].tolist())
        graph = _graph_2(cursor) if self.version == 2 else _graph_1(cursor)
        cursor.finish()
        for frame, fields in graph.fields.items():
            for name, x in fields.items():
                if x.shape[:1] != (rows := graph.count(frame),):
                    raise cursor.damaged(f"{quote(frame)} has {rows:,} rows, but its field {quote(name)} is {x.shape}")
        return graph


def read_tensors(file: BinaryIO) -> Fields:
    cursor = _opened(file, layout.TENSORS, formats.DGL_TENSORS)
    _, count = cursor.words(2, "the header")
    cursor.part = "the tensors"
    if len(tensors := cursor.fields()) != count:
        raise cursor.damaged(f"there are {len(tensors):,}, but the header declares {count:,}")
    cursor.finish()
    return tensors


def _opened(file: BinaryIO, mark: int, wanted: str) -> Cursor:
    start = file.read(1024)
    if start[:8] == mark.to_bytes(8, "little"):
        return Cursor(file)
    found = formats.binary_format(start) or formats.text_format(start.decode("latin-1"))
    found = "compressed by gzip" if start.startswith(b"\x1f\x8b") else found
    cause = f"it is {found}" if found else f"it begins with {quote(start[:16])}" if start else "it is empty"
    advice = {formats.DGL: "use load_graphs", formats.DGL_TENSORS: "use load_tensors"}.get(found or "")
    raise InvalidArgument(
        f"the file is not {wanted}: {cause}; {advice or 'pass one that DGL or Fanin saved, as it is'}"
    )


def _contents_2(cursor: Cursor, count: int) -> tuple[Fields, np.ndarray, int]:
    """The labels, where each graph starts, and where the last ends. The cursor is left after the labels."""
    (first,) = cursor.words(1, "the offset of the first graph")
    labels_at, index_bytes = cursor.at, 8 * (count + 1)
    if (end := cursor.size - index_bytes - 16) < first:
        raise cursor.damaged(f"{count:,} graphs from byte {first:,} do not fit in its {cursor.size:,} bytes")
    cursor.enter("the index of graphs", cursor.size - 8, cursor.size)
    if cursor.words(1, "its length") != (index_bytes,):
        raise cursor.damaged(f"the file does not end with an index of the {count:,} that its header declares")
    cursor.enter(cursor.part, end + 8, cursor.size)
    starts = cursor.numbers("the list of offsets", count)
    cursor.enter("the labels", labels_at, first)
    labels = cursor.fields()
    cursor.finish()
    return labels, starts, end


def _contents_1(cursor: Cursor) -> tuple[Fields, np.ndarray, int]:
    cursor.part = "the index of graphs"
    (count,) = cursor.words(1, "the number of graphs")
    starts, _, _ = [cursor.numbers(f"the list of {what}", count) for what in ("offsets", "node counts", "edge counts")]
    cursor.part = "the labels"
    return cursor.fields(), starts, cursor.size


def _graph_1(cursor: Cursor) -> SavedGraph:
    offsets, indices, edge_ids = _three_tensors(cursor)
    count, etype = max(len(offsets) - 1, 0), _VERSION_1_RELATION
    dst, src = _expanded(cursor, count, count, offsets, indices, edge_ids)
    return SavedGraph({etype[0]: count}, {etype: (src, dst)}, {etype[0]: cursor.fields(), etype: cursor.fields()})


def _graph_2(cursor: Cursor) -> SavedGraph:
    cursor.marked(layout.GRAPH, 0, "a graph")
    num_types, pairs = cursor.repeated("types", _type_graph)
    relations = [_relation(cursor, src == dst) for src, dst in pairs[: cursor.count("the relations", len(pairs))]]
    counts = cursor.numbers("the list of node counts", num_types).tolist()
    fields = [cursor.fields() for size in (num_types, len(pairs)) for _ in range(cursor.count("the fields", size))]
    ntypes, names = ([cursor.name() for _ in range(cursor.count("the names", n))] for n in (num_types, len(pairs)))

    edges: dict[EdgeType, Ends] = {}
    for (src, dst), name, (shape, ends) in zip(pairs, names, relations, strict=True):
        edges[etype := (ntypes[src], name, ntypes[dst])] = ends
        if shape != (wanted := (counts[src], counts[dst])):
            raise cursor.damaged(f"the matrix of {quote(etype)} is {shape}, but its node types count {wanted}")
    frames: list[Frame] = [*dict.fromkeys(ntypes), *edges]
    if len(frames) != len(fields):
        raise cursor.damaged(f"two node types or two relations have one name, in {quote(ntypes)} and {quote(names)}")
    check_count(max(counts), "the number of nodes in the DGL file")
    return SavedGraph(dict(zip(ntypes, counts, strict=True)), edges, dict(zip(frames, fields, strict=True)))


def _type_graph(cursor: Cursor) -> tuple[int, list[tuple[int, int]]]:
    """The number of node types, and the two of each relation."""
    cursor.marked(layout.TYPE_GRAPH, 0, "the graph of types")
    (rows, columns), (src, dst) = _matrix(cursor, "csr")
    if rows != columns or not len(src):
        raise cursor.damaged(f"the graph of types is {rows:,} by {columns:,}, with {len(src):,} relations")
    return rows, list(zip(src.tolist(), dst.tolist(), strict=True))


def _relation(cursor: Cursor, has_one_type: bool) -> tuple[tuple[int, int], Ends]:
    code, _ = cursor.marked(layout.RELATION, 2, "a relation")
    bits = 1 << (code - 1) if 1 <= code <= len(layout.FORMAT_BITS) else code - layout.AS_BITS
    if not 0 < bits <= _ALL_FORMATS:
        raise cursor.damaged(f"{code:#x} is not a set of the formats coo, csr and csc")
    first = None
    for format, bit in layout.FORMAT_BITS.items():
        if bits & bit:
            cursor.repeated(has_one_type, _type_graph)
            shape, ends = matrix = _matrix(cursor, format)
            if first and (shape != first[0] or not all(map(np.array_equal, ends, first[1]))):
                raise cursor.damaged(f"a relation's {format} has other edges than the format before it")
            first = first or matrix
    assert first
    return first


def _matrix(cursor: Cursor, format: str) -> tuple[tuple[int, int], Ends]:
    """How many sources and destinations there are, and those of each edge."""
    columns, rows = cursor.marked(layout.COO if format == "coo" else layout.CSR, 2, f"a {format} matrix")
    first, second, third = _three_tensors(cursor)
    cursor.take(2 if format == "coo" else 1, "a matrix's flags")
    if format != "coo":
        ends = _expanded(cursor, rows, columns, first, second, third)
        return ((rows, columns), ends) if format == "csr" else ((columns, rows), (ends[1], ends[0]))
    if len(first) != len(second):
        raise cursor.damaged(f"there are {len(first):,} sources, but {len(second):,} destinations")
    _check_ids(cursor, first, rows, "source")
    _check_ids(cursor, second, columns, "destination")
    return (rows, columns), (first, second)


def _three_tensors(cursor: Cursor) -> list[np.ndarray]:
    tensors = [cursor.tensor("a tensor of ids") for _ in range(3)]
    for x in tensors:
        if x.ndim != 1 or x.dtype.kind != "i" or x.itemsize < 4:
            raise cursor.damaged(f"ids are {x.dtype} of shape {x.shape}, and should be a list of int32 or int64")
    return tensors


def _check_ids(cursor: Cursor, ids: np.ndarray, count: int, what: str) -> None:
    # Seen as unsigned, a negative id is too large.
    unsigned = ids.view(np.uint32 if ids.itemsize == 4 else np.uint64)
    if len(ids) and int(unsigned[at := unsigned.argmax()]) >= min(count, 1 << (8 * ids.itemsize - 1)):
        raise cursor.damaged(f"the {what} {ids[at]:,} is out of range, since there are {count:,}")


def _expanded(
    cursor: Cursor, rows: int, columns: int, offsets: np.ndarray, indices: np.ndarray, edge_ids: np.ndarray
) -> Ends:
    """Each edge's row and column. With no `edge_ids`, the edges are numbered as they come."""
    count = len(indices)
    if len(offsets) != rows + 1:
        raise cursor.damaged(f"a matrix of {rows:,} rows has {len(offsets):,} offsets")
    if offsets[0] or offsets[-1] != count or (offsets[1:] < offsets[:-1]).any():
        raise cursor.damaged(f"a matrix's offsets do not rise from 0 to its {count:,} edges")
    _check_ids(cursor, indices, columns, "node")
    owners = np.arange(rows, dtype=indices.dtype).repeat(np.diff(offsets))
    if not len(edge_ids):
        return owners, indices
    _check_ids(cursor, edge_ids, count, "edge id")
    ends = np.full((2, count), -1, indices.dtype)
    if len(edge_ids) == count:
        ends[0, edge_ids], ends[1, edge_ids] = owners, indices
    if ends[0].min() < 0:
        raise cursor.damaged(f"a matrix's edge ids do not hold each of 0 to {count - 1:,} once")
    return ends[0], ends[1]
