"""Every op, as its type rule. Programs from the wire pass through the same rules."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fanin.errors import InvalidArgument
from fanin.ir import dtypes, functions
from fanin.ir.node import TYPE_RULES, Kind, Node, Shape, Type, make

EdgeType = tuple[str, str, str]
Rule = TypeVar("Rule", bound=Callable[..., Type])

MAX_RANK = 16


def rule(function: Rule) -> Rule:
    TYPE_RULES[function.__name__.lstrip("_")] = function
    return function


def broadcast(*shapes: Shape) -> Shape | None:
    rank = max(map(len, shapes))
    axes = [set(sizes) - {1} for sizes in zip(*(pad(shape, rank) for shape in shapes), strict=True)]
    return None if any(len(sizes) > 1 for sizes in axes) else tuple(max(sizes, default=1) for sizes in axes)


def pad(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def resize(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def parts_of(domain: Node) -> tuple[Node, ...]:
    return domain.args if domain.op == "union" else (domain,)


def _check(holds: Any, problem: str) -> None:
    if not holds:
        raise InvalidArgument(problem)


def _are(kind: Kind, *nodes: Node) -> None:
    _check(nodes and all(node.kind is kind for node in nodes), f"expected a {kind.value}")


def _tensor(domain: Node | None, shape: Shape, dtype: str) -> Type:
    if domain is not None:
        _are(Kind.DOMAIN, domain)
    _check(len(shape) < MAX_RANK, f"a tensor has {len(shape) + 1} axes, but the limit is {MAX_RANK}")
    return Type(Kind.TENSOR, domain, shape, dtype)


def _end(relation: Node, side: str) -> Node:
    _are(Kind.RELATION, relation)
    _check(side == "dst" or relation.src is not None, "this relation has no sources")
    return relation.end(side)


def _lives_on(x: Node, domain: Node | None) -> None:
    _are(Kind.TENSOR, x)
    _check(x.domain is domain, "an operand has the wrong domain")


def _has_axis(x: Node, axis: int) -> None:
    _are(Kind.TENSOR, x)
    _check(axis < len(x.shape), f"a row of shape {x.shape} has no axis {axis}")


def _is_float(x: Node) -> None:
    _check(x.dtype in dtypes.FLOATS, f"expected floats, not {x.dtype or x.kind.value}")


def _are_ids(ids: Node, label: str) -> None:
    _check(ids.dtype in dtypes.INTEGERS, f"{label} holds {ids.dtype}; pass integers")
    _check(ids.domain and not ids.shape, f"{label} has {len(ids.shape) + bool(ids.domain)} axes; pass one")


# Leaves. A slot is an index into the bindings that travel beside the program.


@rule
def _graph(*, slot: int) -> Type:
    return Type(Kind.GRAPH)


@rule
def _rows(*, slot: int) -> Type:
    return Type(Kind.DOMAIN)


@rule
def _input(domain: Node | None = None, *, slot: int, shape: Shape, dtype: str, label: str) -> Type:
    return _tensor(domain, shape, dtype)


@rule
def _constant(*, number: str, dtype: str) -> Type:
    # Held as text, because NaN is not equal to itself and -0.0 is equal to 0.0.
    return _tensor(None, (), dtype)


# Domains and relations.


@rule
def _nodes(graph: Node, *, ntype: str) -> Type:
    _are(Kind.GRAPH, graph)
    return Type(Kind.DOMAIN)


@rule
def _edges(graph: Node, *, etype: EdgeType) -> Type:
    _are(Kind.GRAPH, graph)
    return Type(Kind.DOMAIN)


@rule
def _one_row() -> Type:
    return Type(Kind.DOMAIN)


@rule
def _relation(graph: Node, *, etype: EdgeType) -> Type:
    src, dst = make("nodes", graph, ntype=etype[0]), make("nodes", graph, ntype=etype[2])
    return Type(Kind.RELATION, make("edges", graph, etype=etype), src=src, dst=dst)


@rule
def _union(*domains: Node) -> Type:
    """Their members, end to end."""
    _are(Kind.DOMAIN, *domains)
    _check(len(domains) > 1 and all(each.op != "union" for each in domains), "expected two or more plain domains")
    return Type(Kind.DOMAIN)


@rule
def _bundle(*relations: Node) -> Type:
    """The edges of several relations of one graph, end to end, between the unions of their ends."""
    _check(
        relations and all(r.op == "relation" and r.args == relations[0].args for r in relations),
        "expected a graph's relations",
    )
    ends = [list(dict.fromkeys(relation.end(side) for relation in relations)) for side in ("src", "dst")]
    src, dst = (make("union", *domains) if len(domains) > 1 else domains[0] for domains in ends)
    return Type(Kind.RELATION, make("union", *(relation.rows for relation in relations)), src=src, dst=dst)


@rule
def _subset(relation: Node, edge_ids: Node, *, label: str) -> Type:
    """Edge i is the relation's edge `edge_ids[i]`."""
    _are(Kind.RELATION, relation)
    _are_ids(edge_ids, label)
    return Type(Kind.RELATION, edge_ids.domain, src=relation.src, dst=relation.dst)


