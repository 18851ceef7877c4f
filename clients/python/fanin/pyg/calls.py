"""Torch's calls on stand-ins. Each is deferred if it can be; otherwise its operands are computed, and torch runs it.

The programs come from interop/torch_calls.py. What is added here is torch's own rules: broadcasting from the right,
rows on any axis, views, work in place and autocast.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from fanin import arrays
from fanin.errors import InvalidArgument
from fanin.interop import torch_calls
from fanin.ir import build, functions
from fanin.lazy import indexing, torch_dispatch
from fanin.lazy.values import Value
from fanin.pyg import scope
from fanin.pyg.deferred import Deferred, StandIn, as_parameter, compute, is_pending, on_rows, real
from fanin.pyg.edges import EdgeList, Ends
from fanin.pyg.rows import LiveCount, built, step
from fanin.pyg.scope import Unsupported
from fanin.pyg.utilities import is_one_graph

Handler = Callable[..., Any]  # of the call's name, and then its arguments

_ELEMENTWISE = """leaky_relu elu silu gelu selu celu mish softplus softsign hardtanh hardsigmoid hardswish relu6 expit
log_sigmoid square reciprocal isnan isinf isfinite ceil log2 log10 lerp where where_method masked_fill clamp clip
clamp_min clamp_max truediv true_divide divide multiply subtract floordiv mod and or zeros_like ones_like full_like
clone float double half bool int long""".split()  # noqa: SIM905
# By the position of `dim` among the arguments.
_ALONG = {
    1: "sum mean amax amin max min any all var std logsumexp softmax log_softmax argmax argmin glu cat concat "
    "concatenate stack unsqueeze squeeze unbind narrow unflatten",
    2: "split chunk norm linalg_norm normalize repeat_interleave cosine_similarity",
}
_DIM_AT = {name: position for position, names in _ALONG.items() for name in names.split()}
_DEFAULT_DIM = dict.fromkeys(("cat", "concat", "concatenate", "stack", "unbind", "split", "chunk"), 0)
_DEFAULT_DIM |= {"normalize": 1, "cosine_similarity": 1, "glu": -1}
_VIEWS = frozenset("unsqueeze squeeze unbind narrow unflatten split chunk flatten detach".split())  # noqa: SIM905
# On a real graph's nodes, torch does these as well as a program would.
_DENSE = frozenset("linear matmul mm bmm einsum dropout batch_norm layer_norm gru_cell lstm".split())  # noqa: SIM905
_FLOAT32_ON_CUDA = frozenset("exp expm1 log log1p pow rsqrt sum softmax norm layer_norm softplus".split())  # noqa: SIM905
_ALIASES = {"invert": "logical_not", "bitwise_not": "logical_not", "bitwise_and": "and", "bitwise_or": "or"}
_ALIASES |= {"linalg_vector_norm": "norm", "linalg_cross": "cross", "swapaxes": "transpose", "negative": "neg"}
_REFLECTED = frozenset("radd rsub rmul rdiv rtruediv rfloordiv rmod rpow rand ror rmatmul".split())  # noqa: SIM905
_HANDLERS: dict[str, Handler] = {}


def dispatch(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, is_reflected, in_place = _parsed(function)
    in_place = in_place or bool(kwargs.get("inplace"))
    why = "there is no kernel for it"
    if (handler := _HANDLERS.get(name)) and args and "out" not in kwargs:
        try:
            if in_place and not is_pending(args[0]) and handler is not _add_at:
                raise Unsupported("it writes into a tensor")
            options = {key: x for key, x in kwargs.items() if x is not None and key != "inplace"} if kwargs else kwargs
            out = handler(name, *(args[1::-1] if is_reflected else args), **options)
            if not in_place or out is args[0]:
                return out
            return args[0].become(out) if is_pending(args[0]) else args[0].copy_(out)
        except (Unsupported, TypeError) as error:
            why = str(error)
    return _in_torch(function, name, why, in_place, args, kwargs)


StandIn.dispatch = staticmethod(dispatch)


@functools.cache
def _parsed(function: Any) -> tuple[str, bool, bool]:
    """Its name in the tables, whether its operands are the other way round, and whether it works in place."""
    given = getattr(function, "__name__", str(function))
    if given == "__get__":
        given = function.__self__.__name__
    name = given.strip("_").removeprefix("special_")
    is_operator = given.startswith("__")
    if is_operator and name in _REFLECTED:
        return name[1:], True, False
    if is_operator and name.startswith("i") and name[1:] in torch_dispatch.CALLS:
        return name[1:], False, True
    if name == "where" and function is Tensor.where:
        name = "where_method"
    return _ALIASES.get(name, name), False, name == "setitem" or (given.endswith("_") and not is_operator)


def _in_torch(function: Any, name: str, why: str, in_place: bool, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    stand_ins = [x for x in tree_leaves((args, kwargs)) if isinstance(x, StandIn)]
    if any(x.is_live for x in stand_ins):
        raise scope.refusal(f"torch's {name} does not work on a live graph, since {why}")
    pending = list({id(x): x for x in stand_ins if isinstance(x, Deferred) and x.result is None}.values())
    if any(x.is_by_edge for x in pending) and (call := scope.current.get()):
        call.falls_back(f"torch's {name} runs on stored messages, since {why}")
    if in_place and isinstance(args[0], Deferred):
        args[0].check_unshared()
    if any(x.requires_grad for x in stand_ins) and not (
        torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
    ):
        raise scope.Untraceable("a custom autograd Function is given a value of the edges")
    compute(pending)
    out = function(*real(args), **real(kwargs))
    if in_place and isinstance(args[0], Deferred):
        args[0].shape = args[0].tensor().shape
    return out


def _handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


# The common path: find the tensors among the arguments, make each a Value, and take the step.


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
        x._refuse()
    return (float, repr(x)) if type(x) is float else (type(x), x)


def _filled(template: Any, values: Sequence[Value]) -> Any:
    kind, x = template
    if kind is tuple:
        return tuple(_filled(item, values) for item in x)
    return values[x] if kind is _Operand else float(x) if kind is float else x


def _deferred(
    name: str,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    place: Callable[[Deferred, list[Tensor]], tuple[list[Value], int]],
    new_axis: Callable[[int, int], int] = lambda axis, gained: axis,
) -> Any:
    """`place` makes Values of the tensors, and says where their rows are. `new_axis` says where the result's are."""
    tensors: list[Tensor] = []
    template = _template((args, list(kwargs.items())) if kwargs else (args, ()), tensors)
    lead = _lead(name, tensors)
    if name in _FLOAT32_ON_CUDA and lead.is_cuda and torch.is_autocast_enabled("cuda"):
        tensors = [x.float() if x.dtype in (torch.float16, torch.bfloat16) else x for x in tensors]
        lead = _lead(name, tensors)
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


