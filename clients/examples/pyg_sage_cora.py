"""Train PyG's GraphSAGE on mini-batches of Cora. This is a PyG script, but for where its loader comes from."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

from fanin.pyg import NeighborLoader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cora", type=Path, help="a folder with edges.csv and nodes.npz")
    folder = parser.parse_args().cora
    edges = np.loadtxt(folder / "edges.csv", np.int64, delimiter=",", skiprows=1)
    nodes = {name: torch.from_numpy(array) for name, array in np.load(folder / "nodes.npz").items()}
    data = Data(edge_index=torch.from_numpy(edges).t().contiguous(), **nodes)
    data.x = data.x / data.x.sum(1, keepdim=True)

    torch.manual_seed(0)
    loader = NeighborLoader(data, num_neighbors=[10, 10], input_nodes=data.train_mask, batch_size=35, shuffle=True)
    model = GraphSAGE(data.num_features, 32, num_layers=2, out_channels=int(data.y.max()) + 1, dropout=0.5)
    optimiser = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(30):
        for batch in loader:
            optimiser.zero_grad()
            logits = model(batch.x, batch.edge_index)[: batch.batch_size]
            torch.nn.functional.cross_entropy(logits, batch.y[: batch.batch_size]).backward()
            optimiser.step()

    is_right = model.eval()(data.x, data.edge_index).argmax(1) == data.y
    print(f"test accuracy {is_right[data.test_mask].float().mean():.1%}")


if __name__ == "__main__":
    main()
