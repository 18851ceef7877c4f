"""Views, picking rows, and new tensors. None of these steps may depend on the number of rows."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from fanin import arrays
from fanin.errors import InvalidArgument
from fanin.ir import build
from fanin.lazy import indexing, torch_dispatch
from fanin.pyg.calls.arithmetic import along, elementwise
from fanin.pyg.calls.dispatch import handles
from fanin.pyg.calls.operands import lead_of
from fanin.pyg.deferred import Deferred, StandIn, as_table, is_pending
from fanin.pyg.edges import EdgeList, Ends
from fanin.pyg.rows import LiveCount, built, step
from fanin.pyg.scope import Unsupported
from fanin.pyg.utilities import is_one_graph


def sizes_of(given: Sequence[Any]) -> list[Any]:
    return list(given[0] if len(given) == 1 and isinstance(given[0], Sequence) else given)


def _view_of(x: Deferred, key: Hashable, body: Callable[..., Any], axis: int) -> Deferred:
    try:
        return x.viewed_as(Deferred.of(built(key, body, x.value), x.rows, axis, [x]))
    except InvalidArgument as error:
        raise Unsupported(str(error)) from None


@handles("view", "reshape", "view_as", "reshape_as")
def _reshape(name: str, x: Tensor, *given: Any) -> Any:
    sizes = list(given[0].shape) if name.endswith("_as") else sizes_of(given)
    if isinstance(x, Ends) and sizes == [-1]:
        return x
    lead = lead_of(name, [x])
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


@handles("expand", "expand_as", "broadcast_to")
def _expand(name: str, x: Tensor, *given: Any) -> Any:
    if name == "expand_as" and not isinstance(x, StandIn) and is_pending(given[0]):
        return torch.zeros_like(given[0]).to(x.dtype) + x
    sizes, lead = list(given[0].shape) if name.endswith("_as") else sizes_of(given), lead_of(name, [x])
    old = [*[1] * (gained := len(sizes) - lead.ndim), *lead.shape]
    shape = [was if size == -1 else size for was, size in zip(old, sizes, strict=True)]
    if lead.rows is None or shape.pop(axis := lead.axis + gained) != lead.rows.size:
        raise Unsupported("it makes rows")
    return _view_of(lead, ("expand", *shape), lambda node: build.expand(node, node.domain, tuple(shape)), axis)


@handles("permute", "transpose", "t", "T", "mT")
def _permute(name: str, x: Tensor, *given: Any) -> Any:
    lead = lead_of(name, [x])
    order = list(range(lead.ndim))
    if name == "permute":
        order = [axis % lead.ndim for axis in sizes_of(given)]
    elif name in ("t", "T"):
        order.reverse()
    else:
        first, second = given or (-2, -1)
        order[first], order[second] = order[second], order[first]
    axis = order.index(lead.axis) if lead.rows else 0
    within = tuple(each - (each > lead.axis) for each in order if each != lead.axis) if lead.rows else tuple(order)
    return _view_of(lead, ("permute", within), lambda node: build.permute(node, within), axis)


@handles("getitem")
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
    lead, axis = lead_of(name, [x]), 0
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


@handles("index_select")
def _index_select(name: str, x: Tensor, dim: int, index: Any) -> Any:
    if isinstance(index, Ends):
        return index.rows_of(x, dim)
    if is_one_graph(index) and dim == 0 and x.shape[0] == 1:
        return x + index.to(x.dtype).view(-1, *[1] * (x.ndim - 1))
    if dim or not is_pending(index) or index.ndim != 1 or index.dtype not in (torch.int32, torch.int64):
        raise Unsupported("it picks rows by ids or edges of its own")
    return _embedding(name, index, x)


@handles("embedding")
def _embedding(name: str, ids: Tensor, weight: Tensor, **options: Any) -> Any:
    lead = lead_of(name, [ids])
    if lead.ndim != 1 or "max_norm" in options or (not lead.is_live and "padding_idx" in options):
        raise Unsupported("it needs one id for each row, and no max_norm or padding_idx")
    table = as_table(weight, lead.is_live)
    rows = step("look up", lambda *values: torch_dispatch.apply("getitem", *values), [table, lead.value])
    return Deferred.of(rows, lead.rows, 0, [lead, weight])


@handles("index_add", "scatter_add")
def _add_at(name: str, x: Tensor, dim: int, index: Any, source: Tensor) -> Any:
    if not isinstance(index, Ends) or (name == "scatter_add" and source.ndim != 1):
        raise Unsupported("it scatters by other ids than edge_index")
    return x + index.reduced(source, dim, x.shape[dim], "sum")


@handles("unbind")
def _unbind(name: str, x: Any, dim: int = 0) -> Any:
    is_index = isinstance(x, EdgeList) and dim == 0 and x.is_current
    return (x.row(0), x.row(1)) if is_index else along(name, x, dim)


@handles("new_zeros", "new_ones", "new_full")
def _new(name: str, x: StandIn, *given: Any, dtype: torch.dtype | None = None, device: Any = None, **named: Any) -> Any:
    number = named.pop("fill_value", given[-1]) if name == "new_full" else int(name == "new_ones")
    sizes, dtype = sizes_of(given[:1] if name == "new_full" else given), dtype or x.dtype
    is_deferred = is_pending(x) and sizes and (isinstance(sizes[0], LiveCount) or x.is_by_edge)  # type: ignore[attr-defined]
    if is_deferred and not named and all(sizes) and device in (None, x.device):
        return Deferred.filled(sizes, number, arrays.dtype_name(dtype, "'dtype'"), x)
    return torch.full(sizes, number, dtype=dtype, device=device or x.device, **named)


@handles("is_floating_point", "numel")
def _described(name: str, x: StandIn) -> Any:
    return getattr(x, name)()


@handles("float", "double", "half", "bfloat16", "bool", "int", "long")
def _as_type(name: str, x: Tensor) -> Any:
    return _to(name, x, getattr(torch, name))


@handles("new_tensor")
def _new_tensor(name: str, x: StandIn, data: Any, **options: Any) -> Any:
    return torch.tensor(data, **{"dtype": x.dtype, "device": x.device} | options)


@handles("to", "type_as", "contiguous")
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
    return elementwise("to", x, dtype)
