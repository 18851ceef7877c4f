"""DGL's built-in message and reduce functions: `copy_u("h", "m")`, `u_mul_e("h", "w", "m")`, `sum("m", "h")`.

Each only names a step, for `Graph.update_all`, `Graph.apply_edges` and their kin to run. In a name, `u` is an edge's
source, `e` the edge itself and `v` its destination.
"""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fanin import dgl_names
from fanin.errors import InvalidArgument
from fanin.ir import Node, build
from fanin.ir.reducers import REDUCERS
from fanin.ir.rules import broadcast
from fanin.torch_hooks.traceable import Traceable

ARITHMETIC = ("add", "sub", "mul", "div")
TARGETS = {"u": "src", "e": None, "v": "dst"}


@dataclass(frozen=True)
class Message(Traceable):
    op: str  # as for gsddmm
    operands: tuple[tuple[str, str], ...]  # (target, field)
    out: str


@dataclass(frozen=True)
class Reduce(Traceable):
    reducer: str
    message: str
    out: str


def combine(op: str, lhs: tuple[str, Node], rhs: tuple[str, Node]) -> Node:
    """A binary message from two labelled edge operands."""
    (left_label, left), (right_label, right) = lhs, rhs
    if broadcast(left.shape, right.shape) is None:
        problem = "which do not broadcast"
    elif op == "dot" and (left.shape[-1:] or (1,)) != (right.shape[-1:] or (1,)):
        problem = "but dot needs last axes of one size"
    else:
        return build.dot(left, right) if op == "dot" else build.apply(op, left, right)
    raise InvalidArgument(f"{left_label} has rows of shape {left.shape} and {right_label} {right.shape}, {problem}")


def copy_u(u: str, out: str) -> Message:
    """The message function that sends each source node's row along its edges.

        out[e] = field[source of e]

    Args:
        u: The name of a field of the source nodes.
        out: The name of the message. Under `Graph.apply_edges`, it becomes an edge field.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> g.update_all(fn.copy_u("x", "m"), fn.sum("m", "h"))
        >>> g.ndata["h"].numpy()
        array([0., 1., 3.])
    """
    return Message("copy_lhs", (("u", u),), out)


def copy_e(e: str, out: str) -> Message:
    """The message function that sends each edge's own row.

    Args:
        e: The name of an edge field.
        out: The name of the message. Under `Graph.apply_edges`, it becomes an edge field.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.edata["w"] = np.array([10.0, 20.0, 30.0])
        >>> g.update_all(fn.copy_e("w", "m"), fn.sum("m", "h"))
        >>> g.ndata["h"].numpy()
        array([ 0., 10., 50.])
    """
    return Message("copy_lhs", (("e", e),), out)


# The help of the generated names, here and in `fanin.ops`. Its examples' results are worked out in plain Python.

MEMBER_OF = {"u": "source node", "e": "edge", "v": "destination node"}
EXAMPLE_GRAPH = "g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))"

_ROW_AT_EACH_EDGE = {"u": (0, 0, 1), "e": (0, 1, 2), "v": (1, 2, 2)}
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
_OF_NUMBERS: dict[str, Callable[[list[float]], float]] = {
    "sum": sum,
    "mean": lambda xs: sum(xs) / len(xs),
    "max": max,
    "min": min,
    "var": lambda xs: sum((x - sum(xs) / len(xs)) ** 2 for x in xs) / len(xs),
    "std": lambda xs: math.sqrt(_OF_NUMBERS["var"](xs)),
    "logsumexp": lambda xs: math.log(sum(map(math.exp, xs))),
    "prod": math.prod,
}


def formula(op: str, lhs: str, rhs: str) -> str:
    return (
        f"sum({lhs} * {rhs} along the last axis, which stays with size 1)"
        if op == "dot"
        else f"{lhs} {_SYMBOLS[op]} {rhs}"
    )


def example_rows(target: str, op: str = "") -> list[Any]:
    numbers = [10.0, 20.0, 30.0] if target == "e" else [1.0, 2.0, 4.0]
    return [[x, 1.0] for x in numbers] if op == "dot" else numbers


