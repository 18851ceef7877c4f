"""The same graphs under DGL and under Fanin, and a way to compare what calls on them return."""

import copy
import pickle
from collections.abc import Mapping

import numpy as np
import torch

SRC, DST = [3, 0, 2, 0, 1, 1, 0], [1, 2, 2, 1, 0, 3, 2]  # with a loop, a parallel pair, and node 4 alone
TYPED = {
    ("user", "buys", "item"): ([0, 2, 2], [1, 0, 1]),
    ("user", "follows", "user"): ([1, 2, 1], [0, 2, 2]),
    ("shop", "has", "item"): ([0], [3]),
}


def numbered(g):
    for nodes, ntypes, start in ((g.srcnodes, g.srctypes, 1), (g.dstnodes, g.dsttypes, 10)):
        for ntype in ntypes:
            nodes[ntype].data["x"] = start + nodes(ntype).double()[:, None] * torch.tensor([1, -2])
    for etype in g.canonical_etypes:
        g.edges[etype].data["w"] = 1 + g.edges("eid", etype=etype).double()
    return g


def names_for(lib):
    g = numbered(lib.graph((SRC, DST), num_nodes=5))
    return {
        "lib": lib,
        "g": g,
        "h": numbered(lib.heterograph(TYPED, {"user": 3, "item": 4, "shop": 1, "lone": 2})),
        "block": numbered(lib.create_block(([0, 2, 3], [1, 0, 1]), 5, 2)),
        "blocks": numbered(lib.create_block(TYPED, {"user": 4, "shop": 1, "item": 4}, {"user": 3, "item": 4})),
        "both": lib.batch([g, numbered(lib.graph(([0, 1], [0, 0])))]),
        "t": torch.tensor,
    } | {"copy": copy, "np": np, "pickle": pickle, "torch": torch}


def random_names_for(lib, seed):
    """With loops, parallel edges and lone nodes. Odd seeds have int32 ids, and `bare` has no edges."""
    random, idtype = np.random.default_rng(seed), torch.int32 if seed % 2 else torch.int64

    def edges(rows, columns, count):
        return tuple(torch.from_numpy(random.integers(n - 1, size=count)).to(idtype) for n in (rows, columns))

    def graph(nodes, count):
        return numbered(lib.graph(edges(nodes, nodes, count), num_nodes=nodes))

    counts = {"user": 7, "item": 9, "shop": 4}
    etypes = [*TYPED, ("item", "sold", "user")]
    return names_for(lib) | {
        "g": graph(12, 30),
        "sparse": graph(400, 30),
        "bare": graph(12, 0),
        "both": lib.batch([graph(5, 9), graph(3, 0), graph(6, 11)]),
        "h": numbered(lib.heterograph({e: edges(counts[e[0]], counts[e[2]], 25) for e in etypes}, counts)),
        "t": lambda ids: torch.tensor(ids, dtype=idtype),
        "points": torch.from_numpy(random.normal(size=(3, 20, 3))),
    }


def plain(x):
    """Anything that a call returns, as values that compare with ==."""
    if hasattr(x, "canonical_etypes"):
        sides = [(x.srcnodes, x.srctypes), (x.dstnodes, x.dsttypes)]
        return {
            "types": (x.ntypes, x.canonical_etypes, x.is_block, x.idtype, x.batch_size),
            "nodes": [{t: plain([nodes(t), nodes[t].data]) for t in ntypes} for nodes, ntypes in sides],
            "edges": {e: plain([x.edges(etype=e), x.edges[e].data]) for e in x.canonical_etypes},
            "sizes": [x.batch_num_edges(e).tolist() for e in x.canonical_etypes],  # DGL's may keep an old dtype
        }
    if isinstance(x, torch.Tensor):
        return x.dtype, (x.round(decimals=9) if x.is_floating_point() else x).tolist()
    if isinstance(x, Mapping):
        return {key: plain(each) for key, each in x.items()}
    return [plain(each) for each in x] if isinstance(x, list | tuple) else x
