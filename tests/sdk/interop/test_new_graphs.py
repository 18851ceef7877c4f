"""Graphs made from other graphs and from points, beside DGL's, on seeded random ones."""

import copy
import pickle

import pytest
import torch

import fanin
from fanin import fn
from tests.support.dgl_graphs import names_for, plain, random_names_for

nx = pytest.importorskip("networkx")
sparse = pytest.importorskip("scipy.sparse")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # DGL's, of older names and of sparse tensors


def unordered(g):
    """Where DGL's order of edges is an accident of its method."""
    found = plain(g)
    for etype, ((src, dst), fields) in found["edges"].items():
        found["edges"][etype] = sorted(zip(src[1], dst[1], *(rows for _, rows in fields.values()), strict=True))
        found["edges"][etype].append({name: dtype for name, (dtype, _) in fields.items()})
    return found


def uncounted(block):
    """DGL 2.1 says that a block has no sources if it was given them."""
    return block.edges(), block.srcdata, block.dstdata, block.edata


def listed(g):
    return type(g), list(g.nodes(data=True)), list(g.edges(keys=True, data=True))


def entries(m):
    if torch.is_tensor(m):
        return m.layout, m.shape, m._indices(), m._values()
    return type(m), m.shape, m.dtype, m.nnz, m.toarray().tolist()


def seeded(transform, g):
    torch.manual_seed(0)
    return transform(g)


def sized(g, nodes=None, edges=None):
    g = g.clone()
    for sizes, method in ((nodes, g.set_batch_num_nodes), (edges, g.set_batch_num_edges)):
        if sizes is not None:
            method(sizes)
    return g


def edited(g, method, *arguments, **keywords):
    getattr(g := g.clone(), method)(*arguments, **keywords)
    return g


