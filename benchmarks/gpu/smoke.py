"""The demo's job, and first timings. It is embedded first, since a bare GPU host has no web stack for a service."""

import functools
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator

import torch

import fanin
from benchmarks import graphs, harness, peers
from benchmarks.gpu import cases
from benchmarks.gpu.device import device_of, target_of
from benchmarks.gpu.jobs import Blame, Job
from benchmarks.gpu.journal import Orders, Record
from benchmarks.results import Wrong
from fanin import ops
from fanin_kernels.targets.launch_table import LaunchTable
from fanin_service import self_check
from fanin_service.engine import Engine

WIDTH, TOLERANCE = 64, 1e-5  # the demo's
BATCH = 2**21  # edges whose messages plain torch holds at once


def jobs(orders: Orders) -> Iterator[Job]:
    """The demo's job is on the caller's first file, and on a generated graph in case that cannot be read."""
    generated, bench = cases.GENERATED[0], cases.Bench(orders)
    for graph in [*orders.edge_files[:1], generated]:
        yield Job(f"{graphs.label(graph)}: the demo's job, embedded", functools.partial(_embedded, graph, orders))
    yield Job("the check before a GPU is trusted", functools.partial(_checked, orders))
    plans = [plan for plan in bench.plans("operators", "attention") if cases.HEADLINE.fullmatch(plan.name)]
    yield from bench.jobs(plans, [generated])
    yield Job("fanin demo, through a service", functools.partial(_served, orders))


def _embedded(graph: str, orders: Orders, blame: Blame) -> Record:
    device, scale = device_of(orders), cases.TINY_SCALE if orders.tiny else 1
    _, src, dst, num_nodes = graphs.load(graph, torch.device("cpu"), scale)
    x, ends = torch.randn(num_nodes, WIDTH, generator=torch.Generator().manual_seed(0)), (src, dst)

    def median(call: Callable[[], object]) -> float:
        return statistics.median([harness.milliseconds(call, device) for _ in range(6)][1:])

    with fanin.connect(device=str(device)) as client:
        g = client.create_graph(ends, num_nodes=num_nodes)
        g.ndata["x"] = x
        total = ops.copy_u_sum(g, g.ndata["x"])
        times = {"first call": harness.milliseconds(total.torch, device)}
        harness.check(total.torch().cpu(), _plain_sum(*ends, x.double()), TOLERANCE)
        times |= {"kept": median(lambda: g.ndata.update(h=total)), "downloaded": median(total.numpy)}
    times["plain torch"] = median(functools.partial(_plain_sum, *(each.to(device) for each in (*ends, x))))
    return _record({"num_nodes": num_nodes, "num_edges": len(src), "milliseconds": times})


def _checked(orders: Orders, blame: Blame) -> Record:
    if fault := self_check.fault_of(target_of(orders, LaunchTable()), Engine):
        raise Wrong(fault)
    return {}


def _served(orders: Orders, blame: Blame) -> Record:
    peers.require_web_stack()
    command = [sys.executable, "-m", "fanin_service", "demo", *orders.edge_files[:1], "--device", orders.device]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return _record(json.loads(done.stdout))


def _record(figures: Record) -> Record:
    times = ", ".join(f"{name} {ms:,.2f} ms" for name, ms in figures["milliseconds"].items())
    return {"figures": figures, "note": f"agrees with torch on {figures['num_edges']:,} edges; {times}"}


def _plain_sum(src: torch.Tensor, dst: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    out = torch.zeros_like(x)
    for sources, destinations in zip(src.split(BATCH), dst.split(BATCH), strict=True):
        out.index_add_(0, destinations, x.index_select(0, sources))
    return out
