"""Checks each contestant's result, then times them in turn."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from benchmarks.memory import peak_megabytes

Result = Tensor | tuple[Tensor, ...]
TOLERANCE = 2e-4  # of the largest expected value


@dataclass(frozen=True)
class Case:
    name: str
    expected: Result  # in float64, from plain torch
    fanin: Callable[[], Result]
    peers: Mapping[str, Callable[[], Result]]
    reordered: Mapping[str, Tensor] = field(default_factory=dict)  # the row order that a peer answers in


@dataclass(frozen=True)
class Timing:
    name: str
    milliseconds: dict[str, float]  # medians, by contestant
    spread: dict[str, float]  # interquartile range over the median
    megabytes: dict[str, float]  # at the peak

    @property
    def fastest_peer(self) -> str:
        return min((name for name in self.milliseconds if name != "Fanin"), key=self.milliseconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.milliseconds[self.fastest_peer] / self.milliseconds["Fanin"]


def with_backward(function: Callable[..., Tensor], inputs: Sequence[Tensor], seed: Tensor) -> Callable[[], Result]:
    """A call that returns the result and then the inputs' gradients."""
    leaves = [x.detach().requires_grad_() for x in inputs]

    def call() -> Result:
        out = function(*leaves)
        return out.detach(), *torch.autograd.grad(out, leaves, seed)

    return call


def check(label: str, result: Result, expected: Result) -> None:
    for have, want in zip(_parts(result), _parts(expected), strict=True):
        error = (have.detach().reshape(want.shape).double() - want).abs().max() / want.abs().max()
        if not error <= TOLERANCE:
            raise SystemExit(f"{label} is wrong, by {error:.2g} of the largest value")


def measure(case: Case, device: torch.device, rounds: int) -> Timing:
    contestants = {"Fanin": case.fanin, **case.peers}
    for name, call in contestants.items():
        expected = case.expected[case.reordered[name]] if name in case.reordered else case.expected
        check(f"{case.name}: {name}", call(), expected)

    samples: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, call in contestants.items():
            call()  # so that each starts from its own cache and allocator state, not its predecessor's
            samples[name].append(_milliseconds(call, device))
    medians = {name: statistics.median(times) for name, times in samples.items()}
    quartiles = {name: statistics.quantiles(times, n=4) for name, times in samples.items()}
    peaks = {name: peak_megabytes(call, device) for name, call in contestants.items()}
    return Timing(case.name, medians, {name: (q[2] - q[0]) / q[1] for name, q in quartiles.items()}, peaks)


def _parts(result: Result) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def _milliseconds(call: Callable[[], Result], device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    start = time.perf_counter()
    call()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return (time.perf_counter() - start) * 1e3
