"""The commands for whole graphs: `load`, `graphs`, `delete`, `snapshot` and `partition`."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.filesize import decimal

import fanin
from fanin.graphs.partitions import directory
from fanin.protocol import commands, uploads
from fanin_service.cli import output
from fanin_service.cli.options import Columns, Json, with_flags

if TYPE_CHECKING:
    from fanin.io.nodes import NodeTable

DEFAULT_URL = "http://127.0.0.1:8000"

Url = Annotated[
    str,
    typer.Option(
        "--url", envvar="FANIN_URL", metavar="URL", help="The service, by http(s) or grpc. Its key is FANIN_API_KEY."
    ),
]
NumNodes = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="Read ids as positions below this, not as keys.")
]
Undirected = Annotated[
    bool | None,
    typer.Option("--undirected/--directed", help="Whether to add each edge's reverse. By default, as the format says."),
]
NodeData = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A table of node features, labels or masks. Can be repeated.")
]
Key = Annotated[str | None, typer.Option(metavar="COLUMN", help="Names the nodes in those tables; by name or from 0.")]
AddNodes = Annotated[bool, typer.Option("--add-nodes", help="Add those tables' nodes that have no edges.")]
Ntypes = Annotated[str | None, typer.Option(metavar="SRC,DST", help="The two ends' node types, such as user,movie.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Of the text files. By default, UTF-8.")]
Delimiter = Annotated[str | None, typer.Option(metavar="TEXT", help="Between the edge table's columns, such as tab.")]
Categories = Annotated[
    str | None, typer.Option(metavar="NAMES", help="The edge table's text columns to keep, as codes.")
]
DayFirst = Annotated[
    bool | None, typer.Option("--day-first/--month-first", help="How to read a date such as 03/04/2024.")
]
Header = Annotated[
    bool | None, typer.Option("--header/--no-header", help="Whether the edge table's first row names its columns.")
]


def load(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What to store the graph as.")],
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="An edge list, CSV, Parquet, Matrix Market, GraphML, DGL and more.")
    ],
    url: Url = DEFAULT_URL,
    num_nodes: NumNodes = None,
    undirected: Undirected = None,
    columns: Columns = None,
    node_data: NodeData = None,
    key: Key = None,
    add_nodes: AddNodes = False,
    replace: Annotated[bool, typer.Option("--replace", help="Take the name from an existing graph.")] = False,
    as_json: Json = False,
    ntypes: Ntypes = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    header: Header = None,
    categories: Categories = None,
    day_first: DayFirst = None,
    time: Annotated[str | None, typer.Option(metavar="FIELD", help="The field that holds the graph's times.")] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse appends with unknown, missing or NaN fields.")
    ] = False,
) -> None:
    """Upload a graph from a file or a folder.

    It says how the file was read. A folder from `fanin partition` goes to the service's workers.
    """
    if os.path.isfile(name) and not os.path.exists(file):
        raise fanin.NotFound(f"there is no file {str(file)!r}; the graph's name comes first, and then the file")
    reading = _reading(num_nodes, undirected, columns, ntypes, encoding, delimiter, header)
    reading |= {"categories": categories.split(",") if categories else None, "day_first": day_first}
    with connect(url) as client:
        if name in client.graphs() and not replace:  # before a long read
            raise fanin.Conflict(f"a graph named {name!r} exists; choose another name, or pass --replace")
        tables = _read_tables(node_data, key, add_nodes, encoding, day_first)  # before anything is replaced
        if os.path.isfile(file / directory.SUMMARY):
            if tables or any(option is not None for option in reading.values()):
                raise fanin.InvalidArgument("a partition is loaded as it is; give those options to `fanin partition`")
            with output.working("Sending the parts"):
                graph = client.load_partitions(file, name=name, replace=replace)
            graph.summary = f"{graph.info()['parts']} parts, on the workers"
        else:
            graph = client.load_graph(file, name=name, replace=replace, **reading)
        summary = with_flags(graph.summary or "")
        try:
            joined = _join_tables(graph, tables, add_nodes)
            if time is not None:
                graph.set_time(time)
            if strict:
                graph.set_strict()
        except fanin.FaninError as error:
            raise type(error)(f"{error}; the edges are stored, so run it again with --replace") from None
        described = graph.info()
    if as_json:
        output.show_json(described | {"summary": summary, "node_data": joined})
        return
    output.say(f"{name}: {described['num_nodes']:,} nodes, {described['num_edges']:,} edges")
    output.say(summary)
    for path, line in joined.items():
        output.say(f"{path}: {line}")


def graphs(url: Url = DEFAULT_URL, as_json: Json = False) -> None:
    """List the graphs that a service holds."""
    with connect(url) as client:
        listing = client.send(commands.ListGraphs())
    if as_json:
        output.show_json(listing)
        return
    rows = []
    for graph in listing["graphs"]:
        counts = f"{graph['num_nodes']:,}", f"{graph['num_edges']:,}", decimal(graph["bytes"])
        rows.append([graph["name"], *counts, graph["device"], ", ".join(field["name"] for field in graph["fields"])])
    output.show_table(["name", "nodes", "edges", "size", "device", "fields"], rows, ["nodes", "edges", "size"])
    if not rows:
        output.note("No graphs yet. Upload one with `fanin load NAME FILE`.")
    for graph in listing.get("damaged", ()):
        output.note(f"damaged: {graph['name'] or 'a graph'}: {graph['problem']}")


def delete(name: Annotated[str, typer.Argument(metavar="NAME", help="The graph.")], url: Url = DEFAULT_URL) -> None:
    """Delete a graph, with its fields and programs."""
    commands.check_name(name, "graph")
    with connect(url) as client:
        client.send(commands.DeleteGraph(commands.GraphRef(name)))
    output.say(f"deleted {name}")


def snapshot(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """Copy a running service's graphs.

    The copy is of one moment, whatever is being written, and `fanin serve --data-dir DIR` opens it.
    """
    with connect(url) as client, output.moving("Copying") as progress:
        from fanin_service.replication import download  # which imports torch

        found = download.as_data_directory(client, folder, progress)
    if as_json:
        output.show_json(found)
        return
    count = len(found["graphs"])
    output.say(f"{count:,} graph{'s' * (count != 1)}, {decimal(found['bytes'])}, checked and written to {folder}")


def partition(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A graph, in any format that `fanin load` reads.")],
    parts: Annotated[int, typer.Option(metavar="N", min=1, help="How many; usually one for each worker.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    method: Annotated[str, typer.Option(metavar="ne|libra", help="ne splits fewer nodes; libra is quicker.")] = "ne",
    seed: Annotated[int, typer.Option(help="The same seed gives the same parts.")] = 0,
    weights: Annotated[str | None, typer.Option(help="An edge field to balance, in place of the edges' count.")] = None,
    node_data: NodeData = None,
    key: Key = None,
    add_nodes: AddNodes = False,
    num_nodes: NumNodes = None,
    undirected: Undirected = None,
    columns: Columns = None,
    as_json: Json = False,
    ntypes: Ntypes = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    header: Header = None,
    day_first: DayFirst = None,
) -> None:
    """Cut a graph into parts for workers, with no service.

    The parts are written to a folder that `fanin load` takes.
    """
    directory.check_free(out)
    reading = _reading(num_nodes, undirected, columns, ntypes, encoding, delimiter, header)
    reading["day_first"] = day_first
    tables = _read_tables(node_data, key, add_nodes, encoding, day_first)
    with fanin.connect(device="cpu") as client:
        graph = client.load_graph(file, **reading)
        _join_tables(graph, tables, add_nodes)
        with output.working(f"Cutting {graph.num_edges():,} edges"):
            cut = graph.partition(parts, method, seed=seed, weights=None if weights is None else graph.edata[weights])
        with output.working("Writing the parts"):
            cut.save(out)
    summary = json.loads((out / directory.SUMMARY).read_text())
    if as_json:
        output.show_json(summary)
        return
    headings, rows = ["part", "nodes", "edges"], []
    for part in range(parts):
        counts = (sum(each["per_part"][part] for each in summary[kind]) for kind in ("node_types", "relations"))
        rows.append([str(part), *(f"{count:,}" for count in counts)])
    output.show_table(headings, rows, numbers=headings)
    output.say(f"replication factor {cut.replication_factor:.3f}, imbalance {cut.imbalance:.3f}; written to {out}")


def _reading(
    num_nodes: int | None,
    undirected: bool | None,
    columns: str | None,
    ntypes: str | None,
    encoding: str | None,
    delimiter: str | None,
    header: bool | None,
) -> dict[str, Any]:
    lists = {"columns": uploads.parse_columns(columns) if columns else None, "ntypes": ntypes and ntypes.split(",")}
    text = {"encoding": encoding, "delimiter": delimiter, "header": header}
    return {"num_nodes": num_nodes, "undirected": undirected, **lists, **text}


def _read_tables(
    paths: list[Path] | None, key: str | None, add_nodes: bool, encoding: str | None, day_first: bool | None
) -> "dict[Path, NodeTable]":
    if not paths:
        if key is not None or add_nodes:
            raise fanin.InvalidArgument("--key and --add-nodes are about a table of nodes; name one with --node-data")
        return {}
    from fanin.graphs import node_tables  # pyarrow is slow to import
    from fanin.io.meanings import Meanings

    tables, column = {}, int(key) if key and key.isdecimal() else key
    for path in paths:
        try:
            tables[path] = node_tables.read(path, column, encoding=encoding, meanings=Meanings(day_first=day_first))
        except fanin.InvalidArgument as error:
            raise fanin.InvalidArgument(f"{path}: {with_flags(str(error))}") from None
    return tables


def _join_tables(graph: fanin.Graph, tables: "dict[Path, NodeTable]", add_nodes: bool) -> dict[str, str | None]:
    """Each one's summary."""
    from fanin.graphs import node_tables

    for table in tables.values() if add_nodes else ():  # all first, so that each summary counts every node
        if len(absent := node_tables.absent_keys(graph, graph.types.node(None), table)):
            graph.add_nodes(absent)
    summaries = {}
    for path, table in tables.items():
        node_tables.join(graph, graph.types.node(None), table, path)
        summaries[str(path)] = graph.summary
    return summaries


@contextlib.contextmanager
def connect(url: str) -> Iterator[fanin.Client]:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # or it logs a failure beside our line
    with fanin.connect(url) as client:
        try:
            client.info()
        except fanin.Unavailable as error:
            advice = (
                "start a service with `fanin serve`, or name yours with --url (http:// for REST, grpc:// for Flight)"
            )
            raise fanin.Unavailable(f"{error}; {advice}") from None
        yield client
