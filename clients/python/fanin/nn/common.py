"""What the layers share."""

from collections.abc import Callable
from typing import Any

import torch

from fanin import Graph, InvalidArgument, Value, ops

Activation = Callable[[Any], Any] | None


def pair(x: Any) -> tuple[Any, Any]:
    """For the sources, and for the destinations."""
    return x if isinstance(x, tuple) else (x, x)


def require_one_of(name: str, given: Any, choices: tuple[Any, ...]) -> None:
    if given not in choices:
        raise InvalidArgument(f"'{name}' is {given!r}; use one of {choices}")


def degrees(count: Callable[..., Any], like: Any) -> Any:
    """`g.in_degrees` or `g.out_degrees`, shaped to scale the rows of `like`."""
    found = count(lazy=True).astype(like.dtype) if isinstance(like, Value) else torch.as_tensor(count()).to(like)
    return found.reshape(-1, *[1] * (like.ndim - 1))


def aggregate(graph: Graph, reducer: str, x: Any, edge_weight: Any) -> Any:
    out = ops.gspmm(graph, "copy_lhs" if edge_weight is None else "mul", reducer, x, edge_weight)
    return like(x, out)


def like(features: Any, out: Any) -> Any:
    """Stored edge data makes a result lazy, but a layer answers in the kind of its features."""
    return out.torch() if isinstance(out, Value) and not isinstance(features, Value) else out


class NeedsInEdges(torch.nn.Module):
    def __init__(self, allow_zero_in_degree: bool) -> None:
        super().__init__()
        self._allow_zero_in_degree = allow_zero_in_degree

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        self._allow_zero_in_degree = set_value

    def check_in_edges(self, graph: Graph) -> None:
        if not self._allow_zero_in_degree and not graph.in_degrees().all():
            raise InvalidArgument(
                f"{type(self).__name__}: some nodes have no in-edges, so their output would ignore their "
                "features; use g.add_self_loop(), or pass allow_zero_in_degree=True"
            )
