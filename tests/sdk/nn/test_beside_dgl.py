"""Each layer loads DGL's checkpoint, and then gives DGL's outputs and gradients."""

import inspect
from collections import OrderedDict

import pytest
import torch
from torch.nn import Linear

import fanin
from fanin import nn
from tests.support.layers import ALLOW, CASES, SQUARE, Case, built, graph_of, inputs_for, results_of, run

pytestmark = pytest.mark.filterwarnings("ignore:lambda_max is not provided", "ignore:The input graph for the user")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
DGL_FAILS = [(name, "no edges") for name in CASES if name.startswith("EdgeConv") or name == "NNConv, max"]
DGL_FAILS += [("GatedGraphConv", "no edges"), ("GatedGraphConv", "no nodes"), ("EdgeGATConv", "no nodes")]
COMPARED = [(name, kind) for name, case in CASES.items() for kind in case.graphs if (name, kind) not in DGL_FAILS]


def pair(make, dgl_nn):
    theirs, ours = built(Case(make), dgl_nn), make(nn)
    ours.load_state_dict(theirs.state_dict(), strict=True)
    return theirs, ours


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.fixture
def agree(dgl, dgl_nn):
    """Compares the layers on a kind of graph, each under the same seed."""

    def check(make, kind, *inputs, calls=1):
        found = []
        for layer, library in zip(pair(make, dgl_nn), (dgl, fanin), strict=True):
            g = graph_of(library, kind)
            results = [results_of(layer, layer(g, *inputs), inputs) for _ in range(calls)]
            found.append((results, layer.state_dict()))
        torch.testing.assert_close(found[1], found[0], **CLOSE)

    return check


@pytest.mark.parametrize("name", nn.__all__)
def test_a_layer_has_dgls_signatures(dgl_nn, name):
    def signatures(layer):
        found = (inspect.signature(method).parameters.values() for method in (layer.__init__, layer.forward))
        return [[(each.name, each.kind, each.default) for each in parameters] for parameters in found]

    ours, theirs = getattr(nn, name), getattr(dgl_nn, name)

    assert signatures(ours) == signatures(theirs)
    assert {key for key in vars(theirs) if not key.startswith("_") and not hasattr(ours, key)} <= {"message"}


@pytest.mark.parametrize(("name", "kind"), COMPARED)
def test_a_layer_gives_what_dgls_gives(dgl, dgl_nn, name, kind):
    case = CASES[name]
    (theirs, ours), g = pair(case.make, dgl_nn), graph_of(fanin, kind)
    inputs = inputs_for(case, g)

    found = run(case, ours, g, inputs)

    torch.testing.assert_close(found, run(case, theirs, graph_of(dgl, kind), inputs), **CLOSE)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), **CLOSE)  # with the running statistics
    assert [key for key, _ in ours.named_parameters()] == [
        key for key, _ in theirs.named_parameters()
    ]  # for optimisers


@pytest.mark.parametrize(("name", "kind"), DGL_FAILS)
def test_an_empty_graph_that_dgl_fails_on_gives_what_its_nodes_would_get_alone(dgl, dgl_nn, name, kind):
    case = CASES[name]
    (theirs, ours), g = pair(case.make, dgl_nn), graph_of(fanin, kind)
    inputs, count = inputs_for(case, g), g.num_nodes()
    beside_others = dgl.batch([graph_of(dgl, kind), graph_of(dgl, "graph")])
    more = inputs_for(case, beside_others)
    more["x"] = torch.cat([inputs["x"], more["x"][count:]])

    expected = theirs(beside_others, *more.values())[:count]

    torch.testing.assert_close(run(case, ours, g, inputs), results_of(theirs, expected, inputs.values()), **CLOSE)


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.NNConv((6, 2), 4, Linear(3, 24), residual=True),
        lambda nn: nn.EdgeGATConv((6, 2), 3, 4, 2, **ALLOW),
    ],
)
def test_the_two_ends_may_have_different_widths(agree, make):
    agree(make, "bipartite", (leaf(5, 6), leaf(8, 2)), leaf(24, 3))


@pytest.mark.parametrize(
    "make",
    [lambda nn: nn.NNConv(6, 2, Linear(20, 12)), lambda nn: nn.EdgeGATConv(6, 20, 4, 2, **ALLOW)],
)
def test_edge_features_too_wide_to_sum_first_give_the_same(agree, make):
    agree(make, "graph", leaf(9, 6), leaf(30, 20))


@pytest.mark.parametrize(
    ("make", "edge_width"),
    [
        (lambda nn: nn.APPNPConv(2, 0.1), 0),
        (lambda nn: nn.TAGConv(6, 4), 0),
        (lambda nn: nn.EdgeConv(6, 4, **ALLOW), 0),
        (lambda nn: nn.GINEConv(Linear(6, 4)), 6),
        (lambda nn: nn.EdgeGATConv(6, 3, 4, 2, **ALLOW), 3),
        (lambda nn: nn.GlobalAttentionPooling(Linear(6, 1)), 0),
    ],
)
def test_rows_may_have_further_axes(agree, make, edge_width):
    agree(make, "graph", leaf(9, 2, 6), *[leaf(30, 2, edge_width)] * bool(edge_width))


