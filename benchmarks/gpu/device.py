"""The card, or what stands in for it in a rehearsal."""

import platform

import torch

from benchmarks import peers
from benchmarks.gpu.journal import Orders
from fanin_kernels.targets.cuda import CudaTarget
from fanin_kernels.targets.devices import gpu_count, select_target
from fanin_kernels.targets.launch_table import LaunchTable
from fanin_service import self_check


def device_of(orders: Orders) -> torch.device:
    """With its index, as a tensor on it has."""
    return torch.device("cpu") if orders.tiny else torch.device("cuda", 0)


def target_of(orders: Orders, table: LaunchTable) -> CudaTarget:
    """The card with this table, or the emulator."""
    if orders.tiny:
        from tests.support import emulator

        return emulator.shared_gpu(table=table)
    return CudaTarget(device_of(orders), table)


def waive_check() -> None:
    """One wrong kernel would have the card refused for every job. `smoke` runs that check as a job of its own."""
    if gpu_count():
        self_check.waive(select_target("cuda"))


def describe(orders: Orders) -> dict[str, str]:
    """It asks torch alone, so that a fault of Fanin's is not taken for a missing card."""
    hardware = f"CPU, {platform.machine()}" if orders.tiny else torch.cuda.get_device_name(device_of(orders))
    return {"hardware": hardware, **peers.versions(), "torch": torch.__version__}
