"""Sums that are weighed by a softmax of their own stage, and still run in the walk that finds that softmax.

Such a sum is rescaled as the softmax's peak grows. It may also be linear in a mean under that same softmax, since
sum(w * (a - mean) * b) is sum(w * a * b) - mean * sum(w * b). The gradient of attention has that form.
"""

import functools
from typing import NamedTuple

from fanin.ir.rules import broadcast
from fanin_service.compiler import terms
from fanin_service.compiler.terms import ONE, ZERO, Form, Level, Term

SCALE = "{0}.scale()"
_MAX_DEPTH = 32
_ADD, _SUBTRACT, _NEGATE, _DIVIDE, _WHERE, _WEIGHT = (
    terms.function_code(*function)
    for function in (("add", 2), ("sub", 2), ("neg", 1), ("div", 2), ("where", 3), ("softmax_weight", 3))
)


class _Late(NamedTuple):
    """The factors of a product that are known only when the walk is over."""

    softmax: Term | None = None  # the state whose weights are one
    result: Term = ONE


_Products = dict[_Late, Term]  # to be added. Each value is the product's other factor, which the walk knows


def total(message: Term, shape: tuple[int, ...], finish: str) -> Term | None:
    """The sum of a row's messages, or None if that would take a further walk."""
    if message.level < Level.AFTER:
        return terms.call(finish, shape, terms.state("Sum", shape, message))
    products = _expanded(message, {}, 0)
    softmaxes = {late.softmax for late in products or ()}
    if not products or len(softmaxes) != 1 or (softmax := softmaxes.pop()) is None:
        return None
    scale, sums = terms.call(SCALE, softmax.shape, softmax), []
    if not all(late.result is ONE or _is_scaled(late.result, scale) for late in products):
        return None  # it may be infinite on an empty row, or be there to keep large terms from cancelling
    for late, rest in products.items():
        own_shape = shape if len(products) == 1 else _broadcast(rest, softmax)
        weighed = terms.call(finish, own_shape, terms.state("Sum", own_shape, rest, softmax))
        sums.append(_times(late.result, weighed))
    whole = functools.reduce(lambda a, b: terms.call(_ADD, shape, a, b), sums)
    return terms.call(terms.MULTIPLY, shape, whole, scale)


def _is_scaled(x: Term, scale: Term) -> bool:
    """Whether it is a result of `total`, under the softmax that has this scale."""
    while (x := terms.unrounded(x)).code == terms.IDENTITY:
        x = x.args[0]
    return x.code == terms.MULTIPLY and x.args[1] is scale


def _expanded(x: Term, known: dict[Term, _Products | None], depth: int) -> _Products | None:
    if x.level < Level.AFTER:
        return {_Late(): x}
    if x.level is Level.AFTER:
        return {_Late(result=x): ONE}
    if (x := terms.unrounded(x)) not in known:
        known[x] = None if depth > _MAX_DEPTH else _expanded_step(x, known, depth)
    return known[x]


def _expanded_step(x: Term, known: dict[Term, _Products | None], depth: int) -> _Products | None:
    if x.code == _WEIGHT:
        scale = terms.unrounded(x.args[2])
        is_own = scale.code == SCALE and scale.args[0].args[0] is x.args[0]
        return {_Late(scale.args[0]): ONE} if is_own else None
    is_linear_in_first = x.form is Form.SUM or x.code in (terms.IDENTITY, _NEGATE, _DIVIDE)
    linear = (
        (0,)
        if is_linear_in_first
        else {terms.MULTIPLY: (0, 1), _ADD: (0, 1), _SUBTRACT: (0, 1), _WHERE: (1, 2)}.get(x.code)
    )
    if linear is None or any(arg.level >= Level.AFTER for i, arg in enumerate(x.args) if i not in linear):
        return None
    parts: dict[int, _Products] = {}
    for position in linear:
        if (part := {} if x.args[position] is ZERO else _expanded(x.args[position], known, depth + 1)) is None:
            return None
        parts[position] = part
    if x.code == terms.MULTIPLY:
        return _product(parts[0], parts[1])

    products = {}
    for late in dict.fromkeys(late for part in parts.values() for late in part):
        args = [parts[i].get(late, ZERO) if i in parts else arg for i, arg in enumerate(x.args)]
        if x.form is not Form.SUM:
            products[late] = _call(x, args)
        elif any(_varies(factor, x.axes) for factor in late if factor):
            return None
        else:
            products[late] = terms.column_sum(_widened(args[0], x.args[0].shape), x.shape, x.axes)
    return products


def _product(left: _Products, right: _Products) -> _Products | None:
    """A result times another, as in a variance, is left to a second walk: expanded, its terms would cancel."""
    products: _Products = {}
    for mine, a in left.items():
        for theirs, b in right.items():
            if (mine.softmax and theirs.softmax) or ONE not in (mine.result, theirs.result):
                return None
            late, rest = _Late(mine.softmax or theirs.softmax, _times(mine.result, theirs.result)), _times(a, b)
            earlier = products.get(late)
            products[late] = terms.call(_ADD, _broadcast(earlier, rest), earlier, rest) if earlier else rest
    return products or None


def _call(x: Term, args: list[Term]) -> Term:
    if x.code in (_ADD, _SUBTRACT) and args[1] is ZERO:
        return args[0]
    return terms.call(x.code, x.shape if x.code == terms.IDENTITY else _broadcast(*args), *args)


def _times(a: Term, b: Term) -> Term:
    return b if a is ONE else a if b is ONE else terms.call(terms.MULTIPLY, _broadcast(a, b), a, b)


def _widened(x: Term, shape: tuple[int, ...]) -> Term:
    return x if x.shape == shape else terms.call(terms.IDENTITY, shape, x)


def _varies(x: Term, axes: tuple[int, ...]) -> bool:
    return any(-axis <= len(x.shape) and x.shape[axis] > 1 for axis in axes)


def _broadcast(*operands: Term) -> tuple[int, ...]:
    shape = broadcast(*(x.shape for x in operands))
    assert shape is not None
    return shape
