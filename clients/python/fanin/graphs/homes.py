"""Where a handle's fields live. That is chosen when the handle is made, and the handle asks its home what to do."""

import contextlib
import threading
from collections.abc import Container, Iterator, Mapping, MutableMapping
from typing import Any, Self

from fanin import arrays
from fanin.arrays import Array
from fanin.errors import InvalidArgument, quote
from fanin.ir.rules import EdgeType
from fanin.lazy.values import Value
from fanin.protocol.commands import Frame, GraphRef
from fanin.torch_hooks import dynamo
from fanin.torch_hooks.traceable import Scoped

Private = MutableMapping[tuple[Frame, str], Any]

DELETED = object()  # hides a stored field


class _OpenScope(threading.local):
    fields: Private | None = None


_NEVER_OPEN = _OpenScope()


class StoredFields(Scoped):
    """Fields are stored in the engine, but for those set inside a local scope.

    A handle shares its home with its views. Each thread has its own open scopes.
    """

    own: Private | None = None  # the private fields outside any scope
    grows_for_edges = False  # whether an edge to a node that is out of range adds nodes first
    starts_as_draft = False  # whether a small graph on the CPU waits in its handle until the engine needs it
    time_field: str | None = None  # as this handle has set it
    _open = _NEVER_OPEN  # until a scope first is

    def __init__(self) -> None:
        self.pending: dict[Frame, list[Any]] = {}  # what `send` has left, by relation
        self._traced: Private | None = None  # the open scope's fields, while Dynamo traces it

    @classmethod
    def detached(cls, private: Private | None) -> Self:
        home = object.__new__(cls)
        home.own = None if cls is StoredFields else private
        home.pending, home._traced = {}, private
        return home

    @property
    def private(self) -> Private | None:
        """The private fields, or None where assignments are stored."""
        if self._traced is not None:
            return self._traced
        return self.own if self._open is _NEVER_OPEN or (fields := self._open.fields) is None else fields

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        if self._traced is not None or dynamo.is_tracing():
            before, self._traced = self._traced, dict(self.private or {})
            try:
                yield
            finally:
                self._traced = before
            return
        scope = vars(self).get("_open") or vars(self).setdefault("_open", _OpenScope())
        outer, scope.fields = scope.fields, dict(self.private or {})
        try:
            yield
        finally:
            scope.fields = outer

    def torch_device(self) -> Any:
        return next((x.device for x in (self.private or {}).values() if arrays.is_torch(x)), None)

    # The homes of other handles.

    def derived(self, fields: Private, device: Any) -> "StoredFields":
        """For a graph made from this one, which takes these private fields along."""
        return PrivateFields(fields) if fields or self.private is not None else StoredFields()

    def branched(self, edges: GraphRef) -> "StoredFields":
        """For another handle on the same edges, with private fields of its own."""
        return PrivateFields(dict(self.private or {}))

    # The rules that DGL's graphs have otherwise.

    def kept(self, data: Array | Value) -> Array | Value:
        """What a private field holds when it is set to this."""
        return data

    def answers_lazily(self) -> bool:
        """Whether a vertex program that reads a stored field gives a Value."""
        return True

    def follows(self, reads_callers_arrays: bool) -> bool:
        """Whether a result takes the graph's kind of array, and not that of the arrays that it was computed from."""
        return not reads_callers_arrays

    def to_store(self, given: Mapping[str, Array], held: Mapping[str, Array]) -> dict[str, Array]:
        """Those of an append's fields that go to the engine."""
        return {name: x for name, x in given.items() if name not in held}

    def show_engine(self, g: Any, name: str | None) -> None:
        """The engine is about to sample by its own fields of this name, as times or as weights."""
        if any(each == name and x is not DELETED for (_, each), x in (self.private or {}).items()):
            raise InvalidArgument(
                f"the field {quote(name)} is private to this handle; store it, for the engine to read"
            )

    def after_assigning(self, g: Any, names: Container[str | None]) -> None:
        pass

    def before_edit(self, g: Any) -> None:
        pass

    def before_new_edges(self, g: Any, etype: EdgeType, src: Any, dst: Any) -> None:
        pass

    def copied_to(self, g: Any, device: Any) -> Any:
        """The graph on another device's engine, or None if it stays on its own."""
        return None

    def pickled(self, g: Any) -> Any:
        """What `__reduce__` returns, or None if the handle only refers to a graph that is stored."""
        return None


class PrivateFields(StoredFields):
    """Every field that is set belongs to the handle, as in a block or a `local_var`. Stored ones show through."""

    def __init__(self, fields: Private) -> None:
        super().__init__()
        self.own = fields

    def answers_lazily(self) -> bool:
        return False
