import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fanin
from fanin import ops
from tests.support.waiting import metrics


def ring(client, nodes=6, name=None):
    g = client.create_graph((np.arange(nodes), (np.arange(nodes) + 1) % nodes), name=name)
    g.ndata["x"] = np.ones(nodes)
    return g


def deploy(g, factor, name="p", **options):
    """It answers `factor` for every node."""
    return g.deploy(name, ops.copy_u_sum(g, g.ndata["x"] * fanin.value(np.float64([factor])).sum(0)), **options)


def states(g):
    return [(each["version"], each["active"]) for each in g.versions("p")]


def test_a_version_is_staged_tried_activated_and_rolled_back(client):
    g = ring(client)

    assert [deploy(g, 10), deploy(g, 20, activate=False), deploy(g, 30)] == [1, 2, 3]
    assert [g.run("p", [0], version=x).item() for x in (None, 1, 2)] == [30, 10, 20]
    assert g.rollback("p") == 1 and g.run("p", [0]).item() == 10  # 2 never served
    g.activate("p", 2)
    g.activate("p", 2)
    assert states(g) == [(1, False), (2, True), (3, False)] and g.programs() == ["p"]
    assert g.rollback("p") == 1
    with pytest.raises(fanin.Conflict, match="no version that served before"):
        g.rollback("p")
    for call in (lambda: g.run("p", [0], version=9), lambda: g.activate("p", 9)):
        with pytest.raises(fanin.NotFound, match=r"no version 9; its versions are \[1, 2, 3\]"):
            call()
    g.undeploy("p")
    assert deploy(g, 40, activate=False) == 1 and g.programs() == []
    with pytest.raises(fanin.NotFound, match="no active version"):
        g.run("p", [0])


def test_the_history_is_bounded_and_durable_and_keeps_the_way_back(tmp_path):
    with fanin.connect(data_dir=tmp_path) as client:
        g = ring(client, name="g")
        for factor in range(1, 16):
            deploy(g, factor, activate=factor < 3)
        g.activate("p", 12)
    with fanin.connect(data_dir=tmp_path) as client:
        g = client.graph("g")

        assert [number for number, _ in states(g)] == [1, 2, *range(8, 16)]
        assert [g.run("p", [0]).item(), g.rollback("p"), g.rollback("p"), deploy(g, 16)] == [12, 2, 1, 16]
        assert len(list(tmp_path.rglob("*.arrows"))) == 2 + 10


def test_old_versions_give_way_under_a_memory_limit_with_a_warning():
    g = ring(fanin.connect(memory_limit="1MB"))
    value = ops.copy_u_sum(g, g.ndata["x"] * fanin.value(np.ones((6, 5300)))[:, 0])
    g.deploy("p", value)

    with pytest.warns(fanin.FaninWarning, match="cannot be rolled back"):
        g.deploy("p", value)
    assert states(g) == [(2, True)]


def test_a_version_that_no_longer_fits_the_graph_is_not_activated():
    g = ring(fanin.connect())
    deploy(g, 1)
    g.deploy("p", g.in_degrees(lazy=True))
    del g.ndata["x"]

    with pytest.raises(fanin.NotFound, match="'x'"):
        g.rollback("p")
    assert states(g) == [(1, False), (2, True)]


def test_an_idle_versions_table_and_layers_follow_the_graph():
    g = ring(fanin.connect())
    g.deploy("p", ops.copy_u_sum(g, fanin.value(np.arange(6.0))))
    g.run("p", range(6))
    deploy(g, 1)
    g.remove_nodes([1])
    g.add_edges([4], [1])
    g.rollback("p")

    assert g.run("p", range(5)).tolist() == [5, 5, 2, 3, 4]


def test_the_first_answer_after_a_switch_computes_nothing():
    g = ring(fanin.connect(), 2**16)
    for switch in (lambda: deploy(g, 1), lambda: deploy(g, 2), lambda: g.rollback("p")):
        g.ndata["x"] = np.ones(2**16)
        switch()
        computed = g.explain("p").split()[-2]
        g.run("p", range(0, 2**16, 100))
        assert g.explain("p").split()[-2] == computed


def test_under_load_each_reply_is_of_the_version_that_it_names(url, http):
    with fanin.connect(url) as client, ThreadPoolExecutor(3) as pool:
        g, stop = ring(client, name="switching"), threading.Event()
        deploy(g, 1), deploy(g, 2, activate=False)

        def ask(body):
            seen = set()
            while not stop.is_set() or not seen:
                reply = http.post("/v1/graphs/switching/programs/p/run", json=body).raise_for_status().json()
                assert (reply["graph"], reply["program"]) == ("switching", "p")
                assert reply["out"]["data"] == [reply["program_version"]] and 4 <= reply["graph_version"] <= 44
                seen.add(reply["program_version"])
            return seen

        asking = [pool.submit(ask, {"nodes": [0]} | more) for more in ({}, {"fanout": 1}, {"version": 2})]
        for _ in range(20):
            g.activate("p", 2), g.rollback("p")
        stop.set()

        assert [each.result() for each in asking][-1] == {2}
        assert metrics(url)['fanin_program_seconds_count{graph="switching",program="p",version="2"}'] > 0
        g.delete()


def test_the_metrics_name_only_the_latest_programs(start):
    with fanin.connect((service := start()).url) as client:
        g = ring(client, name="g")
        for i in range(105):
            g.deploy(f'"{i}\\', g.ndata["x"])
            g.run(f'"{i}\\', [0])
        with pytest.raises(fanin.InvalidArgument):
            g.run('"104\\', [99])

    failures = [x for name, x in metrics(service.url).items() if name.startswith("fanin_program_failures_total")]
    assert (len(failures), sum(failures)) == (100, 1)


def test_the_command_line_lists_activates_rolls_back_and_deletes(url):
    def run(*words):
        command = [sys.executable, "-m", "fanin_service", *words, "--url", url]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    with fanin.connect(url) as client:
        g = ring(client, name="by command")
        deploy(g, 1), deploy(g, 2, activate=False)

        assert run("programs", "by command", "p", "--activate", "2").stdout.splitlines()[2].split()[2:5] == [
            "p",
            "2",
            "active",
        ]
        assert run("programs", "by command", "p", "--rollback").returncode == 0
        listed = json.loads(run("programs", "--json").stdout)["versions"]
        assert [x["active"] for x in listed if x["graph"] == "by command"] == [True, False]
        assert "name the graph and the program" in run("programs", "--rollback").stderr
        assert run("delete", "by command").returncode == 0 and "by command" not in client.graphs()
        assert "there is no graph" in run("delete", "by command").stderr
