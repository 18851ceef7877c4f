"""Programs on three worker processes, against one device."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import fanin
from benchmarks import sizing
from fanin import InvalidArgument, fn, ops
from fanin import functional as F
from tests.support import comparisons, models, samples
from tests.support.comparisons import assert_same, rows, with_gradients
from tests.support.waiting import wait_until


@pytest.fixture
def pair(scattered, one_device):
    """The same small graph, on the workers and on one device."""
    edges = comparisons.social_edges(np.random.default_rng(1), users=60)[0]["user", "follows", "user"]
    return [client.create_graph(tuple(end[:400] for end in edges), num_nodes=60) for client in (scattered, one_device)]


@pytest.mark.parametrize("method", ["ne", "libra"])
def test_a_heterograph_gives_what_one_device_does(cluster, one_device, method):
    edges, num_nodes = comparisons.social_edges(np.random.default_rng(0))
    g, whole = (client.create_graph(edges, num_nodes=num_nodes) for client in (cluster, one_device))

    g.distribute(g.partition(3, method))

    assert g.is_distributed and all(g.info()["worker_bytes"])
    for compute in comparisons.ALL:
        assert_same(compute, g, whole)


def test_equal_messages_have_no_deviation(pair):
    assert not ops.copy_e_std(pair[0], np.full(400, 1.7e9, np.float32)).any()


def test_integers_are_exact(pair):
    times = 1_700_000_000_000_000_000 + np.random.default_rng(0).integers(200, size=400)

    def results(g):
        latest, _, edge = ops.gspmm(g, "copy_rhs", "max", None, times, return_arg=True)
        return [x.tolist() for x in (latest, edge, ops.copy_e_sum(g, times // 1000), ops.v_sub_e(g, latest, times))]

    assert results(pair[0]) == results(pair[1])
    assert max(results(pair[0])[0]) == times.max()


def test_slashdot_gives_what_one_device_does(cluster, one_device, shared):
    g, whole = (each.load_graph(shared / "data/slashdot/soc-Slashdot0902.txt.gz") for each in (cluster, one_device))

    g.distribute(g.partition(3))

    for compute in comparisons.ALL:
        assert_same(compute, g, whole)


@pytest.mark.parametrize("model", [models.gatv2, models.pna, models.gat_on_joined_features], ids=lambda m: m.__name__)
def test_vertex_programs_and_their_gradients(scattered, one_device, model):
    edges = samples.edges(np.random.default_rng(2))

    def compute(g):
        inputs = models.inputs(model, edges)
        return with_gradients(model(g, **inputs), inputs)

    assert_same(compute, edges.upload(scattered), edges.upload(one_device))


def test_infinities_and_nan_cross_workers(cluster, one_device):
    groups = [
        [math.nan, 1, 2],
        [1, math.inf, 2],
        [-math.inf] * 3,
        [-math.inf, 5, 5],
        [3, math.nan, math.nan],
        [1e300] * 3,
    ]
    edges, w = (np.zeros(18, int), np.arange(18) // 3), torch.tensor(groups, dtype=torch.float64).flatten()
    g, whole = (client.create_graph(edges, num_nodes=7) for client in (cluster, one_device))

    g.distribute(np.arange(18) % 3)

    def compute(graph):
        best = [ops.gspmm(graph, "copy_rhs", reducer, None, w, return_arg=True) for reducer in ("max", "min")]
        return best, ops.copy_e_sum(graph, w), ops.edge_softmax(graph, w)

    assert_same(compute, g, whole)


def test_halves_are_merged_before_they_are_rounded(cluster):
    g = cluster.create_graph(([0, 1, 2], [3, 3, 3]))
    g.distribute([0, 1, 2])
    x, w = torch.tensor([300, 300, 1, 0]).half(), torch.tensor([300, -300, 0.5]).half()
    close = torch.tensor([1 + 2**-7, 1 + 2**-6, 0, 0]).bfloat16(), torch.tensor([1 + 2**-7, 1, 0]).bfloat16()

    assert ops.u_mul_e_sum(g, x, w)[3] == 0.5  # though 300 * 300 is no float16
    assert ops.gspmm(g, "mul", "max", close[0][[1, 0, 2, 3]], close[1][[1, 0, 2]], return_arg=True)[2][3] == 1


def messages(g):
    x = rows(g, "_N", 3, grad=True)
    with g.local_scope():
        g.ndata["x"] = g.ndata["h"] = x
        g.pull([3, 4, 59], fn.copy_u("x", "m"), fn.max("m", "h"))
        g.push([1, 2], fn.copy_u("h", "m"), fn.sum("m", "h"))
        g.apply_edges(lambda edges: {"gap": edges.src["h"] - edges.dst["x"]})
        g.update_all(fn.copy_e("gap", "m"), fanin.eager(lambda nodes: {"last": nodes.mailbox["m"][:, -1]}))
        return with_gradients([g.ndata["h"], g.edata["gap"], g.ndata["last"]], x)


def typed_products(g):
    torch.manual_seed(0)
    layer, x = fanin.nn.RelGraphConv(3, 5, 4, "basis", 2).double(), rows(g, "_N", 3, grad=True)
    return with_gradients(layer(g, x, torch.arange(400) % 4), x, list(layer.parameters()))


def reductions_over_all_nodes(g):
    x = rows(g, "_N", 3, ties=True, grad=True)
    h, lengths = ops.copy_u_sum(g, fanin.value(x)), [10, 0, 50]
    lazy = [h.mean(0), ops.segment_softmax(lengths, h), *ops.segment_reduce(lengths, h, "max", return_arg=True)]
    lazy += [ops.scatter_add(h, np.arange(60) % 7, 7), h[np.arange(59, 9, -1)], h - h.sum(0)]
    return with_gradients([value.torch() for value in lazy], x)


def some_edges(g):
    scores = rows(g, g.canonical_etypes[0], 2)[:90].requires_grad_()
    return with_gradients(ops.edge_softmax(g, scores, eids=np.arange(0, 270, 3)), scores)


def second_derivatives(g):
    x = rows(g, "_N", 2, grad=True)
    (slope,) = torch.autograd.grad(ops.copy_u_mean(g, x.sin()).square().sum(), x, create_graph=True)
    return with_gradients(slope, x)


def structure(g):
    lists = [*g.edges(), g.in_degrees(), g.out_degrees([5, 1]), *g.adj_tensors("csc"), *g.reverse().edges()]
    return [*map(torch.as_tensor, lists), ops.copy_u_sum(g.add_self_loop(), rows(g, "_N"))]


def samples_and_blocks(g):
    g.ndata["x"] = rows(g, "_N", 3)
    g.deploy("two hops", ops.copy_u_mean(g, ops.copy_u_max(g, g.ndata["x"])))
    flow = g.node_flow([1, 2], [3], seed=4)
    flow.copy_from_parent()
    (block,) = flow.blocks
    sampled = g.run("two hops", [1, 2, 30], fanout=[2, 3], seed=5)
    return torch.as_tensor(sampled), torch.as_tensor(ops.copy_u_sum(block, block.srcdata["x"]))


def edits(g):
    g.ndata["x"], g.edata["w"] = rows(g, "_N", 2), rows(g, g.canonical_etypes[0], 1)
    total, seen = ops.u_mul_e_sum(g, g.ndata["x"], g.edata["w"]), []
    for change in (
        lambda: g.add_nodes(2, {"x": np.ones((2, 2))}),
        lambda: g.add_edges([60, 3, 61], [2, 61, 59], {"w": np.ones((3, 1))}),
        lambda: g.update_rows("x", [3], np.full((1, 2), 9.0)),
        lambda: g.remove_edges([0, 7, 401]),
    ):
        change()
        seen.append(total.torch())
    return seen


@pytest.mark.parametrize(
    "compute",
    [
        *(messages, typed_products, reductions_over_all_nodes, some_edges),
        *(second_derivatives, structure, samples_and_blocks, edits),
    ],
    ids=lambda compute: compute.__name__,
)
def test_the_other_calls_work_as_before(pair, compute):
    assert_same(compute, *pair)
    assert pair[0].is_distributed


def test_a_cross_reducer_keeps_its_ties(scattered, one_device):
    edges, num_nodes = comparisons.social_edges(np.random.default_rng(3), users=30)

    def compute(g):
        x = {ntype: rows(g, ntype, 2, ties=True, grad=True) for ntype in g.ntypes}
        with g.local_scope():
            g.ndata["x"] = x
            g.multi_update_all(dict.fromkeys(g.canonical_etypes, (fn.copy_u("x", "m"), fn.max("m", "h"))), "max")
            return with_gradients(g.ndata["h"], x)

    assert_same(compute, *(client.create_graph(edges, num_nodes=num_nodes) for client in (scattered, one_device)))


@pytest.mark.parametrize("parts", [1, 2, 8])
def test_parts_need_not_match_the_workers(cluster, pair, parts):
    g = cluster.create_graph(pair[1].edges(), num_nodes=60)

    g.distribute(g.partition(parts))

    assert_same(comparisons.winners, g, pair[1])


def test_a_graph_with_no_edges(scattered):
    g = scattered.create_graph(([], []), num_nodes=2)

    assert_array_equal(
        ops.gspmm(g, "copy_lhs", "max", np.ones(2), empty=5, return_arg=True), [[5, 5], [-1, -1], [-1, -1]]
    )


def test_only_the_split_nodes_state_crosses(cluster, pair):
    g = cluster.create_graph(pair[1].edges(), num_nodes=60)
    g.ndata["x"] = np.ones((60, 16), np.float32)
    g.distribute(cut := g.partition(3))
    replicas = len(cut.copies().parts) - 60

    def sent():
        return sum(worker["sent_bytes"] for worker in cluster.info()["workers"])

    before = sent()
    g.ndata["h"] = ops.copy_u_sum(g, F.relu(ops.copy_u_sum(g, g.ndata["x"])))

    assert sent() - before == 2 * sizing.exchange_bytes(replicas, state_bytes=16 * 4)  # for two layers


def test_the_sizing_formula_gives_the_measured_bytes(cluster):
    g = cluster.create_graph(tuple(np.random.default_rng(0).integers(5000, size=(2, 40_000))))
    g.ndata["x"], g.edata["w"] = np.ones((5000, 8), np.float32), np.ones(40_000, np.float32)

    g.distribute(cut := g.partition(3))

    assert g.info()["worker_bytes"] == pytest.approx(sizing.of_partition(cut, node_bytes=32, edge_bytes=4), rel=0.01)


def test_the_workers_hold_what_the_graph_does_and_no_more(cluster, pair):
    g = cluster.create_graph(pair[1].edges(), num_nodes=60, name="kept")
    x = g.ndata["x"] = np.ones((60, 2048), np.float32)
    earlier = g.ndata["x"]

    def held():
        return sum(g.info()["worker_bytes"])

    g.distribute(g.partition(3))
    info = cluster.info()  # its derived data is what earlier tests left
    assert (info["bytes"] - sum(info["derived"].values()), g.info()["device"]) == (0, "workers")
    with_one_field = held()
    g.ndata["h"] = ops.copy_u_sum(g, earlier)
    assert held() > with_one_field + x.nbytes
    del g.ndata["h"]
    wait_until(lambda: held() == with_one_field)

    g.undistribute()
    assert cluster.info()["bytes"] > x.nbytes and not g.is_distributed
    assert_array_equal(ops.copy_u_sum(g, earlier).numpy(), ops.copy_u_sum(pair[1], x))
    pair[0].delete()
    wait_until(lambda: not any(worker["bytes"] for worker in cluster.info()["workers"]))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda g, other: ops.csrmm(g, np.ones(400), g, np.ones(400)), "csrmm"),
        (lambda g, other: ops.csrsum([g], [np.ones(400)]), "csrsum"),
        (lambda g, other: ops.csrmask(g, np.ones(400), other), "csrmask"),
        (lambda g, other: fanin.batch([g, g]), "batch"),
        (lambda g, other: ops.copy_u_sum(g, ops.copy_u_sum(other, g.ndata["x"])).numpy(), "another graph's edges"),
        (lambda g, other: g.ndata["x"][g.ndata["ids"]].numpy(), "picking its rows by ids"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(cluster, pair, call, name):
    g, other = (cluster.create_graph(pair[1].edges(), num_nodes=60) for _ in range(2))
    g.distribute(g.partition(3))
    g.ndata.update(x=np.ones(60), ids=np.arange(60))

    with pytest.raises(InvalidArgument, match=f"a distributed graph cannot do this yet: .*{name}"):
        call(g, other)


def test_bad_input_is_named_as_on_one_device_and_the_group_lives(engine, pair):
    g, generation = pair[0], engine.cluster.generation
    h, index = ops.copy_u_sum(g, fanin.value(np.ones(60))), np.zeros(60, int)
    index[41] = 9
    g.ndata["index"] = index

    with pytest.raises(InvalidArgument, match="has 59 rows, but there are 60 nodes"):
        ops.copy_u_sum(g, np.ones(59))
    with pytest.raises(InvalidArgument, match=r"\[41\] is 9, but there are 2 rows"):
        ops.scatter_add(h, index, 2).numpy()
    with pytest.raises(InvalidArgument, match="is 9, but there are 2 rows"):  # found by one worker, in mid-run
        ops.scatter_add(h, g.ndata["index"].astype("int32"), 2).numpy()

    assert h.numpy().sum() == 400 and engine.cluster.generation == generation


def test_explain_says_where_the_workers_meet(pair):
    plan = ops.copy_u_sum(pair[0], fanin.value(np.ones((60, 2)))).explain()

    assert plan.startswith("on the workers") and plan.count("= merge(") == 1


def test_without_workers_nothing_moves(one_device):
    g = one_device.create_graph(([0], [1]))

    with pytest.raises(InvalidArgument, match="--workers"):
        g.distribute(g.partition(2))

    assert not g.is_distributed
