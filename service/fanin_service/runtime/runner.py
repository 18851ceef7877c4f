"""One run of a program: check it, plan it, find it room, execute it, and store what it writes."""

import functools
import os
import threading
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fanin import arrays, commands
from fanin.builder import frame_of
from fanin.commands import Document, GraphRef, Run
from fanin.errors import InvalidArgument, quote, require_choice
from fanin.ir import Node
from fanin_kernels.cpu import CpuTarget
from fanin_kernels.target import Target
from fanin_service import calls
from fanin_service.compiler import explain
from fanin_service.compiler.plan import make_plan
from fanin_service.runtime import workspace
from fanin_service.runtime.bindings import Bindings
from fanin_service.runtime.executable import Checks, Executable, Values
from fanin_service.runtime.scheduler import Pause, Scheduler, is_small
from fanin_service.store import parts
from fanin_service.store.catalog import Catalog
from fanin_service.store.lease import Lease

CACHED_PLANS = 1024
_FEW_BINDINGS = 32

_checks = functools.lru_cache(CACHED_PLANS)(Checks)
_compiling = threading.Semaphore(max(2, os.cpu_count() or 1))


@functools.lru_cache(CACHED_PLANS)
def _prepared(target: Target, program: tuple[Node, ...], free_side: str) -> tuple[Executable, workspace.Estimator]:
    calls.may_block()
    with calls.timed("compile"), _compiling:
        calls.check()
        executable = Executable(target, program, free_side)
    return executable, workspace.Estimator(executable.plan)


class Runner:
    """With a scheduler it serves remote callers, whose arrays are its own and whose results go to the host."""

    def __init__(self, catalog: Catalog, scheduler: Scheduler | None) -> None:
        self._target, self._catalog, self._scheduler = catalog.target, catalog, scheduler
        self._on_host = isinstance(self._target, CpuTarget)
        self._have_run: weakref.WeakSet[Executable] = weakref.WeakSet()

    def __call__(self, lease: Lease, run: Run) -> Document:
        if len(run.bindings) > _FEW_BINDINGS:
            lease.hold([binding for binding in run.bindings if isinstance(binding, GraphRef)])
        bound = Bindings(self._target, lease, run.bindings)
        checks = _checks(run.outputs)
        free_side = checks.free_side(bound)
        if run.explain is not None:
            return {"explain": self._explain(run, bound, free_side)}
        returned = len(run.outputs) - len(run.store)
        if run.store:
            _check_stores(run.store, run.outputs[max(returned, 0) :], bound)

        if lease.is_limited or self._scheduler:
            results = self._within_limits(lease, run, bound, checks, free_side)
        else:
            inputs = checks.inputs(bound)
            results = _prepared(self._target, run.outputs, free_side)[0].run(bound, inputs)
        if run.store:
            graph, stored = bound.graph(run.outputs[-1].rows.args[0]), run.outputs[returned:]
            keys = [(frame_of(node.rows), name) for node, name in zip(stored, run.store, strict=True)]
            self._catalog.commit(GraphRef(graph.name, graph.id), dict(zip(keys, results[returned:], strict=True)))
        return {"out": results[:returned]}

    def _within_limits(self, lease: Lease, run: Run, bound: Bindings, checks: Checks, free_side: str) -> list[Tensor]:
        returned = len(run.outputs) - len(run.store)
        given = [] if self._on_host else [x for x in run.bindings if arrays.is_array(x) and not _is_on_gpu(x)]
        lease.reserve(uploaded := sum(x.nbytes for x in given))
        inputs = checks.inputs(bound)
        if self._scheduler and all(node.op == "input" for node in run.outputs):
            return self._pass_through(lease, run, inputs, uploaded)

        executable, estimate = _prepared(self._target, run.outputs, free_side)
        needs = estimate(bound)
        lease.reserve(needs.peak)
        if self._scheduler is None:
            return executable.run(bound, inputs)

        def execute(pause: Pause) -> list[Tensor]:
            results = executable.run(bound, inputs, pause)
            if self._target.device.type == "cuda":  # so that a fault fails this request, and nothing is stored
                torch.cuda.current_stream(self._target.device).synchronize()
            return results

        if not is_small(needs.moved) or executable not in self._have_run:  # a first run can still compile
            calls.may_block()
        calls.hold(sum(needs.outputs[:returned]))
        results = self._scheduler.run(execute, needs.moved)
        self._have_run.add(executable)
        return [x.cpu() for x in results[:returned]] + results[returned:]

    def _pass_through(self, lease: Lease, run: Run, inputs: Values, uploaded: int) -> list[Tensor]:
        """An upload or a download needs no kernel. Nor a copy, since a transport changes nothing that it is given."""
        returned = len(run.outputs) - len(run.store)
        tensors = [inputs[node] for node in run.outputs]
        if not is_small(sum(x.nbytes for x in tensors)):
            calls.may_block()
        lease.reserve(max(0, sum(x.nbytes for x in tensors[returned:]) - uploaded))
        calls.hold(sum(x.nbytes for x in tensors[:returned]))
        is_fresh = len(run.store) == 1 and _fills_its_buffer(run.bindings[run.outputs[-1].attrs["slot"]])
        keep = functools.partial(parts.adopt, self._target) if is_fresh or uploaded else self._target.copy

        def move() -> list[Tensor]:
            return [x.cpu() for x in tensors[:returned]] + [keep(x) for x in tensors[returned:]]

        assert self._scheduler is not None
        return self._scheduler.build(move, sum(x.nbytes for x in tensors[returned:]))

    def _explain(self, run: Run, bound: Bindings, free_side: str) -> str:
        calls.may_block()
        require_choice("explain: 'form'", run.explain, ["text", "dot", "source"])
        plan = make_plan(run.outputs, free_side)
        if run.explain == "source":
            return explain.as_source(plan, self._target)
        return (explain.as_dot if run.explain == "dot" else explain.as_text)(plan, bound.count)


def _fills_its_buffer(binding: object) -> bool:
    """A field that lies in a request's body keeps all of that body in memory."""
    whole = binding
    while isinstance(whole, np.ndarray | memoryview):
        behind = whole.base if isinstance(whole, np.ndarray) else whole.obj
        if not hasattr(behind, "__len__"):
            break
        whole = behind
    return isinstance(binding, np.ndarray) and getattr(whole, "nbytes", np.inf) < 1.1 * binding.nbytes


def _is_on_gpu(array: arrays.Array) -> bool:
    return isinstance(array, Tensor) and array.is_cuda


def _check_stores(names: Sequence[str], nodes: Sequence[Node], bound: Bindings) -> None:
    if len(names) != len(nodes):
        raise InvalidArgument(f"'store' has {len(names)} names, but the program has {len(nodes)} outputs")
    for name, node in zip(names, nodes, strict=True):
        commands.check_name(name, "field")
        if node.domain is None or node.domain.op not in ("nodes", "edges"):
            raise InvalidArgument(f"the field {quote(name)} needs one row for each node or each edge of a graph")
    if len(graphs := {bound.graph(node.rows.args[0]).name for node in nodes}) > 1:
        raise InvalidArgument(f"'store' writes to the graphs {quote(sorted(graphs))}; a write is atomic on one only")
