"""Elementwise calls, and those that work along some axes."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from fanin.interop import torch_calls
from fanin.ir import functions
from fanin.lazy.values import Value
from fanin.pyg.calls.dispatch import handles
from fanin.pyg.calls.operands import broadcast, defer, lead_of, with_weights
from fanin.pyg.deferred import Deferred, is_pending, on_rows
from fanin.pyg.scope import Unsupported

_ELEMENTWISE = """leaky_relu elu silu gelu selu celu mish softplus softsign hardtanh hardsigmoid hardswish relu6 expit
log_sigmoid square reciprocal isnan isinf isfinite ceil log2 log10 lerp where where_method masked_fill clamp clip
clamp_min clamp_max truediv true_divide divide multiply subtract floordiv mod and or zeros_like ones_like full_like
clone""".split()  # noqa: SIM905
# By the position of `dim` among the arguments.
_ALONG = {
    1: "sum mean amax amin max min any all var std logsumexp softmax log_softmax argmax argmin glu cat concat "
    "concatenate stack unsqueeze squeeze unbind narrow unflatten",
    2: "split chunk norm linalg_norm normalize repeat_interleave cosine_similarity",
}
_DIM_AT = {name: position for position, names in _ALONG.items() for name in names.split()}
_DEFAULT_DIM = dict.fromkeys(("cat", "concat", "concatenate", "stack", "unbind", "split", "chunk"), 0)
_DEFAULT_DIM |= {"normalize": 1, "cosine_similarity": 1, "glu": -1}


@handles(*functions.ARITY, *_ELEMENTWISE, "detach")
def elementwise(name: str, *args: Any, **kwargs: Any) -> Any:
    if name in ("add", "sub") and "alpha" in kwargs:
        args = args[0], args[1] * kwargs.pop("alpha")
    out = defer(name, args, kwargs, broadcast)
    out.tracks_grad &= name not in ("detach", "zeros_like", "ones_like", "full_like")
    return out


@handles("setitem")
def _fill(name: str, x: Tensor, mask: Any, number: Any) -> Any:
    is_mask = isinstance(mask, Tensor) and mask.dtype is torch.bool and mask.shape == x.shape
    if not is_mask or not isinstance(number, int | float):
        raise Unsupported("it writes other than one number through a mask")
    return x.masked_fill(mask, number)


@handles("nan_to_num")
def _finite(name: str, x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    most = torch.finfo(lead_of(name, [x]).dtype).max
    x = x.masked_fill(x == torch.inf, most if posinf is None else posinf)
    return x.masked_fill(x == -torch.inf, -most if neginf is None else neginf).masked_fill(x != x, nan)


@handles(*_DIM_AT)
def along(name: str, *args: Any, **kwargs: Any) -> Any:
    at = _DIM_AT[name]
    if name in ("max", "min") and len(args) > 1 and isinstance(args[1], Tensor):
        return elementwise(f"{name}imum", *args)
    if len(args) > at and isinstance(args[at], bool):  # std(unbiased)
        args, kwargs = args[:at], kwargs | {"unbiased": args[at]}
    dim = args[at] if len(args) > at else kwargs.pop("dim", kwargs.pop("axis", _DEFAULT_DIM.get(name)))
    lead = lead_of(name, tree_leaves(args[:at]))
    inserts, rows_at = name in ("stack", "unsqueeze"), lead.axis
    dims = [] if dim is None else [d % (lead.ndim + inserts) for d in (dim if isinstance(dim, tuple | list) else [dim])]
    if rows_at and dims == [rows_at] and name in ("sum", "mean", "amax", "amin") and len(args) <= 2:
        out = getattr(lead.permute(rows_at, *(d for d in range(lead.ndim) if d != rows_at)), name)(0)
        return out.unsqueeze(rows_at) if kwargs.get("keepdim") else out
    # A Value has its rows first, so the axes before them move up by one.
    are_before = {d < rows_at + inserts for d in dims} if lead.rows else {False}
    if len(are_before) > 1 or (rows_at and (not dims or (rows_at in dims and not inserts))):
        raise Unsupported("it works across the rows")
    is_before = are_before == {True}
    moved = [d + is_before for d in dims]
    dim = None if dim is None else tuple(moved) if isinstance(dim, tuple | list) else moved[0]
    if len(args) > at:
        args = (*args[:at], dim, *args[at + 1 :])
    else:
        kwargs["dim"] = dim

    def place(lead: Deferred, tensors: list[Tensor]) -> tuple[list[Value], int]:
        if any(x.ndim != lead.ndim for x in tensors):
            raise Unsupported("the operands differ in their number of axes")
        if lead.rows is None:
            return broadcast(lead, tensors)
        return [on_rows(x, lead.rows, rows_at, lead.is_live) for x in tensors], rows_at

    out = defer(name, args, kwargs, place, lambda axis, gained: axis + gained * is_before)
    if name in ("max", "min") and dims:
        indices: Any = torch_calls.Unavailable()
        if not (lead.is_live and rows_at in dims):
            indices = defer(f"arg{name}", args, kwargs, place, lambda axis, gained: axis + gained * is_before)
        return getattr(torch.return_types, name)((out, indices))
    return out


@handles("layer_norm", "batch_norm", "prelu", "flatten", "repeat", "one_hot")
def _with_rows_first(name: str, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not is_pending(x) or x.axis:  # type: ignore[attr-defined]
        raise Unsupported("the nodes or edges are not the first axis")
    if name == "batch_norm" and kwargs.get("training") and not x.is_live:  # type: ignore[attr-defined]
        raise Unsupported("it takes statistics over the edges")
    if name == "layer_norm" and len(args[0]) >= x.ndim:
        raise Unsupported("it works across the rows")
    if name == "flatten" and x.ndim <= 2 and x.numel() == x.shape[0] and not args and not kwargs:
        return x.view(-1)
    return defer(name, (x, *args), kwargs, with_weights if x.ndim > 1 else broadcast)
