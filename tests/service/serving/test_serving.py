"""Deployed programs, and sampled blocks."""

from collections import Counter

import numpy as np
import pytest
import scipy.stats
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fanin
from fanin import fn, nn, ops

NODES = 600


class Sage(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.SAGEConv(4, 8, "mean"), nn.SAGEConv(8, 8, "pool")
        parts = (
            torch.nn.BatchNorm1d(8),
            torch.nn.SELU(),
            torch.nn.Dropout(),
            torch.nn.Linear(8, 3),
            torch.nn.LogSoftmax(1),
        )
        self.head = torch.nn.Sequential(*parts)

    def forward(self, graphs, x):
        first, second = graphs if isinstance(graphs, list) else (graphs, graphs)
        return self.head(self.second(second, torch.relu(self.first(first, x))))


@pytest.fixture
def g(client):
    random = np.random.default_rng(0)
    g = client.create_graph((NODES * random.random((2, 2000)) ** 2).astype(int), num_nodes=NODES)
    g.ndata["x"], g.edata["w"] = random.standard_normal((NODES, 4), np.float32), np.arange(2000.0)
    return g


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = Sage()
    model.head(torch.randn(9, 8) + 1)  # moves the running statistics
    return model.eval()


def in_torch(model, g):
    return model(g, g.ndata["x"].torch()).detach().numpy()


def test_a_deployed_model_answers_on_the_graph_as_it_is_now(g, model):
    g.deploy("risk", model(g, g.ndata["x"]))
    assert_allclose(g.run("risk", [599, 3]), in_torch(model, g)[[599, 3]], atol=1e-5)

    g.ndata["x"] = -g.ndata["x"]
    g.add_nodes(1, {"x": np.ones((1, 4))})
    g.add_edges([600, 0], [599, 600])
    some, expected = g.run("risk", [599, 600]), in_torch(model, g)
    torch.nn.init.zeros_(model.first.fc_neigh.weight)

    assert_allclose(some, expected[[599, 600]], atol=1e-5)
    assert_allclose(g.run("risk"), expected, atol=1e-5)
    assert_allclose(g.run("risk", range(601), fanout=-1), expected, atol=1e-5)


def test_programs_are_listed_replaced_and_deleted(g):
    g.deploy("b", g.ndata["x"] * 2)
    g.deploy("a?", g.ndata["x"])
    g.deploy("b", g.in_degrees(lazy=True))
    g.undeploy("a?")

    assert (g.programs(), g.run("b", 0).tolist()) == (["b"], [g.in_degrees(0)])
    for call in (g.run, g.undeploy):
        with pytest.raises(fanin.NotFound, match=r"no program 'a\?'; there are \['b'\]"):
            call("a?")


def test_what_cannot_be_served_is_refused_by_name(g, model):
    x = g.ndata["x"]
    g.deploy("sum", ops.copy_u_sum(g, x))

    for call, message in (
        (lambda: g.deploy("sum", x.numpy()), "call the model on a stored field"),
        (lambda: g.deploy("sum", g.edata["w"]), "a row for each node"),
        (lambda: g.deploy("sum", ops.copy_u_sum(g.reverse(), x)), "build it on this graph alone"),
        (lambda: g.deploy("sum", torch.nn.Dropout()(x)), r"model.eval\(\)"),
        (lambda: g.deploy("a/b", x), "cannot be a path"),
        (lambda: g.run("sum", [NODES]), r"'nodes'\[0\] is 600"),
        (lambda: g.run("sum", [0], fanout=[2, 2]), "2 entries, but the program has 1 layers"),
        (lambda: g.run("sum", [0], fanout=-2), "'fanout' is -2"),
    ):
        with pytest.raises(fanin.InvalidArgument, match=message):
            call()
    g.ndata["x"] = np.ones(NODES)
    with pytest.raises(fanin.Conflict, match=r"'x' is float64\[600\], but the program takes float32"):
        g.run("sum", [0])


def test_a_sampled_run_is_the_model_on_the_same_blocks(g, model):
    g.deploy("risk", model(g, g.ndata["x"]))
    flow = g.node_flow([1, 0, 9], [3, 2], seed=5)
    flow.copy_from_parent(["x"], [], device="cpu")

    sampled = g.run("risk", [1, 0, 9], [3, 2], seed=5)

    assert_allclose(sampled, model(flow.blocks, flow.layers[0].data["x"]).detach(), atol=1e-5)
    assert_allclose(g.run("risk", [9], [3, 2], seed=5), sampled[2:], atol=1e-5)
    assert not np.allclose(g.run("risk", [1, 0, 9], [3, 2], seed=6), sampled, atol=1e-3)


def test_blocks_hold_the_parents_edges_input_layer_first(g):
    (src, dst), degrees = g.edges(), g.in_degrees()

    flow = g.node_flow([5, 0, 5, 599], [-1, 4, 0])

    assert flow.layer_parent_nid(-1).tolist() == [5, 0, 599]
    for i, (block, most) in enumerate(zip(flow.blocks, [2000, 4, 0], strict=True)):
        sources, own, edge_ids = block.srcdata[fanin.NID], block.dstdata[fanin.NID], block.edata[fanin.EID]
        assert_array_equal(sources[: len(own)], own)
        assert_array_equal(block.in_degrees(), np.minimum(degrees[own], most))
        assert_array_equal([sources[block.edges()[0]], own[block.edges()[1]]], [src[edge_ids], dst[edge_ids]])
        assert len(set(edge_ids)) == flow.block_size(i) and len(set(sources)) == flow.layer_size(i)


@pytest.mark.parametrize(("degree", "fanout"), [(6, 3), (100, 70)])
def test_samples_are_uniform_and_depend_on_seed_layer_and_node_alone(degree, fanout):
    nodes = np.arange(3000)
    g = fanin.connect().create_graph((np.tile(np.arange(degree), len(nodes)), nodes.repeat(degree)))

    def sample(seeds, fanouts=(fanout,), seed=0):
        return (g.node_flow(seeds, fanouts, seed).block_parent_eid(-1) % degree).reshape(-1, fanout)

    drawn = sample(nodes)
    counts = Counter(map(tuple, drawn) if degree == 6 else drawn.ravel())
    assert len(counts) == (20 if degree == 6 else degree) and scipy.stats.chisquare(list(counts.values())).pvalue > 1e-3
    assert_array_equal(sample([7, 2]), drawn[[7, 2]])
    assert not np.array_equal(sample(nodes, seed=1), drawn) and not np.array_equal(sample(nodes, (0, fanout)), drawn)


LAYERS = {
    "SAGE": lambda: nn.SAGEConv(4, 4, "gcn"),
    "GAT": lambda: nn.GATConv(4, 2, 2, residual=True, allow_zero_in_degree=True),
    "GATv2": lambda: nn.GATv2Conv(4, 2, 2, allow_zero_in_degree=True),
    "GIN": lambda: nn.GINConv(torch.nn.Linear(4, 4)),
    "GCN": lambda: nn.GraphConv(4, 4, norm="right", allow_zero_in_degree=True),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_layers_on_whole_blocks_give_the_full_results_and_gradients(layer):
    g, x = fanin.graph(tuple(torch.randint(50, (2, 120))), num_nodes=50), torch.randn(50, 4, requires_grad=True)
    conv, blocks = LAYERS[layer](), g.node_flow([3, 1], [-1, -1]).blocks

    on_blocks = conv(blocks[1], conv(blocks[0], x[blocks[0].srcdata[fanin.NID]]).flatten(1))
    full = conv(g, conv(g, x).flatten(1))[[3, 1]]

    torch.testing.assert_close(on_blocks, full)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), x)[0] for out in (on_blocks, full)))


