"""Train GraphSAGE (Hamilton, Ying and Leskovec, 2017) on sampled blocks of Cora, then deploy it and test that."""

import cora
import torch
from torch import Tensor, nn

import fanin

FANOUT, BATCH_SIZE, HIDDEN = [10, 10], 35, 32


class Sage(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = (
            fanin.nn.SAGEConv(features, HIDDEN, "mean"),
            fanin.nn.SAGEConv(HIDDEN, classes, "mean"),
        )
        self.dropout = nn.Dropout(0.5)

    def forward(self, graphs: list[fanin.Graph], x: Tensor) -> Tensor:
        return self.second(graphs[1], self.dropout(self.first(graphs[0], x).relu()))


def main() -> None:
    arguments = cora.parser(__doc__)
    arguments.add_argument("--epochs", type=int, default=30)
    args = arguments.parse_args()
    torch.manual_seed(0)
    with fanin.connect(args.url) as client:
        data = cora.Cora(client, args.cora)
        g, model = data.graph, Sage(data.x.shape[1], int(data.y.max()) + 1)
        g.ndata.update(x=data.x, y=data.y)
        optimiser, labelled = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4), data.train.nonzero()[:, 0]
        for epoch in range(args.epochs):
            for seeds in labelled[torch.randperm(len(labelled))].split(BATCH_SIZE):
                flow = g.node_flow(seeds, FANOUT, seed=epoch)
                flow.copy_from_parent([["x"], [], ["y"]], device="cpu")
                logits = model(flow.blocks, flow.layers[0].data["x"])
                optimiser.zero_grad()
                nn.functional.cross_entropy(logits, flow.layers[-1].data["y"]).backward()
                optimiser.step()

        g.deploy("topic", model.eval()([g, g], g.ndata["x"]))
        print(f"test accuracy {data.accuracy(torch.from_numpy(g.run('topic')), data.test):.1%}")


if __name__ == "__main__":
    main()
