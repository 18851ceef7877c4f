"""The methods that change a graph in place. Each is atomic, and durable if the engine has a data directory.

A call that is repeated with its `idempotency_key` changes nothing, so the SDK retries it after a broken connection.
"""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import require_storable
from fanin.graphs.graph_types import Relation
from fanin.graphs.homes import DELETED
from fanin.protocol import commands, node_keys, times, uploads
from fanin.protocol.commands import Frame
from fanin.protocol.descriptions import count_of, fields_of

Data = Mapping[str, Any] | None


def add_nodes(
    g: GraphCore, num: Any, data: Data = None, ntype: str | None = None, *, idempotency_key: str | None = None
) -> None:
    """Append nodes to this graph, atomically. `fanin.add_nodes` gives a new graph instead.

    Args:
        num: How many, or on a keyed graph their keys. Given a count, integer keys count on from the largest.
        data: The new nodes' rows, by field. A field that is left out gets 0 in the new rows, and a new field gets 0 in
            the old ones.
        ntype: The node type, if the graph has several.
        idempotency_key: A call that is repeated with the same key changes nothing, so it is safe to retry.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.add_nodes(1, {"x": np.array([8.0])})
        >>> g.ndata["x"].numpy()
        array([1., 2., 4., 8.])
    """
    ntype = g.types.node(ntype)
    is_count = isinstance(num, float) or (node_keys.is_one(num) and not isinstance(num, str))
    count = arrays.as_count(num, "add_nodes: 'num'") if is_count else None
    named = None if is_count else node_keys.listed(num, "'keys'")
    stored, held = _grown(g, ntype, (count or 0) if named is None else len(named), data)
    _send(g, commands.AddNodes(g.ref, ntype, count, named, stored, idempotency_key), held)


def add_edges(
    g: GraphCore,
    u: Any,
    v: Any,
    data: Data = None,
    etype: Relation = None,
    *,
    idempotency_key: str | None = None,
) -> None:
    """Append the edges `u[i] -> v[i]` to this graph, atomically. `fanin.add_edges` gives a new graph instead.

    On a keyed graph, a new key adds its node. A position out of range is refused, except on a graph from DGL's
    constructors, which grows to hold it.

    Args:
        u: The sources. A single node goes with each of `v`.
        v: The destinations. A single node goes with each of `u`.
        data: The new edges' rows, by field. A field that is left out gets 0 in the new rows, and a new field gets 0 in
            the old ones.
        etype: The relation, if the graph has several.
        idempotency_key: A call that is repeated with the same key changes nothing, so it is safe to retry.

    Examples:
        >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
        >>> g.add_edges(["dee"], ["ann"])
        >>> g.keys, g.num_edges()
        (['ann', 'bo', 'cy', 'dee'], 3)
    """
    etype = g.types.relation(etype)
    src, dst = node_keys.listed(u, "'src'"), node_keys.listed(v, "'dst'")
    stored, held = _grown(g, etype, max(len(src), len(dst)), data)
    g.home.before_new_edges(g, etype, src, dst)
    _send(g, commands.AddEdges(g.ref, etype, src, dst, stored, idempotency_key), held)
    for ntype in etype[::2] if g.is_keyed else ():  # new keys have added nodes
        for name, x in _held(g, ntype).items():
            if arrays.is_array(x) and (added := g.num_nodes(ntype) - len(x)) > 0:
                _hold(g, {(ntype, name): arrays.with_filled_rows(x, added, 0, name)})


def update_rows(
    g: GraphCore,
    field: str,
    nodes: Any = None,
    data: Any = None,
    *,
    positions: Any = None,
    edges: Any = None,
    ntype: str | None = None,
    etype: Relation = None,
    idempotency_key: str | None = None,
) -> None:
    """Set some rows of a field, atomically. Name them by one of `nodes`, `positions` and `edges`.

    Args:
        field: The field's name.
        nodes: One node, or several. On a keyed graph they are keys.
        data: A row for each. Of a repeated node or edge, the last row counts.
        positions: Nodes by position, even on a keyed graph.
        edges: Edge ids, for an edge field.
        ntype: The node type, if the graph has several.
        etype: The relation, if the graph has several.
        idempotency_key: A call that is repeated with the same key changes nothing, so it is safe to retry.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.update_rows("x", [1], np.array([9.0]))
        >>> g.ndata["x"].numpy()
        array([1., 9., 4.])
    """
    given = {"'nodes'": nodes, "'positions'": positions, "'edges'": edges}
    if len(chosen := [(label, x) for label, x in given.items() if x is not None]) != 1:
        raise InvalidArgument("update_rows: pass 'nodes' or 'positions', or for an edge field 'edges'")
    frame: Frame = g.types.node(ntype) if edges is None else g.types.relation(etype)
    (label, which), new, old = chosen[0], _arrays({field: data})[field], _held(g, frame).get(field)
    rows = node_keys.listed(which, label)
    if isinstance(new, dict):
        new["counts"] = np.atleast_1d(new["counts"])
    elif node_keys.is_one(which) and arrays.is_array(new):
        shape = fields_of(g.describe(), frame).get(field, {}).get("shape") if old is None else old.shape
        new = new if shape is not None and new.ndim == len(shape) else new[None]
    if old is None:
        require_storable([(field, new)])
        g.client.send(commands.UpdateRows(g.ref, frame, rows, {field: new}, idempotency_key, nodes is None))
        return
    at = arrays.as_ids(rows if nodes is None else g.positions(rows, label, g.types.node(ntype)), label)
    if not arrays.is_array(old) or not arrays.is_array(new) or tuple(new.shape) != (len(at), *old.shape[1:]):
        raise InvalidArgument(f"update_rows: the private field {quote(field)} needs an array, and a row for each id")
    if len(outside := np.flatnonzero((at < 0) | (at >= len(old)))):
        raise InvalidArgument(f"{label}[{outside[0]}] is {at[outside[0]]}, but there are {len(old)} rows")
    _hold(g, {(frame, field): arrays.with_rows_set(old, at, new)})
    g.home.after_assigning(g, [field])


