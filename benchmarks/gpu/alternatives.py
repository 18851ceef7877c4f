"""The sweep of the launch table as jobs: one for each graph and alternative."""

import functools
import gc
from collections.abc import Iterator
from statistics import geometric_mean

import torch

from benchmarks import graphs, harness, sweep, typed
from benchmarks.gpu import cases
from benchmarks.gpu.device import device_of, target_of
from benchmarks.gpu.jobs import Blame, Job
from benchmarks.gpu.journal import Orders, Record
from fanin_kernels.targets.cuda import CudaTarget

TINY_SCALE, TINY_CASES, TINY_ALTERNATIVES = 0.0003, ("sum41", "mm16"), ("most_item_edges=256", "product_slab=8")


def jobs(orders: Orders) -> Iterator[Job]:
    """An alternative is compiled when its turn comes. A rehearsal runs under the emulator, whose times mean nothing."""
    device, held = device_of(orders), {}
    clock = functools.partial(harness.milliseconds if orders.tiny else sweep.device_ms, device=device)
    passes = [(graphs.label(name), name, sweep.STAGES) for name in cases.graph_names(orders)]
    passes = passes[-1:] if orders.tiny else passes
    passes.insert(1, (typed.GRAPH, "arxiv", sweep.PRODUCTS))

    @functools.cache
    def target(changes: str, products: bool) -> CudaTarget:
        made = target_of(orders, sweep.table_of(changes))
        sweep.compile_all({changes: made}, chosen(sweep.PRODUCTS if products else sweep.STAGES), device)
        return made

    def chosen(kinds: dict[str, sweep.Prepare]) -> dict[str, sweep.Prepare]:
        return {name: kinds[name] for name in kinds if name in TINY_CASES or not orders.tiny}

    def measure(label: str, graph: str, kinds: dict[str, sweep.Prepare], changes: str, blame: Blame) -> Record:
        if label not in held:  # a process that follows a crash needs the table's results and times again
            held.clear()
            gc.collect()
            torch.cuda.empty_cache()
            trial = sweep.Trial(graphs.load(graph, device, TINY_SCALE if orders.tiny else None), chosen(kinds), clock)
            held[label] = trial, trial.times(target("", kinds is sweep.PRODUCTS))
        trial, table = held[label]
        if not changes:
            return {"figures": {"milliseconds": table}, "note": _listed(table, " ms")}
        times = trial.times(target(changes, kinds is sweep.PRODUCTS))
        ratios = {case: times[case] / table[case] for case in times}
        ends = {case: ratios[case] for case in (min(ratios, key=ratios.get), max(ratios, key=ratios.get))}
        note = f"{geometric_mean(ratios.values()):.2f} of the table's time; at the ends, {_listed(ends)}"
        return {"figures": {"milliseconds": times, "over_the_table": ratios}, "note": note}

    for label, graph, kinds in passes:
        first = f"{label}: the table"
        yield Job(first, functools.partial(measure, label, graph, kinds, ""))
        for changes in sweep.fitting(TINY_ALTERNATIVES if orders.tiny else sweep.ALTERNATIVES, kinds):
            yield Job(f"{label}: {changes}", functools.partial(measure, label, graph, kinds, changes), first)


def _listed(figures: dict[str, float], unit: str = "") -> str:
    return ", ".join(f"{case} {figure:.3g}{unit}" for case, figure in figures.items())
