"""Which kept rows differ between two versions of a graph: each layer's field is walked backwards from what changed.

Only rows that were current lead on to the next layer, since whatever read a stale one is stale already.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin.ir.build import other_side
from fanin.protocol.commands import FieldRef
from fanin_service import calls
from fanin_service.compiler.layers import Layer, Layers, Read
from fanin_service.store.model import growth
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.trail import RENUMBERED, Cause, Touched

_QUICK_EDGES, _MOST_EDGES = 2**15, 2**22  # that a walk follows on the event loop, and before it gives up a whole layer
_NONE = np.empty(0, np.int32)

Slots = np.ndarray | None  # None stands for every row


def stale_rows(
    layers: Layers, bindings: Sequence[Any], is_current: Sequence[np.ndarray], touched: Touched, graph: StoredGraph
) -> list[Slots]:
    """Of each layer, among those that are current. The edges that are followed are those of `graph`."""
    found: list[Slots] = []

    def changed(read: Read) -> Slots:
        if read.slot is None:
            return touched.get(Cause(read.etype or "", None, read.side), _NONE)
        if read.slot in layers.layer_of:
            return found[layers.layer_of[read.slot]]
        field = bindings[read.slot]
        return touched.get(Cause(field.frame, field.name, read.side), _NONE) if isinstance(field, FieldRef) else _NONE

    for layer, flags in zip(layers.layers, is_current, strict=True):
        if (
            slots := None if layer.reads_ids and RENUMBERED in touched else _reached(layer, changed, graph)
        ) is not None:
            slots = np.concatenate([slots, touched.get(Cause(layer.ntype), _NONE)])
            slots = slots[slots < len(flags)]  # a transaction that was discarded may have added more
            slots = slots[flags[slots]]
        found.append(slots)
    return found


def _reached(layer: Layer, changed: Any, graph: StoredGraph) -> Slots:
    by_type: dict[str, list[np.ndarray]] = defaultdict(list)
    for reads, hops in zip(layer.reads[::-1], layer.hops[::-1], strict=True):
        deeper = {ntype: _nodes(graph, ntype, each) for ntype, each in by_type.items() if each} if hops else {}
        for etype, side in hops:
            near, far = etype[::-2] if side == "dst" else etype[::2]
            if len(nodes := deeper.get(far, _NONE)):
                edges = growth.layers(graph.edges(etype))
                if (count := int((degrees := edges.degrees(other_side(side), nodes)).sum())) > _QUICK_EDGES:
                    calls.may_block()
                if count > _MOST_EDGES:
                    return None
                ends = edges.edges_at(other_side(side), nodes, degrees).neighbours.numpy()
                by_type[near].append(graph.trail.gaps_of(near).slots_of(ends))
        for read in reads:
            if (slots := changed(read)) is None:
                return None
            by_type[read.ntype] += [slots] if len(slots) else []
    return np.concatenate([_NONE, *by_type[layer.ntype]])


def _nodes(graph: StoredGraph, ntype: str, parts: list[np.ndarray]) -> np.ndarray:
    """The distinct ones that this version has."""
    slots, gaps = np.unique(np.concatenate(parts)), graph.trail.gaps_of(ntype)
    nodes = gaps.ids_of(slots[~gaps.has(slots)]) if gaps else slots
    return nodes[nodes < graph.count(ntype)].astype(np.int32, copy=False)
