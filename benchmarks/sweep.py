"""Time the alternatives to each choice in the CUDA launch table, one change at a time, by the GPU's clock."""

import argparse
import ast
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from torch import Tensor

from benchmarks import graphs, harness, typed
from benchmarks.attention import HEADS, gat
from benchmarks.results import Wrong, save
from fanin import Client, Graph, ops
from fanin_kernels.targets.cuda import CudaTarget
from fanin_kernels.targets.launch_table import LaunchTable
from fanin_service.engine import Engine

ALTERNATIVES = [
    "cluster_from_bytes=2e18",
    "cluster_from_degree=0",
    *(f"most_item_edges={n}" for n in (256, 2048)),
    *(f"items_wanted={n}" for n in (8192, 131072)),
    "block_threads=128,min_blocks=8",
    "block_threads=512,min_blocks=2",
    *(f"lane_bytes={n}" for n in (32, 64)),
    *(f"bytes_in_flight={n}" for n in (32, 128)),
    *(f"sum_lanes={n}" for n in (4, 16)),
    *(f"edges_per_lane={n}" for n in (8, 64)),
    *(f"narrow_edges_per_lane={n}" for n in (2, 16)),
    *(f"min_blocks={n}" for n in (1, 6)),
    "tile_lanes=16",
    "shares_from=64",
    "whole_batches=0",
    "streams_rows=0",
    "streams_edges=1",
    "streams_indices=0",
    "merge_fan_in=128",
    "product_blocks=1",
    "product_columns=64",
    "product_slab=8",
]

Random = Callable[..., Tensor]
Prepare = Callable[[int, int, Random], Callable[[Graph], Any]]


def _on_nodes(
    operator: Callable[..., Any], width: int, operands: int = 1, dtype: torch.dtype = torch.float32
) -> Prepare:
    def prepare(nodes: int, edges: int, random: Random) -> Callable[[Graph], Any]:
        inputs = [random(nodes, width).to(dtype) for _ in range(operands)]
        return lambda g: operator(g, *inputs)

    return prepare


def _on_edges(operator: Callable[..., Any], width: int, node_width: int = 0) -> Prepare:
    def prepare(nodes: int, edges: int, random: Random) -> Callable[[Graph], Any]:
        inputs = [*([random(nodes, node_width)] if node_width else []), random(edges, width)]
        return lambda g: operator(g, *inputs)

    return prepare


