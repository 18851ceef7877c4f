"""Finds what a removal takes away: by endpoints, by node or by age. The work follows what is found."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from fanin.errors import InvalidArgument
from fanin.ir.build import SIDES, other_side
from fanin.ir.rules import EdgeType
from fanin.protocol import descriptions, times
from fanin.protocol.commands import Frame
from fanin_service.store.model import growth
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.mutate.changes import Change


def of(graph: StoredGraph, doomed: Mapping[Frame, np.ndarray]) -> Change:
    """A node takes its edges with it."""
    found: dict[Frame, list[np.ndarray]] = defaultdict(list)
    for frame, ids in doomed.items():
        found[frame].append(ids := np.unique(ids))
        for etype in graph.outline.relations.get(frame, ()) if isinstance(frame, str) and len(ids) else ():
            sides = [side for side, ntype in zip(SIDES, etype[::2], strict=True) if ntype == frame]
            found[etype] += [growth.layers(graph.edges(etype)).edges_at(side, ids).edge_ids.numpy() for side in sides]
    joined = {frame: np.unique(np.concatenate(each)) for frame, each in found.items()}
    return Change(removed={frame: ids for frame, ids in joined.items() if len(ids)})


def between(graph: StoredGraph, etype: EdgeType, ends: Mapping[str, np.ndarray]) -> np.ndarray:
    """The ids of every edge between each pair, which are sought from the side that has fewer edges."""
    layers, nodes = growth.layers(graph.edges(etype)), {side: np.unique(ends[side]) for side in SIDES}
    degrees = {side: layers.degrees(side, nodes[side]) for side in SIDES}
    side = min(SIDES, key=lambda each: degrees[each].numpy().sum())
    owners, neighbours, edge_ids = (x.numpy() for x in layers.edges_at(side, nodes[side], degrees[side]))
    wanted = np.sort(ends[side].astype(np.int64) << 32 | ends[other_side(side)])
    found = nodes[side][owners].astype(np.int64) << 32 | neighbours
    return edge_ids[wanted.searchsorted(found) != wanted.searchsorted(found, "right")]


def older(graph: StoredGraph, before: Any) -> dict[Frame, np.ndarray]:
    """The edges and nodes whose own times are earlier."""
    timed = {frame: field for (frame, name), field in graph.fields.items() if name == graph.time}
    if not timed:
        raise InvalidArgument("expire needs times, but the graph has none; name their field with set_time")
    if (limit := times.instants(before, descriptions.time_unit(graph.description), "'before'")).ndim:
        raise InvalidArgument(f"'before' has shape {limit.shape}; pass one time")
    target = next(iter(graph.relations.values())).target
    return {frame: field.rows_below(target, limit) for frame, field in timed.items()}
