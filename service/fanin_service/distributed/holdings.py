"""What a group's workers hold: copies of what is in the coordinator's mapped files, dropped when the original is."""

import weakref
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fanin.graphs.partitions.layout import Layout
from fanin.ir.build import SIDES
from fanin.protocol.commands import Document, Frame
from fanin_kernels.structure import adjacency
from fanin_service.distributed.group import Group, Order
from fanin_service.distributed.links import Rows
from fanin_service.store.model import growth
from fanin_service.store.model.graph import StoredGraph, sorted_side_of
from fanin_service.store.model.placement import Placement


class Shards:
    """One structure's, across a group. Made and used within that group's jobs."""

    def __init__(self, group: Group, graph: StoredGraph, placement: Placement) -> None:
        ends = {
            etype: (growth.ends_of(relation, "src"), growth.ends_of(relation, "dst"))
            for etype, relation in graph.relations.items()
        }
        self.sorted_side = sorted_side_of(
            lambda side: all(adjacency.in_order(torch.from_numpy(each[SIDES.index(side)])) for each in ends.values())
        )
        self.layout = layout = placement.layout(group.size, graph.num_nodes, ends)
        for frame, by_worker in layout.ids.items():  # as large as the graph, so they go in mapped files too
            joined = placement.mapped.put(torch.from_numpy(np.concatenate(by_worker))).numpy()
            layout.ids[frame] = np.split(joined, np.cumsum(list(map(len, by_worker)))[:-1])
        self.token, self._unwanted = next(group.tokens), group.unwanted
        self._fields: dict[tuple[Frame, int], int] = {}  # tokens, by the id of the tensor in mapped files
        group.ask(lambda rank: _shard_order(self.token, graph, layout, rank), leaves=[self.token])
        _when_gone(placement, group.unwanted.append, self.token)

    def field(self, group: Group, frame: Frame, tensor: Tensor) -> int:
        """The token of the workers' rows of a stored tensor."""
        if (frame, id(tensor)) not in self._fields:
            order = {"do": "hold_field", "shard": self.token, "field": (token := next(group.tokens))}
            group.ask(lambda rank: Order(order, [Rows(tensor, self.layout.ids[frame][rank])]), leaves=[token])
            self.adopt(frame, tensor, token)
        return self._fields[frame, id(tensor)]

    def adopt(self, frame: Frame, tensor: Tensor, token: int) -> None:
        """Note that the workers hold this tensor's rows, until it is collected."""
        fields, unwanted, key = self._fields, self._unwanted, (frame, id(tensor))
        fields[key] = token
        _when_gone(tensor, lambda: unwanted.append(fields.pop(key)))


def shards_of(group: Group, graph: StoredGraph) -> Shards:
    assert graph.placement is not None
    if graph.placement not in group.shards:
        group.shards[graph.placement] = Shards(group, graph, graph.placement)
    return group.shards[graph.placement]


def hold_all(group: Group, graph: StoredGraph) -> None:
    shards = shards_of(group, graph)
    for (frame, _), field in graph.fields.items():
        shards.field(group, frame, field.tensor)


def bytes_of(group: Group, graph: StoredGraph) -> list[int]:
    shards = group.shards.get(graph.placement) if graph.placement else None
    return [member.held.get(shards.token, 0) if shards else 0 for member in group.members]


def _shard_order(token: int, graph: StoredGraph, layout: Layout, rank: int) -> Order:
    node_types: list[Document] = [
        {"ntype": ntype, "total": count, "by_root": layout.by_root[ntype][rank].tolist()}
        for ntype, count in graph.num_nodes.items()
    ]
    relations, given = [], [layout.ids[ntype][rank] for ntype in graph.num_nodes]
    for etype, ends in layout.local_ends(rank).items():
        relations.append({"etype": etype, "total": graph.count(etype), "held": len(ends[0])})
        given += [layout.ids[etype][rank], *ends]
    document = {"do": "hold_shard", "shard": token, "node_types": node_types, "relations": relations}
    return Order(document, [Rows(torch.from_numpy(ids)) for ids in given])


def _when_gone(owner: object, action: Callable[..., object], *arguments: object) -> None:
    weakref.finalize(owner, action, *arguments).atexit = False
