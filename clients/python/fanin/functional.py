"""Functions of lazy Values. Given only arrays, they compute at once and return an array."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from fanin.errors import InvalidArgument, quote
from fanin.ir import Node, build, functions
from fanin.ir.build import Operand, apply
from fanin.lazy import values
from fanin.lazy.values import Value
from fanin.torch_hooks.dynamo import opaque


@opaque
def _call(label: str, operands: Sequence[Any], body: Callable[..., Node]) -> Any:
    if any(isinstance(x, Value) for x in operands):
        return values.combine(label, operands, body)
    # Plain arrays broadcast from the right, as parameters do.
    return values.compute(values.combine(label, operands, body))[0]


def _function(name: str) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        if len(operands) != functions.ARITY[name]:
            raise InvalidArgument(f"{name} takes {functions.ARITY[name]} operands, not {len(operands)}")
        if name in ("floor_divide", "remainder"):
            result = values.elementwise(name, *operands)
            return result if any(isinstance(x, Value) for x in operands) else values.compute(result)[0]
        return _call(name, operands, lambda *nodes: apply(name, *nodes))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Elementwise `torch.{name}`."
    return function


abs, neg, sign, floor, relu = map(_function, ("abs", "neg", "sign", "floor", "relu"))
exp, expm1, log, log1p, sqrt, rsqrt = map(_function, ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt"))
tanh, sigmoid, erf, sin, cos = map(_function, ("tanh", "sigmoid", "erf", "sin", "cos"))
pow, maximum, minimum = map(_function, ("pow", "maximum", "minimum"))
floor_divide, remainder = map(_function, ("floor_divide", "remainder"))


def _above(x: Node, threshold: float, then: Operand, otherwise: Operand) -> Node:
    return build.where(apply("gt", x, threshold), then, otherwise)


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, else `b`. Two plain numbers give float32."""

    def body(condition: Operand, a: Operand, b: Operand) -> Node:
        if not isinstance(a, Node) and not isinstance(b, Node):
            is_long = all(isinstance(x, int) for x in (a, b)) and max(abs(a), abs(b)) > 2**24
            a = build.as_float(build.constant(a, "int64")) if is_long else build.constant(a, "float32")
        return build.where(condition if isinstance(condition, Node) else build.constant(condition, "bool"), a, b)

    return _call("where", [condition, a, b], body)


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    return _call("leaky_relu", [x, negative_slope], lambda x, slope: _above(x, 0, x, apply("mul", x, slope)))


def elu(x: Any, alpha: float = 1.0) -> Any:
    def body(x: Node, alpha: Operand) -> Node:
        # The branch not taken must stay finite, or its gradient would be 0 times infinity.
        return _above(x, 0, x, apply("mul", apply("expm1", _above(x, 0, 0, x)), alpha))

    return _call("elu", [x, alpha], body)


def silu(x: Any) -> Any:
    return _call("silu", [x], lambda x: apply("mul", x, apply("sigmoid", x)))


def gelu(x: Any) -> Any:
    def body(x: Node) -> Node:
        return apply("mul", apply("mul", x, 0.5), apply("add", apply("erf", apply("mul", x, math.sqrt(0.5))), 1))

    return _call("gelu", [x], body)


def softplus(x: Any) -> Any:
    return _call("softplus", [x], lambda x: _above(x, 20, x, apply("log1p", apply("exp", _above(x, 20, 0, x)))))


def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    for comparison, bound in (("lt", min), ("gt", max)):
        if bound is not None:
            x = _call("clamp", [x, bound], lambda x, b, beyond=comparison: build.where(apply(beyond, x, b), b, x))
    return x


@opaque
def cat(parts: Sequence[Any], axis: int = -1, *, dim: int | None = None) -> Any:
    """Join along any axis but the rows. `dim` is torch's name for `axis`."""
    if not isinstance(parts, tuple | list) or not parts:
        raise InvalidArgument(f"cat: 'parts' is {quote(parts)}; pass a list of one or more values")
    if not any(isinstance(part, Value) for part in parts):
        return values.compute(cat([values.value(parts[0]), *parts[1:]], axis, dim=dim))[0]
    lead = max(
        (part for part in parts if isinstance(part, Value)),
        key=lambda part: (part.walk is not None, part.node.domain is not None),
    )
    within = lead.feature_axis(axis if dim is None else dim, "cat: 'axis'")
    if within < lead.first_feature_axis:
        raise InvalidArgument("cat: 'axis' is the rows or the messages; join along a later axis")

    def body(*nodes: Operand) -> Node:
        if not all(isinstance(node, Node) for node in nodes):
            raise InvalidArgument("pass values and arrays, not plain numbers")
        domain = next((node.domain for node in nodes if isinstance(node, Node) and node.domain), None)
        return build.cat([build.expand(node, domain, node.shape) for node in nodes if isinstance(node, Node)], within)

    return values.combine("cat", parts, body)
