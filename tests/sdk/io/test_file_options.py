"""What a user can state about a file, and the files that need it or once did."""

import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import fanin
from tests.support.graph_files import edata, edges, read

RATINGS = "userId,movieId,rating\n1,1,4.0\n1,2,3.5\n2,1,5.0\n"
RATED = ("user", "_E", "movie")


def test_node_types_part_users_from_movies(client, tmp_path):
    (path := tmp_path / "ratings.csv").write_text(RATINGS)

    assert "ntypes=('user', 'movie')" in client.load_graph(path).summary
    for g in (
        client.load_graph(path, ntypes=("user", "movie")),
        client.create_graph(pd.read_csv(path), ntypes=("user", "movie"), keyed=True),
    ):
        assert (g.canonical_etypes, g.num_nodes()) == ([RATED], 4)
        assert {ntype: list(keys) for ntype, keys in g.keys.items()} == {"user": [1, 2], "movie": [1, 2]}


def test_the_options_over_rest_and_on_the_command_line(http, url, tmp_path):
    (path := tmp_path / "ratings.txt").write_bytes("zoé~1\nbo~é\n".encode("cp1252"))
    options = {"encoding": "cp1252", "delimiter": "~", "ntypes": "user,movie"}
    command = [sys.executable, "-m", "fanin_service", "load", "b", path, "--url", url]

    http.put("/v1/graphs/a", content=path.read_bytes(), params=options | {"header": False}).raise_for_status()
    refusal = subprocess.run(command, capture_output=True, text=True).stderr
    subprocess.run([*command, *(f"--{name}={x}" for name, x in options.items()), "--no-header"], check=True)

    assert "--encoding 'cp1252'" in " ".join(refusal.split())
    for name in "ab":
        assert fanin.connect(url).graph(name).keys == {"user": ["bo", "zoé"], "movie": ["1", "é"]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-be", "utf-32-le"])
def test_an_encoding_is_stated_and_never_guessed(encoding, tmp_path):
    content, g = "# Jérôme\nsrc,dst\nzoé,bo\n".encode(encoding), fanin.connect().create_graph((["zoé"], ["bo"]))
    (path := tmp_path / "nodes.csv").write_bytes("zoé;1\nbo;2\n".encode(encoding))

    with pytest.raises(fanin.InvalidArgument, match="line 1.*name its encoding"):
        read(content)
    assert edges(read(content, encoding=encoding)) == [("zoé", "bo")]
    g.load_node_data(path, encoding=encoding, header=False, delimiter=";")
    assert g.ndata["column1"].numpy().tolist() == [2, 1]


GRAPHML = """<?xml version="1.0" encoding="ISO-8859-1"?>
<graphml><graph edgedefault="directed"><edge source="zoé" target="bo"/></graph></graphml>"""
PAJEK = '% a note\n*Vertices 3\n1 "a b" 0.1 0.2\n2 "c"\n3 d\n*Arcs\n2 1 4\n*Edges\n3 1\n'
READ = {
    "double colons": ("1::10::5\n2::10::3\n", [(1, 10), (2, 10)], {"weight": [5, 3]}),
    "R's ids": ("src,dst\n99999,1e+05\n1e+05,100001\n", [(99999, 100000), (100000, 100001)], {}),
    "a declared encoding": (GRAPHML.encode("latin-1"), [("zoé", "bo")], {}),
    "a mark inside an id": ("src,dst\nab,a\ufeffb\n", [("ab", "a\ufeffb")], {}),
    "NetworkX's edge list": (
        "1 2 {'weight': np.float64(4.5), 'kind': 'x'}\n0 1 {'weight': 5}\n",
        [(1, 2), (0, 1)],
        {"weight": [4.5, 5]},
    ),
    "Pajek": (PAJEK, [("c", "a b"), ("d", "a b"), ("a b", "d")], {"weight": [4, 1, 1]}),
    "Pajek with no labels": ("*Vertices 3\n*Arcs\n3 1\n3 1\n", [(3, 1), (3, 1)], {}),
    "GML with repeated edges": (
        "graph [\n directed 1 node [ id 5 ] node [ id 7 ]\n"
        + "edge [ source 7 target 5 ] edge [ source 5 target 7 ]" * 2
        + "]",
        [(7, 5), (5, 7)] * 2,
        {},
    ),
}


@pytest.mark.parametrize("name", READ)
def test_files_as_other_tools_write_them(name):
    content, expected, fields = READ[name]

    assert (edges(graph := read(content)), edata(graph)) == (expected, fields)


@pytest.mark.parametrize("write", [nx.write_gml, nx.write_pajek, nx.write_edgelist])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.filterwarnings("ignore:.*attribute")
def test_what_networkx_writes(write, directed, tmp_path):
    theirs = nx.les_miserables_graph()
    theirs = nx.DiGraph(theirs.edges(data=True)) if directed else theirs
    write(theirs, tmp_path / "file")

    graph = read(tmp_path / "file", undirected=True if write is nx.write_edgelist and not directed else None)

    found = [(*edge, weight) for edge, weight in zip(edges(graph), edata(graph)["weight"], strict=True)]
    assert sorted(found) == sorted(theirs.to_directed().edges(data="weight"))


SHORT_HEADER = "user_id,item_id,timestamp,features\n0,0,0.0,0.1,0.2\n1,0,36.0,0.3,0.4\n"
REFUSED = {
    "the header on line 1 has 4 names, but line 2 has 5": SHORT_HEADER,
    "adjacency matrix": "0 1 0 0\n0 0 1 0\n0 0 0 1\n1 0 0 0\n",
    "line 3: 'w' is '1.200,5'": "src;dst;w\n1;2;1,5\n2;3;1.200,5\n3;4;2,5\n",
    "GML file is truncated": "graph [ node [ id 0 ] edge [ source 0",
    "section '.Arcslist' is not read": "*Vertices 2\n*Arcslist\n1 2\n",
    "'9', which is not among the nodes": PAJEK + "1 9\n",
    "edge on line 2": "0 1 {'w': 1}\n0 2 {'w': \n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_cause(cause):
    with pytest.raises(fanin.InvalidArgument, match=cause):
        read(REFUSED[cause])


def test_a_stated_header():
    assert edata(read(SHORT_HEADER, header=True))["timestamp"] == [0, 36]
    assert edges(read("0,1\n5,6\n", header=True)) == [(5, 6)]
    assert edges(read("from,to\nto,me\n", header=False)) == [("from", "to"), ("to", "me")]


def test_a_column_of_postcodes_is_left_out(tmp_path):
    rows = [f"{i},{20 + i},{10000 + i}" for i in range(9)] + ["9,29,A1B2C"]
    (path := tmp_path / "users.csv").write_text("\n".join(["id,age,postcode", *rows]))
    g = fanin.connect().create_graph(([0], [9]))

    g.load_node_data(path)

    assert list(g.ndata) == ["age"] and "'postcode' (it has 'A1B2C')" in g.summary


def test_a_tu_data_set_is_a_batch(tmp_path):
    files = {
        "A": "3, 4\n1, 2\n",
        "graph_indicator": "1\n1\n2\n2\n2\n",
        "node_labels": "0\n1\n2\n3\n4\n",
        "edge_attributes": "0.5, 1\n2, 3\n",
    }
    for stem, text in files.items():
        (tmp_path / f"T_{stem}.txt").write_text(text)

    g = fanin.connect().load_graph(tmp_path)

    assert (g.batch_num_nodes().tolist(), np.array(g.edges()).tolist()) == ([2, 3], [[0, 2], [1, 3]])
    assert g.edata["feat"].numpy().tolist() == [[2, 3], [0.5, 1]] and g.ndata["label"].numpy().tolist() == [
        0,
        1,
        2,
        3,
        4,
    ]


LARGE = """
import re, sys, fanin.io.graphs
def peak():
    return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
fanin.io.graphs.read_graph(b"0,1")
before = peak()
graph = fanin.io.graphs.read_graph(sys.argv[1])
print(len(graph.untyped()[0]), peak() - before)
"""


def test_reading_takes_a_few_times_the_graphs_size(tmp_path):
    pd.DataFrame(np.random.default_rng(0).integers(200_000, size=(500_000, 2))).to_csv(
        tmp_path / "part", index=False, header=False
    )
    (tmp_path / "edges.csv").write_bytes((tmp_path / "part").read_bytes() * 10)

    count, taken = map(int, subprocess.check_output([sys.executable, "-c", LARGE, tmp_path / "edges.csv"]).split())

    assert count == 5_000_000 and taken < 6 * 16 * count