def remove_edges(g: GraphCore, eids: Any, etype: Relation = None, *, idempotency_key: str | None = None) -> None:
    """Remove edges from this graph, atomically. `fanin.remove_edges` gives a new graph instead.

    Later ids shift down, so this costs the size of the relation and its fields.

    Args:
        eids: One edge id, or several.
        etype: The relation, if the graph has several.
        idempotency_key: A call that is repeated with the same key changes nothing, so it is safe to retry.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.remove_edges([0])
        >>> g.edges()
        (array([0, 1]), array([2, 2]))
    """
    etype = g.types.relation(etype)
    doomed, held = arrays.as_ids(node_keys.listed(eids, "'eids'"), "'eids'"), _held(g, etype)
    kept = ~np.isin(np.arange(g.num_edges(etype) if held else 0), doomed)
    left = {(etype, name): x[kept] for name, x in held.items()}
    if _send(g, commands.RemoveEdges(g.ref, etype, doomed, idempotency_key), left):
        g.home.pending.pop(etype, None)


def load_node_data(
    g: GraphCore,
    path: Any,
    key: str | int | None = None,
    *,
    columns: Sequence[str | int] | None = None,
    ntype: str | None = None,
    stack_as: str | None = None,
    add_nodes: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    categories: Sequence[str] | bool | None = None,
    day_first: bool | None = None,
) -> None:
    r"""Set node fields from a table, joined on its key. A node that it leaves out gets 0.

    `g.summary` then says how the table was read.

    Args:
        path: A file on this machine, such as a CSV or Parquet file, or a pandas or Arrow table. docs/files.md lists
            the formats.
        key: The column of keys; of positions, if the graph has no keys. By default a well-known name, or the first.
        columns: Those to load. By default every one of numbers or dates, each as the field of its name.
        ntype: The node type, if the graph has several.
        stack_as: Make them the columns of this one field instead, in float32.
        add_nodes: First add the nodes that a keyed graph lacks, such as those with no edges.
        encoding: Of a text file. By default UTF-8, unless a byte-order mark names another.
        delimiter: What is between a text table's columns. By default it is found from the first rows.
        header: Whether a text table's first row names its columns. By default, if it looks so.
        categories: With `day_first`, as for `Client.load_graph`.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("members.csv").write_text("id,age\ncy,50\nann,30\n")
        >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
        >>> g.load_node_data("members.csv", key="id")
        >>> g.ndata["age"].numpy()
        array([30,  0, 50])
    """
    from fanin.graphs import node_tables  # pyarrow's readers are slow to import
    from fanin.io.meanings import Meanings

    ntype = g.types.node(ntype)
    stacks_numbers = stack_as is not None and columns is None and not categories
    meanings = None if stacks_numbers else Meanings(categories, day_first)
    text = {"encoding": encoding, "delimiter": delimiter, "header": header}
    table = node_tables.read(path, key, columns, meanings=meanings, **text)
    if add_nodes and len(absent := node_tables.absent_keys(g, ntype, table)):
        _add_nodes(g, absent, ntype=ntype)
    node_tables.join(g, ntype, table, path, stack_as=stack_as)


_add_nodes = add_nodes  # where an argument hides the name


def _send(g: GraphCore, edit: commands.Edit, held: Mapping[Any, Any]) -> bool:
    """Makes the change, with the private fields that follow it. False if it had been made already."""
    g.home.before_edit(g)
    g._outdate_draft()
    if g.client.send(dataclasses.replace(edit, graph=g.ref))["repeated"]:
        return False
    _hold(g, held)
    return True


def _hold(g: GraphCore, fields: Mapping[Any, Any]) -> None:
    if (private := g.home.private) is not None:
        private.update(fields)


def _grown(g: GraphCore, frame: Frame, added: int, data: Data) -> tuple[dict[str, Any], dict[Any, Any]]:
    """The rows to store, and the handle's own fields, grown with their gradients."""
    given = _arrays(data)
    held = {name: x for name, x in _held(g, frame).items() if arrays.is_array(x)}
    stored = g.home.to_store(given, held)
    require_storable(stored.items())
    grown = {}
    for name in [name for name in held | given if name in held or name not in stored]:
        if name not in given:
            grown[frame, name] = arrays.with_filled_rows(held[name], added, 0, name)
            continue
        new, old = arrays.as_array(given[name], f"the field {quote(name)}"), held.get(name)
        if old is None:
            old = arrays.to_torch(new).new_zeros(count_of(g.describe(), frame), *new.shape[1:])
        if new.shape != (added, *old.shape[1:]):
            raise InvalidArgument(
                f"the field {quote(name)} has shape {tuple(new.shape)}, but it needs {(added, *old.shape[1:])}"
            )
        new = arrays.to_torch(new).to(old) if arrays.is_torch(old) else new
        grown[frame, name] = arrays.join([old, new])
    return stored, grown


def _held(g: GraphCore, frame: Frame) -> dict[str, Any]:
    private = g.home.private or {}
    return {name: x for (owner, name), x in private.items() if owner == frame and x is not DELETED}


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
