"""The one sampler. Training batches, deployed programs and answers as of a time all walk the graph with it.

Where each query has a time or a neighbourhood of its own, a node that two of them reach is two rows. So a walk names a
row by a *key*: the node alone as int32, or as int64 with the query's *group* in its upper half.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin.ir.rules import EdgeType
from fanin.protocol.commands import check_count
from fanin_kernels import host_memory
from fanin_kernels.structure import neighbourhood
from fanin_kernels.structure.adjacency import NOTHING
from fanin_kernels.structure.device_search import DeviceSearch
from fanin_kernels.structure.neighbourhood import Cover, Draw, Found, Level, Query, Search, Strategy
from fanin_service import calls
from fanin_service.sampling.rules import Period, Rule
from fanin_service.sampling.timelines import Clock, Timelines
from fanin_service.store.model import growth
from fanin_service.store.model.derived import Derived
from fanin_service.store.model.footprint import Reserve
from fanin_service.store.model.graph import StoredGraph

BYTES_PER_EDGE = 48  # with the table that numbers its nodes
ON_HOST, EVERY_EDGE = Search(), Rule()
_GROUP_SHIFT, _QUICK_EDGES = 32, 2**11


class Rows(NamedTuple):
    """Some nodes at one side of a relation, as a search takes them."""

    layers: growth.Layers
    side: str
    levels: list[Level]
    query: Query


class Step(NamedTuple):
    """From some rows along one relation, with the edges counted and not yet listed."""

    keys: Tensor
    rows: Rows
    draw: Draw
    ends: Tensor
    total: int


class Ranges(NamedTuple):
    """Where each row's edges in range lie among all its edges in order of time."""

    rows: Rows
    lengths: Tensor
    begins: Tensor


class Sampler:
    """One walk. `period` has a time for each group, or one for all."""

    def __init__(
        self,
        derived: Derived,
        reserve: Reserve,
        rule: Rule = EVERY_EDGE,
        period: Period | None = None,
        search: Search = ON_HOST,
    ) -> None:
        self.rule, self.period, self._search, self._reserve = rule, period, search, reserve
        self._timelines = Timelines(derived, reserve)
        self.reached: dict[Hashable, Tensor] = {}  # the keys of each node type, as they were first met

    def keys(self, nodes: np.ndarray, groups: np.ndarray | None = None) -> Tensor:
        found = nodes if groups is None else groups.astype(np.int64) << _GROUP_SHIFT | nodes
        return self._search.put(torch.from_numpy(found))

    def meet(self, met: Sequence[tuple[Hashable, Tensor]]) -> list[Tensor]:
        """Adds keys to those of their node types, with one table for each type. Returns their positions there."""
        by_type: dict[Hashable, list[int]] = defaultdict(list)
        for position, (ntype, _) in enumerate(met):
            by_type[ntype].append(position)
        found: dict[int, Tensor] = {}
        for ntype, parts in by_type.items():
            keys = [met[position][1] for position in parts]
            joined = keys[0] if len(keys) == 1 else torch.cat(keys)
            self.reached[ntype], local = self._search.relabel(self.reached.get(ntype, NOTHING), joined)
            found.update(zip(parts, local.split(list(map(len, keys))) if keys[1:] else [local], strict=True))
        return [found[position] for position in range(len(met))]

    def step(self, graph: StoredGraph, etype: EdgeType, side: str, keys: Tensor, layer: int) -> Step:
        rows = self._rows(graph, etype, side, keys, self.rule)
        draw = self.rule.draw(graph, etype, layer, keys.numel() > 0)
        ends = self._search.slots(rows.levels, rows.query, draw).cumsum(0)
        return Step(keys, rows, draw, ends, int(ends[-1]) if ends.numel() else 0)

    def take(self, step: Step, by_id: bool = False) -> Found:
        """The step's edges, with keys for neighbours. With `by_id`, a row's are in order of id and not of time."""
        self._make_room(step.total)
        layers, side, levels, query = step.rows
        found = self._search.edges(levels, query, step.draw, step.ends, step.total, by_id)
        if step.draw.strategy == Strategy.WEIGHTED or query.excluded_ids.numel():
            filled = (found.edge_ids >= 0).nonzero()[:, 0]
            found = Found(*(x.index_select(0, filled) for x in found))
        found = layers.named(side, found)
        if step.keys.dtype is torch.int32:
            return found
        groups = (step.keys >> _GROUP_SHIFT << _GROUP_SHIFT).gather(0, found.owners.long())
        return found._replace(neighbours=groups.bitwise_or_(found.neighbours))

    def ranges(self, graph: StoredGraph, etype: EdgeType, side: str, keys: Tensor) -> Ranges:
        """Of all the edges that count, sampled or not."""
        rows = self._rows(graph, etype, side, keys, EVERY_EDGE)
        return Ranges(rows, *neighbourhood.ranges(rows.levels, rows.query))

    def cover(self, ranges: Ranges) -> tuple[Cover, Tensor, Found]:
        """How the ranges can share their work, and the node of each stretch, and the stretches' edges."""
        layers, side, levels, (rows, lower, upper, *_) = ranges.rows
        cover = neighbourhood.cover(rows, ranges.begins, ranges.lengths)
        query = Query(rows.index_select(0, cover.firsts), _for_rows(lower, cover.firsts), _for_rows(upper, cover.lasts))
        ends = (ranges.begins + ranges.lengths).index_select(0, cover.lasts)
        ends = ends.sub_(ranges.begins.index_select(0, cover.firsts)).cumsum(0)
        self._make_room(total := int(ends[-1]) if ends.numel() else 0)
        found = self._search.edges(levels, layers.located(side, query), Draw(), ends, total, False)
        return cover, query.rows, layers.named(side, found)

    def _make_room(self, edges: int) -> None:
        check_count(edges, "the number of edges found")
        if edges > _QUICK_EDGES:
            calls.may_block()
        self._reserve(edges * BYTES_PER_EDGE)
        if self._search is ON_HOST:
            host_memory.require(edges * BYTES_PER_EDGE, "listing the edges")

    def _rows(self, graph: StoredGraph, etype: EdgeType, side: str, keys: Tensor, rule: Rule) -> Rows:
        layers = growth.layers(graph.edges(etype))
        clock = Clock.of(graph, etype) if self.period or rule.takes_last else None
        levels, query = self._timelines.levels(graph, etype, layers, side, clock, rule.prob), Query(nodes_of(keys))
        if isinstance(self._search, DeviceSearch):
            levels = [self._timelines.on_device(graph, etype, side, *levels)]
        if self.period and clock and clock.fields:
            bounds = [self._search.put(x) if x.numel() else x for x in self.period.bounds(clock.has_floats)]
            groups = groups_of(keys) if self.period.as_of.ndim else NOTHING
            query = Query(query.rows, *(_for_rows(each, groups) for each in bounds))
        if len(excluded := rule.excluded.get(etype, ())):
            edge_ids = np.asarray(excluded)
            rows = np.sort(layers.ends(side, edge_ids))
            query = query._replace(excluded_ids=self.keys(edge_ids), excluded_rows=self.keys(rows))
        return Rows(layers, side, levels, layers.located(side, query))


def nodes_of(keys: Tensor) -> Tensor:
    return keys.int()


def groups_of(keys: Tensor) -> Tensor:
    return keys >> _GROUP_SHIFT


def _for_rows(bounds: Tensor, chosen: Tensor) -> Tensor:
    return bounds.index_select(0, chosen) if bounds.numel() > 1 else bounds
