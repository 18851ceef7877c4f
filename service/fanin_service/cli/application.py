"""The commands and their examples. A command imports torch only if it needs it, so the others start at once."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from fanin.version import __version__
from fanin_service.cli import output
from fanin_service.cli.graphs import delete, graphs, load, partition, snapshot
from fanin_service.cli.options import Columns, Device, Json
from fanin_service.cli.programs import programs
from fanin_service.cli.serving import serve, worker

_WIDTHS, _DTYPES = [1, 16, 32, 64, 128, 256], ["float32"]


def _repeated(metavar: str, about: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=f"{about} Can be repeated.", **more)


def demo(
    edge_file: Annotated[
        Path | None,
        typer.Argument(metavar="[EDGE_FILE]", help="A file, as for `fanin load`. By default, a generated graph."),
    ] = None,
    columns: Columns = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Aggregate a graph through a service of its own.

    The result is checked against plain torch, and both are timed.
    """
    from fanin_service.cli.demonstration import demonstrate

    demonstrate(edge_file, columns, device, as_json)


def precompile(
    target: Annotated[
        list[str] | None, _repeated("NAME", "avx2, avx512, baseline or sm_XX. By default, the families cpu and cuda.")
    ] = None,
    only: Annotated[list[str] | None, _repeated("GROUP", "aggregation, edges, segments, products or layers.")] = None,
    width: Annotated[list[int], _repeated("N", "Features in a row.", min=1, max=4096)] = _WIDTHS,
    dtype: Annotated[list[str], _repeated("NAME", "float32, float16, bfloat16 or float64.")] = _DTYPES,
    jobs: Annotated[int | None, typer.Option(metavar="N", min=1, help="Compilers at once; else one per core.")] = None,
    as_json: Json = False,
) -> None:
    """Compile the common kernels ahead.

    They go to FANIN_KERNEL_CACHE, where a host with no compiler can load them. No GPU is needed.
    """
    from fanin_service.cli.precompile import fill_cache

    fill_cache(target or [], only or [], width, dtype, jobs, as_json)


def doctor(as_json: Json = False) -> None:
    """Report the devices and compilers, and test each.

    The status is 1 if any fails.
    """
    from fanin_service.cli.diagnosis import diagnose

    diagnose(as_json)


EXAMPLES: dict[Callable[..., None], list[str]] = {
    demo: ["fanin demo", "fanin demo payments.csv --columns payer,payee --device cpu"],
    serve: [
        "fanin serve",
        "FANIN_API_KEY=secret fanin serve --host 0.0.0.0 --data-dir data",
        "fanin serve --port 8001 --data-dir copy --follow http://127.0.0.1:8000",
    ],
    load: [
        "fanin load social edges.csv",
        "fanin load payments payments.parquet --columns payer,payee --replace",
        "fanin load social edges.csv --node-data users.csv --key user --add-nodes",
        "fanin load roads roads.txt.gz --undirected --url grpc://graphs:8815",
    ],
    graphs: ["fanin graphs", "fanin graphs --url http://graphs:8000 --json"],
    programs: ["fanin programs", "fanin programs shop risk --activate 3", "fanin programs shop risk --rollback"],
    delete: ["fanin delete social"],
    snapshot: ["fanin snapshot backup", "fanin snapshot backups/monday --url http://graphs:8000"],
    partition: [
        "fanin partition edges.csv --parts 4 --out parts",
        "fanin partition edges.csv --parts 8 --out parts --node-data users.csv",
    ],
    worker: ["fanin worker --coordinator 10.0.0.1:8816 --device cuda:1"],
    precompile: [
        "fanin precompile",
        "FANIN_KERNEL_CACHE=kernels fanin precompile --target cpu",
        "fanin precompile --target sm_89 --width 602 --dtype bfloat16",
    ],
    doctor: ["fanin doctor", "fanin doctor --json"],
}

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,  # plain help starts sooner, and can be searched and pasted
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Start with `fanin demo`. `fanin COMMAND --help` has each command's options and examples.",
)
for command, lines in EXAMPLES.items():
    app.command(epilog="\n".join(["\b", "Examples:", *(f"  {line}" for line in lines)]))(command)  # \b: unwrapped


def _show_version(asked: bool) -> None:
    if asked:
        output.say(f"fanin {__version__}")
        raise typer.Exit


@app.callback()
def _fanin(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Graph neural network aggregation on resident graphs."""
