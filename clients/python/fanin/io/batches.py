"""Folders of many graphs: the Open Graph Benchmark's `raw` folder, and a TU data set."""

import re
from dataclasses import replace

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.io.archives import Archive
from fanin.io.content import Text, naming
from fanin.io.delimited import read_rows
from fanin.io.fields import describe_all, require_numbers
from fanin.io.graph_file import ENDS, GraphFile, listed, plain_graph
from fanin.io.id_columns import integers_of, positions_of
from fanin.io.options import OF_EDGE_LISTS, OF_TABLES, Options
from fanin.io.table import Table, matches
from fanin.protocol.commands import HOMOGENEOUS, MAX_COUNT, Edges, Frame

_EXTENSION = r"\.(?:csv|txt)(?:\.(?:gz|bz2|xz|zst))?"
# What a data set's files begin with, told from those that count its graphs.
_MARK = rf"(?s)(?:(.*/|)num-(?:node|edge)-(?:list|dict)|(.*_)graph_indicator){_EXTENSION}"
_TU_FIELDS = {"labels": "label", "attributes": "feat"}


def is_batch(archive: Archive) -> bool:
    return any(re.fullmatch(_MARK, name) for name in archive.members)


class _Folder:
    """A data set's files by their stems, such as 'edge'."""

    def __init__(self, archive: Archive, encoding: str | None) -> None:
        marks = {found.groups() for name in archive.members if (found := re.fullmatch(_MARK, name))}
        if any("num-node-dict" in name for name in archive.members):
            raise InvalidArgument("this OGB data set has several node types; pass each relation's edge.csv on its own")
        if len(marks) > 1:
            raise InvalidArgument(f"there are data sets in {quote(sorted(a or b or '' for a, b in marks))}; pass one")
        ((folder, prefix),) = marks
        pattern = f"{re.escape(prefix or folder)}([^/]+?){_EXTENSION}"
        self.paths = {found[1]: name for name in archive.members if (found := re.fullmatch(pattern, name))}
        self.archive, self.encoding, self.is_tu = archive, encoding, prefix is not None
        self.unread = dict.fromkeys(archive.members)

    def table(self, stem: str, width: int | None, rows: int | None = None) -> Table:
        if stem not in self.paths:
            raise InvalidArgument(f"the data set has no {stem} file; copy the whole folder")
        content = self.archive.read(path := self.paths[stem])
        del self.unread[path]
        with naming(path):
            table = read_rows(Text(content, self.encoding), ",", width)
            if rows not in (None, len(table.lines)):
                raise InvalidArgument(f"there are {len(table.lines):,} rows, but the data set adds up to {rows:,}")
        return replace(table, files=np.broadcast_to(np.array(path, object), len(table.lines)))


def read_batch(archive: Archive, options: Options) -> GraphFile:
    options.refuse("a folder of graphs", *OF_EDGE_LISTS, *OF_TABLES)
    folder = _Folder(archive, options.encoding)
    node_counts, (src, dst), graph_of = _tu_edges(folder) if folder.is_tu else _ogb_edges(folder)
    totals = {"node": int(node_counts.sum()), "edge": len(src)}
    fields: dict[str, dict[str, np.ndarray]] = {"node": {}, "edge": {}}
    for stem in folder.paths:
        if (found := re.fullmatch(r"(node|edge)[-_](.+)", stem)) and totals[found[1]]:
            name = _TU_FIELDS.get(found[2], found[2]) if folder.is_tu else found[2]
            fields[found[1]][name] = _matrix(folder.table(stem, None, totals[found[1]]), flat=name != "feat")
    count = len(node_counts)
    notes = [f"{'TU data set' if folder.is_tu else 'OGB raw layout'}, {count:,} graph{'s' * (count > 1)}", ENDS]
    notes += [*(describe_all(of, f"{owner} fields") for owner, of in fields.items()), listed("left out", folder.unread)]
    graph = plain_graph((src, dst), fields["edge"], totals["node"], options, notes)
    graph = replace(graph, ndata={HOMOGENEOUS[0]: fields["node"]} if fields["node"] else {})
    if count < 2:
        return graph
    # A batch keeps each graph's edges together.
    graph_of = np.concatenate([graph_of, graph_of[src != dst]]) if options.undirected else graph_of
    order, edges = np.argsort(graph_of, kind="stable"), graph.relations[HOMOGENEOUS]
    edges = Edges("coo", (edges.arrays[0][order], edges.arrays[1][order]), {k: x[order] for k, x in edges.data.items()})
    sizes: dict[Frame, list[int]] = {HOMOGENEOUS[0]: node_counts.tolist()}
    sizes[HOMOGENEOUS] = np.bincount(graph_of, minlength=count).tolist()
    return replace(graph, relations={HOMOGENEOUS: edges}, batch_sizes=sizes)


def _ogb_edges(folder: _Folder) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Each graph's count of nodes, the edges' ends, and each edge's graph. OGB's ids start from 0 in each graph."""
    node_counts = _counts(folder.table("num-node-list", 1), 0, MAX_COUNT)
    edge_counts = _counts(folder.table("num-edge-list", 1, len(node_counts)), 0, MAX_COUNT)
    table = folder.table("edge", 2, int(edge_counts.sum()))
    graph_of = np.repeat(np.arange(len(edge_counts)), edge_counts)
    ends = [integers_of(table, column) for column in (0, 1)]
    for column, ids in enumerate(ends):
        problem = "outside its graph's count in num-node-list; ids start from 0 in each graph"
        table.refuse((ids < 0) | (ids >= node_counts[graph_of]), column, problem)
    return node_counts, [ids + (np.cumsum(node_counts) - node_counts)[graph_of] for ids in ends], graph_of


def _tu_edges(folder: _Folder) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """As `_ogb_edges`. A TU data set numbers all its nodes and graphs from 1."""
    indicator, table = folder.table("graph_indicator", 1), folder.table("A", 2)
    graphs = _counts(indicator, 1, len(indicator.lines)) - 1
    indicator.refuse(np.diff(graphs, prepend=0) < 0, 0, "below a later graph; list each graph's nodes together")
    src, dst = positions_of(table, (0, 1), len(graphs), first=1)
    table.refuse(graphs[src] != graphs[dst], 1, "in another graph than the edge's source; correct the edge")
    return np.bincount(graphs), [src, dst], graphs[src]


def _counts(table: Table, least: int, most: int) -> np.ndarray:
    if not len(counts := integers_of(table, 0)):
        raise InvalidArgument("the data set has no graphs; copy the whole folder")
    table.refuse((counts < least) | (counts > most), 0, f"not a number from {least} to {most:,}")
    return counts


def _matrix(table: Table, flat: bool) -> np.ndarray:
    """All the columns as one field. `flat`: a single column gets no second axis."""
    columns = [require_numbers(table, column) for column in range(len(table.columns))]
    if len({values.dtype for values in columns}) > 1:
        for column, cells in enumerate(table.columns):
            table.refuse(matches(cells, r"[+-]?[1-9]\d{15,}"), column, "which would lose digits beside floats")
    return columns[0] if flat and len(columns) == 1 else np.stack(columns, axis=1)
