"""Other orders of a relation's edges, which make a repeated walk quicker and change no bit of its result.

Most cost more than one walk saves, so they are made only for a walk that keeps coming.
"""

from torch import Tensor

from fanin.ir.build import other_side
from fanin_kernels.launch.stage import StageKernel
from fanin_kernels.structure import adjacency, edge_copies, locality
from fanin_kernels.structure.adjacency import Adjacency
from fanin_kernels.targets.target import Scheduling
from fanin_service.store.model.derived import Derived, Kind
from fanin_service.store.model.relation import Relation

BY_COMMUNITY, BY_LENGTH = Kind("rows by community"), Kind("rows by length")
OF_TYPES = Kind("schedules of typed products", 8)
WEIGHTS = Kind("weights in walking order", edge_copies.MOST_TENSORS)

_CACHE_LINE = 128
_WALKS, _SPARSE_WALKS = 3, 8  # the second is more than a sampled block has, forward and backward
_SLOW_FROM_EDGES = 2**22
_PEAK_BYTES_PER_EDGE, _PEAK_BYTES_PER_ROW = 28, 96


def by_community(
    derived: Derived, owner: str, relation: Relation, side: str, neighbour_bytes: int, edge_bytes: int
) -> Adjacency | None:
    """For a kernel that touches this much of each neighbour and of each edge, if that outgrows the cache."""
    target, edges = relation.target, relation.num_edges
    if edges * (neighbour_bytes + edge_bytes) < target.cluster_from_bytes:
        return None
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
        after = _SPARSE_WALKS if edges < target.cluster_late_below_degree * relation.counts[side] else _WALKS
        peak = _PEAK_BYTES_PER_EDGE * edges + _PEAK_BYTES_PER_ROW * sum(relation.counts.values())
        found = derived.adaptive(relation, BY_COMMUNITY, None, build, owner, after, peak, edges >= _SLOW_FROM_EDGES)
    else:
        found = derived.peek(relation, BY_COMMUNITY)
    return target.captured(found[side]) if found else None


def by_length(
    derived: Derived, owner: str, relation: Relation, rows: Adjacency, kernel: StageKernel
) -> Adjacency | None:
    def build() -> tuple[Adjacency, int]:
        return (made := kernel.by_length(rows)), made.bytes_beside(rows)

    after, peak = relation.target.abreast_after_walks + 1, _PEAK_BYTES_PER_ROW * rows.num_rows
    found = derived.adaptive(rows, BY_LENGTH, None, build, owner, after, peak)
    return found if found and kernel.load_abreast() else None


def in_walking_order(derived: Derived, owner: str, rows: Adjacency, weights: Tensor) -> Tensor | None:
    """`weights[rows.edge_ids]`, if they have come before, unchanged."""
    size = 2 * weights.nbytes
    found = derived.adaptive(
        rows,
        WEIGHTS,
        edge_copies.likeness(weights),
        lambda: (edge_copies.copied(weights, rows.edge_ids), size),
        owner,
        _WALKS,
        size,
        is_current=lambda copies: edge_copies.are_same(copies[0], weights),
    )
    return found[1] if found else None


def of_types(derived: Derived, types: Relation, scheduling: Scheduling) -> Adjacency:
    """The rows of each type, in the items of a typed product."""
    target, rows = types.target, types.adjacency("dst")

    def build() -> tuple[Adjacency, int]:
        return (made := adjacency.reschedule(target, rows, scheduling)), made.bytes_beside(rows)

    return target.captured(derived.needed(rows, OF_TYPES, (scheduling, target.stream()), build))
