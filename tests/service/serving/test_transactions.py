"""Transactions, guards on edits, strict graphs, group commit and compaction."""

import contextlib
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import fanin
from fanin import Conflict, InvalidArgument, NotFound, ops


def cards(client, name=None):
    g = client.create_graph({("tx", "pays", "card"): (["t1"], ["c1"])}, name=name)
    g.nodes["tx"].data["amount"] = np.float32([5])
    g.deploy("spent", ops.copy_u_sum(g, g.nodes["tx"].data["amount"]))
    return g


def pay(tx, key, amount):
    tx.add_nodes([key], {"amount": [amount]}, ntype="tx")
    tx.add_edges([key], ["c1"])


def test_a_transaction_is_one_version_and_is_seen_by_nobody_before_that(client):
    before = (g := cards(client)).version

    for _ in range(2):
        with g.transaction(idempotency_key="t2") as tx:
            pay(tx, "t2", 20.0)
            assert tx.run("spent", ["c1"]).tolist() == [25]
            assert g.run("spent", ["c1"]).tolist() == [25 if g.version > before else 5]

    assert (tx.version, g.version, g.run("spent", ["c1"]).tolist()) == (before + 1, before + 1, [25])
    with pytest.raises(InvalidArgument, match="was committed"):
        tx.commit()


def test_a_transaction_that_fails_anywhere_stores_nothing(client):
    before = (g := cards(client)).version
    with pytest.raises(Conflict, match=r"'changes'\[2\].*'t2'"), g.transaction() as tx:
        pay(tx, "t2", 1.0), pay(tx, "t2", 2.0)
    with pytest.raises(NotFound, match="'c9'"), g.transaction() as tx:
        pay(tx, "t2", 1.0), tx.run("spent", ["c9"], commit=True)
    with pytest.raises(KeyError), g.transaction() as tx:
        pay(tx, "t2", 1.0), {}["oops"]

    assert (g.version, g.keys["tx"]) == (before, ["t1"])


def test_every_edit_takes_if_version(client):
    g = cards(client)
    edits = [
        lambda **how: g.add_nodes(["t2"], ntype="tx", **how),
        lambda **how: g.add_edges(["t2"], ["c1"], **how),
        lambda **how: g.update_rows("amount", ["t2"], [3.0], ntype="tx", **how),
        lambda **how: g.remove_edges(src=["t1"], dst=["c1"], **how),
        lambda **how: g.remove_nodes(["t1"], "tx", **how),
        lambda **how: g.transaction(**how).commit(),
    ]
    for edit in edits:
        with pytest.raises(Conflict, match="has the version"):
            edit(if_version=g.version - 1)
        edit(if_version=g.version)

    assert g.run("spent", ["c1"]).tolist() == [3]


def test_json_scores_an_event_with_or_without_storing_it(http, url):
    g = cards(fanin.connect(url), "cards")
    changes = [
        {"op": "add_nodes", "ntype": "tx", "keys": ["t2"], "data": {"amount": [20]}},
        {"op": "add_edges", "src": ["t2"], "dst": ["c1"]},
    ]
    body = {"changes": changes, "run": {"program": "spent", "nodes": ["c1"]}}

    replies = [http.post("/v1/graphs/cards/changes", json=body | {"commit": x}).json() for x in (False, True)]

    assert [(x["out"]["data"], x["committed"], x["version"]) for x in replies] == [
        ([25], False, g.version - 1),
        ([25], True, g.version),
    ]
    assert "'changes.0.op'" in http.post("/v1/graphs/cards/changes", json={"changes": [{"op": "x"}]}).json()["detail"]


@pytest.mark.parametrize(
    ("data", "cause"), [({"amout": [1.0]}, "'amout'"), ({}, "lack the field 'amount'"), ({"amount": [np.nan]}, "NaN")]
)
def test_a_strict_graph_names_what_is_wrong_and_stores_nothing(client, data, cause):
    (g := cards(client)).set_strict()
    before = g.version

    with pytest.raises(InvalidArgument, match=cause):
        g.add_nodes(["t2"], data, "tx")
    with pytest.raises(InvalidArgument, match="add a new node before its edges"):
        g.add_edges(["t2"], ["c1"])

    assert g.version == before
    g.set_strict(False)
    g.add_nodes(["t2"], data, "tx")


def test_removed_nodes_take_their_rows_of_private_fields():
    g = fanin.graph(([0, 1, 2], [1, 2, 0]))
    g.ndata["x"], g.edata["w"] = np.arange(3), np.arange(3)

    g.remove_nodes([0])

    assert (g.ndata["x"].tolist(), g.edata["w"].tolist(), g.edges()[0].tolist()) == ([1, 2], [1], [0])


def test_concurrent_transactions_share_syncs_and_each_is_scored_on_its_own_version(tmp_path, monkeypatch):
    with fanin.connect(device="cpu", data_dir=tmp_path) as client:
        g, syncs, sync = cards(client, "g"), [], os.fsync
        before, start = g.version, threading.Barrier(8)
        monkeypatch.setattr(os, "fsync", lambda file: (syncs.append(file), time.sleep(0.05), sync(file)))

        def write(i):
            pay(tx := g.transaction(), f"new {i}", 1.0)
            start.wait()
            return tx.run("spent", ["c1"], commit=True).item() - 5, tx.version - before

        found = sorted(ThreadPoolExecutor(8).map(write, range(8)))

        assert found == [(i, i) for i in range(1, 9)] and len(syncs) < 8
    assert fanin.connect(data_dir=tmp_path).graph("g").run("spent", ["c1"]).tolist() == [13]


