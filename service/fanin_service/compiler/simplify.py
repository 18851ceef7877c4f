"""Rewrites that let more of a program fuse, or move its work from edges to nodes.

Dead and repeated work needs no rule: only what the outputs reach is visited, and equal nodes are one object.
"""

import math
from collections.abc import Sequence

from fanin.ir import Kind, Node, build, dtypes, make, postorder, reducers
from fanin.ir.node import TYPE_RULES
from fanin_service.compiler import grouping, reshapes, slices
from fanin_service.compiler.fuser import needs_edges
from fanin_service.compiler.lowering import can_inline, tensor_args
from fanin_service.compiler.rewriting import Facts, Rules, normalise

algebra, hoisting, lowering = Rules(), Rules(), Rules()

_WIDE = 32  # numbers in a row
_VECTOR = 8  # numbers, from which a row repays vector instructions
_FEW_SLICES = 8  # that one kernel can add up
_SLICED_STEPS = 128  # in all the slices, each of which repeats the code that leads to it
_FREE_STEPS = 2  # on one gathered row. They hide behind its load, and hoisting them would add a pass.


def simplify(outputs: Sequence[Node], groups_types: bool = False) -> tuple[Node, ...]:
    facts = Facts()
    tables = [algebra.by_op, reshapes.rules.by_op, slices.rules.by_op, hoisting.by_op]
    hoisted = [_hoisted(facts, output) for output in normalise(outputs, tables, facts)]
    grouped = normalise(hoisted, [grouping.rules.by_op], Facts()) if groups_types else hoisted
    return tuple(normalise(grouped, [lowering.by_op], Facts()))


@algebra(*TYPE_RULES.keys() - {"input"})
def _nothing_to_compute(facts: Facts, node: Node) -> Node | None:
    operands = node.args[:1] if node.op in ("sum", "matmul", "outer", "typed_matmul") else ()
    is_empty = node.kind is Kind.TENSOR and any(not math.prod(x.shape) for x in (node, *operands))
    return build.zeros_like(node) if is_empty else None


@algebra("detach")
def _gradients_are_already_made(facts: Facts, node: Node) -> Node:
    return node.args[0]


@algebra("sum")
def _drop_trivial_axes(facts: Facts, node: Node) -> Node:
    return build.sum_axes(node.args[0], node.attrs["axes"])


@algebra("permute")
def _transpose_for_free(facts: Facts, node: Node) -> Node | None:
    x = node.args[0]
    if x.op == "permute":
        return build.permute(x.args[0], [x.attrs["axes"][axis] for axis in node.attrs["axes"]])
    return make("outer", *x.args[::-1]) if x.op == "outer" and node.attrs["axes"] == (1, 0) else None


@algebra("pow")
def _cheap_power(facts: Facts, node: Node) -> Node | None:
    base, power = node.args
    number = float(power.attrs["number"]) if power.op == "constant" else None
    if number == 1:
        return base
    if number == 2:
        return build.apply("mul", base, base)
    if number == -1:
        return build.apply("div", 1, base)
    return build.apply("sqrt" if number > 0 else "rsqrt", base) if number in (0.5, -0.5) else None


@algebra("reduce")
def _sum_of_zeros(facts: Facts, node: Node) -> Node | None:
    message = node.args[0]
    is_zero = message.op == "expand" and build.is_constant(message.args[0], 0) and node.attrs["empty"] == "0.0"
    return build.zeros_like(node) if is_zero and reducers.BY_NAME[node.attrs["reducer"]].is_linear else None


# A product with a matrix is torch's to compute, so on edges it would need its operand and its result stored.


@hoisting("matmul")
def _product_without_torch(facts: Facts, node: Node) -> Node | None:
    x, weight = node.args
    if x not in facts.walked or x in facts.node_work:
        return None
    if weight.shape[0] == 1:
        return build.apply("mul", x, build.reshape(weight, weight.shape[1:]))
    if weight.shape[1] == 1:
        return build.dot(x, build.reshape(weight, weight.shape[:1]))
    return x.with_args([build.matmul(term, weight) for term in x.args]) if _adds_node_work(facts, x) else None


@hoisting("reduce")
def _sum_before_multiplying(facts: Facts, node: Node) -> Node | None:
    message = node.args[0]
    is_linear = reducers.BY_NAME[node.attrs["reducer"]].is_linear and node.attrs["empty"] == "0.0"
    if not is_linear or message in facts.node_work:
        return None
    if message.dtype in dtypes.HALVES or not _adds_a_product(facts, message):
        return None
    if message.op == "matmul":
        return build.matmul(node.with_args([message.args[0], node.args[1]]), message.args[1])
    return message.with_args([node.with_args([term, node.args[1]]) for term in message.args])


def _adds_a_product(facts: Facts, x: Node) -> bool:
    def terms(each: Node) -> Sequence[Node]:
        is_sum = each.op in ("add", "sub") and all((t.domain, t.shape) == (x.domain, x.shape) for t in each.args)
        return each.args if is_sum else ()

    return any(term.op == "matmul" and term in facts.walked for term in postorder([x], terms))


