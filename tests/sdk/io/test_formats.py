"""Each format is read as it was meant, or refused with the cause."""

import bz2
import gzip
import lzma
import pickle
import zipfile
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from fanin.errors import InvalidArgument, NotFound, ResourceExhausted
from fanin.io.graphs import read_graph
from fanin.protocol.commands import BIPARTITE, HOMOGENEOUS
from tests.support import graph_files as files
from tests.support.graph_files import (
    SAME_GRAPH,
    as_arrow,
    as_npy,
    as_npz,
    as_parquet,
    as_sparse,
    as_tar,
    as_zip,
    edata,
    edges,
    lists,
    read,
)

BANNER = "%%MatrixMarket matrix coordinate "
FORMATS = {
    "csv": files.CSV,
    "matrix market": files.MATRIX_MARKET,
    "konect": files.KONECT,
    "parquet": as_parquet(files.COLUMNS),
    "arrow file": as_arrow(files.COLUMNS, compression="lz4"),
    "arrow stream": as_arrow(files.COLUMNS, pa.ipc.new_stream),
    "npz": as_npz(**files.COLUMNS),
    "edge_index": as_npz(edge_index=[[0, 2], [1, 0]], weight=[0.5, 1.5]),
    "scipy coo": as_sparse(files.MATRIX),
    "scipy csr": as_sparse(files.MATRIX.tocsr()),
    "neo4j": b":START_ID,:END_ID,weight:double\n0,1,0.5\n2,0,1.5\n",
}
PACKINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lambda content: lzma.compress(content, preset=0),
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: as_zip({"graph": content, "__MACOSX/._graph": b"\0", "README.txt": b"Hello"}),
    "tar.gz": lambda content: gzip.compress(as_tar({"./data/graph": content})),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_and_packing_gives_the_same_edges_in_the_same_direction(format, packing):
    graph = read(PACKINGS[packing](FORMATS[format]))

    assert (edges(graph), edata(graph)) == ([(0, 1), (2, 0)], {"weight": [0.5, 1.5]})
    assert (graph.num_nodes, graph.batch_sizes) == ({"_N": 3}, {})
    assert [ids.dtype for ids in graph.relations[HOMOGENEOUS].arrays] == [np.int64, np.int64]


@pytest.mark.parametrize("form", SAME_GRAPH)
def test_every_ordinary_form_of_text_gives_the_same_graph(form):
    graph = read(SAME_GRAPH[form])

    assert (edges(graph), edata(graph)) == ([(0, 1), (2, 0)], {"weight": [0.5, 1.5]})


def test_a_column_major_matrix_keeps_its_direction_and_its_storage_order():
    assert edges(read(as_sparse(files.MATRIX.tocsc()))) == [(2, 0), (0, 1)]


@pytest.mark.parametrize(
    "content",
    [
        "src,dst,time\n0,1,1700000000\n1,0,1700000001\n",
        "% asym unweighted\n1 2 1 1700000000\n2 1 1 1700000001\n",
        as_parquet({"src": [0, 1], "dst": [1, 0], "time": [1700000000, 1700000001]}),
        as_arrow({"src": [0, 1], "dst": [1, 0], "time": pa.array([1700000000, 1700000001], pa.timestamp("s"))}),
        as_npz(src=[0, 1], dst=[1, 0], time=np.array([1700000000, 1700000001], "datetime64[s]")),
    ],
    ids=["csv", "konect", "parquet", "arrow", "npz"],
)
def test_times_that_are_equal_in_float32_stay_apart(content):
    assert edata(read(content))["time"] == [1700000000, 1700000001]


def test_a_header_that_numbers_the_columns_is_skipped_or_reported():
    assert edges(read("0,1,2\n5,6,0.5\n6,7,1.0\n7,5,2.5\n")) == [(5, 6), (6, 7), (7, 5)]
    assert edges(read("0,1\na,b\nb,c\nc,a\n")) == [("a", "b"), ("b", "c"), ("c", "a")]
    assert edges(read(",0,1\n0,5,6\n1,6,7\n", columns=(1, 2))) == [(5, 6), (6, 7)]
    assert "line 1 is read as an edge" in read("0,1\n1,2\n2,3\n3,0\n").summary


