"""Plans that do less work than the program says, and give what it says."""

import pytest
import torch
from torch.nn.functional import leaky_relu, linear

import fanin
from fanin import Client, nn, ops
from fanin_kernels.targets.cpu import INSTRUCTION_SETS, CpuTarget, host_instruction_set
from fanin_service.engine import Engine
from tests.support.emulator import EmulatedGpu

NODES, EDGES = 30, 900
has_fma = pytest.mark.skipif(host_instruction_set() not in ("avx2", "avx512"), reason="torch multiplies on this host")


def edges():
    """Node 0 has a row that is cut, and the last node has no edge."""
    src, dst = torch.randint(NODES - 1, (2, EDGES), generator=torch.Generator().manual_seed(0))
    return src, dst.where(torch.arange(EDGES) > 600, 0)


def leaves(*shapes, dtype=torch.float64):
    random = torch.Generator().manual_seed(1)
    return [torch.randn(shape, generator=random, dtype=dtype, requires_grad=True) for shape in shapes]


def with_gradients(out, inputs):
    return out, *torch.autograd.grad(out.sin().sum(), inputs)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("kind", ["additive", "dot"])
def test_attentions_backward_pass_walks_the_edges_twice(device, kind):
    (src, dst), width = edges(), 1 if kind == "additive" else 5
    g, given = device.create_graph((src, dst), num_nodes=NODES), leaves(*[(NODES, 2, n) for n in (width, width, 5)])
    left, right, h = map(fanin.value, given)
    scores = leaky_relu(ops.u_add_v(g, left, right)) if kind == "additive" else ops.u_dot_v(g, left, right)
    attended = ops.u_mul_e_sum(g, h, ops.edge_softmax(g, scores))

    a, b, x = given[0][src], given[1][dst], given[2][src]
    weights = (leaky_relu(a + b) if kind == "additive" else (a * b).sum(-1, keepdim=True)).exp()
    weights = weights / weights.new_zeros(NODES, 2, 1).index_add(0, dst, weights)[dst]
    expected = x.new_zeros(NODES, 2, 5).index_add(0, dst, weights * x)

    plan = attended.explain(backward=True)
    assert plan.count("one pass over the edges") == 2 and "two passes" not in plan, plan
    torch.testing.assert_close(with_gradients(attended.torch().cpu(), given), with_gradients(expected, given))


@pytest.mark.parametrize("target", [CpuTarget, EmulatedGpu])
@pytest.mark.parametrize("options", [{}, {"regularizer": "basis", "num_bases": 2}])
def test_messages_of_one_node_and_type_are_summed_before_they_are_multiplied(target, options):
    x, norm = leaves((NODES, 6), (EDGES, 1))
    types, layer = torch.arange(EDGES) % 3, nn.RelGraphConv(6, 5, 4, **options).double()

    def run(groups_from_edges):
        (each := target()).groups_from_edges = groups_from_edges
        with Client(Engine(each)) as client:
            g = client.create_graph(edges(), num_nodes=NODES)
            found = with_gradients(layer(g, x, types, norm.detach()), [x, *layer.parameters()])
            types[:5] += 1  # the groups must follow
            changed = layer(g, x, types, norm.detach())
            types[:5] -= 1
            return (*found, changed), "edges by node and type" in client.info()["derived"]

    (by_edge, has_none), (by_group, has_groups) = run(10**9), run(0)

    assert has_groups and not has_none
    torch.testing.assert_close(by_group, by_edge)


@pytest.mark.parametrize("target", [CpuTarget, EmulatedGpu])
@pytest.mark.parametrize("near", [0, 1])
def test_a_typed_score_multiplies_once_for_each_node_and_type(target, near):
    x, y, matrices = given = leaves((NODES, 6), (NODES, 5), (4, 6, 5))
    ends, types, copies = edges(), torch.arange(EDGES) % 3, (ops.copy_u, ops.copy_v)
    (each := target()).groups_from_edges = 0
    expected = torch.einsum("ei,eio,eo->e", x[ends[near]], matrices[types], y[ends[1 - near]])

    with Client(Engine(each)) as client:
        g = client.create_graph(ends, num_nodes=NODES)
        product = ops.gather_mm(copies[near](g, fanin.value(x)), matrices, idx_b=types)
        scores = (product * copies[1 - near](g, fanin.value(y))).sum(1)

        torch.testing.assert_close(with_gradients(scores.torch(), given), with_gradients(expected, given))
        plans = ops.copy_e_max(g, scores).explain(), scores.explain(backward=True)
    assert [plan for plan in plans if f"[{EDGES}, 5]" in plan or f"[{EDGES}, 6]" in plan] == []


@pytest.mark.parametrize("rows", [3, 11])
@pytest.mark.parametrize("reducer", ["sum", "mean", "max"])
def test_a_sum_over_a_leading_axis_is_right_however_it_is_moved(device, rows, reducer):
    x, w = given = leaves((NODES, rows, 8), (EDGES, rows, 1))
    src, dst = edges()
    g, how = device.create_graph((src, dst), num_nodes=NODES), {"max": "amax"}.get(reducer, reducer)
    messages = (x[src] * w).sum(1)
    expected = x.new_zeros(NODES, 8).scatter_reduce(0, dst[:, None].expand(-1, 8), messages, how, include_self=False)

    out = ops.gspmm(g, "copy_rhs", reducer, None, ops.u_mul_e(g, fanin.value(x), w).sum(1))

    torch.testing.assert_close(with_gradients(out.torch().cpu(), given), with_gradients(expected, given))
    sums_edges_first = any("writes" in line and f"[{NODES}, {rows}, 8]" in line for line in out.explain().split("\n"))
    assert sums_edges_first == (rows > 8 and reducer != "max")


