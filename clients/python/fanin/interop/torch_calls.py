"""Torch's functions and tensor methods on lazy Values, so that code written for tensors can be traced.

Each entry serves as `torch.name(x, ...)`, `torch.nn.functional.name(x, ...)` and `x.name(...)`.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fanin import arrays
from fanin import functional as F
from fanin.errors import InvalidArgument, quote
from fanin.ir import Node, build, dtypes, functions
from fanin.lazy import values
from fanin.lazy.builder import Builder
from fanin.lazy.torch_dispatch import CALLS, call
from fanin.lazy.values import Value
from fanin.protocol.commands import DROPOUT_MASK

# Elementwise.

CALLS |= {name: functools.partial(values.elementwise, name) for name in functions.ARITY}
CALLS |= {name: getattr(F, name) for name in ("leaky_relu", "elu", "silu")}
CALLS |= {"truediv": CALLS["div"], "true_divide": CALLS["div"], "multiply": CALLS["mul"], "subtract": CALLS["sub"]}
CALLS |= {"floordiv": CALLS["floor_divide"], "mod": CALLS["remainder"]}
CALLS |= {"and": CALLS["logical_and"], "or": CALLS["logical_or"], "expit": CALLS["sigmoid"]}
CALLS |= {
    "softplus": lambda x, beta=1.0, threshold=20.0: F.where(x * beta > threshold, x, F.softplus(x * beta) / beta),
    "prelu": lambda x, weight: F.where(x > 0, x, x * weight.view(-1, *[1] * (x.ndim - 2))),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "isnan": lambda x: x != x,
    "log_sigmoid": lambda x: -F.softplus(-x),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: F.clamp(x, min_val, max_val),
    "selu": lambda x: 1.0507009873554805 * F.elu(x, 1.6732632423543772),
    "celu": lambda x, alpha=1.0: F.elu(x / alpha) * alpha,
    "mish": lambda x: x * values.elementwise("tanh", F.softplus(x)),
    "softsign": lambda x: x / (1 + abs(x)),
    "hardsigmoid": lambda x: F.clamp(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * F.clamp(x / 6 + 0.5, 0, 1),
    "relu6": lambda x: F.clamp(x, 0, 6),
    "masked_fill": lambda x, mask, value: _where(mask, value, x),
    "where_method": lambda x, condition, other: _where(condition, x, other),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "ceil": lambda x: -values.elementwise("floor", -x),
    "log2": lambda x: values.elementwise("log", x) / math.log(2),
    "log10": lambda x: values.elementwise("log", x) / math.log(10),
    "lerp": lambda x, end, weight: x + (end - x) * weight,
    "zeros_like": lambda x, dtype=None: _full_like(x, 0, dtype),
    "ones_like": lambda x, dtype=None: _full_like(x, 1, dtype),
    "new_zeros": lambda x, *size, dtype=None: _new_full(x, _sizes(size), 0, dtype),
    "new_ones": lambda x, *size, dtype=None: _new_full(x, _sizes(size), 1, dtype),
    "clone": lambda x: x.with_node(x.node),  # another Value, since `+=` changes one in place
    "contiguous": lambda x: x,
    "detach": lambda x: x.with_node(build.detach(x.node)),
    "type_as": lambda x, other: x.astype(other.dtype),
    "dim": lambda x: x.ndim,
    "size": lambda x, dim=None: x.shape if dim is None else x.shape[dim],
}
for _name, _dtype in {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "bool": "bool",
    "int": "int32",
    "long": "int64",
}.items():
    CALLS[_name] = functools.partial(Value.astype, dtype=_dtype)


@call("div", "divide")
def _divide(x: Any, other: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode != "trunc":
        return values.elementwise("floor_divide" if rounding_mode == "floor" else "div", x, other)
    size = abs(x) // abs(other)
    return _where((x < 0) != (other < 0), -size, size)


@call("full_like")
def _full_like(x: Value, fill_value: float, dtype: Any = None) -> Value:
    number = build.constant(fill_value, arrays.dtype_name(dtype or x.node.dtype, "'dtype'"))
    return x.with_node(build.expand(number, x.node.domain, x.node.shape))


@call("new_full")
def _new_full(x: Value, size: Sequence[int], fill_value: float, dtype: Any = None) -> Any:
    import torch

    return torch.full(size, fill_value, dtype=dtype or getattr(torch, x.node.dtype))


def _sizes(given: Sequence[Any]) -> Sequence[Any]:
    """Torch takes them one by one, or as one sequence."""
    return given[0] if isinstance(given[0], Sequence) else given


@call("where")
def _where(condition: Any, input: Any, other: Any) -> Value:
    return values.chosen_from(F.where(condition, input, other), input, other)


@call("clamp", "clip", "clamp_min")
def _clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    return values.chosen_from(F.clamp(x, min, max), x, min, max)


@call("one_hot")
def _one_hot(ids: Value, num_classes: int = -1) -> Value:
    if num_classes < 0:
        raise InvalidArgument("one_hot needs 'num_classes' on a lazy Value")
    return _look_up(np.eye(num_classes, dtype=np.int64), ids)


@call("glu")
def _glu(x: Value, dim: int = -1) -> Value:
    passed, gate = _chunk(x, 2, dim)
    return passed * F.sigmoid(gate)


@call("to", "type")
def _to(x: Value, *targets: Any, dtype: Any = None) -> Value:
    """Only a dtype counts: the engine chooses the device."""
    for target in (*targets, dtype):
        name = str(getattr(target, "dtype", target)).removeprefix("torch.")
        x = x.astype(name) if name in dtypes.ALL else x
    return x


@call("gelu")
def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        return F.gelu(x)
    return 0.5 * x * (1 + F.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@call("dropout")
def _dropout(x: Value, p: float = 0.5, training: bool = True) -> Value:
    if not training or p == 0:
        return x
    import torch

    ones = torch.ones(x.stored_shape, dtype=getattr(torch, x.node.dtype))
    builder, mask = Builder(), torch.nn.functional.dropout(ones, p)
    return x * values.lazy(builder, (builder.operand if mask.ndim else builder.parameter)(mask, DROPOUT_MASK))


# Reductions. Along a mailbox's second axis, they run over a node's messages.


class Extreme(NamedTuple):
    values: Value
    indices: "Unavailable"


class Unavailable:
    def __getattr__(self, name: str) -> Any:
        raise InvalidArgument("the indices of a max or min are not available on a lazy Value")


def _extreme(reducer: str, x: Value, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Value) or arrays.is_array(dim):
        return values.elementwise(f"{reducer}imum", x, dim)
    best = x.reduce(reducer, dim, keepdim)
    return best if dim is None else Extreme(best, Unavailable())


def _reduction(reducer: str, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    return x.reduce(reducer, dim, keepdim)


CALLS |= {name: functools.partial(_extreme, name) for name in ("max", "min")}
CALLS |= {name: functools.partial(_reduction, name.removeprefix("a")) for name in ("sum", "mean", "amax", "amin")}
CALLS["any"] = lambda x, dim=None, keepdim=False: (x != 0).reduce("max", dim, keepdim) != 0
CALLS["all"] = lambda x, dim=None, keepdim=False: (x != 0).reduce("min", dim, keepdim) != 0


def _is_across_messages(x: Value, dim: Any, name: str) -> bool:
    is_one_axis = not isinstance(dim, tuple | list)
    return bool(x.walk and x.walk.is_mailbox and is_one_axis and x.feature_axis(dim, f"{name}: 'dim'") == 0)


def _across_messages(reducer: str, x: Value, keepdim: bool) -> Value:
    return values.across_edges(x if keepdim else x.with_node(build.reshape(x.node, x.node.shape[1:])), reducer)


@call("prod")
def _prod(x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    if dim is None or not _is_across_messages(x, dim, "prod"):
        raise InvalidArgument("prod: on a lazy Value, it works only along axis 1 of a mailbox")
    out = _across_messages("prod", x, keepdim)
    return out if x.node.dtype in dtypes.FLOATS else out.astype("int64")


@call("softmax")
def _softmax(x: Value, dim: int) -> Value:
    if _is_across_messages(x, dim, "softmax"):
        return values.across_edges(x, "softmax")
    weights = F.exp(x - x.reduce("max", dim, True).detach())
    return weights / weights.sum(dim, True)


@call("logsumexp")
def _logsumexp(x: Value, dim: int, keepdim: bool = False) -> Value:
    if _is_across_messages(x, dim, "logsumexp"):
        return _across_messages("logsumexp", x, keepdim)
    peak = x.reduce("max", dim, True).detach()
    peak = F.where(abs(peak) == math.inf, 0, peak)
    out = F.log(F.exp(x - peak).sum(dim, True)) + peak
    return out if keepdim else _squeeze(out, dim)


@call("log_softmax")
def _log_softmax(x: Value, dim: int) -> Value:
    return x - _logsumexp(x, dim, True)


def _position_of(reducer: str, x: Value, dim: int, keepdim: bool = False) -> Value:
    """Of the first extreme within each row."""
    axis = _inner_axis(x, dim, f"arg{reducer}")
    size = x.node.shape[axis]
    positions = np.arange(size, dtype=np.float64).reshape(size, *[1] * (len(x.node.shape) - axis - 1))
    wins = (x == x.reduce(reducer, dim, True)) | (x != x)
    return F.where(wins, positions, size).reduce("min", dim, keepdim).astype("int64")


CALLS |= {f"arg{name}": functools.partial(_position_of, name) for name in ("max", "min")}


@call("var")
def _var(
    x: Value, dim: Any = None, unbiased: bool = True, keepdim: bool = False, correction: int | None = None
) -> Value:
    dims = range(x.ndim) if dim is None else dim if isinstance(dim, tuple | list) else [dim]
    if len(dims) == 1 and _is_across_messages(x, dims[0], "var"):
        variance, count = _across_messages("var", x, keepdim), x.shape[dims[0]]
    else:
        variance = ((x - x.mean(tuple(dims), True)) ** 2).mean(tuple(dims), keepdim)
        if any(x.feature_axis(each, "var: 'dim'") < 0 for each in dims):  # rows are counted when it runs
            count = _full_like(x.astype("float64"), 1).sum(tuple(dims), keepdim).astype(variance.dtype)
        else:
            count = functools.reduce(operator.mul, (x.shape[each] for each in dims))
    left_out = int(unbiased) if correction is None else correction
    return variance / ((count - left_out) / count)


@call("std")
def _std(*args: Any, **kwargs: Any) -> Value:
    return _root(_var(*args, **kwargs))


def _root(x: Value) -> Value:
    """As in torch's norms, the gradient at 0 is 0."""
    return F.where(x == 0, x * 0, F.sqrt(F.where(x == 0, 1, x)))


