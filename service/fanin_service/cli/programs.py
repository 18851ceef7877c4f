"""`fanin programs`."""

from typing import Annotated

import typer
from rich.filesize import decimal

import fanin
from fanin.protocol import commands
from fanin.protocol.commands import Document, GraphRef
from fanin_service.cli import output
from fanin_service.cli.graphs import DEFAULT_URL, Url, connect
from fanin_service.cli.options import Json


def programs(
    graph: Annotated[str | None, typer.Argument(metavar="[GRAPH]", help="By default, every graph.")] = None,
    name: Annotated[str | None, typer.Argument(metavar="[PROGRAM]", help="By default, every program.")] = None,
    activate: Annotated[int | None, typer.Option(metavar="N", min=1, help="Serve this version.")] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Serve the version that was active before.")] = False,
    url: Url = DEFAULT_URL,
    as_json: Json = False,
) -> None:
    """List, activate or roll back deployed programs."""
    if activate and rollback:
        raise fanin.InvalidArgument("pass --activate or --rollback, and not both")
    if (activate or rollback) and name is None:
        raise fanin.InvalidArgument("name the graph and the program, as in `fanin programs shop risk --rollback`")
    with connect(url) as client:
        if graph is not None and name is not None:
            if activate:
                client.graph(graph).activate(name, activate)
            elif rollback:
                client.graph(graph).rollback(name)
            listed: list[Document] = [each | {"graph": graph} for each in client.graph(graph).versions(name)]
        else:
            graphs = client.send(commands.ListGraphs())["graphs"] if graph is None else [client.graph(graph).info()]
            listed = [each for described in graphs for each in _versions(client, described)]
    if as_json:
        output.show_json({"versions": listed})
        return
    rows = [[x["graph"], x["name"], str(x["version"]), "active" * x["active"], decimal(x["bytes"])] for x in listed]
    output.show_table(["graph", "program", "version", "state", "size"], rows, ["version", "size"])
    if not rows:
        output.note("No programs yet. Deploy one with g.deploy(name, value).")


def _versions(client: fanin.Client, graph: Document) -> list[Document]:
    names = sorted({each["name"] for each in (*graph["programs"], *graph.get("idle_programs", ()))})
    replies = (client.send(commands.ListVersions(GraphRef(graph["name"]), name)) for name in names)
    return [each | {"graph": graph["name"]} for reply in replies for each in reply["versions"]]
