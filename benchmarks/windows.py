"""For each of a million events, the count, sum and maximum of its merchant's events in the 24 hours before.

python -m benchmarks.windows

A third of the events are at one merchant. Every contestant starts from the same table, and ends with three arrays.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import duckdb
import numpy as np
import pandas as pd
import torch

import fanin
from benchmarks.memory import peak_megabytes
from fanin import ops

DAY, DAYS, MERCHANTS, CARDS = 86_400, 30, 20_000, 200_000
Answers = tuple[np.ndarray, ...]


def events(count: int) -> pd.DataFrame:
    """In order of time. No two share a time, since pandas would count the first of them for the second."""
    random = np.random.default_rng(0)
    times = np.sort(random.choice(DAYS * DAY * 1000, count, replace=False))
    merchants = random.integers(1, MERCHANTS, count) * (random.random(count) > 1 / 3)
    columns = {"card": random.integers(CARDS, size=count), "merchant": merchants, "t": times.astype("M8[ms]")}
    return pd.DataFrame(columns | {"amount": random.lognormal(3, 1, count)})


def stored(table: pd.DataFrame) -> fanin.Graph:
    g = fanin.connect(device="cpu").create_graph(table, ntypes=("card", "merchant"))
    g.set_time("t")
    return g


def with_fanin(g: fanin.Graph, table: pd.DataFrame) -> Answers:
    amount, merchants, times = g.edata["amount"], table["merchant"].to_numpy(), table["t"].to_numpy()
    wanted = g.in_degrees(lazy=True), ops.copy_e_sum(g, amount), ops.copy_e_max(g, amount)
    return fanin.compute(*(each.at(merchants, times, window="24h") for each in wanted))


def with_pandas(table: pd.DataFrame) -> Answers:
    groups = table.set_index("t").groupby("merchant", sort=False)
    found = groups["amount"].rolling("24h", closed="left").agg(["count", "sum", "max"]).fillna(0).to_numpy()
    back = np.empty_like(found)
    back[np.concatenate(list(groups.indices.values()))] = found
    return tuple(back.T)


def with_duckdb(database: duckdb.DuckDBPyConnection) -> Answers:
    found = database.sql(
        "SELECT rowid, count(amount) OVER day, coalesce(sum(amount) OVER day, 0), coalesce(max(amount) OVER day, 0) "
        "FROM events WINDOW day AS (PARTITION BY merchant ORDER BY t "
        "RANGE BETWEEN INTERVAL 24 HOURS PRECEDING AND INTERVAL 1 MILLISECOND PRECEDING)"
    )
    rows, *columns = found.fetchnumpy().values()
    back = np.empty((len(columns), len(rows)))
    back[:, rows] = columns
    return tuple(back)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    table, database = events(options.events), duckdb.connect(config={"threads": torch.get_num_threads()})
    database.from_df(table).create("events")
    g = stored(table)
    calls: dict[str, Callable[[], Answers]] = {
        "Fanin": lambda: with_fanin(g, table),
        "Fanin, with building the graph": lambda: with_fanin(stored(table), table),
        "pandas": lambda: with_pandas(table),
        "DuckDB, with the table loaded": lambda: with_duckdb(database),
    }
    expected, seconds = with_duckdb(database), {name: [] for name in calls}
    for call in calls.values():
        np.testing.assert_allclose(call(), expected, rtol=1e-6, atol=1e-6)
    for _ in range(options.rounds):
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - began)

    medians = {name: statistics.median(each) for name, each in seconds.items()}
    best_peer = min(each for name, each in medians.items() if not name.startswith("Fanin"))
    print("| Contestant | ms | Times as fast as the faster peer | Peak MB |\n|---|---|---|---|")
    for name, median in medians.items():
        megabytes = peak_megabytes(calls[name], torch.device("cpu"))
        print(f"| {name} | {1e3 * median:,.0f} | {best_peer / median:.2f} | {megabytes:,.0f} |")


if __name__ == "__main__":
    main()
