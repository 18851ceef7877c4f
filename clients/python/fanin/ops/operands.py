"""The operands and results of an operator on a graph: one array, or a dict of them by node type or relation."""

from collections.abc import Mapping, Sequence
from typing import Any

from fanin.errors import InvalidArgument, quote
from fanin.fn import TARGETS
from fanin.graphs import bundles
from fanin.handles import Graph
from fanin.ir import Node, build
from fanin.ir.rules import EdgeType, broadcast
from fanin.lazy import values
from fanin.lazy.builder import Builder, FieldName
from fanin.protocol.commands import Frame


class Operand:
    """An argument with a row for each source, edge or destination."""

    def __init__(self, builder: Builder, g: Graph, label: str, data: Any, target: str) -> None:
        self.label, self.target, self.by_type = label, target, isinstance(data, Mapping)
        if self.by_type:
            side = TARGETS[target]
            data = {g.types.node(key, side) if side else g.types.relation(key): rows for key, rows in data.items()}
        frames = bundles.frames(g.types.relations, target)
        if len(frames) > 1 and not self.by_type and not isinstance(data, FieldName):
            raise InvalidArgument(f"{label} needs rows for each of {quote(frames)}; pass a dict, or use g[relation]")
        self.nodes: dict[Frame, Node] = {}
        for frame in frames:
            if self.by_type and frame not in data:
                raise InvalidArgument(f"{label} has no entry for {quote(frame)}; add one, or use g.edge_type_subgraph")
            rows, name = (data[frame], f"{label} of {quote(frame)}") if self.by_type else (data, label)
            self.nodes[frame] = builder.operand(rows, name, builder.frame(g, frame))

    def of(self, etype: EdgeType) -> Node:
        return self.nodes[bundles.frame_for(etype, self.target)]

    def on_edges(self, bundle: Node, etypes: Sequence[EdgeType]) -> Node:
        """Its row at each edge of a bundle, in one shape and dtype."""
        parts = [self.nodes[frame] for frame in bundles.frames(etypes, self.target)]
        shape = broadcast(*(part.shape for part in parts))
        if shape is None:
            shapes = sorted({part.shape for part in parts})
            raise InvalidArgument(f"{self.label} has rows of shapes {quote(shapes)}, which cannot be combined")
        rows = build.join_rows([build.expand(part, part.domain, shape) for part in parts])
        return bundles.on_edges(bundle, rows, self.target)


def deliver(builder: Builder, g: Graph, typed: bool, *results: Mapping[Any, Node]) -> list[Any]:
    """Each result as one array, or as a dict by type."""
    computed = iter(values.finish(builder, [node for result in results for node in result.values()]))
    if not typed:
        return list(computed)
    return [{g.types.key(frame): next(computed) for frame in result} for result in results]


def is_typed(g: Graph, operands: Sequence[Operand]) -> bool:
    return len(g.types.relations) > 1 or any(operand.by_type for operand in operands)
