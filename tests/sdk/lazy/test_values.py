import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fanin
from fanin import functional as F
from fanin import ops
from fanin.ir import functions

X = np.arange(24, dtype=np.float64).reshape(4, 2, 3) - 7
ROW, MATRIX = np.array([1.0, -2, 3]), np.arange(6.0).reshape(3, 2)


@pytest.fixture
def g(client):
    graph = client.create_graph(([0, 1, 3], [2, 2, 0]))
    graph.ndata["x"] = X
    return graph


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: (2 - x * 3) / (1 + abs(x)) ** 2,
        lambda x: ROW * x + X,
        lambda x: x - X[:1],
        lambda x: np.maximum(np.tanh(x), ROW) * (x > ROW),
        lambda x: ((x > 0) & ~(x == 4)) * -x,
        lambda x: x @ MATRIX,
        lambda x: x @ ROW,
        lambda x: x.sum(-1) + x.sum(2),
        lambda x: x.sum(1, keepdims=True) * x,
        lambda x: x - x.mean(0),
        lambda x: x.mean((0, 2), keepdims=True),
        lambda x: x.sum(),
        lambda x: x.reshape(-1, 6)[:, 1:5:2],
        lambda x: x.reshape(4, -1, 1)[[3, 0, 3]],
        lambda x: x[1:3, -1, None],
        lambda x: x[2][1],
        lambda x: x[np.array([True, False, False, True])][..., 0],
        lambda x: (x / 2).astype("int32"),
    ],
)
def test_a_value_means_what_the_same_numpy_would(g, expression):
    value, expected = expression(g.ndata["x"]), expression(X)

    assert (value.shape, value.dtype) == (expected.shape, expected.dtype)
    assert_allclose(value.numpy(), expected, rtol=1e-13)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 2e-15)])
def test_functions_match_torch_over_their_whole_range(device, dtype, tolerance):
    magnitudes = torch.cat([torch.logspace(-30, 3, 400), torch.tensor([0, 88.7, 103, 709.7, torch.inf, torch.nan])])
    x = torch.cat([magnitudes, -magnitudes]).to(dtype)
    g = device.create_graph(([], []), num_nodes=len(x))
    g.ndata["x"] = x
    names = [*functions.UNARY, "leaky_relu", "elu", "softplus"]

    results = fanin.compute(*(getattr(F, name)(g.ndata["x"]) for name in names))

    for name, result in zip(names, results, strict=True):
        expected = (getattr(torch, name, None) or getattr(torch.nn.functional, name))(x.double()).to(dtype)
        assert_allclose(result, expected, rtol=tolerance, atol=torch.finfo(dtype).tiny, err_msg=name)


def test_functions_of_several_operands(g):
    x = g.ndata["x"]

    assert_array_equal(F.where(x > 0, x, ROW).numpy(), np.where(X > 0, X, ROW))
    assert_array_equal(F.clamp(x, -1, 2).numpy(), X.clip(-1, 2))
    assert_array_equal(F.cat([x, X[:, :1], 2 * x], 1).numpy(), np.concatenate([X, X[:, :1], 2 * X], 1))
    assert_array_equal(F.relu(ROW), [1, 0, 3])


def test_values_match_up_along_their_first_axis(g):
    scaled = g.ndata["x"] * g.in_degrees(lazy=True) + ROW

    assert_array_equal(scaled.numpy(), X * np.array([1, 0, 2, 0])[:, None, None] + ROW)
    assert_array_equal((g.ndata["x"] @ fanin.value(MATRIX)).numpy(), X @ MATRIX)


def test_a_whole_layer_is_stored_by_one_request(g, monkeypatch):
    hidden = F.relu(ops.copy_u_mean(g, g.ndata["x"]) @ MATRIX)
    sent, send = [], g.client.send
    monkeypatch.setattr(g.client, "send", lambda command: sent.append(send(command)) or sent[-1])

    g.ndata["h"] = hidden

    assert sent == [{"out": []}]
    assert_array_equal(g.ndata["h"][[2]].numpy(), np.maximum(X[:2].mean(0, keepdims=True) @ MATRIX, 0))


def test_a_field_serves_another_graph_of_the_same_nodes(g):
    other = g.client.create_graph(([2], [3]))

    assert_array_equal(ops.copy_u_sum(other, g.ndata["x"])[3].numpy(), X[2])


