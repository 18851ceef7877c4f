"""A program over a distributed graph, as the one program that every worker runs on its shard.

An edge value lies with its edge. A node value is on every worker that holds the node, and the same on each. Anything
else is whole everywhere. So only a reduction needs others: it runs on the shard, and its partial state is merged.
Ids that a program can see, such as winners, are always the whole graph's.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fanin.errors import InvalidArgument
from fanin.ir import Kind, Node, build, dtypes, functions, make, postorder, reducers, rewrite
from fanin.ir.rules import parts_of
from fanin_service.compiler.selection import STORED, WITHIN_ROWS, is_stack

_LOCAL = WITHIN_ROWS | {"expand", "join_rows", "part_rows", "positions", "input"}
_NAMES = {"sample": "csrmask", "sampled_product": "csrmm", "edge_order": "adj_tensors beside other work"}
_LABEL = "the shard"


class Unsupported(Exception):
    """Its text names what the program does."""


class Need(NamedTuple):
    """An input of the workers' program."""

    kind: str  # "graph", "input", "count", "owned", "ids" or "segments"
    node: Node  # the graph, the input, the domain or the relation


def is_sharded(domain: Node | None, graph: Node) -> bool:
    found = {part.args == (graph,) for part in parts_of(domain)} if domain else {False}
    if len(found) > 1:
        raise Unsupported("joining its rows to others")
    return found.pop()


def cut(program: Sequence[Node], graph: Node) -> "Cut":
    """Rows that the program aligns with the graph's, as `fanin.value` has, are shared out too if they can be."""
    nodes = postorder(program)
    if name := next((_NAMES[node.op] for node in nodes if node.op in _NAMES), None):
        raise Unsupported(name)
    aliases = {
        plain: shared
        for node in nodes
        if node.op == "align"
        for plain, shared in ((node.rows, node.args[0].rows), (node.args[0].rows, node.rows))
        if shared.args == (graph,) and plain.op in ("rows", "nodes", "edges") and plain.args != (graph,)
    }

    def realigned(node: Node, args: list[Node]) -> Node:
        return build.align(args[0], args[1], node.attrs["label"]) if node.op == "align" else node.with_args(args)

    if aliases:
        with contextlib.suppress(Unsupported, InvalidArgument):
            return Cut(rewrite(program, realigned, aliases), graph)
    return Cut(program, graph)


