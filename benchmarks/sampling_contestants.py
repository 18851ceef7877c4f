"""One contestant of `benchmarks.sampling`. For each line that it reads, it times some batches and prints one line.

It imports a library only when that is the contestant, since pyg-lib's environment has none of the others.
"""

import ctypes
import itertools
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

KINDS = "homogeneous", "typed", "timed"
SEEDS, FANOUTS, WIDTH, BATCHES = 1024, [25, 10], 100, 10  # the seeds' own fanout is last
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


class Graph(NamedTuple):
    edges: dict[tuple[str, str, str], Tensor]
    x: dict[str, Tensor]
    times: Tensor | None
    seeds: Tensor  # of the first node type
    seed_times: Tensor | None


class Batch(NamedTuple):
    nodes: list[Tensor]  # by type
    x: list[Tensor]
    edges: int


def graph_of(kind: str, path: str) -> Graph:
    """In the typed graph, the even nodes are users and the odd ones items, with a relation for each pair of types."""
    saved = np.load(path)
    ends, count = torch.from_numpy(np.stack([saved["src"], saved["dst"]])), int(saved["count"])
    torch.manual_seed(0)
    if kind == "typed":
        names = dict(enumerate(["user", "item"]))
        edges = {
            (names[a], f"{names[a]}_{names[b]}", names[b]): ends[:, (ends[0] % 2 == a) & (ends[1] % 2 == b)] // 2
            for a, b in itertools.product(names, names)
        }
        x = {name: torch.randn((count + 1) // 2, WIDTH) for name in names.values()}
    else:
        edges, x = {("_N", "_E", "_N"): ends}, {"_N": torch.randn(count, WIDTH)}
    seeds = torch.arange(len(next(iter(x.values()))))
    if kind != "timed":
        return Graph(edges, x, None, seeds, None)
    return Graph(edges, x, torch.randint(10**9, ends.shape[1:]), seeds, torch.randint(5 * 10**8, 10**9, seeds.shape))


def with_blocks(name: str, given: Graph) -> Iterator[Batch]:
    if name == "DGL":
        from benchmarks import peers

        library = peers.dgl(torch.device("cpu"))
        from dgl.dataloading import NeighborSampler
    else:
        import fanin as library
        from fanin.dataloading import DataLoader, NeighborSampler

    counts, first = {ntype: len(x) for ntype, x in given.x.items()}, next(iter(given.x))
    g = library.heterograph({etype: tuple(ends) for etype, ends in given.edges.items()}, counts)
    for ntype, x in given.x.items():
        g.nodes[ntype].data["x"] = x
    if given.times is not None:
        g.edata["t"] = given.times
        g.set_time("t")
    sampler = NeighborSampler(FANOUTS)

    def by_type(x: Tensor) -> Any:
        return {first: x} if len(counts) > 1 else x

    while True:
        if name == "DGL":  # its loader would add to the sampler's time
            shuffled = given.seeds[torch.randperm(len(given.seeds))]
            batches: Any = (sampler.sample_blocks(g, by_type(seeds)) for seeds in shuffled.split(SEEDS))
        else:
            batches = DataLoader(
                g, by_type(given.seeds), sampler, batch_size=SEEDS, shuffle=True, as_of=given.seed_times
            )
        for *_, blocks in batches:
            for block in blocks if name != "DGL" else ():
                block.ref  # noqa: B018  # Fanin's blocks are otherwise built by their first layer
            inputs = [blocks[0].srcnodes[ntype].data for ntype in counts]
            edges = sum(block.num_edges() for block in blocks)
            yield Batch([each[library.NID] for each in inputs], [each["x"] for each in inputs], edges)


def with_pyg(name: str, given: Graph) -> Iterator[Batch]:
    from torch_geometric import typing
    from torch_geometric.data import Data, HeteroData

    if name == "pyg-lib":
        from torch_geometric.loader import NeighborLoader

        assert typing.WITH_PYG_LIB
    else:
        from fanin.pyg import NeighborLoader

    if len(given.x) == 1:
        data, seeds = Data(x=given.x["_N"], edge_index=next(iter(given.edges.values()))), given.seeds
    else:
        data, seeds = HeteroData(), (next(iter(given.x)), given.seeds)
        data.set_value_dict("x", given.x).set_value_dict("edge_index", given.edges)
    timing = {}
    if given.times is not None:
        data.edge_time, timing = given.times, {"time_attr": "edge_time", "input_time": given.seed_times}
    loader = NeighborLoader(data, FANOUTS[::-1], seeds, batch_size=SEEDS, shuffle=True, **timing)
    while True:
        for batch in loader:
            stores = [batch] if len(given.x) == 1 else [batch[ntype] for ntype in given.x]
            yield Batch([each.n_id for each in stores], [each.x for each in stores], batch.num_edges)


def main(name: str, kind: str, path: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    # glibc keeps what is freed, so that no contestant pays for page faults.
    ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 2**31 - 1), ctypes.CDLL(None).mallopt(_MMAP_MAX, 0)
    given = graph_of(kind, path)
    batches = (with_pyg if "pyg" in name else with_blocks)(name, given)
    for batch in itertools.islice(batches, 2 * BATCHES):
        for nodes, found, x in zip(batch.nodes, batch.x, given.x.values(), strict=True):
            assert torch.equal(found, x[nodes])
    print("ready", flush=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        sizes = [(sum(map(len, batch.nodes)), batch.edges) for batch in itertools.islice(batches, BATCHES)]
        print(1e3 * (time.perf_counter() - began) / BATCHES, *np.mean(sizes, 0), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
