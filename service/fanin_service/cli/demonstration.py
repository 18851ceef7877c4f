"""`fanin demo`: a whole round trip through a service process of its own."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

import fanin
from fanin import ops
from fanin.readers import read_edges
from fanin_service.api.server import BANNER

WIDTH = 64
TOLERANCE = 1e-5  # of the largest sum
_BATCH = 2**16  # edges whose messages plain torch holds at once


def demonstrate(edge_file: Path | None, device: str) -> None:
    if edge_file is None:
        origin, (src, dst, num_nodes) = "a generated power-law graph", _power_law_graph()
    else:
        table = read_edges(edge_file)
        assert isinstance(table.num_nodes, int)
        origin, src, dst, num_nodes = edge_file.name, table.src, table.dst, table.num_nodes
    edges = torch.tensor(src), torch.tensor(dst)
    x = torch.randn(num_nodes, WIDTH, generator=torch.Generator().manual_seed(0))

    print("Starting a service. The first start compiles the kernels, which takes some seconds.", flush=True)
    with running_service("--device", device) as url, fanin.connect(url) as client:
        print(f"Serving on {url} ({client.info()['hardware']}).")
        g = client.create_graph(edges, num_nodes=num_nodes, name="demo")
        g.ndata["x"] = x
        print(f"Loaded {origin}: {g.num_nodes():,} nodes, {g.num_edges():,} edges, {WIDTH} features a node.")
        total = ops.copy_u_sum(g, g.ndata["x"])
        result = total.torch()
        times = {
            "Fanin over REST, result kept on the service": _milliseconds(lambda: g.ndata.update(h=total)),
            "Fanin over REST, result downloaded": _milliseconds(total.torch),
            "plain torch (index_add) on this CPU": _milliseconds(lambda: _plain_sum(*edges, x)),
        }

    print("Summing each node's in-neighbours with the compiled kernels, median of 5:")
    for name, milliseconds in times.items():
        print(f"  {name:<45}{milliseconds:9.1f} ms")
    expected = _plain_sum(*edges, x.double())
    error = float((result - expected).abs().max() / expected.abs().max().clamp(min=1))
    if not error <= TOLERANCE:
        raise fanin.FaninError(f"the result differs from plain torch by {error:.1e} of the largest value")
    print(f"The result agrees with plain torch, to {error:.1e} of the largest value.")


@contextlib.contextmanager
def running_service(*options: str) -> Iterator[str]:
    """The URL of a new service process on a free loopback port."""
    command = [sys.executable, "-m", "fanin_service", "serve", "--host", "127.0.0.1", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            banner = next((line for line in process.stdout or () if line.startswith(BANNER)), None)
            if banner is None:
                raise fanin.Unavailable("the service did not start")
            yield banner.removeprefix(BANNER).split()[0]
        finally:
            process.terminate()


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
