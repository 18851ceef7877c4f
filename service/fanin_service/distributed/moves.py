"""Commands that put a graph on the workers or take it back. Nothing changes unless its new home can hold it."""

import functools
from collections.abc import Callable
from typing import Any

from fanin.errors import FaninError, Unavailable
from fanin.protocol import commands
from fanin.protocol.commands import Distribute, Document, LoadPart, Undistribute
from fanin_service.distributed import holdings
from fanin_service.distributed.group import Job
from fanin_service.store.model import footprint
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.mutate import vertex_cuts
from fanin_service.store.mutate.part_uploads import PartUploads
from fanin_service.store.residency.catalog import Catalog
from fanin_service.store.residency.lease import Builder, Lease

_RETRY_SECONDS = 1


class Moves:
    def __init__(self, catalog: Catalog, build: Builder, on_workers: Callable[[Job], Any]) -> None:
        self._catalog, self._build, self._on_workers = catalog, build, on_workers
        self.uploads = PartUploads(catalog.mapped)

    def distribute(self, lease: Lease, command: Distribute) -> Document:
        def moved(graph: StoredGraph) -> StoredGraph:
            map_out = functools.partial(vertex_cuts.distributed, graph, command, self._catalog.mapped)
            return self._held(self._build(map_out, graph.nbytes))

        self._await_workers()
        return lease.move(command.graph, moved)

    def undistribute(self, lease: Lease, command: Undistribute) -> Document:
        def moved(graph: StoredGraph) -> StoredGraph:
            return self._build(lambda: vertex_cuts.gathered(graph, self._catalog.target), graph.nbytes)

        if not (graph := lease.get(command.graph)).placement:
            return graph.description
        lease.reserve(footprint.of_description(self._catalog.target, vertex_cuts.on_one_device(graph)))
        return lease.move(command.graph, moved)

    def load_part(self, lease: Lease, command: LoadPart) -> Document:
        if command.name is not None:
            commands.check_new_graph_name(command.name)
            if not command.replace:
                self._catalog.check_free(command.name)
        if command.part == 0:
            self._await_workers()
        graph = self._build(lambda: self.uploads.take(command), sum(s.ids.nbytes for s in command.shares.values()))
        if graph is None:
            return {}
        try:
            self._held(graph)
        except FaninError as error:
            if not isinstance(error, Unavailable) and error.retry_after is None:
                raise
            # The workers failed or are busy. Nothing is stored yet, so this part alone can be sent again.
            self.uploads.put_back(command, graph)
            raise error.retried_after(_RETRY_SECONDS) from None
        return lease.add(graph, command.replace)

    def _await_workers(self) -> None:
        """Before any long work, and before a graph's writers are kept waiting."""
        self._on_workers(lambda group: None)

    def _held(self, graph: StoredGraph) -> StoredGraph:
        self._on_workers(lambda group: holdings.hold_all(group, graph))
        return graph
