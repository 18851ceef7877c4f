"""Edits and transactions, with the program that a transaction runs on its changes."""

from fanin.protocol import commands
from fanin.protocol.commands import Document, Edit, Transact
from fanin_service.serving.programs import Programs
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.mutate import edits
from fanin_service.store.mutate.changes import Change, Revision, Step
from fanin_service.store.residency.lease import Lease


class Write:
    """One request."""

    def __init__(self, command: Edit | Transact) -> None:
        self._first, *others = edits.steps_of(command)
        self._steps: list[Step] = [self._unless_repeated, *others]
        self._is_repeated = False

    def edit(self, lease: Lease, command: Edit) -> Document:
        if isinstance(command, commands.Removal):
            return self.reply(lease.shrink(command.graph, self._unless_repeated))
        return self.reply(lease.update(command.graph, self._unless_repeated).description)

    def transact(self, programs: Programs, lease: Lease, command: Transact) -> Document:
        """The program runs first, so that a failure stores nothing. It runs again if another write then comes first."""
        answer: Document = {}

        def tried(graph: StoredGraph) -> Revision | None:
            nonlocal answer
            revision = self.revise(lease, graph)
            answer = programs.answer(lease, revision.graph if revision else graph, command.run) if command.run else {}
            return revision

        first = tried(seen := lease.get(command.graph))
        if command.commit:
            stored = lease.commit(seen.ref, lambda latest: first if latest is seen else tried(latest))
            return self.reply(stored.description) | {"committed": True} | answer
        versions = dict.fromkeys(["version", "graph_version"] if answer else ["version"], seen.version)
        return self.reply((first.graph if first else seen).description) | {"committed": False} | answer | versions

    def revise(self, lease: Lease, latest: StoredGraph) -> Revision | None:
        return lease.revised(latest, self._steps)

    def _unless_repeated(self, graph: StoredGraph) -> Change | None:
        self._is_repeated = (change := self._first(graph)) is None
        return change

    def reply(self, description: Document) -> Document:
        return {name: description[name] for name in ("version", "num_nodes", "num_edges")} | {
            "repeated": self._is_repeated
        }
