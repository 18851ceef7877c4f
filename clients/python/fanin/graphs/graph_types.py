"""A graph's node types and relations, by every name that a caller may give them.

A block has each node type twice, as sources and as destinations. The engine knows those by two names, and callers
by one, as in DGL. On any other graph the names are the same.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fanin.errors import InvalidArgument, NotFound, quote
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import BIPARTITE, HOMOGENEOUS, Frame

Relation = str | EdgeType | None  # a name, a triple, the triple joined by colons, or None for the only one

_PREFIXES = {"src": "SRC/", "dst": "DST/"}
_UNTYPED = {"src": BIPARTITE[0], "dst": BIPARTITE[2]}


def block_type(ntype: str, side: str) -> str:
    """The engine's name for one side of a block's node type."""
    return _UNTYPED[side] if ntype == HOMOGENEOUS[0] else _PREFIXES[side] + ntype


def block_relation(etype: EdgeType) -> EdgeType:
    return block_type(etype[0], "src"), etype[1], block_type(etype[2], "dst")


class Types:
    """`nodes`, `relations` and `sides` hold the engine's names, and so does what a look-up returns."""

    def __init__(
        self, nodes: Sequence[str], relations: Sequence[EdgeType], is_block: bool = False, is_view: bool = False
    ) -> None:
        self.relations, self.is_block, self.is_view = list(relations), is_block, is_view
        receivers = {dst for _, _, dst in relations}
        if is_block:
            receivers = {ntype for ntype in nodes if ntype == _UNTYPED["dst"] or ntype.startswith(_PREFIXES["dst"])}
        self.is_unibipartite = receivers.isdisjoint(src for src, _, _ in relations)
        self.sides = {
            side: [ntype for ntype in nodes if not self.is_unibipartite or (ntype in receivers) == (side == "dst")]
            for side in _PREFIXES
        }
        self.nodes = [*self.sides["src"], *self.sides["dst"]] if is_block else list(nodes)
        self.form = repr((self.nodes, self.relations, is_block))  # as text, which keeps its hash
        self._nodes = {side: self._by_name(side) for side in (None, *self.sides)}
        self._relations: dict[Any, list[EdgeType]] = {None: self.relations}
        for etype in relations:
            for key in {etype, self.name(etype), etype[1], ":".join(self.name(etype))}:
                self._relations.setdefault(key, []).append(etype)

    @property
    def frames(self) -> list[Frame]:
        return [*self.nodes, *self.relations]

    def node(self, ntype: str | None = None, side: str | None = None) -> str:
        """With no `side`, a block's type means its sources. As in DGL, `SRC/` or `DST/` before it names the side."""
        return self._only(self._nodes[side], ntype, "node type")

    def relation(self, etype: Relation = None) -> EdgeType:
        return self._only(self._relations, etype, "relation")

    def path(self, etypes: Any, label: str) -> list[EdgeType]:
        """Some relations, each of which starts where the one before it ends."""
        if not isinstance(etypes, list | tuple) or not etypes:
            raise InvalidArgument(f"{label} is {quote(etypes)}; pass a list of one or more relations")
        steps = list(map(self.relation, etypes))
        for before, after in itertools.pairwise(steps):
            if before[2] != after[0]:
                ends = (
                    f"{quote(before[1])} ends at {quote(before[2])}, and {quote(after[1])} starts at {quote(after[0])}"
                )
                raise InvalidArgument(f"{label} does not join up: {ends}")
        return steps

    def name(self, frame: Frame) -> Any:
        """What callers know a node type or a relation as."""
        if not self.is_block:
            return frame
        if not isinstance(frame, str):
            return self.name(frame[0]), frame[1], self.name(frame[2])
        return HOMOGENEOUS[0] if frame in _UNTYPED.values() else frame.partition("/")[2]

    def names(self, frames: Sequence[Frame]) -> list[Any]:
        return list(map(self.name, frames))

    def key(self, frame: Frame) -> Frame:
        """What results are keyed by: a node type, a relation's name, or its triple if the name is repeated."""
        return self.name(frame) if isinstance(frame, str) or len(self._relations[frame[1]]) > 1 else frame[1]

    def of_relations(self, relations: Sequence[EdgeType]) -> "Types":
        ends = {ntype for etype in relations for ntype in etype[::2]}
        return Types([ntype for ntype in self.nodes if ntype in ends], relations, self.is_block, is_view=True)

    def of_relation(self, etype: EdgeType) -> "Types":
        """As in DGL, its source's type comes first."""
        return Types(list(dict.fromkeys(etype[::2])), [etype], self.is_block, is_view=True)

    def in_order(self, nodes: Sequence[str]) -> "Types":
        """With the node types in that order, if they are the same ones. An engine sorts them."""
        if list(nodes) == self.nodes or set(nodes) != set(self.nodes):
            return self
        return shared_types(tuple(nodes), tuple(self.relations), self.is_block)

    def as_whole(self) -> "Types":
        return Types(self.nodes, self.relations, self.is_block)

    def as_block(self) -> "Types":
        return Types(self.nodes, self.relations, is_block=True)

    def _by_name(self, side: str | None) -> dict[Any, list[str]]:
        own = self.sides[side] if side else self.nodes
        named = own if self.is_block else self.nodes
        sides = [] if not self.is_unibipartite else [side] if side else _PREFIXES
        prefixed = {_PREFIXES[each] + self.name(ntype): [ntype] for each in sides for ntype in self.sides[each]}
        plain = {key: [ntype] for ntype in reversed(named) for key in (ntype, self.name(ntype))}
        return {None: own} | prefixed | plain

    def _only(self, by_key: dict[Any, list[Any]], wanted: Any, what: str) -> Any:
        try:
            matches = by_key[wanted]
        except (KeyError, TypeError):
            known = self.names(by_key[None])
            raise NotFound(f"the graph has no {what} {quote(wanted)}; it has {quote(known)}") from None
        if len(matches) != 1:
            raise InvalidArgument(f"name one {what} of {quote(self.names(matches))}")
        return matches[0]


@functools.lru_cache(64)
def shared_types(nodes: tuple[Any, ...], relations: tuple[Any, ...], is_block: bool = False) -> Types:
    """Types never change, and every graph of a data set has the same."""
    return Types(nodes, relations, is_block)


def by_type(given: Any, resolve: Callable[[Any], Any]) -> dict[Any, Any]:
    """A dict by type, or what stands for the only type, with its keys resolved."""
    return {resolve(key): x for key, x in (given if isinstance(given, Mapping) else {None: given}).items()}
