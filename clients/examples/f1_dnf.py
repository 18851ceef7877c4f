"""From Formula 1's tables to a deployed model of whether a driver will fail to finish a race in the next month.

The tables are those of the Ergast Motor Racing Database, and the task is RelBench's driver-dnf (Robinson and others,
2024). A *rolling* row sees the database up to its own date. A *frozen* one sees it only up to the start of its split.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import fanin
from fanin import functional as F
from fanin import ops

KEYS = {"drivers": "driverId", "races": "raceId", "status": "statusId", "constructors": "constructorId"}
LINKS = {
    **{("results", key): table for table, key in KEYS.items()},
    **{("driver_standings", KEYS[table]): table for table in ("drivers", "races")},
}
TIME = {"races": "date", "results": "raceId", "driver_standings": "raceId"}
NUMBERS = {"results": ["grid", "positionOrder", "points"], "driver_standings": ["position", "points", "wins"]}
STARTS = {"val": "2005-01-01", "test": "2010-01-01"}
SAMPLING = {"fanout": 30, "strategy": "last"}
HIDDEN, BATCH_SIZE, DAY = 32, 256, 86_400
MEMORIES = np.float32([30, 120, 500, 2000]) * DAY


class Model(nn.Module):
    """Each result learns of its status. A driver then attends to their results and standings, by their age."""

    def __init__(self, g: fanin.Graph) -> None:
        super().__init__()
        self.status = nn.Embedding(len(g.categories("status", ntype="status")), HIDDEN)
        self.rows = nn.ModuleDict({t: nn.Linear(len(names) + len(MEMORIES), HIDDEN) for t, names in NUMBERS.items()})
        self.scores = nn.ModuleDict({table: nn.Linear(len(MEMORIES), HIDDEN) for table in NUMBERS})
        self.out = nn.Sequential(nn.Linear(len(NUMBERS) * HIDDEN + 2, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
        nn.init.normal_(self.status.weight, std=0.1)

    def forward(self, g: fanin.Graph) -> fanin.Value:
        summaries = []
        for table, names in NUMBERS.items():
            fields, edges = g.nodes[table].data, g[table, "driverId", "drivers"]
            recency = F.exp((fields["time"] - fanin.query_time()).astype("float32")[:, None] / MEMORIES)
            numbers = [F.log(fields[name].astype("float32")[:, None] + 1) - 1.5 for name in names]
            h = self.rows[table](F.cat([*numbers, recency], 1))
            if table == "results":
                h = h + ops.copy_u_sum(g["rev_statusId"], self.status(g.nodes["status"].data["status"]))
            weights = ops.edge_softmax(edges, ops.copy_u(edges, self.scores[table](4 * recency)))
            summaries.append(ops.u_mul_e_sum(edges, h.relu(), weights))
        # A driver's age in decades and number of races, each brought near to 0.
        age = (fanin.query_time() - g.nodes["drivers"].data["dob"]).astype("float32")[:, None] / (3650 * DAY) - 3
        races = F.log(g["results", "driverId", "drivers"].in_degrees(lazy=True)[:, None] + 1) / 2 - 1
        return self.out(F.cat([*summaries, age, races], 1))[:, 0]


def auroc(scores: np.ndarray, labels: pd.Series) -> float:
    ranks, positives = pd.Series(scores).rank().to_numpy()[labels == 1], int(labels.sum())
    return 100 * (ranks.mean() - (positives + 1) / 2) / (len(labels) - positives)


def scored(risk: fanin.Value, rows: pd.DataFrame, split: str) -> dict[str, np.ndarray]:
    times = {"frozen": STARTS[split], "rolling": rows["date"]}
    return {name: risk.at(rows["driverId"], as_of, **SAMPLING).numpy() for name, as_of in times.items()}


def trained(g: fanin.Graph, task: dict[str, pd.DataFrame], epochs: int) -> Model:
    """As it was after the epoch with the best mean of frozen and rolling validation."""
    model, rows, best = Model(g), task["train"], (-np.inf, {})
    optimiser = torch.optim.Adam(model.parameters(), 0.005)
    for _ in range(epochs):
        for chosen in torch.randperm(len(rows)).split(BATCH_SIZE):
            batch = rows.iloc[chosen.numpy()]
            logits = model(g).at(batch["driverId"], batch["date"], **SAMPLING).torch()
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(
                logits, torch.tensor(batch["did_not_finish"].to_numpy("f4"))
            ).backward()
            optimiser.step()
        found = [auroc(x, task["val"]["did_not_finish"]) for x in scored(model(g), task["val"], "val").values()]
        best = max(best, (np.mean(found), copy.deepcopy(model.state_dict())), key=lambda each: each[0])
    model.load_state_dict(best[1])
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("f1", type=Path, help="a folder of the tables as CSV, with tasks/driver-dnf.csv")
    parser.add_argument("--url", help="of a service; by default the engine is embedded")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    task = dict(list(pd.read_csv(args.f1 / "tasks/driver-dnf.csv", parse_dates=["date"]).groupby("split")))
    tables, test, found = {name: args.f1 / f"{name}.csv" for name in (*KEYS, *NUMBERS)}, task["test"], []
    with fanin.connect(args.url) as client:
        g = client.from_tables(tables, KEYS, LINKS, TIME, categories={"status": ["status"]})
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            risk = trained(g, task, args.epochs)(g).sigmoid()
            offline = scored(risk, test, "test")
            g.deploy("dnf", risk, **SAMPLING)
            np.testing.assert_array_equal(g.run("dnf", test["driverId"], as_of=test["date"]), offline["rolling"])
            found.append([auroc(scores, test["did_not_finish"]) for scores in offline.values()])
            print(
                f"seed {seed}: frozen {found[-1][0]:.1f}, rolling {found[-1][1]:.1f}; served scores equal offline ones"
            )
    (frozen, rolling), spread = np.mean(found, 0), np.std(found, 0)
    print(f"test AUROC: frozen {frozen:.1f} ± {spread[0]:.1f}, rolling {rolling:.1f} ± {spread[1]:.1f}")


if __name__ == "__main__":
    main()
