"""The options that several commands have, and the SDK's advice in their terms."""

import re
import shlex
from typing import Annotated

import typer

Columns = Annotated[str | None, typer.Option(metavar="NAMES", help="SRC,DST or HEAD,RELATION,TAIL, by name or from 0.")]
Device = Annotated[str, typer.Option(envvar="FANIN_DEVICE", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]

# A file's column may have such a name too, so only where a message opens or gives advice.
_ARGUMENT = re.compile(
    r"(^|\b(?:with|pass|check|correct|leave out) )'(columns|key|num_nodes|url|device|delimiter|ntypes)'"
)
_COLUMNS = re.compile(r"(columns|ntypes)=\('?([^',]+)'?, '?([^',]+)'?\)")
_PHRASES = {
    "undirected=True": "--undirected",
    "day_first=True": "--day-first",
    "day_first=False": "--month-first",
    "header=True": "--header",
    "header=False": "--no-header",
    "encoding='": "--encoding '",
    "add_nodes=True": "--add-nodes",
    ", or none to run embedded": "",
}


def with_flags(message: str) -> str:
    message = _ARGUMENT.sub(lambda found: f"{found[1]}--{found[2].replace('_', '-')}", message)
    message = _COLUMNS.sub(lambda found: f"--{found[1]} {shlex.quote(','.join(found.groups()[1:]))}", message)
    for phrase, here in _PHRASES.items():
        message = message.replace(phrase, here)
    return message
