import gc
import gzip
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_array_equal

import fanin
from fanin import ops


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_edges_come_back_in_upload_order_and_type(client, dtype):
    edges = np.array([[2, 0, 2, 1], [1, 1, 1, 0]], dtype)
    g = client.create_graph((edges[0], edges[1]), num_nodes=4)

    assert (g.num_nodes(), g.num_edges()) == (4, 4)
    assert_array_equal(g.edges(), edges, strict=True)
    assert_array_equal(g.in_degrees(), np.array([1, 3, 0, 0], dtype), strict=True)
    assert_array_equal(g.out_degrees([2, 3]), [2, 0])
    assert g.in_degrees(1) == 3
    assert_array_equal(g.in_degrees(lazy=True).numpy(), np.float32([1, 3, 0, 0]), strict=True)


def test_a_graph_made_from_torch_answers_in_torch(client):
    g = client.create_graph(torch.tensor([[0, 1], [1, 1]]))

    assert all(type(x) is torch.Tensor for x in (*g.edges(), g.in_degrees(), g.nodes()))


def test_the_store_shares_no_memory_with_the_caller(client):
    src, x = np.int32([0, 1]), np.float32([1, 2])
    g = client.create_graph((src, np.int32([1, 0])))
    g.ndata["x"] = x

    for array in (src, x, g.edges()[0], g.ndata["x"].numpy(), g.ndata["x"].reshape(-1, 1).numpy()):
        array[:] = 77

    assert_array_equal(ops.copy_u_sum(g, g.ndata["x"]).numpy(), [2, 1])
    assert_array_equal(g.edges()[0], [0, 1])


def test_a_matrix_gives_its_values_in_storage_order(client):
    matrix = scipy.sparse.csc_array(np.array([[0, 1, 2], [3, 0, 4]]))

    g = client.create_graph(matrix)

    assert (g.num_src_nodes(), g.num_dst_nodes()) == (2, 3)
    assert_array_equal([*g.edges(), g.edata["weight"].numpy()], [[1, 0, 0, 1], [0, 1, 2, 2], [3, 1, 2, 4]])


def test_an_uncoalesced_matrix_keeps_its_parallel_edges(client):
    g = client.create_graph(torch.sparse_coo_tensor([[1, 0, 1], [0, 1, 0]], [1.0, 2, 3], check_invariants=True))

    assert g.edata["weight"].numpy().tolist() == [1, 2, 3]


def test_the_sides_of_a_bipartite_graph_have_their_own_fields(client):
    g = client.create_graph(([0, 1], [2, 2]), num_nodes=(2, 3))
    g.srcdata["x"], g.dstdata["x"] = np.float32([1, 2]), np.float32([0, 0, 10])

    assert_array_equal(ops.u_add_v(g, g.srcdata["x"], g.dstdata["x"]).numpy(), [11, 12])
    with pytest.raises(fanin.InvalidArgument, match="srcdata, dstdata"):
        g.ndata["y"] = np.ones(2)
    with pytest.raises(fanin.InvalidArgument, match="has 3 rows, but there are 2 source nodes"):
        ops.copy_u_sum(g, g.dstdata["x"]).numpy()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "uint64", "float16", "bfloat16", "float64"])
def test_a_field_is_stored_as_it_is(client, dtype):
    g = client.create_graph(([0], [1]))
    field = torch.tensor([[2**62 + 1, 0], [3, 1]]).to(getattr(torch, dtype))

    g.ndata["f"] = field

    assert (g.ndata["f"].dtype, g.ndata["f"].shape) == (field.dtype, (2, 2))
    assert g.ndata["f"].torch().tolist() == field.tolist()
    assert g.ndata["f"][[1]].torch().tolist() == field[1:].tolist()


def test_fields_behave_as_a_mapping_with_any_name(client):
    g, odd = client.create_graph(([0], [1]), name="a b?c=#%2F é"), "<b>x</b> ?%"
    g.ndata.update({odd: np.ones(2), "y": np.float32([3, 4])})

    assert list(g.ndata) == [odd, "y"]
    assert odd in g.ndata and odd not in g.edata
    assert_array_equal(g.ndata.pop("y"), [3, 4])
    del g.ndata[odd]
    assert len(g.ndata) == 0
    with pytest.raises(fanin.NotFound, match="no node field 'y'"):
        g.ndata["y"]


def test_a_failed_update_stores_nothing(client):
    g = client.create_graph(([0], [1]))
    g.ndata["x"] = np.float32([1, 2])

    with pytest.raises(fanin.InvalidArgument, match="the field 'y' has 3 rows, but there are 2 nodes"):
        g.ndata.update(x=np.zeros(2), y=np.zeros(3))

    assert_array_equal(g.ndata["x"].numpy(), [1, 2])


def test_storing_a_tensor_that_requires_grad_is_refused(client):
    with pytest.raises(fanin.InvalidArgument, match="local_scope"):
        client.create_graph(([0], [1])).ndata["x"] = torch.ones(2, requires_grad=True)


def test_a_name_is_taken_only_on_request(client):
    old = client.create_graph(([0], [1]), name="g")
    with pytest.raises(fanin.Conflict, match="replace"):
        client.create_graph(([0], [5]), name="g")
    with pytest.raises(fanin.InvalidArgument):
        client.create_graph(([0], [-5]), name="g", replace=True)
    assert old.num_nodes() == 2

    client.create_graph(([0], [5]), name="g", replace=True)

    assert client.graphs() == ["g"]
    assert client.graph("g").num_nodes() == 6
    with pytest.raises(fanin.Conflict, match="was replaced"):
        old.delete()
    client.graph("g").delete()
    with pytest.raises(fanin.NotFound, match="no graph 'g'"):
        client.graph("g")


