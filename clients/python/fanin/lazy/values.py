"""Lazy values: array expressions that run on the engine, in one request, when their result is asked for."""

import contextlib
import functools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.arrays import Array, DType
from fanin.errors import FaninError, InvalidArgument, quote
from fanin.ir import Node, build, dtypes, functions, integers, make, wire
from fanin.lazy import evaluation, indexing, queries, torch_dispatch
from fanin.lazy.builder import Builder, Built, Expression, note
from fanin.protocol.commands import FieldRef
from fanin.torch_hooks.dynamo import opaque, opaque_methods

Axes = int | Sequence[int] | None

_UFUNCS = {name: name for name in functions.ARITY} | {
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow", "negative": "neg", "absolute": "abs"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq", "not_equal": "ne"},
    **{"bitwise_and": "logical_and", "bitwise_or": "logical_or"},
}
_KEEP_INTEGERS = functions.ON_INTEGERS | {"pow"}


def _operator(function: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        if other is None or isinstance(other, str):
            return NotImplemented
        return elementwise(function, other, self) if reflected else elementwise(function, self, other)

    return method


def _in_place(function: str) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: self.become(elementwise(function, self, other))


@opaque_methods
class Value(Expression):
    """An array that has not been computed: a stored field, `fanin.value(array)`, or anything made from them.

    Arithmetic, comparisons, `@`, indexing, `fanin.ops`, `fanin.functional`, and most of torch's functions and tensor
    methods give another Value. `numpy()`, `torch()` and `fanin.compute` run the whole expression on the engine, in one
    request. Nothing is memoised, so each of them runs it again.

    Between values, the first axes match up and the rest broadcast as in NumPy. An array with fewer axes than a value is
    shared by all its rows. Once a stored field in it is reassigned, a value raises `Conflict`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> h = ops.copy_u_sum(g, g.ndata["x"]) + 1
        >>> h
        <fanin.Value float64[3 nodes], lazy, from 'x'>
        >>> h.numpy()
        array([1., 2., 4.])
    """

    __slots__ = ()
    __hash__ = object.__hash__

    @property
    def shape(self) -> tuple[Any, ...]:
        """Its shape, found without computing it. A mailbox's is `(nodes, degree, ...)`, where the degree is a Value.

        Examples:
            >>> fanin.value(np.ones((3, 2))).shape
            (3, 2)
        """
        if not (self.walk and self.walk.is_mailbox):
            return self.stored_shape
        side, dtype = self.walk.side, dtypes.computed_in([self.node.dtype])
        degree = apply_to(lambda relation: build.cast(make("degree", relation, side=side), dtype), self.walk.relation)
        # A node with no messages is never shown to a function, so its degree only has to be harmless.
        degree = elementwise("maximum", degree, 1)
        return (degree.count(), Degree(degree, self), *self.node.shape[1:])

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (self.count(), *self.node.shape) if self.node.domain else self.node.shape

    @property
    def device(self) -> str:
        """Always `"cpu"`, so that code written for tensors runs. The engine chooses where it really computes.

        Examples:
            >>> fanin.value(np.ones(3)).device
            'cpu'
        """
        return "cpu"

    @property
    def first_feature_axis(self) -> int:
        return int(self.walk is not None and self.walk.is_mailbox)

    @property
    def ndim(self) -> int:
        """How many axes it has, counting the rows.

        Examples:
            >>> fanin.value(np.ones((3, 2))).ndim
            2
        """
        return len(self.node.shape) + (self.node.domain is not None)

    @property
    def dtype(self) -> Any:
        """A name that equals NumPy's and torch's dtype. A traced function written for tensors sees torch's own.

        Examples:
            >>> x = fanin.value(np.ones(3))
            >>> x.dtype, x.dtype == np.float64, x.dtype == torch.float64
            ('float64', True, True)
        """
        torch = sys.modules.get("torch")
        return getattr(torch, self.node.dtype) if torch and _is_torchs() else DType(self.node.dtype)

    def __repr__(self) -> str:
        """Nothing is computed: it shows the type, and the stored fields that it will read."""
        domain, shape = self.node.domain, list(map(str, self.node.shape))
        if domain is not None:
            members = domain.op if domain.op in ("nodes", "edges") else "rows"
            try:
                shape.insert(0, f"{self.count():,} {members}")
            except FaninError:  # its graph is gone
                shape.insert(0, members)
        fields = dict.fromkeys(quote(each.name) for each in self.bindings if isinstance(each, FieldRef))
        source = f"{'the field' if self.node.op == 'input' else 'lazy, from'} {', '.join(fields)}" if fields else "lazy"
        return f"<fanin.Value {self.node.dtype}[{', '.join(shape)}], {source}>"

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a single number has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        raise InvalidArgument("a lazy Value has no truth value; use F.where, or fetch it with .numpy()")

    def __iter__(self) -> Any:
        raise InvalidArgument("iterating over a lazy Value would run it once per row; fetch it with .numpy()")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        function = _UFUNCS.get(ufunc.__name__)
        return elementwise(function, *operands) if function and method == "__call__" and not options else NotImplemented

    def numpy(self) -> np.ndarray:
        """Compute it, as a NumPy array with no gradient. bfloat16 comes back as float32, which NumPy can hold.

        Examples:
            >>> (fanin.value(np.array([1.0, 2.0, 4.0])) * 2).numpy()
            array([2., 4., 8.])
        """
        # NumPy carries no gradient, and without one a selection need not keep every row for backward.
        with sys.modules["torch"].no_grad() if arrays.grad_enabled() else contextlib.nullcontext():
            return arrays.to_numpy(compute(self)[0])

    def torch(self) -> Any:
        """Compute it, as a tensor with autograd, on the device of the torch tensors in it, or else on the CPU.

        Examples:
            >>> (fanin.value(np.array([1.0, 2.0, 4.0])) * 2).torch()
            tensor([2., 4., 8.], dtype=torch.float64)
        """
        builder = Builder()
        return evaluation.evaluate(builder, [builder.adopt(self)], "cpu")[0]

    def explain(self, form: str = "text", *, backward: bool = False) -> str:
        """The plan that would compute it, as a string.

        Args:
            form: `text`, `dot` for Graphviz, or `source` for the generated kernels.
            backward: Show the plan of the gradients of the torch tensors that require them.

        Examples:
            >>> print((fanin.value(np.ones(3)) * 2).explain())
            %0: float64[3] = fanin.value: 'array'
            stage 1: row-parallel, no edges
                reads  %0 by row
                writes %1: float64[3] by row
                moves  about 48 bytes
            return %1
        """
        return explain(self, form=form, backward=backward)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return torch_dispatch.dispatch(function, args, kwargs or {})

    def __getattr__(self, name: str) -> Any:
        """Torch's tensor methods."""
        if name not in torch_dispatch.CALLS:
            raise AttributeError(f"a lazy Value has no {quote(name)}")
        return functools.partial(torch_dispatch.method, name, self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("logical_and"), _operator("logical_and", True)
    __or__, __ror__ = _operator("logical_or"), _operator("logical_or", True)
    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("add", "sub", "mul", "div"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]

    def __neg__(self) -> "Value":
        return elementwise("neg", self)

    def __abs__(self) -> "Value":
        return elementwise("abs", self)

    def __invert__(self) -> "Value":
        return elementwise("logical_not", self)

    def __matmul__(self, weight: Any) -> "Value":
        """Multiply the last axis by `weight`: a matrix or a vector that all rows share, or a matrix for each row.

        Examples:
            >>> (fanin.value(np.ones((3, 2))) @ np.ones((2, 4))).shape
            (3, 4)
        """
        if self.ndim <= 1 + self.first_feature_axis and self.walk:
            raise InvalidArgument("@ needs a feature axis to multiply along")
        if getattr(weight, "ndim", 0) > 2:
            return (self.unsqueeze(-1) * weight[..., None, :, :]).sum(-2)
        builder = Builder()
        x, matrix = builder.adopt(self), builder.parameter(weight, "the right side of @")
        if len(matrix.shape) != 1:
            return lazy(builder, build.matmul(x, matrix))
        return lazy(builder, build.reshape(build.matmul(x, build.reshape(matrix, (*matrix.shape, 1))), x.shape[:-1]))

    def astype(self, dtype: Any) -> "Value":
        """The value converted to `dtype`, which is NumPy's, torch's or a name.

        Arithmetic on integers stays exact as `int64`, and may round as `float64`.

        Examples:
            >>> fanin.value(np.ones(3)).astype("float32")
            <fanin.Value float32[3 rows], lazy>
        """
        name = arrays.dtype_name(dtype, "astype: 'dtype'")
        rounds = name == "float64" == self.node.dtype and integers.is_integer(self.node)
        return self.with_node(make("cast", self.node, dtype=name) if rounds else build.cast(self.node, name))

    def sum(self, axis: Axes = None, keepdims: bool = False, *, dim: Axes = None, keepdim: bool = False) -> "Value":
        """The sum along some axes, as a Value.

        Args:
            axis: One axis or several, where 0 is the rows. By default, all.
            keepdims: Whether those axes stay, with size 1.
            dim: Torch's name for `axis`.
            keepdim: Torch's name for `keepdims`.

        Examples:
            >>> fanin.value(np.array([[1.0, 2.0], [3.0, 4.0]])).sum(1).numpy()
            array([3., 7.])
        """
        return self.reduce("sum", axis if dim is None else dim, keepdims or keepdim)

    def mean(self, axis: Axes = None, keepdims: bool = False, *, dim: Axes = None, keepdim: bool = False) -> "Value":
        """The mean along some axes, as a Value.

        Args:
            axis: One axis or several, where 0 is the rows. By default, all.
            keepdims: Whether those axes stay, with size 1.
            dim: Torch's name for `axis`.
            keepdim: Torch's name for `keepdims`.

        Examples:
            >>> fanin.value(np.array([[1.0, 2.0], [3.0, 4.0]])).mean(1).numpy()
            array([1.5, 3.5])
        """
        return self.reduce("mean", axis if dim is None else dim, keepdims or keepdim)

    def reshape(self, *shape: Any) -> "Value":
        """The value with each row reshaped. The rows themselves stay rows.

        Args:
            *shape: The sizes, or a tuple of them. The first is the number of rows. One size may be -1.

        Examples:
            >>> fanin.value(np.ones((3, 4))).reshape(-1, 2, 2).shape
            (3, 2, 2)
        """
        given = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        if self.first_feature_axis:
            if len(given) < 2 or not (isinstance(given[1], Value) or given[1] == -1):
                raise InvalidArgument("reshape: a mailbox must keep its first two axes")
            given = (given[0], 1, *given[2:])
        if not all(isinstance(size, numbers.Integral) and int(size) >= -1 for size in given) or given.count(-1) > 1:
            raise InvalidArgument(f"reshape: the shape is {quote(given)}; pass sizes, with at most one -1")
        sizes = tuple(map(int, given))
        if self.node.domain is not None:
            if not sizes or (sizes[0] != -1 and sizes[0] != self.shape[0]):
                raise InvalidArgument(f"reshape: cannot turn {self.shape} into {sizes}; the rows must stay rows")
            sizes = sizes[1:]
        inferred = math.prod(self.node.shape) // max(1, -math.prod(sizes))
        return self.with_node(build.reshape(self.node, tuple(inferred if n == -1 else n for n in sizes)))

    def __getitem__(self, index: Any) -> "Value":
        """Select rows by position, then slice within them. On a graph, only what a few rows depend on is computed.

        Args:
            index: For the rows, a list, an array, a mask, a slice or an int. Ints and slices of later axes may follow.

        Examples:
            >>> fanin.value(np.array([1.0, 2.0, 4.0]))[[2, 0]].numpy()
            array([4., 1.])
        """
        parts, builder = indexing.expand_index(index, self.ndim), Builder()
        # Torch probes a short index for its items, and passes `table[value]` on only if it has none.
        picks_one = evaluation.tracing.get() and self.node.domain and isinstance(parts[0], numbers.Integral)
        if picks_one or (self.walk and not all(map(indexing.is_everything, parts[: 1 + self.first_feature_axis]))):
            raise InvalidArgument("single nodes, edges or messages cannot be picked while tracing")
        x = builder.adopt(self)
        if x.domain is None and all(indexing.is_basic(part) for part in parts):
            return lazy(builder, indexing.index_within(x, parts))
        rows, x = parts[0], indexing.index_within(builder.with_rows(x, "the value"), parts[1:])
        if indexing.is_everything(rows) or (isinstance(rows, slice) and rows.indices(n := len(self)) == (0, n, 1)):
            return lazy(builder, x)
        picked = build.take(x, builder.ids(self._positions(rows), "'rows'"), "'rows'")
        one = isinstance(rows, numbers.Integral)
        return lazy(builder, build.reshape(builder.as_parameter(picked), x.shape) if one else picked)

    def at(
        self,
        nodes: Any = None,
        as_of: Any = None,
        *,
        window: Any = None,
        inclusive: bool = False,
        fanout: Any = None,
        seed: int | None = 0,
        strategy: str = "uniform",
        prob: str | None = None,
    ) -> "Value":
        """Some nodes' rows as they were at a time, or on a sample of the edges. The result is lazy, and has gradients.

        A row is what this value would be on the graph of only the edges with `as_of - window <= time < as_of`, at every
        hop. Fields have no history, and are read as they are now. `Graph.set_time` says where the times are.

        Args:
            nodes: Keys if the graph has keys, and else positions; or a Value of positions. They may repeat. By
                default, all.
            as_of: One time, or one for each of `nodes`. For a field of dates, datetimes and ISO text will do.
            window: How far back edges count, as a number or as a duration such as `"24h"`. By default, without end.
            inclusive: Whether edges of the time `as_of` count too.
            fanout: With `seed`, `strategy` and `prob`, samples the edges as `Graph.node_flow` does.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 1, 1], [2, 2, 2]))
            >>> g.edata.update(t=np.array([10, 20, 30]), amount=np.array([1.0, 2.0, 4.0]))
            >>> g.set_time("t")
            >>> ops.copy_e_sum(g, g.edata["amount"]).at([2, 2], as_of=[25, 35], window=15).numpy()
            array([3., 6.])
        """
        how = {"fanout": fanout, "strategy": strategy, "prob": prob, "inclusive": bool(inclusive)}
        return lazy(builder := Builder(), queries.rows_at(builder, self, nodes, as_of, window, seed, **how))

    def with_node(self, node: Node) -> "Value":
        wire.check_size(0, node.depth)
        return Value(node, self.bindings, self.client, self.walk if node.domain is self.node.domain else None)

    def become(self, result: "Value") -> "Value":
        """The result of an in-place operation. Only a traced function's values change, as its tensors would."""
        if evaluation.tracing.get() is None:
            return result
        self.node, self.bindings, self.client, self.walk = result.node, result.bindings, result.client, result.walk
        return self

    def unwalked(self) -> "Value":
        return Value(self.node, self.bindings, self.client)

    def feature_axis(self, axis: Any, label: str, extra: int = 0) -> int:
        """An axis of the whole value as an axis of one row. The rows themselves are -1."""
        ndim = self.ndim + extra
        if not isinstance(axis, numbers.Integral) or not -ndim <= int(axis) < ndim:
            raise InvalidArgument(f"{label} is {quote(axis)}, but the value has {ndim} axes")
        return int(axis) % ndim - (self.node.domain is not None)

    def reduce(self, reducer: str, axis: Axes = None, keepdims: bool = False) -> "Value":
        """The `sum`, `mean`, `max` or `min` along some axes."""
        chosen = range(self.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
        axes = {self.feature_axis(each, f"{reducer}: 'axis'") for each in chosen}
        if self.walk and -1 in axes:
            raise InvalidArgument(f"{reducer}: axis 0 is the nodes or edges themselves; name a later axis")
        within = {axis for axis in axes if axis >= self.first_feature_axis}
        x = build.as_float(self.node)
        dtype, count = x.dtype, math.prod(x.shape[axis] for axis in within)
        if dtype != self.node.dtype and reducer != "mean" and _is_torchs():  # as in torch, integers stay integers
            dtype = "int64" if reducer == "sum" else self.node.dtype
        elif within and (reducer == "mean" or len(axes) > len(within)):  # only the last step may round to a half
            x = build.cast(x, dtypes.accumulated_in(dtype))
        if reducer in ("sum", "mean"):
            x = build.sum_axes(x, within)
            x = build.apply("div", x, count) if reducer == "mean" and count != 1 else x
        elif within:
            x = make("extreme", x, axes=tuple(sorted(within)), reducer=reducer)
        shape = tuple(size for axis, size in enumerate(x.shape) if keepdims or axis not in axes)
        if -1 in axes:
            x, shape = build.total(x, reducer), (1,) * keepdims + shape
        if self.first_feature_axis and 0 in axes:
            by_node = across_edges(self.with_node(build.reshape(x, shape)), reducer)
            return by_node.with_node(build.cast(by_node.node, dtype))
        return self.with_node(build.reshape(build.cast(x, dtype), shape))

    def _positions(self, rows: Any) -> Any:
        if rows is None:
            raise InvalidArgument("a new axis cannot come before the rows")
        if isinstance(rows, Value):
            return rows
        if isinstance(rows, slice):
            return np.arange(*rows.indices(len(self)))
        if isinstance(rows, numbers.Integral):
            return [operator.index(rows)]
        if isinstance(rows[0] if isinstance(rows, list) and rows else rows, str):
            raise InvalidArgument(f"'rows' is {quote(rows)}, but rows are positions; find them with g.positions(keys)")
        rows = arrays.to_numpy(arrays.as_array(rows, "'rows'"))
        if rows.dtype != bool:
            return rows
        if rows.shape != (len(self),):
            raise InvalidArgument(f"'rows' is a mask of shape {rows.shape}, but the value has {len(self)} rows")
        return np.flatnonzero(rows)


class Degree(Value):
    """The size of a mailbox's axis 1, for each node."""

    __slots__ = ("mailbox",)

    def __init__(self, degree: Value, mailbox: Value) -> None:
        super().__init__(degree.node, degree.bindings, degree.client)
        self.mailbox = mailbox


@opaque
def value(array: Any) -> Value:
    """A copy of `array` as a lazy Value, whose first axis is its rows. A Value comes back as it is.

    Operators that are given it stay lazy, so that the engine can fuse them. A tensor keeps its gradient.

    Examples:
        >>> fanin.value(np.ones((3, 2)))
        <fanin.Value float64[3 rows, 2], lazy>
    """
    if isinstance(array, Value):
        return array
    builder, array = Builder(), arrays.as_array(array, "fanin.value: 'array'")
    return lazy(builder, (builder.operand if array.ndim else builder.parameter)(array, "fanin.value: 'array'"))


@opaque
def query_time() -> Value:
    """The `as_of` of the row that is being computed, as a lazy number. It lets a program know how old an edge is.

    A value that reads it can only be computed as of a time, by `Value.at` or by `Graph.run`. It is float64, though
    arithmetic between it and other integers is exact.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 1], [2, 2]))
        >>> g.edata["t"] = np.array([10, 20])
        >>> g.set_time("t")
        >>> ops.copy_e_min(g, fanin.query_time() - g.edata["t"]).at([2, 2], as_of=[15, 21]).numpy()
        array([5., 1.])
    """
    return lazy(Builder(), make("query_time", dtype="float64"))


@opaque
def compute(*values: Value) -> tuple[Array, ...]:
    """Compute several values together, in one request.

    Args:
        *values: Lazy Values of one engine.

    Returns:
        A tuple with an array for each. They are torch tensors if any value holds one, and else NumPy arrays.

    Examples:
        >>> x = fanin.value(np.array([1.0, 2.0, 4.0]))
        >>> fanin.compute(x + 1, x * 2)
        (array([2., 3., 5.]), array([2., 4., 8.]))
    """
    for position, each in enumerate(values):
        if not isinstance(each, Value):
            raise InvalidArgument(f"compute: argument {position} is {quote(each)}; pass Values")
    builder = Builder()
    return tuple(evaluation.evaluate(builder, [builder.adopt(each) for each in values])) if values else ()


def lazy(builder: Builder, node: Node) -> Value:
    wire.check_size(0, node.depth)
    trace, walk = evaluation.tracing.get(), builder.walk
    if trace and trace.grad_enabled and not arrays.grad_enabled() and node.dtype in dtypes.FLOATS:
        node = build.detach(node)
    if walk and node.domain is not builder.adopt(walk.relation).domain:
        walk = None
    if walk and walk.is_mailbox and node.shape[:1] != (1,):
        raise InvalidArgument("a mailbox's axis 1 has each node's own degree, so it cannot meet one of a fixed size")
    return Value(node, builder.kept_bindings(), builder.client, walk)


def apply_to(body: Callable[..., Node], *operands: Expression) -> Value:
    """A Value made from the nodes of some expressions."""
    builder = Builder()
    return lazy(builder, body(*map(builder.adopt, operands)))


def across_edges(x: Value, how: str) -> Value:
    """A reducer or "softmax", over each node's edges of a traced edge value."""
    assert x.walk is not None
    side, builder = x.walk.side, Builder()
    relation, rows = builder.adopt(x.walk.relation), builder.adopt(x)
    if how == "softmax":
        return lazy(builder, build.softmax(rows, relation, side))
    builder.walk = None
    # A reduce function's result for a node with no messages is dropped. A 1 keeps its logarithms and quotients,
    # and so their gradients, finite.
    return lazy(builder, build.reduce(build.as_float(rows), relation, how, side, empty=int(x.walk.is_mailbox)))


@opaque
def explain(*values: Value, form: str = "text", backward: bool = False) -> str:
    """The plan that would compute some values together: its stages, what each reads and writes, and its bytes.

    Args:
        *values: Lazy Values of one engine.
        form: `text`, `dot` for Graphviz, or `source` for the generated kernels.
        backward: Show the plan of the gradients of the torch tensors that require them.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> print(fanin.explain(ops.copy_u_sum(g, g.ndata["x"])))
        %0: float64[3] = the field 'x'
        stage 1: destination-parallel, one pass over the edges
            reads  %0 by source
            writes %1: float64[3] by destination
            moves  about 60 bytes
        return %1
    """
    builder = Builder()
    return evaluation.explain(builder, [builder.adopt(each) for each in values], form, backward)


def finish(builder: Builder, outputs: Sequence[Node]) -> list[Any]:
    """An operator's results: lazy if an operand was, else computed now."""
    if not builder.lazy:
        return evaluation.evaluate(builder, outputs)
    results = [lazy(builder, node) for node in outputs]
    note(Built(tuple(outputs), builder.bindings, results))
    return results


def combine(label: str, operands: Sequence[Any], body: Callable[..., Node]) -> Value:
    """Apply `body` to Values, arrays and numbers, once all that have rows have the same rows."""
    builder = Builder()
    adopted = {i: builder.adopt(x) for i, x in enumerate(operands) if isinstance(x, Expression)}
    if builder.walk:  # a node's own value meets its edges' at each of them
        relation, side = builder.adopt(builder.walk.relation), builder.walk.side
        for position, node in adopted.items():
            if node.domain is relation.end(side) and not operands[position].walk:
                adopted[position] = build.gather(node, relation, side)
    with_rows = [node for node in adopted.values() if node.domain is not None]
    lead = max(with_rows, key=lambda node: (node.rows.op != "rows", len(node.shape)), default=None)

    def fit(position: int, x: Any) -> build.Operand:
        name = f"{label}: operand {position + 1}"
        if type(x) is float or (type(x) is int and -(2**63) <= x <= 2**63):
            return x
        if position not in adopted and isinstance(x, numbers.Real | np.bool_):
            return int(x) if isinstance(x, numbers.Integral) and abs(int(x)) <= 2**63 else float(x)
        if position not in adopted:
            x = arrays.as_array(x, name)
            if lead and x.ndim > len(lead.shape) and len(x) != 1:
                return builder.operand(x, name, lead.domain)
        node = adopted.get(position) or builder.parameter(x, name)
        if lead is None:
            return node
        if node.domain is None and len(node.shape) <= len(lead.shape):
            return node
        if node.domain is None and node.shape[0] == 1:
            return build.reshape(node, node.shape[1:])
        return builder.with_rows(node, name, lead.domain)

    nodes = [fit(position, x) for position, x in enumerate(operands)]
    try:
        return lazy(builder, body(*nodes))
    except InvalidArgument as error:
        raise InvalidArgument(f"{label}: {error}") from None


def elementwise(function: str, *operands: Any) -> Value:
    def body(*nodes: build.Operand) -> Node:
        kinds = [node.dtype for node in nodes if isinstance(node, Node)]
        if function in functions.LOGIC and set(kinds) != {"bool"}:
            raise InvalidArgument(f"it takes booleans, not {' and '.join(kinds)}; bitwise operations are not supported")
        out = build.apply(function, *nodes)
        if out.dtype == "float64" and "float64" not in kinds and _is_torchs():
            return _as_in_torch(out, kinds, operands, function in _KEEP_INTEGERS)
        if function in ("floor_divide", "remainder") and all(map(_is_integer, nodes)):
            return build.cast(out, "int64")
        return out

    return combine(function, operands, body)


def _is_integer(x: build.Operand) -> bool:
    return integers.is_integer(x) if isinstance(x, Node) else isinstance(x, int)


def chosen_from(result: Value, *operands: Any) -> Value:
    """A result whose numbers are all among the operands', with the dtype that torch would give it."""
    kinds = [x.node.dtype if isinstance(x, Value) else arrays.dtype_of(x) for x in operands if hasattr(x, "shape")]
    if any(kind in dtypes.FLOATS for kind in kinds) or not _is_torchs():
        return result
    return result.with_node(_as_in_torch(result.node, kinds, operands, keeps_integers=True))


def _is_torchs() -> bool:
    """Whether a function that was written for tensors is being traced."""
    return (trace := evaluation.tracing.get()) is not None and trace.as_torch


def _as_in_torch(out: Node, kinds: Sequence[str], operands: Sequence[Any], keeps_integers: bool) -> Node:
    """Arithmetic on integers has the type float64, which must not spread through a float32 model."""
    plain = [x for x in operands if isinstance(x, numbers.Real)]
    if not keeps_integers or not all(isinstance(x, numbers.Integral) for x in plain):
        return build.cast(out, "float32")
    dtype = np.result_type(*kinds, *(x if isinstance(x, bool) else 0 for x in plain)).name
    return build.cast(build.cast(out, "int64"), dtype)  # in two steps, so that a narrow type wraps
