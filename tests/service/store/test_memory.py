import gc
import re
import subprocess
import sys
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import torch

import fanin
from fanin import functional as F
from fanin import ops
from fanin.protocol import codec, commands
from fanin_kernels import host_memory
from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.targets.devices import select_target
from fanin_service.engine import Engine
from fanin_service.runtime.scheduler import Scheduler
from tests.support import emulator, stored
from tests.support.machine import DEVICES
from tests.support.waiting import metrics, wait_until

NODES, MB = 2048, 2**20


def ring(client, name, value=1.0, width=128):
    """A graph with a field of one megabyte."""
    g = client.create_graph((np.arange(NODES), np.roll(np.arange(NODES), 1)), name=name)
    g.ndata["x"] = np.full((NODES, width), value, np.float32)
    return g


def total(g):
    return ops.copy_u_sum(g, g.ndata["x"])[:, :1].numpy().sum() / NODES


def places(client):
    listed = client.send(commands.ListGraphs())["graphs"]
    return {g["name"]: g["device"] if g["device"] in ("host", "disk") else "device" for g in listed}


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("name", DEVICES)
def test_the_least_recently_used_graph_leaves_and_returns(name, durable, tmp_path):
    target = emulator.shared_gpu() if name == "emulated" else select_target(name)
    limit = 4 * MB if name == "cpu" else 5 * MB  # on a GPU, the caller's array needs room too
    client = fanin.Client(Engine(target, memory_limit=limit, data_dir=tmp_path if durable else None))
    away = "disk" if durable or name == "cpu" else "host"
    a, b, _ = (ring(client, name, value) for value, name in enumerate("abc"))
    a.in_degrees()

    ring(client, "d", 3)
    assert places(client) == {"a": "device", "b": away, "c": "device", "d": "device"}
    value = b.ndata["x"]
    b.ndata["small"] = np.ones(NODES)

    assert [total(client.graph(name)) for name in "abcd"] == [0, 1, 2, 3]
    assert (value.numpy() == 1).all() and b.ndata["small"].numpy().sum() == NODES
    assert client.info()["bytes"] <= limit


def test_every_kind_of_graph_survives_eviction():
    with fanin.connect(memory_limit=MB) as client:
        stored.fill(client)
        filler = client.create_graph(([], []), num_nodes=1)
        filler.ndata["x"] = np.ones(
            (1, (MB - filler.info()["bytes"]) // (1 + (client.info()["device"] != "cpu"))), bool
        )
        assert "device" not in places(client).values()

        stored.check(client)


def test_an_evicted_graph_frees_its_memory_and_a_deleted_one_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "fanin-spill-killed").mkdir()
    (tmp_path / "fanin-spill-killed/claimed").touch()
    client = fanin.Client(engine := Engine(CpuTarget(), memory_limit=3 * MB))
    g = ring(client, None)
    total(g)
    resident = engine.catalog.find(g.ref).graph
    held = [weakref.ref(x) for x in (resident.fields["_N", "x"].tensor, *resident.relations.values())]
    del resident

    gc.disable()
    try:
        total(ring(client, "other"))
        assert [ref() for ref in held] == [None, None] and len(list(tmp_path.rglob("*.arrows"))) == 2
        g.delete()
        assert list(tmp_path.rglob("*.arrows")) == []
    finally:
        gc.enable()
    client.close()
    assert list(tmp_path.iterdir()) == []


def test_a_graph_that_cannot_be_moved_away_is_not_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    client = fanin.connect(device="cpu", memory_limit=3 * MB)
    g = ring(client, "kept", 7)

    with pytest.raises(fanin.Unavailable, match="moving the graph 'kept'"):
        ring(client, "large", width=300)

    assert total(g) == 7


class Watched(CpuTarget):
    """Knows the most that it has had allocated at once."""

    live = peak = 0

    def empty(self, shape, dtype):
        tensor = super().empty(shape, dtype)
        self.live += tensor.nbytes
        self.peak = max(self.peak, self.live)
        weakref.finalize(tensor.untyped_storage(), self._free, tensor.nbytes)
        return tensor

    def _free(self, nbytes):
        self.live -= nbytes