def test_booleans_and_lists_in_text_are_fields():
    graph = read('src,dst,ok,vector\n0,1,True,"[1, 2.5]"\n1,0,FALSE,"[3, 4]"\n')

    assert edata(graph) == {"ok": [True, False], "vector": [[1, 2.5], [3, 4]]}


def test_snap_comments_are_reported_but_not_followed():
    content = "# Undirected graph: a.txt\n# Nodes: 2 Edges: 3\n# FromNodeId\tToNodeId\n4\t5\n"

    assert edges(read(content)) == [(4, 5)]
    assert "pass undirected=True" in read(content).summary
    assert "declares 3 edges, but the file has 1" in read(content).summary
    assert edges(read(content, undirected=True)) == [(4, 5), (5, 4)]


def test_konect_says_its_direction_and_its_sides():
    symmetric, bipartite = "% sym unweighted\n% 2 5 5\n1 2\n3 3\n", read("% bip unweighted\n1 3\n2 1\n")

    assert (edges(read(symmetric)), read(symmetric).num_nodes) == ([(0, 1), (2, 2), (1, 0)], {"_N": 5})
    assert edges(read(symmetric, undirected=False)) == [(0, 1), (2, 2)]
    assert (edges(bipartite, BIPARTITE), bipartite.num_nodes) == ([(0, 2), (1, 0)], {"_U": 2, "_V": 3})


def test_a_konect_download_is_read_from_among_its_metadata():
    download = bz2.compress(as_tar({"web/meta.web": b"name: Web", "web/out.web": files.KONECT}))

    assert edges(read(download)) == [(0, 1), (2, 0)]


@pytest.mark.parametrize(("symmetry", "sign"), [("general", 0), ("symmetric", 1), ("skew-symmetric", -1)])
@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_matrix_market_agrees_with_scipy(symmetry, sign, dtype):
    dense = np.tril(np.random.default_rng(0).normal(size=(9, 9)) * 3, -1).astype(dtype)
    dense = dense + sign * dense.T
    content = files.saved(lambda file: scipy.io.mmwrite(file, scipy.sparse.coo_array(dense), symmetry=symmetry))

    found = read(content).relations[HOMOGENEOUS]

    assert found.data["weight"].dtype == dtype
    assert_array_equal(scipy.sparse.coo_array((found.data["weight"], found.arrays), shape=(9, 9)).toarray(), dense)


def test_matrix_market_keeps_file_order_and_lone_nodes():
    symmetric = BANNER + "pattern symmetric\n5 5 3\n3 1\n2 2\n2 1\n"
    rectangle = read(BANNER + "integer general\n2 4 1\n2 3 9007199254740993\n")

    assert edges(read(symmetric)) == edges(read(symmetric, undirected=True)) == [(2, 0), (1, 1), (1, 0), (0, 2), (0, 1)]
    assert (rectangle.num_nodes, edata(rectangle, BIPARTITE)) == ({"_U": 2, "_V": 4}, {"weight": [9007199254740993]})
    assert read(BANNER + "real general\n2000000000 2000000000 0\n").num_nodes == {"_N": 2000000000}


@pytest.mark.parametrize("save", [as_parquet, as_arrow])
def test_typed_columns_keep_their_values(save):
    graph = read(save(files.WIDE))

    assert edges(graph) == [("b", "a"), ("a", "007")]
    assert edata(graph) == {
        "at": [1700000000000000001, 1700000000000000002],
        "vector": [[1, 2], [3, 4]],
        "flag": [True, False],
    }
    assert graph.relations[HOMOGENEOUS].data["vector"].dtype == np.float32
    assert "'at' (int64, in ns)" in graph.summary
    assert "left out as not numeric: 'ragged', 'note'" in graph.summary


