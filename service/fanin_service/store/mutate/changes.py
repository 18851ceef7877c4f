"""A change to a graph, in positions, and the version that it leads to."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin.arrays import sizes_after
from fanin.errors import InvalidArgument, quote
from fanin.ir.build import SIDES
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import Coding, Document, Frame
from fanin.protocol.node_keys import KeyList
from fanin_kernels.targets.target import Target
from fanin_service.store.disk.parts import Key
from fanin_service.store.model import codings, footprint, growth
from fanin_service.store.model.field import Field
from fanin_service.store.model.graph import StoredGraph, Structure
from fanin_service.store.model.ingest import members, timed
from fanin_service.store.model.key_index import Keys
from fanin_service.store.model.program import Program
from fanin_service.store.model.relation import Relation, settled_bytes

FieldKey = tuple[Frame, str]


class Rows(NamedTuple):
    positions: np.ndarray
    data: Tensor  # on the host
    reassigns: bool = False  # so that Values made from the field no longer read it
    unit: str | None = None  # of a field of dates that they begin


@dataclass(frozen=True)
class Change:
    # These cost their own size, in memory and in the journal.
    added_nodes: Mapping[str, int] = field(default_factory=dict)
    added_keys: Mapping[str, KeyList] = field(default_factory=dict)
    added_edges: Mapping[EdgeType, Mapping[str, np.ndarray]] = field(default_factory=dict)
    rows: Mapping[FieldKey, Rows] = field(default_factory=dict)
    idempotency: tuple[str, str] | None = None
    time: str | None = None  # the new name of the time fields, or "" for none
    codings: Mapping[FieldKey, Coding] = field(default_factory=dict)
    # These replace whole parts.
    assigned: Mapping[FieldKey, Field] = field(default_factory=dict)
    removed_edges: Mapping[EdgeType, np.ndarray] = field(default_factory=dict)
    programs: Mapping[str, Program] = field(default_factory=dict)

    def replaced(self, graph: StoredGraph) -> set[Key]:
        return {
            *(Key("field", *key) for key in self.assigned),
            *(Key("categories", *key) for key in (*self.assigned, *self.codings)),
            *(Key("field", *key) for key in graph.fields if key[0] in self.removed_edges),
            *(Key("edges", etype) for etype in self.removed_edges),
            *(Key("placement", etype) for etype in self.removed_edges if graph.placement),
            *(Key("program", None, name) for name in self.programs),
        }

    def deltas(self, graph: StoredGraph) -> dict[Key, Document]:
        """What each part gains. `parts.replay` adds them up."""
        deltas: dict[Key, Document] = {Key("edges", etype): dict(ends) for etype, ends in self.added_edges.items()}
        deltas |= {Key("keys", ntype): {"keys": keys} for ntype, keys in self.added_keys.items()}
        for key, (positions, data, *_) in self.rows.items():
            deltas[Key("field", *key)] = {"rows": positions, "data": data, "creates": key not in graph.fields}
        return deltas | ({Key("receipts"): {"receipts": [self.idempotency]}} if self.idempotency else {})

    def growth_bytes(self, target: Target, graph: StoredGraph) -> int:
        """What applying it takes on the device, beyond the tensors that it holds there already."""
        total = sum(rows.data.nbytes + rows.positions.nbytes for rows in self.rows.values())
        total += sum(Keys.bytes_for(len(keys)) for keys in self.added_keys.values())
        for key, (_, data, *_) in self.rows.items():
            total += 0 if key in graph.fields else (graph.count(key[0]) + len(data)) * Field(data, 0).row_bytes
        for frame, count in self._added_rows().items():
            sides = sum(ends.count(frame) for ends in (etype[::2] for etype in graph.relations))
            structure = sides * growth.BYTES_PER_NODE if isinstance(frame, str) else growth.BYTES_PER_EDGE
            total += count * (structure + sum(f.row_bytes for key, f in graph.fields.items() if key[0] == frame))
        for relation in map(graph.edges, self.added_edges):  # its edges will no longer be in order of either end
            shuffled = settled_bytes(relation.num_edges, [(count, False) for count in relation.counts.values()])
            total += shuffled - relation.settled_bytes
        for etype in self.removed_edges:
            relation = graph.relations[etype]
            total += footprint.of_relation(target, relation.num_edges, relation.counts.values())
            total += sum(f.nbytes for key, f in graph.fields.items() if key[0] == etype)
        return total

    def apply(self, target: Target, graph: StoredGraph) -> StoredGraph:
        version, added, placement = graph.version + 1, self._added_rows(), graph.placement
        target = placement.mapped if placement else target
        num_nodes = {ntype: count + added.get(ntype, 0) for ntype, count in graph.num_nodes.items()}
        relations, fields = dict(graph.relations), dict(graph.fields)
        for etype, relation in graph.relations.items() if added else ():
            if etype in added or etype[0] in added or etype[2] in added:
                counts = {"src": num_nodes[etype[0]], "dst": num_nodes[etype[2]]}
                ends = self.added_edges.get(etype) or dict.fromkeys(SIDES, np.empty(0, np.int32))
                relations[etype] = growth.GrownRelation(relation, counts, ends)
        for key, (_, data, _, unit) in self.rows.items():
            if key not in fields:
                fields[key] = Field(target.empty((0, *data.shape[1:]), data.dtype), version).coded(unit, None)
        for key, old in list(fields.items()):
            if key in self.rows or key[0] in added:
                positions, rows, reassigns, *_ = self.rows.get(key, (None, None, False))
                count = graph.count(key[0]) + added.get(key[0], 0)
                fields[key] = old.patched(target, count, positions, rows, version if reassigns else old.version)
        for key, new in self.assigned.items():
            fields[key] = Field(target.put(new.on_host()), version) if placement else new.as_of(version)
            if key[1] == graph.time and (was := graph.fields.get(key)):  # or runs that name dates would fail
                fields[key] = fields[key].coded(was.unit, None)
        for key, coding in self.codings.items():
            fields[key] = codings.coded(fields[key], key[1], coding)

        batch_sizes = {} if added else dict(graph.batch_sizes)  # a new row belongs to none of a batch's graphs
        for etype, edge_ids in self.removed_edges.items():
            kept = np.delete(np.arange(graph.count(etype), dtype=np.int32), edge_ids)
            if batch_sizes:
                batch_sizes[etype] = sizes_after(batch_sizes[etype], kept)
            left = {side: torch.from_numpy(growth.ends_of(relations[etype], side)[kept]) for side in SIDES}
            relations[etype] = Relation.from_endpoints(target, relations[etype].counts, left).with_both_sides()
            for key, old in [(key, old) for key, old in fields.items() if key[0] == etype]:
                fields[key] = Field(old.take(target, kept), old.version).coded(old.unit, old.categories)

        restructured = bool(added or self.removed_edges)
        changed = dataclasses.replace(
            graph,
            time=graph.time if self.time is None else None,
            version=version,
            revision=version if restructured or self.rows or self.time is not None else graph.revision,
            renumbered=version if self.removed_edges else graph.renumbered,
            num_nodes=num_nodes,
            relations=relations,
            fields=fields,
            keys={
                t: keys.extended(self.added_keys[t]) if t in self.added_keys else keys for t, keys in graph.keys.items()
            },
            programs={
                **graph.programs,
                **{n: dataclasses.replace(p, version=version) for n, p in self.programs.items()},
            },
            idempotency_keys=graph.idempotency_keys.extended(*self.idempotency)
            if self.idempotency
            else graph.idempotency_keys,
            batch_sizes=batch_sizes,
            structure=Structure() if restructured else graph.structure,
            placement=placement.without(self.removed_edges) if placement and restructured else placement,
        )
        if changed.time:
            self._check_times(graph, changed.time)
            codings.check_times(changed)
        return timed(changed, self.time) if self.time else changed

    def _check_times(self, graph: StoredGraph, name: str) -> None:
        """Every edge or node of a timed type has a time."""
        for (frame, each), whole in self.assigned.items():
            if each == name:
                codings.require_times(whole.on_host(), name, members(frame))
        added = self._added_rows()
        for frame in {*added, *(frame for frame, each in self.rows if each == name)}:
            rows, is_timed = self.rows.get((frame, name)), graph.times_of(frame) is not None
            if rows:
                codings.require_times(rows.data, name, members(frame))
            if rows is None and is_timed:
                raise InvalidArgument(f"the new {members(frame)} need a time; add them with the field {quote(name)}")
            if rows and not is_timed and len(np.unique(rows.positions)) < graph.count(frame) + added.get(frame, 0):
                raise InvalidArgument(
                    f"the other {members(frame)} have no time; store {quote(name)} for them all first"
                )

    def _added_rows(self) -> dict[Frame, int]:
        edges = {etype: len(ends["dst"]) for etype, ends in self.added_edges.items()}
        counts: list[tuple[Frame, int]] = [*self.added_nodes.items(), *edges.items()]
        return {frame: count for frame, count in counts if count}
