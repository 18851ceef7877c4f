"""Random graphs with times, and the same graphs built afresh from only the edges that count."""

import numpy as np

from fanin.protocol.commands import HOMOGENEOUS

SHOP = [("user", "buys", "item"), ("item", "sold", "user"), ("user", "knows", "user")]
NODES, WIDTH, LATEST = 12, 3, 40


class History:
    """A third of the edges lead to node 0, and many share a time. `kind` says whose the times are."""

    def __init__(self, seed, etypes=(HOMOGENEOUS,), kind="edges", dtype=np.int64):
        self.random, self.kind, self.dtype = np.random.default_rng(seed), kind, dtype
        ntypes = sorted({ntype for etype in etypes for ntype in etype[::2]})
        self.nodes = {ntype: self._nodes(NODES) for ntype in ntypes}
        if kind == "nodes" and len(ntypes) > 1:
            del self.nodes["user"]["t"]
        self.edges = {etype: self._edges(etype, 70) for etype in etypes}

    def times(self, count):
        return (self.random.integers(-8, LATEST, count) / (1 if self.dtype is np.int64 else 4)).astype(self.dtype)

    def _nodes(self, count):
        return {"x": self.random.normal(size=(count, WIDTH))} | (
            {"t": self.times(count)} if self.kind == "nodes" else {}
        )

    def _edges(self, etype, count):
        src, dst = (self.random.integers(len(self.nodes[ntype]["x"]), size=count) for ntype in etype[::2])
        found = {"src": src, "dst": dst * (self.random.random(count) > 1 / 3), "w": self.random.random(count) + 0.5}
        return found | ({"t": self.times(count)} if self.kind == "edges" else {})

    def graph(self, client, kept=None):
        edges = {e: {name: x[kept[e]] if kept else x for name, x in each.items()} for e, each in self.edges.items()}
        counts = {ntype: len(fields["x"]) for ntype, fields in self.nodes.items()}
        g = client.create_graph({e: (each.pop("src"), each.pop("dst")) for e, each in edges.items()}, num_nodes=counts)
        for frame, fields in (self.nodes | edges).items():
            (g.nodes if isinstance(frame, str) else g.edges)[frame].data.update(fields)
        g.set_time("t")
        return g

    def grow(self, g, count):
        """Appends to both, out of order."""
        for ntype, fields in self.nodes.items():
            new = {name: x for name, x in self._nodes(1).items() if name in fields}
            g.add_nodes(1, new, ntype)
            fields |= {name: np.concatenate([fields[name], x]) for name, x in new.items()}
        for etype, fields in self.edges.items():
            new = self._edges(etype, count)
            fields |= {name: np.concatenate([fields[name], x]) for name, x in new.items()}
            g.add_edges(new.pop("src"), new.pop("dst"), new, etype)

    def time_of(self, etype):
        edges = self.edges[etype]
        ends = [
            self.nodes[t]["t"][edges[s]]
            for t, s in zip(etype[::2], ("src", "dst"), strict=True)
            if "t" in self.nodes[t]
        ]
        return edges["t"] if "t" in edges else np.max(ends, 0) if ends else None

    def counting(self, as_of, window=None, inclusive=False):
        """A mask of each relation's edges."""

        def mask(etype):
            if (times := self.time_of(etype)) is None:
                return np.ones(len(self.edges[etype]["src"]), bool)
            return (times <= as_of if inclusive else times < as_of) & (window is None or times >= as_of - window)

        return {etype: mask(etype) for etype in self.edges}
