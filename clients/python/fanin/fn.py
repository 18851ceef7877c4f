"""DGL's built-in message and reduce functions: `copy_u("h", "m")`, `u_mul_e("h", "w", "m")`, `sum("m", "h")`."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from fanin.ir.build import REDUCERS
from fanin.ops.graph import ARITHMETIC, TARGETS


@dataclass(frozen=True)
class Message:
    op: str  # as for gsddmm
    operands: tuple[tuple[str, str], ...]  # (target, field)
    out: str


@dataclass(frozen=True)
class Reduce:
    reducer: str
    message: str
    out: str


def copy_u(u: str, out: str) -> Message:
    return Message("copy_lhs", (("u", u),), out)


def copy_e(e: str, out: str) -> Message:
    return Message("copy_lhs", (("e", e),), out)


def _binary(lhs: str, op: str, rhs: str) -> Callable[..., Message]:
    def builtin(lhs_field: str, rhs_field: str, out: str) -> Message:
        return Message(op, ((lhs, lhs_field), (rhs, rhs_field)), out)

    return builtin


def _reducer(name: str) -> Callable[..., Reduce]:
    def builtin(msg: str, out: str) -> Reduce:
        return Reduce(name, msg, out)

    return builtin


sum, mean, max, min = map(_reducer, REDUCERS)

_BINARY = {
    f"{lhs}_{op}_{rhs}": _binary(lhs, op, rhs)
    for (lhs, rhs), op in itertools.product(itertools.permutations(TARGETS, 2), (*ARITHMETIC, "dot"))
}


def __getattr__(name: str) -> Callable[..., Message]:
    if name not in _BINARY:
        raise AttributeError(f"fanin.fn has no built-in {name!r}")
    return _BINARY[name]


def __dir__() -> list[str]:
    return ["copy_e", "copy_u", *REDUCERS, *_BINARY]