def test_an_unnamed_graph_lives_as_long_as_something_refers_to_it(client):
    gc.collect()
    before = client.info()["unnamed_graphs"]
    degrees = client.create_graph(([0], [1])).in_degrees(lazy=True)
    gc.collect()

    assert_array_equal(degrees.numpy(), [0, 1])
    assert client.graphs() == []
    del degrees
    gc.collect()
    assert client.info()["unnamed_graphs"] == before


def test_concurrent_writes_all_land(client):
    g = client.create_graph(([0], [1]))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda i: g.ndata.update({f"f{i}": np.full(2, i)}), range(24)))

    assert {name: field.numpy()[0] for name, field in g.ndata.items()} == {f"f{i}": i for i in range(24)}


def test_a_file_brings_its_keys_and_columns(client, tmp_path):
    path = tmp_path / "ratings.csv.gz"
    path.write_bytes(gzip.compress(b"# ratings\nsource,target,time\n30,7,1700000001\n7,500,1700000000\n"))

    g = client.load_graph(path)

    assert_array_equal(g.keys, [7, 30, 500])
    assert_array_equal(g.edges(), [[1, 0], [0, 2]])
    assert g.edata["time"].numpy().tolist() == [1700000001, 1700000000]
    assert_array_equal(g.in_degrees([500, 30]), [1, 0])
    with pytest.raises(fanin.NotFound, match="is 8, which is the key of no node"):
        g.in_degrees([8])


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        (([0, 1], [1]), {}, "'src' has 2 ids, but 'dst' has 1"),
        (([0.5], [1]), {}, "'src' holds float64, starting with 0.5"),
        (([[0]], [[1]]), {}, r"'src' has shape \(1, 1\)"),
        (([0], [2**40]), {}, r"'dst'\[0\] is 1099511627776"),
        (([0, 2], [0, 2]), {"num_nodes": (2, 3)}, r"'src'\[1\] is 2, but there are 2 source nodes"),
        (([0], [1]), {"num_nodes": -1}, "'num_nodes' is -1"),
        (([0], [1]), {"name": "a/b"}, "'a/b'"),
        (([0], [1]), {"name": "a\nb"}, "printable"),
        (("csr", ([0, 2, 1], [0])), {}, r"'indptr'\[2\] is 1, after 2"),
        (("csr", ([0, 1], [0, 0])), {}, r"'indptr'\[1\] is 1, but there are 2 entries"),
        (("csc", ([0, 0, 0, 1], [0])), {"num_nodes": 2}, "'indptr' has 4 offsets, but there are 2 nodes"),
        ([0, 1, 2], {}, "'edges' is"),
    ],
)
def test_a_bad_graph_is_refused_by_name(client, edges, options, message):
    with pytest.raises(fanin.InvalidArgument, match=message):
        client.create_graph(edges, **options)


def test_a_missing_device_is_named():
    with pytest.raises(fanin.Unavailable, match="'cuda:99'"):
        fanin.connect(device="cuda:99")
    with pytest.raises(fanin.InvalidArgument, match="'tpu'"):
        fanin.connect(device="tpu")


@pytest.mark.parametrize(
    ("path", "nodes", "edges"),
    [
        ("cora/edges.csv", 2708, 10556),
        ("slashdot/soc-Slashdot0902.txt.gz", 82168, 948464),
        ("wn18rr/train.tsv", 40714, 86835),
        ("formats/karate.mtx", 34, 156),
        ("formats/soc-sign-bitcoinotc.csv", 5881, 35592),
        ("formats/foodweb-baydry.konect", 128, 2137),
        ("formats/ogbg_molfreesolv", 5600, 5385),
    ],
)
def test_every_shared_graph_loads_by_the_sdk_and_as_an_upload(shared, http, url, path, nodes, edges, tmp_path):
    source = shared / "data" / path
    content = Path(shutil.make_archive(tmp_path / "raw", "zip", source) if source.is_dir() else source).read_bytes()

    g, uploaded = fanin.connect(url).load_graph(source), http.put("/v1/graphs/g", content=content).json()

    assert (g.num_nodes(), g.num_edges()) == (uploaded["num_nodes"], uploaded["num_edges"]) == (nodes, edges)
    assert g.batch_size == (642 if source.is_dir() else 1) and "ids are" in uploaded["summary"]


def test_node_features_are_joined_on_the_key(client, tmp_path):
    (tmp_path / "edges.csv").write_text("from,to,time\n30,10,1700000000\n20,10,1700000001\n")
    (tmp_path / "nodes.csv").write_text("age,member,score\n41,30,0.5\n29,10,2\n")
    (tmp_path / "stranger.csv").write_text("id,height\n10,1\n99,2\n")
    g = client.load_graph(tmp_path / "edges.csv")

    g.load_node_data(tmp_path / "nodes.csv", key="member")
    g.load_node_data(tmp_path / "nodes.csv", key="member", stack_as="x")
    with pytest.raises(fanin.NotFound, match="stranger.csv.* is 99"):
        g.load_node_data(tmp_path / "stranger.csv")

    assert {name: x.numpy().tolist() for name, x in g.ndata.items()} == {
        "age": [29, 0, 41],
        "score": [2, 0, 0.5],
        "x": [[29, 2], [0, 0], [41, 0.5]],
    }
    assert g.edata["time"].numpy().tolist() == [1700000000, 1700000001]
