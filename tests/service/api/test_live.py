"""Appends and deployed programs, as curl sees them, under load, and across crashes."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fanin
from fanin import ops
from tests.support.stored import files_of, flip
from tests.support.traffic import NODES, TOY, Relay, as_arrow, out, prepared, stalled, summed
from tests.support.waiting import metrics, wait_for_metric, wait_until


def test_curl_appends_updates_removes_and_asks_by_key(http, url):
    http.put(
        TOY, json={"src": ["ann"], "dst": ["bo"], "edata": {"time": {"data": [1], "dtype": "int64"}}}
    ).raise_for_status()
    g = fanin.connect(url).graph("toy")
    g.deploy("latest", ops.copy_e_max(g, g.edata["time"]))
    event = {
        "json": {"src": ["cy"], "dst": ["ann"], "data": {"time": [1700000001]}},
        "headers": {"idempotency-key": "1"},
    }

    assert [http.post(f"{TOY}/edges", **event).json()["repeated"] for _ in range(2)] == [False, True]
    for route, body in (
        ("nodes", {"keys": ["di"], "data": {"x": [[1, 2]]}}),
        ("update_rows", {"nodes": ["ann"], "data": {"x": [[3, 4]]}}),
        ("remove_edges", {"edge_ids": [0]}),
    ):
        http.post(f"{TOY}/{route}", json=body).raise_for_status()

    assert out(http.post(f"{TOY}/programs/latest/run", json={"nodes": ["ann", "bo"]}))["data"] == [1700000001, 0]
    assert out(http.get(f"{TOY}/ndata/x"))["data"] == [[3, 4], [0, 0], [0, 0], [1, 2]]
    unknown = http.post(f"{TOY}/programs/latest/run", json={"nodes": ["eve"]})
    assert (unknown.status_code, "'eve'" in unknown.json()["detail"]) == (404, True)
    assert [program["fields"] for program in http.get(f"{TOY}/programs").json()["programs"]] == [["time"]]
    assert (http.delete(f"{TOY}/programs/latest").status_code, g.programs()) == (204, [])


def test_an_arrow_table_appends_its_columns_and_json_nodes_count_their_rows(http):
    http.put(TOY, json={"src": [0], "dst": [1], "ndata": {"x": [1, 2]}}).raise_for_status()

    http.post(f"{TOY}/nodes", json={"data": {"x": [4]}}).raise_for_status()
    http.post(f"{TOY}/edges", content=as_arrow(src=[2, 2, 0], dst=[0, 1, 0], w=[1.0, 2, 3])).raise_for_status()

    assert out(http.post(f"{TOY}/ops/u_mul_e_sum", json={"x": {"field": "x"}, "y": {"field": "w"}}))["data"] == [
        7,
        8,
        0,
    ]


def test_the_sdk_repeats_an_append_that_has_a_key(http, url):
    relay = Relay(url)
    g = fanin.connect(relay.url).create_graph(([0], [1]), name="g")

    relay.lose_replies = 2
    g.add_edges([1], [0], idempotency_key="once")

    assert (relay.requests, g.num_edges()) == (4, 2)


def test_requests_that_wait_together_run_together_and_fail_apart(start_rigged):
    service, rig = start_rigged()
    g = prepared(service.url, [8])
    g.ndata["id"] = np.arange(NODES, dtype=np.float32)
    g.deploy("id", ops.copy_u_sum(g, g.ndata["id"]))

    with stalled(rig, lambda: summed(g, 8)) as pool:
        answers = [pool.submit(g.run, "id", [0])]
        wait_for_metric(service.url, "fanin_requests_waiting", 1)
        answers += [pool.submit(g.run, "id", [node, 7]) for node in range(1, 20)]
        wait_for_metric(service.url, "fanin_requests_waiting", 20)
        with pytest.raises(fanin.InvalidArgument):
            g.run("id", [NODES])

    assert [answer.result().tolist() for answer in answers] == [[0], *([node, 7] for node in range(1, 20))]
    assert [metrics(service.url)[f"fanin_program_{name}_total"] for name in ("batches", "batched_requests")] == [2, 20]


def test_answers_are_whole_and_current_while_others_append_and_redeploy(http, url):
    g, stop = fanin.connect(url).create_graph(([], []), num_nodes=1000, name="g"), threading.Event()
    g.edata["w"] = np.ones(0)
    versions = [ops.copy_e_sum(g, g.edata["w"])[:, None] * np.array(scale) for scale in ([1.0, 1], [-1.0, -1])]
    g.deploy("sum", versions[0])

    def disturb():
        while not stop.is_set():
            for value in versions:
                g.deploy("sum", value)
                g.ndata["all"] = value

    def append_and_read(node):
        for count in range(1, 16):
            g.add_edges([0, 1], node, {"w": [0.25, 0.75]})
            assert g.run("sum", [node]).tolist() in ([[count] * 2], [[-count] * 2])
            g.add_nodes(1)

    with ThreadPoolExecutor(9) as pool:
        other = pool.submit(disturb)
        try:
            list(pool.map(append_and_read, range(8)))
        finally:
            stop.set()
        other.result()

    assert (g.num_edges(), g.ndata["all"].numpy().shape) == (240, (1120, 2))


@pytest.fixture
def journal(tmp_path):
    """Of a graph that had three appends and then a crash, with its size after each. `stopped` had a clean stop."""
    with fanin.connect(data_dir=tmp_path / "stopped") as client:
        g, sizes = client.create_graph(([0], [1]), name="g"), []
        for weight in (1, 2, 3):
            g.add_edges([1], [0], {"w": [weight]})
            sizes.append(journal_in(tmp_path / "stopped").stat().st_size)
        shutil.copytree(tmp_path / "stopped", tmp_path / "data")
    return journal_in(tmp_path / "data"), sizes


def journal_in(data_dir):
    (path,) = (path for name, path in files_of(data_dir, "g").items() if name.endswith(".journal"))
    return path


def test_an_append_that_is_cut_off_anywhere_is_absent(journal, tmp_path):
    path, sizes = journal
    whole = path.read_bytes()

    for end in [*range(sizes[1], sizes[1] + 20, 3), *range(sizes[2] - 1, sizes[1], -211)]:
        for blank in (b"", bytes(sizes[2] - end) * (end < sizes[2] - 8)):  # a power loss can leave zeros
            path.write_bytes(whole[:end] + blank)
            copy = shutil.copytree(tmp_path / "data", tmp_path / "copy")
            with fanin.connect(data_dir=copy) as client:
                client.graph("g").add_edges([1], [0], {"w": [9]})
            with fanin.connect(data_dir=copy) as client:
                assert client.graph("g").edata["w"].numpy().tolist() == [0, 1, 2, 9]
            assert b"".join(kept.read_bytes() for kept in copy.rglob("*.torn")) == whole[sizes[1] : end] + blank
            shutil.rmtree(copy)


LOSSES = {
    "cut in half": lambda whole: whole[: len(whole) // 2],
    "cut by a byte": lambda whole: whole[:-1],
    "zeroed": lambda whole: bytes(len(whole)),
    "emptied": lambda whole: b"",
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("after", ["a clean stop", "a crash and a start"])
def test_a_journal_that_lost_finished_writes_is_damaged(journal, tmp_path, loss, after):
    data = tmp_path / "stopped"
    if after != "a clean stop":
        with fanin.connect(data_dir=tmp_path / "data"):
            data = shutil.copytree(tmp_path / "data", tmp_path / "crashed again")
    path = journal_in(data)
    whole = path.read_bytes()
    path.write_bytes(left := LOSSES[loss](whole))

    with fanin.connect(data_dir=data) as client:
        assert path.name in client.info()["damaged"][0]["problem"]
        with pytest.raises(fanin.Unavailable, match="damaged"):
            client.graph("g").in_degrees()
    assert path.read_bytes() == left

    path.write_bytes(whole)
    with fanin.connect(data_dir=data) as client:
        assert client.graph("g").edata["w"].numpy().tolist() == [0, 1, 2, 3]


def test_a_running_service_notes_the_length_of_its_journals(start, tmp_path):
    service = start("--data-dir", tmp_path, "--unnamed-ttl", 1)
    fanin.connect(service.url).create_graph(([0], [1]), name="g").add_edges([1], [0])
    path = journal_in(tmp_path)

    wait_until(lambda: json.loads((path.parent / "manifest.json").read_text())["journal"]["bytes"])
    service.process.kill()
    service.process.wait()
    path.write_bytes(b"")

    with fanin.connect(data_dir=tmp_path) as client:
        assert path.name in client.info()["damaged"][0]["problem"]


@pytest.mark.parametrize(
    "harm", [lambda path: flip(path, 3), lambda path: flip(path, 500), lambda path: flip(path, -100), os.unlink]
)
def test_a_damaged_journal_is_reported_and_never_cut_short(journal, tmp_path, harm):
    path, _ = journal
    whole = path.read_bytes()
    harm(path)

    with fanin.connect(data_dir=tmp_path / "data") as client:
        assert path.name in client.info()["damaged"][0]["problem"]
        with pytest.raises(fanin.Unavailable, match="damaged"):
            client.graph("g").add_edges([0], [0])
        path.write_bytes(whole)

        assert client.graph("g").in_degrees().tolist() == [3, 1]
