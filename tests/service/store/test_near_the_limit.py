"""Whatever was acknowledged can be loaded, read and shrunk under the same memory limit."""

import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fanin
from fanin import ops
from fanin_kernels.targets.devices import select_target
from fanin_service.engine import Engine
from fanin_service.runtime.scheduler import Scheduler
from tests.support import emulator
from tests.support.waiting import metrics

LIMIT = 2_000_000


def connect(data_dir=None, device="cpu", served=False, limit=LIMIT):
    target = emulator.shared_gpu() if device == "emulated" else select_target(device)
    scheduler = Scheduler() if served else None
    return fanin.Client(Engine(target, memory_limit=limit, data_dir=data_dir, scheduler=scheduler))


def evict_all(client):
    g = client.create_graph(([], []), num_nodes=1000)
    g.ndata["x"] = np.zeros((1000, LIMIT * 45 // 100 // 4000), np.float32)
    g.delete()


class Twin:
    """A stored graph, and the arrays that it must hold."""

    def __init__(self, client, name, random):
        self.name, self.random = name, random
        share, by_edges = random.uniform(0.5, 1.02), random.uniform(0, 1)
        nodes, edges = 500, int(LIMIT * share * by_edges / 32)
        self.ends = random.integers(nodes, size=(2, edges))
        if random.random() < 0.4:  # edges in order take less room, until one is appended
            self.ends.sort(1)
        self.w = self.numbers(edges)
        self.x = self.numbers(nodes, max(1, int(LIMIT * share * (1 - by_edges) / 4 / nodes)))
        g = client.create_graph(self.ends, num_nodes=nodes, name=name, replace=True)
        g.ndata["x"], g.edata["w"] = self.x, self.w

    def numbers(self, *shape):
        return self.random.integers(9, size=shape).astype(np.float32)

    def add_edges(self, g):
        ends = self.random.integers(len(self.x), size=(2, self.random.choice([1, 300, 5000])))
        g.add_edges(*ends, {"w": (w := self.numbers(ends.shape[1]))})
        self.ends, self.w = np.hstack([self.ends, ends]), np.concatenate([self.w, w])

    def add_nodes(self, g):
        x = self.numbers(self.random.choice([1, 40]), self.x.shape[1])
        g.add_nodes(len(x), {"x": x})
        self.x = np.concatenate([self.x, x])

    def update(self, g):
        rows = self.random.choice(len(self.x), self.random.choice([1, 5, 200]), replace=False)
        g.update_rows("x", rows, x := self.numbers(len(rows), self.x.shape[1]))
        self.x[rows] = x

    def remove(self, g):
        doomed = self.random.choice(len(self.w), min(len(self.w), self.random.choice([1, 4000])), replace=False)
        g.remove_edges(doomed)
        self.ends, self.w = np.delete(self.ends, doomed, 1), np.delete(self.w, doomed)

    def check(self, g):
        rows = self.random.integers(len(self.x), size=3)
        sums = np.bincount(self.ends[1], self.w, len(self.x))
        checks = [
            lambda: assert_array_equal(g.edges(), self.ends),
            lambda: assert_array_equal(g.ndata["x"].numpy(), self.x),
            lambda: assert_array_equal(g.edata["w"].numpy(), self.w),
            lambda: assert_array_equal(g.ndata["x"][rows].numpy(), self.x[rows]),
            lambda: assert_array_equal(ops.copy_e_sum(g, g.edata["w"]).numpy(), sums),
        ]
        for at in self.random.permutation(len(checks)):
            checks[at]()


@pytest.mark.parametrize(
    ("seed", "device", "served", "durable"),
    [(seed, "cpu", seed % 2 == 0, seed % 3 > 0) for seed in range(12)] + [(12, "emulated", False, False)],
)
def test_everything_acknowledged_is_always_readable(seed, device, served, durable, tmp_path):
    random, twins, done = np.random.default_rng(seed), {}, 0
    client = connect(data_dir := tmp_path if durable else None, device, served)
    for _ in range(60 if device == "cpu" else 15):
        name, action = random.choice(["a", "b"]).item(), random.random()
        if name not in twins or action < 0.05:
            twins.pop(name, None)
            with contextlib.suppress(fanin.ResourceExhausted):
                twins[name] = Twin(client, name, random)
        elif action < 0.6:
            twin = twins[name]
            with contextlib.suppress(fanin.ResourceExhausted):
                random.choice([twin.add_edges, twin.add_nodes, twin.update])(client.graph(name))
                done += 1
        elif action < 0.7:
            twins[name].remove(client.graph(name))
        elif action < 0.77:
            evict_all(client)
        elif action < 0.85 and durable:
            client.close()
            client = connect(data_dir, device, served)
        else:
            twins[name].check(client.graph(name))

    for name, twin in twins.items():
        twin.check(client.graph(name))
    assert done and not client.info()["damaged"]


def test_appends_are_refused_before_a_graph_is_too_large_to_load(tmp_path):
    random, edges = np.random.default_rng(0), 58_000
    with connect(tmp_path) as client:
        g = client.create_graph(random.integers(2000, size=(2, edges)), name="g")
        with pytest.raises(fanin.ResourceExhausted, match=r"'g' needs [\d,]+ bytes to be loaded.* 2,000,000"):
            for _ in range(100):
                g.add_edges(*random.integers(2000, size=(2, 200)))
                edges += 200

    with connect(tmp_path) as client:
        assert client.graph("g").in_degrees().sum() == edges > 58_000


@pytest.mark.parametrize("limit", [LIMIT, LIMIT // 2])
def test_a_graph_that_outgrew_its_limit_can_be_shrunk_and_read(limit, tmp_path):
    ends = np.random.default_rng(0).integers(2000, size=(2, 70_000))
    with fanin.connect(data_dir=tmp_path) as client:
        client.create_graph(ends, name="g").add_edges([1], [2])

    with connect(tmp_path, limit=limit) as client:
        g = client.graph("g")
        if limit == LIMIT:  # it takes more to load than that, but holds less
            assert g.in_degrees().sum() == 70_001
        g.remove_edges(np.arange(20_000, 70_001), idempotency_key="once")
        g.remove_edges(np.arange(20_000, 70_001), idempotency_key="once")

        assert_array_equal(g.edges(), ends[:, :20_000])


def test_callers_edit_and_read_a_graph_that_has_no_room_for_a_second_copy(start, tmp_path):
    service = start("--memory-limit", "10MB", "--data-dir", tmp_path)
    clients = fanin.connect(service.url), fanin.connect(service.flight_url)
    x = np.zeros((6400, 250), np.float32)
    clients[0].create_graph((np.arange(6400), np.arange(6400)), name="g").ndata["x"] = x

    def caller(row):
        g = clients[row % 2].graph("g")
        for value in (1, 2, 3):
            g.update_rows("x", [row], np.full((1, 250), value, np.float32))
            g.add_edges([row], [row])
            assert ops.copy_u_sum(g, g.ndata["x"].sum(-1)).numpy()[row] == 250 * value * (1 + value)
            assert g.ndata["x"].numpy()[row, 0] == value
            assert metrics(service.url)["fanin_device_bytes"] <= 10**7

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(caller, range(4)))


EDITED = """
import re, sys, threading, numpy as np, fanin
def anonymous():
    return int(re.search(r"RssAnon:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
client = fanin.connect(device="cpu", memory_limit="300MB", data_dir=sys.argv[1] or None)
def total(rows):
    g = client.create_graph(([0], [1]), num_nodes=rows, name=str(rows))
    g.ndata["x"] = np.broadcast_to(np.float32(1), (rows, 1000))
    g.update_rows("x", [0], np.full((1, 1000), 2))
    g.add_nodes(1, {"x": np.full((1, 1000), 3)})
    return fanin.ops.copy_u_sum(g, g.ndata["x"].sum(-1)).numpy().sum()
total(5)
before, most, done = anonymous(), [0], threading.Event()
def watch():
    while not done.wait(0.002):
        most[0] = max(most[0], anonymous())
threading.Thread(target=watch, daemon=True).start()
print(total(50_000), most[0] - before)
"""


@pytest.mark.parametrize("durable", [False, True])
def test_a_small_edit_takes_no_second_copy_of_a_field(durable, tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", EDITED, tmp_path if durable else ""], text=True)

    total, taken = map(float, printed.split())
    assert total == 2000 and 200e6 <= taken < 260e6


def test_a_hopeless_request_does_not_reload_its_graph():
    g = connect().create_graph(np.zeros((2, 10_000), int))
    g.ndata["x"] = np.ones((1, 1000), np.float32)
    g.update_rows("x", [0], np.ones((1, 1000), np.float32))

    with pytest.raises(fanin.ResourceExhausted, match="the memory limit is 2,000,000"):
        ops.u_add_v(g, g.ndata["x"], g.ndata["x"]).numpy()

    assert g.client.info()["evictions"] == 0


def test_tiny_graphs_and_idempotency_keys_are_counted():
    client = connect()
    graphs = [client.create_graph(([0], [1])) for _ in range(200)]
    assert 50 < client.info()["evictions"] < 150

    g = connect().create_graph(([0], [1]))
    g.ndata["x"] = np.ones(2)
    before = g.client.info()["bytes"]
    for key in range(100):
        g.update_rows("x", [0], [1], idempotency_key=str(key))
    assert g.client.info()["bytes"] > before + 100 * 200 and graphs[0].num_edges() == 1