HELPERS = {each.__name__: each for each in (unordered, uncounted, listed, entries, seeded, sized, edited)} | {
    "nx": nx,
    "sp": sparse,
}
CALLS = """
lib.DGLGraph(); lib.DGLGraph(g.edges()); lib.DGLGraph([(0, 1), (3, 1)], multigraph=True); lib.DGLGraph(nx.path_graph(4))
lib.DGLGraph(g.adj_external(scipy_fmt="coo").astype(float)).long(); lib.DGLGraph(g.edges(), ["a"], ["r"])
lib.bipartite_from_scipy(sp.random(4, 6, 0.4, random_state=1), "a", "r", "b", "w", g.idtype)
[lib.line_graph(x, back, True) for x in (g, sparse, both, h["follows"]) for back in (True, False)]; g.line_graph()
[unordered(lib.khop_graph(x, k)) for x in (g, sparse, bare) for k in range(4)]; lib.khop_graph(g, 0, False)
lib.to_heterogeneous(lib.to_homogeneous(h, ["x"], ["w"]), h.ntypes, h.etypes)
lib.to_heterogeneous(lib.to_homogeneous(h), h.ntypes, ["a", "b", "c", "a"], metagraph=None)
lib.to_heterogeneous(lib.to_homogeneous(h), h.ntypes, h.etypes, metagraph=h["buys"].metagraph())
[x.in_subgraph(t([7, 2, 11, 2]), store_ids=ids) for x in (g, sparse, bare) for ids in (True, False)]
lib.out_subgraph(g, t([7, 2, 11]), relabel_nodes=True); g.in_subgraph(t([3, 0, 5]), relabel_nodes=True)
sparse.out_subgraph(sparse.edges()[0][:3], relabel_nodes=True); g.out_subgraph(t([]), output_device="cpu")
h.in_subgraph({"item": t([3, 1])}); h.out_subgraph({"user": t([5, 0]), "shop": t([1])})
h.in_subgraph({"item": t([0, 1, 2, 3]), "user": t([0, 1, 2, 3])}, relabel_nodes=True)
[unordered(x.khop_in_subgraph(t([7, 2, 7]), k)[0]) for x in (g, sparse, bare) for k in (0, 1, 2, 9)]
g.khop_in_subgraph(t([7, 2, 7]), 1)[1]; g.khop_out_subgraph(3, 2)[1]; unordered(g.khop_out_subgraph(3, 2)[0])
unordered(lib.khop_out_subgraph(g, t([1, 4]), 1, relabel_nodes=False, store_ids=False))
unordered(h.khop_in_subgraph({"item": t([4, 1])}, 2)[0]); h.khop_in_subgraph({"item": t([4, 1])}, 2)[1]
unordered(h.khop_out_subgraph({"shop": t([0])}, 2)[0]); unordered(sparse.subgraph(sparse.edges()[1].unique()))
lib.compact_graphs(sparse); lib.compact_graphs([g, g.reverse(), bare], t([11, 3])); lib.compact_graphs([])
lib.compact_graphs([h, h.edge_subgraph({"buys": t([3])}, relabel_nodes=False)], {"shop": t([3])}, False, False)
[unordered(lib.metapath_reachable_graph(h, x)) for x in (["buys"], ["buys", "sold"], ["has", "sold", "follows"])]
unordered(lib.metapath_reachable_graph(bare, ["_E", "_E"])); unordered(lib.adj_product_graph(g, g, "w"))
unordered(lib.adj_product_graph(h["follows"], h["buys"], "w", "r")); unordered(lib.adj_product_graph(g, bare, "w"))
unordered(lib.adj_product_graph(h["buys"], h["sold"], "w")); unordered(lib.adj_sum_graph([h["buys"]] * 2, "w"))
unordered(lib.adj_sum_graph([g, bare, g.reverse(copy_edata=True)], "w"))
[lib.knn_graph(x, k, exclude_self=no) for x in (points, points[0]) for k in (1, 4, 30) for no in (False, True)]
lib.knn_graph(points, 3, dist="cosine"); lib.knn_graph(points[0], 3, "kd-tree"); lib.knn_graph(points[0].float(), 3)
[lib.segmented_knn_graph(points[0], k, [6, 8, 6], exclude_self=no) for k in (3, 7) for no in (False, True)]
[lib.radius_graph(points[0], 1.2, p, loop, get_distances=True) for p in (1, 2, 0.5, np.inf) for loop in (False, True)]
listed(g.to_networkx(["x"], ["w"])); listed(lib.to_networkx(h, ["x"], ["w"], "a", "b", "c")); listed(bare.to_networkx())
listed(h.metagraph()); entries(h.adj_external(etype="buys")); entries(g.adj_external(True))
entries(bare.adj_external())
[entries(h.adj_external(x, scipy_fmt=f, etype="buys")) for x in (True, False) for f in ("coo", "csr")]
g.node_attr_schemes(); h.edge_attr_schemes("buys"); h.node_attr_schemes("shop")["x"].shape
blocks.node_attr_schemes("user")
lib.graph(g.edges()).formats()
[lib.graph(g.edges()).formats(x).formats() for x in ("csc", ["csr", "coo"], ["csc", "csr"])]
edited(lib.graph(g.edges()).formats(["csr", "csc"]), "create_formats_").formats(); g.formats("csc").ndata
lib.unbatch(sized(lib.add_edges(both, t([]), t([])), t([8, 6]), t([9, 11])))
lib.sum_nodes(sized(g, t([5, 0, 7])), "x")
sized(g, t([5, 7]), t([10, 20])); lib.mean_edges(sized(g, None, t([10, 20])), "w"); sized(g, t([5, 7])).int().batch_size
copy.deepcopy(sized(g, t([5, 7]))); pickle.loads(pickle.dumps(sized(g, t([5, 7]))))
lib.batch([sized(g, t([5, 7]), t([10, 20])), both])
edited(sized(g, t([5, 7]), t([10, 20])), "remove_edges", t([0, 29]))
unordered(edited(sized(g, t([5, 7]), t([10, 20])), "remove_nodes", t([6]))); edited(sized(g, t([5, 7])), "add_nodes", 1)
sized(h, {x: t([1, h.num_nodes(x) - 1]) for x in h.ntypes}, {x: t([5, 20]) for x in h.canonical_etypes})
[lib.AddSelfLoop(*x)(y) for x in ((), (True,), (False, True), (True, False, ["w"], "sum")) for y in (g, h)]
lib.AddSelfLoop()(bare); lib.RemoveSelfLoop()(h); lib.RemoveSelfLoop()(both); lib.transforms.LineGraph(False)(g)
[lib.AddReverse(*x)(y) for x in ((), (True,), (False, True), (True, True)) for y in (g, h, both, bare, h["buys"])]
[lib.ToSimple("n", x)(y) for x in ("sum", "mean") for y in (g, h)]; lib.ToSimple()(g).edges(); lib.KHopGraph(0)(g)
[seeded(lib.DropEdge(p), x) for p in (0, 0.3, 1) for x in (g, h, both, bare)]
[unordered(seeded(lib.DropNode(0.3), x)) for x in (g, h, both)]; repr(lib.AddReverse())
lib.Compose([lib.AddReverse(True), lib.ToSimple(aggregator="sum"), lib.AddSelfLoop()])(g); lib.Compose([])(h)
lib.sampling.pack_traces(t([[4, -1, -1], [0, 2, 1], [3, 3, -1]]), t([0, 1, 0]))
lib.edge_type_subgraph(h, ["buys"]); lib.node_type_subgraph(h, ["user", "item"], "cpu")["buys"]
h["buys"].subgraph({"user": t([2]), "item": t([])}); h["buys"].edge_subgraph(t([4, 1]), output_device="cpu")
h["buys"].in_subgraph({"item": t([1])}); h["buys"].reverse(); lib.batch([h["buys"]] * 2); lib.to_simple(h["buys"])
pickle.loads(pickle.dumps(h["buys"])); lib.sampling.sample_neighbors(h["buys"], {"item": t([1])}, 0).ntypes
h["buys"].nodes["SRC/user"].data; h["buys"].num_nodes("DST/item"); block.nodes["DST/_N"].data; blocks.nodes("DST/user")
edited(g, "remove_edges", t([3, 0]), store_ids=True); edited(h, "remove_edges", t([3]), "buys", True)
unordered(edited(g, "remove_nodes", t([3, 0]), store_ids=True))
unordered(edited(h, "remove_nodes", t([3]), "user", True))
g.reverse(share_ndata=False, share_edata=True); lib.to_bidirected(g, readonly=True); g.to("cpu", memory_format=None)
uncounted(lib.to_block(g.in_subgraph(t([11, 10, 9])), t([11, 10, 9]), src_nodes=g.nodes().flip(0)))
uncounted(lib.to_block(g, None, False, g.nodes()))
"""


