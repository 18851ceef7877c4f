"""Whatever the bytes, a reader gives a consistent result or one of two errors."""

import bz2
import gzip
import lzma
import os
import random

import pyarrow as pa
import pytest

from fanin.errors import InvalidArgument, ResourceExhausted
from fanin.io.graphs import read_graph
from fanin.io.nodes import read_node_data
from tests.support import graph_files as files

ROUNDS = int(os.environ.get("FANIN_FUZZ_ROUNDS", 40))
TOKENS = [*(bytes([byte]) for byte in b'\0\xff\n\t ,;"#%-.019e:<>/'), b"9" * 19, b"nan", b"\xff" * 4, b"\xc3\xa9"]
NUMBERS = {"src": [0, 2], "dst": [1, 0], "w": [[0.5], [1.5]], "id": ["a", "b"]}
SPARSE = {"format": "csr", "shape": [3, 3], "indptr": [0, 1, 1, 2], "indices": [1, 0], "data": [1, 2]}

# A dict is damaged one file at a time and then zipped, since a checksum would stop the damage at the door.
SAMPLES = {
    **{name.lower(): getattr(files, name) for name in ("CSV", "MATRIX_MARKET", "KONECT", "TRIPLES", "GEPHI")},
    **{name.lower(): getattr(files, name) for name in ("NEO4J_EDGES", "APOC", "GEXF", "GRAPHML", "GDF")},
    "parquet": files.as_parquet(files.WIDE, compression="none"),
    "parquet of numbers": files.as_parquet(files.COLUMNS, store_schema=False),
    "arrow file": files.as_arrow(files.WIDE),
    "arrow stream": files.as_arrow(files.WIDE, pa.ipc.new_stream, "zstd"),
    "npy": files.as_npy([[0, 1, 2], [1, 2, 0]]),
    "zip": files.as_npz(**files.COLUMNS),
    "tar": files.as_tar({"edges.csv": files.CSV})[:2048],
    "gzip": gzip.compress(files.CSV, mtime=0),
    "bzip2": bz2.compress(files.CSV),
    "xz": lzma.compress(files.CSV, preset=0),
    "zstd": pa.compress(files.CSV, "zstd", asbytes=True),
    "npz": {f"{name}.npy": files.as_npy(array) for name, array in NUMBERS.items()},
    "sparse": {f"{name}.npy": files.as_npy(array) for name, array in SPARSE.items()},
    "ogb": {name: gzip.decompress(content) for name, content in files.ogb().items()},
    "parts": dict.fromkeys(["day=1/a", "day=2/b"], files.as_parquet(files.COLUMNS)),
    "neo4j folder": {"roles.csv": files.NEO4J_EDGES, "people.csv": files.NEO4J_PEOPLE},
}


def damage(sample, rng):
    if isinstance(sample, dict):
        name = rng.choice(list(sample))
        return files.as_zip(sample | {name: damage(sample[name], rng)})
    content = bytearray(sample)
    for _ in range(rng.randint(1, 3)):
        at, token, how = rng.randrange(len(content) + 1), rng.choice(TOKENS), rng.random()
        if how < 0.3:
            content[at : at + 1] = bytes([rng.randrange(256)])
        elif how < 0.7:
            content[at : at + len(token)] = token
        elif how < 0.85:
            content[at:at] = token
        else:
            del content[at : at + rng.choice([1, 4, 16, len(content)])]
    return bytes(content)


def check_graph(graph):
    for (src_type, _, dst_type), edges in graph.relations.items():
        assert len({len(array) for array in (*edges.arrays, *edges.data.values())}) == 1
        for ntype, ids in zip((src_type, dst_type), edges.arrays, strict=True):
            assert ((ids >= 0) & (ids < graph.num_nodes[ntype])).all()
    for ntype, keys in graph.keys.items():
        assert list(keys) == sorted(set(keys))
        assert len(keys) == graph.num_nodes[ntype]
    for ntype, fields in graph.ndata.items():
        assert {len(values) for values in fields.values()} == {graph.num_nodes[ntype]}
    assert "\n" not in graph.summary


def check_nodes(table):
    lengths = {len(values) for values in table.fields.values()}
    assert len(lengths if table.keys is None else lengths | {len(set(table.keys))}) == 1


@pytest.mark.parametrize("format", SAMPLES)
def test_damage_gives_a_consistent_result_or_a_client_error(format):
    for seed in range(ROUNDS):
        content = damage(SAMPLES[format], random.Random(f"{format} {seed}"))
        for read, check in ((read_graph, check_graph), (read_node_data, check_nodes)):
            try:
                check(read(content, max_bytes=1 << 24 if seed % 2 else None))
            except InvalidArgument:
                pass
            except ResourceExhausted:
                assert seed % 2
