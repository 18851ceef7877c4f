"""Lazy values: array expressions that run on the engine, in one request, when their result is asked for."""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fanin import arrays, evaluation
from fanin.arrays import Array, DType
from fanin.builder import Builder, Expression
from fanin.dynamo import opaque, opaque_methods
from fanin.errors import InvalidArgument, quote
from fanin.ir import Node, build, dtypes, wire

Axes = int | Sequence[int] | None


def _operator(function: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        if other is None or isinstance(other, str):
            return NotImplemented
        return elementwise(function, other, self) if reflected else elementwise(function, self, other)

    return method


@opaque_methods
class Value(Expression):
    """An array that has not been computed: a stored field, `fanin.value(array)`, or anything made from them.

    Between values, the first axes match up and the rest broadcast as in NumPy. An array with fewer axes
    than a value is shared by all its rows. Nothing is memoised: every `.numpy()` runs again.
    """

    __slots__ = ()
    __array_ufunc__ = None  # makes NumPy defer to the reflected operators
    __hash__ = object.__hash__

    @property
    def shape(self) -> tuple[int, ...]:
        builder = Builder()
        node = builder.adopt(self)
        return (builder.count(node.domain), *node.shape) if node.domain else node.shape

    @property
    def ndim(self) -> int:
        return len(self.node.shape) + (self.node.domain is not None)

    @property
    def dtype(self) -> DType:
        return DType(self.node.dtype)

    def __repr__(self) -> str:
        rows = [self.node.domain.op] if self.node.domain else []
        return f"<fanin.Value {self.node.dtype}[{', '.join(map(str, [*rows, *self.node.shape]))}]>"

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

    def numpy(self) -> np.ndarray:
        """Compute it. bfloat16 comes back as float32, which NumPy can hold."""
        return arrays.to_numpy(compute(self)[0])

    def torch(self) -> Any:
        """Compute it, on the device of the torch tensors in it, or else the CPU."""
        builder = Builder()
        return evaluation.evaluate(builder, [builder.adopt(self)], "cpu")[0]

    def explain(self, form: str = "text") -> str:
        """The plan that would compute it. Nothing runs."""
        builder = Builder()
        return evaluation.explain(builder, [builder.adopt(self)], form)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("logical_and"), _operator("logical_and", True)
    __or__, __ror__ = _operator("logical_or"), _operator("logical_or", True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]

    def __neg__(self) -> "Value":
        return elementwise("neg", self)

    def __abs__(self) -> "Value":
        return elementwise("abs", self)

    def __invert__(self) -> "Value":
        return elementwise("logical_not", self)

    def __matmul__(self, weight: Any) -> "Value":
        """Multiply the last axis by a matrix or a vector that all rows share."""
        builder = Builder()
        x, matrix = builder.adopt(self), builder.parameter(weight, "the right side of @")
        if len(matrix.shape) != 1:
            return lazy(builder, build.matmul(x, matrix))
        return lazy(builder, build.reshape(build.matmul(x, build.reshape(matrix, (*matrix.shape, 1))), x.shape[:-1]))

    def astype(self, dtype: Any) -> "Value":
        return self.with_node(build.cast(self.node, arrays.dtype_name(dtype, "astype: 'dtype'")))

    def sum(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        return self._reduce("sum", axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> "Value":
        return self._reduce("mean", axis, keepdims)

    def reshape(self, *shape: Any) -> "Value":
        """Reshape each row. The first size is -1 or the number of rows."""
        given = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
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
        """Select rows by position (a list, an array, a mask, a slice or an int), then slice within them."""
        parts = list(index) if isinstance(index, tuple) else [index]
        for part in parts:
            bounds = (part.start, part.stop, part.step) if isinstance(part, slice) else ()
            valid = all(n is None or isinstance(n, numbers.Integral) for n in bounds) and bounds[2:] != (0,)
            if isinstance(part, bool) or not valid:
                raise InvalidArgument(f"{quote(part)} is no index")
        named = sum(part is not None and part is not Ellipsis for part in parts)
        dots = [i for i, part in enumerate(parts) if part is Ellipsis]
        if named > self.ndim or len(dots) > 1:
            raise InvalidArgument(f"{quote(index)} is no index for a value with {self.ndim} axes")
        fill = dots[0] if dots else len(parts)
        parts[fill : fill + 1] = [slice(None)] * (self.ndim - named)

        builder = Builder()
        x = builder.adopt(self)
        if x.domain is None and all(_is_basic(part) for part in parts):
            return lazy(builder, _index_within(x, parts))
        rows, x = parts[0], _index_within(builder.with_rows(x, "the value"), parts[1:])
        if isinstance(rows, slice) and rows == slice(None):
            return lazy(builder, x)
        picked = build.take(x, builder.ids(self._positions(rows), "'rows'"), "'rows'")
        one = isinstance(rows, numbers.Integral)
        return lazy(builder, build.reshape(builder.as_parameter(picked), x.shape) if one else picked)

    def with_node(self, node: Node) -> "Value":
        wire.check_size(0, node.depth)
        return type(self)(node, self.bindings, self.client)

    def feature_axis(self, axis: Any, label: str, extra: int = 0) -> int:
        """An axis of the whole value as an axis of one row. The rows themselves are -1."""
        ndim = self.ndim + extra
        if not isinstance(axis, numbers.Integral) or not -ndim <= int(axis) < ndim:
            raise InvalidArgument(f"{label} is {quote(axis)}, but the value has {ndim} axes")
        return int(axis) % ndim - (self.node.domain is not None)

    def _reduce(self, reducer: str, axis: Axes, keepdims: bool) -> "Value":
        chosen = range(self.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
        axes = {self.feature_axis(each, f"{reducer}: 'axis'") for each in chosen}
        x, within = build.as_float(self.node), axes - {-1}
        dtype, count = x.dtype, math.prod(x.shape[axis] for axis in within)
        if reducer == "mean" or len(axes) > len(within) > 0:  # only the last step may round to a half
            x = build.cast(x, dtypes.accumulated_in(dtype))
        x = build.sum_axes(x, within)
        if reducer == "mean" and count != 1:
            x = build.apply("div", x, count)
        shape = tuple(size for axis, size in enumerate(x.shape) if keepdims or axis not in axes)
        if -1 in axes:
            x, shape = build.total(x, reducer), (1,) * keepdims + shape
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
        rows = arrays.to_numpy(arrays.as_array(rows, "'rows'"))
        if rows.dtype != bool:
            return rows
        if rows.shape != (len(self),):
            raise InvalidArgument(f"'rows' is a mask of shape {rows.shape}, but the value has {len(self)} rows")
        return np.flatnonzero(rows)


@opaque
def value(array: Any) -> Value:
    """A copy of an array as a lazy Value. Its first axis is its rows."""
    if isinstance(array, Value):
        return array
    builder, array = Builder(), arrays.as_array(array, "fanin.value: 'array'")
    return lazy(builder, (builder.operand if array.ndim else builder.parameter)(array, "fanin.value: 'array'"))


@opaque
def compute(*values: Value) -> tuple[Array, ...]:
    """Evaluate several values in one request. They come back as torch if any holds a torch tensor."""
    for position, each in enumerate(values):
        if not isinstance(each, Value):
            raise InvalidArgument(f"compute: argument {position} is {quote(each)}; pass Values")
    builder = Builder()
    return tuple(evaluation.evaluate(builder, [builder.adopt(each) for each in values])) if values else ()


def lazy(builder: Builder, node: Node) -> Value:
    wire.check_size(0, node.depth)
    return Value(node, builder.kept_bindings(), builder.client)


def finish(builder: Builder, outputs: Sequence[Node]) -> list[Any]:
    """An operator's results: lazy if an operand was, else computed now."""
    return [lazy(builder, node) for node in outputs] if builder.lazy else evaluation.evaluate(builder, outputs)


def combine(label: str, operands: Sequence[Any], body: Callable[..., Node]) -> Value:
    """Apply `body` to Values, arrays and numbers, once all that have rows have the same rows."""
    builder = Builder()
    adopted = {i: builder.adopt(x) for i, x in enumerate(operands) if isinstance(x, Expression)}
    with_rows = [node for node in adopted.values() if node.domain is not None]
    lead = max(with_rows, key=lambda node: (node.rows.op != "rows", len(node.shape)), default=None)

    def fit(position: int, x: Any) -> build.Operand:
        name = f"{label}: operand {position + 1}"
        if isinstance(x, numbers.Real | np.bool_):
            return float(x)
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
    return combine(function, operands, lambda *nodes: build.apply(function, *nodes))


def _is_basic(part: Any) -> bool:
    return part is None or isinstance(part, slice | numbers.Integral)


def _index_within(x: Node, parts: Sequence[Any]) -> Node:
    shape: list[int] = []
    axis = 0
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        size = x.shape[axis]
        if isinstance(part, slice) and (part.step is None or part.step > 0):
            x = build.slice_axis(x, axis, *part.indices(size))
            shape.append(x.shape[axis])
        elif isinstance(part, numbers.Integral) and -size <= int(part) < size:
            x = build.slice_axis(x, axis, int(part) % size, int(part) % size + 1)
        else:
            raise InvalidArgument(f"{quote(part)} is no index for an axis of {size}; use an int or a forward slice")
        axis += 1
    return build.reshape(x, tuple(shape))
