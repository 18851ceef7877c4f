"""The graphs in tests/fixtures, which are never written again. Each format adds a step: `fill`, `grow` and `date`."""

import numpy as np
import torch
from numpy.testing import assert_array_equal

from fanin import ops
from fanin.io.graphs import read_graph
from fanin.protocol import commands
from fanin_service.store.disk.directory import folder_name

ODD_NAME = 'naïve graph: ..\\%2F"<b>'
SHOP = {("user", "buys", "item"): ([0, 1, 1], [1, 0, 1]), ("user", "follows", "user"): ([1], [0])}
FIELDS = {
    "x": np.float32([[1, -1], [2, np.nan], [4, np.inf]]),
    "time": np.int64([1700000000, 1700000001, -(2**62)]),
    "flag": np.array([True, False, True]),
    "half": np.float16([0.5, 1.5, -2]),
    "../none": np.zeros((3, 0)),
}


def fill(client):
    g = client.create_graph((np.int32([1, 0, 1]), np.int32([2, 2, 2])), name=ODD_NAME)
    g.ndata.update(FIELDS)
    g.edata["w"] = torch.tensor([1, 2, 3]).bfloat16()
    shop = client.create_graph(SHOP, num_nodes={"user": 2, "item": 3, "unused": 1}, name="shop")
    shop.nodes["item"].data["price"] = np.float64([0.1, 0.2, 0.3])
    shop.edges["buys"].data["count"] = np.uint8([1, 2, 255])
    for name, text in (("named", b"from,to,weight\nb,a,3\nc,a,4\n"), ("numbered", b"900,7\n7,12345678901234\n")):
        client.upload(read_graph(text).command(name, False))
    parts = [commands.GraphPart(g.ref)] * 2
    client.send(commands.DeriveGraph("batch", parts, name="batch", ndata=["half"], edata=[]))
    client.create_graph(([], []), num_nodes=(2, 5), name="empty")


def check(client):
    assert [name for name in client.graphs() if name not in ("live", "timed")] == sorted(
        ["batch", "empty", "named", ODD_NAME, "numbered", "shop"]
    )
    assert client.info()["damaged"] == []
    g, shop, named, batch = map(client.graph, (ODD_NAME, "shop", "named", "batch"))
    assert [ids.tolist() for ids in g.edges()] == [[1, 0, 1], [2, 2, 2]]
    assert (g.idtype, shop.idtype, list(g.ndata)) == ("int32", "int64", list(FIELDS))
    for name, array in FIELDS.items():
        assert_array_equal(g.ndata[name].numpy(), array, strict=True)
    assert (g.edata["w"].dtype, ops.copy_e_sum(g, g.edata["w"]).numpy().tolist()) == ("bfloat16", [0, 0, 6])
    assert {etype: tuple(ids.tolist() for ids in shop.edges(etype=etype)) for etype in shop.canonical_etypes} == SHOP
    assert {ntype: shop.num_nodes(ntype) for ntype in shop.ntypes} == {"item": 3, "unused": 1, "user": 2}
    assert shop.nodes["item"].data["price"].numpy().tolist() == [0.1, 0.2, 0.3]
    assert shop.edges["buys"].data["count"].numpy().tolist() == [1, 2, 255]
    assert (list(named.keys), named.in_degrees("a"), named.edata["weight"].numpy().tolist()) == (
        ["a", "b", "c"],
        2,
        [3, 4],
    )
    assert client.graph("numbered").keys.tolist() == [7, 900, 12345678901234]
    assert (batch.batch_num_nodes().tolist(), batch.in_degrees().tolist()) == ([3, 3], [0, 0, 3, 0, 0, 3])
    assert (client.graph("empty").num_src_nodes(), client.graph("empty").num_dst_nodes()) == (2, 5)


def grow(client):
    g = client.create_graph({("user", "buys", "item"): (["ann"], [10**12])}, name="live")
    g.edata["w"] = np.float32([2])
    g.add_edges(["bo"], [10**12], {"w": [3]}, idempotency_key="first")
    g.deploy("spent", ops.copy_e_sum(g, g.edata["w"])[:, None] @ np.float32([[1, 10]]))
    g.add_edges(["ann"], [5], {"w": [4], "late": [True]})
    g.update_rows("w", edges=[0], data=[7])


def check_grown(client):
    g = client.graph("live")
    g.add_edges(["bo"], [10**12], {"w": [3]}, idempotency_key="first")
    assert (g.keys["user"], g.edata["late"].numpy().tolist()) == (["ann", "bo"], [False, False, True])
    assert g.run("spent", [5, 10**12]).tolist() == [[4, 40], [10, 100]]


def date(client):
    text = b"src,dst,at,via\na,m,2024-03-01 10:00,web\nb,m,2024-03-02 10:00,app\n"
    g = client.upload(read_graph(text, categories=["via"]).command("timed", False))
    g.set_time("at")
    g.deploy("latest", ops.copy_e_sum(g, g.edata["via"]), fanout=1, strategy="last", window="36h")
    g.add_edges(["c"], ["m"], {"at": ["2024-02-20"], "via": ["web"]})
    with g.transaction() as tx:
        tx.add_edges(["gone"], ["m"], {"at": ["2024-02-24"], "via": ["app"]})
        tx.remove_nodes(["gone"])
    g.set_strict()


def check_dated(client):
    g = client.graph("timed")
    assert g.categories("via") == [None, "app", "web"] and g.keys == ["a", "b", "m", "c"] and g.info()["strict"]
    times = ["2024-02-21", "2024-02-25", "2024-03-02", "2024-03-03"]
    assert g.run("latest", ["m"] * 4, as_of=times).tolist() == [2, 0, 2, 1]


def files_of(folder, name):
    return {path.name: path for path in (folder / "graphs" / folder_name(name)).iterdir()}


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)
