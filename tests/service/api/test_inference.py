"""The Open Inference Protocol, through NVIDIA's own client."""

import json

import numpy as np
import pytest

import fanin
from fanin import ops

triton = pytest.importorskip("tritonclient.http")
from tritonclient.utils import InferenceServerException  # noqa: E402

KEYS = {"INT64": np.int64([30, 10]), "BYTES": np.array(["cy é", "ann"], object)}


@pytest.fixture(autouse=True)
def graphs(url, http):
    with fanin.connect(url) as client:
        for datatype, keys in {"INT64": [10, 20, 30], "BYTES": ["ann", "bo", "cy é"]}.items():
            g = client.create_graph((keys, keys[1:] + keys[:1]), keyed=True, name=f"v2 é.{datatype}")
            g.ndata["x"], g.edata["t"] = np.float32([[1, 2], [3, 4], [5, 6]]), np.arange(3)
            g.set_time("t")
            g.deploy("sum.x", h := ops.copy_u_sum(g, g.ndata["x"]))
            g.deploy("sum.x", -h, activate=False)
            g.deploy("both", {"sum": h, "large": h[:, 0] > 3})
            g.deploy("dot", fanin.pairs(h, h))


@pytest.fixture
def caller(url):
    with triton.InferenceServerClient(url.removeprefix("http://")) as connected:
        yield connected


def given(datatype, binary=True, name="nodes", data=None):
    data = KEYS[datatype] if data is None else data
    return triton.InferInput(name, list(data.shape), datatype).set_data_from_numpy(data, binary)


def test_health_and_metadata(caller):
    assert caller.is_server_live() and caller.is_server_ready()
    assert caller.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert [caller.is_model_ready("v2 é.BYTES.sum.x", x) for x in ("", "2", "3")] == [True, True, False]
    assert not caller.is_model_ready("v2 é.BYTES.other")
    for datatype in KEYS:
        assert caller.get_model_metadata(name := f"v2 é.{datatype}.sum.x") == {
            "name": name,
            "versions": ["1", "2"],
            "platform": "fanin",
            "inputs": [{"name": "nodes", "datatype": datatype, "shape": [-1]}],
            "outputs": [{"name": "out", "datatype": "FP32", "shape": [-1, 2]}],
        }


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("datatype", KEYS)
def test_inference_gives_the_rows_of_run(caller, datatype, binary):
    name, inputs, outputs = (
        f"v2 é.{datatype}.sum.x",
        [given(datatype, binary)],
        [triton.InferRequestedOutput("out", binary)],
    )
    found = caller.infer(name, inputs, outputs=outputs, request_id="7", request_compression_algorithm="gzip")

    assert found.as_numpy("out").tolist() == [[3, 4], [5, 6]] and found.as_numpy("out").dtype == np.float32
    assert [found.get_response()[x] for x in ("id", "model_name", "model_version")] == ["7", name, "1"]
    assert caller.infer(name, inputs, "2").as_numpy("out").tolist() == [[-3, -4], [-5, -6]]


def test_times_named_outputs_and_pairs(caller):
    nodes, times = given("INT64"), given("INT64", name="as_of", data=np.int64([0, 9]))

    assert caller.infer("v2 é.INT64.sum.x", [nodes], parameters={"as_of": 2}).as_numpy("out").tolist() == [
        [3, 4],
        [0, 0],
    ]
    assert caller.infer("v2 é.INT64.sum.x", [nodes, times]).as_numpy("out").tolist() == [[0, 0], [5, 6]]
    assert caller.infer("v2 é.INT64.both", [nodes]).as_numpy("large").tolist() == [False, True]
    assert caller.infer("v2 é.INT64.dot", [given("INT64", name=x) for x in ("src", "dst")]).as_numpy(
        "out"
    ).tolist() == [25, 61]
    with pytest.raises(InferenceServerException, match="'nobody'"):
        caller.infer("v2 é.BYTES.both", [given("BYTES", data=np.array(["nobody"], object))])


def binary(size, datatype="BYTES"):
    return {"name": "nodes", "shape": [1], "datatype": datatype, "parameters": {"binary_data_size": size}}


ONE = {"name": "nodes", "shape": [1], "datatype": "BYTES", "data": ["ann"]}


@pytest.mark.parametrize(
    ("path", "document", "more", "message"),
    [
        ("both", {}, b"", "'inputs' is missing"),
        ("both", {"inputs": [ONE | {"name": "x"}]}, b"", "takes ['nodes']"),
        ("both", {"inputs": [ONE | {"shape": [2]}]}, b"", "holds 1 values"),
        ("both", {"inputs": [ONE | {"datatype": "TEXT"}]}, b"", "BYTES"),
        ("both", {"inputs": [ONE | {"data": [1]}]}, b"", "strings"),
        ("both", {"inputs": [ONE], "outputs": [{"name": "out"}]}, b"", "no output 'out'"),
        ("both", {"inputs": [ONE]}, b"abc", "after its last input"),
        ("both", {"inputs": [binary(9)]}, b"abc", "declares 9 bytes"),
        ("both", {"inputs": [binary(5)]}, b"\xff\xff\xff\xffa", "past its end"),
        ("both", {"inputs": [binary(5)]}, b"\1\0\0\0\xff", "utf-8"),
        ("both", {"inputs": [binary(3, "INT64")]}, b"abc", "not valid INT64"),
        ("both/versions/x", {"inputs": [ONE]}, b"", "pass a number"),
        ("both/versions/4", {"inputs": [ONE]}, b"", "no version 4"),
        ("other", {"inputs": [ONE]}, b"", "no model"),
        ("both/no/such", {}, b"", "no route"),
    ],
)
def test_an_error_has_the_protocols_form(http, path, document, more, message):
    headers = {"Inference-Header-Content-Length": str(len(text := json.dumps(document).encode()))}
    reply = http.post(f"/v2/models/v2 é.BYTES.{path}/infer", content=text + more, headers=headers)

    assert reply.status_code in (400, 404) and reply.headers["content-type"] == "application/json"
    assert list(reply.json()) == ["error"] and message in reply.json()["error"]


def test_only_health_is_open_without_a_key(start):
    service = start(environment={"FANIN_API_KEY": "write", "FANIN_READ_API_KEY": "read"})
    g = fanin.connect(service.url, api_key="write").create_graph(([0], [1]), name="g")
    g.deploy("p", g.in_degrees(lazy=True))
    inputs = [given("INT64", data=np.int64([1]))]

    with triton.InferenceServerClient(service.url.removeprefix("http://")) as caller:
        assert caller.is_server_ready()
        with pytest.raises(InferenceServerException, match="needs an API key"):
            caller.infer("g.p", inputs)
        assert caller.infer("g.p", inputs, headers={"Authorization": "Bearer read"}).as_numpy("out").tolist() == [1]
