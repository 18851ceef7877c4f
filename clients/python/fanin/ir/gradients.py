"""Reverse-mode differentiation, from program to program. A gradient is a program, so it has gradients too."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from fanin.ir import build, dtypes, functions, reducers
from fanin.ir.build import Operand, apply, where
from fanin.ir.node import Kind, Node, make, postorder
from fanin.ir.rules import resize


class _Part(NamedTuple):
    """The gradient of one part of a union's rows. The parts are joined once, when all are known."""

    position: int
    gradient: Node


# A rule gives the gradient of one argument, from the node, its gradient and that argument's position.
Rule = Callable[[Node, Node, int], Node | _Part]
_RULES: dict[str, Rule] = {}

# A half's gradient may be float32 on its way along the edges, so that it is rounded only once it is summed.
_PASS_WIDER_GRADIENTS = frozenset([*functions.ARITY, "where", "gather", "sum", "expand", "reshape"])


def dependents(outputs: Sequence[Node], inputs: Collection[Node]) -> set[Node]:
    """The nodes that have a gradient with respect to some of the inputs."""
    found = set(inputs)
    for node in postorder(outputs):
        if node.op in _RULES and node.dtype in dtypes.FLOATS and not found.isdisjoint(node.args):
            found.add(node)
    return found


def gradients(seeds: Sequence[tuple[Node, Node]], inputs: Collection[Node]) -> Mapping[Node, Node]:
    """The gradient of each input that has one, given each output with its gradient."""
    outputs = [output for output, _ in seeds]
    active = dependents(outputs, inputs)
    pending: dict[Node, list[Node | _Part]] = defaultdict(list)
    for output, seed in seeds:
        pending[output].append(seed)
    found = {}
    for node in reversed(postorder(outputs)):
        if node not in active or node not in pending:
            continue
        gradient = _collect(node, pending.pop(node))
        if node.op not in _PASS_WIDER_GRADIENTS:
            gradient = build.cast(gradient, node.dtype)
        if node in inputs:
            found[node] = gradient
        for position, arg in enumerate(node.args):
            if arg in active and arg.kind is Kind.TENSOR:
                pending[arg].append(_RULES[node.op](node, gradient, position))
    return found


def _collect(node: Node, pieces: list[Node | _Part]) -> Node:
    whole = [piece for piece in pieces if isinstance(piece, Node)]
    parts: dict[int, list[Node]] = defaultdict(list)
    for piece in pieces:
        if isinstance(piece, _Part):
            parts[piece.position].append(piece.gradient)
    if parts:
        zero = build.constant(0, node.dtype)
        rows = [build.add_all(parts[i] or [build.expand(zero, d, node.shape)]) for i, d in enumerate(node.rows.args)]
        whole.append(build.join_rows(rows))
    return _for_winners(whole, build.add_all)


