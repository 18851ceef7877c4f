"""Operators across relations, against the same edges merged into one graph."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import fanin
from fanin import ops
from fanin_kernels.targets.cpu import CpuTarget
from fanin_service.engine import Engine

NODES = {"item": 7, "lonely": 2, "shop": 3, "user": 5}
EDGES = {
    ("item", "like", "item"): 9,
    ("item", "sold by", "shop"): 6,
    ("shop", "stocks", "item"): 0,
    ("user", "buys", "item"): 20,
    ("user", "like", "item"): 8,
}
KEYS = [("item", "like", "item"), "sold by", "stocks", "buys", ("user", "like", "item")]
STARTS = dict(zip(NODES, np.cumsum([0, *NODES.values()]).tolist(), strict=False))


class Graphs:
    def __init__(self, client):
        random = np.random.default_rng(0)
        edges = {
            (u, r, v): (random.integers(0, NODES[u], n), random.integers(1, NODES[v], n))
            for (u, r, v), n in EDGES.items()
        }
        self.typed = client.create_graph(dict(reversed(edges.items())), num_nodes=NODES)
        ends = [np.array([src + STARTS[u], dst + STARTS[v]]) for (u, _, v), (src, dst) in edges.items()]
        self.merged = client.create_graph(np.concatenate(ends, 1), num_nodes=sum(NODES.values()))
        # Few distinct values, so that ties cross relations.
        self.x = torch.tensor(random.integers(1, 3, (sum(NODES.values()), 3)) * 1.0, requires_grad=True)
        self.w = torch.tensor(random.integers(1, 3, (sum(EDGES.values()), 1)) * 1.0, requires_grad=True)

    def by_type(self, x):
        return dict(zip(NODES, x.split(list(NODES.values())), strict=True))

    def by_relation(self, w):
        return dict(zip(KEYS, w.split(list(EDGES.values())), strict=True))

    def assert_same(self, typed, merged):
        torch.testing.assert_close(typed, merged)
        losses = (sum(out.sin().sum() for out in each.values()) for each in (typed, merged))
        torch.testing.assert_close(
            *(torch.autograd.grad(loss, [self.x, self.w], materialize_grads=True) for loss in losses)
        )


@pytest.fixture
def g(client):
    return Graphs(client)


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
def test_gspmm_reduces_over_all_relations_together(g, reducer):
    out = ops.gspmm(g.typed, "mul", reducer, g.by_type(g.x), g.by_relation(g.w), empty=-1)

    merged = g.by_type(ops.gspmm(g.merged, "mul", reducer, g.x, g.w, empty=-1))
    g.assert_same(out, {ntype: merged[ntype] for ntype in ("item", "shop")})


def test_winners_are_named_by_type_and_relation(g):
    _, arg_u, arg_e, arg_ntype, arg_etype = ops.u_mul_e_max(
        g.typed, g.by_type(g.x), g.by_relation(g.w), return_arg=True
    )

    _, source, edge = map(g.by_type, ops.u_mul_e_max(g.merged, g.x, g.w, return_arg=True))
    first_nodes, first_edges = np.array([*STARTS.values(), 0]), np.cumsum([0, *EDGES.values()]) * [1, 1, 1, 1, 1, 0]
    assert (g.typed.ntypes, g.typed.canonical_etypes) == (list(NODES), list(EDGES))
    for ntype in ("item", "shop"):
        assert arg_ntype[ntype][0].tolist() == arg_etype[ntype][0].tolist() == [-1] * 3
        assert_array_equal(first_nodes[arg_ntype[ntype]] + arg_u[ntype].numpy(), source[ntype])
        assert_array_equal(first_edges[arg_etype[ntype]] + arg_e[ntype].numpy(), edge[ntype])


@pytest.mark.parametrize(("op", "targets"), [("dot", "uv"), ("div", "ev"), ("copy_lhs", "uv")])
def test_gsddmm_covers_every_relation(g, op, targets):
    merged = {"u": g.x, "v": g.x, "e": g.w}
    typed = {"u": g.by_type(g.x), "v": g.by_type(g.x), "e": g.by_relation(g.w)}

    out = ops.gsddmm(g.typed, op, *(typed[target] for target in targets), *targets)

    g.assert_same(out, g.by_relation(ops.gsddmm(g.merged, op, *(merged[target] for target in targets), *targets)))


@pytest.mark.parametrize("side", ["dst", "src"])
def test_softmax_normalises_across_relations(g, side):
    out = ops.edge_softmax(g.typed, g.by_relation(g.w), norm_by=side)

    g.assert_same(out, g.by_relation(ops.edge_softmax(g.merged, g.w, norm_by=side)))


def test_each_relations_result_can_be_changed_in_place(g):
    out = ops.u_add_v(g.typed, g.by_type(g.x), g.by_type(g.x))

    sum(each.relu_().sum() for each in out.values()).backward()

    assert g.x.grad.sum() == 2 * 3 * sum(EDGES.values())


def test_a_relations_view_shares_the_graphs_fields(client):
    g = client.create_graph({("user", "buys", "item"): ([0, 1], [0, 0]), ("item", "like", "item"): ([0], [1])})
    g.nodes["user"].data["x"] = np.float32([1, 2])
    g["buys"].edata["w"] = np.float32([10, 100])

    g["buys"].dstdata["x"] = ops.u_mul_e_sum(g["buys"], g["buys"].srcdata["x"], g.edges["buys"].data["w"])

    assert (g.num_nodes(), g.num_edges(), g["buys"].num_edges(), g["like"].ntypes) == (4, 3, 2, ["item"])
    assert {ntype: x.numpy().tolist() for ntype, x in g.ndata["x"].items()} == {"item": [210, 0], "user": [1, 2]}
    assert_array_equal(ops.copy_u_sum(g, g.ndata["x"])["item"].numpy(), [3, 210])
    assert_array_equal(g.in_degrees(etype="like"), [0, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: ops.copy_u_sum(g.typed, g.x), fanin.InvalidArgument, "pass a dict"),
        (lambda g: ops.copy_u_sum(g.typed, {"item": g.x[:7]}), fanin.InvalidArgument, "no entry for 'shop'"),
        (lambda g: ops.copy_u_sum(g.typed, {"usr": g.x}), fanin.NotFound, "no node type 'usr'"),
        (lambda g: ops.copy_u_sum(g.typed, g.by_type(g.x) | {"user": g.x}), fanin.InvalidArgument, "5 'user' nodes"),
        (lambda g: ops.copy_u_sum(g.typed, g.by_type(g.x) | {"user": g.x[:5, :1]}), fanin.InvalidArgument, "one shape"),
        (lambda g: g.typed["like"], fanin.InvalidArgument, "name one relation"),
    ],
)
def test_a_bad_typed_operand_is_named(g, call, error, message):
    with pytest.raises(error, match=message):
        call(g)


def test_500_relations_cost_no_more_kernels_or_requests_than_2(monkeypatch):
    def cost(relations):
        target = CpuTarget()
        client = fanin.Client(Engine(target))
        g = client.create_graph({(f"t{i % 7}", f"r{i}", f"t{i % 3}"): ([0, 1], [i % 2, 1]) for i in range(relations)})
        x = {ntype: torch.ones(2, 4, requires_grad=True) for ntype in g.ntypes}
        sent, send, kernels, load = [], client._transport.send, [], target._load
        monkeypatch.setattr(client._transport, "send", lambda command: sent.append(command) or send(command))
        monkeypatch.setattr(target, "_load", lambda source: kernels.append(source) or load(source))
        out = ops.u_mul_e_max(g, x, ops.edge_softmax(g, ops.u_dot_v(g, x, x)))
        sum(each.sum() for each in out.values()).backward()
        return len(sent), len(kernels)

    (few_requests, few_kernels), (requests, kernels) = cost(2), cost(500)

    assert requests == few_requests == 6
    assert kernels <= few_kernels + 4  # the gradients of a type that several bundles read are added up


def test_rest_takes_and_gives_objects_by_type(http):
    relations = [
        {"etype": ["user", "buys", "item"], "src": [0, 1], "dst": [0, 0], "edata": {"w": [1, 2]}},
        {"etype": ["item", "like", "item"], "src": [0], "dst": [1]},
    ]
    path = "/v1/graphs/shop"
    http.put(path, json={"relations": relations, "num_nodes": {"item": 3}}).raise_for_status()
    http.put(f"{path}/ndata/x", params={"ntype": "user"}, json=[3, 4]).raise_for_status()
    http.put(f"{path}/edata/w", params={"etype": "like"}, json=[10]).raise_for_status()
    call = {"x": {"user": {"field": "x"}, "item": [5, 6, 7]}, "w": {"field": "w"}}

    reply = http.post(f"{path}/ops/u_mul_e_max", json={**call, "return_arg": True, "nodes": {"item": [1, 0]}}).json()
    http.post(f"{path}/ops/u_mul_e_sum", json={**call, "store": "h"}).raise_for_status()

    found = {name: result["item"]["data"] for name, result in reply.items()}
    assert found == {"out": [50, 8], "arg_u": [0, 1], "arg_e": [0, 1], "arg_ntype": [0, 1], "arg_etype": [0, 1]}
    assert http.get(f"{path}/ndata/h", params={"ntype": "item"}).json()["out"]["data"] == [11, 50, 0]
    assert "name one in 'ntype'" in http.get(f"{path}/ndata/h").json()["detail"]


def test_rest_refuses_a_reply_in_which_two_relations_would_share_a_key(http):
    path, etypes = "/v1/graphs/colons", [["a", "b", "b:c"], ["a:b", "b", "c"]]
    relations = [{"etype": etype, "src": [0], "dst": [0], "edata": {"w": [w]}} for w, etype in enumerate(etypes, 1)]
    http.put(path, json={"relations": relations}).raise_for_status()
    call = {"op": "add", "lhs_data": {"field": "w"}, "rhs_data": {"field": "w"}, "lhs_target": "e", "rhs_target": "e"}

    refused = http.post(f"{path}/ops/gsddmm", json=call)
    http.post(f"{path}/ops/gsddmm", json={**call, "store": "h"}).raise_for_status()

    assert refused.status_code == 400 and "'a:b:b:c'" in refused.json()["detail"]
    assert [http.get(f"{path}/edata/h", params={"etype": each}).json()["out"]["data"] for each in etypes] == [[2], [4]]
