"""Several relations as one, for operators and message passing alike.

A bundle's edges are its relations' end to end. It runs as one kernel however many there are, and a mean, a softmax
or a tie then works across them as it does within one.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from fanin.fn import TARGETS
from fanin.graphs.core import GraphCore
from fanin.ir import Node, build, make
from fanin.ir.rules import EdgeType
from fanin.lazy.builder import Builder
from fanin.protocol.commands import Frame


def grouped(etypes: Iterable[EdgeType], key: Callable[[EdgeType], Hashable]) -> dict[Any, list[EdgeType]]:
    groups: dict[Hashable, list[EdgeType]] = {}
    for etype in etypes:
        groups.setdefault(key(etype), []).append(etype)
    return groups


def relation(builder: Builder, g: GraphCore, etypes: Sequence[EdgeType]) -> Node:
    graph = builder.graph(g)
    return build.bundle([make("relation", graph, etype=etype) for etype in etypes])


def frame_for(etype: EdgeType, target: str) -> Frame:
    return etype if target == "e" else etype[0 if target == "u" else 2]


def frames(etypes: Iterable[EdgeType], target: str) -> list[Frame]:
    """Whose rows, end to end, are the bundle's sources (`u`), edges (`e`) or destinations (`v`)."""
    return list(dict.fromkeys(frame_for(etype, target) for etype in etypes))


def on_edges(bundle: Node, rows: Node, target: str) -> Node:
    return build.gather(rows, bundle, side) if (side := TARGETS[target]) else rows


def split(rows: Node, etypes: Sequence[EdgeType]) -> dict[EdgeType, Node]:
    """A bundle's edge rows, by relation."""
    if len(etypes) == 1:
        return {etypes[0]: rows}
    return {etype: make("part_rows", rows, part=part) for part, etype in enumerate(etypes)}
