"""A graph off its device: its description, and a part for each relation, field, set of keys and program."""

import dataclasses
import functools
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from fanin import arrays
from fanin.ir.build import SIDES
from fanin.protocol.codec.columns import CACHE_LINE
from fanin.protocol.commands import CreateGraph, Document, Edges, Frame, is_distributed
from fanin_kernels.targets.target import Target
from fanin_service.store.io.mapped import MappedTarget
from fanin_service.store.model import growth
from fanin_service.store.model.field import Field
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.idempotency import IdempotencyKeys
from fanin_service.store.model.ingest import build_graph
from fanin_service.store.model.key_index import Keys
from fanin_service.store.model.placement import Placement
from fanin_service.store.model.program import Program, versions_in


class Key(NamedTuple):
    kind: str  # "edges", "field", "categories", "keys", "program", "placement" or "receipts"
    frame: Any = None
    name: str = ""

    @classmethod
    def of_field(cls, entry: Document) -> "Key":
        return cls("field", frame_in(entry), entry["name"])

    @classmethod
    def decode(cls, listed: Sequence[Any]) -> "Key":
        kind, frame, name = listed
        return cls(kind, tuple(frame) if isinstance(frame, list) else frame, name)


def frame_in(entry: Document) -> Frame:
    return entry["ntype"] if "ntype" in entry else tuple(entry["etype"])


def keys_of(description: Document) -> Iterator[Key]:
    yield from (Key("edges", frame_in(entry)) for entry in description["relations"])
    yield from map(Key.of_field, description["fields"])
    for entry in description["fields"]:
        if "categories" in entry:
            yield Key.of_field(entry)._replace(kind="categories")
    yield from (Key("keys", entry["ntype"]) for entry in description["node_types"] if entry["keyed"])
    yield from (Key("program", None, slot) for slot in versions_in(description))
    if description["idempotency_keys"]:
        yield Key("receipts")
    if is_distributed(description):
        yield from (Key("placement", frame_in(entry)) for entry in description["relations"])


def extract(graph: StoredGraph, key: Key, scratch: MappedTarget | None = None) -> Document:
    """One part, on the host. A field with changes is merged on `scratch`, if that is given, and not in memory."""
    match key.kind:
        case "edges":
            return {side: growth.ends_of(graph.relations[key.frame], side) for side in SIDES}
        case "field":
            return {"data": graph.fields[key.frame, key.name].on_host(scratch)}
        case "categories":
            return {
                "keys": list(categories.all()) if (categories := graph.fields[key.frame, key.name].categories) else []
            }
        case "keys":
            return {"keys": graph.keys[key.frame].all()}
        case "program":
            return graph.programs[key.name].encode()
        case "placement" if graph.placement:
            return {"edge_part": graph.placement.edge_part[key.frame]}
    return {"receipts": graph.idempotency_keys.pairs()}


def assemble(target: Target, description: Document, read: Callable[[Key], Document]) -> StoredGraph:
    """The graph, on the device or in mapped files. CSC and CSR are built again, since they outweigh its edges."""

    def edges(etype: Frame) -> Edges:
        part = read(Key("edges", etype))
        return Edges("coo", (part["src"], part["dst"]))

    relations = {tuple(entry["etype"]): edges(frame_in(entry)) for entry in description["relations"]}
    num_nodes = {entry["ntype"]: entry["num_nodes"] for entry in description["node_types"]}
    structure = build_graph(target, CreateGraph(None, relations, num_nodes, block="block" in description))
    del relations
    frames, keep = [*description["node_types"], *description["relations"]], functools.partial(adopt, target)
    placement = None
    if isinstance(target, MappedTarget) and is_distributed(description):
        edge_part = {etype: keep(read(Key("placement", etype))["edge_part"]).numpy() for etype in structure.relations}
        placement = Placement(target, description["parts"], edge_part)
    graph = dataclasses.replace(
        structure,
        placement=placement,
        **{name: description[name] for name in ("name", "id", "id_dtype")},
        keys={key.frame: Keys.of(read(key)["keys"]) for key in keys_of(description) if key.kind == "keys"},
        batch_sizes={frame_in(entry): entry["batch_sizes"] for entry in frames if "batch_sizes" in entry},
        idempotency_keys=IdempotencyKeys.of(
            read(Key("receipts"))["receipts"] if description["idempotency_keys"] else []
        ),
    )
    return refitted(target, graph, description, read)


def refitted(
    target: Target,
    graph: StoredGraph,
    description: Document,
    read: Callable[[Key], Document],
    new: Container[Key] | None = None,
) -> StoredGraph:
    """The same nodes and edges, with the fields and programs that are described. Only parts that are `new` are read."""
    keep = functools.partial(adopt, target)

    def is_new(key: Key) -> bool:
        return new is None or key in new

    def field(entry: Document) -> Field:
        key, categories = Key.of_field(entry), None
        found = Field(keep(read(key)["data"]), entry["version"]) if is_new(key) else graph.fields[key[1:]]
        if "categories" in entry:
            words = key._replace(kind="categories")
            categories = Keys.of(read(words)["keys"]) if is_new(words) else found.categories
        is_same = found.unit == entry.get("unit") and found.categories is categories
        return found if is_same else found.coded(entry.get("unit"), categories)

    def program(slot: str, entry: Document) -> Program:
        if is_new(key := Key("program", None, slot)):
            return Program.decode(read(key), graph.ref, entry, keep, target, graph.num_nodes)
        return dataclasses.replace(graph.programs[slot], activated=entry["activated"])

    return dataclasses.replace(
        graph,
        **{name: description[name] for name in ("version", "revision", "renumbered")},
        fields={(frame_in(entry), entry["name"]): field(entry) for entry in description["fields"]},
        programs={slot: program(slot, entry) for slot, entry in versions_in(description).items()},
        time=description.get("time"),
        is_strict="strict" in description,
        nodes_renumbered=description.get("nodes_renumbered", 0),
        stamp=description.get("stamp", ""),
        compacted=description.get("compacted", 0),
    )


def adopt(target: Target, array: arrays.Array) -> Tensor:
    """A host array that nobody will change, as a field. It is copied only if it would be slower where it lies."""
    tensor = target.put(arrays.to_torch(array))
    return tensor if tensor.is_contiguous() and tensor.data_ptr() % CACHE_LINE == 0 else target.copy(tensor)
