"""Checks each contestant's result, then times them in turn."""

import functools
import math
import os
import resource
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks.memory import peak_megabytes
from benchmarks.results import OURS, Timing, Unfit, Wrong

Result = Tensor | tuple[Tensor, ...]

TOLERANCE = {"float32": 2e-4, "bfloat16": 2e-2}  # of the largest expected value
OUTRUN = 2  # a peer that takes this many times the best peer's time is timed only once
FAR_OUTRUN, SLOW_MS = 5, 100  # and for a slow one whose first call takes this many times, that call is the once
SETTLING_CALLS, FEW_FAULTS = 6, 256
REPEATS = 10
BURST_MS, MAX_BURST = 1.0, 50
CASE_MS, LEAST_ROUNDS = {"cuda": 150, "cpu": 600}, 3  # slow cases get fewer rounds
FLUSH_BYTES = 2**28
HEAD_START_CYCLES = 1_000_000


class Entry(NamedTuple):
    call: Callable[[], Any]
    read: Callable[[Any], Result] = lambda result: result  # the part of its result that is checked; not timed
    expected: Callable[[Any], Result] | None = None  # for its result, where each contestant draws its own sample


@dataclass(frozen=True)
class Case:
    row: str  # of the table of targets
    name: str
    expected: Result
    fanin: Entry
    peers: Mapping[str, Callable[[], Entry]]  # each prepares its formats when it is called
    dtype: str = "float32"
    least_bytes: int = 0  # each input read once, and each result written once
    tolerance: float = 1  # times the usual


def with_backward(function: Callable[..., Tensor], inputs: Sequence[Tensor], seed: Tensor) -> Callable[[], Result]:
    """A call that returns the result and then the inputs' gradients."""
    leaves = [x.detach().requires_grad_() for x in inputs]

    def call() -> Result:
        out = function(*leaves)
        return out.detach(), *torch.autograd.grad(out, leaves, seed)

    return call


def error_of(result: Result, expected: Result) -> float:
    """The worst error, as a share of the largest expected value."""
    pairs = zip(*(x if isinstance(x, tuple) else (x,) for x in (result, expected)), strict=True)
    errors = [(have.detach().reshape(want.shape) - want).abs().max() / want.abs().max() for have, want in pairs]
    return float(torch.stack(errors).max())


def check(result: Result, expected: Result, tolerance: float = TOLERANCE["float32"]) -> None:
    """Raise `Wrong` unless they agree to this share of the largest expected value."""
    if not (error := error_of(result, expected)) <= tolerance:
        raise Wrong(f"wrong, by {error:.2g} of the largest value")


