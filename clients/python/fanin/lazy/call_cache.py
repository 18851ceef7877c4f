"""Remembers the program that a call built, so that a call of the same form only binds its operands and runs.

Building a program takes longer than most kernels do. An entry holds no graph, array or result. The form of a call
leaves out how many rows its arrays have, so mini-batches of different sizes share an entry.
"""

import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from fanin import arrays
from fanin.ir import Node, postorder
from fanin.lazy import evaluation
from fanin.lazy.builder import COUNTED, Built, FieldName, Note, Resident, notes, slot_key
from fanin.lazy.values import Value
from fanin.protocol.commands import Binding, FieldRef
from fanin.transport.session import Session

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_CALLS = 1024
PLAIN = frozenset([str, bool, int, type(None)])
_LONGEST_TUPLE = 8  # a longer one is data

_forms: dict[Hashable, tuple[int, ...]] = {}  # the arrays, by position, whose lengths the form's programs do depend on
_calls: dict[Hashable, "_CachedCall | None"] = {}  # by form and those lengths


class _CachedCall(NamedTuple):
    outputs: tuple[Node, ...]
    sources: tuple[int, ...]  # of each slot: a position among the call's leaves, its arrays' lengths and `counts`
    counts: tuple[int, ...]
    lazy: bool
    layout: Any  # what the call returns, with each result's position in its place


class _Form(NamedTuple):
    parts: list[Any]  # that two calls must agree in
    leaves: list[Binding]  # what the arguments could bind
    keys: list[Hashable]  # of the leaves
    lengths: list[int]  # of the arrays among them
    clients: list[Any]


def remembered(function: Function) -> Function:
    """For an operator whose program follows from the form of its arguments alone."""

    @functools.wraps(function)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        return call(function, function, args, keywords)

    return cast(Function, wrapper)