@pytest.mark.parametrize("line", CALLS.strip().splitlines())
def test_a_call_answers_as_dgls_does(dgl, line):
    for seed in range(4):
        theirs, ours = (random_names_for(lib, seed) | HELPERS for lib in (dgl, fanin))

        for expression in line.split("; "):
            assert plain(eval(expression, ours)) == plain(eval(expression, theirs)), (seed, expression)


@pytest.mark.parametrize(
    "expression",
    [
        "lib.adj_product_graph(g, g.reverse(copy_edata=True), 'w')",
        "lib.adj_sum_graph([g, lib.adj_product_graph(g, g, 'w')], 'w')",
        "lib.to_simple(g, copy_edata=True, aggregator='mean')",
        "lib.AddReverse(True)(lib.compact_graphs(g.in_subgraph([1, 5, 1])))",
    ],
)
def test_weights_get_dgls_gradients(dgl, expression):
    def gradient(lib):
        names = random_names_for(lib, 0)
        w = names["g"].edata["w"].requires_grad_()
        return torch.autograd.grad(eval(expression, names).edata["w"].square().sum(), w)

    torch.testing.assert_close(gradient(fanin), gradient(dgl))


def counting(shape, dtype, ctx, id_range):
    return torch.ones(shape, dtype=dtype) * torch.arange(id_range.start, id_range.stop).view(-1, *[1] * len(shape[1:]))


def total(nodes):
    return {"y": nodes.mailbox["m"].sum(1)}


