"""A DGL program: regression on molecules from a saved file. It writes the file if it is not there."""

import json
import os

import dgl
import dgl.nn.pytorch as dglnn
import torch
from dgl.data import DGLDataset
from dgl.data.utils import load_graphs, save_graphs, split_dataset
from dgl.dataloading import GraphDataLoader
from torch import nn

ATOMS, BONDS, WIDTH = 5, 3, 16


def random_molecule(generator):
    size = int(torch.randint(4, 14, (), generator=generator))
    children = torch.arange(1, size)
    parents = (torch.rand(size - 1, generator=generator) * children).long()
    g = dgl.DGLGraph()
    g.add_nodes(size, {"atom": torch.randint(ATOMS, (size,), generator=generator)})
    g.add_edges(parents, children, {"bond": torch.randint(BONDS, (size - 1,), generator=generator)})
    return dgl.add_reverse_edges(g, copy_edata=True)


def energy(g):
    src, dst = g.edges()
    return ((g.ndata["atom"][src] == g.ndata["atom"][dst]) * (1 + g.edata["bond"])).sum() / 8


class Molecules(DGLDataset):
    def __init__(self):
        super().__init__("molecules", raw_dir=".", transform=dgl.Compose([dgl.AddSelfLoop(fill_data=0.0)]))

    def has_cache(self):
        return os.path.exists(f"{self.save_path}/graphs.bin")

    def process(self):
        generator = torch.Generator().manual_seed(0)
        self.graphs = [random_molecule(generator) for _ in range(160)]
        self.energies = torch.stack([energy(g) for g in self.graphs])

    def save(self):
        save_graphs(f"{self.save_path}/graphs.bin", self.graphs, {"energy": self.energies})

    def load(self):
        self.graphs, labels = load_graphs(f"{self.save_path}/graphs.bin")
        self.energies, self.was_loaded = labels["energy"], True

    def __getitem__(self, index):
        return self._transform(self.graphs[index]), self.energies[index]

    def __len__(self):
        return len(self.graphs)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.atoms, self.bonds = nn.Embedding(ATOMS, WIDTH), nn.Embedding(BONDS, WIDTH)
        self.first = dglnn.GINEConv(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()), learn_eps=True)
        self.second = dglnn.NNConv(WIDTH, WIDTH, nn.Linear(WIDTH, WIDTH * WIDTH), "mean", residual=True)
        self.weighed, self.attended = dglnn.WeightAndSum(WIDTH), dglnn.Set2Set(WIDTH, 2, 1)
        self.out = nn.Linear(3 * WIDTH, 1)

    def forward(self, g):
        bonds = self.bonds(g.edata["bond"])
        h = self.first(g, self.atoms(g.ndata["atom"]), bonds)
        h = torch.tanh(self.second(g, h, bonds))
        return self.out(torch.cat([self.weighed(g, h), self.attended(g, h)], 1)).squeeze(1)


molecules = Molecules()
train, test = split_dataset(molecules, [0.8, 0.2], shuffle=True, random_state=0)
model = Network()
torch.manual_seed(0)
for _, parameter in sorted(model.named_parameters()):
    nn.init.normal_(parameter, std=0.2)
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
loader = GraphDataLoader(train, batch_size=32, shuffle=True, generator=torch.Generator().manual_seed(0))
losses = []
for _ in range(6):
    for g, energies in loader:
        loss = nn.functional.mse_loss(model(g), energies)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
with torch.no_grad():
    predictions = torch.cat([model(g) for g, _ in GraphDataLoader(test, batch_size=10)])
print(json.dumps({"losses": losses, "predictions": predictions.tolist(), "loaded": hasattr(molecules, "was_loaded")}))