def test_dropout_draws_what_dgls_draws(agree):
    x = leaf(9, 6)

    agree(lambda nn: nn.APPNPConv(3, 0.1, edge_drop=0.5), "graph", x)
    agree(lambda nn: nn.APPNPConv(3, 0.1, edge_drop=0.5), "graph", x, (torch.rand(30) + 1).requires_grad_())
    agree(lambda nn: nn.EdgeGATConv(6, 3, 4, 2, 0.3, 0.5, **ALLOW), "graph", x, leaf(30, 3))
    agree(lambda nn: nn.HGTConv(6, 4, 2, 2, 3, 0.5), "graph", x, torch.arange(9) % 2, torch.arange(30) % 3)


@pytest.mark.parametrize("options", [{"momentum": None}, {"momentum": 0.5}, {"affine": False}])
def test_edge_conv_keeps_the_running_statistics_of_any_batch_norm(agree, options):
    def make(nn):
        layer = nn.EdgeConv(6, 4, True, True)
        layer.bn = torch.nn.BatchNorm1d(4, **options)
        return layer

    agree(make, "graph", leaf(9, 6), calls=3)


@pytest.mark.parametrize("change", ["train", "eval", "replace"])
def test_dropout_follows_its_own_module_and_not_the_layer(agree, change):
    def changed(layer, name):
        layer.train(change != "train")
        if change == "replace":
            setattr(layer, name, torch.nn.Identity())
        else:
            getattr(layer, name).train(change == "train")
        return layer

    x = leaf(9, 6)

    agree(lambda nn: changed(nn.APPNPConv(2, 0.1, 0.5), "edge_drop"), "graph", x)
    agree(lambda nn: changed(nn.GATConv(6, 4, 2, 0, 0.5, **ALLOW), "attn_drop"), "graph", x)
    agree(lambda nn: changed(nn.EdgeGATConv(6, 3, 4, 2, 0, 0.5, **ALLOW), "attn_drop"), "graph", x, leaf(30, 3))


def test_edge_conv_takes_a_batch_norm_whose_statistics_were_removed(agree):
    def make(nn):
        layer = nn.EdgeConv(6, 4, True, True)
        layer.bn.running_mean = layer.bn.running_var = None
        return layer

    agree(make, "graph", leaf(9, 6))


def test_a_node_with_no_edges_is_left_out_of_edge_convs_statistics(dgl, dgl_nn):
    layers, x = pair(lambda nn: nn.EdgeConv(6, 4, True, True), dgl_nn), torch.randn(9, 6)
    x[-1] = torch.nan

    found = [
        (layer(graph_of(library, "graph"), x), layer.state_dict())
        for layer, library in zip(layers, (dgl, fanin), strict=True)
    ]

    torch.testing.assert_close(*found, **CLOSE)


def test_a_gated_layer_may_have_no_biases_or_no_input(agree):
    def without_biases(nn):
        layer = nn.GatedGraphConv(6, 8, 2, 3)
        layer.linears[1].bias = None
        return layer

    agree(without_biases, "graph", leaf(9, 6), torch.arange(30) % 3)
    agree(lambda nn: nn.GatedGraphConv(0, 8, 2, 3), "graph", leaf(9, 0), torch.arange(30) % 3)


@pytest.mark.filterwarnings("ignore:torch.ao.quantization", "ignore:torch.quantize_per_tensor")
def test_set2set_runs_with_a_quantised_lstm(dgl, dgl_nn):
    layers, x = pair(lambda nn: nn.Set2Set(6, 2, 1), dgl_nn), torch.randn(15, 6)

    found = [
        torch.ao.quantization.quantize_dynamic(layer)(graph_of(library, "batch"), x)
        for layer, library in zip(layers, (dgl, fanin), strict=True)
    ]

    torch.testing.assert_close(*found, **CLOSE)


def test_the_tables_by_type_may_be_parametrised(dgl_nn):
    layers = pair(lambda nn: nn.HeteroEmbedding({"user": 3}, 4), dgl_nn)

    for layer in layers:
        torch.nn.utils.parametrize.register_parametrization(layer.embeds["user"], "weight", torch.nn.Tanh())

    torch.testing.assert_close(*(layer.weight for layer in layers))


def test_lambda_max_may_be_a_list_and_edge_types_may_be_floats(agree):
    agree(lambda nn: nn.ChebConv(6, 4, 3), "batch", leaf(15, 6), [1.5, 2, 1.2])
    agree(lambda nn: nn.GatedGraphConv(6, 8, 2, 3), "graph", leaf(9, 6), torch.arange(30.0) % 3)


