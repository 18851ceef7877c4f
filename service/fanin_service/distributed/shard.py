"""One worker's part of a graph, and the exchange that makes its split nodes whole."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from fanin.ir.build import SIDES
from fanin.protocol.commands import Document, Frame
from fanin_service.distributed.mesh import Mesh
from fanin_service.store.disk.parts import frame_in
from fanin_service.store.model.derived import Derived
from fanin_service.store.model.graph import StoredGraph, new_identity
from fanin_service.store.model.relation import Relation

State = Sequence[Tensor]
Fold = Callable[[State, State], State]

_PLANNING = 2**31  # the serial of the exchanges that build a shard


class Replicas:
    """Of one node type. A shard's own nodes come first, and then its replicas, by root."""

    def __init__(self, mesh: Mesh, ids: Tensor, by_root: Sequence[int]) -> None:
        """Each root is told which of its nodes the others hold, so the two sides of an exchange cannot disagree."""
        self._mesh, self.owned = mesh, by_root[mesh.rank]
        self._to_roots = [0 if root == mesh.rank else count for root, count in enumerate(by_root)]
        target, ones = mesh.target, [1] * mesh.size
        counts = target.put(torch.tensor(self._to_roots, dtype=torch.int64, device="cpu"))
        with mesh.exchange(_PLANNING):
            self._from_replicas: list[int] = mesh.swap(torch.empty_like(counts), counts, ones, ones).cpu().tolist()
            theirs = target.empty([sum(self._from_replicas)], torch.int32)
            mesh.swap(theirs, ids[self.owned :], self._from_replicas, self._to_roots)
            self.rows = torch.searchsorted(ids[: self.owned], theirs)  # of ours, for each replica elsewhere
            if not torch.equal(ids[: self.owned].index_select(0, self.rows), theirs):
                raise ValueError("another worker has replicas of nodes that this one is not the root of")

    def merge(self, state: State, fold: Fold, serial: int) -> None:
        """Replicas send their state to the root. It folds them in, in order of rank, and sends the result back.

        That is the last of the state, which is changed in place.
        """
        mesh, owned, out = self._mesh, self.owned, state[-1]
        arrived = [mesh.target.empty([len(self.rows), *x.shape[1:]], x.dtype) for x in state]
        totals = [*(mesh.target.copy(x[:owned]) for x in state[:-1]), out]
        with mesh.exchange(serial):
            for x, into in zip(state, arrived, strict=True):
                mesh.swap(into, x[owned:], self._from_replicas, self._to_roots)
        # Between two exchanges, since running out of memory within one would cost the group.
        for rows, *theirs in zip(*(x.split(self._from_replicas) for x in (self.rows, *arrived)), strict=True):
            folded = fold([total.index_select(0, rows) for total in totals], theirs)
            for total, x in zip(totals, folded, strict=True):
                total.index_copy_(0, rows, x)
        final = torch.index_select(out, 0, self.rows, out=arrived[-1])
        with mesh.exchange(serial):
            mesh.swap(out[owned:], final, self._to_roots, self._from_replicas)


class Shard:
    def __init__(self, mesh: Mesh, outline: Document, tensors: Sequence[Tensor]) -> None:
        """`tensors` are the ids of each node type, and then the ids, sources and destinations of each relation."""
        given = iter(tensors)
        self._totals = {frame_in(entry): entry["total"] for entry in (*outline["node_types"], *outline["relations"])}
        self._ids: dict[Frame, Tensor] = {entry["ntype"]: next(given) for entry in outline["node_types"]}
        num_nodes, relations = {entry["ntype"]: len(self._ids[entry["ntype"]]) for entry in outline["node_types"]}, {}
        for entry in outline["relations"]:
            etype, counts = tuple(entry["etype"]), [num_nodes[ntype] for ntype in entry["etype"][::2]]
            self._ids[etype], ends = next(given), {side: next(given) for side in SIDES}
            relation = Relation.from_endpoints(mesh.target, dict(zip(SIDES, counts, strict=True)), ends)
            relations[etype] = relation.with_both_sides()
        self.graph = StoredGraph(*new_identity(None), str(mesh.target.device), "int32", num_nodes, relations)
        self.replicas: Mapping[Frame, Replicas] = {
            entry["ntype"]: Replicas(mesh, self._ids[entry["ntype"]], entry["by_root"])
            for entry in outline["node_types"]
        }
        self.fields: dict[int, Tensor] = {}  # by the coordinator's token
        self.derived = Derived()

    @property
    def nbytes(self) -> int:
        tensors = [*self._ids.values(), *self.fields.values(), *(each.rows for each in self.replicas.values())]
        return self.graph.nbytes + self.derived.nbytes + sum(x.nbytes for x in tensors)

    def ids(self, frames: Sequence[Frame]) -> Tensor:
        """Its rows' positions among those of the whole graph's frames, end to end."""
        if len(frames) == 1:
            return self._ids[frames[0]]
        starts = itertools.accumulate((self._totals[frame] for frame in frames), initial=0)
        return torch.cat([self._ids[frame] + start for frame, start in zip(frames, starts, strict=False)])

    def owned_rows(self, x: Tensor, frames: Sequence[Frame]) -> list[Tensor]:
        """For each frame, the rows of `x` that this worker answers for."""
        parts = zip(frames, x.split([self.graph.count(frame) for frame in frames]), strict=True)
        return [rows[: self.replicas[frame].owned] if frame in self.replicas else rows for frame, rows in parts]
