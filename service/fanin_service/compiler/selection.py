"""Selection pushdown: `value[rows]` as a program over those rows' receptive field alone.

The field is found level by level when the program runs. Level 0 holds the selected nodes, and each later level holds
the one before and then its neighbours, so a value needed at several levels is computed once, at the deepest. The
rewritten program uses the ordinary ops: a level is a domain of rows, and the edges that lead to it are `pairs`.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from fanin.ir import Kind, Node, build, make, postorder, rewrite
from fanin.ir.functions import WITHIN_ROWS
from fanin.ir.node import Shape
from fanin.ir.rules import parts_of

_FIRST_ARGUMENT = frozenset(["lookup", "part_of", "within_part"])
STORED = ("relation", "bundle")
_PASSES = frozenset(["reduce", "winner", "softmax", "matmul", "typed_matmul"])
LABEL = "the receptive field"


class Nodes(NamedTuple):
    """The field's nodes up to a level, for one node type or for several end to end."""

    groups: tuple[Node, ...]  # domains; those that a program aligns with each other share one field
    level: int


class Edges(NamedTuple):
    """All the edges at a level's nodes on one side; or with no side, those that a root picks."""

    relation: Node
    side: str | None
    level: int
    root: Node | None = None

    def parts(self) -> list["Edges"]:
        return [self._replace(relation=each) for each in self.relation.args] if self.relation.op == "bundle" else [self]


class Space(Protocol):
    """Some rows of the field."""

    @property
    def level(self) -> int: ...


class Need(NamedTuple):
    """An input of the rewritten program, which the field gives."""

    kind: str  # "count", "ids", "rows", "degree", "endpoints", "local", "picks" or "times"
    space: Space
    node: Node | None = None  # the input to take rows of, the degree, or the root
    side: str = ""


class Rule(NamedTuple):
    reads: Sequence[tuple[Node, Space]]
    build: Callable[..., Node]  # from those, restricted


