"""DGL's loaders: what a batch holds, and that epochs, workers, ranks and services change only what they should."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import fanin
from fanin import EID, NID
from fanin.dataloading import (
    DataLoader,
    GraphDataLoader,
    MultiLayerFullNeighborSampler,
    NeighborSampler,
    as_edge_prediction_sampler,
    negative_sampler,
)
from tests.support.timed import SHOP, History

SRC, DST = torch.randint(40, (2, 300), generator=torch.Generator().manual_seed(0))
SRC, DST = torch.cat([SRC, DST]), torch.cat([DST, SRC])
TWINS = torch.arange(600).roll(300)
X = torch.arange(120.0).view(40, 3)


def filled(g):
    g.ndata["x"], g.edata["w"] = X, torch.arange(600.0)
    return g


def epoch(loader):
    return [[block.edata[EID].tolist() for block in batch[-1]] for batch in loader]


@pytest.mark.parametrize("workers", [0, 2])
def test_full_blocks_give_the_whole_graphs_rows(workers):
    g, layers = filled(fanin.graph((SRC, DST))), [fanin.nn.SAGEConv(3, 3, "mean") for _ in range(2)]
    whole, seen = layers[1](g, layers[0](g, X)), []

    for inputs, outputs, blocks in DataLoader(
        g, torch.arange(40) > 4, MultiLayerFullNeighborSampler(2), batch_size=8, shuffle=True, num_workers=workers
    ):
        torch.testing.assert_close(layers[1](blocks[1], layers[0](blocks[0], blocks[0].srcdata["x"])), whole[outputs])
        assert torch.equal(blocks[0].srcdata["x"], X[inputs]) and torch.equal(
            blocks[1].edata["w"].long(), blocks[1].edata[EID]
        )
        seen += outputs.tolist()

    assert sorted(seen) == list(range(5, 40)) != seen


def test_each_epoch_is_new_and_is_the_same_with_any_workers_anywhere(http, url):
    def two_epochs(g, **options):
        torch.manual_seed(0)
        sampler = as_edge_prediction_sampler(NeighborSampler([2, 2]), negative_sampler=negative_sampler.Uniform(2))
        loader = DataLoader(
            g, torch.arange(20), sampler, batch_size=6, shuffle=True, generator=torch.Generator(), **options
        )
        return epoch(loader), epoch(loader)

    here, served = filled(fanin.graph((SRC, DST))), filled(fanin.connect(url).create_graph((SRC, DST)))

    first, second = two_epochs(here)
    assert first != second and len(first) == 4
    for g, options in [
        (here, {"use_prefetch_thread": True}),
        (here, {"num_workers": 2}),
        (served, {}),
        (served, {"num_workers": 1}),
    ]:
        assert two_epochs(g, **options) == (first, second)


@pytest.mark.parametrize("transport", ["url", "flight_url"])
def test_a_batch_from_a_service_is_one_request_with_the_read_key(service, transport, monkeypatch):
    keys = {"FANIN_API_KEY": "the key that writes", "FANIN_READ_API_KEY": "the key that reads"}
    with type(service)("--device", "cpu", "--log-level", "error", environment=keys) as guarded:
        filled(fanin.connect(guarded.url, api_key="the key that writes").create_graph((SRC, DST), name="g"))
        client, sent = fanin.connect(getattr(guarded, transport), api_key="the key that reads"), []
        g, send, layer = client.graph("g"), client._transport.send, fanin.nn.SAGEConv(3, 2, "mean")
        nodes = NeighborSampler([3])
        edges = as_edge_prediction_sampler(nodes, "self", negative_sampler=negative_sampler.GlobalUniform(1))
        epochs = [
            iter(DataLoader(g, torch.arange(40), each, batch_size=8, use_prefetch_thread=False))
            for each in (nodes, edges)
        ]
        monkeypatch.setattr(client._transport, "send", lambda command: sent.append(command) or send(command))

        for *_, (block,) in (batch for each in epochs for batch in each):
            layer(block, block.srcdata["x"]).sum().backward()
        flow = g.node_flow([1, 2], 3, node_fields=["x"])

        assert layer(flow.blocks[0], torch.as_tensor(flow.layers[0].data["x"])).shape == (2, 2)
        assert [type(command).__name__ for command in sent] == ["SampleBlocks"] * 11


@pytest.mark.parametrize(("exclude", "twins"), [("self", False), ("reverse_id", True)])
def test_the_edges_under_test_stay_out_of_the_blocks(exclude, twins):
    g = filled(fanin.graph((SRC, DST)))
    sampler = as_edge_prediction_sampler(
        MultiLayerFullNeighborSampler(1), exclude, TWINS, negative_sampler=negative_sampler.GlobalUniform(3)
    )

    for _, pairs, others, (block,) in DataLoader(g, torch.arange(50), sampler, batch_size=25):
        ids, nodes = pairs.edata[EID], block.dstdata[NID]
        left_out = set(ids.tolist()) | set(TWINS[ids].tolist() if twins else ())
        assert set(block.edata[EID].tolist()) == set(torch.isin(DST, nodes).nonzero()[:, 0].tolist()) - left_out
        assert torch.equal(pairs.ndata[NID], nodes) and torch.equal(pairs.edata["w"].long(), ids)
        assert torch.equal(nodes[torch.stack(pairs.edges())], torch.stack([SRC[ids], DST[ids]]))
        assert others.num_edges() == 75 and not g.has_edges_between(*nodes[torch.stack(others.edges())]).any()


def test_typed_edges_see_only_what_came_before_each(client):
    history = History(0, SHOP)
    g, times = history.graph(client), history.edges[SHOP[0]]["t"]
    sampler = as_edge_prediction_sampler(
        MultiLayerFullNeighborSampler(1),
        "reverse_types",
        reverse_etypes={"buys": "sold"},
        negative_sampler=negative_sampler.Uniform(2),
    )

    _, pairs, others, (block,) = next(
        iter(DataLoader(g, {"buys": np.arange(9)}, sampler, batch_size=9, as_of={"buys": times[:9]}))
    )

    for graph, each in ((pairs, 1), (others, 2)):
        items = graph.edges(etype="buys")[1]
        for item, as_of in zip(items.tolist(), times[:9].repeat(each), strict=True):
            drawn = block.edges["buys"].data[EID][block.edges(etype="buys")[1] == item]
            ends = history.edges[SHOP[0]]["dst"] == int(block.dstnodes["item"].data[NID][item])
            assert sorted(drawn.tolist()) == [i for i in np.flatnonzero(ends & (times < as_of)) if i >= 9]
    assert not set(block.edges["sold"].data[EID].tolist()) & set(range(9))


@pytest.mark.parametrize("edge_dir", ["in", "out"])
def test_one_hop_is_dgls(dgl, edge_dir):
    def drawn(lib):
        g = filled(lib.graph((SRC, DST)))
        part = lib.sampling.sample_neighbors(g, [3, 5], -1, edge_dir, exclude_edges=torch.arange(100))
        order = part.edata[EID].argsort()
        return torch.stack(part.edges())[:, order], part.edata["w"][order], part.ndata["x"]

    torch.testing.assert_close(drawn(fanin), drawn(dgl))


def test_out_edges_lead_to_their_seeds():
    _, _, (block,) = NeighborSampler([-1], "out").sample(filled(fanin.graph((SRC, DST))), torch.tensor([3]))

    assert torch.equal(block.srcdata[NID][block.edges()[0]], DST[SRC == 3])
    assert torch.equal(block.edata["w"].long(), (SRC == 3).nonzero()[:, 0])


def test_small_graphs_are_batched_with_their_labels():
    items = [{"graph": fanin.graph(([0], [size])), "label": size} for size in range(5)]

    batches = list(GraphDataLoader(items, batch_size=2, drop_last=True, num_workers=1))

    assert [(each["graph"].batch_num_nodes() - 1).tolist() for each in batches] == [[0, 1], [2, 3]]
    assert [each["label"].tolist() for each in batches] == [[0, 1], [2, 3]]


RANK = """
import sys, torch, fanin
from fanin.dataloading import *
torch.distributed.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=int(sys.argv[1]), world_size=2)
options = dict(use_ddp=True, batch_size=4, shuffle=True)
nodes = DataLoader(fanin.graph(([0], [20])), torch.arange(21), NeighborSampler([1]), **options)
graphs = GraphDataLoader(list(range(21)), **options)
seeds = [[batch[1].tolist() for batch in nodes] for _ in range(2)]
print(seeds + [[batch.tolist() for batch in graphs] for _ in range(2)])
"""


def test_ranks_share_out_each_epoch(tmp_path):
    ranks = [
        subprocess.Popen([sys.executable, "-c", RANK, str(i), tmp_path / "group"], stdout=subprocess.PIPE)
        for i in (0, 1)
    ]

    first, second = (eval(rank.communicate(timeout=120)[0].splitlines()[-1]) for rank in ranks)

    for mine, theirs in zip(first, second, strict=True):
        assert len(mine) == len(theirs) == 3 and {i for batch in mine + theirs for i in batch} == set(range(21))
    assert first[0] != first[1] and first[2] != first[3]
