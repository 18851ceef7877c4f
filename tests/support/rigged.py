"""`fanin` on a CPU that stalls or fails while a file of that name exists."""

import os
import time
from pathlib import Path

import torch

from fanin_kernels.targets.cpu import CpuTarget
from tests.support.waiting import wait_until

LARGE = 2**16  # bytes of result; smaller launches, such as the health check's, are never stalled or listed


class Rig:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    def set(self, switch):
        (self.folder / switch).touch()

    def clear(self, switch):
        (self.folder / switch).unlink(missing_ok=True)

    def is_set(self, switch):
        return (self.folder / switch).exists()

    def wait_until_stalled(self):
        wait_until(lambda: self.is_set("stalled"))

    def launches(self):
        """The width of each large launch's result since this was last asked."""
        path = self.folder / "launches"
        widths = list(map(int, path.read_text().split())) if path.exists() else []
        self.clear("launches")
        return widths


class RiggedCpu(CpuTarget):
    def launch(self, kernel, reads, writes, *arguments):
        rig = Rig(os.environ["RIG"])
        if rig.is_set("dead"):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if writes[-1].nbytes >= LARGE:
            if rig.is_set("full"):
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB")
            if rig.is_set("buggy"):
                raise ZeroDivisionError("a secret of the traceback")
            with (rig.folder / "launches").open("a") as log:
                print(writes[-1].shape[-1], file=log)
            while rig.is_set("stall"):
                rig.set("stalled")
                time.sleep(0.01)
            rig.clear("stalled")
        super().launch(kernel, reads, writes, *arguments)


if __name__ == "__main__":
    from fanin_service import cli, engine

    engine.select_target = lambda name: RiggedCpu()
    cli.main()
