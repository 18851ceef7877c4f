"""The service as curl and other plain HTTP clients see it."""

import gzip
import io
import json
import socket

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fanin
from fanin.protocol import codec
from tests.support.traffic import TOY, as_arrow, as_npy, out

ARROW = "application/vnd.apache.arrow.stream"


@pytest.fixture
def toy(http):
    http.put(TOY, json={"src": [0, 1], "dst": [2, 2]}).raise_for_status()
    return http


def test_probes_and_the_openapi_spec(http):
    assert [http.get(path).status_code for path in ("/healthz", "/readyz", "/docs", "/v1/info")] == [200] * 4
    spec = http.get("/openapi.json").json()

    assert "/v1/graphs/{graph}/ops/{operator}" in spec["paths"]
    for reference in json.dumps(spec).split('"#/components/schemas/')[1:]:
        assert reference.split('"')[0] in spec["components"]["schemas"]


@pytest.mark.parametrize(
    "body",
    [
        b'{"src": [0, 1], "dst": [2, 2], "num_nodes": 3}',
        b'{"format": "csr", "indptr": [0, 1, 2, 2], "indices": [2, 2]}',
        b'{"format": "csc", "indptr": [0, 0, 0, 2], "indices": [0, 1]}',
        as_arrow(src=[0, 1], dst=[2, 2], weight=[0.5, 0.25]),
        as_npy(np.array([[0, 1], [2, 2]])),
        b"src,dst\n0,2\n1,2\n",
        gzip.compress(b"# edges\n0\t2\n1\t2\n", mtime=0),
    ],
    ids=["coo", "csr", "csc", "arrow", "npy", "csv", "gzip"],
)
def test_every_upload_gives_the_same_graph(http, body):
    created = http.put(TOY, content=body)

    assert (created.status_code, created.json()["num_nodes"], created.json()["num_edges"]) == (201, 3, 2)
    assert out(http.post(f"{TOY}/ops/copy_u_sum", json={"x": [1, 2, 4]}))["data"] == [0, 0, 3]


def test_a_further_column_does_not_displace_the_named_edge_fields(http):
    ids = np.arange(2)
    body = codec.encode({"src": ids, "dst": ids, "edata": {"weight": ids}, "time": ids})

    reply = http.put(TOY, content=bytes(body))

    assert (reply.status_code, reply.json()["detail"]) == (400, "'time' is not a known key")


def test_a_graph_is_listed_replaced_and_deleted(toy):
    edges = {"src": [0], "dst": [4]}

    assert toy.put(TOY, json=edges).status_code == 409
    assert toy.put(TOY, json=edges, params={"replace": "true"}).status_code == 201
    assert [(g["name"], g["num_nodes"]) for g in toy.get("/v1/graphs").json()["graphs"]] == [("toy", 5)]
    assert toy.delete(TOY).status_code == 204
    assert toy.get(TOY).json()["code"] == "not_found"


ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(ROWS.tolist()),
        json.dumps({"data": ROWS.ravel().tolist(), "dtype": "float32", "shape": [3, 2]}),
        as_npy(np.asfortranarray(ROWS.astype(">f4"))),
        as_arrow(x=pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS)),
        as_arrow(x=pa.array(ROWS.tolist(), pa.list_(pa.float32()))),
    ],
    ids=["lists", "typed", "npy", "arrow tensors", "arrow lists"],
)
def test_a_field_goes_in_and_comes_out_in_every_format(toy, body):
    path = f"{TOY}/ndata/x"
    toy.put(path, content=body).raise_for_status()

    assert out(toy.get(path)) == {"dtype": "float32", "shape": [3, 2], "data": ROWS.tolist()}
    assert_array_equal(np.load(io.BytesIO(toy.get(path, headers={"accept": "application/x-npy"}).content)), ROWS)
    table = pa.ipc.open_stream(toy.get(path, headers={"accept": ARROW}).content).read_all()
    assert table["out"][0].as_py() == ROWS.ravel().tolist()
    assert json.loads(table.field("out").metadata[b"shape"]) == [3, 2]
    assert (toy.delete(path).status_code, toy.get(path).status_code) == (204, 404)