INITIALISED = """
g.add_nodes(2); g.add_edges(t([0, 15]), t([1, 1]))
g.add_nodes(2, {"new": torch.ones(2, 3)}); g.add_edges(t([0]), t([1]), {"new": torch.ones(1)})
g.set_n_initializer(lib.init.zero_initializer, "x"); g.ndata["y"] = g.ndata["x"]; g = g.clone(); g.add_nodes(1)
g = pickle.loads(pickle.dumps(g.local_var())); g.add_nodes(1); g = g.edge_subgraph(t([1, 2])); g.add_nodes(1)
g.nodes[t([3, 1])].data["y"] = torch.ones(2, 2); g.apply_edges(fn.u_add_v("x", "x", "y"), t([4]))
g.update_all(fn.copy_u("x", "m"), total); g.update_all(fn.copy_u("x", "m"), fn.sum("m", "z"))
g.update_all(fn.copy_u("x", "m"), getattr(lib, "eager", lambda f: f)(total))
g.pull(t([2, 11]), fn.copy_u("x", "m"), total)
"""


@pytest.mark.parametrize("line", INITIALISED.strip().splitlines())
def test_initialisers_fill_the_rows_that_dgls_do(dgl, line):
    def result(lib):
        names = random_names_for(lib, 0) | {"fn": lib.function, "total": total}
        names["g"].set_n_initializer(counting)
        names["g"].set_e_initializer(counting)
        exec(line, names)
        return plain(names["g"])

    assert result(fanin) == result(dgl)


def test_a_graph_is_built_up_from_an_empty_one(dgl):
    def built(lib):
        g = lib.DGLGraph()
        g.add_nodes(3, {"x": torch.ones(3)})
        g.add_edges([0, 1], 4)
        g.update_all(lib.function.copy_u("x", "m"), lib.function.sum("m", "h"))
        return plain(g)

    assert built(fanin) == built(dgl)


class Tree(fanin.DGLGraph):
    def __init__(self, smiles):
        super().__init__(([0], [1]), node_frames=[{"x": torch.ones(2)}])
        self.smiles = smiles


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))])
def test_a_copy_has_its_own_attributes_and_the_same_class(twin_of):
    for g in (Tree("CC"), fanin.graph(([0], [1])), fanin.create_block(([1], [0]))):
        g.labels, g.itself = [torch.ones(1)], g

        twin = twin_of(g)
        twin.labels[0] += 1

        assert (type(twin), twin.itself, twin.labels, g.labels, plain(twin)) == (type(g), twin, [2], [1], plain(g))
    assert twin_of(Tree("CC")).smiles == Tree("CC").clone().smiles == fanin.DropEdge()(Tree("CC")).smiles == "CC"
    assert fanin.batch([Tree("C"), Tree("CC")]).ndata["x"].tolist() == [1] * 4


@pytest.mark.parametrize(
    "edit", ["add_self_loop(g)", "remove_self_loop(g)", "remove_nodes(g, [0])", "AddSelfLoop()(g)", "DropNode()(g)"]
)
def test_an_edited_copy_keeps_the_attributes_as_in_dgl(dgl, edit):
    for lib in (dgl, fanin):
        g = lib.graph(([0, 1], [1, 1]))
        g.label, g.name = 3, "ethane"

        edited = eval(f"lib.{edit}", {"lib": lib, "g": g})

        assert (edited.label, edited.name, pickle.loads(pickle.dumps(edited)).name) == (3, "ethane", "ethane")


def test_a_stored_graph_cannot_be_given_a_name(engine):
    g = engine.create_graph(([0], [1]), name="kept")

    for handle in (g, g.local_var(), engine.create_graph(([0], [1]))):
        with pytest.raises(AttributeError, match="keeps its name"):
            handle.name = "other"


def test_a_merged_edge_says_whose_rows_it_has(dgl):
    ours, theirs = (lib.ToSimple()(lib.graph(([1, 0, 1], [2, 1, 2]))) for lib in (fanin, dgl))

    assert plain(ours) == plain(theirs) and ours.edata[fanin.EID].tolist() == [1, 0]


