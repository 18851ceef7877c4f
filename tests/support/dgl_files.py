"""Files that DGL wrote, and the graphs to compare with them.

Each file in tests/fixtures/dgl is from the release of its name, and has the label `y`, which counts its graphs from 0.
The graphs are `g` and `h` of `dgl_graphs.names_for`. The padding of the header, which DGL does not clear, is zeroed.

    0.4   format version 1                       g, g
    0.6   version 2, one format to a relation    g as csr, h as csc, g.int() as coo
    2.1   version 2, all three formats           g, h, g.int()
"""

import numpy as np
import torch

from tests.support.dgl_graphs import TYPED
from tests.support.machine import ROOT

WRITTEN_BY = {release: ROOT / f"tests/fixtures/dgl/{release}.bin" for release in ("0.4", "0.6", "2.1")}


def random_graph(lib, seed, is_typed):
    """Small enough to have parallel edges, lone nodes and empty types. An odd seed gives int32 ids."""
    random = np.random.default_rng(seed)
    etypes = [*TYPED, ("item", "has", "shop")] if is_typed else [("_N", "_E", "_N")]
    counts = {ntype: int(random.integers(6)) for ntype in sorted({*(t for e in etypes for t in e[::2])})}
    edges = {}
    for etype in etypes:
        size = random.integers(12) if counts[etype[0]] and counts[etype[2]] else 0
        edges[etype] = tuple(torch.tensor(random.integers(counts[t] or 1, size=size)) for t in etype[::2])
    g = lib.heterograph(edges, counts | ({"lône": 2} if is_typed else {}))
    for ntype, count in counts.items():
        g.nodes[ntype].data["x"] = torch.tensor(random.random((3, count), np.float32)).T
    for etype, (src, _) in edges.items():
        g.edges[etype].data["größe"] = torch.tensor(random.integers(99, size=(len(src), 2, 1)))
    return g.int() if seed % 2 else g
