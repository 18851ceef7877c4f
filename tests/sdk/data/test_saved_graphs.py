"""`load_graphs` and `save_graphs` read and write what DGL's do."""

import gzip
import os
import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest
import torch

import fanin
from fanin import InvalidArgument, NotFound, ResourceExhausted
from fanin.data import load_graphs, load_labels, load_tensors, save_graphs, save_tensors
from fanin.io.dgl import layout
from fanin.ir import dtypes
from tests.support.dgl_files import WRITTEN_BY, random_graph
from tests.support.dgl_graphs import DST, SRC, names_for, plain

FORMATS = [None, "coo", "csr", "csc", ["coo", "csr"], ["csc", "coo"], ["csr", "csc"], ["coo", "csr", "csc"]]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "graphs.bin")


def data_set(lib):
    graphs = [random_graph(lib, seed, is_typed) for seed in range(12) for is_typed in (False, True)]
    return graphs, {"y": torch.arange(24.0)[:, None], "none": torch.empty(0, 3)}


@pytest.mark.parametrize("formats", FORMATS, ids=str)
def test_dgls_files_load_here(dgl, path, formats):
    graphs, labels = data_set(dgl)
    labels["scalar"] = torch.tensor(7)  # DGL writes this, but cannot read it back.
    dgl.save_graphs(path, graphs, labels, formats)

    assert plain(load_graphs(path)) == plain([graphs, labels])
    assert plain(load_labels(path)) == plain(labels)


@pytest.mark.parametrize("formats", FORMATS, ids=str)
def test_our_files_load_in_dgl(dgl, path, formats):
    save_graphs(path, *data_set(fanin), formats)

    loaded, labels = dgl.load_graphs(path)

    assert set(loaded[0].formats()["created"]) == set(np.ravel(formats or "coo"))
    assert plain([loaded, labels]) == plain(data_set(dgl))
    assert plain(dgl.load_graphs(path, [23, 4])[0]) == plain([loaded[23], loaded[4]])


@pytest.mark.parametrize("format", layout.FORMAT_BITS)
def test_dgl_computes_on_each_format_that_we_write(dgl, path, format):
    h = names_for(fanin)["h"]
    save_graphs(path, h, formats=format)

    buys = dgl.load_graphs(path)[0][0]["buys"]

    assert dgl.ops.copy_e_sum(buys, buys.edata["w"]).tolist() == [2, 4, 0, 0]
    assert buys.out_degrees().tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    "call",
    [
        "lib.reverse(h)",
        "h['buys']",
        "h.edge_type_subgraph(['has', 'buys'])",
        "lib.block_to_graph(blocks)",
        "g.subgraph([3, 1, 0])",
        "lib.sampling.sample_neighbors(g, [2, 1], 2)",
        "lib.graph(('csr', ([0, 2, 3, 3], [1, 2, 0], [])))",
        "lib.graph(('csc', ([0, 2, 3, 3], [1, 2, 0], [2, 0, 1])))",
        "lib.graph(([], []))",
        "both",
    ],
)
def test_a_derived_graph_loads_as_in_dgl_but_with_sorted_types(dgl, path, call):
    dgl.save_graphs(path, eval(call, names_for(dgl)))

    assert plain(load_graphs(path)[0][0]) == plain(fanin.from_dgl(dgl.load_graphs(path)[0][0]))


@pytest.mark.parametrize("name", [*dtypes.ALL, "complex64", "complex128"])
def test_every_dtype_goes_both_ways_bit_for_bit(dgl, path, name):
    dtype = getattr(torch, name)
    bits = np.random.default_rng(0).integers(2 if name == "bool" else 256, size=(2, 16), dtype=np.uint8)
    g = dgl.graph(([0], [1]))
    g.ndata["x"] = x = torch.tensor(bits).view(dtype)
    dgl.save_graphs(path, g, {"y": x})

    ours, our_labels = load_graphs(path)
    save_graphs(path, ours, {"y": x})
    theirs, their_labels = dgl.load_graphs(path)

    for found in (ours[0].ndata["x"], our_labels["y"], theirs[0].ndata["x"], their_labels["y"]):
        assert found.dtype == (torch.uint8 if name == "bool" else dtype)
        assert found.view(torch.uint8).tolist() == bits.tolist()


@pytest.mark.parametrize("release", WRITTEN_BY)
def test_the_files_of_each_release_load(release):
    g, h = map(names_for(fanin).get, "gh")
    if release == "0.4":
        old = fanin.heterograph({("_U", "_E", "_U"): (SRC, DST)}, {"_U": 5})  # the names that DGL 2.1 gives them
        old.ndata.update(g.ndata)
        old.edata.update(g.edata)
    graphs = [old, old] if release == "0.4" else [g, h, g.int()]

    assert plain(load_graphs(WRITTEN_BY[release])) == plain([graphs, {"y": torch.arange(len(graphs))}])
    assert plain(load_graphs(WRITTEN_BY[release], [1])[0]) == plain(graphs[1:2])


