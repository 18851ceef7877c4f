"""Typed matrix products, over types whose sizes fall off as a knowledge graph's relations do."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import fanin
from benchmarks import harness, peers, report
from benchmarks.harness import Case, Entry, with_backward
from benchmarks.results import Timing
from fanin import ops

GRAPH = "typed rows"  # in the figures, where another case has the name of its graph
TYPES = (11, 237)  # as in WN18RR and FB15k-237
ROWS = {"cpu": 86_835, "cuda": 1_000_000}

Build = Callable[[], Case]

Product = Callable[[Tensor, Tensor], Tensor]


def random_types(rows: int, types: int, device: torch.device) -> Tensor:
    return torch.multinomial(1 / torch.arange(1.0, types + 1, device=device), rows, replacement=True)


def loop(sizes: list[int], a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([rows @ matrix for rows, matrix in zip(a.split(sizes), b, strict=True)])


def cases(device: torch.device, rows: int, widths: list[int]) -> dict[str, Build]:
    """What builds each case, by name."""
    found = {}
    for count, width, operator, backward in itertools.product(TYPES, widths, ("segment_mm", "gather_mm"), (0, 1)):
        if width > 1:
            name = f"{operator}{' and backward' * backward}, {count} types, width {width}"
            found[name] = functools.partial(_case, name, operator, bool(backward), rows, count, width, device)
    return found


def measure(build: Build, rows: int, *how: Any) -> Timing:
    """Time one of `cases`, with the arguments of `harness.measure`. It counts in the means whatever its size."""
    return dataclasses.replace(harness.measure(build(), *how), graph=GRAPH, edges=max(rows, report.FROM_EDGES))


def _case(name: str, operator: str, backward: bool, rows: int, count: int, width: int, device: torch.device) -> Case:
    """For `gather_mm`, the loops are given the sort by type for free."""
    torch.manual_seed(0)
    types = random_types(rows, count, device)
    lengths = types.bincount(minlength=count).cpu()
    client, dgl = fanin.connect(device=str(device)), peers.dgl(device)
    sizes, order = lengths.tolist(), types.argsort(stable=True)
    inverse = order.argsort()

    def loop_in_place(a: Tensor, b: Tensor) -> Tensor:
        out = a.new_empty(len(a), b.shape[2])
        for rows, matrix, into in zip(a.split(sizes), b, out.split(sizes), strict=True):
            torch.mm(rows, matrix, out=into)
        return out

    def presorted(product: Product) -> Product:
        return lambda a, b: product(a.index_select(0, order), b).index_select(0, inverse)

    by_segment: dict[str, Product] = {"torch loop": functools.partial(loop, sizes), "torch loop, out=": loop_in_place}
    by_index = {name: presorted(product) for name, product in by_segment.items()}
    if dgl:
        by_segment["DGL"] = lambda a, b: dgl.ops.segment_mm(a, b, lengths)
        by_index["DGL"] = lambda a, b: dgl.ops.gather_mm(a, b, idx_b=types)
    contests = {
        "segment_mm": (lambda a, b: ops.segment_mm(a, b, lengths, client=client), by_segment),
        "gather_mm": (lambda a, b: ops.gather_mm(a, b, idx_b=types, client=client), by_index),
    }
    a, b = torch.randn(len(types), width, device=device), torch.randn(count, width, width, device=device)
    seed, (ours, theirs) = torch.randn_like(a), contests[operator]
    expected = with_backward(theirs["torch loop"], [a.double(), b.double()], seed.double())()
    if not backward:
        calls = {peer: functools.partial(Entry, functools.partial(product, a, b)) for peer, product in theirs.items()}
        return Case(operator, name, expected[0], Entry(functools.partial(ours, a, b)), calls, least_bytes=2 * a.nbytes)
    calls = {
        peer: functools.partial(Entry, with_backward(product, [a, b], seed))
        for peer, product in theirs.items()
        if "out=" not in peer
    }
    return Case(operator, name, expected, Entry(with_backward(ours, [a, b], seed)), calls)
