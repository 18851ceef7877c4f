import contextlib
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import flight

import fanin
from fanin import ops
from tests.support.traffic import NODES, Relay, address, prepared, stalled, summed
from tests.support.waiting import metrics, wait_for_metric, wait_until

WAITING, IN_FLIGHT = "fanin_requests_waiting", "fanin_requests_in_flight"


def stalled_upload(url):
    connection = socket.create_connection(address(url), timeout=120)
    connection.sendall(b"PUT /v1/graphs/cut HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n0,1\n")
    return connection


def stalled_flight_upload(url):
    table = pa.table({"src": [0], "dst": [1]})
    writer, _ = flight.connect(url).do_put(flight.FlightDescriptor.for_path("graphs", "cut"), table.schema)
    writer.write_table(table)
    return writer


def test_a_request_sees_one_version_of_a_graph(http, url):
    client, stop = fanin.connect(url), threading.Event()
    g = client.create_graph(([0], [0]), name="g")
    g.ndata.update(a=np.zeros((1, 1)), b=np.zeros((1, 1)))

    def write():
        for version in range(1, 10**9):
            rows = np.full((1, 1 + version % 3), float(version))
            g.ndata.update(a=rows, b=rows)
            if stop.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        writer, call = pool.submit(write), {"x": {"field": "a"}, "y": {"field": "b"}}
        try:
            answers = [http.post("/v1/graphs/g/ops/u_sub_v", json=call).raise_for_status().json() for _ in range(200)]
        finally:
            stop.set()
        writer.result()

    assert not any(np.any(answer["out"]["data"]) for answer in answers)
    assert len({tuple(answer["out"]["shape"]) for answer in answers}) > 1


def test_a_small_request_starts_inside_a_large_ones_kernel_and_ahead_of_those_that_wait(start_rigged):
    service, rig = start_rigged()
    g = prepared(service.url, [4, 1024, 2048])
    two_stages = ops.copy_u_sum(g, ops.copy_u_max(g, g.ndata["x1024"]))
    two_stages.numpy()

    with stalled(rig, two_stages.numpy) as pool:
        pool.submit(summed, g, 2048)
        wait_for_metric(service.url, WAITING, 1)
        assert rig.launches() == [1024]
        pool.submit(summed, g, 4)
        wait_until(lambda: rig.is_set("launches") and (rig.folder / "launches").read_text())

    assert rig.launches() == [4, 1024, 2048]


def test_deadlines_and_disconnects_cancel_queued_work(start_rigged):
    service, rig = start_rigged()
    g = prepared(service.url, [8, 16])
    route, body = "/v1/graphs/g/ops/copy_u_sum", b'{"x": {"field": "x16"}, "store": "h"}'

    with stalled(rig, lambda: summed(g, 8)):
        late = httpx.post(service.url + route, content=body, headers={"fanin-timeout": "0.2"}, timeout=120)
        assert (late.status_code, late.json()["code"]) == (504, "deadline_exceeded")
        for url in (service.url, service.flight_url):
            impatient = fanin.connect(url, timeout=1).graph("g")
            with pytest.raises(fanin.DeadlineExceeded):
                impatient.ndata["h"] = ops.copy_u_sum(impatient, impatient.ndata["x16"])
        wait_for_metric(service.url, WAITING, 0)

        with socket.create_connection(address(service.url)) as leaving:
            leaving.sendall(
                b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"
                % (route.encode(), len(body), body)
            )
            descriptor = flight.FlightDescriptor.for_command(route)
            writer, reader = flight.connect(service.flight_url).do_exchange(descriptor)
            writer.begin(pa.schema([], {"fanin": body}))
            writer.done_writing()
            wait_for_metric(service.url, WAITING, 2)
            reader.cancel()
        wait_for_metric(service.url, IN_FLIGHT, 1)

    assert (rig.launches(), "h" in g.ndata) == ([8], False)


