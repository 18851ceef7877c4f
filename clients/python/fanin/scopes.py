"""Fields and messages that belong to a handle, and never reach the store."""

import contextlib
import sys
import threading
from collections.abc import Iterator, MutableMapping
from typing import Any

from fanin import arrays
from fanin.commands import Frame

Private = MutableMapping[tuple[Frame, str], Any]

DELETED = object()  # hides a stored field
_NEVER_OPEN = threading.local()


class Scopes:
    """Shared by a handle and its views. Each thread has its own open scopes."""

    def __init__(self, permanent: Private | None = None, as_dgl: bool = False) -> None:
        self.permanent = permanent  # of a block, a `local_var`, or a graph from `fanin.graph`
        self.as_dgl = as_dgl  # the last, whose fields are always torch's
        self.pending: dict[Frame, list[Any]] = {}  # what `send` has left, by relation
        self.traced: Private | None = None  # the open scope's, while Dynamo traces it
        self._open = threading.local()

    @classmethod
    def detached(cls, as_dgl: bool) -> "Scopes":
        """One that Dynamo can make."""
        scopes = object.__new__(cls)
        scopes.permanent, scopes.as_dgl, scopes.pending, scopes.traced = None, as_dgl, {}, None
        scopes._open = _NEVER_OPEN
        return scopes

    @property
    def fields(self) -> Private | None:
        """The private fields, or None where assignments are stored."""
        return self.traced if self.traced is not None else getattr(self._open, "fields", self.permanent)

    @contextlib.contextmanager
    def enter(self) -> Iterator[None]:
        if self.traced is not None or (
            sys.modules.get("torch") and sys.modules["torch"].compiler.is_dynamo_compiling()
        ):
            before, self.traced = self.traced, dict(self.fields or {})
            try:
                yield
            finally:
                self.traced = before
            return
        outer = dict(vars(self._open))
        self._open.fields = dict(self.fields or {})
        try:
            yield
        finally:
            vars(self._open).clear()
            vars(self._open).update(outer)

    def torch_device(self) -> Any:
        return next((x.device for x in (self.fields or {}).values() if arrays.is_torch(x)), None)
