"""What type rules are written with."""

from collections.abc import Callable
from typing import Any, TypeVar

from fanin.errors import InvalidArgument
from fanin.ir import dtypes
from fanin.ir.node import TYPE_RULES, Kind, Node, Shape, Type

Rule = TypeVar("Rule", bound=Callable[..., Type])

MAX_RANK = 16


def rule(function: Rule) -> Rule:
    TYPE_RULES[function.__name__.lstrip("_")] = function
    return function


def check(holds: Any, problem: str) -> None:
    if not holds:
        raise InvalidArgument(problem)


def are(kind: Kind, *nodes: Node) -> None:
    check(nodes and all(node.kind is kind for node in nodes), f"expected a {kind.value}")


def tensor(domain: Node | None, shape: Shape, dtype: str) -> Type:
    if domain is not None:
        are(Kind.DOMAIN, domain)
    check(len(shape) < MAX_RANK, f"a tensor has {len(shape) + 1} axes, but the limit is {MAX_RANK}")
    return Type(Kind.TENSOR, domain, shape, dtype)


def end_of(relation: Node, side: str) -> Node:
    are(Kind.RELATION, relation)
    check(side == "dst" or relation.src is not None, "this relation has no sources")
    return relation.end(side)


def lives_on(x: Node, domain: Node | None) -> None:
    are(Kind.TENSOR, x)
    check(x.domain is domain, "an operand has the wrong domain")


def has_axis(x: Node, axis: int) -> None:
    are(Kind.TENSOR, x)
    check(axis < len(x.shape), f"a row of shape {x.shape} has no axis {axis}")


def is_float(x: Node) -> None:
    check(x.dtype in dtypes.FLOATS, f"expected floats, not {x.dtype or x.kind.value}")


def is_float_or_int64(x: Node) -> None:
    if x.dtype != "int64":
        is_float(x)


def are_ids(ids: Node, label: str) -> None:
    check(ids.dtype in dtypes.INTEGERS, f"{label} holds {ids.dtype}; pass integers")
    check(ids.domain and not ids.shape, f"{label} has {len(ids.shape) + bool(ids.domain)} axes; pass one")
