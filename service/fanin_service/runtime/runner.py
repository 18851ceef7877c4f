"""One run of a program: check it, plan it, find it room, execute it, and store what it writes."""

import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import numpy as np
from torch import Tensor

from fanin import arrays
from fanin.errors import require_choice
from fanin.ir import Node, build, make, postorder, rewrite
from fanin.protocol.commands import Document, GraphRef, Run
from fanin_kernels import cgroups
from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.targets.target import Target
from fanin_service import calls
from fanin_service.compiler import explain
from fanin_service.compiler.fuser import Leaning
from fanin_service.compiler.plan import make_plan
from fanin_service.compiler.selection import Selection, selects_rows
from fanin_service.runtime import asking, exactness, listing, replay, workspace
from fanin_service.runtime.bindings import Bindings
from fanin_service.runtime.executable import Checks, Executable, Values
from fanin_service.runtime.plan_cache import by_program, bytes_of, plans
from fanin_service.runtime.queries import Queries
from fanin_service.runtime.receptive import ReceptiveField
from fanin_service.runtime.scheduler import Pause, Scheduler, is_light, is_small
from fanin_service.runtime.staging import Shipment
from fanin_service.runtime.writes import Writes
from fanin_service.sampling.rules import Period, Rule
from fanin_service.sampling.sampler import EVERY_EDGE, Sampler
from fanin_service.store.disk import parts
from fanin_service.store.model import footprint, growth
from fanin_service.store.model.field import Field
from fanin_service.store.model.footprint import Reserve
from fanin_service.store.model.gather import Gather
from fanin_service.store.model.program import Program
from fanin_service.store.residency.lease import Lease

Result = TypeVar("Result")
Finish = Callable[[Sequence[Tensor]], None]  # is given a run's results, while that still has the device

_FEW_BINDINGS = 32

_compiling = threading.Semaphore(max(2, cgroups.cores()))


@by_program
def checks_of(program: tuple[Node, ...]) -> Checks:
    return Checks(program)


@plans.remembers(lambda made, _, program, __: bytes_of([*program, *made[0].plan.outputs]) + made[0].nbytes)
def prepared(target: Target, program: tuple[Node, ...], leaning: Leaning) -> tuple[Executable, workspace.Estimator]:
    calls.may_block()
    with calls.timed("compile"), _compiling:
        calls.check()
        executable = Executable(target, program, leaning)
    return executable, workspace.Estimator(executable.plan)


@plans.remembers(lambda _, __, program, then, ___: bytes_of([*program, *then]))
def _prepare_together(target: Target, program: tuple[Node, ...], then: tuple[Node, ...], leaning: Leaning) -> None:
    with ThreadPoolExecutor(1) as beside:
        if threading.main_thread().is_alive():  # or else no pool takes work
            beside.submit(prepared, target, then, leaning)  # if that fails, it will again when it is run
        prepared(target, program, leaning)


@plans.remembers(lambda made, program, _: bytes_of([*program, *((made and made.outputs) or ())]))
def selection_of(program: tuple[Node, ...], slots: int) -> Selection | None:
    selection = Selection(program, slots)
    return selection if selection.roots else None


class Backend(Protocol):
    """What computes a run: a `Runner` on its own device, or the workers."""

    def compute(self, lease: Lease, run: Run, bound: Bindings, returned: int, rule: Rule | None) -> list[Tensor]: ...

    def planned(self, lease: Lease, run: Run, bound: Bindings) -> tuple[list[str], tuple[Node, ...], Bindings]: ...


