"""`g.ndata`, `g.edata` and their kin: the fields of one set of nodes or edges, as a mapping."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from fanin import arrays, commands, evaluation, values
from fanin.builder import Builder, Descriptions, count_of, fields_of
from fanin.commands import FieldRef, Frame
from fanin.dynamo import opaque_methods
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.scopes import DELETED

if TYPE_CHECKING:
    from fanin.graphs import Graph


class FieldReader:
    """A graph's private and stored fields, for the length of one call. It asks the engine at most once."""

    def __init__(self, graph: "Graph") -> None:
        private = graph.scopes.fields
        self.graph, self._private = graph, {} if private is None else private
        self.described: Descriptions = {}

    def describe(self) -> commands.Document:
        if not self.described:
            self.described[self.graph.ref] = self.graph.describe()
        return self.described[self.graph.ref]

    def names(self, frame: Frame) -> list[str]:
        names = dict.fromkeys([*fields_of(self.describe(), frame), *(name for f, name in self._private if f == frame)])
        return [name for name in names if self._private.get((frame, name)) is not DELETED]

    def read(self, frame: Frame, name: str) -> Any:
        """A private field as it was set, or a stored one as a lazy Value."""
        found = self._private.get((frame, name))
        if found is not None and found is not DELETED:
            return found
        if name not in (names := self.names(frame)):
            kind = "node" if isinstance(frame, str) else "edge"
            raise NotFound(f"there is no {kind} field {quote(name)}; there are {quote(names)}")
        builder = Builder(described=self.described)
        domain = builder.frame(self.graph, frame)
        return values.lazy(builder, builder.field(domain, name, f"the field {quote(name)}", pinned=True))


@opaque_methods
class Fields(MutableMapping[str, Any]):
    """Reading a stored field gives a lazy Value of it as it is now. Assigning an array or a Value stores it.

    Inside `local_scope`, an assignment is private instead, and reads back as it was given.
    Where the mapping spans several node types or relations, a field is a dict by type, as in DGL.
    """

    def __init__(self, graph: "Graph", frames: list[Frame]) -> None:
        self._graph, self.frames = graph, frames

    def __repr__(self) -> str:
        return f"<fields {list(self)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __getitem__(self, name: str) -> Any:
        reader = FieldReader(self._graph)
        if len(self.frames) == 1:
            return reader.read(self.frames[0], name)
        return {frame: reader.read(frame, name) for frame in self._holders(reader, name)}

    def __setitem__(self, name: str, data: Any) -> None:
        self.update({name: data})

    def __delitem__(self, name: str) -> None:
        private = self._graph.scopes.fields
        for frame in self._holders(FieldReader(self._graph), name):
            if private is None:
                self._graph.client.send(commands.DeleteField(FieldRef(self._graph.ref, frame, name)))
            else:
                private[frame, name] = DELETED

    def update(self, fields: Any = (), /, **more: Any) -> None:
        """Set several fields in one request: all of them, or none."""
        given = dict(fields, **more).items()
        assign(
            self._graph, {(frame, name): rows for name, x in given for frame, rows in self._by_frame(name, x).items()}
        )

    def pop(self, name: str, *default: Any) -> Any:
        """Delete a field and return it. A stored one comes as data, since a lazy Value would have nothing to read."""
        if default and name not in self:
            return default[0]
        data = self[name]
        if self._graph.scopes.fields is None:
            fetched = self._graph.fetch(*(data.values() if isinstance(data, dict) else [data]))
            data = dict(zip(data, fetched, strict=True)) if isinstance(data, dict) else fetched[0]
        del self[name]
        return data

    def _names(self) -> list[str]:
        reader = FieldReader(self._graph)
        return list(dict.fromkeys(name for frame in self.frames for name in reader.names(frame)))

    def _holders(self, reader: FieldReader, name: str) -> list[Frame]:
        holders = [frame for frame in self.frames if name in reader.names(frame)]
        if not holders:
            raise NotFound(f"there is no field {quote(name)}; there are {quote(self._names())}")
        return holders

    def _by_frame(self, name: str, data: Any) -> dict[Frame, Any]:
        if isinstance(data, Mapping):
            resolve = self._graph.to_ntype if isinstance(self.frames[0], str) else self._graph.to_canonical_etype
            return {resolve(key): rows for key, rows in data.items()}
        if len(self.frames) > 1:
            raise InvalidArgument(
                f"the field {quote(name)} could belong to any of {quote(self.frames)}; pass a dict by type, "
                "or use srcdata, dstdata, nodes[type].data or edges[relation].data"
            )
        return {self.frames[0]: data}


def assign(graph: "Graph", fields: Mapping[tuple[Frame, str], Any]) -> None:
    """Set fields together: privately inside a local scope, else in the store."""
    for _, name in fields:
        commands.check_name(name, "field")
    private = graph.scopes.fields
    if private is not None:
        reader = FieldReader(graph)
        private.update({key: _private_field(reader, *key, data) for key, data in fields.items()})
    elif fields:
        builder = Builder()
        rows = [
            (name, builder.operand(x, f"the field {quote(name)}", builder.frame(graph, frame)))
            for (frame, name), x in fields.items()
        ]
        evaluation.store(builder, rows)


def _private_field(reader: FieldReader, frame: Frame, name: str, data: Any) -> Any:
    graph, label = reader.graph, f"the field {quote(name)}"
    always_torch = graph.scopes.as_dgl
    if isinstance(data, values.Value):
        builder = Builder()
        lazy = values.lazy(builder, builder.operand(data, label, builder.frame(graph, frame)))
        return lazy.torch() if always_torch else lazy
    array, count = arrays.as_array(data, label), count_of(reader.describe(), frame)
    if array.shape[:1] != (count,):
        members = "nodes" if isinstance(frame, str) else "edges"
        raise InvalidArgument(
            f"{label} has shape {tuple(array.shape)}, but there are {count} {members}; pass one row for each"
        )
    return arrays.to_torch(array) if always_torch else array
