"""A graph that keeps changing, a plain model of it, and random programs to deploy on either."""

import copy

import numpy as np
import torch

from fanin import functional as F
from fanin import ops
from tests.support.timed import SHOP

WIDTH = 3


class Model:
    """Users have text keys and items integer ones. Edges are dicts, in order of id."""

    def __init__(self, seed):
        self.random, self.made = np.random.default_rng(seed), 0
        self.nodes = {"user": {}, "item": {}}
        for ntype in [*self.nodes] * 8:
            self.nodes[ntype][self._key(ntype)] = self.random.normal(size=WIDTH)
        self.edges = {etype: [self._edge(etype) for _ in range(14)] for etype in SHOP}

    def copy(self):
        twin = copy.copy(self)
        twin.nodes, twin.edges = copy.deepcopy((self.nodes, self.edges))
        return twin

    def graph(self, client, name=None):
        """Built afresh."""
        first = {ntype: next(iter(nodes)) for ntype, nodes in self.nodes.items()}
        g = client.create_graph({e: ([first[e[0]]], [first[e[2]]]) for e in SHOP}, keyed=True, name=name)
        for ntype, nodes in self.nodes.items():
            g.add_nodes(list(nodes)[1:], ntype=ntype)
            g.nodes[ntype].data["x"] = np.array(list(nodes.values()))
        for etype, edges in self.edges.items():
            g.add_edges(*([edge[side] for edge in edges] for side in ("src", "dst")), etype=etype)
            g.remove_edges([0], etype)
            g.edges[etype].data.update({name: np.float64([edge[name] for edge in edges]) for name in "wt"})
        g.set_time("t")
        return g

    def change(self, g):
        """Makes one random change, here and on a graph or a transaction."""
        random, etype = self.random, SHOP[self.random.integers(3)]
        nodes, edges, ntype, kind = self.nodes[etype[0]], self.edges[etype], etype[0], random.integers(8)
        if kind == 0:  # its key may be that of a node that has been removed
            key = self._key(ntype, random.integers(self.made))
            nodes[key := self._key(ntype) if key in nodes else key] = row = random.normal(size=WIDTH)
            g.add_nodes([key], {"x": row[None]}, ntype)
        elif kind == 1:
            nodes[key := self._any(ntype)] = row = random.normal(size=WIDTH)
            g.update_rows("x", [key], row[None], ntype=ntype)
        elif kind == 2 and edges:
            edges[at := random.integers(len(edges))]["w"] = random.random()
            g.update_rows("w", edges=[at], data=[edges[at]["w"]], etype=etype)
        elif kind == 3 and edges:
            del edges[at := random.integers(len(edges))]
            g.remove_edges([at], etype)
        elif kind == 4 and edges:
            src, dst = (edges[random.integers(len(edges))][side] for side in ("src", "dst"))
            edges[:] = [edge for edge in edges if (edge["src"], edge["dst"]) != (src, dst)]
            g.remove_edges(src=[src], dst=[dst], etype=etype)
        elif kind == 5 and len(nodes) > 4:
            del nodes[key := self._any(ntype)]
            self._keep_edges(lambda edge: key not in (edge["src"], edge["dst"]))
            g.remove_nodes([key], ntype)
        else:
            edges += (new := [self._edge(etype) for _ in range(3)])
            src, dst, w, t = ([edge[name] for edge in new] for name in ("src", "dst", "w", "t"))
            g.add_edges(src, dst, {"w": np.float64(w), "t": np.float64(t)}, etype)

    def expire(self, g, before):
        self._keep_edges(lambda edge: edge["t"] >= before)
        g.expire(before=before)

    def _keep_edges(self, is_kept):
        self.edges = {etype: list(filter(is_kept, edges)) for etype, edges in self.edges.items()}

    def _key(self, ntype, number=None):
        if number is None:
            number = self.made = self.made + 1
        return f"user {number}" if ntype == "user" else 1000 + int(number)

    def _any(self, ntype):
        return list(self.nodes[ntype])[int(len(self.nodes[ntype]) * self.random.random() ** 2)]

    def _edge(self, etype):
        ends = {"src": self._any(etype[0]), "dst": self._any(etype[2])}
        return ends | {"w": self.random.random(), "t": float(self.random.integers(40))}


def _mean(g, x):
    return ops.copy_u_mean(g, x)


def _weighted_max(g, x):
    return ops.u_mul_e_max(g, x, g.edata["w"][:, None])


def _normed(g, x):
    return ops.copy_u_sum(g, x / F.sqrt(g.out_degrees(lazy=True).astype("float64") + 1)[:, None])


def _attention(g, x):
    own = g.nodes[g.canonical_etypes[0][2]].data["x"]
    return ops.u_mul_e_sum(g, x, ops.edge_softmax(g, ops.u_dot_v(g, x, own)))


LAYERS = [_mean, _weighted_max, _normed, _attention]


def random_program(g, seed):
    """Two or three layers, each with its own kind of reduction in each relation. It has a row for each user."""
    random, x = np.random.default_rng(seed), {ntype: g.nodes[ntype].data["x"] for ntype in ("user", "item")}
    for _ in range(2 + seed % 2):
        weight, new = torch.tensor(random.normal(size=(WIDTH, WIDTH))), dict(x)
        for etype in SHOP:
            new[etype[2]] = new[etype[2]] + LAYERS[random.integers(len(LAYERS))](g[etype], x[etype[0]])
        x = {ntype: F.tanh(each @ weight) for ntype, each in new.items()}
    return x["user"]
