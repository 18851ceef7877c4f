"""The CUDA sources under NVIDIA's own compiler. No GPU is needed, and nothing here is timed."""

import re

import numpy as np
import pytest
import torch

from benchmarks import sweep
from fanin import Client, ops
from fanin_kernels import nvrtc
from fanin_service.engine import Engine
from tests import emulator, properties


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


@pytest.mark.parametrize(
    ("check", "seed"), [(check, seed + i % 4) for i, (check, seed) in enumerate(properties.CASES[::4])]
)
def test_a_kernel_compiles_without_spills(check, seed):
    gpu = AlsoCompiled()

    check(Client(Engine(gpu)), seed)

    assert not gpu.logs or gpu.most(r"(\d+) bytes (?:spill|stack frame)") == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_common_kernels_leave_room_for_full_occupancy(dtype):
    gpu = AlsoCompiled()
    g, x = Client(Engine(gpu)).create_graph((np.arange(3), np.arange(3))), torch.ones(3, 64, dtype=dtype)

    ops.copy_u_sum(g, x), ops.u_mul_e_sum(g, x, x[:, :1]), ops.copy_u_max(g, x), ops.u_dot_v(g, x, x)
    ops.edge_softmax(g, x[:, :8])

    assert len(gpu.logs) == 10
    assert gpu.most(r"Used (\d+) registers") <= 64, gpu.logs
    assert gpu.most(r"(\d+) bytes (?:spill|stack frame)") == 0


@pytest.mark.parametrize(
    "name", ["sum16", "sum256", "sum128bf", "mul128", "dot128", "soft8", "gat128+", "mm64+", "mm256+"]
)
def test_a_hot_kernel_loads_sixteen_bytes_at_a_time_and_does_not_spill(name):
    gpu = AlsoCompiled()
    call = (sweep.STAGES | sweep.PRODUCTS)[name](3, 3, lambda *shape: torch.ones(shape))

    call(Client(Engine(gpu)).create_graph((np.arange(3), np.arange(3))))

    assert all(re.search(r"ld\.global\.nc\.v4\.[ub]32", ptx) for ptx in gpu.ptx)
    assert gpu.most(r"(\d+) bytes (?:spill|stack frame)") == 0
