"""A deployed model and mini-batches. The model is asked embedded, as a service runs it, and over REST."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

import fanin
from benchmarks import harness, minibatches, peers
from benchmarks.gpu import cases
from benchmarks.gpu.device import device_of
from benchmarks.gpu.jobs import Blame, Job
from benchmarks.gpu.journal import Orders, Record
from benchmarks.harness import Case, Entry
from benchmarks.service import model, serving
from benchmarks.workload import Grouped
from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.targets.cuda import CudaTarget
from fanin_service.cli.process import ServiceProcess
from fanin_service.engine import Engine
from fanin_service.runtime.scheduler import Scheduler

NODES, TINY_NODES = 1_000_000, 2000
SECONDS, TINY_SECONDS = 3, 0.1  # for each load
TOLERANCE = 5  # times the usual, through two layers
GRAPH, DEPLOYING = "power law", "deploying GraphSAGE"


class Deployed:
    """The serving benchmark's graph and model, and its answers by plain torch in float64."""

    def __init__(self, nodes: int, device: torch.device) -> None:
        self.nodes, self.device, self.client = nodes, device, fanin.connect(device=str(device))
        self.graph, self.model = serving.deployed(self.client, "served", nodes), model.Sage().to(device)
        self.src, self.dst, self.x = (torch.from_numpy(each).to(device) for each in model.power_law(nodes))
        self.expected = model.in_float64(self.model, [(self.src, self.dst, nodes)] * 2, self.x).cpu()

    @functools.cached_property
    def scheduled(self) -> fanin.Graph:
        """In an engine with a service's streams and replays, so that a host with no web stack can time those too."""
        target = CudaTarget(self.device) if self.device.type == "cuda" else CpuTarget()  # streams change a target
        return serving.deployed(fanin.Client(Engine(target, scheduler=Scheduler(target))), "served", self.nodes)

    def one_node(self, g: fanin.Graph) -> Case:
        """Each call asks about another, from the host and back to it."""
        edges = torch.stack([self.src, self.dst])

        def entry(ask: Callable[[int], Any]) -> Entry:
            nodes = itertools.cycle(np.random.default_rng(0).integers(self.nodes, size=1000).tolist())
            return Entry(
                lambda: (node := next(nodes), ask(node)),
                lambda result: torch.as_tensor(result[1]),
                lambda result: self.expected[[result[0]]],
            )

        def pyg() -> Entry:
            forward, subgraph = torch.no_grad(model.in_pyg(self.model)), peers.pyg().utils.k_hop_subgraph

            def ask(node: int) -> Tensor:
                kept, inner, rows, _ = subgraph(node, 2, edges, True, self.nodes, directed=True)
                return forward(self.x[kept], [inner] * 2)[rows].cpu()

            return entry(ask)

        ours = entry(lambda node: g.run("sage", [node]))
        return Case("Serving", "one node", (), ours, {"PyG, k_hop_subgraph": pyg}, tolerance=TOLERANCE)

    def full_pass(self) -> Case:
        """With every row brought to the host."""

        def pyg(graph: Tensor) -> Entry:
            forward = torch.no_grad(model.in_pyg(self.model))
            return Entry(lambda: forward(self.x, [graph] * 2).cpu())

        rows = Grouped.of(self.dst, self.src, self.nodes)
        theirs = {
            "PyG": lambda: pyg(torch.stack([self.src, self.dst])),
            "PyG, CSR": lambda: pyg(rows.matrix(self.x.new_ones(len(self.src)), self.nodes, torch.int64)),
        }
        ours = Entry(lambda: self.graph.run("sage"), torch.as_tensor)
        return Case("Serving", "the full pass", self.expected, ours, theirs, tolerance=TOLERANCE)

    def sampled(self, ids_on_device: bool) -> Case:
        """The graph is made from tensors on the device, or from NumPy."""
        ends = (self.src, self.dst) if ids_on_device else (self.src.cpu().numpy(), self.dst.cpu().numpy())
        g = self.client.create_graph(ends, num_nodes=self.nodes)
        g.ndata["x"] = self.x
        return minibatches.sampled(g, Grouped.of(self.dst, self.src, self.nodes), self.x, self.model)


def jobs(orders: Orders) -> Iterator[Job]:
    """What is timed beside a peer comes before the loads."""
    device, (nodes, seconds) = device_of(orders), (TINY_NODES, TINY_SECONDS) if orders.tiny else (NODES, SECONDS)
    deployed = functools.cache(lambda: Deployed(nodes, device))

    def timed(name: str, build: Callable[[], Case], blame: Blame) -> Record:
        timing = harness.measure(build(), device, cases.rounds(orders), blame)
        return cases.record(dataclasses.replace(timing, name=name, graph=GRAPH), device)

    def loads(g: fanin.Graph, ask: serving.Ask) -> Record:
        for node in range(5):
            harness.check(torch.as_tensor(ask(node)), deployed().expected[[node]], 1e-3)
        contestant = serving.Contestant(ask, model.Sage()(g, g.ndata["x"]).sum(0).numpy)
        figures = {label: serving.load(contestant, nodes, seconds, *how) for label, how in serving.LOADS.items()}
        notes = [f"{label}: p50 {a:.2f} ms, p99 {b:.2f} ms, {c:,.0f} a second" for label, (a, b, c) in figures.items()]
        return {"figures": {label: each._asdict() for label, each in figures.items()}, "note": "; ".join(notes)}

    def in_process(g: fanin.Graph) -> Record:
        return loads(g, lambda node: g.run("sage", [node]))

    def over_rest(blame: Blame) -> Record:
        peers.require_web_stack()
        options = "--device", orders.device, "--log-level", "error"
        with ServiceProcess(*options) as service, fanin.connect(service.url) as client:
            g = serving.deployed(client, "served", nodes)
            return loads(g, serving.asking(f"{service.url}/v1/graphs/served/programs/sage/run"))

    yield Job(DEPLOYING, lambda blame: {"note": f"{deployed().nodes:,} nodes, {len(deployed().src):,} edges"})
    builds = {
        "one node": lambda: deployed().one_node(deployed().graph),
        "one node, as a service runs it": lambda: deployed().one_node(deployed().scheduled),
        "a sampled batch, graph made from tensors": lambda: deployed().sampled(True),
        "a sampled batch, graph made from NumPy": lambda: deployed().sampled(False),
        "the full pass": lambda: deployed().full_pass(),
    }
    for name, build in builds.items():
        yield Job(name, functools.partial(timed, name, build), DEPLOYING)
    name = f"a batch of {minibatches.SMALL_GRAPHS} small graphs"
    yield Job(name, functools.partial(timed, name, functools.partial(minibatches.joined, device)))
    yield Job("loads, embedded", lambda blame: in_process(deployed().graph), DEPLOYING)
    yield Job("loads, as a service runs them", lambda blame: in_process(deployed().scheduled), DEPLOYING)
    yield Job("loads, over REST", over_rest, DEPLOYING)
