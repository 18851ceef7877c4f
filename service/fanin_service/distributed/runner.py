"""Where a program over a distributed graph runs.

A few rows' receptive field is taken from the mapped files to the coordinator's own device, as from any graph. Storing
and reading back need only the mapped files. Every pass over the graph is the workers'.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from fanin import arrays
from fanin.ir import Kind, Node, make, postorder
from fanin.ir.rules import parts_of
from fanin.protocol.commands import Binding, Run
from fanin_kernels.targets.devices import select_target
from fanin_kernels.targets.target import Target
from fanin_service import calls
from fanin_service.compiler import sharding
from fanin_service.compiler.fuser import Leaning
from fanin_service.compiler.sharding import Cut, Unsupported
from fanin_service.distributed.dispatch import Dispatch
from fanin_service.distributed.group import Job
from fanin_service.runtime import steps, workspace
from fanin_service.runtime.bindings import Bindings, members_of
from fanin_service.runtime.plan_cache import by_program, bytes_of, plans
from fanin_service.runtime.runner import Runner, checks_of, prepared, selection_of
from fanin_service.sampling.rules import Rule
from fanin_service.sampling.sampler import EVERY_EDGE
from fanin_service.store.model import ids
from fanin_service.store.model.placement import not_yet
from fanin_service.store.residency.lease import Lease

_LISTING = frozenset(["input", "endpoints", "positions", "cast", "align"])
_LISTING_IN_ORDER = _LISTING | {"edge_order", "degree", "lookup"}  # as `adj_tensors` does
_NOT_SELECTED = "the receptive field of the selected rows is too much of the graph, or some step needs every row"

Program = tuple[Node, ...]


class DistributedRunner:
    """The backend of runs on distributed graphs. `local` computes receptive fields, on the coordinator."""

    def __init__(self, local: Runner, on_workers: Callable[[Job], Any]) -> None:
        self._local, self._on_workers, self.target = local, on_workers, local.target

    def compute(self, lease: Lease, run: Run, bound: Bindings, returned: int, rule: Rule | None) -> list[Tensor]:
        calls.may_block()
        checks_of(run.outputs).verify(bound)
        if selected := self._selected(lease, run, bound, rule):
            results = self._local.execute(lease, *selected[:2], returned, None)
        elif cut := _cut_for(run.outputs, bound):
            results = self._dispatch(cut, run.outputs, bound, returned)
        else:
            results = self._from_mapped(run.outputs, bound, returned)
        homes = [self._home(node, bound) for node in run.outputs[returned:]]
        return [*results[:returned], *(home.put(x) for home, x in zip(homes, results[returned:], strict=True))]

    def planned(self, lease: Lease, run: Run, bound: Bindings) -> tuple[list[str], Program, Bindings]:
        if selected := self._selected(lease, run, bound, None):
            return [selected[2], "on the coordinator"], *selected[:2]
        selection = selection_of(run.outputs, len(run.bindings))
        why = [f"full pass: {selection.obstacle or _NOT_SELECTED}"] if selection else []
        if not (cut := _cut_for(run.outputs, bound)):
            return [*why, "on the coordinator, from its copy"], run.outputs, bound
        sizes: list[Binding] = [
            bound.graph(node).ref if kind == "graph" else bound.count(node) if kind in ("count", "owned") else 0
            for kind, node in cut.needs
        ]
        heading = (
            "on the workers: each runs this on its shard, and they meet at each merge; sizes are the whole graph's"
        )
        return [*why, heading], cut.outputs, Bindings(self.target, lease, sizes)

    def _selected(
        self, lease: Lease, run: Run, bound: Bindings, rule: Rule | None
    ) -> tuple[Program, Bindings, str] | None:
        selection = selection_of(run.outputs, len(run.bindings))
        if not selection or not selection.outputs or _distributed(selection.outputs, bound):
            if rule:
                raise not_yet("'fanout' in a program that needs every row as well")
            return None
        if not rule and (not selection.hops or _graphs(selection.outputs)):  # the workers could not do it for less
            rule = EVERY_EDGE
        field = self._local.field_of(lease, selection, bound, rule)
        return (selection.outputs, field.bind(), field.summary()) if field.is_complete else None

    def _from_mapped(self, program: Program, bound: Bindings, returned: int) -> list[Tensor]:
        host = bound.extended(target=select_target("cpu"))
        calls.hold(sum(workspace.nbytes(bound, node) for node in program[:returned]))
        inputs = checks_of(program).inputs(host)
        if all(node.op == "input" for node in program):
            homes = [host.target] * returned + [self._home(node, bound) for node in program[returned:]]
            return [home.copy(inputs[node].cpu()) for home, node in zip(homes, program, strict=True)]
        return prepared(host.target, program, Leaning())[0].run(host, {node: x.cpu() for node, x in inputs.items()})

    def _dispatch(self, cut: Cut, program: Program, bound: Bindings, returned: int) -> list[Tensor]:
        host = bound.extended(target=select_target("cpu"))
        for node in _given_ids(program):  # a worker would name a bad one by its place in the shard
            given, end = arrays.to_numpy(host.tensor(node.args[0])), node.end("dst")
            ids.checked_ids(given, bound.count(end), node.attrs["label"], members_of(end))
        tensors = {}
        for need in cut.needs:
            if need.kind == "input":
                tensors[need] = host.tensor(need.node).cpu()
            elif need.kind == "segments":
                (tensors[need],) = self._from_mapped((make("endpoints", need.node, side="dst"),), bound, 1)
        calls.hold(sum(workspace.nbytes(bound, node) for node in program[:returned]))
        homes = [
            host.target if i < returned else self._home(node, bound, host.target) for i, node in enumerate(program)
        ]
        results = [
            home.empty(bound.shape(node), steps.dtype_of(node)) for home, node in zip(homes, program, strict=True)
        ]
        self._on_workers(Dispatch(cut, bound, tensors, results, returned))
        return results

    def _home(self, stored: Node, bound: Bindings, otherwise: Target | None = None) -> Target:
        placement = bound.graph(stored.rows.args[0]).placement if stored.rows.op in ("nodes", "edges") else None
        return placement.mapped if placement else otherwise or self.target


def _cut_for(program: Program, bound: Bindings) -> Cut | None:
    """None if the program makes no pass over a distributed graph."""
    found = _cut(program, _distributed(program, bound))
    if isinstance(found, str):
        raise not_yet(found)
    return found


@plans.remembers(lambda cut, program, _: bytes_of([*program, *(cut.outputs if isinstance(cut, Cut) else ())]))
def _cut(program: Program, distributed: tuple[Node, ...]) -> Cut | str | None:
    nodes = postorder(program)
    walked = [node.args[0] for node in nodes if node.op == "relation"]
    if not set(walked) <= set(distributed):
        return (
            "csrmask"
            if any(node.op == "sample" for node in nodes)
            else "being read whole by a program over another graph's edges"
        )
    touched = {node.op for node in nodes if node.kind is Kind.TENSOR and _touches(node, distributed)}
    if touched <= (_LISTING_IN_ORDER if "edge_order" in touched else _LISTING):
        return None
    try:
        return sharding.cut(program, (*walked, *distributed)[0])
    except Unsupported as what:
        return str(what)


def _touches(node: Node, graphs: Sequence[Node]) -> bool:
    domains = [each.domain for each in (node, *node.args) if each.kind is Kind.TENSOR and each.domain]
    return any(part.args and part.args[0] in graphs for domain in domains for part in parts_of(domain))


def _distributed(program: Program, bound: Bindings) -> tuple[Node, ...]:
    return tuple(node for node in _graphs(program) if bound.graph(node).placement)


@by_program
def _graphs(program: Program) -> list[Node]:
    return [node for node in postorder(program) if node.op == "graph"]


@by_program
def _given_ids(program: Program) -> list[Node]:
    return [node for node in postorder(program) if node.op == "index" and node.args[0].op == "input"]