class Runner:
    """With a scheduler it serves remote callers, whose arrays are its own and whose results go to the host."""

    def __init__(self, target: Target, scheduler: Scheduler | None) -> None:
        self.target, self.scheduler = target, scheduler
        self.distributed: Backend = self  # for the graphs that are on workers
        self._on_host = isinstance(target, CpuTarget)
        self._have_run: weakref.WeakSet[Executable] = weakref.WeakSet()
        self.replays = replay.Replays(target.card) if scheduler and target.card and target.card.captures else None

    def __call__(self, lease: Lease, run: Run, rule: Rule | None = None, deployed: Program | None = None) -> Document:
        if len(run.bindings) > _FEW_BINDINGS:
            lease.hold([binding for binding in run.bindings if isinstance(binding, GraphRef)])
        bound = Bindings(self.target, lease, run.bindings)
        bound.deployed = deployed
        bound.check_references()
        if run.explain is not None:
            return {"explain": self._explain(lease, run, bound)}
        if not run.store:
            is_direct = not (self.scheduler or bound.is_distributed or lease.is_limited)
            if is_direct and (checks := _plain_checks(run.outputs)):
                out = self._run_here(run.outputs, checks, bound, run.then)
            else:
                out = self._exactly(lease, run, bound, len(run.outputs), rule)
            return {"out": out, "revisions": revisions} if (revisions := bound.revisions()) else {"out": out}

        returned = len(run.outputs) - len(run.store)
        writes = Writes(run, bound)
        results = self._exactly(lease, Run((*run.outputs[:returned], *writes.outputs), run.bindings), bound, returned)
        return {"out": results[:returned]} | writes.commit(lease, results[returned:])

    def describe_plan(self, lease: Lease, run: Run) -> Document:
        bound = Bindings(self.target, lease, run.bindings)
        bound.check_references()
        notes, program, bound = self._planned(lease, run, bound)
        plan = make_plan(program, checks_of(program).leaning(bound))
        return {"notes": [*notes, *_derived_for(program, bound)], **explain.as_document(plan, bound.count)}

    def on_host(self, lease: Lease) -> Reserve:
        """For the edges that a search finds. The host's memory is the device's only on a CPU."""
        return lease.reserve if self._on_host else calls.hold

    def _exactly(
        self, lease: Lease, run: Run, bound: Bindings, returned: int, rule: Rule | None = None
    ) -> list[Tensor]:
        if asking.first_steps(run.outputs):
            rest, bound, answers = self._asker(lease).answer_first(run.outputs, bound)
            if returned == len(rest) == len(set(rest)) and all(node in answers for node in rest):
                return [answers[node] for node in rest]
            return self._exactly(lease, Run(rest, bound.slots), bound, returned)
        if (exact := exactness.exact_form(run.outputs)) is None:
            return self._backend(bound).compute(lease, run, bound, returned, rule)
        if any(exact.paired):
            calls.may_block()
        returned += sum(exact.paired[:returned])
        results = self._backend(bound).compute(lease, Run(exact.outputs, run.bindings), bound, returned, rule)
        return exactness.settled(exact, results)

    def answer_as_of(self, lease: Lease, run: Run, nodes: np.ndarray, rule: Rule, period: Period) -> list[Tensor]:
        """Some rows of values that have one for each node."""
        (bound := Bindings(self.target, lease, run.bindings)).check_references()
        (asker := self._asker(lease)).verify(run.outputs, bound)
        return Queries(lease, bound, asker.reserve, nodes, rule, period).answer(run.outputs, asker.execute)

    def full_pass(self, lease: Lease, program: tuple[Node, ...], bound: Bindings, finish: Finish) -> None:
        """Of a program with no `promote`, whose results stay on the device."""
        checks_of(program).verify(bound)
        self._merge(lease, program, bound)
        self.execute(lease, program, bound, 0, None, finish=finish)

    def on_device(self, work: Callable[[], Result], cost: int) -> Result:
        """Torch's own calls, in turn with the kernels."""
        return self.scheduler.run(lambda _: work(), cost) if self.scheduler else work()

    def read_gathers(self, lease: Lease, wanted: Sequence[Gather]) -> list[Tensor]:
        """As `read_rows` does. A few rows in the host's memory need not wait for the device."""
        target, size = self.target, sum(len(each.rows) * each.base[:1].nbytes for each in wanted)
        if self._on_host and is_small(size):
            return [each.base.index_select(0, each.rows) for each in wanted]
        lease.reserve(size)
        calls.hold(size)
        fetch = target.fetch if self.scheduler else list
        return self.on_device(lambda: fetch([each.onto(target) for each in wanted]), size)

    def _asker(self, lease: Lease) -> asking.Asker:
        return asking.Asker(
            lease,
            lease.reserve if self._on_host else lambda _: None,  # the host holds only a bounded chunk at a time
            lambda program, bound: self._exactly(lease, Run(program, bound.slots), bound, len(program)),
            lambda program, bound: self.execute(lease, program, bound, len(program), None),
            lambda program, bound: checks_of(program).verify(bound),
        )

    def field_of(self, lease: Lease, selection: Selection, bound: Bindings, rule: Rule | None) -> ReceptiveField:
        """With a rule, it is completed however large it grows."""
        sampler = Sampler(bound.derived, self.on_host(lease), rule or EVERY_EDGE)
        return ReceptiveField(selection, bound, sampler, math.inf if rule else None)

    def read_rows(self, lease: Lease, wanted: Sequence[tuple[Field, Tensor]]) -> list[Tensor]:
        """Some rows of each of some fields: on the device for an embedded caller, and else on the host."""
        target, size = self.target, sum(field.row_bytes * len(rows) for field, rows in wanted)
        lease.reserve(size)
        calls.hold(size)

        def gather(field: Field, rows: Tensor) -> Gather:
            if target.card and target.holds(rows) and target.holds(field.base):
                return Gather(field.tensor, rows)
            return field.gather(target.fetch([rows])[0].numpy() if target.holds(rows) else rows.numpy())

        def read() -> list[Tensor]:
            return [gather(*each).onto(target) for each in wanted]

        return self.scheduler.run(lambda _: target.fetch(read()), size, size) if self.scheduler else read()

    def _backend(self, bound: Bindings) -> Backend:
        return self.distributed if bound.is_distributed else self

    def compute(self, lease: Lease, run: Run, bound: Bindings, returned: int, rule: Rule | None = None) -> list[Tensor]:
        program, checks = run.outputs, checks_of(run.outputs)
        selection = selection_of(program, len(run.bindings))
        if selection and selection.outputs:
            calls.may_block()
            checks.verify(bound)
            field = self.field_of(lease, selection, bound, rule)
            if field.is_complete:
                replayed = self._replayed(lease, selection, field, bound)
                return replayed or self.execute(lease, selection.outputs, field.bind(), returned, None)

        if not lease.is_limited and not self.scheduler:
            return self._run_here(program, checks, bound)
        lists_edges = returned == len(program) and listing.lists_edges(program)
        if lists_edges and self.scheduler:
            return self._list_edges(program, bound)
        self._merge(lease, program, bound)
        if not self.scheduler and (lists_edges or (returned == len(program) and listing.lists_inputs(program))):
            return self._run_here(program, checks, bound)  # the results are the caller's memory
        given = [] if self._on_host else [x for x in run.bindings if arrays.is_array(x) and not self._holds(x)]
        lease.reserve(uploaded := sum(x.nbytes for x in given))
        if self.scheduler and listing.lists_inputs(program):
            return self._pass_through(lease, run, bound, returned, uploaded)
        if self._on_host:
            return self.execute(lease, program, bound, returned, checks.inputs(bound))
        checks.verify(bound)
        return self.execute(lease, program, bound, returned, None, uploaded)

    def _run_here(
        self, program: tuple[Node, ...], checks: Checks, bound: Bindings, then: tuple[Node, ...] = ()
    ) -> list[Tensor]:
        inputs, leaning = checks.inputs(bound), checks.leaning(bound)
        if then:
            _prepare_together(self.target, program, then, leaning)
        return prepared(self.target, program, leaning)[0].run(bound, inputs)

    def _list_edges(self, program: tuple[Node, ...], bound: Bindings) -> list[Tensor]:
        if not is_small(size := sum(workspace.nbytes(bound, node) for node in program)) or not self._on_host:
            calls.may_block()
        calls.hold(size)
        return [listing.on_host(bound, node) for node in program]

    def _holds(self, array: arrays.Array) -> bool:
        return isinstance(array, Tensor) and self.target.holds(array)

    def _replayed(
        self, lease: Lease, selection: Selection, field: ReceptiveField, bound: Bindings
    ) -> list[Tensor] | None:
        """A deployed program's few rows, if a CUDA graph can give them."""
        program, replays, scheduler = bound.deployed, self.replays, self.scheduler
        if not (program and replays and scheduler) or field.num_nodes + field.num_edges > replay.MOST_ROWS:
            return None
        padded, count = field.padded().bind(), bound.count(selection.outputs[0].rows)
        executable, estimate = prepared(self.target, selection.outputs, checks_of(selection.outputs).leaning(padded))
        if not replay.can_replay(executable, padded):
            return None
        needs = estimate(padded)
        if needs.peak + needs.inputs > replay.MOST_WORKSPACE or not is_light(needs.moved):
            return None
        lease.reserve(needs.peak + needs.inputs)
        calls.hold(sum(needs.outputs))
        return scheduler.run(
            lambda _: self.target.fetch([x[:count] for x in replays.run(program, executable, padded)]), needs.moved
        )

    def _merge(self, lease: Lease, program: tuple[Node, ...], bound: Bindings) -> None:
        """Appends and updates that a full pass needs merged: within the limit, and not on the device's turn."""
        if not bound.revisions():
            return
        for merge, size in _pending_merges(program, bound):
            calls.may_block()
            with lease.borrowing(size), calls.timed("merge"):
                self.scheduler.build(merge, size) if self.scheduler else merge()

    def execute(
        self,
        lease: Lease,
        program: tuple[Node, ...],
        bound: Bindings,
        returned: int,
        inputs: Values | None,
        uploaded: int = 0,
        finish: Finish | None = None,
    ) -> list[Tensor]:
        """With no `inputs`, they are taken when the device is ours, and so on a GPU by the run's own stream."""
        checks, target = checks_of(program), bound.target
        executable, estimate = prepared(target, program, checks.leaning(bound))

        def execute(pause: Pause | None) -> list[Tensor]:
            if bound.is_selection and target.card:
                checks.verify_rows(bound)
                results = executable.run(bound, Shipment(executable.staging, bound).deliver(), pause)
            else:
                results = executable.run(bound, checks.inputs(bound) if inputs is None else inputs, pause)
            if finish:
                finish(results)
            return results

        def serve(pause: Pause) -> list[Tensor]:
            results = execute(pause)
            target.share(results[returned:])
            return (target.fetch(results[:returned]) if returned else []) + results[returned:]

        if not lease.is_limited and not self.scheduler:
            return execute(None)
        if bound.is_selection and _reads_graphs(program):
            self._merge(lease, program, bound)
        needs = estimate(bound)
        lease.reserve(needs.peak + (needs.inputs if bound.is_selection else 0))
        if self.scheduler is None:
            return execute(None)
        if not is_small(needs.moved + uploaded) or executable not in self._have_run:  # a first run can still compile
            calls.may_block()
        calls.hold(replied := sum(needs.outputs[:returned]))
        results = self.scheduler.run(serve, needs.moved, uploaded + replied)
        self._have_run.add(executable)
        return results

    def _pass_through(self, lease: Lease, run: Run, bound: Bindings, returned: int, uploaded: int) -> list[Tensor]:
        """An upload or a download needs no kernel. Nor a copy, since a transport changes nothing that it is given."""
        checks_of(run.outputs).verify(bound)
        tensors = [bound.tensor(node, on_device=False) for node in run.outputs]
        replied, stored = (sum(x.nbytes for x in each) for each in (tensors[:returned], tensors[returned:]))
        if not is_small(replied + stored):
            calls.may_block()
        lease.reserve(max(0, stored - uploaded))
        calls.hold(replied)
        is_fresh = len(tensors) == returned + 1 and _fills_its_buffer(run.bindings[run.outputs[-1].attrs["slot"]])
        keep = functools.partial(parts.adopt, self.target) if is_fresh or uploaded else self.target.copy_of

        def move() -> list[Tensor]:
            return (self.target.fetch(tensors[:returned]) if returned else []) + list(map(keep, tensors[returned:]))

        assert self.scheduler is not None
        return self.scheduler.build(move, stored if self._on_host else stored + replied)

    def _explain(self, lease: Lease, run: Run, bound: Bindings) -> str:
        calls.may_block()
        require_choice("explain: 'form'", run.explain, ["text", "dot", "source"])
        heading, program, bound = self._planned(lease, run, bound)
        plan = make_plan(program, checks_of(program).leaning(bound))
        if run.explain == "source":
            return explain.as_source(plan, self.target)
        if run.explain == "dot":
            return explain.as_dot(plan, bound.count)
        return "\n".join([*heading, explain.as_text(plan, bound.count), *_derived_for(program, bound)])

    def _planned(self, lease: Lease, run: Run, bound: Bindings) -> tuple[list[str], tuple[Node, ...], Bindings]:
        """A program that reads the query's time is shown as a full pass at one time."""
        one_time = {make("query_time", dtype="float64"): build.constant(0, "float64")}
        run = Run(rewrite(run.outputs, Node.with_args, one_time), run.bindings)
        if not asking.first_steps(run.outputs):
            return self._backend(bound).planned(lease, _exact_run(run), bound)
        note, program, bound = self._asker(lease).planned(run.outputs, bound)
        return [note], program, bound

    def planned(self, lease: Lease, run: Run, bound: Bindings) -> tuple[list[str], tuple[Node, ...], Bindings]:
        """The program that would run, with a word on why."""
        program, selection, heading = run.outputs, selection_of(run.outputs, len(run.bindings)), []
        if selection and not selection.outputs:
            heading = [f"full pass: {selection.obstacle}"]
        elif selection:
            field = self.field_of(lease, selection, bound, None)
            heading = [field.summary()]
            if field.is_complete:
                program, bound = selection.outputs, field.bind()
        return heading, program, bound


