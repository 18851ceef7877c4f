"""Deploying a program, and answering with it."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable

import numpy as np
from torch import Tensor

from fanin import arrays
from fanin.errors import Conflict
from fanin.ir import postorder
from fanin.protocol import commands
from fanin.protocol.commands import Deploy, DescribePlan, Document, Run, RunProgram
from fanin_service import calls
from fanin_service.runtime.runner import Runner
from fanin_service.serving import deployments, pairs
from fanin_service.serving.answers import Answer, named, reply_of
from fanin_service.serving.batcher import Batcher
from fanin_service.serving.keeper import Keeper
from fanin_service.serving.kept import Visit
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.program import Program
from fanin_service.store.mutate.changes import Change
from fanin_service.store.residency.lease import Lease, Leasing


class _Outdated(Exception):
    """Nodes have moved, or the program has been replaced, since a request found its nodes."""


class Programs:
    def __init__(self, runner: Runner, leased: Leasing) -> None:
        self._runner, self._leased, self.batcher, self.keeper = runner, leased, Batcher(), Keeper(runner, leased)

    def deploy(self, command: Deploy) -> Document:
        described = self._leased(self._deploy, command)
        self.keeper.fill(command.graph, command.name)
        return described

    def _deploy(self, lease: Lease, command: Deploy) -> Document:
        commands.check_name(command.name, "program")
        graph = lease.get(command.graph)
        lease.reserve(sum(binding.nbytes for binding in command.bindings if arrays.is_array(binding)))
        program = deployments.program_of(self._runner.target, graph, command)
        self._try(lease, dataclasses.replace(graph, programs={command.name: program}), command.name)

        def change_for(latest: StoredGraph) -> Change:
            if program.tables and latest.nodes_renumbered > graph.version:
                raise Conflict("nodes were removed while the program was being deployed; deploy it again")
            return Change(programs={command.name: program})

        return lease.update(graph.ref, change_for).programs[command.name].describe(command.name)

    def _try(self, lease: Lease, graph: StoredGraph, name: str) -> None:
        """One run checks a program against the graph and compiles it, before any caller depends on it."""
        program = graph.programs[name]
        needs_time = "window" in program.defaults or any(x.op == "query_time" for x in postorder(program.outputs))
        trial = self._asked(lease, graph, RunProgram(graph.ref, name, as_of=np.array(0) if needs_time else None))
        first = np.arange(min(1, *(graph.count(x.rows.attrs["ntype"]) for x in program.values)), dtype=np.int32)
        if program.is_paired:
            pairs.scores_of(trial, *(trial.computed(range(i, i + 1), first)[0] for i in (0, 1)))
        else:
            trial.computed(range(len(program.values)), first)
        self.keeper.visit(trial.lease, graph, name, Visit.compile)

    def run(self, command: RunProgram) -> Document:
        """One that is quick is answered where it is. Others that ask for the same kind of rows share a run."""
        is_alone = any(x is not None for x in (command.as_of, command.exclude, command.pairs, command.top_k))
        if not (is_alone or command.nodes is None or self._runner.scheduler is None or calls.is_quick()):
            with contextlib.suppress(_Outdated):
                return self._run_in_company(command)
        reply = self._leased(lambda lease, _: self.answer(lease, lease.get(command.graph), command), None)
        if self._runner.scheduler and calls.is_quick():
            self._runner.scheduler.note_quick_answer()
        return reply

    def answer(self, lease: Lease, graph: StoredGraph, command: RunProgram) -> Document:
        if (asked := self._asked(lease, graph, command)).program.is_paired:
            return pairs.answer(asked)
        return reply_of(asked.program, asked.rows(range(len(asked.program.values)), asked.asked_for()))

    def _run_in_company(self, command: RunProgram) -> Document:
        def find(lease: Lease, _: None) -> tuple[Program, Hashable, np.ndarray | None]:
            """Before a request joins a batch, so that its mistakes are its own."""
            if (asked := self._asked(lease, lease.get(command.graph), command)).program.is_paired:
                raise _Outdated
            return asked.program, _numbering(asked), asked.asked_for()

        def evaluate(lease: Lease, positions: np.ndarray) -> list[Tensor]:
            if _numbering(asked := self._asked(lease, lease.get(command.graph), command)) != numbering:
                raise _Outdated
            return asked.rows(range(len(program.values)), positions)

        program, numbering, nodes = self._leased(find, None)
        sampling = repr([getattr(command, name) for name in commands.RUN_DEFAULTS])
        rows = self.batcher.run((numbering, sampling), nodes, functools.partial(self._leased, evaluate))
        calls.check()
        return reply_of(program, rows, is_part=True)

    def describe_plan(self, lease: Lease, command: DescribePlan) -> Document:
        program = named(graph := lease.get(command.graph), command.name)
        bindings = self._asked(lease, graph, RunProgram(graph.ref, command.name)).bindings
        plan = self._runner.describe_plan(lease, Run(program.values, bindings))
        return plan | {"notes": [*self.keeper.describe(lease, graph, program), *plan["notes"]]}

    def _asked(self, lease: Lease, graph: StoredGraph, command: RunProgram) -> Answer:
        return Answer(self._runner, self.keeper, lease, graph, command)


def _numbering(asked: Answer) -> Hashable:
    return asked.program.deployment, asked.graph.nodes_renumbered
