"""Every op but the products, as its type rule. Programs from the wire pass through the same rules."""

import functools
import math
from collections.abc import Sequence

from fanin.errors import InvalidArgument
from fanin.ir import dtypes, functions, reducers
from fanin.ir.build import other_side, pad
from fanin.ir.checks import are, are_ids, check, end_of, has_axis, is_float, is_float_or_int64, lives_on, rule, tensor
from fanin.ir.node import TYPE_RULES, Kind, Node, Shape, Type, make

EdgeType = tuple[str, str, str]


def broadcast(*shapes: Shape) -> Shape | None:
    rank = max(map(len, shapes))
    axes = [set(sizes) - {1} for sizes in zip(*(pad(shape, rank) for shape in shapes), strict=True)]
    return None if any(len(sizes) > 1 for sizes in axes) else tuple(max(sizes, default=1) for sizes in axes)


def resize(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def parts_of(domain: Node) -> tuple[Node, ...]:
    return domain.args if domain.op == "union" else (domain,)


# Leaves. A slot is an index into the bindings that travel beside the program.


@rule
def _graph(*, slot: int) -> Type:
    return Type(Kind.GRAPH)


@rule
def _rows(*, slot: int) -> Type:
    return Type(Kind.DOMAIN)


@rule
def _input(domain: Node | None = None, *, slot: int, shape: Shape, dtype: str, label: str) -> Type:
    return tensor(domain, shape, dtype)


@rule
def _constant(*, number: str, dtype: str) -> Type:
    # Held as text, because NaN is not equal to itself and -0.0 is equal to 0.0.
    return tensor(None, (), dtype)


# Domains and relations.


@rule
def _nodes(graph: Node, *, ntype: str) -> Type:
    are(Kind.GRAPH, graph)
    return Type(Kind.DOMAIN)


@rule
def _edges(graph: Node, *, etype: EdgeType) -> Type:
    are(Kind.GRAPH, graph)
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
    are(Kind.DOMAIN, *domains)
    check(len(domains) > 1 and all(each.op != "union" for each in domains), "expected two or more plain domains")
    return Type(Kind.DOMAIN)


@rule
def _bundle(*relations: Node) -> Type:
    """The edges of several relations of one graph, end to end, between the unions of their ends."""
    check(
        relations and all(r.op == "relation" and r.args == relations[0].args for r in relations),
        "expected a graph's relations",
    )
    ends = [list(dict.fromkeys(relation.end(side) for relation in relations)) for side in ("src", "dst")]
    src, dst = (make("union", *domains) if len(domains) > 1 else domains[0] for domains in ends)
    return Type(Kind.RELATION, make("union", *(relation.rows for relation in relations)), src=src, dst=dst)


@rule
def _subset(relation: Node, edge_ids: Node, *, label: str) -> Type:
    """Edge i is the relation's edge `edge_ids[i]`."""
    are(Kind.RELATION, relation)
    are_ids(edge_ids, label)
    return Type(Kind.RELATION, edge_ids.domain, src=relation.src, dst=relation.dst)


@rule
def _pairs(src_ids: Node, dst_ids: Node, src: Node, dst: Node, *, label: str) -> Type:
    """Edge i leads from row `src_ids[i]` of one domain to row `dst_ids[i]` of another."""
    _index(src_ids, src, label=label)
    lives_on(dst_ids, src_ids.domain)
    return _index(dst_ids, dst, label=label)._replace(src=src)


@rule
def _index(ids: Node, domain: Node, *, label: str) -> Type:
    """Edge i leads to row `ids[i]` of the domain."""
    are(Kind.DOMAIN, domain)
    are_ids(ids, label)
    return Type(Kind.RELATION, ids.domain, dst=domain)


@rule
def _segments(bounds: Node, members: Node, segments: Node, *, offsets: bool, label: str) -> Type:
    """Consecutive runs of `members`, by their lengths or their offsets, each lead to one segment."""
    are(Kind.DOMAIN, members, segments)
    are_ids(bounds, label)
    return Type(Kind.RELATION, members, dst=segments)


@rule
def _whole(domain: Node) -> Type:
    """Every member leads to the same row."""
    are(Kind.DOMAIN, domain)
    return Type(Kind.RELATION, domain, dst=make("one_row"))


# Between edges and their ends.


@rule
def _gather(x: Node, relation: Node, *, side: str) -> Type:
    lives_on(x, end_of(relation, side))
    return tensor(relation.domain, x.shape, x.dtype)


def _reduced(message: Node, relation: Node, side: str, dtype: str) -> Type:
    lives_on(message, relation.domain)
    is_float_or_int64(message)
    return tensor(end_of(relation, side), message.shape, dtype)


@rule
def _reduce(message: Node, relation: Node, *, side: str, reducer: str, empty: str) -> Type:
    if not reducers.BY_NAME[reducer].integer_state:
        is_float(message)
    return _reduced(message, relation, side, message.dtype)


@rule
def _winner(message: Node, relation: Node, *, side: str, reducer: str) -> Type:
    """The id of the edge that gives the max or min, or -1."""
    check(reducers.BY_NAME[reducer].winner_state, f"{reducer} has no winner")
    return _reduced(message, relation, side, "int32")


@rule
def _won(winner: Node, relation: Node, *, side: str) -> Type:
    """Whether each edge is the one that `winner` names at its end."""
    lives_on(winner, end_of(relation, side))
    check(winner.dtype == "int32", "expected int32 ids")
    return tensor(relation.domain, winner.shape, "bool")


@rule
def _softmax(score: Node, relation: Node, *, side: str) -> Type:
    is_float(score)
    return _reduced(score, relation, side, score.dtype)._replace(domain=score.domain)


@rule
def _degree(relation: Node, *, side: str) -> Type:
    return tensor(end_of(relation, side), (), "int32")


@rule
def _endpoints(relation: Node, *, side: str) -> Type:
    end_of(relation, side)
    return tensor(relation.domain, (), "int32")


@rule
def _edge_order(relation: Node, *, side: str) -> Type:
    """The edge ids in CSC order for "dst", and in CSR order for "src"."""
    return _endpoints(relation, side=side)


@rule
def _positions(domain: Node) -> Type:
    return tensor(domain, (), "int32")


@rule
def _part_of(ids: Node, domain: Node, *, numbers: tuple[int, ...]) -> Type:
    """For each member of a union, the entry of `numbers` for its part, keeping -1."""
    check(len(numbers) == len(parts_of(domain)), "expected one number for each part")
    return _within_part(ids, domain)


@rule
def _within_part(ids: Node, domain: Node) -> Type:
    """For each member of a union, its position in its part, keeping -1."""
    are(Kind.DOMAIN, domain)
    check(ids.dtype == "int32", "expected int32 ids")
    return tensor(ids.domain, ids.shape, "int32")


@rule
def _lookup(ids: Node, table: Node) -> Type:
    """`table[ids]` at every position, keeping -1."""
    check(ids.dtype == "int32" == table.dtype and table.domain and not table.shape, "expected int32 ids")
    return tensor(ids.domain, ids.shape, "int32")


# Elementwise.


def _elementwise(operands: Sequence[Node], dtype: str) -> Type:
    are(Kind.TENSOR, *operands)
    domains = {x.domain for x in operands} - {None}
    check(len(domains) <= 1, "the operands have different domains")
    check(len({len(x.shape) for x in operands if x.op != "constant"}) <= 1, "the operands differ in rank")
    shape = broadcast(*(x.shape for x in operands))
    if shape is None:
        raise InvalidArgument(f"rows of shapes {' and '.join(str(x.shape) for x in operands)} do not broadcast")
    return tensor(next(iter(domains), None), shape, dtype)


def _function(name: str, *operands: Node) -> Type:
    check(len(operands) == functions.ARITY[name], f"{name} takes {functions.ARITY[name]} operands")
    allowed = ("bool",) if name in functions.LOGIC else dtypes.FLOATS + ("int64",) * (name in functions.ON_INTEGERS)
    dtype = operands[0].dtype
    check(dtype in allowed and all(x.dtype == dtype for x in operands), f"{name} needs one of {allowed}")
    return _elementwise(operands, "bool" if name in functions.COMPARISONS else dtype)


TYPE_RULES.update({name: functools.partial(_function, name) for name in functions.ARITY})


@rule
def _where(condition: Node, a: Node, b: Node) -> Type:
    check(condition.dtype == "bool" and a.dtype == b.dtype, "where takes a bool and two operands of one dtype")
    return _elementwise((condition, a, b), a.dtype)


@rule
def _detach(x: Node) -> Type:
    """The same value, with no gradient."""
    return _elementwise((x,), x.dtype)


@rule
def _cast(x: Node, *, dtype: str) -> Type:
    return _elementwise((x,), dtype)


@rule
def _require(x: Node, holds: Node, *, label: str) -> Type:
    """The same value. The run is refused, with the label as its message, unless all of `holds` is true."""
    lives_on(holds, x.domain)
    check(holds.dtype == "bool", "expected booleans")
    return _elementwise((x,), x.dtype)


@rule
def _promote(x: Node) -> Type:
    """Integers or booleans as float64, to be kept exact. See integers.py."""
    check(x.dtype not in dtypes.FLOATS, f"expected integers or booleans, not {x.dtype}")
    return _elementwise((x,), "float64")


# Within a row. Axes count from 0 within `shape`.


@rule
def _sum(x: Node, *, axes: tuple[int, ...]) -> Type:
    """Keeps the summed axes, with size 1."""
    is_float_or_int64(x)
    check(axes and list(axes) == sorted(set(axes)), "sum takes distinct axes in rising order")
    has_axis(x, axes[-1])
    return tensor(x.domain, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), x.dtype)


