import json
import re
import subprocess

import httpx
import numpy as np

import fanin
from fanin import ops
from tests.support.waiting import metrics

SUM = "/v1/graphs/toy/ops/copy_u_sum"


def test_metrics_logs_and_timings_tell_of_the_same_requests(start, tmp_path):
    with (tmp_path / "log").open("w") as log:
        service = start("--log-level", "info", "--data-dir", tmp_path / "data", stderr=log)
    with httpx.Client(base_url=service.url, timeout=120) as http:
        stored = http.put("/v1/graphs/toy", json={"src": [0, 1], "dst": [2, 2]})
        summed = http.post(SUM, json={"x": [1, 2, 4]}, headers={"x-request-id": "from-the-proxy"})
        missing = http.get("/v1/graphs/a%0A%7B%22level%22%1B", headers={"x-request-id": "<not one>"})
        http.request("PATCH", "/nowhere")
    ops.copy_u_sum(fanin.connect(service.flight_url).graph("toy"), np.ones(3))
    figures = metrics(service.url)
    service.stop()
    lines = {line.get("request_id"): line for line in map(json.loads, (tmp_path / "log").read_text().splitlines())}

    timings = dict(re.findall(r"(\w+);dur=([\d.]+)", summed.headers["server-timing"]))
    assert timings.keys() == {"compile", "queue", "kernel", "total"} and "disk;" in stored.headers["server-timing"]
    assert 0 < float(timings["kernel"]) < float(timings["total"])
    assert summed.headers["x-request-id"] == "from-the-proxy"
    assert {"path": SUM, "status": 200, "kernel_ms": float(timings["kernel"])}.items() <= lines[
        "from-the-proxy"
    ].items()
    assert re.fullmatch("[0-9a-f]{16}", missing.json()["request_id"])
    assert lines[missing.headers["x-request-id"]]["path"] == '/v1/graphs/a\n{"level"\x1b'

    assert {name: count for name, count in figures.items() if name.startswith("fanin_requests_total")} == {
        f'fanin_requests_total{{method="{method}",route="{route}",status="{status}",transport="{transport}"}}': 1
        for transport, method, route, status in [
            ("rest", "PUT", "/v1/graphs/{graph}", 201),
            ("rest", "POST", "/v1/graphs/{graph}/ops/{operator}", 200),
            ("rest", "GET", "/v1/graphs/{graph}", 404),
            ("rest", "other", "none", 404),
            ("flight", "GET", "/v1/graphs/{graph}", 200),
            ("flight", "POST", "/v1/graphs/{graph}/run", 200),
        ]
    }
    assert [figures[f"fanin_{name}_seconds_count"] for name in ("kernel", "queue_wait", "disk_write")] == [2, 2, 1]
    assert figures["fanin_device_bytes"] == stored.json()["bytes"] and figures['fanin_graphs{place="device"}'] == 1


def test_compilations_are_counted(start, tmp_path):
    service = start()
    g, before = fanin.connect(service.url).create_graph(([0], [1])), metrics(service.url)["fanin_compilations_total"]
    value = g.in_degrees(lazy=True)
    for choice in np.random.default_rng().integers(2, size=24):  # a kernel that no cache holds
        value = fanin.functional.sin(value) if choice else fanin.functional.tanh(value)

    value.numpy()

    assert metrics(service.url)["fanin_compilations_total"] > before


def test_a_log_that_nobody_reads_stops_nothing(start):
    service = start("--log-level", "info", stderr=subprocess.PIPE)

    with httpx.Client(base_url=service.url) as http:
        statuses = {http.get("/v1/graphs/" + "x" * 500).status_code for _ in range(300)}

    service.process.terminate()
    assert (statuses, service.process.wait(timeout=120)) == ({404}, 0)
