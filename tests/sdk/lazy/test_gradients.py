import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import fanin
from fanin import functional as F
from fanin import ops, value
from fanin.ir import functions

EDGES = [0, 1, 0, 1, 3, 2], [2, 2, 2, 1, 0, 0]  # 4 nodes, of which the last has no in-edges
INDEX, LENGTHS = [2, 0, 2, 2, 0, 3], [2, 0, 4]


def on_values(expression):
    return lambda g, *tensors: expression(g, *map(value, tensors)).torch()


def typed(g):
    edges = {("a", "r", "b"): EDGES, ("b", "s", "b"): ([0, 1], [2, 1]), ("b", "t", "a"): ([0, 2], [1, 1])}
    return g.client.create_graph(edges)


def across_relations(reducer):
    def call(g, a, b, r, s, t):
        return tuple(ops.gspmm(typed(g), "mul", reducer, {"a": a, "b": b}, {"r": r, "s": s, "t": t}).values())

    return call, (4, 2), (3, 2), (6, 1), (2,), (2, 2)


# Each is a function of the graph and some tensors, and then those tensors' shapes.
OPERATORS = {
    **{
        f"u_{op}_e_{reducer}": (getattr(ops, f"u_{op}_e_{reducer}"), (4, 2, 1), (6, 3))
        for op, reducer in [("add", "mean"), ("sub", "min"), ("mul", "sum"), ("mul", "max"), ("div", "mean")]
    },
    "copy_u_max": (ops.copy_u_max, (4, 2)),
    "copy_e_sum": (ops.copy_e_sum, (6,)),
    "copy_v": (ops.copy_v, (4, 2)),
    "u_dot_v": (ops.u_dot_v, (4, 2, 3), (4, 3)),
    "e_div_v": (ops.e_div_v, (6, 1, 3), (4, 2, 3)),
    "u_mul_v of one tensor": (lambda g, x: ops.u_mul_v(g, x, x), (4, 2)),
    "edge_softmax": (ops.edge_softmax, (6, 2)),
    "edge_softmax of some edges": (lambda g, x: ops.edge_softmax(g, x, [4, 0, 2], "src"), (3,)),
    "segment mean": (lambda g, x: ops.segment_reduce(LENGTHS, x, "mean", client=g.client), (6, 2)),
    "segment min": (lambda g, x: ops.segment_reduce(LENGTHS, x, "min", client=g.client), (6, 2)),
    "segment_softmax": (lambda g, x: ops.segment_softmax(LENGTHS, x, client=g.client), (6, 2)),
    "scatter_add": (lambda g, x: ops.scatter_add(x, INDEX, 5, client=g.client), (6, 2)),
    "segment_mm": (lambda g, a, b: ops.segment_mm(a, b, LENGTHS, b_trans=True, client=g.client), (6, 2), (3, 3, 2)),
    "gather_mm": (
        lambda g, a, b: ops.gather_mm(a, b, idx_a=EDGES[0], idx_b=INDEX, idx_c=EDGES[1], num_rows=3, client=g.client),
        (4, 2),
        (4, 2, 3),
    ),
    "csrmm": (lambda g, a, b: ops.csrmm(g, a, g, b)[1], (6,), (6,)),
    "csrsum": (lambda g, a, b: ops.csrsum([g, g.reverse()], [a, b])[1], (6,), (6,)),
    "csrmask": (lambda g, a: ops.csrmask(g, a, g.reverse()), (6,)),
    "mean across relations": across_relations("mean"),
    "max across relations": across_relations("max"),
    "softmax across relations": (
        lambda g, r, s, t: tuple(ops.edge_softmax(typed(g), {"r": r, "s": s, "t": t}).values()),
        *[(6,), (2,), (2,)],
    ),
    "layer": (
        lambda g, x, w, b: F.tanh(ops.copy_u_mean(g, value(x) @ w) + b)[[3, 0, 0]].torch(),
        *[(4, 2), (2, 3), (3,)],
    ),
    "shared parameter on edges": (lambda g, x, a: (ops.u_add_v(g, value(x), x) * a).sum(-1).torch(), (4, 3), (3,)),
    "slices and cat": (on_values(lambda g, x: F.cat([x[:, 1::2], x[:, :1] * x[:, 2:]]).reshape(-1, 5, 1)), (4, 5)),
    "sums over rows": (on_values(lambda g, x: x * x.mean(0) + x.sum() + x[1]), (4, 2)),
    "smooth functions": (
        on_values(lambda g, x: F.gelu(x) * F.silu(x) + F.sin(x) / F.cos(x / 4) + F.expm1(x) + F.softplus(-x)),
        (4, 2),
    ),
    "roots and logarithms": (
        on_values(lambda g, x, y: F.log(x) * F.sqrt(y) + F.rsqrt(x) * F.log1p(y) + x**y + x**3),
        (4,),
        (4,),
    ),
    "piecewise functions": (
        on_values(
            lambda g, x, y: F.maximum(x, y) * F.minimum(x, 1) + F.relu(x - 1) * abs(1 - y) + F.elu(x - y) * F.floor(y)
        ),
        *[(4, 2), (4, 2)],
    ),
}


