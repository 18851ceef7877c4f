"""Relations that are made from something else, and kept: bundles, groups, and those of an index or of lengths.

A model passes the same index at every step, and again in backward. Comparing ids costs far less than sorting them,
and unlike torch's version counter it notices every kind of write.
"""

import weakref
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from fanin.ir import Node
from fanin.ir.build import other_side
from fanin_kernels.structure import device_structure
from fanin_kernels.toolchain import extension
from fanin_service.runtime.bindings import Bindings
from fanin_service.store.model.derived import Kind
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.relation import Relation, settled_bytes

OF_IDS, OF_LENGTHS = Kind("sorted indexes", 4), Kind("short lists of segments", 32)
GROUPS = Kind("edges by node and type", 4)
GROUPING_BYTES_PER_EDGE = 48  # torch sorts int64 keys with their positions, and then inverts those


def bundle(bound: Bindings, node: Node) -> Relation:
    graph, etypes = bound.graph(node.args[0].args[0]), tuple(part.attrs["etype"] for part in node.args)
    return _of_graph(bound, graph, etypes, lambda: graph.bundle(etypes))


def has_bundle(bound: Bindings, node: Node) -> bool:
    graph, etypes = bound.graph(node.args[0].args[0]), tuple(part.attrs["etype"] for part in node.args)
    return bound.derived.peek(graph.structure, _bundles(graph), etypes) is not None


def stack(bound: Bindings, nodes: Node, copies: int) -> Relation:
    """From some values of one type's nodes, end to end, to those nodes."""
    target, count = bound.target, bound.count(nodes)

    def build() -> Relation:
        ids = torch.cat([device_structure.steps(target, count)] * copies)
        return Relation.from_endpoints(target, {"dst": count}, {"dst": ids})

    return _of_graph(bound, bound.graph(nodes.args[0]), (count, copies), build)


class Grouped(Relation):
    """Edges that lead to their groups. The `ends` lead from each group to its node, and to its type."""

    ends: tuple[Relation, Relation]


def grouped(bound: Bindings, node: Node, relation: Relation, types: Relation) -> Relation:
    """An `into_groups`. The groups are in order of node, and then of type."""
    target, side, num_types = bound.target, node.attrs["side"], types.counts["dst"]

    def leading_to(ids: Tensor, count: int) -> Relation:
        return Relation.from_endpoints(target, {"dst": count}, {"dst": ids.int()})

    def build() -> tuple[Relation, int]:
        keys = relation.endpoints(side).long().mul_(num_types).add_(types.endpoints("dst"))
        keys, groups = keys.unique(return_inverse=True)
        counts = {"src": relation.counts[other_side(side)], "dst": len(keys)}
        made = Grouped.from_endpoints(
            target, counts, {"src": relation.endpoints(other_side(side)), "dst": groups.int()}
        )
        made.ends = leading_to(keys // num_types, relation.counts[side]), leading_to(keys % num_types, num_types)
        made.clusters = False  # its sides do not have the same nodes
        return made, sum(map(_bytes_of, (made, *made.ends)))

    made = bound.derived.needed(types, GROUPS, (weakref.ref(relation), side), build, bound.owner_of(node))
    bound.found(node.end("dst"), made.counts["dst"])
    return target.captured(made)


def of_ids(
    bound: Bindings, ids: Tensor, key: Hashable, build: Callable[[], Relation], is_stored: bool = False
) -> Relation:
    """What `build` gives. Besides `ids`, it may depend only on `key`. Stored ids never change, so are not compared."""
    if ids.dtype not in (torch.int32, torch.int64):
        return build()

    def with_ids() -> tuple[tuple[Relation, Tensor | None], int]:
        relation, copy = build(), None if is_stored else ids.clone()
        return (relation, copy), _bytes_of(relation) + (0 if copy is None else copy.nbytes)

    def is_current(kept: tuple[Relation, Tensor | None]) -> bool:
        return kept[1] is None or _are_same(kept[1], ids)

    key = key, bound.target, bound.target.stream(), ids.dtype, ids.device, is_stored
    return bound.derived.needed(ids, OF_IDS, key, with_ids, is_current=is_current)[0]


def _are_same(a: Tensor, b: Tensor) -> bool:
    if type(b) is Tensor and a.is_cpu and a.shape == b.shape and a.is_contiguous() and b.is_contiguous():
        return bool(extension.ops().same_bytes.default(a, b))
    return torch.equal(a, b)


def of_lengths(bound: Bindings, key: Hashable, build: Callable[[], Relation]) -> Relation:
    """A model passes the same few lengths at every step, and scheduling them costs as much as a small product."""
    target = bound.target

    def sized() -> tuple[Relation, int]:
        return (relation := build()), sum(tensor.nbytes for tensor in relation.adjacency("dst").held())

    return target.captured(bound.derived.needed(target, OF_LENGTHS, (key, target.stream()), sized))


def _of_graph(bound: Bindings, graph: StoredGraph, key: Hashable, build: Callable[[], Relation]) -> Relation:
    def shared() -> tuple[Relation, int]:
        (relation := build()).share()
        return relation, _bytes_of(relation)

    return bound.derived.needed(graph.structure, _bundles(graph), key, shared, graph.id)


def _bundles(graph: StoredGraph) -> Kind:
    # A node type has those that lead to it, those that leave it and a stack; and there are a few of all the relations.
    return Kind("bundles of relations", 3 * len(graph.num_nodes) + 4)


def _bytes_of(relation: Relation) -> int:
    """Once it has both sides, since those are made as they are needed."""
    return settled_bytes(relation.num_edges, [(count, False) for count in relation.counts.values()])
