import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import fanin
from fanin import ops


@pytest.fixture
def g(client):
    graph = client.create_graph(([2, 0, 2], [1, 1, 0]))
    graph.ndata["x"], graph.edata["w"] = np.float32([1, 10, 100]), np.int64([2, 3, 4])
    return graph


def test_compressed_forms_come_with_their_edge_ids(g):
    assert [part.tolist() for part in g.adj_tensors("csr")] == [[0, 1, 1, 3], [1, 1, 0], [1, 0, 2]]
    assert [part.tolist() for part in g.adj_tensors("csc")] == [[0, 1, 3, 3], [2, 2, 0], [2, 0, 1]]
    assert [part.tolist() for part in g.client.create_graph(([0, 1], [1, 0])).adj_tensors("csr")][2] == [0, 1]
    assert_array_equal(g.adj_tensors("coo"), g.edges())


def test_a_reversed_graph_keeps_edge_ids_and_is_its_own(g):
    turned = g.reverse(copy_edata=True)
    g.ndata["x"] = np.zeros(3)

    assert_array_equal(turned.edges(), g.edges()[::-1])
    assert_array_equal(ops.u_mul_e_sum(turned, turned.ndata["x"], turned.edata["w"]).numpy(), [30, 0, 24])
    assert list(g.reverse().edata) == []


def test_reversing_a_view_takes_only_its_relation(client):
    g = client.create_graph({("user", "buys", "item"): ([1], [0]), ("shop", "has", "item"): ([0], [2])})

    turned = g["buys"].reverse()

    assert (turned.canonical_etypes, turned.num_nodes("item")) == ([("item", "buys", "user")], 3)
    with pytest.raises(fanin.InvalidArgument, match="joins two node types"):
        g.add_self_loop(etype="buys")


@pytest.mark.parametrize(("fill", "loops"), [(1.0, [1, 1, 1]), (2**60 + 1, [2**60 + 1] * 3)])
def test_self_loops_come_after_the_edges_with_their_fields_filled(g, fill, loops):
    looped = g.add_self_loop(fill_data=fill)

    assert_array_equal(looped.edges(), [[2, 0, 2, 0, 1, 2], [1, 1, 0, 0, 1, 2]])
    assert_array_equal(looped.edata["w"].numpy(), np.int64([2, 3, 4, *loops]), strict=True)
    assert_array_equal(ops.copy_u_sum(looped, looped.ndata["x"]).numpy(), [101, 111, 100])
    assert g.num_edges() == 3


def test_a_batch_is_read_out_graph_by_graph(g):
    empty = g.client.create_graph(([], []))
    empty.ndata["x"], empty.edata["w"] = np.float32([]), np.int64([])

    both = fanin.batch([g, fanin.batch([empty, g.reverse(copy_edata=True)])])

    assert_array_equal(both.edges(), [[2, 0, 2, 4, 4, 3], [1, 1, 0, 5, 3, 5]])
    assert (both.batch_size, both.batch_num_nodes().tolist()) == (3, [3, 0, 3])
    assert_array_equal(fanin.readout_nodes(both, "x", op="mean").numpy(), [37, 0, 37])
    assert_array_equal(fanin.readout_edges(both, "w", "w", op="max").numpy(), [16, 0, 16])
    assert_array_equal(fanin.readout_nodes(g, "x").numpy(), [111])
    x = torch.ones(6, 2, requires_grad=True)
    fanin.readout_nodes(both, x, torch.arange(6.0)).sum().backward()
    assert x.grad[:, 0].tolist() == [0, 1, 2, 3, 4, 5]


def test_a_batch_of_heterographs_shifts_each_type_by_itself(client):
    g = client.create_graph({("user", "buys", "item"): ([1], [4])})

    assert_array_equal(fanin.batch([g, g]).edges(), [[1, 3], [4, 9]])


def test_graphs_with_different_fields_are_not_batched(g):
    with pytest.raises(fanin.InvalidArgument, match="graphs 0 and 1 differ in .*w: "):
        fanin.batch([g, g.reverse()])


def test_loops_can_hold_an_aggregate_but_never_a_changed_integer(g):
    g.edata["f"] = np.float32([2, 3, 4])

    looped = g.add_self_loop(["f"], "sum")

    assert (looped.edata["f"].numpy().tolist()[3:], looped.edata["w"].numpy().tolist()[3:]) == ([4, 5, 0], [0, 0, 0])
    for fill in (0.5, np.nan, "max"):
        with pytest.raises(fanin.InvalidArgument, match="'fill_data' is"):
            g.add_self_loop(fill_data=fill)


def test_rest_extends_edge_fields_with_the_loops(http):
    http.put("/v1/graphs/g", json={"src": [0], "dst": [1], "edata": {"w": [5]}})

    http.post("/v1/derive", json={"operation": "add_self_loop", "graphs": [{"graph": "g"}], "name": "looped"})

    assert http.get("/v1/graphs/looped/edata/w").json()["out"]["data"] == [5, 1, 1]


def test_dgls_other_arguments(g):
    assert [part.tolist() for part in g.edges("all", "srcdst")] == [[0, 2, 2], [1, 0, 1], [1, 2, 0]]
    assert list(fanin.batch([g, g.reverse()], edata=None).edata) == []
    assert g["_N", :, "_N"].num_edges() == 3
    with pytest.raises(fanin.InvalidArgument, match="a view"):
        g["_E"].delete()


def test_a_dgl_style_graph_takes_its_fields_and_their_gradients_along():
    g, x = fanin.graph(([0], [1])), torch.tensor([1.0, 2], requires_grad=True)
    g.ndata["x"], g.edata["w"] = x, torch.tensor([3.0])

    both = fanin.batch([g.add_self_loop(), g.reverse(copy_edata=True)])
    both.update_all(fanin.fn.u_mul_e("x", "w", "m"), fanin.fn.sum("m", "h"))
    total = fanin.readout_nodes(both, "h")
    total.sum().backward()

    assert (total.tolist(), x.grad.tolist()) == ([6, 6], [4, 4])


@pytest.mark.parametrize(
    ("nodes", "config"), [(None, None), ("metis", {"k": 2}), ("custom", {"nodes_perm": [2, 0, 1]})]
)
def test_a_reordered_graph_gives_the_same_rows_in_its_own_order(g, nodes, config):
    new = fanin.reorder_graph(g, nodes, "dst", permute_config=config)

    old, ours = (ops.u_mul_e_sum(each, each.ndata["x"], each.edata["w"]).numpy() for each in (g, new))
    assert_array_equal(ours, old[new.ndata[fanin.NID].numpy()])
    assert_array_equal(new.edata["w"].numpy(), g.edata["w"].numpy()[new.edata[fanin.EID].numpy()])
    assert new.edges()[1].tolist() == sorted(new.edges()[1].tolist())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("random",), "node_permute_algo"),
        (("metis",), "'k'"),
        (("custom", "src", True, {"nodes_perm": [0, 0, 1]}), "each id below 3 once"),
        ((None, "custom", True, {"edges_perm": [0, 1]}), "edges_perm"),
    ],
)
def test_a_bad_order_is_refused(arguments, cause):
    with pytest.raises(fanin.InvalidArgument, match=cause):
        fanin.reorder_graph(fanin.graph(([2, 0, 2], [1, 1, 0])), *arguments)
