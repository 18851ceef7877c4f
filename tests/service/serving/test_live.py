"""Whatever a graph has been through, a deployed program answers as it would on that graph built afresh."""

import contextlib
import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import fanin
from fanin import ops
from fanin_service.engine import Engine
from fanin_service.serving import kept
from fanin_service.store.model import field, growth, key_index, trail
from tests.support.live import Model, random_program


def counts(g, name, word):
    return list(map(int, re.findall(rf"(\d+) (?:were )?{word}", g.explain(name).replace(",", ""))))


@pytest.mark.parametrize("seed", range(3))
def test_answers_follow_transactions_removals_expiry_evictions_and_restarts(device, seed, tmp_path, monkeypatch):
    if seed == 2:  # so that gaps are closed up, and the trail is cut
        for module in (field, growth, key_index):
            monkeypatch.setattr(module, "MOST_GAPS", 3)
        monkeypatch.setattr(trail, "_STRETCH", 1000)
    model, plain, random = Model(seed), fanin.connect(device="cpu"), np.random.default_rng(seed)

    def check(asked, state):
        fresh, users = state.graph(plain), list(state.nodes["user"])
        chosen, value = random.integers(len(users), size=5), random_program(fresh, seed)
        keys = [users[i] for i in chosen]
        assert_allclose(asked.run("model", keys), value.numpy()[chosen], atol=1e-9)
        if random.random() < 0.3:
            how = [{"as_of": 25, "window": 20}, {"fanout": 2, "prob": "w"}][random.integers(2)]
            assert_allclose(asked.run("model", keys, **how), value.at(keys, **how).numpy(), atol=1e-9)

    for life in range(3):
        engine = Engine(device._transport.target, data_dir=tmp_path, memory_limit="1GB")
        with fanin.Client(engine) as client:
            g = client.graph("shop") if life else model.graph(client, "shop")
            if not life:
                g.deploy("model", random_program(g, seed))
            for step in range(14):
                if (kind := random.integers(10)) < 4:
                    model.change(g)
                elif kind < 8:
                    with g.transaction() as tx:
                        changed = model.copy()
                        for _ in range(random.integers(1, 5)):
                            changed.change(tx)
                        check(tx, changed)
                        model = changed if kind < 6 else tx.discard() or model
                elif kind == 8:
                    model.expire(g, 4 * life + step // 3)
                else:
                    g.compact() if step % 2 else engine.catalog.ledger.evict(engine.catalog.find(g.ref))
                check(g, model)
            check(g, model)
            assert list(g.keys["user"]) == list(model.nodes["user"]) and list(g.keys["item"]) == list(
                model.nodes["item"]
            )
            for etype, edges in model.edges.items():
                assert g.edges[etype].data["w"].numpy().tolist() == [edge["w"] for edge in edges]
            assert sum(counts(g, "model", "computed")) > 0


def chain(client, count=50, **options):
    g = client.create_graph((np.arange(count - 1), np.arange(1, count)))
    g.ndata["x"] = np.arange(float(count))
    g.deploy("twice", ops.copy_u_sum(g, ops.copy_u_sum(g, g.ndata["x"]) + 1), **options)
    return g


def test_a_change_makes_stale_only_the_rows_that_read_it(client):
    g = chain(client)
    g.run("twice", np.arange(50))

    g.update_rows("x", [10], [100.0])

    assert counts(g, "twice", "of 50 rows") == [48, 47]
    assert g.run("twice", [12, 30]).tolist() == [101, 29]
    assert counts(g, "twice", "computed") == [51, 51] and counts(g, "twice", "reused")[1] == 1


def test_a_large_graph_is_filled_when_it_is_deployed_and_when_a_request_needs_most_of_it(device, monkeypatch):
    monkeypatch.setattr(kept, "SMALL_FIELD", 10)
    g = chain(device)
    assert counts(g, "twice", "of 50 rows") == [50, 50]

    g.remove_nodes([0])
    g.ndata["x"] = np.ones(49)

    assert g.run("twice", np.arange(49)).tolist() == [0, 1] + [2] * 47


@pytest.mark.parametrize(
    ("options", "engine", "cause"),
    [
        ({"keep": False}, {}, "keep=False"),
        ({"fanout": 3}, {}, "sampled"),
        ({}, {"memory_limit": "1100KB"}, "memory limit"),
    ],
)
def test_without_kept_layers_the_answer_is_the_same(options, engine, cause):
    with fanin.connect(device="cpu", **engine) as client:
        g = chain(client, 10_000, **options)

        assert g.run("twice", [12]).tolist() == [11] and cause in g.explain("twice")


def test_a_program_that_needs_every_row_keeps_nothing():
    g = chain(fanin.connect())
    total = ops.copy_u_sum(g, g.ndata["x"])
    g.deploy("centred", total - total.mean(0))
    g.run("centred", [1])

    g.update_rows("x", [40], [90.0])

    assert_allclose(g.run("centred", [1]), -(total.numpy().mean()))
    assert "no layer is kept" in g.explain("centred")


def test_a_table_of_weights_follows_the_nodes_through_a_restart(tmp_path):
    with contextlib.closing(fanin.connect(data_dir=tmp_path)) as client:
        g = client.create_graph((["a", "b"], ["c", "c"]), name="g")
        g.deploy("total", ops.copy_u_sum(g, fanin.value(np.float32([1, 2, 4])) * 10))
        g.add_edges(["d", "c"], ["c", "d"])
        g.remove_nodes(["a"])
        assert g.run("total", ["c", "d"]).tolist() == [20, 40] and g.run("total").tolist() == [0, 20, 40]

    assert fanin.connect(data_dir=tmp_path).graph("g").run("total", ["c", "d"]).tolist() == [20, 40]


@pytest.mark.parametrize("by_field", [True, False])
def test_an_embedding_that_is_looked_up_gives_a_new_node_zeros(by_field):
    g, table = fanin.connect().create_graph(([0, 1], [1, 2])), torch.nn.Embedding(3, 2)
    g.ndata["id"] = ids = torch.tensor([2, 0, 1])
    g.deploy("p", ops.copy_u_sum(g, table(g.ndata["id"] if by_field else fanin.value(ids))))
    g.add_nodes(1, {"id": [3]}), g.add_edges([3], [0])

    for nodes in (None, range(4)):
        np.testing.assert_array_equal(g.run("p", nodes), [[0, 0], *table(ids[:2]).tolist(), [0, 0]])


def test_weights_by_edge_give_a_few_rows_what_they_give_a_full_pass():
    g = fanin.connect().create_graph(([0, 1, 2], [3, 4, 5]))
    g.deploy("p", ops.copy_e_sum(g, fanin.value(np.array([10.0, 20, 30]))))
    g.run("p", [3, 4, 5]), g.remove_edges([0]), g.add_edges([0], [3])

    assert g.run("p", [3, 4, 5]).tolist() == g.run("p")[3:].tolist()


def test_nodes_that_go_between_two_deployments_leave_no_trace():
    g = fanin.connect().create_graph((np.arange(1, 70_000), np.arange(69_999)))
    g.ndata["x"] = np.arange(70_000.0)
    g.deploy("p", ops.copy_u_sum(g, g.ndata["x"]))
    g.remove_nodes([69_990]), g.undeploy("p"), g.remove_nodes(range(14_000))
    g.deploy("p", ops.copy_u_sum(g, g.ndata["x"]))

    assert g.run("p", [0, 9]).tolist() == [14_001, 14_010]
