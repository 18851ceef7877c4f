"""The CPU's softmax of narrow scores on a large graph, which goes through the edges as they came."""

import numpy as np
import pytest
import torch

import fanin
from fanin import Client, ops
from fanin_kernels.launch import softmax_sweep
from fanin_kernels.targets.cpu import INSTRUCTION_SETS, CpuTarget
from fanin_service.engine import Engine

NODES, EDGES = 5000, 150_001


@pytest.fixture
def sweeps(monkeypatch):
    calls, real = [], softmax_sweep.softmax
    monkeypatch.setattr(softmax_sweep, "softmax", lambda *arguments: calls.append(real(*arguments)))
    return calls


def ends():
    """Empty rows, short ones, and a hub with most of the edges."""
    random = np.random.default_rng(0)
    dst = np.where(random.random(EDGES) < 0.7, 3, (4000 * random.random(EDGES) ** 3).astype(int))
    return np.sort(random.integers(NODES, size=EDGES)), dst


def in_float64(dst, scores):
    terms = scores.double().exp()
    return terms / terms.new_zeros(NODES, *scores.shape[1:]).index_add(0, torch.tensor(dst), terms)[dst]


@pytest.mark.parametrize(
    ("shape", "dtype", "instructions", "tolerance"),
    [
        ((), torch.float32, None, 2e-6),
        ((2, 1), torch.float32, "baseline", 2e-6),
        ((2,), torch.bfloat16, None, 2**-8),
    ],
)
def test_it_is_exact_beside_a_hub(sweeps, shape, dtype, instructions, tolerance):
    src, dst = ends()
    g = Client(Engine(CpuTarget(INSTRUCTION_SETS.get(instructions)))).create_graph((src, dst), num_nodes=NODES)
    scores = (3 * torch.randn(EDGES, *shape, generator=torch.Generator().manual_seed(0))).to(dtype)

    weights = ops.edge_softmax(g, scores)

    torch.testing.assert_close(weights.double(), in_float64(dst, scores), rtol=tolerance, atol=0)
    assert (weights.dtype, len(sweeps)) == (dtype, 1)


def test_any_number_of_threads_gives_the_same_bits(sweeps):
    g = fanin.connect(device="cpu").create_graph(ends(), num_nodes=NODES)
    scores, results, before = (
        torch.randn(EDGES, generator=torch.Generator().manual_seed(1)),
        [],
        torch.get_num_threads(),
    )
    try:
        for threads in (1, 2, 7):
            torch.set_num_threads(threads)
            results.append(ops.edge_softmax(g, scores).numpy().tobytes())
    finally:
        torch.set_num_threads(before)

    assert (len(set(results)), len(sweeps)) == (1, 3)


def test_it_keeps_the_rules_for_infinities(sweeps):
    groups = [[1, 2, 3], [np.nan, 1, 2], [1, np.inf, 2], [-np.inf] * 3, [-np.inf, 5, 5], [3e38, -3e38, 0], [-3e38] * 3]
    scores, target = np.float32(groups).T.ravel(), CpuTarget()
    target.sweeps_from_edges = target.sweeps_from_degree = 1
    clients = Client(Engine(target)), fanin.connect(device="cpu")

    swept, walked = (ops.edge_softmax(c.create_graph((np.zeros(21, int), np.arange(21) % 7)), scores) for c in clients)

    np.testing.assert_allclose(swept, walked, rtol=1e-6)
    np.testing.assert_allclose(swept[[0, 8, 9, 3, 11]], [0.09003057, np.nan, np.nan, 0, 0.5], rtol=1e-6)
    assert len(sweeps) == 1


def test_a_dense_graphs_softmax_is_swept_too(sweeps):
    target = CpuTarget()
    target.leans_firmly_from_edges = 0

    ops.edge_softmax(Client(Engine(target)).create_graph(ends(), num_nodes=NODES), np.ones(EDGES, np.float32))

    assert len(sweeps) == 1


def test_groups_that_lie_together_are_walked(sweeps):
    src, dst = ends()
    g = fanin.connect(device="cpu").create_graph((src, dst), num_nodes=NODES)

    weights = ops.edge_softmax(g, np.ones(EDGES, np.float32), norm_by="src")

    np.testing.assert_allclose(weights, 1 / np.bincount(src)[src], rtol=1e-6)
    assert not sweeps


@pytest.mark.parametrize("columns", [1, 2])
def test_groups_too_many_for_the_cache_are_walked(sweeps, columns):
    src, dst = ends()
    client, most = Client(Engine(target := CpuTarget())), softmax_sweep.MOST_ROWS[columns]
    target.sweeps_from_degree = 0
    scores = torch.randn(EDGES, columns, generator=torch.Generator().manual_seed(2))

    for num_nodes in (most, most + 1):
        weights = ops.edge_softmax(client.create_graph((src, dst), num_nodes=num_nodes), scores)

        torch.testing.assert_close(weights.double(), in_float64(dst, scores), rtol=2e-6, atol=0)
        assert len(sweeps) == 1


@pytest.mark.parametrize("instructions", [None, "baseline"])
def test_a_sparse_graphs_groups_are_walked_and_are_as_exact(sweeps, instructions):
    src, dst = ends()
    g = Client(Engine(CpuTarget(INSTRUCTION_SETS.get(instructions)))).create_graph((src, dst), num_nodes=4 * NODES)
    scores = 3 * torch.randn(EDGES, generator=torch.Generator().manual_seed(3))

    torch.testing.assert_close(ops.edge_softmax(g, scores).double(), in_float64(dst, scores), rtol=2e-6, atol=0)
    assert not sweeps
