"""The emulated tests can fail: each bug planted in a copy of the CUDA sources must be caught."""

import shutil

import pytest
import torch

from fanin_kernels.cache import CSRC
from tests import emulator, properties

WRONG = AssertionError, "Not equal|not equal"
SUM_OF_100, WINNER_OF_ONE = (properties.gspmm, 53), (properties.winners, 0)
DOT_OF_41, SOFTMAX_OF_12 = (properties.dot, 6), (properties.edge_softmax, 5)

BUGS = {
    "wrong index": ("cuda/stage.cuh", "from_lane(mine.id, done + i)", "from_lane(mine.id, i)", SUM_OF_100, WRONG),
    "dropped tail of edges": (
        "cuda/stage.cuh",
        "base + done < count;",
        "base + done + kUnroll <= count;",
        SUM_OF_100,
        WRONG,
    ),
    "dropped tail of columns": ("cuda/tile.cuh", "kWidth < columns", "kWidth + kWidth < columns", DOT_OF_41, WRONG),
    "dropped partial": (
        "common/phases.h",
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
    "race": ("cuda/tile.cuh", "if (column == 0) ", "", DOT_OF_41, (RuntimeError, "data race")),
    "wrong lane keeps a result": ("cuda/tile.cuh", "edge == own_edge", "edge != own_edge", (properties.dot, 21), WRONG),
    "whole-warp mask": (
        "cuda/stage.cuh",
        "__shfl_sync(group_mask(kLanes)",
        "__shfl_sync(~0u",
        SOFTMAX_OF_12,
        (RuntimeError, "deadlock"),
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