def inputs_for(shapes):
    random = torch.Generator().manual_seed(0)
    return [(0.5 + torch.rand(shape, dtype=torch.float64, generator=random)).requires_grad_() for shape in shapes]


def test_every_elementwise_function_has_torchs_gradient():
    inputs = {name: inputs_for([(5,)] * functions.ARITY[name]) for name in (*functions.UNARY, *functions.BINARY)}
    leaves = [x for operands in inputs.values() for x in operands]
    ours = fanin.compute(*(getattr(torch, name)(*map(value, operands)) for name, operands in inputs.items()))
    floored = {"floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor")}  # torch's own has no gradient
    theirs = [floored.get(name, getattr(torch, name))(*operands) for name, operands in inputs.items()]

    torch.testing.assert_close(*(torch.autograd.grad(sum(outs).sum(), leaves) for outs in (ours, theirs)))


@pytest.mark.parametrize("name", OPERATORS)
def test_first_and_second_derivatives_match_finite_differences(name):
    (call, *shapes), g = OPERATORS[name], fanin.connect().create_graph(EDGES)

    assert gradcheck(lambda *tensors: call(g, *tensors), inputs_for(shapes))
    assert gradgradcheck(lambda *tensors: call(g, *tensors), inputs_for(shapes))


@pytest.mark.parametrize("name", OPERATORS)
def test_a_service_gives_the_same_derivatives(http, url, name):
    call, *shapes = OPERATORS[name]

    def derivatives(client):
        tensors = inputs_for(shapes)
        outs = call(client.create_graph(EDGES), *tensors)
        loss = sum((out**2).sum() for out in (outs if isinstance(outs, tuple) else [outs]))
        first = torch.autograd.grad(loss, tensors, create_graph=True)
        return first + torch.autograd.grad(sum((each**2).sum() for each in first), tensors)

    with fanin.connect(url) as remote:
        torch.testing.assert_close(derivatives(remote), derivatives(fanin.connect()), rtol=0, atol=0)


@pytest.mark.parametrize("change", ["reassign", "delete field", "replace", "delete graph"])
@pytest.mark.parametrize("operator", [ops.u_mul_e_sum, ops.u_add_e_sum])
def test_a_change_between_forward_and_backward_is_a_conflict(client, operator, change):
    g, x = client.create_graph(EDGES, name="g"), torch.ones(4, requires_grad=True)
    g.edata["w"] = np.ones(6, np.float32)
    loss = operator(g, x, g.edata["w"]).torch().sum()
    g.ndata["unrelated"] = np.ones(4)
    loss.backward(retain_graph=True)

    {
        "reassign": lambda: g.edata.update(w=np.zeros(6, np.float32)),
        "delete field": lambda: g.edata.pop("w"),
        "replace": lambda: client.create_graph(EDGES[::-1], name="g", replace=True),
        "delete graph": g.delete,
    }[change]()

    with pytest.raises(fanin.Conflict):
        loss.backward()
    assert x.grad.tolist() == [2, 2, 1, 1]


def test_changing_an_operand_after_forward_never_gives_a_wrong_gradient():
    g, x = fanin.connect().create_graph(EDGES), torch.ones(4, requires_grad=True)
    array, tensor = np.ones(6, np.float32), torch.ones(6)
    of_array, of_tensor = ops.u_mul_e_sum(g, x, array), ops.u_mul_e_sum(g, x, tensor)

    array[:], tensor[:] = 5, 5

    assert torch.autograd.grad(of_array.sum(), x)[0].tolist() == [2, 2, 1, 1]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        of_tensor.sum().backward()


