"""A model's call on a live graph. It is traced twice, at two sizes, since its program must not depend on them."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map, tree_map_only

from fanin.errors import InvalidArgument
from fanin.lazy.values import Value
from fanin.pyg import live, scope
from fanin.pyg.deferred import Deferred, StandIn
from fanin.pyg.edges import EdgeList

Forward = Callable[[scope.Scope, Any, dict[str, Any]], Any]


def is_live(args: Any, kwargs: dict[str, Any]) -> bool:
    return any(map(_holds_live, args)) or any(map(_holds_live, kwargs.values()))


def _holds_live(x: Any) -> bool:
    if isinstance(x, Tensor):
        return isinstance(x, StandIn) and x.is_live
    if isinstance(x, tuple | list | dict):
        return any(map(_holds_live, x.values() if isinstance(x, dict) else x))
    if _is_data(x):
        return any(_holds_live(store.get("edge_index")) for store in x.edge_stores)
    return isinstance(x, Value)


def _is_data(x: Any) -> bool:
    return hasattr(type(x), "edge_stores")


def call(module: nn.Module, forward: Forward, args: Any, kwargs: dict[str, Any]) -> Any:
    arguments = tree_map_only(Value, live.as_deferred, (args, kwargs))
    if scope.current.get():
        return _traced(module, forward, arguments, None)
    steps: list[Value] = []
    at_another_size = tree_map(_grown, arguments)
    out = _traced(module, forward, arguments, steps.append)
    _traced(module, forward, at_another_size, _Comparison(iter(steps)))
    return out


def as_values(out: Any) -> Any:
    """But for those that can only be of use to another layer."""

    def handed_back(x: Deferred) -> Any:
        return x if x.axis or (x.rows and (x.rows.is_split or x.rows.is_uniform)) else x.value

    return tree_map_only(Deferred, handed_back, out)


def _traced(module: nn.Module, forward: Forward, arguments: Any, on_step: Callable[[Value], None] | None) -> Any:
    # What a layer has cached belongs to the graph that it was trained on.
    attributes = vars(module)
    cached = {name: x for name, x in attributes.items() if name.startswith("_cached_")}
    attributes |= dict.fromkeys(cached)
    within = scope.Scope(module, None)
    within.on_step = on_step or within.on_step
    try:
        return forward(within, *arguments)
    except scope.Untraceable as error:
        raise InvalidArgument(f"cannot deploy {type(module).__name__}: {scope.explain(error)}") from None
    finally:
        attributes |= cached


def _grown(x: Any) -> Any:
    if isinstance(x, EdgeList) and isinstance(x.edges, live.LiveEdges):
        return EdgeList.of(x.edges.grown(), {})
    if isinstance(x, Deferred) and x.is_live:
        return Deferred.of(x.value, x.rows and x.rows._replace(size=live.larger(x.rows.size)), x.axis, [x])
    if _is_data(x):
        for store in (x := copy.copy(x)).stores:
            store.update({name: _grown(each) for name, each in store.items()})
    return x


class _Comparison:
    """Refuses the first step of the second trace that is not the first trace's."""

    def __init__(self, steps: Iterator[Value]) -> None:
        self._steps = steps
        self._seen: dict[int, Tensor] = {}

    def __call__(self, value: Value) -> None:
        first = next(self._steps, None)
        if first is None or first.node is not value.node or not all(map(self._agree, first.bindings, value.bindings)):
            raise scope.refusal(f"{scope.COUNTED}, or it draws random numbers")

    def _agree(self, first: Any, second: Any) -> bool:
        if not isinstance(second, Tensor) or id(second) in self._seen:
            return True
        self._seen[id(second)] = second
        return bool(first.shape == second.shape and torch.isclose(first, second, 0, 0, equal_nan=True).all())
