"""The steps, the most informative first: the processes of each, and its time."""

import importlib.util
import math
import os
import sys
from collections.abc import Sequence

from benchmarks.gpu.journal import Orders
from benchmarks.gpu.supervisor import Part

LONGEST = 450  # seconds
SECONDS = {
    "smoke": 120,  # a minute's work, and as long again for a new machine to read torch and compile the launcher
    **dict.fromkeys(("tests", "operators", "serving", "sanitizer", "sweep", "compiled", "others"), LONGEST),
}
GROUPS = {"benchmark": ("operators", "compiled", "others")}
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
MOST_WORKERS = 16  # for the tests. Each has a CUDA context

JOBS = {
    "smoke": "smoke:jobs",
    "operators": "cases:operators",
    "serving": "serving:jobs",
    "sanitizer": "sanitized:jobs",
    "sweep": "alternatives:jobs",
    "compiled": "cases:beside_compiled",
    "others": "cases:others",
}


def in_order(names: Sequence[str]) -> list[str]:
    """The steps that these steps and groups name."""
    chosen = {step for name in names for step in GROUPS.get(name, [name])}
    return [step for step in SECONDS if step in chosen]


def seconds_for(waiting: Sequence[str], left: float) -> float:
    """For the first of the steps, which share what is left. The smoke run takes all that it needs."""
    share = 1 if waiting[0] == "smoke" else 1 / len(waiting)
    return min(SECONDS[waiting[0]], share * left)


def pytest_arguments(orders: Orders, paths: Sequence[str] = ()) -> list[str]:
    """The tests that use the device. A rehearsal takes those of two files."""
    workers = 0 if orders.tiny else min(MOST_WORKERS, len(os.sched_getaffinity(0)))
    spread = ["-n", str(workers), "--max-worker-restart=1000"] if importlib.util.find_spec("xdist") else []
    chosen = ["-k", f"({orders.device} or gpu) and not emulated and not compile"]
    chosen += ["--ignore=tests/kernels/test_cuda_build.py", "--ignore=tests/project/test_benchmarks.py"]
    paths = paths or (["tests/kernels/test_gpu.py", "tests/sdk/ops/test_operators.py"] if orders.tiny else [])
    options = ["-q", "--tb=short", "--continue-on-collection-errors", "-p", "benchmarks.gpu.pytest_journal"]
    return [*options, *spread, *chosen, *paths]


def parts(step: str, orders: Orders, test_paths: Sequence[str] = ()) -> list[Part]:
    """The sanitizer's tools share the card. Every other step has it alone."""
    one_thread = {"OMP_NUM_THREADS": "1"}
    if step == "tests":
        command = [sys.executable, "-m", "pytest", *pytest_arguments(orders, test_paths)]
        return [Part(step, command, one_thread, lists_passes=False)]
    worker = [sys.executable, "-m", "benchmarks.gpu.worker", f"benchmarks.gpu.{JOBS[step]}"]
    if step != "sanitizer":
        return [Part(step, worker)]
    if orders.tiny:
        return [Part("emulator", worker, lists_passes=False)]
    # With the allocator's cache, overruns would go unseen. Under a tool, a slow case cannot be told from a hung one.
    variables = one_thread | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return [Part(tool, [*_sanitizer(tool), *worker], variables, math.inf, lists_passes=False) for tool in SANITIZERS]


def _sanitizer(tool: str) -> list[str]:
    watched = [] if tool == "initcheck" else ["--kernel-name", "kns=fanin"]  # it must also see torch's kernels write
    return ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *watched]
