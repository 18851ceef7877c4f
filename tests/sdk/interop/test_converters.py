import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import torch

import fanin
from tests.support.dgl_graphs import names_for, plain


def edges(g, etype=None):
    return list(zip(*(ends.tolist() for ends in g.edges(etype=etype)), strict=True))


def fields(data):
    return {name: (x.numpy() if isinstance(x, fanin.Value) else x).tolist() for name, x in data.items()}


@pytest.fixture(scope="module")
def pyg():
    return pytest.importorskip("torch_geometric.data")


@pytest.fixture(scope="module")
def nx():
    return pytest.importorskip("networkx")


@pytest.fixture(params=["pandas", "arrow"])
def table(request):
    return pytest.importorskip("pandas").DataFrame if request.param == "pandas" else pa.table


@pytest.mark.parametrize("name", ["g", "h", "block", "blocks", "both"])
def test_a_dgl_graph_comes_whole(dgl, engine, name):
    theirs = names_for(dgl)[name].int()

    stored = fanin.from_dgl(theirs, client=engine, name="brought")

    assert plain(fanin.from_dgl(theirs)) == plain(theirs)
    assert (engine.graph("brought").idtype, stored.is_block) == ("int32", theirs.is_block)
    for etype in theirs.canonical_etypes:
        assert edges(stored, etype) == edges(theirs, etype)
        for part in ("srcdata", "dstdata", "edata"):
            assert fields(getattr(stored[etype], part)) == fields(getattr(theirs[etype], part))


def test_a_gradient_comes_along_or_is_refused(dgl, engine):
    theirs = dgl.graph(([0], [1]))
    theirs.ndata["x"] = x = torch.ones(2, requires_grad=True)

    assert fanin.from_dgl(theirs).ndata["x"] is x
    with pytest.raises(fanin.InvalidArgument, match="'x' requires grad"):
        fanin.from_dgl(theirs, client=engine)
    with pytest.raises(fanin.InvalidArgument, match="convert it with fanin.from_dgl"):
        fanin.ops.copy_u_sum(theirs, x)


def test_pygs_data_comes_with_its_node_and_edge_tensors(pyg, engine):
    index, x = torch.tensor([[0, 1], [1, 1]]), torch.tensor([[1.0], [2]])
    data = pyg.Data(x, index, edge_attr=torch.tensor([5, 6]), y=torch.tensor([9]), names=["a", "b"])

    for g in (fanin.from_pyg(data), fanin.from_pyg(data, client=engine)):
        assert (edges(g), fields(g.ndata)) == ([(0, 1), (1, 1)], {"x": [[1], [2]]})
        assert fields(g.edata) == {"edge_attr": [5, 6]}
    batch = fanin.from_pyg(pyg.Batch.from_data_list([pyg.Data(x, index), pyg.Data(x[:1], index[:, :0])]))
    assert (batch.batch_num_nodes().tolist(), batch.batch_num_edges().tolist()) == ([2, 1], [2, 0])
    assert fanin.from_pyg(pyg.Data(x)).num_nodes() == 2


def test_pygs_hetero_data_keeps_its_types(pyg):
    data = pyg.HeteroData()
    data["user"].x, data["item"].num_nodes, data["lone"].x = torch.ones(2, 1), 3, torch.zeros(1)
    data["user", "buys", "item"].update({"edge_index": torch.tensor([[1], [0]]), "price": torch.tensor([2.5])})

    g = fanin.from_pyg(data)

    assert ([g.num_nodes(ntype) for ntype in g.ntypes], edges(g, "buys")) == ([3, 1, 2], [(1, 0)])
    assert (fields(g.nodes["user"].data), fields(g.edata)) == ({"x": [[1], [1]]}, {"price": [2.5]})
    assert fanin.from_pyg(pyg.Batch.from_data_list([data, data])).batch_num_nodes("item").tolist() == [3, 3]


@pytest.mark.parametrize("kind", ["Graph", "DiGraph", "MultiDiGraph"])
def test_networkx_is_numbered_as_dgl_numbers_it(dgl, nx, kind):
    theirs = getattr(nx, kind)()
    theirs.add_nodes_from((label, {"x": [label, 0.5], "v": np.int8([label])}) for label in (7, 2, 9, 4))
    theirs.add_edges_from((*ends, {"w": torch.tensor([i])}) for i, ends in enumerate([(9, 2), (7, 7), (2, 7), (9, 2)]))
    wanted = ["x", "v"], ["w"] if theirs.is_directed() else []

    assert plain(fanin.from_networkx(theirs, *wanted)) == plain(dgl.from_networkx(theirs, wanted[0], wanted[1] or None))


def test_networkx_brings_its_numbers_and_on_a_service_its_keys(nx, engine):
    theirs = nx.DiGraph([("b", "a", {"id": 1, "w": 0.5, "note": "x"}), ("a", "c", {"id": 0, "w": 2})])
    theirs.nodes["a"]["only_here"] = 1

    g = fanin.from_networkx(theirs, edge_id_attr_name="id", client=engine, name="net")

    assert (g.keys, edges(g), fields(g.ndata)) == (["a", "b", "c"], [(0, 2), (1, 0)], {})
    assert fields(g.edata) == {"id": [0, 1], "w": [2, 0.5]}
    with pytest.raises(fanin.InvalidArgument, match="'only_here' must be on every node"):
        fanin.from_networkx(theirs, ["only_here"])
    with pytest.raises(fanin.InvalidArgument, match="must number the directed edges"):
        fanin.from_networkx(theirs, edge_id_attr_name="w")


