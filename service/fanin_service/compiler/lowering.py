"""Turns a program's nodes into the terms of one stage.

A kernel computes in float32 or float64, and rounds each step to its own dtype, so a value is the same whether it
is fused, stored or computed again. The exception is what a sum or a reduction takes in, which is not rounded first.
"""

import dataclasses
from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np

from fanin.ir import Kind, Node, build, dtypes, functions, postorder, reducers
from fanin_service.compiler import online, terms
from fanin_service.compiler.terms import Form, Level, Role, Term

REDUCTIONS = frozenset(["reduce", "winner", "softmax_peak", "softmax_scale"])
_INLINED = functions.ELEMENTWISE | {"sum", "expand"}
# Their results need no rounding.
_EXACT = {"where", "maximum", "minimum", "neg", "abs", "relu", "sign", "floor"} | {
    *functions.COMPARISONS,
    *functions.LOGIC,
}

Use = tuple[Node, Role]


def can_inline(node: Node) -> bool:
    """Whether a stage can compute the node wherever it is used. Of the integers, kernels compute only in int64."""
    if node.op not in _INLINED or node.domain is None:
        return False
    if node.dtype == "int64":
        return node.op != "sum" and (node.op != "cast" or node.args[0].dtype not in dtypes.FLOATS)
    return node.dtype not in dtypes.INTEGERS


def computes_integers(node: Node) -> bool:
    """Whether a stage that has this node holds an int64, and not only converts one that it loads."""
    return node.op != "gather" and "int64" in (node.dtype, node.op != "cast" and node.args[0].dtype)


def tensor_args(node: Node) -> list[Node]:
    return [arg for arg in node.args if arg.kind is Kind.TENSOR]


@dataclass(frozen=True)
class Body:
    """What one stage computes. It walks the edges of `relation` row by row, or without one, rows alone."""

    rows: Node  # the domain that it is parallel over
    double: bool
    relation: Node | None = None
    side: str = ""
    roots: Mapping[Use, Term] = dataclasses.field(default_factory=dict)  # what it can write
    lowered: Mapping[Use, Term] = dataclasses.field(default_factory=dict)

    def with_root(self, root: Use, placed: Container[Node], winners: Container[Node]) -> "Body | None":
        """The body with one more result, or None if that would take a further pass of reductions.

        Args:
            placed: Nodes that some step computes already. They are loaded rather than computed again.
            winners: The program's `winner` nodes. A max or min shares the state of its winner.
        """
        lowered = dict(self.lowered)

        def operands(use: Use) -> list[Use]:
            node, role = use
            if use in lowered or (node in placed and use != root) or node.domain is None:
                return []
            if use == root and node.op in REDUCTIONS:
                return [(node.args[0], Role.EDGE)]
            if self._is_own_gather(use) and node.attrs["side"] == self.side:
                return [(node.args[0], Role.ROW)]
            return [(arg, role) for arg in tensor_args(node)] if can_inline(node) else []

        for use in postorder([root], operands):
            node, args = use[0], tuple(lowered[operand] for operand in operands(use))
            if use == root and node.op in REDUCTIONS:
                result = _reduction(node, args[0], winners)
                if result is None:
                    return None
                if result.c_type != terms.INDEX:  # ids are only ever read back from memory
                    result = lowered[use] = self._rounded(result, node.dtype)
            else:
                result = lowered[use] = lowered.get(use) or self._lower(use, args, node in placed)
        assert result is not None
        return dataclasses.replace(self, roots={**self.roots, root: result}, lowered=lowered)

    def _is_own_gather(self, use: Use) -> bool:
        return use[0].op == "gather" and use[0].args[1] is self.relation and use[1] is Role.EDGE

    def _lower(self, use: Use, args: tuple[Term, ...], placed: bool) -> Term:
        node, role = use
        if node.op == "constant":
            return _constant(node.attrs["number"], node.dtype)
        if node.domain is None:
            return terms.load(node, Role.SHARED)
        if self._is_own_gather(use) and not placed:
            return args[0] if args else terms.load(node.args[0], Role.NEIGHBOUR)
        if node.op == "won" and node.args[1] is self.relation and role is Role.EDGE and not placed:
            ids = terms.load(node.args[0], Role.ROW if node.attrs["side"] == self.side else Role.NEIGHBOUR, terms.INDEX)
            return terms.call("op::is_edge({0}, edge.id)", node.shape, ids, at_least=Level.EDGE)
        if not args:
            return terms.load(node, role)
        if node.op == "sum":
            axes = tuple(axis - len(node.shape) for axis in node.attrs["axes"])
            return self._rounded(terms.column_sum(terms.unrounded(args[0]), node.shape, axes), node.dtype)
        c_type = terms.c_type_of(node)
        if node.op == "cast":
            args = (terms.converted(args[0], c_type),)
        if node.op == "cast" and node.dtype == "bool":
            return terms.call(terms.function_code("ne", 2), node.shape, args[0], terms.ZERO)
        if node.op == "cast":
            exact = node.dtype == "float32" and node.args[0].dtype in dtypes.HALVES
            return terms.sealed(args[0] if exact else self._rounded(args[0], node.dtype))
        if node.op == "expand":
            return (
                args[0] if args[0].shape == node.shape else terms.call(terms.IDENTITY, node.shape, *args, c_type=c_type)
            )
        code = terms.function_code(node.op, len(args))
        if node.op not in _EXACT:
            return self._rounded(terms.call(code, node.shape, *args, c_type=c_type), node.dtype)
        # As in torch, arithmetic takes a number in float32, but a comparison or a choice takes it as a half.
        rounded = (self._rounded(x, node.args[-1].dtype) if x.form is Form.CONSTANT else x for x in args)
        return terms.call(code, node.shape, *rounded, c_type=c_type)

    def _rounded(self, x: Term, dtype: str) -> Term:
        narrower = dtype in dtypes.HALVES or (self.double and dtype == "float32")
        return terms.rounded(x, dtype) if narrower and x not in (terms.ZERO, terms.ONE) else x


