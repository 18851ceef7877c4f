"""Rewrites that let more of a program fuse, or move work from edges to nodes."""

import math
from collections.abc import Callable, Sequence

from fanin.ir import Kind, Node, build, dtypes, make, postorder, rewrite
from fanin_service.compiler.fuser import needs_edges
from fanin_service.compiler.lowering import can_inline, tensor_args

Rule = Callable[[Node], Node | None]

_RULES: dict[str, list[Rule]] = {}


def simplify(outputs: Sequence[Node]) -> tuple[Node, ...]:
    return rewrite(outputs, lambda node, args: simplified(node.with_args(args)))


def simplified(node: Node) -> Node:
    """The node in its simplest form, given that its arguments are in theirs."""
    if node.kind is Kind.TENSOR and node.op != "input" and not math.prod(node.shape):
        return build.zeros_like(node)
    for rule in _RULES.get(node.op, ()):
        if (better := rule(node)) is not None:
            return better
    return node


def rule_for(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for op in ops:
            _RULES.setdefault(op, []).append(rule)
        return rule

    return register


@rule_for("softmax")
def _split_softmax(node: Node) -> Node:
    (score, relation), side = node.args, node.attrs["side"]
    totals = (make(op, score, relation, side=side) for op in ("softmax_peak", "softmax_scale"))
    return make("softmax_weight", score, *(build.gather(total, relation, side) for total in totals))


@rule_for("sum")
def _drop_trivial_axes(node: Node) -> Node:
    (x,) = node.args
    return build.sum_axes(x, node.attrs["axes"]) if math.prod(x.shape) else build.zeros_like(node)


@rule_for("reshape")
def _reshape_before_gathering(node: Node) -> Node:
    (x,) = node.args
    if x.op == "gather":
        return x.with_args([simplified(build.reshape(x.args[0], node.shape)), x.args[1]])
    return build.reshape(x, node.shape)


@rule_for("reduce")
def _total_by_node_first(node: Node) -> Node | None:
    """A sum over all edges would have to store its messages. Summing them by node does not."""
    message, whole = node.args
    if whole.op != "whole" or node.attrs["reducer"] != "sum":
        return None
    region = postorder([message], lambda each: tensor_args(each) if can_inline(each) else [])
    gather = next(filter(needs_edges, region), None)
    if gather is None:
        return None
    by_node = build.reduce(build.cast(message, dtypes.accumulated_in(message.dtype)), gather.args[1])
    return build.cast(build.reduce(by_node, make("whole", by_node.rows)), node.dtype)


@rule_for("pow")
def _cheap_power(node: Node) -> Node | None:
    base, power = node.args
    number = float(power.attrs["number"]) if power.op == "constant" else None
    if number == 1:
        return base
    if number == 2:
        return build.apply("mul", base, base)
    if number == -1:
        return build.apply("div", 1, base)
    return build.apply("sqrt" if number > 0 else "rsqrt", base) if number in (0.5, -0.5) else None