WEIGHT = np.ones((64, 64), np.float32)
PROGRAMS = {
    "a sum": lambda g, x: ops.copy_u_sum(g, x),
    "edge rows": lambda g, x: ops.u_add_v(g, x, x),
    "winners": lambda g, x: ops.gspmm(g, "copy_lhs", "max", x, None, return_arg=True)[2],
    "three layers": lambda g, x: ops.copy_u_mean(g, F.relu(ops.copy_u_mean(g, ops.copy_u_max(g, x) @ WEIGHT) @ WEIGHT)),
    "a softmax": lambda g, x: ops.edge_softmax(g, ops.u_mul_v(g, x, x)),
    "a join": lambda g, x: F.cat([x, x * 2, x[:, :32]], -1),
    "a copy": lambda g, x: x[:, 1:],
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_work_that_cannot_fit_is_refused_first_with_the_bytes_that_it_needs(program):
    edges = (np.random.default_rng(0).random((2, 40_000)) ** 3 * 10_000).astype(int)

    def prepared(limit):
        target = Watched()
        g = fanin.Client(Engine(target, memory_limit=limit)).create_graph(edges, num_nodes=10_000)
        g.ndata["x"] = np.ones((10_000, 64), np.float32)
        target.peak = before = target.live
        return PROGRAMS[program](g, g.ndata["x"]), lambda: target.peak - before

    value, taken = prepared(5 * MB)
    with pytest.raises(fanin.ResourceExhausted, match="the memory limit is 5,242,880") as refusal:
        value.numpy()
    needed, workspace = (
        int(re.search(p, str(refusal.value))[1].replace(",", "")) for p in (r"needs (\S+)", r"(\S+) more")
    )
    assert taken() == 0

    value, taken = prepared(needed)
    value.numpy()
    assert taken() <= workspace <= 1.25 * taken()


def test_a_graph_that_cannot_fit_is_refused_and_evicts_nothing():
    client = fanin.connect(memory_limit="4MiB")
    g = ring(client, "small")

    for too_large in (
        lambda: client.create_graph(([0], [10**9])),
        lambda: client.create_graph(np.zeros((2, 10**6), np.int8)),
        lambda: g.ndata.update(y=np.ones((NODES, 1024), np.float32)),
        lambda: fanin.batch([g] * 5),
    ):
        with pytest.raises(fanin.ResourceExhausted, match=r"needs [\d,]+ bytes.* the memory limit is 4,194,304"):
            too_large()

    assert (client.info()["evictions"], total(g)) == (0, 1)


def test_a_sparse_product_is_refused_before_its_edges_are_made(monkeypatch):
    client, nodes, hub = fanin.connect(memory_limit=4 * MB), np.arange(3000), np.zeros(3000, int)
    a, b = client.create_graph((nodes, hub), num_nodes=3000), client.create_graph((hub, nodes), num_nodes=3000)
    sizes, empty = [], host_memory.empty
    monkeypatch.setattr(
        host_memory, "empty", lambda shape, dtype: (sizes.append(np.prod(shape)), empty(shape, dtype))[1]
    )

    with pytest.raises(fanin.ResourceExhausted, match="the memory limit is 4,194,304"):
        ops.csrmm(a, np.ones(3000), b, np.ones(3000))

    assert max(sizes, default=0) < 3000**2


def test_a_graph_too_large_for_a_lowered_limit_can_be_cut_down(tmp_path):
    with fanin.connect(data_dir=tmp_path) as client:
        ring(client, "g").ndata["large"] = np.ones((NODES, 1024))

    with fanin.connect(data_dir=tmp_path, memory_limit=4 * MB) as client:
        with pytest.raises(fanin.ResourceExhausted, match="for 'g'"):
            total(client.graph("g"))
        del client.graph("g").ndata["large"]

        assert total(client.graph("g")) == 1


@pytest.mark.parametrize("size", ["", "8 gigs", "-1GB", 0, True, "1e9"])
def test_a_bad_size_is_refused(size):
    with pytest.raises(fanin.InvalidArgument, match="such as 512MB"):
        fanin.connect(memory_limit=size)


def test_many_callers_share_graphs_three_times_the_limit(start, tmp_path):
    service = start("--memory-limit", "8MiB", "--data-dir", tmp_path)
    clients = fanin.connect(service.url), fanin.connect(service.flight_url)
    graphs = [ring(clients[i % 2], f"g{i}" if i % 3 else None, i) for i in range(24)]

    def caller(seed):
        for i in np.random.default_rng(seed).integers(len(graphs), size=8):
            assert total(graphs[i]) == i
            graphs[i].ndata["mark"] = np.full(NODES, seed)
            assert metrics(service.url)["fanin_device_bytes"] <= 8 * MB

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(caller, range(16)))

    figures = metrics(service.url)
    assert figures["fanin_evictions_total"] > 24
    assert figures["fanin_device_bytes"] == clients[0].info()["bytes"]


