import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional as torch_F

import fanin
from fanin import fn
from fanin_kernels.targets.cpu import CpuTarget
from fanin_service.engine import Engine

COPY, SUM = fn.copy_u("x", "m"), fn.sum("m", "h")


@pytest.fixture
def g(client):
    """Node 3 has no in-edges."""
    graph = client.create_graph(([0, 1, 0, 2, 3], [2, 2, 1, 0, 0]))
    graph.ndata.update(x=np.float32([1, 10, 100, 1000]), h=np.float32([-1, -1, -1, -1]))
    graph.edata["w"] = np.float32([1, 2, 3, 4, 5])
    return graph


def h(g):
    return g.ndata["h"].numpy().tolist()


def plus_x(nodes):
    return {"h": nodes.data["h"] + nodes.data["x"]}


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda g: g.update_all(COPY, SUM), [1100, 1, 11, 0]),
        (lambda g: g.update_all(COPY, SUM, plus_x), [1101, 11, 111, 1000]),
        (lambda g: g.pull([3, 2, 2], COPY, SUM), [-1, -1, 11, 0]),
        (lambda g: g.pull(3, COPY, SUM, plus_x), [-1, -1, -1, 1000]),
        (lambda g: g.push([0], COPY, SUM, plus_x), [-1, 11, 101, -1]),
        (lambda g: g.send_and_recv([4, 1], fn.u_mul_e("x", "w", "m"), fn.mean("m", "h")), [5000, -1, 20, -1]),
        (lambda g: g.send_and_recv(([2, 3], 0), COPY, SUM), [1100, -1, -1, -1]),
        (lambda g: g.send_and_recv([], COPY, SUM, plus_x), [-1] * 4),
        (lambda g: g.apply_nodes(plus_x, torch.tensor([1])), [-1, 9, -1, -1]),
        (lambda g: g.recv([1, 3], SUM, plus_x), [-1, 9, -1, 999]),
    ],
)
def test_only_the_selected_rows_are_written(g, call, expected):
    call(g)

    assert h(g) == expected


def test_update_all_and_pull_write_even_with_no_edges(client):
    g = client.create_graph(([], []), num_nodes=2)
    g.ndata.update(x=np.ones(2), h=np.ones(2))

    g.pull([1], COPY, SUM)
    assert h(g) == [1, 0]
    g.update_all(COPY, fn.max("m", "h"))
    assert h(g) == [0, 0]


def test_recv_consumes_what_was_sent_once(g):
    g.send([0, 1, 3], COPY)
    g.ndata["x"] = np.float32([2, 20, 200, 2000])
    g.send([1], COPY)

    g.recv([2, 1], SUM)
    assert h(g) == [-1, 0, 21, -1]
    g.recv([2], SUM)
    assert h(g) == [-1, 0, 21, -1]
    g.recv([0, 2], SUM)
    assert h(g) == [100, 0, 0, -1]
    assert list(g.edata) == ["w"]


def test_lists_of_built_ins_read_the_old_fields_and_commit_together(g):
    version = g.info()["version"]

    g.update_all([COPY, fn.v_sub_e("h", "w", "n")], [fn.max("m", "x"), fn.min("n", "h")])

    assert (g.ndata["x"].numpy().tolist(), h(g)) == ([1000, 1, 10, 0], [-6, -4, -3, 0])
    assert g.info()["version"] == version + 1


def test_a_failed_call_writes_nothing_and_keeps_its_messages(g):
    g.send([2], COPY)

    with pytest.raises(fanin.InvalidArgument, match="'x' has rows of float32"):
        g.recv([1], SUM, lambda nodes: {"x": nodes.data["h"][:, None]})

    assert h(g) == [-1] * 4
    g.recv([1], SUM)
    assert h(g) == [-1, 1, -1, -1]


def test_edges_are_written_by_id_and_in_groups(g):
    g.apply_edges(fn.u_add_v("x", "x", "sum"), [4, 0])
    g.group_apply_edges("src", lambda edges: {"w": edges.data["w"] / edges.data["w"].sum(1, keepdim=True)}, [0, 1, 2])

    assert_array_equal(g.edata["sum"].numpy(), [101, 0, 0, 0, 1001])
    assert_array_equal(g.edata["w"].numpy(), [0.25, 1, 0.75, 4, 5])


