import os
import subprocess
import sys

import numpy as np
import pytest

import fanin
from fanin.protocol import commands
from fanin_service.replication import download, snapshots
from tests.support import ledger
from tests.support.waiting import wait_until


def take(client, folder, progress=lambda *_: None):
    return download.as_data_directory(client, folder, progress)


@pytest.mark.parametrize(("is_durable", "count"), [(True, 50), (False, 5)])
def test_snapshots_under_sixteen_writers_each_open_with_whole_transactions(start, tmp_path, is_durable, count):
    service = start(*["--data-dir", tmp_path / "data"] * is_durable)
    ledger.create(client := fanin.connect(service.url))
    taken = []
    with ledger.writing(service.url, 16) as acknowledged:
        for i in range(count):
            before = set(acknowledged)
            wait_until(lambda known=before: len(acknowledged) > len(known))
            taken.append((before, take(client, tmp_path / str(i))["graphs"]["ledger"]))

    for i, (before, version) in enumerate(taken):
        with fanin.connect(data_dir=tmp_path / str(i)) as opened:
            found = ledger.accounts(g := opened.graph("ledger"))
            assert before <= found and g.version == version == 4 + len(found)
            ledger.record(g, "later", 1)
    assert not list((tmp_path / "data").glob(".fanin-scratch/*/*/manifest.json"))


def test_a_snapshot_is_of_its_first_moment_whatever_is_replaced_meanwhile(start, tmp_path):
    client = fanin.connect(start("--data-dir", tmp_path / "data").flight_url)
    g, other = ledger.create(client), client.create_graph(([0], [1]), name="other")
    other.ndata["x"] = x = np.random.default_rng(0).random((2, snapshots.PIECE_BYTES // 8))

    def interfere(done, total):
        if "other" in client.graphs():
            ledger.record(g, "late", 1), g.compact(), other.delete()

    take(client, tmp_path / "copy", interfere)

    with fanin.connect(data_dir=tmp_path / "copy") as opened:
        assert ledger.accounts(opened.graph("ledger")) == set()
        np.testing.assert_array_equal(opened.graph("other").ndata["x"].numpy(), x)


@pytest.mark.parametrize("is_durable", [True, False])
def test_graphs_that_are_off_the_device_are_copied_from_where_they_are(tmp_path, is_durable):
    with fanin.connect(data_dir=tmp_path / "data" if is_durable else None, memory_limit="1MB") as client:
        for name in "abc":
            (g := client.create_graph(([0], [1]), name=name)).ndata["x"] = np.ones((2, 25_000))
            g.add_edges([1], [0])
        evictions = client.info()["evictions"]
        take(client, tmp_path / "copy")
        assert client.info()["evictions"] == evictions > 0

    with fanin.connect(data_dir=tmp_path / "copy") as opened:
        assert [(g.num_edges(), g.ndata["x"].numpy().sum()) for g in map(opened.graph, "abc")] == [(2, 50_000)] * 3


def test_an_interrupted_snapshot_does_not_open_and_can_be_taken_again(tmp_path):
    ledger.create(client := fanin.connect())

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        take(client, tmp_path, interrupt)
    with pytest.raises(fanin.InvalidArgument, match="never finished"):
        fanin.connect(data_dir=tmp_path)
    take(client, tmp_path)
    with pytest.raises(fanin.InvalidArgument, match="not empty"):
        take(client, tmp_path)
    with fanin.connect(data_dir=tmp_path) as opened:
        assert opened.graphs() == ["ledger"]


@pytest.mark.parametrize("pattern", ["*.arrows", "*.journal"])
def test_a_file_that_has_rotted_fails_the_snapshot(tmp_path, pattern):
    with fanin.connect(data_dir=tmp_path / "data") as client:
        ledger.record(ledger.create(client), "one", 1)
        with next((tmp_path / "data").rglob(pattern)).open("r+b") as file:
            file.seek(40), file.write(b"rot")

        with pytest.raises(fanin.Unavailable, match="'ledger' is damaged"):
            take(client, tmp_path / "copy")
    assert not (tmp_path / "copy/graphs").exists()


def test_a_graph_that_cannot_be_read_is_not_silently_left_out(tmp_path):
    with fanin.connect(data_dir=tmp_path / "data") as client:
        ledger.create(client)
    next((tmp_path / "data").rglob("manifest.json")).write_text("{")

    with fanin.connect(data_dir=tmp_path / "data") as client, pytest.raises(fanin.Unavailable, match="damaged graph"):
        take(client, tmp_path / "copy")


def test_a_snapshot_that_nobody_reads_is_dropped(monkeypatch):
    ledger.create(client := fanin.connect())
    name = client.send(commands.BeginSnapshot())["snapshot"]
    with pytest.raises(fanin.InvalidArgument, match="no byte"):
        client.send(commands.ReadSnapshot(name, 99))
    monkeypatch.setattr(snapshots, "IDLE_SECONDS", -1)
    client._transport.snapshots.expire()

    with pytest.raises(fanin.NotFound, match="expired"):
        client.send(commands.ReadSnapshot(name))


def test_the_command_needs_only_the_read_key(start, tmp_path):
    service = start(environment={"FANIN_API_KEY": "write", "FANIN_READ_API_KEY": "read"})
    ledger.create(fanin.connect(service.url, api_key="write"))
    command = [sys.executable, "-m", "fanin_service", "snapshot", tmp_path / "a/b", "--url", service.url]

    assert subprocess.check_output(command, text=True, env=os.environ | {"FANIN_API_KEY": "read"}).startswith(
        "1 graph,"
    )
    assert fanin.connect(start("--data-dir", tmp_path / "a/b").url).graphs() == ["ledger"]
