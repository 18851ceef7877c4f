"""Simple Graph Convolution (Wu and others, 2019) on Cora: propagate twice, then fit a linear classifier.

The paper reports 81.0%.
"""

import cora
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
    args = cora.parser(__doc__).parse_args()
    with fanin.connect(args.url) as client:
        data = cora.Cora(client, args.cora)
        data.graph.ndata["x"] = data.x
        features = propagate(data.graph, hops=2).torch()

    candidates = [fit(features[data.train], data.y[data.train], decay)(features) for decay in WEIGHT_DECAYS]
    best = max(candidates, key=lambda logits: data.accuracy(logits, data.val))
    print(
        f"validation accuracy {data.accuracy(best, data.val):.1%}, test accuracy {data.accuracy(best, data.test):.1%}"
    )


if __name__ == "__main__":
    main()
