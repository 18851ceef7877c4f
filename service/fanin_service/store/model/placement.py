"""Which part each edge of a distributed graph is in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from fanin.errors import InvalidArgument
from fanin.graphs.partitions.layout import Ends, Layout
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import Frame
from fanin_service.store.io.mapped import MappedTarget


@dataclass(frozen=True, eq=False)
class Placement:
    """Each change of structure makes a new one, so it also stands for the structure that the workers hold."""

    mapped: MappedTarget
    parts: int
    edge_part: Mapping[EdgeType, np.ndarray]  # uint16. Edges that were appended since come after these

    def without(self, removed: Mapping[Frame, np.ndarray]) -> "Placement":
        left = dict(self.edge_part)
        for etype in left.keys() & removed.keys():
            left[etype] = np.delete(left[etype], removed[etype][removed[etype] < len(left[etype])])
        return Placement(self.mapped, self.parts, left)

    def for_relations(self, etypes: Iterable[EdgeType], turned: bool) -> "Placement":
        """Of a graph made from this one's relations, as they are or reversed."""
        return Placement(self.mapped, self.parts, {e: self.edge_part[e[::-1] if turned else e] for e in etypes})

    def layout(self, workers: int, num_nodes: Mapping[str, int], ends: Mapping[EdgeType, Ends]) -> Layout:
        """Part i goes to worker i mod `workers`. An appended edge goes where one of its ends is already."""
        worker_of = {etype: parts % np.uint16(workers) for etype, parts in self.edge_part.items()}
        if grown := [etype for etype, (src, _) in ends.items() if len(src) > len(worker_of[etype])]:
            home = {ntype: np.full(count, -1, np.int16) for ntype, count in num_nodes.items()}
            for etype, known in worker_of.items():
                for ntype, nodes in zip(etype[::2], ends[etype], strict=True):
                    home[ntype][nodes[: len(known)]] = known
            for etype in grown:
                src, dst = (nodes[len(worker_of[etype]) :] for nodes in ends[etype])
                at_src, at_dst = home[etype[0]][src], home[etype[2]][dst]
                chosen = np.where(at_dst >= 0, at_dst, np.where(at_src >= 0, at_src, dst % min(workers, self.parts)))
                worker_of[etype] = np.concatenate([worker_of[etype], chosen.astype(np.uint16)])
        return Layout(workers, num_nodes, ends, worker_of)


def not_yet(what: str) -> InvalidArgument:
    return InvalidArgument(f"a distributed graph cannot do this yet: {what}; g.undistribute() brings it back")
