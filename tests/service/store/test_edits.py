"""Appends, row updates, removals and keys."""

import bisect
import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import fanin
from fanin import fn, ops
from fanin_kernels.targets.devices import select_target
from fanin_service.engine import Engine
from fanin_service.runtime.writes import Writes
from fanin_service.store.model import field, footprint, growth
from fanin_service.store.residency import writer
from tests.support import emulator
from tests.support.machine import DEVICES


@pytest.fixture
def toy(client):
    g = client.create_graph(([0, 1], [2, 2]))
    g.ndata["x"], g.edata["w"] = np.float32([1, 2, 4]), np.int16([1, 10])
    return g


def test_a_value_sees_appends_and_updates(toy):
    total = ops.u_mul_e_sum(toy, toy.ndata["x"], toy.edata["w"])

    toy.add_nodes(2, {"x": [8, 16], "new": np.ones((2, 2), bool)})
    toy.add_edges([3, 4], 0, {"w": [100, 1000]})
    toy.add_edges(0, 4)
    toy.update_rows("x", [1, 1], [0, 3])

    assert total.numpy().tolist() == [16800, 0, 31, 0, 0]
    assert toy.ndata["new"].numpy().sum(1).tolist() == [0, 0, 0, 2, 2]
    toy.remove_edges([2, 0, 2])
    assert ([ids.tolist() for ids in toy.edges()], toy.edata["w"].numpy().tolist()) == (
        [[1, 4, 0], [2, 0, 4]],
        [10, 1000, 0],
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: g.add_edges([0], [3]), r"'dst'\[0\] is 3, but there are 3 nodes"),
        (lambda g: g.add_edges([0, 1], [0, 1, 2]), "'src' has 2 ids, but 'dst' has 3"),
        (lambda g: g.add_edges(["a"], [1]), "'src'"),
        (lambda g: g.add_edges([0], [1], {"new": [1], "w": [1, 2]}), r"'w' has shape \(2,\), but it needs \(1,\)"),
        (lambda g: g.add_edges([0], [1], {"w": [0.5]}), "int16, which cannot hold 0.5"),
        (lambda g: g.add_nodes(1, {"x": [1700000001]}), "float32, which cannot hold 1700000001"),
        (lambda g: g.add_nodes(1, {"x": torch.ones(1, requires_grad=True)}), "requires grad"),
        (lambda g: g.add_nodes(-1), "an integer of 0 or more"),
        (lambda g: g.add_nodes(["a"]), "have no keys"),
        (lambda g: g.update_rows("x", [-1], [1]), r"\[0\] is -1"),
        (lambda g: g.remove_edges([0, 2]), r"\[1\] is 2, but there are 2 edges"),
    ],
)
def test_a_bad_edit_changes_nothing(toy, edit, message):
    before = toy.info()

    with pytest.raises(fanin.InvalidArgument, match=message):
        edit(toy)

    assert toy.info() == before


def test_an_idempotency_key_makes_a_repeat_harmless(toy):
    for _ in range(2):
        toy.add_edges([0], [1], {"w": [5]}, idempotency_key="event 1")
        toy.add_nodes(1, idempotency_key="event 2")
        toy.remove_edges([0], idempotency_key="event 3")

    assert (toy.num_nodes(), toy.edata["w"].numpy().tolist()) == (4, [10, 5])
    with pytest.raises(fanin.Conflict, match="'event 1' was used for another request"):
        toy.add_edges([0], [1], {"w": [6]}, idempotency_key="event 1")


@pytest.mark.parametrize("edit", [lambda g: g.add_edges([2], [0]), lambda g: g.update_rows("x", [0], [9])])
def test_backward_refuses_a_graph_that_changed_after_forward(toy, edit):
    toy.add_edges([0], [1])
    scale = torch.ones(3, requires_grad=True)
    first, second = (ops.copy_u_sum(toy, toy.ndata["x"] * scale).torch().sum() for _ in range(2))
    first.backward()

    edit(toy)

    assert scale.grad.tolist() == [2, 2, 0]
    with pytest.raises(fanin.Conflict, match="since the forward pass"):
        second.backward()


def test_a_derived_graph_and_its_original_grow_apart(client):
    g = client.create_graph((["a"], ["b"]))
    g.add_edges(["b"], ["c"], {"w": [1.0]})
    turned = g.reverse(copy_edata=True)

    g.add_edges(["d"], ["a"], {"w": [2.0]})
    turned.add_edges(["e"], ["d"], {"w": [3.0]})

    assert (g.keys, turned.keys) == (list("abcd"), list("abced"))
    assert [each.edata["w"].numpy().tolist() for each in (g, turned)] == [[0, 1, 2], [0, 1, 3]]
    assert turned.in_degrees(["a", "b", "d"]).tolist() == [1, 1, 1]


