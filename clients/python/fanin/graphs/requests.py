"""From a caller's arguments to the command for one edit, which a graph sends at once and a transaction holds."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import GraphCore
from fanin.graphs.graph_types import Relation
from fanin.protocol import commands, node_keys, times, uploads
from fanin.protocol.commands import Frame
from fanin.protocol.descriptions import fields_of

Data = Mapping[str, Any] | None


def add_nodes(g: GraphCore, num: Any, data: Data, ntype: str | None) -> commands.AddNodes:
    is_count = isinstance(num, float) or (node_keys.is_one(num) and not isinstance(num, str))
    count = arrays.as_count(num, "add_nodes: 'num'") if is_count else None
    named = None if is_count else node_keys.listed(num, "'keys'")
    return commands.AddNodes(g.ref, g.types.node(ntype), count, named, _arrays(data))


def add_edges(g: GraphCore, u: Any, v: Any, data: Data, etype: Relation) -> commands.AddEdges:
    ends = node_keys.listed(u, "'src'"), node_keys.listed(v, "'dst'")
    return commands.AddEdges(g.ref, g.types.relation(etype), *ends, _arrays(data))


def update_rows(
    g: GraphCore, field: str, nodes: Any, data: Any, *, positions: Any, edges: Any, ntype: str | None, etype: Relation
) -> commands.UpdateRows:
    given = {"'nodes'": nodes, "'positions'": positions, "'edges'": edges}
    if len(chosen := [(label, x) for label, x in given.items() if x is not None]) != 1:
        raise InvalidArgument("update_rows: pass 'nodes' or 'positions', or for an edge field 'edges'")
    frame: Frame = g.types.node(ntype) if edges is None else g.types.relation(etype)
    (label, which), new = chosen[0], _arrays({field: data})[field]
    if isinstance(new, dict):
        new["counts"] = np.atleast_1d(new["counts"])
    elif node_keys.is_one(which) and arrays.is_array(new):
        shape = getattr((g.home.private or {}).get((frame, field)), "shape", None)
        shape = fields_of(g.describe(), frame).get(field, {}).get("shape") if shape is None else shape
        new = new if shape is not None and new.ndim == len(shape) else new[None]
    return commands.UpdateRows(g.ref, frame, node_keys.listed(which, label), {field: new}, by_position=nodes is None)


def remove_edges(g: GraphCore, eids: Any, etype: Relation, *, src: Any, dst: Any) -> commands.RemoveEdges:
    if not (eids is None) == (src is not None) == (dst is not None):
        raise InvalidArgument("remove_edges: pass the edges' ids, or both 'src' and 'dst'")
    if eids is not None:
        return commands.RemoveEdges(
            g.ref, g.types.relation(etype), arrays.as_ids(node_keys.listed(eids, "'eids'"), "'eids'")
        )
    ends = node_keys.listed(src, "'src'"), node_keys.listed(dst, "'dst'")
    return commands.RemoveEdges(g.ref, g.types.relation(etype), src=ends[0], dst=ends[1])


def remove_nodes(g: GraphCore, nodes: Any, ntype: str | None) -> commands.RemoveNodes:
    return commands.RemoveNodes(g.ref, g.types.node(ntype), node_keys.listed(nodes, "'nodes'"))


def expire(g: GraphCore, before: Any) -> commands.Expire:
    return commands.Expire(g.ref, times.portable(before, "'before'"))


def _arrays(data: Data) -> dict[str, Any]:
    if uploads.is_table(data):
        data = {name: data[name] for name in getattr(data, "column_names", None) or data.columns}  # type: ignore
    if not isinstance(data, Mapping | None):
        raise InvalidArgument(f"'data' is {quote(data)}; pass a dict of fields")
    return {name: _rows(x, f"the field {quote(name)}") for name, x in (data or {}).items()}


def _rows(given: Any, label: str) -> Any:
    """Numbers, in which None is a gap; or dates or text, which the engine turns into its field's numbers."""
    if times.are_dates(given):
        return times.portable(given, label)
    if arrays.is_torch(given) or (isinstance(given, np.ndarray) and given.dtype.kind not in "OUT"):
        return arrays.as_array(given, label)
    try:
        cells = np.asarray(given)
    except (ValueError, TypeError, RuntimeError):
        cells = None
    if cells is None or cells.dtype.kind not in "OUT" or given is None:
        return arrays.as_array(given if cells is None or given is None else cells, label)
    listed = [None if cell is None or cell != cell else cell for cell in np.array(given, object).ravel().tolist()]
    if all(isinstance(cell, str | None) for cell in listed):
        return listed
    is_gapped = None in listed and all(isinstance(cell, numbers.Real | None) for cell in listed)
    return np.array(listed, np.float64).reshape(cells.shape) if is_gapped else arrays.as_array(cells, label)