def measure(
    case: Case,
    device: torch.device,
    rounds: int,
    blame: Callable[[str], None] = lambda peer: None,
    settle: Callable[[], None] = lambda: None,
) -> Timing:
    """Raises `Wrong` if Fanin is. A peer that is wrong, or cannot run, is left out.

    Args:
        blame: Is told each peer's name before its first calls, and then "". It may refuse the peer with `Unfit`.
        settle: Waits for what the engine builds in the background, which would take a core from whoever is timed.
    """
    timing, calls = Timing(case.row, case.name, case.dtype, case.least_bytes), {}

    def admit(name: str, entry: Entry) -> None:
        results: list[Any] = []
        in_kernel = os.times().system
        timing.first_call_ms[name] = milliseconds(lambda: results.append(entry.call()), device)
        without_faults = timing.first_call_ms[name] - 1e3 * (os.times().system - in_kernel)
        if name == OURS:  # so that the check reads every copy that it comes to keep of the edges and the fields
            for _ in range(REPEATS):
                results[0] = entry.call()
                settle()
        expected = entry.expected(results[0]) if entry.expected else case.expected
        check(entry.read(results.pop()), expected, TOLERANCE[case.dtype] * case.tolerance)
        best_peer = min((ms for peer, ms in timing.milliseconds.items() if peer != OURS), default=math.inf)
        if device.type == "cpu" and without_faults > max(SLOW_MS, FAR_OUTRUN * best_peer):
            timing.milliseconds[name] = timing.first_call_ms[name]
            return
        timing.milliseconds[name] = settled_ms(entry.call, device)
        if timing.milliseconds[name] < BURST_MS:
            timing.milliseconds[name] = milliseconds(entry.call, device, 5)
        calls[name] = entry.call
        settle()
        if name != OURS:
            bar = max(OUTRUN * timing.milliseconds[timing.fastest_peer], BURST_MS * (device.type == "cpu"))
            for outrun in [each for each in calls if each != OURS and timing.milliseconds[each] > bar]:
                del calls[outrun]

    admit(OURS, case.fanin)
    for name, prepare in case.peers.items():
        try:
            blame(name)
            admit(name, prepare())
        except Exception as error:  # no memory, no such kernel, or another version; the report lists each
            timing.left_out[name] = str(error)[:80] or type(error).__name__
            if device.type == "cuda":
                torch.cuda.synchronize(device)  # raises if the peer broke the context, while it is still to blame
    blame("")
    if len(calls) < 2:
        raise Unfit(f"no peer ran beside Fanin's {timing.milliseconds[OURS]:.3g} ms: {timing.left_out}")

    bursts = {name: max(1, min(MAX_BURST, round(BURST_MS / timing.milliseconds[name]))) for name in calls}
    round_ms = sum(timing.milliseconds[name] * burst for name, burst in bursts.items())
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(min(rounds, max(LEAST_ROUNDS, int(CASE_MS[device.type] / round_ms)))):
        for name, call in calls.items():
            if timing.milliseconds[name] < SLOW_MS if device.type == "cpu" else bursts[name] > 1:
                call()  # so that each starts from its own cache and allocator state, not its predecessor's
            samples[name].append(milliseconds(call, device, bursts[name]))
    for name, times in samples.items():
        low, middle, high = statistics.quantiles(times, n=4, method="inclusive")
        timing.milliseconds[name], timing.spread[name] = middle, (high - low) / middle
    for name in (OURS, timing.fastest_peer):
        if name in calls:
            timing.megabytes[name] = peak_megabytes(calls[name], device)
            if device.type == "cuda":
                repeats = 5 if bursts[name] > 1 else 1
                timing.cold_device_ms[name] = statistics.median(cold_ms(calls[name], device) for _ in range(repeats))
    return timing


def milliseconds(call: Callable[[], Any], device: torch.device, burst: int = 1) -> float:
    """By the host's clock, of calls made back to back. That is the longer of the host's time and the device's."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    start = time.perf_counter()
    for _ in range(burst):
        call()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return (time.perf_counter() - start) * 1e3 / burst


def settled_ms(call: Callable[[], Any], device: torch.device) -> float:
    """The heap can take a few calls to stop growing, and a peer must not be outrun for its page faults meanwhile."""
    best = math.inf
    for _ in range(SETTLING_CALLS):
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        best = min(best, milliseconds(call, device))
        if device.type != "cpu" or resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < FEW_FAULTS:
            break
    return best


def cold_ms(call: Callable[[], Any], device: torch.device) -> float:
    """By the GPU's clock, from an emptied cache, with the host already ahead."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    _filler(device).sum()  # a write would leave dirty lines, to be flushed on this clock
    torch.cuda._sleep(HEAD_START_CYCLES)
    start.record(), call(), end.record(), end.synchronize()
    return start.elapsed_time(end)


def copy_rate(device: torch.device) -> float:
    """Bytes read and written in a second by a large copy."""
    source = torch.rand(2**28 if device.type == "cuda" else 2**26, device=device)
    into = source.clone()
    return 2e3 * source.nbytes / min(milliseconds(lambda: into.copy_(source), device, 3) for _ in range(3))


@functools.cache
def _filler(device: torch.device) -> Tensor:
    return torch.ones(FLUSH_BYTES // 4, device=device)
