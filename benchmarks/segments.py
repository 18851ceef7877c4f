"""Segment reductions, with a segment for each node and as many rows in it as the node has in-edges."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from benchmarks import compiled, cusparse
from benchmarks.compiled import DEGREES, IDS
from benchmarks.harness import Case, Entry
from benchmarks.workload import Plan, Workload
from fanin import ops

MOST_NUMBERS = {"cuda": 2**31, "cpu": 2**28}


def _forms(widths: list[int]) -> list[tuple[str, int]]:
    return [(reducer, width) for reducer in ("sum", "max") for width in widths if width in (1, 16, 128)]


def plans(widths: list[int], device: torch.device) -> Iterator[Plan]:
    """Sum and max, at up to three widths."""
    for reducer, width in _forms(widths):
        build, suits = functools.partial(_case, reducer=reducer, width=width), functools.partial(_holds, width=width)
        signature = compiled.reduce, (("float32", "edges", width), IDS, DEGREES, reducer)
        yield Plan(f"segment {reducer}, width {width}", build, suits, [signature])


def _holds(work: Workload, width: int) -> bool:
    return width * work.num_edges < MOST_NUMBERS[work.device.type] and work.fits(2 * width)


def _case(work: Workload, reducer: str, width: int) -> Case:
    rows, sample, x = work.by_dst, work.sample, work.random(work.num_edges, width)
    steps = torch.arange(work.num_edges, dtype=torch.int32, device=work.device)

    def entry(call: Callable[[], Tensor]) -> Entry:
        # What an empty segment holds differs between libraries, and none is charged for mending it.
        return Entry(call, lambda out: out[sample.nodes].nan_to_num(torch.nan, neginf=0))

    def product(algorithm: str) -> Entry:
        out = x.new_empty(work.num_nodes, width)
        return entry(cusparse.Product(algorithm, rows._replace(neighbours=steps), x.new_ones(work.num_edges), x, out))

    peers = {
        "torch.segment_reduce": lambda: entry(
            lambda: torch.segment_reduce(x, reducer, offsets=rows.offsets, unsafe=True)
        ),
        "embedding_bag": lambda: entry(
            lambda: embedding_bag(steps, x, rows.offsets, mode=reducer, include_last_offset=True)
        ),
    }
    if work.compiles:
        peers["torch.compile"] = lambda: entry(compiled.bind(compiled.reduce, x, rows.rows, work.degrees, reducer))
    if work.on_gpu:
        if width == 1:  # one axis takes another of torch's kernels
            flat = functools.partial(torch.segment_reduce, x.view(-1), reducer, offsets=rows.offsets, unsafe=True)
            peers["torch.segment_reduce, 1-D"] = lambda: entry(flat)
        if reducer == "sum":
            peers |= {f"cuSPARSE {name}": functools.partial(product, name) for name in cusparse.algorithms(width)}
    if work.dgl:
        peers["DGL"] = lambda: entry(lambda: work.dgl.ops.segment_reduce(work.degrees, x, reducer))
    ours = functools.partial(ops.segment_reduce, work.degrees, x, reducer, client=work.client)
    expected = sample.reduce(x[sample.places].double(), reducer)
    least = x.nbytes + 4 * (width + 1) * work.num_nodes
    return Case("Segment reduce", f"segment {reducer}, width {width}", expected, entry(ours), peers, least_bytes=least)
