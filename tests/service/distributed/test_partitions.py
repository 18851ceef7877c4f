"""Partitions, their folder, and loading one."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import fanin
from fanin import InvalidArgument
from tests.support import comparisons


@pytest.fixture
def social(one_device):
    edges, num_nodes = comparisons.social_edges(np.random.default_rng(0))
    return one_device.create_graph(edges, num_nodes=num_nodes)


@pytest.fixture
def people(one_device):
    """With keys, and fields of several types."""
    random = np.random.default_rng(0)
    g = one_device.create_graph(tuple([f"<p{i}>" for i in random.integers(50, size=300)] for _ in "uv"))
    count = g.num_nodes()
    g.ndata.update(
        {"x/../y": torch.randn(count, 3).bfloat16(), "label": np.arange(count), "mask": np.arange(count) < 9}
    )
    g.edata["w"] = random.random(300)
    return g


def test_a_partition_is_made_on_any_device_and_transport(client):
    g = client.create_graph(([0, 0, 0, 0], [1, 2, 3, 4]), num_nodes=9)

    cut = g.partition(2)

    assert (np.bincount(cut.edge_part).tolist(), cut.replication_factor, cut.imbalance) == ([2, 2], 6 / 5, 1)
    assert cut.copies().split.tolist() == [0]


@pytest.mark.parametrize(("method", "parts"), [("ne", 5), ("libra", 5), ("ne", 70)])
def test_the_parts_put_together_are_the_graph(social, method, parts):
    cut = social.partition(parts, method, seed=3)

    holders = {ntype: set() for ntype in social.ntypes}
    for etype in social.canonical_etypes:
        assert sorted(np.concatenate([part.edge_ids(etype) for part in cut])) == list(range(social.num_edges(etype)))
        for part in cut:
            assert (cut.edge_part[etype[1]][part.edge_ids(etype)] == part.number).all()
            for ntype, local, ends in zip(etype[::2], part.edges(etype), social.edges(etype=etype), strict=True):
                assert_array_equal(part.node_ids(ntype)[local], ends[part.edge_ids(etype)])
                holders[ntype] |= {(node, part.number) for node in part.node_ids(ntype)[local]}
    with_edges = sum(len({node for node, _ in pairs}) for pairs in holders.values())
    assert cut.replication_factor == sum(map(len, holders.values())) / with_edges
    for ntype in social.ntypes:
        copies = cut.copies(ntype)
        nodes = np.repeat(np.arange(social.num_nodes(ntype)), np.diff(copies.offsets))
        listed = set(zip(nodes, copies.parts, strict=True))
        assert listed == holders[ntype] | set(enumerate(copies.root)) and len(listed) == len(nodes)
        assert all((node, copies.root[node]) in holders[ntype] for node, _ in holders[ntype])
        for part in cut:
            here = copies.parts == part.number
            assert_array_equal(part.node_ids(ntype)[copies.local_ids[here]], nodes[here])
            assert_array_equal(part.local_ids(ntype)[nodes[here]], copies.local_ids[here])
            assert_array_equal(part.roots(ntype), copies.root[part.node_ids(ntype)])


def test_a_part_has_its_share_of_the_fields(people):
    part = people.partition(3)[1]

    assert_array_equal(part.node_data()["label"].numpy(), part.node_ids())
    assert_array_equal(part.edge_data()["w"].numpy(), people.edata["w"].numpy()[part.edge_ids()])


def test_weights_are_what_is_balanced(people):
    weights = np.where(np.arange(300) < 60, 20.0, 1.0)

    cut = people.partition(3, weights=weights)

    loads = np.bincount(cut.edge_part, weights)
    assert cut.imbalance == pytest.approx(loads.max() / loads.mean()) and cut.imbalance <= 1.05


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda g: g.partition(0), "'parts' is 0"),
        (lambda g: g.partition(2.5), "'parts' is 2.5"),
        (lambda g: g.partition(2, "metis"), "'method' is 'metis'; use one of ne, libra"),
        (lambda g: g.partition(2, weights=[1.0]), r"'weights' has shape \(1,\), but there are 2 edges"),
        (lambda g: g.partition(2, weights=[1, np.nan]), r"'weights'\[1\] is nan"),
        (lambda g: g.distribute([0]), r"'partition' has shape \(1,\), but there are 2 edges"),
        (lambda g: g.distribute([0, -1]), r"'partition'\[1\] is -1"),
        (lambda g: g.partition(2)[2], "there is no part 2"),
    ],
)
def test_bad_arguments_are_named(cluster, call, problem):
    with pytest.raises(InvalidArgument, match=problem):
        call(cluster.create_graph(([0, 1], [1, 2])))


def test_a_partition_of_an_earlier_structure_is_refused(cluster):
    g = cluster.create_graph(([0, 1], [1, 2]))
    cut = g.partition(2)
    g.remove_edges([0])
    g.add_edges([2], [0])

    with pytest.raises(fanin.Conflict, match="partition it again"):
        g.distribute(cut)


def test_a_saved_partition_loads_whole_onto_the_workers(cluster, people, tmp_path):
    people.partition(4).save(tmp_path)

    g = cluster.load_partitions(tmp_path, name="people")

    assert (g.info()["parts"], g.keys, cluster.info()["bytes"]) == (4, people.keys, 0)
    assert_array_equal(g.edges(), people.edges())
    for ours, theirs in ((g.ndata, people.ndata), (g.edata, people.edata)):
        torch.testing.assert_close(
            *({name: x.torch() for name, x in each.items()} for each in (ours, theirs)), rtol=0, atol=0
        )
    comparisons.assert_same(comparisons.winners, g, people)
    with pytest.raises(fanin.Conflict):
        cluster.load_partitions(tmp_path, name="people")
    with pytest.raises(InvalidArgument, match="in use"):
        people.partition(2).save(tmp_path)


def test_a_batch_of_heterographs_keeps_its_members(cluster, social, tmp_path):
    batch = fanin.batch([social, social])
    batch.partition(3).save(tmp_path / "new" / "folder")

    g = cluster.load_partitions(tmp_path / "new" / "folder")

    assert g.batch_num_nodes("item").tolist() == [40, 40]
    comparisons.assert_same(comparisons.aggregation, g, batch)


def test_a_path_that_cannot_be_looked_at_is_named(one_device, people):
    with pytest.raises(InvalidArgument, match="cannot write the partition"):
        people.partition(2).save("x" * 300)
    with pytest.raises(fanin.NotFound, match="has no partition"):
        one_device.load_partitions("x" * 300)


def _edit_summary(folder, **changes):
    (folder / "partition.json").write_text(json.dumps(json.loads((folder / "partition.json").read_text()) | changes))


def _edit_array(path, change):
    np.save(path, change(np.load(path)))


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda root: (root / "partition.json").unlink(), "has no partition.json"),
        (lambda root: (root / "partition.json").write_text("{"), "cannot read .*partition.json"),
        (lambda root: _edit_summary(root, format=2), "has format 2"),
        (lambda root: _edit_summary(root, parts=2), "no part has number"),
        (lambda root: _edit_summary(root, relations=7), "do not match its partition.json"),
        (lambda root: (root / "part-2/edges-0/src.npy").unlink(), "cannot read .*src.npy"),
        (lambda root: (root / "part-1/nodes-0/field-1.npy").write_bytes(b""), "cannot read .*field-1.npy"),
        (lambda root: _edit_array(root / "part-1/edges-0/dst.npy", lambda x: x[1:]), "dst.npy has shape"),
        (lambda root: _edit_array(root / "part-1/edges-0/dst.npy", lambda x: x + 1000), "out of bounds"),
        (lambda root: _edit_array(root / "part-1/edges-0/ids.npy", lambda x: x * 0), "have come already"),
        (lambda root: _edit_array(root / "part-1/edges-0/field-0.npy", np.float32), "holds float32 in part-1"),
    ],
)
def test_a_damaged_folder_is_named_and_makes_no_graph(cluster, people, tmp_path, damage, problem):
    people.partition(3).save(tmp_path)
    damage(tmp_path)

    with pytest.raises(fanin.FaninError, match=problem):
        cluster.load_partitions(tmp_path, name="people")

    assert cluster.graphs() == []


def test_a_graph_too_large_for_any_one_device_goes_from_a_file_to_a_service(start, tmp_path):
    ring, x = np.arange(6000), np.random.default_rng(0).random((6000, 256), np.float32)
    np.savetxt(tmp_path / "ring.csv", np.c_[ring, np.roll(ring, 1)], "%d", ",", header="src,dst", comments="")
    np.savez(tmp_path / "nodes.npz", x=x)

    def command(*arguments):
        return subprocess.check_output([sys.executable, "-m", "fanin_service", *arguments], cwd=tmp_path, text=True)

    printed = command("partition", "ring.csv", "--parts", "3", "--node-data", "nodes.npz", "--out", "parts")
    service = start("--workers", 3, "--memory-limit", "5MB")
    command("load", "ring", "parts", "--url", service.url)

    assert "replication factor 1.00" in printed and x.nbytes > 5e6
    with fanin.connect(service.flight_url) as client:
        g = client.load_partitions(tmp_path / "parts")
        with pytest.raises(fanin.ResourceExhausted, match="worker . holds .* memory limit is 5,000,000"):
            fanin.ops.copy_u_sum(g, g.ndata["x"]).numpy()
        g.delete()
        g = client.graph("ring")
        out = fanin.ops.copy_u_sum(g, g.ndata["x"].sum(1)).numpy()
        with pytest.raises(fanin.ResourceExhausted):
            g.undistribute()
    np.testing.assert_allclose(out, np.roll(x.sum(1), -1), rtol=1e-5)
