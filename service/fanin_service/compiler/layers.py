"""Cuts a deployed program into layers whose rows can be kept, and says which changes make a row stale.

A value's *depth* is the number of reductions over edges beneath it. A layer holds the node values of one depth and type
that anything deeper reads, and the outputs. Each layer is a selection over the kept rows of those below it. Whatever
that selection reads, at whichever level of its field, is all that can make its rows stale.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from fanin.ir import Kind, Node, build, make, postorder, rewrite
from fanin.ir.rules import EdgeType
from fanin_service.compiler.selection import LABEL, STORED, Edges, Nodes, Selection, Space


class Read(NamedTuple):
    """Something that a layer reads at the nodes of one type, in one level of its field."""

    ntype: str
    slot: int | None = None  # of an input; or None for the edges themselves
    etype: EdgeType | None = None  # if it is of the edges that have those nodes at one side
    side: str | None = None


class Layer(NamedTuple):
    depth: int
    ntype: str
    columns: dict[Node, int]  # each value's slot
    selection: Selection  # of distinct nodes, which its outputs have in the same order
    reads: list[set[Read]]  # by level
    hops: list[list[tuple[EdgeType, str]]]  # by level: the edges that lead to it, and the side at which it is
    below: list[tuple[int, Nodes]]  # the layers whose rows it needs, and where
    reads_ids: bool


class Layers:
    """`layers` has the lowest first. If it is empty, `obstacle` says why.

    After the program's own slots come one for each kept value, and then the count of some nodes, and those nodes.
    """

    def __init__(self, outputs: Sequence[Node], slots: int) -> None:
        self.layers: list[Layer] = []
        self.obstacle = ""
        self.layer_of: dict[int, int] = {}  # by slot
        self.slot_of: dict[Node, int] = {}
        nodes = postorder(outputs)
        if any(node.op in ("query_time", "at") for node in nodes):
            self.obstacle = "its rows depend on the time that is asked about"
            return
        self._depths: dict[Node, int] = {}
        for node in nodes:
            walks = node.op in ("reduce", "winner") and node.args[1].op in STORED
            self._depths[node] = max(map(self._depths.__getitem__, node.args), default=0) + walks
        groups = self._cut(outputs)
        for position, (_, values, _) in enumerate(groups):
            for value in values:
                self.layer_of[self.slot_of.setdefault(value, slots + len(self.slot_of))] = position
        self.num_slots = slots + len(self.slot_of) + 2
        made = [self._layer(*group) for group in groups]
        self.layers = [layer for layer in made if layer] if all(made) else []
        self.obstacle = "" if self.layers else "some step needs more of the graph than the edges that lead to a row"

    def _cut(self, outputs: Sequence[Node]) -> list[tuple[int, list[Node], list[Node]]]:
        """Each layer's depth, its values, and the values of lower layers that they read."""
        waiting: dict[tuple[int, Node], dict[Node, None]] = defaultdict(dict)
        for output in outputs:
            waiting[self._depths[output], output.rows][output] = None
        groups = []
        while waiting:
            values = list(waiting.pop(key := max(waiting, key=lambda each: each[0])))

            def is_cut(node: Node, depth: int = key[0]) -> bool:
                is_by_node = node.kind is Kind.TENSOR and node.domain is not None and node.domain.op == "nodes"
                return is_by_node and 0 < self._depths[node] < depth and node.op != "reshape"  # which is only a view

            cuts = list(filter(is_cut, postorder(values, lambda node: () if is_cut(node) else node.args)))
            for cut in cuts:
                waiting[self._depths[cut], cut.rows][cut] = None
            groups.append((key[0], values, cuts))
        return groups[::-1]

    def _layer(self, depth: int, values: list[Node], cuts: list[Node]) -> Layer | None:
        def given(rows: Node, slot: int, like: Any) -> Node:
            return make("input", rows, slot=slot, shape=like.shape, dtype=like.dtype, label=LABEL)

        rows = make("rows", slot=self.num_slots - 2)
        ids = given(rows, self.num_slots - 1, make("positions", rows))
        bodies = rewrite(values, Node.with_args, {cut: given(cut.rows, self.slot_of[cut], cut) for cut in cuts})
        selection = _OfDistinctNodes([build.take(body, ids, LABEL) for body in bodies], self.num_slots)
        if (
            not selection.outputs
            or selection.aligns_types
            or any(x.op == "graph" for x in postorder(selection.outputs))
        ):
            return None

        reads: list[set[Read]] = [set() for _ in range(selection.hops + 1)]
        hops: list[list[tuple[EdgeType, str]]] = [[] for _ in reads]
        below: dict[tuple[int, Nodes], None] = {}
        for block in selection.blocks:
            reads[block.level].add(_at_edges(block, None))
            hops[block.level].append((block.relation.attrs["etype"], block.side or ""))
        for kind, space, node, _ in selection.needs:
            if node and kind == "degree":
                reads[space.level] |= {_at_edges(x, None) for x in Edges(node.args[0], node.attrs["side"], 0).parts()}
            elif node and kind == "rows" and isinstance(space, Edges):
                reads[space.level] |= {_at_edges(part, node.attrs["slot"]) for part in space.parts()}
            elif node and kind == "rows" and isinstance(space, Nodes):
                reads[space.level] |= {Read(each.attrs["ntype"], node.attrs["slot"]) for each in space.groups}
                if node.attrs["slot"] in self.layer_of:
                    below[self.layer_of[node.attrs["slot"]], space] = None
        reads_ids = any(need.kind in ("ids", "endpoints") for need in selection.needs)
        columns = {value: self.slot_of[value] for value in values}
        return Layer(depth, values[0].rows.attrs["ntype"], columns, selection, reads, hops, list(below), reads_ids)


class _OfDistinctNodes(Selection):
    @property
    def aligns_types(self) -> bool:
        return any(domain is not group for domain, group in self._groups.items())

    def _picked(self, root: Node, space: Space) -> Node:
        return self._restricted(root.args[0], space)


def _at_edges(edges: Edges, slot: int | None) -> Read:
    etype = edges.relation.attrs["etype"]
    return Read(etype[0 if edges.side == "src" else 2], slot, etype, edges.side)
