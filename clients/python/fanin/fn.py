"""DGL's built-in message and reduce functions: `copy_u("h", "m")`, `u_mul_e("h", "w", "m")`, `sum("m", "h")`."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
    return Message("copy_lhs", (("u", u),), out)


def copy_e(e: str, out: str) -> Message:
    return Message("copy_lhs", (("e", e),), out)


def _binary(lhs: str, op: str, rhs: str) -> Callable[..., Message]:
    def builtin(lhs_field: str, rhs_field: str, out: str) -> Message:
        return Message(op, ((lhs, lhs_field), (rhs, rhs_field)), out)

    builtin.__name__ = builtin.__qualname__ = f"{lhs}_{op}_{rhs}"  # by which it is pickled
    return builtin


def _reducer(name: str) -> Callable[..., Reduce]:
    def builtin(msg: str, out: str) -> Reduce:
        return Reduce(name, msg, out)

    builtin.__name__ = builtin.__qualname__ = name
    return builtin


_BUILTINS: dict[str, Callable[..., Any]] = {name: _reducer(name) for name in REDUCERS}
_BUILTINS |= {
    f"{lhs}_{op}_{rhs}": _binary(lhs, op, rhs)
    for (lhs, rhs), op in itertools.product(itertools.permutations(TARGETS, 2), (*ARITHMETIC, "dot"))
}


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _BUILTINS:
        raise AttributeError(f"fanin.fn has no built-in {name!r}")
    return _BUILTINS[name]


def __dir__() -> list[str]:
    return ["copy_e", "copy_u", *_BUILTINS]
