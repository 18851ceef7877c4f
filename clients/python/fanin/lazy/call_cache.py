"""Remembers the program that a call built, so that a call of the same form only binds its operands and runs.

Building a program takes longer than most kernels do. An entry holds no graph, array or result.
"""

import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from fanin import arrays
from fanin.ir import Node
from fanin.lazy import evaluation
from fanin.lazy.builder import Built, FieldName, Resident, notes, slot_key
from fanin.lazy.values import Value
from fanin.protocol.commands import Binding, FieldRef
from fanin.transport.session import Session

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_CALLS = 1024
PLAIN = frozenset([str, bool, int, type(None)])

_calls: dict[Hashable, "_CachedCall | None"] = {}


class _CachedCall(NamedTuple):
    outputs: tuple[Node, ...]
    sources: tuple[int, ...]  # of each slot: a position among the call's leaves, and then among `counts`
    counts: tuple[int, ...]
    lazy: bool
    is_tuple: bool


def remembered(function: Function) -> Function:
    """For an operator whose program follows from the form of its arguments alone."""

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        return call(function, function, args, keywords)

    return cast(Function, wrapper)


def call(name: Hashable, function: Callable[..., Any], args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
    """`function(*args, **keywords)`. Calls with one `name` and arguments of one form share an entry."""
    form: list[Any] = [name, *keywords]
    leaves: list[Binding] = []
    clients = _describe((*args, *keywords.values()) if keywords else args, form, leaves)
    if clients is None or evaluation.tracing.get() or notes.get() is not None:
        return function(*args, **keywords)
    key = tuple(form)
    try:
        cached = _calls.get(key)
    except TypeError:  # torch is tracing with symbolic sizes
        return function(*args, **keywords)
    if cached is None:
        return function(*args, **keywords) if key in _calls else _record(key, leaves, function, args, keywords)
    leaves += cached.counts
    bindings, client = [leaves[source] for source in cached.sources], clients[0] if clients else None
    if cached.lazy:
        kept = tuple(bindings)
        results: list[Any] = [Value(node, kept, client) for node in cached.outputs]
    else:
        results = evaluation.run(client, cached.outputs, bindings)
    return tuple(results) if cached.is_tuple else results[0]


def _describe(arguments: Iterable[Any], form: list[Any], leaves: list[Binding]) -> list[Any] | None:
    """Adds the arguments' form, and what they could bind. Returns their client in a list, or None to give up."""
    torch, graph, clients = sys.modules.get("torch"), None, []
    keys: list[Hashable] = []
    for x in arguments:
        kind = type(x)
        if kind in PLAIN:
            form += kind, x
        elif (torch and isinstance(x, torch.Tensor) and x.layout is torch.strided) or kind is np.ndarray:
            form += kind, x.dtype, x.shape
            leaves.append(x)
            keys.append((id(x),))
        elif kind is float:
            form += kind, repr(x)  # 0.0 equals -0.0, and NaN not even itself
        elif kind is Value:
            if x.walk:
                return None
            form += x.node, tuple(each if type(each) is int else None for each in x.bindings)
            leaves += x.bindings
            keys += map(slot_key, x.bindings)
            clients += [x.client] if x.client else []
        elif kind is FieldName and graph is not None:
            fields = [field for field in graph.describe()["fields"] if field["name"] == x.name]
            for field in fields:
                frame = field.get("ntype") or tuple(field["etype"])
                form += frame, field["dtype"], tuple(field["shape"][1:])
                leaves.append(FieldRef(graph.ref, frame, x.name))
                keys.append(slot_key(leaves[-1]))
            form += kind, len(fields)
        elif isinstance(x, Resident) and (of_graph := x._call_form()):
            graph = x
            form += kind, of_graph
            leaves.append(x.ref)
            keys.append(x.ref)
            clients.append(x.client)
        elif isinstance(x, Session):
            form.append(kind)
            clients.append(x)
        else:
            return None
    form += map(keys.index, keys)  # operands that are one object share a slot
    return clients if not clients or clients.count(clients[0]) == len(clients) else None


def _record(
    key: Hashable, leaves: list[Binding], function: Callable[..., Any], args: Any, keywords: Mapping[str, Any]
) -> Any:
    made: list[Built | None] = []
    token = notes.set(made)
    try:
        returned = function(*args, **keywords)
    finally:
        notes.reset(token)
    if len(_calls) >= MAX_CALLS:
        _calls.clear()
    borrows = any(map(arrays.is_array, (*args, *keywords.values())))
    _calls[key] = _cached(made[0], leaves, returned, borrows) if len(made) == 1 and made[0] else None
    return returned


def _cached(built: Built, leaves: list[Binding], returned: Any, borrows: bool) -> _CachedCall | None:
    """None where running the program on the call's own leaves would not do all that the call did."""
    parts, lazy = returned if type(returned) is tuple else (returned,), isinstance(built.results[0], Value)
    if list(map(id, parts)) != list(map(id, built.results)) or (lazy and borrows):
        return None
    counts = tuple(binding for binding in built.bindings if type(binding) is int)
    keys = list(map(slot_key, (*leaves, *counts)))
    if not all(slot_key(binding) in keys for binding in built.bindings):
        return None
    sources = tuple(keys.index(slot_key(binding)) for binding in built.bindings)
    return _CachedCall(built.outputs, sources, counts, lazy, type(returned) is tuple)