@rule
def _extreme(x: Node, *, axes: tuple[int, ...], reducer: str) -> Type:
    """Like `sum`, for the max or min."""
    check(reducer in ("max", "min") and math.prod(x.shape), f"there is no {reducer} of rows of shape {x.shape}")
    return _sum(x, axes=axes)


@rule
def _expand(x: Node, domain: Node | None = None, *, shape: Shape) -> Type:
    """Broadcasts to `shape`, and a parameter to every row of a domain."""
    are(Kind.TENSOR, x)
    check(x.domain in (None, domain), "an operand has the wrong domain")
    same_rank = x.op == "constant" or len(x.shape) == len(shape)
    check(same_rank and broadcast(x.shape, shape) == shape, f"cannot expand {x.shape} to {shape}")
    return tensor(domain, shape, x.dtype)


@rule
def _reshape(x: Node, *, shape: Shape) -> Type:
    are(Kind.TENSOR, x)
    check(math.prod(shape) == math.prod(x.shape), f"cannot reshape rows of shape {x.shape} to {shape}")
    return tensor(x.domain, shape, x.dtype)


@rule
def _permute(x: Node, *, axes: tuple[int, ...]) -> Type:
    are(Kind.TENSOR, x)
    check(sorted(axes) == list(range(len(x.shape))), f"{axes} is not an order of the axes of {x.shape}")
    return tensor(x.domain, tuple(x.shape[axis] for axis in axes), x.dtype)


