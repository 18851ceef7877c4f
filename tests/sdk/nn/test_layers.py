import numpy as np
import pytest
import torch

import fanin
from fanin import nn, ops

EDGES = [0, 1, 2, 3, 0, 2], [1, 2, 3, 0, 2, 2]
TYPES = torch.tensor([0, 2, 1, 0, 2, 2])
LAYERS = {
    "GraphConv": lambda: nn.GraphConv(6, 4, activation=torch.relu),
    "SAGEConv": lambda: nn.SAGEConv(6, 4, "pool"),
    "SAGEConv, gcn": lambda: nn.SAGEConv(6, 8, "gcn"),
    "GATConv": lambda: nn.GATConv(6, 4, 2, residual=True),
    "GATv2Conv": lambda: nn.GATv2Conv(6, 3, 2, residual=True, share_weights=True),
    "GINConv": lambda: nn.GINConv(torch.nn.Linear(6, 4), learn_eps=True),
    "RelGraphConv": lambda: nn.RelGraphConv(6, 4, 3, "bdd", 2, layer_norm=True),
}


def test_graph_conv_is_its_formula(client):
    layer, x = nn.GraphConv(3, 2), torch.randn(4, 3)
    matrix = torch.zeros(4, 4).index_put((torch.tensor(EDGES[1]), torch.tensor(EDGES[0])), torch.ones(6))

    expected = matrix / matrix.sum(1, keepdim=True).sqrt() / matrix.sum(0).sqrt() @ x @ layer.weight

    torch.testing.assert_close(layer(client.create_graph(EDGES), x), expected)


def test_negative_weights_leave_graph_conv_finite(client):
    g, x, w = client.create_graph(([0, 0, 1], [1, 0, 1])), torch.ones(2, 1), torch.tensor([-3.0, 1, 1])

    assert ops.u_mul_e_sum(g, x, w).tolist() == [[1], [-2]]
    out = nn.GraphConv(1, 1, weight=False, bias=False)(g, x, edge_weight=w)
    torch.testing.assert_close(out, torch.tensor([[0.5**0.5], [0.5**0.5 - 1.5]]))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_the_same_on_a_stored_field_as_on_a_tensor(client, name):
    g, x, layer = client.create_graph(EDGES), torch.randn(4, 6), LAYERS[name]()
    g.ndata["x"], extra = x, [TYPES] * (name == "RelGraphConv")

    lazy = layer(g, g.ndata["x"], *extra)

    assert isinstance(lazy, fanin.Value)
    outs = layer(g, x, *extra), lazy.torch()
    torch.testing.assert_close(*((out, torch.autograd.grad(out.sin().sum(), list(layer.parameters()))) for out in outs))


def test_attention_dropout_follows_torchs_seed_and_reaches_the_gradient(client):
    g, x, layer = client.create_graph(EDGES), torch.randn(4, 6), nn.GATConv(6, 4, 8, attn_drop=0.5, bias=False)

    def run(seed):
        torch.manual_seed(seed)
        return layer(g, x, get_attention=True)

    (out, attention), same, other = run(0), run(0)[0], run(1)[0]
    kept = layer.eval()(g, x, get_attention=True)[1]

    assert torch.equal(out, same) and not torch.equal(out, other)
    assert (attention == 0).any()
    torch.testing.assert_close(attention, torch.where(attention == 0, 0, 2 * kept))
    unfused = ops.u_mul_e_sum(g, layer.fc(x).view(4, 8, 4), (attention != 0) * 2 * kept)
    torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), layer.attn_l) for each in (out, unfused)))


def test_the_lstm_aggregator_reads_neighbours_in_edge_order(client):
    layer, x = nn.SAGEConv(3, 2, "lstm"), torch.randn(4, 3)

    out = layer(client.create_graph(EDGES, num_nodes=4), x)

    torch.testing.assert_close(out[2], layer.fc_neigh(layer.lstm(x[[1, 0, 2]])[1][0][0]) + layer.fc_self(x[2]))


def test_a_node_with_no_in_edges_is_refused_unless_allowed():
    g = fanin.graph(([0], [1]))

    with pytest.raises(fanin.InvalidArgument, match="add_self_loop"):
        nn.GATConv(1, 1, 1)(g, torch.ones(2, 1))
    assert nn.GATConv(1, 1, 1, allow_zero_in_degree=True)(g, torch.ones(2, 1))[0].item() == 0


def test_a_dgl_style_graph_reads_compressed_edges_with_their_ids():
    g = fanin.graph(("csr", ([0, 0, 2], [0, 1], [1, 0])), idtype=torch.int32)
    g.ndata["x"] = np.ones(2)

    assert [ends.tolist() for ends in g.edges()] == [[1, 1], [1, 0]]
    assert (g.idtype, type(g.ndata["x"])) == (torch.int32, torch.Tensor)


def test_a_stored_negative_weight_is_refused_when_it_is_normalised(client):
    g, norm = client.create_graph(([0, 0, 1], [1, 0, 1])), fanin.nn.EdgeWeightNorm("both")
    g.edata["w"] = np.float32([0, 1, 4])
    g.deploy("sum", fanin.ops.copy_e_sum(g, norm(g, g.edata["w"])))
    assert g.run("sum", [1]).tolist() == [1]

    g.add_edges([0], [1], {"w": [-0.5]})

    for refused in (norm(g, g.edata["w"]).numpy, lambda: g.run("sum", [1]), lambda: norm(g, torch.zeros(4))):
        with pytest.raises(fanin.InvalidArgument, match="every weight must be above 0"):
            refused()


def test_graphconv_divides_by_out_degrees_where_gcnconv_takes_in_degrees():
    g, x = fanin.graph(([0, 0, 1], [1, 2, 2])).add_self_loop(), torch.ones(3, 1)
    as_pyg = fanin.nn.GraphConv(1, 1, "none", weight=False, bias=False)
    scale = g.in_degrees()[:, None] ** -0.5

    assert fanin.nn.GraphConv(1, 1, weight=False, bias=False)(g, x).flatten().tolist() == pytest.approx(
        [0.577, 0.908, 1.319], abs=1e-3
    )
    assert (as_pyg(g, x * scale) * scale).flatten().tolist() == pytest.approx([1, 1.207, 1.319], abs=1e-3)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_still_calls_the_parts_that_have_hooks(name):
    g, x, layer = fanin.graph(EDGES), torch.randn(4, 6), LAYERS[name]()
    extra, called = [TYPES] * (name == "RelGraphConv"), set()
    fused = layer(g, x, *extra)
    parts = {part for part in layer.modules() if type(part) is torch.nn.Linear}
    for part in parts:
        part.register_forward_hook(lambda module, *_: called.add(module))

    outs = fused, layer(g, x, *extra)

    assert called == parts
    torch.testing.assert_close(*((out, torch.autograd.grad(out.sin().sum(), list(layer.parameters()))) for out in outs))


@pytest.mark.parametrize("make", [nn.GraphConv, lambda *sizes: nn.SAGEConv(*sizes, "mean")])
def test_a_narrowing_layer_takes_sparse_features_and_a_weight_for_each_column(make):
    g, x, layer = fanin.graph(EDGES), torch.randn(4, 6), make(6, 5)

    torch.testing.assert_close(layer(g, x.to_sparse()), layer(g, x))
    torch.testing.assert_close(layer(g, x, edge_weight=torch.ones(6, 5)), layer(g, x))