def test_nulls_are_nan_and_decimals_are_the_nearest_float():
    graph = read(
        as_parquet({"src": [0, 1], "dst": [1, 0], "n": [3, None], "price": [Decimal("0.10"), Decimal("1.15")]})
    )

    assert_array_equal(edata(graph)["n"], [3, np.nan])
    assert edata(graph)["price"] == [0.1, 1.15]


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN"])
def test_parquet_strings_are_read_in_any_encoding(encoding):
    content = as_parquet({"src": ["a"], "dst": ["b"]}, use_dictionary=False, column_encoding=encoding)

    assert edges(read(content)) == [("a", "b")]


def test_a_folder_of_parts_is_one_table_with_its_partitions(tmp_path):
    for name, src in [("relation=pays/part-10", 3), ("relation=pays/part-2", 2), ("relation=owns/part-0", 1)]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(as_parquet({"src": [src], "dst": [0]}))
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part-0.crc").write_bytes(b"\0")

    graph = read_graph(tmp_path)

    assert edges(graph, ("_N", "pays", "_N")) == [(2, 0), (3, 0)]
    assert edges(graph, ("_N", "owns", "_N")) == [(1, 0)]


def test_npz_arrays_go_to_the_nodes_or_the_edges_by_their_length():
    graph = read(as_npz(edge_index=[[0, 2], [1, 0]], x=np.eye(4)[:, :1], y=[1, 2, 3, 4], w=[5, 6], meta=[1, 2, 3]))

    assert (graph.num_nodes, graph.keys, edata(graph)) == ({"_N": 4}, {}, {"w": [5, 6]})
    assert lists(graph.ndata["_N"]) == {"x": [[1], [0], [0], [0]], "y": [1, 2, 3, 4]}
    assert "'meta'" in graph.summary


def test_arrays_of_ids_are_keys_unless_a_count_is_given():
    assert read(as_npz(src=[70], dst=[9])).keys["_N"].tolist() == [9, 70]
    assert read(as_npz(src=[70], dst=[9], num_nodes=80)).num_nodes == {"_N": 80}
    assert edges(read(as_npz(a=["x"], b=["y"]), columns=("b", "a"))) == [("y", "x")]
    assert edges(read(as_npy(np.array([[1, 2], [3, 4], [5, 6]], ">i4")))) == [(1, 2), (3, 4), (5, 6)]


@pytest.mark.parametrize("header", [b"", b"head\trelation\ttail\n", b"h\tr\tt\n", b"entity1\trelation\tentity2\n"])
def test_triples_are_a_heterograph(header):
    graph = read(header + files.TRIPLES)

    assert (list(graph.relations), graph.num_nodes) == ([("_N", "knows", "_N"), ("_N", "likes", "_N")], {"_N": 3})
    assert edges(graph, ("_N", "knows", "_N")) == [("ann", "bob"), ("cy", "ann")]


def test_columns_make_or_unmake_triples():
    numbered = read("1 10 2 0.5\n2 9 3 1.5\n", columns=(0, 1, 2))

    assert (edges(numbered, ("_N", "9", "_N")), edata(numbered, ("_N", "9", "_N"))) == ([(2, 3)], {"weight": [1.5]})
    assert list(read(files.TRIPLES, columns=(0, 2)).relations) == [HOMOGENEOUS]
    assert list(read("head,tail,relation\n1,2,0\n").relations) == [("_N", "0", "_N")]


@pytest.mark.parametrize("pack", [as_zip, as_tar])
def test_ogb_offsets_each_graph(pack):
    graph = read(pack(files.ogb()))

    assert (edges(graph), edata(graph)) == ([(0, 1), (1, 2), (5, 4)], {"feat": [[0.5], [1.5], [2.5]]})
    assert graph.batch_sizes == {"_N": [3, 1, 2], HOMOGENEOUS: [2, 0, 1]}
    assert (graph.ndata["_N"]["feat"].shape, graph.ndata["_N"]["label"].shape) == ((6, 2), (6,))
    assert "graph-label" in graph.summary


def test_undirected_ogb_keeps_each_graphs_edges_together():
    graph = read(as_zip(files.ogb()), undirected=True)

    assert edges(graph) == [(0, 1), (1, 2), (1, 0), (2, 1), (5, 4), (4, 5)]
    assert edata(graph) == {"feat": [[0.5], [1.5], [0.5], [1.5], [2.5], [2.5]]}
    assert graph.batch_sizes[HOMOGENEOUS] == [4, 0, 2]


