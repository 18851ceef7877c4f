"""One version of a stored graph. A write makes a new version, so a request sees a single one throughout."""

import dataclasses
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from fanin import arrays
from fanin.errors import Conflict, NotFound, quote
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import UNNAMED_PREFIX, Document, FieldRef, Frame, GraphRef
from fanin_kernels.targets.target import Target
from fanin_service.store.model import growth, merges
from fanin_service.store.model.field import Field
from fanin_service.store.model.growth import AnyRelation
from fanin_service.store.model.idempotency import IdempotencyKeys
from fanin_service.store.model.key_index import Keys
from fanin_service.store.model.placement import Placement
from fanin_service.store.model.program import Program, name_and_number
from fanin_service.store.model.relation import Relation
from fanin_service.store.model.trail import Trail

_OBJECT_BYTES = 5_000  # on the host, of a graph, its description and its place in the catalog


def new_identity(name: str | None) -> tuple[str, str]:
    """A new graph's name and id."""
    graph_id = secrets.token_hex(12)
    return name or UNNAMED_PREFIX + graph_id, graph_id


def sorted_side_of(in_order: Callable[[str], bool]) -> str:
    """The side to write edge results from: `src` if the edges are in order of source alone, else `dst`."""
    return "src" if in_order("src") and not in_order("dst") else "dst"


def new_stamp() -> str:
    return secrets.token_hex(8)


class Structure:
    """Stands for a graph's nodes and edges, as the source of derived data. Versions with the same ones share it."""


FieldKey = tuple[Frame, str]


class Outline(NamedTuple):
    """Lets a change find its own parts without a look at the others."""

    places: dict[Frame | FieldKey, int]  # in the description's lists
    fields: dict[Frame, list[FieldKey]]
    relations: dict[str, list[EdgeType]]  # at each node type


class _Sizes(NamedTuple):
    merge: int  # the latest when they were taken
    settled: int
    held: int


