"""GDF, from GUESS and Gephi: a table of nodes under `nodedef>`, then one of edges under `edgedef>`."""

import csv
import re

import numpy as np

from fanin.errors import InvalidArgument
from fanin.io.content import Text
from fanin.io.graph_file import GraphFile, listed
from fanin.io.options import OF_EDGE_LISTS, OF_TABLES, Options
from fanin.io.property_graphs import build_graph
from fanin.io.table import BOOLEAN, Table, matches, text_array
from fanin.protocol.commands import HOMOGENEOUS


def read_gdf(text: Text, options: Options) -> GraphFile:
    options.refuse("GDF", *OF_EDGE_LISTS, *OF_TABLES)
    sections = _sections(text.whole())
    if "edge" not in sections or len(sections["edge"][0][1]) < 2:
        raise InvalidArgument("the GDF file has no 'edgedef>' line that names a source and a destination")
    left_out: list[str] = []
    edges, nodes = _table(sections["edge"], 2, left_out), {}
    if len(sections.get("node", ())) > 1:
        nodes[HOMOGENEOUS[0]] = _table(sections["node"], 1, left_out)
    both_ways: np.ndarray | bool = True
    if "directed" in (names := [name.lower() for name in edges.names or ()])[2:]:
        column = names.index("directed", 2)
        edges.refuse(~matches(edges.columns[column], f"{BOOLEAN}|"), column, "not a direction; write true or false")
        both_ways = ~matches(edges.columns[column], "(?i:true)")
        edges = edges.select([at for at in range(len(names)) if at != column])
    both_ways = options.both_ways(both_ways)
    return build_graph(nodes, {HOMOGENEOUS: edges}, both_ways, ["GDF", listed("left out as text", left_out)])


def _sections(text: str) -> dict[str, list[tuple[int, list[str]]]]:
    """Each section's lines and their cells, with its header first."""
    # GUESS writes single quotes, and Gephi double ones.
    first_quote = re.search(r"""(?m)(?:^|,) *(['"])""", text)
    mark = first_quote[1] if first_quote else '"'
    reader = csv.reader(text.split("\n"), quotechar=mark, skipinitialspace=True, strict=True)
    sections: dict[str, list[tuple[int, list[str]]]] = {}
    rows: list[tuple[int, list[str]]] = []
    try:
        for cells in reader:
            if cells and (header := re.match(r"(?is)\s*(node|edge)def>(.*)", cells[0])):
                rows, cells[0] = sections.setdefault(header[1].lower(), []), header[2]
                if rows:
                    raise csv.Error("the section is repeated")
            elif not "".join(cells).strip():
                continue
            if rows and len(cells) != len(rows[0][1]):
                raise csv.Error(f"{len(cells)} columns, where line {rows[0][0]} has {len(rows[0][1])}")
            rows.append((reader.line_num, [cell.strip() for cell in cells]))
    except csv.Error as error:
        raise InvalidArgument(f"line {reader.line_num}: the GDF file is damaged ({error})") from None
    return sections


def _table(section: list[tuple[int, list[str]]], leading: int, left_out: list[str]) -> Table:
    (_, headings), *rows = section
    columns, names = [], []
    for at, heading in enumerate(headings):
        name = re.sub(r"(?is)\s+(varchar|boolean|double|float|(tiny|big)?int|integer)\b.*", "", heading)
        if at >= leading and "varchar" in heading.removeprefix(name).lower():
            left_out.append(name)
            continue
        default = re.search(r"(?i)\sdefault\s+(\S+)", heading)
        columns.append(text_array([cells[at] or (default[1] if default else "") for _, cells in rows]))
        names.append(name)
    return Table(columns, names, np.array([line for line, _ in rows], np.int64))