@rule
def _slice(x: Node, *, axis: int, start: int, stop: int, step: int) -> Type:
    has_axis(x, axis)
    check(start <= stop <= x.shape[axis] and step > 0, f"{start}:{stop}:{step} is no slice of {x.shape[axis]}")
    return tensor(x.domain, resize(x.shape, axis, len(range(start, stop, step))), x.dtype)


@rule
def _cat(first: Node, *others: Node, axis: int) -> Type:
    for x in (first, *others):
        has_axis(x, axis)
        lives_on(x, first.domain)
        check(x.dtype == first.dtype, "cat takes operands of one dtype")
        check(
            resize(x.shape, axis, 0) == resize(first.shape, axis, 0),
            f"cannot join rows of shapes {first.shape} and {x.shape}",
        )
    size = sum(x.shape[axis] for x in (first, *others))
    return tensor(first.domain, resize(first.shape, axis, size), first.dtype)


# Between domains. Row counts are compared when the program runs.


@rule
def _align(x: Node, domain: Node, *, label: str) -> Type:
    """The same rows, read as another domain's."""
    check(x.kind is Kind.TENSOR and x.domain, "expected a tensor with rows")
    return tensor(domain, x.shape, x.dtype)


@rule
def _overwrite(old: Node, new: Node, index: Node) -> Type:
    """`old`, with `new` in the rows that the index leads to. Those must be distinct."""
    check(index.op == "index" and (old.shape, old.dtype) == (new.shape, new.dtype), "expected an index and like rows")
    lives_on(old, index.dst)
    lives_on(new, index.domain)
    return tensor(old.domain, old.shape, old.dtype)


