"""DGL's calls on stored graphs, where there is no DGL to compare with."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import fanin
from fanin import fn, nn, ops
from fanin.graphs import host_graph


@pytest.fixture
def g(engine):
    graph = engine.create_graph((["a", "b", "b", "a"], ["b", "b", "c", "b"]), name="letters")
    graph.ndata["x"], graph.edata["w"] = np.float32([[1], [10], [100]]), torch.tensor([1, 2, 3, 4]).bfloat16()
    return graph


def test_nodes_are_named_by_key_and_answers_are_positions(g):
    assert [ids.tolist() for ids in g.in_edges("b", "all")] == [[0, 1, 0], [1, 1, 1], [0, 1, 3]]
    assert (g.edge_ids("a", "b"), g.has_edges_between("c", "a"), g.has_nodes(["c", "z"]).tolist()) == (0, False, [1, 0])
    assert g.nodes[["c"]].data["x"].numpy().tolist() == [[100]]


def test_a_transform_is_stored_beside_its_graph_with_keys_and_dtypes(g):
    plain, part = g.remove_self_loop(), g.subgraph(["c", "b"])

    assert (plain.keys, plain.edata["w"].dtype, plain.edata["w"].numpy().tolist()) == ([*"abc"], "bfloat16", [1, 3, 4])
    assert (part.keys, part.ndata["x"].numpy().tolist(), part.in_degrees("c")) == (["c", "b"], [[100], [10]], 1)
    assert (g.num_edges(), g.client.graphs()) == (4, ["letters"])


def test_a_copy_changes_by_itself(g):
    twin = copy.deepcopy(g)

    twin.add_edges(["c"], ["d"])
    twin.nodes[["a", "a"]].data["x"] = np.float32([[5], [7]])

    assert (twin.ndata["x"].numpy().tolist(), twin.num_edges()) == ([[7], [10], [100], [0]], 5)
    assert (g.ndata["x"].numpy().tolist(), g.num_edges(), g.keys) == ([[1], [10], [100]], 4, [*"abc"])
    with pytest.raises(fanin.InvalidArgument, match=r"client.graph\(name\)"):
        pickle.dumps(g)


def test_other_handles_change_only_how_it_answers(g):
    private, narrow = g.local_var(), g.to("cpu").int()
    private.ndata["x"] = torch.ones(3, requires_grad=True)
    narrow.ndata["y"] = np.ones(3)

    assert (narrow.in_degrees().dtype, narrow.idtype, narrow.device) == (torch.int32, torch.int32, torch.device("cpu"))
    assert (type(g.in_degrees()), g.ndata["x"].shape, list(g.ndata)) == (np.ndarray, (3, 1), ["x", "y"])


def test_a_graph_derived_in_a_scope_takes_its_private_fields_and_their_gradients(g):
    w = torch.tensor([1.0, 2, 3, 4], requires_grad=True)
    with g.local_scope():
        g.edata["p"], g.edata["n"] = w, np.int8([1, 2, 3, 4])
        looped = g.add_self_loop(["p"]).reverse(copy_edata=True).remove_self_loop()

    (looped.edata["p"] * looped.edata["n"]).sum().backward()

    assert (w.grad.tolist(), list(g.edata)) == ([1, 0, 3, 4], ["w"])


def test_private_fields_grow_with_an_append_and_are_never_stored(g):
    private = g.local_var()
    private.edata["p"], private.ndata["q"] = np.ones(4), torch.ones(3)

    private.add_edges(["c"], ["d"], {"p": [5.0]})
    private.add_nodes(["e"], {"q": [7.0]})

    assert (private.edata["p"].tolist(), private.ndata["q"].tolist()) == ([1, 1, 1, 1, 5], [1, 1, 1, 0, 7])
    assert (list(g.edata), list(g.ndata)) == (["w"], ["x"])


def test_a_field_deleted_in_a_scope_stays_out_of_a_derived_graph(g):
    with g.local_scope():
        del g.edata["w"]

        assert [list(each.edata) for each in (g.clone(), g.add_self_loop(), fanin.batch([g, g]))] == [[], [], []]


def test_a_stored_batch_stays_one_when_edges_are_removed(tmp_path):
    with fanin.connect(data_dir=tmp_path) as client:
        pair = fanin.batch([fanin.graph(([0, 1], [1, 0]))] * 2)
        host_graph.stored(host_graph.read(pair), fanin.Graph, client, "pair").remove_edges([1])

    with fanin.connect(data_dir=tmp_path) as client:
        assert client.graph("pair").batch_num_edges().tolist() == [1, 2]


def test_the_top_rows_of_each_graph_take_its_gradient():
    g = fanin.batch([fanin.graph(([0], [2])), fanin.graph(([0], [0]))])
    g.ndata["x"] = x = torch.tensor([[1.0], [3], [2], [-5]], requires_grad=True)

    best, positions = fanin.topk_nodes(g, "x", 2, sortby=0)
    best.sum().backward()

    assert (best.tolist(), positions.tolist()) == ([[[3], [2]], [[-5], [0]]], [[1, 2], [0, 1]])
    assert x.grad.tolist() == [[0], [1], [1], [1]]


def test_a_softmax_over_some_edges_spans_relations(engine):
    h = engine.create_graph({("a", "r", "c"): ([0, 1, 1], [0, 0, 1]), ("b", "s", "c"): ([0, 0], [1, 0])})
    r, s = torch.tensor([3.0, 1]).log().requires_grad_(), torch.zeros(1)

    out = ops.edge_softmax(h, {"r": r, "s": s}, {"r": [1, 2], ("b", "s", "c"): [1]})
    out["s"].sum().backward()

    torch.testing.assert_close(out, {"r": torch.tensor([0.75, 1]), "s": torch.tensor([0.25])})
    torch.testing.assert_close(r.grad, torch.tensor([-0.1875, 0]))
    with pytest.raises(fanin.InvalidArgument, match=r"'eids'\[0\] is 3"):
        ops.edge_softmax(h, {"r": s, "s": s}, {"r": [3], "s": [1]})
    with pytest.raises(fanin.InvalidArgument, match="the same relations"):
        ops.edge_softmax(h, {"r": r, "s": s}, {"r": [1, 2]})


def test_graphs_fields_and_values_show_what_they_are(g):
    where = f"on {g.info()['device']}" + (" at a service" if g.client.url else "")
    typed = g.client.create_graph({("user", "buys", "item"): ([0], [1])})
    typed.nodes["item"].data["<b>"], h = np.ones(2), ops.copy_u_sum(g, g.ndata["x"])

    assert repr(g).splitlines() == [
        f"<fanin.Graph 'letters' {where}: 3 keyed nodes, 4 edges",
        "  ndata: 'x' float32[1]",
        "  edata: 'w' bfloat16>",
    ]
    assert repr(fanin.batch([typed, typed])).splitlines() == [
        f"<fanin.Graph {where}: 6 nodes, 2 edges, in a batch of 2",
        "  'item': 4 nodes; '<b>' float64",
        "  'user': 2 nodes",
        "  ('user', 'buys', 'item'): 2 edges>",
    ]
    assert (repr(g.ndata), repr(typed.edata)) == ("<fields 'x' float32[1]>", "<no fields>")
    assert repr(g.edata["w"]) == "<fanin.Value bfloat16[4 edges], the field 'w'>"
    assert repr(h) == "<fanin.Value float32[3 nodes, 1], lazy, from 'x'>"
    g.delete()
    assert "no graph" in repr(g) and repr(h) == "<fanin.Value float32[nodes, 1], lazy, from 'x'>"


def test_what_cannot_be_traced_runs_once_it_is_marked_eager():
    def median(nodes):
        return {"h": nodes.mailbox["m"].median(1).values}

    local, x = fanin.graph(([0, 1, 2], [2, 2, 2])), torch.tensor([5.0, 1, 3], requires_grad=True)
    local.ndata["x"] = x

    with pytest.raises(fanin.InvalidArgument, match="cannot trace median.*fanin.eager"):
        local.update_all(fn.copy_u("x", "m"), median)
    local.update_all(fn.copy_u("x", "m"), fanin.eager(median))
    local.ndata["h"].sum().backward()

    assert (local.ndata["h"].tolist(), x.grad.tolist()) == ([0, 0, 3], [0, 0, 1])


@pytest.mark.parametrize("rows", [1, 2, 4])
@pytest.mark.parametrize(
    "layer",
    [nn.GraphConv(2, 1), nn.SAGEConv(2, 2, "gcn"), nn.GATConv(2, 2, 1), nn.GATv2Conv(2, 2, 1), nn.GINConv()],
    ids=lambda layer: type(layer).__name__,
)
def test_a_layer_names_a_wrong_number_of_rows(layer, rows):
    g, x = fanin.graph(([0, 1, 2], [1, 2, 0])), torch.ones(3, 2)

    with pytest.raises(fanin.InvalidArgument, match=f"{rows} rows, but there are 3 "):
        layer(g, torch.ones(rows, 2))
    if not isinstance(layer, nn.GraphConv):  # it does not read the destinations
        with pytest.raises(fanin.InvalidArgument, match=f"{rows} rows, but there are 3 "):
            layer(g, (x, torch.ones(rows, 2)))


WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "dgl", "networkx", "torch_geometric"]))
import fanin, fanin.function, fanin.utils, pyarrow, scipy.sparse
from fanin import *

client = connect(sys.argv[1])
g = client.create_graph(pyarrow.table({"src": ["a", "b"], "dst": ["b", "b"], "w": [2.0, 3.0]}))
print(g.device, remove_self_loop(g).edata["w"].numpy(), to_bidirected(g).in_edges("a", "eid"))
print(from_scipy(scipy.sparse.eye(2), client=client).edata["weight"].numpy())
seed(1)
print(g.line_graph().num_edges(), sampling.random_walk(g, "a", length=2)[0], DropEdge(1)(g).num_edges())
print(adj_product_graph(g, g, "w").edata["w"].numpy(), ToSimple(aggregator="sum")(AddReverse()(g)).edata["w"].numpy())
try:
    graph(([0], [1]))
except Unavailable as error:
    print("needs torch, which is not installed" in str(error))
"""


def test_the_sdk_does_these_without_torch(http, url):
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, url], text=True)

    assert printed.splitlines() == ["cpu [2.] [1]", "[1. 1.]", "1 [[0 1 1]] 0", "[6. 9.] [2. 0. 3.]", "True"]
