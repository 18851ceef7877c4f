"""The most memory that one call holds at once, beyond its inputs."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

import torch

from fanin_kernels import host_memory


def peak_megabytes(call: Callable[[], object], device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    # Resident memory counts only new pages, so first give back what the allocators keep for reuse.
    host_memory.release_idle()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _kilobytes("VmRSS")
    call()
    return (_kilobytes("VmHWM") - before) * 1024 / 1e6


def _kilobytes(figure: str) -> int:
    return int(re.findall(rf"{figure}:\s+(\d+)", Path("/proc/self/status").read_text())[0])
