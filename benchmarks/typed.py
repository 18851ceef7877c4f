"""Typed matrix products, with a row for each triple of a knowledge graph and a matrix for each relation."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import fanin
from benchmarks import peers
from benchmarks.harness import Case, with_backward
from fanin import ops

Product = Callable[[Tensor, Tensor], Tensor]


def cases(triples: Path, device: torch.device, width: int) -> Iterator[Case]:
    names = [line.split("\t")[1] for line in triples.read_text().splitlines()]
    types = torch.tensor(np.unique(names, return_inverse=True)[1], device=device)
    lengths, client, dgl = types.bincount().cpu(), fanin.connect(device=str(device)), peers.dgl(device)
    sizes, order = lengths.tolist(), types.argsort(stable=True)
    inverse = order.argsort()

    def loop(a: Tensor, b: Tensor) -> Tensor:
        return torch.cat([rows @ matrix for rows, matrix in zip(a.split(sizes), b, strict=True)])

    def loop_in_place(a: Tensor, b: Tensor) -> Tensor:
        out = a.new_empty(len(a), b.shape[2])
        for rows, matrix, into in zip(a.split(sizes), b, out.split(sizes), strict=True):
            torch.mm(rows, matrix, out=into)
        return out

    def presorted(product: Product) -> Product:
        return lambda a, b: product(a.index_select(0, order), b).index_select(0, inverse)

    by_segment: dict[str, Product] = {"torch loop": loop, "torch loop, out=": loop_in_place}
    by_index = {name: presorted(product) for name, product in by_segment.items()}
    if dgl:
        by_segment["DGL"] = lambda a, b: dgl.ops.segment_mm(a, b, lengths)
        by_index["DGL"] = lambda a, b: dgl.ops.gather_mm(a, b, idx_b=types)
    contests = {
        "segment_mm": (lambda a, b: ops.segment_mm(a, b, lengths, client=client), by_segment),
        "gather_mm": (lambda a, b: ops.gather_mm(a, b, idx_b=types, client=client), by_index),
    }
    a, b = torch.randn(len(types), width, device=device), torch.randn(len(sizes), width, width, device=device)
    seed = torch.randn_like(a)
    for name, (ours, theirs) in contests.items():
        exact = theirs["torch loop"]
        calls = {peer: lambda product=product: product(a, b) for peer, product in theirs.items()}
        yield Case(f"{name}, width {width}", exact(a.double(), b.double()), lambda ours=ours: ours(a, b), calls)
        yield Case(
            f"{name} and backward, width {width}",
            with_backward(exact, [a.double(), b.double()], seed.double())(),
            with_backward(ours, [a, b], seed),
            {peer: with_backward(product, [a, b], seed) for peer, product in theirs.items() if "out=" not in peer},
        )
