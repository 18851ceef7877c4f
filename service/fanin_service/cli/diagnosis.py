"""`fanin doctor`."""

import functools
import platform
from collections.abc import Callable

import torch

import fanin
from fanin import ops
from fanin_kernels import cache, devices, host_compiler, nvrtc


def diagnose() -> bool:
    """Print a line for each part. Returns whether everything that this machine needs works."""
    gpus = [f"cuda:{index}" for index in range(devices.gpu_count())]
    print(f"{'versions':<14}Fanin {fanin.__version__}, torch {torch.__version__}, Python {platform.python_version()}")
    print(f"{'kernel cache':<14}{cache.directory()}")
    healthy = _report("C++ compiler", lambda: host_compiler.version(host_compiler.command()))
    if gpus:
        healthy &= _report("CUDA compiler", nvrtc.version)
    else:
        print(f"{'cuda':<14}no GPU that this torch can use")
    for device in ("cpu", *gpus):
        healthy &= _report(device, functools.partial(_test_device, device))
    return healthy


def _report(part: str, probe: Callable[[], str]) -> bool:
    try:
        print(f"{part:<14}{probe()}", flush=True)
    except (fanin.FaninError, RuntimeError, AssertionError) as error:
        print(f"{part:<14}FAILED: {error}", flush=True)
        return False
    return True


def _test_device(device: str) -> str:
    random = torch.Generator().manual_seed(0)
    src = torch.randint(200, (5000,), generator=random)
    dst = (199 * torch.rand(5000, generator=random) ** 6).long()  # has a hub, and a node with no in-edges
    x = torch.randn(200, 20, generator=random)

    def reduce(messages: torch.Tensor, reducer: str) -> torch.Tensor:
        index = dst[:, None].expand_as(messages)
        return torch.zeros_like(x).scatter_reduce(0, index, messages, reducer, include_self=False)

    with fanin.connect(device=device) as client:
        g = client.create_graph((src, dst), num_nodes=200)
        checks = {
            "sum": (ops.copy_u_sum(g, x), reduce(x[src], "sum")),
            "max": (ops.copy_u_max(g, x), reduce(x[src], "amax")),
            "dot": (ops.u_dot_v(g, x, x), (x[src] * x[dst]).sum(1, keepdim=True)),
            "softmax": (ops.edge_softmax(g, x[src]), x[src].exp() / reduce(x[src].exp(), "sum")[dst]),
        }
        for name, (result, expected) in checks.items():
            torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-3, msg=f"{name} differs from plain torch")
        return f"{client.info()['hardware']}: {', '.join(checks)} agree with plain torch"
