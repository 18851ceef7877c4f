"""The operators on numbers that can be checked by eye."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fanin
from fanin import ops
from tests.support import reference

# Node 2 has parallel edges from 0, node 1 a self-loop, and node 0 no in-edges.
SRC, DST = np.array([0, 1, 0, 1]), np.array([2, 2, 2, 1])
X, W = np.float32([1, 10, 100]), np.float32([2, 3, 4, 5])


@pytest.fixture
def g(client):
    return client.create_graph((SRC, DST))


def test_parallel_edges_and_self_loops_count(g):
    assert_array_equal(ops.u_mul_e_sum(g, X, W), [0, 50, 36])
    assert_array_equal(ops.u_mul_e_mean(g, X, W), [0, 50, 12])


def test_winners_are_named_by_source_and_upload_order(g):
    out, arg_u, arg_e = ops.gspmm(g, "mul", "max", X, W, return_arg=True)

    assert_array_equal([out, arg_u, arg_e], [[0, 50, 30], [-1, 1, 1], [-1, 3, 1]])


def test_an_edge_of_minus_infinity_still_wins(g):
    out, _, arg_e = ops.copy_e_max(g, np.full(4, -np.inf, np.float32), return_arg=True)

    assert_array_equal([out, arg_e], [[0, -np.inf, -np.inf], [-1, 3, 0]])


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
def test_nan_propagates_from_any_position(client, reducer):
    values = np.float32([np.nan, 1, 2, 1, np.nan, 2, 1, 2, np.nan, 7])

    assert_array_equal(ops.segment_reduce([3, 3, 3, 1], values, reducer, client=client), [np.nan] * 3 + [7])


def test_softmax_keeps_a_nan_or_an_infinity_inside_its_group(client):
    scores = np.float32([1, np.nan, np.inf, 1, 2, 2, np.finfo(np.float32).min])

    assert_array_equal(ops.segment_softmax([2, 2, 2, 1], scores, client=client), [np.nan] * 4 + [0.5, 0.5, 1])


def test_softmax_over_chosen_edges_ignores_the_others(g):
    assert_allclose(ops.edge_softmax(g, np.log([3.0, 9.0, 1.0]), eids=[2, 3, 0]), [0.75, 1, 0.25])


def test_dot_keeps_a_last_axis_of_one(g):
    x = np.float32([[1, 2], [3, 4], [5, 6]])

    assert_array_equal(ops.u_dot_v(g, x, x), [[17], [39], [17], [25]])
    assert_array_equal(ops.u_dot_v(g, X, X), [100, 1000, 100, 100])


def test_every_named_form_is_the_operator_that_it_names():
    g, data = fanin.connect().create_graph((SRC, DST)), {"u": X, "e": W, "v": X + 1}
    at_edges = {"u": X[SRC], "e": W, "v": X[DST] + 1}
    checked = {"gspmm", "gsddmm", "edge_softmax"}

    def check(name, targets, expected):
        assert_allclose(getattr(ops, name)(g, *(data[target] for target in targets)), expected, rtol=1e-6)
        checked.add(name)

    for (lhs, rhs), op in itertools.product(itertools.permutations("uev", 2), [*reference.OPERATIONS, "dot"]):
        check(f"{lhs}_{op}_{rhs}", lhs + rhs, reference.message(op, at_edges[lhs], at_edges[rhs]))
    for target in "uev":
        check(f"copy_{target}", target, at_edges[target])
    for reducer in ("sum", "mean", "max", "min"):
        for op in reference.OPERATIONS:
            check(f"u_{op}_e_{reducer}", "ue", reference.reduce(reference.message(op, X[SRC], W), DST, 3, reducer))
        for target in "ue":
            check(f"copy_{target}_{reducer}", target, reference.reduce(at_edges[target], DST, 3, reducer))
    assert len(checked) == 3 + 30 + 3 + 24


@pytest.mark.parametrize(
    ("lhs", "rhs", "result"),
    [
        (torch.float16, torch.float32, torch.float32),
        (torch.float16, torch.bfloat16, torch.float32),
        (torch.float32, torch.float64, torch.float64),
        (torch.int64, torch.float16, torch.float16),
        (torch.uint8, torch.int32, torch.float64),
    ],
)
def test_mixed_types_promote(g, lhs, rhs, result):
    out = ops.u_mul_e_sum(g, torch.tensor(X).to(lhs), torch.tensor(W).to(rhs))

    assert out.dtype == result
    assert out.tolist() == [0, 50, 36]


def test_booleans_count_in_float64(g):
    out = ops.copy_u_sum(g, np.array([True, False, True]))

    assert out.dtype == np.float64
    assert_array_equal(out, [0, 0, 2])


def test_the_result_is_the_callers_kind_of_array(g):
    assert type(ops.u_mul_e_sum(g, X, W)) is np.ndarray
    assert type(ops.u_mul_e_sum(g, X, torch.tensor(W))) is torch.Tensor
    assert type(ops.u_mul_e_sum(g, fanin.value(X), W)) is fanin.Value


def test_any_memory_layout_is_read_rightly(g):
    x = np.arange(24, dtype=np.float32).reshape(3, 8)
    read_only, offset = x.copy(), torch.arange(-1.0, 24)[1:].view(3, 8)
    read_only.flags.writeable = False

    for layout in (np.asfortranarray(x), x[::-1].copy()[::-1], x.astype(">f4"), read_only, offset):
        assert_array_equal(ops.copy_u_sum(g, layout), [x[0] * 0, x[1], 2 * x[0] + x[1]])


def test_graphs_and_rows_may_be_empty(client):
    no_edges, no_nodes = client.create_graph(([], []), num_nodes=2), client.create_graph(([], []))
    x, nothing = np.ones((2, 3), np.float32), np.ones((0, 3), np.float32)

    out, arg_u, arg_e = ops.u_mul_e_max(no_edges, x, nothing, empty=4, return_arg=True)
    assert_array_equal([out, arg_u, arg_e], [4 * x, -x, -x])
    assert ops.u_dot_v(no_edges, x, x).shape == (0, 1)
    assert ops.edge_softmax(no_edges, nothing).shape == (0, 3)
    assert ops.copy_u_sum(no_nodes, nothing).shape == (0, 3)
    assert ops.copy_u_sum(no_edges, x[:, :0]).shape == (2, 0)
    assert ops.segment_reduce([], nothing, client=client).shape == (0, 3)
    assert_array_equal(ops.u_dot_v(client.create_graph(([0], [1])), x[:, :0], x[:, :0]), [[0]])


def test_a_row_longer_than_one_level_of_the_merge_tree(device):
    rows = np.arange(40_000, dtype=np.float64) % 1000

    assert_array_equal(ops.segment_reduce([1, 39_999], rows, client=device), [0, rows.sum()])
    assert ops.segment_reduce([1, 39_999], rows, "max", return_arg=True, client=device)[1].tolist() == [0, 999]
    assert_allclose(ops.segment_softmax([40_000], rows, client=device), reference.softmax(rows, rows * 0), atol=1e-15)


def test_large_results_are_right_and_never_share_a_pooled_buffer():
    nodes = np.arange(40_000)
    g = fanin.connect(device="cpu").create_graph((nodes, nodes[::-1]))
    x = np.random.default_rng(0).random((40_000, 64), np.float32)

    kept_view = ops.copy_u_sum(g, x)[5:]
    for scale in (2, 3):
        assert_array_equal(ops.copy_u_sum(g, x * scale), x[::-1] * scale)
        assert_array_equal(ops.u_add_v(g, x, x * scale), x + x[::-1] * scale)

    assert_array_equal(kept_view, x[::-1][5:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: ops.gspmm(g, "pow", "sum", X, W), "'op' is 'pow'"),
        (lambda g: ops.gspmm(g, "mul", "median", X, W), "'reduce_op' is 'median'"),
        (lambda g: ops.gspmm(g, "mul", "sum", X, None), "'rhs_data' is missing"),
        (lambda g: ops.gspmm(g, "mul", "sum", X, W[:3]), "'rhs_data' has 3 rows, but there are 4 edges"),
        (lambda g: ops.gspmm(g, "mul", "sum", X, 2.0), "'rhs_data' is a single number"),
        (lambda g: ops.u_mul_e_sum(g, np.ones((3, 2)), np.ones((4, 3))), r"\(2,\) and 'rhs_data' \(3,\)"),
        (lambda g: ops.copy_u_sum(g, X, return_arg=True), "'return_arg' needs max or min"),
        (lambda g: ops.copy_u_sum(g, X, empty="none"), "'empty' is 'none'"),
        (lambda g: ops.copy_u_sum(g, X.astype(complex)), "'lhs_data' has dtype complex128"),
        (lambda g: ops.copy_u_sum(g, [[1], [2, 3], [4]]), "'lhs_data' is not an array"),
        (lambda g: ops.copy_u_sum((SRC, DST), X), "'g' is"),
        (lambda g: ops.gsddmm(g, "add", X, X, "u", "w"), "'rhs_target' is 'w'"),
        (lambda g: ops.u_dot_v(g, np.ones((3, 1)), np.ones((3, 4))), "dot needs last axes of one size"),
        (lambda g: ops.edge_softmax(g, W, norm_by="both"), "'norm_by' is 'both'"),
        (lambda g: ops.edge_softmax(g, W[:2], eids=[0, 4]), r"'eids'\[1\] is 4, but there are 4 edges"),
        (lambda g: ops.segment_reduce([1, 2], W, client=g.client), "'seglen' adds up to 3, but there are 4 rows"),
        (lambda g: ops.segment_reduce([5, -1], W, client=g.client), r"'seglen'\[1\] is -1"),
        (lambda g: ops.segment_reduce([2**63 - 1] * 2 + [6], W, client=g.client), r"'seglen'\[0\] is 922"),
        (lambda g: ops.segment_reduce([1.5, 2.5], W, client=g.client), "'seglen' holds float64"),
        (lambda g: ops.segment_reduce(None, W, offsets=[0, 3, 2, 4], client=g.client), r"'offsets'\[2\] is 2"),
        (lambda g: ops.segment_softmax(None, W, offsets=[1, 4], client=g.client), r"'offsets'\[0\] is 1"),
        (lambda g: ops.segment_softmax([4], W, offsets=[0, 4], client=g.client), "either 'seglen' or 'offsets'"),
        (lambda g: ops.scatter_add(W, [0, 1, 2**32, 0], 3, client=g.client), r"'index'\[2\] is 4294967296"),
        (lambda g: ops.scatter_add(W, [0, 1], 3, client=g.client), "'index' has 2 rows, but there are 4"),
        (lambda g: ops.scatter_add(np.ones((1, 0)), [9], 3, client=g.client), r"'index'\[0\] is 9"),
        (lambda g: ops.scatter_add(W, DST, -3, client=g.client), "'num_rows' is -3"),
    ],
)
def test_bad_input_is_named_and_the_next_call_works(g, call, message):
    with pytest.raises(fanin.InvalidArgument, match=message):
        call(g)

    assert_array_equal(ops.copy_u_sum(g, X), [0, 10, 12])


def test_a_result_that_cannot_fit_is_refused_with_its_size():
    rows = np.ones((1, 2**20), np.float32)

    with pytest.raises(fanin.ResourceExhausted, match=r"needs [\d,]+ bytes"):
        ops.scatter_add(rows, [0], 2**24)