@pytest.mark.filterwarnings("ignore:You are loading")
@pytest.mark.parametrize("release", ["0.4", "2.1"])
@pytest.mark.parametrize("idx_list", [None, [], [1], [1, 0, 1]], ids=str)
def test_graphs_are_chosen_as_in_dgl(dgl, release, idx_list):
    path = str(WRITTEN_BY[release])

    assert plain(load_graphs(path, idx_list)) == plain(dgl.load_graphs(path, idx_list))


def without(libraries, code, *arguments):
    code = f"import sys; sys.modules.update(dict.fromkeys({libraries}))\nimport fanin.data\n{code}"
    return subprocess.run([sys.executable, "-c", code, *arguments], check=True, stdout=subprocess.PIPE).stdout.decode()


def test_files_go_both_ways_with_dgl_blocked(dgl, path):
    dgl.save_graphs(path, *data_set(dgl))

    without(["dgl"], "fanin.data.save_graphs(sys.argv[1] + '2', *fanin.data.load_graphs(sys.argv[1]))", path)

    assert plain(dgl.load_graphs(path + "2")) == plain(data_set(dgl))


def test_a_light_client_uploads_and_saves_with_neither_dgl_nor_torch(http, url, path):
    code = "fanin.data.save_graphs(sys.argv[3], fanin.connect(sys.argv[1]).load_graph(sys.argv[2]), {'y': [5]})"

    without(["dgl", "torch"], code, url, WRITTEN_BY["0.4"], path)

    (g,), labels = load_graphs(path)
    assert g.edges()[0].tolist() == SRC + [5 + node for node in SRC]
    assert g.edata["w"].tolist() == [1, 2, 3, 4, 5, 6, 7] * 2 and labels["y"].tolist() == [5]


def test_a_loaded_graph_is_like_any_other(path):
    g = names_for(fanin)["g"]
    save_graphs(path, [g])
    first, second = load_graphs(path, torch.tensor([0, 0]))[0]

    first.ndata["x"] += 1
    first.add_edges(5, 0)
    second.edata["w"].requires_grad_()
    fanin.ops.copy_e_sum(second, second.edata["w"]).sum().backward()

    assert first.ndata["x"][:, 0].tolist() == [11, 12, 13, 14, 15, 0]
    assert second.edata["w"].grad.tolist() == [1] * 7
    assert plain(pickle.loads(pickle.dumps(second))) == plain(g)
    assert plain(fanin.batch([second, second])) == plain(fanin.batch([g, g]))


def test_a_graph_too_large_for_a_draft_is_saved_and_loaded(path):
    g = fanin.rand_graph(500, 70_000).int()
    g.edata["w"] = torch.rand(70_000, requires_grad=True)

    save_graphs(path, g, formats="csc")

    assert plain(load_graphs(path)) == plain([[g], {}])


def test_a_stored_graph_is_saved_by_position(client, path):
    g = client.create_graph((["bo", "cy"], ["ann", "ann"]))
    g.ndata["x"] = torch.tensor([1, 2, 3], dtype=torch.bfloat16)

    save_graphs(path, g)

    (loaded,), _ = load_graphs(path)
    assert [ends.tolist() for ends in loaded.edges()] == [[1, 2], [0, 0]]
    assert plain(loaded.ndata["x"]) == (torch.bfloat16, [1, 2, 3])


def test_labels_may_be_saved_alone_and_in_a_new_folder(tmp_path):
    save_graphs(tmp_path / "a/b/graphs.bin", [], {"y": np.arange(2)})

    assert plain(load_graphs(tmp_path / "a/b/graphs.bin")) == [[], {"y": (torch.int64, [0, 1])}]


@pytest.mark.parametrize("tensors", [{}, {"a": torch.arange(6).view(2, 3).T, "b": torch.tensor([0.5]).half()}])
def test_files_of_tensors_go_both_ways(dgl, path, tensors):
    dgl.data.save_tensors(path, tensors)
    assert plain(load_tensors(path)) == plain(tensors)

    save_tensors(path, tensors)
    assert plain(dgl.data.load_tensors(path)) == plain(tensors)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("save_graphs(path, [g, 'g'])", InvalidArgument, "pass a fanin.Graph or a list"),
        ("save_graphs(path, block)", InvalidArgument, "has no blocks"),
        ("save_graphs(path, g, formats='dense')", InvalidArgument, "use one of coo, csr, csc"),
        ("save_graphs(path, g, [1])", InvalidArgument, "pass a dict of tensors"),
        ("save_graphs(path, g, {'y': ['text']})", InvalidArgument, "'y' has dtype"),
        ("save_graphs(os.path.dirname(path), g)", InvalidArgument, "is a folder"),
        ("save_graphs('s3://bucket/graphs.bin', g)", InvalidArgument, "a local file"),
        ("load_graphs(path + '2')", NotFound, "there is no file"),
        ("load_graphs(None)", InvalidArgument, "pass a path"),
        ("load_graphs(path, [1])", InvalidArgument, "'idx_list' has 1, but the file has 1 graphs"),
        ("load_graphs(path, [-1])", InvalidArgument, "'idx_list' has -1"),
        ("load_graphs(path, [0.5])", InvalidArgument, "pass integers"),
        ("load_tensors(path)", InvalidArgument, "use load_graphs"),
    ],
)
def test_a_wrong_call_is_refused_and_leaves_the_file(path, call, error, words):
    names = names_for(fanin)
    save_graphs(path, names["h"])

    with pytest.raises(error, match=words):
        eval(call, globals() | names | {"path": path})

    assert plain(load_graphs(path)[0]) == [plain(names["h"])]