def test_a_dgl_graph_grows_with_its_gradients():
    g, x, more = fanin.graph(([0], [1])), torch.ones(2, requires_grad=True), torch.ones(1, requires_grad=True)
    g.ndata["x"], g.edata["w"] = x, torch.tensor([5.0])

    g.add_nodes(1, {"x": more * 2})
    g.add_edges([2, 0], [3, 3], {"w": torch.tensor([3.0, 7.0])})
    g.remove_edges([0])
    g.update_all(fn.u_mul_e("x", "w", "m"), fn.sum("m", "h"))
    g.ndata["h"].sum().backward()

    assert (g.ndata["h"].tolist(), x.grad.tolist(), more.grad.tolist()) == ([0, 0, 0, 13], [7, 0], [6])


@pytest.mark.parametrize("names", [["b", "007", "é\n", "new"], [5, -3, 2**62, 2**62 + 1]], ids=["text", "integers"])
def test_every_call_that_takes_nodes_takes_keys(client, names):
    a, b, c, new = names
    g = client.create_graph(([a, b], [c, c]), keyed=True)
    g.ndata["x"] = np.float64([2, 1, 4])
    assert list(g.keys) == [b, a, c]

    g.add_edges([new, c], [c, new])
    g.update_rows("x", new, 8)
    g.deploy("sum", ops.copy_u_sum(g, g.ndata["x"]))
    g.pull([c], fn.copy_u("x", "m"), fn.max("m", "top"))

    assert (g.run("sum", [new, c]).tolist(), g.in_degrees(c), g.positions([new]).tolist()) == ([4, 11], 3, [3])
    assert (g.ndata["top"].numpy().tolist(), g.node_flow([new], [1]).layer_parent_nid(0).tolist()) == (
        [0, 0, 8, 0],
        [3, 2],
    )
    for call in (g.in_degrees, lambda nodes: g.run("sum", nodes), lambda nodes: g.update_rows("x", nodes, [0, 0])):
        for unknown in ("nobody", 12345):
            with pytest.raises(fanin.NotFound, match=rf"\[1\] is {unknown!r}"):
                call([a, unknown])
    with pytest.raises(fanin.Conflict, match="a node's key already"):
        g.add_nodes([new])


def test_each_node_type_has_its_own_keys(client):
    g = client.create_graph({("user", "buys", "item"): (["ann", "bo"], [10**12, 7])})

    g.add_edges(["cy"], ["7"])
    g.add_nodes(1, ntype="item")

    assert (g.keys["user"], g.keys["item"].tolist()) == (["ann", "bo", "cy"], [7, 10**12, 10**12 + 1])
    assert (g.in_degrees([7]).tolist(), g.out_degrees("cy")) == ([2], 1)
    with pytest.raises(fanin.InvalidArgument, match="pass the new ones' keys"):
        g.add_nodes(1, ntype="user")


class Model:
    """The graph as plain lists and arrays, edited beside the real one."""

    ETYPES = (("a", "r", "a"), ("b", "s", "a"))

    def __init__(self, random):
        self.random, self.counts, self.done = random, {"a": 400, "b": 300}, []
        self.ends = {e: np.stack([random.integers(self.counts[t], size=500) for t in e[::2]]) for e in self.ETYPES}
        self.fields = {(frame, "x"): self.rows(self.count(frame)) for frame in ("a", "b", *self.ETYPES)}

    def count(self, frame):
        return self.counts[frame] if isinstance(frame, str) else self.ends[frame].shape[1]

    def rows(self, count):
        return self.random.integers(9, size=(count, 2)).astype(np.float32)

    def build(self, client, name=None):
        g = client.create_graph(self.ends, num_nodes=self.counts, name=name)
        for (frame, field_name), rows in self.fields.items():
            data_of(g, frame)[field_name] = rows
        return g

    def edit(self, g):
        random, key = self.random, f"edit {len(self.done)}" if self.random.random() < 0.4 else None
        frame, name = ("a", "b", *self.ETYPES)[random.integers(4)], str(random.choice(["x", "x", "y"]))
        is_nodes, size, choice = isinstance(frame, str), int(random.choice([0, 1, 5, 40])), random.random()
        chosen, rows = random.integers(self.count(frame), size=size), self.rows(size)
        if choice < 0.5:
            ends = None if is_nodes else np.stack([random.integers(self.counts[t], size=size) for t in frame[::2]])
            call = ("add_nodes", size, {name: rows}, frame) if is_nodes else ("add_edges", *ends, {name: rows}, frame)
            self._append(frame, ends, name, rows)
        elif choice < 0.75:
            where = {"nodes": chosen, "ntype": frame} if is_nodes else {"edges": chosen, "etype": frame}
            self.fields.setdefault((frame, name), np.zeros((self.count(frame), 2), np.float32))[chosen] = rows
            return g.update_rows(name, data=rows, **where)
        elif choice < 0.85 and not is_nodes:
            call, self.ends[frame] = ("remove_edges", chosen, frame), np.delete(self.ends[frame], chosen, 1)
            self.fields |= {each: np.delete(x, chosen, 0) for each, x in self.fields.items() if each[0] == frame}
        elif choice < 0.92 and (frame, "y") in self.fields:
            return data_of(g, frame).__delitem__("y"), self.fields.pop((frame, "y"))
        else:
            self.fields[frame, name] = self.rows(self.count(frame))
            return data_of(g, frame).update({name: self.fields[frame, name]})
        getattr(g, call[0])(*call[1:], idempotency_key=key)
        self.done += [(copy.deepcopy(call), key)] * (key is not None)

    def repeat_one(self, g):
        if self.done:
            call, key = self.done[self.random.integers(len(self.done))]
            getattr(g, call[0])(*call[1:], idempotency_key=key)

    def _append(self, frame, ends, name, rows):
        self.fields.setdefault((frame, name), np.zeros((self.count(frame), 2), np.float32))
        for key in [key for key in self.fields if key[0] == frame]:
            self.fields[key] = np.concatenate([self.fields[key], rows * (key[1] == name)])
        if ends is None:
            self.counts[frame] += len(rows)
        else:
            self.ends[frame] = np.concatenate([self.ends[frame], ends], 1)