class Cut:
    """`outputs` is the workers' program, and `needs` its slots. `results` are the same outputs in the whole graph."""

    def __init__(self, program: Sequence[Node], graph: Node) -> None:
        self.graph, self.results = graph, tuple(program)
        self.needs: dict[Need, int] = {}
        self._exchanges: dict[object, Node] = {}
        self._new: dict[Node, Node] = {}
        self.outputs = rewrite(program, self._rule, self._new)

    def is_sharded(self, domain: Node | None) -> bool:
        return is_sharded(domain, self.graph)

    def _rule(self, node: Node, args: list[Node]) -> Node:
        if node.kind is Kind.GRAPH:
            return make("graph", slot=self._slot("graph", node)) if node is self.graph else node
        if node.kind is Kind.DOMAIN:
            return self._whole(node) if node.op != "union" and not self.is_sharded(node) else node.with_args(args)
        if node.kind is Kind.RELATION:
            return self._relation(node, args)
        if node.op == "input":
            return node.with_args(args, slot=self._slot("input", node))
        domains = [node.domain, *(x if x.kind is Kind.DOMAIN else x.domain for x in node.args)]
        domains += [end for x in node.args if x.kind is Kind.RELATION for end in (x.src, x.dst)]
        if not any(map(self.is_sharded, domains)):
            return node.with_args(args)
        if rule := _RULES.get(node.op):
            return rule(self, node, *args)
        if node.op not in _LOCAL:
            raise Unsupported(node.op)
        return node.with_args(args)

    # Relations. One that leads from plain rows to the graph's is kept as it is in the whole graph.

    def _relation(self, node: Node, args: list[Node]) -> Node:
        if node.op in STORED:
            if not self.is_sharded(node.rows):
                raise Unsupported("one program over its edges and another graph's")
            return node.with_args(args)
        if self.is_sharded(node.rows):
            if is_stack(node):
                return node.with_args([make("join_rows", *[make("positions", args[1])] * len(node.rows.args)), args[1]])
            if self.is_sharded(node.dst) or node.src:
                raise Unsupported("picking its rows by ids that are themselves a value of its nodes or edges")
            if node.op != "segments":
                return node.with_args(args)
            if node.args[0].op != "input":
                raise Unsupported("segments whose lengths the same program computes")
            return make("index", self._input("segments", node, node.rows), args[2], label=_LABEL)
        if node.op == "subset" and self.is_sharded(node.args[0].rows):
            chosen = make("endpoints", make("index", args[1], self._whole(node.args[0].rows), **node.attrs), side="dst")
            ends = [make("endpoints", node.args[0], side=side) for side in build.SIDES]
            picked = [self._pick(self._endpoints(x, args[0]), x.rows, chosen) for x in ends]
            return make("pairs", *picked, *(self._whole(node.end(side)) for side in build.SIDES), label=_LABEL)
        return node.with_args([self._whole(x) if x.kind is Kind.DOMAIN else self._new[x] for x in node.args])

    def _into_shard(self, relation: Node, side: str, work: Callable[[Node], Node]) -> Node:
        """For edges from plain rows to the graph's. Those that end elsewhere lead to a spare row, to be dropped."""
        end = relation.end(side)
        if end.op == "union":
            raise Unsupported("scattering into several node types at once")
        ids = make("find", make("endpoints", self._new[relation], side=side), self._ids(end), past_end=True)
        rows = make("union", self._new[end], make("one_row"))
        return make("part_rows", work(make("index", ids, rows, label=_LABEL)), part=0)

    def _gather(self, node: Node, x: Node, relation: Node) -> Node:
        if self.is_sharded(node.rows) or not self.is_sharded(node.args[0].rows):
            return node.with_args([x, relation])
        return self._pick(x, node.args[0].rows, make("endpoints", relation, side=node.attrs["side"]))

    def _overwrite(self, node: Node, old: Node, new: Node, index: Node) -> Node:
        if self.is_sharded(node.args[1].rows):
            raise Unsupported("writing its rows into others")
        spare = build.expand(build.constant(0, old.dtype), make("one_row"), old.shape)
        longer = make("join_rows", old, spare)
        return self._into_shard(node.args[2], "dst", lambda local: make("overwrite", longer, new, local))

    def _endpoints(self, node: Node, relation: Node) -> Node:
        ends, end = node.with_args([relation]), node.args[0].end(node.attrs["side"])
        return make("lookup", ends, self._ids(end)) if self.is_sharded(node.rows) and self.is_sharded(end) else ends

    # Reductions.

    def _reduction(self, node: Node, *args: Node) -> Node:
        """Of `reduce`, `winner` or `degree`."""
        relation, side = node.args[-1], node.attrs["side"]
        if not self.is_sharded(relation.rows):
            if not self.is_sharded(node.rows):
                return node.with_args(args)
            return self._into_shard(relation, side, lambda local: node.with_args([*args[:-1], local], side="dst"))
        if is_stack(relation):
            whole = node.with_args(args)
            return make("lookup", whole, self._ids(relation.rows)) if node.op == "winner" else whole
        local, own = self._counted_once(relation)
        if node.op == "degree":
            return self._degree(local, side)
        name, shards = node.attrs["reducer"], _Shards(self, own(_widened(args[0])), local, side)
        if node.op == "winner":
            edge = make("lookup", build.winner(shards.message, local, name, side), own(self._ids(relation.rows)))
            return self._merge(f"arg{name}", shards.own(name, -math.inf if name == "max" else math.inf), edge)
        merged = reducers.BY_NAME[name].merge(shards)
        if not reducers.BY_NAME[name].is_linear or node.attrs["empty"] != "0.0":
            has_edges = build.cast(self._degree(local, side), "bool")
            empty = make("constant", number=node.attrs["empty"], dtype=merged.dtype)
            merged = make("where", *build.with_rank([has_edges, merged, empty]))
        return build.cast(merged, node.dtype)

    def _degree(self, local: Node, side: str) -> Node:
        return self._merge("add", make("degree", local, side=side))

    def _softmax(self, node: Node, score: Node, relation: Node) -> Node:
        if not self.is_sharded(node.rows) or is_stack(node.args[1]):
            return node.with_args([score, relation])
        (local, own), side = self._counted_once(node.args[1]), node.attrs["side"]
        state = [make(op, own(score), local, side=side) for op in ("softmax_peak", "softmax_scale")]
        merged = self._merge("softmax", build.cat([build.reshape(x, (1, math.prod(x.shape))) for x in state], 0))
        totals = [build.reshape(build.slice_axis(merged, 0, i, i + 1), node.shape) for i in (0, 1)]
        return make("softmax_weight", score, *(build.gather(total, relation, side) for total in totals))

    def _won(self, node: Node, winner: Node, relation: Node) -> Node:
        if not self.is_sharded(node.rows):
            if not self.is_sharded(node.args[0].rows):
                return node.with_args([winner, relation])
            by_edge = self._pick(winner, node.args[0].rows, make("endpoints", relation, side=node.attrs["side"]))
            itself = make("index", make("positions", relation.rows), relation.rows, label=_LABEL)
            return make("won", by_edge, itself, side="dst")
        return node.with_args([make("find", winner, self._ids(node.rows), past_end=False), relation])

    def _outer(self, node: Node, *factors: Node) -> Node:
        return self._summed(node.with_args([self._owned(x, node.args[0].rows) for x in factors]))

    def _typed_product(self, node: Node, x: Node, y: Node, types: Node) -> Node:
        if not self.is_sharded(node.args[0].rows) or is_stack(node.args[2]):
            raise Unsupported("typed matrix products whose matrices are its rows")
        if node.op == "typed_matmul":
            return node.with_args([x, y, types])
        local, own = self._counted_once(node.args[2])
        return self._summed(node.with_args([own(x), own(y), local]))

    def _summed(self, partial: Node) -> Node:
        return build.cast(self._merge("add", build.cast(partial, dtypes.accumulated_in(partial.dtype))), partial.dtype)

    def _counted_once(self, relation: Node) -> tuple[Node, Callable[[Node], Node]]:
        """The relation without the replicas among its rows, and what drops them from a value of those rows."""
        local = self._new[relation]

        def own(x: Node) -> Node:
            return self._owned(x, relation.rows)

        if relation.op in STORED:
            return local, own
        if relation.op == "whole":
            return make("whole", own(self._ids(relation.rows)).rows), own
        return local.with_args([own(local.args[0]), local.args[1]]), own

    def _merge(self, merger: str, *state: Node) -> Node:
        return self._exchange("merge", *state, merger=merger)

    def _exchange(self, op: str, *args: Node, **attrs: str) -> Node:
        """Numbered, so that workers can check that they are at the same one."""
        key = op, args, *attrs.values()
        return self._exchanges.setdefault(key, make(op, *args, **attrs, serial=len(self._exchanges)))

    # Ids, and moves between domains.

    def _positions(self, node: Node, domain: Node) -> Node:
        return self._ids(node.rows)

    def _lookup(self, node: Node, ids: Node, table: Node) -> Node:
        asked, rows = node.args[0], node.args[1].rows
        if not self.is_sharded(rows):
            return node.with_args([ids, table])
        if asked.op != "winner" or asked.args[1].op not in STORED or asked.args[1].rows is not rows:
            raise Unsupported("looking up ids other than winners")
        # Only the worker that has the winning edge finds it, and the others' -1 loses.
        return self._merge("maximum", make("lookup", make("find", ids, self._ids(rows), past_end=False), table))

    def _in_union(self, node: Node, ids: Node, union: Node) -> Node:
        return node.with_args([ids, self._whole(node.args[1])])

    def _realign(self, node: Node, x: Node, *domain: Node) -> Node:
        """Of `align`, `as_rows` or `as_parameter`: through the whole value, on every worker."""
        if self.is_sharded(rows := node.args[0].domain):
            assert rows is not None
            x = self._pick(x, rows, make("positions", self._whole(rows)))
        whole = node.with_args([x, *map(self._whole, node.args[1:])])
        return build.take(whole, self._ids(node.rows), _LABEL) if self.is_sharded(node.domain) else whole

    def _pick(self, x: Node, domain: Node, ids: Node) -> Node:
        """Rows by their checked ids in the whole graph."""
        here = make("find", ids, self._owned(self._ids(domain), domain), past_end=False)
        return self._exchange("pick", self._owned(x, domain), here)

    def _owned(self, x: Node, domain: Node) -> Node:
        if all(part.op == "edges" for part in parts_of(domain)):
            return x
        if domain.op == "union":
            return make("join_rows", *(self._owned(make("part_rows", x, part=i), d) for i, d in enumerate(domain.args)))
        return make("first_rows", x, make("rows", slot=self._slot("owned", domain)))

    def _whole(self, domain: Node) -> Node:
        """Plain rows, as many as the domain has in the whole graph."""
        if domain.op in ("union", "one_row"):
            return domain.with_args(list(map(self._whole, domain.args)))
        return make("rows", slot=self._slot("count", domain))

    def _ids(self, domain: Node) -> Node:
        return self._input("ids", domain, domain)

    def _input(self, kind: str, node: Node, domain: Node) -> Node:
        (local,) = rewrite([domain], self._rule, self._new)
        return make("input", local, slot=self._slot(kind, node), shape=(), dtype="int32", label=f"the shard's {kind}")

    def _slot(self, kind: str, node: Node) -> int:
        return self.needs.setdefault(Need(kind, node), len(self.needs))


