"""Structure built on a device is the host's, and the order of visiting rows changes no bit."""

import functools
import gc
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import fanin
from fanin import Client, ops
from fanin_kernels.launch import sparse
from fanin_kernels.structure import adjacency, device_structure, locality
from fanin_kernels.targets.cpu import CpuTarget
from fanin_kernels.targets.cuda import CudaTarget
from fanin_kernels.targets.launch_table import LaunchTable
from fanin_service.engine import Engine
from fanin_service.store.model.relation import Relation
from tests.support import emulator, properties
from tests.support.machine import DEVICES
from tests.support.structure import ON_DEVICE, by_community, check_order_by_community, skewed

ON_HOST = LaunchTable(device_structure_from=2**31, cluster_from_bytes=2**62, sort_window=16)


@pytest.fixture(params=DEVICES[1:])
def gpu(request):
    """Makes a target from a launch table."""
    if request.param == "emulated":
        return lambda table: emulator.shared_gpu(table=table)
    return lambda table: CudaTarget(torch.device("cuda", 0), table)


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize(("rows", "edges"), [(1, 1), (5, 0), (1, 900), (255, 3000), (256, 3000), (40_000, 9000)])
def test_a_device_builds_the_hosts_adjacency(gpu, rows, edges, in_order):
    random = np.random.default_rng(rows)
    ends = [rows - 1 - skewed(random, rows, edges), skewed(random, 77, edges)]
    ends[0] = ends[0].sort().values if in_order else ends[0]

    host, device = (adjacency.group_edges(t, *map(t.put, ends), rows) for t in map(gpu, (ON_HOST, ON_DEVICE)))

    for name in ("offsets", "neighbours", "edge_ids", "items", "cuts"):
        assert getattr(device, name).dtype == torch.int32
        assert getattr(device, name).tolist() == getattr(host, name).tolist(), name
    assert (device.num_slots, device.max_slots) == (host.num_slots, host.max_slots)


@pytest.mark.parametrize("at_once", [50, 2**26])
def test_a_device_finds_the_hosts_product(gpu, at_once, monkeypatch):
    monkeypatch.setattr(device_structure, "PATHS_AT_ONCE", at_once)
    random = np.random.default_rng(0)
    ends = [skewed(random, 60, 300) for _ in range(4)]

    def pattern(target):
        a, b = (adjacency.group_edges(target, *map(target.put, pair), 60) for pair in (ends[:2], ends[2:]))
        told = []
        found = sparse.product_pattern(target, (a.offsets, a.neighbours), (b.offsets, b.neighbours), 60, told.append)
        assert sum(told) == len(found[1]) * sparse.BYTES_PER_ENTRY
        return [part.tolist() for part in found]

    assert pattern(gpu(ON_DEVICE)) == pattern(gpu(ON_HOST))


