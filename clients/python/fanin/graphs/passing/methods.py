"""The message-passing methods of a graph. They differ only in which edges they use and which rows they write.

A message function is a `fanin.fn` built-in, a list of them, or a Python function of `edges`; likewise
a reduce function, of `nodes`. An apply function then sees the reduced values among `nodes.data`.

Edges are given by id or as `(u, v)`. Each call's writes commit together, and touch only the chosen rows.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fanin import arrays, fn
from fanin.base import ALL, is_all
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.graphs import bundles, selections
from fanin.graphs.core import GraphCore
from fanin.graphs.graph_types import Relation
from fanin.graphs.passing import blocks, functions
from fanin.graphs.passing.blocks import Block, Fields
from fanin.graphs.passing.bucketing import Eager
from fanin.graphs.passing.call import Call, LazyFields, layered, run
from fanin.ir import Node, build
from fanin.ir.rules import EdgeType
from fanin.lazy import values
from fanin.lazy.values import Value
from fanin.protocol.commands import Frame


class _Sent(NamedTuple):
    edge_ids: np.ndarray
    waiting: np.ndarray  # of each: not yet received or sent again
    messages: dict[str, arrays.Array]


def update_all(
    g: GraphCore, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Relation = None
) -> None:
    """Send a message along every edge, and reduce at every node, into node fields.

        h[v] = reduce(message(u, e, v) for each edge e from u to v)

    A node with no in-edges gets 0. Python functions are traced on lazy Values and fused, so wrap one that needs real
    arrays in `fanin.eager`. Each returns a dict by name. The call's writes commit together.

    Args:
        message_func: A built-in such as `fn.copy_u("x", "m")`, a list of them, or a function of `edges`, whose `src`,
            `dst` and `data` give each field with a row per edge.
        reduce_func: A built-in such as `fn.sum("m", "h")`, a list of them, or a function of `nodes`, whose `data` gives
            their fields, and whose `mailbox` gives each message as `(nodes, degree, ...)`.
        apply_node_func: A function of `nodes` that runs last, and sees the reduced values among `nodes.data`.
        etype: Use only this relation. By default, all that lead to a node type reduce together.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.update_all(fn.copy_u("x", "m"), fn.sum("m", "h"))
        >>> g.ndata["h"].numpy()
        array([0., 1., 3.])
        >>> g.update_all(lambda edges: {"m": edges.src["x"]}, lambda nodes: {"h": nodes.mailbox["m"].mean(1)})
        >>> g.ndata["h"].numpy()
        array([0. , 1. , 1.5])
    """
    relations = _relations(g, etype)

    def body(call: Call) -> None:
        for etypes in bundles.grouped(relations, lambda each: each[2]).values():
            block = blocks.whole(call, etypes)
            # A Python function may tell the relations apart, so it sees one at a time.
            senders = [blocks.whole(call, [each]) for each in etypes] if callable(message_func) else [block]
            messages = blocks.joined([functions.send(call, each, message_func) for each in senders])
            _reduce_and_write(call, block, messages, reduce_func, apply_node_func)

    is_built_in = type(reduce_func) is fn.Reduce and apply_node_func is None
    run(g, (message_func, reduce_func, *relations), _reads(relations, message_func) if is_built_in else (), body)


def multi_update_all(
    g: GraphCore, etype_dict: Mapping[Any, Sequence[Any]], cross_reducer: Any, apply_node_func: Any = None
) -> None:
    """Reduce each relation by itself, then combine those that lead to one node type.

    Args:
        etype_dict: By relation, `(message_func, reduce_func)` as for `update_all`, or those and an apply function.
        cross_reducer: `sum`, `mean`, `max`, `min`, `stack`, or a function of the list of results. A built-in such as
            `fn.sum` stands for its name.
        apply_node_func: A function of `nodes` that runs last, and sees the combined values among `nodes.data`.

    Examples:
        >>> edges = {("user", "follows", "user"): ([0], [2]), ("user", "pays", "user"): ([1], [2])}
        >>> g = fanin.connect().create_graph(edges)
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> functions = fn.copy_u("x", "m"), fn.sum("m", "h")
        >>> g.multi_update_all({"follows": functions, "pays": functions}, "sum")
        >>> g.ndata["h"].numpy()
        array([0., 0., 3.])
    """
    if not isinstance(etype_dict, Mapping):
        raise InvalidArgument(f"multi_update_all: 'etype_dict' is {quote(etype_dict)}; pass a dict by relation")
    if getattr(cross_reducer, "__module__", None) == fn.__name__:
        cross_reducer = cross_reducer.__name__
    if not callable(cross_reducer):
        require_choice("multi_update_all: 'cross_reducer'", cross_reducer, functions.CROSS_REDUCERS)
    call = Call(g)
    results: dict[str, dict[str, list[tuple[Block, Value]]]] = {}
    for etype, given in sorted({g.types.relation(key): f for key, f in etype_dict.items()}.items()):
        if not isinstance(given, tuple | list) or len(given) not in (2, 3):
            raise InvalidArgument(f"multi_update_all: {quote(etype[1])} has {quote(given)}; pass 2 or 3 functions")
        block = blocks.whole(call, [etype])
        for name, x in _reduce(call, block, functions.send(call, block, given[0]), *given[1:]).items():
            results.setdefault(etype[2], {}).setdefault(name, []).append((block, x))
    for ntype, by_name in results.items():
        combined = {name: functions.across_relations(call, ntype, x, cross_reducer) for name, x in by_name.items()}
        if apply_node_func is not None:
            fields = layered(combined, call.fields(ntype))
            combined |= functions.apply(call, ntype, fields, None, apply_node_func)
        call.write(ntype, combined)
    call.commit()


def pull(
    g: GraphCore, v: Any, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Relation = None
) -> None:
    """Update some nodes from their in-edges. One with none gets 0, and other nodes keep their rows.

    Args:
        v: One node, or several.
        message_func: The message function, as for `update_all`.
        reduce_func: The reduce function, as for `update_all`.
        apply_node_func: A function of `nodes` that then runs on the updated nodes.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.pull([2], fn.copy_u("x", "m"), fn.sum("m", "x"))
        >>> g.ndata["x"].numpy()
        array([1., 2., 3.])
    """
    call, etype = Call(g), g.types.relation(etype)
    nodes = np.unique(selections.nodes(call.reader, etype[2], v, "pull: 'v'"))
    block = blocks.chosen(call, etype, selections.find(call.reader, etype, "pull: 'v'", dst=nodes), nodes)
    _reduce_and_write(call, block, functions.send(call, block, message_func), reduce_func, apply_node_func)
    call.commit()


def push(
    g: GraphCore, u: Any, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Relation = None
) -> None:
    """Send along the out-edges of some nodes, and update the nodes that they reach. Others keep their rows.

    Args:
        u: One node, or several.
        message_func: The message function, as for `update_all`.
        reduce_func: The reduce function, as for `update_all`.
        apply_node_func: A function of `nodes` that then runs on the updated nodes.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.push([1], fn.copy_u("x", "m"), fn.sum("m", "x"))
        >>> g.ndata["x"].numpy()
        array([1., 2., 2.])
    """
    call, etype = Call(g), g.types.relation(etype)
    edges = selections.find(
        call.reader, etype, "push: 'u'", src=selections.nodes(call.reader, etype[0], u, "push: 'u'")
    )
    _pass_along(call, etype, edges, message_func, reduce_func, apply_node_func)


def send_and_recv(
    g: GraphCore, edges: Any, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Relation = None
) -> None:
    """Send along some edges, and update the nodes that they reach. Others keep their rows.

    Args:
        edges: Edge ids, or a tuple `(u, v)` for every edge between those pairs.
        message_func: The message function, as for `update_all`.
        reduce_func: The reduce function, as for `update_all`.
        apply_node_func: A function of `nodes` that then runs on the updated nodes.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.send_and_recv([0], fn.copy_u("x", "m"), fn.sum("m", "x"))
        >>> g.ndata["x"].numpy()
        array([1., 1., 4.])
    """
    call, etype = Call(g), g.types.relation(etype)
    found = selections.edges(call.reader, etype, edges, "send_and_recv: 'edges'")
    _pass_along(call, etype, found, message_func, reduce_func, apply_node_func)


def send(g: GraphCore, edges: Any, message_func: Any, etype: Relation = None) -> None:
    """Compute messages now, and hold them in this handle for `recv`. They replace any waiting on those edges.

    Args:
        edges: Edge ids, or a tuple `(u, v)` for every edge between those pairs.
        message_func: The message function, as for `update_all`.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.send([1, 2], fn.copy_u("x", "m"))
        >>> g.recv([2], fn.sum("m", "x"))
        >>> g.ndata["x"].numpy()
        array([1., 2., 3.])
    """
    call, etype = Call(g), g.types.relation(etype)
    found = _distinct(selections.edges(call.reader, etype, edges, "send: 'edges'"))
    messages = functions.send(call, blocks.chosen(call, etype, found), message_func)
    computed = dict(zip(messages, call.fetch(list(messages.values())), strict=True))
    _withdraw(g, etype, found[2])
    g.home.pending[etype].append(_Sent(found[2], np.ones(len(found[2]), bool), computed))


def recv(g: GraphCore, v: Any, reduce_func: Any, apply_node_func: Any = None, etype: Relation = None) -> None:
    """Reduce the messages that `send` left for some nodes, once. If none waits, only the apply function runs.

    Args:
        v: One node, or several.
        reduce_func: The reduce function, as for `update_all`.
        apply_node_func: A function of `nodes` that then runs on the updated nodes.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.send([1, 2], fn.copy_u("x", "m"))
        >>> g.recv([2], fn.sum("m", "x"))
        >>> g.ndata["x"].numpy()
        array([1., 2., 3.])
    """
    call, etype = Call(g), g.types.relation(etype)
    nodes = np.unique(selections.nodes(call.reader, etype[2], v, "recv: 'v'"))
    edges, sent = (
        selections.find(call.reader, etype, "recv: 'v'", dst=nodes),
        g.home.pending.get(etype, []),
    )
    waiting = np.isin(edges[2], np.concatenate([edges[2][:0], *(each.edge_ids[each.waiting] for each in sent)]))
    if waiting.any():
        edges = [part[waiting] for part in edges]
        block = blocks.chosen(call, etype, edges, nodes)
        _reduce_and_write(call, block, _waiting(call, sent, edges[2]), reduce_func, apply_node_func)
    elif apply_node_func is not None:
        _apply_to_rows(call, etype[2], nodes, apply_node_func)
    call.commit()
    _withdraw(g, etype, edges[2])


def apply_nodes(g: GraphCore, func: Any, v: Any = ALL, ntype: str | None = None) -> None:
    """Set node fields from a function of the nodes' own fields.

    Args:
        func: A function of `nodes`, which reads `nodes.data` and returns a dict by field name.
        v: One node, or several. By default, all. Other nodes keep their rows.
        ntype: The node type, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.apply_nodes(lambda nodes: {"y": nodes.data["x"] * 2})
        >>> g.ndata["y"].numpy()
        array([2., 4., 8.])
    """
    call, ntype = Call(g), g.types.node(ntype)
    nodes = None if is_all(v) else _distinct([selections.nodes(call.reader, ntype, v, "apply_nodes: 'v'")])[0]
    _apply_to_rows(call, ntype, nodes, func)
    call.commit()


def apply_edges(g: GraphCore, func: Any, edges: Any = ALL, etype: Relation = None) -> None:
    """Set edge fields from each edge's own fields and those of its ends.

    Args:
        func: A message function, as for `update_all`. Each message becomes the edge field of its name.
        edges: Edge ids, or a tuple `(u, v)`. By default, all. Other edges keep their rows.
        etype: The relation. Without it or `edges`, every relation.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.apply_edges(fn.u_add_v("x", "x", "y"))
        >>> g.edata["y"].numpy()
        array([3., 5., 6.])
    """
    relations = _relations(g, etype) if is_all(edges) else [g.types.relation(etype)]

    def body(call: Call) -> None:
        for each in relations:
            block, ids = _edge_block(g, call, each, edges, "apply_edges: 'edges'")
            call.write(each, functions.send(call, block, func), ids)

    run(g, (func, *relations), _reads(relations, func) if is_all(edges) else (), body)


def group_apply_edges(g: GraphCore, group_by: str, func: Any, edges: Any = ALL, etype: Relation = None) -> None:
    """Set edge fields from a function that sees each node's edges together.

    Args:
        group_by: `src` groups a node's outgoing edges, `dst` its incoming ones.
        func: A function of `edges`, whose fields have the shape `(nodes, degree, ...)`, as its results must.
        edges: Edge ids, or a tuple `(u, v)`. By default, all.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.edata["w"] = np.array([10.0, 20.0, 30.0])
        >>> g.group_apply_edges("dst", lambda edges: {"share": edges.data["w"] / edges.data["w"].sum(1, keepdim=True)})
        >>> g.edata["share"].numpy()
        array([1. , 0.4, 0.6])
    """
    require_choice("group_apply_edges: 'group_by'", group_by, build.SIDES)
    call, etype = Call(g), g.types.relation(etype)
    block, ids = _edge_block(g, call, etype, edges, "group_apply_edges: 'edges'")
    call.write(etype, functions.apply_to_groups(call, block, group_by, func), ids)
    call.commit()


def prop_nodes(
    g: GraphCore,
    nodes_generator: Iterable[Any],
    message_func: Any,
    reduce_func: Any,
    apply_node_func: Any = None,
    etype: Relation = None,
) -> None:
    """`pull` for each set of nodes in turn, so that a later set sees what an earlier one wrote.

    Args:
        nodes_generator: The sets of nodes, such as the levels of a tree.
        message_func: The message function, as for `update_all`.
        reduce_func: The reduce function, as for `update_all`.
        apply_node_func: A function of `nodes` that then runs on the updated nodes.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.prop_nodes([[1], [2]], fn.copy_u("x", "m"), fn.sum("m", "x"))
        >>> g.ndata["x"].numpy()
        array([1., 1., 2.])
    """
    for nodes in nodes_generator:
        pull(g, nodes, message_func, reduce_func, apply_node_func, etype)


def prop_edges(
    g: GraphCore,
    edges_generator: Iterable[Any],
    message_func: Any,
    reduce_func: Any,
    apply_node_func: Any = None,
    etype: Relation = None,
) -> None:
    """`send_and_recv` for each set of edges in turn, so that a later set sees what an earlier one wrote.

    Args:
        edges_generator: The sets of edges, each as ids or as `(u, v)`.
        message_func: The message function, as for `update_all`.
        reduce_func: The reduce function, as for `update_all`.
        apply_node_func: A function of `nodes` that then runs on the updated nodes.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.prop_edges([[0], [2]], fn.copy_u("x", "m"), fn.sum("m", "x"))
        >>> g.ndata["x"].numpy()
        array([1., 1., 1.])
    """
    for edges in edges_generator:
        send_and_recv(g, edges, message_func, reduce_func, apply_node_func, etype)


def filter_nodes(g: GraphCore, predicate: Any, nodes: Any = ALL, ntype: str | None = None) -> arrays.Array:
    """The positions of the nodes for which a condition holds.

    Args:
        predicate: A function of `nodes`, which reads `nodes.data` and returns a boolean for each.
        nodes: Those to test. By default, all.
        ntype: The node type, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.filter_nodes(lambda nodes: nodes.data["x"] > 1)
        array([1, 2])
    """
    call, ntype = Call(g), g.types.node(ntype)
    found = selections.nodes(call.reader, ntype, nodes, "filter_nodes: 'nodes'")
    fields = blocks.rows_of(call.fields(ntype), ids := call.ids(found))
    return _kept(call, found, functions.apply(call, ntype, fields, ids, _as_field(predicate)))


def filter_edges(g: GraphCore, predicate: Any, edges: Any = ALL, etype: Relation = None) -> arrays.Array:
    """The ids of the edges for which a condition holds.

    Args:
        predicate: A function of `edges`, which reads `edges.src`, `edges.dst` or `edges.data`, and returns a boolean
            for each.
        edges: Those to test, as ids or as `(u, v)`. By default, all.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.edata["w"] = np.array([10.0, 20.0, 30.0])
        >>> g.filter_edges(lambda edges: edges.data["w"] > 15)
        array([1, 2])
    """
    call, etype = Call(g), g.types.relation(etype)
    found = selections.edges(call.reader, etype, edges, "filter_edges: 'edges'")
    return _kept(call, found[2], functions.send(call, blocks.chosen(call, etype, found), _as_field(predicate)))


def _relations(g: GraphCore, etype: Relation) -> list[EdgeType]:
    return g.types.relations if etype is None else [g.types.relation(etype)]


def _reads(relations: Sequence[EdgeType], message: Any) -> list[tuple[Frame, str]]:
    """The fields that a built-in reads. Those of a Python function are not known before it runs."""
    operands = message.operands if type(message) is fn.Message else ()
    return [(bundles.frame_for(etype, target), name) for target, name in operands for etype in relations]


def _edge_block(g: GraphCore, call: Call, etype: EdgeType, edges: Any, label: str) -> tuple[Block, Value | None]:
    if is_all(edges):
        return blocks.whole(call, [etype]), None
    found = _distinct(selections.edges(call.reader, etype, edges, label))
    return blocks.chosen(call, etype, found), call.ids(found[2])


def _withdraw(g: GraphCore, etype: EdgeType, edge_ids: np.ndarray) -> None:
    pending = g.home.pending
    sent = [each._replace(waiting=each.waiting & ~np.isin(each.edge_ids, edge_ids)) for each in pending.get(etype, [])]
    pending[etype] = [each for each in sent if each.waiting.any()]


def _as_field(predicate: Any) -> Any:
    def keep(batch: Any) -> dict[str, Any]:
        return {"keep": predicate(batch)}

    return Eager(keep) if isinstance(predicate, Eager) else keep


def _kept(call: Call, ids: np.ndarray, results: Mapping[str, Value]) -> arrays.Array:
    mask = arrays.to_numpy(call.fetch([results["keep"]])[0])
    if mask.size != len(ids):
        raise InvalidArgument(f"the predicate gave shape {mask.shape}; return one boolean for each of {len(ids)} rows")
    return call.graph.as_ids(ids[mask.ravel() != 0])


def _distinct(columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The first row for each id in the last column, in the caller's order."""
    firsts = selections.firsts(columns[-1])
    return [column[firsts] for column in columns]


