"""A row as of a time is what the program gives on a graph of only the edges in range."""

import datetime

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fanin
from fanin import InvalidArgument, fn, ops
from fanin import functional as F
from fanin.protocol.commands import HOMOGENEOUS
from fanin_service.runtime import queries
from tests.support.timed import LATEST, NODES, SHOP, WIDTH, History

# Each takes a graph, a learned matrix, a learned row for each node of a type, and the time.


def windows(g, weight, own, now):
    paid = g.edata["w"][:, None] * ops.u_add_v(g, g.ndata["x"] @ weight, own)
    reduced = [ops.gspmm(g, "copy_rhs", how, None, paid) for how in ("sum", "mean", "max", "logsumexp", "std")]
    return F.cat([*reduced, g.in_degrees(lazy=True).astype("float64")[:, None]], 1)


def gcn(g, weight, own, now):
    x = g.ndata["x"] + own
    for _ in range(2):
        x = x / F.sqrt(g.out_degrees(lazy=True).astype("float64") + 1)[:, None]
        x = F.tanh((x + ops.u_mul_e_sum(g, x, g.edata["w"][:, None])) @ weight)
    return x


def attention(g, weight, own, now):
    x = ops.copy_u_max(g, g.ndata["x"] @ weight + own) * F.cos(now / 7)
    scores = ops.u_dot_v(g, x, x) + F.sin(now - g.edata["w"])[:, None]
    return ops.u_mul_e_sum(g, x, ops.edge_softmax(g, scores))


def centred(g, weight, own, now):
    """It needs every row, and a softmax over out-edges."""
    x = ops.u_mul_e_sum(g, g.ndata["x"] @ weight + own, ops.edge_softmax(g, g.edata["w"], norm_by="src")[:, None])
    return (x - x.mean(0)) * now


def shop(g, weight, own, now):
    x = {"user": g.nodes["user"].data["x"] + own, "item": g.nodes["item"].data["x"] @ weight}
    first = ops.copy_u_mean(g, x)
    return ops.copy_u_max(g, {ntype: F.tanh(each + x[ntype]) for ntype, each in first.items()})["user"] + first["user"]


def shop_centred(g, weight, own, now):
    x = shop(g, weight, own, now)
    return x - x.mean(0)


def crossed(g, weight, own, now):
    with g.local_scope():
        g.nodes["user"].data["h"], g.nodes["item"].data["h"] = own, g.nodes["item"].data["x"] @ weight
        g.multi_update_all(dict.fromkeys(SHOP, (fn.u_mul_e("h", "w", "m"), fn.sum("m", "out"))), "max")
        return g.nodes["user"].data["out"]


PROGRAMS = [windows, gcn, attention, centred, shop, shop_centred, crossed]
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)


def history_for(program, seed):
    etypes = SHOP if program in (shop, shop_centred, crossed) else [HOMOGENEOUS]
    return History(seed, etypes, "nodes" if seed % 3 == 1 else "edges", np.float64 if seed % 3 == 2 else np.int64)


def learned(history):
    count = len(history.nodes.get("user", history.nodes.get("_N"))["x"])
    return [torch.tensor(history.random.normal(size=(rows, WIDTH)), requires_grad=True) for rows in (WIDTH, count)]


@each_program
@pytest.mark.parametrize("seed", range(3))
def test_answers_and_gradients_are_those_of_a_rebuilt_graph(device, program, seed, monkeypatch):
    history, plain = history_for(program, seed), fanin.connect(device="cpu")
    g, random = history.graph(device), history.random
    for added in (0, 600, 9):  # the last waits in a run of its own
        history.grow(g, added)
        given, nodes = learned(history), np.r_[0, 0, 0, random.integers(NODES, size=4)]
        as_of, window, inclusive = history.times(7), [None, 9, 3.5][random.integers(3)], bool(random.integers(2))
        as_of[-1] = as_of[0]
        if added == 9:
            monkeypatch.setattr(queries, "BUDGET_BYTES", 20_000)
            monkeypatch.setattr(queries.Queries, "_graphs_rows", lambda *_: 0)

        value = program(g, given[0], fanin.value(given[1]), fanin.query_time())
        found = value.at(nodes, as_of, window=window, inclusive=inclusive).torch().cpu()

        rows = []
        for node, time in zip(nodes, as_of, strict=True):
            past = history.graph(plain, history.counting(time, window, inclusive))
            rows.append(program(past, given[0], fanin.value(given[1]), fanin.value(np.float64(time))).torch()[node])
        seeds = torch.tensor(random.normal(size=found.shape))
        torch.testing.assert_close(*((x, *torch.autograd.grad(x, given, seeds)) for x in (found, torch.stack(rows))))


