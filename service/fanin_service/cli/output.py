"""Results go to standard output, and progress to standard error if that is a terminal. Names are only ever text."""

import contextlib
import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

Item = TypeVar("Item")

_UNWRAPPED = 10**6  # columns, so that a pipe gets a row on each line


def printable(text: str) -> str:
    """With whatever could steer a terminal, or reorder its line, written as an escape."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(line: str) -> None:
    print(printable(line), flush=True)


def note(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def show_json(document: Any) -> None:
    print(json.dumps(document), flush=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: Collection[str] = ()) -> None:
    """The columns named in `numbers` are set to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as captured:
        console.print(table)
    print(*map(str.rstrip, captured.get().splitlines()), sep="\n", flush=True)


@contextlib.contextmanager
def working(description: str) -> Iterator[None]:
    """A moving bar and a clock, for work whose length is not known."""
    from rich.progress import TimeElapsedColumn

    with _progress(TimeElapsedColumn()) as progress:
        progress.add_task(printable(description), total=None)
        yield


@contextlib.contextmanager
def counting(description: str, items: Iterable[Item], total: int) -> Iterator[Iterable[Item]]:
    """Gives the items, and fills a bar as they are taken."""
    from rich.progress import MofNCompleteColumn, TimeRemainingColumn

    with _progress(MofNCompleteColumn(), TimeRemainingColumn()) as progress:
        yield progress.track(items, total, description=description)


@contextlib.contextmanager
def moving(description: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to tell of the bytes so far, and of their total."""
    from rich.progress import DownloadColumn, TimeRemainingColumn

    with _progress(DownloadColumn(), TimeRemainingColumn()) as progress:
        task = progress.add_task(description, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


def _progress(*figures: "ProgressColumn") -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        *figures,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