def _attention(width: int, backward: bool) -> Prepare:
    def prepare(nodes: int, edges: int, random: Random) -> Callable[[Graph], Any]:
        left, right, h = inputs = [
            random(nodes, HEADS, size).requires_grad_(backward) for size in (1, 1, width // HEADS)
        ]

        def call(g: Graph) -> Any:
            out = gat(g, left=left, right=right, h=h)
            return torch.autograd.grad(out, inputs, h)[0] if backward else out

        return call

    return prepare


def _typed(width: int, backward: bool) -> Prepare:
    def prepare(nodes: int, edges: int, random: Random) -> Callable[[Graph], Any]:
        a, b = random(edges, width), random(typed.TYPES[0], width, width).requires_grad_(backward)
        lengths = typed.random_types(edges, len(b), a.device).bincount(minlength=len(b)).cpu()

        def call(g: Graph) -> Any:
            out = ops.segment_mm(a, b, lengths, client=g.client)
            return torch.autograd.grad(out, b, a)[0] if backward else out

        return call

    return prepare


STAGES = {
    **{f"sum{width}": _on_nodes(ops.copy_u_sum, width) for width in (1, 16, 41, 64, 128, 256)},
    "sum128bf": _on_nodes(ops.copy_u_sum, 128, dtype=torch.bfloat16),
    **{f"mul{width}": _on_edges(ops.u_mul_e_sum, 1, width) for width in (1, 16, 128)},
    "max64": _on_nodes(ops.copy_u_max, 64),
    **{f"dot{width}": _on_nodes(ops.u_dot_v, width, 2) for width in (1, 16, 41, 128)},
    **{f"soft{width}": _on_edges(ops.edge_softmax, width) for width in (1, 8)},
    **{f"gat{width}": _attention(width, False) for width in (64, 128)},
    "gat128+": _attention(128, True),
}
PRODUCTS = {f"mm{width}{'+' * both}": _typed(width, both) for width in (16, 41, 64, 128, 256) for both in (False, True)}


def table_of(changes: str) -> LaunchTable:
    """From `name=value,name=value`."""
    base, pairs = LaunchTable(), [change.split("=") for change in changes.split(",") if change]
    return dataclasses.replace(base, **{key: type(getattr(base, key))(ast.literal_eval(x)) for key, x in pairs})


def fitting(alternatives: Iterable[str], cases: dict[str, Prepare]) -> list[str]:
    """The alternatives that bear on `STAGES`, or on `PRODUCTS`."""
    return [name for name in alternatives if name.startswith(("product", "outer")) == (cases is PRODUCTS)]


def device_ms(call: Callable[[], Any], device: torch.device) -> float:
    """From a cold cache. A short call is timed four times."""
    first = harness.cold_ms(call, device)
    return min([first, *(harness.cold_ms(call, device) for _ in range(3 if first < 2 else 0))])


class Trial:
    """The cases on one graph, with the same inputs for every target."""

    def __init__(self, edges: graphs.EdgeList, cases: dict[str, Prepare], time: Callable[..., float]) -> None:
        sizes, random = (edges.num_nodes, len(edges.src)), functools.partial(torch.randn, device=edges.src.device)
        self._edges, self._time, self._expected = edges, time, {}
        self._calls = {case: prepare(*sizes, random) for case, prepare in cases.items()}

    def times(self, target: CudaTarget) -> dict[str, float]:
        """Milliseconds by case. Raises `Wrong` if any result differs from the first target's."""
        times, wrong = {}, []
        with Client(Engine(target)) as client:
            g, large = client.create_graph(self._edges[1:3], num_nodes=self._edges.num_nodes), self._calls.get("sum128")
            for _ in range(3 if large else 0):  # rows are clustered on a later walk
                large(g)
            for case, call in self._calls.items():
                result = call(g).detach().flatten()[: 2**22].to(torch.float32, copy=True)
                if not (error := harness.error_of(result, self._expected.setdefault(case, result))) < 1e-2:
                    wrong.append(f"{case} is off by {error:.2g}")
                times[case] = self._time(functools.partial(call, g))
        if wrong:
            raise Wrong(", ".join(wrong))
        return times


def sweep(
    targets: dict[str, CudaTarget], edges: graphs.EdgeList, cases: dict[str, Prepare], time: Callable[..., float]
) -> dict[str, dict[str, float]]:
    """Milliseconds by case and alternative. Each alternative's result must agree with the first's."""
    trial, times = Trial(edges, cases, time), {}
    for name, target in targets.items():
        try:
            times[name] = trial.times(target)
        except Wrong as error:
            raise SystemExit(f"With {name or 'the table'}, {error}") from None
    return {case: {name: by_case[case] for name, by_case in times.items()} for case in cases}


def compile_all(targets: dict[str, CudaTarget], cases: dict[str, Prepare], device: torch.device) -> None:
    def run(target: CudaTarget, prepare: Prepare) -> None:
        ids = torch.arange(3, device=device)
        prepare(3, 3, lambda *shape: torch.ones(shape, device=device))(Client(Engine(target)).create_graph((ids, ids)))

    # Autograd would otherwise send every backward pass, and so its compiling, to one thread.
    with ThreadPoolExecutor(
        os.cpu_count(), initializer=torch.autograd.set_multithreading_enabled, initargs=[False]
    ) as pool:
        for job in [pool.submit(run, target, prepare) for prepare in cases.values() for target in targets.values()]:
            job.result()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("graphs", nargs="*", default=graphs.GENERATED, help="edge files, or names of generated graphs")
    parser.add_argument("--alternatives", nargs="+", default=ALTERNATIVES, metavar="NAME=VALUE,...")
    parser.add_argument("--only", default="", help="run the cases whose names match this pattern")
    parser.add_argument("--json", type=Path, help="write every time here")
    args, device, results = parser.parse_args(), torch.device("cuda", 0), {}
    time = functools.partial(device_ms, device=device)

    for cases, names in ((STAGES, args.graphs), (PRODUCTS, ["arxiv"])):
        chosen = {name: prepare for name, prepare in cases.items() if re.search(args.only, name)}
        alternatives = fitting(args.alternatives, cases)
        targets = {name: CudaTarget(device, table_of(name)) for name in ["", *alternatives]}
        compile_all(targets, chosen, device)
        for name in names if chosen else ():
            edges = graphs.load(name, device)
            times = results[edges.name if cases is STAGES else "typed rows"] = sweep(targets, edges, chosen, time)
            print(f"{edges.name}: time with each alternative, over the table's", flush=True)
            for each in alternatives:
                ratios = [by_table[each] / by_table[""] for by_table in times.values()]
                print(f"  {each:<40} mean {geometric_mean(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")
            if args.json:
                save(results, args.json)


if __name__ == "__main__":
    main()
