"""Finds edges by id or by their ends. The work follows the degrees of the nodes asked about, not the graph's size."""

from collections.abc import Callable

import torch
from torch import Tensor

from fanin import arrays
from fanin.commands import Document, FindEdges, check_count
from fanin.errors import InvalidArgument
from fanin_kernels import host_memory
from fanin_service.store import ids
from fanin_service.store.relation import Relation

_BYTES_PER_EDGE = 48


def find_edges(relation: Relation, query: FindEdges, reserve: Callable[[int], None] = lambda nbytes: None) -> Document:
    """`reserve` is told the bytes that listing some nodes' edges will take, once they are counted. It may raise."""

    def checked(given: arrays.Array, count: int, members: str) -> Tensor:
        found = ids.readable(relation.target, arrays.as_ids(given, query.label))
        return relation.target.put(ids.checked_ids(found, count, query.label, members))

    given = {"src": query.src, "dst": query.dst}
    nodes = {side: checked(x, relation.counts[side], "nodes") for side, x in given.items() if x is not None}
    if (query.edge_ids is None) != bool(nodes) or len({len(each) for each in nodes.values()}) > 1:
        raise InvalidArgument(
            f"{query.label}: give edge ids, sources, destinations, or as many sources as destinations"
        )
    if query.edge_ids is not None:
        edge_ids = checked(query.edge_ids, relation.num_edges, "edges")
    else:
        side = next(iter(nodes))
        asker, edge_ids = _edges_at(relation, side, nodes[side], reserve)
        if len(nodes) == 2:
            matches = relation.endpoints("dst")[edge_ids] == nodes["dst"][asker]
            edge_ids, missing = edge_ids[matches], torch.bincount(asker[matches], minlength=len(nodes["src"])) == 0
            if missing.any():
                at = int(missing.int().argmax())
                raise InvalidArgument(
                    f"{query.label}[{at}] is {int(nodes['src'][at])} -> {int(nodes['dst'][at])}, which is no edge"
                )
    return {"edge_ids": edge_ids, **{side: relation.endpoints(side)[edge_ids] for side in given}}


def _edges_at(relation: Relation, side: str, nodes: Tensor, reserve: Callable[[int], None]) -> tuple[Tensor, Tensor]:
    """For each edge of the nodes: the node's position among them, and the edge's id."""
    rows = relation.adjacency(side)
    begins = rows.offsets[nodes]
    degrees = rows.offsets[nodes + 1] - begins
    check_count(total := int(degrees.sum()), "the number of edges found")
    reserve(total * _BYTES_PER_EDGE)
    host_memory.require(total * _BYTES_PER_EDGE, "listing the edges")
    asker = torch.repeat_interleave(degrees, output_size=total)
    steps = torch.ones_like(asker).cumsum(0, dtype=torch.int32) - 1
    positions = (begins - (degrees.cumsum(0, dtype=torch.int32) - degrees))[asker] + steps
    return asker, positions if relation.is_sorted(side) else rows.edge_ids[positions]
