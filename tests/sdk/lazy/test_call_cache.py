"""A repeated call reuses its program, and still answers for its own arguments."""

import gc
import math
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import fanin
from fanin import ops
from fanin.lazy.builder import Builder, FieldName

SCALE = 2.0
SETTINGS = {"scale": 2.0}


@pytest.fixture
def g():
    return fanin.connect(device="cpu").create_graph(([0, 1], [2, 2]))


@fanin.vertex_program
def scaled_by_global(v):
    return v.sum(v.innbs.x) * SCALE


@fanin.vertex_program
def scaled_by_setting(v):
    return v.sum(v.innbs.x) * SETTINGS["scale"]


@pytest.mark.parametrize(
    "call",
    [
        lambda g, x: ops.copy_u_sum(g, x),
        lambda g, x: ops.copy_u_max(g, torch.tensor(x), return_arg=True),
        lambda g, x: ops.segment_reduce(np.array([1, 2]), x),
        lambda g, x: ops.copy_u_sum(g, FieldName("x")),
        lambda g, x: scaled_by_global(g, x=x),
    ],
)
def test_a_second_call_builds_nothing(g, call, monkeypatch):
    g.ndata["x"] = x = np.float32([1, 2, 4])
    first = call(g, x)
    with monkeypatch.context() as patch:
        patch.setattr(Builder, "__init__", None)
        second = call(g, x.copy())

    assert_array_equal(second, first)


def test_operands_that_were_one_array_can_be_two(g):
    x, y = np.float32([1, 2, 4]), np.float32([0, 0, 10])

    assert_array_equal(ops.u_add_v(g, x, x), [5, 6])
    assert_array_equal(ops.u_add_v(g, x, y), [11, 12])


def test_numbers_that_compare_equal_are_told_apart(g):
    signs = [math.copysign(1, ops.copy_u_max(g, np.ones(3), empty=zero)[0]) for zero in (0.0, -0.0, 0.0)]

    assert signs == [1, -1, 1]


def test_another_graph_gets_its_own_result_and_its_own_checks(g):
    x = np.float32([1, 2, 4])
    assert_array_equal(ops.copy_u_sum(g, x), [0, 0, 3])

    assert_array_equal(ops.copy_u_sum(fanin.connect(device="cpu").create_graph(([2], [0])), x), [4, 0, 0])
    with pytest.raises(fanin.InvalidArgument, match="3 rows, but there are 2 nodes"):
        ops.copy_u_sum(g.client.create_graph(([0], [1])), x)


def test_a_field_may_change_its_shape_between_calls(g):
    for shape in [(3,), (3, 2), (3,)]:
        g.ndata["x"] = np.ones(shape)

        assert ops.copy_u_sum(g, FieldName("x")).numpy().shape == shape


def test_a_vertex_program_sees_its_surroundings_change(g, monkeypatch):
    x, factor = np.float32([1, 2, 4]), 2
    programs = scaled_by_global, scaled_by_setting, fanin.vertex_program(lambda v: v.sum(v.innbs.x) * factor)
    assert [program(g, x=x)[2] for program in programs] == [6, 6, 6]

    monkeypatch.setitem(globals(), "SCALE", 10.0)
    monkeypatch.setitem(SETTINGS, "scale", 10.0)
    factor = 10

    assert [program(g, x=x)[2] for program in programs] == [30, 30, 30]


def test_a_vertex_program_sees_the_graphs_size_and_private_fields(g):
    per_edge = fanin.vertex_program(lambda v: v.sum(v.innbs.x) / len(v.innbs.x))
    plus_own = fanin.vertex_program(lambda v: v.sum(v.innbs.x) + v.own)
    x, one_edge = np.float32([1, 2, 4]), g.client.create_graph(([1], [2]))

    assert [per_edge(each, x=x)[2] for each in (g, one_edge)] == [1.5, 2]
    for own, expected in ((x, 7), (np.zeros(3, np.float32), 3)):
        with g.local_scope():
            g.ndata["own"] = own
            assert plus_own(g, x=x)[2] == expected


def test_a_recipe_keeps_no_graph_or_array_alive():
    client, x = fanin.connect(device="cpu"), np.ones((3, 37))
    ops.copy_u_min(client.create_graph(([0, 1], [2, 2])), x)
    gone = weakref.ref(x)
    del x
    gc.collect()

    assert gone() is None
    assert client.info()["unnamed_graphs"] == 0


def _updated(g, x):
    g.ndata["x"] = x
    g.update_all(fanin.fn.copy_u("x", "m"), fanin.fn.sum("m", "out"))
    return g.ndata["out"]


@pytest.mark.parametrize("call", [ops.copy_u_sum, _updated, fanin.nn.GINConv()])
def test_a_batch_of_another_size_builds_nothing(call, monkeypatch):
    def ring(size):
        return fanin.graph((torch.arange(size), torch.arange(size).roll(1))), torch.arange(size * 2.0).view(size, 2)

    call(*ring(5))
    g, x = ring(9)
    expected = x.roll(-1, 0) + x * isinstance(call, torch.nn.Module)
    monkeypatch.setattr(Builder, "__init__", None)

    assert torch.equal(call(g, x), expected)


def test_a_heterograph_builds_nothing_the_second_time(monkeypatch):
    def run(users):
        g = fanin.heterograph({("user", "buys", "item"): ([0, users - 1], [1, 1]), ("item", "is", "item"): ([0], [1])})
        return ops.copy_u_sum(g, {"user": torch.arange(users * 1.0), "item": torch.tensor([10.0, 20])})

    run(4)
    monkeypatch.setattr(Builder, "__init__", None)

    assert run(7)["item"].tolist() == [0, 16]


def test_weights_of_another_shape_get_another_program():
    g = fanin.graph(([0, 1, 2, 3], [1, 2, 3, 0]))
    for width in (4, 5, 6, 4):  # the first is also the number of nodes
        layer, x = fanin.nn.GraphConv(width, 7), torch.randn(4, width)

        torch.testing.assert_close(layer(g, x), x.roll(1, 0) @ layer.weight)


@pytest.mark.parametrize("nested", [False, True])
def test_an_array_that_is_read_only_for_its_length_is_not_forgotten(g, nested):
    plain = fanin.vertex_program(lambda v, w: v.sum(v.innbs.x) / len(w))
    of_tuple = fanin.vertex_program(lambda v, w: v.sum(v.innbs.x) / len(w[0]))

    for size in (2, 4, 8):
        program, w = (of_tuple, (np.ones(size),)) if nested else (plain, np.ones(size))
        assert program(g, w, x=np.ones(3))[2] == 2 / size
