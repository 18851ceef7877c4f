"""A deployed two-layer GraphSAGE, asked about one random node at a time over REST, beside PyG behind FastAPI."""

import argparse
import contextlib
import functools
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import urllib3

import fanin
from benchmarks.service import model
from fanin_service.cli.process import ServiceProcess

FANOUT = [10, 10]
APPENDED_EDGES = 100
LOADS = {"1 client": (1, False), "32 clients": (32, False), "1, beside full passes": (1, True)}

Ask = Callable[[int], np.ndarray]

_http = urllib3.PoolManager(maxsize=64, retries=False)


class Contestant(NamedTuple):
    ask: Ask
    full_pass: Callable[[], object]


class Latency(NamedTuple):
    p50_ms: float
    p99_ms: float
    answers_a_second: float


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service.serving", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000, help=f"with {model.DEGREE} edges each")
    parser.add_argument("--seconds", type=float, default=10, help="for each row")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        options = "--device", args.device, "--data-dir", stack.enter_context(tempfile.TemporaryDirectory())
        service = stack.enter_context(ServiceProcess(*options, stderr=subprocess.DEVNULL))
        client = fanin.connect(service.url)
        print(f"{client.info()['hardware']}; {args.nodes:,} nodes, {model.DEGREE * args.nodes:,} edges\n")
        g, small = deployed(client, "large", args.nodes), deployed(client, "small", args.nodes // 10)
        scores = model.Sage()(g, g.ndata["x"]).sum(0)  # the whole pass, with next to nothing sent back
        contestants = {"Fanin": Contestant(asking(f"{service.url}/v1/graphs/large/programs/sage/run"), scores.numpy)}
        if not args.no_peer:
            url = stack.enter_context(peer(args.nodes))
            contestants["PyG"] = Contestant(
                asking(f"{url}/run"), functools.partial(_http.request, "POST", f"{url}/full")
            )
        expected = g.run("sage")
        for name, contestant in contestants.items():
            if not all(np.allclose(contestant.ask(node), expected[[node]], atol=1e-3) for node in range(5)):
                raise SystemExit(f"{name}'s answers differ from the full pass")

        _compare(contestants, args.nodes, args.seconds)
        one, whole = (_median(contestants["Fanin"].ask, args.nodes, 300), _median(lambda _: scores.numpy(), 1, 5))
        print(f"\nOne node, {one:.2f} ms; the full pass, {whole:.0f} ms: {whole / one:.0f} times as long.")
        sampled = [
            _median(
                asking(f"{service.url}/v1/graphs/{each.name}/programs/sage/run", fanout=FANOUT), each.num_nodes(), 500
            )
            for each in (small, g)
        ]
        print(f"With fanout {FANOUT}: {sampled[0]:.2f} ms at a tenth of the size, and {sampled[1]:.2f} ms here.")
        _append(client, g, args.nodes)


def deployed(client: fanin.Client, name: str, nodes: int) -> fanin.Graph:
    src, dst, x = model.power_law(nodes)
    g = client.create_graph((src, dst), num_nodes=nodes, name=name)
    g.ndata["x"] = x
    g.deploy("sage", model.Sage()(g, g.ndata["x"]))
    return g


def asking(url: str, **more: object) -> Ask:
    return lambda node: np.array(_http.request("POST", url, json={"nodes": [node], **more}).json()["out"]["data"])


def load(contestant: Contestant, nodes: int, seconds: float, clients: int, busy: bool) -> Latency:
    """Of clients that each ask again at once. If `busy`, one more runs full passes."""
    stop, began = threading.Event(), time.perf_counter()
    with ThreadPoolExecutor(clients + 1) as pool:
        passes = pool.submit(_repeat, lambda _: contestant.full_pass(), 1, stop, 0) if busy else None
        callers = [pool.submit(_repeat, contestant.ask, nodes, stop, seed) for seed in range(clients)]
        time.sleep(seconds)
        stop.set()
        times = np.concatenate([caller.result() for caller in callers])
        rate = len(times) / (time.perf_counter() - began)
        if passes:
            passes.result()
    return Latency(*np.percentile(times, [50, 99]).tolist(), rate)


def _compare(contestants: dict[str, Contestant], nodes: int, seconds: float) -> None:
    print("| Load | Service | p50, ms | p99, ms | Answers a second |\n" + "|---" * 5 + "|")
    for label, how in LOADS.items():
        for name, contestant in contestants.items():
            p50, p99, rate = load(contestant, nodes, seconds, *how)
            print(f"| {label} | {name} | {p50:.1f} | {p99:.1f} | {rate:.0f} |", flush=True)


def _append(client: fanin.Client, g: fanin.Graph, nodes: int) -> None:
    random, (src, dst, _) = np.random.default_rng(1), model.power_law(nodes)

    def append_and_read(_: int) -> None:
        new = random.integers(nodes, size=(2, APPENDED_EDGES))
        g.add_edges(*new)
        g.run("sage", new[1, :1])

    first, usual = _median(append_and_read, 1, 1), _median(append_and_read, 1, 200)
    upload = _median(lambda _: client.create_graph((src, dst), num_nodes=nodes, name="again", replace=True), 1, 3)
    print(
        f"Appending {APPENDED_EDGES} edges durably and reading a node: {first:.1f} ms at first, then {usual:.1f}. "
        f"Uploading the edges again, with no features: {upload:.0f} ms, {upload / usual:.0f} times as long."
    )


def _repeat(call: Callable[[int], object], nodes: int, stop: threading.Event, seed: int) -> list[float]:
    random, times = np.random.default_rng(seed), []
    while not (times and stop.is_set()):
        times.append(_milliseconds(call, int(random.integers(nodes))))
    return times


def _median(call: Callable[[int], object], nodes: int, count: int) -> float:
    return statistics.median(
        _milliseconds(call, node) for node in np.random.default_rng(0).integers(nodes, size=count).tolist()
    )


def _milliseconds(call: Callable[[int], object], node: int) -> float:
    began = time.perf_counter()
    call(node)
    return (time.perf_counter() - began) * 1e3


@contextlib.contextmanager
def peer(nodes: int) -> Iterator[str]:
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.service.pyg_service", str(nodes)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(next(iter(process.stdout or ())))}"
        finally:
            process.kill()


if __name__ == "__main__":
    main()
