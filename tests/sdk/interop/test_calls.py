"""Each expression is evaluated with `lib` as DGL and as Fanin, and must give the same."""

import pytest
import torch

import fanin
from tests.support.dgl_graphs import names_for, plain

CALLS = """
g; h; block; blocks; both
[(x.is_homogeneous, x.is_unibipartite, x.is_multigraph, x.device, x.etypes) for x in (g, h, h["buys"], block, blocks)]
[(x.srctypes, x.dsttypes, x.number_of_src_nodes(), x.num_dst_nodes(), x.number_of_nodes()) for x in (g, h, blocks)]
h["user", :, "item"]; h.edge_type_subgraph(["has", "buys"]); blocks["follows"]
h.ndata["x"]; h.edata["w"]; h.srcdata["x"]; block.ndata["x"]; block.dstdata; blocks.dstdata["x"]; blocks.ndata["x"]
blocks.num_dst_nodes("user"); blocks.to_canonical_etype("follows"); h.get_ntype_id("shop"); h.get_etype_id("buys")
g.edges("all", "eid"); g.all_edges("eid"); g.edges(order="srcdst"); h.nodes("item"); block.dstnodes()
g.in_edges([2, 1], "all"); g.out_edges(t([1, 0]), form="all"); h.in_edges(1, etype="buys"); g.out_edges(4, "eid")
g.find_edges([6, 0]); g.find_edges(3); g.find_edges([]); g.predecessors(2); g.successors(1)
g.edge_ids(0, 1); g.edge_ids([1, 3], [3, 1]); g.edge_ids([0, 4, 1], [2, 4, 0], return_uv=True)
g.has_edges_between(0, 2); g.has_edges_between([0, 2, 4], [1, 0, 4]); g.has_nodes(5); g.has_nodes([4, 5])
g.in_degrees(lib.ALL); g.in_degrees(2); g.out_degrees([0, 4]); block.in_degrees(); blocks.out_degrees(etype="follows")
g.nodes[[3, 0]].data["x"]; g.nodes[:].data; g.edges[t([1, 4])].data["w"]; g.edges[[3], [1]].data["w"]
g.filter_nodes(lambda nodes: nodes.data["x"][:, 0] > 11); g.filter_edges(lambda edges: edges.data["w"] < 3, [4, 1])
g.int(); g.int().long(); g.int().in_degrees(); g.int().reverse(); g.cpu(); g.to(torch.device("cpu")); g.local_var()
h.clone(); both.clone(); copy.deepcopy(blocks); pickle.loads(pickle.dumps(both)); pickle.loads(pickle.dumps(blocks))
lib.graph([(0, 1), (3, 1)]); lib.graph(([], [])); lib.graph((np.int32([0]), np.int32([1])))
lib.graph((t([0]).int(), t([1]).int())); lib.graph(("csr", ([0, 2, 2, 2], [1, 0], [1, 0])))
lib.create_block(([2], [0])); lib.reverse(h.edge_type_subgraph(["buys", "follows"]), copy_edata=True)
lib.add_self_loop(g); lib.remove_self_loop(g); both.remove_self_loop(); lib.remove_self_loop(h, etype="follows")
lib.add_reverse_edges(g); lib.add_reverse_edges(g, copy_edata=True, exclude_self=False)
lib.add_reverse_edges(h, ignore_bipartite=True); lib.to_bidirected(g); lib.to_bidirected(g, copy_ndata=True)
lib.to_simple(g); g.to_simple(return_counts=None, writeback_mapping=True, copy_ndata=False)
lib.add_edges(g, [4], [6]); lib.add_nodes(g, 2); lib.remove_edges(g, [0, 5]); g
lib.to_homogeneous(h, ["x"], ["w"]); lib.to_homogeneous(h, store_type=False, return_count=True)
lib.remove_edges(both, [0, 8]); lib.remove_edges(g, [1], store_ids=True); lib.remove_edges(h, [0], "buys", True)
lib.remove_nodes(both, [3, 5]).batch_num_edges(); lib.remove_nodes(g, [0, 3], store_ids=True).ndata
[lib.block_to_graph(x)[x.etypes[-1]] for x in (block, blocks)]; h.node_type_subgraph(["user", "item"])
lib.topk_nodes(both, "x", 2); lib.topk_nodes(both, "x", 2, descending=False, sortby=-1); lib.topk_nodes(both, "x", 3)[0]
lib.nn.edge_softmax(g, g.edata["w"]); lib.nn.conv.GraphConv is lib.nn.GraphConv; lib.DGLHeteroGraph is lib.DGLGraph
lib.unbatch(both); lib.unbatch(lib.batch([h, h])); lib.unbatch(both, t([5, 0, 2]), t([7, 0, 2]))
lib.batch([g, lib.add_nodes(lib.graph(([], [])), 1, {"x": torch.ones(1, 2).double()})])
lib.edge_subgraph(g, [5, 1]); g.edge_subgraph(g.edata["w"] > 4, relabel_nodes=False)
g.subgraph([3, 1]); lib.node_subgraph(h, {"user": t([True, False, False]), "item": [1]}, store_ids=False)
lib.reorder_graph(g).edges()[0]; g.reorder_graph("rcmk", "dst").edges()[1]; g.reorder_graph("rcmk").ndata
lib.reorder_graph(g, "custom", "custom", True, {"nodes_perm": [3, 0, 4, 1, 2], "edges_perm": t([6, 0, 5, 1, 4, 2, 3])})
lib.to_block(g); lib.to_block(g, [3, 4, 2, 1, 0]); lib.to_block(h, include_dst_in_src=False)
lib.sum_nodes(both, "x"); lib.mean_nodes(both, "x"); lib.max_nodes(both, "x"); lib.sum_nodes(h, "x", ntype="user")
lib.sum_edges(both, "w"); lib.mean_edges(both, "w"); lib.max_edges(both, "w"); lib.softmax_edges(both, "w")
lib.broadcast_nodes(both, t([[1.0], [2]])); lib.broadcast_edges(both, t([1, 2])); both.batch_num_nodes()
lib.utils.expand_as_pair(torch.arange(5), block); lib.utils.expand_as_pair(torch.arange(5), g)
[lib.nn.EdgeWeightNorm(norm, 0.5)(x, x.edata["w"]) for norm in ("both", "right", "none") for x in (g, block)]
lib.nn.functional.edge_softmax(g, g.edata["w"][:3], t([1, 2, 4])); lib.nn.MaxPooling()(both, both.ndata["x"])
"""


