"""Deploying a program, and answering for some nodes with it."""

import dataclasses
import functools

import numpy as np
from torch import Tensor

from fanin import arrays
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.ir import postorder
from fanin.protocol import commands
from fanin.protocol.commands import Deploy, DescribePlan, Document, FieldRef, GraphRef, Run, RunProgram
from fanin_service import calls
from fanin_service.runtime import exactness
from fanin_service.runtime.runner import Runner
from fanin_service.sampling.rules import Period, Rule
from fanin_service.serving.batcher import Batcher
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.program import Program
from fanin_service.store.mutate import edits
from fanin_service.store.mutate.changes import Change
from fanin_service.store.residency.lease import Lease, Leasing


class Programs:
    def __init__(self, runner: Runner, leased: Leasing) -> None:
        self._runner, self._leased, self.batcher = runner, leased, Batcher()

    def deploy(self, lease: Lease, command: Deploy) -> Document:
        commands.check_name(command.name, "program")
        graph, target = lease.get(command.graph), self._runner.target
        _check_deployable(graph, command)
        lease.reserve(sum(binding.nbytes for binding in command.bindings if arrays.is_array(binding)))

        def keep(array: arrays.Array) -> Tensor:
            return target.copy_of(arrays.to_torch(array).detach())

        program = Program.of(command.output, command.bindings, graph.ref, keep)
        program = dataclasses.replace(program, defaults={k: x for k, x in command.defaults.items() if x is not None})
        target.share(x for x in program.bindings if isinstance(x, Tensor))
        # One run checks it against the graph and compiles it, before any caller depends on it.
        needs_time = "window" in program.defaults or any(x.op == "query_time" for x in postorder([program.output]))
        trial = RunProgram(graph.ref, command.name, as_of=np.array(0) if needs_time else None)
        self._answer(lease, graph, program, trial, np.arange(min(1, graph.count(program.ntype)), dtype=np.int32))
        deployed = lease.update(graph.ref, lambda _: Change(programs={command.name: program}))
        return deployed.programs[command.name].describe(command.name)

    def run(self, command: RunProgram) -> Document:
        ref, dtype, nodes = self._leased(_positions, command)

        def evaluate(positions: np.ndarray | None) -> Tensor:
            return self._leased(functools.partial(self._evaluate, ref, command), positions)

        if nodes is None or self._runner.scheduler is None or command.as_of is not None or command.exclude is not None:
            return {"out": evaluate(nodes)}
        sampling = repr([getattr(command, name) for name in commands.RUN_DEFAULTS])
        rows = self.batcher.run((ref, command.name, sampling), nodes, evaluate)
        calls.check()
        return {"out": exactness.narrowed(rows) if dtype == "float64" else rows}

    def describe_plan(self, lease: Lease, command: DescribePlan) -> Document:
        program = _named(lease.get(command.graph), command.name)
        return self._runner.describe_plan(lease, Run((program.output,), program.bindings))

    def _evaluate(self, ref: GraphRef, command: RunProgram, lease: Lease, nodes: np.ndarray | None) -> Tensor:
        graph = lease.get(ref)
        return self._answer(lease, graph, _named(graph, command.name), command, nodes)

    def _answer(
        self, lease: Lease, graph: StoredGraph, program: Program, command: RunProgram, nodes: np.ndarray | None
    ) -> Tensor:
        if left_out := {name: x for name, x in program.defaults.items() if getattr(command, name) is None}:
            command = dataclasses.replace(command, **left_out)
        rule = Rule.of(graph, command.fanout, command.seed or 0, command)
        period = Period.of(graph, command, graph.count(program.ntype) if nodes is None else len(nodes))
        is_sampled = command.fanout is not None or not rule.keeps_all
        if nodes is None and (is_sampled or period):
            nodes = np.arange(graph.count(program.ntype), dtype=np.int32)
        if period and nodes is not None:
            return self._runner.answer_as_of(lease, program, nodes, rule, period)
        run = Run((program.output,), program.bindings) if nodes is None else _for_nodes(program, nodes)
        return self._runner(lease, run, rule if is_sampled else None, program)["out"][0]


def _positions(lease: Lease, command: RunProgram) -> tuple[GraphRef, str, np.ndarray | None]:
    """Found before a request joins a batch, so that its mistakes are its own. A node never moves."""
    program = _named(graph := lease.get(command.graph), command.name)
    nodes = None if command.nodes is None else edits.positions(graph, program.ntype, command.nodes, "'nodes'")
    return graph.ref, program.output.dtype, nodes


def _named(graph: StoredGraph, name: str) -> Program:
    if name not in graph.programs:
        raise NotFound(f"there is no program {quote(name)}; there are {quote(list(graph.programs))}")
    return graph.programs[name]


def _for_nodes(program: Program, nodes: np.ndarray) -> Run:
    return Run((program.for_rows,), [*program.bindings, len(nodes), nodes.astype(np.int64)])


def _check_deployable(graph: StoredGraph, command: Deploy) -> None:
    if command.output.domain is None or command.output.rows.op != "nodes":
        raise InvalidArgument("deploy: the value needs a row for each node; pass it whole, with no rows selected")
    for binding in command.bindings:
        ref = binding.graph if isinstance(binding, FieldRef) else binding
        if isinstance(ref, GraphRef) and (ref.name != graph.name or ref.id not in (None, graph.id)):
            raise InvalidArgument(
                f"deploy: the value reads the graph {quote(ref.name)}, which appends to {quote(graph.name)} would not "
                "reach; build it on this graph alone"
            )
    if any(node.attrs.get("label") == commands.DROPOUT_MASK for node in postorder([command.output])):
        raise InvalidArgument("deploy: the value has dropout in it, fixed for ever; call model.eval() first")
