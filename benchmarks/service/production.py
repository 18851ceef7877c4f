"""A replica's lag under steady writes, requests through activations and rollbacks, and the cost of an attribution."""

import argparse
import contextlib
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

import fanin
from benchmarks.service import live, model
from fanin_service.cli.process import ServiceProcess

SWITCHES, CALLERS, RATES = 100, 4, (100, 400)


def lag(g: fanin.Graph, copy: fanin.Graph, ends: np.ndarray, rate: int, seconds: float) -> str:
    """From a write's acknowledgement to the replica's answer with it, beside the same on the primary."""
    random, stop = np.random.default_rng(rate), time.perf_counter() + seconds

    def write() -> float:
        count, began = 0, time.perf_counter()
        while (now := time.perf_counter()) < stop:
            time.sleep(max(0, began + count / rate - now))
            g.add_edges(*ends[:, random.integers(ends.shape[1], size=1)])
            count += 1
        return count / seconds

    taken: list[list[float]] = [[], []]
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        while not taken[0] or time.perf_counter() < stop:
            for times, asked in zip(taken, (copy, g), strict=True):
                (tx := g.transaction()).add_edges([0], [1])
                version, began = tx.commit(), time.perf_counter()
                asked.run("degree", [1], min_version=version)
                times.append(1e3 * (time.perf_counter() - began))
                time.sleep(0.01)
    (p50, p99), own = np.percentile(taken[0], [50, 99]), np.median(taken[1])
    return f"| {writer.result():,.0f} | {p50:.1f}, {p99:.1f} | {own:.1f} | {p50 / own:.1f} |"


def switching(g: fanin.Graph, url: str, ends: np.ndarray) -> str:
    """`times_of` ends the benchmark at the first request that fails."""

    def ask(random: np.random.Generator) -> tuple[str, Any]:
        return "/v1/graphs/g/programs/sage/run", {"nodes": [int(ends[1, random.integers(ends.shape[1])])]}

    def load(seed: int, until: Future[None]) -> np.ndarray:
        found = [live.times_of(url, ask, 0.2, seed)]
        while not until.done():
            found.append(live.times_of(url, ask, 0.2, seed + CALLERS * len(found)))
        return np.concatenate(found)

    def switch() -> None:
        for _ in range(SWITCHES):
            g.activate("sage", 2)
            g.rollback("sage")

    def beside(work: Callable[[], None]) -> np.ndarray:
        with ThreadPoolExecutor(CALLERS + 1) as pool:
            until = pool.submit(work)
            taken = np.concatenate(list(pool.map(load, range(CALLERS), [until] * CALLERS)))
        until.result()
        return taken

    during, steady = beside(switch), beside(lambda: time.sleep(2))
    ours, usual = np.percentile(during, 99), np.percentile(steady, 99)
    return (
        f"{len(during):,} requests through {SWITCHES} activations and as many rollbacks, and none failed; "
        f"p99 {ours:.1f} ms, {ours / usual:.1f} times that with no switching"
    )


def attribution(g: fanin.Graph, nodes: np.ndarray) -> str:
    taken = np.zeros((len(nodes), 2))
    for row, node in zip(taken, nodes.tolist(), strict=True):
        for i, call in enumerate((g.attribute, g.run)):
            began = time.perf_counter()
            call("unkept", node)
            row[i] = 1e3 * (time.perf_counter() - began)
    (ours, exact), ratios = np.median(taken[1:], 0), np.percentile(taken[1:, 0] / taken[1:, 1], [50, 95])
    return f"{ours:.1f} ms beside {exact:.1f} for an exact answer; ratio p50 {ratios[0]:.1f}, p95 {ratios[1]:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service.production", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000, help=f"with {model.DEGREE} edges each")
    parser.add_argument("--seconds", type=float, default=8, help="for each rate of writes")
    args = parser.parse_args()
    src, dst, x = model.power_law(args.nodes)
    with contextlib.ExitStack() as stack:

        def serve(*more: str) -> str:
            options = "--device", "cpu", "--data-dir", stack.enter_context(tempfile.TemporaryDirectory()), *more
            return stack.enter_context(ServiceProcess(*options, stderr=subprocess.DEVNULL)).url

        g = fanin.connect(url := serve()).create_graph(ends := np.stack([src, dst]), num_nodes=args.nodes, name="g")
        g.ndata["x"] = x
        for name, network in {"GraphSAGE": model.Sage(), "GAT": live.Gat()}.items():
            g.deploy("unkept", network.eval()(g, g.ndata["x"]), keep=False)
            print(f"An attribution for {name}: {attribution(g, np.random.default_rng(0).choice(dst, 100))}")
        for activate in (True, False):
            g.deploy("sage", model.Sage().eval()(g, g.ndata["x"]), activate=activate)
        print(switching(g, url, ends))
        g.deploy("degree", g.in_degrees(lazy=True))
        copy = fanin.connect(serve("--follow", url)).graph("g")
        print(
            "\n| Writes a second | On the replica: p50, p99, ms | On the primary: p50, ms | Ratio |\n|---|---|---|---|"
        )
        for rate in RATES:
            print(lag(g, copy, ends, rate, args.seconds))
        np.testing.assert_allclose(
            copy.run("sage", dst[:99], min_version=g.version), g.run("sage", dst[:99]), atol=1e-4
        )


if __name__ == "__main__":
    main()
