"""Edits and transactions, with the program that a transaction runs on its changes."""

from fanin.protocol import commands
from fanin.protocol.commands import Document, Edit, Transact
from fanin_service.serving.programs import Programs
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.mutate import edits
from fanin_service.store.mutate.changes import Change, Revision, Step
from fanin_service.store.residency.lease import Lease


class Write:
    """One request. A lease may start its work again, so it remembers whether it has committed."""

    def __init__(self, command: Edit | Transact) -> None:
        self._first, *others = edits.steps_of(command)
        self._steps: list[Step] = [self._unless_repeated, *others]
        self._is_repeated = False
        self._committed: StoredGraph | None = None

    def edit(self, lease: Lease, command: Edit) -> Document:
        if isinstance(command, commands.Removal):
            return self.reply(lease.shrink(command.graph, self._unless_repeated))
        return self.reply(lease.update(command.graph, self._unless_repeated).description)

    def transact(self, programs: Programs, lease: Lease, command: Transact) -> Document:
        """The program runs first, so that a failure stores nothing. It runs again if another write then comes first."""
        seen, answer = lease.get(command.graph), {}
        if self._committed is None:
            revision = lease.revised(seen, self._steps)
            changed = revision.graph if revision else seen
            answer = programs.answer(lease, changed, command.run) if command.run else {}
            if not command.commit:
                unchanged = dict.fromkeys(["version", "graph_version"][: 1 + bool(answer)], seen.version)
                unchanged["committed"] = False
                return self.reply(changed.description) | answer | unchanged
            self._committed = lease.commit(seen, self._steps, revision)
            if self._committed is not changed:
                answer = {}
        if command.run and not answer:
            answer = programs.answer(lease, self._committed, command.run)
        return self.reply(self._committed.description) | {"committed": True} | answer

    def revise(self, lease: Lease, latest: StoredGraph) -> Revision | None:
        return lease.revised(latest, self._steps)

    def _unless_repeated(self, graph: StoredGraph) -> Change | None:
        self._is_repeated = (change := self._first(graph)) is None
        return change

    def reply(self, description: Document) -> Document:
        return {name: description[name] for name in ("version", "num_nodes", "num_edges")} | {
            "repeated": self._is_repeated
        }
