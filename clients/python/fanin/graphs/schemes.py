"""The shape and dtype of each field's rows, and the initialisers that fill the rows which nothing has set."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fanin import arrays, init
from fanin.arrays import Array
from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import FieldReader
from fanin.graphs.graph_types import Relation
from fanin.protocol.commands import Frame, check_name

Initializer = Callable[..., Any]


class Scheme(NamedTuple):
    """The shape of one row of a field, and its dtype."""

    shape: tuple[int, ...]
    dtype: Any


def node_attr_schemes(g: GraphCore, ntype: str | None = None) -> dict[str, Scheme]:
    """The `shape` of one row and the `dtype` of each node field. With several node types, name one as `ntype`.

    Examples:
        >>> g = fanin.graph(([0], [1]))
        >>> g.ndata["x"] = torch.ones(2, 4)
        >>> g.node_attr_schemes()
        {'x': Scheme(shape=(4,), dtype=torch.float32)}
    """
    return _schemes(g, g.types.node(ntype))


def edge_attr_schemes(g: GraphCore, etype: Relation = None) -> dict[str, Scheme]:
    """The `shape` of one row and the `dtype` of each edge field. With several relations, name one as `etype`.

    Examples:
        >>> g = fanin.graph(([0], [1]))
        >>> g.edata["w"] = torch.ones(1)
        >>> g.edge_attr_schemes()
        {'w': Scheme(shape=(), dtype=torch.float32)}
    """
    return _schemes(g, g.types.relation(etype))


def set_n_initializer(
    g: GraphCore, initializer: Initializer, field: str | None = None, ntype: str | None = None
) -> None:
    """Choose what the rows of node fields hold when nothing has set them, in place of 0.

    It fills the rows that `add_nodes` is not given, the other rows when only some of a new field are written, and the
    result of a Python reduce function at a node with no messages. It belongs to this handle, and to those made from it.

    Args:
        initializer: A function of `(shape, dtype, ctx, id_range)`, as `fanin.init.base_initializer` describes.
        field: The field that it is for. By default, each that has none of its own.
        ntype: The node type, if the graph has several.

    Examples:
        >>> g = fanin.graph(([0], [1]))
        >>> g.ndata["x"] = torch.ones(2)
        >>> g.set_n_initializer(lambda shape, dtype, ctx, id_range: torch.full(shape, 7, dtype=dtype))
        >>> g.add_nodes(1)
        >>> g.ndata["x"]
        tensor([1., 1., 7.])
    """
    _set(g, g.types.node(ntype), field, initializer)


def set_e_initializer(g: GraphCore, initializer: Initializer, field: str | None = None, etype: Relation = None) -> None:
    """Like `set_n_initializer`, for edge fields.

    Args:
        initializer: A function of `(shape, dtype, ctx, id_range)`, as `fanin.init.base_initializer` describes.
        field: The field that it is for. By default, each that has none of its own.
        etype: The relation, if the graph has several.

    Examples:
        >>> g = fanin.graph(([0], [1]))
        >>> g.edata["w"] = torch.ones(1)
        >>> g.set_e_initializer(lambda shape, dtype, ctx, id_range: torch.full(shape, 7, dtype=dtype), "w")
        >>> g.add_edges(1, 0)
        >>> g.edata["w"]
        tensor([1., 7.])
    """
    _set(g, g.types.relation(etype), field, initializer)


def initializer_of(g: GraphCore, frame: Frame, name: str) -> Initializer | None:
    """None stands for zeros, which need no array."""
    found = g._initializers.get((frame, name)) or g._initializers.get((frame, None))
    return None if found is init.zero_initializer else found


def initial_rows(g: GraphCore, frame: Frame, name: str, like: Any, start: int, stop: int) -> Array:
    """The initialiser's rows from `start` to `stop`, of the shape and dtype of those of the array or Value `like`."""
    row, dtype = _scheme(g, like)
    if not (is_torch := type(dtype).__module__ == "torch"):
        dtype = np.dtype("float32" if dtype == "bfloat16" else str(dtype))
    initializer, shape = initializer_of(g, frame, name) or init.zero_initializer, (stop - start, *row)
    label = f"the result of the initialiser for {quote(name)}"
    rows = arrays.as_array(initializer(shape, dtype, g.torch_device or arrays.host_device(), slice(start, stop)), label)
    if tuple(rows.shape) != shape:
        raise InvalidArgument(f"{label} has shape {tuple(rows.shape)}, but it was asked for {shape}")
    return arrays.to_torch(rows).to(g.torch_device, dtype) if is_torch else arrays.to_numpy(rows).astype(dtype)


def _set(g: GraphCore, frame: Frame, field: str | None, initializer: Initializer) -> None:
    if not callable(initializer):
        raise InvalidArgument(
            f"'initializer' is {quote(initializer)}; pass a function of (shape, dtype, ctx, id_range)"
        )
    if field is not None:
        check_name(field, "field")
    g._initializers = {**g._initializers, (frame, field): initializer}


def _schemes(g: GraphCore, frame: Frame) -> dict[str, Scheme]:
    reader = FieldReader(g)
    return {name: _scheme(g, reader.read(frame, name)) for name in reader.names(frame)}


def _scheme(g: GraphCore, x: Any) -> Scheme:
    """Its dtype is of the same kind as `g.idtype`."""
    shape, name = (x.shape[1:], arrays.dtype_of(x)) if arrays.is_array(x) else (x.node.shape, x.node.dtype)
    return Scheme(tuple(shape), arrays.DType(name) if g.torch_device is None else getattr(sys.modules["torch"], name))