@pytest.mark.parametrize("line", CALLS.strip().splitlines())
def test_a_call_answers_as_dgls_does(dgl, line):
    import dgl.nn

    theirs, ours = names_for(dgl), names_for(fanin)

    for expression in line.split("; "):
        assert plain(eval(expression, ours)) == plain(eval(expression, theirs)), expression


def test_types_stay_sorted_where_dgl_keeps_an_older_order():
    h = names_for(fanin)["h"]

    assert h.edge_type_subgraph(["buys", "has"]).etypes == ["has", "buys"]
    assert h.reverse().etypes == ["buys", "has", "follows"]


def test_removing_nodes_leaves_the_other_edges_in_their_order():
    left = fanin.remove_nodes(names_for(fanin)["both"], [2, 5])

    assert plain([left.edges(), left.edata["w"], left.batch_num_nodes()]) == plain(
        [torch.tensor([[2, 0, 1, 1], [1, 1, 0, 2]]).unbind(), torch.tensor([1, 4, 5, 6]).double(), torch.tensor([4, 1])]
    )


def test_a_subgraph_of_one_relations_edges_empties_the_others():
    """DGL 2.1 crashes on this."""
    part = names_for(fanin)["h"].edge_subgraph({"buys": [2]})

    assert [part.num_edges(etype) for etype in ("buys", "follows", "has")] == [1, 0, 0]
    assert {ntype: ids.tolist() for ntype, ids in part.ndata[fanin.NID].items() if len(ids)} == {
        "user": [2],
        "item": [1],
    }


