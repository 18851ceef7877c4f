import contextlib
import shutil

import httpx
import numpy as np
import pandas as pd
import pytest

import fanin
from tests.support import ledger, outages
from tests.support.live import Model, random_program
from tests.support.outages import free_port, states
from tests.support.waiting import metrics, wait_until


def level(primary, replica):
    wait_until(lambda: states(replica) == states(primary))
    return replica.info()["following"]["copies"]


@pytest.mark.parametrize("is_durable", [True, False])
def test_every_kind_of_write_arrives_as_a_record(start, tmp_path, is_durable):
    first = start(*["--data-dir", tmp_path / "a"] * is_durable)
    primary, model = fanin.connect(first.url), Model(1)
    g = model.graph(primary, "shop")
    second = start("--follow", first.url if is_durable else first.flight_url, "--data-dir", tmp_path / "b")
    replica = fanin.connect(second.url)
    table = fanin.value(np.random.default_rng(0).normal(size=(8, 3)))
    g.deploy("p", random_program(g, 0) + table)
    writes = [
        lambda: g.deploy("p", random_program(g, 2)),
        lambda: g.deploy("p", random_program(g, 0), activate=False),
        lambda: g.activate("p", 3),
        lambda: (g.rollback("p"), g.rollback("p")),
        lambda: g.nodes["user"].data.update(x=g.nodes["user"].data["x"] * 2),
        lambda: g.nodes["item"].data.update(large=np.ones((g.num_nodes("item"), 2**15))),
        lambda: g.nodes["item"].data.pop("large"),
        lambda: (g.set_strict(), g.set_strict(False), g.set_time(None), g.set_time("t")),
        lambda: model.expire(g, 5),
        lambda: (g.deploy("q", g.nodes["user"].data["x"]), g.undeploy("q")),
        g.compact,
    ]
    for i, write in enumerate(writes):
        write()
        with g.transaction(f"key {i}") as tx:
            model.change(tx), model.change(tx)
        model.change(g)
        users = list(model.nodes["user"])
        found = replica.graph("shop").run("p", users, min_version=g.version)
        np.testing.assert_allclose(found, g.run("p", users), atol=1e-12)

    assert level(primary, replica) == 1
    second.stop()
    with fanin.connect(data_dir=tmp_path / "b") as promoted:
        np.testing.assert_allclose(promoted.graph("shop").run("p", users), found, atol=1e-12)
        assert states(promoted) == states(primary)


def test_graphs_come_and_go_and_a_compaction_erases_on_the_replica_too(start, tmp_path):
    primary = fanin.connect((first := start()).url)
    replica = fanin.connect(start("--follow", first.url, "--data-dir", tmp_path).url)
    frame = pd.DataFrame({"src": ["secret", "b"], "dst": ["b", "c"], "kind": pd.Categorical(["x", "y"])})
    g, gone = primary.create_graph(frame, name="g", categories=True), primary.create_graph(([0], [1]), name="gone")
    unnamed = primary.create_graph(([0], [1]))
    level(primary, replica)
    gone.delete(), g.remove_nodes(["secret"]), g.add_edges(["c"], ["d"], {"kind": ["x"]}), g.compact()

    assert level(primary, replica) == 2 and replica.graphs() == ["g"] and unnamed.num_edges() == 1
    wait_until(lambda: not any(b"secret" in path.read_bytes() for path in tmp_path.glob("graphs/*/*")))
    primary.create_graph(([0], [5]), name="g", replace=True)
    assert level(primary, replica) == 3 and replica.graph("g").num_nodes() == 6


def test_a_replica_refuses_writes_waits_for_a_version_and_reports_its_lag(start):
    keys = {"FANIN_API_KEY": "write", "FANIN_READ_API_KEY": "read"}
    first = start(environment=keys)
    g = ledger.create(primary := fanin.connect(first.url, api_key="write"))
    second = start("--follow", first.url, environment=keys)
    copy = (replica := fanin.connect(second.flight_url, api_key="write")).graph("ledger")

    for write in (lambda: ledger.record(copy, "a", 1), copy.delete, lambda: replica.create_graph(([0], [1]))):
        with pytest.raises(fanin.PermissionDenied, match=first.url):
            write()
    with copy.transaction() as tx:
        tx.add_edges(["new"], ["bank"], {"amount": np.float64([5])}, "pays")
        assert tx.run("sums", ["bank"])["pays"] == 5
        tx.discard()
    with pytest.raises(fanin.DeadlineExceeded, match="has the version 4"):
        fanin.connect(second.url, api_key="read", timeout=2).graph("ledger").run("sums", ["bank"], min_version=5)
    assert copy.run("sums", ["bank"], min_version=ledger.record(g, "a", 7))["pays"] == 7
    wait_until(lambda: [each["lag_versions"] for each in primary.info()["replicas"]] == [0])
    wait_until(lambda: replica.info()["following"]["lag_seconds"] == 0)

    first.process.kill()
    with httpx.Client(headers={"authorization": "Bearer read"}) as http:
        wait_until(lambda: metrics(second.url, http)["fanin_replica_lag_seconds"] > 1)
    assert "cannot reach" in replica.info()["following"]["problem"]
    assert ledger.accounts(copy) == {"a"} and httpx.get(f"{second.url}/readyz").status_code == 200


