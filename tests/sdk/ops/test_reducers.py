"""The reducers that keep more than a running sum or extreme."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fanin
from fanin import fn, ops
from tests.support import samples
from tests.support.samples import assert_close, exact

IN_TORCH = {
    "var": lambda x: x.var(0, correction=0),
    "std": lambda x: x.std(0, correction=0),
    "logsumexp": lambda x: x.logsumexp(0),
    "prod": lambda x: x.prod(0),
}
each_reducer = pytest.mark.parametrize("reducer", IN_TORCH)


def by_torch(reducer, messages, groups, count):
    rows = [messages[torch.as_tensor(groups == group)] for group in range(count)]
    return torch.stack([IN_TORCH[reducer](x) if len(x) else x.sum(0) for x in rows])


@pytest.mark.parametrize(
    ("reducer", "expected"),
    [("var", [1, 0, -1]), ("std", [1, 0, -1]), ("logsumexp", [3.126928, 4, -1]), ("prod", [3, 4, -1])],
)
def test_two_messages_one_and_none(client, reducer, expected):
    g = client.create_graph(([0, 1, 2], [0, 0, 1]), num_nodes=3)
    x = np.array([1.0, 3.0, 4.0])

    assert_allclose(ops.gspmm(g, "copy_lhs", reducer, x, empty=-1), expected, rtol=1e-6)
    assert_allclose(ops.segment_reduce([2, 1, 0], x, reducer, empty=-1, client=client), expected, rtol=1e-6)


@each_reducer
@pytest.mark.parametrize(("shape", "dtype"), [((), "float32"), ((2, 9), "float64"), ((40,), "bfloat16")])
def test_values_and_gradients_are_torchs_on_a_graph_with_a_hub(device, reducer, shape, dtype):
    random = np.random.default_rng(0)
    src, dst = random.integers(30, size=3000), np.r_[np.zeros(2800, int), random.integers(29, size=200)]
    g = device.create_graph((src, dst), num_nodes=30)
    scale = 0.01 if reducer == "prod" else 1
    x, w = ((0.5 + scale * samples.tensor(random, (n, *shape), dtype)).requires_grad_() for n in (30, 3000))
    doubles = [each.detach().double().requires_grad_() for each in (x, w)]
    seed = samples.tensor(random, (30, *shape), dtype)

    out = ops.gspmm(g, "add", reducer, x, w)

    messages = doubles[0][src] + doubles[1]
    expected = by_torch(reducer, messages, dst, 30)
    assert_close(out, exact(expected), dtype)
    if dtype == "bfloat16":  # the gradient is taken at the messages as they are rounded
        expected = by_torch(reducer, messages + ((x[src] + w).double() - messages).detach(), dst, 30)
    wanted = torch.autograd.grad(expected, doubles, seed.double())
    for have, want in zip(torch.autograd.grad(out, (x, w), seed), wanted, strict=True):
        assert_close(have, exact(want), dtype)


def test_a_large_mean_does_not_swamp_the_variance(device):
    x = np.tile(np.float32([99_999, 100_001]), 2500)
    flat = np.full(5000, 1e30, np.float32)

    assert_allclose(ops.segment_reduce([5000], x, "var", client=device), [1], rtol=1e-2)
    assert_array_equal(ops.segment_reduce([4997, 3], flat, "std", client=device), [0, 0])


def test_logsumexp_takes_large_and_infinite_messages_as_torch_does(device):
    inf, nan = np.inf, np.nan
    rows = np.float32([[1000, 1000], [-inf, -inf], [-inf, 2], [inf, inf], [inf, 1], [nan, inf], [1, nan]])

    out = ops.segment_reduce([2] * 7, rows.ravel(), "logsumexp", client=device)

    assert_allclose(out, [1000.6931, -inf, 2, inf, inf, nan, nan], rtol=1e-6)


@each_reducer
def test_first_and_second_derivatives_hold_at_zeros(reducer):
    x = torch.tensor([2.0, 0, 3, 0, 0, 5, 0, 0, 0, 1, 4, 7], dtype=torch.float64, requires_grad=True)

    def reduce(x):
        return ops.segment_reduce([3, 3, 4, 0, 2], x, reducer)

    assert torch.autograd.gradcheck(reduce, x)
    assert torch.autograd.gradgradcheck(reduce, x)


def test_the_deviation_of_equal_messages_has_a_gradient_of_zero():
    x = torch.tensor([2.0, 2.0, 5.0], requires_grad=True)

    ops.segment_reduce([2, 1], x, "std").sum().backward()

    assert x.grad.tolist() == [0, 0, 0]


@each_reducer
def test_every_way_to_ask_gives_one_kernel_and_the_same_rows(reducer):
    g = fanin.graph(([0, 1, 2, 3, 1], [0, 0, 1, 1, 1]), num_nodes=4)
    g.ndata["x"] = x = torch.tensor([[1.0, 2], [3, 5], [4, 0], [2, 2]])
    options = {"correction": 0} if reducer in ("var", "std") else {}
    program = fanin.vertex_program(lambda v: getattr(v, reducer)(v.innbs.x))

    g.update_all(fn.copy_u("x", "m"), getattr(fn, reducer)("m", "builtin"))
    g.update_all(fn.copy_u("x", "m"), lambda nodes: {"own": getattr(nodes.mailbox["m"], reducer)(1, **options)})

    expected = by_torch(reducer, x[[0, 1, 2, 3, 1]], np.array([0, 0, 1, 1, 1]), 4)
    for out in (g.ndata["builtin"], g.ndata["own"], program(g, x=x), getattr(ops, f"copy_u_{reducer}")(g, x)):
        torch.testing.assert_close(out, expected)
    assert program.explain(g, x=x).count("stage") == 1