@rule
def _pairs(src_ids: Node, dst_ids: Node, src: Node, dst: Node, *, label: str) -> Type:
    """Edge i leads from row `src_ids[i]` of one domain to row `dst_ids[i]` of another."""
    _index(src_ids, src, label=label)
    _lives_on(dst_ids, src_ids.domain)
    return _index(dst_ids, dst, label=label)._replace(src=src)


@rule
def _index(ids: Node, domain: Node, *, label: str) -> Type:
    """Edge i leads to row `ids[i]` of the domain."""
    _are(Kind.DOMAIN, domain)
    _are_ids(ids, label)
    return Type(Kind.RELATION, ids.domain, dst=domain)


@rule
def _segments(bounds: Node, members: Node, segments: Node, *, offsets: bool, label: str) -> Type:
    """Consecutive runs of `members`, by their lengths or their offsets, each lead to one segment."""
    _are(Kind.DOMAIN, members, segments)
    _are_ids(bounds, label)
    return Type(Kind.RELATION, members, dst=segments)


@rule
def _whole(domain: Node) -> Type:
    """Every member leads to the same row."""
    _are(Kind.DOMAIN, domain)
    return Type(Kind.RELATION, domain, dst=make("one_row"))


# Between edges and their ends.


@rule
def _gather(x: Node, relation: Node, *, side: str) -> Type:
    _lives_on(x, _end(relation, side))
    return _tensor(relation.domain, x.shape, x.dtype)


def _reduced(message: Node, relation: Node, side: str, dtype: str) -> Type:
    _lives_on(message, relation.domain)
    _is_float(message)
    return _tensor(_end(relation, side), message.shape, dtype)


@rule
def _reduce(message: Node, relation: Node, *, side: str, reducer: str, empty: str) -> Type:
    return _reduced(message, relation, side, message.dtype)


@rule
def _winner(message: Node, relation: Node, *, side: str, reducer: str) -> Type:
    """The id of the edge that gives the max or min, or -1."""
    _check(reducer in ("max", "min"), f"{reducer} has no winner")
    return _reduced(message, relation, side, "int32")


@rule
def _won(winner: Node, relation: Node, *, side: str) -> Type:
    """Whether each edge is the one that `winner` names at its end."""
    _lives_on(winner, _end(relation, side))
    _check(winner.dtype == "int32", "expected int32 ids")
    return _tensor(relation.domain, winner.shape, "bool")


@rule
def _softmax(score: Node, relation: Node, *, side: str) -> Type:
    return _reduced(score, relation, side, score.dtype)._replace(domain=score.domain)


@rule
def _degree(relation: Node, *, side: str) -> Type:
    return _tensor(_end(relation, side), (), "int32")


@rule
def _endpoints(relation: Node, *, side: str) -> Type:
    _end(relation, side)
    return _tensor(relation.domain, (), "int32")


@rule
def _edge_order(relation: Node, *, side: str) -> Type:
    """The edge ids in CSC order for "dst", and in CSR order for "src"."""
    return _endpoints(relation, side=side)


@rule
def _positions(domain: Node) -> Type:
    return _tensor(domain, (), "int32")


@rule
def _part_of(ids: Node, domain: Node, *, numbers: tuple[int, ...]) -> Type:
    """For each member of a union, the entry of `numbers` for its part, keeping -1."""
    _check(len(numbers) == len(parts_of(domain)), "expected one number for each part")
    return _within_part(ids, domain)


@rule
def _within_part(ids: Node, domain: Node) -> Type:
    """For each member of a union, its position in its part, keeping -1."""
    _are(Kind.DOMAIN, domain)
    _check(ids.dtype == "int32", "expected int32 ids")
    return _tensor(ids.domain, ids.shape, "int32")


@rule
def _lookup(ids: Node, table: Node) -> Type:
    """`table[ids]` at every position, keeping -1."""
    _check(ids.dtype == "int32" == table.dtype and table.domain and not table.shape, "expected int32 ids")
    return _tensor(ids.domain, ids.shape, "int32")


# Elementwise.