def test_operators_read_and_store_fields_and_select_nodes(toy):
    toy.put(f"{TOY}/ndata/x", json=[1, 2, 4])
    toy.put(f"{TOY}/edata/x", json=[10, 1])
    call = {"op": "mul", "reduce_op": "max", "lhs_data": {"field": "x"}, "rhs_data": {"field": "x"}}

    chosen = toy.post(f"{TOY}/ops/gspmm", json={**call, "nodes": [2, 0], "return_arg": True}).json()
    toy.post(f"{TOY}/ops/gspmm", json={**call, "store": "h"}).raise_for_status()

    assert {name: tensor["data"] for name, tensor in chosen.items()} == {
        "out": [10, 0],
        "arg_u": [0, -1],
        "arg_e": [0, -1],
    }
    assert out(toy.get(f"{TOY}/ndata/h"))["data"] == [0, 0, 10]


def test_nodes_of_a_file_are_selected_by_key(http):
    http.put(TOY, content=b"from,to,weight\nb,a,3\nc,a,4\n").raise_for_status()

    assert out(http.post(f"{TOY}/ops/copy_e_sum", json={"x": {"field": "weight"}, "nodes": ["a"]}))["data"] == [7]


def test_an_operator_takes_arrow_columns_as_its_keywords(toy):
    assert out(toy.post(f"{TOY}/ops/copy_u_sum", content=as_arrow(x=[1.0, 2, 4])))["data"] == [0, 0, 3]


def test_non_finite_numbers_travel_as_strings(http):
    call = {"seglen": [1, 1, 0], "value": ["NaN", "Infinity"], "empty": "-Infinity", "dtype": "bfloat16"}

    assert out(http.post("/v1/ops/segment_reduce", json=call)) == {
        "dtype": "bfloat16",
        "shape": [3],
        "data": ["NaN", "Infinity", "-Infinity"],
    }


def test_a_program_can_be_written_by_hand(toy):
    steps = [
        {"op": "graph", "slot": 0},
        {"op": "relation", "args": [0], "etype": ["_N", "_E", "_N"]},
        {"op": "degree", "args": [1], "side": "dst"},
    ]

    results = out(toy.post(f"{TOY}/run", json={"program": {"steps": steps, "outputs": [2]}, "inputs": [{}]}))

    assert [result["data"] for result in results] == [[0, 0, 2]]


def program(*steps):
    return json.dumps({"program": {"steps": steps, "outputs": [len(steps) - 1]}})