def test_gephi_edges_go_both_ways_where_their_type_says_so():
    graph = read(files.GEPHI)

    assert (edges(graph), edata(graph)["Weight"]) == ([("a", "b"), ("b", "c"), ("b", "a")], [2, 3, 2])
    assert edges(read(files.GEPHI, undirected=False)) == [("a", "b"), ("b", "c")]


@pytest.mark.parametrize("content", [files.GEXF, files.GRAPHML, files.GDF], ids=["gexf", "graphml", "gdf"])
def test_gephi_documents_keep_lone_nodes_attributes_and_defaults(content):
    graph = read(content)

    assert (edges(graph), edata(graph)) == ([("a", "b"), ("b", "c"), ("b", "a")], {"weight": [2, 1, 2]})
    assert (graph.keys, lists(graph.ndata["_N"])) == ({"_N": ["a", "b", "c", "d"]}, {"age": [30, 7, 7, 7]})


def test_neo4j_id_spaces_are_node_types():
    graph, acted = read(files.NEO4J_EDGES), ("Person", "ACTED_IN", "Movie")

    assert (graph.num_nodes, edges(graph, acted)) == ({"Movie": 2, "Person": 2}, [("ann", 7), ("bob", 9)])
    assert edata(graph, acted) == {"pay": [1700000001, 5], "scores": [[0.5, 1], [4, 5]]}
    assert edata(graph, ("Person", "DIRECTED", "Movie")) == {"scores": [[2, 3]]}
    assert "'code:string'" in graph.summary


def test_neo4j_node_files_add_nodes_and_their_fields():
    more = b":ID(Person),born:int\ndi,2000\n"
    graph = read(as_zip({"roles.csv": files.NEO4J_EDGES, "people.csv": files.NEO4J_PEOPLE, "more.csv": more}))

    assert graph.keys["Person"] == ["ann", "bob", "cy", "di"]
    assert lists(graph.ndata["Person"]) == {"born": [1964, 1961, 1990, 2000]}


@pytest.mark.parametrize(
    "content",
    [
        files.APOC,
        files.APOC.replace(b",", b", "),
        b"\n".join(b",".join(line.split(b",")[::-1]) for line in files.APOC.splitlines()),
    ],
    ids=["as exported", "padded", "columns reversed"],
)
def test_apoc_labels_are_node_types(content):
    graph, rated = read(content), ("Person", "RATED", "Movie")

    assert (edges(graph, rated), edata(graph, rated)) == ([(2, 5)], {"stars": [4]})
    assert edges(graph, ("Person", "KNOWS", "Person")) == [(1, 2)]
    assert {ntype: lists(fields) for ntype, fields in graph.ndata.items()} == {
        "Movie": {"released": [2009]},
        "Person": {"born": [1961, 1964]},
    }


ZEROS = {"src": np.zeros(100_000, np.int64), "dst": np.zeros(100_000, np.int64)}
SHARED_STRING = pa.DictionaryArray.from_arrays(np.zeros(1000, np.int8), ["x" * 1000])
EXPANDING = {name: pack(b"0,1\n" * 100_000) for name, pack in PACKINGS.items()} | {
    "npz": as_npz(**ZEROS),
    "parquet": as_parquet(ZEROS),
    "arrow": as_arrow(ZEROS, compression="zstd"),
    "parquet dictionary": as_parquet({"src": SHARED_STRING, "dst": SHARED_STRING}, store_schema=False),
    "parquet list": as_parquet({"src": [0], "dst": [1], "zeros": [ZEROS["src"]]}),
    "arrow dictionary": as_arrow({"src": SHARED_STRING, "dst": SHARED_STRING}),
    "gzip in a zip": as_zip(files.ogb(edge="0,1\n" * 100_000)),
}


@pytest.mark.parametrize("form", EXPANDING)
def test_max_bytes_bounds_what_the_content_expands_to(form):
    with pytest.raises(ResourceExhausted, match="100,000"):
        read(EXPANDING[form], max_bytes=100_000)


