import io
import json
import socket
import ssl
import subprocess
import sys

import httpx
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather, flight

import fanin
from fanin import ops
from fanin_service.cli.process import ServiceProcess
from tests.support.traffic import as_npy
from tests.support.waiting import metrics

WRITER, READER = "writer-3f9d2b6", "reader-7b640e0"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A service with both keys, TLS and a small body limit, and the file that a client must trust."""
    pytest.importorskip("fastapi")
    authority, folder = pytest.importorskip("trustme").CA(), tmp_path_factory.mktemp("tls")
    issued = authority.issue_cert("127.0.0.1")
    for name, pem in (("ca", authority.cert_pem), ("cert", issued.cert_chain_pems[0]), ("key", issued.private_key_pem)):
        pem.write_to_path(folder / name)
    (folder / "reader").write_text(READER + "\n")
    keys = {"FANIN_API_KEY": WRITER, "FANIN_READ_API_KEY_FILE": str(folder / "reader")}
    options = "--tls-cert", folder / "cert", "--tls-key", folder / "key", "--body-limit", "4MB"
    with (folder / "log").open("w") as log, ServiceProcess(*options, environment=keys, stderr=log) as service:
        service.ca, service.trust = folder / "ca", ssl.create_default_context(cafile=folder / "ca")
        with fanin.connect(service.url, api_key=WRITER, ca_file=service.ca) as client:
            client.create_graph(([0, 1], [2, 2]), name="toy").ndata["x"] = np.float32([1, 2, 4])
        yield service
    assert not any(key in (folder / "log").read_text() for key in (WRITER, READER))


@pytest.fixture(params=["url", "flight_url"])
def connect(request, guarded):
    return lambda key: fanin.connect(getattr(guarded, request.param), api_key=key, ca_file=guarded.ca)


@pytest.fixture
def https(guarded):
    with httpx.Client(
        base_url=guarded.url, verify=guarded.trust, headers={"authorization": f"Bearer {WRITER}"}
    ) as http:
        yield http


@pytest.mark.parametrize("key", [None, "wrong", WRITER[:-1], WRITER + "x", WRITER.upper()])
def test_an_unknown_key_is_refused(connect, key):
    with pytest.raises(fanin.Unauthenticated):
        connect(key).graphs()
    with pytest.raises(fanin.Unauthenticated):
        connect(key).create_graph(np.zeros((2, 200_000), int))


def test_a_read_key_computes_and_changes_nothing(connect, guarded):
    client = connect(READER)
    g = client.graph("toy")
    before = g.info()

    assert ops.copy_u_sum(g, g.ndata["x"]).numpy().tolist() == [0, 0, 3]
    for write in (
        lambda: client.create_graph(([0], [1]), name="new"),
        lambda: client.create_graph(([0], [1])),
        lambda: g.ndata.update(h=ops.copy_u_sum(g, g.ndata["x"])),
        lambda: g.ndata.pop("x"),
        lambda: ops.csrmm(g, np.ones(2), g, np.ones(2)),
        g.reverse,
        g.delete,
    ):
        with pytest.raises(fanin.PermissionDenied):
            write()
    stores = {"json": {"x": [1, 2, 3], "store": "h"}, "headers": {"authorization": f"bearer {READER}"}}
    assert httpx.post(f"{guarded.url}/v1/graphs/toy/ops/copy_u_sum", verify=guarded.trust, **stores).status_code == 403
    assert (g.info()["version"], client.graphs(), client.info()["unnamed_graphs"]) == (before["version"], ["toy"], 0)


def test_the_sdk_finds_its_key_and_its_trust_in_the_environment(guarded, monkeypatch):
    monkeypatch.setenv("FANIN_API_KEY", WRITER)
    monkeypatch.setenv("FANIN_CA_FILE", str(guarded.ca))

    assert fanin.connect(guarded.flight_url).create_graph(([0], [1])).num_nodes() == 2


def test_only_the_probes_and_the_spec_are_open(guarded):
    with httpx.Client(base_url=guarded.url, verify=guarded.trust) as http:
        paths = http.get("/openapi.json").json()["paths"]
        statuses = {(path, http.request(method, path).status_code) for path in paths for method in paths[path]}
        assert http.get("/metrics").headers["www-authenticate"] == "Bearer"
    plain = flight.connect(guarded.flight_url, tls_root_certs=guarded.ca.read_bytes())

    assert {each for each in statuses if each[1] != 401} == {("/healthz", 200), ("/readyz", 200)}
    assert metrics(guarded.url, httpx.Client(headers={"authorization": f"Bearer {READER}"}, verify=guarded.trust))
    for call in (
        plain.list_actions,
        lambda: list(plain.list_flights()),
        lambda: plain.do_get(flight.Ticket("info")).read_all(),
    ):
        with pytest.raises(flight.FlightUnauthenticatedError):
            call()


def test_tls_is_required_and_its_certificate_is_checked(guarded):
    plain = guarded.url.replace("https", "http"), guarded.flight_url.replace("+tls", "")

    for url in (*plain, guarded.url, guarded.flight_url):
        with pytest.raises(fanin.Unavailable):
            fanin.connect(url, api_key=WRITER, retries=0).graphs()


def test_both_ports_are_on_loopback_by_default(service):
    ports = {f"{httpx.URL(url).port:04X}" for url in (service.url, service.flight_url)}
    rows = [line.split() for name in ("tcp", "tcp6") for line in _lines(f"/proc/net/{name}")[1:]]

    listening = [row[1].split(":") for row in rows if row[3] == "0A"]

    assert {(host[-8:], port) for host, port in listening if port in ports} == {("0100007F", port) for port in ports}


def _lines(path):
    try:
        with open(path) as file:
            return file.readlines()
    except FileNotFoundError:
        return []


def compressed(table, as_file):
    sink = io.BytesIO()
    if as_file:
        feather.write_feather(table, sink, compression="zstd")
    else:
        with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(table)
    return sink.getvalue()


ZEROS = pa.table({"x": np.zeros(2**21)})
ROWS_OF_NOTHING = pa.table(
    {"x": pa.Array.from_buffers(pa.list_(pa.int8(), 0), 2**30, [None], children=[pa.array([], "i1")])}
)
TOO_MUCH = {
    "chunks": (lambda: iter([bytes(2**20)] * 5), 413, "but the limit is 4,000,000"),
    "a compressed stream": (lambda: compressed(ZEROS, False), 413, "expands to 16,777,216 bytes"),
    "a compressed file": (lambda: compressed(ZEROS, True), 413, "expands to 16,777,216 bytes"),
    "rows of nothing": (lambda: compressed(ROWS_OF_NOTHING, False), 413, "expands to 1,073,741,824 bytes"),
    "an npy header": (
        lambda: as_npy(np.ones(3)).replace(b"(3,), }" + b" " * 12, b"(500000000000,), } "),
        400,
        "declares",
    ),
    "depth": (lambda: b'{"data": ' + b"[" * 64 + b"]" * 64 + b"}", 400, "more than 64 deep"),
    "empty lists": (lambda: b"[" + b"[ ]," * 2**19 + b"[]]", 400, "262,144 empty lists"),
    "rank": (lambda: json.dumps(np.ones([3] + [1] * 16).tolist()), 400, "16 axes"),
    "npy rank": (lambda: as_npy(np.ones([3] + [1] * 16)), 400, "16 axes"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_what_exceeds_a_limit_is_refused_with_the_limit(https, case):
    body, status, message = TOO_MUCH[case]

    reply = https.put("/v1/graphs/toy/ndata/y", content=body())

    assert reply.status_code == status and message in reply.json()["detail"]


def test_brackets_in_strings_are_not_depth_and_compression_within_the_limit_is_read(https):
    keys = ["[" * 100, '\\"' + "{" * 100, "\\"]
    edges = compressed(pa.table({"src": [0] * 1000, "dst": [1] * 1000}), True)

    assert https.put("/v1/graphs/a", json={"src": [0], "dst": [2], "keys": keys}).status_code == 201
    assert https.put("/v1/graphs/a?replace=true", content=edges).json()["num_edges"] == 1000
    https.delete("/v1/graphs/a")


def test_flight_has_the_same_limits(guarded, connect):
    plain = flight.connect(guarded.flight_url, tls_root_certs=guarded.ca.read_bytes())
    headers, zstd = [(b"authorization", f"Bearer {WRITER}".encode())], pa.ipc.IpcWriteOptions(compression="zstd")
    path = flight.FlightDescriptor.for_path("graphs", "toy", "ndata", "y")

    with pytest.raises(pa.ArrowInvalid, match="expands to 16,777,216 bytes"):
        writer, _ = plain.do_put(path, ZEROS.schema, flight.FlightCallOptions(headers=headers, write_options=zstd))
        writer.write_table(ZEROS)
        writer.close()
    with pytest.raises(fanin.ResourceExhausted, match="the limit is 4,000,000"):
        connect(WRITER).graph("toy").ndata["y"] = np.ones((3, 2**21))


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"Content-Length: 1000000000000\r\n\r\n", b"413"),
        (b"Content-Type: application/json\r\nContent-Length: 268435457\r\n\r\n", b"413"),
        (b"Long: " + b"x" * (2**20 + 1), b"400"),
    ],
    ids=["body", "json", "headers"],
)
def test_a_declared_size_is_refused_before_anything_is_sent(url, head, status):
    with socket.create_connection((httpx.URL(url).host, httpx.URL(url).port), timeout=20) as connection:
        connection.sendall(b"PUT /v1/graphs/huge HTTP/1.1\r\nHost: localhost\r\n" + head)

        assert connection.recv(1000).split()[1] == status


@pytest.mark.parametrize(
    ("options", "environment", "message"),
    [
        (["--tls-cert", "cert.pem"], {}, "both --tls-cert and --tls-key"),
        (["--tls-cert", __file__, "--tls-key", __file__], {}, "pass a PEM certificate"),
        (["--memory-limit", "lots"], {}, "--memory-limit is 'lots'"),
        ([], {"FANIN_API_KEY": "same", "FANIN_READ_API_KEY": "same"}, "readers could write"),
        ([], {"FANIN_API_KEY_FILE": "/dev/null"}, "FANIN_API_KEY must be"),
    ],
)
def test_an_unsafe_setting_stops_the_start_in_one_line(options, environment, message, monkeypatch):
    pytest.importorskip("fastapi")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    command = [sys.executable, "-m", "fanin_service", "serve", "--port", "0", *options]

    done = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and message in done.stderr
