"""What follows from a part for each edge: every part's nodes, their local numbers, and each node's root."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fanin.ir.rules import EdgeType
from fanin.protocol.commands import Frame

Ends = tuple[np.ndarray, np.ndarray]


class Copies(NamedTuple):
    """Node i is in `parts[offsets[i]:offsets[i + 1]]`, where it has the ids in the same range of `local_ids`."""

    offsets: np.ndarray
    parts: np.ndarray
    local_ids: np.ndarray
    root: np.ndarray  # of each node: the part that merges its copies' partial results

    @property
    def split(self) -> np.ndarray:
        """The nodes that are in more than one part."""
        return np.flatnonzero(np.diff(self.offsets) > 1)


class Layout:
    """A part numbers its edges in order of id. Its nodes start with those that it is root of, in order of id, and go
    on with its replicas of others', by root and then by id. So each root's replicas are one slice."""

    def __init__(
        self,
        parts: int,
        num_nodes: Mapping[str, int],
        ends: Mapping[EdgeType, Ends],
        edge_part: Mapping[EdgeType, np.ndarray],
    ) -> None:
        self.parts, self.num_nodes, self._ends = parts, num_nodes, ends
        self.ids: dict[Frame, list[np.ndarray]] = {etype: _grouped(edge_part[etype], parts) for etype in ends}
        self.root: dict[str, np.ndarray] = {}
        self.by_root: dict[str, np.ndarray] = {}  # [part, root]: how many of that part's nodes have that root
        for ntype, count in num_nodes.items():
            held = [self._held(ntype, part) for part in range(parts)]
            root = self.root[ntype] = _roots(held, count)
            self.by_root[ntype], self.ids[ntype] = np.zeros((parts, parts), np.int64), []
            for part, owned in enumerate(_grouped(root, parts)):
                replicas = held[part][root[held[part]] != part]
                self.ids[ntype].append(np.concatenate([owned, replicas[np.argsort(root[replicas], kind="stable")]]))
                self.by_root[ntype][part] = np.bincount(root[self.ids[ntype][part]], minlength=parts)

    def num_owned(self, frame: Frame, part: int) -> int:
        """How many of the part's first rows are its own: all its edges, and the nodes that it is root of."""
        return int(self.by_root[frame][part, part]) if isinstance(frame, str) else len(self.ids[frame][part])

    def to_local(self, ntype: str, part: int) -> np.ndarray:
        """Each node's id in the part, or -1."""
        local, ids = np.full(self.num_nodes[ntype], -1, np.int32), self.ids[ntype][part]
        local[ids] = np.arange(len(ids), dtype=np.int32)
        return local

    def local_ends(self, part: int) -> dict[EdgeType, Ends]:
        local = {ntype: self.to_local(ntype, part) for ntype in self.num_nodes}
        return {
            etype: (local[etype[0]][src[self.ids[etype][part]]], local[etype[2]][dst[self.ids[etype][part]]])
            for etype, (src, dst) in self._ends.items()
        }

    def copies(self, ntype: str) -> Copies:
        held = self.ids[ntype]
        nodes = np.concatenate(held)
        order, offsets = np.argsort(nodes, kind="stable"), np.zeros(self.num_nodes[ntype] + 1, np.int64)
        np.cumsum(np.bincount(nodes, minlength=self.num_nodes[ntype]), out=offsets[1:])
        parts = np.repeat(np.arange(self.parts, dtype=np.int32), list(map(len, held)))
        local_ids = np.concatenate([np.arange(len(ids), dtype=np.int32) for ids in held])
        return Copies(offsets, parts[order], local_ids[order], self.root[ntype].astype(np.int32))

    def _held(self, ntype: str, part: int) -> np.ndarray:
        """The nodes that have an edge in the part, rising."""
        holds = np.zeros(self.num_nodes[ntype], bool)
        for etype, ends in self._ends.items():
            for end, nodes in zip(etype[::2], ends, strict=True):
                if end == ntype:
                    holds[nodes[self.ids[etype][part]]] = True
        return np.flatnonzero(holds).astype(np.int32)


def _grouped(part_of: np.ndarray, parts: int) -> list[np.ndarray]:
    order = np.argsort(part_of.astype(np.uint16, copy=False), kind="stable").astype(np.int32)  # a radix sort
    return np.split(order, np.bincount(part_of, minlength=parts).cumsum()[:-1])


def _roots(held: Sequence[np.ndarray], count: int) -> np.ndarray:
    """Node i's is the (i mod n)th of its n parts, which spreads the merging. With no edge, it is part i mod parts."""
    copies = np.zeros(count, np.int32)
    for nodes in held:
        copies[nodes] += 1
    ids = np.arange(count, dtype=np.int32)
    root, to_skip = (ids % len(held)).astype(np.uint16), ids % np.maximum(copies, 1)
    for part, nodes in enumerate(held):
        root[nodes[to_skip[nodes] == 0]] = part
        to_skip[nodes] -= 1
    return root
