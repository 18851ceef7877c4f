"""Each way of searching for near points finds those that comparing all the pairs at once does."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fanin
from fanin.interop import nearby


@pytest.fixture(params=["tree", "pairs"])
def x(request, monkeypatch):
    if request.param == "tree":
        pytest.importorskip("scipy")
    monkeypatch.setattr(nearby, "TREE_FROM", 1 if request.param == "tree" else 10**9)
    monkeypatch.setattr(nearby, "MOST_DISTANCES", 5000)
    return torch.randn(300, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.elements = max(self.elements, result.numel() if torch.is_tensor(result) else 0)
        return result


@pytest.mark.parametrize("sets", [1, 2, 10])
def test_the_nearest_points_are_found_a_few_at_a_time(x, sets):
    x = x.view(sets, -1, 3)
    expected = torch.cdist(x, x).topk(5, largest=False).indices + torch.arange(sets).view(-1, 1, 1) * x.shape[1]

    with Largest() as largest:
        g = fanin.knn_graph(x, 5)

    assert g.edges()[0].equal(expected.flatten()) and 0 < largest.elements <= 5000


@pytest.mark.parametrize(("p", "loops"), [(1, True), (2, False), (torch.inf, False)])
def test_the_points_in_range_are_found_a_few_at_a_time(x, p, loops):
    is_near = (torch.cdist(x, x, p) <= 0.4).fill_diagonal_(loops)

    with Largest() as largest:
        g = fanin.radius_graph(x, 0.4, p, loops)

    assert torch.stack(g.edges(), 1).equal(is_near.nonzero()) and 0 < largest.elements <= 5000


def test_a_point_at_exactly_the_radius_is_in_range(x):
    assert fanin.radius_graph([[0, 0], [3, 4], [9, 9]], 5).num_edges() == 2


def test_points_that_coincide_are_not_their_own_neighbours(x):
    src, dst = fanin.knn_graph(torch.zeros(40, 2), 3, exclude_self=True).edges()

    assert (src != dst).all() and dst.bincount().tolist() == [3] * 40


def test_float32_points_far_from_the_origin_keep_their_neighbours(x):
    x = (x + 10**4).float()
    exact = torch.cdist(x.double(), x.double(), compute_mode="donot_use_mm_for_euclid_dist")

    with torch.autocast("cpu"):
        src, dst = fanin.knn_graph(x, 4).edges()

    torch.testing.assert_close(exact[src, dst], exact.topk(4, largest=False).values.flatten(), atol=1e-4, rtol=0)


def test_distances_have_gradients(x):
    points = x[:30].requires_grad_()

    assert torch.autograd.gradcheck(lambda x: fanin.radius_graph(x, 1.0, get_distances=True)[1], points)


def test_too_large_a_k_is_lowered_with_a_warning():
    with pytest.warns(fanin.FaninWarning, match="only 2 neighbours"):
        assert fanin.knn_graph(torch.eye(3), 5, exclude_self=True).num_edges() == 6
