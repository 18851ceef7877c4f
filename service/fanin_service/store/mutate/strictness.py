"""What a strict graph refuses in an append or an update: a field that is unknown or missing, and a NaN."""

import math
from typing import Any

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.protocol.commands import Frame
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.ingest import members
from fanin_service.store.mutate.changes import Change


def require_known(graph: StoredGraph, frame: Frame, name: str, given: Any) -> None:
    """Comes before the rows are converted, after which a gap among categories looks like unseen text."""
    if not graph.is_strict:
        return
    if (frame, name) not in graph.fields:
        known = [each for _, each in graph.outline.fields.get(frame, ())]
        raise _refusal(f"the {members(frame)} have no field {quote(name)}; they have {quote(known)}")
    if graph.fields[frame, name].categories is not None or isinstance(given, list):
        cells = arrays.to_numpy(given).ravel().tolist() if arrays.is_array(given) else given
        for row, cell in enumerate(cells if isinstance(cells, list) else ()):
            if cell is None or (isinstance(cell, float) and math.isnan(cell)):
                raise _refusal(f"the field {quote(name)} has a gap in row {row}")


def checked(graph: StoredGraph, change: Change) -> Change:
    if not graph.is_strict:
        return change
    for frame in change.added_rows:
        if missing := [key[1] for key in graph.outline.fields.get(frame, ()) if key not in change.rows]:
            advice = "; add a new node before its edges" if isinstance(frame, str) and change.added_edges else ""
            raise _refusal(f"the new {members(frame)} lack the field {quote(missing[0])}{advice}")
    for (_, name), rows in change.rows.items():
        if rows.data.is_floating_point() and not (is_finite := rows.data.isfinite()).all():
            place = tuple((~is_finite).nonzero()[0].tolist())
            number = "NaN" if rows.data[place].isnan() else "an infinity"
            raise _refusal(f"the field {quote(name)} has {number} in row {place[0]}")
    return change


def _refusal(problem: str) -> InvalidArgument:
    return InvalidArgument(f"the graph is strict, and {problem}")
