"""Routes do what they are asked and no more, name things alike, and say what they left unused or broke."""

import gzip
import json

import httpx
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import flight

import fanin
from fanin import ops
from fanin.protocol import node_keys

G = "/v1/graphs/g"
BUYS, RATES = ("user", "buys", "item"), ("user", "rates", "item")


@pytest.fixture
def arrow(http, service):
    with flight.connect(service.flight_url) as client:
        yield client


@pytest.fixture
def g(http, url):
    graph = fanin.connect(url).create_graph(([0, 1, 2], [2, 2, 0]), name="g")
    graph.ndata["x"] = np.float32([1, 2, 4])
    graph.deploy("total", ops.copy_u_sum(graph, graph.ndata["x"]))
    return graph


def act(arrow, route, body, **headers):
    options = flight.FlightCallOptions(
        headers=[(name.replace("_", "-").encode(), x.encode()) for name, x in headers.items()]
    )
    (result,) = arrow.do_action((route, body), options)
    return json.loads(result.body.to_pybytes())


def put(arrow, table, *path):
    writer, _ = arrow.do_put(flight.FlightDescriptor.for_path(*path), table.schema)
    writer.write_table(table, 2)
    writer.close()


def test_headers_mean_the_same_over_flight(g, arrow):
    body = json.dumps({"src": [0], "dst": [1]}).encode()

    replies = [
        act(arrow, "graphs/g/edges", gzip.compress(body), idempotency_key="once", content_encoding="gzip") for _ in "ab"
    ]

    assert ([reply["repeated"] for reply in replies], g.num_edges()) == ([False, True], 4)
    with pytest.raises(flight.FlightTimedOutError):
        act(arrow, "graphs/g/programs/total/run", b'{"nodes": [0]}', fanin_timeout="0")


def test_a_ticket_only_reads(g, arrow):
    with pytest.raises(pa.ArrowInvalid, match="do_get only reads"):
        arrow.do_get(flight.Ticket("DELETE graphs/g")).read_all()

    assert g.num_edges() == 3


def test_a_slash_in_a_name_leads_to_no_other_route(g, http, arrow):
    g.ndata["a/b"] = np.ones(3)

    assert http.delete(f"{G}%2Fndata%2Fx").status_code == http.delete(f"{G}/programs%2ftotal").status_code == 400
    with pytest.raises(pa.ArrowInvalid, match="holds a slash"):
        list(arrow.do_action("DELETE graphs/g%2Fndata%2Fx"))
    with pytest.raises(pa.ArrowInvalid, match="holds a slash"):
        put(arrow, pa.table({"x": [0, 0, 0]}), "graphs", "g/ndata/x")

    assert http.delete(f"{G}/ndata/a%2Fb").status_code == 204
    assert list(g.ndata) == ["x"] and g.run("total").tolist() == [4, 0, 3]


@pytest.mark.parametrize("form", [pa.string(), pa.large_string(), pa.string_view(), "dictionary"])
def test_flight_takes_keys(arrow, url, form):
    def column(*names):
        return pa.array(names).dictionary_encode() if form == "dictionary" else pa.array(names, form)

    put(
        arrow,
        pa.table({"src": column("bo", "ann", "bo"), "dst": column("cy", "cy", "ann"), "w": [1, 2, 3]}),
        "graphs",
        "g",
    )

    g = fanin.connect(url).graph("g")
    assert (g.keys, np.array(g.edges()).tolist(), list(g.edata)) == (["ann", "bo", "cy"], [[1, 0, 1], [2, 2, 0]], ["w"])
    descriptor = flight.FlightDescriptor.for_path("graphs", "g")
    assert arrow.get_schema(descriptor).schema == arrow.get_flight_info(descriptor).schema


class Token(flight.ClientAuthHandler):
    def __init__(self, key):
        super().__init__()
        self.token = key

    def authenticate(self, outgoing, incoming):
        outgoing.write(self.token)
        self.token = incoming.read()

    def get_token(self):
        return self.token


def test_flights_handshakes(start, arrow):
    address = start(environment={"FANIN_API_KEY": "secret-1"}).flight_url

    with flight.connect(address) as client:
        header = client.authenticate_basic_token("anyone", "secret-1")
        assert list(client.list_flights(options=flight.FlightCallOptions(headers=[header]))) == []
        with pytest.raises(flight.FlightUnauthenticatedError):
            client.authenticate_basic_token("anyone", "wrong")
        client.authenticate(Token(b"secret-1"))
        assert list(client.list_flights()) == []
    assert arrow.authenticate_basic_token("anyone", "anything")[0] == b"authorization"


WRITES = {
    "until it is stored again": lambda g: g.ndata.pop("x"),
    "another dtype or shape": lambda g: g.ndata.update(x=np.ones((3, 2), np.float32)),
    "replaced": lambda g: g.client.create_graph(([0], [1]), name="g", replace=True),
}


@pytest.mark.parametrize("fate", WRITES)
@pytest.mark.filterwarnings("error::fanin.FaninWarning")
def test_a_write_that_breaks_programs_names_them(client, fate):
    g = client.create_graph(([0, 1, 2], [2, 2, 0]), name="g")
    g.ndata["x"] = g.edata["x"] = np.ones(3, np.float32)
    g.deploy("total", ops.copy_u_sum(g, g.ndata["x"]))
    g.deploy("degree", g.in_degrees(lazy=True))
    g.ndata["x"] = np.zeros(3, np.float32)
    del g.edata["x"]

    with pytest.warns(fanin.FaninWarning, match=fate) as caught:
        WRITES[fate](g)

    assert "'total'" in str(caught[0].message) and ("'degree'" in str(caught[0].message)) == (fate == "replaced")


