"""The edges of a small graph, checked and held by its handle, which the engine is given only when it first needs them.

A data set of molecules has thousands of graphs that are only ever batched. An engine would take far longer to store
each than it takes to make, and far more memory.
"""

import itertools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import CreateGraph, Edges, Frame, GraphRef
from fanin.transport.session import Session

MOST_EDGES, MOST_NODES = 2**16, 2**20  # so that storing it later cannot fail for want of memory

_uploading = threading.RLock()


class Draft:
    """It describes the graph until that is first edited. Every handle on the graph shares it."""

    __slots__ = ("_ref", "batch_sizes", "counts", "edges", "edits", "is_block")

    def __init__(
        self,
        edges: dict[EdgeType, np.ndarray],
        counts: dict[Frame, int],
        batch_sizes: Mapping[Frame, list[int]],
        is_block: bool = False,
    ) -> None:
        self.edges = edges  # by sorted relation: the sources and the destinations, in two rows of int64
        self.counts = counts  # of every node type, sorted, and then of every relation
        self.batch_sizes, self.is_block = batch_sizes, is_block
        self.edits = 0
        self._ref: GraphRef | None = None

    @classmethod
    def checked(
        cls, given: Mapping[EdgeType, Sequence[Any]], num_nodes: Mapping[str, int], *rest: Any
    ) -> "Draft | None":
        """None if the graph is large, or if anything is amiss, which an engine will then name."""
        edges, needed = {}, dict[str, int]()
        if sum(src.shape[0] for src, _ in given.values()) > MOST_EDGES:
            return None
        for etype in sorted(given):
            src, dst = map(arrays.to_numpy, given[etype])
            if src.shape != dst.shape or src.ndim != 1 or src.dtype.kind not in "iu" or dst.dtype.kind not in "iu":
                return None
            ends = edges[etype] = np.array((src, dst), np.int64)
            # Seen as unsigned, a negative id is too large.
            largest = np.maximum.reduce(ends.view(np.uint64), 1).tolist() if len(src) else (-1, -1)
            for ntype, node in zip(etype[::2], largest, strict=True):
                needed[ntype] = max(node + 1, needed.get(ntype, 0))
        counts: dict[Frame, int] = {}
        for ntype, count in sorted({**needed, **num_nodes}.items()):
            if not needed.get(ntype, 0) <= count <= MOST_NODES:
                return None
            counts[ntype] = count
        counts.update((etype, ends.shape[1]) for etype, ends in edges.items())
        return cls(edges, counts, *rest)

    @classmethod
    def joined(cls, parts: Sequence["Draft"]) -> "Draft | None":
        """A batch. None if their types differ, or if it would be large."""
        frames = parts[0].counts.keys()
        if len(parts) > MOST_EDGES or any(part.counts.keys() != frames for part in parts):
            return None
        sizes = {frame: [part.counts[frame] for part in parts] for frame in frames}
        counts = {frame: sum(each) for frame, each in sizes.items()}
        if len(parts) * len(frames) > MOST_NODES or max(counts.values()) > MOST_NODES:
            return None
        starts = {frame: list(itertools.accumulate(each[:-1], initial=0)) for frame, each in sizes.items()}
        edges = {}
        for etype in parts[0].edges:
            edges[etype] = np.concatenate([part.edges[etype] for part in parts], 1)
            edges[etype] += np.array((starts[etype[0]], starts[etype[2]])).repeat(sizes[etype], 1)
        if any(part.batch_sizes for part in parts):
            sizes = {frame: [n for part in parts for n in part.sizes_of(frame)] for frame in frames}
        return cls(edges, counts, sizes) if len(sizes[etype]) * len(frames) <= MOST_NODES else None

    def sizes_of(self, frame: Frame) -> list[int]:
        return list(self.batch_sizes.get(frame) or [self.counts[frame]])

    @property
    def num_nodes(self) -> dict[str, int]:
        return {frame: count for frame, count in self.counts.items() if isinstance(frame, str)}

    def ref(self, client: Session) -> GraphRef:
        if self._ref is None:
            with _uploading:
                self._ref = self._ref or self._upload(client)
        return self._ref

    def _upload(self, client: Session) -> GraphRef:
        relations = {etype: Edges("coo", (ends[0], ends[1]), {}) for etype, ends in self.edges.items()}
        command = CreateGraph(None, relations, self.num_nodes, {}, False, {}, self.batch_sizes, self.is_block)
        description = client.send(command)
        client.leases.hold(ref := GraphRef(description["name"], description["id"]), description.get("expires_after"))
        return ref


class UploadedWhenRead:
    """A drafted handle's `ref`. Any other handle has one of its own, which hides this."""

    def __get__(self, handle: Any, kind: type | None = None) -> Any:
        return self if handle is None else handle._draft.ref(handle.client)