@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
def test_a_matrix_is_numbered_as_dgl_numbers_it(dgl, format):
    matrix = scipy.sparse.coo_matrix(([1.0, 2, 3], ([2, 0, 0], [0, 2, 1])), (4, 4)).asformat(format)

    assert plain(fanin.from_scipy(matrix, "w", torch.int32)) == plain(dgl.from_scipy(matrix, "w", torch.int32))


def test_a_wide_matrix_is_bipartite(engine):
    g = fanin.from_scipy(scipy.sparse.csr_array([[0, 0, 5], [0, 0, 0]]), client=engine)

    assert (g.num_src_nodes(), g.num_dst_nodes(), edges(g), fields(g.edata)) == (2, 3, [(0, 2)], {"weight": [5]})
    with pytest.raises(fanin.InvalidArgument, match="pass 'client' too"):
        fanin.from_scipy(scipy.sparse.eye(2), name="eye")


@pytest.mark.parametrize("convert", [fanin.from_dgl, fanin.from_pyg, fanin.from_networkx, fanin.from_scipy])
def test_a_converter_names_what_it_takes(convert):
    with pytest.raises(fanin.InvalidArgument, match=r"was given \[1\]; pass a "):
        convert([1])


def test_a_table_of_strings_is_a_keyed_graph_with_edge_fields(engine, table):
    given = table({"time": [1700000001, 1700000000], "to": ["b", "a"], "from": ["c", "b"], "note": ["x", "y"]})

    g = engine.create_graph(given, name="mail")

    assert (g.keys, edges(g), fields(g.edata)) == ([*"abc"], [(2, 1), (1, 0)], {"time": [1700000001, 1700000000]})
    assert "left out as not numeric: 'note'" in g.summary


def test_a_tables_integers_are_positions_unless_keyed(table):
    create, given = fanin.connect().create_graph, table({"a": [5, 0], "b": [2, 5], "kind": ["r", "s"]})

    assert (create(given).num_nodes(), create(given).keys, create(given, num_nodes=9).num_nodes()) == (6, None, 9)
    assert (create(given, keyed=True).keys.tolist(), edges(create(given, columns=("b", "a")))[0]) == ([0, 2, 5], (2, 5))
    assert edges(create(given, columns=("a", "kind", "b")), "s") == [(0, 5)]
    with pytest.raises(fanin.InvalidArgument, match="row 1: 'src' is 1000000000000.*keyed=True"):
        create(table({"src": [10**12], "dst": [0]}))
    with pytest.raises(fanin.InvalidArgument, match="row 2: 'dst' is None, so an id is missing"):
        create(table({"src": ["a", "b"], "dst": ["b", None]}))


def test_a_frames_index_is_no_field_and_a_mixed_column_is_named():
    pandas, create = pytest.importorskip("pandas"), fanin.connect().create_graph

    g = create(pandas.DataFrame([[0, 1], [1, 2], [2, 0]]).iloc[[2, 0]])

    assert (edges(g), list(g.edata)) == ([(2, 0), (0, 1)], [])
    with pytest.raises(fanin.InvalidArgument, match="column src"):
        create(pandas.DataFrame({"src": [1, "a"], "dst": [0, 0]}))


def test_a_frames_named_index_is_read_as_columns():
    pandas, create = pytest.importorskip("pandas"), fanin.connect().create_graph
    frame = pandas.DataFrame({"payer": [2, 2, 0], "payee": [1, 1, 2], "cents": [5, 6, 7], "id": [9, 8, 7]})

    totals = create(frame.groupby(["payer", "payee"]).cents.agg(["count", "sum"]))
    by_id = create(frame.set_index("id"))

    assert (edges(totals), fields(totals.edata)) == ([(0, 2), (2, 1)], {"count": [1, 2], "sum": [7, 11]})
    assert (edges(by_id), fields(by_id.edata)["id"]) == ([(2, 1), (2, 1), (0, 2)], [9, 8, 7])


def test_networkxs_large_numbers_stay_apart(nx):
    g = fanin.from_networkx(
        nx.DiGraph([(i, 0, {"time": 1700000000.0 + i, "hash": 2**63 + i, "w": 0.1}) for i in (0, 1)])
    )

    assert (g.edata["time"].tolist(), g.edata["hash"].tolist()) == ([1700000000, 1700000001], [2**63, 2**63 + 1])
    assert g.edata["w"].dtype == torch.float32


def test_what_cannot_be_a_field_is_named(dgl, pyg, nx, engine):
    index, waves = torch.tensor([[0], [1]]), dgl.graph(([0], [1]))
    waves.ndata["z"] = torch.ones(2, dtype=torch.complex64)

    assert fanin.from_networkx(nx.DiGraph([(0, 1), (1, 0, {"weight": 2})])).summary.endswith(": 'weight'")
    assert fanin.from_pyg(pyg.Data(torch.ones(2, 1), index, y=torch.ones(1, 1)[0, 0])).summary.endswith(": 'y'")
    assert fanin.from_pyg(pyg.Data(torch.ones(2, 1), index, num_nodes=2)).summary is None
    with pytest.raises(fanin.InvalidArgument, match="'x' is a sparse tensor"):
        fanin.from_pyg(pyg.Data(torch.eye(2).to_sparse(), index))
    with pytest.raises(fanin.InvalidArgument, match="'z' has dtype (torch.)?complex64"):
        fanin.from_dgl(waves, client=engine)
