"""A progress bar for a long load, on a terminal."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

_SHOWN_FROM = 2**23  # bytes


@contextlib.contextmanager
def bar(path: object) -> Iterator[Callable[[int, int], None] | None]:
    """Gives what a reader reports to. It pulses once the file is read, until the block ends."""
    try:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
    except ImportError:  # the SDK alone does not need it
        yield None
        return
    if not (sys.stderr and sys.stderr.isatty() and isinstance(path, str | os.PathLike)):
        yield None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    shown, name = Progress(*columns, console=Console(stderr=True), transient=True), os.path.basename(path)
    reading = shown.add_task(f"Reading {name}")
    loading = shown.add_task(f"Loading {name}", total=None, visible=False)

    def report(done: int, total: int) -> None:
        if total >= _SHOWN_FROM:
            shown.update(reading, completed=done, total=total, visible=done < total)
            shown.update(loading, visible=done >= total)
            shown.start()

    try:
        yield report
    finally:
        shown.stop()
