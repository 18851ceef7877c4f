"""Typed matrix products, over types whose sizes fall off as a knowledge graph's relations do."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import fanin
from benchmarks import peers
from benchmarks.harness import Case, Entry, with_backward
from fanin import ops

TYPES = (11, 237)  # as in WN18RR and FB15k-237
ROWS = {"cpu": 86_835, "cuda": 1_000_000}

Product = Callable[[Tensor, Tensor], Tensor]


def random_types(rows: int, types: int, device: torch.device) -> Tensor:
    return torch.multinomial(1 / torch.arange(1.0, types + 1, device=device), rows, replacement=True)


def loop(sizes: list[int], a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([rows @ matrix for rows, matrix in zip(a.split(sizes), b, strict=True)])


def cases(device: torch.device, rows: int, widths: list[int]) -> Iterator[Case]:
    for count in TYPES:
        types = random_types(rows, count, device)
        for width in widths:
            if width > 1:
                yield from _cases(types, count, width)


def _cases(types: Tensor, count: int, width: int) -> Iterator[Case]:
    """For `gather_mm`, the loops are given the sort by type for free."""
    device, lengths = types.device, types.bincount(minlength=count).cpu()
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
    seed = torch.randn_like(a)
    for name, (ours, theirs) in contests.items():
        expected, label = (
            with_backward(theirs["torch loop"], [a.double(), b.double()], seed.double())(),
            f"{count} types",
        )
        calls = {peer: functools.partial(Entry, functools.partial(product, a, b)) for peer, product in theirs.items()}
        ours_forward = Entry(functools.partial(ours, a, b))
        yield Case(name, f"{name}, {label}, width {width}", expected[0], ours_forward, calls, least_bytes=2 * a.nbytes)
        calls = {
            peer: functools.partial(Entry, with_backward(product, [a, b], seed))
            for peer, product in theirs.items()
            if "out=" not in peer
        }
        ours_backward = Entry(with_backward(ours, [a, b], seed))
        yield Case(name, f"{name} and backward, {label}, width {width}", expected, ours_backward, calls)
