"""PyG models, deployed on a graph that then grows."""

import copy

import numpy as np
import pytest
import torch

pytest.importorskip("torch_geometric", exc_type=ImportError)

import torch_geometric.nn as pyg
from numpy.testing import assert_allclose
from torch_geometric import utils
from torch_geometric.data import Data, HeteroData

import fanin.pyg
from tests.support import pyg_layers
from tests.support.pyg_layers import AGGREGATORS, DEGREES, METADATA, NODES, RELATIONS, SCALERS, W, sample

NEW_EDGES = torch.tensor([[23, 24, 4, 4, 24, 0], [4, 23, 24, 4, 24, 22]])  # a second loop, and a new node's first


def whole_and_first_part():
    d, random = sample(dtype=torch.float32), torch.Generator().manual_seed(1)
    first = Data(x=d.x.detach(), edge_index=d.edge_index, edge_attr=d.attr.detach(), edge_weight=d.weight.detach())
    more = {"x": (2, W), "edge_attr": (6, 3), "edge_weight": (6,)}
    grown = {name: torch.cat([first[name], torch.rand(shape, generator=random)]) for name, shape in more.items()}
    return Data(edge_index=torch.cat([first.edge_index, NEW_EDGES], 1), **grown), first


def grow(g, whole):
    g.add_nodes(2, {"x": whole.x[-2:]})
    g.add_edges(*NEW_EDGES, {name: whole[name][-6:] for name in ("edge_attr", "edge_weight")})


def plain(model, data):
    return model(data.x, data.edge_index)


def weighted(model, data):
    return model(data.x, data.edge_index, data.edge_weight)


