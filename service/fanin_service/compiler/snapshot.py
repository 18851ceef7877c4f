"""A program on only some of its graphs' edges, for a query as of a time that no receptive field can answer."""

from collections.abc import Sequence
from typing import NamedTuple

from fanin.errors import InvalidArgument
from fanin.ir import Kind, Node, build, make, rewrite
from fanin.ir.rules import parts_of
from fanin_service.compiler.selection import relation_of
from fanin_service.compiler.timed import is_on_edges

_LABEL = "the edges in range"


class Part(NamedTuple):
    """An input of the rewritten program."""

    kind: str  # "time"; or of the edges that count: their "count", "ids", "src" or "dst"
    relation: Node | None = None
    within: Node | None = None  # the bundle that numbers them, if there is one


class Snapshot:
    """`outputs` replaces the program, with `needs` bound after its inputs. Nodes stay as they are."""

    def __init__(self, program: Sequence[Node], first_slot: int) -> None:
        self.needs: dict[Part, int] = {}
        self._first_slot = first_slot
        self.outputs = rewrite(program, self._rule)

    def _rule(self, node: Node, args: list[Node]) -> Node:
        if node.op == "query_time":
            return make("input", slot=self._slot(Part("time")), shape=(), dtype=node.dtype, label="'as_of'")
        if node.op == "edges":
            return self._rows(relation_of(node))
        if node.op in ("relation", "bundle"):
            ends = [self._input(side, node) for side in build.SIDES]
            return make("pairs", *ends, node.end("src"), node.end("dst"), label=_LABEL)
        if node.op == "winner" and node.args[1].op in ("relation", "bundle"):
            return make("lookup", node.with_args(args), self._input("ids", node.args[1]))
        if node.op in ("part_of", "within_part"):  # of ids in the whole graph
            return node.with_args([args[0], node.args[1]])
        enters = node.op in ("input", "positions", "as_rows") or (node.op == "align" and not is_on_edges(node.args[0]))
        if enters and node.kind is Kind.TENSOR and is_on_edges(node):
            kept = self._input("ids", build.bundle(list(map(relation_of, parts_of(node.rows)))))
            return build.take(node.with_args([*args[:-1], node.rows]), kept, _LABEL)
        if node.op in ("subset", "as_parameter", "edge_order", "align") and is_on_edges(node.args[0]):
            raise _by_id()
        if node.op in ("index", "segments") and any(part.op == "edges" for part in parts_of(node.args[1])):
            raise _by_id()
        return node.with_args(args)

    def _slot(self, part: Part) -> int:
        return self.needs.setdefault(part, self._first_slot + len(self.needs))

    def _rows(self, relation: Node) -> Node:
        return make("rows", slot=self._slot(Part("count", relation)))

    def _input(self, kind: str, within: Node) -> Node:
        parts = [
            make(
                "input",
                self._rows(each),
                slot=self._slot(Part(kind, each, within)),
                shape=(),
                dtype="int32",
                label=_LABEL,
            )
            for each in (within.args if within.op == "bundle" else [within])
        ]
        return build.join_rows(parts)


def _by_id() -> InvalidArgument:
    return InvalidArgument("the program picks edges by id or by position, and those have no meaning as of a time")
