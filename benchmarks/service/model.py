"""The graph and the model that the serving benchmark asks about."""

import numpy as np
import torch
from torch import Tensor

import fanin

WIDTH, CLASSES = 64, 16
DEGREE = 10


def power_law(nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Edges and features. At either end, the share of nodes with degree k falls as k^-3."""
    random = np.random.default_rng(0)
    src, dst = random.permutation(nodes)[(nodes * random.random((2, DEGREE * nodes)) ** 2).astype(np.int64)]
    return src, dst, random.standard_normal((nodes, WIDTH), np.float32)


class Sage(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = fanin.nn.SAGEConv(WIDTH, WIDTH, "mean"), fanin.nn.SAGEConv(WIDTH, CLASSES, "mean")

    def forward(self, g: fanin.Graph, x: Tensor) -> Tensor:
        return self.second(g, self.first(g, x).relu())
