"""`g.ndata`, `g.edata` and their kin: the fields of one set of nodes or edges, as a mapping."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from fanin import commands, evaluation, values
from fanin.builder import Builder, fields_of
from fanin.commands import Document, FieldRef, Frame
from fanin.dynamo import opaque_methods
from fanin.errors import InvalidArgument, NotFound, quote

if TYPE_CHECKING:
    from fanin.graphs import Graph


@opaque_methods
class Fields(MutableMapping[str, Any]):
    """Reading a field gives a lazy Value of it as it is now. Assigning an array or a Value stores it.

    Where the mapping spans several node types or relations, a field is a dict by type, as in DGL.
    """

    def __init__(self, graph: "Graph", frames: list[Frame]) -> None:
        self._graph, self._frames = graph, frames

    def __repr__(self) -> str:
        return f"<fields {list(self)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._frames_by_name(self._graph.describe()))

    def __len__(self) -> int:
        return len(self._frames_by_name(self._graph.describe()))

    def __contains__(self, name: object) -> bool:
        return name in self._frames_by_name(self._graph.describe())

    def __getitem__(self, name: str) -> Any:
        description = self._graph.describe()
        if len(self._frames) == 1:
            return self._read(description, self._frames[0], name)
        return {frame: self._read(description, frame, name) for frame in self._holders(description, name)}

    def __setitem__(self, name: str, data: Any) -> None:
        self.update({name: data})

    def __delitem__(self, name: str) -> None:
        for frame in self._holders(self._graph.describe(), name):
            self._graph.client.send(commands.DeleteField(FieldRef(self._graph.ref, frame, name)))

    def update(self, fields: Any = (), /, **more: Any) -> None:
        """Store several fields in one request: all of them, or none."""
        builder, writes = Builder(), []
        for name, data in dict(fields, **more).items():
            commands.check_name(name, "field")
            for frame, rows in self._by_frame(name, data).items():
                domain = builder.frame(self._graph, frame)
                writes.append((name, builder.operand(rows, f"the field {quote(name)}", domain)))
        if writes:
            evaluation.store(builder, writes)

    def pop(self, name: str, *default: Any) -> Any:
        """Delete a field and return its data. A lazy Value of it would have nothing left to read."""
        if default and name not in self:
            return default[0]
        data = self[name]
        fetched = self._graph.fetch(*(data.values() if isinstance(data, dict) else [data]))
        del self[name]
        return dict(zip(data, fetched, strict=True)) if isinstance(data, dict) else fetched[0]

    def _read(self, description: Document, frame: Frame, name: str) -> Any:
        builder = Builder(described={self._graph.ref: description})
        domain = builder.frame(self._graph, frame)
        return values.lazy(builder, builder.field(domain, name, f"the field {quote(name)}", pinned=True))

    def _frames_by_name(self, description: Document) -> dict[str, list[Frame]]:
        found: dict[str, list[Frame]] = {}
        for frame in self._frames:
            for name in fields_of(description, frame):
                found.setdefault(name, []).append(frame)
        return found

    def _holders(self, description: Document, name: str) -> list[Frame]:
        found = self._frames_by_name(description)
        if name not in found:
            raise NotFound(f"there is no field {quote(name)}; there are {quote(list(found))}")
        return found[name]

    def _by_frame(self, name: str, data: Any) -> dict[Frame, Any]:
        if isinstance(data, Mapping):
            resolve = self._graph.to_ntype if isinstance(self._frames[0], str) else self._graph.to_canonical_etype
            return {resolve(key): rows for key, rows in data.items()}
        if len(self._frames) > 1:
            raise InvalidArgument(
                f"the field {quote(name)} could belong to any of {quote(self._frames)}; pass a dict by type, "
                "or use srcdata, dstdata, nodes[type].data or edges[relation].data"
            )
        return {self._frames[0]: data}
