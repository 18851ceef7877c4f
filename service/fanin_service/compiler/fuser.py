"""Decides which step computes each node of a program.

Reductions, and whatever torch computes, have one home. Elementwise work has none until its result
must be in memory: until then every stage that uses it computes it again, in registers. A result joins
an existing stage if it walks the same edges, fits the same kernel and makes no cycle.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fanin.ir import Kind, Node, dtypes, postorder
from fanin_kernels.launch import softmax_sweep
from fanin_kernels.limits import MAX_OPERANDS
from fanin_service.compiler.layout import MAX_TERMS, is_small, lay_out
from fanin_service.compiler.lowering import REDUCTIONS, Body, Use, can_inline, computes_integers, tensor_args
from fanin_service.compiler.terms import Form, Role, Term, unrounded

_STAGES_TRIED = 8  # the latest that a result might join
_NARROW_BYTES = 16  # scattered writes this small each cost a cache line, which threads fight over


@dataclass(eq=False)
class Group:
    """The nodes of one step: a stage's, or with no body, a single node that torch computes."""

    body: Body | None
    needs: set[Node] = field(default_factory=set)


def step_args(node: Node) -> list[Node]:
    """The arguments that are computed. Graphs and domains are only looked up."""
    return [arg for arg in node.args if arg.kind in (Kind.TENSOR, Kind.RELATION)]


def loaded_by(roots: Iterable[Term]) -> list[Node]:
    return [term.source for term in postorder(roots) if term.form is Form.LOAD]


class Leaning(NamedTuple):
    """All that a plan knows of its graph."""

    side: str = "dst"  # that a stage walks if it could walk either: the one that the edges came in order of
    # Narrow edge results are then written from that side even at the cost of another stage, or another gather.
    firmly: bool = False
    groups_types: bool = False  # whether the rules of grouping.py repay sorting the edges again


def fuse(outputs: Sequence[Node], leaning: Leaning) -> dict[Node, Group]:
    """The step of every node that has one."""
    return _Fuser(outputs, leaning).homes


