"""The suites of cases, and the measuring of one planned case."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

import torch

from benchmarks import attention, compiled, harness, operators, ordering, segments, structure, training
from benchmarks.results import Timing, Unfit
from benchmarks.workload import Plan, Workload

ON_GRAPHS = {
    suite.__name__.rpartition(".")[2]: suite
    for suite in (operators, attention, segments, structure, training, ordering)
}
WIDTHS = [1, 16, 41, 64, 128, 256]
ROUNDS = 15

_warmed: set[tuple[compiled.Signature, bool]] = set()


def plans(suites: Iterable[str], widths: list[int], device: torch.device) -> list[Plan]:
    """Every case of the named suites."""
    return [plan for suite in suites for plan in ON_GRAPHS[suite].plans(widths, device)]


def warm_compiler(work: Workload, chosen: Iterable[Plan]) -> Iterator[None]:
    """Compile the peers of the cases that suit this graph, and yield as each is done."""
    large = work.num_edges >= compiled.LARGE_EDGES
    wanted = dict.fromkeys(signature for plan in chosen if plan.suits(work) for signature in plan.signatures)
    if new := [signature for signature in wanted if (signature, large) not in _warmed]:
        _warmed.update((signature, large) for signature in new)
        yield from compiled.warm(new, {"nodes": work.num_nodes, "edges": work.num_edges}, work.device)


def measure(plan: Plan, work: Workload, rounds: int, blame: Callable[[str], None] = lambda peer: None) -> Timing:
    """Build a case and time it, as `harness.measure` does. Raises `Unfit` if it does not suit the graph."""
    if not plan.suits(work):
        raise Unfit("it does not suit a graph of this size")
    if work.compiles:
        compiled.start(work.num_edges >= compiled.LARGE_EDGES)
    torch.manual_seed(0)
    timing = harness.measure(plan.build(work), work.device, rounds, blame, work.engine.catalog.derived.wait)
    return dataclasses.replace(timing, graph=work.name, edges=work.num_edges)
