"""The layers on stored graphs: through a service, on lazy values, and deployed."""

import pytest
import torch

import fanin
from fanin import nn
from tests.support.layers import ALLOW, CASES, CONVOLUTIONS, Case, built, graph_of, inputs_for, results_of, run

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
ON_NODES, ON_EDGES = ("x", "ntype"), ("weight", "edge", "wide", "etype")


def stored(client, g, inputs):
    """A copy of the graph, and its inputs as its fields."""
    copy, fields = client.create_graph(g.edges(), num_nodes=g.num_nodes()), dict(inputs)
    for data, names in ((copy.ndata, ON_NODES), (copy.edata, ON_EDGES)):
        for name in inputs.keys() & set(names):
            data[name] = inputs[name].detach()
            fields[name] = data[name]
    return copy, fields


@pytest.mark.parametrize("name", [name for name in CASES if name != "SortPooling"])
def test_a_lazy_value_gives_a_lazy_value_with_the_same_gradients(name):
    case, g = CASES[name], graph_of(fanin, "graph")
    layer, inputs = built(case, nn).eval(), inputs_for(case, g)
    with fanin.connect(device="cpu") as client:
        copy, fields = stored(client, g, inputs)
        fields["x"] = fanin.value(inputs["x"])

        out = layer(copy, *fields.values(), **dict(case.keywords))

        outs = out if isinstance(out, tuple) else (out,)
        assert all(isinstance(x, fanin.Value) for x in outs)
        found = results_of(layer, tuple(x.torch() for x in outs), [inputs["x"]])
    torch.testing.assert_close(
        found, results_of(layer, layer(g, *inputs.values(), **dict(case.keywords)), [inputs["x"]]), **CLOSE
    )


@pytest.mark.parametrize("name", CASES)
def test_tensors_give_tensors_at_a_service_even_beside_stored_edge_fields(http, url, name):
    case, g = CASES[name], graph_of(fanin, "graph")
    layer, inputs = built(case, nn), inputs_for(case, g)
    inputs = {key: x if key == "x" else x.detach() for key, x in inputs.items()}
    with fanin.connect(url) as client:
        copy, fields = stored(client, g, inputs)

        found = run(case, layer, copy, fields | {"x": inputs["x"]})

    torch.testing.assert_close(found, run(case, layer, g, inputs), **CLOSE)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_deployed_layer_follows_the_graph(name):
    case, g = CASES[name], graph_of(fanin, "graph")
    grown = fanin.add_edges(fanin.add_nodes(g, 1), [9, 0, 8], [2, 9, 8])
    layer, inputs = built(case, nn).eval(), {key: x.detach() for key, x in inputs_for(case, grown).items()}
    with fanin.connect(device="cpu") as client:
        copy, fields = stored(client, g, {key: x[: 9 if key in ON_NODES else 30] for key, x in inputs.items()})
        copy.deploy("model", layer(copy, *fields.values()))

        copy.add_nodes(1, {key: x[9:] for key, x in inputs.items() if key in ON_NODES})
        copy.add_edges([9, 0, 8], [2, 9, 8], {key: x[30:] for key, x in inputs.items() if key in ON_EDGES})

        found = torch.as_tensor(copy.run("model", [2, 9, 8]))
    torch.testing.assert_close(found, layer(grown, *inputs.values())[[2, 9, 8]], **CLOSE)


@pytest.mark.parametrize("name", ["APPNPConv", "EdgeConv, batch norm", "NNConv", "EdgeGATConv", "HGTConv", "Set2Set"])
def test_a_layer_gives_the_same_on_every_device(device, name):
    case, g = CASES[name], graph_of(fanin, "graph")
    layer, inputs = built(case, nn), inputs_for(case, g)

    found = run(case, layer, device.create_graph(g.edges(), num_nodes=9), inputs)

    torch.testing.assert_close(found, run(case, layer, g, inputs), **CLOSE)


def test_a_cache_from_training_is_not_deployed():
    g, x, layer = graph_of(fanin, "graph"), torch.randn(9, 6), nn.SGConv(6, 4, cached=True, allow_zero_in_degree=True)
    cached = layer(g, x)

    doubled = layer(g, fanin.value(2 * x)).torch()

    torch.testing.assert_close(doubled, 2 * cached)
    assert torch.equal(layer(g, 2 * x), cached)


@pytest.mark.parametrize(
    "case",
    [
        Case(lambda nn: nn.APPNPConv(2, 0.1, edge_drop=0.5)),
        Case(lambda nn: nn.GATConv(6, 4, 2, attn_drop=0.5, **ALLOW), "weight"),
        Case(lambda nn: nn.GATv2Conv(6, 4, 2, attn_drop=0.5, **ALLOW)),
        Case(lambda nn: nn.EdgeGATConv(6, 3, 4, 2, attn_drop=0.5, **ALLOW), "edge"),
    ],
)
def test_dropout_on_the_edges_is_computed_lazily_but_not_deployed(case):
    g, layer = graph_of(fanin, "graph"), built(case, nn)
    inputs = inputs_for(case, g)
    with fanin.connect(device="cpu") as client:
        copy, fields = stored(client, g, inputs)
        torch.manual_seed(0)
        out = layer(copy, *fields.values())

        with pytest.raises(fanin.InvalidArgument, match=r"call model.eval\(\)"):
            copy.deploy("model", out)
        torch.manual_seed(0)
        torch.testing.assert_close(out.torch(), layer(g, *inputs.values()), **CLOSE)


def test_what_cannot_be_lazy_says_what_to_do():
    g, x = graph_of(fanin, "graph"), fanin.value(torch.randn(9, 6))

    with pytest.raises(fanin.InvalidArgument, match=r"pass feat.torch\(\)"):
        nn.SortPooling(2)(g, x)
    with pytest.raises(fanin.InvalidArgument, match=r"call model.eval\(\)"):
        nn.EdgeConv(6, 4, batch_norm=True)(g, x)


def test_tables_and_linear_layers_by_type_deploy():
    tables, linears = nn.HeteroEmbedding({"_N": 5}, 3), nn.HeteroLinear({"_N": 3}, 2)
    with fanin.connect(device="cpu") as client:
        g = client.create_graph(([0, 1], [1, 2]))
        g.ndata["id"] = ids = torch.tensor([4, 0, 4])

        g.deploy("rows", linears(tables({"_N": g.ndata["id"]}))["_N"])

        torch.testing.assert_close(torch.as_tensor(g.run("rows")), linears(tables({"_N": ids}))["_N"])