def test_a_large_result_can_be_changed_in_place(client):
    x = torch.ones(4, 2**15, requires_grad=True)

    ops.copy_u_sum(client.create_graph(EDGES), x).mul_(3).sum().backward()

    assert x.grad[:, -1].tolist() == [6, 6, 3, 3]


def test_an_infinity_on_a_losing_edge_leaves_the_gradient_finite(client):
    x, w = torch.tensor([1.0, 2, 0], requires_grad=True), torch.tensor([np.inf, 3], requires_grad=True)

    ops.u_mul_e_min(client.create_graph(([0, 1], [2, 2])), x, w).sum().backward()

    assert (x.grad.tolist(), w.grad.tolist()) == ([0, 3, 0], [0, 2])


def test_each_operand_gets_its_gradient_in_its_own_dtype(client):
    x, w = (
        torch.ones(4, dtype=torch.bfloat16, requires_grad=True),
        torch.ones(6, dtype=torch.float64, requires_grad=True),
    )

    ops.u_mul_e_sum(client.create_graph(EDGES), x, w).sum().backward()

    assert (x.grad.dtype, x.grad.tolist(), w.grad.tolist()) == (torch.bfloat16, [2, 2, 1, 1], [1] * 6)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_torchs_modes_give_the_eager_result(client, mode):
    g, (x, w) = client.create_graph(EDGES), (x.float() for x in inputs_for([(4, 3), (3, 3)]))

    def call():
        return ops.copy_u_sum(g, value(x) @ w).torch(), ops.segment_mm(x, w[None], [4], client=client)

    with mode():
        inside, tracked = call(), torch.is_grad_enabled()

    torch.testing.assert_close(inside, call(), rtol=0, atol=0)
    assert [out.requires_grad for out in inside] == [tracked] * 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
def test_a_compiled_model_trains_as_the_eager_one_does():
    g = fanin.connect().create_graph(EDGES)
    g.ndata["x"] = np.eye(4, dtype=np.float32)

    def model(weight):
        h = F.relu(ops.copy_u_mean(g, g.ndata["x"] @ weight.tanh())).torch()
        return ops.u_mul_e_sum(g, h, ops.edge_softmax(g, ops.u_dot_v(g, h, h))).square().sum() / g.num_edges()

    weight = torch.rand(4, 3, requires_grad=True)
    results = [(loss, torch.autograd.grad(loss, weight)) for loss in (model(weight), torch.compile(model)(weight))]

    torch.testing.assert_close(*results)


def test_a_half_gradient_is_summed_before_it_is_rounded(client):
    x = torch.ones(2, dtype=torch.float16, requires_grad=True)

    ops.copy_u_mean(client.create_graph(([0] * 5000, [1] * 5000)), x).backward(torch.tensor([0, 1e-4]).half())

    assert x.grad[0] == torch.tensor(1e-4).half()


def test_a_losing_edge_stays_out_of_deeper_and_second_derivatives():
    g = fanin.connect().create_graph(([0, 1], [2, 2]))
    x, w = torch.tensor([1.0, -1, 0], requires_grad=True), torch.tensor([2.0, 0], requires_grad=True)
    y = torch.tensor([[1, 1], [-np.inf, 1], [1, 1]], requires_grad=True)

    first = torch.autograd.grad((ops.u_div_e_max(g, x, w) ** 2).sum(), [x, w], create_graph=True)
    second = torch.autograd.grad(sum(each.sum() for each in first), [x, w])
    ops.copy_e_max(g, ops.u_dot_v(g, value(y), y)).torch().sum().backward()

    assert [each.tolist() for each in second] == [[0, 0, 0], [-0.125, 0]]
    assert y.grad.tolist() == [[1, 1], [0, 0], [1, 1]]


def test_a_masked_softmax_has_no_gradient_even_under_a_steep_loss():
    x = torch.tensor([-np.inf, -np.inf, -np.inf, 1], requires_grad=True)

    ops.segment_softmax([2, 2], x).sqrt().sum().backward()

    assert x.grad.tolist() == [0] * 4