def test_running_out_of_device_memory_fails_one_request(start_rigged):
    service, rig = start_rigged()
    g = ring(fanin.connect(service.url), "g")

    rig.set("full")
    with pytest.raises(fanin.ResourceExhausted, match="20.00 GiB"):
        g.ndata["h"] = ops.copy_u_sum(g, g.ndata["x"])
    rig.clear("full")

    assert (httpx.get(f"{service.url}/readyz").status_code, total(g), list(g.ndata)) == (200, 1, ["x"])


@pytest.mark.skipif("cuda" not in DEVICES, reason="there is no GPU")
def test_a_gpu_that_really_runs_out_fails_one_request(start):
    service = start("--memory-limit", "10TB", "--device", "cuda")
    client, edges = fanin.connect(service.url), torch.cuda.mem_get_info()[1] // 2**14
    g = client.create_graph(np.zeros((2, edges), np.int32))
    g.ndata["x"] = np.ones((1, 2**13), np.float32)

    with pytest.raises(fanin.ResourceExhausted, match="out of memory"):
        g.edata["e"] = ops.u_add_v(g, g.ndata["x"], g.ndata["x"])

    assert (httpx.get(f"{service.url}/readyz").status_code, total(ring(client, "after"))) == (200, 1)


VANISHING = """
import fanin, os, sys
g = fanin.connect(sys.argv[1]).create_graph(([0], [1]))
print(g.ref.name, flush=True)
os._exit(0)
"""


def test_a_vanished_clients_graphs_expire_and_a_quiet_ones_do_not(start):
    service = start("--unnamed-ttl", 3)
    client = fanin.connect(service.flight_url)
    quiet, named = client.create_graph(([0], [1])), client.create_graph(([0], [1]), name="named")

    orphan = subprocess.check_output([sys.executable, "-c", VANISHING, service.url], text=True).strip()
    wait_until(lambda: client.info()["unnamed_graphs"] < 2)

    assert (quiet.num_edges(), named.num_edges()) == (1, 1)
    with pytest.raises(fanin.NotFound, match="expires"):
        client.graph(orphan)


@pytest.mark.parametrize("trailing", [0, 2**23])
def test_a_field_keeps_its_body_only_if_it_fills_it(trailing):
    engine, encoded = Engine(CpuTarget(), scheduler=Scheduler()), bytes(codec.encode({"x": np.ones((NODES, 16))}))
    body = host_memory.buffer(len(encoded) + trailing)
    body[: len(encoded)] = encoded
    g, x = fanin.Client(engine).create_graph(([], []), num_nodes=NODES), codec.decode(body)["x"]

    g.ndata["x"] = x

    assert np.shares_memory(engine.catalog.find(g.ref).graph.fields["_N", "x"].tensor.numpy(), x) == (not trailing)


def test_a_batch_of_batches_is_refused_at_its_limit():
    client = fanin.connect(memory_limit="1GB")
    thousand = fanin.batch([client.create_graph(([], []))] * 1000)

    with pytest.raises(fanin.ResourceExhausted, match="1,000,000 graphs"):
        fanin.batch([thousand] * 1000)
