"""`fanin precompile`."""

import contextlib
import platform
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import torch
from rich.filesize import decimal

from fanin import Client
from fanin.errors import InvalidArgument, Unavailable, quote, require_choice
from fanin_kernels import cgroups
from fanin_kernels.errors import KernelUnavailable
from fanin_kernels.structure.device_search import DeviceSearch
from fanin_kernels.targets import devices
from fanin_kernels.targets.cpu import INSTRUCTION_SETS, host_instruction_set
from fanin_kernels.targets.cuda import CudaTarget
from fanin_kernels.toolchain import cache, extension, nvrtc
from fanin_service import self_check
from fanin_service.api.server.health import Health
from fanin_service.cli import common_calls, diagnosis, output
from fanin_service.cli.recording import CpuRecorder, CudaRecorder, Recorder
from fanin_service.engine import Engine

_DTYPES = ("float32", "float16", "bfloat16", "float64")


def fill_cache(
    targets: Sequence[str],
    groups: Sequence[str],
    widths: Sequence[int],
    dtypes: Sequence[str],
    jobs: int | None,
    as_json: bool = False,
) -> None:
    """With no `targets` or `groups`, it takes all the usual ones."""
    for group in groups:
        require_choice("--only", group, common_calls.GROUPS)
    for dtype in dtypes:
        require_choice("--dtype", dtype, _DTYPES)
    if (folder := cache.directory()) != cache.writable_directory():
        raise Unavailable(f"the kernel cache {folder} is read-only; set FANIN_KERNEL_CACHE to a writable directory")
    began, builds = time.perf_counter(), cache.builds
    try:
        cache.limit()  # finds a bad setting before any time is spent
        recorders = _recorders(targets or _usual_targets())
        with output.working("Building the extension"):
            extension.load_all()
        for recorder in recorders:
            with output.working(f"Finding the kernels of {recorder.name}"), Client(Engine(recorder)) as client:
                _record_self_tests(recorder, client)
                common_calls.make_calls(client, groups or common_calls.GROUPS, widths, dtypes)
        files = _compile(recorders, jobs or cgroups.cores())
    except KernelUnavailable as error:
        raise Unavailable(str(error).partition("\n")[0]) from None
    if not all(path.exists() for paths in files.values() for path in paths):
        raise Unavailable(f"the kernels do not all fit in {folder}; raise FANIN_KERNEL_CACHE_MB")
    _report(files, cache.builds - builds, time.perf_counter() - began, as_json)


def _report(files: dict[str, list[Path]], compiled: int, seconds: float, as_json: bool) -> None:
    folder = cache.directory()
    targets = {
        name: {"kernels": len(paths), "bytes": sum(path.stat().st_size for path in paths)}
        for name, paths in files.items()
    }
    if as_json:
        output.show_json({"cache": str(folder), "targets": targets, "compiled": compiled, "seconds": round(seconds, 1)})
        return
    rows = ([name, str(target["kernels"]), decimal(target["bytes"])] for name, target in targets.items())
    output.show_table(["target", "kernels", "size"], rows, numbers=["kernels", "size"])
    output.say(f"{compiled} compiled in {seconds:.0f} s; the cache is {folder}")


def _usual_targets() -> list[str]:
    try:
        nvrtc.version()
    except KernelUnavailable as error:
        output.note(f"Skipping CUDA: {error}")
        return ["cpu"]
    return ["cpu", "cuda"]


def _recorders(targets: Sequence[str]) -> list[Recorder]:
    is_x86 = platform.machine() == "x86_64"
    instruction_sets = list(INSTRUCTION_SETS) if is_x86 else ["baseline"]
    gpus = [CudaTarget(torch.device("cuda", index)).architecture() for index in range(devices.gpu_count())]
    families = {
        "cpu": [*(["avx2", "avx512"] if is_x86 else []), host_instruction_set()],
        "cuda": ["sm_80", "sm_90", *gpus],
    }
    recorders: list[Recorder] = []
    for name in dict.fromkeys(name for target in targets for name in families.get(target, [target])):
        if name in instruction_sets:
            recorders.append(CpuRecorder(name))
        elif re.fullmatch(r"sm_\d{2,3}", name):
            nvrtc.version()  # finds it missing before any time is spent
            recorders.append(CudaRecorder(name))
        else:
            choices = ", ".join([*families, *instruction_sets])
            raise InvalidArgument(f"--target is {quote(name)}; use {choices}, or a GPU architecture such as sm_86")
    return recorders


def _record_self_tests(recorder: Recorder, client: Client) -> None:
    """What a service tries as it starts, and what `fanin doctor` does."""
    diagnosis.try_operators(client)
    if recorder.card:
        self_check.wrong_results(recorder, client)
        DeviceSearch(recorder)
    with contextlib.suppress(Unavailable):  # nothing runs, so the probe finds its sum wrong
        Health(recorder).try_device()


def _compile(recorders: Sequence[Recorder], jobs: int) -> dict[str, list[Path]]:
    """The files of each target. Threads are enough: the C++ compiler is a process, and NVRTC releases the GIL."""
    files: dict[str, list[Path]] = {recorder.name: [] for recorder in recorders}
    # The targets take turns, so one that cannot be compiled for fails at once.
    work = [(turn, recorder, source) for recorder in recorders for turn, source in enumerate(recorder.sources)]
    work.sort(key=lambda item: item[0])
    pool = ThreadPoolExecutor(jobs)
    try:
        names = {pool.submit(recorder.compile, source): recorder.name for _, recorder, source in work}
        with output.counting("Compiling", as_completed(names), len(names)) as finished:
            for done in finished:
                files[names[done]].append(done.result())
    finally:
        pool.shutdown(cancel_futures=True)
    return files
