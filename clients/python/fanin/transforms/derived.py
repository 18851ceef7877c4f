"""New graphs from stored ones, made where they live. The originals are left as they are.

Private fields are in the handle, so those are carried over here, with their gradients, and stay private.
"""

import contextlib
import dataclasses
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.base import ALL, EID
from fanin.errors import FaninError, InvalidArgument, quote, require_choice
from fanin.graphs import editing, host_graph
from fanin.graphs.core import G, GraphCore, require_graph
from fanin.graphs.field_views import FieldReader, Fields
from fanin.graphs.graph_types import Relation
from fanin.graphs.homes import DELETED
from fanin.graphs.host_graph import FieldArrays
from fanin.ir import build, dtypes
from fanin.ir.reducers import REDUCERS
from fanin.ir.rules import EdgeType
from fanin.lazy import values
from fanin.lazy.builder import Builder
from fanin.protocol.commands import BIPARTITE, DeriveGraph, GraphPart
from fanin.torch_hooks.dynamo import opaque


def derive(command: DeriveGraph, graphs: Sequence[G]) -> G:
    builder = Builder()
    for graph in graphs:
        builder.graph(require_graph(command.operation, "g", graph))  # also checks that they share an engine
    first, parts = graphs[0], [GraphPart(g.ref, g.types.relations if g.is_view else None) for g in graphs]
    result = first.first_handle(
        first.client, first.client.send(dataclasses.replace(command, graphs=parts)), first.made_on
    )
    if first.home.own is not None:
        result.home = first.home.derived({}, first.made_on)
    result.id_dtype = first.id_dtype
    return result


@contextlib.contextmanager
def deleted_on_failure(graph: G) -> Iterator[G]:
    try:
        yield graph
    except BaseException:
        with contextlib.suppress(FaninError):
            graph.delete()
        raise


@opaque
def reverse(g: G, copy_ndata: bool = True, copy_edata: bool = False) -> G:
    """A new graph with each edge turned round, under the same id. It shares the original's memory.

    Args:
        copy_ndata: Whether to keep the node fields.
        copy_edata: Whether to keep the edge fields.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> fanin.reverse(g).edges()
        (tensor([1, 2, 2]), tensor([0, 0, 1]))
    """
    _refuse_typed_block("reverse", g)
    return turned_round(g, copy_ndata, copy_edata)


def clone(g: G) -> G:
    """A new, unnamed graph with the same edges and fields. They share memory until one of the two changes.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> twin = g.clone()
        >>> twin.add_edges(2, 0)
        >>> g.num_edges(), twin.num_edges()
        (3, 4)
    """
    twin = turned_round(turned_round(g))
    twin.types = g.types.as_whole()
    return twin


def turned_round(g: G, copy_ndata: bool = True, copy_edata: bool = True) -> G:
    command = DeriveGraph("reverse", ndata=None if copy_ndata else [], edata=None if copy_edata else [])
    result, held = derive(command, [g]), _hidden(g) | _held(g, command)
    return _holding(result, g, {(f if isinstance(f, str) else f[::-1], name): x for (f, name), x in held.items()})


@opaque
def add_self_loop(
    g: G,
    edge_feat_names: Sequence[str] | None = None,
    fill_data: float | str = 1.0,
    etype: Relation = None,
) -> G:
    """A new graph with one more edge from each node to itself, after the existing edges.

    A node that has a loop already gets another.

    Args:
        edge_feat_names: The edge fields that get `fill_data`. The others get 0. By default, all.
        fill_data: A number, or for floats a reducer, such as `mean`, of the field over the node's in-edges.
        etype: The relation, if the graph has several.

    Examples:
        >>> fanin.add_self_loop(fanin.graph(([0], [1]))).edges()
        (tensor([0, 0, 1]), tensor([1, 0, 1]))
    """
    if not isinstance(fill_data, numbers.Real):
        require_choice("add_self_loop: 'fill_data'", fill_data, REDUCERS)
    etype = require_graph("add_self_loop", "g", g).types.relation(etype)
    number: Any = 0 if isinstance(fill_data, str) else fill_data
    number = int(number) if isinstance(number, numbers.Integral) else float(number)
    command = DeriveGraph(
        "add_self_loop", etype=etype, fill_data=number, filled=_names(edge_feat_names, "edge_feat_names")
    )
    with deleted_on_failure(derive(command, [g])) as result:
        held = _held(g, command)
        for (frame, name), x in held.items():
            if frame == etype:
                held[frame, name] = arrays.with_filled_rows(x, g.num_nodes(etype[0]), command.fill_for(name), name)
        fields = Fields(_holding(result, g, _hidden(g) | held), [etype])
        if isinstance(fill_data, str):
            names = [name for name in fields if command.filled is None or name in command.filled]
            fields.update({name: _with_aggregates(g, etype, name, fill_data) for name in names})
        return result


@opaque
def add_nodes(g: G, num: Any, data: Any = None, ntype: str | None = None) -> G:
    """A new graph with more nodes. `Graph.add_nodes` changes a graph in place instead.

    Args:
        num: How many, or on a keyed graph their keys.
        data: The new nodes' rows, by field. A field that is left out gets 0 in the new rows, and a new field gets 0 in
            the old ones.
        ntype: The node type, if the graph has several.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> fanin.add_nodes(g, 2).num_nodes(), g.num_nodes()
        (5, 3)
    """
    result = clone(require_graph("add_nodes", "g", g))
    editing.add_nodes(result, num, data, ntype)
    return result


