"""A deployed program: a value, with its weights, that reads its graph's fields by name."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from fanin import arrays
from fanin.ir import Node, build, make, wire
from fanin.protocol.commands import Binding, Document, FieldRef, GraphRef


@dataclass(frozen=True, eq=False)
class Program:
    output: Node  # a row for each node of one type
    bindings: tuple[Binding, ...]
    version: int = 0  # of the graph, when it was deployed
    defaults: Document = dataclasses.field(default_factory=dict)  # of a run's sampling

    @classmethod
    def of(cls, output: Node, bindings: Sequence[Binding], ref: GraphRef, keep: Callable[[Any], Tensor]) -> "Program":
        def kept(binding: Binding) -> Binding:
            if isinstance(binding, FieldRef):
                return FieldRef(ref, binding.frame, binding.name)
            return ref if isinstance(binding, GraphRef) else keep(binding) if arrays.is_array(binding) else binding

        return cls(output, tuple(map(kept, bindings)))

    @classmethod
    def decode(cls, part: Document, ref: GraphRef, version: int, keep: Callable[[Any], Tensor]) -> "Program":
        def binding(raw: Any) -> Binding:
            if not isinstance(raw, dict):
                return raw
            if (frame := raw.get("frame")) is None:
                return ref
            return FieldRef(ref, frame if isinstance(frame, str) else tuple(frame), raw["field"])

        (output,) = wire.decode(**part["program"])
        program = cls.of(output, list(map(binding, part["inputs"])), ref, keep)
        return dataclasses.replace(program, version=version, defaults=part.get("defaults", {}))

    def encode(self) -> Document:
        def raw(binding: Binding) -> Any:
            if isinstance(binding, FieldRef):
                return {"frame": binding.frame, "field": binding.name}
            return {} if isinstance(binding, GraphRef) else binding.cpu() if isinstance(binding, Tensor) else binding

        inputs = list(map(raw, self.bindings))
        return {"program": wire.encode([self.output]), "inputs": inputs, "defaults": self.defaults}

    @property
    def ntype(self) -> str:
        return self.output.rows.attrs["ntype"]

    @cached_property
    def nbytes(self) -> int:
        return sum(binding.nbytes for binding in self.bindings if isinstance(binding, Tensor))

    @cached_property
    def for_rows(self) -> Node:
        """The output at some positions. Their count and they themselves are bound after the program's own inputs."""
        rows = make("rows", slot=len(self.bindings))
        ids = make("input", rows, slot=len(self.bindings) + 1, shape=(), dtype="int64", label="'nodes'")
        return build.take(self.output, ids, "'nodes'")

    def describe(self, name: str) -> Document:
        return {
            "name": name,
            "ntype": self.ntype,
            "dtype": self.output.dtype,
            "shape": list(self.output.shape),
            "fields": sorted({binding.name for binding in self.bindings if isinstance(binding, FieldRef)}),
            "version": self.version,
            "bytes": self.nbytes,
            **({"defaults": self.defaults} if self.defaults else {}),
        }
