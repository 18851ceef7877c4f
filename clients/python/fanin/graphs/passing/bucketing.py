"""Functions that cannot be traced run here, in the caller's process, on nodes of one degree at a time."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.graphs.passing.blocks import Block, Fields
from fanin.graphs.passing.call import Call, LazyFields, mapped, placed
from fanin.lazy.values import Value
from fanin.torch_hooks.traceable import Traceable


class Eager(Traceable):
    """Run a message, reduce or apply function on real arrays in this process, rather than trace it.

    Every field that it reads is fetched, with a row for each edge, so keep it for what tracing refuses. A reduce
    function is called once for each in-degree, as in DGL. It also works as a decorator.

    Args:
        function: A function of `edges` or `nodes`, as for `Graph.update_all`, or a cross reducer.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
        >>> median = fanin.eager(lambda nodes: {"h": np.median(nodes.mailbox["m"], axis=1)})
        >>> g.update_all(fn.copy_u("x", "m"), median)
        >>> g.ndata["h"].numpy()
        array([0. , 1. , 1.5])
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        if not callable(function):
            raise InvalidArgument(f"eager: 'function' is {quote(function)}; pass a Python function")
        self._function, self.__name__ = function, getattr(function, "__name__", "a function")

    def __call__(self, batch: Any) -> Any:
        return self._function(batch)

    def __get__(self, instance: Any, owner: Any = None) -> "Eager":
        """So that it can decorate a method."""
        return self if instance is None else Eager(functools.partial(self._function, instance))


def fetched(call: Call, fields: Fields) -> LazyFields:
    return mapped(fields, lambda x: call.fetch([x])[0])


def by_degree(
    call: Call, block: Block, side: str, run: Callable[..., Mapping[str, Any]], on_edges: bool
) -> dict[str, Value]:
    """Calls `run(nodes, by_node, by_edge)` for each degree, and gathers its results by edge or by node.

    `by_node` and `by_edge` cut fields down to that bucket. A node's edges are in the block's order.
    """
    owners = block.endpoints(side).numpy()
    order, degrees = np.argsort(owners, kind="stable"), np.bincount(owners)
    starts, domain = degrees.cumsum() - degrees, block.domain("edge" if on_edges else side)
    whole: dict[int, LazyFields] = {}

    def cut_to(rows: np.ndarray) -> Callable[[Fields], LazyFields]:
        return lambda fields: mapped(whole.setdefault(id(fields), fetched(call, fields)), lambda x: x[rows])

    pieces: list[Any] = []
    places = []
    # With no edges, an empty bucket still tells which fields the function writes.
    for degree in np.unique(degrees[degrees > 0]).tolist() or [1]:
        nodes = np.flatnonzero(degrees == degree)
        edges = order[starts[nodes, None] + np.arange(degree)]
        place = edges if on_edges else nodes
        results = run(len(nodes), cut_to(nodes), cut_to(edges))
        pieces.append({name: _as_rows(name, x, place.shape) for name, x in results.items()})
        places.append(place.ravel())

    def scattered(name: str) -> Value:
        parts = [piece.get(name) for piece in pieces]
        if any(part is None or part.shape[1:] != parts[0].shape[1:] for part in parts):
            raise InvalidArgument(f"the result {quote(name)} must have rows of one shape at every degree")
        return placed(name, call.rows(arrays.join(parts), "a result"), call.ids(np.concatenate(places)), domain)

    return {name: scattered(name) for name in pieces[0]}


def _as_rows(name: str, x: Any, leading: tuple[int, ...]) -> Any:
    x = arrays.as_array(x, f"the result {quote(name)}")
    if tuple(x.shape[: len(leading)]) != leading:
        raise InvalidArgument(f"the result {quote(name)} has shape {tuple(x.shape)}, but must start with {leading}")
    return x.reshape(int(np.prod(leading)), *x.shape[len(leading) :])