def test_rest_replies_name_broken_programs(g, http):
    assert "'total'" in http.put(f"{G}/ndata/x", json=[[1], [2], [3]]).json()["warnings"][0]
    assert http.delete(f"{G}/ndata/x").json()["broken_programs"] == ["total"]
    assert http.put(f"{G}?replace=true", json={"src": [0], "dst": [0]}).json()["broken_programs"] == ["total"]


def test_a_time_in_json_is_not_rounded_to_a_type_that_nobody_chose(g, http):
    times = [1763888049.5, 1e12, 0.1]

    refused = http.put(f"{G}/ndata/t", json=times)

    assert refused.status_code == 400 and "1763888049.5, which float32 cannot hold" in refused.json()["detail"]
    assert http.post(f"{G}/edges", json={"src": [0], "dst": [0], "data": {"t": times[:1]}}).status_code == 400
    http.put(f"{G}/ndata/t", json=[-1e30, *times[1:]]).raise_for_status()
    http.put(f"{G}/ndata/t?dtype=float64", json=times).raise_for_status()
    assert g.ndata["t"].numpy().tolist() == times


def test_routes_name_nodes_and_relations_alike(http, url):
    g = fanin.connect(url).create_graph({BUYS: (["ann", "bo"], [70, 50]), RATES: (["bo"], [70])}, keyed=True, name="g")

    def found(**body):
        return http.post(f"{G}/find_edges", json=body).raise_for_status().json()

    http.post(f"{G}/edges?etype=buys", json={"src": ["bo"], "dst": [70], "data": {"w": [3]}}).raise_for_status()

    assert found(etype="buys", src=["bo"])["edge_ids"]["data"] == [1, 2]
    assert found(etype="user:buys:item", dst=[70], keyed=True)["edge_ids"]["data"] == [0, 2]
    assert "read as positions" in found(etype=list(BUYS), dst=[1])["warnings"][0]
    turned = http.post("/v1/derive", json={"operation": "reverse", "graphs": [{"graph": "g", "etypes": ["rates"]}]})
    assert [relation["etype"] for relation in turned.json()["relations"]] == [["item", "rates", "user"]]
    assert g.num_edges("buys") == 3


def test_a_known_parameter_is_used_and_an_unknown_one_reported(g, http):
    run = f"{G}/programs/total/run"

    sampled = http.post(f"{run}?fanout=1&nodes=2&seed=3", json={}).json()
    misspelt = http.post(f"{run}?fanuot=1&format=json", json={"nodes": [2]}).json()

    assert sampled == http.post(run, json={"fanout": 1, "nodes": [2], "seed": 3}).json() != misspelt
    assert (misspelt["out"]["data"], misspelt["warnings"]) == (
        [3],
        ["the query parameters ['fanuot'] were not used; see /docs"],
    )
    assert http.post(f"{run}?fanout=some", json={}).status_code == 400
    assert "'force'" in http.delete(f"{G}?force=1").headers["fanin-warnings"]


def test_graphs_are_listed_in_pages(http, url):
    for name in "cab":
        fanin.connect(url).create_graph(([0], [1]), name=name)

    first = http.get("/v1/graphs?limit=2").json()
    last = http.get("/v1/graphs", params={"limit": 2, "after": first["next"]}).json()

    assert [[graph["name"] for graph in page["graphs"]] for page in (first, last)] == [["a", "b"], ["c"]]
    assert "next" not in last


def test_many_keys_are_numbered_as_few_are():
    names = [f"{'é😀z'[i % 3]}{i * 7919 % 50_000}" for i in range(80_000)]

    distinct, (src, dst) = node_keys.number([names[:5], names[5:]], ["'src'", "'dst'"])

    assert distinct == sorted(set(names)) and [distinct[at] for at in (*src, *dst)] == names


def test_every_example_in_the_docs_works(start):
    with httpx.Client(base_url=start("--workers", 1, "--device", "cpu").url, timeout=120) as http:
        spec = http.get("/openapi.json").json()

        def try_it_out(method, path):
            operation = spec["paths"][path][method]
            given = [each for each in operation.get("parameters", ()) if "example" in each]
            query, parts = ({x["name"]: x["example"] for x in given if x["in"] == where} for where in ("query", "path"))
            if "{snapshot}" in path:  # which has a random name
                parts["snapshot"] = http.post("/v1/snapshots", json={}).json()["snapshot"]
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("example")
            reply = http.request(method, path.format(**parts), params=query, json=body)
            assert reply.is_success, (method, path, reply.text)

        for path, operations in spec["paths"].items():
            for method in operations:
                try_it_out("put", "/v1/graphs/{graph}")
                for _ in range(2):  # so that there is a version to roll back to
                    try_it_out("put", "/v1/graphs/{graph}/programs/{name}")
                try_it_out(method, path)

    assert "PUT /v1/graphs/{graph}" in spec["info"]["description"] and "u_mul_e_sum" in json.dumps(spec["paths"])
