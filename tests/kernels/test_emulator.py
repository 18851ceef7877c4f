"""The emulated tests can fail: each bug planted in a copy of the CUDA sources must be caught."""

import shutil

import pytest
import torch

from fanin_kernels.toolchain.cache import CSRC
from tests.support import emulator, properties

WRONG = AssertionError, "Not equal|not equal"
UNREACHED = RuntimeError, r"some lane never reaches \S+\.cuh:\d+"
SUM_OF_100, WINNER_OF_ONE = (properties.gspmm, 53), (properties.winners, 0)
DOT_OF_41, SOFTMAX_OF_12 = (properties.dot, 6), (properties.edge_softmax, 5)

BUGS = {
    "wrong index": ("cuda/stage.cuh", "from_lane(mine.id, done + i)", "from_lane(mine.id, i)", SUM_OF_100, WRONG),
    "dropped tail of edges": (
        "cuda/stage.cuh",
        "goes_on(done < batch)",
        "goes_on(done + kUnroll <= batch)",
        SUM_OF_100,
        WRONG,
    ),
    "dropped tail of columns": ("cuda/tile.cuh", "kWidth < columns", "kWidth + kWidth < columns", DOT_OF_41, WRONG),
    "dropped partial": (
        "common/stage.h",
        "i <= count;",
        "i < count;",
        SUM_OF_100,
        WRONG,
    ),
    "tie to the later edge": ("common/reducers.h", "other.edge < edge", "other.edge > edge", WINNER_OF_ONE, WRONG),
    "overrun": (
        "cuda/stage.cuh",
        "return i < count ?",
        "return i <= count ?",
        SOFTMAX_OF_12,
        (RuntimeError, "out of bounds"),
    ),
    "race": ("cuda/tile.cuh", " && column == 0", "", DOT_OF_41, (RuntimeError, "data race")),
    "wrong lane keeps a result": ("cuda/tile.cuh", "edge == own_edge", "edge != own_edge", (properties.dot, 21), WRONG),
    "lanes leave a loop that shuffles": (
        "cuda/stage.cuh",
        "while (goes_on(base < count))",
        "while (base < count)",
        SOFTMAX_OF_12,
        UNREACHED,
    ),
    "lanes exit before a shuffle": (
        "cuda/sparse.cuh",
        "  Real total = live ?",
        "  if (!live) return;\n  Real total = live ?",
        (properties.sparse_algebra, 0),
        UNREACHED,
    ),
    "lanes wait at different shuffles": (
        "cuda/tile.cuh",
        "sum += __shfl_xor_sync(kWholeWarp, sum, step);",
        "if (threadIdx.x & 16) sum += __shfl_xor_sync(kWholeWarp, sum, step);\n"
        "else sum += __shfl_xor_sync(kWholeWarp, sum, step);",
        DOT_OF_41,
        UNREACHED,
    ),
    "misaligned load": (
        "cuda/tile.cuh",
        "operand.first += column;",
        "operand.first += column + 1;",
        SUM_OF_100,
        (RuntimeError, "misaligned"),
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, tmp_path):
    file, right, wrong, (check, seed), (error, message) = BUGS[bug]
    check(emulator.connect(), seed)
    sources = shutil.copytree(CSRC, tmp_path / "csrc")
    text = (sources / file).read_text()
    assert text.count(right) == 1
    (sources / file).write_text(text.replace(right, wrong))

    with pytest.raises(error, match=message):
        check(emulator.connect(sources), seed)


def test_host_code_cannot_touch_device_memory():
    on_device = emulator.EmulatedGpu().put(torch.ones(2))

    with pytest.raises(AssertionError, match="mixes host and device"):
        on_device + torch.ones(2)
    with pytest.raises(AssertionError, match="reads device memory"):
        on_device.numpy()
