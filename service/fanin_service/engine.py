"""The engine: validates, plans and runs every command, whichever transport it came by."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import torch

from fanin import Client
from fanin.errors import Conflict, FaninError, InvalidArgument, PermissionDenied, Unavailable, quote
from fanin.protocol import commands, uploads
from fanin.protocol.commands import Command, Document, GraphRef, is_named
from fanin.version import __version__
from fanin_kernels import host_memory
from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.targets.devices import select_target, unusable_gpu
from fanin_kernels.targets.target import Target
from fanin_kernels.toolchain import cache
from fanin_service import calls, failures, self_check
from fanin_service.distributed.cluster import Cluster
from fanin_service.distributed.group import Job
from fanin_service.distributed.lobby import Address
from fanin_service.distributed.moves import Moves
from fanin_service.distributed.processes import devices_for
from fanin_service.distributed.runner import DistributedRunner
from fanin_service.replication.follower import Follower
from fanin_service.replication.snapshots import Snapshots
from fanin_service.replication.source import Source
from fanin_service.runtime import degrees
from fanin_service.runtime.plan_cache import plans
from fanin_service.runtime.runner import Runner
from fanin_service.runtime.scheduler import Scheduler
from fanin_service.sampling import blocks, search
from fanin_service.sampling.sampler import Sampler
from fanin_service.serving import versions
from fanin_service.serving.intake import Intake
from fanin_service.serving.programs import Programs
from fanin_service.serving.transactions import Write
from fanin_service.settings import Settings
from fanin_service.sizes import parse_size
from fanin_service.store.disk.directory import DataDirectory
from fanin_service.store.disk.parts import Key
from fanin_service.store.model import codings, footprint
from fanin_service.store.model.derived import Derived
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.ingest import build_graph
from fanin_service.store.mutate import dependents, edits, vertex_cuts
from fanin_service.store.mutate.changes import Change
from fanin_service.store.mutate.derive import derive
from fanin_service.store.residency.catalog import Catalog
from fanin_service.store.residency.lease import Lease

_NO_WORKERS = (
    "a distributed graph needs workers, and there are none; start the service with --workers or --coordinator, "
    "or embedded, connect with workers="
)


class Engine:
    """Safe to call from many threads. It is also the embedded transport.

    Args:
        data_dir: Where named graphs are kept. Without one, they last as long as the engine.
        memory_limit: For graphs and workspace on the device.
        scheduler: Shares the device between a service's callers. Without one, each runs on its own thread.
        unnamed_ttl: Seconds after which `catalog.expire` deletes an unnamed graph that is not used or renewed.
        workers: How many to start, for distributed graphs. Each keeps to `memory_limit` too.
        coordinator: `HOST:PORT`, where workers on other hosts may join.
        adaptive: Whether to keep other orders of edges that are walked often. By default, `FANIN_ADAPTIVE`.
    """

    def __init__(
        self,
        target: Target,
        *,
        data_dir: str | os.PathLike[str] | None = None,
        memory_limit: int | str | None = None,
        scheduler: Scheduler | None = None,
        unnamed_ttl: float | None = None,
        workers: int = 0,
        coordinator: str | None = None,
        worker_timeout: float = Settings.worker_timeout,
        adaptive: bool | None = None,
    ) -> None:
        limit = None if memory_limit is None else parse_size(memory_limit, "'memory_limit'")
        self.target, self.can_compile = target, target.can_compile()
        self.scheduler = scheduler
        self._durable = data_dir is not None
        devices, address = devices_for(target, workers), None if coordinator is None else Address.parse(coordinator)
        self._build = scheduler.build if scheduler else _build_here
        # An embedded GPU has only the caller's stream, and builds quickly enough on it.
        derived = Derived(adaptive, self._build if scheduler or not target.card else None)
        directory = None if data_dir is None else DataDirectory(data_dir)
        self.catalog = Catalog(target, directory, limit, unnamed_ttl, derived)
        runner = Runner(target, scheduler)
        runner.distributed = DistributedRunner(runner, self._on_workers)
        self._run: Callable[[Lease, commands.Run], Document] = runner
        self.programs, self._runner = Programs(runner, self._leased), runner
        self._intake = Intake(self.catalog, self._leased)
        self.snapshots, self.source = Snapshots(self.catalog), Source(self.catalog)
        self.follower: Follower | None = None
        self._replays = runner.replays
        # A late sort would hold up a service's compute thread, escape a limit, or break a CUDA graph's capture.
        self._defers_sorts = not scheduler and not limit and isinstance(target, CpuTarget)
        self._shared_lease = None if limit else Lease(self.catalog, self._build)  # it has nothing to hold
        self.moves, self.cluster = Moves(self.catalog, self._build, self._on_workers), None
        if devices or address:
            try:
                self.cluster = Cluster(
                    devices, address, worker_timeout, limit, self._distributed_graphs, derived.adapts
                )
            except BaseException:
                self.catalog.close()
                raise

    @classmethod
    def on_device(cls, device: str, **options: Any) -> "Engine":
        return cls(target_named(device), **options)

    def send(self, command: Command) -> Document:
        if call := calls.current.get():
            _check_allowed(call, command)
        try:
            # With no memory limit and nothing to store, a run is never started again.
            if type(command) is commands.Run and self._shared_lease and not command.store:
                return self._run(self._shared_lease, command)
            return self._handle(command)
        except (MemoryError, KernelUnavailable, RuntimeError) as error:
            if not (failure := failures.translated(error)):
                raise
        raise failure  # outside the handler, whose traceback holds the run's tensors

    def follow(self, name: str, primary: Client, patient: Client) -> Follower:
        """Become a replica. The caller runs the follower, and keeps other writers out."""
        assert self.scheduler is not None
        self.follower = Follower(
            name, primary, patient, self.catalog, self._leased, self.programs.versions, self.scheduler
        )
        return self.follower

    def close(self) -> None:
        if self.cluster:
            self.cluster.close()
        self.catalog.close()

    def warm(self) -> None:
        """Bring stored graphs to the device while they fit, so that first requests are quick and damage is known."""
        ledger = self.catalog.ledger
        for entry in self.catalog.all():
            if ledger is None or ledger.used + ledger.need(entry) <= ledger.limit:
                with contextlib.suppress(FaninError, MemoryError, torch.OutOfMemoryError):
                    self._leased(Lease.get, GraphRef(entry.name))
        for graph in [graph for entry in self.catalog.all() if (graph := entry.graph)]:
            for slot in graph.serving.values():
                self.catalog.derived.later(functools.partial(self.programs.keeper.fill, graph.ref, slot))
        if self.cluster:
            self.cluster.await_local_workers()
            if parts := [graph.description["parts"] for graph in self._distributed_graphs()]:
                self.cluster.resume(max(parts))

    def _handle(self, command: Command) -> Document:
        match command:
            case commands.Run():
                return self._leased(self._run, command)
            case commands.DescribeGraph(ref):
                entry = self.catalog.find(ref)
                description, graph = self.catalog.describe(entry), entry.graph
                if self.cluster and graph and graph.placement:
                    return description | {"worker_bytes": self.cluster.bytes_of(graph)}
                return description
            case commands.CreateGraph():
                return self._leased(self._create, command)
            case commands.DeriveGraph():
                return self._leased(self._derive, command)
            case commands.FindEdges():
                return self._leased(self._find_edges, command)
            case commands.RunProgram():
                self._await_version(command)
                return self.programs.run(command)
            case commands.Attribute():
                self._await_version(command)
                return self._leased(self.programs.attribute, command)
            case _ if isinstance(command, commands.Edit | commands.Transact) and calls.is_quick():
                raise self._intake.take(command)
            case _ if isinstance(command, commands.Edit):
                return self._leased(Write(command).edit, command)
            case commands.Transact():
                self._await_version(command.run)
                return self._leased(functools.partial(Write(command).transact, self.programs), command)
            case commands.FindNodes(ref, ntype, nodes, label):
                return {"positions": edits.positions(self._leased(Lease.get, ref), ntype, nodes, label).astype("int64")}
            case commands.SampleBlocks():
                return self._leased(self._sample_blocks, command)
            case commands.SetTime() | commands.SetCoding() | commands.SetStrict():
                return self._leased(_set_meaning, command)
            case commands.ReadCategories(ref, name, ntype, etype):
                graph = self._leased(Lease.get, ref)
                categories = graph.fields[codings.holder(graph, name, (ntype, etype)), name].categories
                return {"categories": None if categories is None else list(categories.all())}
            case commands.ReadKeys(ref, ntype):
                keys = self._leased(Lease.get, ref).keys.get(ntype)
                return {"keys": None if keys is None else keys.all()}
            case commands.CountDegrees() | commands.DescribePlan():
                return self._leased(self._inspect, command)
            case commands.Deploy() | commands.Activate() | commands.Rollback():
                return self.programs.versions.change(command)
            case commands.ListVersions(ref, name):
                return versions.listed(self.catalog.find(ref).description, name)
            case commands.BeginSnapshot(names):
                self._require_whole()
                return self.snapshots.begin(names)
            case commands.ReadSnapshot():
                return self.snapshots.read(command)
            case commands.EndSnapshot(name):
                self.snapshots.end(name)
            case commands.Follow():
                self._require_whole()
                return self.source.answer(command) | {"lag_seconds": self.follower.lag if self.follower else 0}
            case commands.PartitionGraph(ref):
                return self._leased(lambda lease, _: vertex_cuts.cut(lease.get(ref), command), None)
            case commands.Distribute() | commands.LoadPart() if self.cluster is None:
                raise InvalidArgument(_NO_WORKERS)  # the service is as it was set up, and waiting will not help
            case commands.Distribute():
                return self._leased(self.moves.distribute, command)
            case commands.Undistribute():
                return self._leased(self.moves.undistribute, command)
            case commands.LoadPart():
                return self._leased(self.moves.load_part, command)
            case commands.Compact(ref):
                self._leased(lambda lease, _: lease.update(ref, lambda _: Change(compacts=True)), None)
            case commands.Undeploy(ref, name):
                self.catalog.delete_part(ref, Key("program", None, name))
            case commands.DeleteGraph(ref):
                self.catalog.remove(ref)
            case commands.DeleteField(field):
                self.catalog.delete_part(field.graph, Key("field", field.frame, field.name))
                entry = self.catalog.find(field.graph)
                return dependents.of_deleted(entry.description, field, entry.graph)
            case commands.RenewGraphs(names):
                self.catalog.renew(names)
            case commands.ListGraphs():
                return self._list(command)
            case commands.DescribeService():
                return self._describe()
            case _:
                raise NotImplementedError(f"the engine has no case for {type(command).__name__}")
        return {}

    def _leased(self, work: Callable[[Lease, Any], Any], argument: Any) -> Any:
        return (self._shared_lease or Lease(self.catalog, self._build)).run(work, argument)

    def _await_version(self, run: commands.RunProgram | commands.Attribute | None) -> None:
        if run and run.min_version is not None:
            self.catalog.await_version(run.graph, run.min_version, self.follower is not None)

    def _require_whole(self) -> None:
        if self.follower and not self.follower.has_caught_up:
            raise Unavailable("this replica has not caught up with its primary, so a copy of it could lack graphs")

    def _on_workers(self, job: Job) -> Any:
        if self.cluster is None:
            raise Unavailable(f"{_NO_WORKERS}. g.undistribute() brings a graph back without them")
        return self.cluster.run(job)

    def _distributed_graphs(self) -> list[StoredGraph]:
        return [graph for entry in self.catalog.all() if (graph := entry.graph) and graph.placement]

    def _create(self, lease: Lease, command: commands.CreateGraph) -> Document:
        uploads.check(command)
        if command.name is not None and not command.replace:
            self.catalog.check_free(command.name)
        lease.reserve(size := footprint.of_upload(self.target, command) if lease.is_limited else 0)
        graph = self._build(lambda: build_graph(self.target, command, self._defers_sorts), size)
        return lease.add(graph, command.replace)

    def _derive(self, lease: Lease, command: commands.DeriveGraph) -> Document:
        if command.name is not None:
            commands.check_new_graph_name(command.name)
            self.catalog.check_free(command.name)
        lease.hold([part.graph for part in command.graphs])
        graphs = [lease.get(part.graph) for part in command.graphs]
        if lease.is_limited and not any(graph.placement for graph in graphs):
            lease.reserve(footprint.of_derivation(self.target, command, graphs))
        cost = sum(graph.description["bytes"] for graph in graphs)
        result = self._build(lambda: derive(self.target, command, graphs, lease.reserve, self._defers_sorts), cost)
        return lease.add(result, replace=False)

    def _find_edges(self, lease: Lease, command: commands.FindEdges) -> Document:
        return search.find_edges(lease.get(command.graph), command, Sampler(lease.derived, self._runner.on_host(lease)))

    def _sample_blocks(self, lease: Lease, command: commands.SampleBlocks) -> Document:
        graph, read = lease.get(command.graph), functools.partial(self._runner.read_rows, lease)
        gpu = self.target if self.target.card and not self.scheduler and not lease.is_limited else None
        reply = blocks.sample(graph, command, lease.derived, self._runner.on_host(lease), read, gpu)
        return reply | {"read_only": True} if (call := calls.current.get()) and not call.may_write else reply

    def _inspect(self, lease: Lease, command: commands.CountDegrees | commands.DescribePlan) -> Document:
        lease.hold([command.graph])  # so that it cannot leave between the check and its use
        if not command.load and self.catalog.find(command.graph).graph is None:
            raise Conflict(f"the graph {quote(command.graph.name)} is off the device; pass load=true to bring it back")
        if isinstance(command, commands.DescribePlan):
            return self.programs.describe_plan(lease, command)
        return degrees.histograms(lease.get(command.graph), command.etype, self.scheduler)

    def _list(self, command: commands.ListGraphs) -> Document:
        entries = [entry for entry in self.catalog.all() if is_named(entry.name) and entry.name > (command.after or "")]
        if command.limit is not None and command.limit < 1:
            raise InvalidArgument(f"'limit' is {command.limit}; pass 1 or more")
        page = entries[: command.limit]
        reply: Document = {"graphs": list(map(self.catalog.describe, page))}
        reply |= {"next": page[-1].name} if len(page) < len(entries) else {}
        return reply | ({"damaged": damage} if (damage := self.catalog.damage()) else {})

    def _describe(self) -> Document:
        entries, ledger = self.catalog.all(), self.catalog.ledger
        named = sum(is_named(entry.name) for entry in entries)
        resident = [graph for entry in entries if (graph := entry.graph) and not graph.placement]
        derived = self.catalog.derived.by_kind()
        return {
            "version": __version__,
            "torch": str(torch.__version__),
            "device": str(self.target.device),
            "hardware": self.target.describe(),
            "graphs": named,
            "unnamed_graphs": len(entries) - named,
            "bytes": (ledger.stored if ledger else sum(graph.nbytes for graph in resident)) + sum(derived.values()),
            "derived": derived,
            "caches": {"plans": plans.nbytes, "buffers": host_memory.idle_bytes()}
            | ({"CUDA graphs": self._replays.nbytes} if self._replays else {}),
            "memory_limit": ledger and ledger.limit,
            "evictions": ledger.evictions if ledger else 0,
            "durable": self._durable,
            "damaged": self.catalog.damage(),
            "compilations": cache.builds,
            "coordinator": self.cluster and str(self.cluster.address),
            "workers": self.cluster.describe() if self.cluster else [],
            "following": self.follower and self.follower.describe(),
            "replicas": self.source.describe(),
        }


def target_named(device: str) -> Target:
    """A GPU is checked against the CPU first. If it fails, `auto` warns and gives the CPU, and `cuda` raises."""
    try:
        target = select_target(device)
    except ValueError as error:
        raise InvalidArgument(str(error)) from None
    except KernelUnavailable as error:
        raise Unavailable(str(error)) from None
    if target.card:
        fault = self_check.fault_of(target, Engine)
        problem = fault and f"the GPU {target.device} failed its check: {fault}"
    else:
        problem = unusable_gpu() if device == "auto" else None
    if not problem:
        return target
    if device != "auto":
        raise Unavailable(f"{problem}; run `fanin doctor`, or choose the device cpu")
    warnings.warn(f"Fanin is running on the CPU, since {problem}", RuntimeWarning, stacklevel=2)
    return select_target("cpu")


def _set_meaning(lease: Lease, command: commands.SetTime | commands.SetCoding | commands.SetStrict) -> Document:
    return {"version": lease.update(command.graph, lambda graph: edits.for_meaning(graph, command)).version}


def _check_allowed(call: calls.Call, command: Command) -> None:
    """By the caller's key; and on the event loop, which only describes, runs what stores nothing, and takes edits."""
    writes = commands.writes(command)
    if writes and not call.may_write:
        raise PermissionDenied(call.denial)
    if isinstance(command, commands.Edit) or (isinstance(command, commands.Transact) and writes and not command.run):
        return
    if writes or not isinstance(command, commands.Run | commands.DescribeGraph | commands.RunProgram):
        calls.may_block()


def _build_here(work: Callable[[], Any], cost: int) -> Any:
    return work()
