"""An emulated GPU whose kernels also go through NVIDIA's own compiler."""

import re

from fanin_kernels.toolchain import nvrtc
from tests.support import emulator


class AlsoCompiled(emulator.EmulatedGpu):
    def __init__(self):
        super().__init__()
        self.logs, self.ptx = [], []

    def image(self, source):
        for architecture in ("sm_80", "sm_90"):
            cubin, ptx, log = nvrtc.compile_cuda(source, architecture)
            assert cubin.startswith(b"\x7fELF")
            assert "warning" not in log, log
            self.logs.append(log)
            self.ptx.append(ptx)
        return super().image(source)

    def most(self, pattern):
        return max(int(number) for log in self.logs for number in re.findall(pattern, log))
