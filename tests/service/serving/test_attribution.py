import numpy as np
import pytest
import torch

import fanin
from fanin import functional as F
from fanin import ops
from tests.support.live import Model, random_program

NODES, EDGES, WIDTH = 40, 150, 4


def scattered(messages, dst, how):
    index = dst[:, None].expand_as(messages)
    return torch.zeros(NODES, WIDTH, dtype=torch.float64).scatter_reduce(0, index, messages, how, include_self=False)


def attention_in_torch(x, src, dst, mask):
    score = (x[src] * x[dst]).sum(1, keepdim=True).exp()
    return scattered(x[src] * score / scattered(score.expand(-1, WIDTH), dst, "sum")[dst] * mask, dst, "sum")


def degrees(ends):
    return (ends.bincount(minlength=NODES)[:, None] + 1).double().sqrt()


LAYERS = {  # on a stored graph, and in torch with a weight for each edge
    "mean": (ops.copy_u_mean, lambda x, src, dst, mask: scattered(x[src] * mask, dst, "mean")),
    "max": (ops.copy_u_max, lambda x, src, dst, mask: scattered(x[src] * mask, dst, "amax")),
    "degree norm": (
        lambda g, x: ops.copy_u_sum(g, x / F.sqrt(g.out_degrees(lazy=True).astype("float64") + 1)[:, None]),
        lambda x, src, dst, mask: scattered((x / degrees(src))[src] * mask, dst, "sum"),
    ),
    "attention": (lambda g, x: ops.u_mul_e_sum(g, x, ops.edge_softmax(g, ops.u_dot_v(g, x, x))), attention_in_torch),
}


def check(client, kind, as_of=None, column=None, centred=False):
    torch.manual_seed(0)
    pairs = torch.randperm(NODES**2)[:EDGES]  # distinct, so that a max has no ties
    src, dst, times = pairs // NODES, pairs % NODES, torch.randint(10, [EDGES])
    x, weight = (torch.randn(rows, WIDTH, dtype=torch.float64) for rows in (NODES, WIDTH))

    def model(layer, h):
        for _ in range(2):
            h = (layer(h) + h) @ weight
            h = (h - h.mean(0) if centred else h).tanh()
        return h

    g = client.create_graph((src[:-20], dst[:-20]), num_nodes=NODES)
    g.ndata["x"], g.edata["t"] = x, times[:-20]
    g.set_time("t")
    g.deploy("p", model(lambda h: LAYERS[kind][0](g, h), g.ndata["x"]))
    g.add_edges(src[-20:], dst[-20:], {"t": times[-20:]})
    found = g.attribute("p", node := int(dst[0]), 1000, as_of=as_of, column=column)

    mask, counts = torch.ones(EDGES, 1, dtype=torch.float64, requires_grad=True), times < (as_of or 10)
    row = model(lambda h: LAYERS[kind][1](h, src[counts], dst[counts], mask[counts]), x.requires_grad_())[node]
    row[row.argmax() if column is None else column].backward()
    np.testing.assert_allclose(np.asarray(found["out"])[0], row.detach(), atol=1e-12)
    for listed, key, wanted in ((found["edges"], "id", mask.grad), (found["nodes"], "node", x.grad * x.detach())):
        scores = np.zeros(len(wanted))
        scores[[each[key] for each in listed]] = (given := [each["score"] for each in listed])
        np.testing.assert_allclose(scores, wanted.sum(1), atol=1e-12)
        assert len(listed) > 2 and given == sorted(given, key=abs, reverse=True)
    assert all((x["src"], x["dst"]) == (src[x["id"]], dst[x["id"]]) for x in found["edges"])
    assert centred or all((x["hop"] == 1) == (x["dst"] == node) for x in found["edges"])
    assert g.attribute("p", node, 2, as_of=as_of, column=column)["edges"] == found["edges"][:2]


@pytest.mark.parametrize("kind", LAYERS)
def test_the_scores_are_torchs_gradients_on_the_whole_graph(device, kind):
    check(device, kind)


def test_they_come_over_every_transport(client):
    check(client, "mean", column=1)