def _elementwise(operands: Sequence[Node], dtype: str) -> Type:
    _are(Kind.TENSOR, *operands)
    domains = {x.domain for x in operands} - {None}
    _check(len(domains) <= 1, "the operands have different domains")
    _check(len({len(x.shape) for x in operands if x.op != "constant"}) <= 1, "the operands differ in rank")
    shape = broadcast(*(x.shape for x in operands))
    if shape is None:
        raise InvalidArgument(f"rows of shapes {' and '.join(str(x.shape) for x in operands)} do not broadcast")
    return _tensor(next(iter(domains), None), shape, dtype)


def _function(name: str, *operands: Node) -> Type:
    _check(len(operands) == functions.ARITY[name], f"{name} takes {functions.ARITY[name]} operands")
    allowed = ("bool",) if name in functions.LOGIC else dtypes.FLOATS
    dtype = operands[0].dtype
    _check(dtype in allowed and all(x.dtype == dtype for x in operands), f"{name} needs one of {allowed}")
    return _elementwise(operands, "bool" if name in functions.COMPARISONS else dtype)


TYPE_RULES.update({name: functools.partial(_function, name) for name in functions.ARITY})


@rule
def _where(condition: Node, a: Node, b: Node) -> Type:
    _check(condition.dtype == "bool" and a.dtype == b.dtype, "where takes a bool and two operands of one dtype")
    return _elementwise((condition, a, b), a.dtype)


@rule
def _detach(x: Node) -> Type:
    """The same value, with no gradient."""
    return _elementwise((x,), x.dtype)


@rule
def _cast(x: Node, *, dtype: str) -> Type:
    return _elementwise((x,), dtype)


# Within a row. Axes count from 0 within `shape`.


@rule
def _sum(x: Node, *, axes: tuple[int, ...]) -> Type:
    """Keeps the summed axes, with size 1."""
    _is_float(x)
    _check(axes and list(axes) == sorted(set(axes)), "sum takes distinct axes in rising order")
    _has_axis(x, axes[-1])
    return _tensor(x.domain, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), x.dtype)


@rule
def _extreme(x: Node, *, axes: tuple[int, ...], reducer: str) -> Type:
    """Like `sum`, for the max or min."""
    _check(reducer in ("max", "min") and math.prod(x.shape), f"there is no {reducer} of rows of shape {x.shape}")
    return _sum(x, axes=axes)


@rule
def _expand(x: Node, domain: Node | None = None, *, shape: Shape) -> Type:
    """Broadcasts to `shape`, and a parameter to every row of a domain."""
    _are(Kind.TENSOR, x)
    _check(x.domain in (None, domain), "an operand has the wrong domain")
    same_rank = x.op == "constant" or len(x.shape) == len(shape)
    _check(same_rank and broadcast(x.shape, shape) == shape, f"cannot expand {x.shape} to {shape}")
    return _tensor(domain, shape, x.dtype)


@rule
def _reshape(x: Node, *, shape: Shape) -> Type:
    _are(Kind.TENSOR, x)
    _check(math.prod(shape) == math.prod(x.shape), f"cannot reshape rows of shape {x.shape} to {shape}")
    return _tensor(x.domain, shape, x.dtype)


@rule
def _permute(x: Node, *, axes: tuple[int, ...]) -> Type:
    _are(Kind.TENSOR, x)
    _check(sorted(axes) == list(range(len(x.shape))), f"{axes} is not an order of the axes of {x.shape}")
    return _tensor(x.domain, tuple(x.shape[axis] for axis in axes), x.dtype)


@rule
def _slice(x: Node, *, axis: int, start: int, stop: int, step: int) -> Type:
    _has_axis(x, axis)
    _check(start <= stop <= x.shape[axis] and step > 0, f"{start}:{stop}:{step} is no slice of {x.shape[axis]}")
    return _tensor(x.domain, resize(x.shape, axis, len(range(start, stop, step))), x.dtype)


@rule
def _cat(first: Node, *others: Node, axis: int) -> Type:
    for x in (first, *others):
        _has_axis(x, axis)
        _lives_on(x, first.domain)
        _check(x.dtype == first.dtype, "cat takes operands of one dtype")
        _check(
            resize(x.shape, axis, 0) == resize(first.shape, axis, 0),
            f"cannot join rows of shapes {first.shape} and {x.shape}",
        )
    size = sum(x.shape[axis] for x in (first, *others))
    return _tensor(first.domain, resize(first.shape, axis, size), first.dtype)


# Products.


def _are_alike(*operands: Node, rank: int) -> None:
    _is_float(operands[0])
    _check(all(x.dtype == operands[0].dtype for x in operands), "the operands must have one dtype")
    _check(len(operands[0].shape) == rank, f"expected rows of {rank} axes, not {operands[0].shape}")