def test_it_resumes_after_both_restart_and_starts_afresh_on_another_history(start, tmp_path):
    port, (data, backup, own) = free_port(), (tmp_path / name for name in ("data", "backup", "own"))
    follow = "--follow", f"http://127.0.0.1:{port}", "--data-dir", own

    def write(*keys):
        with fanin.connect(data_dir=data) as client:
            for key in keys:
                ledger.record(client.graph("ledger") if client.graphs() else ledger.create(client), key, 1)

    def copies_to_reach(keys):
        with start(*follow) as second:
            assert httpx.get(f"{second.url}/readyz").json() == {"status": "catching up"}
            with start("--port", port, "--data-dir", data):
                wait_until(lambda: httpx.get(f"{second.url}/readyz").status_code == 200)
            replica = fanin.connect(second.url)
            assert ledger.accounts(replica.graph("ledger")) == keys
            return replica.info()["following"]["copies"]

    write("a"), shutil.copytree(data, backup)
    assert copies_to_reach({"a"}) == 1
    write("b", "c")
    assert copies_to_reach({"a", "b", "c"}) == 0
    shutil.rmtree(data), backup.rename(data), write("x", "y")  # the same version, by another way
    assert copies_to_reach({"a", "x", "y"}) == 1
    write(*(many := [str(i) for i in range(600)]))  # the journal has been folded since
    assert copies_to_reach({"a", "x", "y", *many}) == 1


def test_a_graph_that_is_damaged_on_the_primary_stays_on_the_replica(start, tmp_path):
    with fanin.connect(data_dir=tmp_path / "a") as client:
        ledger.record(ledger.create(client), "one", 1)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (path := next((tmp_path / "a").rglob("manifest.json"))).write_text(path.read_text()[:-50])
    replica = fanin.connect(
        start("--follow", start("--data-dir", tmp_path / "a").url, "--data-dir", tmp_path / "b").url
    )

    assert ledger.accounts(replica.graph("ledger")) == {"one"}


def test_a_graph_that_does_not_fit_keeps_it_unready_and_holds_up_no_other(start):
    primary = fanin.connect((first := start()).url)
    primary.create_graph(([0], [1]), name="a").ndata["x"] = np.ones((2, 2**18))
    for name in "bc":
        (g := primary.create_graph(([0], [1]), name=name)).ndata["x"] = np.ones((2, 2**15))
        g.deploy("p", g.in_degrees(lazy=True))
    second = start("--follow", first.url, "--memory-limit", "1MB")
    replica = fanin.connect(second.url)
    for name in "bcb":
        (g := primary.graph(name)).add_edges([0], [1])
        assert replica.graph(name).run("p", [1], min_version=g.version) == g.num_edges()

    assert "'a' is behind" in replica.info()["following"]["problem"]
    assert httpx.get(f"{second.url}/readyz").status_code == 503
    primary.graph("a").delete()
    wait_until(lambda: httpx.get(f"{second.url}/readyz").status_code == 200)


def test_kills_and_cut_links_end_with_the_same_answers_and_lose_nothing(tmp_path):
    with contextlib.closing(outages.Loopback()) as network:
        acknowledged, seen = outages.run(tmp_path, network, faults=6)

    assert acknowledged > 6 and seen > 1


def test_a_replica_that_has_not_caught_up_is_no_source_of_copies(start, tmp_path):
    with fanin.connect(data_dir=tmp_path) as client:
        ledger.create(client)
    middle = start("--follow", f"http://127.0.0.1:{free_port()}")
    leaf = fanin.connect(start("--follow", middle.url, "--data-dir", tmp_path).url)

    assert leaf.graphs() == ["ledger"] and "not caught up" in leaf.info()["following"]["problem"]
    assert httpx.post(f"{middle.url}/v1/snapshots", json={}).status_code == 503


def test_a_record_that_is_too_large_starves_no_other_graph_and_is_got_round(start):
    primary = fanin.connect((first := start()).url)
    a, b = (primary.create_graph(([0], [1]), name=name) for name in "ab")
    replica = fanin.connect((second := start("--follow", first.url, "--memory-limit", "10MB")).url)
    a.ndata["x"] = np.ones((2, 1_200_000))
    b.deploy("p", b.in_degrees(lazy=True))
    body = {"inputs": [{"name": "nodes", "shape": [1], "datatype": "INT64", "data": [1]}]}
    reply = httpx.post(f"{second.url}/v2/models/b.p/infer", json=body | {"parameters": {"min_version": 2}}, timeout=60)

    assert reply.json()["outputs"][0]["data"] == [1]
    del a.ndata["x"]
    level(primary, replica)
