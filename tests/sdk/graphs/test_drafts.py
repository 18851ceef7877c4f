"""A small graph stays in its handle until an engine needs it, and behaves as if it had not."""

import copy
import gc
import pickle

import pytest
import torch

import fanin
from fanin import ops
from fanin.graphs import drafts


def stored():
    gc.collect()
    return small().client.info()["unnamed_graphs"]


def small(shift=0):
    g = fanin.graph(([0, 1, 1], [2, 2, shift]))
    g.ndata["x"] = torch.tensor([1.0, 2, 4]) + shift
    return g


def total(g):
    return ops.copy_u_sum(g, g.ndata["x"]).tolist()


def test_only_the_batch_reaches_the_engine_and_it_leaves_with_its_handle():
    before, graphs = stored(), [small(i % 2) for i in range(4)]
    batch = fanin.batch(graphs)
    assert stored() == before and batch.batch_num_edges().tolist() == [3] * 4

    assert total(batch) == [2, 0, 3, 0, 3, 5] * 2
    assert stored() == before + 1
    del batch
    assert stored() == before


def test_an_edit_is_seen_by_every_later_use():
    g = small()
    twin = g.clone()

    g.add_edges([2], [1])

    assert g.num_edges() == 4 and total(g) == [2, 4, 3]
    assert total(fanin.batch([g, twin])) == [2, 4, 3, 2, 0, 3]
    assert total(pickle.loads(pickle.dumps(g))) == total(copy.deepcopy(g)) == [2, 4, 3]


def test_the_callers_ids_may_change_afterwards():
    src, dst = torch.tensor([0, 1]), torch.tensor([1, 0])
    g = fanin.graph((src, dst))

    src[0] = 10**9
    g.edges()[1][0] = 7

    assert [ends.tolist() for ends in g.edges()] == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("edges", "num_nodes", "cause"),
    [(([0, -1], [1, 1]), None, "-1"), (([0, 5], [1, 1]), 3, "5"), (([0], [1, 1]), None, "2"), (([0.5], [1]), 2, "int")],
)
def test_bad_edges_are_refused_at_once(edges, num_nodes, cause):
    with pytest.raises(fanin.InvalidArgument, match=cause):
        fanin.graph(edges, num_nodes=num_nodes)


def test_drafted_and_stored_graphs_batch_alike(monkeypatch):
    def made():
        edges = {("a", "r", "b"): ([0, 2], [1, 1]), ("b", "s", "a"): ([0], [1])}
        batch = fanin.batch([fanin.batch([fanin.heterograph(edges)] * 2), fanin.heterograph(edges, {"a": 5, "b": 2})])
        return [(batch.edges(etype=name), batch.batch_num_edges(name)) for name in "rs"], batch.batch_num_nodes("a")

    drafted = made()
    monkeypatch.setattr(drafts, "MOST_EDGES", 0)

    torch.testing.assert_close(drafted, made())