def test_content_is_never_taken_for_a_path(tmp_path):
    (tmp_path / "edges.csv").write_bytes(files.CSV)

    with pytest.raises(InvalidArgument, match="line 1"):
        read_graph(bytes(tmp_path / "edges.csv"))
    with pytest.raises(NotFound, match="absent"):
        read_graph(tmp_path / "absent")


@pytest.mark.parametrize("packing", PACKINGS)
def test_progress_rises_to_the_stored_size(packing, tmp_path):
    size, calls = (tmp_path / "graph").write_bytes(PACKINGS[packing](files.CSV)), []

    read_graph(tmp_path / "graph", progress=lambda *call: calls.append(call))

    assert calls == sorted(calls)
    assert calls[-1] == (size, size)


HUGE_NPY = as_npy(np.zeros(3)).replace(b"(3,), }" + b" " * 12, b"(9999999999999,), }")
REFUSED = [
    (BANNER + "real general\n3 3 999999999999\n1 2 0.5\n", {}, "line 2 declares 999,999,999,999 entries, but 1"),
    (BANNER + "real general\n3 3 1\n\n1 4 0.5\n", {}, "line 4: column 1 is '4', but there are 3"),
    (BANNER + "real general\n3 3 1\n0 1 0.5\n", {}, "line 3: .*numbered from 1"),
    (BANNER + "integer general\n3 3 1\n1 2 0.5\n", {}, "line 3: .*not an integer"),
    (BANNER + "real general\n3 3 1\n1 2\n", {}, "line 3 has 2 columns"),
    (BANNER + "complex general\n3 3 0\n", {}, "banner"),
    (BANNER + "pattern general\n9999999999 9999999999 0\n", {}, "the limit is"),
    (BANNER + "pattern symmetric\n2 2 2\n1 2\n2 1\n", {}, "line 3: .*mirror"),
    (BANNER + "pattern general\n2 3 0\n", {"undirected": True}, "bipartite"),
    (files.MATRIX_MARKET, {"num_nodes": 2}, "3 x 3"),
    (files.MATRIX_MARKET, {"columns": (1, 0)}, "'columns' does not apply"),
    ("% asym unweighted\n% 3 2 2\n1 2\n", {}, "declares 3 edges"),
    ("% asym unweighted\n1 2\n0 1\n", {}, "line 3: 'source' is '0'"),
    (FORMATS["parquet"][:-9], {}, "Parquet file is truncated"),
    (FORMATS["arrow file"][:-9], {}, "Arrow file is truncated"),
    (PACKINGS["zstd"](files.CSV)[:-4], {}, "Zstandard file is truncated"),
    (PACKINGS["xz"](files.CSV)[:-4], {}, "xz file is truncated"),
    (as_tar(files.ogb())[:4096], {}, "tar archive is truncated"),
    (as_parquet({"src": [0, None], "dst": [1, 2]}), {}, "row 2: 'src' is None"),
    (as_parquet({"src": [0.5], "dst": [1]}), {}, "row 1: .*not an exact integer"),
    (as_parquet({"src": [0, 1], "dst": [1, 2], "t": [2**60 + 1, None]}), {}, "'t' .*lose digits"),
    (as_parquet({"src": [0], "dst": [1], "d": [Decimal("0.12345678901234567891")]}), {}, "'d' .*lose digits"),
    (as_zip({"a": FORMATS["parquet"], "b": as_parquet({"x": [1]})}), {}, "parts of one table"),
    (as_npz(src=np.array([{}]), dst=[1]), {}, "pickled objects"),
    (pickle.dumps([1]), {}, "a pickle"),
    (HUGE_NPY, {}, "declares the shape"),
    (as_npy(np.eye(2)), {}, "not just one of"),
    (as_npz(src=[0, 1], dst=[1]), {}, "one of each"),
    (as_npz(a=[0], b=[1]), {}, "the arrays are"),
    (as_npz(format="csr", shape=[1, 1], indptr=[0, 2**40], indices=[0], data=[1]), {}, "'indptr' disagrees"),
    (as_zip(files.ogb(edge="0,1\n1,2\n2,0\n")), {}, "edge.csv.gz', line 3: .*outside its graph"),
    (as_zip(files.ogb(num_edge_list="2000000000\n0\n1\n")), {}, "adds up to 2,000,000,001"),
    (as_zip(files.ogb(num_edge_list="")), {}, "no num-edge-list"),
    (as_zip({"a.csv": files.CSV, "b.csv": files.CSV}), {}, "several files"),
    (as_zip({"[Content_Types].xml": b"<a/>", "xl/workbook.xml": b"<a/>"}), {}, "spreadsheet"),
    (as_zip({"a.csv": files.CSV}, zipfile.ZIP_BZIP2), {}, "other than deflate"),
    ("ann,bob,friend\nbob,cy,friend\n", {}, "may be 'head relation tail'"),
    (",0,1\n0,5,6\n1,6,7\n", {}, "does not begin with an edge's two ends"),
    (files.GEPHI + b"a,c,Undirected,2,,1\nc,a,Both,3,,1\n", {}, "line 5: 'Type' is 'Both'"),
    ('<!DOCTYPE gexf [<!ENTITY a "b">]><gexf>&a;</gexf>', {}, "declares an entity"),
    (files.GRAPHML[:-12], {}, "line 8: the XML is damaged"),
    (files.GRAPHML.replace(b'target="c"', b'target="z"'), {}, "line 7: 'target' is 'z', which is not among"),
    (files.GDF + b"a,b\n", {}, "line 9: the GDF file"),
    (files.APOC + b',,,,,"1","8","KNOWS",""\n', {}, "line 7: '_end' is '8'"),
    (files.NEO4J_PEOPLE, {}, "has no edges"),
    (":START_ID,:END_ID\n1,2\n2,NULL\n", {}, "line 3: .*id is missing"),
    (files.NEO4J_EDGES, {"undirected": True}, "two node types"),
    ('{"src": [0], "dst": [1]}', {}, "JSON"),
]