@pytest.mark.parametrize(
    ("route", "body", "status", "message"),
    [
        ("PUT /v1/graphs/bad", '{"src": [0], "dst": [3], "num_nodes": 3}', 400, "'dst'[0] is 3"),
        ("PUT /v1/graphs/bad", '{"src": [0.5], "dst": [1]}', 400, "'src'[0] is 0.5"),
        ("PUT /v1/graphs/bad", '{"src": [true], "dst": [1]}', 400, "'src'[0] is True"),
        ("PUT /v1/graphs/bad", '{"src": [0], "dst": [99999999999999999999]}', 400, "int64 cannot hold"),
        ("PUT /v1/graphs/bad", '{"src": [0]}', 400, "takes 'src' and 'dst'"),
        ("PUT /v1/graphs/bad", '{"src": [0], "dst": [1], "nodes": 2}', 400, "'nodes' is not a known key"),
        ("PUT /v1/graphs/bad", '{"src": [0], "dst": [1], "num_nodes": 3000000000}', 413, "2,147,483,647"),
        ("PUT /v1/graphs/bad", '{"src": [0', 400, "not valid JSON"),
        ("PUT /v1/graphs/bad", "[" * 100_000, 400, "not valid JSON"),
        ("PUT /v1/graphs/bad", "0,1\n2\n", 400, "line 2"),
        ("PUT /v1/graphs/bad", as_arrow(src=[0, None], dst=[1, 1]), 400, "'src' holds 1 nulls"),
        ("PUT /v1/graphs/bad", as_arrow(src=[0], dst=[1])[:-30], 400, "not a valid Arrow"),
        ("PUT /v1/graphs/bad?replace=perhaps", "{}", 400, "'replace' is 'perhaps'"),
        ("PUT /v1/graphs/toy/ndata/x", "[1, 2]", 400, "has 2 rows, but there are 3 nodes"),
        ("PUT /v1/graphs/toy/ndata/x", "[[1], [2, 3], [4]]", 400, "different lengths"),
        ("PUT /v1/graphs/toy/ndata/x", "[1, 1e999, 2]", 400, "overflowed"),
        ("PUT /v1/graphs/toy/ndata/x?dtype=int8", as_npy(np.ones(3)), 400, "came as float64"),
        ("PUT /v1/graphs/toy/ndata/x", '{"data": [1, null, 2], "dtype": "int64"}', 400, "[1] is None"),
        (
            "PUT /v1/graphs/toy/ndata/x",
            "[1, 2, 1700000001]",
            400,
            "[2] is 1700000001, which float32 cannot hold; name a 'dtype'",
        ),
        ("PUT /v1/graphs/toy/ndata/x", '{"data": [1, 2, 1e5], "dtype": "float16"}', 400, "float16 cannot hold"),
        ("PUT /v1/graphs/toy/ndata/x", as_npy(np.array([{}] * 3), allow_pickle=True), 400, "holds object"),
        ("PUT /v1/graphs/toy/ndata/x", as_npy(np.ones(3))[:-8], 400, "declares float64[3], but 16 bytes"),
        ("POST /v1/graphs/toy/ops/copy_u_sum", '{"x": {"field": "z"}}', 404, "no node field 'z'"),
        ("POST /v1/graphs/toy/ops/copy_u_sum", '{"x": [1, 2, 3], "nodes": [3]}', 400, "'nodes'[0] is 3"),
        ("POST /v1/graphs/toy/ops/copy_u_sum", '{"z": [1]}', 400, "no argument 'z'"),
        ("POST /v1/graphs/toy/ops/gspmm", '{"op": ["add"], "reduce_op": "sum"}', 400, "'op' is ['add']"),
        ("POST /v1/graphs/toy/ops/gspmm", '{"op": "add"}', 400, "'reduce_op' is missing"),
        ("POST /v1/graphs/toy/ops/__class__", "{}", 404, "no operator"),
        ("POST /v1/graphs/none/ops/gspmm", "{}", 404, "no graph 'none'"),
        ("POST /v1/ops/gspmm", "{}", 400, "needs a graph"),
        ("POST /v1/run", program({"op": "system"}), 400, "no such op"),
        ("POST /v1/run", program({"op": "neg", "args": [0]}), 400, "earlier steps"),
        ("POST /v1/run", program({"op": "constant", "number": "1.0); exit(", "dtype": "float32"}), 400, "'number'"),
        (
            "POST /v1/run",
            program({"op": "input", "slot": 3, "shape": [], "dtype": "bool", "label": ""}),
            400,
            "input 3",
        ),
        ("POST /nowhere", "", 404, "no route"),
        ("GET /v1/graphs/toy/programs/p/run", "", 405, "takes another method"),
    ],
    ids=lambda part: str(part)[:30],
)
def test_a_bad_request_gets_a_short_problem_document_and_changes_nothing(toy, route, body, status, message):
    reply = toy.request(*route.split(), content=body)

    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
    codes = {400: "invalid_argument", 404: "not_found", 405: "invalid_argument", 413: "resource_exhausted"}
    assert reply.json()["code"] == codes[status]
    assert message in reply.json()["detail"]
    assert len(reply.content) < 600
    assert [(graph["name"], graph["version"]) for graph in toy.get("/v1/graphs").json()["graphs"]] == [("toy", 1)]


def test_an_upload_cut_short_stores_nothing(http):
    with socket.create_connection((http.base_url.host, http.base_url.port)) as connection:
        connection.sendall(b"PUT /v1/graphs/cut HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n0,1\n1,2\n")
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1000)

    assert http.get("/v1/graphs/cut").status_code == 404


def test_a_large_tensor_survives_the_round_trip(http, url):
    x = np.random.default_rng(0).random((3, 700_001))
    g = fanin.connect(url).create_graph(([0, 1], [2, 2]))

    g.ndata["x"] = x

    assert_array_equal(g.ndata["x"].numpy(), x)


def test_a_silent_service_times_out_and_a_missing_one_is_unavailable():
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(fanin.DeadlineExceeded):
            fanin.connect(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.2).graphs()
        with pytest.raises(fanin.Unavailable, match="cannot reach"):
            fanin.connect(f"http://127.0.0.1:{closed.getsockname()[1]}").graphs()
