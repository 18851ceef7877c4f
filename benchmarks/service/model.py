"""The graph and the model that the serving benchmark asks about."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

import fanin

WIDTH, CLASSES = 64, 16
DEGREE = 10

Block = tuple[Tensor, Tensor, int]  # sources, destinations, and how many of the first sources are destinations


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


@torch.no_grad()
def in_float64(sage: Sage, blocks: Sequence[Block], x: Tensor) -> Tensor:
    """The model's result, by plain torch."""
    h = x.double()
    for layer, (src, dst, count) in zip((sage.first, sage.second), blocks, strict=True):
        total = h.new_zeros(count, h.shape[1])
        for sources, destinations in zip(src.split(2**20), dst.split(2**20), strict=True):
            total.index_add_(0, destinations, h[sources])
        mean = total / dst.bincount(minlength=count).clamp(min=1)[:, None]
        h = h[:count] @ layer.fc_self.weight.double().T + layer.fc_self.bias + mean @ layer.fc_neigh.weight.double().T
        h = h.relu() if layer is sage.first else h
    return h


def in_pyg(sage: Sage) -> Callable[..., Tensor]:
    """PyG's layers on the model's own weights. They take features, each layer's edges, and a block's destinations."""
    from torch_geometric.nn import SAGEConv

    layers = []
    for ours in (sage.first, sage.second):
        layers.append(conv := SAGEConv(ours.fc_self.in_features, ours.fc_self.out_features))
        conv.lin_l.weight, conv.lin_l.bias = ours.fc_neigh.weight, ours.fc_self.bias
        conv.lin_r.weight = ours.fc_self.weight

    def forward(x: Tensor, graphs: Sequence[Tensor], counts: Sequence[int | None] = (None, None)) -> Tensor:
        h = layers[0]((x, x[: counts[0]]), graphs[0]).relu()
        return layers[1]((h, h[: counts[1]]), graphs[1])

    return forward
