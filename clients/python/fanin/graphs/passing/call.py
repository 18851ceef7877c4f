"""One message-passing call: the fields that it reads, and the writes that it commits together."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from fanin import arrays
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.graphs import schemes
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import FieldReader, assign
from fanin.ir import Node, build, integers, make
from fanin.lazy import call_cache, evaluation, values
from fanin.lazy.builder import Builder, Expression, note
from fanin.lazy.values import Value
from fanin.protocol.commands import Frame, check_name


class LazyFields(Mapping[str, Any]):
    """Fields that are only looked up when a function asks for them."""

    def __init__(self, names: Callable[[], Any], read: Callable[[str], Any]) -> None:
        self._names, self._read = names, read
        self._known: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            self._known[name] = self._read(name)
        return self._known[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())


def mapped(fields: Mapping[str, Any], change: Callable[[Any], Any]) -> LazyFields:
    return LazyFields(fields.keys, lambda name: change(fields[name]))


def layered(top: Mapping[str, Any], below: Mapping[str, Any]) -> LazyFields:
    return LazyFields(lambda: dict.fromkeys([*below, *top]), lambda name: (top if name in top else below)[name])


def existing(fields: Mapping[str, Any], what: str) -> LazyFields:
    def read(name: str) -> Any:
        if name not in fields:
            raise NotFound(f"there is no {what} {quote(name)}; there are {quote(list(fields))}")
        return fields[name]

    return LazyFields(fields.keys, read)


class Call:
    def __init__(self, graph: GraphCore, has_its_fields: bool = False) -> None:
        self.graph, self.reader = graph, FieldReader(graph)
        self._has_its_fields = has_its_fields  # among its arguments, as the call cache sees them
        self.writes: dict[tuple[Frame, str], Value] = {}
        self.read_lazy = False  # whether the caller gave a Value, and so wants Values back
        self._borrowed: dict[int, arrays.Array] = {}  # the caller's arrays, not copied
        self._ids: list[arrays.Array] = []

    def expression(self, body: Callable[[Builder], Node]) -> Expression:
        """Arrays in it are not copied, since most calls run before the caller can change them."""
        builder = Builder()
        builder.graph(self.graph)
        return Expression(body(builder), tuple(builder.bindings), builder.client)

    def domain(self, frame: Frame) -> Expression:
        return self.expression(lambda builder: builder.frame(self.graph, frame))

    def rows(self, data: Any, label: str, domain: Expression | None = None) -> Value:
        """A Value or an array of the caller's, with a row for each member of `domain`."""
        if not isinstance(data, Value):
            data = arrays.as_array(data, label)
            self._borrowed[id(data)] = data
        found = self.expression(lambda builder: builder.operand(data, label, builder.adopt(domain) if domain else None))
        return Value(found.node, found.bindings, found.client)

    def ids(self, ids: Any) -> Value:
        """Positions that this call has worked out."""
        self._ids.append(ids)
        found = self.expression(lambda builder: builder.ids(ids, "the selection"))
        return Value(found.node, found.bindings, found.client)

    def fields(self, frame: Frame) -> LazyFields:
        def read(name: str) -> Value:
            if not self._has_its_fields:
                note(None)
            data = self.reader.read(frame, name)
            self.read_lazy |= isinstance(data, Value) and (frame, name) in (self.graph.home.private or ())
            return self.rows(data, f"the field {quote(name)}", self.domain(frame))

        return LazyFields(lambda: self.reader.names(frame), read)

    def write(self, frame: Frame, results: Mapping[str, Value], ids: Value | None = None) -> None:
        """Set whole fields, or the rows `ids` of them. The other rows keep their data, or start as a new field's do."""
        fields = self.fields(frame)
        for name, rows in results.items():
            if ids is not None:
                old = fields[name] if name in fields else self.initial(frame, name, rows, self.domain(frame))
                rows = placed(name, rows, ids, self.domain(frame), old)
            self.writes[frame, name] = rows

    def initial(self, frame: Frame, name: str, like: Value, domain: Expression) -> Value | None:
        """What the field's initialiser gives the members of `domain`, or None for zeros."""
        if not schemes.initializer_of(self.graph, frame, name):
            return None
        rows = schemes.initial_rows(self.graph, frame, name, like, 0, domain.count())
        return self.rows(rows, f"the initial rows of {quote(name)}", domain)

    def commit(self) -> None:
        if self.graph.home.private is None:
            assign(self.graph, self.writes)
        elif self.writes:
            results = list(self.writes.values())
            lazy = self.read_lazy or not self.uses_arrays(results)
            assign(self.graph, dict(zip(self.writes, self.keep(results) if lazy else self.fetch(results), strict=True)))

    def uses_arrays(self, results: list[Value]) -> bool:
        ours = set(map(id, self._ids))
        return any(arrays.is_array(x) and id(x) not in ours for result in results for x in result.bindings)

    def keep(self, results: list[Value]) -> list[Value]:
        """The results, safe to hold on to: with copies of the caller's arrays."""
        copies = {key: arrays.snapshot(array) for key, array in self._borrowed.items()}
        return [Value(x.node, tuple(copies.get(id(each), each) for each in x.bindings), x.client) for x in results]

    def fetch(self, results: list[Value]) -> list[arrays.Array]:
        """Compute now: as torch if the arrays in them are, or if there are none and the graph is."""
        builder = Builder()
        nodes = [builder.adopt(result) for result in results]
        from_graph = self.graph.home.follows(self.uses_arrays(results))
        return evaluation.evaluate(builder, nodes, self.graph.torch_device if from_graph else None)


def run(graph: GraphCore, name: Hashable, reads: Sequence[tuple[Frame, str]], body: Callable[[Call], None]) -> None:
    """Make a call and commit it. If it only `reads` these fields, and they are tensors, it is remembered by `name`."""
    private = graph.home.private
    fields = tuple(map(private.get, reads)) if private else ()
    if private is None or not fields or not all(map(arrays.is_torch, fields)):
        body(call := Call(graph))
        call.commit()
        return

    def results(graph: GraphCore, *fields: arrays.Array) -> dict[tuple[Frame, str], arrays.Array]:
        body(call := Call(graph, has_its_fields=True))
        for _, field in call.writes:
            check_name(field, "field")
        return dict(zip(call.writes, call.fetch(list(call.writes.values())), strict=True))

    private.update(call_cache.call(name, results, (graph, *fields), {}))


def placed(name: str, rows: Value, ids: Value, domain: Expression, old: Value | None = None) -> Value:
    """A field with `rows` at the distinct `ids`, and elsewhere its old rows or 0."""

    def overwrite(new: Node, positions: Node, onto: Node, old: Node | None = None) -> Node:
        if old and old.dtype == "int64" and integers.is_integer(new):
            new = build.cast(new, "int64")
        old = old or build.expand(build.constant(0, new.dtype), onto, new.shape)
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise InvalidArgument(
                f"the field {quote(name)} has rows of {old.dtype}{list(old.shape)}, so some of them cannot "
                f"become {new.dtype}{list(new.shape)}; write another field"
            )
        return make("overwrite", old, new, make("index", positions, onto, label="the selection"))

    return values.apply_to(overwrite, rows, ids, domain, *([] if old is None else [old]))
