"""Edge files are read as they were meant, or refused with the cause."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fanin.errors import InvalidArgument, NotFound, ResourceExhausted
from fanin.io.graphs import read_graph
from fanin.protocol.commands import HOMOGENEOUS
from tests.support.graph_files import SAME_GRAPH, edata, edges, read
from tests.support.graph_files import WEIGHTED_CSV as CSV
from tests.support.machine import ROOT

DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real graphs in ../shared/data are absent")

INTEGERS = "".join(f"{node},{node + 1}\n" for node in range(300))
FRIENDS = "ann,bob\nbob,cy\ncy,di\ndi,ann\nann,cy\n"


def numbered(graph):
    src, dst, num_nodes = graph.untyped()
    return src.tolist(), dst.tolist(), num_nodes


def arrays_of(graph):
    (relation,) = graph.relations.values()
    return relation.data


@pytest.mark.parametrize("form", SAME_GRAPH)
def test_every_ordinary_form_gives_the_same_graph(form):
    graph = read(SAME_GRAPH[form])

    assert (numbered(graph), graph.keys["_N"].tolist()) == (([0, 2], [1, 0], 3), [0, 1, 2])
    assert {ids.dtype for ids in (*graph.relations[HOMOGENEOUS].arrays, graph.keys["_N"])} == {np.dtype(np.int64)}
    assert edata(graph) == {"weight": [0.5, 1.5]}


def test_gzip_is_found_by_content_not_by_name(tmp_path):
    (tmp_path / "packed.csv").write_bytes(gzip.compress(b"0,1\n"))
    (tmp_path / "plain.gz").write_bytes(b"0,1\n")

    assert edges(read_graph(tmp_path / "packed.csv")) == [(0, 1)]
    assert edges(read_graph(str(tmp_path / "plain.gz"))) == [(0, 1)]


def test_a_missing_file_is_not_found(tmp_path):
    with pytest.raises(NotFound, match="absent.csv"):
        read_graph(tmp_path / "absent.csv")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_max_bytes_bounds_the_decompressed_size(pack):
    content = pack(b"0,1\n" * 1000)

    assert len(edges(read(content, max_bytes=4000))) == 1000
    with pytest.raises(ResourceExhausted, match="3,999"):
        read(content, max_bytes=3999)


def test_integer_keys_are_numbered_in_numeric_order():
    graph = read("10,9\n-1,9007199254740993\n")

    assert graph.keys["_N"].tolist() == [-1, 9, 10, 9007199254740993]
    assert numbered(graph) == ([2, 0], [1, 3], 4)


def test_other_keys_are_numbered_as_strings():
    graph = read("10,9\n9,Zoë\n")

    assert graph.keys["_N"] == ["10", "9", "Zoë"]
    assert numbered(graph) == ([0, 1], [1, 2], 3)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("node1 node2\nnode2 node3\n", [("node1", "node2"), ("node2", "node3")]),
        ("u,v\nv,w\n", [("u", "v"), ("v", "w")]),
        ("from,to\nto,be\n", [("to", "be")]),
        ("user,item\nuser1,item1\n", [("user1", "item1")]),
        ("person,friend\nann,bob\n", [("ann", "bob")]),
        ("from,to\nNA,ZA\nZA,BW\nBW,NA\n", [("NA", "ZA"), ("ZA", "BW"), ("BW", "NA")]),
        ("New York,Los Angeles\n", [("New York", "Los Angeles")]),
        ("Li, Jo;Wu, Al\n", [("Li, Jo", "Wu, Al")]),
        ('"New York"  Oslo\n"#1" "a ""b"""\n', [("New York", "Oslo"), ("#1", 'a "b"')]),
        ("10.0.0.1 10.0.0.2\n", [("10.0.0.1", "10.0.0.2")]),
        ("0x1f,0x20\n", [("0x1f", "0x20")]),
        ("18446744073709551615,1\n", [("18446744073709551615", "1")]),
    ],
)
def test_text_keys_are_kept_as_written(content, expected):
    assert edges(read(content)) == expected


def test_num_nodes_makes_ids_positions():
    graph = read("7,3\n", num_nodes=10)

    assert (edges(graph), graph.num_nodes, graph.keys) == ([(7, 3)], {"_N": 10}, {})
    assert read("1,4\n", num_nodes=(2, 5)).num_nodes == {"_U": 2, "_V": 5}
    assert edges(read("src,dst\n", num_nodes=3)) == []