@each_program
def test_no_later_edge_changes_a_bit_of_an_earlier_answer(device, program):
    history = history_for(program, 0)
    history.grow(history.graph(device), 900)
    given = [x.detach() for x in learned(history)]
    nodes, as_of = np.tile(np.arange(4), 10), np.arange(LATEST)

    def answers(g):
        return program(g, given[0], fanin.value(given[1]), fanin.query_time()).at(nodes, as_of, window=25).numpy()

    before = answers(history.graph(device))
    for edges in history.edges.values():
        later = edges["t"] >= 20
        edges["w"][later], edges["src"][later], edges["dst"][later], edges["t"][later] = 7, 1, 2, 20
    g = history.graph(device)
    for etype in history.edges:
        g.add_edges(np.ones(3000, int), np.arange(3000) % 2, {"t": np.full(3000, 30), "w": np.ones(3000)}, etype)

    after = answers(g)
    assert_array_equal(after[:21], before[:21])
    assert not np.array_equal(after[21:], before[21:])


def test_second_derivatives_and_steps_around_an_answer(device):
    history = History(0)
    g, weight = history.graph(device), learned(history)[0]

    def run(weight):
        first = ops.copy_u_sum(g, F.tanh(g.ndata["x"] @ weight))
        return (first.at([0, 3], [20, 30]) * first.at([1, 1], 25, window=10) @ weight).torch().cpu()

    assert torch.autograd.gradcheck(run, weight, fast_mode=True) and torch.autograd.gradgradcheck(
        run, weight, fast_mode=True
    )


@pytest.fixture
def cards(client):
    g = client.create_graph((["a", "b", "a", "c"], ["m", "m", "m", "n"]))
    hours = np.datetime64("2024-03-01T00", "s") + np.array([0, 30, 10, 5]).astype("m8[h]")
    g.edata.update(t=hours, amount=np.array([1.0, 2, 4, 8]))
    g.set_time("t")
    g.deploy("spent", ops.copy_e_sum(g, g.edata["amount"]))
    return g


@pytest.mark.parametrize(
    ("as_of", "options", "expected"),
    [
        ("2024-03-02T06:00", {}, [5, 5]),
        ("2024-03-02T07:00+01:00", {"inclusive": True}, [7, 7]),
        (datetime.datetime(2024, 3, 2, 6, 0, 0, 1), {"window": "24h"}, [6, 6]),
        (["2024-03-01", "2024-03-01 10:00:00.5"], {"window": datetime.timedelta(hours=1)}, [0, 4]),
        (np.array(["2024-03-02", "2025-01-01"], "M8[D]"), {"window": 86400}, [5, 0]),
        (torch.tensor([1709251201, 0]), {}, [1, 0]),
        (np.inf, {"window": np.inf}, [7, 7]),
    ],
)
def test_times_are_taken_as_people_write_them(cards, as_of, options, expected):
    assert cards.run("spent", ["m", "m"], as_of=as_of, **options).tolist() == expected
    assert ops.copy_e_sum(cards, cards.edata["amount"]).at(["m", "m"], as_of, **options).numpy().tolist() == expected


def test_a_deployed_program_follows_every_kind_of_change(cards):
    cards.deploy("age", ops.copy_e_min(cards, fanin.query_time() - cards.edata["t"]) / 3600, window="2d")

    def age():
        return cards.run("age", "m", as_of="2024-03-02").tolist()

    assert age() == [14]
    cards.add_edges(["d"], ["m"], {"t": [datetime.datetime(2024, 3, 1, 20)]})
    assert age() == [4]
    cards.update_rows("t", edges=1, data="2024-03-01T23:00Z")
    assert age() == [1]
    cards.remove_edges([1])
    assert age() == [4] and len(cards.run("age", as_of="2024-03-02")) == 6
    assert cards.run("age", "m", as_of="2024-03-02", window="1h").tolist() == [0]


def test_each_event_can_be_asked_about_as_of_its_own_time(device):
    history = History(4)
    g, edges = history.graph(device), history.edges[HOMOGENEOUS]

    counts = g.in_degrees(lazy=True).at(g.edges()[1], g.edata["t"], window=5).numpy()

    age = edges["t"][:, None] - edges["t"]
    assert_array_equal(counts, ((edges["dst"][:, None] == edges["dst"]) & (age > 0) & (age <= 5)).sum(1))


def test_nanoseconds_stay_exact(device):
    g, start = device.create_graph(([0, 0], [1, 1])), 1_700_000_000_123_456_789
    g.edata["t"] = np.array([start, start + 1])
    g.set_time("t")

    assert ops.copy_e_sum(g, fanin.query_time() - g.edata["t"]).at([1, 1], [start + 1, start + 3]).numpy().tolist() == [
        1,
        5,
    ]
    assert ops.copy_e_max(g, g.edata["t"]).at([1], start + 2).numpy().tolist() == [start + 1]