def test_a_transformer_too_large_to_join_its_heads_gives_the_same(dgl, dgl_nn):
    theirs, ours = pair(lambda nn: nn.HGTConv(6, 32, 2, 2, 3, 0.0), dgl_nn)
    edges = tuple(torch.randint(300, (2, 3000)))
    inputs = leaf(300, 6), torch.randint(2, (300,)), torch.randint(3, (3000,))

    found = results_of(ours, ours(fanin.graph(edges, num_nodes=300), *inputs), inputs)

    expected = results_of(theirs, theirs(dgl.graph(edges, num_nodes=300), *inputs), inputs)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_a_cached_layer_keeps_its_first_hops(dgl, dgl_nn):
    first, second = torch.randn(2, 9, 6)
    outs = []
    for layer, library in zip(pair(lambda nn: nn.SGConv(6, 4, 2, True, **ALLOW), dgl_nn), (dgl, fanin), strict=True):
        outs.append([layer(graph_of(library, "graph"), x) for x in (first, second)])

    torch.testing.assert_close(*outs)
    assert torch.equal(*outs[1])


@pytest.mark.parametrize("kind", SQUARE[:2])
def test_a_sequence_passes_one_graph_to_each_module(agree, kind):
    def make(nn):
        parts = OrderedDict(edges=nn.GINEConv(Linear(6, 4)), hops=nn.TAGConv(4, 4), pool=nn.SumPooling())
        return nn.Sequential(parts)

    g = graph_of(fanin, kind)

    agree(make, kind, leaf(g.num_nodes(), 6), leaf(g.num_edges(), 6))


def test_a_sequence_takes_a_block_for_each_module_and_spreads_tuples(dgl, dgl_nn):
    class Both(torch.nn.Module):
        def forward(self, g, x):
            return x[: g.num_dst_nodes()], torch.ones(24, 6)

    x, outs = leaf(12, 6), []
    layers = pair(lambda nn: nn.Sequential(Both(), nn.GINEConv(Linear(6, 4))), dgl_nn)
    for layer, library in zip(layers, (dgl, fanin), strict=True):
        blocks = [library.create_block(([11], [0]), 12, 9), graph_of(library, "block")]
        outs.append(results_of(layer, layer(blocks, x), [x]))

    torch.testing.assert_close(*outs, **CLOSE)


def test_the_modules_by_type_give_what_dgls_give(dgl_nn):
    relation = "user", "buys", "item"
    cases = [
        (lambda nn: nn.HeteroLinear({"user": 3, relation: 2}, 4), {"user": leaf(5, 3), relation: leaf(0, 2)}),
        (lambda nn: nn.HeteroLinear({"user": 3, "item": 2}, 4, bias=False), {"item": leaf(2, 2)}),
        (lambda nn: nn.HeteroEmbedding({"user": 3, relation: 7}, 4), {relation: torch.tensor([6, 0, 6])}),
    ]
    for make, given in cases:
        found = []
        for layer in pair(make, dgl_nn):
            out = layer(given)
            found.append((out, results_of(layer, tuple(out.values()), given.values()), getattr(layer, "weight", {})))
        torch.testing.assert_close(*found)


def test_mixtures_of_bases_are_dgls(dgl_nn):
    layers = pair(lambda nn: nn.WeightBasis((2, 3, 4), 2, 5), dgl_nn)
    torch.testing.assert_close(*(results_of(layer, layer(), []) for layer in layers))

    for regularizer in (None, "basis", "bdd"):
        layers = pair(lambda nn, how=regularizer: nn.TypedLinear(4, 6, 3, how, 2), dgl_nn)
        torch.testing.assert_close(*(layer.get_weight() for layer in layers))


def test_the_layers_run_by_relation_on_a_heterograph(dgl, dgl_nn):
    def make(nn):
        return nn.HeteroGraphConv({"buys": nn.EdgeGATConv(6, 3, 2, 1), "likes": nn.EdgeGATConv(6, 3, 2, 1)}, "max")

    edges = {("user", "buys", "item"): ([0, 2, 2], [1, 0, 1]), ("user", "likes", "item"): ([1], [2])}
    x, on_edges = {"user": leaf(3, 6), "item": leaf(3, 6)}, {"buys": (leaf(3, 3),), "likes": (leaf(1, 3),)}

    found = [
        results_of(layer, layer(library.heterograph(edges), x, on_edges)["item"], [*x.values(), *on_edges.values()])
        for layer, library in zip(pair(make, dgl_nn), (dgl, fanin), strict=True)
    ]

    torch.testing.assert_close(*found, **CLOSE)


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.SGConv(60, 90),
        lambda nn: nn.TAGConv(60, 900),
        lambda nn: nn.NNConv(60, 90, torch.tanh, residual=True),
        lambda nn: nn.GatedGraphConv(60, 200, 1, 2),
        lambda nn: nn.EdgeGATConv(60, 30, 90, 8),
        lambda nn: nn.HGTConv(60, 20, 2, 3, 4),
        lambda nn: nn.WeightBasis((20, 30), 20, 50),
        lambda nn: nn.HeteroEmbedding({"user": 90}, 60),
    ],
)
def test_new_weights_have_the_spread_of_dgls(dgl_nn, make):
    torch.manual_seed(0)

    spreads = [{key: x.square().mean().sqrt() for key, x in make(lib).state_dict().items()} for lib in (nn, dgl_nn)]

    torch.testing.assert_close(*spreads, rtol=0.15, atol=0)