def test_overload_gets_429_while_probes_and_small_requests_are_answered(start_rigged):
    service, rig = start_rigged("--queue-limit", "1MB")
    g, x = prepared(service.url, [128]), np.ones((NODES, 128), np.float32)

    with stalled(rig, lambda: summed(g, 128)) as pool:
        refused = httpx.put(f"{service.url}/v1/graphs/g/ndata/y", content=bytes(2**23))
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        for url in (service.url, service.flight_url):
            with pytest.raises(fanin.ResourceExhausted, match="busy") as busy:
                fanin.connect(url, retries=0).graph("g").ndata["y"] = x
            assert (busy.value.status, busy.value.retry_after) == (429, 1)
        assert [httpx.get(service.url + path).status_code for path in ("/healthz", "/readyz", "/v1/graphs")] == [
            200
        ] * 3

        def refusals():
            return sum(count for name, count in metrics(service.url).items() if 'status="429"' in name)

        patient = pool.submit(fanin.connect(service.url, retries=9).graph("g").ndata.update, y=x)
        wait_until(lambda: refusals() > 3)

    assert patient.exception() is None and "y" in g.ndata
    assert metrics(service.url)["fanin_queue_bytes"] == 0


def test_many_callers_make_few_threads(start_rigged):
    service, rig = start_rigged()
    g = prepared(service.url, [64])

    def threads():
        return len(list(Path(f"/proc/{service.process.pid}/task").iterdir()))

    idle = threads()
    with stalled(rig, lambda: summed(g, 64)) as pool:
        callers = [pool.submit(summed, g, 64) for _ in range(64)]
        wait_for_metric(service.url, WAITING, 64)

    assert [caller.result() for caller in callers] == [1] * 64
    assert threads() <= idle + 64 + 8