def test_a_save_that_fails_midway_leaves_the_old_file(path):
    g, gone = names_for(fanin)["g"], fanin.connect().create_graph(([0], [1]), name="gone")
    save_graphs(path, g)
    gone.delete()

    with pytest.raises(NotFound):
        save_graphs(path, [g, g, gone])

    assert os.listdir(os.path.dirname(path)) == ["graphs.bin"] and len(load_graphs(path)[0]) == 1


def words(*numbers):
    return struct.pack(f"<{len(numbers)}q", *numbers)


def swap(old, new):
    return lambda content: new.join(content.rsplit(old, 1))


FILE = layout.FILE.to_bytes(8, "little")
FLOATS = b"\2\0\0\0\2\x40\1\0"  # two axes of float64
DAMAGE = {
    "it is empty": lambda content: b"",
    "it is compressed by gzip": gzip.compress,
    "it is a Git LFS pointer": lambda content: b"version https://git-lfs.github.com/spec/v1\n",
    "it is a pickle": lambda content: pickle.dumps({"a": 1}),
    "the header needs 4,064 bytes": lambda content: content[:100],
    "does not end with an index": lambda content: content[:-1],
    "format version 3": swap(FILE + words(2), FILE + words(3)),
    "1,099,511,627,776 graphs from byte": swap(FILE + words(2, 2, 1), FILE + words(2, 2, 2**40)),
    "a name needs 1,099,511,627,776 bytes": swap(words(1) + b"w", words(2**40) + b"w"),
    "declares 1,099,511,627,776 entries": swap(words(1, 1) + b"w", words(2**40, 1) + b"w"),
    "is not UTF-8": swap(words(1) + b"w", words(1) + b"\xff"),
    "'x' needs 17,592,186,044,416 bytes": swap(words(5, 2, 80), words(2**40, 2, 2**44)),
    "declares 80 bytes for the shape": swap(words(5, 2, 80), words(2**40, 2, 80)),
    "has 5 rows, but its field 'x' is": swap(words(5, 2, 80), words(2, 5, 80)),
    "declares 99 axes": swap(FLOATS, b"c" + FLOATS[1:]),
    "a dtype that is not read here": swap(FLOATS, b"\2\0\0\0\x0a\x08\1\0"),
    "the source 5 is out of range": swap(words(*SRC), words(5, *SRC[1:])),
    "the destination -1 is out of range": swap(words(*DST), words(-1, *DST[1:])),
    "but its node types count": swap(words(1, 5, 1), words(1, 2**30, 1)),
    "offsets do not rise": swap(words(0, 3, 5, 6, 7, 7), words(0, 5, 3, 6, 7, 7)),
    "do not hold each of 0 to 6 once": swap(words(1, 3, 6, 4, 5, 2, 0), words(1, 1, 6, 4, 5, 2, 0)),
    "csr has other edges": swap(words(*SRC), words(4, *SRC[1:])),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, cause):
    save_graphs(path := tmp_path / "g.bin", names_for(fanin)["g"], formats=["coo", "csr"])
    path.write_bytes(DAMAGE[cause](path.read_bytes()))

    with pytest.raises(InvalidArgument, match=f"g.bin': .*{cause}"):
        load_graphs(path)


def test_more_nodes_than_a_graph_can_have_are_refused(tmp_path):
    save_graphs(path := tmp_path / "g.bin", fanin.graph(([0], [1]), num_nodes=77))
    path.write_bytes(path.read_bytes().replace(words(77), words(2**40)))

    with pytest.raises(ResourceExhausted, match="the number of nodes in the DGL file is 1,099,511,627,776"):
        load_graphs(path)


def test_only_the_chosen_graphs_are_read(tmp_path):
    g = names_for(fanin)["g"]
    save_graphs(path := tmp_path / "g.bin", [g, g], {"y": [1, 2]})
    path.write_bytes(swap(words(*SRC), words(9, *SRC[1:]))(path.read_bytes()))

    assert plain(load_graphs(path, [0])[0]) == [plain(g)] and load_labels(path)["y"].tolist() == [1, 2]
    with pytest.raises(InvalidArgument, match="damaged in graph 1"):
        load_graphs(path)
