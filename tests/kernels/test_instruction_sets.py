"""The CPU kernels at vector widths other than this machine's."""

import platform

import pytest
import torch

from fanin import Client
from fanin_kernels.targets.cpu import INSTRUCTION_SETS, CpuTarget, InstructionSet, host_instruction_set
from fanin_service.engine import Engine
from tests.support import properties

SOME_CASES = properties.CASES[::5]


class WithAvx512Compiled(CpuTarget):
    """Runs 16 lanes on the host's own instructions, and builds the real AVX-512 kernel beside it."""

    def __init__(self):
        super().__init__(InstructionSet(64, INSTRUCTION_SETS[host_instruction_set()].flags))

    def build(self, source):
        if platform.machine() == "x86_64":
            CpuTarget(INSTRUCTION_SETS["avx512"]).build(source)
        return super().build(source)


TARGETS = {"baseline": CpuTarget(INSTRUCTION_SETS["baseline"]), "16 lanes": WithAvx512Compiled()}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("check", "seed"), [(check, seed + i % 5) for i, (check, seed) in enumerate(SOME_CASES)])
def test_an_operator_agrees_with_numpy(target, check, seed):
    check(Client(Engine(TARGETS[target])), seed)


@pytest.mark.parametrize("target", [*TARGETS.values(), CpuTarget()], ids=[*TARGETS, "host"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_converts_and_rounds_as_in_torch(target, dtype):
    x = torch.arange(2**16, dtype=torch.int32).to(torch.int16).view(dtype).view(-1, 16)
    g = Client(Engine(target)).create_graph(([], []), num_nodes=len(x))
    g.ndata["x"] = x

    torch.testing.assert_close((g.ndata["x"] * 0.75 * 2).torch(), x * 0.75 * 2, rtol=0, atol=0, equal_nan=True)
