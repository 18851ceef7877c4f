"""The expressions inside one stage, after it is known whose row each value is read from."""

import enum
import weakref
from dataclasses import dataclass
from typing import Any

from fanin.ir import Node
from fanin.ir.node import Shape

# What a term is in a kernel: a float, an edge id, or an int64.
VALUE, INDEX, INTEGER = "Value", "Index", "Integer"


class Level(enum.IntEnum):
    """When a term can be computed, as a stage goes through one row."""

    FIXED = 0  # a constant
    ROW = 1  # before the edges, from the row's own values and parameters
    EDGE = 2  # at each edge
    AFTER = 3  # once the row's reductions are done
    AGAIN = 4  # at each edge, in a second walk that can use those reductions


class Role(enum.Enum):
    """Which row of a tensor a stage reads or writes."""

    ROW = "row"
    NEIGHBOUR = "edge.neighbour"
    EDGE = "edge.id"
    SHARED = "0"


class Form(enum.Enum):
    CONSTANT = enum.auto()
    LOAD = enum.auto()
    CALL = enum.auto()
    SUM = enum.auto()  # over the columns
    STATE = enum.auto()  # a running reduction of args[0], weighed by the softmax state args[1] if there is one


@dataclass(frozen=True, eq=False)
class Term:
    form: Form
    args: tuple["Term", ...]
    shape: Shape
    level: Level
    code: str = ""  # a call's C++ template, a state's C++ type, or a constant's number
    node: Node | None = None  # what a load reads
    role: Role | None = None
    axes: tuple[int, ...] = ()  # of a sum, counted from the end
    c_type: str = VALUE
    words: int = 1  # the numbers that a state keeps for each column

    @property
    def source(self) -> Node:
        assert self.node is not None
        return self.node


_interned: weakref.WeakValueDictionary[Any, Term] = weakref.WeakValueDictionary()


def term(form: Form, args: tuple[Term, ...], shape: Shape, level: Level, **details: Any) -> Term:
    key = (form, args, shape, level, *sorted(details.items()))
    return _interned.setdefault(key, Term(form, args, shape, level, **details))


def constant(number: str) -> Term:
    return term(Form.CONSTANT, (), (), Level.FIXED, code=number)


def integer(number: int) -> Term:
    """In two halves, since constants are passed as float64."""
    halves = (constant(repr(float(half))) for half in divmod(number, 2**32))
    return call(function_code("integer", 2), (), *halves, c_type=INTEGER)


def c_type_of(node: Node) -> str:
    return INTEGER if node.dtype == "int64" else VALUE


def converted(x: Term, c_type: str) -> Term:
    if x.c_type == c_type:
        return x
    if x.form is Form.LOAD and x.role:
        return load(x.source, x.role, c_type)
    return call(f"convert<{c_type}>({{0}})", x.shape, x, c_type=c_type)


def load(node: Node, role: Role, c_type: str | None = None) -> Term:
    level = Level.ROW if role in (Role.ROW, Role.SHARED) else Level.EDGE
    return term(Form.LOAD, (), node.shape, level, node=node, role=role, c_type=c_type or c_type_of(node))


def level_of(args: tuple[Term, ...], at_least: Level = Level.ROW) -> Level:
    levels = {at_least, *(arg.level for arg in args)}
    return Level.AGAIN if {Level.EDGE, Level.AFTER} <= levels else max(levels)


def call(code: str, shape: Shape, *args: Term, at_least: Level = Level.ROW, c_type: str = VALUE) -> Term:
    return term(Form.CALL, args, shape, level_of(args, at_least), code=code, c_type=c_type)


def function_code(name: str, arity: int) -> str:
    return f"op::{name}({', '.join(f'{{{i}}}' for i in range(arity))})"


def rounded(x: Term, dtype: str) -> Term:
    return call(f"{_ROUND}<{C_TYPES[dtype]}>({{0}})", x.shape, x)


def unrounded(x: Term) -> Term:
    """The result of the last step before it was rounded."""
    return x.args[0] if x.code.startswith(_ROUND) else x


def sealed(x: Term) -> Term:
    """The same value, with a rounding that `unrounded` leaves in place."""
    return call(IDENTITY, x.shape, x) if x.code.startswith(_ROUND) else x


def column_sum(x: Term, shape: Shape, axes: tuple[int, ...]) -> Term:
    return term(Form.SUM, (x,), shape, level_of((x,)), axes=axes)


def state(kind: str, shape: Shape, *args: Term, words: int = 1) -> Term:
    return term(Form.STATE, args, shape, Level.AFTER, code=kind, words=words)


ZERO, ONE = constant("0.0"), constant("1.0")
MULTIPLY = function_code("mul", 2)
IDENTITY = "{0}"
SOFTMAX = "Softmax"
_ROUND = "round_to"

C_TYPES = {"float16": "Half", "bfloat16": "BFloat16", "float32": "float", "float64": "double", "bool": "u8"}
C_TYPES |= {f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
