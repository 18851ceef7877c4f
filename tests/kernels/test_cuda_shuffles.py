"""Every shuffle is the whole warp's, and the lanes that stay only for it change nothing."""

import dataclasses
import re

import numpy as np
import pytest
import torch

import fanin
from benchmarks import sweep
from fanin import Client, ops
from fanin_kernels.launch import sparse
from fanin_kernels.launch.stage import StageKernel
from fanin_kernels.targets.launch_table import LaunchTable
from fanin_kernels.toolchain import nvrtc
from fanin_service.engine import Engine
from tests.support import emulator, plain, properties, samples

EDGES = samples.edges(np.random.default_rng(0))


class KeepsPtx(emulator.EmulatedGpu):
    def __init__(self):
        super().__init__()
        self.ptx = []

    def image(self, source):
        self.ptx.append(nvrtc.compile_cuda(source, "sm_90").ptx)
        return super().image(source)


def ptx_of(name):
    gpu = KeepsPtx()
    if name == "sparse":
        gpu.image(sparse.source(gpu, False, True))
    else:
        call = sweep.STAGES[name](3, 3, lambda *shape: torch.ones(shape))
        call(Client(Engine(gpu)).create_graph((np.arange(3), np.arange(3))))
    assert gpu.ptx
    return gpu.ptx


def masks(ptx):
    """Whatever can be the last operand of a shuffle or a vote: a constant, or the instruction that works it out."""
    found = set()
    for operand in re.findall(r"\b(?:shfl|vote)\.sync\S*\s[^;]*, (\S+);", ptx):
        writes = re.findall(rf"(\S+)\s+{re.escape(operand)}[,|] ?([^;]*);", ptx) if operand[0] == "%" else []
        found |= {value if name.startswith("mov.") else name for name, value in writes if name[-1] != ","} or {operand}
    return found


@pytest.mark.parametrize("name", ["sum1", "sum16", "sum128", "dot16", "dot128", "soft8", "gat64", "gat128+", "sparse"])
def test_every_shuffle_has_the_constant_full_mask(name):
    for ptx in ptx_of(name):
        assert "shfl.sync" in ptx
        assert masks(ptx) == {"-1"}


@pytest.mark.parametrize("name", ["sum1", "dot1", "soft8", "gat64"])
def test_a_loop_that_does_not_shuffle_does_not_vote(name):
    assert not any("vote." in ptx for ptx in ptx_of(name))


@fanin.vertex_program
def sums_in_every_step(v):
    """Sums over columns before the edges, in both walks, and between them."""
    weights = v.softmax((v.innbs.a * v.b).sum(-1, keepdims=True) / (v.b * v.b).sum(-1, keepdims=True))
    total = v.sum(weights * v.innbs.a)
    return total / ((total * total).sum(-1, keepdims=True) + 1), weights


def column_sums(client, width):
    random = np.random.default_rng(width)
    # Three heads, so that items straddle warps.
    a, b = (samples.tensor(random, (rows, 3, width), "float64") for rows in (EDGES.num_src, EDGES.num_dst))

    found = sums_in_every_step(EDGES.upload(client), a=a, b=b)

    a, b = a[EDGES.src], b[EDGES.dst]
    weights = plain.softmax((a * b).sum(-1, True) / (b * b).sum(-1, True), EDGES.dst)
    total = plain.reduce(weights * a, EDGES.dst, EDGES.num_dst, "sum")
    torch.testing.assert_close(tuple(found), (total / ((total * total).sum(-1, True) + 1), weights))


@pytest.mark.parametrize("width", [4, 8, 41, 602])
def test_lanes_that_idle_through_a_sum_change_nothing(device, width):
    column_sums(device, width)


@pytest.mark.parametrize(
    "table", [LaunchTable(whole_batches=False), LaunchTable(shares_from=64), LaunchTable(max_unroll=1)], ids=range(3)
)
def test_the_warp_stays_together_in_the_loops_that_a_sweep_can_choose(table):
    client = emulator.connect(table=table)

    column_sums(client, 8)
    properties.edge_softmax(client, 5)


def padded(target, rows):
    """With padding before, among and after both kinds of item. Its other fields point nowhere, or outside.

    The longest row is over-stated too, so that merges go on after every row is finished.
    """
    padding = torch.tensor([[-1, -1, -1, -1], [-9, 2**28, 2**28 + 40, 2**26]], dtype=torch.int32).repeat(20, 1)
    items, cuts = rows.items.cpu().view(-1, 4), rows.cuts.cpu().view(-1, 4)
    pieces, whole = items[: rows.num_slots], items[rows.num_slots :]
    cuts[:, 1] += 3
    slots = torch.cat([padding[:3], pieces, padding])
    items = torch.cat([slots, whole[:2], padding[1:2], whole[2:], padding])
    items, cuts = target.put(items.view(-1)), target.put(cuts.view(-1))
    return dataclasses.replace(rows, items=items, cuts=cuts, num_slots=len(slots), max_slots=40 * rows.max_slots + 2)


@pytest.mark.parametrize(
    ("check", "case"),
    [
        *((properties.gspmm, seed) for seed in (0, 7, 13, 53)),
        *((properties.edge_softmax, seed) for seed in (0, 5, 12)),
        (properties.dot, 21),
        (properties.gsddmm, 1),
        (properties.winners, 4),
        *((column_sums, width) for width in (4, 41, 602)),
    ],
)
def test_items_that_pad_a_schedule_do_nothing_in_any_phase(check, case, monkeypatch):
    gpu, over_edges, longest = emulator.shared_gpu(), StageKernel.over_edges, []

    def over_padded_edges(kernel, rows, *args, **kwargs):
        longest.append(rows.max_slots)
        over_edges(kernel, padded(gpu, rows), *args, **kwargs)

    monkeypatch.setattr(StageKernel, "over_edges", over_padded_edges)

    check(Client(Engine(gpu)), case)

    assert max(longest) > gpu.merge_fan_in  # so a merge takes two launches


@pytest.mark.parametrize("width", [1, 16])
def test_a_schedule_that_cuts_no_row_can_have_slots_of_padding(width, monkeypatch):
    gpu, over_edges, slots = emulator.shared_gpu(), StageKernel.over_edges, []
    dst, scores = np.array([0, 2, 2, 2, 3]), samples.tensor(np.random.default_rng(0), (5, width), "float64")

    def over_padded_edges(kernel, rows, *args, **kwargs):
        slots.append(rows.num_slots)
        over_edges(kernel, padded(gpu, rows), *args, **kwargs)

    monkeypatch.setattr(StageKernel, "over_edges", over_padded_edges)

    found = ops.edge_softmax(Client(Engine(gpu)).create_graph((np.arange(5), dst)), scores)

    assert slots == [0]
    torch.testing.assert_close(found, plain.softmax(scores, dst))
