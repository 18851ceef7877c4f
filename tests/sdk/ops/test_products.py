"""Typed matrix products and sparse algebra, on numbers that can be checked by eye."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch import Tensor

import fanin
from fanin import ops
from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.targets.devices import gpu_count
from fanin_service.engine import Engine
from fanin_service.runtime import workspace
from tests.support import emulator

A = np.float32([[1, 2], [3, 4], [5, 6]])
B = np.float32([[[1], [0]], [[0], [1]], [[10], [1]]])  # first column, second column, both
HALVES = [torch.float16, torch.bfloat16]


class WithTensorCores(emulator.EmulatedGpu):
    def image(self, source: str) -> bytes:
        return super().image((emulator.HERE / "wmma.h").read_text() + source)


class Watched:
    """Notes what a target allocates and launches."""

    def __init__(self) -> None:
        super().__init__()
        self.made, self.launches = [], 0

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        self.made.append(tensor := super().empty(shape, dtype))
        return tensor

    def launch(self, *arguments: object) -> None:
        self.launches += 1
        super().launch(*arguments)


class WatchedGpu(Watched, WithTensorCores):
    pass


class WatchedCpu(Watched, CpuTarget):
    pass


@functools.cache
def _card(kind: str) -> emulator.EmulatedGpu:
    return {"emulated": emulator.EmulatedGpu, "emulated tensor cores": WithTensorCores}[kind]()


@pytest.fixture(params=["emulated", "emulated tensor cores", *(["cuda"] if gpu_count() else [])])
def gpu(request):
    with (
        fanin.connect(device="cuda") if request.param == "cuda" else fanin.Client(Engine(_card(request.param))) as each
    ):
        yield each


def product_and_gradients(
    client: fanin.Client, a: Tensor, b: Tensor, types: Tensor, seed: Tensor
) -> tuple[Tensor, ...]:
    a, b = a.clone().requires_grad_(), b.clone().requires_grad_()
    if (types.diff() >= 0).all():
        out = ops.segment_mm(a, b, types.bincount(minlength=len(b)), client=client)
    else:
        out = ops.gather_mm(a, b, idx_b=types, client=client)
    return out.detach(), *torch.autograd.grad(out, (a, b), seed)


def in_float64(a: Tensor, b: Tensor, types: Tensor, seed: Tensor) -> tuple[Tensor, ...]:
    a, b, seed = a.double(), b.double(), seed.double()
    out, of_a, of_b = torch.empty_like(seed), torch.empty_like(a), torch.empty_like(b)
    for kind, matrix in enumerate(b):
        rows = types == kind
        out[rows], of_a[rows], of_b[kind] = a[rows] @ matrix, seed[rows] @ matrix.T, a[rows].T @ seed[rows]
    return out, of_a, of_b


def typed_case(
    lengths: list[int], k: int, p: int, dtype: torch.dtype, draw: Callable[..., Tensor], shuffled: bool = True
) -> tuple[Tensor, ...]:
    torch.manual_seed(k * p)
    types = torch.repeat_interleave(torch.tensor(lengths))
    a, b, seed = (draw(shape).to(dtype) for shape in [(len(types), k), (len(lengths), k, p), (len(types), p)])
    return a, b, types[torch.randperm(len(types))] if shuffled else types, seed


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


# Every side of a tile and width of a load, with several tiles and several slabs each way.
@pytest.mark.parametrize(
    ("case", "widths"), list(enumerate([(1, 1), (16, 8), (32, 24), (64, 40), (136, 144), (8, 72), (7, 70), (100, 16)]))
)
def test_a_product_of_halves_and_its_gradients_are_rounded_once(gpu, case, widths):
    dtype, (k, p) = HALVES[case % 2], widths
    # Whole numbers add exactly in float32, and these sums are too large to do so in a half.
    inputs = typed_case([0, 150, 1, 17, 0], k, p, dtype, lambda shape: torch.randint(-40, 41, shape), case % 3 > 0)

    for found, exact in zip(product_and_gradients(gpu, *inputs), in_float64(*inputs), strict=True):
        assert found.dtype == dtype
        assert torch.equal(found, exact.to(dtype))


@pytest.mark.parametrize("dtype", HALVES)
def test_a_product_of_random_halves_is_as_near_as_a_half_can_be_and_repeats(gpu, dtype):
    inputs = typed_case([3, 300, 40], 32, 24, dtype, torch.randn)

    first, second = product_and_gradients(gpu, *inputs), product_and_gradients(gpu, *inputs)

    for found, again, exact in zip(first, second, in_float64(*inputs), strict=True):
        torch.testing.assert_close(found.double(), exact, rtol=torch.finfo(dtype).eps / 2, atol=1e-4)
        assert torch.equal(found, again)


@pytest.mark.parametrize("dtype", HALVES)
def test_the_pieces_of_a_weight_gradient_are_kept_and_added_in_float32(gpu, dtype):
    a, b, types, seed = typed_case([1024], 16, 8, dtype, torch.ones)
    # The first and last pieces cancel. Each overflows a float16, and would swallow the ones in a bfloat16.
    a[:100], a[-100:] = 4096, -4096

    assert product_and_gradients(gpu, a, b, types, seed)[2].unique().tolist() == [824]


@pytest.mark.parametrize("poison", [np.inf, np.nan])
@pytest.mark.parametrize(("k", "p", "dtype"), [(16, 8, torch.bfloat16), (7, 70, torch.float16)])
def test_a_half_that_is_not_finite_reaches_only_its_own_results(gpu, poison, k, p, dtype):
    a, b, _, seed = inputs = typed_case([3, 140, 2, 5], k, p, dtype, torch.ones, shuffled=False)
    a[0, -1] = a[142, 0] = b[2, 0, -1] = seed[-1, 0] = poison

    for found, exact in zip(product_and_gradients(gpu, *inputs), in_float64(*inputs), strict=True):
        assert_array_equal(found.double(), exact)
        assert 0 < (~found.isfinite()).sum() < found.numel() / 4


@pytest.mark.parametrize(("rows", "k", "p"), [(0, 16, 8), (3, 0, 8), (3, 16, 0)])
def test_an_empty_product_of_halves_gives_zeros(gpu, rows, k, p):
    inputs = typed_case([rows, 0], k, p, torch.bfloat16, torch.ones)

    for found, exact in zip(product_and_gradients(gpu, *inputs), in_float64(*inputs), strict=True):
        assert torch.equal(found.double(), exact)


def test_many_small_types_of_halves_take_one_launch_a_product_and_no_float32_copy():
    target = WatchedGpu()
    inputs = typed_case([2] * 200, 16, 8, torch.bfloat16, torch.ones)

    found = product_and_gradients(fanin.Client(Engine(target)), *inputs)

    assert [x.unique().tolist() for x in found] == [[16], [8], [2]]
    assert target.launches == 3
    assert {tensor.dtype for tensor in target.made if tensor.is_floating_point()} == {torch.bfloat16}


@pytest.mark.parametrize(
    ("kind", "dtype", "rows"),
    [(WatchedGpu, torch.bfloat16, 2000), (WatchedGpu, torch.float32, 2000), (WatchedCpu, torch.bfloat16, 9000)],
    ids=["emulated-bfloat16", "emulated-float32", "cpu-bfloat16"],
)
def test_the_workspace_of_a_weight_gradient_counts_its_copies_and_partial_sums(kind, dtype, rows, monkeypatch):
    target, estimates, scratch = kind(), {}, workspace._scratch
    a, b, types, seed = typed_case([rows, 5], 64, 40, dtype, torch.ones, shuffled=False)

    def noted(bound, step):
        return estimates.setdefault(getattr(step, "op", None), scratch(bound, step))

    monkeypatch.setattr(workspace, "_scratch", noted)
    client = fanin.Client(Engine(target, memory_limit=2**28))
    out = ops.segment_mm(a, b.requires_grad_(), types.bincount(), client=client)
    target.made.clear()

    out.backward(seed)

    taken = sum(tensor.nbytes for tensor in target.made if tensor.is_floating_point()) - b.nbytes
    assert 0 < taken <= estimates["typed_outer"] <= 1.25 * taken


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
