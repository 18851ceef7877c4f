"""`g.ndata`, `g.edata` and their kin: the fields of one set of nodes or edges, as a mapping."""

import functools
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from fanin import arrays
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.graphs.core import GraphCore
from fanin.graphs.homes import DELETED
from fanin.lazy import evaluation, values
from fanin.lazy.builder import Builder, Descriptions
from fanin.protocol import commands, times
from fanin.protocol.commands import FieldRef, Frame
from fanin.protocol.descriptions import batch_sizes_of, count_of, fields_of
from fanin.torch_hooks.dynamo import opaque_methods
from fanin.torch_hooks.traceable import Traceable

MOST_LISTED = 10


class FieldReader:
    """A graph's private and stored fields, for the length of one call. It asks the engine at most once."""

    def __init__(self, graph: GraphCore) -> None:
        private = graph.home.private
        self.graph, self._private = graph, {} if private is None else private
        self.described: Descriptions = {}

    def describe(self) -> commands.Document:
        if not self.described:
            self.described[self.graph.ref] = self.graph.describe()
        return self.described[self.graph.ref]

    def count(self, frame: Frame) -> int:
        return draft.counts[frame] if (draft := self.graph._current_draft()) else count_of(self.describe(), frame)

    def batch_sizes(self, frame: Frame) -> list[int]:
        return self.graph.batch_sizes(frame) if self.graph._sizes else batch_sizes_of(self.describe(), frame)

    def names(self, frame: Frame) -> list[str]:
        stored = () if self.graph._current_draft() else fields_of(self.describe(), frame)
        names = dict.fromkeys([*stored, *(name for f, name in self._private if f == frame)])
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
class Fields(MutableMapping[str, Any], Traceable):
    """Reading a stored field gives a lazy Value of it as it is now. Assigning an array or a Value stores it.

    Inside `local_scope`, an assignment is private instead, and reads back as it was given.
    Where the mapping spans several node types or relations, a field is a dict by type, as in DGL.
    """

    def __init__(self, graph: GraphCore, frames: Sequence[Frame], by_type: bool = False) -> None:
        self._graph, self.frames, self._by_type = graph, list(frames), by_type or len(frames) > 1

    def __repr__(self) -> str:
        reader, name = FieldReader(self._graph), self._graph.types.name
        listed = {frame: text for frame in self.frames if (text := fields_in_brief(reader, frame))}
        parts = [f"of {quote(name(frame))}: {text}" if self._by_type else text for frame, text in listed.items()]
        return f"<fields {'; '.join(parts)}>" if parts else "<no fields>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __getitem__(self, name: str) -> Any:
        reader = FieldReader(self._graph)
        if not self._by_type:
            return reader.read(self.frames[0], name)
        return {self._graph.types.name(frame): reader.read(frame, name) for frame in self._holders(reader, name)}

    def __setitem__(self, name: str, data: Any) -> None:
        self.update({name: data})

    def __delitem__(self, name: str) -> None:
        private = self._graph.home.private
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
        if self._graph.home.private is None:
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
            types = self._graph.types
            ours = {types.name(frame): frame for frame in self.frames}  # a block's sides share their names
            resolve: Any = types.node if isinstance(self.frames[0], str) else types.relation
            return {ours.get(key) or resolve(key): rows for key, rows in data.items()}
        if len(self.frames) > 1:
            raise InvalidArgument(
                f"the field {quote(name)} could belong to any of {quote(self.frames)}; pass a dict by type, "
                "or use srcdata, dstdata, nodes[type].data or edges[relation].data"
            )
        return {self.frames[0]: data}


def assign(graph: GraphCore, fields: Mapping[tuple[Frame, str], Any]) -> None:
    """Set fields together: privately inside a local scope, else in the store."""
    for _, name in fields:
        commands.check_name(name, "field")
    private = graph.home.private
    if private is not None:
        reader = FieldReader(graph)
        private.update({key: _private_field(reader, *key, data) for key, data in fields.items()})
        if graph.home.time_field:
            graph.home.after_assigning(graph, [name for _, name in fields])
    elif fields:
        dates = {key: times.portable(x, _label(key[1])) for key, x in fields.items() if times.are_dates(x)}
        fields = {**fields, **{key: each["counts"] for key, each in dates.items()}}
        builder = Builder()
        rows = [
            (name, builder.operand(x, f"the field {quote(name)}", builder.frame(graph, frame)))
            for (frame, name), x in fields.items()
        ]
        evaluation.store(builder, rows)
        set_codings(graph, {key: commands.Coding(each["unit"]) for key, each in dates.items()})


def set_codings(graph: GraphCore, codings: Mapping[tuple[Frame, str], commands.Coding]) -> None:
    for (frame, name), coding in codings.items():
        ntype, etype = (frame, None) if isinstance(frame, str) else (None, frame)
        graph.client.send(commands.SetCoding(graph.ref, name, ntype, etype, coding.unit, coding.categories))


def require_storable(fields: Iterable[tuple[str, arrays.Array]]) -> None:
    for name, array in fields:
        commands.check_name(name, "field")
        if arrays.is_torch(array) and array.requires_grad and arrays.grad_enabled():
            raise InvalidArgument(f"the field {quote(name)} requires grad, and a stored field has none; detach it")


def _private_field(reader: FieldReader, frame: Frame, name: str, data: Any) -> Any:
    graph, label = reader.graph, _label(name)
    if isinstance(data, values.Value):
        builder = Builder()
        return graph.home.kept(values.lazy(builder, builder.operand(data, label, builder.frame(graph, frame))))
    array, count = arrays.as_array(data, label), reader.count(frame)
    if array.shape[:1] != (count,):
        members = "nodes" if isinstance(frame, str) else "edges"
        raise InvalidArgument(
            f"{label} has shape {tuple(array.shape)}, but there are {count} {members}; pass one row for each"
        )
    return graph.home.kept(array)


@functools.lru_cache(256)
def _label(name: str) -> str:
    return f"the field {quote(name)}"


def fields_in_brief(reader: FieldReader, frame: Frame) -> str:
    """Each field's name, and the dtype and shape of one row."""
    names = reader.names(frame)
    shown = [f"{quote(name)} {arrays.row_type(reader.read(frame, name))}" for name in names[:MOST_LISTED]]
    return ", ".join(shortened(shown, len(names)))


def shortened(shown: list[str], count: int) -> list[str]:
    return shown if count == len(shown) else [*shown, f"and {count - len(shown):,} more"]
