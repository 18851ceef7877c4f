"""The common path of a call: find the tensors among its arguments, make each a Value, and take the step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fanin.errors import InvalidArgument
from fanin.interop import torch_calls
from fanin.lazy import torch_dispatch
from fanin.lazy.values import Value
from fanin.pyg import scope
from fanin.pyg.deferred import Deferred, as_parameter, is_pending, on_rows
from fanin.pyg.rows import LiveCount, step
from fanin.pyg.scope import COUNTED, Unsupported

_VIEWS = frozenset("unsqueeze squeeze unbind narrow unflatten split chunk flatten detach".split())  # noqa: SIM905
# On a real graph's nodes, torch does these as well as a program would.
_DENSE = frozenset("linear matmul mm bmm einsum dropout batch_norm layer_norm gru_cell lstm".split())  # noqa: SIM905
_FLOAT32_ON_CUDA = frozenset("exp expm1 log log1p pow rsqrt sum softmax norm layer_norm softplus".split())  # noqa: SIM905


class _Operand(int):
    """Stands for a tensor among a call's arguments, by its position."""


def _template(x: Any, tensors: list[Tensor]) -> Any:
    """The argument without its tensors. Numbers keep their types, since 1, 1.0 and True are equal."""
    if isinstance(x, Tensor):
        tensors.append(x)
        return _Operand, len(tensors) - 1
    if isinstance(x, tuple | list):
        return tuple, tuple([_template(item, tensors) for item in x])
    if type(x) is LiveCount:
        raise scope.refusal(COUNTED)
    return (float, repr(x)) if type(x) is float else (type(x), x)


def _filled(template: Any, values: Sequence[Value]) -> Any:
    kind, x = template
    if kind is tuple:
        return tuple(_filled(item, values) for item in x)
    return values[x] if kind is _Operand else float(x) if kind is float else x


def defer(
    name: str,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    place: Callable[[Deferred, list[Tensor]], tuple[list[Value], int]],
    new_axis: Callable[[int, int], int] = lambda axis, gained: axis,
) -> Any:
    """`place` makes Values of the tensors, and says where their rows are. `new_axis` says where the result's are."""
    tensors: list[Tensor] = []
    template = _template((args, list(kwargs.items())) if kwargs else (args, ()), tensors)
    lead = lead_of(name, tensors)
    if name in _FLOAT32_ON_CUDA and lead.is_cuda and torch.is_autocast_enabled("cuda"):
        tensors = [x.float() if x.dtype in (torch.float16, torch.bfloat16) else x for x in tensors]
        lead = lead_of(name, tensors)
    values, axis = place(lead, tensors)

    def function(*given: Value) -> Any:
        positional, named = _filled(template, given)
        try:
            return torch_dispatch.apply(name, *positional, **dict(named))
        except (InvalidArgument, AttributeError, IndexError, ValueError) as error:
            raise Unsupported(str(error)) from None

    def wrapped(value: Any) -> Any:
        if not isinstance(value, Value):
            return value
        if value.node.domain is None and lead.rows and (lead.rows.is_split or lead.rows.is_uniform):
            raise Unsupported("it reduces over rows that are not stored")
        gained = len(value.node.shape) - max(len(x.node.shape) for x in values)
        x = Deferred.of(value, lead.rows, new_axis(axis, gained) if value.node.domain else 0, [lead, *tensors])
        return lead.viewed_as(x) if name in _VIEWS else x

    out = step((name, template), function, values)
    if isinstance(out, torch_calls.Extreme):
        return wrapped(out.values)
    return tuple(map(wrapped, out)) if isinstance(out, tuple) else wrapped(out)


def lead_of(name: str, tensors: Sequence[Any]) -> Deferred:
    """The operand whose rows the result has."""
    lead = None
    for x in tensors:
        if is_pending(x) and (lead is None or _standing(x) > _standing(lead)):
            lead = x
    if lead is None or (name in _DENSE and not lead.is_live and not lead.is_by_edge):
        raise Unsupported("it needs the numbers in edge_index")
    return lead


def _standing(x: Deferred) -> tuple[bool, ...]:
    return (False,) if x.rows is None else (True, not x.rows.is_uniform, x.rows.are_edges, x.rows.is_split)


def broadcast(lead: Deferred, tensors: list[Tensor]) -> tuple[list[Value], int]:
    """Axes line up from the right, so the rows are a fixed distance from there."""
    rows, is_live = lead.rows, lead.is_live
    if rows is None:
        if is_live and any(isinstance(size, LiveCount) for x in tensors for size in x.shape):
            raise Unsupported("the nodes or edges are on another axis")
        return [as_parameter(x, is_live) for x in tensors], 0
    behind, rank = lead.ndim - lead.axis, lead.ndim
    values, most = [], 0
    for x in tensors:
        axis = x.ndim - behind
        has_rows = axis >= 0 and (x.shape[axis] != 1 or (is_pending(x) and x.rows is not None))  # type: ignore[attr-defined]
        if has_rows:
            rank = max(rank, x.ndim)
            values.append(on_rows(x, rows, axis, is_live))
            continue
        if not x.ndim and x.is_floating_point() and lead.is_floating_point():
            x = x.to(lead.dtype)  # a single number has no say in the dtype
        most = max(most, x.ndim)
        values.append(as_parameter(x.squeeze(axis) if axis > 0 or (axis == 0 and lead.axis) else x, is_live))
    if most > rank:
        raise Unsupported("a weight has more axes than the rows that it meets")
    return values, rank - behind


def with_weights(lead: Deferred, tensors: list[Tensor]) -> tuple[list[Value], int]:
    """The first tensor has rows, and the others are shared by them."""
    if lead is not tensors[0] or (lead.rows and lead.axis == lead.ndim - 1):
        raise Unsupported("it works across the rows")
    return [lead.value, *(as_parameter(x, lead.is_live) for x in tensors[1:])], lead.axis
