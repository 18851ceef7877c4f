"""Simple Graph Convolution (Wu and others, 2019) on Cora: propagate twice, then fit a linear classifier.

    python clients/examples/sgc_cora.py CORA_DIR --url http://localhost:8000

CORA_DIR holds edges.csv, and nodes.npz with x, y, train_mask, val_mask and test_mask. The paper reports 81.0%.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import fanin
from fanin import ops

WEIGHT_DECAYS = (1e-6, 2e-6, 5e-6, 1e-5, 2e-5, 5e-5)


def propagate(g: fanin.Graph, hops: int) -> fanin.Value:
    """(D^-1/2 (A + I) D^-1/2)^hops x, as one lazy value and so one request."""
    scale = (g.in_degrees(lazy=True) + 1) ** -0.5
    h = g.ndata["x"]
    for _ in range(hops):
        h = h * scale
        h = (ops.copy_u_sum(g, h) + h) * scale
    return h


def fit(features: torch.Tensor, labels: torch.Tensor, weight_decay: float) -> torch.nn.Linear:
    torch.manual_seed(0)
    model = torch.nn.Linear(features.shape[1], int(labels.max()) + 1)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.2, weight_decay=weight_decay)
    for _ in range(100):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(features), labels).backward()
        optimiser.step()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cora", type=Path)
    parser.add_argument("--url", help="a running service; by default, embedded")
    args = parser.parse_args()

    nodes = {name: torch.from_numpy(array) for name, array in np.load(args.cora / "nodes.npz").items()}
    with fanin.connect(args.url) as client:
        g = client.load_graph(args.cora / "edges.csv", num_nodes=len(nodes["x"]))
        g.ndata["x"] = nodes["x"] / nodes["x"].sum(1, keepdim=True)
        features = propagate(g, hops=2).torch()

    def accuracy(model: torch.nn.Linear, split: str) -> float:
        mask = nodes[f"{split}_mask"]
        return (model(features[mask]).argmax(1) == nodes["y"][mask]).float().mean().item()

    train = nodes["train_mask"]
    models = [fit(features[train], nodes["y"][train], decay) for decay in WEIGHT_DECAYS]
    best = max(models, key=lambda model: accuracy(model, "val"))
    print(f"validation accuracy {accuracy(best, 'val'):.1%}, test accuracy {accuracy(best, 'test'):.1%}")


if __name__ == "__main__":
    main()