def _constant(number: str, dtype: str) -> Term:
    if dtype == "int64":
        return terms.integer(dtypes.as_int64(number))
    with np.errstate(over="ignore"):
        return terms.constant(number if dtype == "float64" else repr(float(np.float32(number))))


def _reduction(node: Node, message: Term, winners: Container[Node]) -> Term | None:
    if "reducer" not in node.attrs:
        return _softmax_total(node, message)
    name, shape, c_type = node.attrs["reducer"], node.shape, message.c_type
    reducer, message = reducers.BY_NAME[name], terms.unrounded(message)
    if reducer.is_linear and c_type == terms.VALUE:
        result = online.total(message, shape, reducer.finish)
        if result is None or (name == "sum" and node.attrs["empty"] == terms.ZERO.code):
            return result
    elif message.level >= Level.AFTER:
        return None
    else:
        kind = reducer.integer_state if c_type == terms.INTEGER else reducer.state
        if reducer.winner_state and build.winner(node.args[0], node.args[1], name, node.attrs["side"]) in winners:
            kind = reducer.winner_state
        assert kind is not None
        state = terms.state(kind.struct.format(c_type), shape, message, words=kind.words)
        if node.op == "winner":
            return terms.call("degree ? {0}.edge : splat_index(-1)", shape, state, c_type=terms.INDEX)
        result = terms.call(reducer.finish, shape, state, c_type=c_type)
    return terms.call("degree ? {0} : {1}", shape, result, _constant(node.attrs["empty"], node.dtype), c_type=c_type)


def _softmax_total(node: Node, score: Term) -> Term | None:
    """The score stays rounded, since it must be the one that the weights are taken from."""
    if score.level >= Level.AFTER:
        return None
    state = terms.state(terms.SOFTMAX, node.shape, score, words=2)
    if node.op == "softmax_scale":
        return terms.call(online.SCALE, node.shape, state)
    # A peak must stay finite when it is stored in a narrower type than the kernel's.
    lowest = terms.constant(repr(float(np.finfo(node.dtype).min)))
    return terms.call("op::maximum({0}.peak, {1})", node.shape, state, lowest)