@pytest.mark.parametrize(
    ("reducer", "cross", "expected"),
    [
        (fn.max, "max", [-1, 0, -1]),
        (fn.max, "min", [-1, 0, -5]),
        (fn.max, "sum", [-1, 0, -6]),
        (fn.sum, "max", [0, 0, -1]),
        (fn.sum, "mean", [-0.5, 0, -3]),
        (fn.sum, "stack", [[0, -1], [0, 0], [-5, -1]]),
        (fn.sum, lambda results: results[0] - results[1], [1, 0, -4]),
    ],
)
def test_a_relation_that_misses_a_node_is_zero_or_left_out(client, reducer, cross, expected):
    g = client.create_graph({("n", "b", "n"): ([1, 1], [0, 2]), ("n", "a", "n"): ([0], [2])})
    g.ndata["x"] = np.float32([-5, -1, 8])

    g.multi_update_all({name: (COPY, reducer("m", "h")) for name in "ba"}, cross)

    assert h(g) == expected


def test_a_tie_across_relations_goes_to_the_first():
    g = fanin.heterograph({("a", "r", "c"): ([0], [0]), ("b", "s", "c"): ([0], [0])})
    x = {ntype: torch.ones(1, requires_grad=True) for ntype in "ab"}
    g.ndata["x"] = x

    g.multi_update_all({"s": (COPY, fn.max("m", "h")), "r": (COPY, fn.max("m", "h"))}, "max")
    g.nodes["c"].data["h"].sum().backward()

    assert (x["a"].grad.item(), x["b"].grad.item()) == (1, 0)


def test_a_scope_is_private_and_gives_back_what_it_was_given(g):
    x, seen = torch.tensor([1.0, 2, 3, 4], requires_grad=True), []
    with g.local_scope():
        g.update_all(COPY, SUM)
        assert isinstance(g.ndata["h"], fanin.Value)
        g.ndata["x"] = x.detach().numpy()
        g.update_all(COPY, SUM)
        assert type(g.ndata["h"]) is np.ndarray
        with g.local_scope():
            g.ndata["x"] = x
            g.update_all(fn.u_mul_e("x", "w", "m"), SUM)
            out = g.ndata.pop("h")
            assert "h" not in g.ndata and type(g.in_degrees()) is torch.Tensor
            other = threading.Thread(target=lambda: seen.append(h(g)))
            other.start(), other.join()
        assert g.ndata["h"].tolist() == [7, 1, 3, 0]

    out.sum().backward()
    assert x.grad.tolist() == [4, 2, 4, 5]
    assert seen == [h(g)] == [[-1] * 4]


def test_a_trained_module_is_refused_outside_a_scope(g):
    linear = torch.nn.Linear(1, 1)

    with pytest.raises(fanin.InvalidArgument, match="local_scope"):
        g.apply_nodes(lambda nodes: {"y": linear(nodes.data["x"][:, None])})


torch.manual_seed(0)
MLP = torch.nn.Sequential(
    torch.nn.Linear(12, 5), torch.nn.LayerNorm(5), torch.nn.GELU(), torch.nn.Linear(5, 6)
).double()
TABLE = torch.randn(25, 6).double()
SCORE, MIXERS = torch.nn.Linear(12, 1).double(), torch.randn(2, 3, 3).double()


def attention_message(edges):
    return {"m": edges.src["x"], "e": torch_F.leaky_relu(SCORE(torch.cat([edges.src["x"], edges.dst["x"]], dim=1)))}


def by_head(edges):
    keys = torch.einsum("ehk,hkp->ehp", edges.src["x"].view(-1, 2, 3), MIXERS)
    return {"m": keys, "e": (keys * edges.dst["x"].reshape(len(edges), 2, 3)).sum(-1, keepdim=True).clamp(-2, 2)}


def plain_message(edges):
    return {"m": edges.src["x"] * edges.data["w"].unsqueeze(-1)}


def with_modes(edges):
    h = same = edges.src["x"] * 2
    h += 1
    torch_F.leaky_relu(h, inplace=True)
    with torch.no_grad():
        scale = h * 1
    src, dst, ids = edges.edges()
    return {"m": torch.nn.Softplus(2)(same * scale) + TABLE.index_select(0, ids) * (src > dst).unsqueeze(1)}


def attend(nodes):
    return {"h": torch.sum(torch_F.softmax(nodes.mailbox["e"], dim=1) * nodes.mailbox["m"], dim=1)}


def reducing(body):
    return lambda nodes: {"h": body(nodes.mailbox["m"], nodes.data["x"])}


