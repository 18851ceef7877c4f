"""Joining a table of node features to a graph."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin import progress
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.graphs import Graph
from fanin.readers import read_node_data

_log = logging.getLogger("fanin")


def load(
    g: Graph,
    ntype: str,
    path: str | os.PathLike[str],
    key: str | int | None,
    columns: Sequence[str | int] | None,
    stack_as: str | None,
) -> None:
    with progress.bar(path) as report:
        table = read_node_data(path, key=key, columns=columns, progress=report)
    fields, count = table.fields, g.num_nodes(ntype)
    if stack_as is not None:
        fields = {stack_as: np.hstack([x.reshape(len(x), -1).astype(np.float32) for x in fields.values()])}
    if table.keys is not None:
        rows = _positions(g, ntype, table.keys, f"the key column of {quote(os.path.basename(path))}")
        fields = {name: _placed(x, rows, count) for name, x in fields.items()}
    g.nodes[ntype].data.update(fields)
    left_out = 0 if table.keys is None else count - len(table.keys)
    _log.info("%s; %d nodes are not in it, and get 0", table.summary, left_out)


def _positions(g: Graph, ntype: str, keys: Any, label: str) -> np.ndarray:
    if isinstance(g.keys_of(ntype), list) and not isinstance(keys, list):
        keys = list(map(str, keys.tolist()))
    rows = np.asarray(g.positions(keys, label, ntype))
    if len(outside := np.flatnonzero((rows < 0) | (rows >= g.num_nodes(ntype)))):
        raise NotFound(f"{label} has {rows[outside[0]]}, but there are {g.num_nodes(ntype)} nodes")
    if len(np.unique(rows)) < len(rows):
        raise InvalidArgument(f"{label} names a node twice, in two spellings")
    return rows


def _placed(data: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    placed = np.zeros((count, *data.shape[1:]), data.dtype)
    placed[rows] = data
    return placed
