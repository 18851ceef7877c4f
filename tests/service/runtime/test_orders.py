"""Stored edge fields are copied once into the order that a walk reads them in, on either device."""

import gc

import numpy as np
import pytest
import torch

import fanin
from fanin import Client, ops
from fanin_kernels.targets.cpu import CpuTarget
from fanin_service.engine import Engine
from fanin_service.runtime.orders import FIELDS
from tests.support.emulator import EmulatedGpu

NODES, EDGES = 40, 700


@pytest.fixture(params=[CpuTarget, EmulatedGpu])
def g(request):
    target, random = request.param(), np.random.default_rng(0)
    target.copies_from_edges = 0
    with Client(Engine(target)) as client:
        graph = client.create_graph(tuple(random.integers(NODES, size=(2, EDGES))), num_nodes=NODES)
        graph.edata["w"] = random.random((EDGES, 1), np.float32)
        yield graph


def copied_bytes(g):
    gc.collect()
    return g.client.info()["derived"].get(FIELDS.name, 0) // (4 * EDGES) * 4 * EDGES


def assert_as_with_the_callers_weights(g):
    x, w = torch.arange(g.num_nodes() * 3.0).view(-1, 3).sin().requires_grad_(), g.edata["w"].torch().cpu()
    expected = ops.u_mul_e_sum(g, x, w)
    expected = expected, *torch.autograd.grad(expected.square().sum(), x)
    for _ in range(3):
        out = ops.u_mul_e_sum(g, x, g.edata["w"]).torch()
        assert all(map(torch.equal, (out, *torch.autograd.grad(out.square().sum(), x)), expected))


def test_each_side_gets_one_copy_and_no_bit_changes(g):
    assert_as_with_the_callers_weights(g)

    assert copied_bytes(g) == 2 * 4 * EDGES


@pytest.mark.parametrize(
    "write",
    [
        lambda g: g.edata.update(w=np.full((EDGES, 1), -2, np.float32)),
        lambda g: g.edges[[5]].data.update(w=np.float32([[100]])),
        lambda g: g.add_edges([1, 2], [3, 0], {"w": np.float32([[7], [8]])}),
        lambda g: g.remove_edges([0, 9]),
    ],
)
def test_a_copy_goes_with_the_version_that_it_was_made_from(g, write):
    assert_as_with_the_callers_weights(g)

    write(g)

    assert copied_bytes(g) <= 2 * 4 * EDGES
    assert_as_with_the_callers_weights(g)
    assert copied_bytes(g) <= 2 * 4 * EDGES


def test_a_field_that_is_read_once_is_not_copied(g):
    for scale in range(4):
        g.edata["w"] = np.full((EDGES, 1), scale, np.float32)
        ops.u_mul_e_sum(g, fanin.value(np.ones(NODES, np.float32)), g.edata["w"]).numpy()

    assert copied_bytes(g) == 0


def test_a_winner_is_still_named_by_its_edge_id(g):
    expected = ops.gspmm(g, "copy_rhs", "max", None, g.edata["w"].numpy(), return_arg=True)[-1]

    for _ in range(3):
        np.testing.assert_array_equal(
            ops.gspmm(g, "copy_rhs", "max", None, g.edata["w"], return_arg=True)[-1], expected
        )
