"""A selection in which each row has a time of its own, so that nothing which reads edges is the same for two rows.

A reduction whose messages do not depend on the time is not computed row by row. Its rows are ranges of the same edges,
and share the work, by the pieces that `csrc/extension/cover.h` in the kernels describes.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fanin.ir import Node, build, dtypes, functions, gradients, make, postorder
from fanin.ir.rules import parts_of
from fanin_service.compiler.selection import LABEL, Need, Nodes, Rule, Selection, Space

# A reduction of the results of one of these is the reduction of all their messages.
_MERGING = frozenset(["sum", "mean", "max", "min", "logsumexp", "prod"])
_AMONG_EDGES = frozenset(["softmax", "edge_order", "sampled_product", "sample"])
_OF_NUMBERS = functions.WITHIN_ROWS - {"require", "cat"} | {"expand"}


class Covered(NamedTuple):
    """The edges that any of a level's rows has in range, each once."""

    relation: Node
    side: str
    level: int


class Ends(NamedTuple):
    """The distinct nodes at one end of those."""

    covered: Covered
    side: str

    @property
    def level(self) -> int:
        return self.covered.level


class TimedSelection(Selection):
    """Its outputs can be differentiated by the inputs that are `learned`.

    Args:
        is_timed: Or else the edges are only sampled, and what needs every row may be left to the whole graph.
        shares: Whether every edge in range is kept, so that rows can share their work.
    """

    def __init__(
        self, program: Sequence[Node], first_slot: int, is_timed: bool, shares: bool, learned: Collection[Node]
    ) -> None:
        self.covered: dict[Covered, None] = {}
        self._shares, self._learned, self._active = shares, learned, gradients.dependents(program, learned)
        self._varying, self._lifted = _by_time(postorder(node.args[0] for node in program))
        super().__init__(program, first_slot)
        if is_timed and not self._varying.isdisjoint(postorder(self.outputs)):
            self.outputs, self.obstacle = (), "some step needs more of the graph than the edges that lead to a row"

    def _rule(self, node: Node, space: Space) -> Rule | None:
        if node in self._learned:
            return None
        if node.op == "query_time":
            return Rule([], lambda: self._input(Need("times", space), (), node.dtype))
        if node.op == "expand" and node.args[0] in self._lifted:
            return Rule([(node.args[0], space)], lambda x: build.expand(x, x.rows, node.shape))
        if isinstance(space, Nodes) and self._can_share(node):
            return self._shared(node, space, Covered(node.args[1], node.attrs["side"], space.level))
        return super()._rule(node, space)

    def _has_rows(self, node: Node, arg: Node) -> bool:
        is_number = arg in self._lifted and (
            node.op in functions.ELEMENTWISE or (node in self._lifted and arg is node.args[0])
        )
        return is_number or super()._has_rows(node, arg)

    def _structural_rule(self, node: Node, space: Space) -> Rule | None:
        if isinstance(space, Covered) and node.op == "gather" and node.args[1] is space.relation:
            ends = Ends(space, node.attrs["side"])
            picks = Need("picks", space, side=ends.side)
            return Rule([(node.args[0], ends)], lambda x: build.take(x, self._input(picks), LABEL))
        return None if isinstance(space, Covered | Ends) else super()._structural_rule(node, space)

    def _can_share(self, node: Node) -> bool:
        if not self._shares or node.op != "reduce" or node.args[1].op != "relation" or node.args[0] in self._varying:
            return False
        # Among equals, a gradient goes to the lowest edge id, which pieces in order of time would not find.
        has_winner = node.attrs["reducer"] in ("max", "min") and node in self._active
        return node.attrs["reducer"] in _MERGING and not has_winner

    def _shared(self, node: Node, space: Nodes, covered: Covered) -> Rule:
        self.covered[covered] = None
        is_mean, empty = node.attrs["reducer"] == "mean", node.attrs["empty"]
        how = {"side": "dst", "reducer": "sum" if is_mean else node.attrs["reducer"], "empty": empty}

        def rows(name: str) -> Node:
            return make("rows", slot=self._slot(Need("count", covered, side=name)))

        def reduced(x: Node, sources: str, targets: str, domain: Node) -> Node:
            ends = [self._input(Need("local", covered, side=name), domain=rows(sources)) for name in (sources, targets)]
            pairs = make("pairs", *ends, x.rows, domain, label=LABEL)
            return make("reduce", build.gather(x, pairs, "src"), pairs, **how)

        def by_pieces(message: Node) -> Node:
            message = build.cast(message, dtypes.accumulated_in(message.dtype))
            blocks = reduced(message, "members", "blocks", rows("blocks"))
            out = reduced(build.join_rows([message, blocks]), "pieces", "queries", self._domain(space))
            if is_mean:  # an empty row has its value already
                degree = self._input(Need("degree", space, make("degree", covered.relation, side=covered.side)))
                out = build.apply("div", out, build.apply("maximum", build.cast(degree, out.dtype), 1))
            return build.cast(out, node.dtype)

        return Rule([(node.args[0], covered)], by_pieces)

    def _parts(self, space: Space) -> Sequence[Space]:
        return [space] if isinstance(space, Covered | Ends) else super()._parts(space)

    def _first_rows(self, x: Node, domain: Node) -> Node:
        return build.take(x, make("positions", domain), LABEL) if self._learned else super()._first_rows(x, domain)


def is_on_edges(node: Node) -> bool:
    return node.domain is not None and any(part.op == "edges" for part in parts_of(node.domain))


def _by_time(nodes: Sequence[Node]) -> tuple[set[Node], set[Node]]:
    """The steps that depend on the time; and of those, the parameters that can be given a row for each time."""
    varying: set[Node] = set()
    lifted: set[Node] = set()
    for node in nodes:
        leaves_edges = not is_on_edges(node) and any(map(is_on_edges, node.args))
        picks_edges = node.op in ("gather", "align") and is_on_edges(node.args[0])
        if leaves_edges or picks_edges or node.op in _AMONG_EDGES or not varying.isdisjoint(node.args):
            varying.add(node)
        operands = node.args[:1] if node.op == "matmul" else node.args
        if node.op == "query_time" or (not node.domain and node.op in _OF_NUMBERS and not lifted.isdisjoint(operands)):
            varying.add(node)
            lifted.add(node)
    return varying, lifted
