"""PyG's loaders on our sampler give batches that mean what PyG's do."""

import pytest
import torch

pytest.importorskip("torch_geometric", exc_type=ImportError)

from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.utils import subgraph

import fanin
from fanin.pyg import LinkNeighborLoader, NeighborLoader

BUYS, SOLD = ("user", "buys", "item"), ("item", "sold", "user")


@pytest.fixture
def data():
    torch.manual_seed(0)
    edges = {
        "edge_index": torch.randint(40, (2, 200)),
        "edge_attr": torch.randn(200, 2),
        "t": torch.randint(50, (200,)),
    }
    return Data(x=torch.randn(40, 4), y=torch.arange(40), mask=torch.arange(40) % 2 == 1, **edges)


@pytest.fixture
def shop():
    torch.manual_seed(0)
    found = HeteroData(user={"x": torch.randn(20, 4)}, item={"x": torch.randn(30, 4), "time": torch.arange(30)})
    found[BUYS].edge_index = torch.stack([torch.randint(20, (90,)), torch.randint(30, (90,))])
    found[SOLD].edge_index = found[BUYS].edge_index.flip(0)
    return found


def assert_is_part_of(batch, data):
    assert torch.equal(batch.x, data.x[batch.n_id]) and torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])


@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"subgraph_type": "induced"}, {"num_workers": 2}], ids=str)
@pytest.mark.parametrize("place", ["data", "embedded", "served"])
def test_whole_neighbourhoods_give_the_whole_graphs_rows(data, options, place, request):
    url = place == "served" and request.getfixturevalue("http") and request.getfixturevalue("url")
    given = data if place == "data" else fanin.from_pyg(data, client=fanin.connect(url or None, device="cpu"))
    model = GraphSAGE(4, 8, 2)
    whole, seen = model(data.x, data.edge_index), []

    for batch in NeighborLoader(
        given, [-1, -1], data.mask, batch_size=6, shuffle=True, transform=lambda x: x.to("cpu"), **options
    ):
        assert_is_part_of(batch, data)
        torch.testing.assert_close(model(batch.x, batch.edge_index)[: batch.batch_size], whole[batch.input_id])
        assert sum(batch.num_sampled_nodes) == batch.num_nodes and sum(batch.num_sampled_edges) == batch.num_edges
        if "subgraph_type" in options:
            assert batch.num_edges == subgraph(batch.n_id, data.edge_index)[0].shape[1]
        seen += batch.y[: batch.batch_size].tolist()

    assert sorted(seen) == list(range(1, 40, 2))


def test_a_node_is_expanded_once_and_a_repeated_seed_keeps_its_row(data):
    loader = NeighborLoader(data, [3, 2], torch.tensor([4, 9, 4]), batch_size=2, sampler=[0, 1, 0, 2])

    distinct, repeated = loader

    degrees, (seeds, near, _) = (
        distinct.edge_index[1].bincount(minlength=distinct.num_nodes),
        distinct.num_sampled_nodes,
    )
    most = torch.tensor([3] * seeds + [2] * near + [0] * (distinct.num_nodes - seeds - near))
    assert torch.equal(degrees, data.edge_index[1].bincount()[distinct.n_id].clamp(max=most))
    assert repeated.n_id[:2].tolist() == [4, 4] and repeated.batch is None


def test_each_seed_sees_the_edges_up_to_its_own_time(data):
    times = torch.arange(40)

    (batch,) = NeighborLoader(data, [-1, -1], input_time=times, time_attr="t", batch_size=40)

    assert_is_part_of(batch, data)
    assert (batch.t <= times[batch.batch[batch.edge_index[1]]]).all() and torch.equal(batch.seed_time, times)
    assert batch.num_sampled_edges[0] == (data.t <= times[data.edge_index[1]]).sum()


def test_a_typed_model_runs_on_a_typed_batch(shop):
    model = to_hetero(GraphSAGE(4, 8, 2), shop.metadata())
    whole = model(shop.x_dict, shop.edge_index_dict)["user"]

    for given in (shop, fanin.from_pyg(shop, client=fanin.connect())):
        (batch,) = NeighborLoader(given, {BUYS: [0, -1], SOLD: [-1, 0]}, ("user", torch.tensor([5, 2])), batch_size=2)

        torch.testing.assert_close(model(batch.x_dict, batch.edge_index_dict)["user"][:2], whole[[5, 2]])


def test_the_last_neighbours_are_the_latest_nodes(shop):
    options = {"time_attr": "time", "temporal_strategy": "last", "input_time": torch.full((20,), 15), "batch_size": 20}

    (batch,) = NeighborLoader(shop, [1], "user", **options)

    (items, users), (src, dst) = batch[SOLD].edge_index, shop[SOLD].edge_index
    assert batch["item"].time[items].tolist() == [int(src[(dst == user) & (src <= 15)].max()) for user in users]


@pytest.mark.parametrize("excludes", [False, True])
def test_links_come_with_negatives_and_can_be_kept_out(shop, excludes):
    loader = LinkNeighborLoader(shop, [-1], BUYS, neg_sampling="binary", batch_size=10, exclude_labelled=excludes)

    batch = next(iter(loader))

    def pairs(index):
        return set(zip(batch["user"].n_id[index[0]].tolist(), batch["item"].n_id[index[1]].tolist(), strict=True))

    labelled = pairs(batch[BUYS].edge_label_index[:, :10])
    assert labelled == set(map(tuple, shop[BUYS].edge_index[:, :10].T.tolist()))
    assert batch[BUYS].edge_label.tolist() == [1] * 10 + [0] * 10
    for drawn in (pairs(batch[BUYS].edge_index), pairs(batch[SOLD].edge_index.flip(0))):
        assert labelled & drawn == (set() if excludes else labelled)


def test_links_of_a_stored_graph_have_times(data, client):
    g = fanin.from_pyg(data, client=client)
    g.set_time("t")

    batch = next(
        iter(
            LinkNeighborLoader(g, [4], edge_label_time=data.t - 1, time_attr="t", neg_sampling="triplet", batch_size=7)
        )
    )

    assert_is_part_of(batch, data)
    assert (batch.t < data.t[batch.batch[batch.edge_index[1]]]).all()
    assert torch.equal(batch.n_id[batch.dst_pos_index], data.edge_index[1, :7])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"time_attr": "when"}, "'when'"),
        ({"time_attr": "t"}, "input_time"),
        ({"weight_attr": "edge_attr"}, "one weight"),
    ],
)
def test_a_bad_attribute_is_named(data, options, cause):
    with pytest.raises(fanin.InvalidArgument, match=cause):
        next(iter(NeighborLoader(data, [2], **options)))
