"""Answering with a deployed program."""

import contextlib
import functools
from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor

from fanin.ir.build import SIDES
from fanin.protocol import commands
from fanin.protocol.commands import Attribute, DescribePlan, Document, GraphRef, Run, RunProgram
from fanin_service import calls
from fanin_service.runtime.runner import Runner
from fanin_service.serving import attribution, pairs
from fanin_service.serving.answers import Answer, reply_of, slot_for
from fanin_service.serving.batcher import Batcher
from fanin_service.serving.keeper import Keeper
from fanin_service.serving.versions import Versions
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.program import Program, name_and_number
from fanin_service.store.residency.lease import Lease, Leasing


class _Outdated(Exception):
    """Nodes have moved, or the program has been replaced, since a request found its nodes."""


class Programs:
    def __init__(self, runner: Runner, leased: Leasing) -> None:
        self._runner, self._leased, self.batcher, self.keeper = runner, leased, Batcher(), Keeper(runner, leased)
        self.versions = Versions(runner, self.keeper, leased)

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
        names = (asked := self._asked(lease, graph, command)).names()
        if asked.program.is_paired:
            return pairs.answer(asked) | names
        return reply_of(asked.program, asked.rows(range(len(asked.program.values)), asked.asked_for())) | names

    def attribute(self, lease: Lease, command: Attribute) -> Document:
        given = {name: x for name, x in vars(command).items() if name in RunProgram.__dataclass_fields__}
        names = (asked := self._asked(lease, lease.get(command.graph), RunProgram(**given))).names()
        return attribution.of(asked, command) | names

    def _run_in_company(self, command: RunProgram) -> Document:
        def find(lease: Lease, _: None) -> tuple[Program, Document, Hashable, np.ndarray | None]:
            """Before a request joins a batch, so that its mistakes are its own."""
            if (asked := self._asked(lease, lease.get(command.graph), command)).program.is_paired:
                raise _Outdated
            return asked.program, asked.names(), _numbering(asked), asked.asked_for()

        def evaluate(lease: Lease, positions: np.ndarray) -> list[Tensor]:
            if _numbering(asked := self._asked(lease, lease.get(command.graph), command)) != numbering:
                raise _Outdated
            versions = torch.full([len(positions)], asked.graph.version)  # by row, as the batch is shared out
            return [*asked.rows(range(len(program.values)), positions), versions]

        program, names, numbering, nodes = self._leased(find, None)
        sampling = repr([getattr(command, name) for name in commands.RUN_DEFAULTS])
        kind = numbering, sampling, command.version
        *rows, versions = self.batcher.run(kind, nodes, functools.partial(self._leased, evaluate))
        calls.check()
        return (
            reply_of(program, rows, is_part=True)
            | names
            | ({"graph_version": int(versions[0])} if len(versions) else {})
        )

    def signature(self, ref: GraphRef, slot: str) -> Document:
        """Whether each input of a version is text, and each output's dtype and the shape of its rows."""
        graph = self._leased(Lease.get, ref)
        program = graph.programs[slot_for(graph, *name_and_number(slot))]
        ntypes = [value.rows.attrs["ntype"] for value in program.values]
        inputs = zip(SIDES if program.is_paired else ["nodes"], ntypes, strict=False)
        outputs = zip(program.form.get("names", ["out"]), [(x.dtype, x.shape) for x in program.values], strict=False)
        return {
            "inputs": {name: ntype in graph.keys and graph.keys[ntype].are_text for name, ntype in inputs},
            "outputs": {"out": (pairs.dtype_of_scores(program), ())} if program.is_paired else dict(outputs),
        }

    def describe_plan(self, lease: Lease, command: DescribePlan) -> Document:
        asked = self._asked(lease, graph := lease.get(command.graph), RunProgram(graph.ref, command.name))
        plan = self._runner.describe_plan(lease, Run(asked.program.values, asked.bindings))
        return plan | {"notes": [*self.keeper.describe(lease, graph, asked.program), *plan["notes"]]}

    def _asked(self, lease: Lease, graph: StoredGraph, command: RunProgram) -> Answer:
        return Answer(self._runner, self.keeper, lease, graph, command)


def _numbering(asked: Answer) -> Hashable:
    return asked.program.deployment, asked.graph.nodes_renumbered
