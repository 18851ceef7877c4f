"""What the order of rows is worth on a GPU, and what finding it costs. These cases have no target.

Here cuSPARSE gets Fanin's order too, as a renumbered graph with its features permuted for free.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import torch

from benchmarks import cusparse, harness
from benchmarks.harness import Case, Entry
from benchmarks.workload import Grouped, Plan, Workload
from fanin import Client, ops
from fanin_kernels.structure import adjacency, locality
from fanin_kernels.targets.cuda import CudaTarget
from fanin_service.engine import Engine
from fanin_service.store.model.relation import Relation

WIDTH = 128


def plans(widths: list[int], device: torch.device) -> Iterator[Plan]:
    """None on the CPU."""
    if device.type == "cuda":
        yield Plan(f"sum, width {WIDTH}, beside the given order", _beside_given_order, _is_clustered)
        yield Plan(f"sum, width {WIDTH}, beside reordered cuSPARSE", _beside_cusparse, _is_clustered)


def _is_clustered(work: Workload) -> bool:
    target, count = work.target, work.num_nodes
    return 4 * WIDTH * count >= target.cluster_from_bytes and work.num_edges >= target.cluster_from_degree * count


def _case(work: Workload, row: str, x: torch.Tensor, peers: dict[str, Callable[[], Entry]]) -> Case:
    sample = work.sample
    ours = Entry(functools.partial(ops.gspmm, work.graph, "copy_lhs", "sum", x), lambda out: out[sample.nodes])
    return Case(row, f"sum, width {WIDTH}", sample.reduce(x[sample.src].double(), "sum"), ours, peers)


def _beside_given_order(work: Workload) -> Case:
    x = work.random(work.num_nodes, WIDTH)
    unordered = CudaTarget(work.device, dataclasses.replace(work.target.table, cluster_from_bytes=2**62))
    g = Client(Engine(unordered)).create_graph((work.src32, work.dst32), num_nodes=work.num_nodes)
    theirs = Entry(functools.partial(ops.gspmm, g, "copy_lhs", "sum", x), lambda out: out[work.sample.nodes])
    return _case(work, "Sum, beside itself in the given order", x, {"Fanin, in the given order": lambda: theirs})


def _beside_cusparse(work: Workload) -> Case:
    x, order = work.random(work.num_nodes, WIDTH), locality.community_orders(work.target, _sides(work))[0].long()
    number = order.argsort()
    by_neighbour = number[work.src].argsort()
    rows = Grouped.of(number[work.dst][by_neighbour], number[work.src][by_neighbour], work.num_nodes)
    operands = rows, x.new_ones(work.num_edges), x[order], torch.empty_like(x)
    peers = {
        f"cuSPARSE {name}": lambda name=name: Entry(
            cusparse.Product(name, *operands), lambda out: out[number[work.sample.nodes]]
        )
        for name in cusparse.SPMM
    }
    return _case(work, "Sum, beside cuSPARSE on the reordered graph", x, peers)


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
