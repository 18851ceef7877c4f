"""Vertex cuts: every edge gets a part, the loads are even, and few parts hold any one node."""

import zlib

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from fanin.io.graphs import read_graph
from fanin_kernels.structure.partition import MAX_PARTS, METHODS, cut_edges

every_method = pytest.mark.parametrize("method", METHODS)


def cut(edges, parts, method, seed=0, weights=None, num_nodes=None):
    src, dst = (torch.tensor(np.asarray(ids), dtype=torch.int32) for ids in edges)
    num_nodes = int(np.max(edges, initial=-1)) + 1 if num_nodes is None else num_nodes
    weights = None if weights is None else torch.tensor(weights, dtype=torch.float64)
    part_of = cut_edges(src, dst, num_nodes, parts, method, seed, weights)
    assert part_of.dtype == torch.int32 and part_of.shape == src.shape
    assert ((part_of >= 0) & (part_of < parts)).all()
    return part_of.numpy()


def node_shares(edges, part_of):
    """Of the nodes that have an edge, in each part. Their sum is the replication factor."""
    copies = np.unique(np.asarray(edges, np.int64) * MAX_PARTS + part_of)
    return np.bincount(copies % MAX_PARTS) / len(np.unique(edges))


def replication(edges, part_of):
    return node_shares(edges, part_of).sum()


def assert_balanced(part_of, parts, weights=None):
    loads = np.bincount(part_of, weights, parts)
    assert loads.max() <= max(1.05 * loads.mean(), np.ceil(loads.mean()) if weights is None else 0)


def power_law(nodes=2_000, edges=20_000):
    return (np.random.default_rng(0).random((2, edges)) ** 3 * nodes).astype(int)


def star(leaves):
    return np.zeros(leaves, int), np.arange(1, leaves + 1)


def shuffled_grid(side):
    ids = np.random.default_rng(0).permutation(side**2).reshape(side, side)
    return np.append(ids[:, 1:], ids[1:]), np.append(ids[:, :-1], ids[:-1])


AWKWARD = {
    "no edges": ([], []),
    "one edge": ([0], [1]),
    "triangle": ([0, 1, 2], [1, 2, 0]),
    "parallel edges": ([0, 1] * 1500, [1, 0] * 1500),
    "loops on one node": ([3] * 3000, [3] * 3000),
    "a loop on each node": (np.arange(3000), np.arange(3000)),
    "many components": (np.arange(0, 6000, 2), np.arange(1, 6000, 2)),
    "path": (np.arange(3000), np.arange(1, 3001)),
    "star": star(3000),
    "clique": np.triu_indices(300),
    "power law": power_law(),
}


@every_method
@pytest.mark.parametrize("parts", [1, 2, 7, 64, 65, MAX_PARTS])
@pytest.mark.parametrize("shape", AWKWARD)
def test_every_shape_is_cut_evenly(shape, parts, method):
    assert_balanced(cut(AWKWARD[shape], parts, method), parts)


