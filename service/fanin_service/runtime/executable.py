"""A plan with its kernels compiled for one device."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from fanin.ir import Node, postorder
from fanin_kernels.stage import StageKernel, stage_source
from fanin_kernels.target import Target
from fanin_service.compiler.plan import Stage, inputs_of, make_plan
from fanin_service.runtime import products as products  # adds its steps to the table
from fanin_service.runtime import steps
from fanin_service.runtime.bindings import ROW_CHECKS, Bindings


class Checks:
    """What a program needs of its bindings. They are checked before anything is compiled or run."""

    def __init__(self, program: Sequence[Node]) -> None:
        nodes = postorder(program)
        self._inputs = [node for node in nodes if node.op == "input"]
        self._row_checks = [(ROW_CHECKS[node.op], node) for node in nodes if node.op in ROW_CHECKS]
        self._graph = next((node for node in nodes if node.op == "graph"), None)

    def inputs(self, bound: Bindings) -> dict[Node, Any]:
        bound.check_references()
        tensors = {node: bound.tensor(node) for node in self._inputs}
        for check, node in self._row_checks:
            check(bound, node)
        return tensors

    def free_side(self, bound: Bindings) -> str:
        """Edge results are written fastest from the side that the edges were uploaded in order of."""
        return bound.graph(self._graph).sorted_side if self._graph else "dst"


class Executable:
    def __init__(self, target: Target, program: Sequence[Node], free_side: str) -> None:
        self.plan = make_plan(program, free_side)
        stages = [step for step in self.plan.steps if isinstance(step, Stage)]
        sources = {stage_source(target, stage.functor) for stage in stages}
        if len(sources) > 1:
            with ThreadPoolExecutor(os.cpu_count()) as compilers:
                list(compilers.map(target.kernel, sources))
        self._kernels = {stage: StageKernel(target, stage.functor) for stage in stages}
        self._steps = [
            (step, inputs_of(step), frees)
            for step, frees in zip(self.plan.steps, self.plan.frees, strict=True)
            if isinstance(step, Stage) or step.op != "input"
        ]
        self._must_copy = _aliased(self.plan.outputs)

    def run(self, bound: Bindings, values: dict[Node, Any]) -> list[Tensor]:
        """Takes the inputs, and returns results that share memory with nothing."""
        if torch.is_autocast_enabled(device_type := bound.target.device.type):
            with torch.autocast(device_type, enabled=False):  # a program's dtypes are its own
                return self.run(bound, values)
        for step, inputs, frees in self._steps:
            if isinstance(step, Stage):
                self._launch(step, bound, values)
            else:
                values[step] = steps.STEPS[step.op](bound, step, *[values[node] for node in inputs])
            for node in frees:
                del values[node]
        results = zip(self.plan.outputs, self._must_copy, strict=True)
        return [bound.target.copy(values[node]) if must_copy else values[node] for node, must_copy in results]

    def _launch(self, stage: Stage, bound: Bindings, values: dict[Node, Any]) -> None:
        reads = [bound.target.as_operand(values[node]) for node, _ in stage.reads]
        writes = [values.setdefault(node, steps.empty(bound, node)) for node, _ in stage.writes]
        if stage.relation is None:
            self._kernels[stage].over_rows(bound.count(stage.rows), reads, writes, stage.scalars)
        else:
            self._kernels[stage].over_edges(values[stage.relation].adjacency(stage.side), reads, writes, stage.scalars)


def _aliased(outputs: Sequence[Node]) -> list[bool]:
    """Whether each output is in memory that is borrowed, or that an earlier output has."""
    owners: set[Node] = set()
    aliased = []
    for node in outputs:
        while node.op in steps.VIEWS:
            node = node.args[0]
        aliased.append(node.op in steps.BORROWED or node in owners)
        owners.add(node)
    return aliased
