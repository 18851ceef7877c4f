"""The `fanin` command. Commands import torch only if they need it, so the others start at once."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

import fanin
from fanin import commands, uploads
from fanin.partitions import directory
from fanin_service.cli.serving import Device, serve, worker

app = typer.Typer(
    help="Graph neural network aggregation on resident graphs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Url = Annotated[str, typer.Option(envvar="FANIN_URL", help="The service. Its key is read from FANIN_API_KEY.")]
NumNodes = Annotated[int | None, typer.Option(help="Read ids as positions, not as keys.")]
Undirected = Annotated[bool | None, typer.Option("--undirected/--directed", help="Add each edge's reverse.")]
Columns = Annotated[str | None, typer.Option(help="SOURCE,DESTINATION or HEAD,RELATION,TAIL, by name or from 0.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DEFAULT_URL = "http://127.0.0.1:8000"


app.command()(serve)
app.command()(worker)


@app.command()
def demo(
    edge_file: Annotated[Path | None, typer.Argument(help="By default, a generated graph.")] = None,
    device: Device = "auto",
) -> None:
    """Start a service, aggregate a graph through it, and check the result against plain torch."""
    from fanin_service.cli.demonstration import demonstrate

    demonstrate(edge_file, device)


@app.command()
def load(
    name: str,
    file: Path,
    url: Url = DEFAULT_URL,
    num_nodes: NumNodes = None,
    undirected: Undirected = None,
    columns: Columns = None,
    replace: Annotated[bool, typer.Option("--replace", help="Take the name from an existing graph.")] = False,
) -> None:
    """Upload a graph from a file or a folder, and say how it was read. A partition goes to the workers."""
    chosen = uploads.parse_columns(columns) if columns else None
    with fanin.connect(url) as client:
        if os.path.isfile(file / directory.SUMMARY):
            if (num_nodes, undirected, columns) != (None, None, None):
                raise fanin.InvalidArgument("a partition is loaded as it is; give those options to `fanin partition`")
            graph = client.load_partitions(file, name=name, replace=replace)
            graph.summary = f"{graph.info()['parts']} parts, on the workers"
        else:
            graph = client.load_graph(
                file, name=name, num_nodes=num_nodes, undirected=undirected, columns=chosen, replace=replace
            )
        print(f"{name}: {graph.num_nodes():,} nodes, {graph.num_edges():,} edges\n{graph.summary}")


@app.command()
def partition(
    file: Annotated[Path, typer.Argument(help="A graph, in any format that `fanin load` reads.")],
    parts: Annotated[int, typer.Option(help="How many; usually one for each worker.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    method: Annotated[str, typer.Option(help="ne splits fewer nodes; libra is quicker.")] = "ne",
    seed: Annotated[int, typer.Option(help="The same seed gives the same parts.")] = 0,
    weights: Annotated[str | None, typer.Option(help="An edge field to balance, in place of the edges' count.")] = None,
    node_data: Annotated[
        list[Path] | None, typer.Option(help="A table of features, labels or masks to share out. Can be repeated.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="The column that names the nodes in those tables.")] = None,
    num_nodes: NumNodes = None,
    undirected: Undirected = None,
    columns: Columns = None,
    as_json: Json = False,
) -> None:
    """Cut a graph into parts, with no service, and write them to a folder that `fanin load` takes."""
    directory.check_free(out)
    chosen = uploads.parse_columns(columns) if columns else None
    with fanin.connect(device="cpu") as client:
        graph = client.load_graph(file, num_nodes=num_nodes, undirected=undirected, columns=chosen)
        for table in node_data or ():
            graph.load_node_data(table, key)
        cut = graph.partition(parts, method, seed=seed, weights=None if weights is None else graph.edata[weights])
        cut.save(out)
    summary = json.loads((out / directory.SUMMARY).read_text())
    if as_json:
        print(json.dumps(summary))
        return
    sizes = Table("part", "nodes", "edges", box=None)
    for part in range(parts):
        counts = (sum(each["per_part"][part] for each in summary[kind]) for kind in ("node_types", "relations"))
        sizes.add_row(str(part), *(f"{count:,}" for count in counts))
    Console().print(sizes)
    print(f"replication factor {cut.replication_factor:.3f}, imbalance {cut.imbalance:.3f}; written to {out}")


@app.command()
def graphs(url: Url = DEFAULT_URL, as_json: Json = False) -> None:
    """List the stored graphs."""
    with fanin.connect(url) as client:
        listing = client.send(commands.ListGraphs())
    if as_json:
        print(json.dumps(listing))
        return
    table = Table("name", "nodes", "edges", "size", "device", "fields", box=None)
    for column in table.columns:
        column.overflow = "fold"
    for graph in listing["graphs"]:
        counts = f"{graph['num_nodes']:,}", f"{graph['num_edges']:,}", decimal(graph["bytes"])
        table.add_row(graph["name"], *counts, graph["device"], ", ".join(field["name"] for field in graph["fields"]))
    Console(markup=False, emoji=False, width=None if sys.stdout.isatty() else 10_000).print(table)
    for graph in listing.get("damaged", ()):
        print(f"damaged: {graph['name'] or 'a graph'}: {graph['problem']}", file=sys.stderr)


@app.command()
def precompile(
    target: Annotated[
        list[str] | None, typer.Option(help="avx2, avx512, baseline or sm_XX. By default, the families cpu and cuda.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(help="aggregation, edges, segments, products or layers.")] = None,
    width: Annotated[list[int], typer.Option(min=1, max=4096, help="Features in a row.")] = [1, 16, 32, 64, 128, 256],  # noqa: B006
    dtype: Annotated[list[str], typer.Option(help="float32, float16, bfloat16 or float64.")] = ["float32"],  # noqa: B006
    jobs: Annotated[int | None, typer.Option(min=1, help="Compilers at once. By default, one per core.")] = None,
) -> None:
    """Fill the kernel cache with the common kernels. No GPU is needed. All options but --jobs can be repeated."""
    from fanin_service.cli.precompile import fill_cache

    fill_cache(target or [], only or [], width, dtype, jobs)


@app.command()
def doctor() -> None:
    """Report the devices and compilers, and test each device."""
    from fanin_service.cli.diagnosis import diagnose

    raise typer.Exit(0 if diagnose() else 1)


def main() -> None:
    try:
        app(prog_name="fanin")
    except fanin.FaninError as error:
        sys.exit(f"fanin: {error}")
