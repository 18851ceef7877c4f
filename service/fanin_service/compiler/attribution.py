"""A program for how one number of a node's row depends on each edge and node of its receptive field.

Every edge gets a weight of 1 on all that it passes into a reduction, and its score is the gradient by that weight. A
node's score is the gradient by its rows of the inputs, times those rows.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fanin.errors import InvalidArgument
from fanin.ir import Node, build, dtypes, gradients, make, postorder, rewrite
from fanin.ir.rules import parts_of
from fanin_service.compiler.selection import LABEL, Space
from fanin_service.compiler.timed import TimedSelection


class Scores(NamedTuple):
    domain: Node  # the graph's nodes or edges that they are of
    space: Space | None  # which of those, or None for all
    value: Node


class _Differentiable(TimedSelection):
    def _first_rows(self, x: Node, domain: Node) -> Node:
        return build.take(x, make("positions", domain), LABEL)


class Attribution:
    """After the program's own `slots` come the count 1, the node, the seed, and the weights of each of `weighted`."""

    def __init__(self, value: Node, slots: int, fields: Collection[int], time_dtype: str | None) -> None:
        self._slots, self._time_dtype, self.weighted = slots, time_dtype, dict[Node, Node]()
        self._dtype = dtypes.accumulated_in(value.dtype)
        inputs = [node for node in postorder([value]) if node.op == "input" and node.attrs["slot"] in fields]
        self._normalisers = _normalisers(value)
        (weighted,), one = rewrite([value], self._with_weights), make("rows", slot=slots)
        node = make("input", one, slot=slots + 1, shape=(), dtype="int32", label="'node'")
        program = [build.take(weighted, node, "'node'")]
        self.selection = _Differentiable(program, slots + 3 + len(self.weighted), bool(time_dtype), False, ())
        if not self.selection.outputs:
            raise InvalidArgument(f"this run cannot be attributed: {self.selection.obstacle}")
        (out,), sources = self.selection.outputs, {*self.weighted.values()}
        sources |= {x for x in inputs if x.dtype in dtypes.FLOATS and x.domain and x.rows.op == "nodes"}
        reached = {x.attrs["slot"]: x for x in postorder([out]) if x.op == "input"}
        leaves: dict[Node, tuple[Node, Space | None]] = {x: (x, None) for x in sources & {*postorder([out])}}
        for need, slot in self.selection.needs.items():
            if need.kind == "rows" and need.node in sources and slot in reached:
                leaves[reached[slot]] = need.node, need.space
        seed = make("input", one, slot=slots + 2, shape=out.shape, dtype=out.dtype, label="a gradient")
        self.scores = [
            Scores(leaves[leaf][0].rows, leaves[leaf][1], self._score(leaf, gradient))
            for leaf, gradient in gradients.gradients([(out, seed)], leaves).items()
        ]

    def _score(self, leaf: Node, gradient: Node) -> Node:
        product = build.apply("mul", *(build.cast(x, self._dtype) for x in (leaf, gradient)))
        return build.reshape(build.sum_axes(product, range(len(product.shape))), ())

    def _with_weights(self, node: Node, args: list[Node]) -> Node:
        if node.op == "query_time":
            if self._time_dtype is None:
                raise InvalidArgument("the program reads fanin.query_time(), so it needs 'as_of'")
            return build.as_float(make("query_time", dtype=self._time_dtype))
        if (
            node.op != "reduce"
            or node in self._normalisers
            or _only_counts(node)
            or node.args[0].dtype not in dtypes.FLOATS
        ):
            return node.with_args(args)
        if any(part.op != "edges" for part in parts_of(args[0].rows)):
            return node.with_args(args)
        weights = build.join_rows([self._weights(part) for part in parts_of(args[0].rows)])
        return node.with_args([build.apply("mul", args[0], build.cast(weights, args[0].dtype)), *args[1:]])

    def _weights(self, edges: Node) -> Node:
        slot = self._slots + 3 + len(self.weighted)
        return self.weighted.setdefault(
            edges, make("input", edges, slot=slot, shape=(), dtype=self._dtype, label=LABEL)
        )


def _only_counts(reduction: Node) -> bool:
    """As a degree does that leaves out loops. It reads no field and no other node's result."""
    return not any(node.op in ("input", "reduce", "degree") for node in postorder(reduction.args[:1]))


def _normalisers(value: Node) -> set[Node]:
    """Sums of the weights in another reduction, which are only divided by: a softmax's scale, or a weighted degree."""

    def undivided(node: Node) -> Sequence[Node]:
        is_inverse = node.op == "pow" and node.args[1].op == "constant" and float(node.args[1].attrs["number"]) < 0
        if is_inverse or node.op in ("rsqrt", "detach") or node.dtype == "bool":
            return ()
        return node.args[:1] if node.op == "div" else node.args

    passed_on = [node for node in postorder([value], undivided) if node.op == "reduce"]
    messages = set(postorder([node.args[0] for node in passed_on], lambda x: x.args if x.op != "reduce" else ()))
    sums = (node for node in postorder([value]) if node.op == "reduce" and node.attrs["reducer"] == "sum")
    return {node for node in sums if node not in passed_on and _weight_in(node.args[0]) in messages}


def _weight_in(message: Node) -> Node:
    """Less any mask, such as one that leaves out loops."""
    while message.op in ("where", "cast", "reshape"):
        values = [x for x in message.args[message.op == "where" :] if x.op != "constant"]
        if len(values) != 1:
            break
        (message,) = values
    return message
