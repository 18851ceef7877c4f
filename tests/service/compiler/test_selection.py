"""`value[rows]` computes only the rows' receptive field, and equals those rows of the full result."""

import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fanin
from fanin import fn, nn, ops
from fanin import functional as F
from fanin.protocol import commands
from fanin_kernels.targets.cpu import CpuTarget
from fanin_service.engine import Engine

NODES, WIDTH = 3000, 6
ROWS = [17, 2999, 0, 17]


def sparse_graph(client, nodes=NODES):
    """Each node's neighbours are near it. Some edges are parallel, and every 50th node has no in-edges."""
    random = np.random.default_rng(0)
    dst = random.integers(nodes, size=3 * nodes)
    dst += dst % 50 == 0
    g = client.create_graph(((dst + random.integers(-4, 5, len(dst))) % nodes, dst), num_nodes=nodes)
    g.ndata["x"] = random.standard_normal((nodes, WIDTH))
    g.edata.update(w=random.standard_normal(len(dst)), kind=random.integers(3, size=len(dst)))
    return g


def layers(*modules):
    def model(g, x):
        torch.manual_seed(0)
        for make in modules:
            x = torch.relu(make().double().eval().requires_grad_(False)(g, x).flatten(1))
        return x

    return model


@fanin.vertex_program
def both_ways(v):
    return v.max(v.innbs.h * v.inedges.w) + v.mean(v.outnbs.h) * v.h


def by_messages(g, x):
    with g.local_scope():
        g.ndata["h"] = x
        g.apply_edges(lambda edges: {"m": edges.src["h"] - edges.dst["h"]})
        g.update_all(fn.copy_e("m", "m"), lambda nodes: {"h": nodes.mailbox["m"].mean(1) + nodes.nodes()[:, None]})
        return g.ndata["h"]


def relational(g, x):
    torch.manual_seed(0)
    layer = nn.RelGraphConv(WIDTH, WIDTH, 3).double().requires_grad_(False)
    return layer(g, layer(g, x, g.edata["kind"]), g.edata["kind"])


ZERO = {"allow_zero_in_degree": True}
MODELS = {
    "a field": (0, lambda g, x: x * 2),
    "degrees": (0, lambda g, x: g.out_degrees(lazy=True) - g.in_degrees(lazy=True)),
    "GCN": (3, layers(*[lambda: nn.GraphConv(WIDTH, WIDTH, **ZERO)] * 3)),
    "SAGE": (3, layers(*(lambda kind=kind: nn.SAGEConv(WIDTH, WIDTH, kind) for kind in ("mean", "pool", "gcn")))),
    "GAT": (
        2,
        layers(lambda: nn.GATConv(WIDTH, 3, 2, residual=True, **ZERO), lambda: nn.GATv2Conv(WIDTH, 3, 2, **ZERO)),
    ),
    "GIN": (2, layers(*[lambda: nn.GINConv(torch.nn.Linear(WIDTH, WIDTH))] * 2)),
    "R-GCN": (2, relational),
    "both directions": (2, lambda g, x: both_ways(g, h=both_ways(g, h=x))),
    "messages": (1, by_messages),
    "winning nodes": (1, lambda g, x: ops.gspmm(g, "mul", "max", F.floor(x), F.sign(g.edata["w"]), return_arg=True)[1]),
    "winning edges": (1, lambda g, x: ops.gspmm(g, "copy_lhs", "min", F.floor(x), None, return_arg=True)[2]),
    "an array": (1, lambda g, x: ops.u_mul_e_sum(g, fanin.value(np.arange(NODES)) * 2, g.edata["w"]) + np.ones(NODES)),
    "two graphs": (2, lambda g, x: ops.copy_u_sum(g, ops.copy_u_max(g.reverse(), x))),
    "edge scores": (1, lambda g, x: ops.u_dot_v(g, ops.copy_u_mean(g, x), x) * g.edata["w"]),
}


@pytest.mark.parametrize("model", MODELS)
def test_selected_rows_equal_the_full_results(device, model):
    g, (hops, make) = sparse_graph(device), MODELS[model]
    value = make(g, g.ndata["x"])

    assert re.match(rf"selected rows only: .* in {hops} hops?\n", value[ROWS].explain())
    assert_allclose(value[ROWS].numpy(), value.numpy()[ROWS], rtol=1e-11, atol=1e-12, strict=True)
    assert value[[]].numpy().shape == (0, *value.shape[1:])


@pytest.mark.parametrize(
    "make",
    [
        lambda g, x: ops.copy_u_sum(g, x - x.mean(0)),
        lambda g, x: ops.copy_e_sum(g, ops.edge_softmax(g, g.edata["w"], norm_by="src")),
        lambda g, x: ops.edge_softmax(g, g.edata["w"]),
    ],
)
def test_what_needs_every_row_is_computed_whole_and_explained(device, make):
    g = sparse_graph(device)
    value = make(g, g.ndata["x"])

    assert "still needs every row" in value[ROWS].explain().splitlines()[0]
    assert_allclose(value[ROWS].numpy(), value.numpy()[ROWS], rtol=1e-11)


