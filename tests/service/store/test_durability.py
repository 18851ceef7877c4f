import errno
import itertools
import json
import os
import resource
import shutil
import subprocess
import sys

import httpx
import numpy as np
import pyarrow as pa
import pytest

import fanin
from fanin_service.store.disk.directory import folder_name
from tests.support import kills, stored
from tests.support.machine import ROOT
from tests.support.stored import files_of, flip
from tests.support.waiting import metrics

X = np.arange(3000, dtype=np.float32).reshape(3, 1000)


def two_graphs(folder):
    with fanin.connect(data_dir=folder) as client:
        for name in ("hurt", "well"):
            client.create_graph(([0, 1], [2, 2]), name=name).ndata["x"] = X
    files = files_of(folder, "hurt")
    return files["manifest.json"], max(files.values(), key=lambda path: path.stat().st_size)


@pytest.mark.parametrize("fixture", sorted((ROOT / "tests/fixtures").glob("format-*")), ids=lambda path: path.name)
def test_every_released_format_opens_whole_and_takes_writes(fixture, tmp_path):
    folder = shutil.copytree(fixture, tmp_path / "data")

    with fanin.connect(data_dir=folder) as client:
        stored.check(client)
        client.graph("named").ndata["new"] = X
    with fanin.connect(data_dir=folder) as client:
        stored.check(client)
        assert np.array_equal(client.graph("named").ndata["new"].numpy(), X)
        if fixture.name != "format-1":
            stored.check_grown(client)
        if fixture.name >= "format-3":
            stored.check_dated(client)
        client.graph("numbered").add_edges([7], [8])
    assert fanin.connect(data_dir=folder).graph("numbered").in_degrees([8, 7]).tolist() == [1, 1]


def test_everything_named_comes_back_after_a_kill_and_handles_still_work(start, tmp_path):
    first = start("--data-dir", tmp_path)
    client = fanin.connect(first.url)
    stored.fill(client)
    unnamed, value = client.create_graph(([0], [1])), client.graph(stored.ODD_NAME).ndata["half"]
    first.process.kill()
    first.stop()

    start("--data-dir", tmp_path, "--port", httpx.URL(first.url).port, "--flight-port", 0)

    stored.check(client)
    assert value.numpy().tolist() == [0.5, 1.5, -2]
    with pytest.raises(fanin.NotFound):
        unnamed.num_nodes()


def test_kills_during_writes_lose_nothing_acknowledged_and_show_nothing_partial(tmp_path):
    pytest.importorskip("fastapi")

    assert kills.run(tmp_path, kills=4)["acknowledged"] >= 4


def test_changing_one_field_writes_that_field_alone(tmp_path):
    with fanin.connect(data_dir=tmp_path) as client:
        g = client.create_graph(([0, 1], [2, 2]), name="g")
        g.ndata.update(x=X, y=X)
        before = {name: path.stat().st_mtime_ns for name, path in files_of(tmp_path, "g").items()}
        g.ndata["y"] = -X
    after = {name: path.stat().st_mtime_ns for name, path in files_of(tmp_path, "g").items()}

    (new,) = after.keys() - before.keys()
    assert (len(after), len(before.items() & after.items())) == (5, 3)
    table = pa.ipc.open_stream(files_of(tmp_path, "g")[new]).read_all()
    assert table["data"][0].as_py() == (-X).ravel().tolist()


def test_all_that_a_manifest_names_is_synced_before_it_is_published_and_acknowledged(tmp_path, monkeypatch):
    events, fsync, replace = [], os.fsync, os.replace
    with fanin.connect(data_dir=tmp_path) as client:
        g = client.create_graph(([0, 1], [2, 2]), name="g")
        g.ndata["x"] = X
        monkeypatch.setattr(os, "fsync", lambda fd: (events.append(os.readlink(f"/proc/self/fd/{fd}")), fsync(fd)))
        monkeypatch.setattr(os, "replace", lambda *paths: (events.append("publish"), replace(*paths)))
        g.ndata["x"] = -X

    assert [event.rpartition(".")[2].rpartition("/")[2] for event in events] == [
        *("arrows", "draft", folder_name("g"), "publish", folder_name("g"))
    ]


