"""The Open Graph Benchmark's `raw` folder: one graph or many, with ids that are local to each."""

import posixpath
import re

import numpy as np

from fanin.commands import HOMOGENEOUS, MAX_COUNT, Edges, Frame
from fanin.errors import InvalidArgument, quote
from fanin.readers.archives import Archive
from fanin.readers.content import naming, to_utf8
from fanin.readers.delimited import read_rows
from fanin.readers.fields import describe, read_numbers
from fanin.readers.graph_file import GraphFile, coo, describe_direction, listed, plain_types, summarise
from fanin.readers.keys import integers_of
from fanin.readers.options import Options
from fanin.readers.table import Table, matches

_CSV = r"\.csv(\.(gz|bz2|xz|zst))?$"
_STRUCTURE = ("edge", "num-node-list", "num-edge-list")


def is_ogb(archive: Archive) -> bool:
    return any(re.search(f"(^|/)num-(node|edge)-(list|dict){_CSV}", name) for name in archive.members)


def read_ogb(archive: Archive, options: Options) -> GraphFile:
    options.refuse("OGB's layout", "columns", "num_nodes")
    files = _raw_files(archive)
    node_counts, edge_counts = (_counts(archive, files[stem]) for stem in ("num-node-list", "num-edge-list"))
    if len(node_counts) != len(edge_counts):
        raise InvalidArgument(
            f"num-node-list has {len(node_counts):,} graphs, but num-edge-list has {len(edge_counts):,}"
        )
    totals = {"node": int(node_counts.sum()), "edge": int(edge_counts.sum())}
    etype, counts = plain_types(totals["node"], options.undirected)

    table = _table(archive, files["edge"], totals["edge"], "edge")
    graph_of = np.repeat(np.arange(len(edge_counts)), edge_counts)
    with naming(files["edge"]):
        src, dst = _ends(table, node_counts, graph_of)

    fields: dict[str, dict[str, np.ndarray]] = {"node": {}, "edge": {}}
    used = {files[stem] for stem in _STRUCTURE}
    for stem, path in files.items():
        if found := re.fullmatch(r"(node|edge)[-_](.+)", stem):
            owner, name = found.groups()
            if totals[owner]:
                values = _table(archive, path, totals[owner], owner)
                with naming(path):
                    fields[owner][name] = _matrix(values, flat=name != "feat")
                used.add(path)

    edges = coo(src, dst, fields["edge"], options.undirected)
    if options.undirected:
        # A batch keeps each graph's edges together.
        graph_of = np.concatenate([graph_of, graph_of[src != dst]])
        order = np.argsort(graph_of, kind="stable")
        data = {name: values[order] for name, values in edges.data.items()}
        edges = Edges("coo", (edges.arrays[0][order], edges.arrays[1][order]), data)
    sizes: dict[Frame, list[int]] = {}
    if len(node_counts) > 1:
        sizes = {etype[0]: node_counts.tolist(), etype: np.bincount(graph_of, minlength=len(node_counts)).tolist()}
    notes = [
        f"OGB raw layout, {len(node_counts):,} graph{'s' if sizes else ''}",
        describe_direction(options.undirected),
        "ids are positions",
        *(f"{owner} fields: {', '.join(map(describe, of, of.values()))}" for owner, of in fields.items() if of),
        listed("left out", (name for name in archive.members if name not in used)),
    ]
    ndata = {HOMOGENEOUS[0]: fields["node"]} if fields["node"] else {}
    return GraphFile({etype: edges}, counts, {}, ndata, sizes, summarise(notes))


def _raw_files(archive: Archive) -> dict[str, str]:
    """The CSV files beside the edges, by their names with no extension."""
    if any("num-node-dict" in name for name in archive.members):
        raise InvalidArgument("this OGB data set has several node types; pass each relation's edge.csv on its own")
    folders = {posixpath.dirname(name) for name in archive.members if re.search(f"(^|/)num-....-list{_CSV}", name)}
    if len(folders) != 1:
        raise InvalidArgument(f"there are OGB data sets in {quote(sorted(folders))}; pass one")
    beside = (name for name in archive.members if posixpath.dirname(name) in folders and re.search(_CSV, name))
    files = {re.sub(_CSV, "", posixpath.basename(name)): name for name in beside}
    for stem in _STRUCTURE:
        if stem not in files:
            raise InvalidArgument(f"the OGB folder has no {stem}.csv.gz; copy the whole of 'raw'")
    return files


def _table(archive: Archive, path: str, rows: int | None = None, owner: str = "") -> Table:
    content = archive.read(path)
    with naming(path):
        table = read_rows(to_utf8(content), ",")
        if rows is not None and len(table.lines) != rows:
            raise InvalidArgument(f"there are {len(table.lines):,} rows, but num-{owner}-list adds up to {rows:,}")
    return table


def _counts(archive: Archive, path: str) -> np.ndarray:
    table = _table(archive, path)
    with naming(path):
        if len(table.columns) != 1:
            raise InvalidArgument(f"there are {len(table.columns)} columns; put one count on each line")
        counts = integers_of(table, 0)
        table.refuse((counts < 0) | (counts > MAX_COUNT), 0, f"not a count from 0 to {MAX_COUNT:,}")
    return counts


def _ends(table: Table, node_counts: np.ndarray, graph_of: np.ndarray) -> list[np.ndarray]:
    if not len(table.lines):
        return [np.zeros(0, np.int64)] * 2
    if len(table.columns) != 2:
        raise InvalidArgument(f"line {table.lines[0]} has {len(table.columns)} columns; an edge has 2")
    ends = [integers_of(table, column) for column in (0, 1)]
    for column, ids in enumerate(ends):
        problem = "outside its graph's count in num-node-list; ids start from 0 in each graph"
        table.refuse((ids < 0) | (ids >= node_counts[graph_of]), column, problem)
    offsets = (np.cumsum(node_counts) - node_counts)[graph_of]
    return [ids + offsets for ids in ends]


def _matrix(table: Table, flat: bool) -> np.ndarray:
    """All the columns as one field. `flat`: a single column gets no second axis."""
    columns = []
    for column in range(len(table.columns)):
        if (values := read_numbers(table, column)) is None:
            raise table.error(0, column, "in a column that is mostly not numbers; write numbers as 1234.5")
        columns.append(values)
    if len({values.dtype for values in columns}) > 1:
        for column, cells in enumerate(table.columns):
            table.refuse(matches(cells, r"[+-]?[1-9]\d{15,}"), column, "which would lose digits beside floats")
    return columns[0] if flat and len(columns) == 1 else np.stack(columns, axis=1)
