"""`fanin demo`: a whole round trip through a service process of its own."""

import contextlib
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

import fanin
from fanin import ops
from fanin.io.graphs import read_graph
from fanin.protocol import uploads
from fanin_kernels.toolchain import host_compiler, zig
from fanin_service.cli import output
from fanin_service.cli.options import with_flags
from fanin_service.cli.process import ServiceProcess

WIDTH = 64
TOLERANCE = 1e-5  # of the largest sum
_BATCH = 2**16  # edges whose messages plain torch holds at once
_TIMED = {
    "kept": "Fanin over REST, result kept on the service",
    "downloaded": "Fanin over REST, result downloaded",
    "torch": "plain torch (index_add) on this CPU",
}


def demonstrate(edge_file: Path | None, columns: str | None, device: str, as_json: bool) -> None:
    say = (lambda line: None) if as_json else output.say
    if edge_file is None:
        origin, (src, dst, num_nodes) = "a generated power-law graph", _power_law_graph()
    else:
        file = read_graph(edge_file, columns=uploads.parse_columns(columns) if columns else None)
        origin, (src, dst, num_nodes) = edge_file.name, file.untyped()
        say(f"Read {origin}: {with_flags(file.summary)}")
    edges = torch.tensor(src), torch.tensor(dst)
    x = torch.randn(num_nodes, WIDTH, generator=torch.Generator().manual_seed(0))

    say("Starting a service. The first start compiles the kernels, which takes a while.")
    if host_compiler.is_present() and zig.is_zig(host_compiler.command()):
        say(zig.NOTICE)  # the service's own notice goes to its log
    with _own_service(device) as service, fanin.connect(service.url) as client:
        hardware = client.info()["hardware"]
        say(f"Serving on {service.url} ({hardware}).")
        with output.working("Uploading"):
            g = client.create_graph(edges, num_nodes=num_nodes, name="demo")
            g.ndata["x"] = x
        say(f"Loaded {origin}: {num_nodes:,} nodes, {len(src):,} edges, {WIDTH} features a node.")
        with output.working("Aggregating"):
            total = ops.copy_u_sum(g, g.ndata["x"])
            result = total.torch()
            times = {
                "kept": _milliseconds(lambda: g.ndata.update(h=total)),
                "downloaded": _milliseconds(total.torch),
                "torch": _milliseconds(lambda: _plain_sum(*edges, x)),
            }
            expected = _plain_sum(*edges, x.double())

    error = float((result - expected).abs().max() / expected.abs().max().clamp(min=1))
    if not error <= TOLERANCE:
        raise fanin.FaninError(f"the result differs from plain torch by {error:.1e} of the largest value")
    if as_json:
        sizes = {"num_nodes": num_nodes, "num_edges": len(src), "width": WIDTH}
        output.show_json({"graph": origin, **sizes, "hardware": hardware, "milliseconds": times, "error": error})
        return
    headings = ["Summing each node's in-neighbours", "median of 5"]
    output.show_table(headings, ([_TIMED[name], f"{time:.1f} ms"] for name, time in times.items()), headings[1:])
    say(f"The result agrees with plain torch, to {error:.1e} of the largest value.")


@contextlib.contextmanager
def _own_service(device: str) -> Iterator[ServiceProcess]:
    """Its log is kept from the screen, so that a failure is told once."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # or the service would outlive the demo
    with tempfile.TemporaryFile("w+", errors="replace") as log, contextlib.ExitStack() as running:
        try:
            with output.working("Starting"):
                service = running.enter_context(ServiceProcess("--device", device, "--log-level", "error", stderr=log))
        except fanin.Unavailable as error:
            log.seek(0)
            last_line = log.read().strip().rpartition("\n")[2]
            raise fanin.Unavailable(last_line.removeprefix("fanin: ") or str(error)) from None
        yield service


def _power_law_graph(num_nodes: int = 100_000, num_edges: int = 1_000_000) -> tuple[np.ndarray, np.ndarray, int]:
    random = np.random.default_rng(0)
    src, dst = random.permutation(num_nodes)[(num_nodes * random.random((2, num_edges)) ** 2.5).astype(np.int64)]
    return src, dst, num_nodes


def _plain_sum(src: torch.Tensor, dst: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    out = torch.zeros_like(x)
    for sources, destinations in zip(src.split(_BATCH), dst.split(_BATCH), strict=True):
        out.index_add_(0, destinations, x.index_select(0, sources))
    return out


def _milliseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e3
