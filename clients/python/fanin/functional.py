"""Functions of lazy Values. Given only arrays, they compute at once and return an array."""

import inspect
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


def _function(name: str, formula: str, *example: Any, gives: list[float]) -> Callable[..., Any]:
    """One of `ir.functions`. For its help: a formula in `x` and `y`, some operands, and their result to two places."""

    def function(*operands: Any) -> Any:
        if len(operands) != functions.ARITY[name]:
            raise InvalidArgument(f"{name} takes {functions.ARITY[name]} operands, not {len(operands)}")
        if name in ("floor_divide", "remainder"):
            result = values.elementwise(name, *operands)
            return result if any(isinstance(x, Value) for x in operands) else values.compute(result)[0]
        return _call(name, operands, lambda *nodes: apply(name, *nodes))

    function.__name__ = function.__qualname__ = name
    names = "xy"[: functions.ARITY[name]]
    # It takes any number, only so as to refuse a wrong one with Fanin's own error.
    parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY, annotation=Any) for each in names]
    function.__signature__ = inspect.Signature(parameters, return_annotation=Any)  # type: ignore[attr-defined]
    second = "\n        y: A Value, an array or a number, which broadcasts against `x`." if "y" in names else ""
    shown = ", ".join(f"np.array({x})" if isinstance(x, list) else str(x) for x in example)
    function.__doc__ = f"""{formula}, element by element, like `torch.{name}`.

    Args:
        x: A Value or an array.{second}

    Returns:
        A lazy Value if an operand is one, and else an array.

    Examples:
        >>> F.{name}({shown}).round(2).tolist()
        {gives}
    """
    return function


abs = _function("abs", "The absolute value of `x`", [-1.0, 2.0], gives=[1.0, 2.0])
neg = _function("neg", "`-x`", [-1.0, 2.0], gives=[1.0, -2.0])
sign = _function("sign", "-1, 0 or 1 by the sign of `x`", [-3.0, 0.0, 2.0], gives=[-1.0, 0.0, 1.0])
floor = _function("floor", "`x` rounded down", [-1.5, 2.5], gives=[-2.0, 2.0])
relu = _function("relu", "`max(x, 0)`", [-1.0, 2.0], gives=[0.0, 2.0])
exp = _function("exp", "The exponential of `x`", [0.0, 1.0], gives=[1.0, 2.72])
expm1 = _function("expm1", "`exp(x) - 1`, accurate near 0", [0.0, 1.0], gives=[0.0, 1.72])
log = _function("log", "The natural logarithm of `x`", [1.0, 2.0], gives=[0.0, 0.69])
log1p = _function("log1p", "`log(1 + x)`, accurate near 0", [0.0, 1.0], gives=[0.0, 0.69])
sqrt = _function("sqrt", "The square root of `x`", [1.0, 4.0], gives=[1.0, 2.0])
rsqrt = _function("rsqrt", "`1 / sqrt(x)`", [1.0, 4.0], gives=[1.0, 0.5])
tanh = _function("tanh", "The hyperbolic tangent of `x`", [0.0, 1.0], gives=[0.0, 0.76])
sigmoid = _function("sigmoid", "`1 / (1 + exp(-x))`", [0.0, 1.0], gives=[0.5, 0.73])
erf = _function("erf", "The error function of `x`", [0.0, 1.0], gives=[0.0, 0.84])
sin = _function("sin", "The sine of `x` radians", [0.0, 1.0], gives=[0.0, 0.84])
cos = _function("cos", "The cosine of `x` radians", [0.0, 1.0], gives=[1.0, 0.54])
pow = _function("pow", "`x ** y`", [2.0, 3.0], 2, gives=[4.0, 9.0])
maximum = _function("maximum", "The larger of `x` and `y`", [1.0, 4.0], [3.0, 2.0], gives=[3.0, 4.0])
minimum = _function("minimum", "The smaller of `x` and `y`", [1.0, 4.0], [3.0, 2.0], gives=[1.0, 2.0])
floor_divide = _function("floor_divide", "`x // y`, which rounds down", [-7.0, 7.0], 2, gives=[-4.0, 3.0])
remainder = _function("remainder", "`x % y`, which has the sign of `y`", [-7.0, 7.0], 3, gives=[2.0, 1.0])


def _above(x: Node, threshold: float, then: Operand, otherwise: Operand) -> Node:
    return build.where(apply("gt", x, threshold), then, otherwise)


