"""The service as a plain pyarrow.flight client sees it."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import flight

import fanin
from fanin import ops
from tests.support.waiting import metrics, wait_until

path, command = flight.FlightDescriptor.for_path, flight.FlightDescriptor.for_command


@pytest.fixture
def plain(http, service):
    with flight.connect(service.flight_url) as client:
        yield client


def put(plain, descriptor, table, rows_a_batch=None):
    writer, reply = plain.do_put(descriptor, table.schema)
    with writer:
        writer.write_table(table, rows_a_batch)
        writer.done_writing()
        description = reply.read()
    return json.loads(description.to_pybytes())


def test_graphs_are_listed_described_and_read_back(plain, url):
    relations = {("a", "r&s", "b"): ([0, 1], [1, 0]), ("b", "t", "b"): ([1], [1])}
    fanin.connect(url).create_graph(relations, name="50% off?")

    (listed,) = plain.list_flights()
    info = plain.get_flight_info(listed.descriptor)

    assert json.loads(info.app_metadata)["num_edges"] == 3
    tables = [plain.do_get(endpoint.ticket).read_all() for endpoint in info.endpoints]
    assert [(table["src"][0].as_py(), table["dst"][0].as_py()) for table in tables] == list(relations.values())
    assert tables[0].schema.equals(info.schema)
    assert "DELETE graphs/{graph}" in [action.type for action in plain.list_actions()]


def test_a_table_in_many_batches_is_one_graph_or_field(plain, url):
    x = np.random.default_rng(0).random((1000, 700), np.float32)
    put(plain, path("graphs", "g"), pa.table({"src": [0], "dst": [0]}))

    made = put(plain, command("graphs/g?replace=true&num_nodes=1000"), pa.table({"src": range(99), "dst": [5] * 99}), 7)
    field = put(
        plain, path("graphs", "g", "ndata", "x"), pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(x)}), 64
    )

    assert (made["num_nodes"], made["num_edges"], field["shape"]) == (1000, 99, [1000, 700])
    pieces = plain.do_get(flight.Ticket("graphs/g/ndata/x")).read_all()["out"]
    assert pieces.num_chunks == 3
    assert_array_equal(pieces.combine_chunks().flatten(), x.ravel())


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float64])
def test_large_tensors_survive_the_sdk_both_ways(http, service, dtype):
    x = (np.random.default_rng(0).random((3, 3_000_001)) * 1.9).astype(np.int8).astype(dtype)
    g = fanin.connect(service.flight_url).create_graph(([0, 1], [2, 2]))

    g.ndata.update(x=x, small=np.ones(3), none=np.ones((3, 0)))

    assert_array_equal(g.ndata["x"].numpy(), x, strict=True)
    assert_array_equal(fanin.compute(g.ndata["small"], fanin.value(x))[1], x, strict=True)
    assert_array_equal(ops.copy_u_max(g, x[:, :500_000])[2], x[:2, :500_000].max(0))


@pytest.mark.parametrize(
    ("ticket", "error", "message"),
    [
        (b"graphs/none", pa.ArrowKeyError, "not_found: there is no graph 'none'"),
        ("graphs/naïve".encode(), pa.ArrowKeyError, "na.xefve"),
        (b"POST ops/gspmm", pa.ArrowInvalid, "do_get only reads"),
        (b"/healthz", pa.ArrowInvalid, "under /v1 only"),
        (b"\xff", pa.ArrowInvalid, "UTF-8"),
        (b"", pa.ArrowKeyError, "no route"),
    ],
)
def test_an_error_has_its_status_and_no_traceback(plain, ticket, error, message):
    with pytest.raises(error, match=message) as raised:
        plain.do_get(flight.Ticket(ticket)).read_all()

    assert "Traceback" not in str(raised.value)


def test_an_upload_that_ends_short_of_its_declared_size_stores_nothing(plain, url):
    edges = pa.table({"src": [0, 1], "dst": [1, 1]}, metadata={"num_rows": "3"})
    half = pa.table(
        {"x": [[1.0, 2.0]]}, pa.schema([pa.field("x", pa.large_list(pa.float64()), metadata={"shape": "[2, 2]"})])
    )
    put(plain, path("graphs", "g"), edges.replace_schema_metadata({"num_rows": "2"}))

    with pytest.raises(pa.ArrowInvalid, match="declares 3 rows, but 2 arrived"):
        put(plain, path("graphs", "short"), edges)
    with pytest.raises(pa.ArrowInvalid, match="holds 2 values"):
        put(plain, path("graphs", "g", "ndata", "x"), half)

    assert [json.loads(info.app_metadata)["version"] for info in plain.list_flights()] == [1]


UPLOADER = """
import sys, pyarrow as pa
from pyarrow import flight
table, held = pa.table({"src": [0], "dst": [1]}), []
client = flight.connect(sys.argv[1])
for i in range(20):
    held.append(client.do_put(flight.FlightDescriptor.for_path("graphs", f"cut {i}"), table.schema))
    held[-1][0].write_table(table)
input()
"""


def test_an_upload_whose_client_is_killed_stores_nothing(http, service):
    with subprocess.Popen([sys.executable, "-c", UPLOADER, service.flight_url], stdin=subprocess.PIPE) as uploader:
        wait_until(lambda: metrics(service.url)["fanin_requests_in_flight"] >= 20)
        uploader.kill()
    wait_until(lambda: metrics(service.url)["fanin_requests_in_flight"] == 0)

    assert http.get("/v1/graphs").json()["graphs"] == []


def test_rest_at_flights_port_says_which_scheme_to_use(service):
    with pytest.raises(fanin.Unavailable, match="does not speak HTTP.*grpc://"):
        fanin.connect(service.flight_url.replace("grpc", "http")).graphs()
