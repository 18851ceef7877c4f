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
    """A graph's edges, shared out among parts. `Graph.partition` makes one.

    `p[i]` is a `Part`, and iterating gives each. A node whose edges lie in several parts is *split*: it has a replica
    in each, and one of those parts is its *root*.

    Attributes:
        parts: How many parts there are, as `len(p)` also says.
        replication_factor: The mean number of parts that hold a node, over the nodes that have an edge.
        imbalance: The largest part's edges, or their weight, over the mean.

    Examples:
        >>> p = fanin.connect().create_graph(([0, 1], [1, 2])).partition(2)
        >>> len(p), p.imbalance
        (2, 1.0)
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
        """The part of each edge. With several relations, a dict by relation.

        Examples:
            >>> p = fanin.connect().create_graph(([0, 1], [1, 2])).partition(2)
            >>> p.edge_part.tolist()
            [1, 0]
        """
        found = {self.graph.types.key(etype): parts for etype, parts in self.by_relation.items()}
        return found if len(found) > 1 else next(iter(found.values()))

    def copies(self, ntype: str | None = None) -> Copies:
        """Which parts hold each node. With several node types, name one as `ntype`.

        Returns:
            A named tuple of arrays. Node i is in the parts `parts[offsets[i]:offsets[i + 1]]`, where it has the ids in
            the same range of `local_ids`, and its root is `root[i]`. `split` lists the nodes that are in several.

        Examples:
            >>> p = fanin.connect().create_graph(([0, 1], [1, 2])).partition(2)
            >>> p.copies().split
            array([1])
        """
        return self.layout.copies(self.graph.types.node(ntype))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the parts, with their fields, to the new or empty folder `path`, for `Client.load_partitions`.

        Examples:
            >>> p = fanin.connect().create_graph(([0, 1], [1, 2])).partition(2)
            >>> p.save("parts")
        """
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
    """One part's local graph, which `partition[i]` gives.

    Its local ids count from 0, and the nodes that it is root of come before its replicas of other parts' nodes.

    Attributes:
        number: Its position in the partition.

    Examples:
        >>> fanin.connect().create_graph(([0, 1], [1, 2])).partition(2)[0]
        <fanin.Part 0: 2 nodes, 1 edges>
    """

    def __init__(self, partition: Partition, number: int) -> None:
        self.number, self._graph, self._layout = number, partition.graph, partition.layout

    def __repr__(self) -> str:
        nodes, edges = (sum(map(self._count, each)) for each in (self._graph.ntypes, self._graph.canonical_etypes))
        return f"<fanin.Part {self.number}: {nodes:,} nodes, {edges:,} edges>"

    def edges(self, etype: str | EdgeType | None = None) -> Ends:
        """`(src, dst)`, as local ids. With several relations, name one as `etype`.

        Examples:
            >>> part = fanin.connect().create_graph(([0, 1], [1, 2])).partition(2)[0]
            >>> [ends.tolist() for ends in part.edges()]
            [[1], [0]]
        """
        return self._ends[self._graph.to_canonical_etype(etype)]

    def edge_ids(self, etype: str | EdgeType | None = None) -> np.ndarray:
        """Each local edge's id in the whole graph. With several relations, name one as `etype`.

        Examples:
            >>> part = fanin.connect().create_graph(([0, 1], [1, 2])).partition(2)[0]
            >>> part.edge_ids().tolist()
            [1]
        """
        return self._layout.ids[self._graph.to_canonical_etype(etype)][self.number]

    def node_ids(self, ntype: str | None = None) -> np.ndarray:
        """Each local node's position in the whole graph. With several node types, name one as `ntype`.

        Examples:
            >>> part = fanin.connect().create_graph(([0, 1], [1, 2])).partition(2)[0]
            >>> part.node_ids().tolist()
            [2, 1]
        """
        return self._layout.ids[self._graph.types.node(ntype)][self.number]

    def local_ids(self, ntype: str | None = None) -> np.ndarray:
        """The local id of each node of the whole graph, or -1. With several node types, name one as `ntype`.

        Examples:
            >>> part = fanin.connect().create_graph(([0, 1], [1, 2])).partition(2)[0]
            >>> part.local_ids().tolist()
            [-1, 1, 0]
        """
        return self._layout.to_local(self._graph.types.node(ntype), self.number)

    def roots(self, ntype: str | None = None) -> np.ndarray:
        """Each local node's root, which is `number` for its own nodes. With several node types, name one as `ntype`.

        Examples:
            >>> part = fanin.connect().create_graph(([0, 1], [1, 2])).partition(2)[0]
            >>> part.roots().tolist()
            [0, 1]
        """
        return self._layout.root[self._graph.types.node(ntype)][self.node_ids(ntype)].astype(np.int32)

    def node_data(self, ntype: str | None = None) -> dict[str, Value]:
        """Its rows of each node field, as a dict of lazy Values. With several node types, name one as `ntype`.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 1], [1, 2]))
            >>> g.ndata["x"] = np.array([1.0, 2.0, 4.0])
            >>> g.partition(2)[0].node_data()["x"].numpy()
            array([4., 2.])
        """
        return _rows(Fields(self._graph, [self._graph.types.node(ntype)]), self.node_ids(ntype))

    def edge_data(self, etype: str | EdgeType | None = None) -> dict[str, Value]:
        """Its rows of each edge field, as a dict of lazy Values. With several relations, name one as `etype`.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 1], [1, 2]))
            >>> g.edata["w"] = np.array([10.0, 20.0])
            >>> g.partition(2)[0].edge_data()["w"].numpy()
            array([20.])
        """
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
