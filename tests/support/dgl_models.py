"""Models as a DGL user writes them. The loader gives `dgl` its meaning: DGL itself, or Fanin."""

import math

import dgl
import dgl.function as fn
import torch
from dgl.base import DGLError
from dgl.nn.functional import edge_softmax
from dgl.nn.pytorch import GraphConv, HeteroGraphConv, SAGEConv
from dgl.nn.pytorch.glob import AvgPooling
from dgl.utils import expand_as_pair
from torch import nn


class APPNP(nn.Module):
    """Predict, then propagate by personalised PageRank (Gasteiger and others, 2019)."""

    def __init__(self, width, classes, steps=3, teleport=0.2):
        super().__init__()
        self.predict = nn.Sequential(nn.Linear(width, 8), nn.Tanh(), nn.Linear(8, classes))
        self.steps, self.teleport = steps, teleport

    def forward(self, g, x, weight):
        g = g.local_var()
        g.ndata["norm"] = g.in_degrees().clamp(min=1).to(x).rsqrt().to(g.device).unsqueeze(1)
        g.apply_edges(fn.u_mul_v("norm", "norm", "w"))
        g.edata["w"] = g.edata["w"] * weight
        h = first = self.predict(x)
        for _ in range(self.steps):
            g.ndata["h"] = h
            g.update_all(fn.u_mul_e("h", "w", "m"), fn.sum("m", "h"))
            h = (1 - self.teleport) * g.ndata.pop("h") + self.teleport * first
        return h


class EdgeConditioned(nn.Module):
    """Each edge's features make its matrix (Simonovsky and Komodakis, 2017). A GRU updates, and attention reads out."""

    def __init__(self, width, edge_width):
        super().__init__()
        self.width, self.matrices = width, nn.Linear(edge_width, width * width)
        self.gru, self.gate, self.pool = nn.GRUCell(width, width), nn.Linear(width, 1), AvgPooling()

    def message(self, edges):
        return {"m": torch.bmm(edges.src["h"].unsqueeze(1), edges.data["matrix"]).squeeze(1)}

    def update(self, nodes):
        return {"h": self.gru(nodes.data["received"], nodes.data["own"])}

    def forward(self, g, x, edge_x):
        if not g.is_homogeneous:
            raise DGLError("this model takes one relation")
        with g.local_scope():
            sources, own = expand_as_pair(x, g)
            g.srcdata.update({"h": sources})
            g.dstdata.update({"own": own})
            g.edata["matrix"] = self.matrices(edge_x).view(g.number_of_edges(), self.width, self.width)
            g.update_all(self.message, fn.mean("m", "received"), self.update)
            h = g.dstdata["h"]
            g.ndata["gate"] = self.gate(h - dgl.broadcast_nodes(g, self.pool(g, h)))
            g.ndata["share"] = dgl.softmax_nodes(g, "gate")
            return dgl.sum_nodes(g, "h", "share")


class HeteroTransformer(nn.Module):
    """Attention with weights by node type and by relation, normalised across relations (Hu and others, 2020)."""

    def __init__(self, ntypes, etypes, width, heads=2):
        super().__init__()
        self.heads, size = heads, width // heads
        self.project = nn.ModuleDict({ntype: nn.Linear(width, 3 * width) for ntype in ntypes})
        self.mix = nn.ModuleDict({ntype: nn.Linear(width, width) for ntype in ntypes})
        self.for_keys, self.for_values = (nn.Parameter(torch.randn(len(etypes), heads, size, size)) for _ in range(2))

    def forward(self, g, xs):
        with g.local_scope():
            parts = {t: self.project[t](xs[t]).view(g.num_nodes(t), 3, self.heads, -1).unbind(1) for t in g.ntypes}
            for src, name, dst in g.canonical_etypes:
                relation, number = g[src, name, dst], g.get_etype_id(name)
                relation.srcdata["k"] = torch.einsum("nhi,hio->nho", parts[src][0], self.for_keys[number])
                relation.srcdata[f"v{name}"] = torch.einsum("nhi,hio->nho", parts[src][1], self.for_values[number])
                relation.dstdata["q"] = parts[dst][2] / math.sqrt(parts[dst][2].shape[-1])
                relation.apply_edges(fn.v_dot_u("q", "k", "score"))
            for (_, name, _), attention in edge_softmax(g, g.edata["score"]).items():
                g.edges[name].data["a"] = attention
            g.multi_update_all({name: (fn.u_mul_e(f"v{name}", "a", "m"), fn.sum("m", "h")) for name in g.etypes}, "sum")
            return {t: xs[t] + self.mix[t](h.flatten(1).tanh()) for t, h in g.ndata["h"].items()}


class ByRelation(nn.Module):
    """The library's own layers, one for each relation."""

    def __init__(self, etypes, width):
        super().__init__()
        layers = [GraphConv(width, width), *(SAGEConv(width, width, "mean") for _ in etypes[1:])]
        self.conv = HeteroGraphConv(dict(zip(etypes, layers, strict=True)), "mean")

    def forward(self, g, xs):
        return dgl.apply_each(self.conv(g, xs), torch.tanh)
