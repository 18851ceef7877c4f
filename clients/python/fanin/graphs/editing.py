"""The methods that change a graph in place. Each is atomic, and durable if the engine has a data directory.

A call that is repeated with its `idempotency_key` changes nothing, so the SDK retries it after a broken connection.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.base import EID, NID, also_named
from fanin.errors import Conflict, InvalidArgument, quote
from fanin.graphs import requests, schemes
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import FieldReader, Fields, assign, require_storable
from fanin.graphs.graph_types import Relation
from fanin.graphs.homes import DELETED
from fanin.graphs.requests import Data
from fanin.graphs.structure import pair_codes
from fanin.protocol import commands, times
from fanin.protocol.commands import Frame
from fanin.protocol.descriptions import count_of, time_unit


def add_nodes(
    g: GraphCore,
    num: Any,
    data: Data = None,
    ntype: str | None = None,
    *,
    idempotency_key: str | None = None,
    if_version: int | None = None,
) -> None:
    """Append nodes to this graph, atomically. `fanin.add_nodes` gives a new graph instead.

    Args:
        num: How many, or on a keyed graph their keys. Given a count, integer keys count on from the largest.
        data: The new nodes' rows, by field. A field that is left out gets 0 in the new rows, and a new field gets 0 in
            the old ones.
        ntype: The node type, if the graph has several.
        idempotency_key: A call that is repeated with the same key changes nothing, so it is safe to retry.
        if_version: Raise `Conflict`, and change nothing, unless `g.version` is this.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.add_nodes(1, {"x": np.array([8.0])})
        >>> g.ndata["x"].numpy()
        array([1., 2., 4., 8.])
    """
    edit = requests.add_nodes(g, num, data, ntype)
    added = (edit.count or 0) if edit.keys is None else len(edit.keys)
    new_rows, new_fields = _initial(g, edit.ntype, added, edit.data)
    stored, held = _grown(g, edit.ntype, added, {**new_rows, **edit.data})
    if _send(g, dataclasses.replace(edit, data=stored), held, idempotency_key, if_version):
        _after_append(g, added, new_fields)


def add_edges(
    g: GraphCore,
    u: Any,
    v: Any,
    data: Data = None,
    etype: Relation = None,
    *,
    idempotency_key: str | None = None,
    if_version: int | None = None,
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
        if_version: Raise `Conflict`, and change nothing, unless `g.version` is this.

    Examples:
        >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
        >>> g.add_edges(["dee"], ["ann"])
        >>> g.keys, g.num_edges()
        (['ann', 'bo', 'cy', 'dee'], 3)
    """
    edit = requests.add_edges(g, u, v, data, etype)
    etype, added = edit.etype, max(len(edit.src), len(edit.dst))
    new_rows, new_fields = _initial(g, etype, added, edit.data)
    stored, held = _grown(g, etype, added, {**new_rows, **edit.data})
    if g.home.grows_for_edges and if_version is not None and _lacks_ends(g, edit):  # the new nodes come first
        _require_version(g, if_version)
        if_version = None
    g.home.before_new_edges(g, etype, edit.src, edit.dst)
    if _send(g, dataclasses.replace(edit, data=stored), held, idempotency_key, if_version):
        _after_append(g, added, new_fields)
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
    if_version: int | None = None,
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
        if_version: Raise `Conflict`, and change nothing, unless `g.version` is this.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.update_rows("x", [1], np.array([9.0]))
        >>> g.ndata["x"].numpy()
        array([1., 9., 4.])
    """
    edit = requests.update_rows(g, field, nodes, data, positions=positions, edges=edges, ntype=ntype, etype=etype)
    frame, rows, new = edit.frame, edit.rows, edit.data[field]
    if (old := _held(g, frame).get(field)) is None:
        require_storable([(field, new)])
        g.client.send(dataclasses.replace(edit, idempotency_key=idempotency_key, if_version=if_version))
        return
    _require_version(g, if_version)
    label = "'nodes'" if nodes is not None else "'positions'" if edges is None else "'edges'"
    at = arrays.as_ids(rows if nodes is None else g.positions(rows, label, g.types.node(ntype)), label)
    if not arrays.is_array(old) or not arrays.is_array(new) or tuple(new.shape) != (len(at), *old.shape[1:]):
        raise InvalidArgument(f"update_rows: the private field {quote(field)} needs an array, and a row for each id")
    if len(outside := np.flatnonzero((at < 0) | (at >= len(old)))):
        raise InvalidArgument(f"{label}[{outside[0]}] is {at[outside[0]]}, but there are {len(old)} rows")
    _hold(g, {(frame, field): arrays.with_rows_set(old, at, new)})
    g.home.after_assigning(g, [field])


def remove_edges(
    g: GraphCore,
    eids: Any = None,
    etype: Relation = None,
    store_ids: bool = False,
    *,
    src: Any = None,
    dst: Any = None,
    idempotency_key: str | None = None,
    if_version: int | None = None,
) -> None:
    """Remove edges from this graph, atomically. Later ids shift down. `fanin.remove_edges` gives a new graph instead.

    Args:
        eids: One edge id, or several.
        etype: The relation, if the graph has several.
        store_ids: Whether to set the edge field `fanin.EID` to the old ids afterwards.
        src: With `dst`, in place of ids: removes every edge between each pair, if it has any. Unlike ids, these mean
            the same whatever else has been removed meanwhile.
        idempotency_key: With `if_version`, as for `add_edges`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.remove_edges(src=[0], dst=[1])
        >>> g.edges()
        (array([0, 1]), array([2, 2]))
    """
    edit = requests.remove_edges(g, eids, etype, src=src, dst=dst)

    def doomed(frame: Frame) -> Any:
        if frame != edit.etype or edit.edge_ids is not None:
            return edit.edge_ids if frame == edit.etype else ()
        u, v = (arrays.to_numpy(g.positions(x, ntype=t)) for x, t in zip((edit.src, edit.dst), frame[::2], strict=True))
        return np.flatnonzero(np.isin(pair_codes(*_ends(g, frame)), pair_codes(*np.broadcast_arrays(u, v))))

    _remove(g, edit, doomed, g.types.relations if store_ids else (), idempotency_key, if_version)


@also_named(nids="nodes")
def remove_nodes(
    g: GraphCore,
    nodes: Any,
    ntype: str | None = None,
    store_ids: bool = False,
    *,
    idempotency_key: str | None = None,
    if_version: int | None = None,
) -> None:
    """Remove nodes and their edges from this graph, atomically. `fanin.remove_nodes` gives a new graph instead.

    Later positions shift down, and keys stay as they are. `compact` then erases the nodes from the graph's files.

    Args:
        nodes: One node, or several. On a keyed graph they are keys. DGL's name for it, `nids`, works too.
        ntype: The node type, if the graph has several.
        store_ids: Whether to set the fields `fanin.NID` and `fanin.EID` to the old positions afterwards.
        idempotency_key: With `if_version`, as for `add_edges`.

    Examples:
        >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
        >>> g.remove_nodes(["ann"])
        >>> g.keys, g.num_edges()
        (['bo', 'cy'], 1)
    """
    edit = requests.remove_nodes(g, nodes, ntype)
    _remove(
        g,
        edit,
        lambda frame: _with_nodes(g, frame, {edit.ntype: g.positions(edit.nodes, ntype=edit.ntype)}),
        g.types.frames if store_ids else (),
        idempotency_key,
        if_version,
    )


def expire(g: GraphCore, before: Any, *, idempotency_key: str | None = None, if_version: int | None = None) -> None:
    """Remove the timed edges and nodes that are older than a time, atomically. A node takes its edges with it.

    Args:
        before: One time, in any form that `as_of` takes. What has exactly this time stays.
        idempotency_key: With `if_version`, as for `add_edges`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 1], [2, 2]))
        >>> g.edata["t"] = np.array([10, 20])
        >>> g.set_time("t")
        >>> g.expire(before=20)
        >>> g.edata["t"].numpy()
        array([20])
    """

    def older(frame: Frame) -> Any:
        description = g.describe()
        if (found := Fields(g, [frame]).get(description.get("time", ""))) is None:
            return np.empty(0, np.int64)
        limit = times.instants(before, time_unit(description), "'before'")
        return np.flatnonzero((arrays.to_numpy(found) if arrays.is_array(found) else found.numpy()) < limit)

    def doomed(frame: Frame) -> Any:
        return np.union1d(older(frame), _with_nodes(g, frame, {ntype: older(ntype) for ntype in g.types.nodes}))

    _remove(g, requests.expire(g, before), doomed, (), idempotency_key, if_version)


def compact(g: GraphCore) -> None:
    """Write the graph's changed files anew, so that none holds a key or a value that was removed or overwritten.

    It takes about as long as saving those parts does. Other writes wait meanwhile, and reads go on.

    Examples:
        >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
        >>> g.remove_nodes(["ann"])
        >>> g.compact()
    """
    g.client.send(commands.Compact(g.ref))


def set_strict(g: GraphCore, strict: bool = True) -> None:
    """Refuse appends and updates that have a field which is unknown, missing, NaN or infinite. It is durable.

    Args:
        strict: False accepts them again.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 1], [2, 2]))
        >>> g.edata["amount"] = np.array([4.0, 60.0])
        >>> g.set_strict()
        >>> g.add_edges([0], [2], {"amout": [5.0]})
        Traceback (most recent call last):
        fanin.errors.InvalidArgument: the graph is strict, and the edges have no field 'amout'; they have ['amount']
    """
    g.client.send(commands.SetStrict(g.ref, bool(strict)))


def version(g: GraphCore) -> int:
    """A number that goes up by one with each write to the graph. `if_version` takes it.

    Examples:
        >>> fanin.connect().create_graph(([0, 1], [2, 2])).version
        1
    """
    return g.describe()["version"]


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


def _remove(
    g: GraphCore, edit: commands.Removal, doomed: Callable[[Frame], Any], numbered: Sequence[Frame], *guards: Any
) -> None:
    """`doomed` gives the rows that a frame will lose. It is asked only if the handle holds something about those.

    The frames `numbered` get a field of their rows' old ids.
    """
    left, old_ids, shrunk, sizes = dict[Any, Any](), dict[Any, Any](), set[Frame](), dict(g._sizes)
    for frame in dict.fromkeys([*(frame for frame, _ in g.home.private or ()), *g.home.pending, *sizes, *numbered]):
        if not len(ids := doomed(frame)) and frame not in numbered:
            continue
        kept = ~np.isin(np.arange(count_of(g.describe(), frame)), arrays.to_numpy(ids) if len(ids) else [])
        if len(ids):
            left |= {(frame, name): x[kept] for name, x in _held(g, frame).items()}
            shrunk.add(frame)
        if frame in sizes:
            sizes[frame] = arrays.sizes_after(sizes[frame], np.flatnonzero(kept))
        if frame in numbered:
            old_ids[frame, NID if isinstance(frame, str) else EID] = g.as_ids(np.flatnonzero(kept))
    if not _send(g, edit, left, *guards):
        return
    for frame in shrunk:
        g.home.pending.pop(frame, None)
    if sizes:
        g._sizes = sizes
    assign(g, old_ids)


def _initial(g: GraphCore, frame: Frame, added: int, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[Any, Any]]:
    """What initialisers give an append: the new rows of the fields that it leaves out, and its new fields, whole."""
    new_rows, new_fields = dict[str, Any](), dict[Any, Any]()
    if not g._initializers:
        return new_rows, new_fields
    reader = FieldReader(g)
    names, count = reader.names(frame), reader.count(frame)
    for name in names:
        if name not in given and schemes.initializer_of(g, frame, name):
            new_rows[name] = schemes.initial_rows(g, frame, name, reader.read(frame, name), count, count + added)
    for name, x in given.items():
        if name not in names and arrays.is_array(x) and schemes.initializer_of(g, frame, name):
            new_fields[frame, name] = arrays.join([schemes.initial_rows(g, frame, name, x, 0, count), x])
    return new_rows, new_fields


def _after_append(g: GraphCore, added: int, new_fields: Mapping[Any, Any]) -> None:
    if added and g._sizes:  # a new row belongs to none of a batch's graphs
        g._sizes = {}
    if new_fields:
        assign(g, new_fields)


def _with_nodes(g: GraphCore, frame: Frame, nodes: Mapping[str, Any]) -> Any:
    """A frame's rows that go with some nodes."""
    if isinstance(frame, str):
        return nodes.get(frame, np.empty(0, np.int64))
    ends = zip(frame[::2], _ends(g, frame), strict=True)
    return np.flatnonzero(np.any([np.isin(x, arrays.to_numpy(_with_nodes(g, t, nodes))) for t, x in ends], 0))


