"""Applies rewrite rules until none matches, keeping the facts that the rules ask about."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from fanin.errors import ResourceExhausted
from fanin.ir import Node, functions, wire
from fanin_service.compiler.fuser import needs_edges
from fanin_service.compiler.lowering import tensor_args

# Ops whose result for a row depends on that row alone.
ROW_WISE = functions.ELEMENTWISE | {"sum", "extreme", "expand", "reshape", "permute", "slice", "cat", "matmul"}
_CHEAP = {"cast": 0, "neg": 1, "add": 1, "sub": 1, "mul": 1}
_COSTLY = 100


class NodeWork(NamedTuple):
    """An edge value that depends on one end alone, as a value of that end."""

    value: Node
    relation: Node
    side: str
    gathers: frozenset[Node]
    cost: int  # of doing it at every edge


class Facts:
    """About nodes that are already in their simplest form."""

    def __init__(self) -> None:
        self.walked: set[Node] = set()  # edge values that a stage can compute without storing them
        self.node_work: dict[Node, NodeWork] = {}
        self.reshapable: dict[tuple[Node, tuple[int, ...]], bool] = {}

    def learn(self, node: Node) -> None:
        row_wise = node.op in ROW_WISE and not self.walked.isdisjoint(node.args)
        if row_wise or needs_edges(node) or node.op == "softmax":
            self.walked.add(node)
        if work := self.as_node_work(node):
            self.node_work[node] = work

    def as_node_work(self, node: Node) -> NodeWork | None:
        if node.op == "gather" and node.args[1].op in ("relation", "bundle"):  # others may have few edges
            return NodeWork(node.args[0], node.args[1], node.attrs["side"], frozenset([node]), 0)
        if node.op not in ROW_WISE or node.op == "expand" or node.domain is None:
            return None
        found = [self.node_work.get(arg) for arg in tensor_args(node) if arg.domain is not None]
        parts = [part for part in found if part]
        if len(parts) < len(found) or len({(part.relation, part.side) for part in parts}) != 1:
            return None
        value = node.with_args([self.node_work[arg].value if arg.domain else arg for arg in node.args])
        gathers = frozenset().union(*(part.gathers for part in parts))
        cost = min(_COSTLY, _CHEAP.get(node.op, _COSTLY) + sum(part.cost for part in parts))
        return NodeWork(value, parts[0].relation, parts[0].side, gathers, cost)


Rule = Callable[[Facts, Node], Node | None]


class Rules:
    def __init__(self) -> None:
        self.by_op: dict[str, list[Rule]] = {}

    def __call__(self, *ops: str) -> Callable[[Rule], Rule]:
        """Registers a rule. Earlier ones are tried first."""

        def register(rule: Rule) -> Rule:
            for op in ops:
                self.by_op.setdefault(op, []).append(rule)
            return rule

        return register


def normalise(roots: Sequence[Node], tables: Sequence[Mapping[str, list[Rule]]], facts: Facts) -> list[Node]:
    """A rule sees a node whose arguments are simplest already. What it returns is simplified in turn."""
    simplest: dict[Node, Node] = {}
    replacement: dict[Node, Node] = {}

    def improve(node: Node) -> Node:
        rebuilt = node.with_args([simplest[arg] for arg in node.args])
        if rebuilt is not node:
            return rebuilt
        results = (rule(facts, node) for table in tables for rule in table.get(node.op, ()))
        return next((result for result in results if result is not None and result is not node), node)

    stack = list(roots)
    while stack:
        node = stack.pop()
        if node in simplest:
            continue
        if waiting := [arg for arg in node.args if arg not in simplest]:
            stack += [node, *waiting]
        elif node in replacement:
            simplest[node] = simplest[replacement[node]]
        elif (better := improve(node)) is node:
            simplest[node] = node
            facts.learn(node)
        else:
            replacement[node] = better
            stack += [node, better]
        if len(replacement) > 2 * wire.MAX_STEPS:
            raise ResourceExhausted(f"the program grows past {wire.MAX_STEPS:,} steps as it is simplified; split it")
    return [simplest[root] for root in roots]