def _reduce(call: Call, block: Block, messages: Fields, reduce_func: Any, apply_func: Any = None) -> dict[str, Value]:
    reduced = functions.receive(call, block, messages, reduce_func)
    if apply_func is None:
        return reduced
    return reduced | functions.apply(call, block.etype[2], layered(reduced, block.dst), block.receivers, apply_func)


def _reduce_and_write(call: Call, block: Block, messages: Fields, reduce_func: Any, apply_func: Any) -> None:
    call.write(block.etype[2], _reduce(call, block, messages, reduce_func, apply_func), block.receivers)


def _pass_along(call: Call, etype: EdgeType, edges: Sequence[np.ndarray], message_func: Any, *funcs: Any) -> None:
    if not len(edges[2]):
        return
    order = np.argsort(edges[2], kind="stable")  # so that the lowest edge id wins a tie
    block = blocks.chosen(call, etype, [part[order] for part in edges], np.unique(edges[1]))
    if callable(message_func) and (np.diff(order) < 0).any():  # it may hold data in the caller's order
        messages = blocks.rows_of(
            functions.send(call, blocks.chosen(call, etype, edges), message_func), call.ids(order)
        )
    else:
        messages = functions.send(call, block, message_func)
    _reduce_and_write(call, block, messages, *funcs)
    call.commit()