def gradient_of(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


# Elementwise. Each entry takes the result's gradient, the result and the operands.


def _mul(*factors: Operand) -> Node:
    first, *others = factors
    for factor in others:
        first = apply("mul", first, factor)
    assert isinstance(first, Node)
    return first


def _share(g: Node, mine: Node, other: Node, loses: str) -> Node:
    """As in torch, a tie splits the gradient."""
    return where(apply(loses, mine, other), 0, where(apply("eq", mine, other), _mul(g, 0.5), g))


def _of_base(g: Node, y: Node, base: Node, power: Node) -> Node:
    if power.op == "constant":
        number = float(power.attrs["number"])
        return _mul(g, number, apply("pow", base, number - 1)) if number else build.zeros_like(g)
    return where(apply("eq", power, 0), 0, _mul(g, power, apply("pow", base, apply("sub", power, 1))))


_DERIVATIVES: dict[str, Sequence[Callable[..., Node]]] = {
    "neg": [lambda g, y, x: apply("neg", g)],
    "abs": [lambda g, y, x: _mul(g, apply("sign", x))],
    "sign": [lambda g, y, x: build.zeros_like(g)],
    "floor": [lambda g, y, x: build.zeros_like(g)],
    "relu": [lambda g, y, x: where(apply("le", y, 0), 0, g)],
    "sqrt": [lambda g, y, x: apply("div", g, _mul(y, 2))],
    "rsqrt": [lambda g, y, x: _mul(g, _mul(y, y, y, -0.5))],
    "exp": [lambda g, y, x: _mul(g, y)],
    "expm1": [lambda g, y, x: _mul(g, apply("add", y, 1))],
    "log": [lambda g, y, x: apply("div", g, x)],
    "log1p": [lambda g, y, x: apply("div", g, apply("add", x, 1))],
    "tanh": [lambda g, y, x: _mul(g, apply("sub", 1, _mul(y, y)))],
    "sigmoid": [lambda g, y, x: _mul(g, _mul(y, apply("sub", 1, y)))],
    "erf": [lambda g, y, x: _mul(g, _mul(apply("exp", apply("neg", _mul(x, x))), 2 / math.sqrt(math.pi)))],
    "sin": [lambda g, y, x: _mul(g, apply("cos", x))],
    "cos": [lambda g, y, x: _mul(g, apply("neg", apply("sin", x)))],
    "add": [lambda g, y, a, b: g, lambda g, y, a, b: g],
    "sub": [lambda g, y, a, b: g, lambda g, y, a, b: apply("neg", g)],
    "mul": [lambda g, y, a, b: _mul(g, b), lambda g, y, a, b: _mul(g, a)],
    "div": [lambda g, y, a, b: apply("div", g, b), lambda g, y, a, b: apply("neg", _mul(apply("div", g, b), y))],
    "pow": [_of_base, lambda g, y, a, b: where(apply("eq", a, 0), 0, _mul(g, y, apply("log", a)))],
    "maximum": [lambda g, y, a, b: _share(g, a, b, "lt"), lambda g, y, a, b: _share(g, b, a, "lt")],
    "minimum": [lambda g, y, a, b: _share(g, a, b, "gt"), lambda g, y, a, b: _share(g, b, a, "gt")],
    "floor_divide": [lambda g, y, a, b: build.zeros_like(g)] * 2,
    "remainder": [lambda g, y, a, b: g, lambda g, y, a, b: apply("neg", _mul(g, apply("floor_divide", a, b)))],
}
assert _DERIVATIVES.keys() == {*functions.UNARY, *functions.BINARY}


@gradient_of(*_DERIVATIVES)
def _function(node: Node, grad: Node, position: int) -> Node:
    derivative = _DERIVATIVES[node.op][position]
    return _unbroadcast(_for_winners([grad], lambda g: derivative(g[0], node, *node.args)), node.args[position])


def _for_winners(grads: Sequence[Node], linear: Callable[[Sequence[Node]], Node]) -> Node:
    """`linear(grads)`. A max's mask stays outermost, so that an infinity on a losing edge cannot meet its 0."""
    masks = {g.args[0] if g.op == "where" and build.is_constant(g.args[2], 0) else g for g in grads}
    if len(masks) == 1 and (mask := masks.pop()).op == "won":
        return where(mask, linear([g.args[1] for g in grads]), 0)
    return linear(grads)


@gradient_of("where")
def _where(node: Node, grad: Node, position: int) -> Node:
    return _unbroadcast(where(node.args[0], *((grad, 0) if position == 1 else (0, grad))), node.args[position])


@gradient_of("expand")
def _expand(node: Node, grad: Node, position: int) -> Node:
    return _unbroadcast(grad, node.args[0])


def _unbroadcast(grad: Node, operand: Node) -> Node:
    axes = [axis for axis, size in enumerate(operand.shape) if size == 1]
    if operand.domain is None and grad.domain is not None:
        grad = build.total(grad)
    return build.sum_axes(grad, axes)


@gradient_of("cast", "require")
def _cast(node: Node, grad: Node, position: int) -> Node:
    return build.cast(grad, node.args[0].dtype)


# Between edges and their ends.


@gradient_of("gather")
def _gather(node: Node, grad: Node, position: int) -> Node:
    # Each edge read its endpoint once, so the endpoint collects from all of them.
    return build.reduce(grad, node.args[1], "sum", node.attrs["side"])


@gradient_of("reduce")
def _reduce(node: Node, grad: Node, position: int) -> Node:
    message, relation = node.args
    return reducers.BY_NAME[node.attrs["reducer"]].gradient(
        reducers.Groups(message, relation, node.attrs["side"]), grad
    )


@gradient_of("softmax")
def _softmax(node: Node, grad: Node, position: int) -> Node:
    relation, side = node.args[1], node.attrs["side"]
    if grad.op in ("input", "join_rows"):
        # A loss such as an entropy is infinitely steep at a weight of 0. A fused weighted sum is not, and must stay
        # linear in the weights to run online.
        grad = where(apply("eq", node, 0), 0, grad)
    weight, grad = (build.cast(x, dtypes.accumulated_in(node.dtype)) for x in (node, grad))  # the terms nearly cancel
    expected = build.reduce(_mul(weight, grad), relation, "sum", side)
    return _mul(weight, apply("sub", grad, build.gather(expected, relation, side)))


# Within a row.


@gradient_of("sum")
def _sum(node: Node, grad: Node, position: int) -> Node:
    return _for_winners([grad], lambda g: build.expand(g[0], node.domain, node.args[0].shape))


@gradient_of("extreme")
def _extreme(node: Node, grad: Node, position: int) -> Node:
    # As in torch's amax, equals share it.
    is_best = build.cast(apply("eq", node.args[0], node), node.dtype)
    return _mul(is_best, apply("div", grad, build.sum_axes(is_best, node.attrs["axes"])))


@gradient_of("reshape")
def _reshape(node: Node, grad: Node, position: int) -> Node:
    return build.reshape(grad, node.args[0].shape)


@gradient_of("permute")
def _permute(node: Node, grad: Node, position: int) -> Node:
    return build.permute(grad, [node.attrs["axes"].index(axis) for axis in range(len(node.shape))])


@gradient_of("slice")
def _slice(node: Node, grad: Node, position: int) -> Node:
    axis, start, step = node.attrs["axis"], node.attrs["start"], node.attrs["step"]
    size, taken = node.args[0].shape[axis], node.shape[axis]

    def padded(x: Node, along: int, before: int, after: int) -> Node:
        zero = build.constant(0, x.dtype)
        parts = [build.expand(zero, x.domain, resize(x.shape, along, count)) for count in (before, after)]
        return build.cat([*parts[: bool(before)], x, *parts[1:] * bool(after)], along)

    if step > 1 and taken > 1:  # zeros go between the entries, on an axis of their own
        apart = padded(
            build.reshape(grad, (*node.shape[: axis + 1], 1, *node.shape[axis + 1 :])), axis + 1, 0, step - 1
        )
        merged = build.reshape(apart, resize(node.shape, axis, taken * step))
        grad = build.slice_axis(merged, axis, 0, (taken - 1) * step + 1)
    return padded(grad, axis, start, size - start - grad.shape[axis])


@gradient_of("cat")
def _cat(node: Node, grad: Node, position: int) -> Node:
    axis = node.attrs["axis"]
    start = sum(part.shape[axis] for part in node.args[:position])
    return build.slice_axis(grad, axis, start, start + node.args[position].shape[axis])


# Products.


def _transposed(matrix: Node) -> Node:
    return build.permute(matrix, (1, 0))


@gradient_of("matmul")
def _matmul(node: Node, grad: Node, position: int) -> Node:
    x, weight = node.args
    return make("outer", x, grad) if position else build.matmul(grad, _transposed(weight))


@gradient_of("outer")
def _outer(node: Node, grad: Node, position: int) -> Node:
    x, y = node.args
    return build.matmul(x, grad) if position else build.matmul(y, _transposed(grad))


@gradient_of("typed_matmul")
def _typed_matmul(node: Node, grad: Node, position: int) -> Node:
    x, weights, types = node.args
    return make("typed_outer", x, grad, types) if position else make("typed_matmul", grad, _transposed(weights), types)


@gradient_of("typed_outer")
def _typed_outer(node: Node, grad: Node, position: int) -> Node:
    x, y, types = node.args
    return make("typed_matmul", x, grad, types) if position else make("typed_matmul", y, _transposed(grad), types)


@gradient_of("sampled_product")
def _sampled_product(node: Node, grad: Node, position: int) -> Node:
    # The three matrices form triangles, and each one's gradient sums over the other two sides.
    (a_values, b_values, a, b, c), (a_rows, b_rows, c_rows) = node.args, node.attrs["sides"]
    flip = build.other_side
    if position == 0:
        return make("sampled_product", grad, b_values, c, b, a, sides=(c_rows, flip(b_rows), a_rows))
    return make("sampled_product", grad, a_values, c, a, b, sides=(flip(c_rows), flip(a_rows), b_rows))


@gradient_of("sample")
def _sample(node: Node, grad: Node, position: int) -> Node:
    return make("sample", grad, node.args[2], node.args[1])


# Between domains.


@gradient_of("align")
def _align(node: Node, grad: Node, position: int) -> Node:
    return build.align(grad, node.args[0].rows, node.attrs["label"])


@gradient_of("as_parameter")
def _as_parameter(node: Node, grad: Node, position: int) -> Node:
    return make("as_rows", grad, node.args[0].rows, label="a gradient")


@gradient_of("as_rows")
def _as_rows(node: Node, grad: Node, position: int) -> Node:
    return make("as_parameter", grad, count=node.args[0].shape[0])


@gradient_of("overwrite")
def _overwrite(node: Node, grad: Node, position: int) -> Node:
    _, new, index = node.args
    return build.gather(grad, index) if position else make("overwrite", grad, build.zeros_like(new), index)


@gradient_of("join_rows")
def _join_rows(node: Node, grad: Node, position: int) -> Node:
    return make("part_rows", grad, part=position)


@gradient_of("part_rows")
def _part_rows(node: Node, grad: Node, position: int) -> _Part:
    return _Part(node.attrs["part"], grad)


@gradient_of("at")
def _at(node: Node, grad: Node, position: int) -> Node:
    # The engine differentiates the program once it has rewritten it for the edges that count.
    return node.with_args([*node.args, grad], wrt=(*node.attrs["wrt"], position))