EDITS = """
g.nodes[[3, 0]].data["x"] = t([[1.0, 2], [3, 4]]).double(); g.edges[t([2])].data["new"] = t([7])
twin = g.local_var(); twin.ndata["y"] = g.ndata.pop("x"); twin.add_edges([4], [5]); g.remove_edges([0])
twin = copy.deepcopy(g); twin.ndata["x"][0] = 0; twin.remove_edges([1])
twin = g.clone(); g.prop_nodes([[1], [0, 3]], lib.function.copy_u("x", "m"), lib.function.sum("m", "x"))
blocks.update_all(lib.function.copy_u("x", "m"), lib.function.sum("m", "y"), etype="follows"); twin = blocks
"""


@pytest.mark.parametrize("line", EDITS.strip().splitlines())
def test_a_change_reaches_the_graphs_that_it_reaches_in_dgl(dgl, line):
    theirs, ours = names_for(dgl), names_for(fanin)

    exec(line, theirs), exec(line, ours)

    assert plain([ours["g"], ours.get("twin")]) == plain([theirs["g"], theirs.get("twin")])


def test_an_edit_leaves_a_copy_with_another_id_type_whole():
    """DGL 2.1 grows the copy's fields but not its nodes, so there is nothing sound to compare with."""
    g = names_for(fanin)["g"]
    twin = g.int()

    g.add_nodes(1)

    assert plain([g, twin]) == plain([fanin.add_nodes(names_for(fanin)["g"], 1), names_for(fanin)["g"].int()])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("g.in_edges([1, 5])", r"'v'\[1\] is 5, but there are 5 nodes"),
        ("g.out_edges(0, 'ends')", "'form' is 'ends'"),
        ("g.edge_ids([0, 2], [1, 0])", r"\[1\] is 2 -> 0, which is no edge"),
        ("g.astype(torch.float32)", "'idtype' is torch.float32"),
        ("g.to('nowhere')", "'device' is 'nowhere'"),
        ("g.subgraph([1, 1])", "names a node twice"),
        ("g.subgraph(t([True]))", "a mask of shape"),
        ("g.nodes[[0, 1]].data.update(x=torch.ones(1, 2))", "1 rows were assigned to 2 ids"),
        ("blocks.num_dst_nodes('shop')", "no node type 'shop'"),
        ("block.partition(2)", "this is a block"),
        ("lib.graph([(0, 1, 2)])", r"a list holds \(u, v\) pairs"),
        ("lib.graph(('csr', ([0, 2], [0, 0], [1, 1])))", "each of 0 to 1 once"),
        ("lib.heterograph({'r': ([0], [0])})", "pass edges by"),
        ("lib.rand_graph(2, 5)", "5 distinct edges among 2 nodes"),
        ("lib.to_bidirected(h)", "joins two node types"),
        ("lib.to_homogeneous(h, ['y'])", "has no field 'y'"),
        ("lib.to_block(g, [0])", "node 1 has an in-edge"),
        ("lib.batch([blocks, blocks])", "fanin.block_to_graph"),
        ("blocks.reverse()", "fanin.block_to_graph"),
        ("lib.topk_edges(g, 'w', 1)", r"pass \(7, width\)"),
        ("lib.topk_nodes(g, 'x', 1, sortby=2)", "there are 2 columns"),
        ("lib.unbatch(both, [5, 1])", "does not share the 7 rows"),
        ("lib.batch([g, g.reverse()])", "'w': float64 in graph 0 and no such field in graph 1"),
        ("lib.broadcast_nodes(both, torch.ones(3))", "there are 2 graphs"),
        ("lib.nn.HeteroGraphConv({})(h, h.ndata['x'])", "no layer for"),
        ("lib.nn.EdgeWeightNorm()(g, -g.edata['w'])", "above 0"),
    ],
)
def test_a_bad_call_is_a_dgl_error_that_names_its_cause(expression, message):
    with pytest.raises(fanin.DGLError, match=message):
        eval(expression, names_for(fanin))


def test_a_random_graph_has_distinct_edges_and_follows_torchs_seed():
    def drawn(seed):
        torch.manual_seed(seed)
        return torch.stack(fanin.rand_graph(4, 15).edges()).T.tolist()

    assert drawn(0) == drawn(0) != drawn(1)
    assert len(set(map(tuple, drawn(0)))) == 15