@rule
def _outer(x: Node, y: Node) -> Type:
    """`x.T @ y`, with every axis but the last taken as rows."""
    _are_alike(x, y, rank=max(1, len(y.shape)))
    _lives_on(y, x.domain)
    _check(y.shape and x.shape[:-1] == y.shape[:-1], f"rows of shapes {x.shape} and {y.shape} have no outer product")
    return _tensor(None, (x.shape[-1], y.shape[-1]), x.dtype)


@rule
def _typed_matmul(x: Node, weights: Node, types: Node) -> Type:
    """Each row times the matrix that its edge of `types` leads to."""
    _are_alike(x, weights, rank=1)
    _lives_on(weights, _end(types, "dst"))
    _lives_on(x, types.domain)
    _check(len(weights.shape) == 2 and x.shape == weights.shape[:1], f"cannot multiply {x.shape} by {weights.shape}")
    return _tensor(x.domain, weights.shape[1:], x.dtype)


@rule
def _typed_outer(x: Node, y: Node, types: Node) -> Type:
    """`outer`, over the rows of each type."""
    _are_alike(x, y, rank=1)
    _lives_on(x, types.domain)
    return _tensor(_end(types, "dst"), _outer(x, y).shape, x.dtype)


@rule
def _sample(values: Node, matrix: Node, at: Node) -> Type:
    """A sparse matrix's values at another's entries."""
    _are_alike(values, rank=0)
    _end(matrix, "src"), _end(at, "src")
    _lives_on(values, matrix.domain)
    return _tensor(at.domain, (), values.dtype)


@rule
def _sampled_product(a_values: Node, b_values: Node, a: Node, b: Node, at: Node, *, sides: tuple[str, ...]) -> Type:
    """`a @ b.T` at the entries of `at`. `sides` says which end of each of the three is its rows."""
    _are_alike(a_values, b_values, rank=0)
    _sample(b_values, b, at)
    return _sample(a_values, a, at)


@rule
def _matmul(x: Node, weight: Node) -> Type:
    """The last axis of `x` times a parameter matrix."""
    _is_float(x)
    _lives_on(weight, None)
    _check(x.dtype == weight.dtype, "matmul takes operands of one dtype")
    _check(
        len(weight.shape) == 2 and x.shape[-1:] == weight.shape[:1],
        f"cannot multiply rows of shape {x.shape} by a matrix of shape {weight.shape}",
    )
    return _tensor(x.domain, (*x.shape[:-1], weight.shape[1]), x.dtype)


# Between domains. Row counts are compared when the program runs.


@rule
def _align(x: Node, domain: Node, *, label: str) -> Type:
    """The same rows, read as another domain's."""
    _check(x.kind is Kind.TENSOR and x.domain, "expected a tensor with rows")
    return _tensor(domain, x.shape, x.dtype)


@rule
def _overwrite(old: Node, new: Node, index: Node) -> Type:
    """`old`, with `new` in the rows that the index leads to. Those must be distinct."""
    _check(index.op == "index" and (old.shape, old.dtype) == (new.shape, new.dtype), "expected an index and like rows")
    _lives_on(old, index.dst)
    _lives_on(new, index.domain)
    return _tensor(old.domain, old.shape, old.dtype)


@rule
def _join_rows(first: Node, *others: Node) -> Type:
    _check(all(x.kind is Kind.TENSOR and x.domain for x in (first, *others)), "expected tensors with rows")
    _check(all((x.shape, x.dtype) == (first.shape, first.dtype) for x in others), "the parts differ in shape or dtype")
    return _tensor(make("union", *(x.rows for x in (first, *others))), first.shape, first.dtype)


@rule
def _part_rows(x: Node, *, part: int) -> Type:
    _are(Kind.TENSOR, x)
    _check(x.domain and x.rows.op == "union" and part < len(x.rows.args), f"the operand has no part {part}")
    return _tensor(x.rows.args[part], x.shape, x.dtype)


@rule
def _as_parameter(x: Node, *, count: int) -> Type:
    _check(x.kind is Kind.TENSOR and x.domain, "expected a tensor with rows")
    return _tensor(None, (count, *x.shape), x.dtype)


@rule
def _as_rows(x: Node, domain: Node, *, label: str) -> Type:
    _lives_on(x, None)
    _has_axis(x, 0)
    return _tensor(domain, x.shape[1:], x.dtype)


# What the compiler splits `softmax` into. These never travel.

INTERNAL = frozenset(["softmax_peak", "softmax_scale", "softmax_weight"])


@rule
def _softmax_peak(score: Node, relation: Node, *, side: str) -> Type:
    return _reduced(score, relation, side, dtypes.accumulated_in(score.dtype))


TYPE_RULES["softmax_scale"] = _softmax_peak


@rule
def _softmax_weight(score: Node, peak: Node, scale: Node) -> Type:
    return _elementwise((score, peak, scale), score.dtype)
