"""Web pages are kept out, ordinary HTTP clients are served, and a slow one holds up nobody."""

import contextlib
import gzip
import json
import socket
import subprocess
import threading
from urllib.parse import urlsplit

import httpx
import numpy as np
import pytest

import fanin
from tests.support.waiting import wait_until

EDGES = {"src": [0, 1], "dst": [2, 2]}
PAGE = "https://pages.example"


def test_a_local_service_takes_only_its_own_hosts_and_origin(http, url):
    port = urlsplit(url).port

    def status(**headers):
        return http.post(
            "/v1/graphs", content=json.dumps(EDGES), headers={"content-type": "text/plain", **headers}
        ).status_code

    assert {status(origin=origin) for origin in (PAGE, "null", f"http://localhost:{port + 1}")} == {403}
    assert {status(host=host) for host in ("pages.example", f"localhost.pages.example:{port}")} == {403}
    assert http.get("/", headers={"host": "pages.example"}).status_code == 403
    assert status() == status(origin=url) == status(host=f"localhost:{port}") == status(host="[::1]") == 201


def test_settings_add_hosts_and_origins_with_cors(start):
    with httpx.Client(base_url=start("--allowed-hosts", "*.corp.example", "--allowed-origins", PAGE).url) as http:
        asking = {"origin": PAGE, "access-control-request-method": "PUT"}

        assert http.options("/v1/graphs/g", headers=asking).headers["access-control-allow-origin"] == PAGE
        assert http.get("/v1/info", headers={"origin": PAGE}).headers["access-control-allow-origin"] == PAGE
        assert http.get("/v1/info", headers={"host": "fanin.corp.example"}).status_code == 200
        assert http.get("/v1/info", headers={"origin": "https://other.example"}).status_code == 403


def test_a_service_with_a_key_takes_any_host_and_origin(start):
    url = start(environment={"FANIN_API_KEY": "secret-1"}).url

    reply = httpx.get(f"{url}/v1/info", headers={"authorization": "Bearer secret-1", "host": "proxy", "origin": PAGE})

    assert reply.status_code == 200


def test_an_offer_of_http2_is_served_over_http1(http, url):
    command = ["curl", "-sS", "--http2", "-X", "PUT", "-d", json.dumps(EDGES), f"{url}/v1/graphs/g"]

    assert json.loads(subprocess.check_output(command))["num_edges"] == 2


def test_head_gzip_accept_and_allow(http):
    stored = http.put(
        "/v1/graphs/g", content=gzip.compress(json.dumps(EDGES).encode()), headers={"content-encoding": "gzip"}
    )

    def type_for(accept):
        return http.get("/v1/graphs/g/edges", headers={"accept": accept}).headers["content-type"]

    assert stored.json()["num_edges"] == 2
    assert [(reply.status_code, reply.content) for reply in map(http.head, ("/healthz", "/v1/graphs/g"))] == [
        (200, b"")
    ] * 2
    assert type_for("application/vnd.apache.arrow.stream;q=0.1, application/json") == "application/json"
    assert "arrow" in type_for("application/json;q=0.5, application/vnd.apache.arrow.stream;q=0.9")
    assert http.patch("/v1/graphs/g").headers["allow"] == "DELETE, GET, HEAD, PUT"
    assert http.put("/v1/graphs/h", content=b"x", headers={"content-encoding": "br"}).status_code == 415


def test_compression_does_not_get_past_the_body_limit(start):
    url = start("--body-limit", "1MB").url

    reply = httpx.put(f"{url}/v1/graphs/g", content=gzip.compress(b" " * 2**24), headers={"content-encoding": "gzip"})

    assert reply.status_code == 413 and "--body-limit" in reply.json()["detail"]


@pytest.mark.parametrize("sent", [1, 3_000_000])
def test_others_go_on_while_a_large_body_trickles_in(start, sent):
    service, done = start("--queue-limit", "2MB"), threading.Event()
    g = fanin.connect(service.url, retries=0).create_graph(([0], [1]))

    def is_served():
        try:
            g.ndata["x"] = np.ones((2, 200_000), np.float32)
        except fanin.ResourceExhausted:
            assert sent > 1
            return False
        return True

    with socket.create_connection(("127.0.0.1", urlsplit(service.url).port)) as slow:
        slow.sendall(
            b"PUT /v1/graphs/slow HTTP/1.1\r\nhost: localhost\r\ncontent-length: 200000000\r\n\r\n" + bytes(sent)
        )

        def trickle():
            with contextlib.suppress(OSError):  # it has been cut off
                while not done.wait(0.5):
                    slow.send(b"0")

        threading.Thread(target=trickle, daemon=True).start()
        wait_until(is_served)
        done.set()