FUNCTIONS = {
    "attention": (attention_message, attend),
    "heads": (by_head, attend),
    "mlp": (
        lambda e: {"m": MLP(torch.cat((e.src["x"], e.src["x"] - e.dst["x"]), -1))},
        reducing(lambda m, x: m.max(1)[0]),
    ),
    "own matrix": (
        lambda e: {"m": torch.bmm(e.src["x"][:, None, :2], e.dst["x"].view(-1, 2, 3)).squeeze(1)},
        reducing(lambda m, x: torch.softmax(m, -1).amin(1)),
    ),
    "degree": (plain_message, reducing(lambda m, x: m.sum(1) / m.shape[1] + x)),
    "own row": (plain_message, reducing(lambda m, x: torch.norm(m - x.unsqueeze(1), dim=-1).mean(1, keepdim=True))),
    "spread": (
        plain_message,
        reducing(lambda m, x: torch.stack([m.var(1, unbiased=False), torch.logsumexp(m, 1)], -1)),
    ),
    "reshaped": (plain_message, reducing(lambda m, x: m.view(m.shape[0], -1, 2, 3).transpose(2, 3).sum((1, 3)))),
    "chunks": (plain_message, reducing(lambda m, x: (m.chunk(2, -1)[0] * torch.sigmoid(m[:, :, 3:])).sum(dim=1))),
    "weighted mean": (plain_message, reducing(lambda m, x: SCORE(torch.cat([m.logsumexp(1), x / m.exp().sum(1)], 1)))),
    "degree scaler": (
        plain_message,
        reducing(lambda m, x: m.mean(1) * np.log(m.shape[1] + 1) + torch.ones(6, dtype=m.dtype)),
    ),
    "expanded": (plain_message, reducing(lambda m, x: x.unsqueeze(1).expand_as(m).sum(1))),
    "modes": (with_modes, lambda n: {"h": n.mailbox["m"].sum(1) * n.nodes().unsqueeze(1)}),
    "masked": (plain_message, reducing(lambda m, x: torch_F.normalize(m.masked_fill(m < 0, 0.5).mean(1), dim=1))),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_traced_function_equals_the_same_on_real_tensors(client, name):
    random = torch.Generator().manual_seed(1)
    g = client.create_graph(torch.randint(7, (2, 25), generator=random), num_nodes=8)
    x, w = (torch.randn(shape, generator=random).double().requires_grad_() for shape in ((8, 6), (25,)))

    def run(message, reduce):
        with g.local_scope():
            g.ndata["x"], g.edata["w"] = x, w
            g.update_all(message, reduce)
            out = g.ndata["h"]
        leaves = [x, w, *MLP.parameters(), *SCORE.parameters()]
        return out, torch.autograd.grad(out.sin().sum(), leaves, materialize_grads=True)

    torch.testing.assert_close(run(*FUNCTIONS[name]), run(*map(fanin.eager, FUNCTIONS[name])))


def test_an_untraceable_function_is_refused_by_line_and_runs_eagerly(g):
    def last_message(nodes):
        latest = nodes.mailbox["m"][:, -1]
        return {"h": latest}

    with pytest.raises(fanin.InvalidArgument, match=r'`latest = nodes.mailbox\["m"\]\[:, -1\]`.*fanin.eager'):
        g.update_all(COPY, last_message)
    g.update_all(COPY, fanin.eager(last_message))
    g.group_apply_edges("dst", fanin.eager(lambda edges: {"rank": np.argsort(-edges.data["w"], axis=1)}))

    assert h(g) == [1000, 1, 10, 0]
    assert_allclose(g.edata["rank"].numpy(), [1, 0, 0, 1, 0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.update_all(COPY, lambda n: {"h": n.mailbox["m"].sort(1)[0]}), fanin.InvalidArgument, "sort"),
        (lambda g: g.update_all(COPY, lambda n: {"h": np.median(n.mailbox["m"], 1)}), fanin.InvalidArgument, "eager"),
        (lambda g: g.update_all(COPY, lambda n: {"h": n.mailbox["m"]}), fanin.InvalidArgument, "reduce its axis 1"),
        (lambda g: g.update_all(COPY, lambda n: n.mailbox["m"].sum(1)), fanin.InvalidArgument, "return a dict"),
        (lambda g: g.update_all(SUM, COPY), fanin.InvalidArgument, "the message function is"),
        (lambda g: g.update_all(fn.copy_u("y", "m"), SUM), fanin.NotFound, "no node field 'y'"),
        (lambda g: g.update_all(COPY, fn.sum("n", "h")), fanin.NotFound, "no message 'n'"),
        (lambda g: g.pull([0, 4], COPY, SUM), fanin.InvalidArgument, r"'v'\[1\] is 4"),
        (lambda g: g.send_and_recv([5], COPY, SUM), fanin.InvalidArgument, r"'edges'\[0\] is 5"),
        (lambda g: g.send_and_recv(([1], [0]), COPY, SUM), fanin.InvalidArgument, "1 -> 0, which is no edge"),
    ],
)
def test_a_bad_call_is_named_and_writes_nothing(g, call, error, message):
    with pytest.raises(error, match=message):
        call(g)

    assert h(g) == [-1] * 4