def test_stalled_transfers_are_ended_and_hold_nothing(start):
    service = start("--idle-timeout", 0.5)
    prepared(service.url, []).ndata["x"] = np.ones((NODES, 4096), np.float32)

    with stalled_upload(service.url) as rest, socket.create_connection(address(service.url)) as never_reads:
        over_flight = stalled_flight_upload(service.flight_url)
        never_reads.sendall(b"GET /v1/graphs/g/ndata/x?format=npy HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert rest.recv(1000).startswith(b"HTTP/1.1 408")
        wait_until(lambda: sum("/ndata/" in name and "GET" in name for name in metrics(service.url)))
        wait_until(lambda: any('"408"' in name and "flight" in name for name in metrics(service.url)))
        with pytest.raises(flight.FlightTimedOutError, match="moved no data"):
            over_flight.close()
        figures = metrics(service.url)

    assert (figures[IN_FLIGHT], figures["fanin_queue_bytes"], fanin.connect(service.url).graphs()) == (0, 0, ["g"])


def test_sigterm_finishes_the_work_on_both_ports_despite_stalled_uploads(start_rigged):
    service, rig = start_rigged("--drain-timeout", 600, "--idle-timeout", 600)
    g, over_flight = prepared(service.url, [8]), fanin.connect(service.flight_url).graph("g")

    with stalled_upload(service.url), stalled(rig, lambda: summed(g, 8)) as pool:
        _held_open, second = stalled_flight_upload(service.flight_url), pool.submit(summed, over_flight, 8)
        wait_until(lambda: [metrics(service.url)[name] for name in (IN_FLIGHT, WAITING)] == [4, 1])
        service.process.send_signal(signal.SIGTERM)

        for url in (service.url, service.flight_url):
            wait_until(
                lambda url=url: isinstance(
                    pool.submit(fanin.connect(url, retries=0).graphs).exception(), fanin.Unavailable
                )
            )
        rig.clear("stall")
        assert (second.result(), service.process.wait(timeout=120)) == (1, 0)


def test_a_kernel_that_never_ends_does_not_stop_the_shutdown(start_rigged):
    service, rig = start_rigged("--drain-timeout", 0.5)
    g = prepared(service.url, [8])

    with pytest.raises(fanin.Unavailable), stalled(rig, lambda: summed(g, 8)):
        service.process.terminate()
        service.process.wait(timeout=120)

    assert service.process.returncode == 0


def test_a_dead_device_fails_readiness_and_ends_the_process_and_the_graphs_return(start_rigged, tmp_path):
    service, rig = start_rigged("--data-dir", tmp_path / "data")
    g = prepared(service.url, [8])

    rig.set("buggy")
    with pytest.raises(fanin.FaninError, match="failed with ZeroDivisionError") as bug:
        summed(fanin.connect(service.flight_url).graph("g"), 8)
    assert "secret" not in str(bug.value) and httpx.get(f"{service.url}/readyz").status_code == 200
    rig.clear("buggy")

    with httpx.Client(base_url=service.url) as http:
        rig.set("dead")
        with pytest.raises(fanin.Unavailable):
            g.ndata["h"] = ops.copy_u_sum(g, g.ndata["x8"])
        assert http.get("/readyz").status_code == 503
    assert service.process.wait(timeout=120) == 3

    rig.clear("dead")
    again = fanin.connect(start_rigged("--data-dir", tmp_path / "data")[0].url).graph("g")
    assert (list(again.ndata), summed(again, 8)) == (["x8"], 1)
    rig.set("dead")
    wait_until(lambda: _is_unready(again.client.url))  # with no request to show it


def _is_unready(url):
    return httpx.get(f"{url}/readyz").json() == {"status": "failed"}


def test_the_sdk_keeps_its_connection_and_repeats_reads_but_not_writes(http, url):
    relay = Relay(url)
    client = fanin.connect(relay.url)
    g = client.create_graph(([0], [1]), name="g")
    for _ in range(5):
        ops.copy_u_sum(g, np.ones(2))
    assert (relay.connections, relay.requests) == (1, 6)

    relay.lose_replies = 2
    assert (ops.copy_u_sum(g, np.ones(2)).tolist(), relay.requests) == ([0, 1], 9)

    relay.lose_replies = 1
    with pytest.raises(fanin.Unavailable, match="may or may not"):
        g.ndata["x"] = np.ones(2)
    assert (relay.requests, g.info()["version"]) == (10, 2)


@pytest.mark.parametrize("transport", ["url", "flight_url"])
def test_a_forked_child_has_its_own_connection_or_a_clear_refusal(http, service, transport):
    program = (
        "import fanin, os, sys\n"
        "client = fanin.connect(sys.argv[1]); client.graphs()\n"
        "if os.fork() == 0:\n"
        "    try: print(client.graphs(), flush=True)\n"
        "    except fanin.Unavailable as error: print(error, flush=True)\n"
        "    os._exit(0)\n"
        "os.wait(); print(client.graphs())"
    )

    child, parent = subprocess.check_output(
        [sys.executable, "-c", program, getattr(service, transport)], text=True, timeout=120
    ).splitlines()

    assert parent == "[]" and (child == "[]" if transport == "url" else "does not survive a fork" in child)


def test_a_download_that_stalls_at_its_last_bytes_is_ended_too(start):
    service = start("--idle-timeout", 0.3)
    g = prepared(service.url, [])

    with contextlib.ExitStack() as stack:
        for width in range(64, 512, 32):  # one of these just fills the sockets' buffers
            g.ndata[str(width)] = np.ones((NODES, width), np.float32)
            never_reads = stack.enter_context(socket.create_connection(address(service.url)))
            never_reads.sendall(b"GET /v1/graphs/g/ndata/%d?format=npy HTTP/1.1\r\nHost: localhost\r\n\r\n" % width)

        wait_until(
            lambda: (
                sum(n for name, n in metrics(service.url).items() if re.match("fanin_requests_total.*GET.*ndata", name))
                == 14
            )
        )
        assert metrics(service.url)["fanin_queue_bytes"] == 0
