"""Decides which deployed programs have kept layers, finds them room, and says when they are filled by a full pass."""

import contextlib
import logging
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from fanin.errors import FaninError
from fanin.ir import Node
from fanin.ir.integers import Exact
from fanin.protocol.commands import GraphRef
from fanin_kernels.errors import KernelUnavailable
from fanin_service import calls
from fanin_service.compiler.layers import Layers
from fanin_service.runtime import exactness
from fanin_service.runtime.plan_cache import bytes_of, plans
from fanin_service.runtime.runner import Runner
from fanin_service.serving import kept
from fanin_service.serving.kept import Kept, MostlyStale, Visit
from fanin_service.store.model import tables
from fanin_service.store.model.derived import Kind
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.program import Deployment, Program
from fanin_service.store.residency.lease import Lease, Leasing

Result = TypeVar("Result")

KEPT = Kind("kept layers")
_ROOM = 3  # times their size: for the rows, for a full pass that makes them anew, and for its results
_EDGES_PER_MISS, _LEAST_MISSES = 20_000, 64  # a full pass spends as long on so many edges as a request does on its rows
_log = logging.getLogger("fanin")


@plans.remembers(lambda made, outputs, _: bytes_of([*outputs, *(x for y in made.layers for x in y.selection.outputs)]))
def _layers_of(outputs: tuple[Node, ...], slots: int) -> Layers:
    calls.may_block()
    return Layers(outputs, slots)


@dataclass
class Plan:
    """Of one deployment. The values that are kept are those of its `exact` form, if it has one."""

    layers: Layers
    exact: Exact | None
    has_edge_weights: bool
    tally: Counter[tuple[int, str]] = field(default_factory=Counter)
    misses: int = 0  # requests that have computed rows, since the last look at whether a full pass would pay

    def values(self, program: Program, chosen: range) -> list[Node]:
        if self.exact is None:
            return [program.values[i] for i in chosen]
        first, last = (i + sum(self.exact.paired[:i]) for i in (chosen.start, chosen.stop))
        return list(self.exact.outputs[first:last])

    def settled(self, chosen: range, results: list[torch.Tensor]) -> list[torch.Tensor]:
        exact = self.exact and self.exact._replace(paired=self.exact.paired[chosen.start : chosen.stop])
        return exactness.settled(exact, results) if exact else results