@hoisting("outer")
def _outer_by_node(facts: Facts, node: Node) -> Node | None:
    for position, (mine, other) in enumerate((node.args, node.args[::-1])):
        order = -1 if position else 1
        if work := facts.node_work.get(mine):
            # A node with no edges takes no part, even if its value is infinite.
            used = build.where(make("degree", work.relation, side=work.side), work.value, 0)
            return make("outer", *(used, build.reduce(other, work.relation, "sum", work.side))[::order])
        if _adds_node_work(facts, mine):
            return mine.with_args([make("outer", *(term, other)[::order]) for term in mine.args])
    x, y = node.args
    if (x in facts.walked or y in facts.walked) and 1 in node.shape:
        summed = build.sum_axes(build.total(build.apply("mul", x, y)), range(len(x.shape) - 1))
        return build.reshape(summed, node.shape)
    return None


def _adds_node_work(facts: Facts, x: Node) -> bool:
    return x.op in ("add", "sub") and all(term in facts.node_work and term.shape == x.shape for term in x.args)


# A kernel vectorises along the axes that it sums. If a later axis follows them, it reads number by number instead.


@hoisting("sum")
def _add_a_few_slices(facts: Facts, node: Node) -> Node | None:
    (x,), axes = node.args, node.attrs["axes"]
    if not _is_strided_sum(facts, node) or len(axes) > 1 or (size := x.shape[axes[0]]) > _FEW_SLICES:
        return None
    if size * len(postorder([x], lambda each: [arg for arg in each.args if arg in facts.walked])) > _SLICED_STEPS:
        return None
    return build.add_all([build.slice_axis(x, axes[0], at, at + 1) for at in range(size)])


@hoisting("reduce")
def _sum_the_edges_first(facts: Facts, node: Node) -> Node | None:
    message, relation = node.args
    is_linear = reducers.BY_NAME[node.attrs["reducer"]].is_linear and node.attrs["empty"] == "0.0"
    if not is_linear or not _is_strided_sum(facts, message):
        return None
    # Each node then holds a whole row, which is affordable only if rows of that shape are in memory already.
    (x,) = message.args
    if not any(arg.domain and arg.shape == x.shape and _is_loaded(arg) for arg in tensor_args(x)):
        return None
    return message.with_args([node.with_args([x, relation])])


def _is_strided_sum(facts: Facts, node: Node) -> bool:
    if node.op != "sum" or node.dtype not in ("float32", "float64"):
        return False
    is_edge_work = node.args[0] in facts.walked and node.args[0] not in facts.node_work
    return is_edge_work and math.prod(node.shape[min(node.attrs["axes"]) :]) >= _VECTOR


def _is_loaded(x: Node) -> bool:
    return x.op == "gather" or not can_inline(x)


@hoisting(*TYPE_RULES)
def _hoist_node_work(facts: Facts, node: Node) -> Node | None:
    """Waits for the first consumer that needs the edge itself, so that as much as possible goes at once."""
    return None if facts.as_node_work(node) else node.with_args([_hoisted(facts, arg) for arg in node.args])


def _hoisted(facts: Facts, x: Node) -> Node:
    work = facts.node_work.get(x)
    if work is None or (len(work.gathers) == 1 and work.cost <= _FREE_STEPS):
        return x
    if x.op == "mul" and _scales_a_stored_row(x):
        return x.with_args([_hoisted(facts, arg) for arg in x.args])
    return build.gather(work.value, work.relation, work.side)


def _scales_a_stored_row(product: Node) -> bool:
    """One more number to gather costs less than a pass over the wide rows, and a sum multiplies for nothing."""
    narrow, wide = sorted(product.args, key=lambda arg: math.prod(arg.shape))
    is_stored = wide.op == "gather" and not can_inline(wide.args[0])
    return is_stored and math.prod(narrow.shape) == 1 and math.prod(wide.shape) >= _WIDE


@lowering("softmax")
def _split_softmax(facts: Facts, node: Node) -> Node:
    (score, relation), side = node.args, node.attrs["side"]
    totals = (make(op, score, relation, side=side) for op in ("softmax_peak", "softmax_scale"))
    return make("softmax_weight", score, *(build.gather(total, relation, side) for total in totals))


@lowering("reduce")
def _total_by_node_first(facts: Facts, node: Node) -> Node | None:
    """A sum over all edges would have to store its messages. Summing them by node does not."""
    message, whole = node.args
    if whole.op != "whole" or node.attrs["reducer"] != "sum":
        return None
    region = postorder([message], lambda each: tensor_args(each) if can_inline(each) else [])
    gather = next((each for each in region if needs_edges(each) and each.args[1].op != "whole"), None)
    if gather is None:
        return None
    by_node = build.reduce(build.cast(message, dtypes.accumulated_in(message.dtype)), gather.args[1])
    return build.cast(build.reduce(by_node, make("whole", by_node.rows)), node.dtype)
