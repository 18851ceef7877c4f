"""Deploying, activating and rolling back. A version is compiled, and its layers filled, before any caller gets it."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from fanin import arrays
from fanin.errors import Conflict, quote
from fanin.ir import postorder
from fanin.protocol import commands
from fanin.protocol.commands import Activate, Deploy, Document, Rollback, RunProgram
from fanin_service.runtime.runner import Runner
from fanin_service.serving import deployments, pairs
from fanin_service.serving.answers import Answer, absent, slot_for
from fanin_service.serving.keeper import KEPT, Keeper, passing_failures
from fanin_service.serving.kept import Visit
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.program import Program, name_and_number, slot_of, versions_in
from fanin_service.store.mutate.changes import Change
from fanin_service.store.residency.lease import Lease, Leasing

MOST_VERSIONS = 10
_SHARE_OF_LIMIT = 1 / 4  # for the weights of a program's other versions


def listed(description: Document, name: str) -> Document:
    """From a description, so that the graph need not be on the device."""
    if not (own := [each for each in versions_in(description).values() if each["name"] == name]):
        raise absent(description, name)
    latest = max(each["activated"] for each in own)
    own.sort(key=lambda each: each["program_version"])
    renamed = (each | {"version": each["program_version"], "graph_version": each["version"]} for each in own)
    return {"versions": [each | {"active": 0 < each["activated"] == latest} for each in renamed]}


class Versions:
    def __init__(self, runner: Runner, keeper: Keeper, leased: Leasing) -> None:
        self._runner, self._keeper, self._leased = runner, keeper, leased

    def change(self, command: Deploy | Activate | Rollback) -> Document:
        """Describes the version that was deployed, or that now serves."""
        graph, slot, more = self._leased(self._deploy if isinstance(command, Deploy) else self._switch, command)
        if graph.serving.get(command.name) == slot:
            self.settle(graph, slot)
        return graph.programs[slot].describe(slot) | more

    def prepare(self, lease: Lease, graph: StoredGraph, slot: str) -> None:
        """One run checks a version against the graph and compiles it. The active one keeps its layers meanwhile."""
        (name, number), program = name_and_number(slot), graph.programs[slot]
        needs_time = "window" in program.defaults or any(x.op == "query_time" for x in postorder(program.outputs))
        command = RunProgram(graph.ref, name, as_of=np.array(0) if needs_time else None, version=number)
        trial = Answer(self._runner, self._keeper, lease, graph, command)
        first = np.arange(min(1, *(graph.count(x.rows.attrs["ntype"]) for x in program.values)), dtype=np.int32)
        if program.is_paired:
            pairs.scores_of(trial, *(trial.computed(range(i, i + 1), first)[0] for i in (0, 1)))
        else:
            trial.computed(range(len(program.values)), first)
        _drop_layers(lease, graph, name, {slot, *_served(_of(graph, name))[-2:]})
        self._keeper.visit(trial.lease, graph, slot, Visit.compile)
        if not lease.is_limited or 2 * graph.nbytes < (lease.limit or 0):  # or the pass might refuse the request
            with passing_failures():
                self._keeper.warm(lease, graph, slot)

    def settle(self, graph: StoredGraph, slot: str) -> None:
        """A version that has begun to serve gets the room of its forerunner's layers, if it had none."""

        def work(lease: Lease, _: None) -> None:
            if not lease.derived.peek(graph.programs[slot].deployment, KEPT):
                _drop_layers(lease, graph, name_and_number(slot)[0], {slot})

        self._leased(work, None)
        self._keeper.fill(graph.ref, slot)

    def _deploy(self, lease: Lease, command: Deploy) -> tuple[StoredGraph, str, Document]:
        commands.check_name(name := command.name, "program")
        graph = lease.get(command.graph)
        lease.reserve(sum(binding.nbytes for binding in command.bindings if arrays.is_array(binding)))
        program = deployments.program_of(self._runner.target, graph, command)
        slot, more = _next_slot(graph, name), {}
        self.prepare(lease, dataclasses.replace(graph, programs={**graph.programs, slot: program}), slot)

        def change_for(latest: StoredGraph) -> Change:
            nonlocal slot, more
            if program.tables and latest.nodes_renumbered > graph.version:
                raise Conflict("nodes were removed while the program was being deployed; deploy it again")
            slot, dropped = _next_slot(latest, name), _outgrown(latest, name, program, command.activate, lease.limit)
            lost = f"the memory limit leaves no room for the last version of {quote(name)}, so it cannot be rolled back"
            more = {"warnings": [lost]} if latest.serving.get(name) in dropped else {}
            activated = {slot: True} if command.activate else {}
            return Change(programs={**dict.fromkeys(dropped), slot: program}, activated=activated)

        return lease.update(graph.ref, change_for), slot, more

    def _switch(self, lease: Lease, command: Activate | Rollback) -> tuple[StoredGraph, str, Document]:
        def target_in(graph: StoredGraph) -> str:
            if isinstance(command, Activate):
                return slot_for(graph, command.name, command.version)
            slot_for(graph, command.name)
            if len(served := _served(_of(graph, command.name))) < 2:
                raise Conflict(f"the program {quote(command.name)} has no version that served before this one")
            return served[-2]

        def change_for(latest: StoredGraph) -> Change | None:
            if (slot := target_in(latest)) == (active := latest.serving.get(command.name)):
                return None
            return Change(activated={slot: True} if isinstance(command, Activate) else {active or "": False})

        self.prepare(lease, graph := lease.get(command.graph), target_in(graph))
        changed = lease.update(graph.ref, change_for)
        return changed, changed.serving[command.name], {}


def _of(graph: StoredGraph, name: str) -> dict[str, Program]:
    """Oldest first."""
    slots = sorted((slot for slot in graph.programs if name_and_number(slot)[0] == name), key=name_and_number)
    return {slot: graph.programs[slot] for slot in slots}


def _served(versions: Mapping[str, Program]) -> list[str]:
    """The active one is last, and each rollback goes one further back."""
    return sorted((slot for slot, each in versions.items() if each.activated), key=lambda x: versions[x].activated)


def _next_slot(graph: StoredGraph, name: str) -> str:
    return slot_of(name, 1 + max((name_and_number(slot)[1] for slot in _of(graph, name)), default=0))


def _outgrown(graph: StoredGraph, name: str, new: Program, activates: bool, limit: int | None) -> list[str]:
    """The versions that make way for a new one: the oldest first, and last the one that a rollback would serve."""
    versions = _of(graph, name)
    served = _served(versions)
    staying = [] if activates else served[-1:]
    fallback = served[: len(served) - len(staying)][-1:]
    others = [slot for slot in versions if slot not in staying + fallback] + fallback
    sizes = [versions[slot].settled_bytes for slot in others]
    rest = graph.settled_bytes - sum(sizes) + new.settled_bytes
    room = min(_SHARE_OF_LIMIT * limit, (limit - rest) / 2) if limit else sum(sizes)
    count = max(0, len(versions) + 1 - MOST_VERSIONS)
    while count < len(others) and sum(sizes[count:]) > max(room, 0):
        count += 1
    return others[:count]


def _drop_layers(lease: Lease, graph: StoredGraph, name: str, but: set[str]) -> None:
    for slot, program in _of(graph, name).items():
        if slot not in but:
            lease.derived.drop(program.deployment, KEPT)
