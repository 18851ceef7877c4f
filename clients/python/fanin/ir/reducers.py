"""The reducers, in one table. The type rules, the kernels, the workers and the gradients all read it.

To add one, write its state in csrc/common/reducers.h and give it a row in `REDUCERS`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from fanin.ir import build, dtypes
from fanin.ir.build import apply, where
from fanin.ir.node import Node, make


class State(NamedTuple):
    """A struct of csrc/common/reducers.h. In its name, `{}` stands for the type of a message."""

    struct: str
    words: int = 1  # the numbers that it keeps for each column


class Shards(Protocol):
    """One reduction over edges that several workers hold."""

    def own(self, reducer: str, empty: float = 0) -> Node:
        """A reduction of this worker's messages."""

    def own_count(self) -> Node:
        """How many messages this worker has for each row."""

    def count(self) -> Node:
        """How many all the workers have, or 1 for a row with none."""

    def fold(self, function: str, x: Node) -> Node:
        """Every worker's `x`, combined by one of torch's functions of two tensors. It overwrites `x`."""


class Groups(NamedTuple):
    """The messages of a reduction, and the rows that they go to."""

    message: Node
    relation: Node
    side: str

    def reduce(self, x: Node, reducer: str) -> Node:
        return build.reduce(x, self.relation, reducer, self.side)

    def spread(self, x: Node) -> Node:
        return build.gather(x, self.relation, self.side)

    def per_edge(self, x: Node) -> Node:
        """Each row's value, shared equally among its edges."""
        degree = build.reshape(make("degree", self.relation, side=self.side), (1,) * len(x.shape))
        return self.spread(apply("div", x, apply("maximum", build.cast(degree, dtypes.accumulated_in(x.dtype)), 1)))

    def widened(self) -> Node:
        return build.cast(self.message, dtypes.accumulated_in(self.message.dtype))


@dataclass(frozen=True)
class Reducer:
    """How a row's messages become one value, in one pass that may be cut anywhere."""

    meaning: str  # for help()
    state: State
    finish: str  # the result in C++, from the state, which is `{0}`, and `degree`
    merge: Callable[[Shards], Node]  # the result, when workers hold the edges
    gradient: Callable[[Groups, Node], Node]  # of the messages, given the result's
    integer_state: State | None = None  # if it also takes int64
    winner_state: State | None = None  # if the result is one edge's message
    is_linear: bool = False  # then it commutes with a product, and can run online under a softmax


def _folded(reducer: str, function: str, identity: float) -> Callable[[Shards], Node]:
    return lambda shards: shards.fold(function, shards.own(reducer, identity))


def _merge_means(shards: Shards) -> Node:
    return apply("div", shards.fold("add", shards.own("sum")), shards.count())


def _merge_variances(shards: Shards) -> Node:
    """The mean of the workers' variances, plus the variance of their means."""
    share = apply("div", shards.own_count(), shards.count())

    def average(x: Node) -> Node:
        return shards.fold("add", where(apply("gt", share, 0), apply("mul", share, x), 0))

    # Distances are taken from one of the means, so that equal messages give exactly 0.
    offset = apply("sub", shards.own("centre"), shards.fold("maximum", shards.own("centre", -math.inf)))
    gap = apply("sub", offset, average(offset))
    return average(apply("add", shards.own("var"), apply("mul", gap, gap)))


def _to_winner(reducer: str) -> Callable[[Groups, Node], Node]:
    def gradient(groups: Groups, grad: Node) -> Node:
        winner = build.winner(groups.message, groups.relation, reducer, groups.side)
        return where(make("won", winner, groups.relation, side=groups.side), groups.spread(grad), 0)

    return gradient


def _of_half_variance(groups: Groups, grad: Node) -> Node:
    x = groups.widened()
    return apply("mul", apply("sub", x, groups.spread(groups.reduce(x, "mean"))), groups.per_edge(grad))


def _of_std(groups: Groups, grad: Node) -> Node:
    """As in torch, it is 0 where the messages are all equal."""
    std = groups.reduce(groups.widened(), "std")
    is_flat = apply("eq", std, 0)
    return _of_half_variance(groups, where(is_flat, 0, apply("div", grad, where(is_flat, 1, std))))


def _of_logsumexp(groups: Groups, grad: Node) -> Node:
    return apply("mul", build.softmax(groups.widened(), groups.relation, groups.side), groups.spread(grad))


def _of_product(groups: Groups, grad: Node) -> Node:
    """The product of the other messages. Zeros are kept apart, since they cannot be divided out."""
    x = groups.widened()
    is_zero = apply("eq", x, 0)

    def others(term: Node) -> Node:
        return apply("sub", groups.spread(groups.reduce(term, "sum")), term)

    factor, zeros = where(is_zero, 1, x), others(build.cast(is_zero, x.dtype))
    # Where one other message is 0, it stands here itself, which keeps the second derivative right.
    vanishing = where(apply("eq", zeros, 0), 1, where(apply("eq", zeros, 1), others(where(is_zero, x, 0)), 0))
    rest = apply("div", groups.spread(apply("mul", groups.reduce(factor, "prod"), grad)), factor)
    return apply("mul", rest, vanishing)


def _extreme(name: str, meaning: str, worst: float) -> Reducer:
    arguments = f"<{str(worst < 0).lower()}, {{}}>"
    state = State(f"Extreme{arguments}")
    merge = _folded(name, f"{name}imum", worst)
    return Reducer(meaning, state, "{0}.best", merge, _to_winner(name), state, State(f"Winner{arguments}", 2))


REDUCERS = {
    "sum": Reducer(
        meaning="the sum",
        state=State("Sum"),
        finish="{0}.total",
        merge=_folded("sum", "add", 0),
        gradient=Groups.spread,
        integer_state=State("IntegerSum"),
        is_linear=True,
    ),
    "mean": Reducer(
        meaning="the mean",
        state=State("Sum"),
        finish="{0}.total / Real(degree)",
        merge=_merge_means,
        gradient=Groups.per_edge,
        is_linear=True,
    ),
    "max": _extreme("max", "the maximum", -math.inf),
    "min": _extreme("min", "the minimum", math.inf),
    "var": Reducer(
        meaning="the population variance",
        state=State("Moments", 3),
        finish="{0}.variance()",
        merge=_merge_variances,
        gradient=lambda groups, grad: _of_half_variance(groups, apply("mul", grad, 2)),
    ),
    "std": Reducer(
        meaning="the population standard deviation",
        state=State("Moments", 3),
        finish="op::sqrt({0}.variance())",
        merge=lambda shards: apply("sqrt", _merge_variances(shards)),
        gradient=_of_std,
    ),
    "logsumexp": Reducer(
        meaning="the logarithm of the sum of the exponentials",
        state=State("LogSumExp", 2),
        finish="{0}.peak + op::log({0}.mass)",
        merge=_folded("logsumexp", "logaddexp", -math.inf),
        gradient=_of_logsumexp,
    ),
    "prod": Reducer(
        meaning="the product",
        state=State("Product"),
        finish="{0}.total",
        merge=_folded("prod", "mul", 1),
        gradient=_of_product,
    ),
}
# With one that only a merge asks for: the mean that `var` is taken about, which rounds less than a long sum.
BY_NAME = REDUCERS | {
    "centre": replace(REDUCERS["mean"], state=State("Moments", 3), finish="{0}.mean", is_linear=False)
}
