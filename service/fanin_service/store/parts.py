"""A graph off its device: its description, and a part for each relation, for each field and for its keys."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor

from fanin import arrays
from fanin.codec.columns import CACHE_LINE
from fanin.commands import CreateGraph, Document, Edges, Frame
from fanin.ir.build import SIDES
from fanin_kernels.target import Target
from fanin_service.store.graph import Field, StoredGraph
from fanin_service.store.ingest import build_graph


class Key(NamedTuple):
    kind: str  # "edges", "field" or "keys"
    frame: Any = None
    name: str = ""

    @classmethod
    def of_field(cls, entry: Document) -> "Key":
        return cls("field", frame_in(entry), entry["name"])


def frame_in(entry: Document) -> Frame:
    return entry["ntype"] if "ntype" in entry else tuple(entry["etype"])


def keys_of(description: Document) -> Iterator[Key]:
    yield from (Key("edges", frame_in(entry)) for entry in description["relations"])
    yield from map(Key.of_field, description["fields"])
    if description["keyed"]:
        yield Key("keys")


def extract(graph: StoredGraph, key: Key) -> Document:
    """One part, on the host."""
    if key.kind == "edges":
        return {side: graph.relations[key.frame].endpoints(side).cpu() for side in SIDES}
    return {"keys": graph.keys} if key.kind == "keys" else {"data": graph.fields[key.frame, key.name].tensor.cpu()}


def assemble(target: Target, description: Document, read: Callable[[Key], Document]) -> StoredGraph:
    """The graph, back on the device. Its CSC and CSR are built again, since they are larger than its edges."""

    def edges(etype: Frame) -> Edges:
        part = read(Key("edges", etype))
        return Edges("coo", (part["src"], part["dst"]))

    relations = {tuple(entry["etype"]): edges(frame_in(entry)) for entry in description["relations"]}
    num_nodes = {entry["ntype"]: entry["num_nodes"] for entry in description["node_types"]}
    structure = build_graph(target, CreateGraph(None, relations, num_nodes))
    del relations
    frames = [*description["node_types"], *description["relations"]]
    return dataclasses.replace(
        structure,
        name=description["name"],
        id=description["id"],
        version=description["version"],
        id_dtype=description["id_dtype"],
        keys=read(Key("keys"))["keys"] if description["keyed"] else None,
        batch_sizes={frame_in(entry): entry["batch_sizes"] for entry in frames if "batch_sizes" in entry},
        fields={
            (frame_in(entry), entry["name"]): Field(adopt(target, read(Key.of_field(entry))["data"]), entry["version"])
            for entry in description["fields"]
        },
    )


def adopt(target: Target, array: arrays.Array) -> Tensor:
    """A host array that nobody will change, as a field. It is copied only if it would be slower where it lies."""
    tensor = target.put(arrays.to_torch(array))
    return tensor if tensor.is_contiguous() and tensor.data_ptr() % CACHE_LINE == 0 else target.copy(tensor)
