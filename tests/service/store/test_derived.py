"""What the engine works out and keeps: it is reported, kept to the memory limit, and can be turned off."""

import gc

import numpy as np
import pytest
import torch

import fanin
from fanin import Client, ops
from fanin_kernels.targets.cpu import CpuTarget
from fanin_service.engine import Engine

NODES, EDGES, LIMIT = 2000, 100_000, 12 * 2**20
ADAPTIVE = {"rows by community", "rows by length", "fields in walking order"}


def engine_for_large_graphs(**options):
    """Its thresholds are such that a small graph gets everything that a large one would."""
    target = CpuTarget()
    target.by_length_from_edges = target.copies_from_edges = target.cluster_from_degree = 0
    target.cluster_from_bytes, target.reorders_after_walks = 4 * 8 * NODES, 3
    return Engine(target, **options)


def ids(seed, count=EDGES):
    return torch.randint(NODES, [count], generator=torch.Generator().manual_seed(seed))


def fill_every_cache(client, indexes):
    """Gives the graphs, the weights that must stay alive, and the results."""
    g = client.create_graph((ids(0), ids(1)), num_nodes=NODES)
    typed = client.create_graph({("a", name, "a"): (ids(2, 9000), ids(3, 9000)) for name in "rs"})
    x, w = torch.arange(NODES * 8.0).view(NODES, 8).cos(), torch.arange(float(EDGES)).sin()
    results = [ops.scatter_add(w, index, NODES, client=client) for index in indexes]
    g.edata["w"] = w
    for _ in range(4):
        results += [ops.u_mul_e_sum(g, x, g.edata["w"]).torch(), ops.copy_u_sum(g, x[:, 0].contiguous())]
        results += [
            ops.copy_u_sum(typed, {"a": x})["a"],
            ops.segment_mm(x, x[:16].view(2, 8, 8), [5, NODES - 5], client=client),
        ]
    return (g, typed), w, results


def tensor_bytes():
    """Of every tensor in the process, found without the engine's help."""
    gc.collect()
    storages = (x.untyped_storage() for x in gc.get_objects() if type(x) is torch.Tensor and x.layout == torch.strided)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages if storage.device.type == "cpu"}.values())


@pytest.mark.parametrize("limit", [None, LIMIT])
def test_the_report_covers_every_tensor_that_is_kept(limit):
    indexes = [ids(seed) for seed in range(4, 20)]  # sorted and copied, these alone would pass the limit
    before, client = tensor_bytes(), Client(engine_for_large_graphs(memory_limit=limit))

    graphs, w = fill_every_cache(client, indexes)[:2]

    info, held = client.info(), tensor_bytes() - before - w.nbytes
    assert {*ADAPTIVE, "sorted indexes", "bundles of relations"} <= info["derived"].keys()
    assert sum(info["derived"].values()) > sum(g.info()["bytes"] for g in graphs) / 2
    assert held <= info["bytes"] < 1.5 * held
    assert info["bytes"] <= limit if limit else info["bytes"] > LIMIT


def test_derived_data_goes_before_any_graph():
    client, indexes = Client(engine_for_large_graphs(memory_limit=LIMIT)), [ids(seed) for seed in range(4, 12)]
    (g, _), _w, _ = fill_every_cache(client, indexes)
    before = sum(client.info()["derived"].values())

    g.ndata["large"] = np.zeros((NODES, 700), np.float32)

    info = client.info()
    assert sum(info["derived"].values()) < before
    assert (info["evictions"], info["bytes"] <= LIMIT) == (0, True)


def test_a_graphs_bytes_follow_what_is_derived_from_it():
    client = Client(engine_for_large_graphs())
    g = client.create_graph((ids(0), ids(1)), name="g", num_nodes=NODES)
    x = fanin.value(np.ones((NODES, 8), np.float32))
    ops.copy_u_sum(g, x).numpy()
    before = g.info()["bytes"]

    for _ in range(3):
        ops.copy_u_sum(g, x).numpy()

    assert g.info()["bytes"] > before
    assert "rows by community" in ops.copy_u_sum(g, x).explain()
    g.delete()
    gc.collect()
    assert client.info()["derived"] == {}


def test_one_setting_turns_the_adaptive_forms_off_and_changes_no_bit(monkeypatch):
    expected = fill_every_cache(Client(engine_for_large_graphs()), [])[2]
    monkeypatch.setenv("FANIN_ADAPTIVE", "0")
    client = Client(engine_for_large_graphs())

    *_kept, results = fill_every_cache(client, [])

    assert ADAPTIVE.isdisjoint(client.info()["derived"])
    assert all(map(torch.equal, results, expected))