@by_program
def _plain_checks(program: tuple[Node, ...]) -> Checks | None:
    """Of a program that runs as it is written: it selects no rows, and does no arithmetic on integers."""
    is_plain = exactness.exact_form(program) is None and not (selects_rows(program) or asking.first_steps(program))
    return checks_of(program) if is_plain else None


@by_program
def _reads_graphs(program: tuple[Node, ...]) -> bool:
    return any(node.op == "graph" for node in postorder(program))


def _derived_for(program: tuple[Node, ...], bound: Bindings) -> list[str]:
    graphs = {bound.owner_of(node) for node in postorder(program) if node.op == "relation"}
    kinds = [f"{kind} ({size:,} bytes)" for each in graphs for kind, size in bound.derived.by_kind(each).items()]
    return [f"kept for this graph's walks: {', '.join(kinds)}"] if kinds else []


def _exact_run(run: Run) -> Run:
    return Run(exact.outputs, run.bindings) if (exact := exactness.exact_form(run.outputs)) else run


def _pending_merges(program: tuple[Node, ...], bound: Bindings) -> Iterator[tuple[Callable[[], object], int]]:
    for node in postorder(program):
        if node.op == "input" and bound.is_field(node):
            field = bound.source(node)
            if isinstance(field, Field) and not field.is_merged:
                yield functools.partial(getattr, field, "tensor"), field.nbytes
        elif node.op == "relation":
            edges = bound.graph(node.args[0]).edges(node.attrs["etype"])
            if not growth.is_whole(edges):
                size = footprint.of_relation(bound.target, edges.num_edges, edges.counts.values())
                yield functools.partial(growth.whole, edges), size


def _fills_its_buffer(binding: object) -> bool:
    """A field that lies in a request's body keeps all of that body in memory."""
    whole = binding
    while isinstance(whole, np.ndarray | memoryview):
        behind = whole.base if isinstance(whole, np.ndarray) else whole.obj
        if not hasattr(behind, "__len__"):
            break
        whole = behind
    return isinstance(binding, np.ndarray) and getattr(whole, "nbytes", np.inf) < 1.1 * binding.nbytes
