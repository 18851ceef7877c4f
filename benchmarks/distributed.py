"""Workers beside one device: the bytes that each holds, the bytes that they exchange, and the time."""

import argparse
import functools
import statistics
from collections.abc import Callable

import numpy as np
import torch

import fanin
from benchmarks import graphs, harness, report, sizing
from fanin import Graph, Value, ops
from fanin import functional as F

WIDTH, HEADS, CLASSES, ROUNDS = 128, 8, 16, 9
CPU = torch.device("cpu")


def _attention(g: Graph, x: Value) -> Value:
    torch.manual_seed(0)
    return fanin.nn.GATConv(WIDTH, WIDTH // HEADS, HEADS)(g, x).reshape(-1, WIDTH)


def _two_layers(g: Graph, x: Value) -> Value:
    torch.manual_seed(0)
    return fanin.nn.SAGEConv(WIDTH, CLASSES, "mean")(g, F.relu(fanin.nn.SAGEConv(WIDTH, WIDTH, "mean")(g, x)))


# With the bytes of partial state that a node has, over all of its merges. A degree is 4, and is merged once.
PROGRAMS: dict[str, tuple[Callable[[Graph, Value], Value], int]] = {
    "Sum": (ops.copy_u_sum, 4 * WIDTH),
    "Max": (ops.copy_u_max, 4 * WIDTH + 4),
    "GAT": (_attention, 4 * WIDTH + 8 * HEADS),
    "Two GraphSAGE layers": (_two_layers, 4 * (WIDTH + CLASSES) + 4),
}


def print_memory(whole: Graph, shared: Graph, partition: fanin.Partition) -> None:
    single, predicted = whole.info()["bytes"], sizing.of_partition(partition, 4 * WIDTH, 0)
    print(f"{partition!r}\nOne device holds {single / 1e6:.1f} MB\n")
    print(report.heading(["Worker", "Holds, MB", "By the formula", "Share of one device"]))
    for rank, held in enumerate(shared.info()["worker_bytes"]):
        print(report.line([rank, f"{held / 1e6:.1f}", f"{predicted[rank] / 1e6:.1f}", f"{held / single:.1%}"]))


def print_runs(client: fanin.Client, whole: Graph, shared: Graph, replicas: int) -> None:
    def sent() -> int:
        return sum(worker["sent_bytes"] for worker in client.info()["workers"])

    print(
        "\n" + report.heading(["Program", "Exchanged, MB", "By the formula", "Workers, ms", "One device, ms", "Ratio"])
    )
    for name, (program, state_bytes) in PROGRAMS.items():
        values = [program(g, g.ndata["x"]) for g in (shared, whole)]
        before = sent()
        np.testing.assert_allclose(*(value.numpy() for value in values), rtol=1e-3, atol=1e-3)
        moved, predicted = sent() - before, sizing.exchange_bytes(replicas, state_bytes)
        timed = [functools.partial(harness.milliseconds, value.numpy, CPU) for value in values]
        on_workers, alone = map(
            statistics.median, zip(*([each() for each in timed] for _ in range(ROUNDS)), strict=True)
        )
        cells = f"{moved / 1e6:.1f}", f"{predicted / 1e6:.1f}", f"{on_workers:.0f}", f"{alone:.0f}"
        print(report.line([name, *cells, f"{alone / on_workers:.2f}"]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("graph", nargs="?", default="arxiv", help=f"an edge file, or one of {graphs.GENERATED}")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    edges = graphs.load(arguments.graph, CPU)
    with fanin.connect(device=arguments.device, workers=arguments.workers) as client, torch.no_grad():
        print(f"{edges.name}: {edges.num_nodes:,} nodes, {len(edges.src):,} edges; {client.info()['hardware']}")
        whole, shared = (client.create_graph((edges.src, edges.dst), num_nodes=edges.num_nodes) for _ in range(2))
        whole.ndata["x"] = shared.ndata["x"] = np.random.default_rng(0).standard_normal((edges.num_nodes, WIDTH), "f4")
        shared.distribute(partition := shared.partition(arguments.workers))
        print_memory(whole, shared, partition)
        print_runs(client, whole, shared, len(partition.copies().parts) - edges.num_nodes)


if __name__ == "__main__":
    main()
