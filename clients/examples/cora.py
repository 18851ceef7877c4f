"""What the Cora examples share: the data, and full-batch training over several seeds.

CORA_DIR holds edges.csv, and nodes.npz with x, y, train_mask, val_mask and test_mask.
"""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import fanin


class Cora:
    def __init__(self, client: fanin.Client, folder: Path) -> None:
        nodes = {name: torch.from_numpy(array) for name, array in np.load(folder / "nodes.npz").items()}
        self.graph = client.load_graph(folder / "edges.csv", num_nodes=len(nodes["x"]))
        self.x, self.y = nodes["x"] / nodes["x"].sum(1, keepdim=True), nodes["y"]
        self.train, self.val, self.test = (nodes[f"{split}_mask"] for split in ("train", "val", "test"))
        self._words = self.x.nonzero(as_tuple=True)

    def x_with_dropout(self, rate: float, training: bool) -> Tensor:
        """Dropping only the few non-zero features is the same, and much faster."""
        if not training:
            return self.x
        return self.x.index_put(self._words, torch.nn.functional.dropout(self.x[self._words], rate))

    def accuracy(self, logits: Tensor, mask: Tensor) -> float:
        return (logits[mask].argmax(1) == self.y[mask]).float().mean().item()


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, epilog=__doc__)
    arguments.add_argument("cora", type=Path, metavar="CORA_DIR")
    arguments.add_argument("--url", help="a running service; by default, embedded")
    return arguments


def train(description: str | None, make_model: Callable[[Cora], torch.nn.Module], rate: float, epochs: int) -> None:
    """For each seed, report the test accuracy at the epoch with the least validation loss."""
    arguments = parser(description)
    arguments.add_argument("--seeds", type=int, default=5)
    arguments.add_argument("--epochs", type=int, default=epochs)
    args, results = arguments.parse_args(), []
    with fanin.connect(args.url) as client:
        data = Cora(client, args.cora)
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            results.append(_fit(make_model(data), data, rate, args.epochs))
            print(f"seed {seed}: {results[-1]:.1%}", flush=True)
    print(f"mean test accuracy {statistics.mean(results):.2%}")


def _fit(model: torch.nn.Module, data: Cora, rate: float, epochs: int) -> float:
    optimiser, history = torch.optim.Adam(model.parameters(), lr=rate, weight_decay=5e-4), []
    for _ in range(epochs):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model.train()()[data.train], data.y[data.train]).backward()
        optimiser.step()
        with torch.no_grad():
            logits = model.eval()()
        loss = torch.nn.functional.cross_entropy(logits[data.val], data.y[data.val])
        history.append((loss.item(), data.accuracy(logits, data.test)))
    return min(history, key=lambda epoch: epoch[0])[1]
