"""GML and Pajek, which NetworkX parses, and the edge list that it writes."""

import ast
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.io.content import Budget, Text, parsing
from fanin.io.edge_tables import read_edge_table
from fanin.io.graph_file import GraphFile
from fanin.io.options import OF_EDGE_LISTS, OF_TABLES, Options
from fanin.io.property_graphs import attribute_table, build_graph
from fanin.optional import require
from fanin.protocol.commands import HOMOGENEOUS, MAX_COUNT

_ORDER = "edgeNumberInFile"


def read_gml(text: Text, options: Options) -> GraphFile:
    source, numbers = text.whole(), itertools.count()
    is_directed = re.search(r"\bdirected\s+1", source) is not None
    # As a directed multigraph with numbered edges, so that NetworkX keeps each edge as it was written.
    marked = re.sub(r"\bedge\s*\[", lambda found: f"{found[0]} {_ORDER} {next(numbers)} ", source)
    marked = re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> directed 1 multigraph 1 ", marked, count=1)
    with parsing("GML file"):
        graph = require("networkx", "reading GML").parse_gml(marked, label=None)
        edges = sorted(graph.edges(data=True), key=lambda edge: edge[2].pop(_ORDER))
    return _graph("GML", dict(graph.nodes(data=True)), edges, not is_directed, options)


def read_pajek(text: Text, options: Options) -> GraphFile:
    """Section by section, since NetworkX takes every line after the first `*Arcs` or `*Edges` for one kind."""
    networkx, edges, both_ways = require("networkx", "reading Pajek"), [], []
    nodes: dict[str, dict[str, str]] = {}
    for section in re.split(r"(?m)^\s*\*", re.sub(r"(?m)^\s*[%#].*", "", text.whole()))[1:]:
        heading, *lines = filter(None, map(str.strip, f"*{section}".split("\n")))
        kind = heading.split()[0].lower()
        with parsing(f"Pajek section {quote(heading)}"):
            if kind == "*vertices":
                count = int(heading.split()[1])
                Budget(options.max_bytes or MAX_COUNT).spend(64 * count)
                # One at a time, since vertices of one label would be merged.
                labels = [networkx.parse_pajek(["*vertices 1", f"{line} ''"]).nodes(data="id") for line in lines]
                nodes = {str(number): {} for number in range(1, count + 1)}
                nodes |= {number: {"label": label} for ((label, number),) in labels if label}
            elif kind in ("*arcs", "*edges"):
                for line in lines:
                    (edge,) = networkx.parse_pajek(["*vertices 0", "*arcs", line]).edges(data=True)
                    edges.append(edge)
                both_ways += [kind == "*edges"] * len(lines)
            elif kind != "*network":
                raise InvalidArgument(
                    f"Pajek's section {quote(heading)} is not read; save the file with *Arcs or *Edges"
                )
    if any("weight" in data for _, _, data in edges):
        edges = [(u, v, {"weight": 1.0} | data) for u, v, data in edges]
    return _graph("Pajek", nodes, edges, np.array(both_ways, bool), options)


def _graph(format: str, nodes: Mapping[Any, Any], edges: Sequence[Any], both_ways: Any, options: Options) -> GraphFile:
    """Labels are the keys, if each node has one of its own."""
    options.refuse(format, *OF_EDGE_LISTS, *OF_TABLES)
    if not nodes:
        raise InvalidArgument(f"the {format} file has no nodes")
    labels = {str(data["label"]) for data in nodes.values() if data.get("label", "") != ""}
    keys = {node: data.pop("label") for node, data in nodes.items()} if len(labels) == len(nodes) else {}
    ids = {"id": [keys.get(node, node) for node in nodes]}
    ends = {name: [keys.get(edge[at], edge[at]) for edge in edges] for at, name in enumerate(("source", "target"))}
    if keys and (strays := [end for edge in edges for end in edge[:2] if end not in keys]):
        raise InvalidArgument(f"an edge has the end {quote(strays[0])}, which is not among the nodes; add the node")
    node_table = replace(attribute_table(ids, list(nodes.values()), options), counting="node")
    edge_table = replace(attribute_table(ends, [edge[2] for edge in edges], options), counting="edge")
    return build_graph({HOMOGENEOUS[0]: node_table}, {HOMOGENEOUS: edge_table}, options.both_ways(both_ways), [format])


def read_edge_list(text: Text, options: Options) -> GraphFile:
    """Lines such as `0 1 {'weight': 4}`. Nothing in them is evaluated."""
    ends: dict[str, list[str]] = {"source": [], "target": []}
    items, lines = [], []
    for number, line in enumerate(text.whole().split("\n"), 1):
        if line.strip() and not line.lstrip().startswith(("#", "%")):
            ids, brace, rest = line.partition("{")
            pair = ids.split(options.delimiter or (ids[-1] if ids[-1:] in tuple("\t,;|") else None))
            with parsing(f"edge on line {number}"):
                for column, end in zip(ends.values(), filter(None, map(str.strip, pair)), strict=True):
                    column.append(end)
                items.append(_attributes(brace + rest) if brace and rest.strip() != "}" else {})
            lines.append(number)
    table = replace(attribute_table(ends, items, options), lines=np.array(lines), notes=["NetworkX's edge list"])
    return read_edge_table(table, options)


def _attributes(written: str) -> dict[str, str]:
    found: Any = ast.parse(written, mode="eval").body
    spelled = (re.sub(r"np\.\w+\((.*)\)|np\.(True|False)_", r"\1\2", ast.unparse(value)) for value in found.values)
    return {str(ast.literal_eval(key)): value for key, value in zip(found.keys, spelled, strict=True)}