@call("norm")
def _norm(x: Value, p: Any = 2, dim: Any = None, keepdim: bool = False, ord: Any = None) -> Value:
    power = 2 if p == "fro" else p if ord is None else ord
    if power <= 0:
        raise InvalidArgument(f"norm: an order of {power} does not work on a lazy Value")
    if power == math.inf:
        return abs(x).reduce("max", dim, keepdim)
    if power == 2:
        return _root((x * x).sum(dim, keepdim))
    total = (abs(x) ** power).sum(dim, keepdim)
    return F.where(total == 0, total * 0, F.where(total == 0, 1, total) ** (1 / power))


@call("linalg_norm")
def _linalg_norm(x: Value, ord: Any = None, dim: Any = None, keepdim: bool = False) -> Value:
    if ord is not None and not isinstance(dim, int):
        raise InvalidArgument("linalg.norm: matrix norms do not work on a lazy Value")
    return _norm(x, 2, dim, keepdim, ord)


@call("normalize")
def _normalize(x: Value, p: float = 2, dim: int = 1, eps: float = 1e-12) -> Value:
    return x / F.clamp(_norm(x, p, dim, True), eps)


@call("cosine_similarity")
def _cosine_similarity(x1: Value, x2: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    return (_normalize(x1, 2, dim, eps) * _normalize(x2, 2, dim, eps)).sum(dim)


@call("pairwise_distance")
def _pairwise_distance(x1: Value, x2: Value, p: float = 2, eps: float = 1e-6, keepdim: bool = False) -> Value:
    return _norm(x1 - x2 + eps, p, -1, keepdim)


@call("layer_norm")
def _layer_norm(x: Value, normalized_shape: Sequence[int], weight: Any = 1, bias: Any = 0, eps: float = 1e-5) -> Value:
    axes = tuple(range(-len(normalized_shape), 0))
    centred = x - x.mean(axes, True)
    return centred * F.rsqrt((centred * centred).mean(axes, True) + eps) * weight + bias


@call("batch_norm")
def _batch_norm(
    x: Value,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    if training:
        raise InvalidArgument("batch_norm on a lazy Value uses its running statistics; call model.eval() first")
    shape, scale = (-1, *[1] * (x.ndim - 2)), (running_var + eps).rsqrt() * (1 if weight is None else weight)
    return (x - running_mean.view(shape)) * scale.view(shape) + (0 if bias is None else bias.view(shape))


# Shapes.

CALLS |= dict.fromkeys(("view", "reshape"), Value.reshape)
CALLS |= dict.fromkeys(("view_as", "reshape_as"), lambda x, other: x.reshape(other.shape))
CALLS |= dict.fromkeys(("cat", "concat", "concatenate"), lambda tensors, dim=0: F.cat(tensors, dim))


def _inner_axis(x: Value, dim: int, label: str, extra: int = 0) -> int:
    axis = x.feature_axis(dim, f"{label}: 'dim'", extra)
    if axis < x.first_feature_axis:
        raise InvalidArgument(f"{label}: 'dim' is {dim}, which would move the rows or the messages")
    return axis


@call("unsqueeze")
def _unsqueeze(x: Value, dim: int) -> Value:
    axis, shape = _inner_axis(x, dim, "unsqueeze", 1), x.node.shape
    return x.with_node(build.reshape(x.node, (*shape[:axis], 1, *shape[axis:])))


@call("squeeze")
def _squeeze(x: Value, dim: int | None = None) -> Value:
    axes = range(x.first_feature_axis, x.ndim) if dim is None else [_inner_axis(x, dim, "squeeze")]
    shape = tuple(size for axis, size in enumerate(x.node.shape) if size != 1 or axis not in axes)
    return x.with_node(build.reshape(x.node, shape))


@call("flatten")
def _flatten(x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    first, last, shape = _inner_axis(x, start_dim, "flatten"), _inner_axis(x, end_dim, "flatten"), x.node.shape
    return x.with_node(build.reshape(x.node, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])))


@call("unflatten")
def _unflatten(x: Value, dim: int, sizes: Sequence[int]) -> Value:
    axis, shape = _inner_axis(x, dim, "unflatten"), x.node.shape
    sizes = [shape[axis] // -math.prod(sizes) if size == -1 else size for size in sizes]
    return x.with_node(build.reshape(x.node, (*shape[:axis], *sizes, *shape[axis + 1 :])))


@call("narrow")
def _narrow(x: Value, dim: int, start: int, length: int) -> Value:
    axis = _inner_axis(x, dim, "narrow")
    start += x.node.shape[axis] if start < 0 else 0
    return x.with_node(build.slice_axis(x.node, axis, start, start + length))


@call("repeat")
def _repeat(x: Value, *repeats: Any) -> Value:
    counts = _sizes(repeats)
    if len(counts) != x.ndim:
        raise InvalidArgument(f"repeat: {quote(counts)} needs a count for each of the {x.ndim} axes")
    for dim, count in enumerate(counts):
        if isinstance(count, values.Degree) and dim == 1 and x.shape[1] == 1:
            x = _expand(x, -1, count, *x.shape[2:])
        elif count != 1:
            x = _copies(x, dim, count, each_element=False)
    return x


@call("repeat_interleave")
def _repeat_interleave(x: Value, repeats: int, dim: int) -> Value:
    return _copies(x, dim, repeats, each_element=True)


def _copies(x: Value, dim: int, count: int, each_element: bool) -> Value:
    axis, shape = _inner_axis(x, dim, "repeat"), x.node.shape
    before, after = shape[: axis + each_element], shape[axis + each_element :]
    spread = build.expand(build.reshape(x.node, (*before, 1, *after)), x.node.domain, (*before, int(count), *after))
    return x.with_node(build.reshape(spread, (*shape[:axis], shape[axis] * int(count), *shape[axis + 1 :])))


@call("stack")
def _stack(tensors: Sequence[Any], dim: int = 0) -> Value:
    return F.cat([_unsqueeze(values.value(x), dim) for x in tensors], dim)


@call("split")
def _split(x: Value, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Value, ...]:
    axis, sizes = _inner_axis(x, dim, "split"), split_size_or_sections
    whole = x.node.shape[axis]
    ends = (
        [*range(sizes, whole, sizes), whole]
        if isinstance(sizes, int)
        else [sum(sizes[: i + 1]) for i in range(len(sizes))]
    )
    return tuple(x.with_node(build.slice_axis(x.node, axis, *span)) for span in zip([0, *ends], ends, strict=False))


@call("unbind")
def _unbind(x: Value, dim: int = 0) -> tuple[Value, ...]:
    return tuple(_squeeze(part, dim) for part in _split(x, 1, dim))


@call("chunk")
def _chunk(x: Value, chunks: int, dim: int = 0) -> tuple[Value, ...]:
    return _split(x, -(-x.node.shape[_inner_axis(x, dim, "chunk")] // chunks), dim)


@call("permute")
def _permute(x: Value, *dims: Any) -> Value:
    order = [x.feature_axis(dim, "permute: 'dims'") for dim in _sizes(dims)]
    fixed = list(range(-(x.node.domain is not None), x.first_feature_axis))
    if order[: len(fixed)] != fixed:
        raise InvalidArgument(f"permute: 'dims' is {quote(dims)}, which would move the rows or the messages")
    return x.with_node(build.permute(x.node, [axis for axis in order if axis >= 0]))


@call("transpose", "swapaxes")
def _transpose(x: Value, dim0: int, dim1: int) -> Value:
    order = list(range(x.ndim))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return _permute(x, order)


@call("expand")
def _expand(x: Value, *sizes: Any) -> Value:
    wanted = _sizes(sizes)[x.node.domain is not None :]
    shape = tuple(
        old if isinstance(new, Value) or new == -1 else new for old, new in zip(x.node.shape, wanted, strict=True)
    )
    x = x.with_node(build.expand(x.node, x.node.domain, shape))
    if isinstance(wanted[0], values.Degree):  # one copy for each message
        mailbox = wanted[0].mailbox
        ones = build.expand(build.constant(1, "bool"), mailbox.node.domain, (1,) * len(shape))
        return x * mailbox.with_node(ones)
    return x


CALLS["expand_as"] = lambda x, other: _expand(x, other.shape)

# Products.


@call("linear")
def _linear(x: Value, weight: Any, bias: Any = None) -> Value:
    out = x @ weight.swapaxes(0, -1)
    return out if bias is None else out + bias


@call("gru_cell")
def _gru_cell(x: Value, h: Value, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Value:
    given, kept = _chunk(_linear(x, w_ih, b_ih), 3, -1), _chunk(_linear(values.value(h), w_hh, b_hh), 3, -1)
    reset, update = F.sigmoid(given[0] + kept[0]), F.sigmoid(given[1] + kept[1])
    return (1 - update) * F.tanh(given[2] + reset * kept[2]) + update * h


@call("lstm_cell")
def _lstm_cell(x: Value, hx: Sequence[Any], w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None) -> Any:
    gates = _linear(x, w_ih, b_ih) + _linear(hx[0], w_hh, b_hh)
    admit, forget, given, emit = _chunk(gates, 4, -1)
    cell = F.sigmoid(forget) * hx[1] + F.sigmoid(admit) * F.tanh(given)
    return F.sigmoid(emit) * F.tanh(cell), cell


@call("bilinear")
def _bilinear(x1: Value, x2: Value, weight: Any, bias: Any = None) -> Value:
    mixed = _unflatten(x1 @ weight.transpose(0, 1).flatten(1), -1, (len(weight), weight.shape[2]))
    out = (mixed * x2.unsqueeze(-2)).sum(-1)
    return out if bias is None else out + bias


@call("matmul", "mm", "bmm")
def _matmul(a: Any, b: Any) -> Value:
    if isinstance(a, Value):
        return a @ b
    if a.ndim < 2 or b.ndim < 3 + b.first_feature_axis:
        raise InvalidArgument("a product needs its lazy Value on the left, unless each of its rows is a matrix")
    return _transpose(_transpose(b, -1, -2) @ a.swapaxes(-1, -2), -1, -2)


@call("einsum")
def _einsum(equation: str, *operands: Any) -> Value:
    """With an explicit result, whose first letter is the rows."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    operands = tuple(operands[0]) if isinstance(operands[0], list | tuple) else operands
    labelled = list(zip(inputs.split(","), operands, strict=True))
    if not arrow or "." in equation or any(len(set(letters)) != len(letters) for letters, _ in labelled):
        raise InvalidArgument(f"einsum: {quote(equation)} needs an explicit result, no ellipsis and no diagonal")
    # A mailbox's messages must stay on axis 1, even if they are summed over.
    messages = {letters[1] for letters, x in labelled if isinstance(x, Value) and x.first_feature_axis} - set(result)
    order = result[:1] + "".join(messages) + result[1:] + "".join(sorted(set(inputs) - {*result, *messages, ","}))

    def lined_up(letters: str, x: Any) -> Any:
        if isinstance(x, Value) and letters[0] != order[0]:
            raise InvalidArgument(f"einsum: {quote(equation)} would move the rows")
        x = x.permute([letters.index(letter) for letter in order if letter in letters])
        return x[tuple(slice(None) if letter in letters else None for letter in order)]

    product: Value = functools.reduce(operator.mul, (lined_up(*each) for each in labelled))
    return product.sum(tuple(axis for axis, letter in enumerate(order) if letter not in result))


@call("embedding")
def _embedding(ids: Value, weight: Any, padding_idx: int | None = None, **options: Any) -> Value:
    if padding_idx is not None or "max_norm" in options or options.get("scale_grad_by_freq"):
        raise InvalidArgument("embedding: padding_idx, max_norm and scale_grad_by_freq do not work on a lazy Value")

    return _look_up(weight, ids)


@call("getitem")
def _look_up(table: Any, ids: Value) -> Value:
    """`table[ids]`, with a row of the table for each row of the ids."""

    def take(rows: Node, of: Node) -> Node:
        return build.take(of, rows, "the index")

    return values.apply_to(take, ids, values.value(table))


@call("index_select")
def _index_select(table: Any, dim: int, index: Value) -> Value:
    if dim != 0 or not isinstance(index, Value):
        raise InvalidArgument("index_select needs a lazy index along axis 0")
    return _look_up(table, index)