@pytest.fixture(params=[1, 2])
def on_threads(request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(request.param)


@pytest.mark.usefixtures("on_threads")
@pytest.mark.parametrize(("rows", "skew"), [(1, 1), (700, 4), (70_001, 1), (70_001, 9), (13_000_000, 2)])
@pytest.mark.parametrize("falls_at", [None, 2**16, 1_100_002, "random"])
def test_the_host_sorts_stably_and_sees_a_single_fall(rows, skew, falls_at):
    ids = torch.tensor(rows * np.random.default_rng(0).random(1_100_003) ** skew, dtype=torch.int32)
    others = torch.arange(1_100_003, 0, -1, dtype=torch.int32)
    if falls_at != "random":
        ids = ids.sort().values
        if falls_at:
            ids[falls_at - 1 : falls_at + 1] = torch.tensor([rows - 1, 0])
    order = ids.argsort(stable=True)

    found = adjacency.group_edges(CpuTarget(), ids, others, rows)

    assert_array_equal(found.offsets.diff(), ids.bincount(minlength=rows))
    assert_array_equal(found.neighbours, others[order])
    assert_array_equal(found.edge_ids, order if rows > 1 and falls_at else [])


@pytest.mark.parametrize(("dtype", "bad"), [(np.int32, -(2**31)), (np.int32, 9), (np.int64, -1), (np.int64, 2**32)])
@pytest.mark.parametrize("position", [0, 2**16 + 2, 200_002])
def test_one_bad_id_among_many_is_named(dtype, bad, position):
    good = np.arange(200_003, dtype=dtype) % 9
    ids = good.copy()
    ids[position] = bad

    assert_array_equal(fanin.connect(device="cpu").create_graph((good, good), num_nodes=9).edges()[0], good)
    with pytest.raises(fanin.InvalidArgument, match=rf"'dst'\[{position}\] is {bad}, but there are 9 nodes"):
        fanin.connect(device="cpu").create_graph((good, ids), num_nodes=9)


@pytest.mark.usefixtures("on_threads")
@pytest.mark.parametrize("columns", [64, 5000, 200_000, 5_000_000])
def test_a_products_rows_are_sorted_whatever_their_length(columns):
    random, client = np.random.default_rng(0), fanin.connect(device="cpu")
    a, b = (
        (skewed(random, 400, 3000), skewed(random, 50, 3000)),
        (skewed(random, 50, 600), skewed(random, columns, 600)),
    )
    b = 49 - b[0], columns - 1 - b[1]
    w, v = random.integers(-9, 9, 3000).astype(float), random.integers(-9, 9, 600).astype(float)
    e, f = np.nonzero(a[1].numpy()[:, None] == b[0].numpy())
    keys, entry = np.unique(a[0].long().numpy()[e] * columns + b[1].numpy()[f], return_inverse=True)

    left, right = (
        client.create_graph({("u", "e", "v"): ends}, num_nodes={"u": m, "v": n})
        for ends, m, n in ((a, 400, 50), (b, 50, columns))
    )
    c, weights = ops.csrmm(left, w, right, v)

    assert_array_equal([*c.edges(), weights], [*np.divmod(keys, columns), np.bincount(entry, w[e] * v[f])])


@pytest.mark.parametrize(("limit", "sorts"), [(None, [1, 1, 2, 2, 3]), ("1GB", [2, 2, 2, 3, 3])])
def test_a_side_waits_until_it_is_needed_unless_memory_is_limited(limit, sorts, monkeypatch):
    random, client = np.random.default_rng(0), Client(engine := Engine(CpuTarget(), memory_limit=limit))
    edges, x = (skewed(random, 900, 5000), skewed(random, 900, 5000)), torch.ones(900, requires_grad=True)
    monkeypatch.setattr(adjacency, "plan_on_host", sort := mock.Mock(wraps=adjacency.plan_on_host))
    seen = []

    def step(result):
        seen.append(sort.call_count)
        return result

    g = step(client.create_graph(edges, num_nodes=900))
    step(ops.copy_u_sum(g, x)).sum().backward()
    step(None)
    c, weights = step(ops.csrmm(g, torch.ones(5000), g, torch.ones(5000)))
    step(ops.copy_e_sum(c, weights))

    assert seen == sorts
    for graph in (g, c):  # what waits is counted from the start
        assert graph.info()["bytes"] == pytest.approx(engine.catalog.find(graph.ref).graph.nbytes, rel=0.02)


@pytest.mark.parametrize(("check", "seed"), [(check, seed) for check in properties.SEEDS for seed in (1, 2, 3)])
def test_an_operator_is_right_on_structure_from_the_device(gpu, check, seed):
    check(Client(Engine(gpu(ON_DEVICE))), seed)


def test_ids_checked_on_a_device_are_refused_in_the_same_words(gpu):
    client, x = Client(Engine(gpu(ON_DEVICE))), torch.ones(2000)
    lengths, offsets = torch.ones(2000, dtype=torch.int64), torch.arange(2001)
    lengths[5], offsets[7] = -1, 3

    with pytest.raises(fanin.InvalidArgument, match=r"'dst'\[1\] is 3, but there are 3 nodes"):
        client.create_graph((torch.tensor([0, 1]), torch.tensor([2, 3])), num_nodes=3)
    with pytest.raises(fanin.InvalidArgument, match=r"'index'\[5\] is -1"):
        ops.scatter_add(x, lengths, 2, client=client)
    with pytest.raises(fanin.InvalidArgument, match=r"'seglen'\[5\] is -1"):
        ops.segment_reduce(lengths, x, client=client)
    with pytest.raises(fanin.InvalidArgument, match="adds up to 4000, but there are 2000"):
        ops.segment_reduce(2 * lengths.abs(), x, client=client)
    with pytest.raises(fanin.InvalidArgument, match=r"'offsets'\[7\] is 3, after 6"):
        ops.segment_reduce(value=x, offsets=offsets, client=client)
    assert ops.segment_reduce(lengths.abs(), x, client=client).tolist() == x.tolist()
    assert ops.segment_reduce(value=x, offsets=torch.arange(2001), client=client).tolist() == x.tolist()


def test_visiting_rows_by_community_changes_no_bit_and_is_counted(gpu):
    check_order_by_community(gpu(ON_DEVICE))


@pytest.mark.parametrize("threads", [1, 2])
def test_the_cpu_has_the_same_bits_in_either_order(threads, request):
    target, random = CpuTarget(), np.random.default_rng(0)
    edges, x = (skewed(random, 900, 60_000), skewed(random, 900, 60_000)), torch.randn(900, 70, requires_grad=True)
    g = Client(engine := Engine(target)).create_graph(edges, num_nodes=900)
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))

    def attend():
        out = ops.u_mul_e_sum(g, x, ops.edge_softmax(g, ops.u_dot_v(g, x, x) / 70))
        return out, *torch.autograd.grad(out.square().sum(), x)

    first, target.cluster_from_bytes, target.reorders_after_walks = attend(), 1, 3
    torch.set_num_threads(threads)
    last = [attend() for _ in range(2)][-1]

    assert all(by_community(engine, g)[1][side].num_slots for side in ("src", "dst"))
    assert all(map(torch.equal, first, last))