def test_a_typed_product_of_one_column_is_broadcast_before_it_is_summed():
    x, y, matrices = given = leaves((NODES, 6), (NODES, 5), (3, 6, 1))
    (src, dst), types = edges(), torch.arange(EDGES) % 3
    (target := CpuTarget()).groups_from_edges = 0
    column = torch.einsum("ei,eio->eo", x[src], matrices[types])
    expected = (column * y[dst]).sum(1), x.new_zeros(NODES, 5).index_add(0, dst, column.expand(-1, 5))

    with Client(Engine(target)) as client:
        g = client.create_graph((src, dst), num_nodes=NODES)
        product, own = (
            ops.gather_mm(ops.copy_u(g, fanin.value(x)), matrices, idx_b=types),
            ops.copy_v(g, fanin.value(y)),
        )

        torch.testing.assert_close(ops.copy_e_sum(g, product * torch.ones_like(own)).torch(), expected[1])
        scores = (product * own).sum(1).torch()
        torch.testing.assert_close(with_gradients(scores, given), with_gradients(expected[0], given))


def test_integers_are_summed_exactly_over_a_leading_axis_and_over_a_join(device):
    (src, dst), x = edges(), 2**55 + torch.arange(NODES * 3 * 8).view(NODES, 3, 8)
    g = device.create_graph((src, dst), num_nodes=NODES)
    sent, own = ops.copy_u(g, fanin.value(x)), ops.copy_v(g, fanin.value(x))

    assert torch.equal((sent + own).long().sum(1).torch().cpu(), (x[src] + x[dst]).sum(1))
    assert torch.equal(torch.cat([sent, own], 2).sum(2).torch().cpu(), (x[src] + x[dst]).sum(2))


def test_nested_sums_over_a_leading_axis_do_not_multiply_the_code():
    g, (x, w) = fanin.graph(edges(), num_nodes=NODES), leaves((NODES, 8, 8), (EDGES, 8, 1))
    messages, sizes = ops.u_mul_e(g, fanin.value(x), w), []
    for _ in range(4):
        messages = (messages - messages.mean(1, keepdims=True)).tanh()
        sizes.append(len(ops.copy_e_sum(g, messages).explain("source", backward=True)))

    assert sizes[-1] < 3 * sizes[0], sizes


@has_fma
@pytest.mark.parametrize("instructions", ["avx2", host_instruction_set()])
@pytest.mark.parametrize(
    ("rows", "k", "p", "dtype"),
    [(1, 1, 1, torch.float32), (13, 7, 41, torch.float64), (5003, 130, 70, torch.float32), (0, 4, 3, torch.float32)],
)
def test_a_dense_product_and_its_epilogue_are_torchs_with_any_threads(two_threads, instructions, rows, k, p, dtype):
    given = leaves((rows, k), (p, k), (p,), dtype=dtype)
    with Client(Engine(CpuTarget(INSTRUCTION_SETS[instructions]))) as client:
        g = client.create_graph((torch.arange(rows), torch.arange(rows)))

        def run():
            out = linear(ops.copy_u_sum(g, fanin.value(given[0])), *given[1:]).tanh()
            return with_gradients(out.torch(), given)

        on_two = run()
        torch.set_num_threads(1)
        on_one = run()

    assert all(map(torch.equal, on_one, on_two))
    exact = [x.detach().double().requires_grad_() for x in given]
    for found, expected in zip(on_two, with_gradients(linear(*exact).tanh(), exact), strict=True):
        torch.testing.assert_close(found.double(), expected, rtol=1e-4, atol=2e-3 if rows > 13 else 1e-6)


def test_a_layers_products_bias_and_activation_are_one_step():
    g, layer = fanin.connect(device="cpu").create_graph(edges()), nn.SAGEConv(4, 8, "mean", activation=torch.relu)
    g.ndata["x"] = torch.ones(NODES - 1, 4)

    with torch.no_grad():
        plan = layer(g, g.ndata["x"]).explain()

    assert plan.count("stage") == 2 and plan.count("reads  matmul(") == 2, plan


def test_a_weighted_sum_keeps_the_centring_that_it_was_given(device):
    g = device.create_graph(([0, 1], [2, 2]))
    scores, x = fanin.value(torch.tensor([0.0, 1])), fanin.value(torch.tensor([1e6 + 1, 1e6]))

    for centre in (ops.copy_e_max(g, x), ops.copy_e_sum(g, x * (1 - scores)) / ops.copy_e_sum(g, scores)):
        out = ops.copy_e_sum(g, ops.edge_softmax(g, scores) * (x - ops.copy_v(g, centre)))

        assert out.numpy().tolist() == pytest.approx([0, 0, -0.731059])
