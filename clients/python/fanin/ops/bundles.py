"""Operands of a graph's relations, one relation or several at once.

Several relations become one bundle, whose edges are theirs end to end. It runs as one kernel however many
there are, and a mean, a softmax or a tie then works across them as it does within one.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from fanin import values
from fanin.builder import Builder, FieldName
from fanin.commands import Frame
from fanin.errors import InvalidArgument, quote
from fanin.fn import TARGETS
from fanin.graphs import Graph
from fanin.ir import Node, build, make
from fanin.ir.rules import EdgeType, broadcast


def frame_for(etype: EdgeType, target: str) -> Frame:
    return etype if target == "e" else etype[0 if target == "u" else 2]


class Operand:
    """An argument with a row for each source, edge or destination: one array, or a dict of them by type."""

    def __init__(self, builder: Builder, g: Graph, label: str, data: Any, target: str) -> None:
        self.label, self.target, self.by_type = label, target, isinstance(data, Mapping)
        if self.by_type:
            resolve = g.to_canonical_etype if target == "e" else g.to_ntype
            data = {resolve(key): rows for key, rows in data.items()}
        frames = dict.fromkeys(frame_for(etype, target) for etype in g.canonical_etypes)
        if len(frames) > 1 and not self.by_type and not isinstance(data, FieldName):
            raise InvalidArgument(
                f"{label} needs rows for each of {quote(list(frames))}; pass a dict, or use g[relation]"
            )
        self.nodes: dict[Frame, Node] = {}
        for frame in frames:
            if self.by_type and frame not in data:
                raise InvalidArgument(f"{label} has no entry for {quote(frame)}; add one, or use g.edge_type_subgraph")
            rows, name = (data[frame], f"{label} of {quote(frame)}") if self.by_type else (data, label)
            self.nodes[frame] = builder.operand(rows, name, builder.frame(g, frame))

    def of(self, etype: EdgeType) -> Node:
        return self.nodes[frame_for(etype, self.target)]


class Bundle:
    def __init__(self, builder: Builder, g: Graph, etypes: Sequence[EdgeType]) -> None:
        self.etypes, graph = etypes, builder.graph(g)
        relations = [make("relation", graph, etype=etype) for etype in etypes]
        self.relation = build.bundle(relations)

    def on_edges(self, operand: Operand) -> Node:
        parts = list(dict.fromkeys(map(operand.of, self.etypes)))
        rows, side = join(parts, operand.label), TARGETS[operand.target]
        return build.gather(rows, self.relation, side) if side else rows

    def split(self, on_edges: Node) -> dict[EdgeType, Node]:
        if len(self.etypes) == 1:
            return {self.etypes[0]: on_edges}
        return {etype: make("part_rows", on_edges, part=part) for part, etype in enumerate(self.etypes)}


def join(parts: Sequence[Node], label: str) -> Node:
    """The rows of several types, end to end, in one shape and dtype."""
    if len(parts) == 1:
        return parts[0]
    shape = broadcast(*(part.shape for part in parts))
    if shape is None:
        raise InvalidArgument(
            f"{label} has rows of shapes {quote(sorted({p.shape for p in parts}))}, which cannot be combined"
        )
    return build.join_rows([build.expand(part, part.domain, shape) for part in parts])


def bundles(builder: Builder, g: Graph, key: Callable[[EdgeType], Hashable]) -> dict[Any, Bundle]:
    groups: dict[Hashable, list[EdgeType]] = {}
    for etype in g.canonical_etypes:
        groups.setdefault(key(etype), []).append(etype)
    return {shared: Bundle(builder, g, etypes) for shared, etypes in groups.items()}


def deliver(builder: Builder, g: Graph, operands: Sequence[Operand], *results: Mapping[Any, Node]) -> list[Any]:
    """Each result as one array, or as a dict by node type or relation where the operands needed dicts."""
    computed = iter(values.finish(builder, [node for result in results for node in result.values()]))
    if not is_typed(g, operands):
        return list(computed)
    return [{g.key_of(frame): next(computed) for frame in result} for result in results]


def is_typed(g: Graph, operands: Sequence[Operand]) -> bool:
    return len(g.canonical_etypes) > 1 or any(operand.by_type for operand in operands)
