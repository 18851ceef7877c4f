"""A durable, live graph over REST: answers beside writes and full passes, and the cost of each kind of write.

Nodes are drawn by in-degree, as events are. Each caller is a process of its own, on the same cores as the service.
"""

import argparse
import contextlib
import functools
import http.client
import itertools
import json
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import torch

import fanin
from benchmarks.service import model, serving
from fanin_service.cli.process import ServiceProcess

WRITERS, BATCH, RELATIONS, ITEMS = 16, 100, 500, 1_000_000
JSON = {"content-type": "application/json"}
Request = Callable[[np.random.Generator], tuple[str, Any]]  # a path, and a body or None


class Gat(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = fanin.nn.GATConv(model.WIDTH, model.WIDTH // 4, 4)
        self.second = fanin.nn.GATConv(model.WIDTH, model.CLASSES, 1)

    def forward(self, g: fanin.Graph, x: Any) -> Any:
        return self.second(g, self.first(g, x).flatten(1).relu()).flatten(1)


def times_of(url: str, request: Request, seconds: float, seed: int = 0) -> np.ndarray:
    """In milliseconds, of one caller who asks again at once."""
    random, found, stop = np.random.default_rng(seed), [], time.perf_counter() + seconds
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        while not found or time.perf_counter() < stop:
            (path, body), began = request(random), time.perf_counter()
            connection.request(
                "GET" if body is None else "POST", path, None if body is None else json.dumps(body).encode(), JSON
            )
            text = (reply := connection.getresponse()).read()
            found.append(1e3 * (time.perf_counter() - began))
            if reply.status != 200:
                raise SystemExit(f"{path}: {text.decode()}")
    return np.array(found)


@contextlib.contextmanager
def beside(url: str, request: Request, seconds: float, callers: int = 1) -> Iterator[list[float]]:
    """Other callers, who run meanwhile. The list then gets their requests a second."""
    context, rate = multiprocessing.get_context("fork"), []
    counts = context.SimpleQueue()
    others = [
        context.Process(target=lambda i=i: counts.put(len(times_of(url, request, seconds, i + 1))))
        for i in range(callers)
    ]
    for each in others:
        each.start()
    yield rate
    for each in others:
        each.join()
    if any(each.exitcode for each in others):
        raise SystemExit("a caller failed")
    rate.append(sum(counts.get() for _ in others) / seconds)


def measure(url: str, g: fanin.Graph, name: str, ends: np.ndarray, seconds: float) -> dict[str, str]:
    route, hub = f"/v1/graphs/{g.name}", int(np.bincount(ends[1]).argmax())

    def edges(random: np.random.Generator, count: int = 1) -> dict[str, list[int]]:
        return {
            side: ids[random.integers(len(ids), size=count)].tolist()
            for side, ids in zip(("src", "dst"), ends, strict=True)
        }

    def ask(random: np.random.Generator) -> tuple[str, Any]:
        return f"{route}/programs/{name}/run", {"nodes": edges(random)["dst"]}

    def whole(random: np.random.Generator) -> tuple[str, Any]:
        return f"{route}/programs/{name}-whole/run", {"nodes": [0]}

    def append(random: np.random.Generator, count: int = 1) -> tuple[str, Any]:
        return f"{route}/edges", edges(random, count)

    def event(random: np.random.Generator, node: int | None = None, commit: bool = True) -> tuple[str, Any]:
        new = edges(random) | ({} if node is None else {"dst": [node]})
        run = {"program": name, "nodes": new["dst"]}
        return f"{route}/changes", {"changes": [{"op": "add_edges", **new}], "run": run, "commit": commit}

    def remove(random: np.random.Generator) -> tuple[str, Any]:
        src, dst = ends[:, random.integers(ends.shape[1])].tolist()
        return f"{route}/remove_edges", {"src": [src], "dst": [dst]}

    def p50(request: Request, seed: int = 0) -> float:
        return float(np.median(times_of(url, request, seconds / 2, seed)))

    def ratio(ours: float, other: float, unit: str = "ms") -> str:
        return (
            f"{ours / other:.2f} ({ours:,.2f} and {other:,.2f} {unit})"
            if unit == "ms"
            else f"{ours / other:.2f} ({ours:,.0f} and {other:,.0f} {unit})"
        )

    p50(ask, 19)  # so that the upload's aftermath does not slow the probe
    probe, alone = p50(lambda _: ("/healthz", None)), np.percentile(times_of(url, ask, seconds), [50, 99])
    found = {"One node, p50, over `/healthz`": ratio(alone[0], probe)}
    found["The largest hub over a typical node"] = ratio(p50(lambda r: (ask(r)[0], {"nodes": [hub]})), alone[0])
    times_of(url, whole, seconds)  # the first few also start a search for communities
    with beside(url, whole, seconds):
        found["p99 beside full passes, over p99 alone"] = ratio(
            np.percentile(times_of(url, ask, seconds), 99), alone[1]
        )
    with beside(url, append, seconds):
        found["p99 over p50, with a writer running"] = ratio(*np.percentile(times_of(url, ask, seconds), [99, 50]))
    one = p50(append, 20)
    found["An event and its score, over one append"] = ratio(p50(event, 21), one)
    found["Scoring an event on the largest hub, over one on a typical node"] = ratio(
        *(p50(functools.partial(event, node=node, commit=False), 22) for node in (hub, None))
    )
    found["Removing one edge over appending one"] = ratio(p50(remove, 23), one)
    with beside(url, append, seconds, WRITERS) as writes:
        pass
    with beside(url, lambda _: ("/healthz", None), seconds / 2, WRITERS) as probes:
        pass
    found[f"{WRITERS} writers' rate over `/healthz`'s"] = ratio(writes[0], probes[0], "a second")
    with beside(url, functools.partial(append, count=BATCH), seconds) as batches:
        reader = np.median(times_of(url, ask, seconds))
    found[f"Edges a second in batches of {BATCH}, with a reader's p50"] = f"{BATCH * batches[0]:,.0f} ({reader:.2f} ms)"
    return found


def many_relations(client: fanin.Client, seconds: float) -> str:
    medians = []
    for count in (RELATIONS, 1):
        g = client.create_graph({("n", f"r{i}", "n"): ([0], [1]) for i in range(count)}, name=f"relations-{count}")
        request = f"/v1/graphs/{g.name}/edges", {"src": [0], "dst": [1], "etype": "r0"}
        medians.append(np.median(times_of(client.url, lambda _, request=request: request, seconds / 2)))
    return f"{medians[0] / medians[1]:.2f} ({medians[0]:.2f} and {medians[1]:.2f} ms)"


def top_ten(items: int) -> str:
    """Embedded, as torch is."""
    g = fanin.connect(device="cpu").create_graph({("user", "buys", "item"): ([99], [items - 1])})
    users, rows = torch.randn(100, model.WIDTH), torch.randn(items, model.WIDTH)
    g.nodes["user"].data["x"], g.nodes["item"].data["x"] = users, rows
    g.deploy("rec", fanin.pairs(g.nodes["user"].data["x"], g.nodes["item"].data["x"]))
    found = []
    for count in (1, 100):
        calls = [
            lambda n=count: g.top_k("rec", np.arange(n))[0],
            lambda n=count: (users[:n] @ rows.T).topk(10).indices.tolist(),
        ]
        if np.mean(np.array(calls[0]()) == calls[1]()) < 0.99:  # a near tie may round the other way
            raise SystemExit("top_k differs from torch")
        taken = np.zeros((5, 2))
        for turn, i in itertools.product(range(5), range(2)):
            began = time.perf_counter()
            calls[i]()
            taken[turn, i] = 1e3 * (time.perf_counter() - began)
        ours, theirs = np.median(taken, 0)
        found.append(f"for {count}, {ours:.1f} ms beside torch's {theirs:.1f} ({theirs / ours:.2f} times as fast)")
    return "; ".join(found)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service.live", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000, help=f"with {model.DEGREE} edges each")
    parser.add_argument("--seconds", type=float, default=3, help="for each load")
    parser.add_argument("--no-peer", action="store_true")
    args, columns = parser.parse_args(), []
    src, dst, x = model.power_law(args.nodes)
    with contextlib.ExitStack() as stack:
        options = "--device", "cpu", "--data-dir", stack.enter_context(tempfile.TemporaryDirectory())
        client = fanin.connect(url := stack.enter_context(ServiceProcess(*options, stderr=subprocess.DEVNULL)).url)
        for name, network in {"sage": model.Sage(), "gat": Gat()}.items():
            g = client.create_graph((src, dst), num_nodes=args.nodes, name=name)
            g.ndata["x"] = x
            g.deploy(name, value := network.eval()(g, g.ndata["x"]))
            g.deploy(f"{name}-whole", value - value.mean(0))  # each of whose runs is a full pass
            columns.append(measure(url, g, name, np.stack([src, dst]), args.seconds))
            np.testing.assert_allclose(g.run(name, dst[:200]), value.numpy()[dst[:200]], atol=1e-4)
            g.delete()
        print("| Measure | GraphSAGE | GAT |\n|---|---|---|")
        print("\n".join(f"| {measure} | {columns[0][measure]} | {columns[1][measure]} |" for measure in columns[0]))
        print(f"\nAn append with {RELATIONS} relations over one with 1: {many_relations(client, args.seconds)}")
    if not args.no_peer:
        with serving.peer(args.nodes) as url:
            taken = times_of(url, lambda random: ("/run", {"nodes": [int(random.choice(dst))]}), args.seconds)
        print("PyG's GraphSAGE behind FastAPI: p50 {:.1f} ms, p99 {:.1f} ms".format(*np.percentile(taken, [50, 99])))
    print(f"Top 10 of {min(args.nodes, ITEMS):,} items: {top_ten(min(args.nodes, ITEMS))}")


if __name__ == "__main__":
    main()
