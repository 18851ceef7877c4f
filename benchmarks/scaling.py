"""How time and memory grow from one graph to another of its shape with ten times the nodes and edges, on the CPU.

python -m benchmarks.scaling
"""

import argparse
import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

import fanin
from benchmarks import graphs
from benchmarks.attention import HEADS, gat
from benchmarks.harness import milliseconds
from benchmarks.memory import peak_megabytes
from fanin import ops
from fanin_kernels import host_memory
from fanin_service.engine import Engine

GROWTH, MOST_TIME, MOST_MEMORY = 10, 15, 11
WIDTH = 64
WARM_CALLS, SETTLING_CALLS = 2, 8  # by then the rows are in their final order
CPU = torch.device("cpu")


class Cost(NamedTuple):
    milliseconds: float
    megabytes: float  # the graph, its fields or the inputs, and the most that a call adds to them


def costs(shape: str, scale: float, rounds: int) -> dict[str, Cost]:
    _, src, dst, num_nodes = graphs.load(shape, CPU, scale)
    ends, client = (src.int(), dst.int()), fanin.Client(engine := Engine.on_device("cpu"))
    del src, dst

    def build() -> fanin.Graph:
        return client.create_graph(ends, num_nodes=num_nodes)

    def cost(call: Callable[[], object], held: int, *inputs: Tensor) -> Cost:
        for _ in range(WARM_CALLS):
            call()
        time = statistics.median(milliseconds(call, CPU) for _ in range(rounds))
        return Cost(time, (held + sum(x.nbytes for x in inputs)) / 1e6 + peak_megabytes(call, CPU))

    found, g = {"building": cost(build, 0, *ends)}, build()
    nodes = {"x": torch.randn(num_nodes, HEADS, WIDTH // HEADS)}
    nodes |= {name: torch.randn(num_nodes, HEADS, 1) for name in ("left", "right")}
    scores = torch.randn(len(ends[0]), 1)
    for _ in range(SETTLING_CALLS):
        ops.copy_u_sum(g, nodes["x"])
    engine.catalog.derived.wait()
    held = client.info()["bytes"]
    print(f"{num_nodes:,} nodes, {len(scores):,} edges: graph {held / 1e6:.0f} MB", flush=True)

    # Torch puts a tensor in small pages, whose table outgrows the cache long after the tensor has.
    found["sum, of the caller's tensor"] = cost(lambda: ops.copy_u_sum(g, nodes["x"]), held, nodes["x"])
    g.edata["score"] = scores
    for name in list(nodes):
        g.ndata[name] = nodes.pop(name)
    x, left, right = (g.ndata[name] for name in ("x", "left", "right"))
    row, held = x.reshape(-1, WIDTH), client.info()["bytes"]
    values = {
        "sum": ops.copy_u_sum(g, row),
        "max": ops.copy_u_max(g, row),
        "dot": ops.u_dot_v(g, row, row),
        "softmax": ops.edge_softmax(g, g.edata["score"]),
        "GAT forward": gat(g, left=left, right=right, h=x),
    }
    return found | {name: cost(value.torch, held) for name, value in values.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", choices=graphs.GENERATED, default="arxiv")
    parser.add_argument(
        "--scale", type=float, default=8, help="of the smaller graph, whose tallies by node should exceed the cache"
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    host_memory.resize_pool(4 << 30)  # or only the larger graph's results would pay for fresh pages
    small, large = (costs(options.shape, options.scale * times, options.rounds) for times in (1, GROWTH))

    print(f"\n| Work | ms | Ratio (at most {MOST_TIME}) | Peak MB | Ratio (at most {MOST_MEMORY}) |\n{'|---' * 5}|")
    for name in small:
        cells = (f"{a:,.1f}, {b:,.1f} | {b / a:.1f}" for a, b in zip(small[name], large[name], strict=True))
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
