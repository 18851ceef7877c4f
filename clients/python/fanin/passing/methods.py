"""The message-passing methods of a graph. They differ only in which edges they use and which rows they write."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from fanin import arrays, commands, values
from fanin.dynamo import opaque_methods
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.ir import Node, build
from fanin.ir.rules import EdgeType
from fanin.passing import blocks, functions
from fanin.passing.blocks import Block, Fields
from fanin.passing.call import Call, LazyFields, layered
from fanin.values import Value

if TYPE_CHECKING:
    from fanin.graphs import Graph

Relation = str | EdgeType | None
ALL = "__ALL__"  # DGL's name for every node or edge; None means the same


class _Sent(NamedTuple):
    edge_ids: np.ndarray
    waiting: np.ndarray  # of each: not yet received or sent again
    messages: dict[str, arrays.Array]


@opaque_methods
class MessagePassing:
    """A message function is a `fanin.fn` built-in, a list of them, or a Python function of `edges`; likewise
    a reduce function, of `nodes`. An apply function then sees the reduced values among `nodes.data`.

    Edges are given by id or as `(u, v)`. Each call's writes commit together, and touch only the chosen rows.
    """

    @property
    def _graph(self) -> "Graph":
        return cast("Graph", self)

    def update_all(
        self, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Relation = None
    ) -> None:
        """Send along every edge and reduce at every node. Without `etype`, all relations reduce together."""
        call = Call(self._graph)
        by_destination: dict[str, list[EdgeType]] = {}
        for each in self._relations(etype):
            by_destination.setdefault(each[2], []).append(each)
        for etypes in by_destination.values():
            block = blocks.whole(call, etypes)
            # A Python function may tell the relations apart, so it sees one at a time.
            senders = [blocks.whole(call, [each]) for each in etypes] if callable(message_func) else [block]
            messages = blocks.joined([functions.send(call, each, message_func) for each in senders])
            _reduce_and_write(call, block, messages, reduce_func, apply_node_func)
        call.commit()

    def multi_update_all(
        self, etype_dict: Mapping[Any, Sequence[Any]], cross_reducer: Any, apply_node_func: Any = None
    ) -> None:
        """Reduce each relation by itself, then combine those that lead to one node type.

        Args:
            etype_dict: By relation, `(message_func, reduce_func)` or those and an apply function.
            cross_reducer: `sum`, `mean`, `max`, `min`, `stack`, or a function of the list of results.
        """
        if not isinstance(etype_dict, Mapping):
            raise InvalidArgument(f"multi_update_all: 'etype_dict' is {quote(etype_dict)}; pass a dict by relation")
        if not callable(cross_reducer):
            require_choice("multi_update_all: 'cross_reducer'", cross_reducer, functions.CROSS_REDUCERS)
        call = Call(self._graph)
        results: dict[str, dict[str, list[tuple[Block, Value]]]] = {}
        for etype, given in sorted({self._graph.to_canonical_etype(key): f for key, f in etype_dict.items()}.items()):
            if not isinstance(given, tuple | list) or len(given) not in (2, 3):
                raise InvalidArgument(f"multi_update_all: {quote(etype[1])} has {quote(given)}; pass 2 or 3 functions")
            block = blocks.whole(call, [etype])
            for name, x in _reduce(call, block, functions.send(call, block, given[0]), *given[1:]).items():
                results.setdefault(etype[2], {}).setdefault(name, []).append((block, x))
        for ntype, by_name in results.items():
            combined = {name: functions.across_relations(parts, cross_reducer) for name, parts in by_name.items()}
            if apply_node_func is not None:
                fields = layered(combined, call.fields(ntype))
                combined |= functions.apply(call, ntype, fields, None, apply_node_func)
            call.write(ntype, combined)
        call.commit()

    def pull(
        self, v: Any, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Relation = None
    ) -> None:
        """Update the nodes `v` from their in-edges. One with none gets 0."""
        call, etype = Call(self._graph), self._graph.to_canonical_etype(etype)
        nodes = np.unique(self._nodes(v, "pull: 'v'", call, etype[2]))
        block = blocks.chosen(call, etype, self._find(etype, "pull: 'v'", dst=nodes), nodes)
        _reduce_and_write(call, block, functions.send(call, block, message_func), reduce_func, apply_node_func)
        call.commit()

    def push(
        self, u: Any, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Relation = None
    ) -> None:
        """Send along the out-edges of the nodes `u`, and update the nodes that they reach."""
        call, etype = Call(self._graph), self._graph.to_canonical_etype(etype)
        edges = self._find(etype, "push: 'u'", src=self._nodes(u, "push: 'u'", call, etype[0]))
        _pass_along(call, etype, edges, message_func, reduce_func, apply_node_func)

    def send_and_recv(
        self, edges: Any, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Relation = None
    ) -> None:
        """Send along some edges, and update the nodes that they reach."""
        call, etype = Call(self._graph), self._graph.to_canonical_etype(etype)
        found = self._edges(edges, "send_and_recv: 'edges'", call, etype)
        _pass_along(call, etype, found, message_func, reduce_func, apply_node_func)

    def send(self, edges: Any, message_func: Any, etype: Relation = None) -> None:
        """Compute messages now, and hold them in this handle for `recv`. They replace any waiting on those edges."""
        call, etype = Call(self._graph), self._graph.to_canonical_etype(etype)
        found = _distinct(self._edges(edges, "send: 'edges'", call, etype))
        messages = functions.send(call, blocks.chosen(call, etype, found), message_func)
        computed = dict(zip(messages, call.fetch(list(messages.values())), strict=True))
        self._withdraw(etype, found[2])
        self._graph.scopes.pending[etype].append(_Sent(found[2], np.ones(len(found[2]), bool), computed))

    def recv(self, v: Any, reduce_func: Any, apply_node_func: Any = None, etype: Relation = None) -> None:
        """Reduce the messages that wait for the nodes `v`, once. If none does, only the apply function runs."""
        call, etype = Call(self._graph), self._graph.to_canonical_etype(etype)
        nodes = np.unique(self._nodes(v, "recv: 'v'", call, etype[2]))
        edges, sent = self._find(etype, "recv: 'v'", dst=nodes), self._graph.scopes.pending.get(etype, [])
        waiting = np.isin(edges[2], np.concatenate([edges[2][:0], *(each.edge_ids[each.waiting] for each in sent)]))
        if waiting.any():
            edges = [part[waiting] for part in edges]
            block = blocks.chosen(call, etype, edges, nodes)
            _reduce_and_write(call, block, _waiting(call, sent, edges[2]), reduce_func, apply_node_func)
        elif apply_node_func is not None:
            _apply_to_rows(call, etype[2], nodes, apply_node_func)
        call.commit()
        self._withdraw(etype, edges[2])

    def apply_nodes(self, func: Any, v: Any = ALL, ntype: str | None = None) -> None:
        """Set node fields from `func(nodes)`."""
        call, ntype = Call(self._graph), self._graph.to_ntype(ntype)
        _apply_to_rows(
            call, ntype, None if _is_all(v) else _distinct([self._nodes(v, "apply_nodes: 'v'", call, ntype)])[0], func
        )
        call.commit()

    def apply_edges(self, func: Any, edges: Any = ALL, etype: Relation = None) -> None:
        """Set edge fields from a message function. Without `etype` or `edges`, on every relation."""
        call = Call(self._graph)
        for each in self._relations(etype) if _is_all(edges) else [self._graph.to_canonical_etype(etype)]:
            block, ids = self._edge_block(call, each, edges, "apply_edges: 'edges'")
            call.write(each, functions.send(call, block, func), ids)
        call.commit()

    def group_apply_edges(self, group_by: str, func: Any, edges: Any = ALL, etype: Relation = None) -> None:
        """Like `apply_edges`, but `func` sees `(nodes, degree, ...)`: the edges grouped by their `src` or `dst`."""
        require_choice("group_apply_edges: 'group_by'", group_by, build.SIDES)
        call, etype = Call(self._graph), self._graph.to_canonical_etype(etype)
        block, ids = self._edge_block(call, etype, edges, "group_apply_edges: 'edges'")
        call.write(etype, functions.apply_to_groups(call, block, group_by, func), ids)
        call.commit()

    def _relations(self, etype: Relation) -> list[EdgeType]:
        return self._graph.canonical_etypes if etype is None else [self._graph.to_canonical_etype(etype)]

    def _nodes(self, nodes: Any, label: str, call: Call, ntype: str) -> np.ndarray:
        count = call.count(ntype)
        if _is_all(nodes):
            return np.arange(count)
        positions = arrays.to_numpy(self._graph.positions(_listed(nodes), label, ntype))
        if (outside := (positions < 0) | (positions >= count)).any():
            raise InvalidArgument(
                f"{label}[{outside.argmax()}] is {positions[outside][0]}, but there are {count} nodes"
            )
        return positions.astype(np.int64)

    def _edges(self, edges: Any, label: str, call: Call, etype: EdgeType) -> list[np.ndarray]:
        if isinstance(edges, tuple) and len(edges) == 2:
            src, dst = self._nodes(edges[0], label, call, etype[0]), self._nodes(edges[1], label, call, etype[2])
            if len(src) != len(dst) and 1 not in (len(src), len(dst)):
                raise InvalidArgument(f"{label} has {len(src)} sources and {len(dst)} destinations; pass pairs")
            src, dst = np.broadcast_arrays(src, dst)
            return self._find(etype, label, src=src.copy(), dst=dst.copy())
        ids = np.arange(call.count(etype)) if _is_all(edges) else arrays.as_ids(_listed(edges), label)
        return self._find(etype, label, edge_ids=ids)

    def _find(self, etype: EdgeType, label: str, **by: Any) -> list[np.ndarray]:
        found = self._graph.client.send(commands.FindEdges(self._graph.ref, etype, label, **by))
        return [arrays.to_numpy(found[part]) for part in ("src", "dst", "edge_ids")]

    def _edge_block(self, call: Call, etype: EdgeType, edges: Any, label: str) -> tuple[Block, Value | None]:
        if _is_all(edges):
            return blocks.whole(call, [etype]), None
        found = _distinct(self._edges(edges, label, call, etype))
        return blocks.chosen(call, etype, found), call.ids(found[2])

    def _withdraw(self, etype: EdgeType, edge_ids: np.ndarray) -> None:
        pending = self._graph.scopes.pending
        sent = [
            each._replace(waiting=each.waiting & ~np.isin(each.edge_ids, edge_ids)) for each in pending.get(etype, [])
        ]
        pending[etype] = [each for each in sent if each.waiting.any()]


def _is_all(selection: Any) -> bool:
    return selection is None or (isinstance(selection, str) and selection == ALL)


def _listed(ids: Any) -> Any:
    if isinstance(ids, range | list | tuple):
        return list(ids)
    return [ids.item() if hasattr(ids, "item") else ids] if np.ndim(ids) == 0 else ids


def _distinct(columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The first row for each id in the last column, in the caller's order."""
    firsts = np.sort(np.unique(columns[-1], return_index=True)[1])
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
