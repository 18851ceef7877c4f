"""Train LightGCN (He and others, 2020) on Last.fm's listeners and artists, deploy it, and test it through `top_k`.

The data is HetRec 2011's (Cantador, Brusilovsky and Kuflik), split at random 8:1:1 within each user.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import fanin
from fanin import ops

LISTENS = ("user", "listens", "artist")
WIDTH, LAYERS, BATCH_SIZE, RATE, DECAY, K = 64, 3, 4096, 0.003, 1e-4, 10
EPOCHS_BETWEEN_CHECKS, PATIENCE = 10, 8


def embeddings(g: fanin.Graph, back: fanin.Graph, tables: list[Tensor], lazy: bool = False) -> list[Tensor]:
    """Of users and of artists: the mean of each layer's. When lazy, the degrees follow the live graph."""
    by_user, by_artist = ((x.in_degrees(lazy=lazy)[:, None] + 1e-9) ** -0.5 for x in (back, g))
    users, artists = totals = [fanin.value(x) for x in tables] if lazy else tables
    for _ in range(LAYERS):
        users, artists = (
            ops.copy_u_sum(back, artists * by_artist) * by_user,
            ops.copy_u_sum(g, users * by_user) * by_artist,
        )
        totals = [totals[0] + users, totals[1] + artists]
    return [each / (LAYERS + 1) for each in totals]


def recall(g: fanin.Graph, held_out: pd.DataFrame, also_seen: pd.DataFrame) -> float:
    """Of the deployed model. The artists of the graph's own edges are left out by the engine, and `also_seen` here."""
    wanted, seen = (rows.groupby("user")["artist"].agg(set) for rows in (held_out, also_seen))
    best, _ = g.top_k("rec", wanted.index, K + max(map(len, seen), default=0), exclude="listens")
    unseen = ([x for x in row if x not in seen.get(user, ())][:K] for user, row in zip(wanted.index, best, strict=True))
    return float(np.mean([len(each.intersection(row)) / len(each) for each, row in zip(wanted, unseen, strict=True)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lastfm", type=Path, help="a folder with lastfm.inter")
    parser.add_argument("--epochs", type=int, default=600)
    args = parser.parse_args()
    torch.manual_seed(0)
    rows = pd.read_csv(args.lastfm / "lastfm.inter", sep="\t", names=["user", "artist"], header=0)
    rows = rows.apply(lambda ids: pd.factorize(ids)[0]).sample(frac=1, random_state=0)
    place = rows.groupby("user").cumcount() / rows.groupby("user")["user"].transform("size")
    train, validation, test = rows[place < 0.8], rows[(place >= 0.8) & (place < 0.9)], rows[place >= 0.9]

    users, artists = torch.tensor(train.to_numpy().T)
    counts = {name: int(ids.max()) + 1 for name, ids in rows.items()}
    edges = {LISTENS: (users, artists), ("artist", "heard", "user"): (artists, users)}
    g = fanin.connect(device="cpu").create_graph(edges, num_nodes=counts)
    tables = [(0.01 * torch.randn(count, WIDTH)).requires_grad_() for count in counts.values()]
    optimiser, history = torch.optim.Adam(tables, RATE), []

    def deploy(weights: list[Tensor]) -> None:
        g.deploy("rec", fanin.pairs(*embeddings(g["listens"], g["heard"], weights, lazy=True)))

    for epoch in range(1, args.epochs + 1):
        for batch in torch.randperm(len(users)).split(BATCH_SIZE):
            triple = [(0, users[batch]), (1, artists[batch]), (1, torch.randint(counts["artist"], batch.shape))]
            found = embeddings(g["listens"], g["heard"], tables)
            (user, liked, other), own = (
                [x[kind].index_select(0, ids) for kind, ids in triple] for x in (found, tables)
            )
            loss = torch.nn.functional.softplus((user * (other - liked)).sum(1)).mean()
            optimiser.zero_grad()
            (loss + DECAY * sum(x.square().sum() for x in own) / (2 * len(batch))).backward()
            optimiser.step()
        if epoch % EPOCHS_BETWEEN_CHECKS == 0:
            deploy(weights := [x.detach().clone() for x in tables])
            history.append((recall(g, validation, validation[:0]), weights))
            print(f"epoch {epoch}: validation {history[-1][0]:.4f}", flush=True)
            if np.argmax([score for score, _ in history]) < len(history) - PATIENCE:
                break
    deploy(max(history, key=lambda each: each[0])[1])
    print(f"test Recall@{K} {recall(g, test, validation):.4f}")


if __name__ == "__main__":
    main()
