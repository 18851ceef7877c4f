"""Train a two-layer GCN (Kipf and Welling, 2017) on Cora, embedded or through a service. The paper reports 81.5%."""

import cora
import torch
from torch import Tensor, nn

from fanin import ops


class GCN(nn.Module):
    def __init__(self, data: cora.Cora, hidden: int = 16) -> None:
        super().__init__()
        self.data, self.graph = data, data.graph.add_self_loop()
        scale = self.graph.in_degrees(lazy=True) ** -0.5
        self.graph.edata["norm"] = ops.u_mul_v(self.graph, scale, scale)
        self.norm = self.graph.edata["norm"]  # stays with the graph, so only features and their gradients travel
        self.first = nn.Parameter(nn.init.xavier_uniform_(torch.empty(data.x.shape[1], hidden)))
        self.second = nn.Parameter(nn.init.xavier_uniform_(torch.empty(hidden, int(data.y.max()) + 1)))

    def propagate(self, h: Tensor) -> Tensor:
        return ops.u_mul_e_sum(self.graph, h, self.norm).torch()

    def forward(self) -> Tensor:
        h = self.propagate(self.data.x_with_dropout(0.5, self.training) @ self.first).relu()
        return self.propagate(nn.functional.dropout(h, 0.5, self.training) @ self.second)


if __name__ == "__main__":
    cora.train(__doc__, GCN, rate=0.01, epochs=200)
