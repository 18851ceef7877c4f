"""Runs a program one node at a time on plain torch, with a message stored for every edge.

It never serves a request. It is what the simplifier, the fuser and the kernels are tested against.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fanin.ir import Node, dtypes, postorder
from fanin_service.compiler.fuser import step_args
from fanin_service.runtime import steps
from fanin_service.runtime.bindings import Bindings
from fanin_service.runtime.exactness import exact_form, settled
from fanin_service.runtime.executable import Checks
from fanin_service.store.model.relation import Relation


def interpret(program: Sequence[Node], bound: Bindings) -> list[Tensor]:
    if exact := exact_form(tuple(program)):
        return settled(exact, interpret(exact.outputs, bound))
    values: dict[Node, Any] = Checks(program).inputs(bound)
    for node in postorder(program, step_args):
        if node not in values:
            compute = _UNFUSED.get(node.op) or steps.STEPS[node.op]
            values[node] = compute(bound, node, *(values[arg] for arg in step_args(node)))
    return [values[node].clone() for node in program]


def _spread(ids: Tensor, like: Tensor) -> Tensor:
    return ids.long().view(-1, *[1] * (like.ndim - 1)).expand(-1, *like.shape[1:])


def _scatter(node: Node, messages: Tensor, relation: Relation, reducer: str, empty: float) -> Tensor:
    side = node.attrs["side"]
    out = messages.new_full((relation.counts[side], *messages.shape[1:]), empty)
    name = {"max": "amax", "min": "amin", "centre": "mean"}.get(reducer, reducer)
    return out.scatter_reduce(0, _spread(relation.endpoints(side), messages), messages, name, include_self=False)


def _at_edges(node: Node, x: Tensor, relation: Relation) -> Tensor:
    return x.index_select(0, relation.endpoints(node.attrs["side"]))


def _edge_ids(like: Tensor) -> Tensor:
    return _spread(torch.arange(len(like), device=like.device), like)


def _reduce(bound: Bindings, node: Node, messages: Tensor, relation: Relation) -> Tensor:
    empty = (dtypes.as_int64 if node.dtype == "int64" else float)(node.attrs["empty"])
    if (reducer := node.attrs["reducer"]) not in _BY_DEFINITION:
        return _scatter(node, messages, relation, reducer, empty)

    def reduce(x: Tensor, how: str) -> Tensor:
        return _scatter(node, x, relation, how, 0)

    x = messages.to(torch.promote_types(messages.dtype, torch.float32))
    out = _BY_DEFINITION[reducer](x, reduce, lambda rows: _at_edges(node, rows, relation))
    return out.where(reduce(torch.ones_like(x), "max") > 0, empty).to(messages.dtype)


def _variance(x: Tensor, reduce: Callable[..., Tensor], spread: Callable[..., Tensor]) -> Tensor:
    return reduce((x - spread(reduce(x, "mean"))) ** 2, "mean")


def _logsumexp(x: Tensor, reduce: Callable[..., Tensor], spread: Callable[..., Tensor]) -> Tensor:
    peak = reduce(x, "max").nan_to_num(0, 0, 0)
    return reduce((x - spread(peak)).exp(), "sum").log() + peak


# The reducers that torch's scatter_reduce does not have.
_BY_DEFINITION: dict[str, Callable[..., Tensor]] = {
    "var": _variance,
    "std": lambda *args: _variance(*args).sqrt(),
    "logsumexp": _logsumexp,
}


def _winner(bound: Bindings, node: Node, messages: Tensor, relation: Relation) -> Tensor:
    best = _at_edges(node, _scatter(node, messages, relation, node.attrs["reducer"], 0), relation)
    candidates = _edge_ids(messages).where((messages == best) | messages.isnan(), len(messages))
    return _scatter(node, candidates, relation, "min", -1).int()


def _won(bound: Bindings, node: Node, winners: Tensor, relation: Relation) -> Tensor:
    at_edges = _at_edges(node, winners, relation)
    return at_edges == _edge_ids(at_edges)


def _softmax(bound: Bindings, node: Node, scores: Tensor, relation: Relation) -> Tensor:
    peak = _at_edges(node, _scatter(node, scores, relation, "max", 0), relation)
    weights = (scores - peak).exp()
    return (weights / _at_edges(node, _scatter(node, weights, relation, "sum", 0), relation)).where(
        peak != -torch.inf, 0
    )


_UNFUSED = {"reduce": _reduce, "winner": _winner, "won": _won, "softmax": _softmax}
