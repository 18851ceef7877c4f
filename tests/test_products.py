"""Typed matrix products and sparse algebra, on numbers that can be checked by eye."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fanin
from fanin import ops

A = np.float32([[1, 2], [3, 4], [5, 6]])
B = np.float32([[[1], [0]], [[0], [1]], [[10], [1]]])  # first column, second column, both


def test_each_row_takes_its_own_matrix(client):
    assert_array_equal(ops.segment_mm(A, B, [1, 0, 2], client=client), [[1], [34], [56]])
    assert_array_equal(ops.gather_mm(A, B, idx_b=[2, 1, 0], client=client), [[12], [4], [5]])
    assert_array_equal(ops.gather_mm(A, B, idx_a=[2, 2, 0], client=client), [[5], [6], [12]])
    scattered = ops.gather_mm(A, B, idx_a=[0, 1], idx_b=[0, 2], idx_c=[1, 1], num_rows=2, client=client)
    assert_array_equal(scattered, [[0], [35]])
    assert ops.segment_mm(A[:0], B, [0, 0, 0], client=client).shape == (0, 1)


def test_an_infinity_stays_in_its_own_row_and_column(client):
    a, b = np.float32([[np.inf, 1], [1, 1]]), np.float32([[[1, 1, 1], [1, np.inf, 1]]])

    assert_array_equal(ops.segment_mm(a, b, [2], client=client), [[np.inf] * 3, [2, np.inf, 2]])


def test_a_product_is_a_sorted_graph_that_keeps_cancelled_entries(client):
    a = client.create_graph(([2, 0, 0, 0], [1, 1, 2, 2]))
    b = client.create_graph(([1, 2, 1], [2, 0, 0]))

    c, weights = ops.csrmm(a, np.float32([5, 1, 2, 3]), b, np.float32([7, -1, 5]))

    assert_array_equal([*c.edges(), weights], [[0, 0, 2, 2], [0, 2, 0, 2], [0, 7, 25, 35]])
    assert_array_equal(ops.copy_e_sum(c, weights), [25, 0, 42])
    assert (len(c.ntypes), len(ops.csrmm(a, np.ones(4), b, np.ones(3), num_vtypes=2)[0].ntypes)) == (1, 2)


def test_stored_weights_give_lazy_weights(client):
    a = client.create_graph(([0, 1], [1, 0]))
    a.edata["w"] = np.float32([2, 3])

    c, weights = ops.csrsum([a, a.reverse()], [a.edata["w"], a.edata["w"]], name="sum")
    c.edata["w"] = weights

    assert_array_equal(client.graph("sum").edata["w"].numpy(), [5, 5])


def test_a_product_that_cannot_fit_is_refused_with_its_size():
    nodes = np.arange(2**20)
    g, ones = fanin.connect().create_graph((nodes, nodes * 0)), np.ones(len(nodes), np.float32)

    with pytest.raises(fanin.ResourceExhausted, match=r"at least [\d,]+ edges and needs [\d,]+ bytes"):
        ops.csrmm(g, ones, g.reverse(), ones)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, g, h: ops.segment_mm(A, B, [1, 2], client=c), "'seglen_a' has 2 rows, but there are 3"),
        (lambda c, g, h: ops.segment_mm(A, B, [1, 2, 3], client=c), "'seglen_a' adds up to 6"),
        (lambda c, g, h: ops.segment_mm(A, B, [1, 1, 1], b_trans=True, client=c), "'a' has 2 columns"),
        (lambda c, g, h: ops.segment_mm(A, B[0], [3], client=c), "pass 2 and 3"),
        (lambda c, g, h: ops.gather_mm(A, B, idx_b=[0, 3, 0], client=c), r"'idx_b'\[1\] is 3"),
        (lambda c, g, h: ops.gather_mm(A, B, idx_a=[-1], idx_b=[0], client=c), r"'idx_a'\[0\] is -1"),
        (lambda c, g, h: ops.gather_mm(A, B, idx_b=[0, 0, 0], idx_c=[0, 0, 0], client=c), "'num_rows'"),
        (lambda c, g, h: ops.csrmm(g, [1.0], h, [1.0]), "'a' has 2 destinations, but 'b' has 3 sources"),
        (lambda c, g, h: ops.csrmm(g, [1.0, 2.0], g, [1.0], name="c"), "'a_weights' has 2 rows"),
        (lambda c, g, h: ops.csrmm(g, [[1.0]], g, [1.0]), "one number per edge"),
        (lambda c, g, h: ops.csrsum([g, h], [[1.0], [1.0]]), r"'graphs\[1\]' is 3 by 3"),
        (lambda c, g, h: ops.csrsum([], []), "at least 1"),
        (lambda c, g, h: ops.csrmask(g, [1.0], h), r"\(2, 2\), but 'b' has \(3, 3\)"),
    ],
)
def test_bad_input_is_named_and_leaves_no_graph(client, call, message):
    with pytest.raises(fanin.InvalidArgument, match=message):
        call(client, client.create_graph(([0], [1])), client.create_graph(([0], [2])))

    assert client.graphs() == []


def test_rest_names_graphs_and_keeps_the_product(http):
    http.put("/v1/graphs/a", json={"src": [0, 1], "dst": [1, 0], "edata": {"w": [2, 3]}})
    call = {"a_weights": {"field": "w"}, "b": "a", "b_weights": [1, 10]}

    unnamed = http.post("/v1/graphs/a/ops/csrmm", json=call).json()
    http.post("/v1/graphs/a/ops/csrmm", json={**call, "name": "c", "store": "w"}).raise_for_status()
    total = http.post(
        "/v1/ops/csrsum", json={"graphs": ["a", "c"], "weights": [{"field": "w"}] * 2, "name": "s"}
    ).json()
    typed = http.post("/v1/ops/segment_mm", json={"a": A.tolist(), "b": B.tolist(), "seglen_a": [1, 0, 2]}).json()

    assert unnamed["out"]["data"] == [20, 3]
    assert http.delete(f"/v1/graphs/{unnamed['graph']['name']}").status_code == 204
    assert total["out"]["data"] == [20, 2, 3, 3]
    assert typed["out"]["data"] == [[1], [34], [56]]
