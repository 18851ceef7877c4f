"""Every layer of `torch_geometric.nn.conv`, with a call of it on a small graph."""

import types

import torch
from torch import nn
from torch_geometric.nn import conv

NODES, EDGES, WIDTH = 23, 90, 8
RELATIONS = [("a", "r", "a"), ("a", "s", "b"), ("b", "t", "a")]
METADATA = ["a", "b"], RELATIONS


def sample(seed=0, dtype=torch.float64):
    """It has self-loops, a repeated edge, and nodes with no edges."""
    random = torch.Generator().manual_seed(seed)

    def rows(*shape):
        return torch.rand(shape, generator=random, dtype=dtype).add(0.1).requires_grad_()

    def edges(count):
        return torch.randint(NODES - 3, (2, count), generator=random)

    index = edges(EDGES)
    index[:, :3] = torch.tensor([[4, 4, 5], [4, 7, 5]])
    index[:, 3] = index[:, 1]
    return types.SimpleNamespace(
        x=rows(NODES, WIDTH),
        other=rows(NODES, WIDTH),
        pos=rows(NODES, 3),
        normal=rows(NODES, 3),
        edge_index=index,
        weight=rows(EDGES),
        attr=rows(EDGES, 3),
        edge_type=torch.arange(EDGES) % 3,
        node_type=torch.arange(NODES) % 2,
        typed={relation: edges(40) for relation in RELATIONS},
    )


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.Tanh(), nn.Linear(WIDTH, outputs))


def plain(layer, d):
    return layer(d.x, d.edge_index)


def weighted(layer, d):
    return layer(d.x, d.edge_index, d.weight)


def with_attr(layer, d):
    return layer(d.x, d.edge_index, d.attr)


def with_types(layer, d):
    return layer(d.x, d.edge_index, d.edge_type)


def with_pos(layer, d):
    return layer(d.x, d.pos, d.edge_index)


def with_first(layer, d):
    return layer(d.x, d.other, d.edge_index)


def by_type(layer, d):
    return layer({"a": d.x, "b": d.other}, d.typed)