@every_method
@pytest.mark.parametrize("num_nodes", [50_000, 2**31 - 1])
def test_isolated_nodes_change_nothing(method, num_nodes):
    edges = power_law()
    spread = edges * (num_nodes // 2_000)

    assert_array_equal(cut(spread, 8, method, num_nodes=num_nodes), cut(edges, 8, method))


@every_method
@pytest.mark.parametrize("parts", [8, MAX_PARTS])
def test_a_huge_hub_is_shared_evenly(method, parts):
    assert_balanced(cut(star(2_000_000), parts, method), parts)


@every_method
@pytest.mark.parametrize("parts", [8, 100])
def test_leaves_of_two_hubs_are_seldom_copied(method, parts):
    edges = np.repeat([0, 1], 20_000), np.tile(np.arange(2, 20_002), 2)

    assert replication(edges, cut(edges, parts, method)) < (1.02 if method == "ne" else 1.6)


def test_expansion_keeps_equal_components_whole():
    edges = np.concatenate([np.array(np.triu_indices(10, 1)) + 10 * clique for clique in range(8)], axis=1)

    assert replication(edges, cut(edges, 4, "ne")) == 1


def test_expansion_cuts_a_grid_along_short_borders():
    edges = shuffled_grid(100)

    assert replication(edges, cut(edges, 8, "ne")) < 1.06


@every_method
@pytest.mark.parametrize("parts", [8, 200])
def test_fewer_nodes_are_copied_than_at_random(method, parts):
    edges, at_random = power_law(), np.random.default_rng(1).integers(parts, size=20_000)

    assert replication(edges, cut(edges, parts, method)) < 0.6 * replication(edges, at_random)


WEIGHTS = {
    "uniform": lambda random, edges: random.random(edges.shape[1]),
    "heavy at hubs": lambda random, edges: 1 / (1 + edges.min(axis=0)),
    "mostly zero": lambda random, edges: 1.0 * (random.random(edges.shape[1]) < 0.1),
    "a few that are half a part each": lambda random, edges: np.where(np.arange(edges.shape[1]) < 10, 3000.0, 1.0),
}


@every_method
@pytest.mark.parametrize("parts", [3, 8])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_the_load_is_the_sum_of_weights(kind, parts, method):
    edges = power_law()
    weights = WEIGHTS[kind](np.random.default_rng(1), edges)

    assert_balanced(cut(edges, parts, method, weights=weights), parts, weights)


@every_method
@pytest.mark.parametrize("scale", [2.0**-1070, 2.0**1020])
def test_the_scale_of_weights_changes_nothing(method, scale):
    edges, weights = power_law(), np.random.default_rng(1).integers(8, size=20_000)

    assert_array_equal(cut(edges, 8, method, weights=weights * scale), cut(edges, 8, method, weights=weights))


@every_method
@pytest.mark.parametrize("weight", [0.0, 2.5])
def test_equal_weights_count_edges(method, weight):
    edges = power_law()

    assert_array_equal(cut(edges, 8, method, weights=np.full(20_000, weight)), cut(edges, 8, method))
    assert len(cut(([], []), 8, method, weights=[])) == 0


@every_method
def test_an_edge_that_outweighs_the_rest_is_left_alone(method):
    part_of = cut(star(100), 4, method, weights=[1000.0] + [1.0] * 99)

    assert part_of[0] not in part_of[1:]


@every_method
def test_the_seed_alone_decides_the_cut(method):
    edges, threads = power_law(), torch.get_num_threads()
    first = cut(edges, 8, method, seed=2**63 - 1)
    torch.set_num_threads(1 if threads > 1 else 2)
    try:
        assert_array_equal(cut(edges, 8, method, seed=2**63 - 1), first)
    finally:
        torch.set_num_threads(threads)
    assert (cut(edges, 8, method, seed=2**32 - 1) != first).any()


@pytest.mark.parametrize(
    ("method", "parts", "checksum"),
    [("ne", 8, 756810421), ("ne", 100, 4250746389), ("libra", 8, 3994947473), ("libra", 100, 41684519)],
)
def test_a_cut_is_the_same_on_every_platform(method, parts, checksum):
    ids = np.arange(5000)
    part_of = cut((ids**2 % 499, ids**3 % 1009), parts, method, seed=7, weights=ids % 7)

    assert zlib.crc32(part_of.astype("<i4").tobytes()) == checksum


@pytest.mark.parametrize(
    ("parts", "method", "named"), [(0, "ne", "parts"), (MAX_PARTS + 1, "ne", "parts"), (2, "metis", "method")]
)
def test_a_bad_argument_is_named(parts, method, named):
    with pytest.raises(ValueError, match=f"'{named}'"):
        cut(star(3), parts, method)


@pytest.fixture(scope="module")
def slashdot(shared):
    return read_graph(shared / "data/slashdot/soc-Slashdot0902.txt.gz").untyped()[:2]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("method", "most"), [("ne", 1.48), ("libra", 1.90)])
def test_slashdot_in_eight_parts_has_few_copies(slashdot, method, most, seed):
    part_of = cut(slashdot, 8, method, seed)

    assert replication(slashdot, part_of) <= most
    assert_balanced(part_of, 8)


@every_method
def test_no_quarter_of_slashdot_holds_too_many_nodes(slashdot, method):
    part_of = cut(slashdot, 4, method)

    assert node_shares(slashdot, part_of).max() <= 0.42
    assert_balanced(part_of, 4)
