"""Train GAT (Veličković and others, 2018) on Cora, embedded or through a service. The paper reports 83.0%."""

import cora
from torch import Tensor, nn

from fanin.nn import GATConv

DROPOUT = 0.6


class GAT(nn.Module):
    def __init__(self, data: cora.Cora, heads: int = 8, hidden: int = 8) -> None:
        super().__init__()
        self.data, self.graph = data, data.graph.add_self_loop()
        self.first = GATConv(data.x.shape[1], hidden, heads, attn_drop=DROPOUT, activation=nn.functional.elu)
        self.second = GATConv(heads * hidden, int(data.y.max()) + 1, 1, feat_drop=DROPOUT, attn_drop=DROPOUT)

    def forward(self) -> Tensor:
        h = self.first(self.graph, self.data.x_with_dropout(DROPOUT, self.training))
        return self.second(self.graph, h.flatten(1)).mean(1)


if __name__ == "__main__":
    cora.train(__doc__, GAT, rate=0.005, epochs=400)
