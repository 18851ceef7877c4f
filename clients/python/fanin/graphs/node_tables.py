"""Joining a table of node features to a graph."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin.errors import InvalidArgument, NotFound, quote
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import Fields, set_codings
from fanin.io import progress
from fanin.io.nodes import NodeTable, read_node_data
from fanin.protocol.uploads import is_table


def read(path: Any, key: str | int | None, columns: Sequence[str | int] | None = None, **text: Any) -> NodeTable:
    if is_table(path):
        return read_node_data(path, key=key, columns=columns, **text)
    with progress.bar(path) as report:
        return read_node_data(path, key=key, columns=columns, progress=report, **text)


def join(g: GraphCore, ntype: str, table: NodeTable, path: Any, *, stack_as: str | None = None) -> None:
    """Set the table's fields, and say in `g.summary` what became of it."""
    fields, count, notes = table.fields, g.num_nodes(ntype), [table.summary]
    if stack_as is not None:
        notes.append(f"stacked as {quote(stack_as)}: {', '.join(map(quote, fields))}")
        fields = {stack_as: np.hstack([x.reshape(len(x), -1).astype(np.float32) for x in fields.values()])}
    if table.keys is not None:
        source = "the table" if is_table(path) else quote(os.path.basename(path))
        rows = _positions(g, ntype, table.keys, f"the key column of {source}")
        if len(rows) < count and (time := g.describe().get("time")) in fields:
            raise InvalidArgument(
                f"{source} has no row for {count - len(rows):,} nodes, which need a time {quote(time)}"
            )
        fields = {name: _placed(x, rows, count) for name, x in fields.items()}
        if len(rows) < count:
            notes.append(f"no row for {count - len(rows):,} of the {count:,} nodes, which get 0")
    Fields(g, [ntype]).update(fields)
    if stack_as is None and g.home.private is None:
        set_codings(g, {(ntype, name): coding for name, coding in table.codings.items()})
    g.summary = "; ".join(notes)


def absent_keys(g: GraphCore, ntype: str, table: NodeTable) -> Any:
    """The table's nodes that a keyed graph lacks, as it does those with no edges."""
    if table.keys is None or (known := g.keys_of(ntype)) is None:
        return []
    if isinstance(known, list):
        have = set(known)
        absent: Any = [key for key in map(str, table.keys) if key not in have]
    elif isinstance(table.keys, list):  # integers in other spellings, such as 007; `join` refuses any words
        absent = np.setdiff1d([int(key) for key in table.keys if re.fullmatch(r"[+-]?[0-9]{1,18}", key)], known)
    else:
        absent = np.setdiff1d(table.keys, known)
    return absent


def _positions(g: GraphCore, ntype: str, keys: Any, label: str) -> np.ndarray:
    if isinstance(g.keys_of(ntype), list) and not isinstance(keys, list):
        keys = list(map(str, keys.tolist()))
    try:
        rows = np.asarray(g.positions(keys, label, ntype))
    except NotFound as error:
        advice = "check 'key', or if such nodes have no edges, pass add_nodes=True"
        raise NotFound(f"{error}; {advice}") from None
    if len(outside := np.flatnonzero((rows < 0) | (rows >= g.num_nodes(ntype)))):
        raise NotFound(f"{label} has {rows[outside[0]]}, but there are {g.num_nodes(ntype)} nodes")
    if len(np.unique(rows)) < len(rows):
        raise InvalidArgument(f"{label} names a node twice, in two spellings")
    return rows


def _placed(data: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    placed = np.zeros((count, *data.shape[1:]), data.dtype)
    placed[rows] = data
    return placed
