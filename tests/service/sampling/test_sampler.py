"""Which edges a sample has, and that every way of asking draws the same ones."""

from collections import Counter

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fanin
from fanin import Client, ops
from fanin import functional as F
from fanin.sampling.samples import Sample
from fanin_service.engine import Engine
from tests.support.emulator import EmulatedGpu
from tests.support.timed import SHOP, History

BUYS, SOLD, KNOWS = SHOP
SEEDS = [0, 3, 0, 5]
OPTIONS = [
    {},
    {"prob": "w"},
    {"strategy": "last"},
    {"exclude": {"knows": np.arange(0, 600, 2), SOLD: np.arange(50)}},
    {"as_of": 20, "window": 15, "exclude": {"knows": np.arange(0, 600, 3)}, "strategy": "last"},
    {"as_of": [30, 12, 9, 30], "inclusive": True, "prob": "w"},
    {"as_of": [30, 12, 9, 30], "window": 20},
]
each_option = pytest.mark.parametrize("options", OPTIONS, ids=lambda options: ",".join(options))


def grown(client):
    g = (history := History(0, SHOP)).graph(client)
    for count in (600, 20):
        history.grow(g, count)
    return history, g


@each_option
def test_each_node_keeps_as_many_as_it_should_of_the_edges_that_count(client, options):
    (history, g), fanout = grown(client), [3, {"buys": 0, SOLD: 100, "knows": 4}]
    sample = Sample(g, {"user": np.array(SEEDS)}, fanout, 7, **options)

    for etype, blocks in sample.edges.items():
        edges, sources, destinations = history.edges[etype], sample.nodes[etype[0]], sample.nodes[etype[2]]
        excluded = {g.to_canonical_etype(name): ids for name, ids in options.get("exclude", {}).items()}.get(etype, [])
        for layer, block in enumerate(blocks):
            most = 3 if layer == 0 else {BUYS: 0, SOLD: 100, KNOWS: 4}[etype]
            assert_array_equal(sources["nodes"][block["src"]], edges["src"][block["edge_ids"]])
            if "groups" in sources:
                assert_array_equal(sources["groups"][block["src"]], destinations["groups"][block["dst"]])
            for row, node in enumerate(destinations["nodes"][: destinations["sizes"][layer + 1]]):
                as_of = options.get("as_of", np.inf)
                as_of = as_of[destinations["groups"][row]] if isinstance(as_of, list) else as_of
                counts = history.counting(as_of, options.get("window"), options.get("inclusive", False))[etype]
                allowed = np.setdiff1d(np.flatnonzero(counts & (edges["dst"] == node)), excluded)
                drawn = block["edge_ids"][block["dst"] == row]
                assert len(set(drawn)) == len(drawn) == min(most, len(allowed)) and set(drawn) <= set(allowed)
                if "strategy" in options:
                    assert set(drawn) == set(allowed[edges["t"][allowed].argsort(kind="stable")][::-1][:most])


def two_layers(graphs, x):
    for g in graphs:
        x = {ntype: F.tanh(fanin.value(h)) for ntype, h in ops.copy_u_mean(g, x).items()}
    return x["user"]


@each_option
def test_a_flow_and_a_deployed_run_draw_the_same_sample(client, options):
    _, g = grown(client)
    whole = two_layers([g, g], g.ndata["x"])
    g.deploy("model", whole, fanout=[3, {"buys": 2, "sold": 5, "knows": 4}], seed=7)

    flow = g.node_flow(SEEDS, [3, {"buys": 2, "sold": 5, "knows": 4}], 7, ntype="user", node_fields=["x"], **options)
    x = flow.layers[0].data["x"]
    for block in flow.blocks:
        x = {ntype: np.tanh(h) for ntype, h in ops.copy_u_mean(block, x).items()}

    rows = slice(None) if isinstance(options.get("as_of"), list) else [0, 1, 0, 2]
    assert_allclose(served := g.run("model", SEEDS, **options), x["user"][rows])
    if "exclude" not in options:
        lazy = whole.at(SEEDS, fanout=[3, {"buys": 2, "sold": 5, "knows": 4}], seed=7, **options)
        assert_allclose(lazy.numpy(), served)


@each_option
@pytest.mark.parametrize(
    "more", [{}, {"replace": True}, {"revisit": False, "disjoint": True}, {"side": "src"}], ids=str
)
def test_a_gpu_draws_the_hosts_edges_before_and_after_a_merge(options, more):
    (gpu := EmulatedGpu()).samples_from_seeds = 1

    def drawn(g):
        sample = Sample(g, {"user": np.array(SEEDS)}, [2, 70], 3, None, ["x"], ["w"], **options, **more)
        parts = [*sample.nodes.values(), *(block for blocks in sample.edges.values() for block in blocks)]
        arrays = [x for part in parts for x in (*part.values(), *part.get("ndata", part.get("edata", {})).values())]
        return [x.cpu().tolist() if torch.is_tensor(x) else x.tolist() for x in arrays if hasattr(x, "shape")], sample

    _, g = grown(Client(Engine(gpu)))
    before, on_host = drawn(g)
    ops.copy_u_sum(g, g.ndata["x"])["user"].numpy(), ops.copy_u_sum(g, g.ndata["x"])["item"].numpy()
    after, on_device = drawn(g)

    assert before == after
    assert gpu.holds(on_device.nodes["user"]["nodes"]) and isinstance(on_host.nodes["user"]["nodes"], np.ndarray)
    if "side" not in more:  # out-edges make blocks only once a loader has turned them round
        sizes = [[block.num_edges() for block in each.blocks(g.client)] for each in (on_device, on_host)]
        assert sizes[0] == sizes[1]


