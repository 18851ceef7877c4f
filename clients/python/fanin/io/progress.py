"""A progress bar for a long load, on a terminal."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

_SHOWN_FROM = 2**23  # bytes


@contextlib.contextmanager
def bar(path: object) -> Iterator[Callable[[int, int], None] | None]:
    """Gives what a reader reports to. The bar stays, full, until the block ends."""
    if not (sys.stderr and sys.stderr.isatty() and isinstance(path, str | os.PathLike)):
        yield None
        return
    from tqdm import tqdm

    name, shown = os.path.basename(path), None

    def report(done: int, total: int) -> None:
        nonlocal shown
        if total >= _SHOWN_FROM:
            if shown is None:
                shown = tqdm(desc=f"Reading {name}", total=total, unit="B", unit_scale=True, leave=False)
            shown.total = total
            shown.update(done - shown.n)
            if done >= total:
                shown.set_description_str(f"Loading {name}")

    try:
        yield report
    finally:
        if shown is not None:
            shown.close()
