"""Gather and scatter under `torch.compile`, which fuses them so that no message is stored.

Widths are compiled in, and the numbers of nodes and edges are not. That takes some seconds a function, so `warm`
fills the compiler's cache from many processes first.
"""

import contextlib
import functools
import multiprocessing
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from benchmarks.peers import TORCH_REDUCERS

SLOPE = 0.2
LARGE_EDGES = 2**23  # larger graphs get code of their own, since theirs may need 64-bit indexing


def reduce(messages: Tensor, dst: Tensor, degrees: Tensor, reducer: str) -> Tensor:
    shape, wide = (degrees.shape[0], *messages.shape[1:]), messages.float()
    degrees = degrees.view(-1, *[1] * (wide.ndim - 1))
    if reducer in ("sum", "mean"):
        out = wide.new_zeros(shape).index_add(0, dst, wide)
        return (out if reducer == "sum" else out / degrees.clamp(min=1)).to(messages.dtype)
    index = dst.long().view(-1, *[1] * (wide.ndim - 1)).expand_as(wide)
    start = wide.new_full(shape, -torch.inf if reducer == "max" else torch.inf)
    return start.scatter_reduce(0, index, wide, TORCH_REDUCERS[reducer]).where(degrees > 0, 0).to(messages.dtype)


def aggregate(x: Tensor, w: Tensor | None, src: Tensor, dst: Tensor, degrees: Tensor, reducer: str) -> Tensor:
    messages = x.index_select(0, src)
    return reduce(messages if w is None else messages * w, dst, degrees, reducer)


def dot(x: Tensor, y: Tensor, src: Tensor, dst: Tensor) -> Tensor:
    return (x.index_select(0, src) * y.index_select(0, dst)).sum(-1)


def softmax(scores: Tensor, dst: Tensor, degrees: Tensor) -> Tensor:
    weights = (scores - reduce(scores.detach(), dst, degrees, "max").index_select(0, dst)).exp()
    return weights / reduce(weights, dst, degrees, "sum").index_select(0, dst)


def attention(left: Tensor, right: Tensor, src: Tensor, dst: Tensor, degrees: Tensor) -> Tensor:
    return softmax(leaky_relu(left.index_select(0, src) + right.index_select(0, dst), SLOPE), dst, degrees)


def gat(left: Tensor, right: Tensor, h: Tensor, src: Tensor, dst: Tensor, degrees: Tensor) -> Tensor:
    return aggregate(h, attention(left, right, src, dst, degrees), src, dst, degrees, "sum")


def bind(function: Callable[..., Tensor], *arguments: Any) -> Callable[[], Tensor]:
    return functools.partial(of(function), *map(with_any_length, arguments))


@functools.cache
def of(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function)


def with_any_length(x: Any) -> Any:
    if isinstance(x, Tensor):
        torch._dynamo.maybe_mark_dynamic(x, 0)
    return x


@functools.lru_cache(1)
def start(large: bool) -> None:
    """Before the first call on a graph."""
    torch.compiler.reset()
    torch.compiler.config.cache_key_tag = f"large={large}"
    torch._dynamo.config.automatic_dynamic_shapes = False
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
    torch._functorch.config.force_non_lazy_backward_lowering = True
    torch.fx.experimental._config.use_duck_shape = False


# A function, and its arguments. A tensor is given as (dtype, "nodes" or "edges", *the shape of a row).
Signature = tuple[Callable[..., Tensor], tuple[Any, ...]]
IDS, DEGREES = ("int32", "edges"), ("int32", "nodes")
LEARNED = "float32, with a gradient"


def warm(signatures: Sequence[Signature], size: dict[str, int], device: torch.device) -> Iterator[None]:
    """Yields as each is compiled. It runs none, so that the compiler's own tuning happens later, on a quiet device.

    One that fails here is compiled again at its peer's first call, which reports why.
    """
    with _one_thread_each(), ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for _ in as_completed([pool.submit(_compile, *signature, size, str(device)) for signature in signatures]):
            yield


@contextlib.contextmanager
def _one_thread_each() -> Iterator[None]:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    try:
        yield
    finally:
        del os.environ["TORCHINDUCTOR_COMPILE_THREADS"]


class _Compiled(Exception):
    pass


def _compile(function: Callable[..., Tensor], arguments: tuple[Any, ...], size: dict[str, int], device: str) -> None:
    from torch._inductor.compile_fx import compile_fx

    def make(dtype: str, rows: str, *shape: int) -> Tensor:
        x = torch.empty(size[rows], *shape, dtype=getattr(torch, dtype.split(",")[0]), device=device)
        return with_any_length(x.requires_grad_(dtype == LEARNED))

    def only_compile(graph: Any, examples: Any) -> Callable[..., Any]:
        def stop(*_: Any) -> None:
            raise _Compiled

        compile_fx(graph, examples)
        return stop

    warnings.simplefilter("ignore")
    start(size["edges"] >= LARGE_EDGES)
    torch.compiler.reset()
    with contextlib.suppress(_Compiled, torch.OutOfMemoryError):
        torch.compile(function, backend=only_compile)(*(make(*x) if isinstance(x, tuple) else x for x in arguments))
    torch.cuda.empty_cache()
