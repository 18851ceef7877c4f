"""Constructors that promote types and line up axes, and leave out steps that would change nothing."""

import numbers
from collections.abc import Iterable, Sequence

import numpy as np

from fanin.ir import dtypes, functions
from fanin.ir.node import Node, Shape, make

Operand = Node | float

SIDES = ("src", "dst")


def constant(number: float, dtype: str) -> Node:
    is_long = dtype == "int64" and _needs_int64(number)
    return make("constant", number=repr(int(number) if is_long else float(number)), dtype=dtype)


def _needs_int64(number: float) -> bool:
    if -(2**53) <= number <= 2**53 or not isinstance(number, numbers.Integral):
        return False
    return -(2**63) <= (whole := int(number)) < 2**63 and whole != float(whole)


def is_constant(x: Node, number: float) -> bool:
    return x.op == "constant" and x.attrs["number"] == repr(float(number))


def cast(x: Node, dtype: str) -> Node:
    return x if x.dtype == dtype else make("cast", x, dtype=dtype)


def as_float(x: Node) -> Node:
    return x if x.dtype in dtypes.FLOATS else make("promote", x)


def reshape(x: Node, shape: Shape) -> Node:
    if x.op == "reshape":
        x = x.args[0]
    return x if x.shape == shape else make("reshape", x, shape=shape)


def expand(x: Node, domain: Node | None, shape: Shape) -> Node:
    if x.domain is domain and x.shape == shape:
        return x
    return make("expand", *with_rank([x], len(shape)), *([domain] if domain else []), shape=shape)


def zeros_like(x: Node) -> Node:
    return expand(constant(0, x.dtype), x.domain, x.shape)


def pad(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def with_rank(operands: Sequence[Node], rank: int | None = None) -> list[Node]:
    rank = max(len(x.shape) for x in operands) if rank is None else rank
    return [x if x.op == "constant" or len(x.shape) == rank else reshape(x, pad(x.shape, rank)) for x in operands]


def promote(operands: Sequence[Operand], dtype: str | None = None) -> list[Node]:
    """The operands in one dtype. Plain numbers have no say in which."""
    dtype = dtype or dtypes.computed_in([x.dtype for x in operands if isinstance(x, Node)])

    return [x if isinstance(x, Node) and x.dtype == dtype else _promoted(x, dtype) for x in operands]


def _promoted(x: Operand, dtype: str) -> Node:
    if isinstance(x, Node):
        return cast(as_float(x) if dtype == "float64" else x, dtype)
    return as_float(constant(x, "int64")) if dtype == "float64" and _needs_int64(x) else constant(x, dtype)


def apply(function: str, *operands: Operand) -> Node:
    return make(function, *with_rank(promote(operands, "bool" if function in functions.LOGIC else None)))


def where(condition: Node, a: Operand, b: Operand) -> Node:
    return make("where", *with_rank([cast(condition, "bool"), *promote([a, b])]))


def sum_axes(x: Node, axes: Iterable[int]) -> Node:
    """Sums within each row, keeping the axes."""
    summed = tuple(sorted({axis for axis in axes if x.shape[axis] != 1}))
    return make("sum", x, axes=summed) if summed else x


def dot(a: Node, b: Node) -> Node:
    product = apply("mul", a, b)
    return sum_axes(product, range(len(product.shape))[-1:])


def slice_axis(x: Node, axis: int, start: int, stop: int, step: int = 1) -> Node:
    if (start, stop, step) == (0, x.shape[axis], 1):
        return x
    return make("slice", x, axis=axis, start=start, stop=max(start, stop), step=step)


def cat(parts: Sequence[Node], axis: int) -> Node:
    return parts[0] if len(parts) == 1 else make("cat", *_in_one_dtype(parts), axis=axis)


def _in_one_dtype(parts: Sequence[Node]) -> Sequence[Node]:
    kinds = {x.dtype for x in parts}
    return promote(parts, np.result_type(*kinds).name if kinds.isdisjoint(dtypes.FLOATS) else None)


def permute(x: Node, axes: Sequence[int]) -> Node:
    return x if list(axes) == list(range(len(x.shape))) else make("permute", x, axes=tuple(axes))


def matmul(x: Node, weight: Node) -> Node:
    return make("matmul", *promote([x, weight]))


def gather(x: Node, relation: Node, side: str = "dst") -> Node:
    return make("gather", x, relation, side=side)


def reduce(message: Node, relation: Node, reducer: str = "sum", side: str = "dst", empty: float = 0) -> Node:
    text = repr(int(empty) if _needs_int64(empty) else float(empty))
    return make("reduce", message, relation, side=side, reducer=reducer, empty=text)


def winner(message: Node, relation: Node, reducer: str, side: str = "dst") -> Node:
    return make("winner", message, relation, side=side, reducer=reducer)


def softmax(score: Node, relation: Node, side: str = "dst") -> Node:
    return make("softmax", as_float(score), relation, side=side)


def take(x: Node, ids: Node, label: str) -> Node:
    return gather(x, make("index", ids, x.rows, label=label))


def total(x: Node, reducer: str = "sum") -> Node:
    """Reduces all the rows to one parameter."""
    return reshape(make("as_parameter", reduce(x, make("whole", x.rows), reducer), count=1), x.shape)


def align(x: Node, domain: Node, label: str) -> Node:
    return x if x.domain is domain else make("align", x, domain, label=label)


def bundle(relations: Sequence[Node]) -> Node:
    return relations[0] if len(relations) == 1 else make("bundle", *relations)


def detach(x: Node) -> Node:
    return make("detach", x)


def join_rows(parts: Sequence[Node]) -> Node:
    return parts[0] if len(parts) == 1 else make("join_rows", *_in_one_dtype(parts))


def add_all(terms: Sequence[Node]) -> Node:
    """Adds in a tree, so that many terms do not make a deep program."""
    half = len(terms) // 2
    return apply("add", add_all(terms[:half]), add_all(terms[half:])) if half else terms[0]


def other_side(side: str) -> str:
    return "src" if side == "dst" else "dst"
