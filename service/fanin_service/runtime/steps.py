"""The steps that are not fused: building relations, views, and what torch does well already. See also products.py.

Each takes the run's bindings, its node, and the values of the node's tensor and relation arguments.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from fanin import arrays
from fanin.errors import InvalidArgument
from fanin.ir import Node, dtypes, functions
from fanin.ir.build import SIDES
from fanin_kernels.targets.target import Target
from fanin_service.compiler.selection import is_stack
from fanin_service.runtime import relations
from fanin_service.runtime.bindings import Bindings, members_of
from fanin_service.store.model import ids
from fanin_service.store.model.gather import WORDS, select_rows
from fanin_service.store.model.relation import Relation

Function = TypeVar("Function", bound=Callable[..., Any])

_FEW_SEGMENTS = 1024

STEPS: dict[str, Callable[..., Any]] = {}

# Results that share memory with their first argument, and results that the run does not own.
VIEWS = frozenset(["align", "as_parameter", "as_rows", "reshape", "require"])
BORROWED = frozenset(["input", "endpoints", "edge_order", "slice", "part_rows", "first_rows", "permute", "expand"])
IN_PLACE = frozenset(["merge"])  # given a last argument that nothing else reads, to change and return


def step(function: Function) -> Function:
    STEPS[function.__name__.lstrip("_")] = function
    return function


def viewed(node: Node) -> Node:
    """The node whose memory this one is in."""
    while node.op in VIEWS:
        node = node.args[0]
    return node


def dtype_of(node: Node) -> torch.dtype:
    return getattr(torch, node.dtype)


def empty(bound: Bindings, node: Node) -> Tensor:
    return bound.target.empty(bound.shape(node), dtype_of(node))


def _signed(node: Node) -> torch.dtype:
    """Torch cannot index its wider unsigned types, but the bits move just as well as signed ones."""
    return getattr(torch, node.dtype.removeprefix("u"))


def _axis(node: Node, axis: int) -> int:
    return axis + (node.domain is not None)


@step
def _constant(bound: Bindings, node: Node) -> Tensor:
    if node.dtype == "int64":
        number = torch.tensor(dtypes.as_int64(node.attrs["number"]), device="cpu")
    else:
        number = torch.tensor(float(node.attrs["number"]), dtype=torch.float64, device="cpu")
    if bound.target.card is None:
        return number.to(dtype_of(node))
    # Its bits go with the launch, where a copy could not be captured.
    bits = number.to(dtype_of(node)).view(WORDS[dtype_of(node).itemsize])
    return bound.target.empty((), bits.dtype).fill_(bits.item()).view(dtype_of(node))


@step
def _relation(bound: Bindings, node: Node) -> Relation:
    return bound.graph(node.args[0]).relation(node.attrs["etype"])


@step
def _bundle(bound: Bindings, node: Node, *parts: Relation) -> Relation:
    return relations.bundle(bound, node)


STEPS["into_groups"] = relations.grouped


@step
def _of_groups(bound: Bindings, node: Node, grouped: relations.Grouped) -> Relation:
    return grouped.ends[node.attrs["part"]]


@step
def _subset(bound: Bindings, node: Node, whole: Relation, edge_ids: Tensor) -> Relation:
    given = ids.readable(bound.target, edge_ids)
    chosen = bound.target.put(ids.checked_ids(given, whole.num_edges, node.attrs["label"], "edges"))
    endpoints = {side: whole.endpoints(side).index_select(0, chosen) for side in whole.counts}
    subset = Relation.from_endpoints(bound.target, whole.counts, endpoints)
    subset.clusters = False
    return subset


@step
def _pairs(bound: Bindings, node: Node, *ends: Tensor) -> Relation:
    return relation_between(bound, node, ends)


@step
def _index(bound: Bindings, node: Node, index: Tensor) -> Relation:
    count, given = bound.count(node.end("dst")), node.args[0]
    if given.op != "input" and is_stack(node):
        return relations.stack(bound, node.end("dst"), len(given.args))
    if bound.is_vouched(given):
        return relation_between(bound, node, [index])
    source = given if given.op == "input" else viewed(given)
    is_stored = source.op == "input" and bound.is_field(source)
    return relations.of_ids(bound, index, count, lambda: relation_between(bound, node, [index]), is_stored)


def relation_between(bound: Bindings, node: Node, ends: Sequence[Tensor]) -> Relation:
    """A `pairs` or an `index`, from its ids."""
    target, counts, checked = bound.target, {}, {}
    for side, given, x in zip(SIDES[-len(ends) :], node.args, ends, strict=False):
        counts[side], checked[side] = bound.count(node.end(side)), x
        if not bound.is_vouched(given):
            members = members_of(node.end(side))
            checked[side] = ids.checked_ids(ids.readable(target, x), counts[side], node.attrs["label"], members)
    relation = Relation.from_endpoints(target, counts, checked)
    relation.clusters = False  # it lasts one run
    return relation


@step
def _segments(bound: Bindings, node: Node, bounds: Tensor) -> Relation:
    target, total, count = bound.target, bound.count(node.rows), bound.count(node.end("dst"))
    if len(bounds) <= _FEW_SEGMENTS:
        few = arrays.to_numpy(bounds)
        relation = relations.of_lengths(
            bound, (node, few.tobytes(), total), lambda: _runs(target, node, few.copy(), total)
        )
    else:
        key = node.attrs["offsets"], total
        relation = relations.of_ids(
            bound, bounds, key, lambda: _runs(target, node, ids.readable(target, bounds), total)
        )
    if relation.counts["dst"] != count:
        raise InvalidArgument(f"{node.attrs['label']} gives {relation.counts['dst']} segments, but {count} are needed")
    return relation


def _runs(target: Target, node: Node, bounds: ids.Ids, total: int) -> Relation:
    check = ids.checked_offsets if node.attrs["offsets"] else ids.offsets_of_lengths
    return Relation.from_offsets(target, check(bounds, total, node.attrs["label"], members_of(node.rows)), total)


@step
def _whole(bound: Bindings, node: Node) -> Relation:
    def build() -> Relation:
        return Relation.from_offsets(bound.target, torch.tensor([0, total], dtype=torch.int32, device="cpu"), total)

    return relations.of_lengths(bound, total := bound.count(node.rows), build)


@step
def _gather(bound: Bindings, node: Node, x: Tensor, relation: Relation) -> Tensor:
    select_rows(x, relation.endpoints(node.attrs["side"]), out := empty(bound, node))
    return out


@step
def _degree(bound: Bindings, node: Node, relation: Relation) -> Tensor:
    return relation.degrees(node.attrs["side"])


@step
def _endpoints(bound: Bindings, node: Node, relation: Relation) -> Tensor:
    return relation.endpoints(node.attrs["side"])


@step
def _edge_order(bound: Bindings, node: Node, relation: Relation) -> Tensor:
    return relation.edge_order(node.attrs["side"])


@step
def _positions(bound: Bindings, node: Node) -> Tensor:
    return torch.arange(bound.count(node.rows), out=empty(bound, node))


def _int32(bound: Bindings, numbers: Sequence[int]) -> Tensor:
    return bound.target.captured(_numbers(bound.target, bound.target.stream(), tuple(numbers)))


@functools.lru_cache(64)
def _numbers(target: Target, stream: Hashable, numbers: tuple[int, ...]) -> Tensor:
    return target.put(torch.tensor(numbers, dtype=torch.int32, device="cpu"))


def _find_parts(bound: Bindings, union: Node, members: Tensor) -> Tensor:
    """The part that holds each member. -1 comes before the first."""
    return torch.bucketize(members.contiguous(), _int32(bound, bound.starts(union)), right=True, out_int32=True) - 1


@step
def _part_of(bound: Bindings, node: Node, members: Tensor) -> Tensor:
    return _lookup(bound, node, _find_parts(bound, node.args[1], members), _int32(bound, node.attrs["numbers"]))


@step
def _within_part(bound: Bindings, node: Node, members: Tensor) -> Tensor:
    starts = _int32(bound, bound.starts(node.args[1]))
    return members - _lookup(bound, node, _find_parts(bound, node.args[1], members), starts).clamp_(min=0)


@step
def _lookup(bound: Bindings, node: Node, positions: Tensor, table: Tensor) -> Tensor:
    if not len(table):
        return torch.full_like(positions, -1)
    found = table.index_select(0, positions.clamp(0, len(table) - 1).flatten()).view(positions.shape)
    return found.masked_fill_(positions < 0, -1)


@step
def _cast(bound: Bindings, node: Node, x: Tensor) -> Tensor:
    return empty(bound, node).copy_(x)


@step
def _require(bound: Bindings, node: Node, x: Tensor, holds: Tensor) -> Tensor:
    if not holds.all():
        raise InvalidArgument(node.attrs["label"])
    return x


@step
def _sum(bound: Bindings, node: Node, x: Tensor) -> Tensor:
    return x.sum([_axis(node, axis) for axis in node.attrs["axes"]], keepdim=True)


@step
def _extreme(bound: Bindings, node: Node, x: Tensor) -> Tensor:
    best = torch.amax if node.attrs["reducer"] == "max" else torch.amin
    return best(x, [_axis(node, axis) for axis in node.attrs["axes"]], keepdim=True)


@step
def _overwrite(bound: Bindings, node: Node, old: Tensor, new: Tensor, index: Relation) -> Tensor:
    out, bits = bound.target.copy(old), _signed(node)
    out.view(bits).index_copy_(0, index.endpoints("dst").long(), new.view(bits))
    return out


@step
def _expand(bound: Bindings, node: Node, x: Tensor) -> Tensor:
    return x.expand(bound.shape(node))


@step
def _reshape(bound: Bindings, node: Node, x: Tensor) -> Tensor:
    return bound.target.as_operand(x).view(bound.shape(node))


@step
def _permute(bound: Bindings, node: Node, x: Tensor) -> Tensor:
    return x.permute([0] * (node.domain is not None) + [_axis(node, axis) for axis in node.attrs["axes"]])


@step
def _slice(bound: Bindings, node: Node, x: Tensor) -> Tensor:
    chosen = slice(node.attrs["start"], node.attrs["stop"], node.attrs["step"])
    return x[(*[slice(None)] * _axis(node, node.attrs["axis"]), chosen)]


@step
def _cat(bound: Bindings, node: Node, *parts: Tensor) -> Tensor:
    return torch.cat(parts, _axis(node, node.attrs["axis"]), out=empty(bound, node))


@step
def _join_rows(bound: Bindings, node: Node, *parts: Tensor) -> Tensor:
    return torch.cat(parts, out=empty(bound, node))


@step
def _part_rows(bound: Bindings, node: Node, x: Tensor) -> Tensor:
    return x.narrow(0, bound.starts(node.args[0].rows)[node.attrs["part"]], bound.count(node.rows))


@step
def _first_rows(bound: Bindings, node: Node, x: Tensor) -> Tensor:
    return x.narrow(0, 0, bound.count(node.rows))


def _same(bound: Bindings, node: Node, x: Tensor) -> Tensor:
    return x


def _elementwise(bound: Bindings, node: Node, *operands: Tensor) -> Tensor:
    return getattr(torch, node.op)(*operands)


def _division(bound: Bindings, node: Node, a: Tensor, b: Tensor) -> Tensor:
    if node.dtype != "int64":
        return _elementwise(bound, node, a, b)
    traps = (b == 0) | (b == -1)  # as in csrc/common/integers.h
    result = _elementwise(bound, node, a, b.masked_fill(traps, 1))
    return torch.where(traps, a * b, result) if node.op == "floor_divide" else result


STEPS.update(dict.fromkeys(("align", "as_parameter", "as_rows", "detach"), _same))
STEPS.update(dict.fromkeys((*functions.ARITY, "where"), _elementwise))
STEPS.update(dict.fromkeys(("floor_divide", "remainder"), _division))
