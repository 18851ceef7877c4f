"""What the rows of a deferred tensor stand for, and how its program is built quickly."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from fanin import arrays
from fanin.ir import Node, make, wire
from fanin.lazy import evaluation
from fanin.lazy.builder import Builder, Expression, notes
from fanin.lazy.values import Value

MAX_STEPS = 2**14

_AS_TORCH = evaluation.Trace(grad_enabled=False, as_torch=True)
_steps: dict[Hashable, Node] = {}


class Rows(NamedTuple):
    domain: Expression  # it has one binding: a graph, or a count
    size: int
    are_edges: bool = False
    is_uniform: bool = False  # they are all the same, and so can be any domain's
    is_split: bool = False  # they are a live graph's edges with loops dropped or added, which only reductions can read


class LiveCount(int):
    """A size of a live graph. Where one is passed on, as to `view` or `new_zeros`, it stands for those rows."""


def bound(x: Tensor, rows: Rows | None) -> Value:
    """The tensor itself, not a copy, as a parameter or with the rows on its first axis."""
    if rows is None:
        return Value(_input(None, x.shape, x.dtype), (x,), None)
    domain = rows.domain
    return Value(_input(domain.node, x.shape[1:], x.dtype), (*domain.bindings, x), domain.client)


@functools.lru_cache(1024)
def _input(domain: Node | None, shape: Sequence[int], dtype: Any) -> Node:
    domains, name = [domain] if domain else [], arrays.dtype_name(dtype, "a tensor's dtype")
    return make("input", *domains, slot=len(domains), shape=tuple(shape), dtype=name, label="a tensor")


def step(key: Hashable, function: Callable[..., Any], operands: Sequence[Expression]) -> Any:
    """`function(*operands)`, which must follow from `key` and the operands' programs.

    A layer takes the same steps at every call, and building one costs more than a small graph's kernel.
    """
    slots: dict[int, int] = {}
    bindings: list[Any] = []
    form, client = [key], None
    for operand in operands:
        form.append(operand.node)
        client = client or operand.client
        for binding in operand.bindings:
            form.append(slot := slots.setdefault(id(binding), len(slots)))
            if slot == len(bindings):
                bindings.append(binding)
    if node := _steps.get(known := tuple(form)):
        return Value(node, tuple(bindings), client)

    builder, asked = Builder(), []  # type: ignore[var-annotated]
    nodes, shared = [builder.adopt(operand) for operand in operands], tuple(builder.bindings)
    tokens = evaluation.tracing.set(_AS_TORCH), notes.set(asked)
    try:
        result = function(*(Value(node, shared, client) for node in nodes))
    finally:
        evaluation.tracing.reset(tokens[0])
        notes.reset(tokens[1])
    if isinstance(result, Value) and None not in asked and list(map(id, result.bindings)) == list(slots):
        if len(_steps) >= MAX_STEPS:
            _steps.clear()
        _steps[known] = result.node
    return result


def built(key: Hashable, body: Callable[..., Node], *operands: Expression) -> Value:
    """`step`, for a function of the operands' nodes."""

    def function(*given: Value) -> Value:
        node = body(*(x.node for x in given))
        wire.check_size(0, node.depth)
        return Value(node, given[0].bindings, given[0].client)

    return step(key, function, operands)