def example_messages(lhs: str, op: str = "", rhs: str = "") -> list[Any]:
    """At each edge of the example graph: `op` of two targets' rows, or with no `op` the row of one."""
    left = [example_rows(lhs)[row] for row in _ROW_AT_EACH_EDGE[lhs]]
    if not op:
        return left
    pairs = zip(left, example_messages(rhs), strict=True)
    return [[a * b + 1] if op == "dot" else _OPERATORS[op](a, b) for a, b in pairs]


def example_result(code: str, messages: list[Any], reducer: str | None = None) -> str:
    """The last two lines of an example, in which `code` gives these messages, or reduces them at each node."""
    if reducer is None:
        rows = messages
    elif reduce := _OF_NUMBERS.get(reducer):
        rows = [0.0, reduce(messages[:1]), reduce(messages[1:])]
    else:
        return f">>> {code}.shape\n        (3,)"
    rounded = [round(row, 3) if isinstance(row, float) else row for row in rows]
    return f">>> {code}{'' if rounded == rows else '.round(3)'}.tolist()\n        {rounded}"


def _binary(lhs: str, op: str, rhs: str) -> Callable[..., Message]:
    def builtin(lhs_field: str, rhs_field: str, out: str) -> Message:
        return Message(op, ((lhs, lhs_field), (rhs, rhs_field)), out)

    name = builtin.__name__ = builtin.__qualname__ = f"{lhs}_{op}_{rhs}"  # by which it is pickled
    left, right = ("edata" if target == "e" else "ndata" for target in (lhs, rhs))
    builtin.__doc__ = f"""The message function that gives, for each edge e from u to v:

        out[e] = {formula(op, f"lhs_field[{lhs}]", f"rhs_field[{rhs}]")}

    Args:
        lhs_field: The name of a field of the {MEMBER_OF[lhs]}s.
        rhs_field: The name of a field of the {MEMBER_OF[rhs]}s. The rows broadcast as in NumPy.
        out: The name of the message. Under `Graph.apply_edges`, it becomes an edge field.

    Examples:
        >>> {EXAMPLE_GRAPH}
        >>> g.{left}["x"] = np.array({example_rows(lhs, op)})
        >>> g.{right}["y"] = np.array({example_rows(rhs, op)})
        >>> g.apply_edges(fn.{name}("x", "y", "m"))
        {example_result('g.edata["m"].numpy()', example_messages(lhs, op, rhs))}
    """
    return builtin


def _reducer(name: str) -> Callable[..., Reduce]:
    def builtin(msg: str, out: str) -> Reduce:
        return Reduce(name, msg, out)

    builtin.__name__ = builtin.__qualname__ = name
    builtin.__doc__ = f"""The reduce function that gives each node {REDUCERS[name].meaning} of its messages.

        out[v] = {name}(msg[e] for each edge e into v)

    Args:
        msg: The name of the message. Each position of its rows is reduced by itself.
        out: The node field to write. A node with no messages gets 0.

    Examples:
        >>> {EXAMPLE_GRAPH}
        >>> g.ndata["x"] = np.array({example_rows("u")})
        >>> g.update_all(fn.copy_u("x", "m"), fn.{name}("m", "h"))
        {example_result('g.ndata["h"].numpy()', example_messages("u"), name)}
    """
    return builtin


_BUILTINS: dict[str, Callable[..., Any]] = {name: _reducer(name) for name in REDUCERS}
_BUILTINS |= {
    f"{lhs}_{op}_{rhs}": _binary(lhs, op, rhs)
    for (lhs, rhs), op in itertools.product(itertools.permutations(TARGETS, 2), (*ARITHMETIC, "dot"))
}


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _BUILTINS:
        raise AttributeError(dgl_names.complaint(__name__, name) or f"fanin.fn has no built-in {name!r}")
    return _BUILTINS[name]


def __dir__() -> list[str]:
    return ["copy_e", "copy_u", *_BUILTINS]
