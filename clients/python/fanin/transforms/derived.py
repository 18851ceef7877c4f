"""New graphs from stored ones, made where they live. The originals are left as they are.

Private fields are in the handle, so those are carried over here, with their gradients, and stay private.
"""

import contextlib
import dataclasses
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

from fanin import arrays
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
from fanin.protocol.commands import BIPARTITE, DeriveGraph, Frame, GraphPart
from fanin.torch_hooks.dynamo import opaque


def derive(command: DeriveGraph, graphs: Sequence[G]) -> G:
    builder, first = Builder(), require_graph(command.operation, "g", graphs[0])
    builder.graph(first)
    for graph in graphs:
        if type(graph) is not type(first) or graph.client is not first.client:
            builder.graph(require_graph(command.operation, "g", graph))  # checks that they share an engine
    parts = [GraphPart(g.ref, g.types.relations if g.types.is_view else None) for g in graphs]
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
def reverse(
    g: G,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    *,
    share_ndata: bool | None = None,
    share_edata: bool | None = None,
) -> G:
    """A new graph with each edge turned round, under the same id. It shares the original's memory.

    Args:
        copy_ndata: Whether to keep the node fields.
        copy_edata: Whether to keep the edge fields.
        share_ndata: DGL's older name for `copy_ndata`, which it overrides.
        share_edata: Likewise for `copy_edata`.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> fanin.reverse(g).edges()
        (tensor([1, 2, 2]), tensor([0, 0, 1]))
    """
    refuse_typed_block("reverse", g)
    copy_ndata = copy_ndata if share_ndata is None else share_ndata
    return turned_round(g, copy_ndata, copy_edata if share_edata is None else share_edata)


def clone(g: G) -> G:
    """A new, unnamed graph with the same edges, fields and attributes. They share memory until one of them changes.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> twin = g.clone()
        >>> twin.add_edges(2, 0)
        >>> g.num_edges(), twin.num_edges()
        (3, 4)
    """
    twin = turned_round(turned_round(g))
    twin.types = g.types.as_whole()
    vars(twin).update(g._extras())
    return twin


def turned_round(g: G, copy_ndata: bool = True, copy_edata: bool = True) -> G:
    command = DeriveGraph("reverse", ndata=None if copy_ndata else [], edata=None if copy_edata else [])
    result, held = derive(command, [g]), hidden_fields(g) | held_fields(g, command)
    if g._sizes:
        result._sizes = {_turned(frame): sizes for frame, sizes in g._sizes.items()}
    return holding(result, g, {(_turned(frame), name): x for (frame, name), x in held.items()})


def _turned(frame: Frame) -> Frame:
    return frame if isinstance(frame, str) else frame[::-1]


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
        "add_self_loop", etype=etype, fill_data=number, filled=field_names(edge_feat_names, "edge_feat_names")
    )
    with deleted_on_failure(derive(command, [g])) as result:
        held = held_fields(g, command)
        for (frame, name), x in held.items():
            if frame == etype:
                held[frame, name] = arrays.with_filled_rows(x, g.num_nodes(etype[0]), command.fill_for(name), name)
        fields = Fields(holding(result, g, hidden_fields(g) | held), [etype])
        if isinstance(fill_data, str):
            names = [name for name in fields if command.filled is None or name in command.filled]
            fields.update({name: _with_aggregates(g, etype, name, fill_data) for name in names})
        return result._with_attributes_of(g)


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
    editing.remove_edges(result, eids, etype, store_ids)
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


def refuse_typed_block(name: str, g: GraphCore) -> None:
    """The result is no block, so it would show the engine's names for the types."""
    if require_graph(name, "g", g).types.is_block and g.types.relations != [BIPARTITE]:
        raise InvalidArgument(f"{name}: the graph is a block; convert it with fanin.block_to_graph")


def field_names(given: Any, argument: str) -> list[str] | None:
    if given is not None and not (isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)):
        raise InvalidArgument(f"{quote(given)} is no list of field names, which {argument} must be")
    return None if given is None else list(given)


def held_fields(g: GraphCore, command: DeriveGraph) -> FieldArrays:
    frames, private = set(g.types.frames), (g.home.private or {}).items()
    return host_graph.computed(
        g, {key: x for key, x in private if x is not DELETED and key[0] in frames and command.keeps(*key)}
    )


def hidden_fields(g: GraphCore) -> dict[Any, Any]:
    """The stored fields that a scope has deleted. The engine still copies them."""
    return {key: x for key, x in (g.home.private or {}).items() if x is DELETED}


def holding(result: G, source: G, fields: dict[Any, Any]) -> G:
    result.home = source.home.derived(fields, source.torch_device)
    if result.home.own is not None:
        result.made_on = source.torch_device
    result.types = result.types.in_order(source.types.nodes)
    if source._initializers:
        result._initializers = source._initializers
    return result