def test_a_field_that_is_most_of_the_graph_runs_as_the_full_pass(client):
    g = sparse_graph(client)
    value, rows = ops.copy_u_sum(g, g.ndata["x"]), np.arange(0, NODES, 2)

    assert value[rows].explain().startswith("full pass: the receptive field")
    assert fanin.explain(value, value[ROWS]).startswith("full pass: the request needs every row")
    assert value[ROWS].explain().startswith("selected rows only")
    assert_array_equal(value[rows].numpy(), value.numpy()[rows])
    with pytest.raises(fanin.InvalidArgument, match=r"'rows'\[1\] is 3000"):
        value[[0, NODES]].numpy()
    with pytest.raises(fanin.InvalidArgument, match="has 5 rows"):
        ops.copy_u_sum(g, fanin.value(np.ones(5)))[[0]].numpy()


def test_a_cut_keeps_the_whole_graphs_degrees(client):
    star, loops = ([0, 2, 3, 1, 1, 1], [1, 1, 1, 0, 2, 3]), np.arange(100)
    g = client.create_graph([np.r_[ends, loops] for ends in star])
    g.ndata["x"] = np.float32(loops == 1)[:, None]

    seed = nn.GraphConv(1, 1, weight=False, bias=False)(g, g.ndata["x"])[[0]]

    assert "2 nodes and 2 edges" in seed.explain() and seed.numpy().item() == pytest.approx(0.353553, abs=1e-6)


def test_the_field_crosses_relations_and_keeps_their_ties(device):
    random, counts = np.random.default_rng(1), {"user": 2000, "item": 1500}
    etypes = [("user", "buys", "item"), ("item", "like", "item"), ("item", "sold to", "user"), ("user", "sees", "item")]
    edges = {e: tuple(random.integers(counts[t], size=2500) for t in e[::2]) for e in etypes}
    g = device.create_graph(edges, num_nodes=counts)
    g.ndata["x"] = {ntype: random.integers(3, size=(n, 2)).astype(float) for ntype, n in counts.items()}
    h = ops.copy_u_mean(g, g.ndata["x"])
    weights = ops.edge_softmax(g, ops.u_dot_v(g, h, h))

    for results in (
        ops.u_mul_e_sum(g, h, weights),
        *ops.gspmm(g, "copy_lhs", "max", g.ndata["x"], None, return_arg=True),
    ):
        for value in results.values():
            assert re.match(r"selected rows only: [^;]*\n", value[[5, 9, 1400]].explain())
            assert_allclose(value[[5, 9, 1400]].numpy(), value.numpy()[[5, 9, 1400]], rtol=1e-11)


def test_gradients_flow_through_selected_rows(device):
    g, weight = sparse_graph(device), torch.ones(WIDTH, 2, dtype=torch.float64, requires_grad=True)
    value = ops.copy_u_mean(g, F.tanh(g.ndata["x"] @ weight))

    selected, full = (
        torch.autograd.grad(x.square().sum(), weight)[0] for x in (value[ROWS].torch(), value.torch()[ROWS])
    )

    assert_allclose(selected, full, rtol=1e-11)


class Counting(CpuTarget):
    numbers = 0

    def empty(self, shape, dtype):
        self.numbers += int(np.prod(shape))
        return super().empty(shape, dtype)


WORK = {
    "rows": lambda g: MODELS["SAGE"][1](g, g.ndata["x"])[[40]].numpy(),
    "pull": lambda g: g.pull([40, 41], lambda edges: {"m": edges.src["x"].exp()}, fn.sum("m", "x")),
    "an append": lambda g: (g.add_nodes(1), g.add_edges([1], [40]), MODELS["GCN"][1](g, g.ndata["x"])[[40]].numpy()),
}


@pytest.mark.parametrize("work", WORK)
def test_work_follows_the_field_and_not_the_graph(work, tmp_path):
    target = Counting()
    client = fanin.Client(Engine(target, data_dir=tmp_path))
    g = sparse_graph(client, 100_000)
    g = client.handle(client.send(commands.DeriveGraph("reverse", [commands.GraphPart(g.ref)], "g")), None)
    target.numbers, stored = 0, {path: path.stat().st_size for path in tmp_path.rglob("*")}

    WORK[work](g)

    assert 0 < target.numbers < 5000
    assert sum(path.stat().st_size - stored.get(path, 0) for path in tmp_path.rglob("*")) < 20_000


def test_numpy_needs_no_gradients_and_so_no_full_pass():
    g = sparse_graph(fanin.Client(Engine(target := Counting())), 100_000)
    g.add_edges([1], [40])
    target.numbers, value = 0, nn.GraphConv(WIDTH, 2).double()(g, g.ndata["x"])[[40]]

    value.numpy()

    assert 0 < target.numbers < 5000 and ".torch() keeps gradients" in value.explain()


@pytest.mark.parametrize("across", ["max", "min", "sum", "stack"])
def test_cross_reducers_select_too(device, across):
    random = np.random.default_rng(0)
    g = device.create_graph(
        {("n", name, "n"): tuple(random.integers(900, size=(2, 999))) for name in "ab"}, num_nodes={"n": 900}
    )
    g.ndata["x"] = random.standard_normal((900, 2))
    with g.local_scope():
        g.multi_update_all({name: (fn.copy_u("x", "m"), fn.max("m", "h")) for name in "ab"}, across)
        value = g.ndata["h"]

    assert value[[1, 5, 7]].explain().splitlines()[0].endswith("in 1 hop")
    assert_array_equal(value[[1, 5, 7]].numpy(), value.numpy()[[1, 5, 7]])