def test_a_record_does_not_grow_with_the_relations_that_it_leaves_alone(tmp_path):
    sizes = []
    for count in (1, 200):
        with fanin.connect(data_dir=tmp_path / str(count)) as client:
            g = client.create_graph({("n", f"r{i}", "n"): ([0], [1]) for i in range(count)}, name="g")
            g.add_edges([1], [0], etype="r0")
            sizes += [path.stat().st_size for path in (tmp_path / str(count)).rglob("*.journal")]

    assert 0 < sizes[1] < sizes[0] + 100


def test_compact_leaves_no_trace_of_what_was_removed_or_overwritten(tmp_path):
    def on_disk():
        stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        return [secret in stored for secret in (b"secret-card", b"secret-late", np.float64(1234.5678).tobytes())]

    with fanin.connect(data_dir=tmp_path) as client:
        g = client.create_graph((["secret-card", "kept"], ["shop", "shop"]), name="g")
        g.ndata["x"] = np.full(3, 1234.5678)
        g.add_edges(["secret-late"], ["shop"])
        g.remove_nodes(["secret-card", "secret-late"])
        g.update_rows("x", ["kept", "shop"], [1.0, 2.0])
        assert all(on_disk())

        g.compact()

        assert not any(on_disk())
    assert fanin.connect(data_dir=tmp_path).graph("g").ndata["x"].numpy().tolist() == [1, 2]


WRITERS = """
import itertools, os, sys, threading, fanin
g = fanin.connect(device="cpu", data_dir=sys.argv[1]).graph("g")
def write(writer):
    for i in itertools.count():
        with g.transaction() as tx:
            tx.add_nodes([f"{sys.argv[2]} {writer} {i}", "passing"], {"amount": [1.0, 9.0]}, ntype="tx")
            tx.add_edges([f"{sys.argv[2]} {writer} {i}", "passing"], ["c1"])
            tx.remove_nodes(["passing"], "tx")
        os.write(1, f"{sys.argv[2]} {writer} {i}\\n".encode())
        if writer == 0 and i % 3 == 0:
            g.compact()
for writer in range(4):
    threading.Thread(target=write, args=[writer]).start()
"""


def test_a_kill_among_transactions_and_compactions_loses_nothing_acknowledged_and_leaves_none_in_part(tmp_path):
    with fanin.connect(data_dir=tmp_path) as client:
        cards(client, "g")
    acknowledged, chance = {"t1"}, random.Random(0)
    for life in range(3):
        command = [sys.executable, "-c", WRITERS, tmp_path, str(life)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writers:
            acknowledged |= {writers.stdout.readline().strip() for _ in range(chance.randrange(10, 80))}
            writers.kill()
            acknowledged |= set(writers.stdout.read().splitlines())

        with fanin.connect(data_dir=tmp_path) as client:
            keys = (g := client.graph("g")).keys["tx"]
            assert acknowledged <= set(keys) and "passing" not in keys
            assert g.num_edges() == len(keys) == g.run("spent", ["c1"]).item() - 4


def test_a_transaction_whose_run_fails_is_never_stored_whatever_comes_between(url):
    with fanin.connect(url) as client, ThreadPoolExecutor(1) as pool:
        g, stop, stored = client.create_graph((["a"], ["b"])), threading.Event(), 1
        g.deploy("degree", g.in_degrees(lazy=True))

        def flicker():
            while not stop.is_set():
                g.add_nodes(["c"]), g.remove_nodes(["c"])

        other = pool.submit(flicker)
        for _ in range(200):
            (tx := g.transaction()).add_edges(["a"], ["b"])
            with contextlib.suppress(fanin.NotFound):
                tx.run("degree", ["c"], commit=True)
                stored += 1
        stop.set(), other.result()

        assert g.num_edges() == stored


def test_untyped_numbers_take_the_dtype_that_an_earlier_change_gave_their_field(url, http):
    with fanin.connect(url) as client:
        g = client.create_graph(([0], [1]), name="g")
        rows = [{"data": [0.5], "dtype": "float64"}, [0.1]]
        changes = [{"op": "add_edges", "src": [0], "dst": [1], "data": {"w": x}} for x in rows]
        for _ in range(2):
            http.post(
                f"/v1/graphs/{g.name}/changes", json={"changes": changes, "idempotency_key": "k"}
            ).raise_for_status()

        assert g.edata["w"].numpy().tolist() == [0, 0.5, 0.1]
        refused = http.post(
            f"/v1/graphs/{g.name}/changes", json={"changes": [changes[0], changes[1] | {"etype": "no"}]}
        )
        assert refused.json()["detail"].startswith("'changes'[1]")


def test_a_strict_graph_refuses_a_nan_among_categories():
    g = fanin.connect().create_graph(pd.DataFrame({"src": ["a"], "dst": ["b"], "kind": ["x"]}), categories=True)
    g.set_strict()

    with pytest.raises(fanin.InvalidArgument, match="'kind' has a gap"):
        g.add_edges(["a"], ["b"], {"kind": np.array([np.nan])})


def test_a_guarded_append_to_a_growing_graph_can_be_repeated():
    version = (g := fanin.graph(([0], [1]))).version
    for _ in range(2):
        g.add_edges([0], [2], idempotency_key="k", if_version=version)

    assert (g.num_nodes(), g.num_edges()) == (3, 2)