def test_a_flow_passes_messages_layer_by_layer_and_writes_back(client):
    g = client.create_graph((list("abbc"), list("ccdd")))
    g.ndata["h"], g.edata["w"] = np.float64([1, 2, 4, 8]), np.float64([1, 10, 100, 1000])
    flow = g.node_flow(["d"], [-1, -1])
    flow.copy_from_parent([["h"], [], []])

    flow.apply_layer(0, lambda nodes: {"h": -nodes.data["h"]}, flow.map_from_parent_nid(0, ["a"]))
    flow.apply_block(1, lambda edges: {"w": edges.data["w"] * 2}, [0])
    flow.prop_flow(fn.u_mul_e("h", "w", "m"), fn.sum("m", "h"), [lambda nodes: {"h": nodes.data["h"] + 1}, None])
    flow.block_compute(0, fn.copy_u("h", "m"), fn.max("m", "top"), v=[2])

    assert (flow.layers[1].data["h"].tolist(), flow.layers[1].data["top"].tolist()) == ([4201, 1, 20], [0, 0, 2])
    assert g.ndata["h"].numpy().tolist() == [1, 2, 4, 8]
    flow.copy_to_parent([[], ["top"], ["h"]], ["w"])
    assert [g.ndata[name].numpy().tolist() for name in ("h", "top")] == [[1, 2, 4, 20200], [0, 0, 2, 0]]
    assert g.edata["w"].numpy().tolist() == [1, 10, 200, 1000]


def test_statistics_over_all_nodes_follow_appends(client):
    g = client.create_graph(([0], [1]))
    g.ndata["x"] = np.float64([[1, 4], [3, 2]])
    x = g.ndata["x"][: g.num_dst_nodes()]
    g.deploy("scaled", (x - x.mean(0)) / x.std(0))
    g.deploy("class", x.argmax(1))

    g.add_nodes(1, {"x": [[5, 5]]})

    assert (g.run("scaled")[:, 0].tolist(), g.run("class").tolist()) == ([-1, 0, 1], [1, 0, 0])


def test_a_flow_refuses_edge_ids_that_have_shifted(client):
    g = client.create_graph(([0, 1], [2, 2]))
    g.ndata[fanin.NID], g.edata["w"] = np.arange(3) + 100, np.float32([4, 5])
    flow = g.node_flow([2], [-1])

    g.remove_edges([0])

    flow.copy_from_parent(edge_fields=[])
    assert flow.blocks[0].srcdata[fanin.NID].tolist() == [2, 0, 1]
    with pytest.raises(fanin.Conflict, match="sample it again"):
        flow.copy_from_parent()
