"""How a graph's degrees are distributed. It counts on the host, so it takes no room from any graph on a GPU, and it
neither merges appended edges nor sorts a distributed graph."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from fanin.ir.rules import EdgeType
from fanin.protocol.commands import Document
from fanin_service import calls
from fanin_service.runtime.scheduler import Pause, Scheduler
from fanin_service.store.model import growth
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.growth import AnyRelation

_SLICE = 2**18  # ids between pauses
_BINS = 65


def histograms(graph: StoredGraph, etype: EdgeType | None, scheduler: Scheduler | None) -> Document:
    """Of one relation, or of all together, over the node types that they can reach on each side."""
    relations = {etype: graph.edges(etype)} if etype else graph.relations
    calls.hold(np.dtype(np.int64).itemsize * max(graph.num_nodes.values(), default=0))

    def count(pause: Pause) -> Document:
        reply: Document = {"version": graph.version}
        for name, side, end in (("in", "dst", 2), ("out", "src", 0)):
            by_ntype = defaultdict(list)
            for each, relation in relations.items():
                by_ntype[each[end]].append(relation)
            reply[name] = _histogram(list(by_ntype.values()), side, pause)
        return reply

    if scheduler is None:
        return count(calls.check)
    rows = sum(sum(r.counts.values()) + 2 * r.num_edges * bool(graph.placement) for r in relations.values())
    return scheduler.run(count, np.dtype(np.int64).itemsize * rows)


def _histogram(by_ntype: Sequence[Sequence[AnyRelation]], side: str, pause: Pause) -> Document:
    counts, largest = np.zeros(_BINS, np.int64), 0
    for relations in by_ntype:
        degrees = np.zeros(relations[0].counts[side], np.int64)
        for relation in relations:
            _add_degrees(degrees, relation, side, pause)
        for part in _slices(len(degrees), pause):
            counts += np.bincount(np.frexp(degrees[part])[1], minlength=_BINS)  # by bit length
            largest = max(largest, int(degrees[part].max()))
    nodes, edges = int(counts.sum()), sum(relation.num_edges for relations in by_ntype for relation in relations)
    bins = [
        {"from": 2**bits // 2, "to": 2**bits - 1, "nodes": int(counts[bits])}
        for bits in range(largest.bit_length() + 1)
    ]
    return {"nodes": nodes, "mean": edges / max(nodes, 1), "max": largest, "bins": bins}


def _add_degrees(degrees: np.ndarray, relation: AnyRelation, side: str, pause: Pause) -> None:
    base, runs, _ = layers = growth.layers(relation)
    ends = [run.ends[side] for run in runs]
    if layers.has_gaps:
        ends = [layers.ends(side)]
    elif base.target.runs_kernels:
        offsets = base.adjacency(side).offsets
        for part in _slices(base.counts[side], pause):
            degrees[part] += np.diff(offsets[part.start : part.stop + 1].cpu().numpy())
    else:
        ends.append(base.endpoints(side).numpy())
    for ids in ends:
        for part in _slices(len(ids), pause):
            np.add.at(degrees, ids[part], 1)


def _slices(count: int, pause: Pause) -> Iterator[slice]:
    for start in range(0, count, _SLICE):
        pause()
        yield slice(start, min(count, start + _SLICE))
