"""Programs of pairs, the best k, and named outputs."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import fanin
from fanin import InvalidArgument, ops
from fanin_service.serving import ranking

USERS, ITEMS = [f"u{i}" for i in range(7)], np.arange(100, 160)


def shop(client, name=None):
    """Its features are small integers, so that many scores tie."""
    random = np.random.default_rng(0)
    g = client.create_graph({("user", "buys", "item"): (np.resize(USERS, 60).tolist(), ITEMS)}, keyed=True, name=name)
    for ntype in g.ntypes:
        g.nodes[ntype].data["x"] = random.integers(-2, 3, (g.num_nodes(ntype), 3)).astype("f4")
    users, items = (g.nodes[ntype].data["x"] for ntype in ("user", "item"))
    return g, users, items + ops.copy_u_sum(g, users)


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize("score", [None, lambda a, b: (a * b).sum(1) - b[:, 0]], ids=["dot", "traced"])
def test_the_best_are_exact_with_ties_exclusions_candidates_and_new_nodes(client, score, keep, monkeypatch):
    monkeypatch.setattr(ranking, "_FIRST_BLOCK", 2), monkeypatch.setattr(ranking, "_QUERIES", 3)
    g, users, items = shop(client)
    g.deploy("rec", fanin.pairs(users, items, score), keep=keep)
    g.add_edges(["new", "u1"], [999, 999])
    g.remove_nodes([103], "item")
    keys, (src, dst), a, b = g.keys, g.edges(), users.numpy(), items.numpy()
    scores = a @ b.T - (b[:, 0] if score else 0)

    for k, among in ((5, None), (70, None), (3, [150, 999, 101, 120, 108])):
        found, best = g.top_k("rec", keys["user"], k, exclude="buys", among=among)

        for user, row in enumerate(scores):
            allowed = [i for i in np.argsort(-row, kind="stable") if i not in dst[src == user]]
            allowed = [i for i in allowed if among is None or keys["item"][i] in among][:k]
            assert (found[user], best[user].tolist()) == (keys["item"][allowed].tolist(), row[allowed].tolist())
    assert_allclose(g.run("rec", pairs=(["u2", "new"], [100, 999])), scores[[2, -1], [0, -1]])


def test_json_asks_for_pairs_and_the_best(http, url):
    g, users, items = shop(fanin.connect(url), "shop")
    g.deploy("rec", fanin.pairs(users, items))
    route = "/v1/graphs/shop/programs/rec/run"

    best = http.post(route, json={"nodes": ["u0"], "top_k": 2, "exclude": "buys"}).json()
    scored = http.post(route, json={"pairs": [["u0", item] for item in best["items"][0]]}).json()

    assert scored["out"]["data"] == best["scores"][0] and len(best["items"][0]) == 2


def test_a_score_may_use_torchs_layers():
    g, users, items = shop(fanin.connect())
    layer = torch.nn.Linear(3, 1)
    g.deploy("rec", fanin.pairs(users, items, lambda a, b: layer(a * b)))

    expected = layer(users.torch()[:1] * items.torch()[:1]).detach()[:, 0]
    assert_allclose(g.run("rec", pairs=(["u0"], [100])), expected, rtol=1e-5)


def test_named_outputs_come_back_as_a_dict(client):
    g, _, items = shop(client)
    g.deploy("both", {"embedding": items, "buyers": g.in_degrees(lazy=True)})

    for nodes, rows in ((None, slice(None)), ([102, 101], [2, 1])):
        found = g.run("both", nodes)
        assert_allclose(found["embedding"], items.numpy()[rows])
        assert set(found["buyers"].tolist()) == {1}


def test_a_mistake_about_pairs_is_named(client):
    g, users, items = shop(client)
    g.deploy("rec", fanin.pairs(users, items)), g.deploy("plain", items)

    for call, cause in [
        (lambda: g.run("rec", ["u0"]), "is of pairs"),
        (lambda: g.top_k("plain", [100]), "is not of pairs"),
        (lambda: g.run("rec", pairs=(["u0"], [100, 101])), "1 sources, but 2"),
        (lambda: g.deploy("odd", fanin.pairs(users, items[:, :2])), "needs like rows"),
        (lambda: g.deploy("odd", fanin.pairs(users, items, lambda a, b: a * b)), "one number for each pair"),
        (lambda: g.deploy("odd", {"a": users, "b": items}), "the same nodes"),
    ]:
        with pytest.raises(InvalidArgument, match=cause):
            call()


def test_as_of_a_time_only_the_neighbours_of_that_time_are_excluded(client):
    g = client.create_graph({("u", "buys", "i"): (["a", "a", "b"], ["x", "y", "z"])})
    g.edata["t"] = np.array([1, 10, 2])
    g.set_time("t")
    g.deploy("r", fanin.pairs(g.out_degrees(lazy=True), g.in_degrees(lazy=True)))

    assert (
        g.top_k("r", ["a"], exclude="buys", as_of=5)[0]
        == g.top_k("r", ["a"], exclude="buys", as_of=[5])[0]
        == [["z", "y"]]
    )
    with pytest.raises(fanin.InvalidArgument, match="one time for all"):
        g.top_k("r", ["a", "b"], as_of=[0, 99])
