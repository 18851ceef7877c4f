"""Stand-ins for `edge_index` and its two rows. Gathering by one, or scattering along it, is deferred."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fanin.ir import build, make
from fanin.lazy.builder import Expression
from fanin.lazy.values import Value
from fanin.pyg import scope
from fanin.pyg.deferred import Deferred, StandIn, on_rows
from fanin.pyg.rows import Rows, built
from fanin.pyg.scope import Unsupported

REDUCERS = {"sum": "sum", "add": "sum", "mean": "mean", "mul": "prod"}
REDUCERS |= {f"{prefix}{name}": name for prefix in ("", "a") for name in ("max", "min")}


class Block:
    """Edges between known numbers of nodes, as one relation."""

    def __init__(self, relation: Expression, counts: Mapping[str, int], num_edges: int) -> None:
        def domain(node: Any) -> Expression:
            return Expression(node, relation.bindings, relation.client)

        self.relation = relation
        self.edges = Rows(domain(relation.node.domain), num_edges, are_edges=True)
        src = Rows(domain(relation.node.src), counts["src"])
        is_square = relation.node.src is relation.node.dst
        self.nodes = {"src": src, "dst": src if is_square else Rows(domain(relation.node.dst), counts["dst"])}

    def gather(self, x: Value, side: str) -> Value:
        return built(("gather", side), lambda rows, edges: build.gather(rows, edges, side), x, self.relation)

    def softmax(self, x: Value, side: str) -> Value:
        return built(("softmax", side), lambda rows, edges: build.softmax(rows, edges, side), x, self.relation)

    def degree(self, side: str, dtype: str) -> Value:
        return built(("degree", side, dtype), lambda r: build.cast(make("degree", r, side=side), dtype), self.relation)

    def reduce(self, x: Value, reducer: str, side: str) -> Value:
        def body(rows: Any, edges: Any) -> Any:
            return build.reduce(rows, edges, reducer, side, empty=reducer == "prod")

        return built(("reduce", reducer, side), body, x, self.relation)


class Edges(ABC):
    """A list of edges that never changes. The loops methods are PyG's functions, and also give the edges' data."""

    count: int
    dtype: torch.dtype
    device: torch.device
    is_live: bool

    @abstractmethod
    def block(self, counts: Mapping[str, int]) -> Block: ...

    @abstractmethod
    def ids(self) -> Tensor:
        """A new `edge_index`."""

    @abstractmethod
    def without_loops(self, data: Any) -> tuple["Edges", Any]: ...

    @abstractmethod
    def with_loops(self, data: Any, fill: Any, num_nodes: int) -> tuple["Edges", Any]: ...

    @abstractmethod
    def with_remaining_loops(self, data: Any, fill: Any, num_nodes: int) -> tuple["Edges", Any]: ...


class EdgeList(StandIn):
    """An `edge_index`, with the numbers of sources and destinations as far as they are known."""

    edges: Edges
    counts: Mapping[str, int]
    given: Tensor | None = None
    version: int | None = None

    @classmethod
    def of(cls, edges: Edges, counts: Mapping[str, int], given: Tensor | None = None) -> "EdgeList":
        x: EdgeList = cls.blank((2, edges.count), edges.dtype, edges.device)
        x.edges, x.counts, x.given, x.is_live = edges, counts, given, edges.is_live
        return x

    def tensor(self) -> Tensor:
        if self.given is None:
            with torch.inference_mode(False):  # so that it has a version
                self.given = self.edges.ids()
        if self.version is None and not self.given.is_inference():
            self.version = self.given._version
        return self.given

    @property
    def is_current(self) -> bool:
        """Whether nothing has been written to the real tensor."""
        return self.version is None or self.tensor()._version == self.version

    def row(self, position: int) -> "Ends":
        if self.is_live and scope.current.get() is None:
            raise scope.refusal("a live edge_index has no numbers")
        x: Ends = Ends.blank((self.edges.count,), self.dtype, self.device)
        x.whole, x.side, x.is_live = self, build.SIDES[position], self.is_live
        return x


class Ends(StandIn):
    """Each edge's source, or each edge's destination."""

    whole: EdgeList
    side: str

    def tensor(self) -> Tensor:
        return self.whole.tensor()[build.SIDES.index(self.side)]

    def block(self, count: int | None) -> Block:
        """With `count` nodes at this end. Without one, there are as many as PyG would take there to be."""
        if not self.whole.is_current:
            raise Unsupported("edge_index has been changed in place")
        if count is None and not self.is_live:
            count = int(self.tensor().max()) + 1
        counts = {} if count is None else {"src": count, "dst": count, **self.whole.counts, self.side: count}
        block = self.whole.edges.block(counts)
        if call := scope.current.get():
            call.has_walked = True
        return block

    def rows_of(self, x: Tensor, dim: int) -> Deferred:
        axis = dim % x.ndim
        block = self.block(x.shape[axis])
        rows = on_rows(x, block.nodes[self.side], axis, self.is_live)
        return Deferred.of(block.gather(rows, self.side), block.edges, axis, [self, x])

    def reduced(self, x: Tensor, dim: int, count: int | None, reducer: str) -> Deferred:
        if reducer not in REDUCERS or not x.is_floating_point():
            raise Unsupported(f"there is no kernel for the {reducer} of {x.dtype}")
        block, axis = self.block(count), dim % x.ndim
        rows = on_rows(x, block.edges, axis, self.is_live)
        if call := scope.current.get():
            call.numbers += 3 * int(x.numel())
        is_one = rows.node.op == "expand" and build.is_constant(rows.node.args[0], 1) and not rows.node.shape
        if is_one and REDUCERS[reducer] == "sum":
            return self.degree(count, rows.node.dtype)
        return Deferred.of(block.reduce(rows, REDUCERS[reducer], self.side), block.nodes[self.side], axis, [self, x])

    def normalised(self, x: Tensor, dim: int, count: int | None) -> Tensor:
        block, axis = self.block(self.whole.counts.get(self.side, count)), dim % x.ndim
        weights = block.softmax(on_rows(x, block.edges, axis, self.is_live), self.side)
        out, call = Deferred.of(weights, block.edges, axis, [self, x]), scope.current.get()
        return out.tensor() if call and call.keeps_attention else out

    def degree(self, count: int | None, dtype: str) -> Deferred:
        block = self.block(count)
        return Deferred.of(block.degree(self.side, dtype), block.nodes[self.side], 0, [self])