class _Fuser:
    def __init__(self, outputs: Sequence[Node], leaning: Leaning) -> None:
        self._leaning = leaning
        self.homes: dict[Node, Group] = {}
        self._stages: dict[Node, list[Group]] = defaultdict(list)  # by relation
        order = postorder(outputs, step_args)
        self._winners = {node for node in order if node.op == "winner"}
        floating = {node for node in order if can_inline(node) or node.op in ("gather", "won", "constant")}
        stored = {
            *outputs,
            *(arg for n in order if n not in floating and n.op not in REDUCTIONS for arg in step_args(n)),
        }
        bulk: dict[Node, int] = {}  # at least the size of each node's region
        for node in order:
            if can_inline(node):
                bulk[node] = 1 + sum(1 if arg in self.homes else bulk.get(arg, 1) for arg in tensor_args(node))
                if bulk[node] > MAX_OPERANDS:
                    bulk[node] = self._keep_small(node)
            if node in stored or node not in floating:
                self._place(node)

    def _region(self, node: Node) -> list[Node]:
        """The node, the elementwise work under it that has no home, and what that work reads."""
        return postorder([node], lambda each: tensor_args(each) if self._floats(each) else [])

    def _floats(self, node: Node) -> bool:
        return node not in self.homes and can_inline(node)

    def _keep_small(self, node: Node) -> int:
        """Store operands until the node's region could be one kernel, so that no later search is over a larger one."""
        while True:
            region = self._region(node)
            loads = sum(not self._floats(each) and each.op != "constant" for each in region)
            inlined = list(filter(self._floats, tensor_args(node)))
            if not inlined or (loads < MAX_OPERANDS and len(region) < MAX_TERMS):
                return len(region)
            self._place(max(inlined, key=lambda arg: len(self._region(arg))))

    def _place(self, node: Node) -> None:
        if node in self.homes:
            return
        if node.op in REDUCTIONS or node.op == "won" or (can_inline(node) and not _is_copy(node)):
            self._place_in_stage(node)
            return
        for arg in step_args(node):
            self._place(arg)
        self.homes[node] = Group(None, set(step_args(node)))

    def _place_in_stage(self, node: Node) -> None:
        fresh, role, candidates = self._options(node)
        alike = [(group, each) for group, each in candidates if group.body and group.body.double == fresh.double]
        if any(self._join(group, (node, each)) for group, each in alike[:_STAGES_TRIED]):
            return
        group = Group(fresh, {fresh.relation} if fresh.relation else set())
        while not self._join(group, (node, role)):
            self._place(self._cut(fresh, (node, role)))
        if fresh.relation:
            self._stages[fresh.relation].append(group)

    def _options(self, node: Node) -> tuple[Body, Role, list[tuple[Group, Role]]]:
        """The empty body that the node would start, its role there, and the stages that it might join instead."""
        double = self._needs_double(node)
        if node.op in REDUCTIONS:
            relation, side = node.args[1], node.attrs["side"]
            same_side = [group for group in self._stages[relation] if group.body and group.body.side == side]
            return Body(node.rows, double, relation, side), Role.ROW, [(group, Role.ROW) for group in same_side[::-1]]

        region = self._region(node)
        gathers = [n for n in region if n not in self.homes and needs_edges(n)]
        if gathers:
            relation = gathers[0].args[1]
            sides = {gather.attrs["side"] for gather in gathers if gather.args[1] is relation}
            is_narrow = math.prod(node.shape) * dtypes.itemsize(node.dtype) <= _NARROW_BYTES
            insists = self._leaning.firmly and is_narrow and relation.op == "relation" and not self._may_be_swept(node)
            side = self._leaning.side if insists or self._leaning.side in sides else sides.pop()
            fitting = [g for g in self._stages[relation] if not insists or (g.body and g.body.side == side)]
            stages = [(group, Role.EDGE) for group in fitting[::-1]]
            return Body(relation.end(side), double, relation, side), Role.EDGE, stages
        producers = {
            (group, role): None
            for operand in reversed(region)
            if (group := self.homes.get(operand)) and group.body
            for role in (Role.ROW, Role.EDGE)
            if (operand, role) in group.body.roots
        }
        return Body(node.rows, double), Role.ROW, list(producers)

    def _may_be_swept(self, node: Node) -> bool:
        """A sweep reads and writes in the edges' order too, but takes only a whole softmax."""
        is_narrow = math.prod(node.shape) <= softmax_sweep.MOST_COLUMNS and node.dtype != "float64"
        return node.op == "softmax_weight" and is_narrow and node.args[0] in self.homes

    def _needs_double(self, root: Node) -> bool:
        def operands(node: Node) -> list[Node]:
            fused = node is root or (node not in self.homes and (can_inline(node) or node.op == "gather"))
            return tensor_args(node) if fused else []

        # On the CPU, an int64 needs a lane as wide as a float64's.
        nodes = postorder([root], operands)
        return any(node.dtype == "float64" or (operands(node) and computes_integers(node)) for node in nodes)

    def _join(self, group: Group, root: Use) -> bool:
        while True:
            assert group.body is not None
            body = group.body.with_root(root, self.homes, self._winners)
            if body is None or lay_out(body.roots) is None:
                return False
            needs = loaded_by([body.roots[root]])
            homeless = [node for node in needs if node not in self.homes]
            if not homeless:
                break
            for node in homeless:  # this can change the group, so the root is then lowered again
                self._place(node)
        if group.body.roots and group in postorder((self.homes[node] for node in needs), self._inputs):
            return False
        group.body = body
        group.needs.update(needs)
        self.homes[root[0]] = group
        return True

    def _inputs(self, group: Group) -> list[Group]:
        return [self.homes[node] for node in group.needs]

    def _cut(self, fresh: Body, root: Use) -> Node:
        """The node to store first, so that the rest has a better chance to fit one kernel."""
        body = fresh.with_root(root, self.homes, self._winners)
        assert body is not None
        inside = {
            term: node
            for (node, _), term in reversed(list(body.lowered.items()))
            if term.form in (Form.CALL, Form.SUM) and node is not root[0]
        }
        terms = postorder([body.roots[root]])
        if is_small(terms, 1):
            sums = {unrounded(term): node for term, node in inside.items() if node.op == "sum"}
            return sums[next(term for term in reversed(terms) if term in sums)]
        best: list[Term] = []
        for term in (term for term in terms if term in inside):
            below = postorder([term])
            if not is_small(below, 1, share=0.75):
                break
            best = max(best, below, key=len)
        return inside[best[-1]]


def needs_edges(node: Node) -> bool:
    # Sorting an index would cost more than gathering through it first.
    return node.op == "won" or (node.op == "gather" and node.args[1].op != "index")


def _is_copy(node: Node) -> bool:
    """Torch does these as well as a kernel would, with nothing to compile."""
    if node.dtype == "int64":
        return node.op in ("cast", "expand")
    return node.op == "expand" and node.args[0].domain is None