@pytest.mark.parametrize(("content", "options", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_what_is_ambiguous_or_damaged_is_refused_with_the_cause(content, options, message):
    with pytest.raises(InvalidArgument, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("path", "num_nodes", "num_edges", "relations", "weight"),
    [
        ("cora/edges.csv", 2708, 10556, 1, 0),
        ("slashdot/soc-Slashdot0902.txt.gz", 82168, 948464, 1, 0),
        ("wn18rr/train.tsv", 40714, 86835, 11, 0),
        ("formats/karate.mtx", 34, 156, 1, 0),
        ("formats/soc-sign-bitcoinotc.csv", 5881, 35592, 1, 36020),
        ("formats/foodweb-baydry.konect", 128, 2137, 1, 2326.912928),
        ("formats/ogbg_molfreesolv", 5600, 5385, 1, 0),
    ],
)
def test_real_graphs_load_with_their_published_counts(shared, path, num_nodes, num_edges, relations, weight):
    graph = read_graph(shared / "data" / path)
    found = graph.relations.values()

    assert (graph.num_nodes, len(found)) == ({"_N": num_nodes}, relations)
    assert sum(len(each.arrays[0]) for each in found) == num_edges
    assert sum(np.sum(each.data.get("weight", 0)) for each in found) == pytest.approx(weight)


def test_wordnet_splits_share_their_keys(shared):
    splits = [read_graph(shared / "data" / "wn18rr" / f"{name}.tsv") for name in ("train", "valid", "test")]

    assert [sum(len(each.arrays[0]) for each in split.relations.values()) for split in splits] == [86835, 3034, 3134]
    assert len({key for split in splits for key in split.keys["_N"]}) == 41105


def test_real_molecules_are_a_batch_with_three_lone_atoms(shared):
    graph = read_graph(shared / "data" / "formats" / "ogbg_molfreesolv")

    assert [len(sizes) for sizes in graph.batch_sizes.values()] == [642, 642]
    assert len(np.unique(graph.relations[HOMOGENEOUS].arrays)) == 5600 - 3
