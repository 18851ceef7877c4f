"""A graph whose every version can be told from its answer, with writers for it."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import fanin
from fanin import ops


def create(client, name="ledger"):
    g = client.create_graph({("account", kind, "bank"): (["first"], ["bank"]) for kind in ("pays", "owes")}, name=name)
    for kind in ("pays", "owes"):
        g.edges[kind].data["amount"] = np.zeros(1)
    deploy(g)
    return g


def deploy(g):
    return g.deploy("sums", {x: ops.copy_e_sum(g[x], g.edges[x].data["amount"]) for x in ("pays", "owes")})


def record(g, key, amount):
    """One transaction, which is whole only if both relations have it."""
    with g.transaction(idempotency_key=key) as tx:
        tx.add_nodes([key], ntype="account")
        for kind, sign in (("pays", 1), ("owes", -1)):
            tx.add_edges([key], ["bank"], {"amount": np.float64([sign * amount])}, kind)
    return tx.version


def accounts(g):
    """Having checked that each has its whole transaction."""
    keys, out = g.keys["account"][1:], g.run("sums", ["bank"])
    assert g.num_edges("pays") == g.num_edges("owes") == len(keys) + 1 and out["pays"] == -out["owes"]
    return set(keys)


@contextlib.contextmanager
def writing(url, writers, name="ledger"):
    """Gives the keys that have been acknowledged so far."""
    stop, acknowledged = threading.Event(), []

    def write(writer):
        with fanin.connect(url) as client:
            g = client.graph(name)
            for i in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                record(g, key := f"{writer}-{i}", i + 1)
                acknowledged.append(key)

    with ThreadPoolExecutor(writers) as pool:
        running = [pool.submit(write, i) for i in range(writers)]
        try:
            yield acknowledged
        finally:
            stop.set()
        for each in running:
            each.result()