def test_a_graph_that_cannot_be_clustered_is_walked_as_it_is(monkeypatch):
    target, tries = CpuTarget(), []
    target.cluster_from_bytes = target.cluster_from_degree = 0

    def fail(*_):
        tries.append(1)
        raise MemoryError

    monkeypatch.setattr(locality, "community_orders", fail)
    g = Client(Engine(target)).create_graph(([0, 1], [2, 2]))

    assert [ops.copy_u_sum(g, np.ones(3))[2] for _ in range(9)] == [2] * 9
    assert len(tries) == 1


def test_hidden_communities_are_found(gpu):
    random, target = np.random.default_rng(0), gpu(ON_DEVICE)
    members = random.permutation(1200).reshape(12, 100)
    home = random.integers(12, size=20_000)
    away = np.where(random.random(20_000) < 0.8, home, random.integers(12, size=20_000))
    ends = [torch.tensor(members[group, random.integers(100, size=20_000)]).int() for group in (away, home)]
    relation = Relation.from_endpoints(target, {"src": 1200, "dst": 1200}, {"src": ends[0], "dst": ends[1]})

    for order in locality.community_orders(target, (relation.adjacency("dst"), relation.adjacency("src"))):
        community = members.ravel().argsort()[order.tolist()] // 100
        assert sorted(order.tolist()) == list(range(1200))
        assert np.count_nonzero(np.diff(community)) < 60  # 11 at best, and 1,100 by chance


def test_a_reused_index_notices_any_write_and_dies_with_its_tensor():
    index, x = torch.tensor([0, 0, 1]), torch.tensor([1.0, 2, 4])
    client = Client(engine := Engine(CpuTarget()))
    scatter_add = functools.partial(ops.scatter_add, client=client)

    def kept():
        (entry,) = (entry for entry in engine.catalog.derived._entries.values() if entry.value)
        return entry.value[0]

    assert_array_equal(scatter_add(x, index, 2), [3, 4])
    relation = weakref.ref(kept())
    assert_array_equal(scatter_add(2 * x, index, 2), [6, 8])
    assert relation() is kept()

    index.numpy()[0] = 1
    assert_array_equal(scatter_add(x, index, 2), [2, 5])
    with pytest.raises(fanin.InvalidArgument, match="is 1, but there are 1 rows"):
        scatter_add(x, index, 1)

    relation = weakref.ref(kept())
    del index
    gc.collect()
    assert relation() is None