class OnData(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = pyg.GCNConv(W, W, cached=True), pyg.SGConv(W, 3, 2, cached=True)

    def forward(self, data):
        x = torch.nn.functional.dropout(self.first(data.x, data.edge_index).relu(), training=self.training)
        return self.second(x, data.edge_index).log_softmax(1)


class Tutorial(pyg.MessagePassing):
    """A GCN as people write their own, with an embedding of an integer that it works out."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(2, W)

    def forward(self, data):
        edges = utils.add_self_loops(data.edge_index, num_nodes=data.num_nodes)[0]
        source, destination = edges
        scale = utils.degree(destination, data.num_nodes).pow(-0.5)
        scale[scale == float("inf")] = 0
        x = data.x + self.embed((data.x[:, 0] > 0.5).long()) - data.x.max(0)[0]
        return self.propagate(edges, x=x, norm=scale[source] * scale[destination])

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


MODELS = {
    "own layer": (Tutorial, lambda model, data: model(data)),
    "another method": (
        lambda: pyg.GAE(pyg.GCN(W, W, 2, norm="graph_norm")),
        lambda model, data: model.encode(data.x, data.edge_index),
    ),
    "normalised": (lambda: pyg.SAGEConv(W, W, normalize=True), plain),
    "GCNII": (lambda: pyg.GCN2Conv(W, 0.1, 0.5, 1), lambda model, data: model(data.x, data.x, data.edge_index)),
    "GCN": (lambda: pyg.GCN(W, W, 2, norm="batch_norm", jk="cat"), plain),
    "GCN with weights": (lambda: pyg.GCN(W, W, 2, improved=True, norm="graph_norm"), weighted),
    "GraphSAGE": (lambda: pyg.GraphSAGE(W, W, 2, 3, norm="layer_norm", jk="max"), plain),
    "GraphSAGE with an LSTM": (lambda: pyg.GraphSAGE(W, W, 2, 3, jk="lstm", aggr=["mean", "std", "min"]), plain),
    "GAT": (lambda: pyg.GAT(W, W, 2, 3, heads=2, dropout=0.5, norm="instance_norm"), plain),
    "GATv2 with edge features": (
        lambda: pyg.GAT(W, W, 2, v2=True, heads=2, edge_dim=3, norm="pair_norm"),
        lambda model, data: model(data.x, data.edge_index, edge_attr=data.edge_attr),
    ),
    "GIN": (lambda: pyg.GIN(W, W, 2, norm="batch_norm", act="prelu"), plain),
    "PNA": (lambda: pyg.PNA(W, W, 2, aggregators=AGGREGATORS, scalers=SCALERS, deg=DEGREES, towers=2), plain),
    "Transformer": (lambda: pyg.TransformerConv(W, 4, 2, beta=True), plain),
    "loops added beside the graph's": (lambda: pyg.SimpleConv("max", "self_loop"), weighted),
    "other flow": (lambda: pyg.GCNConv(W, W, flow="target_to_source"), plain),
    "cached, on Data": (OnData, lambda model, data: model(data)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_deployed_model_follows_the_graph(name):
    (make, call), (whole, first) = MODELS[name], whole_and_first_part()
    torch.manual_seed(0)
    theirs = make()
    ours = fanin.pyg.accelerate(copy.deepcopy(theirs), strict=True)
    call(ours, first)  # which fills its caches, and moves its norms' statistics
    theirs.load_state_dict(ours.state_dict())
    g = fanin.from_pyg(first, client=fanin.connect())

    g.deploy("model", call(ours.eval(), fanin.pyg.data(g)))
    grow(g, whole)

    expected = call(theirs.eval(), whole).detach()
    assert_allclose(g.run("model"), expected, atol=2e-5)
    assert_allclose(g.run("model", [24, 4, 21]), expected[[24, 4, 21]], atol=2e-5)


def test_a_graph_that_was_empty_when_it_was_deployed(client):
    whole, model = whole_and_first_part()[0], pyg.GAT(W, W, 2, add_self_loops=False).eval()
    g = fanin.from_pyg(Data(x=whole.x[:1], edge_index=whole.edge_index[:, :0]), client=client)
    live = fanin.pyg.data(g)

    g.deploy("model", fanin.pyg.accelerate(copy.deepcopy(model))(g.ndata["x"], live.edge_index))
    g.add_nodes(24, {"x": whole.x[1:]})
    g.add_edges(*whole.edge_index)

    assert_allclose(g.run("model", [4, 7]), plain(model, whole).detach()[[4, 7]], atol=2e-5)


def hetero_conv(how):
    return pyg.HeteroConv({relation: pyg.GATConv(W, W, add_self_loops=False) for relation in RELATIONS}, how)


TYPED = {
    "to_hetero": lambda: pyg.to_hetero(pyg.GraphSAGE(W, W, 2, 3), METADATA, "mean"),
    "HANConv": lambda: pyg.HANConv(W, W, METADATA, 2),
    "HeteroConv sum": lambda: hetero_conv("sum"),
    "HeteroConv max": lambda: hetero_conv("max"),
}


def typed_data():
    d, data = sample(dtype=torch.float32), HeteroData()
    data["a"].x, data["b"].x = d.x.detach(), d.other.detach()[:21]
    for relation, index in d.typed.items():
        data[relation].edge_index = index
    return data


@pytest.mark.parametrize("name", TYPED)
def test_a_heterogeneous_model_over_rest(name, http, url):
    data, theirs = typed_data(), TYPED[name]().eval()
    g = fanin.from_pyg(data, client=fanin.connect(url), name="typed")
    live = fanin.pyg.data(g)

    g.deploy("model", fanin.pyg.accelerate(copy.deepcopy(theirs))(live.x_dict, live.edge_index_dict)["a"])
    g.add_nodes(1, {"x": np.ones((1, W), np.float32)}, ntype="b")
    g.add_edges([21, 21], [3, 22], etype="t")
    reply = http.post("/v1/graphs/typed/programs/model/run", json={"nodes": [3, 22, 0]})

    data["b"].x = torch.cat([data["b"].x, torch.ones(1, W)])
    data["t"].edge_index = torch.cat([data["t"].edge_index, torch.tensor([[21, 21], [3, 22]])], 1)
    assert_allclose(
        reply.json()["out"]["data"], theirs(data.x_dict, data.edge_index_dict)["a"].detach()[[3, 22, 0]], atol=2e-5
    )


class Between(torch.nn.Module):
    def __init__(self, change):
        super().__init__()
        self.conv, self.change = pyg.SAGEConv(W, W), change

    def forward(self, x, edge_index):
        return self.conv(*self.change(x, edge_index))


REFUSED = {
    r"the layer 'convs.0.aggr_module' \(LSTMAggregation\)": lambda: pyg.GraphSAGE(W, W, 2, aggr="lstm").eval(),
    r"the layer 'convs.0' \(GATConv\).*call model.eval": lambda: pyg.GAT(W, W, 2, dropout=0.5),
    "number of nodes or edges.*test_serving.py, line": lambda: Between(lambda x, edges: (x / x.size(0), edges)),
    "number of nodes or edges": lambda: Between(lambda x, edges: (x * x.size(0) ** -0.5, edges)),
    "GraphSizeNorm": lambda: pyg.GraphSAGE(W, W, 2, norm=pyg.GraphSizeNorm()),
    "the graph grows": lambda: Between(lambda x, edges: (x / np.log(len(x)), edges)),
    "changes as the graph": lambda: Between(lambda x, edges: (x / torch.tensor(x.size(0)), edges)),
    "its own row for each node": lambda: Between(lambda x, edges: (x + torch.rand(NODES, W), edges)),
    "store it as a field": lambda: Between(lambda x, edges: (torch.rand(NODES, W), edges)),
    "edges of its own": lambda: Between(lambda x, edges: (x, sample().edge_index)),
    "ClusterGCNConv": pyg_layers.CASES["ClusterGCNConv"][0],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_deployed_is_refused_by_name(message):
    live = fanin.pyg.data(fanin.from_pyg(whole_and_first_part()[1], client=fanin.connect()))

    with pytest.raises(fanin.InvalidArgument, match=f"cannot deploy.*{message}"):
        plain(fanin.pyg.accelerate(REFUSED[message]()), live)


@pytest.mark.parametrize("layer", [pyg.SAGEConv, pyg.GCNConv, pyg.GATConv])
@pytest.mark.parametrize("lazy", ["both", "a field and live edges", "a field"])
def test_a_layer_that_is_not_accelerated_points_to_accelerate(layer, lazy):
    first = whole_and_first_part()[1]
    live = fanin.pyg.data(g := fanin.from_pyg(first, client=fanin.connect()))

    with pytest.raises(fanin.InvalidArgument, match=r"fanin.pyg.accelerate"):
        layer(W, W)(
            live.x if lazy == "both" else g.ndata["x"], first.edge_index if lazy == "a field" else live.edge_index
        )


def test_a_checkpoint_that_pyg_trained_on_cora_is_served_after_appends(shared, http, url, tmp_path):
    nodes = {name: torch.from_numpy(x) for name, x in np.load(shared / "data/cora/nodes.npz").items()}
    edges = torch.tensor(np.loadtxt(shared / "data/cora/edges.csv", int, delimiter=",", skiprows=1).T)
    x, labels, train = nodes["x"].float(), nodes["y"].long(), nodes["train_mask"]
    torch.manual_seed(0)
    trained, loaded = (pyg.GAT(x.shape[1], 64, 2, 7, heads=8, dropout=0.5) for _ in range(2))
    optimiser = torch.optim.Adam(trained.parameters(), 0.01)
    for _ in range(15):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(trained(x, edges)[train], labels[train]).backward()
        optimiser.step()
    torch.save(trained.state_dict(), tmp_path / "gat.pt")
    is_early = (edges < 2500).all(0)
    g = fanin.from_pyg(Data(x=x[:2500], edge_index=edges[:, is_early]), client=fanin.connect(url), name="cora")

    loaded.load_state_dict(torch.load(tmp_path / "gat.pt"))
    g.deploy("topic", plain(fanin.pyg.accelerate(loaded).eval(), fanin.pyg.data(g)))
    g.add_nodes(len(x) - 2500, {"x": x[2500:]})
    g.add_edges(*edges[:, ~is_early])
    asked = list(range(2400, len(x)))
    out = np.array(http.post("/v1/graphs/cora/programs/topic/run", json={"nodes": asked}).json()["out"]["data"])

    assert_allclose(out, trained.eval()(x, edges).detach()[asked], atol=1e-4)
    assert (out.argmax(1) == labels[asked].numpy()).mean() > 0.6
