"""Link prediction on WN18RR with an R-GCN encoder and a DistMult decoder (Schlichtkrull and others, 2018).

WN18RR_DIR holds train.tsv and valid.tsv, of head, relation and tail. This is a short run, scored by how often a
held-out triple beats one with a random tail; it is not the paper's ranking protocol.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import fanin
from fanin.nn import RelGraphConv


class Model(nn.Module):
    def __init__(self, client: fanin.Client, triples: Tensor, entities: int, relations: int, width: int = 32) -> None:
        super().__init__()
        head, relation, tail = triples
        dst, self.types = torch.cat([tail, head]), torch.cat([relation, relation + relations])  # both directions
        self.graph = client.create_graph((torch.cat([head, tail]), dst), num_nodes=entities)
        self.norm = 1 / self.graph.in_degrees()[dst, None]
        self.entities = nn.Parameter(0.1 * torch.randn(entities, width))
        self.layers = nn.ModuleList(RelGraphConv(width, width, 2 * relations, "basis", 4) for _ in range(2))
        self.relations = nn.Parameter(torch.ones(relations, width))

    def margins(self, triples: Tensor) -> Tensor:
        """How much each triple outscores the same with a random tail."""
        h = self.entities
        for layer in self.layers:
            h = h + layer(self.graph, h, self.types, self.norm).tanh()
        head, relation, tail = triples
        return (h[head] * self.relations[relation] * (h[tail] - h[torch.randint_like(tail, len(h))])).sum(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="WN18RR_DIR")
    parser.add_argument("--url", help="a running service; by default, embedded")
    parser.add_argument("--epochs", type=int, default=30)
    args = parser.parse_args()

    splits = [
        np.loadtxt(args.folder / f"{name}.tsv", str, delimiter="\t", comments=None) for name in ("train", "valid")
    ]
    named = np.concatenate(splits).T
    entities, ends = np.unique(named[[0, 2]], return_inverse=True)
    relations, types = np.unique(named[1], return_inverse=True)
    (head, tail), sizes = ends.reshape(2, -1), list(map(len, splits))
    train, valid = torch.tensor(np.stack([head, types, tail])).split(sizes, 1)

    torch.manual_seed(0)
    with fanin.connect(args.url) as client:
        model = Model(client, train, len(entities), len(relations))
        optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
        for epoch in range(args.epochs):
            optimiser.zero_grad()
            loss = nn.functional.softplus(-model.margins(train)).mean()
            loss.backward()
            optimiser.step()
            print(f"epoch {epoch}: loss {loss.item():.3f}", flush=True)
        with torch.no_grad():
            print(f"held-out accuracy {(model.margins(valid) > 0).float().mean():.1%}")


if __name__ == "__main__":
    main()