def mesh(layer, d):
    """Each of a mesh's edges has exactly four neighbours."""
    return layer(d.x, torch.stack([torch.arange(4 * NODES) * 7 % NODES, torch.arange(4 * NODES) // 4]))


W, DEGREES = WIDTH, torch.tensor([3, 5, 7, 5, 3])
AGGREGATORS, SCALERS = ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"]
CASES = {
    "SimpleConv": (lambda: conv.SimpleConv(combine_root="self_loop"), weighted),
    "GCNConv": (lambda: conv.GCNConv(W, W), plain),
    "ChebConv": (lambda: conv.ChebConv(W, W, 3), plain),
    "SAGEConv": (lambda: conv.SAGEConv(W, W), plain),
    "GraphConv": (lambda: conv.GraphConv(W, W), weighted),
    "GatedGraphConv": (lambda: conv.GatedGraphConv(W, 2), plain),
    "ResGatedGraphConv": (lambda: conv.ResGatedGraphConv(W, W), plain),
    "GATConv": (lambda: conv.GATConv(W, 4, 2), plain),
    "GATv2Conv": (lambda: conv.GATv2Conv(W, 4, 2), plain),
    "TransformerConv": (lambda: conv.TransformerConv(W, 4, 2, edge_dim=3, beta=True), with_attr),
    "AGNNConv": (conv.AGNNConv, plain),
    "TAGConv": (lambda: conv.TAGConv(W, W, 2), plain),
    "GINConv": (lambda: conv.GINConv(mlp(W, W), train_eps=True), plain),
    "GINEConv": (lambda: conv.GINEConv(mlp(W, W), edge_dim=3), with_attr),
    "ARMAConv": (lambda: conv.ARMAConv(W, W, num_stacks=2, num_layers=2), plain),
    "SGConv": (lambda: conv.SGConv(W, W, 2), weighted),
    "SSGConv": (lambda: conv.SSGConv(W, W, 0.1, 2), plain),
    "APPNP": (lambda: conv.APPNP(3, 0.1), plain),
    "MFConv": (lambda: conv.MFConv(W, W), plain),
    "RGCNConv": (lambda: conv.RGCNConv(W, W, 3), with_types),
    "FastRGCNConv": (lambda: conv.FastRGCNConv(W, W, 3), with_types),
    "RGATConv": (lambda: conv.RGATConv(W, 4, 3, heads=2), with_types),
    "SignedConv": (lambda: conv.SignedConv(W, W, True), lambda f, d: f(d.x, d.edge_index, d.typed[RELATIONS[0]])),
    "DNAConv": (lambda: conv.DNAConv(W, 2), lambda f, d: f(torch.stack([d.x, d.other], 1), d.edge_index)),
    "PointNetConv": (lambda: conv.PointNetConv(mlp(W + 3, W)), with_pos),
    "GMMConv": (lambda: conv.GMMConv(W, W, 3, 2), with_attr),
    "NNConv": (lambda: conv.NNConv(W, 4, mlp(3, 4 * W)), with_attr),
    "CGConv": (lambda: conv.CGConv(W, 3), with_attr),
    "EdgeConv": (lambda: conv.EdgeConv(mlp(2 * W, W)), plain),
    "PPFConv": (
        lambda: conv.PPFConv(mlp(W + 4, W)),
        lambda f, d: f(d.x, d.pos.detach(), d.normal.detach(), d.edge_index),
    ),
    "FeaStConv": (lambda: conv.FeaStConv(W, 4, 2), plain),
    "PointTransformerConv": (lambda: conv.PointTransformerConv(W, W), with_pos),
    "HypergraphConv": (lambda: conv.HypergraphConv(W, W), plain),
    "LEConv": (lambda: conv.LEConv(W, W), weighted),
    "PNAConv": (lambda: conv.PNAConv(W, W, AGGREGATORS, SCALERS, DEGREES, towers=2), plain),
    "ClusterGCNConv": (lambda: conv.ClusterGCNConv(W, W, 0.5), plain),
    "GENConv": (lambda: conv.GENConv(W, W, learn_t=True), plain),
    "GCN2Conv": (lambda: conv.GCN2Conv(W, 0.1, 0.5, 1), with_first),
    "WLConvContinuous": (conv.WLConvContinuous, weighted),
    "FiLMConv": (lambda: conv.FiLMConv(W, W, 3), with_types),
    "SuperGATConv": (lambda: conv.SuperGATConv(W, 4, 2).eval(), plain),
    "FAConv": (lambda: conv.FAConv(W), with_first),
    "EGConv": (lambda: conv.EGConv(W, W, ["symnorm", "max", "std"], 2, 2), plain),
    "PDNConv": (lambda: conv.PDNConv(W, W, 3, 4), with_attr),
    "GeneralConv": (lambda: conv.GeneralConv(W, W, 3, attention=True, heads=2), with_attr),
    "HGTConv": (lambda: conv.HGTConv(W, W, METADATA, 2), by_type),
    "HEATConv": (
        lambda: conv.HEATConv(W, 4, 2, 3, 2, 3, 2, heads=2),
        lambda f, d: f(d.x, d.edge_index, d.node_type, d.edge_type, d.attr),
    ),
    "HeteroConv": (lambda: conv.HeteroConv({relation: conv.SAGEConv(W, W) for relation in RELATIONS}), by_type),
    "HANConv": (lambda: conv.HANConv(W, W, METADATA, 2), by_type),
    "LGConv": (conv.LGConv, plain),
    "PointGNNConv": (lambda: conv.PointGNNConv(mlp(W, 3), mlp(W + 3, W), mlp(W, W)), with_pos),
    "GPSConv": (lambda: conv.GPSConv(W, conv.GCNConv(W, W), 2), plain),
    "AntiSymmetricConv": (lambda: conv.AntiSymmetricConv(W, num_iters=2), plain),
    "DirGNNConv": (lambda: conv.DirGNNConv(conv.SAGEConv(W, W)), plain),
    "MixHopConv": (lambda: conv.MixHopConv(W, W), plain),
    "MeshCNNConv": (lambda: conv.MeshCNNConv(W, W), mesh),
    "WLConv": (conv.WLConv, lambda f, d: f(d.node_type, d.edge_index)),
}
# They need pyg-lib, torch-cluster, torch-sparse, cuGraph or dgNN.
NEED_EXTENSIONS = {
    *("CuGraphSAGEConv", "CuGraphGATConv", "CuGraphRGCNConv", "FusedGATConv"),
    *("GravNetConv", "DynamicEdgeConv", "XConv", "SplineConv", "PANConv"),
}
