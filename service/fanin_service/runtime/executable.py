"""A plan with its kernels compiled for one device."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from fanin.ir import Node, postorder
from fanin_kernels import cgroups
from fanin_kernels.launch.stage import stage_source
from fanin_kernels.targets.target import Target
from fanin_service.compiler.fuser import Leaning
from fanin_service.compiler.plan import Plan, Stage, inputs_of, make_plan
from fanin_service.runtime import products, steps
from fanin_service.runtime.bindings import ROW_CHECKS, Bindings
from fanin_service.runtime.launching import Launcher, launcher_of
from fanin_service.runtime.staging import Staging

Values = dict[Node, Any]

_TO_DESTINATIONS = Leaning()
_SHARED = 4  # edges for each node, from which many of them share a node and a type
_DENSE = 16  # edges for each node, from which a value stored by node is small beside those by edge


class Checks:
    """What a program needs of its bindings. They are checked before anything is compiled or run."""

    def __init__(self, program: Sequence[Node]) -> None:
        nodes = postorder(program)
        # Bounds and ids are read by the host if they are few, so they stay where they are until then.
        placed = {
            *program,
            *(arg for node in nodes if node.op not in ("segments", "pairs", "index") for arg in node.args),
        }
        self._inputs = [(node, node in placed) for node in nodes if node.op == "input"]
        self._row_checks = [(ROW_CHECKS[node.op], node) for node in nodes if node.op in ROW_CHECKS]
        self._graph = next((node for node in nodes if node.op == "graph"), None)
        self._has_types = any(node.op in products.TYPED for node in nodes)

    def inputs(self, bound: Bindings) -> dict[Node, Any]:
        tensors = {node: bound.tensor(node, placed) for node, placed in self._inputs}
        if self._row_checks:
            self.verify_rows(bound)
        return tensors

    def verify(self, bound: Bindings) -> None:
        """The checks of `inputs`, with nothing moved or merged."""
        for node, _ in self._inputs:
            bound.source(node)
        self.verify_rows(bound)

    def verify_rows(self, bound: Bindings) -> None:
        for check, node in self._row_checks:
            check(bound, node)

    def leaning(self, bound: Bindings) -> Leaning:
        """Edge results are written fastest from the side that the edges were uploaded in order of."""
        if self._graph is None:
            return _TO_DESTINATIONS
        graph, target = bound.graph(self._graph), bound.target
        if (side := graph.sorted_side) == "dst" and not self._has_types:
            return _TO_DESTINATIONS
        edges, nodes = graph.description["num_edges"], graph.description["num_nodes"]
        firmly = side == "src" and edges >= max(target.leans_firmly_from_edges, _DENSE * nodes)
        groups = self._has_types and not graph.is_block and edges >= max(target.groups_from_edges, _SHARED * nodes)
        return Leaning(side, firmly, groups)


class Executable:
    def __init__(self, target: Target, program: Sequence[Node], leaning: Leaning) -> None:
        self.plan = make_plan(program, leaning)
        stages = [step for step in self.plan.steps if isinstance(step, Stage)]
        if len(sources := sources_of(target, self.plan)) > 1 and threading.main_thread().is_alive():
            with ThreadPoolExecutor(cgroups.cores()) as compilers:
                list(compilers.map(target.kernel, sources))
        readers = Counter([*self.plan.outputs, *(node for step in self.plan.steps for node in inputs_of(step))])
        private = {node for stage in stages for node, _ in stage.writes if readers[node] == 1}
        shaped = {*self.plan.outputs, *(x for s in self.plan.steps if isinstance(s, Node) for x in inputs_of(s))}
        shaped |= {x for stage in stages for product in stage.products.values() for x in product.args}
        self._steps = [
            (launcher_of(target, step) if isinstance(step, Stage) else _caller(target, step, private, shaped), frees)
            for step, frees in zip(self.plan.steps, self.plan.frees, strict=True)
            if isinstance(step, Stage) or step.op != "input"
        ]
        self.nbytes = sum(step.nbytes for step, _ in self._steps if isinstance(step, Launcher))  # of its kernels
        self._outputs = list(zip(self.plan.outputs, _aliased(self.plan.outputs), strict=True))
        self._device_type = target.device.type

    @functools.cached_property
    def staging(self) -> Staging:
        return Staging(self.plan)

    def run(self, bound: Bindings, values: Values, pause: Callable[[], None] | None = None) -> list[Tensor]:
        """Takes the inputs, and returns results that share memory with nothing.

        Args:
            pause: Called between steps. It may raise, or run other programs.
        """
        if torch.is_autocast_enabled(self._device_type):
            with torch.autocast(self._device_type, enabled=False):  # a program's dtypes are its own
                return self.run(bound, values, pause)
        started = False
        for step, frees in self._steps:
            if pause and started:
                pause()
            started = True
            step(bound, values)
            for node in frees:
                del values[node]
        return [bound.target.copy(values[node]) if must_copy else values[node] for node, must_copy in self._outputs]


def sources_of(target: Target, plan: Plan) -> set[str]:
    """Of the kernels that every run of the plan needs."""
    stages = [step for step in plan.steps if isinstance(step, Stage)]
    nodes = [*(s for s in plan.steps if isinstance(s, Node)), *(x for s in stages for x in s.products.values())]
    multiplying = {products.dense_source(target, node) for node in nodes if products.is_ours(target, node)}
    return {stage_source(target, stage.functor) for stage in stages} | multiplying


def _caller(
    target: Target, node: Node, private: Container[Node], shaped: Container[Node]
) -> Callable[[Bindings, Values], None]:
    """Only what is `shaped` needs its own shape, since a stage takes each operand as so many bytes."""
    function, inputs = products.function_of(target, node), inputs_of(node)

    def pass_on(bound: Bindings, values: Values) -> None:
        values[node] = values[inputs[0]]

    def call(bound: Bindings, values: Values) -> None:
        values[node] = function(bound, node, *map(values.__getitem__, inputs))

    def call_on_copy(bound: Bindings, values: Values) -> None:
        *others, changed = map(values.__getitem__, inputs)
        values[node] = function(bound, node, *others, bound.target.copy(changed))

    def call_unless_staged(bound: Bindings, values: Values) -> None:
        if node not in values:
            call(bound, values)

    if function is steps.STEPS["align"] or (node.op == "reshape" and node not in shaped):
        return pass_on
    if node.op in ("pairs", "index"):
        return call_unless_staged
    return call_on_copy if node.op in steps.IN_PLACE and inputs[-1] not in private else call


def _aliased(outputs: Sequence[Node]) -> list[bool]:
    """Whether each output is in memory that is borrowed, or that an earlier output has."""
    owners: set[Node] = set()
    aliased = []
    for node in map(steps.viewed, outputs):
        aliased.append(node.op in steps.BORROWED or node in owners)
        owners.add(node)
    return aliased
