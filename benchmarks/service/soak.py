"""Many clients on graphs that total three times the memory limit. Every answer is checked, and memory is watched.

The traffic mixes uploads, appends, row updates, full passes, selections and programs that were never seen before.
"""

import argparse
import itertools
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import scipy.sparse

import fanin
from fanin import functional as F
from fanin import ops
from fanin.lazy.builder import FieldName
from fanin_service.cli.process import ServiceProcess

NODES, EDGES, WIDTH, CHECKED_ROWS = 20_000, 200_000, 64, 16
OVERCOMMIT = 3
PERIODS = 10
LONGEST_PROGRAM = 100
UNCHANGING = [F.relu, F.abs, lambda x: x * 1, lambda x: F.maximum(x, 0), lambda x: F.leaky_relu(x)]


class Subject:
    """A graph whose field is always its first value times a whole number, so that any version can be checked."""

    def __init__(self, client: fanin.Client, seed: int) -> None:
        random = np.random.default_rng(seed)
        src, dst = (NODES * random.random((2, EDGES)) ** 2).astype(np.int32)
        self.name, self.x = f"graph {seed}", random.integers(1, 8, (NODES, WIDTH), np.int8)
        self.x[0] = 0  # so that edges from this node change no sum
        self.sums = scipy.sparse.csr_array((np.ones(EDGES, np.float32), (dst, src)), (NODES, NODES)) @ self.x
        g = client.create_graph((src, dst), num_nodes=NODES, name=self.name)
        g.ndata["x"] = self.x.astype(np.float32)
        self.nbytes = g.info()["bytes"]

    def exercise(self, client: fanin.Client, random: np.random.Generator) -> None:
        g, choice = client.graph(self.name), random.random()
        if choice < 0.1:
            g.ndata["x"] = self.x * np.float32(random.integers(1, 8))
        elif choice < 0.2:
            self._check(ops.copy_u_sum(g, self.x.astype(np.float32)), self.sums)
        elif choice < 0.25:
            g.add_edges(np.zeros(CHECKED_ROWS, int), random.integers(NODES, size=CHECKED_ROWS))
        elif choice < 0.3:
            g.update_rows("x", [0], np.zeros((1, WIDTH), np.float32))
        else:
            rows = random.integers(NODES, size=CHECKED_ROWS) if choice < 0.8 else slice(None)
            total = ops.copy_u_sum(g, FieldName("x"))
            if choice < 0.5:
                total = _new_program(total, random)
            self._check((total[rows] if choice < 0.8 else total).numpy(), self.sums[rows])

    def _check(self, answer: np.ndarray, unscaled: np.ndarray) -> None:
        scale = answer.max() / unscaled.max()
        if scale not in range(1, 8) or not np.array_equal(answer, scale * unscaled):
            raise AssertionError(f"{self.name} gave a wrong sum")


def _new_program(total: fanin.Value, random: np.random.Generator) -> fanin.Value:
    """The same numbers, by steps of their own. One such program in twenty also needs a new kernel."""
    if random.random() < 0.05:
        for step in random.integers(len(UNCHANGING), size=8):
            total = UNCHANGING[step](total)
        return total
    for constant in random.integers(1, 1000, random.integers(1, LONGEST_PROGRAM)).tolist():
        total = F.cat([total + constant, total], -1)[:, :WIDTH] - constant
    return total


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service.soak", description=__doc__)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=3600)
    parser.add_argument("--limit-mb", type=int, default=100)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    options = "--memory-limit", f"{args.limit_mb}MB", "--device", args.device, "--data-dir"
    with tempfile.TemporaryDirectory() as data, ServiceProcess(*options, data, stderr=subprocess.DEVNULL) as service:
        client, subjects = fanin.connect(service.url), []
        while sum(subject.nbytes for subject in subjects) < OVERCOMMIT * args.limit_mb * 1e6:
            subjects.append(Subject(client, len(subjects)))
        print(
            f"{client.info()['hardware']}; {args.clients} clients, {len(subjects)} graphs, a {args.limit_mb} MB limit\n"
        )

        stop, urls = threading.Event(), itertools.cycle([service.url, service.flight_url])
        with ThreadPoolExecutor(args.clients) as pool:
            callers = [pool.submit(_call, next(urls), subjects, seed, stop) for seed in range(args.clients)]
            try:
                _watch(service, args.seconds)
            finally:
                stop.set()
            outcomes = sum((caller.result() for caller in callers), Counter())
        evictions = client.info()["evictions"]
        print(f"\n{outcomes['right']:,} right, {outcomes['busy']:,} refused with 429, {evictions:,} evictions")


def _call(url: str, subjects: list[Subject], seed: int, stop: threading.Event) -> Counter[str]:
    """Anything but a right answer or a 429 ends the run with its error."""
    client, random, outcomes = fanin.connect(url, retries=0), np.random.default_rng(seed), Counter[str]()
    while not stop.is_set():
        try:
            subjects[random.integers(len(subjects))].exercise(client, random)
            outcomes["right"] += 1
        except fanin.ResourceExhausted as error:
            if error.retry_after is None:
                raise
            outcomes["busy"] += 1
            time.sleep(error.retry_after)
    return outcomes


def _watch(service: ServiceProcess, seconds: float) -> None:
    print(
        "| Until, s | Resident MB: median, most | Of files | Threads | /healthz, ms: median, most |\n"
        + "|---" * 5
        + "|"
    )
    began = time.monotonic()
    with httpx.Client(base_url=service.url, timeout=10) as http:
        for period in range(1, PERIODS + 1):
            resident, probes = [], []
            while not probes or time.monotonic() < began + seconds * period / PERIODS:
                probes.append(http.get("/healthz").raise_for_status().elapsed.total_seconds() * 1e3)
                resident.append(_status(service, "VmRSS") * 1024 / 1e6)
                time.sleep(0.1)
            memory, probe = (f"{statistics.median(x):.0f}, {max(x):.0f}" for x in (resident, probes))
            files, threads = _status(service, "RssFile") * 1024 / 1e6, _status(service, "Threads")
            print(f"| {seconds * period / PERIODS:.0f} | {memory} | {files:.0f} | {threads} | {probe} |", flush=True)


def _status(service: ServiceProcess, figure: str) -> int:
    return int(re.findall(rf"{figure}:\s+(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[0])


if __name__ == "__main__":
    main()
