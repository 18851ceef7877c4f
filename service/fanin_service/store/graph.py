"""One version of a stored graph. A write makes a new version, so a request sees a single one throughout."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from fanin import arrays
from fanin.commands import Document, FieldRef, Frame
from fanin.errors import Conflict, NotFound, quote
from fanin.ir.rules import EdgeType
from fanin_service.store.relation import Relation


@dataclass(frozen=True)
class Field:
    tensor: Tensor
    version: int  # of the graph, when the field was assigned


@dataclass(frozen=True)
class StoredGraph:
    name: str
    id: str
    device: str
    id_dtype: str
    num_nodes: Mapping[str, int]  # by type, sorted
    relations: Mapping[EdgeType, Relation]  # sorted
    keys: np.ndarray | list[str] | None = None
    fields: Mapping[tuple[Frame, str], Field] = dataclasses.field(default_factory=dict)
    version: int = 1

    def relation(self, etype: EdgeType) -> Relation:
        if etype not in self.relations:
            raise NotFound(f"the graph has no relation {quote(etype)}; it has {quote(list(self.relations))}")
        return self.relations[etype]

    def count(self, frame: Frame) -> int:
        if not isinstance(frame, str):
            return self.relation(frame).num_edges
        if frame not in self.num_nodes:
            raise NotFound(f"the graph has no node type {quote(frame)}; it has {quote(list(self.num_nodes))}")
        return self.num_nodes[frame]

    def field(self, ref: FieldRef) -> Tensor:
        found = self.fields.get((ref.frame, ref.name))
        if ref.version is not None and (found is None or found.version != ref.version):
            raise Conflict(
                f"the field {quote(ref.name)} was {'reassigned' if found else 'deleted'} after this value "
                "was made from it; read the field again"
            )
        if found is None:
            names = [name for frame, name in self.fields if frame == ref.frame]
            raise NotFound(f"there is no field {quote(ref.name)}; there are {quote(names)}")
        return found.tensor

    def with_fields(self, changes: Mapping[tuple[Frame, str], Tensor | None]) -> "StoredGraph":
        """The next version. None deletes a field."""
        version, fields = self.version + 1, dict(self.fields)
        for key, tensor in changes.items():
            if tensor is None:
                fields.pop(key, None)
            else:
                fields[key] = Field(tensor, version)
        return dataclasses.replace(self, fields=fields, version=version)

    @cached_property
    def sorted_side(self) -> str:
        """`src` if the edges are in order of source alone, else `dst`."""
        in_order = {side: all(r.is_sorted(side) for r in self.relations.values()) for side in ("src", "dst")}
        return "src" if in_order["src"] and not in_order["dst"] else "dst"

    @cached_property
    def description(self) -> Document:
        fields = [
            {
                "name": name,
                **({"ntype": frame} if isinstance(frame, str) else {"etype": list(frame)}),
                "dtype": arrays.dtype_of(field.tensor),
                "shape": list(field.tensor.shape),
                "version": field.version,
            }
            for (frame, name), field in self.fields.items()
        ]
        parts: list[Relation | Tensor] = [*self.relations.values(), *(f.tensor for f in self.fields.values())]
        return {
            "name": self.name,
            "id": self.id,
            "version": self.version,
            "num_nodes": sum(self.num_nodes.values()),
            "num_edges": sum(relation.num_edges for relation in self.relations.values()),
            "node_types": [{"ntype": ntype, "num_nodes": count} for ntype, count in self.num_nodes.items()],
            "relations": [{"etype": list(etype), "num_edges": r.num_edges} for etype, r in self.relations.items()],
            "fields": fields,
            "id_dtype": self.id_dtype,
            "keyed": self.keys is not None,
            "device": self.device,
            "bytes": sum(part.nbytes for part in parts),
        }
