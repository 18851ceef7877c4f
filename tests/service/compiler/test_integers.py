"""Arithmetic on int64 is exact, and keeps the type float64 wherever that holds its results."""

import operator

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fanin
from fanin import fn, ops
from fanin import functional as F

T0 = 1_700_000_000_000_000_000
NODES, EDGES = 40, 1500
random = np.random.default_rng(0)
SRC, DST = random.integers(NODES, size=EDGES), (random.random(EDGES) ** 6 * (NODES - 1)).astype(int)
TIMES, BORN = T0 + random.integers(-300, 300, EDGES), T0 + random.integers(-300, 300, NODES)


def timed(client):
    g = client.create_graph((SRC, DST), num_nodes=NODES)
    g.edata["t"], g.ndata["born"] = TIMES, BORN
    return g


def by_node(reducer, messages, empty=0):
    return [reducer(rows) if (rows := messages[node == DST].tolist()) else empty for node in range(NODES)]


def assert_exact(got, expected):
    """As Python's integers, which NumPy would compare as floats."""
    assert [int(x) for x in got.reshape(-1).tolist()] == np.asarray(expected, object).reshape(-1).tolist()


FORMULAS = {
    "compare": lambda t, born, m: (t <= T0 + 1) & (t != born) | (born > t + 299),
    "add": lambda t, born, m: t + 1,
    "difference": lambda t, born, m: abs(born - t) * 3,
    "negative": lambda t, born, m: -t,
    "bucket": lambda t, born, m: (t // 7) * 7 + t % 7 - t + (t - born) // -5 + (t - born) % -5,
    "extremes": lambda t, born, m: m.maximum(t, born) - m.minimum(t, T0 + 1) + T0,
    "where": lambda t, born, m: m.where(t < born, t, T0 + 3) * (t > T0),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_each_step_is_exact_stored_or_fused(client, name):
    g = timed(client)
    value = FORMULAS[name](g.edata["t"], ops.copy_v(g, g.ndata["born"]), F)
    expected = FORMULAS[name](TIMES, BORN[DST], np)

    assert_exact(value.numpy(), expected)
    assert_exact(ops.copy_e_max(g, value).numpy(), by_node(max, expected))
    assert_exact(ops.copy_e_min(g, value)[[3, 0]].numpy(), np.array(by_node(min, expected))[[3, 0]])


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 37)])
def test_wide_rows_and_their_winners(device, shape):
    times = T0 + np.random.default_rng(1).integers(200, size=(EDGES, *shape))

    best, _, edge = ops.gspmm(timed(device), "copy_rhs", "max", None, times, return_arg=True)

    assert_exact(best[0], times[DST == 0].max(0))
    assert_array_equal(edge[0], np.flatnonzero(DST == 0)[times[DST == 0].argmax(0)])


def test_a_later_edge_does_not_pass_a_filter(client):
    g = timed(client)

    @fanin.vertex_program
    def seen(v):
        return v.sum(F.where(v.inedges.t <= T0 + 1, 1.0, 0.0))

    assert_array_equal(seen(g).numpy(), by_node(sum, TIMES <= T0 + 1))
    assert seen(g).explain().count("stage") == ops.copy_e_sum(g, g.edata["t"] > 0).explain().count("stage")


