"""DGL's calls about sparse formats. An engine builds whichever an operator needs, so they never restrict one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin.errors import InvalidArgument, quote, require_choice
from fanin.graphs import selections
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import FieldReader
from fanin.transforms.copies import another_handle

_FORMATS = ("coo", "csr", "csc")


def formats(g: GraphCore, formats: str | Sequence[str] | None = None) -> Any:
    """The sparse formats that have been asked of this handle, or another handle that lists only some.

    This keeps DGL's record, for programs that read it. Every call works whatever the formats are, and
    `info()["bytes"]` says what the engine really holds.

    Args:
        formats: `coo`, `csr` or `csc`, or a list of them.

    Returns:
        A handle on the same graph. With no `formats`, a dict with the lists `created` and `not created`.

    Examples:
        >>> g = fanin.graph(([0], [1]))
        >>> g.formats()
        {'created': ['coo'], 'not created': ['csr', 'csc']}
        >>> g.formats("csc").formats()
        {'created': ['csc'], 'not created': []}
    """
    if formats is None:
        created = [name for name, is_made in g._formats.items() if is_made]
        return {"created": created, "not created": [name for name in g._formats if name not in created]}
    wanted = [formats] if isinstance(formats, str) else formats
    if not isinstance(wanted, list | tuple) or not wanted:
        raise InvalidArgument(f"formats: 'formats' is {quote(formats)}; pass one or more of {', '.join(_FORMATS)}")
    for name in wanted:
        require_choice("formats: a format", name, _FORMATS)
    kept = {name: g._formats.get(name, False) for name in _FORMATS if name in wanted}
    twin = another_handle(g)
    twin._formats = kept if any(kept.values()) else kept | {next(iter(kept)): True}
    return twin


def create_formats_(g: GraphCore) -> None:
    """Have the engine group the edges now, for each of `formats()`, so that forked workers do not each do so.

    Examples:
        >>> g = fanin.graph(([0], [1]))
        >>> g.create_formats_()
        >>> g.formats()
        {'created': ['coo', 'csr', 'csc'], 'not created': []}
    """
    reader = FieldReader(g)
    for side in (side for name, side in (("csr", "src"), ("csc", "dst")) if name in g._formats):
        for etype in g.types.relations:  # a search needs the edges grouped, even if it is for no nodes
            selections.find(reader, etype, "create_formats_", **{side: np.empty(0, np.int64)})
    g._formats = dict.fromkeys(g._formats, True)
