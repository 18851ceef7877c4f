"""A partition of a graph, and its parts."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import Conflict, InvalidArgument, quote
from fanin.graphs import structure
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import Fields
from fanin.graphs.partitions import directory
from fanin.graphs.partitions.layout import Copies, Ends, Layout
from fanin.ir.rules import EdgeType
from fanin.lazy.values import Value
from fanin.protocol.commands import Document, Frame


class Partition:
    """Made by `g.partition`. `p[i]` is a part.

    Attributes:
        replication_factor: The mean number of parts that hold a node, over the nodes that have an edge.
        imbalance: The largest part's edges, or their weight, over the mean.
    """

    def __init__(self, graph: GraphCore, method: str, seed: int, reply: Document) -> None:
        self.graph, self.method, self.seed = graph, method, seed
        self.parts: int = reply["parts"]
        self.replication_factor: float = reply["replication_factor"]
        self.imbalance: float = reply["imbalance"]
        self.by_relation = dict(zip(graph.canonical_etypes, map(arrays.to_numpy, reply["edge_part"]), strict=True))
        self.renumbered: int = reply["renumbered"]
        self._num_nodes: int = reply["num_nodes"]

    def __repr__(self) -> str:
        figures = f"replication factor {self.replication_factor:.2f}, imbalance {self.imbalance:.2f}"
        return f"<fanin.Partition: {self.parts} parts by {self.method}, {figures}>"

    def __len__(self) -> int:
        return self.parts

    def __iter__(self) -> Iterator["Part"]:
        return (Part(self, number) for number in range(self.parts))

    def __getitem__(self, number: int) -> "Part":
        if not isinstance(number, int | np.integer) or not 0 <= number < self.parts:
            raise InvalidArgument(f"there is no part {quote(number)}; they are numbered 0 to {self.parts - 1}")
        return Part(self, int(number))

    @property
    def edge_part(self) -> Any:
        """The part of each edge. With several relations, a dict by relation."""
        found = {self.graph.types.key(etype): parts for etype, parts in self.by_relation.items()}
        return found if len(found) > 1 else next(iter(found.values()))

    def copies(self, ntype: str | None = None) -> Copies:
        """Each node's parts, its id in each of them and its root. `.split` lists the nodes that have several."""
        return self.layout.copies(self.graph.types.node(ntype))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the parts, with their fields, to a new or empty folder that `client.load_partitions` reads."""
        directory.write(self, path)

    @cached_property
    def layout(self) -> Layout:
        g = self.graph
        ends = {etype: _ends_of(g, etype) for etype in self.by_relation}
        num_nodes = {ntype: g.num_nodes(ntype) for ntype in g.ntypes}
        self.check_current()
        return Layout(self.parts, num_nodes, ends, self.by_relation)

    def check_current(self) -> None:
        now = self.graph.describe()
        then = self.renumbered, self._num_nodes, sum(map(len, self.by_relation.values()))
        if (now["renumbered"], now["num_nodes"], now["num_edges"]) != then:
            raise Conflict("the graph's nodes or edges have changed since it was partitioned; partition it again")


class Part:
    """One part's local graph. Its ids count from 0, and its own nodes come before its replicas of other parts'."""

    def __init__(self, partition: Partition, number: int) -> None:
        self.number, self._graph, self._layout = number, partition.graph, partition.layout

    def __repr__(self) -> str:
        nodes, edges = (sum(map(self._count, each)) for each in (self._graph.ntypes, self._graph.canonical_etypes))
        return f"<fanin.Part {self.number}: {nodes:,} nodes, {edges:,} edges>"

    def edges(self, etype: str | EdgeType | None = None) -> Ends:
        """`(src, dst)`, as local ids."""
        return self._ends[self._graph.to_canonical_etype(etype)]

    def edge_ids(self, etype: str | EdgeType | None = None) -> np.ndarray:
        """Each local edge's id in the whole graph."""
        return self._layout.ids[self._graph.to_canonical_etype(etype)][self.number]

    def node_ids(self, ntype: str | None = None) -> np.ndarray:
        """Each local node's position in the whole graph."""
        return self._layout.ids[self._graph.types.node(ntype)][self.number]

    def local_ids(self, ntype: str | None = None) -> np.ndarray:
        """The local id of each node of the whole graph, or -1."""
        return self._layout.to_local(self._graph.types.node(ntype), self.number)

    def roots(self, ntype: str | None = None) -> np.ndarray:
        """Each local node's root. That is `number` for the part's own nodes."""
        return self._layout.root[self._graph.types.node(ntype)][self.node_ids(ntype)].astype(np.int32)

    def node_data(self, ntype: str | None = None) -> dict[str, Value]:
        """Its rows of each node field, such as features, labels and masks, as lazy Values."""
        return _rows(Fields(self._graph, [self._graph.types.node(ntype)]), self.node_ids(ntype))

    def edge_data(self, etype: str | EdgeType | None = None) -> dict[str, Value]:
        return _rows(Fields(self._graph, [self._graph.types.relation(etype)]), self.edge_ids(etype))

    @cached_property
    def _ends(self) -> dict[EdgeType, Ends]:
        return self._layout.local_ends(self.number)

    def _count(self, frame: Frame) -> int:
        return len(self._layout.ids[frame][self.number])


def _ends_of(g: GraphCore, etype: EdgeType) -> Ends:
    src, dst = map(arrays.to_numpy, structure.endpoints(g, etype))
    return src, dst


def _rows(fields: Mapping[str, Any], ids: Sequence[int] | np.ndarray) -> dict[str, Value]:
    return {name: field[ids] for name, field in fields.items()}
