"""A stored graph as PyG's `Data`, so that a model's result is a program over the graph as it will be.

Self-loops cannot be written into a graph that keeps changing. So a dropped loop is masked out of each reduction, and an
added one is a term of its own: a value of the edges is one program for the stored edges, and one for the loops.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from fanin.errors import InvalidArgument, quote
from fanin.graphs.core import require_graph
from fanin.handles import Graph
from fanin.ir import Node, build, make, rewrite
from fanin.ir.build import apply, where
from fanin.ir.rules import EdgeType
from fanin.lazy.builder import Builder, Expression
from fanin.lazy.values import Value
from fanin.pyg import scope
from fanin.pyg.deferred import Deferred, StandIn, as_parameter, on_rows
from fanin.pyg.edges import Block, EdgeList, Edges
from fanin.pyg.rows import LiveCount, Rows, built

_CPU = torch.device("cpu")
_FOLDS = {"sum": ("add", 0), "prod": ("mul", 1), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}


def data(g: Graph) -> Data | HeteroData:
    """A stored graph as PyG's `Data`, or as `HeteroData` if it has several types, with nothing fetched.

    Call an accelerated model on its attributes to get a lazy Value, which `g.deploy` takes. The deployed program reads
    the edges and the fields as they are at each run, so self-loops and degrees follow the graph.

    Returns:
        `edge_index`, and each stored field under its own name, such as `x` or `edge_attr`.

    Examples:
        >>> from torch_geometric.nn import SimpleConv
        >>> g = fanin.connect().create_graph(([0, 1], [2, 2]))
        >>> g.ndata["x"] = np.float32([[1], [2], [4]])
        >>> live = fanin.pyg.data(g)
        >>> version = g.deploy("sum", fanin.pyg.accelerate(SimpleConv())(live.x, live.edge_index))
        >>> g.run("sum", [2])
        array([[3.]], dtype=float32)
    """
    require_graph("fanin.pyg.data", "g", g)
    is_typed = not g.is_homogeneous or g.ntypes != ["_N"]
    found = Data() if g.is_homogeneous else HeteroData()
    for frame in g.frames:
        store = found if g.is_homogeneous else found[frame]
        for name, field in (g.nodes[frame] if isinstance(frame, str) else g.edges[frame]).data.items():
            if not isinstance(field, Value):
                raise InvalidArgument(
                    f"fanin.pyg.data: the field {quote(name)} is private to this handle; store the graph, "
                    "as fanin.from_pyg(data, client=client) does"
                )
            store[name] = as_deferred(field)
        if not isinstance(frame, str):
            store["edge_index"] = EdgeList.of(LiveEdges(_stored_block(g, frame)), {})
    if is_typed and g.is_homogeneous:  # one type with a name serves both kinds of model
        for frame, store in ((g.ntypes[0], g.ndata), (g.canonical_etypes[0], ["edge_index", *g.edata])):
            for name in store:
                found[f"{name}_dict"] = {frame: found[name]}
    return found


def as_deferred(value: Value) -> Deferred:
    """A Value with a row for each of a stored graph's nodes or edges, as PyG's code must see it."""
    domain = value.node.domain
    if domain is None or domain.op not in ("nodes", "edges"):
        raise InvalidArgument(f"a PyG model needs a row for each node or edge of a stored graph, not {quote(value)}")
    graph = value.bindings[domain.args[0].attrs["slot"]]
    alone = Expression(domain.with_args([make("graph", slot=0)]), (graph,), value.client)
    rows = Rows(alone, _count(value.count()), are_edges=domain.op == "edges")
    like = StandIn.blank((), torch.float32, _CPU)
    like.is_live = True
    return Deferred.of(value, rows, 0, [like])


def _count(now: int) -> LiveCount:
    """Layers skip work where there are no rows, and broadcast where there is one, but later there will be more."""
    return LiveCount(max(now, 2))


def larger(count: int) -> LiveCount:
    return LiveCount(2 * count + 1)


def _stored_block(g: Graph, etype: EdgeType) -> Block:
    builder = Builder()
    relation = Expression(make("relation", builder.graph(g), etype=etype), tuple(builder.bindings), builder.client)
    counts = {"src": _count(g.num_nodes(etype[0])), "dst": _count(g.num_nodes(etype[2]))}
    return Block(relation, counts, _count(g.num_edges(etype)))


class LiveEdges(Edges):
    is_live, dtype, device = True, torch.int64, _CPU

    def __init__(self, stored: Block, drops_loops: bool = False, adds_loops: bool = False) -> None:
        self._stored, self._drops, self._adds = stored, drops_loops, adds_loops
        self._block = _Looped(stored, drops_loops, adds_loops) if drops_loops or adds_loops else stored
        self.count = self._block.edges.size

    def block(self, counts: Mapping[str, int]) -> Block:
        if not all(
            isinstance(count, LiveCount) or count == self._block.nodes[side].size for side, count in counts.items()
        ):
            raise scope.refusal(scope.COUNTED)
        return self._block

    def grown(self) -> "LiveEdges":
        stored = self._stored
        counts = {side: larger(rows.size) for side, rows in stored.nodes.items()}
        return LiveEdges(Block(stored.relation, counts, larger(stored.edges.size)), self._drops, self._adds)

    def ids(self) -> Tensor:
        raise scope.refusal("it needs the numbers in a live edge_index")

    def without_loops(self, data: Any) -> tuple[Edges, Any]:
        self._check_square()
        edges = LiveEdges(self._stored, drops_loops=True)
        if data is None:
            return edges, None
        rows = on_rows(data, self._block.edges, 0, True)
        stored = built("stored edges", lambda x, relation: _part(x, relation, 0), rows, self._stored.relation)
        return edges, Deferred.of(stored, edges._block.edges, 0, [EdgeList.of(self, {}), data])

    def with_loops(self, data: Any, fill: Any, num_nodes: int) -> tuple[Edges, Any]:
        return self._adding(self._drops, data, None if data is None else self._filled(data, fill))

    def with_remaining_loops(self, data: Any, fill: Any, num_nodes: int) -> tuple[Edges, Any]:
        at_loops = None if data is None else self._filled(data, fill)
        if at_loops is not None and not self._drops and not self._adds:
            given = on_rows(data, self._block.edges, 0, True)
            at_loops = built("last loop", _of_last_loop, given, at_loops, self._stored.relation)
        return self._adding(True, data, at_loops)

    def _filled(self, data: Tensor, fill: Any) -> Value:
        if isinstance(fill, str):
            return EdgeList.of(self, {}).row(1).reduced(data, 0, None, fill).value
        row = torch.as_tensor(1 if fill is None else fill).to(data.dtype).expand(1, *data.shape[1:])[0]
        nodes = self._stored.nodes["dst"].domain
        return built("expand", lambda x, domain: build.expand(x, domain, x.shape), as_parameter(row, True), nodes)

    def _adding(self, drops: bool, data: Any, at_loops: Value | None) -> tuple[Edges, Any]:
        self._check_square()
        if self._adds:
            raise scope.refusal("it adds self-loops twice")
        edges = LiveEdges(self._stored, drops, adds_loops=True)
        if at_loops is None:
            return edges, None
        joined = built("join", lambda *x: build.join_rows(x), on_rows(data, self._block.edges, 0, True), at_loops)
        return edges, Deferred.of(joined, edges._block.edges, 0, [EdgeList.of(self, {}), data])

    def _check_square(self) -> None:
        if self._stored.nodes["src"] is not self._stored.nodes["dst"]:
            raise scope.refusal("self-loops mean nothing between two node types; set add_self_loops=False")


class _Looped(Block):
    """With added loops, its relation is only a name for the edges and then the nodes, which `_part` takes apart."""

    def __init__(self, stored: Block, drops: bool, adds: bool) -> None:
        given, counts = stored.relation, {side: rows.size for side, rows in stored.nodes.items()}
        relation = Expression(_with_loops(given.node), given.bindings, given.client) if adds else given
        super().__init__(relation, counts, LiveCount(int(stored.edges.size) + adds * int(counts["dst"])))
        self.edges = self.edges._replace(is_split=True)
        self._stored, self._drops, self._adds = given, drops, adds

    def reduce(self, x: Value, reducer: str, side: str) -> Value:
        key = "looped reduce", reducer, side, self._drops, self._adds
        return built(key, lambda rows, edges: self._reduced(rows, edges, reducer, side), x, self._stored)

    def degree(self, side: str, dtype: str) -> Value:
        key = "looped degree", side, dtype, self._drops, self._adds
        return built(key, lambda edges: build.cast(self._degree(edges, side), dtype), self._stored)

    def softmax(self, x: Value, side: str) -> Value:
        def body(scores: Node, stored: Node, relation: Node) -> Node:
            def at_edges(x: Node, reducer: str) -> Node:
                return build.gather(self._reduced(x, stored, reducer, side), relation, side)

            weights = apply("exp", apply("sub", scores, at_edges(build.detach(scores), "max")))
            return apply("div", weights, at_edges(weights, "sum"))

        return built(("looped softmax", side, self._drops, self._adds), body, x, self._stored, self.relation)

    def _degree(self, stored: Node, side: str) -> Node:
        if self._drops:
            counted = build.reduce(build.cast(_is_no_loop(stored), "float64"), stored, "sum", side)
        else:
            counted = build.cast(make("degree", stored, side=side), "float64")
        return apply("add", counted, int(self._adds))

    def _reduced(self, x: Node, stored: Node, reducer: str, side: str) -> Node:
        if reducer == "mean":
            degree = build.cast(apply("maximum", self._degree(stored, side), 1), x.dtype)
            return apply("div", self._reduced(x, stored, "sum", side), degree)
        (function, identity), messages = _FOLDS[reducer], _part(x, stored, 0)
        messages = where(_is_no_loop(stored), messages, identity) if self._drops else messages
        out = build.reduce(messages, stored, reducer, side, identity)
        if self._adds:
            return apply(function, out, _part(x, stored, 1))
        return where(self._degree(stored, side), out, 0) if math.isinf(identity) else out


def _with_loops(stored: Node) -> Node:
    nodes = stored.end("dst")
    ids = build.expand(build.constant(0, "int32"), make("union", stored.rows, nodes), ())
    return make("pairs", ids, ids, nodes, nodes, label="the edges and their loops")


def _part(x: Node, stored: Node, position: int) -> Node:
    """A value of the edges with loops added, at the stored edges (0) or at the loops (1)."""
    looped = _with_loops(stored)

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op == "gather" and node.args[1] is looped:
            return args[0] if position else node.with_args([args[0], stored])
        return args[position] if node.op == "join_rows" and node.domain is looped.rows else node.with_args(args)

    return rewrite([x], rule, {looped: looped, looped.rows: looped.rows.args[position]})[0]


def _is_no_loop(stored: Node) -> Node:
    src, dst = (build.cast(make("endpoints", stored, side=side), "float64") for side in build.SIDES)
    # Stored as bytes, since comparing ids within the messages' kernel would make all of that run in float64.
    return build.cast(build.cast(apply("ne", src, dst), "uint8"), "bool")


def _of_last_loop(data: Node, otherwise: Node, stored: Node) -> Node:
    position = build.cast(make("positions", stored.rows), "float64")
    last = build.reduce(where(_is_no_loop(stored), -1, position), stored, "max", empty=-1)
    kept = build.reduce(where(apply("eq", position, build.gather(last, stored)), data, 0), stored)
    return where(apply("ge", last, 0), kept, otherwise)