def test_results_that_were_right_keep_their_type(device):
    g, small = timed(device), np.arange(EDGES)

    assert ops.copy_e_max(g, small).dtype == ops.copy_e_sum(g, small).dtype == np.float64
    assert (g.edata["t"] - T0).numpy().dtype == np.float64
    assert ((g.edata["t"] - T0) * np.float32([2])).numpy().dtype == np.float64
    assert (g.edata["t"] + 1).numpy().dtype == (g.edata["t"] // 10**18).numpy().dtype == np.int64
    assert (g.edata["t"] - T0).astype("int64").numpy().dtype == np.int64
    for rounded in ((g.edata["t"] + 0).astype("float64") + 0, g.edata["t"].astype("float64") + 0):
        assert_array_equal(rounded.numpy(), TIMES.astype(float), strict=True)


def test_what_overflows_int64_is_still_a_float(device):
    g, floats = timed(device), TIMES.astype(float)
    t = g.edata["t"]

    assert_allclose((t * t).numpy(), floats**2)
    assert_allclose(((t * 3 + t * 7) / 10).numpy(), floats)
    assert_allclose(ops.copy_e_sum(g, t).numpy(), by_node(sum, floats))
    assert (t * 10 > t).numpy().all()
    spread = np.arange(EDGES) * 10**15
    winners = ops.gspmm(g, "copy_rhs", "max", None, fanin.value(spread) * 1000, return_arg=True)[2]
    assert_array_equal(winners.numpy(), by_node(max, np.arange(EDGES), -1))


@pytest.mark.parametrize("function", [operator.floordiv, operator.mod])
@pytest.mark.parametrize("dtype", ["int64", "int32", "float32", "float64"])
def test_division_rounds_down(device, function, dtype):
    numbers = [-7, -1, 0, 1, 2, 7, *([0.1, 2.5] if "float" in dtype else [])]
    numbers += [-(2**63), 2**63 - 1] if dtype == "int64" else []
    a, b = (x.ravel() for x in np.meshgrid(*[np.array(numbers, dtype)] * 2))
    g = device.create_graph(([], []), num_nodes=len(a))
    g.ndata["a"], g.ndata["b"] = a, b
    with np.errstate(all="ignore"):
        expected = function(a, b)

    assert_array_equal(function(g.ndata["a"], g.ndata["b"]).numpy(), expected)
    assert_array_equal((F.remainder if function is operator.mod else F.floor_divide)(a, b), expected)


def test_sums_extremes_and_missing_rows(device):
    g = timed(device)
    large = np.full(EDGES, 2**50 + 1)

    assert_exact(ops.copy_e_sum(g, large), by_node(sum, large))
    assert_exact(g.edata["t"].reduce("max").numpy(), TIMES.max())
    assert_exact(ops.segment_reduce([EDGES], TIMES, "min", client=device), TIMES.min())
    latest = ops.copy_e_max(g, F.where(g.edata["t"] < T0, g.edata["t"], -np.inf)).numpy()
    assert_exact(latest, by_node(max, np.where(TIMES < T0, TIMES, -(2**63))))
    hashes = fanin.value(np.uint64([2**64 - 1, 2**64 - 2]))
    assert_array_equal((hashes == hashes[[0, 0]]).numpy(), [True, False])


def test_stored_and_deployed_results(client):
    g, latest = timed(client), by_node(max, TIMES)

    g.update_all(fn.copy_e("t", "m"), fn.max("m", "latest"))
    g.deploy("latest", ops.copy_e_max(g, g.edata["t"]))

    assert_exact(g.ndata["latest"].numpy(), latest)
    assert_exact(g.run("latest", [0, 5]), [latest[0], latest[5]])
    assert g.run("latest", [NODES - 1]).dtype == np.float64


def test_functions_written_for_tensors():
    g = fanin.graph((torch.from_numpy(SRC), torch.from_numpy(DST)), num_nodes=NODES)
    g.edata["t"], g.ndata["born"] = torch.from_numpy(TIMES), torch.from_numpy(BORN)

    def message(edges):
        age = edges.data["t"] - edges.dst["born"]
        return {"m": edges.data["t"] + torch.div(age, 7, rounding_mode="trunc") + age % 3}

    g.update_all(message, lambda nodes: {"out": nodes.mailbox["m"].max(1)[0]})

    age = TIMES - BORN[DST]
    assert_exact(g.ndata["out"], by_node(max, TIMES + np.trunc(age / 7).astype(int) + age % 3))


def test_gradients_through_exact_ages(device):
    g, w = timed(device), torch.ones(EDGES, dtype=torch.float64, requires_grad=True)
    latest = ops.copy_e_max(g, g.edata["t"])
    ages = ops.copy_v(g, latest) - g.edata["t"]

    fanin.compute(latest, ops.copy_e_sum(g, ages * w))[1].sum().backward()

    assert_exact(w.grad, np.array(by_node(max, TIMES))[DST] - TIMES)


def test_a_float_that_is_whole_does_not_round_an_integer(device):
    g = timed(device)
    slack = np.where(np.arange(NODES) % 5, np.arange(NODES), 0.5)
    g.ndata["slack"] = slack
    is_whole, t = slack[DST] % 1 == 0, g.edata["t"]
    limit = ops.copy_v(g, g.ndata["born"] + g.ndata["slack"])
    exactly, rounded = BORN[DST] + slack.astype(int)[DST], BORN[DST] + slack[DST]

    assert_array_equal((t <= limit).numpy(), np.where(is_whole, exactly >= TIMES, rounded >= TIMES))
    assert_array_equal((limit - t).numpy(), np.where(is_whole, exactly - TIMES, rounded - TIMES))
    assert_array_equal((F.where(t > T0, t, np.nan) > T0 + 1).numpy(), TIMES > T0 + 1)
    assert limit.numpy().dtype == np.float64


def test_large_plain_integers_stay_exact(device):
    g, never = timed(device), 2**63 - 1

    assert_exact(F.where(g.edata["t"] > T0, T0 + 1, 3).numpy(), np.where(TIMES > T0, T0 + 1, 3))
    assert_exact(ops.copy_e_min(g, TIMES, empty=never - 1), by_node(min, TIMES, never - 1))


def test_some_rows_of_an_integer_field_can_be_written(device):
    g = timed(device)

    g.pull([0, 1], fn.copy_e("t", "m"), fn.max("m", "born"))

    assert_exact(g.ndata["born"].numpy(), [*by_node(max, TIMES)[:2], *BORN[2:].tolist()])


def test_vmap_keeps_large_members_exact():
    times = torch.tensor([[1, 2], [T0 + 1, 5]])

    assert_exact(torch.vmap(lambda t: ops.segment_reduce([2], t, "max"))(times), [2, T0 + 1])


def test_wide_integers_meet_fractions():
    ones = np.ones((3, 2), "int64")
    t = fanin.value(ones)

    assert_array_equal((t + 0.5).numpy(), ones + 0.5)
    assert_array_equal(F.where(t > 0.5, np.nan, t).numpy(), ones * np.nan)


def test_an_overflow_keeps_its_place_in_an_order(device):
    t = fanin.value(np.array([2**32, 3]))

    assert_array_equal((F.minimum(t * t, 100) + 1).numpy(), [101, 10])
    assert_array_equal((F.sign(t * t) * 2).numpy(), [2, 2])
    assert_array_equal((ops.segment_reduce([2], t * t, "min", client=device) + 1).numpy(), [10])
    assert_array_equal((ops.segment_reduce([2], t * t, "max", client=device) - 1).numpy(), [2.0**64])


def test_a_sum_with_whole_floats_can_be_had_as_int64():
    later = fanin.value(np.array([T0 + 1])) + fanin.value(np.array([2.0]))

    assert_exact(later.astype("int64").numpy(), [T0 + 3])
