"""The engine: validates, plans and runs every command, whichever transport it came by."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import torch
from torch import Tensor

from fanin import commands
from fanin.builder import frame_of
from fanin.commands import Command, Document, GraphRef
from fanin.errors import InvalidArgument, ResourceExhausted, Unavailable, quote, require_choice
from fanin.ir import Node
from fanin.version import __version__
from fanin_kernels import cache
from fanin_kernels.devices import select_target
from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.target import Target
from fanin_service.compiler import explain
from fanin_service.compiler.plan import make_plan
from fanin_service.runtime.bindings import Bindings
from fanin_service.runtime.executable import Checks, Executable
from fanin_service.store.catalog import Catalog
from fanin_service.store.derive import derive
from fanin_service.store.ingest import build_graph
from fanin_service.store.search import find_edges

CACHED_PLANS = 1024

_checks = functools.lru_cache(CACHED_PLANS)(Checks)
_executable = functools.lru_cache(CACHED_PLANS)(Executable)


class Engine:
    """Safe to call from many threads. It is also the embedded transport.

    Args:
        compute: Where kernels are launched from. Checking, sorting and compiling stay on the caller's
            thread, and without it so does everything.
    """

    def __init__(self, target: Target, compute: Executor | None = None) -> None:
        self.target, self.catalog = target, Catalog()
        self._compute = compute

    @classmethod
    def on_device(cls, device: str, compute: Executor | None = None) -> "Engine":
        try:
            return cls(select_target(device), compute)
        except ValueError as error:
            raise InvalidArgument(str(error)) from None
        except KernelUnavailable as error:
            raise Unavailable(str(error)) from None

    def send(self, command: Command) -> Document:
        try:
            return self._handle(command)
        except (MemoryError, torch.OutOfMemoryError) as error:
            raise ResourceExhausted(str(error)[:300] or "out of memory") from error
        except KernelUnavailable as error:
            raise Unavailable(str(error)) from error

    def close(self) -> None:
        self.catalog = Catalog()

    def _handle(self, command: Command) -> Document:
        match command:
            case commands.Run():
                return self._run(command)
            case commands.DescribeGraph(ref):
                return self.catalog.get(ref).description
            case commands.CreateGraph(name=name, replace=replace):
                if name is not None and not replace:
                    self.catalog.check_free(name)
                graph = build_graph(self.target, command)
                self.catalog.add(graph, replace)
                return graph.description
            case commands.DeriveGraph(name=name):
                if name is not None:
                    commands.check_new_graph_name(name)
                    self.catalog.check_free(name)
                graph = derive(self.target, command, [self.catalog.get(part.graph) for part in command.graphs])
                self.catalog.add(graph, replace=False)
                return graph.description
            case commands.FindEdges(ref, etype):
                return find_edges(self.catalog.get(ref).relation(etype), command)
            case commands.ReadKeys(ref):
                keys = self.catalog.get(ref).keys
                return {"keys": None if keys is None else keys.copy()}
            case commands.DeleteGraph(ref):
                self.catalog.remove(ref)
            case commands.DeleteField(field):
                self.catalog.get(field.graph).field(field)
                self.catalog.commit({field.graph: {(field.frame, field.name): None}})
            case commands.ListGraphs():
                return {"graphs": [graph.description for graph in self.catalog.all() if _is_named(graph.name)]}
            case commands.DescribeService():
                return self._describe()
        return {}

    def _run(self, run: commands.Run) -> Document:
        bound = Bindings(self.target, self.catalog, run.bindings)
        checks = _checks(run.outputs)
        free_side = checks.free_side(bound)
        if run.explain is not None:
            require_choice("explain: 'form'", run.explain, ["text", "dot", "source"])
            plan = make_plan(run.outputs, free_side)
            if run.explain == "source":
                return {"explain": explain.as_source(plan, self.target)}
            return {"explain": (explain.as_dot if run.explain == "dot" else explain.as_text)(plan, bound.count)}

        inputs = checks.inputs(bound)
        returned = len(run.outputs) - len(run.store)
        _check_stores(run.store, run.outputs[max(returned, 0) :])
        executable = _executable(self.target, run.outputs, free_side)
        if self._compute is None:
            results = executable.run(bound, inputs)
        else:
            results = self._compute.submit(executable.run, bound, inputs).result()
        if run.store:
            self._commit(bound, run.store, run.outputs[returned:], results[returned:])
        return {"out": results[:returned]}

    def _commit(self, bound: Bindings, names: Sequence[str], nodes: Sequence[Node], tensors: list[Tensor]) -> None:
        changes: dict[GraphRef, dict[Any, Tensor | None]] = defaultdict(dict)
        for name, node, tensor in zip(names, nodes, tensors, strict=True):
            graph = bound.graph(node.rows.args[0])
            changes[GraphRef(graph.name, graph.id)][frame_of(node.rows), name] = tensor
        self.catalog.commit(changes)

    def _describe(self) -> Document:
        graphs = [graph.description for graph in self.catalog.all()]
        named = sum(_is_named(graph["name"]) for graph in graphs)
        return {
            "version": __version__,
            "torch": str(torch.__version__),
            "device": str(self.target.device),
            "hardware": self.target.describe(),
            "graphs": named,
            "unnamed_graphs": len(graphs) - named,
            "bytes": sum(graph["bytes"] for graph in graphs),
            "compilations": cache.builds,
        }


def _is_named(name: str) -> bool:
    return not name.startswith(commands.UNNAMED_PREFIX)


def _check_stores(names: Sequence[str], nodes: Sequence[Node]) -> None:
    if len(names) != len(nodes):
        raise InvalidArgument(f"'store' has {len(names)} names, but the program has {len(nodes)} outputs")
    for name, node in zip(names, nodes, strict=True):
        commands.check_name(name, "field")
        if node.domain is None or node.domain.op not in ("nodes", "edges"):
            raise InvalidArgument(f"the field {quote(name)} needs one row for each node or each edge of a graph")
