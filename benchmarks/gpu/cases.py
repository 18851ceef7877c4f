"""The benchmark's cases as jobs. A few of every kind come first, on every graph, since a step may not reach its end."""

import functools
import gc
import re
from collections.abc import Iterable, Iterator, Sequence

import torch

from benchmarks import cusparse, graphs, harness, ordering, suites, typed
from benchmarks.gpu.device import device_of
from benchmarks.gpu.jobs import Blame, Job
from benchmarks.gpu.journal import Orders, Record
from benchmarks.results import OURS, Timing
from benchmarks.workload import Plan, Workload

GENERATED = ("arxiv", "products", "reddit", "road")
HEADLINE = re.compile(r"(sum|max|dot), width 64|softmax, width 8|GAT, 8 heads of 8(, and backward)?")
TINY_SCALE, TINY_WIDTHS, TINY_ROUNDS = 0.005, [64], 2

_copy_rate = functools.cache(harness.copy_rate)


def graph_names(orders: Orders) -> list[str]:
    """The caller's files first."""
    return [*orders.edge_files, *(GENERATED[:1] if orders.tiny else GENERATED)]


def rounds(orders: Orders) -> int:
    """The most for one case."""
    return TINY_ROUNDS if orders.tiny else suites.ROUNDS


def record(timing: Timing, device: torch.device) -> Record:
    """Of a job that timed a case."""
    ours, peer = timing.milliseconds[OURS], timing.fastest_peer
    note = f"{ours:.3g} ms, {timing.speedup:.2f} times as fast as {peer}"
    return {"timing": vars(timing), "copy_rate": _copy_rate(device), "note": note}


class Bench:
    """Makes jobs on graphs, and holds one graph at a time."""

    def __init__(self, orders: Orders, compiles: bool = False) -> None:
        self._orders, self._compiles, self.device = orders, compiles, device_of(orders)
        self._held: dict[str, Workload] = {}
        self._listed: set[str] = set()

    def plans(self, *names: str) -> list[Plan]:
        """Of these suites."""
        return suites.plans(names, TINY_WIDTHS if self._orders.tiny else suites.WIDTHS, self.device)

    def work(self, graph: str) -> Workload:
        """Built again if another graph has been used since."""
        if graph not in self._held:
            self._held.clear()
            gc.collect()
            torch.cuda.empty_cache()
            edges = graphs.load(graph, self.device, TINY_SCALE if self._orders.tiny else None)
            self._held[graph] = Workload(edges, self._compiles)
        return self._held[graph]

    def jobs(self, plans: Sequence[Plan], names: Iterable[str]) -> Iterator[Job]:
        """Each plan on each graph. A graph's first job builds it, so one that cannot be built fails once."""
        for graph in names:
            named = {f"{graphs.label(graph)}: {plan.name}": plan for plan in plans}
            if graph not in self._listed:
                self._listed.add(graph)
                yield Job(_building(graph), functools.partial(self._build, graph))
            orders = self._orders
            batch = [plan for name, plan in named.items() if re.search(orders.only, name) and name not in orders.done]
            for name, plan in named.items():
                yield Job(name, functools.partial(self._measure, graph, plan, batch), _building(graph))

    def headline_first(self, plans: Sequence[Plan]) -> Iterator[Job]:
        """Two passes over the graphs."""
        for first in (True, False):
            chosen = [plan for plan in plans if bool(HEADLINE.fullmatch(plan.name)) == first]
            yield from self.jobs(chosen, graph_names(self._orders))

    def _build(self, graph: str, blame: Blame) -> Record:
        work = self.work(graph)
        sizes = {"nodes": work.num_nodes, "edges": work.num_edges}
        return {"figures": sizes, "note": f"{work.num_nodes:,} nodes, {work.num_edges:,} edges"}

    def _measure(self, graph: str, plan: Plan, batch: Sequence[Plan], blame: Blame) -> Record:
        work = self.work(graph)
        if self._compiles and plan.signatures and plan.suits(work):
            for _ in suites.warm_compiler(work, batch):  # on every core, for the cases that come next
                blame("")
        return record(suites.measure(plan, work, rounds(self._orders), blame), self.device)


def operators(orders: Orders) -> Iterator[Job]:
    """Operators and attention, beside every peer that needs no compiling."""
    if not orders.tiny:
        yield Job("cuSPARSE", lambda blame: {"note": f"version {cusparse.version()}"})
    bench = Bench(orders)
    yield from bench.headline_first(bench.plans("operators", "attention"))


def beside_compiled(orders: Orders) -> Iterator[Job]:
    """The same cases, with `torch.compile` among the peers."""
    bench = Bench(orders, compiles=True)
    plans = [plan for plan in bench.plans("operators", "attention") if plan.signatures]
    yield from bench.headline_first(plans[:1] if orders.tiny else plans)


def others(orders: Orders) -> Iterator[Job]:
    """The benchmark's other suites."""
    bench = Bench(orders, compiles=not orders.tiny)
    rows, widths = (1000, TINY_WIDTHS) if orders.tiny else (typed.ROWS["cuda"], suites.WIDTHS)

    def product(build: typed.Build, blame: Blame) -> Record:
        return record(typed.measure(build, rows, bench.device, rounds(orders), blame), bench.device)

    def communities(graph: str, blame: Blame) -> Record:
        milliseconds = ordering.clustering_ms(bench.work(graph))
        return {"figures": {"milliseconds": milliseconds}, "note": f"{milliseconds:.3g} ms"}

    for name, build in typed.cases(bench.device, rows, widths).items():
        yield Job(f"{typed.GRAPH}: {name}", functools.partial(product, build))
    for graph in graph_names(orders):
        yield from bench.jobs(bench.plans("structure", "ordering", "segments", "training"), [graph])
        name = f"{graphs.label(graph)}: finding communities"
        yield Job(name, functools.partial(communities, graph), _building(graph))


def _building(graph: str) -> str:
    return f"{graphs.label(graph)}: the graph"
