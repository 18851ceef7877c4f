"""The short check that a GPU must pass before it is trusted with answers."""

import contextlib
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from fanin import Client, ops
from fanin.errors import FaninError
from fanin.transport import Transport
from fanin_kernels.targets.target import Target

_NODES, _EDGES = 600, 2**15  # enough ids to be sorted on the device
_HUB_EDGES = 3000  # cut into more pieces than one launch merges
_WIDTH = 32  # read in whole vectors

_proven: weakref.WeakSet[Target] = weakref.WeakSet()


def fault_of(target: Target, start_engine: Callable[[Target], Transport]) -> str | None:
    """Why the target cannot be trusted, if it cannot. One that has passed is not checked again."""
    if target in _proven:
        return None
    # A new thread has none of the caller's modes, such as no_grad, autocast or a current stream.
    with ThreadPoolExecutor(1, thread_name_prefix="fanin-check") as thread:
        try:
            with contextlib.closing(Client(start_engine(target))) as client:
                wrong = thread.submit(wrong_results, target, client).result()
        except (FaninError, RuntimeError, MemoryError) as error:
            return str(error).strip().partition("\n")[0][:300] or type(error).__name__
    if wrong:
        return f"it disagrees with the CPU on {' and '.join(wrong)}"
    _proven.add(target)
    return None


def waive(target: Target) -> None:
    """For a caller that checks every result itself, and wants to know which are wrong."""
    _proven.add(target)


def wrong_results(target: Target, client: Client) -> list[str]:
    """What differs from plain torch on the CPU. The numbers are whole, so a sum is exact in any order."""
    random = torch.Generator().manual_seed(0)
    src, dst = torch.randint(_NODES, (2, _EDGES), generator=random, device="cpu")
    dst[torch.randperm(_EDGES, generator=random, device="cpu")[:_HUB_EDGES]] = 7
    x, seed = torch.randint(-8, 9, (2, _NODES, _WIDTH), generator=random, device="cpu", dtype=torch.float32)

    g = client.create_graph((target.put(src), target.put(dst)), num_nodes=_NODES)
    out = ops.copy_u_sum(g, learned := x.clone().requires_grad_())
    (gradient,) = torch.autograd.grad(out, learned, seed)
    compared = {
        "a sum over neighbours": (out.detach(), torch.zeros_like(x).index_add_(0, dst, x[src])),
        "its gradient": (gradient, torch.zeros_like(x).index_add_(0, src, seed[dst])),
    }
    return [name for name, (found, expected) in compared.items() if not torch.equal(found, expected)]
