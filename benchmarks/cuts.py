"""How good the vertex cuts are, and how their time grows: `python -m benchmarks.cuts [EDGE_FILE]`."""

import argparse
import functools
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks import graphs, harness, report
from benchmarks.graphs import EdgeList
from fanin_kernels.structure.partition import METHODS, cut_edges

CPU = torch.device("cpu")
TIMED_GRAPH, TIMED_EDGES, TIMED_PARTS, ROUNDS = "arxiv", 10**6, 8, 5


class Quality(NamedTuple):
    replication: float  # the mean number of parts that hold a node, over nodes that have an edge
    edge_balance: float  # the largest part over the mean
    node_balance: float
    node_share: float  # of the nodes that have an edge, in the part that holds most


def quality(graph: EdgeList, part_of: Tensor, parts: int) -> Quality:
    copies = torch.cat([end.long() * parts + part_of for end in (graph.src, graph.dst)]).unique()
    nodes, most_nodes = len((copies // parts).unique()), int((copies % parts).bincount().max())
    edge_balance = int(part_of.bincount().max()) * parts / len(part_of)
    return Quality(len(copies) / nodes, edge_balance, most_nodes * parts / len(copies), most_nodes / nodes)


def print_quality(graph: EdgeList, part_counts: list[int], seed: int) -> None:
    print(f"{graph.name}: {graph.num_nodes:,} nodes, {len(graph.src):,} edges\n")
    print(report.heading(["Parts", "Method", "Replication", "Edge balance", "Node balance", "Most nodes in a part"]))
    src, dst = graph.src.int(), graph.dst.int()
    for parts in part_counts:
        cuts = {method: cut_edges(src, dst, graph.num_nodes, parts, method, seed) for method in METHODS}
        cuts["random"] = torch.randint(parts, src.shape, generator=torch.Generator().manual_seed(seed))
        for method, part_of in cuts.items():
            *ratios, share = quality(graph, part_of, parts)
            print(report.line([parts, method, *(f"{ratio:.3f}" for ratio in ratios), f"{share:.1%}"]))


def print_growth(seed: int) -> None:
    scale = TIMED_EDGES / graphs.SHAPES[TIMED_GRAPH].edges
    sizes = [graphs.load(TIMED_GRAPH, CPU, times * scale) for times in (1, 10)]
    print(f"\nThe generated {TIMED_GRAPH} graph in {TIMED_PARTS} parts, best of {ROUNDS}\n")
    print(report.heading(["Method", *(f"{len(graph.src):,} edges, ms" for graph in sizes), "Ratio"]))
    for method in METHODS:
        calls = [
            functools.partial(cut_edges, graph.src.int(), graph.dst.int(), graph.num_nodes, TIMED_PARTS, method, seed)
            for graph in sizes
        ]
        # The sizes take turns, so that a busy spell slows both.
        rounds = [[harness.milliseconds(call, CPU) for call in calls] for _ in range(ROUNDS)]
        small, large = map(min, zip(*rounds, strict=True))
        print(report.line([method, f"{small:.0f}", f"{large:.0f}", f"{large / small:.1f}"]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cuts", description=__doc__)
    parser.add_argument("graph", nargs="?", default=TIMED_GRAPH, help=f"an edge file, or one of {graphs.GENERATED}")
    parser.add_argument("--parts", type=int, nargs="+", default=[4, 8, 64])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_quality(graphs.load(arguments.graph, CPU), arguments.parts, arguments.seed)
    print_growth(arguments.seed)


if __name__ == "__main__":
    main()