def test_a_cross_reducer_that_cannot_be_traced_runs_eagerly(dgl):
    def spread(results):
        return torch.stack(results, 0).std(0)

    def run(lib, reducer):
        h = lib.heterograph({("u", "a", "u"): ([0, 1], [1, 0]), ("u", "b", "u"): ([0, 1], [0, 1])})
        h.ndata["x"] = x = torch.tensor([1.0, 3.0], requires_grad=True)
        h.multi_update_all(dict.fromkeys("ab", (lib.function.copy_u("x", "m"), lib.function.sum("m", "h"))), reducer)
        return h.ndata["h"], torch.autograd.grad(h.ndata["h"].sum(), x)

    torch.testing.assert_close(run(fanin, fanin.eager(spread)), run(dgl, spread))
    with pytest.raises(fanin.InvalidArgument, match="Wrap it in fanin.eager"):
        run(fanin, spread)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_a_built_in_or_its_name_is_a_cross_reducer(name):
    h, builtin = random_names_for(fanin, 0)["h"], getattr(fn, name)

    for out, reducer in enumerate([name, builtin.__name__, builtin]):
        h.multi_update_all(dict.fromkeys(["buys", "has"], (fn.copy_u("x", "m"), fn.sum("m", str(out)))), reducer)

    assert h.nodes["item"].data["0"].equal(h.nodes["item"].data["1"])
    assert h.nodes["item"].data["0"].equal(h.nodes["item"].data["2"])


def test_sizes_for_only_the_nodes_go_through_transforms():
    g = sized(random_names_for(fanin, 0)["g"], [5, 7])

    results = [g.remove_self_loop(), g.reverse(), fanin.batch([g, g]), fanin.remove_nodes(g, [0]), g.add_self_loop()]

    assert [each.batch_num_nodes().tolist() for each in results] == [[5, 7], [5, 7], [5, 7, 5, 7], [4, 7], [12]]
    assert results[0].in_degrees().sum() == results[0].num_edges()


def test_sizes_reach_a_function_that_is_compiled_whole():
    g, readout = fanin.graph(([0], [3])), torch.compile(lambda *x: fanin.sum_nodes(*x), fullgraph=True, backend="eager")

    assert [readout(sized(g, sizes), torch.ones(4)).tolist() for sizes in ([1, 3], [2, 2])] == [[1, 3], [2, 2]]


def test_functions_that_were_pickled_under_another_module_load():
    assert pickle.loads(b"cfanin.transforms.subgraphs\nto_block\n.") is fanin.to_block
    assert pickle.loads(b"cfanin.transforms.rewiring\nto_homogeneous\n.") is fanin.to_homogeneous


def test_integers_of_parallel_edges_add_up_exactly():
    g = fanin.graph(([1, 0, 1], [0, 1, 0]))
    g.edata["n"] = torch.tensor([2**60, 5, 1])

    assert fanin.ToSimple(aggregator="sum")(g).edata["n"].tolist() == [5, 2**60 + 1]


def test_a_random_bipartite_graph_has_distinct_edges():
    g = fanin.rand_bipartite("a", "r", "b", 3, 5, 15, torch.int32)

    assert (g.canonical_etypes, g.idtype) == ([("a", "r", "b")], torch.int32)
    assert g.adj_external(scipy_fmt="csc").toarray().tolist() == [[1] * 5] * 3