def _apply_to_rows(call: Call, ntype: str, nodes: np.ndarray | None, func: Any) -> None:
    ids = None if nodes is None else call.ids(nodes)
    fields = call.fields(ntype) if ids is None else blocks.rows_of(call.fields(ntype), ids)
    call.write(ntype, functions.apply(call, ntype, fields, ids, func), ids)


def _waiting(call: Call, sent: Sequence[_Sent], edge_ids: np.ndarray) -> Fields:
    """The messages on some edges, in their order. An edge that was sent none of some name has 0 for it."""
    every_id = np.concatenate([np.where(each.waiting, each.edge_ids, -1) for each in sent])
    order = np.argsort(every_id)
    rows = call.ids(order[np.searchsorted(every_id, edge_ids, sorter=order)])

    def read(name: str) -> Value:
        sample = call.rows(next(each.messages[name] for each in sent if name in each.messages), "a message").node

        def join(*parts: Node) -> Node:
            zero = build.constant(0, sample.dtype)
            filled = [
                x if name in each.messages else build.expand(zero, x.domain, sample.shape)
                for x, each in zip(parts, sent, strict=True)
            ]
            return build.join_rows(filled)

        parts = [call.rows(each.messages.get(name, each.edge_ids), f"the message {quote(name)}") for each in sent]
        return values.apply_to(join, *parts)[rows]

    return LazyFields(lambda: {name: None for each in sent for name in each.messages}, read)