@dataclass(frozen=True)
class _Shards:
    """What a reducer's `merge` builds with. See `reducers.Shards`."""

    cut: Cut
    message: Node
    local: Node
    side: str

    def own(self, reducer: str, empty: float = 0) -> Node:
        return build.reduce(self.message, self.local, reducer, self.side, empty)

    def own_count(self) -> Node:
        return build.cast(make("degree", self.local, side=self.side), self.message.dtype)

    def count(self) -> Node:
        return build.apply("maximum", build.cast(self.cut._degree(self.local, self.side), self.message.dtype), 1)

    def fold(self, function: str, x: Node) -> Node:
        return self.cut._merge(function, x)


_RULES: dict[str, Callable[..., Node]] = {
    **dict.fromkeys(("reduce", "winner", "degree"), Cut._reduction),
    **dict.fromkeys(("typed_matmul", "typed_outer"), Cut._typed_product),
    **dict.fromkeys(("part_of", "within_part"), Cut._in_union),
    **dict.fromkeys(("align", "as_rows", "as_parameter"), Cut._realign),
    "gather": Cut._gather,
    "overwrite": Cut._overwrite,
    "endpoints": Cut._endpoints,
    "softmax": Cut._softmax,
    "won": Cut._won,
    "outer": Cut._outer,
    "positions": Cut._positions,
    "lookup": Cut._lookup,
}


def _widened(message: Node) -> Node:
    """A half's last step in float32, since on one device too a reduction takes it in before it is rounded."""
    if message.dtype not in dtypes.HALVES:
        return message
    if message.op == "sum":
        return message.with_args([_widened(message.args[0])])
    if message.op not in (*functions.UNARY, *functions.BINARY):
        return build.cast(message, "float32")
    return message.with_args(
        [x.with_args([], dtype="float32") if x.op == "constant" else build.cast(x, "float32") for x in message.args]
    )