@rule
def _join_rows(first: Node, *others: Node) -> Type:
    check(all(x.kind is Kind.TENSOR and x.domain for x in (first, *others)), "expected tensors with rows")
    check(all((x.shape, x.dtype) == (first.shape, first.dtype) for x in others), "the parts differ in shape or dtype")
    return tensor(make("union", *(x.rows for x in (first, *others))), first.shape, first.dtype)


@rule
def _part_rows(x: Node, *, part: int) -> Type:
    are(Kind.TENSOR, x)
    check(x.domain and x.rows.op == "union" and part < len(x.rows.args), f"the operand has no part {part}")
    return tensor(x.rows.args[part], x.shape, x.dtype)


@rule
def _as_parameter(x: Node, *, count: int) -> Type:
    check(x.kind is Kind.TENSOR and x.domain, "expected a tensor with rows")
    return tensor(None, (count, *x.shape), x.dtype)


@rule
def _as_rows(x: Node, domain: Node, *, label: str) -> Type:
    lives_on(x, None)
    has_axis(x, 0)
    return tensor(domain, x.shape[1:], x.dtype)


# What the compiler makes, for a selection, for `softmax` and for workers. No caller can send these.

INTERNAL = frozenset(["first_rows", "softmax_peak", "softmax_scale", "softmax_weight", "merge", "find", "pick"])
INTERNAL |= {"groups", "into_groups", "of_groups"}


@rule
def _groups(relation: Node, types: Node, *, side: str) -> Type:
    """A member for each distinct pair of an edge's end and its type. How many there are is known only in a run."""
    end_of(relation, side)
    check(types.domain is relation.domain, "expected a type for each edge")
    return Type(Kind.DOMAIN)


@rule
def _into_groups(relation: Node, types: Node, *, side: str) -> Type:
    """Each edge, from its other end to its group."""
    groups = make("groups", relation, types, side=side)
    return Type(Kind.RELATION, relation.domain, src=relation.end(other_side(side)), dst=groups)


@rule
def _of_groups(into_groups: Node, *, part: int) -> Type:
    """Each group leads to its node, or with part 1, to its type."""
    check(into_groups.op == "into_groups", "expected groups")
    end = into_groups.args[part].end("dst" if part else into_groups.attrs["side"])
    return Type(Kind.RELATION, into_groups.end("dst"), dst=end)


@rule
def _first_rows(x: Node, domain: Node) -> Type:
    """As many as the domain has."""
    return tensor(domain, x.shape, x.dtype)


@rule
def _softmax_peak(score: Node, relation: Node, *, side: str) -> Type:
    return _reduced(score, relation, side, dtypes.accumulated_in(score.dtype))


TYPE_RULES["softmax_scale"] = _softmax_peak


@rule
def _softmax_weight(score: Node, peak: Node, scale: Node) -> Type:
    return _elementwise((score, peak, scale), score.dtype)


@rule
def _merge(*state: Node, merger: str, serial: int) -> Type:
    """A worker's partial state, combined with that of the others who hold the same rows. Gives the last operand's."""
    return tensor(state[-1].domain, state[-1].shape, state[-1].dtype)


@rule
def _find(ids: Node, table: Node, *, past_end: bool) -> Type:
    """The position of each id in a table of distinct ones. If it is not there, -1 or the table's length."""
    return tensor(ids.domain, ids.shape, "int32")


@rule
def _pick(x: Node, positions: Node, *, serial: int) -> Type:
    """Rows of `x`, each from the one worker where its position is not -1."""
    return tensor(positions.domain, x.shape, x.dtype)
