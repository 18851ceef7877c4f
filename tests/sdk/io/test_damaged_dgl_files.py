"""Whatever the bytes of a DGL file, it gives consistent graphs or one of two errors, and takes little memory."""

import io
import os
import random
import re
import tracemalloc
from collections import Counter

import pytest

import fanin
from fanin.data import save_graphs, save_tensors
from fanin.errors import InvalidArgument, ResourceExhausted
from fanin.io.dgl import layout, reader
from fanin.io.dgl.stored import read_dgl
from fanin.io.options import Options
from tests.support.dgl_files import WRITTEN_BY, random_graph

ROUNDS = int(os.environ.get("FANIN_FUZZ_ROUNDS", 2000))  # for each of five files
NUMBERS = [0, 1, 2, 3, 4, 8, 33, 255, 2**16, 2**24, 2**31 - 1, 2**31, 2**32 + 7, 2**40, 2**61, 2**63, 2**64 - 1]
MOST_BYTES = 2**19  # The files have about 10 kB.


@pytest.fixture(params=[*WRITTEN_BY, "batch", "tensors"])
def sample(request, tmp_path):
    path = WRITTEN_BY.get(request.param, tmp_path / "sample.bin")
    if request.param == "batch":
        save_graphs(path, [random_graph(fanin, seed, is_typed=True) for seed in (1, 2)])
    if request.param == "tensors":
        save_tensors(path, {"a": [[1, 2]], "b": 0.5, "c": [[], []]})
    return path.read_bytes()


def mutated(sample, sizes, rng):
    """Nothing is aligned, so most changes are aimed at `sizes`, the places that look like a small word."""
    content = bytearray(sample)
    for _ in range(rng.choice([1, 1, 2, 3])):
        how, aimed = rng.random(), rng.choice(sizes)
        at, word = aimed + rng.randrange(24), rng.choice(NUMBERS).to_bytes(8, "little")
        if how < 0.35:
            content[aimed : aimed + 8] = word
        elif how < 0.5:  # Counts that agree get further.
            content = content.replace(sample[aimed : aimed + 8], word)
        elif how < 0.8:
            content[at : at + 1] = bytes(byte ^ 1 << rng.randrange(8) for byte in content[at : at + 1])
        elif how < 0.9:
            content[at : at + rng.choice([0, 64])] = sample[(start := rng.choice(sizes)) : start + 64]
        else:
            del content[at : at + rng.choice([1, 8, len(content)])]
    return bytes(content)


def read_each(content):
    saved = reader.Reader(io.BytesIO(content))
    for graph in map(saved.graph, range(len(saved))):
        for (src_type, _, dst_type), (src, dst) in graph.edges.items():
            assert src.shape == dst.shape == (len(src),)
            assert all(0 <= node < graph.num_nodes[src_type] for node in src.tolist())
            assert all(0 <= node < graph.num_nodes[dst_type] for node in dst.tolist())
        assert all(len(x) == graph.count(frame) for frame, fields in graph.fields.items() for x in fields.values())


def read_as_one(content):
    read_each(content)
    graph = read_dgl(content, Options())
    for etype, edges in graph.relations.items():
        assert len({len(x) for x in (*edges.arrays, *edges.data.values())}) == 1
        for ntype, ids in zip(etype[::2], edges.arrays, strict=True):
            assert ((ids >= 0) & (ids < graph.num_nodes[ntype])).all()


def outcome(read, content):
    try:
        read(content)
    except (InvalidArgument, ResourceExhausted):
        return "refused"
    return "read"


def test_mutated_files_give_no_crash_and_no_large_allocation(sample):
    if sample.startswith(layout.TENSORS.to_bytes(8, "little")):
        read = lambda content: reader.read_tensors(io.BytesIO(content))  # noqa: E731
    else:
        read = read_as_one if outcome(read_as_one, sample) == "read" else read_each
    sizes = [found.start() for found in re.finditer(rb"(?s)(?=[^\0].\0{6})", sample)]
    outcomes = Counter()

    tracemalloc.start()
    try:
        for seed in range(ROUNDS):
            outcomes[outcome(read, mutated(sample, sizes, random.Random(seed)))] += 1
            assert tracemalloc.get_traced_memory()[1] < MOST_BYTES, seed
    finally:
        tracemalloc.stop()

    assert outcome(read, sample) == "read" and outcomes["refused"] > outcomes["read"] > 0


@pytest.mark.parametrize("release", ["0.4", "0.6"])
def test_a_file_that_is_cut_anywhere_is_refused(release):
    content = WRITTEN_BY[release].read_bytes()

    assert {outcome(read_each, content[:length]) for length in range(len(content))} == {"refused"}
