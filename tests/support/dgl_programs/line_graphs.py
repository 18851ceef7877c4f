"""A DGL program: a network on a graph and on its line graph, which finds two communities."""

import json

import dgl
import dgl.function as fn
import networkx as nx
import torch
from dgl.nn.pytorch.conv import ChebConv, SGConv
from torch import nn

WIDTH, SIDE = 8, 12


def example(seed):
    g = dgl.from_networkx(nx.planted_partition_graph(2, SIDE, 0.5, 0.08, seed=seed))
    g.set_n_initializer(dgl.init.zero_initializer)
    g.nodes[[0, 1, SIDE, SIDE + 1]].data["hint"] = torch.tensor([[1.0], [1.0], [-1.0], [-1.0]])
    g.ndata["label"] = torch.arange(2 * SIDE) // SIDE
    return g, g.line_graph(backtracking=False)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.on_nodes, self.on_edges = (
            ChebConv(WIDTH, WIDTH, 3, activation=None),
            SGConv(WIDTH, WIDTH, 2, allow_zero_in_degree=True),
        )
        self.from_edges, self.from_nodes = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.norm = nn.BatchNorm1d(WIDTH)

    def forward(self, g, lines, x, y):
        with g.local_scope():
            g.ndata["x"], g.edata["y"] = x, y
            g.update_all(fn.copy_e("y", "m"), fn.mean("m", "around"))
            g.apply_edges(fn.u_add_v("x", "x", "ends"))
            x = self.on_nodes(g, x, [2.0] * g.batch_size) + self.from_edges(g.ndata["around"])
            y = self.on_edges(lines, y) + self.from_nodes(g.edata["ends"])
        return torch.tanh(self.norm(x)), torch.tanh(y)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.nodes, self.edges, self.out = nn.Linear(1, WIDTH), nn.Linear(1, WIDTH), nn.Linear(WIDTH, 2)
        self.layers = nn.ModuleList([Layer(), Layer()])

    def forward(self, g, lines):
        x, y = self.nodes(g.ndata["hint"]), self.edges(lines.in_degrees().float().unsqueeze(1) / SIDE)
        for layer in self.layers:
            x, y = layer(g, lines, x, y)
        return self.out(x)


g, lines = (dgl.batch(graphs) for graphs in zip(*map(example, range(8)), strict=True))
model = Network()
torch.manual_seed(0)
for _, parameter in sorted(model.named_parameters()):
    nn.init.normal_(parameter, std=0.4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.5)
losses = []
for _ in range(25):
    loss = nn.functional.cross_entropy(model(g, lines), g.ndata["label"])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(json.dumps({"losses": losses, "predictions": model(*example(99)).softmax(1)[:, 0].tolist()}))