def _lead(name: str, tensors: Sequence[Any]) -> Deferred:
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


def _broadcast(lead: Deferred, tensors: list[Tensor]) -> tuple[list[Value], int]:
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


def _with_weights(lead: Deferred, tensors: list[Tensor]) -> tuple[list[Value], int]:
    """The first tensor has rows, and the others are shared by them."""
    if lead is not tensors[0] or (lead.rows and lead.axis == lead.ndim - 1):
        raise Unsupported("it works across the rows")
    return [lead.value, *(as_parameter(x, lead.is_live) for x in tensors[1:])], lead.axis


@_handles(*functions.ARITY, *_ELEMENTWISE, "detach")
def _elementwise(name: str, *args: Any, **kwargs: Any) -> Any:
    out = _deferred(name, args, kwargs, _broadcast)
    out.tracks_grad &= name not in ("detach", "zeros_like", "ones_like", "full_like")
    return out


@_handles(*_DIM_AT)
def _along(name: str, *args: Any, **kwargs: Any) -> Any:
    at = _DIM_AT[name]
    if name in ("max", "min") and len(args) > 1 and isinstance(args[1], Tensor):
        return _elementwise(f"{name}imum", *args)
    dim = args[at] if len(args) > at else kwargs.pop("dim", kwargs.pop("axis", _DEFAULT_DIM.get(name)))
    lead = _lead(name, tree_leaves(args[:at]))
    inserts, rows_at = name in ("stack", "unsqueeze"), lead.axis
    dims = [] if dim is None else [d % (lead.ndim + inserts) for d in (dim if isinstance(dim, tuple | list) else [dim])]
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
            return _broadcast(lead, tensors)
        return [on_rows(x, lead.rows, rows_at, lead.is_live) for x in tensors], rows_at

    out = _deferred(name, args, kwargs, place, lambda axis, gained: axis + gained * is_before)
    if name in ("max", "min") and dims:
        indices = _deferred(f"arg{name}", args, kwargs, place, lambda axis, gained: axis + gained * is_before)
        return getattr(torch.return_types, name)((out, indices))
    return out