@opaque
def add_edges(g: G, u: Any, v: Any, data: Any = None, etype: Relation = None) -> G:
    """A new graph that also has the edges `u[i] -> v[i]`. `Graph.add_edges` changes a graph in place instead.

    Args:
        u: The sources. A single node goes with each of `v`.
        v: The destinations. A single node goes with each of `u`.
        data: The new edges' rows, by field. A field that is left out gets 0 in the new rows, and a new field gets 0 in
            the old ones.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> fanin.add_edges(g, [2], [0]).edges()
        (tensor([0, 0, 1, 2]), tensor([1, 2, 2, 0]))
    """
    result = clone(require_graph("add_edges", "g", g))
    editing.add_edges(result, u, v, data, etype)
    return result


@opaque
def remove_edges(g: G, eids: Any, etype: Relation = None, store_ids: bool = False) -> G:
    """A new graph without some edges. `Graph.remove_edges` changes a graph in place instead.

    Args:
        eids: One edge id, or several. Later ids shift down.
        etype: The relation, if the graph has several.
        store_ids: Whether the edge field `fanin.EID` holds the old ids.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> fanin.remove_edges(g, [0]).edges()
        (tensor([0, 1]), tensor([2, 2]))
    """
    result = clone(require_graph("remove_edges", "g", g))
    for each in g.canonical_etypes if store_ids else ():
        Fields(result, [g.types.relation(each)])[EID] = g.as_ids(np.arange(g.num_edges(each)))
    editing.remove_edges(result, eids, etype)
    return result


def _with_aggregates(g: GraphCore, etype: EdgeType, name: str, reducer: str) -> Any:
    builder = Builder()
    relation = g.relation(builder, etype)
    field = builder.operand(FieldReader(g).read(etype, name), f"the field {quote(name)}", relation.domain)
    if field.dtype not in dtypes.FLOATS:
        raise InvalidArgument(
            f"add_self_loop: 'fill_data' is {reducer!r}, but the field {quote(name)} holds {field.dtype}"
        )
    return values.finish(builder, [build.join_rows([field, build.reduce(build.as_float(field), relation, reducer)])])[0]


@opaque
def batch(graphs: Sequence[G], ndata: Any = ALL, edata: Any = ALL) -> G:
    """One graph that holds the given ones side by side, with their nodes and edges numbered in turn.

    Args:
        graphs: A list of graphs on one engine. Their types must match, and so must their fields.
        ndata: The names of the node fields to take along: by default all, and with None, none.
        edata: The names of the edge fields, likewise.

    Returns:
        A graph that remembers each one's size, for `fanin.readout_nodes`, `fanin.unbatch` and their kin.

    Examples:
        >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
        >>> g.edges()
        (tensor([0, 2, 3]), tensor([1, 3, 4]))
    """
    if not isinstance(graphs, list | tuple) or not graphs:
        raise InvalidArgument(f"batch: 'graphs' is {quote(graphs)}; pass a list of one or more graphs")
    for graph in graphs:
        _refuse_typed_block("batch", graph)
    nodes, edges = (None if given == ALL else _names(given or [], "ndata and edata") for given in (ndata, edata))
    command = DeriveGraph("batch", ndata=nodes, edata=edges)
    result, held = derive(command, graphs), [_held(graph, command) for graph in graphs]
    fields = {}
    for frame, name in dict.fromkeys(key for each in held for key in each):
        # As in DGL, a graph with no rows for a field need not have it.
        parts = {i: each.get((frame, name)) for i, each in enumerate(held) if FieldReader(graphs[i]).count(frame)}
        parts = parts or {i: each[frame, name] for i, each in enumerate(held) if (frame, name) in each}
        kinds = {"no such field" if x is None else arrays.row_type(x): i for i, x in reversed(parts.items())}
        if len(kinds) > 1:
            found = " and ".join(f"{kind} in graph {i}" for kind, i in sorted(kinds.items(), key=lambda pair: pair[1]))
            raise InvalidArgument(f"batch: the graphs differ in the field {quote(name)}: {found}")
        fields[frame, name] = arrays.join([x for x in parts.values() if x is not None])
    return _holding(result, graphs[0], {key: DELETED for g in graphs for key in _hidden(g)} | fields)


def _refuse_typed_block(name: str, g: GraphCore) -> None:
    """The result is no block, so it would show the engine's names for the types."""
    if require_graph(name, "g", g).is_block and g.types.relations != [BIPARTITE]:
        raise InvalidArgument(f"{name}: the graph is a block; convert it with fanin.block_to_graph")


def _names(given: Any, argument: str) -> list[str] | None:
    if given is not None and not (isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)):
        raise InvalidArgument(f"{quote(given)} is no list of field names, which {argument} must be")
    return None if given is None else list(given)


def _held(g: GraphCore, command: DeriveGraph) -> FieldArrays:
    frames, private = set(g.types.frames), (g.home.private or {}).items()
    return host_graph.computed(
        g, {key: x for key, x in private if x is not DELETED and key[0] in frames and command.keeps(*key)}
    )


def _hidden(g: GraphCore) -> dict[Any, Any]:
    """The stored fields that a scope has deleted. The engine still copies them."""
    return {key: x for key, x in (g.home.private or {}).items() if x is DELETED}


def _holding(result: G, source: G, fields: dict[Any, Any]) -> G:
    result.home = source.home.derived(fields, source.torch_device)
    if result.home.own is not None:
        result.made_on = source.torch_device
    return result
