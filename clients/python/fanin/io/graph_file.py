"""What every graph reader returns, and the steps that they share in making it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from fanin.errors import InvalidArgument, quote
from fanin.io.id_columns import Keys, describe_keys, number_keys
from fanin.io.ids import Nodes
from fanin.io.options import NodeCounts, Options
from fanin.io.table import to_numpy
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import BIPARTITE, HOMOGENEOUS, MAX_COUNT, Coding, CreateGraph, Edges, Frame, check_name

MAX_TYPES = 20_000
ENDS = "\0"
_MAX_NOTE_LENGTH = 400


@dataclass(frozen=True)
class GraphFile:
    """The graph of a file.

    Attributes:
        relations: Edges as "coo" positions, with their fields: the file's in its order, then any reverses.
        keys: The id of each position, by node type: sorted int64 or sorted strings. Empty if ids are positions.
        ndata: Fields by node type, then name.
        batch_sizes: For a file of many graphs, the rows that each has of every node type and relation.
        summary: One line on what was understood, and what was left out.
    """

    relations: dict[EdgeType, Edges]
    num_nodes: dict[str, int]
    keys: dict[str, Keys] = field(default_factory=dict)
    ndata: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    batch_sizes: dict[Frame, list[int]] = field(default_factory=dict)
    summary: str = ""
    codings: dict[tuple[Frame, str], Coding] = field(default_factory=dict)
    time: str | None = None

    def command(self, name: str | None, replace: bool) -> CreateGraph:
        parts = self.relations, self.num_nodes, self.keys, replace, self.ndata, self.batch_sizes
        return CreateGraph(name, *parts, codings=self.codings, time=self.time)

    def untyped(self) -> tuple[np.ndarray, np.ndarray, int]:
        """`(src, dst, num_nodes)` of all the relations together, with the node types end to end."""
        *starts, total = itertools.accumulate(self.num_nodes.values(), initial=0)
        start = dict(zip(self.num_nodes, starts, strict=True))
        src = np.concatenate([edges.arrays[0] + start[etype[0]] for etype, edges in self.relations.items()])
        dst = np.concatenate([edges.arrays[1] + start[etype[2]] for etype, edges in self.relations.items()])
        return src, dst, total


def summarise(notes: Iterable[str]) -> str:
    short = (note if len(note) <= _MAX_NOTE_LENGTH else f"{note[:_MAX_NOTE_LENGTH]} ..." for note in notes if note)
    return "; ".join(short)


def plain_graph(
    ends: Sequence[np.ndarray],
    fields: Mapping[str, np.ndarray],
    nodes: Nodes,
    options: Options,
    notes: Iterable[str],
    both_ways: np.ndarray | bool = False,
    groups: Mapping[tuple[str, ...], Any] | None = None,
    is_matrix: bool = False,
) -> GraphFile:
    """The graph of a format that names no node types. `groups` are the rows of each relation, if it names those.

    In the notes, `ENDS` stands for how the direction and the ids were read.
    """
    keys, both_ways = nodes if isinstance(nodes, list) else [], options.both_ways(both_ways)
    counts = [len(each) for each in nodes] if isinstance(nodes, list) else np.ravel(nodes).tolist()
    src_type, dst_type = options.ntypes or (BIPARTITE if len(counts) == 2 else HOMOGENEOUS)[::2]
    if src_type == dst_type and counts[0] != counts[-1]:
        raise InvalidArgument(f"'ntypes' has one type, but there are {counts[0]:,} and {counts[1]:,} nodes; pass two")
    if src_type != dst_type and (options.undirected if is_matrix else np.any(both_ways)):  # A matrix has its mirror.
        raise InvalidArgument("a bipartite graph cannot be 'undirected': its two sides number different nodes")
    if max(counts) > MAX_COUNT:
        raise InvalidArgument(f"the graph would have {max(counts):,} nodes, but the limit is {MAX_COUNT:,} (2^31 - 1)")
    flags = np.broadcast_to(both_ways, len(ends[0]))
    relations = {
        (src_type, name, dst_type): coo(ends[0][at], ends[1][at], {k: x[at] for k, x in fields.items()}, flags[at])
        for (name,), at in (groups or {(HOMOGENEOUS[1],): slice(None)}).items()
    }
    ids = "; ".join(
        [describe_direction(both_ways), *(dict.fromkeys(map(describe_keys, keys)) or ["ids are positions"])]
    )
    return GraphFile(
        relations,
        {src_type: counts[0], dst_type: counts[-1]},
        dict(zip((src_type, dst_type), keys, strict=False)),
        summary=summarise(note.replace(ENDS, ids) for note in notes),
    )


def matrix_counts(shape: tuple[int, int], given: NodeCounts | None) -> NodeCounts:
    """The nodes of a matrix. The caller may add some, or make a square one bipartite."""
    if given is None:
        return shape[0] if shape[0] == shape[1] else shape
    rows, columns = given if isinstance(given, tuple) else (given, given)
    if rows < shape[0] or columns < shape[1]:
        raise InvalidArgument(f"'num_nodes' is {given}, but the matrix is {shape[0]} x {shape[1]}; leave it out")
    return given


def coo(src: np.ndarray, dst: np.ndarray, fields: Mapping[str, np.ndarray], both_ways: np.ndarray | bool) -> Edges:
    """The edges, then the reverse of each that goes `both_ways` and is not a self-loop."""
    if np.any(both_ways):
        back = (src != dst) & both_ways
        src, dst = np.concatenate([src, dst[back]]), np.concatenate([dst, src[back]])
        fields = {name: np.concatenate([values, values[back]]) for name, values in fields.items()}
    return Edges("coo", (src, dst), dict(fields))


def describe_direction(both_ways: np.ndarray | bool) -> str:
    if not (count := np.sum(both_ways)):
        return "directed as stored"
    return "undirected: reverse edges added" if np.all(both_ways) else f"{count:,} undirected edges reversed"


def group_rows(columns: Sequence[pa.Array], what: str) -> dict[tuple[str, ...], np.ndarray]:
    """The rows that have each combination of names, in the file's order."""
    codes = np.zeros(len(columns[0]), np.int64)
    for names in columns:
        (ranks,), distinct = number_keys([names])
        codes = np.unique(codes * len(distinct) + ranks, return_inverse=True)[1] if codes.any() else ranks
    counts = np.bincount(codes)
    if len(counts) > MAX_TYPES:
        raise InvalidArgument(f"the file has {len(counts):,} {what}s, over the limit of {MAX_TYPES:,}; check 'columns'")
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts))[:-1]
    firsts = np.array([rows[0] for rows in groups], np.int64)
    labels = zip(*(map(str, to_numpy(names.take(firsts))) for names in columns), strict=True)
    found = dict(zip(labels, groups, strict=True))
    for names in found:
        for name in names:
            check_name(name, what)
    return dict(sorted(found.items(), key=lambda group: group[0]))


def listed(label: str, names: Iterable[str]) -> str:
    """A note that lists names, or nothing if there are none."""
    items = ", ".join(map(quote, names))
    return items and f"{label}: {items}"
