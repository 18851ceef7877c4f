"""A model that scores pairs of nodes, as a recommender or a link predictor does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fanin.errors import InvalidArgument, quote
from fanin.ir import Node, make
from fanin.lazy.builder import Builder
from fanin.lazy.values import Value
from fanin.protocol.commands import MAX_COUNT
from fanin.torch_hooks.dynamo import opaque


class Pairs:
    """What `fanin.pairs` gives, for `Graph.deploy`."""

    def __init__(self, sources: Value, destinations: Value, score: Callable[[Value, Value], Any] | None) -> None:
        self._values, self._score = (sources, destinations), None
        # These stand for the rows, which are bound at each run. No array of the caller's has this many.
        self._operands: tuple[Any, ...] = MAX_COUNT, np.empty(0), np.empty(0)
        if score is not None:
            rows = make("rows", slot=0)
            operands = [
                Value(
                    make("input", rows, slot=slot, shape=x.node.shape, dtype=x.node.dtype, label="a pair's row"),
                    self._operands,
                    None,
                )
                for slot, x in enumerate(self._values, 1)
            ]
            self._score = as_value(score(*operands), "pairs: the result of 'score'")

    def __repr__(self) -> str:
        return f"<fanin.pairs of {self._values[0]!r} and {self._values[1]!r}>"

    def _built(self, builder: Builder) -> tuple[tuple[Node, ...], list[int]]:
        outputs = tuple(builder.adopt(x) for x in (*self._values, self._score) if x is not None)
        return outputs, [] if self._score is None else list(map(builder.slot, self._operands))


@opaque
def pairs(sources: Any, destinations: Any, score: Callable[[Value, Value], Any] | None = None) -> Pairs:
    """A model of pairs of nodes, to deploy. `Graph.run` then scores some pairs, and `Graph.top_k` finds the best.

    Args:
        sources: A lazy Value with a row for each node of one type, such as the users.
        destinations: Likewise, for the same type or another, such as the items.
        score: A function of some rows of each, which gives a number for each pair. It is traced once, and may use
            torch's layers. By default, the dot product.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"] = np.array([[1.0, 0.0], [2.0, 1.0], [0.0, 3.0]])
        >>> version = g.deploy("alike", fanin.pairs(g.ndata["x"], g.ndata["x"]))
        >>> g.run("alike", pairs=([0, 1], [1, 2]))
        array([2., 3.])
    """
    return Pairs(as_value(sources, "pairs: 'sources'"), as_value(destinations, "pairs: 'destinations'"), score)


def as_value(given: Any, label: str) -> Value:
    value = given.as_value() if hasattr(type(given), "as_value") else given  # as a PyG model's parts give
    if not isinstance(value, Value):
        raise InvalidArgument(
            f"{label} is {quote(value)}; call the model on a stored field, as in model(g, g.ndata['x'])"
        )
    return value