@dataclass(frozen=True)
class StoredGraph:
    name: str
    id: str
    device: str
    id_dtype: str
    num_nodes: Mapping[str, int]  # by type, sorted
    relations: Mapping[EdgeType, AnyRelation]  # sorted
    keys: Mapping[str, Keys] = dataclasses.field(default_factory=dict)  # of the node types that have them
    fields: Mapping[tuple[Frame, str], Field] = dataclasses.field(default_factory=dict)
    version: int = 1
    batch_sizes: Mapping[Frame, list[int]] = dataclasses.field(default_factory=dict)
    structure: Structure = dataclasses.field(default_factory=Structure)
    programs: Mapping[str, Program] = dataclasses.field(default_factory=dict)  # every version, by slot
    idempotency_keys: IdempotencyKeys = dataclasses.field(default_factory=IdempotencyKeys)
    revision: int = 0  # the version of the last append, update or removal
    renumbered: int = 0  # and of the last removal
    placement: Placement | None = None  # if it is distributed, and so lies in mapped files and not on the device
    is_block: bool = False  # one layer of a sample
    time: str | None = None  # the name of the fields that hold times
    is_strict: bool = False
    nodes_renumbered: int = 0  # the version of the last removal of nodes
    trail: Trail = dataclasses.field(default_factory=Trail)
    stamp: str = ""  # tells this version from one of the same number in another history
    compacted: int = 0  # the version of the last compaction

    @cached_property
    def serving(self) -> dict[str, str]:
        """The slot of each program's active version."""
        in_order = sorted((program.activated, slot) for slot, program in self.programs.items() if program.activated)
        return {name_and_number(slot)[0]: slot for _, slot in in_order}

    @cached_property
    def ref(self) -> GraphRef:
        return GraphRef(self.name, self.id)

    def relation(self, etype: EdgeType) -> Relation:
        """With any appended edges merged in."""
        return growth.whole(self.edges(etype))

    def edges(self, etype: EdgeType) -> AnyRelation:
        if etype not in self.relations:
            raise NotFound(f"the graph has no relation {quote(etype)}; it has {quote(list(self.relations))}")
        return self.relations[etype]

    def bundle(self, etypes: tuple[EdgeType, ...]) -> Relation:
        """Several relations as one, between their node types end to end in order of first appearance."""
        starts: dict[str, dict[str, int]] = {"src": {}, "dst": {}}
        counts, parts = {"src": 0, "dst": 0}, []
        shifts: dict[str, list[int]] = {"src": [], "dst": []}
        for etype in etypes:
            relation, ntypes = self.relation(etype), {"src": etype[0], "dst": etype[2]}
            for side, ntype in ntypes.items():
                if ntype not in starts[side]:
                    starts[side][ntype] = counts[side]
                    counts[side] += relation.counts[side]
                shifts[side].append(starts[side][ntype])
            parts.append(relation)
        return Relation.joined(counts, parts, shifts)

    def share(self, target: Target) -> None:
        """Comes before other requests can find it, since on a GPU they run on other streams."""
        for relation in self.relations.values():
            growth.layers(relation)[0].share()
        weights = [x for program in self.programs.values() for x in program.tensors]
        target.share([*weights, *(field.base for field in self.fields.values())])

    def count(self, frame: Frame) -> int:
        if not isinstance(frame, str):
            return self.edges(frame).num_edges
        if frame not in self.num_nodes:
            raise NotFound(f"the graph has no node type {quote(frame)}; it has {quote(list(self.num_nodes))}")
        return self.num_nodes[frame]

    def field(self, ref: FieldRef) -> Field:
        found = self.fields.get((ref.frame, ref.name))
        if ref.version is not None and (found is None or found.version != ref.version):
            raise Conflict(
                f"the field {quote(ref.name)} was {'reassigned' if found else 'deleted'} after this value "
                "was made from it; read the field again"
            )
        if found is None:
            names = [name for frame, name in self.fields if frame == ref.frame]
            raise NotFound(f"there is no field {quote(ref.name)}; there are {quote(names)}")
        return found

    def times_of(self, frame: Frame) -> Field | None:
        return self.fields.get((frame, self.time)) if self.time else None

    @property
    def settled_bytes(self) -> int:
        """What it takes when it has just been loaded: with every change merged in, and nothing derived."""
        return _OBJECT_BYTES + self._sizes().settled

    @property
    def nbytes(self) -> int:
        """What it takes now, and once its waiting changes are merged."""
        return _OBJECT_BYTES + self.idempotency_keys.nbytes + self._sizes().held

    def _sizes(self) -> _Sizes:
        if (sizes := vars(self).get("_measured")) is None or sizes.merge != merges.latest:
            parts = [x for kind in (self.relations, self.fields, self.keys, self.programs) for x in kind.values()]
            sizes = vars(self)["_measured"] = _Sizes(merges.latest, *_sizes_of(parts))
        return sizes

    @cached_property
    def outline(self) -> Outline:
        found = Outline({}, defaultdict(list), defaultdict(list))
        kinds: list[Mapping[Any, Any]] = [self.num_nodes, self.relations, self.fields]
        for kind in kinds:
            found.places.update((name, place) for place, name in enumerate(kind))
        for key in self.fields:
            found.fields[key[0]].append(key)
        for etype in self.relations:
            for ntype in {etype[0], etype[2]}:
                found.relations[ntype].append(etype)
        return found

    def succeeded(self, frames: Collection[Frame], keys: Collection[FieldKey], /, **changes: Any) -> "StoredGraph":
        """A version that differs only in its programs and these frames and fields, which alone are described again."""
        after = dataclasses.replace(self, **changes)
        if len(after.fields) != len(self.fields) or self.batch_sizes:
            return after
        known, places = vars(after), self.outline.places
        known["outline"], sizes = self.outline, self._sizes()
        (old_settled, old_held), (settled, held) = (
            _sizes_of(each._parts(frames, keys, after.programs is not self.programs)) for each in (self, after)
        )
        known["_measured"] = _Sizes(sizes.merge, sizes.settled + settled - old_settled, sizes.held + held - old_held)

        described = {name: list(self.description[name]) for name in ("node_types", "relations", "fields")}
        totals = {name: self.description[name] for name in ("num_nodes", "num_edges")}
        for frame in frames:
            listing, total = ("node_types", "num_nodes") if isinstance(frame, str) else ("relations", "num_edges")
            described[listing][places[frame]] = after._describe_frame(frame)
            totals[total] += after.count(frame) - self.count(frame)
        for key in keys:
            described["fields"][places[key]] = after._describe_field(key)
        if after.programs is self.programs:
            known |= {"serving": self.serving, "_described_programs": self._described_programs}
        known["description"] = after._described(totals | described)
        return after

    def _parts(self, frames: Collection[Frame], keys: Collection[FieldKey], with_programs: bool) -> list[Any]:
        by_frame = (self.keys.get(frame) if isinstance(frame, str) else self.relations[frame] for frame in frames)
        programs = self.programs.values() if with_programs else ()
        return [*(x for x in by_frame if x is not None), *map(self.fields.__getitem__, keys), *programs]

    @property
    def is_settled(self) -> bool:
        """Whether loading it afresh would neither merge nor free anything."""
        merged = [*map(growth.is_whole, self.relations.values()), *(f.is_merged for f in self.fields.values())]
        return all(merged) and self.nbytes == self.settled_bytes + self.idempotency_keys.nbytes

    @cached_property
    def schema(self) -> frozenset[str]:
        """Its types and the types of its fields, as an error would name them."""
        fields = (f"{name}: {f.dtype}{list(f.shape[1:])} on {frame}" for (frame, name), f in self.fields.items())
        return frozenset([*self.num_nodes, *map(str, self.relations), *fields])

    @cached_property
    def sorted_side(self) -> str:
        if self.placement:  # finding out would sort it
            return "dst"
        bases = [growth.layers(relation)[0] for relation in self.relations.values()]
        return sorted_side_of(lambda side: all(base.is_sorted(side) for base in bases))

    @cached_property
    def description(self) -> Document:
        contents = {
            "num_nodes": sum(self.num_nodes.values()),
            "num_edges": sum(relation.num_edges for relation in self.relations.values()),
            "node_types": list(map(self._describe_frame, self.num_nodes)),
            "relations": list(map(self._describe_frame, self.relations)),
            "fields": list(map(self._describe_field, self.fields)),
        }
        return self._described(contents)

    def _describe_frame(self, frame: Frame) -> Document:
        batch = {"batch_sizes": self.batch_sizes[frame]} if self.batch_sizes else {}
        if isinstance(frame, str):
            return {"ntype": frame, "num_nodes": self.num_nodes[frame], "keyed": frame in self.keys, **batch}
        return {"etype": list(frame), "num_edges": self.relations[frame].num_edges, **batch}

    def _describe_field(self, key: FieldKey) -> Document:
        (frame, name), field = key, self.fields[key]
        return {
            "name": name,
            **({"ntype": frame} if isinstance(frame, str) else {"etype": list(frame)}),
            "dtype": arrays.dtype_of(field),
            "shape": list(field.shape),
            "version": field.version,
            **({"unit": field.unit} if field.unit else {}),
            **({} if field.categories is None else {"categories": len(field.categories)}),
        }

    @cached_property
    def _described_programs(self) -> Document:
        active, described = set(self.serving.values()), {slot: x.describe(slot) for slot, x in self.programs.items()}
        idle = [each for slot, each in described.items() if slot not in active]
        return {"programs": [described[slot] for _, slot in sorted(self.serving.items())]} | (
            {"idle_programs": sorted(idle, key=lambda each: (each["name"], each["program_version"]))} if idle else {}
        )

    def _described(self, contents: Document) -> Document:
        return {
            "name": self.name,
            "id": self.id,
            "version": self.version,
            "revision": self.revision,
            "renumbered": self.renumbered,
            **contents,
            "id_dtype": self.id_dtype,
            "keyed": bool(self.keys),
            **self._described_programs,
            "idempotency_keys": len(self.idempotency_keys),
            "device": self.device,
            "bytes": self.settled_bytes,
            **({"nodes_renumbered": self.nodes_renumbered} if self.nodes_renumbered else {}),
            **({"stamp": self.stamp} if self.stamp else {}),
            **({"compacted": self.compacted} if self.compacted else {}),
            **({"time": self.time} if self.time else {}),
            **({"strict": True} if self.is_strict else {}),
            **({"block": True} if self.is_block else {}),
            **({"parts": self.placement.parts, "device": "workers"} if self.placement else {}),
        }


def _sizes_of(parts: list[Any]) -> tuple[int, int]:
    return sum(part.settled_bytes for part in parts), sum(part.nbytes for part in parts)
