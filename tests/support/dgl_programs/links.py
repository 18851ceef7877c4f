"""A DGL program: link prediction on a heterograph, from sampled blocks and negatives."""

import json

import dgl
import dgl.function as fn
import torch
from dgl.dataloading import DataLoader, NeighborSampler, as_edge_prediction_sampler, negative_sampler
from dgl.nn import HeteroEmbedding, HeteroGraphConv, HeteroLinear, SAGEConv
from torch import nn

USERS, ITEMS, TASTES, WIDTH, HELD_OUT = 240, 120, 6, 16, 400
BUYS, BOUGHT_BY = ("user", "buys", "item"), ("item", "rev_buys", "user")

torch.manual_seed(0)
dgl.seed(0)
users = torch.randint(USERS, (3000,))
items = users % TASTES + TASTES * torch.randint(ITEMS // TASTES, (3000,))
sizes = {"user": USERS, "item": ITEMS}
whole = dgl.heterograph({BUYS: (users, items)}, sizes)
kept = dgl.edge_subgraph(whole, torch.arange(HELD_OUT, 3000), relabel_nodes=False, store_ids=False)
g = dgl.transforms.Compose([dgl.ToSimple(), dgl.AddReverse()])(kept)
held_out = dgl.heterograph({BUYS: (users[:HELD_OUT], items[:HELD_OUT])}, sizes)
unrelated = dgl.heterograph({BUYS: (users[:HELD_OUT], (items[:HELD_OUT] + 1) % ITEMS)}, sizes)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = HeteroEmbedding(sizes, WIDTH)
        self.layers = nn.ModuleList(
            HeteroGraphConv({name: SAGEConv(WIDTH, WIDTH, "mean") for name in g.etypes}) for _ in range(2)
        )
        self.out = HeteroLinear(dict.fromkeys(sizes, WIDTH), WIDTH)

    def forward(self, blocks, nodes):
        h = self.embedding(nodes)
        for layer, block in zip(self.layers, blocks, strict=True):
            h = dgl.apply_each(layer(block, h), torch.tanh)
        return self.out(h)


def scores(pairs, h):
    with pairs.local_scope():
        pairs.ndata["h"] = h
        pairs.apply_edges(fn.u_dot_v("h", "h", "score"), etype=BUYS)
        return pairs.edges[BUYS].data["score"].squeeze(1)


def loader(fanouts, negatives, **options):
    sampler = as_edge_prediction_sampler(
        NeighborSampler(fanouts),
        exclude="reverse_types",
        reverse_etypes={"buys": "rev_buys", "rev_buys": "buys"},
        negative_sampler=negatives,
    )
    return DataLoader(g, {BUYS: g.edges(form="eid", etype=BUYS)}, sampler, batch_size=256, **options)


def train(batches, epochs):
    for _ in range(epochs):
        for nodes, positive, negative, blocks in batches:
            h = model(blocks, nodes)
            loss = nn.functional.softplus(scores(negative, h) - scores(positive, h)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()


def next_items(graph, edges):
    src, dst = graph.find_edges(edges[BUYS], etype=BUYS)
    return {BUYS: (src, (dst + 1 + src % (TASTES - 1)) % ITEMS)}


def auroc():
    with torch.no_grad():
        h = model([g, g], {ntype: g.nodes(ntype) for ntype in g.ntypes})
        return (scores(held_out, h)[:, None] > scores(unrelated, h)).float().mean().item()


model = Encoder()
torch.manual_seed(1)
for _, parameter in sorted(model.named_parameters()):
    nn.init.normal_(parameter, std=0.2)
optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
before = auroc()
# The first epoch draws nothing at random, so that it can be compared step by step.
losses = list(train(loader([-1, -1], next_items), 1))
list(train(loader([5, 5], negative_sampler.Uniform(1), shuffle=True), 20))
print(json.dumps({"losses": losses, "before": before, "after": auroc()}))