class Selection:
    """`outputs` replaces the program, with `needs` bound after its inputs. If there is none, `obstacle` says why."""

    def __init__(self, program: Sequence[Node], first_slot: int) -> None:
        self.roots: dict[Node, Space] = {}
        self.blocks: dict[Edges, None] = {}  # of single relations
        self.needs: dict[Need, int] = {}
        self.outputs: tuple[Node, ...] = ()
        self.obstacle = ""
        self._first_slot = first_slot
        outside = postorder(program, lambda node: () if _is_root(node) else node.args)
        if not any(map(_is_root, outside)):
            return
        self._groups = _aligned_groups(postorder(program))
        self.roots = {node: self._space_of(node) for node in outside if _is_root(node)}
        order = postorder(root.args[0] for root in self.roots)
        rules = self._rules(order)
        if any(node.op in _PASSES and node in rules for node in outside):
            self.obstacle = "the request needs every row as well"
            return
        self._built: dict[Node, dict[Space, Node]] = defaultdict(dict)
        for node in order:
            for space, rule in rules.get(node, {}).items():
                self._built[node][space] = rule.build(*(self._restricted(*read) for read in rule.reads))
        picked = {root: self._picked(root, space) for root, space in self.roots.items()}
        self.outputs = rewrite(program, Node.with_args, picked)

    @property
    def hops(self) -> int:
        return max((block.level + 1 for block in self.blocks if block.side), default=0)

    @functools.cached_property
    def last_hop_only_counts(self) -> bool:
        reads = (need.space for need in self.needs if need.kind == "rows")
        return self.hops > 1 and not any(isinstance(space, Nodes) and space.level == self.hops for space in reads)

    def left_whole(self) -> list[str]:
        """The passes over a whole graph that remain, such as a mean over all its nodes."""
        passes = [node for node in postorder(self.outputs) if node.op in _PASSES]
        return sorted({node.op for node in passes if parts_of(node.args[0].domain or node)[0].op in ("nodes", "edges")})

    def end(self, edges: Edges, side: str) -> Nodes:
        return Nodes(self._groups_of(edges.relation.end(side)), edges.level + (edges.side not in (None, side)))

    def _groups_of(self, domain: Node) -> tuple[Node, ...]:
        return tuple(self._groups.get(part, part) for part in parts_of(domain))

    def _space_of(self, root: Node) -> Space:
        domain = root.args[0].rows
        return Nodes(self._groups_of(domain), 0) if domain.op == "nodes" else Edges(relation_of(domain), None, 0, root)

    def _rules(self, order: Sequence[Node]) -> dict[Node, dict[Space, Rule]]:
        wanted: dict[Node, dict[Space, None]] = defaultdict(dict)
        for root, space in self.roots.items():
            wanted[root.args[0]][space] = None
        rules: dict[Node, dict[Space, Rule]] = {}
        for node in reversed(order):
            for space in _deepest(wanted.get(node, {})):
                if isinstance(space, Edges):
                    self.blocks |= dict.fromkeys(space.parts())
                rule = rules.setdefault(node, {})[space] = self._rule(node, space) or self._from_whole(node, space)
                for operand, where in rule.reads:
                    wanted[operand][where] = None
        return rules

    def _rule(self, node: Node, space: Space) -> Rule | None:
        op, args = node.op, node.args
        if op in WITHIN_ROWS or op in _FIRST_ARGUMENT:
            rowed = [arg for arg in args[: 1 if op in _FIRST_ARGUMENT else None] if self._has_rows(node, arg)]
            kept = args[1:] if op in _FIRST_ARGUMENT else ()

            def same(*new: Node) -> Node:
                swapped = dict(zip(rowed, new, strict=True))
                return node.with_args([*(swapped.get(arg, arg) for arg in args[: len(args) - len(kept)]), *kept])

            return Rule([(arg, space) for arg in rowed], same)
        if op == "input":
            return Rule([], lambda: self._input(Need("rows", space, node), node.shape, node.dtype, node.attrs["label"]))
        if op == "positions":
            return Rule([], lambda: self._input(Need("ids", space)))
        if op == "align":
            return Rule([(args[0], space)], lambda x: x)
        if op == "expand":
            reads = [(args[0], space)] if args[0].domain else []
            return Rule(reads, lambda x=args[0]: node.with_args([x, self._domain(space)]))
        if op in ("gather", "typed_matmul") and (index := args[-1]).op == "index":  # a lookup for each row
            reads = [(index.args[0], space), *([(args[0], space)] if op == "typed_matmul" else [])]
            return Rule(reads, lambda ids, *x: node.with_args([*x, args[-2], index.with_args([ids, index.args[1]])]))
        return self._structural_rule(node, space)

    def _has_rows(self, node: Node, arg: Node) -> bool:
        return arg.domain is not None

    def _structural_rule(self, node: Node, space: Space) -> Rule | None:
        if isinstance(space, Nodes):
            return self._node_rule(node, space) if self._groups_of(node.rows) == space.groups else None
        assert isinstance(space, Edges)
        return self._edge_rule(node, space) if node.domain is space.relation.domain else None

    def _node_rule(self, node: Node, space: Nodes) -> Rule | None:
        op, args = node.op, node.args
        if op == "degree" and args[0].op in STORED:
            return Rule([], lambda: self._input(Need("degree", space, node)))
        if op in ("reduce", "winner") and args[1].op in STORED:
            edges = Edges(args[1], node.attrs["side"], space.level)

            def reduced(message: Node) -> Node:
                local = node.with_args([message, self._relation(edges)])
                return local if op == "reduce" else make("lookup", local, self._input(Need("ids", edges)))

            return Rule([(args[0], edges)], reduced)
        if op == "reduce" and args[0].op == "join_rows" and is_stack(args[1]):

            def across(*parts: Node) -> Node:
                owners = _join(*[make("positions", domain := self._domain(space))] * len(parts))
                return node.with_args([_join(*parts), args[1].with_args([owners, domain])])

            return Rule([(part, space) for part in args[0].args], across)
        if op == "join_rows":
            return Rule([(x, Nodes((group,), space.level)) for x, group in zip(args, space.groups, strict=True)], _join)
        if op == "part_rows" and all(part.op == "nodes" for part in args[0].rows.args):
            return Rule([(args[0], Nodes(self._groups_of(args[0].rows), space.level))], lambda x: node.with_args([x]))
        return None

    def _edge_rule(self, node: Node, space: Edges) -> Rule | None:
        op, args, side = node.op, node.args, node.attrs.get("side", "")
        if op == "endpoints" and args[0] is space.relation:
            return Rule([], lambda: self._input(Need("endpoints", space, side=side)))
        if op in ("gather", "softmax") and args[1] is space.relation and (op == "gather" or side == space.side):
            read = args[0], self.end(space, side) if op == "gather" else space
            return Rule([read], lambda x: node.with_args([x, self._relation(space)]))
        if op == "join_rows":
            return Rule(list(zip(args, space.parts(), strict=True)), _join)
        if op == "part_rows" and space.side:
            parts = args[0].rows.args
            if all(part.op == "edges" and part.args == parts[0].args for part in parts):
                bundle = make("bundle", *map(relation_of, parts))
                return Rule([(args[0], space._replace(relation=bundle))], lambda x: node.with_args([x]))
        return None

    def _from_whole(self, node: Node, space: Space) -> Rule:
        return Rule([], lambda: build.take(node, self._input(Need("ids", space)), LABEL))

    def _restricted(self, node: Node, space: Space) -> Node:
        built = self._built[node]
        if space in built:
            return built[space]
        assert isinstance(space, Nodes)
        deeper = next(x for other, x in built.items() if isinstance(other, Nodes) and other.groups == space.groups)
        return self._first_rows(deeper, self._domain(space))

    def _first_rows(self, x: Node, domain: Node) -> Node:
        return make("first_rows", x, domain)

    def _picked(self, root: Node, space: Space) -> Node:
        rows = self._restricted(root.args[0], space)
        if isinstance(space, Edges):
            return make("align", rows, root.rows, label=LABEL)
        return build.take(rows, self._input(Need("picks", space, root), domain=root.rows), LABEL)

    def _slot(self, need: Need) -> int:
        return self.needs.setdefault(need, self._first_slot + len(self.needs))

    def _parts(self, space: Space) -> Sequence[Space]:
        if isinstance(space, Edges):
            return space.parts()
        assert isinstance(space, Nodes)
        return [Nodes((group,), space.level) for group in space.groups]

    def _domain(self, space: Space) -> Node:
        domains = [make("rows", slot=self._slot(Need("count", part))) for part in self._parts(space)]
        return domains[0] if len(domains) == 1 else make("union", *domains)

    def _input(
        self, need: Need, shape: Shape = (), dtype: str = "int32", label: str = LABEL, domain: Node | None = None
    ) -> Node:
        rows = domain or self._domain(need.space)
        return make("input", rows, slot=self._slot(need), shape=shape, dtype=dtype, label=label)

    def _relation(self, edges: Edges) -> Node:
        ends = [self._input(Need("local", edges, side=side)) for side in build.SIDES]
        return make("pairs", *ends, *(self._domain(self.end(edges, side)) for side in build.SIDES), label=LABEL)


