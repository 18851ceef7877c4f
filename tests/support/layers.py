"""DGL's layers as cases that either library can build, and seeded graphs to run them on."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import Linear, ReLU, Sequential, Tanh

WIDTH, EDGE_WIDTH, NTYPES, ETYPES = 6, 3, 2, 3
SQUARE = ("graph", "batch", "int32", "no edges", "no nodes")  # whose sources are their destinations
BLOCKS = (*SQUARE, "block")
PAIRS = (*BLOCKS, "bipartite")
ALLOW = {"allow_zero_in_degree": True}


class Case(NamedTuple):
    make: Callable  # from a library's `nn`
    inputs: str = ""  # after the graph and `x`
    graphs: tuple = PAIRS
    keywords: tuple = ()


def mlp(*widths, activation=ReLU):
    return Sequential(Linear(*widths[:2]), activation(), Linear(*widths[1:]))


def with_negative_scales(layer):
    layer.bn.weight.data = torch.tensor([1.5, -2, 0.5, -1])
    layer.bn.running_mean.normal_()
    return layer


ATTENTION = (("get_attention", True),)
CONVOLUTIONS = {
    "APPNPConv": Case(lambda nn: nn.APPNPConv(3, 0.2), "", SQUARE),
    "APPNPConv, weighted": Case(lambda nn: nn.APPNPConv(2, 0.1), "weight", SQUARE),
    "SGConv": Case(lambda nn: nn.SGConv(WIDTH, 8, 2, **ALLOW), "", SQUARE),
    "SGConv, narrowing": Case(lambda nn: nn.SGConv(WIDTH, 1, 2, bias=False, **ALLOW), "weight", SQUARE),
    "SGConv, with a norm": Case(lambda nn: nn.SGConv(WIDTH, 4, norm=torch.nn.LayerNorm(WIDTH), **ALLOW), "", SQUARE),
    "TAGConv": Case(lambda nn: nn.TAGConv(WIDTH, 4, activation=torch.tanh), "", SQUARE),
    "TAGConv, weighted": Case(lambda nn: nn.TAGConv(WIDTH, 4, 1, bias=False), "weight", SQUARE),
    "ChebConv": Case(lambda nn: nn.ChebConv(WIDTH, 4, 3), "", SQUARE),
    "ChebConv, scaled": Case(lambda nn: nn.ChebConv(WIDTH, 4, 4, None, False), "eigenvalues", SQUARE),
    "ChebConv, one term": Case(lambda nn: nn.ChebConv(WIDTH, 4, 1, torch.tanh), "eigenvalues", SQUARE),
    "EdgeConv": Case(lambda nn: nn.EdgeConv(WIDTH, 4, **ALLOW)),
    "EdgeConv, batch norm": Case(lambda nn: with_negative_scales(nn.EdgeConv(WIDTH, 4, True, True))),
    "EdgeConv, fixed norm": Case(lambda nn: with_negative_scales(nn.EdgeConv(WIDTH, 4, True, True)).eval()),
    "NNConv": Case(lambda nn: nn.NNConv(WIDTH, 4, mlp(EDGE_WIDTH, 5, WIDTH * 4), residual=True), "edge"),
    "NNConv, sum": Case(lambda nn: nn.NNConv(WIDTH, WIDTH, Linear(EDGE_WIDTH, 36, False), "sum", True), "edge"),
    "NNConv, max": Case(lambda nn: nn.NNConv(WIDTH, 4, Linear(EDGE_WIDTH, 24), "max", bias=False), "edge"),
    "NNConv, by edge": Case(lambda nn: nn.NNConv(WIDTH, 4, Sequential(Linear(EDGE_WIDTH, 24), Tanh())), "edge"),
    "GINEConv": Case(lambda nn: nn.GINEConv(), "wide"),
    "GINEConv, with an MLP": Case(lambda nn: nn.GINEConv(mlp(WIDTH, 5, 4, activation=Tanh), 0.3, True), "wide"),
    "CFConv": Case(lambda nn: nn.CFConv(WIDTH, EDGE_WIDTH, 5, 4), "edge"),
    "GatedGraphConv": Case(lambda nn: nn.GatedGraphConv(WIDTH, 8, 2, ETYPES), "etype", SQUARE),
    "GatedGraphConv, one type": Case(lambda nn: nn.GatedGraphConv(WIDTH, WIDTH, 3, 1, bias=False), "", SQUARE),
    "EdgeGATConv": Case(lambda nn: nn.EdgeGATConv(WIDTH, EDGE_WIDTH, 4, 2, **ALLOW), "edge"),
    "EdgeGATConv, bare": Case(
        lambda nn: nn.EdgeGATConv(WIDTH, EDGE_WIDTH, 4, 2, 0, 0, 0.1, False, torch.tanh, True, False),
        "edge",
        keywords=ATTENTION,
    ),
    "HGTConv": Case(lambda nn: nn.HGTConv(WIDTH, 4, 2, NTYPES, ETYPES, 0.0, True), "ntype etype", BLOCKS),
    "HGTConv, same width": Case(lambda nn: nn.HGTConv(WIDTH, 3, 2, NTYPES, ETYPES).eval(), "ntype etype", BLOCKS),
}
POOLINGS = {
    "Set2Set": Case(lambda nn: nn.Set2Set(WIDTH, 3, 2), "", SQUARE),
    "WeightAndSum": Case(lambda nn: nn.WeightAndSum(WIDTH), "", SQUARE),
    "GlobalAttentionPooling": Case(lambda nn: nn.GlobalAttentionPooling(Linear(WIDTH, 1)), "", SQUARE),
    "GlobalAttentionPooling, with weights": Case(
        lambda nn: nn.GlobalAttentionPooling(Linear(WIDTH, 1), Linear(WIDTH, 4)), "", SQUARE, ATTENTION
    ),
    "SortPooling": Case(lambda nn: nn.SortPooling(4), "", SQUARE),
}
CASES = CONVOLUTIONS | POOLINGS


def random_edges(sources, destinations, count):
    """With parallel edges. The last source sends nothing, and the last destination gets nothing."""
    return torch.randint(sources - 1, (count,)), torch.randint(destinations - 1, (count,))


def graph_of(library, kind):
    torch.manual_seed(1)
    if kind == "block":
        return library.create_block(random_edges(9, 5, 24), 9, 5)
    if kind == "bipartite":
        return library.heterograph({("a", "to", "b"): random_edges(5, 8, 24)}, {"a": 5, "b": 8})
    if kind == "batch":
        return library.batch([library.graph(random_edges(n, n, 3 * n), num_nodes=n) for n in (5, 3, 7)])
    if kind.startswith("no "):
        return library.graph(([], []), num_nodes=0 if kind == "no nodes" else 4)
    return library.graph(random_edges(9, 9, 30), num_nodes=9, idtype=torch.int32 if kind == "int32" else torch.int64)


def inputs_for(case, g):
    """Seeded features by name, in the order that the layer takes them."""
    torch.manual_seed(2)
    nodes, edges = g.num_src_nodes(), g.num_edges()
    known = {
        "x": torch.randn(nodes, WIDTH),
        "weight": torch.rand(edges) + 0.5,
        "edge": torch.randn(edges, EDGE_WIDTH),
        "wide": torch.randn(edges, WIDTH),
        "eigenvalues": torch.rand(g.batch_size) + 1,
        "ntype": torch.randint(NTYPES, (nodes,)),
        "etype": torch.randint(ETYPES, (edges,)),
    }
    inputs = {name: known[name].requires_grad_(known[name].is_floating_point()) for name in ["x", *case.inputs.split()]}
    if len(g.ntypes) > 1 and not g.is_block:
        inputs["x"] = inputs["x"], torch.randn(g.num_dst_nodes(), WIDTH, requires_grad=True)
    return inputs


def built(case, nn):
    """With no parameter left at 0 or 1, where a mistake could hide."""
    torch.manual_seed(3)
    layer = case.make(nn)
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return layer


def results_of(layer, out, inputs):
    """The outputs, and the gradients of the parameters and the inputs. One that is never reached counts as 0."""
    outs = out if isinstance(out, tuple) else (out,)
    given = [x for each in inputs for x in (each if isinstance(each, tuple) else [each])]
    leaves = dict(layer.named_parameters()) | {i: x for i, x in enumerate(given) if getattr(x, "requires_grad", False)}
    loss = sum(x.sin().sum() for x in outs) + sum(0 * x.sum() for x in leaves.values())
    return outs, dict(zip(leaves, torch.autograd.grad(loss, list(leaves.values())), strict=True))


def run(case, layer, g, inputs):
    return results_of(layer, layer(g, *inputs.values(), **dict(case.keywords)), inputs.values())
