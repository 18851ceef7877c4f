"""Neo4j's CSV: the headers of `neo4j-admin import`, and the one table of `apoc.export.csv`."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from fanin.errors import InvalidArgument, quote
from fanin.io.content import Text, naming
from fanin.io.delimited import read_table
from fanin.io.graph_file import GraphFile, group_rows, listed
from fanin.io.id_columns import id_column, refuse_repeats
from fanin.io.options import OF_EDGE_LISTS, Options
from fanin.io.property_graphs import build_graph, constant
from fanin.io.table import Table, chain, matches, to_numpy
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import HOMOGENEOUS

_MARK = re.compile(
    r'(?m)(?:^|[,;\t|]) *+"?([\w. ]*:(?:START_)?ID(?:\([^)\n]*\))?(?:\{[^}\n]*\})?|_start)"? *(?=[,;\t|]|$)'
)
_HEADING = re.compile(r"(?s)(.*?)(?::(\w+)(\[\])?(?:\((.*)\))?(?:\{.*\})?)?")
_NUMERIC = ("", "int", "long", "short", "byte", "float", "double", "boolean")


def neo4j_mark(text: Text) -> str | None:
    """A name in the header that only Neo4j writes."""
    for found in _MARK.finditer(text.start):
        if found[1] != "_start" or ("_end" in text.start and "_type" in text.start):
            return found[1].strip()
    return None


def parse_heading(heading: str) -> tuple[str, str, bool, str]:
    """`name:type[](space)` as its name, its type in lower case, whether it is a list, and its id space."""
    found = _HEADING.fullmatch(heading)
    assert found is not None
    return found[1], (found[2] or "").lower(), bool(found[3]), found[4] or HOMOGENEOUS[0]


def with_properties(table: Table, leading: list[int]) -> tuple[Table, list[str]]:
    """The `leading` columns, then the properties that may be numbers under their bare names; and the others' names."""
    assert table.names is not None
    columns, names = [table.columns[at] for at in leading], [table.names[at] for at in leading]
    left_out = []
    for at, heading in enumerate(table.names):
        name, kind, is_list, _ = parse_heading(heading)
        if at in leading or kind == "type":
            continue
        if kind not in _NUMERIC:
            left_out.append(heading)
            continue
        cells = table.columns[at]
        columns.append(
            pc.replace_substring_regex(pc.replace_substring(cells, ";", ","), "^(.+)$", r"[\1]") if is_list else cells
        )
        names.append(name)
    # Neo4j's numbers have a decimal point whatever the delimiter.
    return replace(table, columns=columns, names=names, delimiter=""), left_out


def read_neo4j(texts: Mapping[str, Text], options: Options) -> GraphFile:
    """Read files by their names, or a single one named ''."""
    options.refuse("a Neo4j export", *OF_EDGE_LISTS)
    nodes: dict[str, list[Table]] = defaultdict(list)
    edges: dict[EdgeType, list[Table]] = defaultdict(list)
    left_out: list[str] = []
    for name, text in texts.items():
        with naming(name):
            mark = neo4j_mark(text)
            table = read_table(text, [mark or ""], options)
            if table.names is None or mark not in table.names:
                raise InvalidArgument(f"{quote(mark)} is not in the header; put Neo4j's header on line 1")
            left_out += (_add_apoc if mark == "_start" else _add_import)(table, name, nodes, edges)
    notes = [f"Neo4j CSV, {len(edges)} relations", listed("left out", dict.fromkeys(left_out))]
    return build_graph(
        {ntype: _stack(tables, 1) for ntype, tables in nodes.items()},
        {etype: _stack(tables, 2) for etype, tables in edges.items()},
        bool(options.undirected),
        notes,
    )


def _add_import(
    table: Table, file: str, nodes: dict[str, list[Table]], edges: dict[EdgeType, list[Table]]
) -> list[str]:
    headings = [parse_heading(name) for name in table.names or ()]
    kinds = [kind for _, kind, _, _ in headings]
    roles = ["start_id", "end_id"] if "start_id" in kinds else ["id"]
    for role in roles:
        if kinds.count(role) != 1:
            raise InvalidArgument(f"the header has :{role.upper()} {kinds.count(role)} times; it needs it once")
    leading = [kinds.index(role) for role in roles]
    spaces = [headings[at][3] for at in leading]
    kept, left_out = with_properties(table, leading)
    kept = replace(kept, files=np.full(len(table.lines), file, object) if file else None)
    if roles == ["id"]:
        nodes[spaces[0]].append(kept)
        return left_out
    names = id_column(table, kinds.index("type")) if "type" in kinds else constant(HOMOGENEOUS[1], len(table.lines))
    for (name,), rows in group_rows([names], "relation").items():
        edges[spaces[0], name, spaces[1]].append(kept.take(rows))
    return left_out


def _add_apoc(table: Table, file: str, nodes: dict[str, list[Table]], edges: dict[EdgeType, list[Table]]) -> list[str]:
    """A row is a node or an edge, and leaves the other kind's columns empty."""
    names = table.names or []
    if not {"_end", "_type"} <= set(names):
        raise InvalidArgument(f"the header {quote(names)} lacks _end or _type")
    table = replace(table, delimiter="", files=np.full(len(table.lines), file, object) if file else None)
    start, end, kind = (names.index(name) for name in ("_start", "_end", "_type"))
    properties = [at for at, name in enumerate(names) if name not in ("_id", "_labels", "_start", "_end", "_type")]
    is_node = matches(table.columns[start], "") & matches(table.columns[end], "") & ("_id" in names)
    node_rows, edge_rows = table.take(np.flatnonzero(is_node)), table.take(np.flatnonzero(~is_node))
    types = [constant(HOMOGENEOUS[0], len(edge_rows.lines))] * 2
    if is_node.any():
        key = names.index("_id")
        ids = id_column(node_rows, key)
        refuse_repeats(node_rows, key, ids)
        labels = constant(HOMOGENEOUS[0], len(ids))
        if "_labels" in names and len((written := node_rows.columns[names.index("_labels")]).unique()) > 1:
            labels = pc.if_else(matches(written, ":*"), labels, pc.utf8_ltrim(written, ":"))
        kept = node_rows.select([key, *properties])
        for (label,), rows in group_rows([labels], "node type").items():
            nodes[label].append(kept.take(rows))
        for side, column in enumerate((start, end)):
            found = pc.index_in(id_column(edge_rows, column), value_set=ids)
            edge_rows.refuse(to_numpy(found.is_null()), column, "which is not among the nodes; export them too")
            types[side] = labels.take(found)
    kept = edge_rows.select([start, end, *properties])
    for (src, name, dst), rows in group_rows([types[0], id_column(edge_rows, kind), types[1]], "relation").items():
        edges[src, name, dst].append(kept.take(rows))
    return []


def _stack(tables: list[Table], leading: int) -> Table:
    """Tables one below another. A property that one lacks is empty there."""
    if len(tables) == 1:
        return tables[0]
    properties = [dict(zip((each.names or [])[leading:], each.columns[leading:], strict=True)) for each in tables]
    names = list(dict.fromkeys(name for each in properties for name in each))
    parts = [
        [*table.columns[:leading], *(each.get(name, constant("", len(table.lines))) for name in names)]
        for table, each in zip(tables, properties, strict=True)
    ]
    return Table(
        [chain(pieces).combine_chunks() for pieces in zip(*parts, strict=True)],
        [*(tables[0].names or [])[:leading], *names],
        np.concatenate([table.lines for table in tables]),
        files=np.concatenate([table.files for table in tables if table.files is not None]),
    )
