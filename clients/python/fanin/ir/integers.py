"""Exact integers.

Arithmetic on integers has the type float64, as it always had, and `promote` marks where an integer entered it. This
pass gives each step that follows from those alone a twin in int64, and uses the twin wherever float64 could round.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fanin.ir import build, dtypes, functions
from fanin.ir.node import Kind, Node, make, postorder, rewrite

_EXACT_BITS, _OVERFLOWS = 53, 65
_DIVISIONS = ("floor_divide", "remainder")
_GROWING = frozenset(["add", "sub", "mul", "sum"])
# Each number of the result is one of the operands', or its negative. Rounding commutes with that.
_CHOOSING = frozenset(
    [
        *("maximum", "minimum", "max", "min", "extreme", "where", "neg", "abs", "sign", "floor", "relu", "detach"),
        *("gather", "expand", "reshape", "permute", "slice", "cat", "align", "overwrite", "join_rows", "part_rows"),
        *("as_parameter", "as_rows"),
    ]
)
# These stay exact beside a float64 operand, wherever that is a whole number.
_WITH_FLOATS = frozenset(["add", "sub", "maximum", "minimum", "where", "neg", "abs", "relu", *functions.COMPARISONS])
_ORDERING = frozenset(["maximum", "minimum", "max", "min", "extreme", "sign", "relu", "abs"])
_MOVING = frozenset(["gather", "expand", "reshape", "permute", "slice", "align", "detach"])


class _Twin(NamedTuple):
    node: Node  # the same value in int64, unless it overflowed
    bits: int  # that hold it
    is_promoted: bool = True  # and not made of constants alone
    is_whole: Node | None = None  # if floats took part: where they were whole numbers, and so the twin is right


class Exact(NamedTuple):
    """A program with no `promote`. Each output that is `paired` comes as float64, and then again as int64."""

    outputs: tuple[Node, ...]
    paired: tuple[bool, ...]


def exactly(program: Sequence[Node]) -> Exact | None:
    """None if the program does no arithmetic on integers."""
    if not any(node.op == "promote" for node in postorder(program)):
        return None
    floats, twins = _with_twins(program)
    paired = tuple(x in twins and _may_round(twins[x]) and twins[x].is_whole is None for x in program)
    each = [[near, twins[x].node] if both else [near] for x, near, both in zip(program, floats, paired, strict=True)]
    return Exact(tuple(node for nodes in each for node in nodes), paired)


def is_integer(x: Node) -> bool:
    """Whether it holds integers, though its type may be float64."""
    if x.dtype != "float64":
        return x.dtype not in dtypes.FLOATS
    twin = _with_twins([x])[1].get(x)
    return twin is not None and twin.is_promoted and twin.is_whole is None


def _may_round(twin: _Twin) -> bool:
    return twin.is_promoted and twin.bits > _EXACT_BITS


def _with_twins(program: Sequence[Node]) -> tuple[tuple[Node, ...], dict[Node, _Twin]]:
    twins: dict[Node, _Twin] = {}

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op == "promote":
            twins[node] = _Twin(build.cast(args[0], "int64"), _bits_of(args[0].dtype))
            return build.cast(args[0], "float64")
        if node.op == "constant" and node.dtype == "float64" and (bits := _bits_in(node.attrs["number"])):
            twins[node] = _Twin(build.constant(dtypes.as_int64(node.attrs["number"]), "int64"), bits, False)
        near = build.cast(args[0], node.dtype) if node.op == "cast" else node.with_args(args)
        floats = [x for x in node.args if x.kind is Kind.TENSOR and x.dtype == "float64"]
        op = node.attrs["reducer"] if node.op == "reduce" else node.op
        found = {x: twins[x] for x in floats if x in twins}
        has_fraction = op != "where" and any(x.op == "constant" and x not in twins for x in floats)
        if op in _WITH_FLOATS and not has_fraction and any(map(_may_round, found.values())):
            found = {x: found.get(x) or _if_whole(new) for x, new in zip(node.args, args, strict=True) if x in floats}
        if not floats or not all(x in found for x in floats):
            return near
        is_mixed = any(twin.is_whole for twin in found.values())
        if is_mixed and op not in _WITH_FLOATS and op not in _MOVING and (op, node.dtype) != ("cast", "int64"):
            return near

        operands = [found[x] for x in floats]
        bits = _bits_after(op, [twin.bits for twin in operands], node.attrs.get("empty", "0"))
        as_integer = _saturated if op in _ORDERING else lambda twin, _: twin.node
        integers = [as_integer(found[x], new) if x in found else new for x, new in zip(node.args, args, strict=True)]
        is_promoted = any(twin.is_promoted for twin in operands)
        is_whole = _where_whole(near, [twin.is_whole for twin in operands]) if is_mixed else None
        if bits and (op in _GROWING or op in _CHOOSING or op in _DIVISIONS):
            twins[node] = _Twin(node.with_args(integers), bits, is_promoted, is_whole)
        if bits <= _EXACT_BITS or not is_promoted:
            return near
        corrected = _corrected(op, near, node, integers, bits == _OVERFLOWS)
        return make("where", is_whole, corrected, near) if is_whole and corrected is not near else corrected

    return rewrite(program, rule), twins


def _if_whole(x: Node) -> _Twin:
    """A float64 may hold integers: an earlier result does, wherever that type was wide enough for it."""
    if x.op == "constant":  # one that is whole has a twin already
        return _Twin(build.constant(0, "int64"), 64, False, build.constant(0, "bool"))
    is_whole = build.apply(
        "logical_and", build.apply("eq", x, build.apply("floor", x)), build.apply("lt", build.apply("abs", x), 2.0**63)
    )
    return _Twin(build.cast(build.where(is_whole, x, 0), "int64"), 64, False, is_whole)


def _where_whole(step: Node, of_operands: list[Node | None]) -> Node:
    """Has the rows and the shape of the step's result."""
    masks = [mask or build.constant(1, "bool") for mask in of_operands]
    if step.op in _MOVING:
        return step.with_args([*masks, *step.args[1:]])
    if step.op == "where":
        return build.expand(make("where", step.args[0], *masks), step.domain, step.shape)
    return build.expand(build.apply("logical_and", masks[0], masks[-1]), step.domain, step.shape)