def _ends(g: GraphCore, etype: Any) -> list[np.ndarray]:
    ids = np.arange(count_of(g.describe(), etype))
    found = g.client.send(commands.FindEdges(g.ref, etype, edge_ids=ids))
    return [found["src"], found["dst"]]


def _lacks_ends(g: GraphCore, edit: commands.AddEdges) -> bool:
    ends = zip((edit.src, edit.dst), edit.etype[::2], strict=True)
    return any(arrays.is_array(ids) and len(ids) and ids.max() >= g.num_nodes(ntype) for ids, ntype in ends)


def _require_version(g: GraphCore, wanted: int | None) -> None:
    """For a change that is not one request to the engine."""
    if wanted is not None and wanted != (found := version(g)):
        raise Conflict(f"the graph has the version {found}, and not {wanted}; nothing was changed")


def _send(g: GraphCore, edit: commands.Edit, held: Mapping[Any, Any], key: str | None, if_version: int | None) -> bool:
    """Makes the change, with the private fields that follow it. False if it had been made already."""
    g.home.before_edit(g)
    g._outdate_draft()
    if g.client.send(dataclasses.replace(edit, graph=g.ref, idempotency_key=key, if_version=if_version))["repeated"]:
        return False
    _hold(g, held)
    return True


def _hold(g: GraphCore, fields: Mapping[Any, Any]) -> None:
    if (private := g.home.private) is not None:
        private.update(fields)


def _grown(g: GraphCore, frame: Frame, added: int, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[Any, Any]]:
    """The rows to store, and the handle's own fields, grown with their gradients."""
    held = {name: x for name, x in _held(g, frame).items() if arrays.is_array(x)}
    stored = g.home.to_store(given, held)
    require_storable(stored.items())
    grown = {}
    for name in [name for name in {**held, **given} if name in held or name not in stored]:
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