def test_paths_cost_only_those_that_are_kept():
    """Listing every pair of these edges, or every path into the dead end, would take terabytes."""
    there_and_back = fanin.graph((torch.arange(10**6) % 2, 1 - torch.arange(10**6) % 2))
    dead_end = fanin.graph((torch.arange(3000) % 3, torch.arange(3000) % 3 + 1))

    assert there_and_back.line_graph(backtracking=False).num_edges() == fanin.khop_graph(dead_end, 4).num_edges() == 0
    with pytest.raises(fanin.ResourceExhausted, match="500,000,000,000"):
        there_and_back.line_graph()
    with pytest.raises(fanin.ResourceExhausted, match="khop_graph"):
        fanin.khop_graph(there_and_back, 100)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("lib.DGLGraph(g)", "use it as it is"),
        ("lib.DGLGraph(sp.eye(2, 3))", "bipartite_from_scipy"),
        ("lib.DGLGraph([], ['a', 'b'])", "a list of one name"),
        ("lib.rand_bipartite('a', 'r', 'a', 2, 3, 1)", "both 2 and 3 nodes"),
        ("h.line_graph()", "one node type and one relation"),
        ("lib.khop_graph(g, -1)", "'k' is -1"),
        ("block.in_subgraph([0])", "the graph is a block"),
        ("g.khop_out_subgraph([9], 1)", r"'nodes'\[0\] is 9"),
        ("h.in_subgraph([0])", "name one node type"),
        ("lib.compact_graphs([g, both])", "graph 1 {'_N': 7}"),
        ("lib.to_heterogeneous(g, ['a'], ['r'])", "no node field '_TYPE'"),
        ("lib.to_heterogeneous(lib.to_homogeneous(h), ['a'], h.etypes)", "there are 1 node types"),
        ("lib.to_heterogeneous(lib.to_homogeneous(lib.DGLGraph()), ['a'], ['r'])", "pass 'metagraph'"),
        ("lib.metapath_reachable_graph(h, ['buys', 'has'])", "'buys' ends at 'item', and 'has' starts at 'shop'"),
        ("lib.adj_product_graph(h, g, 'w')", r"pass one, as g\[relation\]"),
        ("lib.adj_product_graph(g, g, 'v')", "no edge field 'v'"),
        ("lib.adj_product_graph(g, both, 'w')", "'A' has 5 nodes"),
        ("lib.adj_sum_graph([g, both], 'w')", "is 7 by 7"),
        ("lib.to_block(g, None, False, [0, 1, 2])", "node 3 has an out-edge"),
        ("lib.to_block(g, src_nodes=[3, 2, 1, 0])", "must start with the destinations"),
        ("lib.to_simple(g, aggregator='max')", "'aggregator' is 'max'"),
        ("g.to_networkx(['y'])", "no such field"),
        ("h.to_networkx(['x'], ntype_attr='x')", "both a field and"),
        ("h.adj_external('buys')", "a relation as 'etype'"),
        ("g.set_batch_num_nodes([2, 2])", "does not share out the 5 rows"),
        ("h.set_batch_num_edges({'buys': [3], 'has': [0, 1]})", "among 1 and 2 graphs"),
        ("g.formats('dense')", "use one of coo, csr, csc"),
        ("g.set_n_initializer(0)", "pass a function"),
        ("g.set_n_initializer(lambda *_: torch.ones(1)), g.add_nodes(2)", r"asked for \(2, 2\)"),
        ("h['buys'].nodes['DST/user']", "no node type 'DST/user'"),
        ("lib.DropEdge(1.5)", "from 0 to 1"),
        ("lib.Compose([1])", "a list of transforms"),
        ("lib.AddReverse()(lib.AddReverse()(h))", "'rev_has', 'shop'. already"),
        ("lib.knn_graph(torch.ones(3), 1)", r"shape \(3,\)"),
        ("lib.knn_graph(torch.ones(3, 1), 0)", "'k' is 0"),
        ("lib.knn_graph(torch.ones(3, 1) / 0, 1)", "NaN or an infinity"),
        ("lib.knn_graph(torch.ones(3, 1), 1, dist='l1')", "'dist' is 'l1'"),
        ("lib.segmented_knn_graph(torch.ones(3, 1), 1, [2])", "share out the 3 points"),
        ("lib.radius_graph(torch.ones(3, 1), 0)", "above 0"),
    ],
)
def test_a_bad_call_is_a_dgl_error_that_names_its_cause(expression, message):
    with pytest.raises(fanin.DGLError, match=message):
        eval(expression, names_for(fanin) | HELPERS)


def test_the_largest_eigenvalue_of_each_laplacian(dgl):
    dgl.seed(0)
    theirs = dgl.batch([dgl.add_reverse_edges(dgl.rand_graph(n, 3 * n)) for n in (5, 30, 200)])
    loops = fanin.add_self_loop(fanin.graph([], num_nodes=100))

    assert fanin.laplacian_lambda_max(fanin.from_dgl(theirs)) == pytest.approx(dgl.laplacian_lambda_max(theirs))
    assert fanin.laplacian_lambda_max(fanin.batch([loops, fanin.graph([], num_nodes=1)])) == [0, 1]


def test_a_handle_is_still_made_from_a_description():
    g = fanin.connect().create_graph(([0], [1]))

    assert fanin.Graph(g.client, g.describe()).num_edges() == 1