@pytest.mark.parametrize("kind", LAYERS)
def test_they_are_of_the_graph_as_of_a_time(kind):
    check(fanin.connect(), kind, as_of=7)


def test_integers_and_the_querys_time_are_taken_as_they_are():
    g = fanin.connect().create_graph(([0, 1, 1], [2, 2, 2]))
    g.edata["t"] = np.array([1, 3, 9]) + 2**60
    g.set_time("t")
    g.deploy("ages", ops.copy_e_sum(g, (fanin.query_time() - g.edata["t"]) * 0.5))
    found = g.attribute("ages", 2, as_of=2**60 + 5)

    assert found["out"] == 3 and [(x["id"], x["score"]) for x in found["edges"]] == [(0, 2), (1, 1)]


def test_a_step_that_needs_every_row_is_followed_too():
    check(fanin.connect(), "mean", centred=True)


def test_on_a_heterograph_a_nodes_score_is_the_slope_as_its_features_are_scaled():
    model = Model(3)
    g = model.graph(fanin.connect())
    g.deploy("p", {"first": g.nodes["user"].data["x"], "second": random_program(g, 0)})
    found = g.attribute("p", user := next(iter(model.nodes["user"])), column=0, output="second")

    assert {each["ntype"] for each in found["nodes"]} == {"user", "item"}
    assert all(each["src"] in model.nodes[each["etype"][0]] for each in found["edges"])
    for each in found["nodes"][:5]:
        with g.transaction() as tx:
            row = model.nodes[each["ntype"]][each["node"]]
            tx.update_rows("x", [each["node"]], row[None] * (1 + 1e-7), ntype=each["ntype"])
            assert (tx.run("p", [user])["second"] - found["out"])[0, 0] / 1e-7 == pytest.approx(each["score"], rel=1e-3)
            tx.discard()


@pytest.mark.parametrize("kind", ["GraphSAGE", "GAT", "GCN"])
def test_a_pyg_models_scores_are_the_gradients_of_pygs_own_masks(kind):
    geometric = pytest.importorskip("torch_geometric")
    from torch_geometric.explain.algorithm.utils import set_masks

    import fanin.pyg

    torch.manual_seed(0)
    src = torch.randint(NODES, [EDGES])
    data = geometric.data.Data(
        torch.randn(NODES, WIDTH), torch.stack([src, (src + torch.randint(1, NODES, [EDGES])) % NODES])
    )
    data.edge_weight = torch.rand(EDGES)
    model = getattr(geometric.nn, kind)(WIDTH, 8, 2, 3).eval()
    set_masks(model, mask := torch.ones(EDGES, requires_grad=True), data.edge_index, apply_sigmoid=False)
    model(data.x, data.edge_index, data.edge_weight)[5, 1].backward()
    geometric.explain.algorithm.utils.clear_masks(model)
    live = fanin.pyg.data(g := fanin.from_pyg(data, client=fanin.connect()))
    g.deploy("p", fanin.pyg.accelerate(model)(live.x, live.edge_index, live.edge_weight))

    scores = {each["id"]: each["score"] for each in g.attribute("p", 5, 1000, column=1)["edges"]}
    np.testing.assert_allclose([scores.get(i, 0) for i in range(EDGES)], mask.grad, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "node", "options", "message"),
    [
        ("p", [0, 1], {}, "pass one node"),
        ("p", 9, {}, "'node'"),
        ("p", 0, {"column": 2}, "a row has 2 numbers"),
        ("p", 0, {"output": "other"}, "no output 'other'"),
        ("p", 0, {"as_of": 3}, "needs times"),
        ("pairs", 0, {}, "pairs has no attribution"),
        ("degree", 0, {}, "no gradient"),
    ],
)
def test_a_request_that_cannot_be_answered_says_why(name, node, options, message):
    g = fanin.connect().create_graph(([0], [1]))
    g.ndata["x"] = np.ones((2, 2))
    g.deploy("p", h := ops.copy_u_sum(g, g.ndata["x"]))
    g.deploy("pairs", fanin.pairs(h, h))
    g.deploy("degree", g.in_degrees(lazy=True) > 0)

    with pytest.raises((fanin.InvalidArgument, fanin.NotFound), match=message):
        g.attribute(name, node, **options)