WRITES = {
    "create": lambda client: client.create_graph(([0], [1]), name="new"),
    "replace": lambda client: client.create_graph(([0], [1]), name="hurt", replace=True),
    "set": lambda client: client.graph("hurt").ndata.update(x=-X, y=X),
    "unset": lambda client: client.graph("hurt").ndata.__delitem__("x"),
    "append": lambda client: client.graph("hurt").add_edges([0], [1]),
    "delete": lambda client: client.graph("hurt").delete(),
}


def contents(client):
    graphs = map(client.graph, client.graphs())
    return {g.name: (g.num_edges(), {name: x.numpy().sum() for name, x in g.ndata.items()}) for g in graphs}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_fails_at_any_step_leaves_the_old_data_or_the_new(write, tmp_path, monkeypatch):
    two_graphs(tmp_path / "original")
    with fanin.connect(data_dir=shutil.copytree(tmp_path / "original", tmp_path / "done")) as client:
        old, _, new = contents(client), WRITES[write](client), contents(client)

    for failing in itertools.count():
        folder, steps = shutil.copytree(tmp_path / "original", tmp_path / str(failing)), itertools.count()

        def unless_failing(real, steps=steps, failing=failing):
            def call(*arguments):
                if next(steps) == failing:
                    raise OSError(errno.EIO, os.strerror(errno.EIO))
                return real(*arguments)

            return call

        with fanin.connect(data_dir=folder) as client:
            with monkeypatch.context() as patch:
                for name in ("fsync", "rename", "replace"):
                    patch.setattr(os, name, unless_failing(getattr(os, name)))
                try:
                    WRITES[write](client)
                    break
                except fanin.Unavailable as error:
                    assert "Input/output error" in str(error)
            seen = contents(client)
        with fanin.connect(data_dir=folder) as client:
            assert contents(client) == seen and seen in (old, new)
    assert failing >= (1 if write == "append" else 2)


def test_a_full_disk_fails_the_write_and_keeps_the_old_data(start, tmp_path):
    two_graphs(tmp_path)
    service = start("--data-dir", tmp_path)
    client, before = fanin.connect(service.url), sorted(tmp_path.rglob("*"))
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))

    with pytest.raises(fanin.ResourceExhausted, match="the disk is full"):
        client.graph("well").ndata.update(small=X, x=np.ones((3, 2**18)))
    with pytest.raises(fanin.ResourceExhausted, match="the disk is full"):
        client.create_graph(np.zeros((2, 2**19), np.int32), name="large")
    assert httpx.put(f"{service.url}/v1/graphs/large", json={"src": [0] * 2**19, "dst": [0] * 2**19}).status_code == 507

    assert contents(client) == {name: (2, {"x": X.sum()}) for name in ("hurt", "well")}
    assert sorted(tmp_path.rglob("*")) == before
    client.graph("well").ndata["small"] = X


DAMAGE = {
    "a flipped bit": (lambda manifest, field: flip(field, 5000), "does not match its checksum"),
    "a short file": (lambda manifest, field: os.truncate(field, 100), "has 100 bytes"),
    "a lost file": (lambda manifest, field: field.unlink(), "No such file"),
    "a changed manifest": (
        lambda manifest, field: manifest.write_text(manifest.read_text().replace('"version": 2', '"version": 3')),
        "does not match its checksum",
    ),
    "an empty manifest": (lambda manifest, field: os.truncate(manifest, 0), "is not a manifest"),
    "a lost manifest": (lambda manifest, field: manifest.unlink(), "No such file"),
    "a later format": (
        lambda manifest, field: manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99})),
        "has format 99",
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_reported_touches_one_graph_and_destroys_nothing(damage, tmp_path):
    harm, message = DAMAGE[damage]
    harm(*two_graphs(tmp_path))
    before = {name: path.read_bytes() for name, path in files_of(tmp_path, "hurt").items()}

    with fanin.connect(data_dir=tmp_path) as client:
        with pytest.raises(fanin.Unavailable, match=f"'hurt' is damaged: .*{message}"):
            client.graph("hurt").ndata["x"].numpy()
        with pytest.raises(fanin.Conflict):
            client.create_graph(([0], [1]), name="hurt")
        assert [message in each["problem"] for each in client.info()["damaged"]] == [True]
        assert np.array_equal(client.graph("well").ndata["x"].numpy(), X)
        assert {name: path.read_bytes() for name, path in files_of(tmp_path, "hurt").items()} == before

        assert client.create_graph(([0], [1]), name="hurt", replace=True).in_degrees().tolist() == [0, 1]
        assert client.info()["damaged"] == []