def data_of(g, frame):
    return (g.nodes if isinstance(frame, str) else g.edges)[frame].data


def readings(g, rows):
    """Of some rows, which merges nothing; or of everything."""
    h = ops.u_mul_e_sum(g, g.ndata["x"], g.edata["x"])["a"]
    values = [ops.copy_u_max(g["r"], h), g.out_degrees(etype="r", lazy=True)]
    values += [x for frame in g.frames for _, x in sorted(data_of(g, frame).items())]
    if rows is None:
        return [*fanin.compute(*values), *(ids for etype in g.canonical_etypes for ids in g.edges(etype=etype))]
    flow = g.node_flow(rows, [2, 1], etype="r")
    return [*(value[[*rows, len(value) - 1]].numpy() for value in values), flow.block_parent_eid(0)]


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize(
    ("name", "seed"), [*(("cpu", seed) for seed in range(3)), *((name, 3) for name in DEVICES[1:])]
)
def test_any_mix_of_edits_and_restarts_equals_a_graph_built_afresh(name, seed, durable, tmp_path, monkeypatch):
    for module, constant, value in (
        (growth, "SMALL_RUN", 2),
        (field, "SMALL_RUN", 2),
        (writer, "LEAST_JOURNAL", 2**19),
    ):
        monkeypatch.setattr(module, constant, value)  # so that short runs reach every layer, and fold their journal
    target, random = emulator.shared_gpu() if name == "emulated" else select_target(name), np.random.default_rng(seed)

    def connect():
        return fanin.Client(Engine(target, data_dir=tmp_path if durable else None, memory_limit=2**22))

    # As many nodes as just fit the limit, which pushes every other graph out.
    filling = bisect.bisect(range(2**20), 2**22 - 1000, key=lambda n: footprint.of_relation(target, 0, (n, n))) - 1
    model, client, fresh = Model(random), connect(), fanin.connect(device="cpu")
    g = model.build(client, "g")
    for step in range(1, 121):
        model.edit(g)
        if (event := random.random()) < 0.1:
            model.repeat_one(g)
        elif event < 0.15 and durable:
            client.close()
            g = (client := connect()).graph("g")
        elif event < 0.2:
            client.create_graph(([], []), num_nodes=filling).delete()
            assert g.info()["device"] in ("disk", "host")
        if step % 10 == 0:
            rows = None if step % 40 == 0 else random.integers(300, size=3).tolist()
            for have, want in zip(readings(g, rows), readings(model.build(fresh), rows), strict=True):
                assert_array_equal(have, want, strict=True)


def test_a_dgl_graphs_fields_stay_in_step_through_repeats_and_refusals():
    g = fanin.graph(([0, 1], [1, 2]))
    g.edata["w"] = torch.tensor([[1.0], [2]])

    for _ in range(2):
        g.add_edges([2], [0], {"w": [[3]]}, idempotency_key="add")
        g.remove_edges([0], idempotency_key="remove")
    g.update_rows("w", edges=1, data=[7])
    for refused in (
        lambda: g.add_edges([0], [9], {"w": [1, 2]}),
        lambda: g.add_edges([-1], [9]),
        lambda: g.update_rows("w", edges=[-1], data=[[0]]),
    ):
        with pytest.raises(fanin.InvalidArgument):
            refused()

    assert (g.num_nodes(), g.num_edges(), g.edata["w"].tolist()) == (3, 2, [[2], [7]])


def test_a_pull_keeps_an_update_that_lands_while_it_runs(monkeypatch):
    g, commit = fanin.connect().create_graph(([0, 0], [1, 2]), num_nodes=4), Writes.commit
    g.ndata["x"] = np.float32([5, 0, 0, 0])
    monkeypatch.setattr(Writes, "commit", lambda *arguments: (g.update_rows("x", [3], [7]), commit(*arguments))[1])

    g.pull([1, 2], fn.copy_u("x", "m"), fn.sum("m", "x"))

    assert g.ndata["x"].numpy().tolist() == [5, 5, 5, 7]


def test_a_graph_cannot_grow_past_ever_loading():
    g = fanin.connect().create_graph(([0], [1]))
    g.ndata["x"] = np.ones((2, 4096))

    with pytest.raises(fanin.ResourceExhausted, match="needs"):
        g.add_nodes(2_000_000_000)
