"""The edges that a call passes messages along, with the fields at their ends."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fanin.graphs import bundles
from fanin.graphs.passing.call import Call, LazyFields, mapped
from fanin.ir import Node, build, make
from fanin.ir.rules import EdgeType
from fanin.lazy import values
from fanin.lazy.builder import Expression, Walk
from fanin.lazy.values import Value

Fields = Mapping[str, Value]


@dataclass(frozen=True)
class Block:
    relation: Expression
    src: Fields  # by node
    dst: Fields
    data: Fields  # by edge
    etype: EdgeType
    senders: Value | None = None  # the positions of the sources, if they are not all the nodes of their type
    receivers: Value | None = None
    selection: Value | None = None  # the ids of the edges, if they are not all the relation's

    def domain(self, part: str) -> Expression:
        node = self.relation.node
        return Expression(node.rows if part == "edge" else node.end(part), self.relation.bindings, self.relation.client)

    def on_edges(self, target: str) -> Fields:
        if target == "e":
            return self.data
        at_edges = functools.partial(bundles.on_edges, target=target)
        return mapped(self.src if target == "u" else self.dst, lambda x: values.apply_to(at_edges, self.relation, x))

    def endpoints(self, side: str) -> Value:
        return values.apply_to(lambda relation: make("endpoints", relation, side=side), self.relation)

    def edge_ids(self) -> Fields:
        def read(part: str) -> Value:
            if part == "edge":
                return node_ids(self.domain("edge"), self.selection)["node"]
            ends, nodes = self.endpoints(part), self.receivers if part == "dst" else self.senders
            return (ends if nodes is None else nodes[ends]).astype("int64")

        return LazyFields(lambda: ("src", "dst", "edge"), read)

    def has_edges(self) -> Value:
        return values.apply_to(lambda relation: build.cast(make("degree", relation, side="dst"), "bool"), self.relation)

    def walked(self, x: Value, side: str, is_mailbox: bool = False) -> Value:
        """An edge value, marked with the end whose edges it is grouped by."""
        node = build.reshape(x.node, (1, *x.node.shape)) if is_mailbox else x.node
        return Value(node, x.bindings, x.client, Walk(self.relation, side, is_mailbox))


def whole(call: Call, etypes: Sequence[EdgeType]) -> Block:
    """All the edges of one relation, or of several that lead to one node type."""
    src, dst, data = (joined([call.fields(frame) for frame in bundles.frames(etypes, target)]) for target in "uve")
    relation = call.expression(lambda builder: bundles.relation(builder, call.graph, etypes))
    return Block(relation, src, dst, data, etypes[0])


def chosen(call: Call, etype: EdgeType, edges: Sequence[np.ndarray], receivers: np.ndarray | None = None) -> Block:
    """Some edges, as `(src, dst, ids)`, between their own ends alone. `receivers`, sorted, are the destinations."""
    src, dst, edge_ids = edges
    nodes = {"src": np.unique(src), "dst": np.unique(dst) if receivers is None else receivers}
    ends = [call.ids(np.searchsorted(nodes[side], each)) for side, each in (("src", src), ("dst", dst))]
    senders, positions, edge_rows = call.ids(nodes["src"]), call.ids(nodes["dst"]), call.ids(edge_ids)

    def relation_of(builder: Any) -> Node:
        domains = [builder.adopt(each).domain for each in (senders, positions)]
        return make("pairs", *map(builder.adopt, ends), *domains, label="the selection")

    sources, destinations = rows_of(call.fields(etype[0]), senders), rows_of(call.fields(etype[2]), positions)
    data = rows_of(call.fields(etype), edge_rows)
    return Block(call.expression(relation_of), sources, destinations, data, etype, senders, positions, edge_rows)


def node_ids(domain: Expression, chosen: Value | None) -> Fields:
    def read(_: str) -> Value:
        return (values.apply_to(lambda rows: make("positions", rows), domain) if chosen is None else chosen).astype(
            "int64"
        )

    return LazyFields(lambda: ["node"], read)


def rows_of(fields: Fields, positions: Value) -> Fields:
    return mapped(fields, lambda x: x[positions])


def joined(parts: Sequence[Fields]) -> Fields:
    """The fields that several types have in common, end to end."""

    def read(name: str) -> Value:
        return values.apply_to(lambda *rows: build.join_rows(rows), *(part[name] for part in parts))

    return (
        parts[0] if len(parts) == 1 else LazyFields(lambda: [n for n in parts[0] if all(n in p for p in parts)], read)
    )