class Keeper:
    def __init__(self, runner: Runner, leased: Leasing) -> None:
        self._runner, self._leased = runner, leased
        self._plans: weakref.WeakKeyDictionary[Deployment, Plan] = weakref.WeakKeyDictionary()
        self._ended, self._counting = Counter[str](), threading.RLock()
        self._tallies: dict[int, Counter[tuple[int, str]]] = {}

    def plan(self, program: Program) -> Plan:
        if (plan := self._plans.get(program.deployment)) is None:
            exact = exactness.exact_form(program.values)
            made = Plan(
                _layers_of(exact.outputs if exact else program.values, len(program.bindings)),
                exact,
                tables.on_edges(program.values, program.bindings),
            )
            if (plan := self._plans.setdefault(program.deployment, made)) is made:
                self._tallies[id(made.tally)] = made.tally
                weakref.finalize(
                    program.deployment, _retire, self._tallies, id(made.tally), self._ended, self._counting
                )
        return plan

    def totals(self) -> Counter[str]:
        """Of rows that were "reused" and "computed", in all the programs that there have been."""
        with self._counting:
            totals = self._ended.copy()
            for tally in list(self._tallies.values()):
                for (_, outcome), rows in list(tally.items()):
                    totals[outcome] += rows
        return totals

    def obstacle(self, lease: Lease, graph: StoredGraph, program: Program) -> str:
        """Why it keeps nothing, whatever room there is."""
        if program.form.get("keep") is False:
            return "it was deployed with keep=False"
        if not lease.derived.adapts:
            return "adaptive data is turned off"
        if graph.placement:
            return "the graph is distributed"
        if program.defaults.keys() & {"fanout", "prob", "window"}:
            return "its runs are sampled, or have a window"
        if self.plan(program).has_edge_weights:
            return "it has weights with a row for each edge, which do not follow the edges as a field does"
        layers = self.plan(program).layers
        is_flat = layers.layers and not layers.layers[-1].depth and not program.is_paired
        return "it reads no neighbours" if is_flat else layers.obstacle

    def visit(self, lease: Lease, graph: StoredGraph, slot: str, work: Callable[[Visit], Result]) -> Result | None:
        """None if nothing can be kept."""
        program = graph.programs[slot]
        if self.obstacle(lease, graph, program) or not (rows := self._rows(lease, graph, program)):
            return None
        plan = self.plan(program)
        with rows.on(graph, program):
            visit = Visit(rows, self._runner, lease, graph, program, plan.tally)
            try:
                result = work(visit)
            except MostlyStale:
                calls.may_block()
                visit.fill()
                result = work(visit)
        plan.misses += visit.has_computed
        if plan.misses > _LEAST_MISSES + graph.description["num_edges"] // _EDGES_PER_MISS:
            plan.misses = 0
            if self._runner.scheduler and self._is_cold(lease, graph, program):
                lease.derived.later(lambda: self.fill(graph.ref, slot))
        return result

    def fill(self, ref: GraphRef, slot: str) -> None:
        """`warm`, on the graph as it is now. It only saves time, so a failure is let pass."""
        with passing_failures():
            self._leased(lambda lease, _: self.warm(lease, lease.get(ref), slot), None)

    def warm(self, lease: Lease, graph: StoredGraph, slot: str) -> None:
        """If most rows are stale, by a full pass: beside the rows in use, which the new ones then replace."""
        if (program := graph.programs.get(slot)) is None or self.obstacle(lease, graph, program):
            return
        if graph.description["num_edges"] + graph.description["num_nodes"] < kept.SMALL_FIELD:
            return
        if (rows := lease.derived.peek(program.deployment, KEPT)) and rows.has_room_for(graph):
            with rows.on(graph, program):
                if not self._is_cold(lease, graph, program):
                    return
        plan, size = self.plan(program), self._bytes(graph, program)
        if self._has_room(lease, size):
            with lease.for_a_while():
                lease.reserve(size)
                rows = Kept(self._runner.target, plan.layers, graph)
                Visit(rows, self._runner, lease.seeing(graph), graph, program, plan.tally).fill()
            lease.derived.needed(program.deployment, KEPT, None, lambda: (rows, size), graph.id, lambda _: False)

    def _is_cold(self, lease: Lease, graph: StoredGraph, program: Program) -> bool:
        rows, lowest = lease.derived.peek(program.deployment, KEPT), self.plan(program).layers.layers[0]
        return rows is None or 2 * int(rows.is_current[0].sum()) < graph.count(lowest.ntype)

    def describe(self, lease: Lease, graph: StoredGraph, program: Program) -> list[str]:
        if obstacle := self.obstacle(lease, graph, program):
            return [f"no layer is kept: {obstacle}"]
        plan, size, lines = self.plan(program), self._bytes(graph, program), []
        rows: Kept | None = lease.derived.peek(program.deployment, KEPT)
        if rows is None and not self._has_room(lease, size):
            return [f"no layer is kept: the memory limit does not leave {_ROOM} times their {size:,} bytes"]
        with rows.on(graph, program) if rows and rows.has_room_for(graph) else contextlib.nullcontext():
            for i, layer in enumerate(plan.layers.layers):
                current, of_type = (
                    int(rows.is_current[i].sum()) if rows else 0,
                    f" of {layer.ntype!r}" * (len(graph.num_nodes) > 1),
                )
                lines.append(
                    f"kept layer {layer.depth}{of_type}: {current:,} of {graph.count(layer.ntype):,} rows are current, "
                    f"at {kept.row_bytes(layer):,} bytes each; {plan.tally[i, 'reused']:,} were reused "
                    f"and {plan.tally[i, 'computed']:,} computed"
                )
        return lines

    def _rows(self, lease: Lease, graph: StoredGraph, program: Program) -> Kept | None:
        rows = lease.derived.peek(program.deployment, KEPT)
        if not (rows and rows.has_room_for(graph)) and not self._has_room(lease, self._bytes(graph, program)):
            return None

        def build() -> tuple[Kept, int]:
            calls.may_block()
            made = self._runner.on_device(lambda: Kept(self._runner.target, self.plan(program).layers, graph), 0)
            return made, self._bytes(graph, program)

        return lease.derived.needed(program.deployment, KEPT, None, build, graph.id, lambda x: x.has_room_for(graph))

    def _bytes(self, graph: StoredGraph, program: Program) -> int:
        return sum(kept.row_bytes(x) * kept.capacity(graph, x.ntype) for x in self.plan(program).layers.layers)

    def _has_room(self, lease: Lease, size: int) -> bool:
        """It takes none from other derived data, so that two programs cannot go on pushing each other out."""
        return _ROOM * size <= (
            lease.derived.room() - lease.derived.nbytes if lease.is_limited else self._runner.target.available()
        )


@contextlib.contextmanager
def passing_failures() -> Iterator[None]:
    """For work that only saves time."""
    try:
        yield
    except (FaninError, KernelUnavailable, MemoryError, torch.OutOfMemoryError) as error:
        _log.info("going on without warming a program: %s", error)


def _retire(tallies: dict[int, Counter[tuple[int, str]]], key: int, ended: Counter[str], lock: Any) -> None:
    with lock:
        for (_, outcome), rows in tallies.pop(key).items():
            ended[outcome] += rows
