"""How often the host waits for a GPU, and copies to or from it. Each test fails past its budget."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch

import fanin
from fanin import Client, fn, nn, ops
from fanin_kernels.structure import locality
from fanin_kernels.targets.launch_table import LaunchTable
from fanin_service.engine import Engine
from fanin_service.runtime.scheduler import Scheduler
from tests.support import models
from tests.support.emulator.watched import DEVICE, WatchedGpu, shared_watched_gpu

NODES, EDGES, WIDTH = 3000, 20_000, 8  # enough edges to be sorted on the device


@pytest.fixture
def gpu(monkeypatch):
    shared_watched_gpu().as_the_sdks_gpu(monkeypatch)
    return shared_watched_gpu()


@pytest.fixture
def client(gpu):
    return Client(Engine(gpu))


def random_edges(nodes=NODES, edges=EDGES, seed=0):
    """Every node has an in-edge."""
    src, dst = torch.randint(nodes, (2, edges), generator=torch.Generator().manual_seed(seed))
    dst[-nodes:] = torch.arange(nodes)
    return src, dst


def features(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def spent(gpu, call):
    """By a call that has been made once before, and so has its kernels."""
    call()
    with gpu.card.counting() as counts:
        call()
    assert counts["launches"]
    return counts["waits"], counts["copies"]


def with_backward(call):
    def step():
        out = call()
        out.backward(torch.ones_like(out))

    return step


def test_the_counts_see_each_way_of_waiting(gpu):
    x = gpu.put(torch.ones(3))
    for wait in (x.cpu, x.tolist, x.sum().item, lambda: bool(x.all()), lambda: x[torch.tensor([0, 1])]):
        with gpu.card.counting() as counts:
            wait()
        assert (counts["waits"], counts["copies"]) == (1, 1)


OPERATORS = {
    "sum": lambda g, x, w: ops.copy_u_sum(g, x),
    "weighted mean": ops.u_mul_e_mean,
    "max": lambda g, x, w: ops.copy_u_max(g, x),
    "dot": lambda g, x, w: ops.u_dot_v(g, x, x),
    "softmax": lambda g, x, w: ops.edge_softmax(g, w),
    "segments": lambda g, x, w: ops.segment_reduce([1000, 0, 2000], x, "mean", client=g.client),
    "typed product": lambda g, x, w: ops.segment_mm(x, x[:16].view(2, 8, 8), [2999, 1], client=g.client),
    "typed halves": lambda g, x, w: ops.segment_mm(x.half(), x[:16].view(2, 8, 8).half(), [9, 2991], client=g.client),
    "vertex program": lambda g, x, w: models.gated(g, a=x, b=x, h=x),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_on_device_tensors_neither_waits_nor_copies(gpu, client, name):
    g = client.create_graph(tuple(map(gpu.put, random_edges())), num_nodes=NODES)
    x, w = (gpu.put(features(*shape)).requires_grad_() for shape in ((NODES, WIDTH), (EDGES, 1)))

    assert spent(gpu, with_backward(lambda: OPERATORS[name](g, x, w))) == (0, 0)


LAYERS = {
    "GraphConv": lambda: nn.GraphConv(WIDTH, 4),
    "SAGEConv": lambda: nn.SAGEConv(WIDTH, 4, "mean"),
    "SAGEConv gcn": lambda: nn.SAGEConv(WIDTH, 4, "gcn"),
    "GATConv": lambda: nn.GATConv(WIDTH, 4, 2),
    "GATv2Conv": lambda: nn.GATv2Conv(WIDTH, 4, 2),
    "GINConv": lambda: nn.GINConv(torch.nn.Linear(WIDTH, 4), "max"),
    "AvgPooling": nn.AvgPooling,
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_on_device_tensors_neither_waits_nor_copies(gpu, client, name):
    g = client.create_graph(tuple(map(gpu.put, random_edges())), num_nodes=NODES)
    layer, x = gpu.module(LAYERS[name]()), gpu.put(features(NODES, WIDTH)).requires_grad_()

    assert spent(gpu, with_backward(lambda: layer(g, x))) == (0, 0)


def test_messages_over_several_relations_neither_wait_nor_copy(gpu, client):
    relations = {("a", name, "a"): tuple(map(gpu.put, random_edges(50, 200, len(name)))) for name in ("r", "rr")}
    g, x = client.create_graph(relations, num_nodes={"a": 50}), gpu.put(features(50, WIDTH)).requires_grad_()

    def call():
        with g.local_scope():
            g.ndata["x"] = x
            g.multi_update_all({name: (fn.copy_u("x", "m"), fn.mean("m", "h")) for name in ("r", "rr")}, "max")
            return g.ndata["h"]

    assert spent(gpu, with_backward(call)) == (0, 0)


def test_a_callers_ids_on_the_device_cost_one_wait_and_stored_ones_none(gpu, client):
    g = client.create_graph(tuple(map(gpu.put, random_edges(50, 200))), num_nodes=50)
    types, x = gpu.put(torch.arange(200) % 3), gpu.put(features(50, WIDTH))
    layer, g.edata["type"] = gpu.module(nn.RelGraphConv(WIDTH, 4, 3)), types

    with torch.no_grad():
        assert spent(gpu, lambda: layer(g, x, types))[0] == 1  # to see that they have not changed
        assert spent(gpu, lambda: layer(g, x, g.edata["type"])) == (0, 0)


def test_a_graphs_edges_stay_on_the_device(gpu, client):
    edges = random_edges()
    g = client.create_graph(tuple(map(gpu.put, edges)), num_nodes=NODES)

    with gpu.card.counting() as counts:
        listed, csc = g.edges(form="all"), g.adj_tensors("csc")

    assert counts["waits"] == counts["down"] == 0
    assert all(map(gpu.holds, (*listed, *csc)))
    assert [x.tolist() for x in listed] == [*(ids.tolist() for ids in edges), list(range(EDGES))]
    assert csc[0].cpu().diff().tolist() == edges[1].bincount().tolist()


def test_a_graph_from_the_host_goes_up_in_one_copy(gpu, client):
    with gpu.card.counting() as counts:
        client.create_graph(random_edges(), num_nodes=NODES)

    assert (counts["waits"], counts["copies"]) == (0, 1)


class TwoLayers(torch.nn.Module):
    def __init__(self, make):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.ModuleList([make(), make()])

    def forward(self, graphs, x):
        for layer, g in zip(self.layers, graphs, strict=True):
            x = torch.relu(layer(g, x).flatten(1))
        return x


MODELS = {
    "GraphSAGE": lambda: nn.SAGEConv(WIDTH, WIDTH, "mean"),
    "GCN": lambda: nn.GraphConv(WIDTH, WIDTH),
    "GAT": lambda: nn.GATConv(WIDTH, WIDTH // 2, 2),
}


@pytest.mark.parametrize("is_served", [False, True], ids=["embedded", "served"])
@pytest.mark.parametrize("name", MODELS)
def test_a_deployed_answer_takes_one_wait_and_two_copies(name, is_served):
    gpu, model = shared_watched_gpu(is_served), TwoLayers(MODELS[name]).eval()
    engine = Engine(gpu, scheduler=Scheduler(gpu), memory_limit="1GB") if is_served else Engine(gpu)
    g, on_cpu = (
        client.create_graph([ids.numpy() for ids in random_edges()], num_nodes=NODES)
        for client in (Client(engine), fanin.connect(device="cpu"))
    )
    for each in (g, on_cpu):
        each.ndata["x"] = features(NODES, WIDTH).numpy()
        each.deploy("model", model([each, each], each.ndata["x"]), keep=False)
        each.add_nodes(1, {"x": np.ones((1, WIDTH), np.float32)})
        each.add_edges([NODES, 5], [5, NODES])
        each.update_rows("x", [5], np.zeros((1, WIDTH), np.float32))

    for node in (5, 6, NODES, 5):
        with gpu.card.counting() as counts:
            answer = g.run("model", [node])

        assert (counts["waits"], counts["up"], counts["down"]) == (1, 1, 1)
        np.testing.assert_allclose(answer, on_cpu.run("model", [node]), atol=1e-5)

    g.deploy("kept", model([g, g], g.ndata["x"]))
    np.testing.assert_allclose(g.run("kept", [5]), answer, atol=1e-5)
    with gpu.card.counting() as counts:
        g.run("kept", [5])
    assert (counts["waits"], counts["up"], counts["down"]) == (1, 1, 1)


@pytest.mark.parametrize("made_on_device", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_a_sampled_batch_takes_at_most_three_waits(gpu, client, name, made_on_device):
    edges, x, seeds = random_edges(), features(NODES, WIDTH), torch.arange(0, 320, 10)
    g = client.create_graph(tuple(gpu.put(ids) if made_on_device else ids.numpy() for ids in edges), num_nodes=NODES)
    on_cpu, model = fanin.connect(device="cpu").create_graph(edges, num_nodes=NODES), TwoLayers(MODELS[name])
    for each in (g, on_cpu):
        each.ndata["x"], each.edata["w"] = x, torch.ones(EDGES)
    moved, moved_seeds = gpu.module(copy.deepcopy(model)), gpu.put(seeds)

    def step(g, model, seeds, device):
        flow = g.node_flow(seeds, [4, 4])
        flow.copy_from_parent(device=device)
        out = model(flow.blocks, flow.layers[0].data["x"])
        out.square().sum().backward()
        return out.detach()

    step(g, moved, moved_seeds, DEVICE)
    with gpu.card.counting() as counts:
        out = step(g, moved, moved_seeds, DEVICE)

    assert counts["waits"] <= 3
    assert counts["down"] == counts["waits"]  # the seeds, and a flag for each block that must have in-edges
    torch.testing.assert_close(out.cpu(), step(on_cpu, model, seeds, "cpu"))


@pytest.mark.parametrize(("count", "edges", "waits"), [(32, 60, 0), (2, EDGES, 1)])
def test_batching_takes_at_most_one_wait(gpu, client, count, edges, waits):
    parts = [random_edges(20, edges, seed) for seed in range(count)]
    graphs = [client.create_graph(tuple(map(gpu.put, ends)), num_nodes=20) for ends in parts]

    with gpu.card.counting() as counts:
        batch = fanin.batch(graphs)

    assert counts["waits"] == waits
    assert batch.edges()[1].tolist() == torch.cat([dst + 20 * i for i, (_, dst) in enumerate(parts)]).tolist()


def test_a_sampled_block_is_never_clustered(monkeypatch):
    gpu = WatchedGpu(LaunchTable(cluster_from_bytes=1, cluster_from_degree=0))
    g = Client(Engine(gpu)).create_graph([ids.numpy() for ids in random_edges(50, 200)], num_nodes=50)
    monkeypatch.setattr(locality, "community_orders", spy := mock.Mock(wraps=locality.community_orders))

    def walk(graph):
        for _ in range(5):
            ops.copy_u_sum(graph, gpu.put(features(graph.num_src_nodes(), WIDTH)))
        return spy.call_count

    assert walk(g.node_flow([1, 2, 3], [5]).blocks[0]) == 0
    assert walk(fanin.to_block(g)) == 0
    assert walk(g) == 1
