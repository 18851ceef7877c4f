"""One run on the workers: share out its inputs, and put its outputs together."""

import json
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from fanin.ir import Node, wire
from fanin.ir.rules import parts_of
from fanin.protocol.commands import Document, Frame
from fanin.protocol.descriptions import frame_of
from fanin_service.compiler.sharding import Cut, Need
from fanin_service.distributed import holdings
from fanin_service.distributed.group import Group, Order
from fanin_service.distributed.holdings import Shards
from fanin_service.distributed.links import Rows
from fanin_service.runtime.bindings import Bindings
from fanin_service.runtime.plan_cache import bytes_of, plans
from fanin_service.store.model.graph import StoredGraph


class Dispatch:
    """A job for a group.

    Args:
        tensors: On the host, for each need that is one.
        results: To be filled. Those from `returned` on will be stored, so the workers keep their rows of them.
    """

    def __init__(
        self, cut: Cut, bound: Bindings, tensors: Mapping[Need, Tensor], results: Sequence[Tensor], returned: int
    ) -> None:
        self._cut, self._bound, self._tensors, self._results, self._returned = cut, bound, tensors, results, returned
        self._graph: StoredGraph = bound.graph(cut.graph)

    def __call__(self, group: Group) -> None:
        shards, outputs = holdings.shards_of(group, self._graph), self._cut.results
        stored = {(frame, id(field.base)) for (frame, _), field in self._graph.fields.items()}
        held = {
            need: shards.field(group, frame, x)
            for need, x in self._tensors.items()
            if (frame := self._only_frame(need.node.domain)) and (frame, id(x)) in stored
        }
        frames = [self._only_frame(node.domain) if i >= self._returned else None for i, node in enumerate(outputs)]
        keep = [next(group.tokens) if frame else None for frame in frames]
        common = {"do": "run", "shard": shards.token, "program": _encoded(self._cut), "side": shards.sorted_side}

        def order_for(rank: int) -> Order:
            rows: list[Rows] = []
            bindings = [
                {"field": held[need]} if need in held else self._binding(need, shards, rank, rows)
                for need in self._cut.needs
            ]
            results = [
                each
                for node, result in zip(outputs, self._results, strict=True)
                if rank == 0 or self._cut.is_sharded(node.domain)
                for each in self._rows(result, node.domain, shards, rank, owned=True)
            ]
            return Order(common | {"bindings": bindings, "keep": keep}, rows, results)

        group.ask(order_for, leaves=[token for token in keep if token is not None])
        for frame, result, token in zip(frames, self._results, keep, strict=True):
            if frame and token is not None:
                shards.adopt(frame, result, token)

    def _binding(self, need: Need, shards: Shards, rank: int, rows: list[Rows]) -> Document:
        """Adds to `rows` what must be sent for it."""
        match need.kind:
            case "graph":
                return {}
            case "count":
                return {"rows": self._bound.count(need.node)}
            case "owned":
                return {"rows": shards.layout.num_owned(frame_of(need.node), rank)}
            case "ids":
                return {"ids": list(map(frame_of, parts_of(need.node)))}
        first = len(rows)
        rows += self._rows(self._tensors[need], need.node.domain, shards, rank, owned=False)
        return {"tensors": list(range(first, len(rows)))}

    def _rows(self, x: Tensor, domain: Node | None, shards: Shards, rank: int, owned: bool) -> list[Rows]:
        if domain is None or not self._cut.is_sharded(domain):
            return [Rows(x)]
        frames, layout = list(map(frame_of, parts_of(domain))), shards.layout
        return [
            Rows(part, layout.ids[frame][rank][: layout.num_owned(frame, rank) if owned else None])
            for frame, part in zip(frames, torch.split(x, list(map(self._graph.count, frames))), strict=True)
        ]

    def _only_frame(self, domain: Node | None) -> Frame | None:
        return frame_of(domain) if domain and domain.args == (self._cut.graph,) else None


@plans.remembers(lambda text, cut: len(text) + bytes_of(cut.outputs))
def _encoded(cut: Cut) -> str:
    return json.dumps(wire.encode(cut.outputs))
