"""The ways that the CPU walks a large graph. Small graphs are made to take them here, and no bit may change."""

import numpy as np
import pytest
import torch

import fanin
from fanin import Client, ops
from fanin import functional as F
from fanin_kernels.targets.cpu import INSTRUCTION_SETS, CpuTarget
from fanin_service.engine import Engine
from tests.support import samples


def as_if_large(instruction_set=None):
    target = CpuTarget(instruction_set)
    target.by_length_from_edges = target.copies_from_edges = target.leans_firmly_from_edges = 0
    target.reorders_after_walks = 0
    return Client(Engine(target))


@pytest.fixture(scope="module")
def clients():
    return as_if_large(), fanin.connect(device="cpu")


def graphs(clients, sorted_by):
    """Empty rows, short ones, and one with more pieces than one merge takes."""
    random = np.random.default_rng(0)
    src, dst = random.integers(290, size=12_000), (280 * random.random(12_000) ** 5).astype(int)
    dst[:8500] = 3
    order = {"src": np.argsort(src), "dst": np.argsort(dst), None: random.permutation(12_000)}[sorted_by]
    return [client.create_graph((src[order], dst[order]), num_nodes=300) for client in clients]


@fanin.vertex_program
def attention(v, bias):
    return F.tanh(v.sum(v.softmax(v.innbs.x * v.x + v.inedges.w + bias) * v.innbs.x))


def everything(g, dtype):
    random = np.random.default_rng(1)
    x, w = (samples.tensor(random, [count], "float64").mul(4).round().to(dtype) for count in (300, 12_000))
    w[5], w[11_000] = torch.nan, -torch.inf
    x, w = x.requires_grad_(), w.requires_grad_()
    outs = [ops.u_mul_e_mean(g, x, w), ops.edge_softmax(g, w), ops.u_add_v(g, x, x), attention(g, x=x, w=w, bias=x[0])]
    best, *winners = ops.gspmm(g, "add", "max", x, w, empty=-3, return_arg=True)
    return *outs, best, *winners, *torch.autograd.grad(sum(out.sum() for out in (best, outs[0])), [x, w])


@pytest.mark.parametrize(
    ("sorted_by", "dtype"),
    [("src", torch.float32), ("dst", torch.float32), (None, torch.float64), (None, torch.bfloat16)],
)
def test_rows_by_length_give_the_same_bits(clients, sorted_by, dtype):
    large, small = graphs(clients, sorted_by)

    torch.testing.assert_close(everything(large, dtype), everything(small, dtype), rtol=0, atol=0, equal_nan=True)

    assert "rows by length" in ops.copy_e_sum(large, fanin.value(np.ones(12_000))).explain()


def test_rows_by_length_without_avx():
    baseline = INSTRUCTION_SETS["baseline"]
    large, small = graphs([as_if_large(baseline), Client(Engine(CpuTarget(baseline)))], None)
    w = torch.randn(12_000, generator=torch.Generator().manual_seed(0))

    assert torch.equal(ops.edge_softmax(large, w), ops.edge_softmax(small, w))


def test_a_dense_graphs_softmax_is_written_in_the_edges_order(clients):
    plans = [ops.edge_softmax(g, fanin.value(np.ones(12_000))).explain() for g in graphs(clients, "src")]

    assert ["source-parallel" in plan for plan in plans] == [True, False]


@pytest.mark.parametrize("width", [1, 16])
def test_a_callers_weights_are_read_afresh_at_each_call_and_never_copied(clients, width):
    large, small = graphs(clients, None)
    random = np.random.default_rng(2)
    x, w = random.random((300, width), np.float32), random.random((12_000, 1), np.float32)
    ops.copy_u_sum(large, x)  # which makes any further schedule
    before = large.info()["bytes"]

    for call in range(8):
        w[1] += call == 5
        np.testing.assert_array_equal(ops.u_mul_e_sum(large, x, w), ops.u_mul_e_sum(small, x, w))

    assert large.info()["bytes"] == before


@pytest.mark.parametrize("width", [1, 3, 41, 200])
def test_a_plain_softmax_keeps_the_rules_of_a_fused_one(clients, width):
    groups = [[1, 2, 3], [np.nan, 1, 2], [1, np.inf, 2], [-np.inf] * 3, [-np.inf, 5, 5], [3e38, -3e38, 0], [-3e38] * 3]
    g = clients[1].create_graph((np.zeros(21, int), np.arange(21) % 7))
    scores = np.float32(groups).T.reshape(21, 1).repeat(width, 1)
    g.edata.update(whole=scores, half=scores / 2)
    plain, fused = ops.edge_softmax(g, g.edata["whole"]), ops.edge_softmax(g, g.edata["half"] * 2)

    assert ["kIsPlainSoftmax = true" in each.explain("source") for each in (plain, fused)] == [True, False]
    np.testing.assert_allclose(plain.numpy(), fused.numpy(), rtol=1e-6)
    np.testing.assert_allclose(plain.numpy()[[0, 3, 4, 11], -1], [0.09003057, 0, 0, 0.5], rtol=1e-6)


def test_a_graph_that_is_walked_only_a_few_times_gets_no_further_orders():
    target = CpuTarget()
    target.by_length_from_edges, target.cluster_from_bytes = 0, 2**16
    client, random = Client(Engine(target)), np.random.default_rng(0)
    client.create_graph(tuple(random.integers(300, size=(2, 1000))), num_nodes=300, name="sparse")
    sizes = [client.graph("sparse").info()["bytes"]]

    for width in [1] * 9 + [128] * 9:
        ops.copy_u_sum(client.graph("sparse"), np.ones((300, width)))
        sizes.append(client.graph("sparse").info()["bytes"])

    assert np.flatnonzero(np.diff(sizes)).tolist() == [7, 16]
