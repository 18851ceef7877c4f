"""A service on a GPU: its streams, how they share memory, and the CUDA graphs that it replays."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fanin
from fanin import Client, fn, nn, ops
from fanin_kernels.targets.cuda import CudaTarget
from fanin_kernels.targets.streams import Streams
from fanin_service.engine import Engine
from fanin_service.runtime import replay, scheduler
from tests.support import models
from tests.support.emulator.watched import shared_watched_gpu
from tests.support.machine import DEVICES

NODES, WIDTH = 4000, 8
PATIENCE = 60  # seconds


def serve(target):
    return Client(Engine(target, scheduler=scheduler.Scheduler(target), memory_limit="1GB"))


@pytest.fixture
def watched():
    gpu = shared_watched_gpu(True)
    gpu.card.misuses.clear()
    yield gpu
    gpu.card.before_launch = lambda: None
    assert not gpu.card.misuses


@pytest.fixture(params=DEVICES[1:])
def gpu(request):
    return request.getfixturevalue("watched") if request.param == "emulated" else CudaTarget(torch.device("cuda", 0))


@pytest.fixture
def replays(gpu, monkeypatch):
    """A weak reference for each replay that has run, in order."""
    ran, run = [], replay._Replay.run

    def noted(self, *arguments):
        outputs = run(self, *arguments)
        ran.append(weakref.ref(self))
        return outputs

    monkeypatch.setattr(replay._Replay, "run", noted)
    return ran


def graph_on(client, edges=12_000):
    """Node 0 is a hub, whose row is cut."""
    random = np.random.default_rng(0)
    src, dst = random.integers(NODES, size=(2, edges))
    dst[:150] = 0
    g = client.create_graph((src, dst), num_nodes=NODES)
    g.ndata["x"] = random.standard_normal((NODES, WIDTH), np.float32)
    g.edata["w"], g.edata["type"] = random.random((edges, 1), np.float32), random.integers(3, size=edges)
    return g


def twice(make, call=lambda layer, g, x: layer(g, x)):
    def model(g):
        torch.manual_seed(0)
        return call(make().eval(), g, torch.relu(call(make().eval(), g, g.ndata["x"]).flatten(1)))

    return model


MODELS = {
    "GraphSAGE": twice(lambda: nn.SAGEConv(WIDTH, WIDTH, "pool")),
    "weighted GCN": twice(lambda: nn.GraphConv(WIDTH, WIDTH), lambda f, g, x: f(g, x, edge_weight=g.edata["w"])),
    "GAT": twice(lambda: nn.GATConv(WIDTH, WIDTH // 2, 2)),
    "PNA": lambda g: models.pna(g, a=g.ndata["x"], b=g.ndata["x"]),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_replayed_answer_is_the_cpus_on_the_graph_as_it_is_now(gpu, replays, name):
    g, on_cpu = graphs = graph_on(serve(gpu)), graph_on(fanin.connect(device="cpu"))
    for each in graphs:
        each.deploy("model", MODELS[name](each), keep=False)

    def compare(*requests):
        for nodes in requests:
            assert_allclose(g.run("model", nodes), on_cpu.run("model", nodes), rtol=1e-4, atol=1e-5)

    compare([7], [8], [9, 7, 9], [0], [0, 1], [0])
    for each in graphs:
        each.add_nodes(1, {"x": np.ones((1, WIDTH), np.float32)})
        each.add_edges([NODES, 7], [7, NODES], {"w": np.ones((2, 1), np.float32), "type": np.array([1, 2])})
        each.update_rows("x", list(range(0, NODES, 2)), np.full((NODES // 2, WIDTH), 0.5, np.float32))
    compare([7], [NODES])
    for each in graphs:
        each.ndata["x"] = -each.ndata["x"]
    compare([7], [0])

    assert len(replays) >= 7


def test_a_model_of_several_relations_is_replayed(gpu, replays):
    def deployed(client):
        random, counts = np.random.default_rng(0), {"item": 900, "user": 2000}
        etypes = [("user", "follows", "user"), ("item", "sold_to", "user"), ("user", "buys", "item")]
        ends = {etype: tuple(random.integers(counts[t], size=3000) for t in etype[::2]) for etype in etypes}
        g = client.create_graph(ends, num_nodes=counts)
        g.ndata["x"] = {ntype: random.standard_normal((count, WIDTH), np.float32) for ntype, count in counts.items()}
        with g.local_scope():
            for reducer, across in ((fn.sum, "sum"), (fn.mean, "max")):
                g.multi_update_all({etype: (fn.copy_u("x", "m"), reducer("m", "x")) for etype in etypes}, across)
            g.deploy("model", g.nodes["user"].data["x"], keep=False)
        return g

    g, on_cpu = deployed(serve(gpu)), deployed(fanin.connect(device="cpu"))
    for nodes in ([1], [2], [3, 1999], [4]):
        assert_allclose(g.run("model", nodes), on_cpu.run("model", nodes), atol=1e-5)

    assert len(replays) == 3


@pytest.mark.parametrize(
    "model",
    [
        lambda g: ops.copy_u_sum(g, g.ndata["x"]) - g.ndata["x"].mean(0),
        twice(lambda: nn.RelGraphConv(WIDTH, WIDTH, 3), lambda layer, g, x: layer(g, x, g.edata["type"])),
    ],
    ids=["reads every row", "sorts by type"],
)
def test_a_program_that_a_capture_could_outdate_is_not_replayed(gpu, replays, model):
    g, on_cpu = graphs = graph_on(serve(gpu)), graph_on(fanin.connect(device="cpu"))
    for each in graphs:
        each.deploy("model", model(each), keep=False)

    for node in (1, 2, 3):
        assert_allclose(g.run("model", [node]), on_cpu.run("model", [node]), rtol=1e-4, atol=1e-5)
        for each in graphs:
            each.ndata["x"] = each.ndata["x"] + 1

    assert not replays


def test_a_replay_has_the_plain_runs_bits_and_goes_with_its_program(gpu, replays):
    g = graph_on(serve(gpu))
    g.deploy("model", MODELS["GAT"](g), keep=False)

    first, *later = (g.run("model", [0]) for _ in range(3))
    gc.collect()
    assert len(replays) == 2 and replays[0]() is not None
    for answer in later:
        assert_array_equal(answer, first)

    g.deploy("model", 2 * MODELS["GAT"](g), keep=False)
    assert_array_equal(g.run("model", [0]), 2 * first)
    assert_array_equal(g.run("model", [0], version=1), first)
    g.undeploy("model")
    gc.collect()
    assert replays[0]() is None


def test_a_failed_capture_costs_no_answer(watched, monkeypatch, caplog):
    def refuse(work):
        raise RuntimeError("operation failed due to a previous error during capture")

    monkeypatch.setattr(watched.card, "capture", refuse)
    g = graph_on(serve(watched))
    g.deploy("model", MODELS["GraphSAGE"](g), keep=False)

    answers = [g.run("model", [5]) for _ in range(4)]

    assert all(np.array_equal(answer, answers[0]) for answer in answers)
    assert caplog.text.count("its capture failed") == 1


def test_a_small_run_overtakes_a_large_one_on_an_urgent_stream(watched, monkeypatch):
    monkeypatch.setattr(scheduler, "_LIGHT_BELOW", 2**21)
    g, began, may_end, streams = graph_on(serve(watched)), threading.Event(), threading.Event(), set()
    total = ops.copy_u_sum(g, g.ndata["x"])
    expected = total.numpy()

    def hold_large_runs():
        streams.add(stream := watched.card.current_stream())
        if not stream.urgent:
            began.set()
            assert may_end.wait(PATIENCE)

    watched.card.before_launch = hold_large_runs
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(total.numpy)
        assert began.wait(PATIENCE)
        small = total[[3]].numpy()
        assert not large.done()
        may_end.set()

    assert_allclose(small, expected[[3]], atol=1e-5)
    assert_array_equal(large.result(), expected)
    assert len(streams) == 2


def write_and_read(client):
    """Each way of storing a tensor, followed by a read of it on both lanes."""
    g, outs = graph_on(client, 20_000), []

    def read(graph, name="x"):
        total = ops.copy_u_sum(graph, graph.ndata[name])
        outs.extend([total.numpy(), total[[0, 3]].numpy()])

    read(g)
    g.ndata["h"] = ops.copy_u_max(g, g.ndata["x"])
    read(g, "h")
    g.add_edges([1], [3])
    g.update_rows("x", [1], np.ones((1, WIDTH), np.float32))
    read(g)
    g.remove_edges([0, 1])
    for graph in (g, g.reverse(), g.add_self_loop(), fanin.batch([g, g])):
        read(graph)
    g.deploy("model", MODELS["GraphSAGE"](g), keep=False)
    return [*outs, g.run("model"), g.run("model", [3])]


def test_what_one_stream_stores_is_safe_on_the_others(gpu, monkeypatch):
    monkeypatch.setattr(scheduler, "_LIGHT_BELOW", 2**21)

    for found, expected in zip(write_and_read(serve(gpu)), write_and_read(fanin.connect(device="cpu")), strict=True):
        assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_the_watch_on_streams_can_fail(watched, monkeypatch):
    monkeypatch.setattr(Streams, "share", lambda self, tensors: None)
    g = graph_on(serve(watched))

    ops.copy_u_sum(g, g.ndata["x"]).numpy()

    assert "the allocator was not told of a use on another stream" in watched.card.misuses
    watched.card.misuses.clear()