def test_a_value_never_silently_changes_meaning(g):
    array = np.ones(4)
    of_array, of_field = fanin.value(array) * array, g.ndata["x"] + 1
    array[:] = 5
    g.ndata["x"] = X + 1

    assert_array_equal(of_array.numpy(), np.ones(4))
    with pytest.raises(fanin.Conflict, match="'x' was reassigned"):
        of_field.numpy()


def test_results_share_no_memory_with_each_other(g):
    total = ops.copy_u_sum(g, g.ndata["x"])

    first, second, flat = fanin.compute(total, total, total.reshape(-1, 6))
    first[:] = np.nan

    assert_array_equal(second.reshape(4, 6), flat)
    assert not np.isnan(flat).any()


def test_explain_shows_one_stage_for_an_aggregation_and_its_activation(g):
    plan = F.relu(ops.u_mul_e_sum(g, g.ndata["x"], np.ones(3))).explain()

    assert plan.count("stage") == 1
    assert "destination-parallel, one pass" in plan


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (lambda g, x: x[[0, 4]].numpy(), r"'rows'\[1\] is 4, but there are 4 nodes"),
        (lambda g, x: x[[-1]].numpy(), r"'rows'\[0\] is -1"),
        (lambda g, x: x[:, 2], "2 is no index for an axis of 2"),
        (lambda g, x: x + np.ones(5), "do not broadcast"),
        (lambda g, x: (x + X[:3]).numpy(), "has 3 rows, but there are 4 nodes"),
        (lambda g, x: x + ops.copy_u(g, x), "needs the nodes"),
        (lambda g, x: x @ np.ones((2, 2)), r"rows of shape \(2, 3\) by a matrix of shape \(2, 2\)"),
        (lambda g, x: x.reshape(2, -1), "the rows must stay rows"),
        (lambda g, x: x.sum(3), "'axis' is 3"),
        (lambda g, x: bool(x > 0), "no truth value"),
        (lambda g, x: ops.copy_u_sum(fanin.connect().create_graph(([0], [3])), x), "different engines"),
    ],
)
def test_a_bad_expression_is_named(g, expression, message):
    with pytest.raises(fanin.InvalidArgument, match=message):
        expression(g, g.ndata["x"])


def test_a_float32_step_is_the_same_beside_float64_work(device):
    g = device.create_graph(([0, 1], [2, 2]))
    g.ndata["x"], g.edata["masked"] = np.float32([0.1, 1e8, 1]), np.float32([-np.inf, -np.inf])
    x, ones = g.ndata["x"], fanin.value(np.ones(3))

    assert ((x > 0.1) * ones).numpy().tolist() == [0, 1, 1]
    assert (((x + 1) - x) * ones).numpy()[1] == 0
    assert (x.astype("float16") == 0.1).numpy().tolist() == [True, False, False]
    attended = ops.u_mul_e_sum(g, ones, ops.edge_softmax(g, g.edata["masked"]))
    assert (ops.copy_u_sum(g, ones) + attended).numpy().tolist() == [0, 0, 2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_fused_attention_in_halves_has_weights_that_sum_to_one(device, dtype):
    g = device.create_graph(([0, 1], [2, 2]))
    query, ones = torch.tensor([[100, 33.3]] * 3, dtype=dtype), torch.ones(3, 8, dtype=dtype)

    out = ops.u_mul_e_sum(g, ones, ops.edge_softmax(g, F.leaky_relu(ops.u_dot_v(g, fanin.value(query), query) / 3)))

    assert out.torch()[2].tolist() == [1] * 8


def test_small_halves_keep_their_mean_and_large_integers_their_digits():
    assert_allclose(fanin.value(np.full((3, 4096), 1e-4, np.float16)).mean().numpy(), 1e-4, rtol=1e-3)
    assert F.cat([fanin.value([[2**60 + 1]]), np.int32([[1]])]).numpy().tolist() == [[2**60 + 1, 1]]


def test_a_loss_on_a_lazy_value_says_how_to_compute_it():
    with pytest.raises(fanin.InvalidArgument, match=r"cross_entropy.*\.torch\(\)"):
        torch.nn.functional.cross_entropy(fanin.value(torch.ones(2, 2)), torch.tensor([0, 1]))