def test_a_seed_draws_what_it_always_has():
    g = fanin.connect().create_graph((np.arange(1000), np.arange(1000) % 2))

    flow = g.node_flow([0, 1], [70, 3], seed=5)

    assert flow.block_parent_eid(1).tolist() == [374, 726, 750, 139, 257, 887]
    assert flow.block_parent_eid(0).sum() == 66486


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"prob": "w", "fanout": 1}, [0.1, 0, 0.3, 0.6]),
        ({"prob": "w", "fanout": 2}, [0.1 + 0.3 / 7 + 0.15, 0, 0.3 + 0.3 / 9 + 0.45, 0.6 + 0.6 / 9 + 1.8 / 7]),
        ({"prob": "w", "fanout": -1}, [1, 0, 1, 1]),
        ({"prob": "w", "fanout": 2, "replace": True}, [0.2, 0, 0.6, 1.2]),
        ({"fanout": 6, "replace": True}, [1.5] * 4),
        ({"fanout": 1, "exclude_edges": np.arange(0, 24_000, 4)}, [0, 1 / 3, 1 / 3, 1 / 3]),
    ],
    ids=str,
)
def test_edges_are_drawn_as_often_as_they_should_be(options, expected):
    g = fanin.graph((torch.arange(24_000) % 4, torch.arange(24_000) // 4))
    g.edata["w"] = torch.tensor([1.0, 0, 3, 6]).repeat(6000)
    torch.manual_seed(0)

    drawn = Counter(g.sample_neighbors(torch.arange(6000), **options).edges()[0].tolist())

    assert_allclose([drawn[i] / 6000 for i in range(4)], expected, atol=0.04)
    assert all(drawn[i] == 0 for i in range(4) if expected[i] == 0)


def test_excluded_edges_that_are_out_of_range_take_no_place_and_favour_none():
    g = fanin.connect().create_graph((np.arange(24_000) % 4, np.arange(24_000) // 4))
    g.edata["t"] = np.arange(24_000) % 4
    g.set_time("t")

    flow = g.node_flow(np.arange(6000), 1, as_of=3, exclude=np.arange(3, 24_000, 4))

    assert_allclose(np.bincount(flow.block_parent_eid(0) % 4) / 6000, [1 / 3] * 3, atol=0.03)


def test_no_seed_follows_torchs_and_a_mask_names_positions(client):
    g = client.create_graph((np.arange(100) + 1000, np.full(100, 7)), keyed=True)

    def drawn(seed):
        torch.manual_seed(seed)
        return [g.node_flow(np.arange(101) == 0, 5, seed=None).block_parent_eid(0).tolist() for _ in range(2)]

    first, second = drawn(0)
    assert [first, second] == drawn(0) and first != second and len(first) == 5


def test_a_typed_flow_copies_fields_both_ways(client):
    history, g = grown(client)
    flow = g.node_flow({"item": [2]}, [2, 2])

    flow.copy_from_parent(["x"], ["w"])
    flow.layers[-1].data["score"] = {"item": np.array([5.0])}
    flow.copy_to_parent([[], [], ["score"]], [])

    assert_array_equal(flow.layers[0].data["x"]["user"], history.nodes["user"]["x"][flow.layer_parent_nid(0, "user")])
    assert_array_equal(
        flow.blocks[1].edges["buys"].data["w"], history.edges[BUYS]["w"][flow.block_parent_eid(1, "buys")]
    )
    assert (flow.layer_size(-1), flow.block_size(1), g.nodes["item"].data["score"].numpy()[2]) == (1, 2, 5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fanout": [{"sells": 1}]}, "'fanout'.*no relation 'sells'"),
        ({"fanout": [{"knows": 1}]}, "no count for the relation .*sold"),
        ({"prob": "weight"}, "no relation has such a field"),
        ({"prob": "debt"}, "edge 3 has the weight -1"),
        ({"strategy": "first"}, "'strategy'"),
        ({"strategy": "last", "prob": "w"}, "not both"),
        ({"exclude": {"knows": [10**6]}}, "'exclude'"),
        ({"exclude": [1]}, "name one relation"),
        ({"as_of": [1, 2]}, "one for each of 1 nodes"),
        ({"ntype": None}, "a dict by node type"),
        ({"node_fields": ["y"]}, "no field 'y'"),
    ],
    ids=str,
)
def test_a_bad_sample_is_refused(client, options, cause):
    g = History(0, SHOP).graph(client)
    g.edges["knows"].data["debt"] = np.where(np.arange(70) == 3, -1.0, 1)

    with pytest.raises((fanin.InvalidArgument, fanin.NotFound), match=cause):
        g.node_flow([0], **{"fanout": [2], "ntype": "user"} | options)


@pytest.mark.parametrize("width", [500, 501])
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_large_batch_has_its_nodes_features(width, is_stored):
    ends, x = torch.randint(6000, (2, 60_000), generator=torch.Generator().manual_seed(0)), torch.randn(6000, width)
    g = fanin.connect(device="cpu").create_graph(ends, num_nodes=6000) if is_stored else fanin.graph(tuple(ends))
    g.ndata["x"] = x

    inputs = g.node_flow(np.arange(3000), 5, node_fields=["x"]).layers[0].data

    assert inputs["x"].nbytes > 2**23 and torch.equal(inputs["x"], x[inputs[fanin.NID]])


def test_a_fanout_may_leave_out_a_hop_that_only_counts():
    g = fanin.connect().create_graph(([1, 2, 3, 4, 5], [0, 1, 1, 1, 1]))
    g.edata["w"] = np.ones(5)
    g.deploy("spread", ops.copy_u_sum(g, ops.copy_e_sum(g, g.edata["w"])))

    assert [g.run("spread", [0], fanout).item() for fanout in ([1], [1, 1])] == [4, 1]