def _corrected(op: str, near: Node, node: Node, integers: list[Node], may_overflow: bool) -> Node:
    """The step by way of int64. Where that overflowed, float64's result stands."""
    if op == "cast":
        return build.cast(integers[0], node.dtype) if node.dtype in dtypes.INTEGERS else near
    if op not in (*_GROWING, *_DIVISIONS, *functions.COMPARISONS, "winner"):
        return near
    exact = build.cast(node.with_args(integers), node.dtype)
    if op in _DIVISIONS or not may_overflow:
        return exact
    if op in functions.COMPARISONS:  # floats that differ are in the integers' order
        trusted = build.apply("eq", *near.args)
    elif op == "winner":
        best = (build.reduce(x, integers[1], **node.attrs) for x in (near.args[0], integers[0]))
        trusted = build.apply("eq", *(build.cast(x, "float64") for x in best))
    else:
        trusted = _are_near(near, exact)
    return make("where", trusted, exact, near)


def _are_near(near: Node, exact: Node) -> Node:
    """Rounding is wrong by far less than this, and an overflow by far more."""
    return build.apply("lt", build.apply("abs", build.apply("sub", near, exact)), 2.0**48)


def _saturated(twin: _Twin, near: Node) -> Node:
    """An overflow as the largest or the smallest int64, so that it keeps its place in an order."""
    if twin.bits < _OVERFLOWS or near.op == "constant":
        return twin.node
    limit = make("where", build.apply("gt", near, 0), *(build.constant(n, "int64") for n in (2**63 - 1, -(2**63))))
    return make("where", _are_near(near, build.cast(twin.node, "float64")), twin.node, limit)


def _bits_of(dtype: str) -> int:
    return 1 if dtype == "bool" else 8 * dtypes.itemsize(dtype) + (dtype == "uint64")


def _bits_in(number: str) -> int:
    """0 for a fraction or NaN. An infinity counts as an integer that overflowed."""
    if abs(value := float(number)) >= 2**63:
        return _OVERFLOWS
    return int(value).bit_length() + 1 if value.is_integer() else 0


def _bits_after(op: str, bits: list[int], empty: str) -> int:
    if op in _DIVISIONS:
        return 64
    if op == "mul":
        needed = sum(bits) if 1 not in bits else max(bits)
    elif op == "sum":  # of 32 bits or fewer, it takes over two million terms to round
        needed = _OVERFLOWS if bits[0] > 33 else bits[0]
    else:
        needed = max(bits) + (op in ("add", "sub", "neg", "abs"))
    return _bits_in(empty) and min(max(needed, _bits_in(empty)), _OVERFLOWS)
