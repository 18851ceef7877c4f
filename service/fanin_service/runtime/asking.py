"""The `at` steps of a program. Each is answered by a run of its own, and then bound as an input of the rest."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.ir import Node, build, make, postorder, query_rules, rewrite
from fanin.ir.query_rules import QUERY
from fanin.protocol.commands import Drawing
from fanin_service.runtime import queries
from fanin_service.runtime.bindings import Bindings, members_of
from fanin_service.runtime.plan_cache import by_program
from fanin_service.runtime.queries import Execute, Gradients, Program, Queries
from fanin_service.sampling.rules import Period, Rule
from fanin_service.store.model import ids
from fanin_service.store.model.footprint import Reserve
from fanin_service.store.residency.lease import Lease

_HOW = {"fanout": object, "strategy": str | None, "prob": str | None, "inclusive": bool}


@by_program
def first_steps(program: Program) -> Program:
    """The `at` steps that wait for no other."""
    waiting: set[Node] = set()
    ready = []
    for node in postorder(program):
        if node.op == "query_time":
            raise queries.no_time()
        if node.op == "at" and waiting.isdisjoint(node.args):
            ready.append(node)
        if node.op == "at" or not waiting.isdisjoint(node.args):
            waiting.add(node)
    return tuple(ready)


class _Asked(NamedTuple):
    """Steps that one run answers: several programs for the same queries, or several gradients of one."""

    steps: list[Node]
    given: list[Any]  # the arguments of `QUERY`, on the host


class Asker(NamedTuple):
    """`compute` runs any program, and `execute` one that has been rewritten for a field."""

    lease: Lease
    reserve: Reserve
    compute: Execute
    execute: Execute
    verify: Callable[[Program, Bindings], None]

    def answer_first(self, program: Program, bound: Bindings) -> tuple[Program, Bindings, dict[Node, Tensor]]:
        """The program with inputs in place of its `first_steps`, and their bindings and values."""
        tensors = self._arguments(steps := first_steps(program), bound)
        answers: dict[Node, Tensor] = {}
        for asked in _grouped(steps, tensors):
            each, bodies, wrt = self._queries(asked, tensors, bound)
            answers.update(zip(asked.steps, each.answer(bodies, self.execute, wrt), strict=True))
        inputs = {step: _input(step, x, bound.num_slots + i) for i, (step, x) in enumerate(answers.items())}
        rest = rewrite(program, Node.with_args, dict(inputs))
        return rest, bound.extended(list(answers.values())), {inputs[step]: x for step, x in answers.items()}

    def planned(self, program: Program, bound: Bindings) -> tuple[str, Program, Bindings]:
        """Of its first `at` steps."""
        steps = tuple(
            step.with_args(step.args[: len(step.args) - len(step.attrs["wrt"])], wrt=())
            for step in first_steps(program)
        )
        tensors = self._arguments(steps, bound)
        each, bodies, _ = self._replace(verify=lambda *_: None)._queries(_grouped(steps, tensors)[0], tensors, bound)
        return each.planned(bodies)

    def _arguments(self, steps: Sequence[Node], bound: Bindings) -> dict[Node, Tensor]:
        wanted = dict.fromkeys(arg for step in steps for arg in (*step.args[: len(QUERY)], *_seeds(step)))
        wanted.pop(query_rules.absent(), None)
        tensors = {arg: bound.tensor(arg, on_device=False) for arg in wanted if arg.op == "input"}
        computed = tuple(arg for arg in wanted if arg not in tensors)
        return tensors | dict(zip(computed, self.compute(computed, bound) if computed else (), strict=True))

    def _queries(
        self, asked: _Asked, tensors: Mapping[Node, Tensor], bound: Bindings
    ) -> tuple[Queries, Program, Gradients]:
        first, (nodes, as_of, window, seed) = asked.steps[0], asked.given
        bodies = tuple(_body((step,)) for step in (asked.steps[:1] if first.attrs["wrt"] else asked.steps))
        self.verify(bodies, bound)
        domain, how = bodies[0].rows, _how(first.attrs["how"])
        graph, fanout = bound.graph(domain.args[0]), how.pop("fanout", None)
        drawing = Drawing(as_of=as_of, window=window, **how)
        rule = Rule.of(graph, fanout, 0 if seed is None else seed.item(), drawing)
        positions = ids.checked_ids(nodes, bound.count(domain), "'nodes'", members_of(domain)).numpy()
        seeds = [tensors[each] for each in _seeds(first)]

        def target(position: int) -> Node | int:
            first_seed = len(first.args) - len(seeds)
            return first.args[position] if position < first_seed else position - first_seed

        earlier = [(target(position),) for position in first.attrs["wrt"][:-1]]
        wrt = (*earlier, tuple(target(step.attrs["wrt"][-1]) for step in asked.steps)) if seeds else ()
        period = Period.of(graph, drawing, len(positions))
        return Queries(self.lease, bound, self.reserve, positions, rule, period, seeds), bodies, wrt


def _seeds(step: Node) -> Sequence[Node]:
    return step.args[len(step.args) - len(step.attrs["wrt"]) :]


def _grouped(steps: Sequence[Node], tensors: Mapping[Node, Tensor]) -> list[_Asked]:
    """Each call of `at` has its own copy of the queries, so it is their contents that are compared."""
    found: dict[object, list[_Asked]] = {}
    for step in steps:
        given: list[Any] = [
            arrays.to_numpy(tensors[arg]) if arg in tensors else None for arg in step.args[: len(QUERY)]
        ]
        wrt = step.attrs["wrt"]
        kind = (step.args, step.attrs["body"], wrt[:-1]) if wrt else _body((step,)).rows
        alike = found.setdefault((kind, step.attrs["how"], *(x is None or x.dtype for x in given)), [])
        if same := next((each for each in alike if all(map(np.array_equal, each.given, given))), None):
            same.steps.append(step)
        else:
            alike.append(_Asked([step], given))
    return [each for alike in found.values() for each in alike]


@by_program
def _body(steps: Program) -> Node:
    """Of one step, reading the slots of the program that the step is in."""
    body = steps[0].attrs["body"]
    leaves = dict(zip(query_rules.leaves(body), steps[0].args[len(QUERY) :], strict=False))
    return rewrite([body], Node.with_args, leaves)[0]


def _how(text: str) -> dict[str, Any]:
    try:
        how = json.loads(text)
        if all(isinstance(value, _HOW[name]) for name, value in how.items()):
            return how
    except (ValueError, KeyError, AttributeError, RecursionError):
        pass
    raise InvalidArgument(f"'how' is {quote(text)}; pass a JSON object with some of {quote(list(_HOW))}")


def _input(step: Node, answer: Tensor, slot: int) -> Node:
    """Large whole numbers come as int64, though their step's type is float64."""
    rows, dtype = [step.domain] if step.domain else [], "int64" if answer.dtype is torch.int64 else step.dtype
    found = make("input", *rows, slot=slot, shape=step.shape, dtype=dtype, label="an answer of at")
    return found if dtype == step.dtype else build.as_float(found)
