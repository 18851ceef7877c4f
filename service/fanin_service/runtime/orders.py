"""Other orders of a relation's edges, which make a repeated walk quicker and change no bit of its result.

Most cost more than one walk saves, so they are made only for a walk that keeps coming.
"""

import weakref

import torch
from torch import Tensor

from fanin.ir.build import other_side
from fanin_kernels.structure import adjacency, locality
from fanin_kernels.structure.adjacency import Adjacency
from fanin_kernels.targets.target import Scheduling, Target
from fanin_service.store.model.derived import Derived, Kind
from fanin_service.store.model.gather import WORDS
from fanin_service.store.model.relation import Relation

BY_COMMUNITY, BY_LENGTH = Kind("rows by community"), Kind("rows by length")
OF_TYPES = Kind("schedules of typed products", 8)
FIELDS = Kind("fields in walking order", 4)  # for each side, in two orders of its rows

_CACHE_LINE = 128
_SHORT_ROW = 48  # edges, on average
_COPY_AFTER_WALKS = 2
_SLOW_FROM_EDGES = 2**22
_PEAK_BYTES_PER_EDGE, _PEAK_BYTES_PER_ROW = 16, 96


def by_community(
    derived: Derived, owner: str, relation: Relation, side: str, neighbour_bytes: int, edge_bytes: int
) -> Adjacency | None:
    """For a kernel that touches this much of each neighbour and of each edge, if that outgrows the cache."""
    target, edges = relation.target, relation.num_edges
    scattered = neighbour_bytes * min(relation.counts.get(other_side(side), 0), edges)
    if edge_bytes < _CACHE_LINE and not relation.is_sorted(side):
        scattered += edge_bytes * edges
    if scattered < target.cluster_from_bytes or len(relation.counts) < 2 or not relation.clusters:
        return None
    if edges < target.cluster_from_degree * relation.counts[side]:
        return None

    def build() -> tuple[dict[str, Adjacency], int]:
        sides = relation.adjacency("dst"), relation.adjacency("src")
        orders = locality.community_orders(target, sides, derived.check_open)
        made = [adjacency.reordered(target, rows, order) for rows, order in zip(sides, orders, strict=True)]
        target.share(tensor for rows in made for tensor in rows.held())
        return dict(zip(("dst", "src"), made, strict=True)), sum(map(Adjacency.bytes_beside, made, sides))

    if target.can_wait():
        peak = _PEAK_BYTES_PER_EDGE * edges + _PEAK_BYTES_PER_ROW * sum(relation.counts.values())
        after, is_slow = target.reorders_after_walks, edges >= _SLOW_FROM_EDGES
        found = derived.adaptive(relation, BY_COMMUNITY, None, build, owner, after, peak, is_slow)
    else:
        found = derived.peek(relation, BY_COMMUNITY)
    return target.captured(found[side]) if found else None


def by_length(derived: Derived, owner: str, target: Target, rows: Adjacency) -> Adjacency | None:
    """For a kernel that does so little at each edge that it would wait for the end of each row instead."""
    if not target.by_length_from_edges <= rows.num_edges < _SHORT_ROW * rows.num_rows:
        return None

    def build() -> tuple[Adjacency, int]:
        return (made := adjacency.reordered(target, rows)), made.bytes_beside(rows)

    size = adjacency.kept_bytes(rows.num_rows, rows.num_edges, in_order=False)
    return derived.adaptive(rows, BY_LENGTH, None, build, owner, target.reorders_after_walks, size)


def in_walking_order(derived: Derived, owner: str, target: Target, rows: Adjacency, field: Tensor) -> Tensor | None:
    """`field[rows.edge_ids]`. A write to a stored field makes a new tensor, so the copy is never stale."""

    def build() -> tuple[Tensor, int]:
        walked = target.empty(field.shape, field.dtype)
        source, into = (x.view(len(x), -1).squeeze(1).view(WORDS[x.dtype.itemsize]) for x in (field, walked))
        torch.index_select(source, 0, rows.edge_ids, out=into)
        target.share([walked])
        return walked, walked.nbytes

    key = weakref.ref(rows)
    if not target.can_wait():
        return target.captured(derived.peek(field, FIELDS, key))
    return derived.adaptive(field, FIELDS, key, build, owner, _COPY_AFTER_WALKS, field.nbytes)


def of_types(derived: Derived, types: Relation, scheduling: Scheduling) -> Adjacency:
    """The rows of each type, in the items of a typed product."""
    target, rows = types.target, types.adjacency("dst")

    def build() -> tuple[Adjacency, int]:
        return (made := adjacency.reschedule(target, rows, scheduling)), made.bytes_beside(rows)

    return target.captured(derived.needed(rows, OF_TYPES, (scheduling, target.stream()), build))
