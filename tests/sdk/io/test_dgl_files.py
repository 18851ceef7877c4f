"""A file of DGL's is stored as any other is, and several graphs become a batch."""

import gzip

import pytest
import torch

import fanin
from fanin import InvalidArgument
from fanin.data import save_graphs, save_tensors
from fanin.io.graphs import read_graph
from tests.support.dgl_files import WRITTEN_BY, random_graph
from tests.support.dgl_graphs import DST, SRC, names_for, plain
from tests.support.graph_files import as_zip


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "graphs.bin")


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize("seeds", [[4], [5], range(0, 20, 2), range(1, 20, 2)], ids=str)
def test_a_stored_file_is_dgls_batch_of_its_graphs(dgl, client, path, is_typed, seeds):
    graphs = [random_graph(dgl, seed, is_typed) for seed in seeds]
    dgl.save_graphs(path, graphs, {"y": torch.ones(1)})
    wanted = dgl.batch(graphs)

    g = client.load_graph(path)

    assert (g.ntypes, g.canonical_etypes) == (wanted.ntypes, wanted.canonical_etypes)
    for ntype in g.ntypes:
        assert g.batch_num_nodes(ntype).tolist() == wanted.batch_num_nodes(ntype).tolist()
        assert {name: plain(x.torch()) for name, x in g.nodes[ntype].data.items()} == plain(wanted.nodes[ntype].data)
    for etype in g.canonical_etypes:
        assert g.batch_num_edges(etype).tolist() == wanted.batch_num_edges(etype).tolist()
        assert [ends.tolist() for ends in g.edges(etype=etype)] == [ends.tolist() for ends in wanted.edges(etype=etype)]
        assert plain(g.edges[etype].data["größe"].torch()) == plain(wanted.edges[etype].data["größe"])
    assert "labels left out: 'y'" in g.summary


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda content: as_zip({"graphs.bin": content})])
def test_the_upload_takes_a_file(http, url, pack):
    reply = http.put("/v1/graphs/old", content=pack(WRITTEN_BY["0.4"].read_bytes())).json()

    assert "DGL file, 2 graphs as one batch" in reply["summary"]
    assert fanin.connect(url).graph("old").edges()[1].tolist() == DST + [5 + node for node in DST]


def test_the_upload_refuses_a_damaged_file_and_stores_nothing(http):
    reply = http.put("/v1/graphs/cut", content=WRITTEN_BY["0.4"].read_bytes()[:-9])

    assert reply.status_code == 400 and "truncated or damaged in graph 1" in reply.text
    assert http.get("/v1/graphs/cut").status_code == 404


def test_reverses_come_last_within_each_graph(path):
    g = fanin.graph(([0, 1], [1, 1]))
    g.edata["w"] = torch.tensor([1, 2], dtype=torch.bfloat16)
    save_graphs(path, [g, g])

    stored = fanin.connect().load_graph(path, undirected=True)

    assert [ends.tolist() for ends in stored.edges()] == [[0, 1, 1, 2, 3, 3], [1, 1, 0, 3, 3, 2]]
    assert plain(stored.edata["w"].torch()) == (torch.bfloat16, [1, 2, 1, 1, 2, 1])


def test_a_field_that_differs_between_graphs_is_left_out_and_named(path):
    graphs = [fanin.graph(([0], [1])), fanin.graph(([], []), num_nodes=1)]
    graphs[0].ndata.update(kept=torch.ones(2), absent=torch.ones(2), wider=torch.ones(2), longer=torch.ones(2))
    graphs[1].ndata.update(kept=torch.ones(1), wider=torch.ones(1, 2), longer=torch.ones(1).double())
    graphs[0].edata["w"] = torch.ones(1)
    save_graphs(path, graphs)

    g = fanin.connect().load_graph(path)

    assert (list(g.ndata), list(g.edata)) == (["kept"], ["w"])
    assert "in every graph: 'absent', 'wider', 'longer'" in g.summary


@pytest.mark.parametrize(
    ("names", "options", "words"),
    [
        ("", {}, "holds no graph"),
        ("gh", {}, "cannot be one batch: only one of graph 0 and graph 1 has"),
        ("h", {"undirected": True}, "cannot be 'undirected'"),
        ("g", {"num_nodes": len(SRC)}, "'num_nodes' does not apply to a DGL file"),
    ],
)
def test_what_cannot_be_one_graph_is_refused(path, names, options, words):
    save_graphs(path, list(map(names_for(fanin).get, names)))

    with pytest.raises(InvalidArgument, match=words):
        read_graph(path, **options)


def test_a_file_of_tensors_is_named(path):
    save_tensors(path, {"x": torch.ones(2)})

    with pytest.raises(InvalidArgument, match=r"read it with fanin\.data\.load_tensors"):
        read_graph(path)
