"""Small inputs on which other graph libraries have failed their users."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fanin
from fanin import ops

INF = np.inf


def star(client, edges):
    return client.create_graph((np.arange(1, edges + 1), np.zeros(edges, int)))


@pytest.mark.parametrize(("dtype", "total"), [(torch.float16, 5000), (torch.bfloat16, 4992)])
def test_a_half_precision_sum_does_not_stall_on_a_hub(client, dtype, total):
    out = ops.copy_u_sum(star(client, 5000), torch.ones(5001, dtype=dtype))

    assert out.dtype == dtype
    assert out[0] == total


def test_large_scores_do_not_overflow_softmax(client):
    out = ops.edge_softmax(client.create_graph(([0, 1], [2, 2])), np.float32([1000, 1001]))

    assert_allclose(out, [0.268941, 0.731059], atol=1e-6)


def test_masked_scores_weigh_nothing_even_when_all_are_masked(client):
    scores = torch.tensor([-INF, 3, -INF, -INF], requires_grad=True)

    out = ops.segment_softmax([2, 2], scores, client=client)
    out.backward(torch.tensor([1.0, 2, 3, 4]))

    assert out.tolist() == [0, 1, 0, 0]
    assert scores.grad.tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
def test_a_node_with_no_in_edges_gets_zero(client, reducer):
    g = client.create_graph(([0], [1]), num_nodes=3)

    assert_array_equal(ops.gspmm(g, "copy_lhs", reducer, np.float32([4, 5, 6]), None), [0, 4, 0])


def test_the_max_of_negatives_is_negative(client):
    assert_array_equal(ops.copy_u_max(client.create_graph(([0, 1], [2, 2])), np.float32([-3, -7, 9])), [0, 0, -3])


def test_a_real_infinity_is_not_mistaken_for_the_filler(client):
    g, distance, length = client.create_graph(([0], [1])), np.float32([INF, INF]), np.float32([2])

    assert_array_equal(ops.u_add_e_min(g, distance, length), [0, INF])
    assert_array_equal(ops.u_add_e_min(g, distance, length, empty=-1), [-1, INF])


def test_the_first_of_equals_wins_and_takes_the_whole_gradient(client):
    rows = torch.tensor([5.0, 5, 1, 0, -1], requires_grad=True)

    out, arg = ops.segment_reduce([3, 2], rows, "max", return_arg=True, client=client)
    out.sum().backward()

    assert (out.tolist(), arg.tolist()) == ([5, 0], [0, 3])
    assert rows.grad.tolist() == [1, 0, 0, 1, 0]


def test_a_relation_that_misses_a_node_does_not_win_its_max(client):
    g = client.create_graph({("n", "a", "n"): ([0], [2]), ("n", "b", "n"): ([1], [0])})

    assert_array_equal(ops.gspmm(g, "copy_lhs", "max", {"n": np.float32([-5, -1, 8])}, None)["n"], [-1, 0, -5])


def test_second_derivatives_and_repeated_backward(client):
    x = torch.tensor([1.0, 2, 0], requires_grad=True)
    loss = (ops.copy_u_sum(client.create_graph(([0, 1], [2, 2])), x) ** 2).sum()

    (first,) = torch.autograd.grad(loss, x, create_graph=True)
    (again,) = torch.autograd.grad(loss, x, retain_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x)

    assert (loss.item(), first.tolist(), again.tolist(), second.tolist()) == (9, [6, 6, 0], [6, 6, 0], [4, 4, 0])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
def test_a_compiled_function_gives_the_eager_result(client):
    @torch.compile(backend="aot_eager")
    def doubled_minimum(x):
        return 2 * ops.segment_reduce(torch.tensor([2, 1]), x + 0, "min", client=client)

    x = torch.tensor([4.0, 2, 9], requires_grad=True)
    out = doubled_minimum(x)
    out.sum().backward()

    assert (out.tolist(), x.grad.tolist()) == ([4, 18], [0, 2, 2])


ONE_EDGE = np.float32([[0, 3], [0, 0]])


@pytest.mark.filterwarnings("ignore:Sparse CS. tensor support is in beta")
@pytest.mark.parametrize(
    "edges",
    [
        lambda: ([0], [1]),
        lambda: ("csr", ([0, 1, 1], [1])),
        lambda: ("csc", ([0, 0, 1], [0])),
        lambda: scipy.sparse.coo_array(ONE_EDGE),
        lambda: scipy.sparse.csr_matrix(ONE_EDGE),
        lambda: scipy.sparse.csc_array(ONE_EDGE),
        lambda: torch.tensor(ONE_EDGE).to_sparse_coo(),
        lambda: torch.tensor(ONE_EDGE).to_sparse_csr(),
        lambda: torch.tensor(ONE_EDGE).to_sparse_csc(),
    ],
)
def test_direction_is_the_same_in_every_format(client, edges):
    assert_array_equal(ops.copy_u_sum(client.create_graph(edges()), np.float32([10, 20])), [0, 10])


def test_too_many_edges_are_refused_before_anything_is_allocated(client):
    src, dst = (np.broadcast_to(np.int32(node), 2**31 + 1) for node in (0, 1))

    with pytest.raises(fanin.ResourceExhausted, match="2,147,483,649, but the limit is 2,147,483,647"):
        client.create_graph((src, dst), num_nodes=2)


def test_ten_gigabytes_of_messages_are_never_held():
    script = """
        import re, numpy as np, fanin
        random, nodes = np.random.default_rng(0), np.arange(10_000, dtype=np.int32)
        edges = random.integers(0, 10_000, 10**7, dtype=np.int32), np.tile(nodes, 1000)
        g = fanin.connect(device="cpu").create_graph(edges)
        out = fanin.ops.u_mul_e_sum(g, np.ones((10_000, 256), np.float32), np.full(10**7, 0.5, np.float32))
        print(out.min(), out.max(), re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
    """
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True)

    least, most, peak_kilobytes = map(float, printed.split())
    assert least == most == 500
    assert peak_kilobytes < 2_000_000


def test_bad_ids_and_shapes_are_named_and_the_next_call_works(client):
    with pytest.raises(fanin.InvalidArgument, match=r"'dst'\[0\] is 3, but there are 3 nodes"):
        client.create_graph(([0], [3]), num_nodes=3)
    with pytest.raises(fanin.InvalidArgument, match=r"'dst'\[0\] is -1"):
        client.create_graph(([0], [-1]), num_nodes=3)
    g = client.create_graph(([0], [2]), num_nodes=3)
    with pytest.raises(fanin.InvalidArgument, match="'lhs_data' has 2 rows, but there are 3 nodes"):
        ops.copy_u_sum(g, np.float32([1, 2]))

    assert_array_equal(ops.copy_u_sum(g, np.float32([1, 2, 3])), [0, 0, 1])


def test_an_ill_conditioned_sum_has_the_same_bits_every_time(client):
    g, messages = star(client, 3000), np.tile(np.float32([1e8, 1, -1e8]), 1000)
    g.edata["m"] = messages
    total = ops.copy_e_sum(g, g.edata["m"])[:1]
    repeats = 3 if client.info()["hardware"] == "CUDA emulator" else 100

    assert len({total.numpy().tobytes() for _ in range(repeats)}) == 1


def test_the_thread_count_changes_no_bit():
    random = np.random.default_rng(0)
    edges = (2000 * random.random((2, 300_000)) ** 4).astype(int)
    x = random.normal(size=(2000, 24)).astype(np.float32)
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            g = fanin.connect(device="cpu").create_graph(edges, num_nodes=2000)
            scores = ops.u_dot_v(g, x, x)
            outs = ops.copy_u_sum(g, x), scores, ops.edge_softmax(g, scores), fanin.value(x).sum(0).numpy()
            results.append([out.tobytes() for out in outs])
    finally:
        torch.set_num_threads(threads)

    assert results[0] == results[1] == results[2]