def test_a_hub_is_answered_within_a_memory_limit_far_below_queries_times_degree():
    count = 20_000
    with fanin.connect(device="cpu", memory_limit="24MB") as client:
        g = client.create_graph((np.arange(count) % 50, np.zeros(count, int)))
        g.edata.update(t=np.arange(count), amount=np.ones(count))
        g.set_time("t")
        times = np.random.default_rng(0).permutation(count)

        total = ops.copy_e_sum(g, g.edata["amount"]).at(np.zeros(count, int), times)
        ages = ops.copy_e_max(g, fanin.query_time() - g.edata["t"]).at(np.zeros(600, int), times[:600])

        assert_array_equal(total.numpy(), times)
        assert_array_equal(ages.numpy(), times[:600])
        assert "queries at a time" in ages.explain()


def test_a_graph_in_dgls_style_has_times_too():
    g = fanin.graph(([0, 1], [2, 2]))
    g.edata["t"] = torch.tensor([1, 5])
    g.set_time("t")
    g.add_edges([0], [2], {"t": torch.tensor([2])})
    assert g.in_degrees(lazy=True).at([2], 3).numpy().tolist() == [2]

    g.edata["t"] = torch.tensor([1, 1, 1])

    assert g.in_degrees(lazy=True).at([2], 3).numpy().tolist() == [3]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda g: g.run("spent", "m", as_of=np.nan), "NaN or missing"),
        (lambda g: g.run("spent", ["m", "n"], as_of=["2024-03-01", None]), r"\[1\] is NaN or missing"),
        (lambda g: g.run("spent", ["m", "n"], as_of=[1, 2, 3]), "one for each of 2 nodes"),
        (lambda g: g.run("spent", "m", as_of="03/04/2024"), "03/04/2024"),
        (lambda g: g.run("spent", "m", as_of=0, window=-1), "'window' is -1"),
        (lambda g: g.run("spent", "m", as_of=0, window="a day"), "'24h'"),
        (lambda g: g.run("spent", "m", window=5), "needs that too"),
        (lambda g: (g.set_time(None), g.run("spent", "m", as_of=0)), "set_time"),
        (lambda g: (g.set_time("amount"), g.run("spent", "m", as_of="2024-03-01")), "plain numbers"),
        (lambda g: (g.edata.pop("t"), g.run("spent", "m", as_of=0)), "was deleted"),
        (lambda g: g.add_edges(["a"], ["m"]), "need a time"),
        (lambda g: g.add_edges(["a"], ["m"], {"t": [None]}), "NaN or missing"),
        (lambda g: g.add_edges(["a"], ["m"], {"t": ["2024-03-01T00:00:00.5"]}), "whole units of 's'"),
        (lambda g: g.edata.update(t=np.full(4, np.nan)), "NaN or missing"),
        (lambda g: g.edata.update(t=np.ones((4, 2))), "one int64 or float64"),
        (lambda g: g.update_rows("t", "a", 5), "have no time"),
        (lambda g: (fanin.query_time() - g.edata["t"]).numpy(), "needs 'as_of'"),
        (lambda g: g.edata["amount"].at([0], 5), "a row for each node"),
    ],
)
def test_bad_times_are_refused_and_nothing_is_stored(cards, call, cause):
    with pytest.raises(InvalidArgument, match=cause):
        call(cards)

    assert cards.num_edges() == 4


def test_rest_takes_times_and_dates(http):
    edges = {"src": [0, 1], "dst": [2, 2], "edata": {"t": {"data": [10, 20], "dtype": "int64"}, "w": [1, None]}}
    http.put("/v1/graphs/g", json=edges).raise_for_status()
    http.post("/v1/graphs/g/time", json={"field": "t", "unit": "s"}).raise_for_status()
    g = fanin.connect(str(http.base_url)).graph("g")
    g.deploy("count", g.in_degrees(lazy=True))
    http.post(
        "/v1/graphs/g/edges", json={"src": [0], "dst": [2], "data": {"t": ["1970-01-01T00:00:05Z"]}}
    ).raise_for_status()

    def run(**body):
        return http.post("/v1/graphs/g/programs/count/run", json={"nodes": [2, 2], **body}).json()["out"]["data"]

    assert run(as_of=[10, 20.5]) == [1, 3] and run(as_of="1970-01-01T00:00:20", window="10s", inclusive=True) == [2, 2]
    assert_allclose(g.edata["w"].numpy(), [1, np.nan, 0])