@_handles("layer_norm", "batch_norm", "prelu", "flatten", "repeat", "one_hot")
def _with_rows_first(name: str, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not is_pending(x) or x.axis:  # type: ignore[attr-defined]
        raise Unsupported("the nodes or edges are not the first axis")
    if name == "layer_norm" and len(args[0]) >= x.ndim:
        raise Unsupported("it works across the rows")
    if name == "flatten" and x.ndim <= 2 and x.numel() == x.shape[0] and not args and not kwargs:
        return x.view(-1)
    return _deferred(name, (x, *args), kwargs, _with_weights if x.ndim > 1 else _broadcast)


@_handles("linear", "matmul", "mm", "bmm")
def _product(name: str, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    operands = [x, weight, *([] if bias is None else [bias])]
    if torch.is_autocast_enabled(kind := _lead(name, operands).device.type):
        operands = [
            each if each.dtype == torch.float64 else each.to(torch.get_autocast_dtype(kind)) for each in operands
        ]
    if len({each.dtype for each in operands}) > 1:
        raise Unsupported("the operands differ in dtype")
    if weight.ndim <= 2:
        return _deferred(name, operands, {}, _with_weights)
    lead = _lead(name, operands)
    if lead.axis >= lead.ndim - 2 or x.ndim < 2:
        raise Unsupported("it works across the rows")
    return (operands[0].unsqueeze(-1) * operands[1].unsqueeze(-3)).sum(-2)


@_handles("einsum")
def _einsum(name: str, equation: str, *operands: Any) -> Any:
    operands = tuple(operands[0]) if isinstance(operands[0], list | tuple) else operands
    lead, (inputs, _, result) = _lead(name, operands), equation.replace(" ", "").partition("->")
    letters = inputs.split(",")
    rows = next(each for each, x in zip(letters, operands, strict=True) if x is lead)[lead.axis]
    if "." in equation or rows not in result or lead.rows is None:
        raise Unsupported("it needs an explicit result that keeps the rows, and no ellipsis")
    order = rows + result.replace(rows, "") + "".join(sorted(set(inputs) - {*result, ","}))
    product: Any = None
    for own, x in zip(letters, operands, strict=True):
        if len(set(own)) < len(own):
            raise Unsupported("it takes a diagonal")
        x = x.permute([own.index(letter) for letter in order if letter in own])
        x = x[tuple(slice(None) if letter in own else None for letter in order)]
        product = x if product is None else product * x
    summed = tuple(range(len(result), len(order)))
    return (product.sum(summed) if summed else product).permute([order.index(letter) for letter in result])


@_handles("dropout")
def _dropout(name: str, x: Tensor, p: float = 0.5, training: bool = True, train: bool = True) -> Any:
    if not (training and train and p):
        return x
    if _lead(name, [x]).is_live:
        raise Unsupported("it is in training mode; call model.eval() first")
    # The same draws as PyG would make.
    return x * torch.nn.functional.dropout(torch.ones(x.shape, dtype=x.dtype, device=x.device), p)


@_handles("instance_norm")
def _instance_norm(name: str, x: Tensor, weight: Any = None, bias: Any = None, **options: Any) -> Any:
    """PyG's, with no `batch`: the whole graph is the one instance."""
    if _lead("batch_norm", [x]).axis != 2 or x.shape[0] != 1:
        raise Unsupported("the nodes are not the last of three axes")
    rows = x[0].t()
    if options["use_input_stats"]:
        mean, variance = rows.mean(0), rows.var(0, unbiased=False)
    else:
        mean, variance = options["running_mean"], options["running_var"]
    out = (rows - mean) * (variance + options["eps"]).rsqrt()
    return (out if weight is None else out * weight + bias).t().unsqueeze(0)


@_handles("cross")
def _cross(name: str, a: Tensor, b: Tensor, dim: int = -1) -> Any:
    _lead(name, [a, b])
    left, right = a.unbind(dim), b.unbind(dim)
    return torch.stack([left[i] * right[j] - left[j] * right[i] for i, j in ((1, 2), (2, 0), (0, 1))], dim)


@_handles("gru_cell", "lstm_cell")
def _cell(name: str, x: Tensor, state: Any, *weights: Any) -> Any:
    _lead("gru_cell", tree_leaves([x, state]))

    def place(lead: Deferred, tensors: list[Tensor]) -> tuple[list[Value], int]:
        assert lead.rows is not None
        count = 1 + len(tree_leaves(state))
        by_row = [on_rows(each, lead.rows, 0, lead.is_live) for each in tensors[:count]]
        return [*by_row, *(as_parameter(each, lead.is_live) for each in tensors[count:])], 0

    return _deferred(name, (x, state, *weights), {}, place)


@_handles("lstm")
def _lstm(name: str, x: Tensor, state: Any, weights: Any, has_bias: bool, layers: int, *options: Any) -> Any:
    """Jumping knowledge's: one layer, over a few steps for each node."""
    *_, is_bidirectional, is_batch_first = options
    if (
        _lead(name, [x]).axis
        or layers != 1
        or not is_batch_first
        or len(weights) != (2 + 2 * has_bias) << is_bidirectional
    ):
        raise Unsupported("only one layer with batch_first=True and no projection is unrolled")
    steps, each = x.unbind(1), len(weights) >> is_bidirectional
    outputs, last = [], []
    for direction in range(1 + is_bidirectional):
        order, held, found = -1 if direction else 1, (state[0][direction], state[1][direction]), []
        for given in steps[::order]:
            held = torch.lstm_cell(given, held, *weights[direction * each :][:each])
            found.append(held[0])
        outputs.append(torch.stack(found[::order], 1))
        last.append(held)
    return torch.cat(outputs, -1), *map(torch.stack, zip(*last, strict=True))


# Shapes. None of these steps may depend on the number of rows.


def _sizes(given: Sequence[Any]) -> list[Any]:
    return list(given[0] if len(given) == 1 and isinstance(given[0], Sequence) else given)


def _view_of(x: Deferred, key: Hashable, body: Callable[..., Any], axis: int) -> Deferred:
    try:
        return x.viewed_as(Deferred.of(built(key, body, x.value), x.rows, axis, [x]))
    except InvalidArgument as error:
        raise Unsupported(str(error)) from None


@_handles("view", "reshape", "view_as", "reshape_as")
def _reshape(name: str, x: Tensor, *given: Any) -> Any:
    sizes = list(given[0].shape) if name.endswith("_as") else _sizes(given)
    if isinstance(x, Ends) and sizes == [-1]:
        return x
    lead = _lead(name, [x])
    if not all(isinstance(size, int) for size in sizes) or 0 in sizes or sizes.count(-1) > 1:
        raise Unsupported("the sizes are not plain")
    known = math.prod(int(size) for size in sizes if size != -1)
    shape, axis = [int(lead.numel()) // known if size == -1 else int(size) for size in sizes], 0
    if lead.rows:
        before = math.prod(lead.shape[: lead.axis])
        fits = [at for at, size in enumerate(shape) if size == lead.rows.size and math.prod(shape[:at]) == before]
        named = [at for at in fits if sizes[at] == -1 or isinstance(sizes[at], LiveCount)]
        if not (named or (fits and not lead.is_live)):
            raise Unsupported("it merges or splits the rows")
        del shape[axis := (named or fits)[0]]
    return _view_of(lead, ("reshape", *shape), lambda node: build.reshape(node, tuple(shape)), axis)


@_handles("expand", "expand_as", "broadcast_to")
def _expand(name: str, x: Tensor, *given: Any) -> Any:
    sizes, lead = list(given[0].shape) if name.endswith("_as") else _sizes(given), _lead(name, [x])
    old = [*[1] * (gained := len(sizes) - lead.ndim), *lead.shape]
    shape = [was if size == -1 else size for was, size in zip(old, sizes, strict=True)]
    if lead.rows is None or shape.pop(axis := lead.axis + gained) != lead.rows.size:
        raise Unsupported("it makes rows")
    return _view_of(lead, ("expand", *shape), lambda node: build.expand(node, node.domain, tuple(shape)), axis)


@_handles("permute", "transpose", "t", "T", "mT")
def _permute(name: str, x: Tensor, *given: Any) -> Any:
    lead = _lead(name, [x])
    order = list(range(lead.ndim))
    if name == "permute":
        order = [axis % lead.ndim for axis in _sizes(given)]
    elif name in ("t", "T"):
        order.reverse()
    else:
        first, second = given or (-2, -1)
        order[first], order[second] = order[second], order[first]
    axis = order.index(lead.axis) if lead.rows else 0
    within = tuple(each - (each > lead.axis) for each in order if each != lead.axis) if lead.rows else tuple(order)
    return _view_of(lead, ("permute", within), lambda node: build.permute(node, within), axis)


@_handles("getitem")
def _getitem(name: str, x: Any, index: Any) -> Any:
    if isinstance(x, EdgeList) and type(index) is int and x.is_current:
        return x.row(index)
    if isinstance(index, StandIn):
        return _index_select(name, x, 0, index)
    try:
        parts = indexing.expand_index(index, x.ndim)
    except InvalidArgument as error:
        raise Unsupported(str(error)) from None
    chosen = [at for at, part in enumerate(parts) if not indexing.is_everything(part)]
    if len(chosen) == 1 and isinstance(parts[chosen[0]], Ends):
        return parts[chosen[0]].rows_of(x, chosen[0])
    lead, axis = _lead(name, [x]), 0
    if lead.rows:
        at = [at for at, part in enumerate(parts) if part is not None][lead.axis]
        axis = sum(not isinstance(part, int) for part in parts[:at])
        if not _is_all(parts.pop(at), lead.rows.size):
            raise Unsupported("it picks some of the rows")
    if not all(map(indexing.is_basic, parts)):
        raise Unsupported("it indexes by a tensor")
    return _view_of(lead, ("index", repr(parts)), lambda node: indexing.index_within(node, parts), axis)


def _is_all(part: Any, count: int) -> bool:
    is_fixed = isinstance(count, LiveCount) and isinstance(part, slice) and type(part.stop) is int
    return isinstance(part, slice) and not is_fixed and part.indices(count) == (0, count, 1)


@_handles("index_select")
def _index_select(name: str, x: Tensor, dim: int, index: Any) -> Any:
    if isinstance(index, Ends):
        return index.rows_of(x, dim)
    if is_one_graph(index) and dim == 0 and x.shape[0] == 1:
        return x + index.to(x.dtype).view(-1, *[1] * (x.ndim - 1))
    if dim or not is_pending(index) or index.ndim != 1 or index.dtype not in (torch.int32, torch.int64):
        raise Unsupported("it picks rows by ids or edges of its own")
    return _embedding(name, index, x)


@_handles("embedding")
def _embedding(name: str, ids: Tensor, weight: Tensor, **options: Any) -> Any:
    lead = _lead(name, [ids])
    if lead.ndim != 1 or "max_norm" in options or (not lead.is_live and "padding_idx" in options):
        raise Unsupported("it needs one id for each row, and no max_norm or padding_idx")
    table = as_parameter(weight, lead.is_live)
    rows = step(
        "look up",
        lambda *values: torch_dispatch.apply("getitem", *values),
        [step("rows", _as_rows, [table]), lead.value],
    )
    return Deferred.of(rows, lead.rows, 0, [lead, weight])


def _as_rows(table: Value) -> Value:
    return table[:]


@_handles("index_add", "scatter_add")
def _add_at(name: str, x: Tensor, dim: int, index: Any, source: Tensor) -> Any:
    if not isinstance(index, Ends) or (name == "scatter_add" and source.ndim != 1):
        raise Unsupported("it scatters by other ids than edge_index")
    return x + index.reduced(source, dim, x.shape[dim], "sum")


@_handles("unbind")
def _unbind(name: str, x: Any, dim: int = 0) -> Any:
    is_index = isinstance(x, EdgeList) and dim == 0 and x.is_current
    return (x.row(0), x.row(1)) if is_index else _along(name, x, dim)


@_handles("new_zeros", "new_ones", "new_full")
def _new(name: str, x: StandIn, *given: Any, dtype: torch.dtype | None = None, device: Any = None, **named: Any) -> Any:
    number = named.pop("fill_value", given[-1]) if name == "new_full" else int(name == "new_ones")
    sizes, dtype = _sizes(given[:1] if name == "new_full" else given), dtype or x.dtype
    is_deferred = is_pending(x) and sizes and (isinstance(sizes[0], LiveCount) or x.is_by_edge)  # type: ignore[attr-defined]
    if is_deferred and not named and all(sizes) and device in (None, x.device):
        return Deferred.filled(sizes, number, arrays.dtype_name(dtype, "'dtype'"), x)
    return torch.full(sizes, number, dtype=dtype, device=device or x.device, **named)


@_handles("is_floating_point", "numel")
def _described(name: str, x: StandIn) -> Any:
    return getattr(x, name)()


@_handles("to", "type_as", "contiguous")
def _to(name: str, x: Tensor, *targets: Any, **options: Any) -> Any:
    if not isinstance(x, StandIn):
        return x.to(targets[0].device, targets[0].dtype)
    dtype = x.dtype
    for target in (*targets, *options.values()):
        dtype = target.dtype if isinstance(target, Tensor) else target if isinstance(target, torch.dtype) else dtype
        device = target.device if isinstance(target, Tensor) else target
        if isinstance(device, str | torch.device) and torch.device(device).type != x.device.type and not x.is_live:
            raise Unsupported("it moves to another device")
    if dtype == x.dtype and not options.get("copy") and (is_pending(x) or not isinstance(x, Deferred)):
        return x
    return _elementwise("to", x, dtype)