def selects_rows(program: Sequence[Node]) -> bool:
    return any(map(_is_root, postorder(program)))


def _is_root(node: Node) -> bool:
    """Rows of a graph's nodes or edges, by ids that are known before anything runs."""
    if node.op != "gather" or (index := node.args[1]).op != "index":
        return False
    ids = index.args[0]
    return ids.op == "input" and ids.rows.op == "rows" and index.end("dst").op in ("nodes", "edges")


def is_stack(relation: Node) -> bool:
    """Whether it leads from several values of the same nodes to those nodes, row by row, as a cross reducer's does."""
    if relation.op != "index" or relation.args[0].op != "join_rows" or relation.end("dst").op != "nodes":
        return False
    return all(part is make("positions", relation.end("dst")) for part in relation.args[0].args)


def _join(*parts: Node) -> Node:
    return make("join_rows", *parts)


def relation_of(edges: Node) -> Node:
    return make("relation", edges.args[0], etype=edges.attrs["etype"])


def _deepest(spaces: dict[Space, None]) -> list[Space]:
    def stands_for(space: Space) -> object:
        return space.groups if isinstance(space, Nodes) and len(space.groups) == 1 else space

    return list({stands_for(space): space for space in sorted(spaces, key=lambda space: space.level)}.values())


def _aligned_groups(nodes: Sequence[Node]) -> dict[Node, Node]:
    """One domain for each set of node types, of any graphs, whose rows the program reads as each other's."""
    groups: dict[Node, Node] = {}
    for node in nodes:
        if node.kind is Kind.TENSOR and node.op == "align" and node.rows.op == node.args[0].rows.op == "nodes":
            kept, merged = (groups.get(domain, domain) for domain in (node.rows, node.args[0].rows))
            groups = {
                domain: kept if group is merged else group for domain, group in (groups | {merged: merged}).items()
            }
    return groups
