"""Rules that take reshapes out of edge loops, where a kernel has no way to do them.

A reshape moves back to the loads if it can. Where a sum is in the way, it moves on past its consumers
instead, until it cancels out or reaches the nodes.
"""

from fanin.ir import Node, build, functions
from fanin.ir.node import Shape
from fanin_service.compiler.lowering import tensor_args
from fanin_service.compiler.rewriting import Facts, Rules

rules = Rules()

_SHAPE_BLIND = functions.ELEMENTWISE | {"softmax", "gather", "won", "expand"}
_MAX_DEPTH = 100


@rules("reshape")
def _move_back(facts: Facts, node: Node) -> Node | None:
    (x,) = node.args
    if x.op == "reshape" or x.shape == node.shape:
        return build.reshape(x, node.shape)
    if x.op == "expand" and x.args[0].op == "constant":
        return build.expand(x.args[0], x.domain, node.shape)
    return _reshaped_operands(x, node.shape) if x in facts.walked and _can_absorb(facts, x, node.shape) else None


@rules(*functions.ELEMENTWISE, "softmax", "reduce", "winner")
def _move_on(facts: Facts, node: Node) -> Node | None:
    for arg in node.args:
        if arg.op == "reshape" and arg in facts.walked and arg.shape == node.shape:
            inner = _reshaped_operands(node, arg.args[0].shape)
            if inner and all(_can_absorb(facts, old, new.shape) for old, new in _operand_pairs(node, inner)):
                return build.reshape(inner, node.shape)
    return None


def _operand_pairs(old: Node, new: Node) -> list[tuple[Node, Node]]:
    return list(zip(tensor_args(old), tensor_args(new), strict=True))


def _can_absorb(facts: Facts, x: Node, shape: Shape, depth: int = 0) -> bool:
    """Whether `x` can be computed in `shape` with no reshape left inside an edge loop."""
    x = x.args[0] if x.op == "reshape" else x
    if x.shape == shape or x not in facts.walked:
        return True
    if (x, shape) not in facts.reshapable:
        moved = _reshaped_operands(x, shape) if depth < _MAX_DEPTH and x.op in _SHAPE_BLIND | {"sum"} else None
        pairs = _operand_pairs(x, moved) if moved else []
        absorbed = bool(pairs) and all(_can_absorb(facts, old, new.shape, depth + 1) for old, new in pairs)
        facts.reshapable[x, shape] = absorbed
    return facts.reshapable[x, shape]


def _reshaped_operands(x: Node, shape: Shape) -> Node | None:
    """The same op, on operands reshaped so that it gives `shape`."""
    if x.op == "sum":
        wider = _place_summed_axes(x, shape)
        axes = tuple(axis for axis, size in enumerate(wider or ()) if size != shape[axis])
        return None if wider is None else x.with_args([build.reshape(x.args[0], wider)], axes=axes)
    args = list(x.args)
    for position, arg in enumerate(x.args):
        if arg.op != "constant" and arg in tensor_args(x):
            regrouped = _regroup(arg.shape, x.shape, shape)
            if regrouped is None:
                return None
            args[position] = build.reshape(arg, regrouped)
    return x.with_args(args, **({"shape": shape} if x.op == "expand" else {}))


def _regroup(operand: Shape, old: Shape, new: Shape) -> Shape | None:
    """The operand's shape once the result goes from `old` to `new`. Axes that merge or split must broadcast alike."""
    pieces = [[size, operand[axis] > 1] for axis, size in enumerate(old) if size > 1]
    runs: list[list[int]] = []
    for size, present in pieces:
        if runs and runs[-1][1] == present:
            runs[-1][0] *= size
        else:
            runs.append([size, present])
    shape = []
    for size in new:
        if size > 1 and runs[0][0] % size:
            return None
        shape.append(size if size > 1 and runs[0][1] else 1)
        if size > 1:
            runs[0][0] //= size
            runs = runs[runs[0][0] == 1 :]
    return tuple(shape)


def _place_summed_axes(x: Node, new: Shape) -> Shape | None:
    """The shape of a sum's operand, if `new` only moves axes of size 1 and keeps a place for each summed one."""
    wider, position = list(new), len(new) - 1
    for axis, size in reversed(list(enumerate(x.args[0].shape))):
        summed = axis in x.attrs["axes"]
        if size == 1:
            continue
        while not summed and position >= 0 and new[position] == 1:
            position -= 1
        if position < 0 or new[position] != (1 if summed else size):
            return None
        wider[position], position = size, position - 1
    return tuple(wider)
