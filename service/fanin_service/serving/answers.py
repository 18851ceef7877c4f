"""One run of a deployed program on one version of its graph: from kept rows if it can be, and else from the graph."""

import dataclasses
import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin.errors import InvalidArgument, NotFound, quote
from fanin.ir import Node, build, make
from fanin.protocol.commands import Document, Run, RunProgram
from fanin_service import calls
from fanin_service.runtime import exactness
from fanin_service.runtime.plan_cache import bytes_of, plans
from fanin_service.runtime.runner import Runner
from fanin_service.sampling.rules import Period, Rule
from fanin_service.serving.keeper import Keeper
from fanin_service.serving.kept import Visit
from fanin_service.store.model.field import Field
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.program import Program, name_and_number, slot_of, versions_in
from fanin_service.store.mutate import edits
from fanin_service.store.residency.lease import Lease

_DRAWING = ("fanout", "strategy", "prob", "as_of", "window", "exclude")


def slot_for(graph: StoredGraph, name: str, version: int | None = None) -> str:
    """Of a version of a program; by default, the active one."""
    slot = graph.serving.get(name, "") if version is None else slot_of(name, version)
    if slot not in graph.programs or "/" in name:
        raise absent(graph.description, name, version)
    return slot


def absent(description: Document, name: str, version: int | None = None) -> NotFound:
    listed = list(map(name_and_number, versions_in(description)))
    if not (numbers := sorted(number for each, number in listed if each == name)):
        return NotFound(f"there is no program {quote(name)}; there are {quote(sorted({x for x, _ in listed}))}")
    which = "active version" if version is None else f"version {quote(version)}"
    return NotFound(f"the program {quote(name)} has no {which}; its versions are {quote(numbers)}")


class Answer:
    def __init__(self, runner: Runner, keeper: Keeper, lease: Lease, graph: StoredGraph, command: RunProgram) -> None:
        self.runner, self.keeper, self.graph, self.lease = runner, keeper, graph, lease.seeing(graph)
        self.slot = slot_for(graph, command.name, command.version)
        self.program = graph.programs[self.slot]
        if left_out := {name: x for name, x in self.program.defaults.items() if getattr(command, name) is None}:
            command = dataclasses.replace(command, **left_out)
        self.command = command
        self.is_plain = all(getattr(command, name) is None for name in _DRAWING)  # it is of all the edges

    def names(self) -> Document:
        """For the reply. The request's log line and metrics get them too."""
        name, number = name_and_number(self.slot)
        if call := calls.current.get():
            call.program = self.graph.name, name, number
        return {
            "graph": self.graph.name,
            "graph_version": self.graph.version,
            "program": name,
            "program_version": number,
        }

    @functools.cached_property
    def bindings(self) -> list[Any]:
        """Workers take a table as they take any other weights."""
        bindings = self.program.bindings
        return (
            [x.on_host() if isinstance(x, Field) else x for x in bindings] if self.graph.placement else list(bindings)
        )

    def positions(self, output: int, nodes: Any, label: str) -> np.ndarray:
        return edits.positions(self.graph, self.program.outputs[output].rows.attrs["ntype"], nodes, label)

    def asked_for(self) -> np.ndarray | None:
        """The nodes of a program that is not of pairs."""
        command = self.command
        if command.pairs is not None or command.top_k is not None or command.among is not None:
            raise InvalidArgument(f"the program {quote(command.name)} is not of pairs; deploy one made by fanin.pairs")
        return None if command.nodes is None else self.positions(0, command.nodes, "'nodes'")

    def rows(self, chosen: range, nodes: np.ndarray | None) -> list[Tensor]:
        """Of some of the program's values: on the device for an embedded caller, and else on the host."""

        def from_kept(visit: Visit) -> list[Tensor]:
            assert nodes is not None
            plan = self.keeper.plan(self.program)
            return plan.settled(
                chosen, self.runner.read_gathers(self.lease, visit.gathers(plan.values(self.program, chosen), nodes))
            )

        if (
            self.is_plain
            and nodes is not None
            and (found := self.keeper.visit(self.lease, self.graph, self.slot, from_kept))
        ):
            return found
        return self.computed(chosen, nodes)

    def computed(self, chosen: range, nodes: np.ndarray | None) -> list[Tensor]:
        """The same, with no use of kept rows."""
        graph, command, values = self.graph, self.command, self.program.values[chosen.start : chosen.stop]
        count = graph.count(values[0].rows.attrs["ntype"])
        rule = Rule.of(graph, command.fanout, command.seed or 0, command)
        period = Period.of(graph, command, count if nodes is None else len(nodes))
        is_sampled = command.fanout is not None or not rule.keeps_all
        if nodes is None and (is_sampled or period):
            nodes = np.arange(count, dtype=np.int32)
        if nodes is None:
            run = Run(values, self.bindings)
        elif period:
            return self.runner.answer_as_of(self.lease, Run(values, self.bindings), nodes, rule, period)
        else:
            run = Run(_for_rows(values, len(self.bindings)), [*self.bindings, len(nodes), nodes.astype(np.int64)])
        return self.runner(self.lease, run, rule if is_sampled else None, self.program)["out"]


def reply_of(program: Program, rows: list[Tensor], is_part: bool = False) -> Document:
    """If the rows are part of a batch's, they take the dtype that they would have had by themselves."""
    if is_part:
        rows = [
            exactness.narrowed(x) if y.dtype == "float64" else x for x, y in zip(rows, program.outputs, strict=True)
        ]
    return {"out": dict(zip(program.form["names"], rows, strict=True)) if "names" in program.form else rows[0]}


def widened(rows: Tensor) -> Tensor:
    """As a matrix, in a dtype that sums can be kept in."""
    flat = rows.flatten(1) if rows.ndim > 1 else rows[:, None]
    return (
        flat
        if rows.dtype in (torch.float32, torch.float64)
        else flat.float()
        if rows.is_floating_point()
        else flat.double()
    )


@plans.remembers(lambda made, *_: bytes_of(made))
def _for_rows(values: tuple[Node, ...], slots: int) -> tuple[Node, ...]:
    """At some positions. Their count and they themselves are bound after the program's own inputs."""
    ids = make("input", make("rows", slot=slots), slot=slots + 1, shape=(), dtype="int64", label="'nodes'")
    return tuple(build.take(value, ids, "'nodes'") for value in values)
