"""The graphs that an engine holds, by name."""

import threading
from collections.abc import Mapping

from torch import Tensor

from fanin.commands import Frame, GraphRef
from fanin.errors import Conflict, NotFound, quote
from fanin_service.store.graph import StoredGraph

Changes = Mapping[GraphRef, Mapping[tuple[Frame, str], Tensor | None]]


class Catalog:
    """Reads take no lock, since a graph's versions never change."""

    def __init__(self) -> None:
        self._graphs: dict[str, StoredGraph] = {}
        self._writing = threading.RLock()  # the collector may drop an unnamed graph in the middle of a write

    def get(self, ref: GraphRef) -> StoredGraph:
        graph = self._graphs.get(ref.name)
        if graph is None:
            raise NotFound(f"there is no graph {quote(ref.name)}")
        if ref.id is not None and ref.id != graph.id:
            raise Conflict(f"the graph {quote(ref.name)} was replaced; get the new one with client.graph(name)")
        return graph

    def all(self) -> list[StoredGraph]:
        return sorted(self._graphs.copy().values(), key=lambda graph: graph.name)

    def check_free(self, name: str) -> None:
        if name in self._graphs:
            raise Conflict(f"the graph {quote(name)} exists; pass replace=true to take its name")

    def add(self, graph: StoredGraph, replace: bool) -> None:
        with self._writing:
            if not replace:
                self.check_free(graph.name)
            self._graphs[graph.name] = graph

    def remove(self, ref: GraphRef) -> None:
        with self._writing:
            del self._graphs[self.get(ref).name]

    def commit(self, changes: Changes) -> None:
        """Set or delete fields: all of them, or none."""
        with self._writing:
            self._graphs.update({ref.name: self.get(ref).with_fields(fields) for ref, fields in changes.items()})
