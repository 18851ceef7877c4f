"""`fanin doctor`."""

import functools
import os
import platform
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

import fanin
from fanin import ops
from fanin_kernels.targets import devices
from fanin_kernels.toolchain import cache, host_compiler, nvrtc
from fanin_service.cli import output


class Check(NamedTuple):
    part: str
    status: str  # ok, absent or failed
    detail: str


def diagnose(as_json: bool) -> None:
    """Raises, after the report, unless everything that this machine needs works."""
    versions = {"fanin": fanin.__version__, "torch": str(torch.__version__), "python": platform.python_version()}
    checks = list(_checks())
    failed = [check.part for check in checks if check.status == "failed"]
    if as_json:
        output.show_json({"healthy": not failed, "versions": versions, "checks": [each._asdict() for each in checks]})
    else:
        output.say("Fanin {fanin}, torch {torch}, Python {python}".format_map(versions))
        output.show_table(Check._fields, checks)
    if failed:
        raise fanin.Unavailable(f"these checks failed: {', '.join(failed)}")


def try_operators(client: fanin.Client) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Each one's result, and plain torch's."""
    random = torch.Generator().manual_seed(0)
    src = torch.randint(200, (5000,), generator=random)
    dst = (199 * torch.rand(5000, generator=random) ** 6).long()  # has a hub, and a node with no in-edges
    x = torch.randn(200, 20, generator=random)

    def reduce(messages: torch.Tensor, reducer: str) -> torch.Tensor:
        index = dst[:, None].expand_as(messages)
        return torch.zeros_like(x).scatter_reduce(0, index, messages, reducer, include_self=False)

    g = client.create_graph((src, dst), num_nodes=200)
    return {
        "sum": (ops.copy_u_sum(g, x), reduce(x[src], "sum")),
        "max": (ops.copy_u_max(g, x), reduce(x[src], "amax")),
        "dot": (ops.u_dot_v(g, x, x), (x[src] * x[dst]).sum(1, keepdim=True)),
        "softmax": (ops.edge_softmax(g, x[src]), x[src].exp() / reduce(x[src].exp(), "sum")[dst]),
    }


def _checks() -> Iterator[Check]:
    gpus = [f"cuda:{index}" for index in range(devices.gpu_count())]
    yield _check("kernel cache", _describe_cache)
    if host_compiler.is_present():
        yield _check("C++ compiler", host_compiler.try_out)
    else:
        yield Check("C++ compiler", "absent", f"only cached kernels can run; {host_compiler.HOW_TO_INSTALL}")
    yield _check("CUDA compiler", nvrtc.version) if gpus else _without_gpu()
    for device in ("cpu", *gpus):
        yield _check(device, functools.partial(_test_device, device))


def _without_gpu() -> Check:
    if problem := devices.unusable_gpu():
        return Check("cuda", "failed", problem)
    if os.environ.get("FANIN_DEVICE", "").startswith("cuda"):
        return Check("cuda", "failed", "FANIN_DEVICE asks for a GPU, and there is none that this torch can use")
    return Check("cuda", "absent", "no GPU that this torch can use")


def _check(part: str, probe: Callable[[], str]) -> Check:
    try:
        with output.working(f"Testing {part}"):
            return Check(part, "ok", probe())
    except (fanin.FaninError, RuntimeError, AssertionError) as error:
        return Check(part, "failed", " ".join(str(error).splitlines()))


def _describe_cache() -> str:
    chosen, writable = cache.directory(), cache.writable_directory()
    room = f"up to {cache.limit() / 2**20:,.0f} MB"
    return f"{chosen}, {room}" if chosen == writable else f"{chosen}, read-only; new kernels go to {writable}, {room}"


def _test_device(device: str) -> str:
    with fanin.connect(device=device) as client:
        tried = try_operators(client)
        for name, (result, expected) in tried.items():
            torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-3, msg=f"{name} differs from plain torch")
        return f"{client.info()['hardware']}: {', '.join(tried)} agree with plain torch"
