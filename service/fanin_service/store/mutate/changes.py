"""A change to a graph, in positions, and the version that it leads to."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fanin import arrays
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
from fanin_service.store.model.gaps import MOST_GAPS, Removal
from fanin_service.store.model.graph import FieldKey, StoredGraph, Structure, new_stamp
from fanin_service.store.model.ingest import members, timed
from fanin_service.store.model.key_index import Keys
from fanin_service.store.model.program import Program
from fanin_service.store.model.relation import settled_bytes
from fanin_service.store.model.trail import RENUMBERED, Cause, Touched, Trail

Deltas = list[tuple[Key, Document]]
_END_OF_CHANGE = Key("change")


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
    removed: Mapping[Frame, np.ndarray] = field(default_factory=dict)  # distinct and rising, with the nodes' edges
    idempotency: tuple[str, str] | None = None
    time: str | None = None  # the new name of the time fields, or "" for none
    strict: bool | None = None
    activated: Mapping[str, bool] = field(default_factory=dict)  # by slot: to serve it, or to roll it back
    compacts: bool = False
    # These replace whole parts.
    codings: Mapping[FieldKey, Coding] = field(default_factory=dict)
    assigned: Mapping[FieldKey, Field] = field(default_factory=dict)
    programs: Mapping[str, Program | None] = field(default_factory=dict)  # by slot; None drops one

    def replaced(self, graph: StoredGraph) -> set[Key]:
        return {
            *(Key("field", *key) for key in self.assigned),
            *(Key("categories", *key) for key in (*self.assigned, *self.codings)),
            *(Key("placement", frame) for frame in self.removed if graph.placement),
            *(Key("program", None, name) for name in self.programs),
        }

    def deltas(self, graph: StoredGraph, version: int) -> Deltas:
        """What each part gains and loses, in order. `replay` adds them up. The last has what a replica needs too."""
        deltas: Deltas = [(Key("edges", etype), dict(ends)) for etype, ends in self.added_edges.items()]
        deltas += [(Key("keys", ntype), {"keys": keys}) for ntype, keys in self.added_keys.items()]
        for key, (positions, data, *_) in self.rows.items():
            deltas.append((Key("field", *key), {"rows": positions, "data": data, "creates": key not in graph.fields}))
        for frame, ids in self.removed.items():
            holders = [Key("field", *key) for key in graph.outline.fields.get(frame, ())]
            if not isinstance(frame, str):
                holders.append(Key("edges", frame))
            else:
                holders += [Key("keys", frame)] * (frame in graph.keys)
                holders += [Key("program", None, n) for n, p in graph.programs.items() if frame in p.tables.values()]
                for etype in graph.outline.relations.get(frame, ()):
                    ends = (side for side, ntype in zip(SIDES, etype[::2], strict=True) if ntype == frame)
                    deltas += [(Key("edges", etype), {"removed": ids, "side": side}) for side in ends]
            deltas += [(key, {"removed": ids} | ({"ntype": frame} if key.kind == "program" else {})) for key in holders]
        deltas += [(Key("receipts"), {"receipts": [self.idempotency]})] if self.idempotency else []
        rest = {
            "added_nodes": dict(self.added_nodes),
            "removed": list(self.removed.items()),
            "rows": [rows[2:] for rows in self.rows.values()],
        }
        return [*deltas, (_END_OF_CHANGE, {"version": version} | {name: x for name, x in rest.items() if x})]

    @classmethod
    def listed_in(cls, deltas: Deltas) -> Iterator[tuple["Change", int]]:
        """What some deltas do to nodes, edges and rows, and the version that each change leads to."""
        own: Deltas = []
        for key, delta in deltas:
            if key != _END_OF_CHANGE:
                own += [] if "removed" in delta else [(key, delta)]
                continue
            edges, keys, rows, receipts = (
                [(k, each) for k, each in own if k.kind == kind] for kind in ("edges", "keys", "field", "receipts")
            )
            change = cls(
                delta.get("added_nodes", {}),
                {k.frame: each["keys"] for k, each in keys},
                {k.frame: each for k, each in edges},
                {
                    k[1:]: Rows(each["rows"], arrays.to_torch(each["data"]), *how)
                    for (k, each), how in zip(rows, delta.get("rows", ()), strict=True)
                },
                {x if isinstance(x, str) else tuple(x): ids for x, ids in delta.get("removed", ())},
                tuple(receipts[0][1]["receipts"][0]) if receipts else None,
            )
            own = []
            yield change, delta["version"]

    def growth_bytes(self, target: Target, graph: StoredGraph) -> int:
        """What applying it takes on the device, beyond the tensors that it holds there already."""
        total = sum(rows.data.nbytes + rows.positions.nbytes for rows in self.rows.values())
        total += sum(Keys.bytes_for(len(keys)) for keys in self.added_keys.values())
        for key, (_, data, *_) in self.rows.items():
            total += 0 if key in graph.fields else (graph.count(key[0]) + len(data)) * Field(data, 0).row_bytes

        def row_bytes(frame: Frame) -> int:
            tables = (p.bindings[slot] for p in graph.programs.values() for slot, t in p.tables.items() if t == frame)
            return sum(
                each.row_bytes
                for each in (*map(graph.fields.__getitem__, graph.outline.fields.get(frame, ())), *tables)
            )

        for frame, count in self.added_rows.items():
            sides = sum(etype[::2].count(frame) for etype in self._relations_at(graph, frame))
            structure = sides * growth.BYTES_PER_NODE if isinstance(frame, str) else growth.BYTES_PER_EDGE
            total += count * (row_bytes(frame) + structure)
        for relation in map(graph.edges, self.added_edges):  # its edges will no longer be in order of either end
            shuffled = settled_bytes(relation.num_edges, [(count, False) for count in relation.counts.values()])
            total += shuffled - relation.settled_bytes
        for frame, ids in self.removed.items():
            total += growth.BYTES_PER_EDGE * len(ids)
            for relation in map(graph.edges, self._relations_at(graph, frame)):
                edges, nodes, _ = growth.layers(relation).removed
                if len(ids) + max(map(len, (edges, *nodes.values()))) > MOST_GAPS:  # they may be closed up
                    total += footprint.of_relation(target, relation.num_edges, relation.counts.values())
                    total += graph.count(frame) * row_bytes(frame)
        return total

    def apply(self, target: Target, graph: StoredGraph, version: int) -> StoredGraph:
        added, placement = self.added_rows, graph.placement
        target = placement.mapped if placement else target
        removed = {frame: Removal(ids) for frame, ids in self.removed.items()}
        resized = [*added, *removed]
        num_nodes, keys, relations = dict(graph.num_nodes), dict(graph.keys), dict(graph.relations)
        for ntype in (ntypes := {frame for frame in resized if isinstance(frame, str)}):
            num_nodes[ntype] += added.get(ntype, 0) - len(self.removed.get(ntype, ()))
            if ntype in keys:
                keys[ntype] = keys[ntype].extended(self.added_keys[ntype]) if ntype in added else keys[ntype]
                keys[ntype] = keys[ntype].without(removed[ntype]) if ntype in removed else keys[ntype]
        for etype in (etypes := {etype for frame in resized for etype in self._relations_at(graph, frame)}):
            ends = dict(zip(SIDES, etype[::2], strict=True))
            counts, gone = (
                {s: num_nodes[t] for s, t in ends.items()},
                {s: removed[t] for s, t in ends.items() if t in removed},
            )
            relations[etype] = growth.changed(
                relations[etype], counts, self.added_edges.get(etype), removed.get(etype), gone
            )
        fields = self._changed_fields(target, graph, version, removed)

        programs = graph.programs
        if self.programs or self.activated or (ntypes and any(program.tables for program in programs.values())):
            new = {slot: each and dataclasses.replace(each, version=version) for slot, each in self.programs.items()}
            programs = {slot: each for slot, each in {**programs, **new}.items() if each}
            for slot, serves in self.activated.items():
                programs[slot] = dataclasses.replace(programs[slot], activated=version if serves else 0)
            gone = {ntype: removed[ntype] for ntype in ntypes if ntype in removed}
            programs = {slot: each.following(target, num_nodes, gone) for slot, each in programs.items()}
        batch_sizes = {} if added else dict(graph.batch_sizes)  # a new row belongs to none of a batch's graphs
        for frame, ids in self.removed.items() if batch_sizes else ():
            batch_sizes[frame] = sizes_after(batch_sizes[frame], np.delete(np.arange(graph.count(frame)), ids))

        changed = graph.succeeded(
            ntypes | etypes,
            fields,
            time=graph.time if self.time is None else None,
            is_strict=graph.is_strict if self.strict is None else self.strict,
            version=version,
            revision=version if resized or self.rows or self.time is not None else graph.revision,
            renumbered=version if removed else graph.renumbered,
            nodes_renumbered=version if ntypes & removed.keys() else graph.nodes_renumbered,
            num_nodes=num_nodes,
            relations=relations,
            fields={**graph.fields, **fields},
            keys=keys,
            programs=programs,
            idempotency_keys=graph.idempotency_keys.extended(*self.idempotency)
            if self.idempotency
            else graph.idempotency_keys,
            batch_sizes=batch_sizes,
            structure=Structure() if resized else graph.structure,
            placement=placement.without(self.removed) if placement and resized else placement,
            trail=self._trail(graph, removed) if programs else Trail(),
            stamp=new_stamp(),
            compacted=version if self.compacts else graph.compacted,
        )
        if changed.time:
            self._check_times(graph, changed.time)
            if self.codings or len(changed.fields) > len(graph.fields):
                codings.check_times(changed)
        return timed(changed, self.time) if self.time else changed

    def _changed_fields(
        self, target: Target, graph: StoredGraph, version: int, removed: Mapping[Frame, Removal]
    ) -> dict[FieldKey, Field]:
        added, fields = self.added_rows, {}
        for key in {
            **self.rows,
            **{k: None for frame in (*added, *removed) for k in graph.outline.fields.get(frame, ())},
        }:
            positions, rows, reassigns, unit = self.rows.get(key, (None, None, False, None))
            if (new := graph.fields.get(key)) is None:
                assert rows is not None
                new = Field(target.empty((0, *rows.shape[1:]), rows.dtype), version).coded(unit, None)
            if rows is not None or key[0] in added:
                count = graph.count(key[0]) + added.get(key[0], 0)
                new = new.patched(target, count, positions, rows, version if reassigns else new.version)
            fields[key] = new.without(target, removed[key[0]]) if key[0] in removed else new
        for key, new in self.assigned.items():
            fields[key] = Field(target.put(new.on_host()), version) if graph.placement else new.as_of(version)
            if key[1] == graph.time and (was := graph.fields.get(key)):  # or runs that name dates would fail
                fields[key] = fields[key].coded(was.unit, None)
        for key, coding in self.codings.items():
            fields[key] = codings.coded(fields.get(key) or graph.fields[key], key[1], coding)
        return fields

    def _trail(self, graph: StoredGraph, removed: Mapping[Frame, Removal]) -> Trail:
        trail, touched = graph.trail, Touched()

        def touch(
            frame: Frame, name: str | None, ids: np.ndarray | None, ends: Mapping[str, np.ndarray] | None = None
        ) -> None:
            if isinstance(frame, str):
                touched[Cause(frame, name)] = ids if ids is None else trail.gaps_of(frame).slots_of(ids)
                return
            for side, ntype in zip(SIDES, frame[::2], strict=True):
                nodes = ends[side] if ends else ids if ids is None else growth.ends_of(graph.edges(frame), side, ids)
                touched[Cause(frame, name, side)] = nodes if nodes is None else trail.gaps_of(ntype).slots_of(nodes)

        for ntype, count in self.added_nodes.items():
            touch(ntype, None, np.arange(graph.count(ntype), graph.count(ntype) + count, dtype=np.int32))
        for etype, ends in self.added_edges.items():
            touch(etype, None, None, ends)
        for (frame, name), rows in self.rows.items():
            if frame not in self.added_edges:  # whose ends are touched as it is
                touch(frame, name, rows.positions)
        for frame, name in self.assigned:
            touch(frame, name, None)
        gaps = trail.gaps
        for frame, removal in removed.items():
            touch(frame, None, removal.ids)
            touched[RENUMBERED] = None
            gaps = {**gaps, frame: removal.after(trail.gaps_of(frame))} if isinstance(frame, str) else gaps
        return Trail() if any(len(each) > MOST_GAPS for each in gaps.values()) else trail.followed(touched, gaps)

    @staticmethod
    def _relations_at(graph: StoredGraph, frame: Frame) -> Sequence[EdgeType]:
        return graph.outline.relations.get(frame, ()) if isinstance(frame, str) else [frame]

    def _check_times(self, graph: StoredGraph, name: str) -> None:
        """Every edge or node of a timed type has a time."""
        for (frame, each), whole in self.assigned.items():
            if each == name:
                codings.require_times(whole.on_host(), name, members(frame))
        added = self.added_rows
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

    @cached_property
    def added_rows(self) -> dict[Frame, int]:
        edges = {etype: len(ends["dst"]) for etype, ends in self.added_edges.items()}
        counts: list[tuple[Frame, int]] = [*self.added_nodes.items(), *edges.items()]
        return {frame: count for frame, count in counts if count}


Step = Callable[[StoredGraph], Change | None]  # None if the whole write has been made before


class Revision(NamedTuple):
    """A graph's next version, and how its saved parts differ from the last one's."""

    graph: StoredGraph
    replaced: set[Key]
    deltas: Deltas

    @classmethod
    def of(cls, target: Target, before: StoredGraph, steps: Sequence[Step]) -> "Revision | None":
        """Each step sees the graph as the earlier ones left it."""
        graph, replaced, deltas = before, set[Key](), Deltas()
        for step in steps:
            if (change := step(graph)) is None:
                return None
            replaced, deltas = replaced | change.replaced(graph), deltas + change.deltas(graph, before.version + 1)
            graph = change.apply(target, graph, before.version + 1)
        return cls(graph, replaced, deltas)

    @property
    def changed(self) -> set[Key]:
        return self.replaced | {key for key, _ in self.deltas}
