"""The nodes and edges that a caller names, as checked positions on the host."""

from typing import Any

import numpy as np

from fanin import arrays
from fanin.base import is_all
from fanin.errors import InvalidArgument
from fanin.graphs.field_views import FieldReader
from fanin.ir.rules import EdgeType
from fanin.protocol import commands, node_keys

Found = list[np.ndarray]  # the sources, destinations and ids of some edges


def nodes(reader: FieldReader, ntype: str, given: Any, label: str) -> np.ndarray:
    """One node, many, or all. On a keyed graph they are keys."""
    count = reader.count(ntype)
    if is_all(given):
        return np.arange(count)
    positions = arrays.to_numpy(reader.graph.positions(node_keys.listed(given, label), label, ntype))
    if (outside := (positions < 0) | (positions >= count)).any():
        raise InvalidArgument(f"{label}[{outside.argmax()}] is {positions[outside][0]}, but there are {count} nodes")
    return positions.astype(np.int64)


def pairs(reader: FieldReader, etype: EdgeType, u: Any, v: Any, label: str) -> list[np.ndarray]:
    """As many sources as destinations. A single one goes with each of the others."""
    src, dst = nodes(reader, etype[0], u, label), nodes(reader, etype[2], v, label)
    if len(src) != len(dst) and 1 not in (len(src), len(dst)):
        raise InvalidArgument(f"{label} has {len(src)} sources and {len(dst)} destinations; pass pairs")
    return [ends.copy() for ends in np.broadcast_arrays(src, dst)]


def edges(reader: FieldReader, etype: EdgeType, given: Any, label: str) -> Found:
    """One edge id, many, or all; or every edge between the pairs `(u, v)`."""
    if isinstance(given, tuple) and len(given) == 2:
        src, dst = pairs(reader, etype, given[0], given[1], label)
        return find(reader, etype, label, src=src, dst=dst)
    ids = (
        np.arange(reader.count(etype)) if is_all(given) else arrays.as_positions(node_keys.listed(given, label), label)
    )
    return find(reader, etype, label, edge_ids=ids)


def find(reader: FieldReader, etype: EdgeType, label: str, **by: np.ndarray) -> Found:
    """See `commands.FindEdges`."""
    found = reader.graph.client.send(commands.FindEdges(reader.graph.ref, etype, label, **by))
    return [arrays.to_numpy(found[part]) for part in ("src", "dst", "edge_ids")]


def firsts(ids: np.ndarray) -> np.ndarray:
    """Where each distinct id first appears, in order of appearance."""
    return np.sort(np.unique(ids, return_index=True)[1])
