"""Accelerated layers give PyG's values and gradients."""

import re
import warnings

import pytest
import torch

pytest.importorskip("torch_geometric", exc_type=ImportError)

import torch_geometric.nn as pyg
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr, conv
from torch_geometric.utils import degree, scatter, softmax, to_torch_coo_tensor, to_torch_csr_tensor

import fanin.pyg
from fanin.transport import session
from tests.support import emulator, pyg_layers
from tests.support.machine import ROOT
from tests.support.pyg import assert_same_as_pyg
from tests.support.pyg_layers import CASES, METADATA, NODES, W, by_type, plain, sample, weighted, with_attr

LEFT_TO_PYG = set(re.findall(r"^\| `(\w+Conv)` \|", (ROOT / "docs/pyg.md").read_text(), re.MULTILINE))
FUSED = [name for name in CASES if name not in LEFT_TO_PYG]
pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:Converting sparse")


def test_every_layer_is_listed_and_four_in_five_are_fused():
    assert {*CASES, *pyg_layers.NEED_EXTENSIONS, "MessagePassing"} >= set(conv.__all__)
    assert len(FUSED) >= 0.8 * len(CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_layer_is_fused_unless_the_manual_says_why_not(name):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", fanin.FaninWarning)
        report = fanin.pyg.report(assert_same_as_pyg(*CASES[name]))

    assert (bool(report) and all(layer.fused for layer in report)) == (name in FUSED)
    assert sum(each.category is fanin.FaninWarning for each in said) == sum(not layer.fused for layer in report)


@pytest.mark.parametrize("name", FUSED)
def test_a_fused_layer_under_the_emulator(name, monkeypatch):
    client = emulator.connect()
    monkeypatch.setattr(session, "_session_near", lambda *_: client)

    _layer = assert_same_as_pyg(*CASES[name], strict=True, calls=1)

    assert client.info()["unnamed_graphs"]


def bipartite(layer, d):
    return layer((d.x, d.other[:-2]), d.edge_index)


def with_weights_returned(layer, d):
    return layer(d.x, d.edge_index, d.attr, return_attention_weights=True)


def on_matrix(convert):
    return lambda layer, d: layer(d.x, convert(d.edge_index.flip(0), d.weight.detach(), size=NODES))


def on_sorted_index(layer, d):
    return layer(d.x, EdgeIndex(d.edge_index, sparse_size=(NODES, NODES)).sort_by("col")[0])


class OwnAttention(MessagePassing):
    """PyG's utilities, an `aggregate` and an `update` of its own, and work in place."""

    def __init__(self):
        super().__init__(node_dim=0)
        self.score = torch.nn.Linear(2 * W, 1)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x, scale=degree(edge_index[0], len(x), x.dtype).view(-1, 1) + 1)

    def message(self, x_i, x_j, scale_j, index, size_i):
        weights = softmax(self.score(torch.cat([x_i, x_j], 1)), index, num_nodes=size_i)
        out = x_j - scatter(x_j, index, 0, size_i, "mean")[index]
        out /= scale_j * x_j.new_ones(W) + torch.pairwise_distance(x_i, x_j, keepdim=True)
        return torch.einsum("ef,eh->ef", out.relu_(), weights)

    def aggregate(self, inputs, index, dim_size):
        total = inputs.new_zeros(dim_size, W).index_add_(0, index, inputs)
        return total, scatter(inputs**2 + 1, index, 0, dim_size, "mul") / degree(index, dim_size).clamp(min=1)[:, None]

    def update(self, both, x):
        return torch.stack([*both, x]).mean(0)


def with_aggregation(made):
    return lambda: conv.SAGEConv(W, W, made()), plain


FORMS = {
    "bipartite": (lambda: conv.SAGEConv((W, W), W, "max"), bipartite),
    "bipartite attention": (lambda: conv.GATConv((W, W), 4, 2), bipartite),
    "no destinations": (lambda: conv.SAGEConv(W, W), lambda f, d: f((d.x, None), d.edge_index, size=(NODES, 21))),
    "other flow": (lambda: conv.GCNConv(W, W, flow="target_to_source", improved=True), weighted),
    "other flow's attention": (lambda: conv.GATv2Conv(W, 4, 2, flow="target_to_source"), plain),
    "nodes on axis 1": (lambda: conv.GCNConv(W, W), lambda f, d: f(torch.stack([d.x, d.other]), d.edge_index)),
    "nodes on the last axis": (lambda: conv.SimpleConv("mean", node_dim=-1), lambda f, d: f(d.x.T, d.edge_index)),
    "cached": (lambda: conv.GCNConv(W, W, cached=True), plain),
    "in parts": (lambda: conv.GCNConv(W, W, decomposed_layers=2), plain),
    "dropout and weights": (lambda: conv.GATConv(W, 4, 2, dropout=0.4, edge_dim=3), with_weights_returned),
    "weights kept by message": (lambda: conv.TransformerConv(W, 4, 2, dropout=0.4, edge_dim=3), with_weights_returned),
    "loops filled by a sum": (lambda: conv.GATv2Conv(W, 4, edge_dim=3, fill_value="add"), with_attr),
    "EdgeIndex": (lambda: conv.SAGEConv(W, W), on_sorted_index),
    "EdgeIndex with loops": (lambda: conv.GATConv(W, W), on_sorted_index),
    "CSR": (lambda: conv.SAGEConv(W, W), on_matrix(to_torch_csr_tensor)),
    "CSR normalised": (lambda: conv.GCNConv(W, W), on_matrix(to_torch_csr_tensor)),
    "CSR attention": (lambda: conv.GATConv(W, 4, 2), on_matrix(to_torch_csr_tensor)),
    "COO": (lambda: conv.GINConv(torch.nn.Linear(W, W)), on_matrix(to_torch_coo_tensor)),
    "several aggregations": with_aggregation(lambda: ["mean", "max", "var", "std", "mul"]),
    "summed aggregations": with_aggregation(lambda: aggr.MultiAggregation(["min", "softmax"], mode="sum")),
    "softmax": with_aggregation(lambda: aggr.SoftmaxAggregation(learn=True, channels=W)),
    "softmax without its gradient": with_aggregation(lambda: aggr.SoftmaxAggregation(semi_grad=True)),
    "power mean": with_aggregation(lambda: aggr.PowerMeanAggregation(2.0, learn=True)),
    "own layer": (OwnAttention, plain),
    "to_hetero": (lambda: pyg.to_hetero(pyg.GAT(W, W, 2, add_self_loops=False), METADATA), by_type),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_call_is_fused(name):
    report = fanin.pyg.report(assert_same_as_pyg(*FORMS[name], strict=True))

    assert report and all(layer.fused for layer in report)


@pytest.mark.parametrize("count", [0, 1, 2])
@pytest.mark.parametrize("name", ["GCNConv", "GATConv", "PNAConv", "EdgeConv"])
def test_graphs_with_almost_no_edges(name, count):
    d = sample()
    d.edge_index = d.edge_index[:, :count]  # the first is a self-loop

    assert_same_as_pyg(*CASES[name], d, strict=True)