@pytest.mark.parametrize(("cross", "total"), [("sum", 500), ("max", 1)])
def test_500_relations_share_a_few_kernels(cross, total, monkeypatch):
    target, x = CpuTarget(), torch.ones(2, requires_grad=True)
    g = fanin.Client(Engine(target)).create_graph({("n", f"r{i}", "n"): ([0], [1]) for i in range(500)})
    kernels, load = [], target._load
    monkeypatch.setattr(target, "_load", lambda source: kernels.append(source) or load(source))

    with g.local_scope():
        g.ndata["x"] = x
        g.multi_update_all(dict.fromkeys(g.etypes, (COPY, fn.max("m", "h"))), cross)
        out = g.ndata["h"]
    out.sum().backward()

    assert (out.tolist(), x.grad.tolist()) == ([0, total], [total, 0])
    assert len(kernels) < 25


def test_a_node_that_sends_nothing_stays_out_of_a_weights_gradient():
    g, linear = fanin.graph(([0, 1], [1, 2])), torch.nn.Linear(2, 2)
    g.ndata.update(x=torch.ones(3, 2), degree=g.out_degrees()[:, None].float())

    g.update_all(lambda edges: {"m": linear(edges.src["x"] / edges.src["degree"])}, SUM)
    g.ndata["h"].sum().backward()

    assert linear.weight.grad.tolist() == [[2, 2], [2, 2]]


def test_a_message_function_sees_each_relation_by_name(client):
    g = client.create_graph({("n", "r", "n"): ([0], [1]), ("n", "s", "n"): ([0], [1])})
    g.ndata["x"] = np.float32([1, 0])

    g.update_all(lambda edges: {"m": edges.src["x"] * {"r": 1, "s": 100}[edges.canonical_etype[1]]}, SUM)

    assert h(g) == [0, 101]


def test_a_function_sees_a_selection_in_the_callers_order(g):
    rows = np.float32([7, 8, 9])

    g.apply_nodes(lambda nodes: {"h": nodes.data["h"] * rows}, [3, 0, 1])
    assert h(g) == [-8, -9, -1, -7]
    g.send_and_recv([4, 0, 2], lambda edges: {"m": edges.src["x"] * rows}, SUM)
    assert h(g) == [7000, 9, 8, -7]
    g.pull([3], COPY, fanin.eager(lambda nodes: {"h": nodes.mailbox["m"].sum(1)}))
    assert h(g) == [7000, 9, 8, 0]


def test_integers_in_a_traced_function_promote_as_in_torch():
    g, weights = fanin.graph((torch.arange(4), torch.zeros(4).long())), torch.tensor([1.0, 10])
    g.edata["type"] = torch.arange(4) % 2

    g.apply_edges(lambda edges: {"y": weights[edges.data["type"]] + edges.data["type"] * 0.5})

    torch.testing.assert_close(g.edata["y"][:2], torch.tensor([1, 10.5]))
    with pytest.raises(fanin.InvalidArgument, match="bitwise"):
        g.apply_edges(lambda edges: {"y": edges.data["type"] & 2})


def test_a_reduction_of_integers_stays_an_integer():
    g = fanin.graph(([0, 1, 2], [2, 2, 1]))
    g.ndata["i"] = torch.tensor([4, 7, 5], dtype=torch.int32)

    g.update_all(fn.copy_u("i", "m"), lambda n: {"most": n.mailbox["m"].amax(1), "large": (n.mailbox["m"] > 3).sum(1)})

    torch.testing.assert_close(g.ndata["most"], torch.tensor([0, 5, 7], dtype=torch.int32))
    torch.testing.assert_close(g.ndata["large"], torch.tensor([0, 1, 2]))
