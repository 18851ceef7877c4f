"""Rules that take slices and joins out of edge loops: a slice moves back to the loads, and a join on to the nodes."""

import itertools
from collections.abc import Callable

from fanin.ir import Node, build, dtypes, functions, make
from fanin.ir.node import Shape
from fanin.ir.rules import resize
from fanin_service.compiler.lowering import tensor_args
from fanin_service.compiler.rewriting import Facts, Rules

rules = Rules()

_POSITION_WISE = functions.ELEMENTWISE | {"softmax", "expand", "sum"}


def _on_operands(x: Node, axis: int, cut: Callable[[Node], Node]) -> Node:
    """The same op, on the operands cut along `axis`. Those that broadcast along it stay whole."""
    tensors = [arg for arg in tensor_args(x) if arg.op != "constant" and arg.shape[axis] > 1]
    args = [cut(arg) if arg in tensors else arg for arg in x.args]
    return x.with_args(args, **({"shape": cut(x).shape} if x.op == "expand" else {}))


def _spans(join: Node) -> list[tuple[Node, int, int]]:
    ends = list(itertools.accumulate(part.shape[join.attrs["axis"]] for part in join.args))
    return list(zip(join.args, [0, *ends], ends, strict=False))


@rules("slice")
def _slice_the_operands(facts: Facts, node: Node) -> Node | None:
    (x,), axis = node.args, node.attrs["axis"]
    if node.shape == x.shape:
        return x
    if x.op == "cat" and x.attrs["axis"] == axis:
        taken, parts = range(node.attrs["start"], node.attrs["stop"], node.attrs["step"]), []
        for part, begin, end in _spans(x):
            inside = taken[len(range(taken.start, begin, taken.step)) : len(range(taken.start, end, taken.step))]
            if inside:
                parts.append(build.slice_axis(part, axis, inside[0] - begin, inside[-1] - begin + 1, taken.step))
        return build.cat(parts, axis)
    moves = x.op == "expand" or (x in facts.walked and x.op in _POSITION_WISE | {"gather", "won", "cat"})
    return _on_operands(x, axis, lambda arg: node.with_args([arg])) if moves else None


def _axis_after(old: Shape, axis: int, new: Shape) -> int | None:
    """Where a reshape that only adds and drops axes of size 1 puts a longer one."""
    before, after = ([at for at, size in enumerate(shape) if size != 1] for shape in (old, new))
    is_same = axis in before and [old[at] for at in before] == [new[at] for at in after]
    return after[before.index(axis)] if is_same else None


@rules("reshape")
def _reshape_the_parts(facts: Facts, node: Node) -> Node | None:
    (x,) = node.args
    if x.op != "cat" or x not in facts.walked or (axis := _axis_after(x.shape, x.attrs["axis"], node.shape)) is None:
        return None
    return build.cat(
        [build.reshape(part, resize(node.shape, axis, end - begin)) for part, begin, end in _spans(x)], axis
    )


@rules("slice")
def _slice_before_a_reshape(facts: Facts, node: Node) -> Node | None:
    (x,) = node.args
    if x.op != "reshape" or x not in facts.walked:
        return None
    axis = _axis_after(x.shape, node.attrs["axis"], x.args[0].shape)
    return None if axis is None else build.reshape(node.with_args(x.args, axis=axis), node.shape)


@rules("permute")
def _permute_the_operands(facts: Facts, node: Node) -> Node | None:
    (x,) = node.args
    if x not in facts.walked or x.op not in functions.ELEMENTWISE | {"softmax", "gather"}:
        return None
    return x.with_args([node.with_args([a]) if a.op != "constant" and a in tensor_args(x) else a for a in x.args])


@rules(*_POSITION_WISE, "reduce", "winner")
def _split_at_a_join(facts: Facts, node: Node) -> Node | None:
    join = next((arg for arg in node.args if arg.op == "cat" and arg in facts.walked), None)
    if join is None:
        return None
    axis = join.attrs["axis"]
    if node.op == "sum" and axis in node.attrs["axes"]:
        if node.dtype not in dtypes.FLOATS:  # `add_all` would promote them, and no later pass undoes that
            return None
        return build.add_all([build.sum_axes(part, node.attrs["axes"]) for part in join.args])

    def piece(begin: int, end: int) -> Node:
        return _on_operands(node, axis, lambda arg: build.slice_axis(arg, axis, begin, end))

    return build.cat([piece(begin, end) for _, begin, end in _spans(join)], axis)


@rules("cat")
def _drop_empty_parts(facts: Facts, node: Node) -> Node:
    axis = node.attrs["axis"]
    return build.cat([part for part in node.args if part.shape[axis]], axis)


def _joined_on_last_axis(facts: Facts, x: Node) -> bool:
    return x.op == "cat" and x in facts.walked and x.attrs["axis"] == len(x.shape) - 1


@rules("matmul")
def _multiply_the_parts(facts: Facts, node: Node) -> Node | None:
    x, weight = node.args
    if not _joined_on_last_axis(facts, x):
        return None
    return build.add_all(
        [build.matmul(part, build.slice_axis(weight, 0, begin, end)) for part, begin, end in _spans(x)]
    )


@rules("outer")
def _outer_of_the_parts(facts: Facts, node: Node) -> Node | None:
    x, y = node.args
    if _joined_on_last_axis(facts, x):
        return build.cat([make("outer", part, y) for part in x.args], 0)
    return build.cat([make("outer", x, part) for part in y.args], 1) if _joined_on_last_axis(facts, y) else None


@rules("slice")
def _slice_the_weight(facts: Facts, node: Node) -> Node | None:
    (x,) = node.args
    if x.op != "matmul" or x not in facts.walked or node.attrs["axis"] != len(x.shape) - 1:
        return None
    return build.matmul(x.args[0], node.with_args([x.args[1]], axis=1))