def call(name: Hashable, function: Callable[..., Any], args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
    """`function(*args, **keywords)`. Calls with one `name` and arguments of one form share an entry."""
    parts, leaves, keys, lengths, clients = form = _Form([name, *keywords], [], [], [], [])
    if evaluation.tracing.get() or notes.get() is not None:
        return function(*args, **keywords)
    is_described = _describe((*args, *keywords.values()) if keywords else args, form, None)
    if not is_described or (clients and clients.count(clients[0]) != len(clients)):
        return function(*args, **keywords)
    # Operands that are one object share a slot, and so do equal lengths.
    key = (*parts, *map(keys.index, keys), *map(lengths.index, lengths))
    pinned = _forms.get(key, ())
    entry = (key, *map(lengths.__getitem__, pinned)) if pinned else key
    if (cached := _calls.get(entry)) is None:
        return function(*args, **keywords) if entry in _calls else _record(key, form, function, args, keywords)
    leaves += lengths
    leaves += cached.counts
    bindings, client = list(map(leaves.__getitem__, cached.sources)), clients[0] if clients else None
    if cached.lazy:
        kept = tuple(bindings)
        results: list[Any] = [Value(node, kept, client) for node in cached.outputs]
    else:
        results = evaluation.run(client, cached.outputs, bindings)
    return results[0] if cached.layout == 0 else _each_result(cached.layout, results.__getitem__)


def _describe(arguments: Iterable[Any], form: _Form, graph: Resident | None) -> bool:
    """Adds to the form. Returns False to give up."""
    parts, leaves, keys, lengths, clients = form
    torch = sys.modules.get("torch")
    for x in arguments:
        kind = type(x)
        if kind in PLAIN:
            parts += kind, x
        elif (torch and isinstance(x, torch.Tensor) and x.layout is torch.strided) or kind is np.ndarray:
            length, *row = x.shape or (-1,)
            if type(length) is not int or (row and type(sum(row)) is not int):  # torch is tracing with symbolic sizes
                return False
            parts += kind, x.dtype, tuple(row), length < 2 and (length,)  # one row may broadcast
            leaves.append(x)
            keys.append((id(x),))
            lengths.append(length)
        elif kind is float:
            parts += kind, repr(x)  # 0.0 equals -0.0, and NaN not even itself
        elif kind is dict or (kind is tuple and len(x) <= _LONGEST_TUPLE):
            parts += kind, tuple(x) if kind is dict else len(x)
            if not _describe(x.values() if kind is dict else x, form, graph):
                return False
        elif kind is Value:
            if x.walk:
                return False
            parts += x.node, tuple(each if type(each) is int else None for each in x.bindings)
            leaves += x.bindings
            keys += map(slot_key, x.bindings)
            clients += [x.client] if x.client else []
        elif kind is FieldName and graph is not None:
            fields = [field for field in graph.describe()["fields"] if field["name"] == x.name]
            for field in fields:
                frame = field.get("ntype") or tuple(field["etype"])
                parts += frame, field["dtype"], tuple(field["shape"][1:])
                leaves.append(FieldRef(graph.ref, frame, x.name))
                keys.append(slot_key(leaves[-1]))
            parts += kind, len(fields)
        elif isinstance(x, Resident) and (of_graph := x._call_form()):
            graph = x
            parts += kind, of_graph
            leaves.append(x.ref)
            keys.append((x.ref.name, x.ref.id))
            clients.append(x.client)
        elif isinstance(x, Session):
            parts.append(kind)
            clients.append(x)
        else:
            return False
    return True


def _record(key: Hashable, form: _Form, function: Callable[..., Any], args: Any, keywords: Mapping[str, Any]) -> Any:
    made: list[Note] = []
    token = notes.set(made)
    try:
        returned = function(*args, **keywords)
    finally:
        notes.reset(token)
    if len(_calls) >= MAX_CALLS:
        _forms.clear()
        _calls.clear()
    # Lazy results before the last were only steps towards it.
    programs = [each for each in made if isinstance(each, Built)]
    is_one_program = programs and None not in made and all(isinstance(x.results[0], Value) for x in programs[:-1])
    pinned = _pinned(programs[-1], form, COUNTED in made) if is_one_program else ()
    if pinned := tuple(sorted({*pinned, *_forms.get(key, ())})):
        _forms[key] = pinned
    entry = (key, *map(form.lengths.__getitem__, pinned)) if pinned else key
    _calls[entry] = _cached(programs[-1], form, returned) if is_one_program else None
    return returned


def _pinned(built: Built, form: _Form, has_counted: bool) -> Sequence[int]:
    """The arrays whose lengths may be in the program: all but those that it takes as rows, unless it counted some."""
    given = [x for x in form.leaves if arrays.is_array(x)]
    if has_counted or len(given) > len(form.lengths) or any(type(leaf) is int for leaf in form.leaves):
        return range(len(form.lengths))
    inputs = [node for node in postorder(built.outputs) if node.op == "input"]
    rows, shared = (
        {id(built.bindings[node.attrs["slot"]]) for node in inputs if (node.domain is None) == is_shared}
        for is_shared in (False, True)
    )
    return [i for i, x in enumerate(given) if id(x) in shared or id(x) not in rows]


def _cached(built: Built, form: _Form, returned: Any) -> _CachedCall | None:
    """None where running the program on the call's own leaves would not do all that the call did."""
    positions, lazy = {id(x): i for i, x in enumerate(built.results)}, isinstance(built.results[0], Value)
    counts = tuple(binding for binding in built.bindings if type(binding) is int)
    keys = list(map(slot_key, (*form.leaves, *form.lengths, *counts)))
    if (lazy and form.lengths) or not all(slot_key(binding) in keys for binding in built.bindings):
        return None
    try:
        layout = _each_result(returned, lambda result: positions[id(result)])
    except KeyError:
        return None
    sources = tuple(keys.index(slot_key(binding)) for binding in built.bindings)
    return _CachedCall(built.outputs, sources, counts, lazy, layout)


def _each_result(returned: Any, change: Callable[[Any], Any]) -> Any:
    if type(returned) is dict:
        return {key: _each_result(x, change) for key, x in returned.items()}
    return tuple(_each_result(x, change) for x in returned) if type(returned) is tuple else change(returned)