def test_untyped_edges_number_the_node_types_end_to_end():
    assert numbered(read("1,4\n0,0\n", num_nodes=(2, 5))) == ([1, 0], [6, 2], 7)
    assert numbered(read("a,likes,b\nb,knows,c\n", columns=(0, 1, 2))) == ([1, 0], [2, 1], 3)


def test_columns_choose_the_ends_by_name_or_index():
    assert edges(read("a,b,c\n1,2,3\n", columns=("c", 0))) == [(3, 1)]
    assert edges(read("ann\tknows\tbob\n", columns=(0, 2))) == [("ann", "bob")]
    assert edges(read("payer,payee\n" + FRIENDS, columns=("payee", "payer")))[0] == ("bob", "ann")
    assert edges(read("ed,flo\n" + FRIENDS, columns=(0, 1)))[0] == ("ed", "flo")
    assert edges(read(INTEGERS + "root,0\n", columns=(0, 1)))[-1] == ("root", "0")


def test_undirected_appends_reversed_edges_and_keeps_a_self_loop_once():
    graph = read("0,1,5\n2,2,6\n1,2,7\n", undirected=True)

    assert edges(graph) == [(0, 1), (2, 2), (1, 2), (1, 0), (2, 1)]
    assert edata(graph) == {"weight": [5, 6, 7, 5, 7]}


def test_fields_lose_no_precision():
    graph = read("0,1,0.1,9007199254740993,\u22121\n1,0,2,1700000001,+2\n")

    assert edata(graph) == {
        "weight": [0.1, 2],
        "column3": [9007199254740993, 1700000001],
        "column4": [-1, 2],
    }
    assert [values.dtype for values in arrays_of(graph).values()] == [np.float64, np.int64, np.int64]


def test_the_summary_says_what_was_understood():
    graph = read("Trips\nto;from;mode;km\nb;a;bus;\nc;b;car;2\n")

    assert_array_equal(arrays_of(graph)["km"], [np.nan, 2])
    assert graph.summary == (
        "semicolon-separated; title skipped above line 2; header on line 2; edges from 'from' to 'to'; "
        "directed as stored; ids are text keys; fields: 'km' (float64, 1 missing as NaN); "
        "left out as not numeric: 'mode'"
    )


def test_the_summary_admits_a_guess_at_the_ends():
    text = "shop,buyer,n\n0,1,2\n"

    assert "from 'shop' to 'buyer' (the first two: pass 'columns'" in read(text).summary
    assert "first two" not in read(text, columns=(0, 1)).summary + read(CSV).summary


def test_dates_are_nodes_if_asked_or_at_both_ends():
    assert edges(read("day,who,n\n2026-01-01,ann,1\n", columns=(0, 1))) == [("2026-01-01", "ann")]
    assert edges(read("day,next,n\n2026-01-01,2026-01-02,1\n")) == [("2026-01-01", "2026-01-02")]


