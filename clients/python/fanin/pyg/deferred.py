"""Tensors that have not been computed. PyG's own code runs on them, and so writes the program that the kernels run."""

import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fanin.ir import Node, build, make, rewrite
from fanin.lazy import autograd, evaluation
from fanin.lazy.builder import Builder, Expression
from fanin.lazy.values import Value
from fanin.pyg import scope
from fanin.pyg.rows import LiveCount, Rows, bound, built
from fanin.pyg.scope import Unsupported, Untraceable


class StandIn(Tensor):
    """It knows its shape, dtype and device. Every other use of it goes to `dispatch`, which calls/dispatch.py sets."""

    dispatch: ClassVar[Callable[[Any, Sequence[Any], dict[str, Any]], Any]]

    # Plain attributes, since each of torch's own would be one more dispatch.
    shape: Any = None
    dtype: Any = None
    device: Any = None
    layout = torch.strided
    requires_grad = False
    is_live = False  # it belongs to a stored graph, and is never computed here

    @classmethod
    def blank(cls, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Any:
        x: Any = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        x.shape, x.dtype, x.device = torch.Size(shape), dtype, device
        if call := scope.current.get():
            call.made.append(weakref.ref(x))
        return x

    def tensor(self) -> Tensor:
        """The real one."""
        raise NotImplementedError

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        count = math.prod(map(int, self.shape))
        return LiveCount(count) if self.is_live else count

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)

    ndim = property(dim)
    is_cuda = property(lambda self: self.device.type == "cuda")
    is_sparse = is_nested = False

    def __len__(self) -> int:
        if self.is_live and scope.current.get() is None:  # there is no second trace to notice its use
            raise scope.refusal(scope.COUNTED)
        return int(self.shape[0])

    def __repr__(self) -> str:  # type: ignore[override]
        if self.is_live:
            return f"<fanin.pyg {str(self.dtype).removeprefix('torch.')}{list(self.shape)}, lazy>"
        return repr(self.tensor())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.tensor().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.tensor().__deepcopy__(memo)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return StandIn.dispatch(function, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise Untraceable(f"{function} is reached without going through torch's Python functions")


class Deferred(StandIn):
    """A lazy Value, whose rows lie along `axis`. Once it is computed, it only passes calls on to the result."""

    value: Value
    rows: Rows | None
    axis: int
    tracks_grad: bool
    call: scope.Scope | None
    result: Tensor | None = None
    views: list[weakref.ref["Deferred"]] | None = None  # that torch would have share its memory, and itself

    @classmethod
    def of(cls, value: Value, rows: Rows | None, axis: int, operands: Sequence[Tensor]) -> "Deferred":
        """The result of a step on these tensors, of which the first is a stand-in."""
        tracks_grad = any(x.requires_grad for x in operands)
        if tracks_grad and not torch.is_grad_enabled():
            if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
                raise Untraceable("a custom autograd Function is given a value of the edges")
            tracks_grad, value = False, built("detach", build.detach, value)
        node, like = value.node, operands[0]
        rows = rows if node.domain else None
        shape = (*node.shape[:axis], rows.size, *node.shape[axis:]) if rows else node.shape
        x: Deferred = cls.blank(shape, getattr(torch, node.dtype), like.device)
        x.value, x.rows, x.axis, x.call = value, rows, axis, scope.current.get()
        if rows and rows.are_edges and x.call and node.op not in ("reshape", "slice", "expand", "permute"):
            x.call.numbers += math.prod(node.shape) * int(rows.size)
        if x.call and x.call.on_step:
            x.call.on_step(value)
        x.tracks_grad, x.is_live = tracks_grad and x.dtype.is_floating_point, like.is_live  # type: ignore[attr-defined]
        return x

    @classmethod
    def filled(cls, shape: Sequence[int], number: float, dtype: str, like: StandIn) -> "Deferred":
        count = Expression(make("rows", slot=0), (int(shape[0]),), None)
        node = build.expand(build.constant(number, dtype), count.node, tuple(shape[1:]))
        x = cls.of(Value(node, count.bindings, None), Rows(count, shape[0], is_uniform=True), 0, [like])
        x.tracks_grad = False
        return x

    @property
    def requires_grad(self) -> bool:
        return self.tracks_grad if self.result is None else self.result.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.tensor().requires_grad = wanted

    @property
    def is_by_edge(self) -> bool:
        return self.result is None and self.rows is not None and self.rows.are_edges

    def tensor(self) -> Tensor:
        if self.result is None:
            compute([self])
        assert self.result is not None
        return self.result

    def as_value(self) -> Value:
        """For `g.deploy`, and for the caller of a model."""
        if self.axis or (self.rows and (self.rows.is_split or self.rows.is_uniform)):
            raise scope.refusal("the result does not have a row for each node or stored edge on its first axis")
        return self.value

    def viewed_as(self, view: "Deferred") -> "Deferred":
        self.views = view.views = self.views or [weakref.ref(self)]
        self.views.append(weakref.ref(view))
        return view

    def check_unshared(self) -> None:
        if any((view := ref()) is not None and view is not self for ref in self.views or ()):
            raise Untraceable("a tensor is changed in place while another is a view of it")

    def become(self, other: "Deferred") -> "Deferred":
        """The result of a call that works in place."""
        if other.shape != self.shape:
            raise Unsupported("it would change the shape")
        self.check_unshared()
        other = other.to(self.dtype)  # type: ignore[assignment]
        self.value, self.rows, self.axis, self.tracks_grad = other.value, other.rows, other.axis, other.tracks_grad
        return self


def compute(pending: Iterable[Deferred]) -> None:
    """Together, so that they share their walks over the edges."""
    wanted = [x for x in pending if x.result is None]
    for x in wanted:
        if x.is_live:
            raise scope.refusal("it needs the numbers of a lazy value")
        if x.call:
            x.call.check_unchanged(x.value.bindings)
    if len(wanted) == 1:
        value = wanted[0].value
        client, outputs, bindings = value.client, (value.node,), value.bindings
    elif wanted:
        builder = Builder()
        outputs = tuple(builder.adopt(x.value) for x in wanted)  # type: ignore[assignment]
        client, bindings = builder.client, tuple(builder.bindings)
    else:
        return
    if (call := wanted[0].call) and call.inputs and any(x.tracks_grad for x in wanted):
        bindings = _with_copies_of_inputs(call.inputs, outputs, bindings)
    # It may be asked for under no_grad, and have been made outside that.
    with torch.set_grad_enabled(any(x.tracks_grad for x in wanted)):
        for x, result in zip(wanted, evaluation.run(client, outputs, bindings, wanted[0].device), strict=True):
            assert isinstance(result, Tensor)
            result = result.movedim(0, x.axis).contiguous() if x.axis else result
            x.result = result if x.tracks_grad or not result.requires_grad else result.detach()


def _with_copies_of_inputs(
    inputs: Sequence[Tensor], outputs: tuple[Node, ...], bindings: Sequence[Any]
) -> tuple[Any, ...]:
    """Backward reads the rows where PyG would have saved what it gathered, and `h += layer(h, ...)` changes them."""
    copied = list(bindings)
    for slot in autograd.saved_slots(outputs, bindings):
        if isinstance(x := bindings[slot], Tensor) and any(x is each or x._base is each for each in inputs):
            with torch.enable_grad():
                copied[slot] = x.clone()
    return tuple(copied)


def real(x: Any) -> Any:
    """With tensors in place of all the stand-ins that it holds."""
    return tree_map_only(StandIn, lambda each: each.tensor(), x)


def is_pending(x: Any) -> bool:
    return type(x) is Deferred and x.result is None


def as_parameter(x: Tensor, is_live: bool) -> Value:
    if is_pending(x):
        assert isinstance(x, Deferred)
        if not x.rows:
            return x.value
        if is_live or not x.rows.is_uniform:
            raise Unsupported("a value by row is used as a weight")
    return _bound(x, None, is_live)


def on_rows(x: Tensor, rows: Rows, axis: int, is_live: bool) -> Value:
    """A tensor, deferred or not, that has these rows along `axis`."""
    if x.shape[axis] != rows.size and not (is_live and isinstance(x.shape[axis], LiveCount)):
        raise Unsupported(f"axis {axis} has {x.shape[axis]} rows, not {rows.size}")
    if is_pending(x):
        assert isinstance(x, Deferred)
        if x.is_live != is_live:
            raise scope.refusal("it uses edges of its own, such as a cached edge_index, and not the live graph's")
        if x.rows is None or x.axis != axis:
            raise Unsupported("the nodes or edges are on another axis")
        if x.rows.domain is rows.domain:
            return x.value
        return built(("move", x.rows.is_uniform), _spread if x.rows.is_uniform else _aligned, x.value, rows.domain)
    x = x.tensor() if isinstance(x, StandIn) else x
    x = x.movedim(axis, 0) if axis else x
    if not is_live:
        return _bound(x, rows, is_live)
    if not torch.equal(x, x[:1].expand_as(x)):
        raise Unsupported("a tensor has its own row for each node or edge; store it as a field of the graph")
    return built(
        "expand", lambda row, domain: build.expand(row, domain, row.shape), _bound(x[0], None, True), rows.domain
    )


def _spread(x: Node, domain: Node) -> Node:
    return rewrite([x], Node.with_args, {x.rows: domain})[0]


def _aligned(x: Node, domain: Node) -> Node:
    return build.align(x, domain, "a tensor")


def as_table(x: Tensor, is_live: bool) -> Value:
    """With rows of its own, to look up."""
    if is_pending(x):
        raise Unsupported("the table is itself lazy")
    return _bound(x, Rows(Expression(make("rows", slot=0), (len(x),), None), len(x)), is_live)


def _bound(x: Tensor, rows: Rows | None, is_live: bool) -> Value:
    x = x.tensor() if isinstance(x, StandIn) else x
    if x.layout is not torch.strided:
        raise Unsupported("an operand is sparse")
    if is_live:
        return bound(x.clone(), rows)
    if call := scope.current.get():
        call.watch(x)
    return bound(x, rows)
