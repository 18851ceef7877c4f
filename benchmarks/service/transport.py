"""What the wire costs: a large tensor beside a bare loopback socket, and a tiny call beside an empty FastAPI route."""

import argparse
import contextlib
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping

import httpx
import numpy as np
import urllib3

import fanin
from benchmarks.service import baselines
from fanin import ops
from fanin_service.cli.process import ServiceProcess

Calls = Mapping[str, Callable[[], object]]

WIDTH = 64
TINY_CALL = {"op": "copy_lhs", "reduce_op": "sum", "lhs_data": [1, 2, 4]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service.transport", description=__doc__)
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    x = np.random.default_rng(0).random((args.megabytes * 2**20 // (4 * WIDTH), WIDTH), np.float32)

    # The service logs every request, as it does by default.
    with ServiceProcess("--device", args.device, stderr=subprocess.DEVNULL) as service, _baselines(x.nbytes) as ports:
        clients = {"REST": fanin.connect(service.url), "Flight": fanin.connect(service.flight_url)}
        print(f"{clients['REST'].info()['hardware']}; medians of {args.rounds} alternating rounds\n")
        _tensors(clients, ports[0], x, args.rounds)
        _tiny_calls(clients, f"http://127.0.0.1:{ports[1]}", args.rounds)


def _tensors(clients: Mapping[str, fanin.Client], raw_port: int, x: np.ndarray, rounds: int) -> None:
    graphs = {name: client.create_graph(([], []), num_nodes=len(x)) for name, client in clients.items()}
    for name, g in graphs.items():
        g.ndata["x"] = x
        if not np.array_equal(g.ndata["x"].numpy(), x):
            raise SystemExit(f"the tensor came back changed over {name}")
    sent, received = x.data.cast("B"), np.ones(x.nbytes, np.uint8).data

    with socket.create_connection(("127.0.0.1", raw_port)) as raw:
        uploads: Calls = {
            "socket": lambda: (raw.sendall(baselines.UPLOAD), raw.sendall(sent), raw.recv(1)),
            **{name: lambda g=g: g.ndata.update(x=x) for name, g in graphs.items()},
        }
        downloads: Calls = {
            "socket": lambda: (raw.sendall(baselines.DOWNLOAD), baselines.receive_into(raw, received)),
            **{name: lambda g=g: g.ndata["x"].numpy() for name, g in graphs.items()},
        }
        print(f"| {x.nbytes // 2**20} MB | Socket, GB/s | REST | Share | Flight | Share |\n" + "|---" * 6 + "|")
        for label, calls in (("Upload", uploads), ("Download", downloads)):
            rates = {name: x.nbytes / seconds / 1e9 for name, seconds in _medians(calls, rounds, 1).items()}
            cells = [f"{rates[name]:.2f} | {rates[name] / rates['socket']:.2f}" for name in clients]
            print(f"| {label} | {rates['socket']:.2f} | {' | '.join(cells)} |")


def _tiny_calls(clients: Mapping[str, fanin.Client], empty_url: str, rounds: int) -> None:
    clients["REST"].create_graph(([0, 1], [2, 2]), name="toy")
    x, graphs = np.float32([1, 2, 4]), {name: client.graph("toy") for name, client in clients.items()}
    pool, web = urllib3.connection_from_url(empty_url), httpx.Client()
    route = f"{clients['REST'].url}/v1/graphs/toy/ops/gspmm"
    contests: Mapping[str, tuple[Callable[[], object], str]] = {
        "JSON, by httpx": (lambda: web.post(route, json=TINY_CALL).json()["out"]["data"], "httpx"),
        **{f"SDK, {name}": (lambda g=g: ops.copy_u_sum(g, x), "urllib3") for name, g in graphs.items()},
    }
    for name, (call, _) in contests.items():
        if not np.array_equal(call(), [0, 0, 3]):  # type: ignore[arg-type]
            raise SystemExit(f"{name} gave the wrong sum")
    empties: Calls = {
        "httpx": lambda: web.post(f"{empty_url}/empty", json={}).json(),
        "urllib3": lambda: pool.urlopen("POST", "/empty", body=b"{}").json(),
    }
    seconds = _medians({**empties, **{name: call for name, (call, _) in contests.items()}}, rounds, 200)
    print("\n| Tiny call | Fanin, µs | Empty route, µs | Ratio |\n" + "|---" * 4 + "|")
    for name, (_, peer) in contests.items():
        ours, empty = seconds[name] * 1e6, seconds[peer] * 1e6
        print(f"| {name} | {ours:.0f} | {empty:.0f} ({peer}) | {ours / empty:.2f} |")


def _medians(calls: Calls, rounds: int, repeats: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            for _ in range(repeats):
                began = time.perf_counter()
                call()
                samples[name].append(time.perf_counter() - began)
    return {name: statistics.median(times) for name, times in samples.items()}


@contextlib.contextmanager
def _baselines(nbytes: int) -> Iterator[list[int]]:
    with subprocess.Popen([sys.executable, "-m", baselines.__name__, str(nbytes)], stdout=subprocess.PIPE) as process:
        try:
            yield [int(port) for port in next(iter(process.stdout or ())).split()]
        finally:
            process.kill()


if __name__ == "__main__":
    main()
