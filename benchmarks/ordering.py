"""What the order of rows is worth on a GPU, and what finding it costs. These cases have no target.

Here cuSPARSE gets Fanin's order too, as a renumbered graph with its features permuted for free.
"""

import dataclasses
import functools
from collections.abc import Iterator

import torch

from benchmarks import cusparse, harness
from benchmarks.harness import Case, Entry
from benchmarks.workload import Grouped, Workload
from fanin import Client, ops
from fanin_kernels import adjacency, locality
from fanin_kernels.cuda import CudaTarget
from fanin_service.engine import Engine
from fanin_service.store.relation import Relation

WIDTH = 128


def cases(work: Workload) -> Iterator[Case]:
    target, sample, count = work.target, work.sample, work.num_nodes
    if not isinstance(target, CudaTarget) or 4 * WIDTH * count < target.cluster_from_bytes:
        return
    if work.num_edges < target.cluster_from_degree * count:
        return
    x, ones = work.random(count, WIDTH), torch.ones(work.num_edges, device=work.device)
    expected = sample.reduce(x[sample.src].double(), "sum")
    ours = Entry(functools.partial(ops.gspmm, work.graph, "copy_lhs", "sum", x), lambda out: out[sample.nodes])

    unordered = CudaTarget(work.device, dataclasses.replace(target.table, cluster_from_bytes=2**62))
    g = Client(Engine(unordered)).create_graph((work.src32, work.dst32), num_nodes=count)
    peers = {"Fanin, in the given order": lambda: ours._replace(call=lambda: ops.gspmm(g, "copy_lhs", "sum", x))}
    yield Case("Sum, beside itself in the given order", f"sum, width {WIDTH}", expected, ours, peers)

    order = locality.community_orders(target, _sides(work))[0].long()
    number = order.argsort()
    by_neighbour = number[work.src].argsort()
    rows = Grouped.of(number[work.dst][by_neighbour], number[work.src][by_neighbour], count)
    operands = rows, ones, x[order], torch.empty_like(x)
    peers = {
        f"cuSPARSE {name}": lambda name=name: Entry(
            cusparse.Product(name, *operands), lambda out: out[number[sample.nodes]]
        )
        for name in cusparse.SPMM
    }
    yield Case("Sum, beside cuSPARSE on the reordered graph", f"sum, width {WIDTH}", expected, ours, peers)


def clustering_ms(work: Workload) -> float:
    """Of both sides of the graph."""
    sides = _sides(work)

    def cluster() -> None:
        for rows, order in zip(sides, locality.community_orders(work.target, sides), strict=True):
            adjacency.reordered(work.target, rows, order)

    return min(harness.milliseconds(cluster, work.device) for _ in range(2))


def _sides(work: Workload) -> tuple[adjacency.Adjacency, adjacency.Adjacency]:
    counts, ends = dict.fromkeys(("src", "dst"), work.num_nodes), {"src": work.src32, "dst": work.dst32}
    relation = Relation.from_endpoints(work.target, counts, ends)
    return relation.adjacency("dst"), relation.adjacency("src")
