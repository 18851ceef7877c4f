"""The workers that a coordinator runs on its own host, and keeps running."""

import os
import secrets
import subprocess
import sys
import time

import torch

from fanin.errors import InvalidArgument
from fanin_kernels.targets.devices import gpu_count
from fanin_kernels.targets.target import Target
from fanin_service.distributed.lobby import Address

MAX_WORKERS = 1024
_RESTART_SECONDS = 2  # between two starts of one worker, so that one which cannot start does not take the host


def devices_for(target: Target, count: int) -> list[str]:
    """A GPU each, from the service's own on; or shares of the CPU."""
    if count > MAX_WORKERS:
        raise InvalidArgument(f"'workers' is {count:,}, but the limit is {MAX_WORKERS:,}")
    if target.device.type != "cuda":
        return ["cpu"] * count
    if count > gpu_count():
        raise InvalidArgument(f"'workers' is {count}, but each needs a GPU, and there are {gpu_count()}")
    return [f"cuda:{(target.device.index + i) % gpu_count()}" for i in range(count)]


class LocalWorker:
    def __init__(
        self, coordinator: Address, device: str, memory_limit: int | None, siblings: int, adapts: bool
    ) -> None:
        self._arguments = [str(os.getpid()), str(coordinator), device, str(memory_limit or 0)]
        self._environment = {name: x for name, x in os.environ.items() if "API_KEY" not in name} | {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // siblings)),
            "FANIN_ADAPTIVE": str(int(adapts)),
            "TORCH_CPP_LOG_LEVEL": os.environ.get("TORCH_CPP_LOG_LEVEL", "ERROR"),
        }
        self._start()

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def revive(self) -> None:
        if self.exit_status is not None and time.monotonic() > self._started + _RESTART_SECONDS:
            self._start()

    def kill(self) -> None:
        """It holds nothing that the coordinator lacks."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()

    def _start(self) -> None:
        self.token, self._started = secrets.token_hex(8), time.monotonic()
        self.seen = self._started  # or when it was last among those that have joined
        command = [sys.executable, "-P", "-m", "fanin_service.distributed", *self._arguments, self.token]
        self._process = subprocess.Popen(
            command, env=self._environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )
