"""A transform gives the same of a stored graph as of one in DGL's style, and stores its result."""

import tracemalloc

import numpy as np
import pytest
import torch

import fanin
from fanin import arrays
from fanin.graphs import host_graph
from tests.support.dgl_graphs import random_names_for

CALLS = """
g.line_graph(False, shared=True); lib.khop_graph(g, 2); g.in_subgraph([3, 1]); g.out_subgraph([], relabel_nodes=True)
h.khop_in_subgraph({"item": [1]}, 2)[0]; lib.compact_graphs([sparse, sparse], [9])[1]; h["buys"].edge_subgraph([2])
lib.to_heterogeneous(lib.to_homogeneous(h, ["x"], ["w"]), h.ntypes, h.etypes)
lib.metapath_reachable_graph(h, ["buys", "sold"]); lib.adj_product_graph(h["has"], h["sold"], "w")
lib.adj_sum_graph([g, bare], "w"); lib.ToSimple(aggregator="mean")(h); lib.AddReverse()(h)
lib.AddSelfLoop(new_etypes=True)(h); lib.DropEdge()(both); lib.DropNode()(both)
"""


def contents(g):
    found = host_graph.read(g)
    edges = {etype: np.stack(ends).tolist() for etype, ends in found.edges.items()}
    fields = {key: (arrays.row_type(x), x.tolist()) for key, x in found.fields.items()}
    return g.ntypes, found.num_nodes, edges, fields, found.batch_sizes


@pytest.mark.parametrize("line", CALLS.strip().splitlines())
def test_a_transform_of_a_stored_graph_is_stored(engine, line):
    local = random_names_for(fanin, 0)
    stored = local | {
        name: host_graph.stored(host_graph.read(local[name]), fanin.Graph, engine)
        for name in ("g", "h", "sparse", "bare", "both")
    }

    for expression in line.split("; "):
        expected, found = ((torch.manual_seed(0), eval(expression, names))[1] for names in (local, stored))

        assert contents(found) == contents(expected), expression
        assert found.client is engine and found.home.private is None


@pytest.fixture
def g(engine):
    graph = engine.create_graph((["a", "b", "b", "d"], ["b", "c", "c", "a"]))
    graph.ndata["x"], graph.edata["w"] = np.float32([1, 2, 3, 4]), torch.tensor([1, 2, 3, 4]).bfloat16()
    return graph


def test_keys_and_dtypes_go_along(g):
    (part, new_ids), simple = g.khop_in_subgraph(["c"], 1), g.to_simple(copy_edata=True, aggregator="sum")

    assert (part.keys, new_ids.tolist(), part.edata["w"].dtype) == (["b", "c"], [1], "bfloat16")
    assert (simple.edata["w"].dtype, simple.edata["w"].numpy().tolist()) == ("bfloat16", [1, 5, 4])
    assert fanin.compact_graphs(g.out_subgraph("d")).keys == ["d", "a"]
    assert fanin.khop_graph(g, 2).successors("d").tolist() == [1]
    assert fanin.adj_product_graph(g, g, "w").keys == fanin.metapath_reachable_graph(g, ["_E"]).keys == g.keys


def test_a_stored_graph_is_exported(g):
    assert g.to_networkx(["x"], ["w"]).edges[1, 2, 1] == {"id": 2, "w": 3}
    assert g.adj_external(scipy_fmt="csr")[1, 2] == g.adj_external().to_dense()[1, 2] == 2
    assert (g.node_attr_schemes(), g.edge_attr_schemes()) == ({"x": ((), np.float32)}, {"w": ((), torch.bfloat16)})


def test_initialisers_and_old_ids_are_stored(g):
    g.set_n_initializer(lambda shape, dtype, ctx, rows: np.full(shape, 9, dtype))
    g.set_e_initializer(lambda shape, dtype, ctx, rows: np.full(shape, 7, dtype))

    g.add_nodes(["e"], {"y": np.int8([5])})
    g.add_edges(["e"], ["c"])
    g.remove_nodes(["a"], store_ids=True)

    found = {name: x.numpy().tolist() for name, x in g.ndata.items()}
    assert found == {"x": [2, 3, 4, 9], "y": [9, 9, 9, 5], fanin.NID: [1, 2, 3, 4]}
    assert {name: x.numpy().tolist() for name, x in g.edata.items()} == {"w": [2, 3, 7], fanin.EID: [1, 2, 4]}


def test_batch_sizes_belong_to_the_handle_until_another_changes_the_graph(g):
    other = g.to("cpu")

    g.set_batch_num_nodes([1, 3])

    assert (fanin.sum_nodes(g, "x").numpy().tolist(), other.batch_size) == ([1, 9], 1)
    other.add_nodes(["e"])
    assert g.batch_num_nodes().tolist() == [5]


def test_a_small_part_of_a_large_graph_takes_little_memory():
    count = 10**6
    g = fanin.connect(device="cpu").create_graph((np.arange(count), (np.arange(count) + 1) % count))
    g.ndata["x"], g.edata["w"] = np.ones(count), np.ones(count)

    def cut():
        parts = [g.khop_in_subgraph([5], 3)[0], g.out_subgraph([5], relabel_nodes=True), g.edge_subgraph([1, 7])]
        return [part.num_nodes() for part in parts], fanin.sampling.random_walk(g, [5], length=2)[0].tolist()

    cut()
    tracemalloc.start()
    try:
        assert cut() == ([4, 2, 4], [[5, 6, 7]])
        assert tracemalloc.get_traced_memory()[1] < count / 2
    finally:
        tracemalloc.stop()