REFUSED = [
    ("when,payer,payee,sum\n2026-01-01 09:30,ann,bob,1\n", {}, "'when' holds dates.*'columns'"),
    ('--x1\r\nContent-Disposition: form-data; name="f"\r\n\r\n0,1\r\n--x1--\r\n', {}, "curl -T"),
    ('{"src": [0, 1], "dst": [1, 2]}', {}, "JSON"),
    (b"PK\x03\x04\x14\x00", {}, "zip archive"),
    (np.arange(8).tobytes(), {}, "binary"),
    (b"0,1\n1,2\n\0\0\0", {}, "line 3 has the byte 0x00"),
    (gzip.compress(INTEGERS.encode(), mtime=0)[:-20], {}, "gzip file is truncated"),
    (b"ann,Zo\xeb\n", {}, "line 1: .*not UTF-8"),
    ("# nothing\n", {}, "no edges"),
    ("src,dst\n", {}, "no edges"),
    ("1\n2\n", {}, "line 1 is '1'"),
    ("% bip unweighted\n1 1\n", {"num_nodes": 2}, "num_src, num_dst"),
    ("ann\tknows\tbob\ncy\tlikes\tbob\n", {}, r"line 1 .*columns=\(0, 2\)"),
    ("1 knows 5\n2 likes 5\n", {}, "head relation tail"),
    ("weight,a,b\n5,0,1\n", {}, "'columns'"),
    ("src,source,dst\n0,1,2\n", {}, "both 'src' and 'source'"),
    ("payer,payee\n" + FRIENDS, {}, "line 1 may be a header"),
    ("ann,bob\n#python,ann\n", {}, "line 2 is '#python,ann'"),
    ("# one\n\n" + INTEGERS + "7\n", {}, "line 303 is '7', with 1 .* line 3 has 2"),
    ("0 1\n1 2 3\n2 0\n", {}, "line 2 is '1 2 3'"),
    ("3 2\n0 1 5\n1 2 6\n", {}, "line 1 has 2"),
    ("ann\n" + FRIENDS, {}, "line 1 has 1"),
    ('src,dst\n0,"1\n2,3\n', {}, "line 2 has a stray or unclosed quote"),
    ("src,dst\n0,1\n2,\n", {}, "line 3: 'dst' is '', so an id is missing"),
    ("0\t1\t5\n2\t\t6\n", {}, "line 2: column 1 is ''"),
    ("0,1\n2,NULL\n", {}, "line 2: column 1 is 'NULL'"),
    ("0,1\n#N/A,2\n", {}, "line 2: column 0 is '#N/A'"),
    ("0,1\n1.5,2\n", {}, "line 2: column 0 is '1.5'"),
    ("5;1.000\n", {}, "'1.000'"),
    ("5,1.23457E+11\n", {}, r"'1.23457E\+11'"),
    ("7,1\n007,2\n", {}, "line 2: column 0 is '007'"),
    ("Zo\u00eb,ann\nann,Zoe\u0308\n", {}, "line 1: .*accents"),
    (INTEGERS + "Total,300\n", {}, "line 301: column 0 is 'Total'"),
    ("src,dst\nann,bob\nsrc,dst\nbob,cy\n", {}, "line 3: .*header is repeated"),
    ("0,1,5\n1,2,6\n2,0,five\n", {}, "line 3: column 2 is 'five'"),
    ("0;1;1,234\n", {}, "line 1: .*thousands or a decimal"),
    ("0;1;1.234\n", {}, "line 1: .*thousands or a decimal"),
    ("0,1,0.5\n1,2,9007199254740993\n", {}, "line 2: .*lose digits"),
    ("# one\n0,1\n1,3\n", {"num_nodes": 3}, "line 3: column 1 is '3'"),
    ("0,1\n-1,0\n", {"num_nodes": 3}, "line 2: column 0 is '-1'"),
    ("1,4\n2,0\n", {"num_nodes": (2, 5)}, "line 2: column 0 is '2'.* below 2"),
    ("0,1\n1,bob\n", {"num_nodes": 3}, "line 2: column 1 is 'bob', not an integer"),
    ("0,99999999999999999999\n", {"num_nodes": 3}, "line 1: .*too large"),
    (CSV, {"num_nodes": -1}, "'num_nodes' is -1"),
    (CSV, {"num_nodes": (3, 3), "undirected": True}, "bipartite"),
    (CSV, {"columns": "ab"}, "'columns' is 'ab'"),
    (CSV, {"columns": ("src", "payee")}, "'payee'"),
    (CSV, {"columns": (0, 3)}, "0 to 2"),
    (CSV, {"columns": ("src", 0)}, "twice"),
]


@pytest.mark.parametrize(("content", "options", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_what_is_ambiguous_or_damaged_is_refused_with_the_cause(content, options, message):
    with pytest.raises(InvalidArgument, match=message):
        read(content, **options)


@needs_data
@pytest.mark.parametrize(
    ("path", "columns", "num_nodes", "num_edges", "weight"),
    [
        ("cora/edges.csv", None, 2708, 10556, 0),
        ("slashdot/soc-Slashdot0902.txt.gz", None, 82168, 948464, 0),
        ("wn18rr/train.tsv", (0, 2), 40714, 86835, 0),
        ("formats/soc-sign-bitcoinotc.csv", None, 5881, 35592, 36020),
        ("formats/foodweb-baydry.konect", None, 128, 2137, 2326.912928),
    ],
)
def test_real_graphs_load_with_their_published_counts(path, columns, num_nodes, num_edges, weight):
    graph = read_graph(DATA / path, columns=columns)

    assert (graph.num_nodes, len(graph.relations[HOMOGENEOUS].arrays[0])) == ({"_N": num_nodes}, num_edges)
    assert np.sum(arrays_of(graph).get("weight", 0)) == pytest.approx(weight)