def where(condition: Any, a: Any, b: Any) -> Any:
    """Choose between two operands, element by element.

    Args:
        condition: Booleans, such as a comparison gives.
        a: The result where the condition holds: a Value, an array or a number.
        b: The result elsewhere. Two plain numbers give float32.

    Returns:
        A lazy Value if any operand is one, and else an array.

    Examples:
        >>> x = np.array([-1.0, 0.0, 2.0])
        >>> F.where(x > 0, x, 9.0)
        array([9., 9., 2.])
    """

    def body(condition: Operand, a: Operand, b: Operand) -> Node:
        if not isinstance(a, Node) and not isinstance(b, Node):
            is_long = all(isinstance(x, int) for x in (a, b)) and max(abs(a), abs(b)) > 2**24
            a = build.as_float(build.constant(a, "int64")) if is_long else build.constant(a, "float32")
        return build.where(condition if isinstance(condition, Node) else build.constant(condition, "bool"), a, b)

    return _call("where", [condition, a, b], body)


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    """`x` where it is above 0, and else `negative_slope * x`. A Value gives a Value, and an array an array.

    Examples:
        >>> F.leaky_relu(np.array([-1.0, 0.0, 2.0]), 0.2)
        array([-0.2,  0. ,  2. ])
    """
    return _call("leaky_relu", [x, negative_slope], lambda x, slope: _above(x, 0, x, apply("mul", x, slope)))


def elu(x: Any, alpha: float = 1.0) -> Any:
    """`x` where it is above 0, and else `alpha * (exp(x) - 1)`. A Value gives a Value, and an array an array.

    Examples:
        >>> F.elu(np.array([-1.0, 0.0, 2.0])).round(2)
        array([-0.63,  0.  ,  2.  ])
    """

    def body(x: Node, alpha: Operand) -> Node:
        # The branch not taken must stay finite, or its gradient would be 0 times infinity.
        return _above(x, 0, x, apply("mul", apply("expm1", _above(x, 0, 0, x)), alpha))

    return _call("elu", [x, alpha], body)


def silu(x: Any) -> Any:
    """`x * sigmoid(x)`, for each element of `x`. A Value gives a Value, and an array an array.

    Examples:
        >>> F.silu(np.array([-1.0, 0.0, 2.0])).round(2)
        array([-0.27,  0.  ,  1.76])
    """
    return _call("silu", [x], lambda x: apply("mul", x, apply("sigmoid", x)))


def gelu(x: Any) -> Any:
    """`x * (1 + erf(x / sqrt(2))) / 2`, for each element of `x`. A Value gives a Value, and an array an array.

    Examples:
        >>> F.gelu(np.array([-1.0, 0.0, 2.0])).round(2)
        array([-0.16,  0.  ,  1.95])
    """

    def body(x: Node) -> Node:
        return apply("mul", apply("mul", x, 0.5), apply("add", apply("erf", apply("mul", x, math.sqrt(0.5))), 1))

    return _call("gelu", [x], body)


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`, or `x` itself where it is above 20. A Value gives a Value, and an array an array.

    Examples:
        >>> F.softplus(np.array([-1.0, 0.0, 2.0])).round(2)
        array([0.31, 0.69, 2.13])
    """
    return _call("softplus", [x], lambda x: _above(x, 20, x, apply("log1p", apply("exp", _above(x, 20, 0, x)))))


def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    """Limit each element to a range.

    Args:
        x: A Value or an array.
        min: The lower limit, as a number, an array or a Value. By default there is none.
        max: The upper limit, likewise.

    Returns:
        A lazy Value if any operand is one, and else an array.

    Examples:
        >>> F.clamp(np.array([-1.0, 0.5, 2.0]), 0, 1)
        array([0. , 0.5, 1. ])
    """
    for comparison, bound in (("lt", min), ("gt", max)):
        if bound is not None:
            x = _call("clamp", [x, bound], lambda x, b, beyond=comparison: build.where(apply(beyond, x, b), b, x))
    return x


@opaque
def cat(parts: Sequence[Any], axis: int = -1, *, dim: int | None = None) -> Any:
    """Join values or arrays along any axis but the rows.

    Args:
        parts: A list of them, whose other axes match.
        axis: The axis to join along.
        dim: Torch's name for `axis`.

    Returns:
        A lazy Value if any part is one, and else an array.

    Examples:
        >>> F.cat([fanin.value(np.ones((3, 2))), np.zeros((3, 1))]).shape
        (3, 3)
    """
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