def test_deleting_a_damaged_field_gives_back_the_rest(tmp_path):
    flip(two_graphs(tmp_path)[1], 5000)

    with fanin.connect(data_dir=tmp_path) as client:
        del client.graph("hurt").ndata["x"]

        assert client.graph("hurt").in_degrees().tolist() == [0, 0, 2]


def test_a_service_reports_damage_as_it_starts_and_serves_the_rest(start, tmp_path):
    flip(two_graphs(tmp_path / "data")[1], 5000)

    with (tmp_path / "log").open("w") as log:
        service = start("--data-dir", tmp_path / "data", stderr=log)
    with httpx.Client(base_url=service.url) as http:
        assert [each["name"] for each in http.get("/v1/graphs").json()["damaged"]] == ["hurt"]
        assert metrics(service.url)["fanin_damaged_graphs"] == 1
        paths = ("/readyz", "/v1/graphs/well/ndata/x", "/v1/graphs/hurt/ndata/x")
        assert [http.get(path).status_code for path in paths] == [200, 200, 503]
        assert http.delete("/v1/graphs/hurt").status_code == 204
    service.stop()

    assert "the graph 'hurt' is damaged" in (tmp_path / "log").read_text()


def test_a_directory_has_one_owner_at_a_time(tmp_path):
    pytest.importorskip("fastapi")
    command = [sys.executable, "-m", "fanin_service", "serve", "--port", "0", "--data-dir", tmp_path]

    with fanin.connect(data_dir=tmp_path) as owner:
        second = subprocess.run(command, capture_output=True, text=True, timeout=120)
        with pytest.raises(fanin.Conflict, match="in use"):
            fanin.connect(data_dir=tmp_path)

    assert (second.returncode, second.stderr.count("\n")) == (1, 1) and "in use" in second.stderr
    with pytest.raises(fanin.Unavailable, match="closed"):
        owner.create_graph(([0], [1]), name="too late")
    assert fanin.connect(data_dir=tmp_path).graphs() == []


def test_names_never_become_paths(tmp_path):
    with fanin.connect(data_dir=tmp_path / "data") as client:
        for name in ("..\\..\\up", "...", "fanin.lock", "A", "a", "é" * 200):
            client.create_graph(([0], [0]), name=name).ndata["../../up"] = np.ones(1)

    made = {path.name for path in tmp_path.rglob("*")} - {
        "data",
        "graphs",
        "fanin.lock",
        ".fanin-scratch",
        "manifest.json",
    }
    assert len(made) == 24 and all(set(name.partition(".")[0]) <= set("0123456789abcdef") for name in made)


@pytest.mark.parametrize("evicted_first", [False, True])
def test_a_file_lost_while_its_graph_is_in_memory_is_written_again(tmp_path, evicted_first):
    field = two_graphs(tmp_path)[1]
    with fanin.connect(data_dir=tmp_path, memory_limit=50_000, device="cpu") as client:
        g = client.graph("hurt")
        g.in_degrees()
        field.unlink()
        if evicted_first:
            client.graph("well").ndata["y"] = X
            assert g.info()["device"] == "disk"
        g.ndata["small"] = np.ones(3)

    assert contents(fanin.connect(data_dir=tmp_path))["hurt"] == (2, {"x": X.sum(), "small": 3})
