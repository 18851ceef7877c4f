"""Random walks, which are drawn otherwise than DGL's but must be distributed alike, and the seed that they follow."""

import numpy as np
import pytest
import torch

import fanin
import fanin.dataloading
from fanin.sampling import random_walk
from tests.support.dgl_graphs import names_for, random_names_for

WALKS = 20_000


@pytest.fixture(autouse=True)
def seeded():
    fanin.seed(0)
    yield
    fanin.seed(None)


def shares(*walks):
    """How often each whole walk is in each of the arrays."""
    _, kinds = torch.cat(walks).unique(dim=0, return_inverse=True)
    return [each.bincount(minlength=int(kinds.max()) + 1) / len(each) for each in kinds.chunk(len(walks))]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("g", {"length": 3}),
        ("g", {"length": 3, "prob": "p", "restart_prob": 0.3}),
        ("g", {"length": 3, "restart_prob": torch.tensor([0.0, 0.6, 1.0])}),
        ("bare", {"length": 2}),
        ("h", {"metapath": ["buys", "sold", "follows"], "prob": "p"}),
    ],
)
def test_walks_are_distributed_as_dgls_are(dgl, seed, name, how):
    def walked(lib):
        names = random_names_for(lib, seed)
        g, starts = names[name], names["t"]([0, 1, 2, 3, 6]).repeat(WALKS // 5)
        fields = g.edges[g.etypes[-1]].data  # of one relation only
        fields["p"] = (fields["w"] % 4 + 0.5).float()
        lib.seed(seed)
        return lib.sampling.random_walk(g, starts, return_eids=True, **how)

    ours, theirs = walked(fanin), walked(dgl)

    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs] and ours[2].equal(theirs[2])
    a, b = shares(torch.cat(ours[:2], 1), torch.cat(theirs[:2], 1))
    assert ((a - b).abs() <= 5 * ((a + b) / WALKS).sqrt()).all()


@pytest.mark.parametrize("prob", [None, "w"])
def test_crowds_of_every_size_are_drawn_independently(prob):
    """Each of 3,000 nodes has 1 to 20 walks, and two edges. A third, of weight 0, is there only if weights count."""
    nodes, ways = torch.arange(3000), 3 if prob else 2
    g = fanin.graph((nodes.repeat(ways), 3000 + torch.arange(ways).repeat_interleave(3000)))
    g.edata["w"] = (g.edges()[1] < 3002).float()
    starts = nodes.repeat_interleave(nodes % 20 + 1)

    traces, eids, _ = random_walk(g, starts, length=1, prob=prob, return_eids=True)

    assert torch.stack(g.find_edges(eids[:, 0]), 1).equal(traces) and traces.max() == 3001
    went, is_first = (traces[:, 1] - 3000).float(), starts != starts.roll(1)
    assert abs(went[is_first].mean() - 0.5) < 0.04 and abs((went == went.roll(1)).float().mean() - 0.5) < 0.02


def test_a_stored_graph_is_walked_from_keys(engine):
    g = engine.create_graph((["a", "a", "b", "c"], ["b", "c", "c", "a"]))
    g.edata["w"] = np.float32([1, 0, 1, 0])

    traces, eids, types = random_walk(g, ["a", "c"], length=3, prob="w", return_eids=True)

    assert (traces.tolist(), eids.tolist()) == ([[0, 1, 2, -1], [2, -1, -1, -1]], [[0, 2, -1], [-1, -1, -1]])
    assert types.tolist() == [0] * 4
    assert [random_walk(g, x, length=n)[0].shape for x, n in (([], 2), ("a", 0))] == [(0, 3), (1, 1)]


def drawn():
    g = fanin.rand_graph(30, 300)
    loader = fanin.dataloading.DataLoader(g, g.nodes(), fanin.dataloading.NeighborSampler([2]), batch_size=9)
    parts = g.edges()[0], random_walk(g, g.nodes(), length=3)[0], g.sample_neighbors([0, 1], 2).edges()[0]
    return [x.tolist() for x in (*parts, next(iter(loader))[0])]


def test_a_seed_repeats_the_draws_whatever_torchs_is():
    def under(ours, torchs):
        torch.manual_seed(torchs)
        fanin.seed(ours)
        assert torch.initial_seed() == torchs
        return drawn()

    assert under(1, 0) == under(1, 5) and under(None, 3) == under(None, 3)
    for pair in ((under(1, 0), under(2, 0)), (under(None, 3), under(None, 4))):
        assert all(a != b for a, b in zip(*pair, strict=True))


def test_forked_workers_do_not_repeat_one_another():
    g = fanin.rand_graph(30, 300)
    g.create_formats_()

    def walk(_):
        return random_walk(g, g.nodes(), length=2)[0].tolist()

    first, second = torch.utils.data.DataLoader([0, 0], num_workers=2, timeout=60, collate_fn=walk)

    assert first != second


@pytest.mark.parametrize(
    ("name", "how", "message"),
    [
        ("g", {}, "pass 'metapath'"),
        ("h", {"length": 2}, "pass 'metapath'"),
        ("h", {"metapath": ["buys", "buys"]}, "does not join up"),
        ("g", {"length": 2, "prob": "v"}, "no relation has such a field"),
        ("g", {"length": 2, "restart_prob": 2.0}, "from 0 to 1"),
        ("g", {"length": 2, "restart_prob": [0.5]}, "one for each of 2 steps"),
    ],
)
def test_a_bad_walk_is_refused(name, how, message):
    with pytest.raises(fanin.DGLError, match=message):
        random_walk(names_for(fanin)[name], [0], **how)
