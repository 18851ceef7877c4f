"""A deployed program: some values, with their weights, that read their graph's fields by name."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from fanin import arrays
from fanin.ir import Node, wire
from fanin.protocol.commands import Document, FieldRef, GraphRef
from fanin_kernels.targets.target import Target
from fanin_service.store.model.field import Field
from fanin_service.store.model.gaps import NO_GAPS, Gaps, Removal
from fanin_service.store.model.tables import with_tables

Keep = Callable[[Any], Tensor]


def slot_of(name: str, number: int) -> str:
    """What a graph keeps one version of a program under. No name has a slash."""
    return name if number == 1 else f"{name}/{number}"


def name_and_number(slot: str) -> tuple[str, int]:
    name, _, number = slot.partition("/")
    return name, int(number or 1)


def versions_in(description: Document) -> dict[str, Document]:
    """Every version of every program of a graph, by slot. Formats 1 and 2 have one of each, with no number."""
    listed = (*description["programs"], *description.get("idle_programs", ()))
    entries = ({"program_version": 1, "activated": each["version"]} | each for each in listed)
    return {slot_of(each["name"], each["program_version"]): each for each in entries}


class Deployment:
    """Stands for a program, as the source of derived data, while its tables follow the nodes."""


@dataclass(frozen=True, eq=False)
class Program:
    outputs: tuple[Node, ...]  # its `values`, and then the score of a pair if that is not their dot product
    bindings: tuple[Any, ...]  # a table is a Field
    tables: Mapping[int, str]  # the node type of each slot that has a row for each node
    form: Document  # those of `commands.PROGRAM_FORM` that were given
    defaults: Document  # of a run's sampling
    version: int = 0  # of the graph, when it was deployed
    activated: int = 0  # and when it last began to serve; or 0 if it never has, or was rolled back
    deployment: Deployment = dataclasses.field(default_factory=Deployment)

    @classmethod
    def of(
        cls,
        outputs: Sequence[Node],
        bindings: Sequence[Any],
        ref: GraphRef,
        keep: Keep,
        form: Document,
        defaults: Document,
        tables: Mapping[int, str] | None = None,
    ) -> "Program":
        if tables is None:
            outputs, bindings, tables = with_tables(outputs, bindings)

        def kept(slot: int, binding: Any) -> Any:
            if isinstance(binding, FieldRef):
                return FieldRef(ref, binding.frame, binding.name)
            if arrays.is_array(binding):
                return Field(keep(binding), 0) if slot in tables else keep(binding)
            return ref if isinstance(binding, GraphRef) else binding

        return cls(tuple(outputs), tuple(kept(*each) for each in enumerate(bindings)), tables, form, defaults)

    @classmethod
    def decode(
        cls, part: Document, ref: GraphRef, entry: Document, keep: Keep, target: Target, num_nodes: Mapping[str, int]
    ) -> "Program":
        """Its tables are brought up to date with the nodes that have come and gone since it was saved."""

        def binding(raw: Any) -> Any:
            if not isinstance(raw, dict):
                return raw
            if (frame := raw.get("frame")) is None:
                return ref
            return FieldRef(ref, frame if isinstance(frame, str) else tuple(frame), raw["field"])

        tables = dict(part["tables"]) if "tables" in part else None
        given = wire.decode(**part["program"]), list(map(binding, part["inputs"])), ref, keep
        program, gaps = cls.of(*given, part.get("form", {}), part.get("defaults", {}), tables), dict[str, Gaps]()
        for removal in part.get("removals", ()):
            gaps[removal["ntype"]] = gaps.get(removal["ntype"], NO_GAPS).opened(removal["removed"])
        program = program.following(target, num_nodes, {ntype: Removal(each.slots) for ntype, each in gaps.items()})
        for slot in program.tables:
            program.bindings[slot].merged()
        return dataclasses.replace(program, version=entry["version"], activated=entry["activated"])

    def encode(self) -> Document:
        def raw(binding: Any) -> Any:
            if isinstance(binding, FieldRef):
                return {"frame": binding.frame, "field": binding.name}
            if isinstance(binding, Field):
                return binding.on_host()
            return {} if isinstance(binding, GraphRef) else binding.cpu() if isinstance(binding, Tensor) else binding

        return {
            "program": wire.encode(self.outputs),
            "inputs": list(map(raw, self.bindings)),
            "tables": list(map(list, self.tables.items())),
            "form": self.form,
            "defaults": self.defaults,
        }

    def following(self, target: Target, num_nodes: Mapping[str, int], removed: Mapping[str, Removal]) -> "Program":
        """For a graph that has this many nodes after a removal. A new node's rows are 0."""
        bindings = list(self.bindings)
        for slot, ntype in self.tables.items():
            removal = removed.get(ntype)
            if (count := num_nodes[ntype] + (len(removal.ids) if removal else 0)) > bindings[slot].shape[0]:
                bindings[slot] = bindings[slot].patched(target, count, None, None, 0)
            bindings[slot] = bindings[slot].without(target, removal) if removal else bindings[slot]
        return dataclasses.replace(self, bindings=tuple(bindings)) if self.tables else self

    @property
    def is_paired(self) -> bool:
        return "pairs" in self.form

    @property
    def values(self) -> tuple[Node, ...]:
        """Each has a row for each node: of one type, or if it is paired, of either's own."""
        return self.outputs[:2] if self.is_paired else self.outputs

    @property
    def ntype(self) -> str:
        return self.outputs[0].rows.attrs["ntype"]

    @property
    def tensors(self) -> list[Tensor]:
        return [x.base if isinstance(x, Field) else x for x in self.bindings if isinstance(x, Tensor | Field)]

    @cached_property
    def _weight_bytes(self) -> int:
        return sum(x.nbytes for x in self.bindings if isinstance(x, Tensor))

    @property
    def settled_bytes(self) -> int:
        return self._weight_bytes + sum(self.bindings[slot].settled_bytes for slot in self.tables)

    @property
    def nbytes(self) -> int:
        return self._weight_bytes + sum(self.bindings[slot].nbytes for slot in self.tables)

    def describe(self, slot: str) -> Document:
        name, number = name_and_number(slot)
        return {
            "name": name,
            "program_version": number,
            "activated": self.activated,
            "ntype": self.ntype,
            "dtype": self.outputs[0].dtype,
            "shape": list(self.outputs[0].shape),
            "fields": sorted({binding.name for binding in self.bindings if isinstance(binding, FieldRef)}),
            "version": self.version,
            "bytes": self.settled_bytes,
            **self.form,
            **({"pairs": [value.rows.attrs["ntype"] for value in self.values]} if self.is_paired else {}),
            **({"defaults": self.defaults} if self.defaults else {}),
        }
