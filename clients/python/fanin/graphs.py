"""A handle on a stored graph."""

import copy
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

import fanin
from fanin import arrays, commands, evaluation, keys, members, summaries, values
from fanin.arrays import Array, DType
from fanin.builder import Builder
from fanin.commands import Document, Frame, GraphRef
from fanin.copies import Copies
from fanin.dynamo import opaque_methods
from fanin.editing import Editing
from fanin.errors import InvalidArgument, quote
from fanin.frames import FieldReader, Fields
from fanin.graph_types import Relation, Types
from fanin.ir import Node, make
from fanin.ir.rules import EdgeType
from fanin.partitions.methods import Partitioning
from fanin.passing.methods import MessagePassing
from fanin.scopes import Scopes
from fanin.serving import Serving
from fanin.structure import Structure

if TYPE_CHECKING:
    from fanin.client import Client


def _function(name: str) -> Callable[..., Any]:
    """A function of the package that DGL also has as a method."""

    def method(self: "Graph", *args: Any, **kwargs: Any) -> Any:
        return getattr(fanin, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"See `fanin.{name}`."
    return method


@opaque_methods
class Graph(Structure, MessagePassing, Editing, Serving, Partitioning, Copies):
    """Holds no data, so it is cheap to make. Counts and fields are read from the engine as they are now.

    A handle belongs to one graph: if another replaces it under the same name, calls raise `Conflict`.
    """

    def __init__(self, client: "Client", description: Document, torch_device: Any = None) -> None:
        self.client = client
        self.ref = GraphRef(description["name"], description["id"])
        self.is_view = False  # of only some of the stored graph's relations
        self.types = Types(
            [entry["ntype"] for entry in description["node_types"]],
            [tuple(entry["etype"]) for entry in description["relations"]],
        )
        self.id_dtype: str = description["id_dtype"]
        self._keyed = {entry["ntype"] for entry in description["node_types"] if entry["keyed"]}
        self.is_keyed = bool(self._keyed)
        self.made_on = torch_device  # the torch device of the edges that it was made from, if any
        self.scopes = Scopes()
        self.summary: str | None = None  # of the file or the table that this handle was loaded from

    def __repr__(self) -> str:
        return summaries.of_graph(FieldReader(self))

    @property
    def name(self) -> str | None:
        return self.ref.name if commands.is_named(self.ref.name) else None

    def info(self) -> Document:
        """Its counts, fields, version, device and bytes."""
        return copy.deepcopy(self.describe())

    def describe(self) -> Document:
        """`info`, to be read only: an embedded engine hands out its own."""
        return self.client.send(commands.DescribeGraph(self.ref))

    def delete(self) -> None:
        if self.is_view:
            raise InvalidArgument("this is a view of some relations; delete the graph that it came from")
        self.client.send(commands.DeleteGraph(self.ref))

    reverse, add_self_loop, remove_self_loop = map(_function, ("reverse", "add_self_loop", "remove_self_loop"))
    to_simple, subgraph, edge_subgraph = map(_function, ("to_simple", "node_subgraph", "edge_subgraph"))

    # Types.

    @property
    def ntypes(self) -> list[str]:
        return self.types.names(self.types.nodes)

    @property
    def canonical_etypes(self) -> list[EdgeType]:
        return self.types.names(self.types.relations)

    @property
    def etypes(self) -> list[str]:
        return [name for _, name, _ in self.types.relations]

    @property
    def srctypes(self) -> list[str]:
        """The node types that only send, if the graph `is_unibipartite`; else all. Likewise `dsttypes`."""
        return self.types.names(self.types.sides["src"])

    @property
    def dsttypes(self) -> list[str]:
        return self.types.names(self.types.sides["dst"])

    @property
    def frames(self) -> list[Frame]:
        return self.types.frames

    @property
    def is_block(self) -> bool:
        """Whether it is one layer of a sample, so that its first sources are its destinations."""
        return self.types.is_block

    @property
    def is_homogeneous(self) -> bool:
        return len(self.types.nodes) == 1 == len(self.types.relations)

    @property
    def is_unibipartite(self) -> bool:
        """Whether no node type both sends and receives."""
        return self.types.is_unibipartite

    @property
    def idtype(self) -> Any:
        """Torch's dtype if ids come back as torch; else a name, which equals NumPy's and torch's dtype."""
        return DType(self.id_dtype) if self.torch_device is None else getattr(sys.modules["torch"], self.id_dtype)

    def to_canonical_etype(self, etype: Relation = None) -> EdgeType:
        """The triple of a relation given by its name, its triple, or the triple joined by colons."""
        return self.types.name(self.types.relation(etype))

    def get_ntype_id(self, ntype: str | None) -> int:
        return self.types.nodes.index(self.types.node(ntype))

    def get_etype_id(self, etype: Relation) -> int:
        return self.types.relations.index(self.types.relation(etype))

    def __getitem__(self, etype: Any) -> "Graph":
        """A view of one relation and its node types, or of all that fit, as in `g["user", :, "item"]`."""
        if not isinstance(etype, tuple) or slice(None) not in etype:
            return self.edge_type_subgraph([etype])
        fitting = [
            each
            for each in self.canonical_etypes
            if all(part in (name, slice(None)) for part, name in zip(etype, each, strict=False))
        ]
        return self.edge_type_subgraph(fitting or [etype])

    def edge_type_subgraph(self, etypes: Sequence[Relation]) -> "Graph":
        """A view of some relations and their node types. It shares this graph's fields."""
        if not isinstance(etypes, list | tuple) or not etypes:
            raise InvalidArgument(f"edge_type_subgraph: 'etypes' is {quote(etypes)}; pass a list of relations")
        view = copy.copy(self)
        view.is_view, view.types = True, self.types.of_relations(sorted(set(map(self.types.relation, etypes))))
        return view

    def node_type_subgraph(self, ntypes: Sequence[str]) -> "Graph":
        """A view of the relations among some node types."""
        chosen = set(self.types.names([self.types.node(ntype) for ntype in ntypes]))
        if not (among := [etype for etype in self.canonical_etypes if chosen.issuperset(etype[::2])]):
            raise InvalidArgument(f"node_type_subgraph: there is no relation among {quote(ntypes)}")
        return self.edge_type_subgraph(among)

    def relation(self, builder: Builder, etype: Relation = None) -> Node:
        return make("relation", builder.graph(self), etype=self.types.relation(etype))

    # Counts.

    def num_nodes(self, ntype: str | None = None) -> int:
        return self._count(self.types.nodes if ntype is None else [self.types.node(ntype)])

    def num_src_nodes(self, ntype: str | None = None) -> int:
        return self._count(self.types.sides["src"] if ntype is None else [self.types.node(ntype, "src")])

    def num_dst_nodes(self, ntype: str | None = None) -> int:
        return self._count(self.types.sides["dst"] if ntype is None else [self.types.node(ntype, "dst")])

    def num_edges(self, etype: Relation = None) -> int:
        return self._count(self.types.relations if etype is None else [self.types.relation(etype)])

    number_of_nodes, number_of_src_nodes, number_of_dst_nodes = num_nodes, num_src_nodes, num_dst_nodes
    number_of_edges = num_edges

    @property
    def batch_size(self) -> int:
        return len(self.batch_sizes(self.types.nodes[0]))

    def batch_num_nodes(self, ntype: str | None = None) -> Array:
        return self.as_ids(np.array(self.batch_sizes(self.types.node(ntype))))

    def batch_num_edges(self, etype: Relation = None) -> Array:
        return self.as_ids(np.array(self.batch_sizes(self.types.relation(etype))))

    def batch_sizes(self, frame: Frame) -> list[int]:
        """The rows of each graph that `fanin.batch` joined. Any other graph is a batch of one."""
        return FieldReader(self).batch_sizes(frame)

    def _count(self, frames: Sequence[Frame]) -> int:
        return sum(map(FieldReader(self).count, frames))

    # Members and their fields.

    @property
    def nodes(self) -> members.Nodes:
        """`g.nodes()` lists the positions; `g.nodes[type].data` holds one type's fields."""
        return members.Nodes(self)

    @property
    def srcnodes(self) -> members.Nodes:
        return members.Nodes(self, "src")

    @property
    def dstnodes(self) -> members.Nodes:
        return members.Nodes(self, "dst")

    @property
    def edges(self) -> members.Edges:
        """`g.edges()` is `(src, dst)` in upload order; `g.edges[relation].data` holds one relation's fields."""
        return members.Edges(self)

    @property
    def ndata(self) -> Fields:
        if self.types.is_block:  # a name that both sides have means the sources
            return Fields(self, list(dict.fromkeys(map(self.types.node, self.ntypes))), by_type=True)
        return Fields(self, self.types.nodes)

    @property
    def srcdata(self) -> Fields:
        return Fields(self, self.types.sides["src"])

    @property
    def dstdata(self) -> Fields:
        return Fields(self, self.types.sides["dst"])

    @property
    def edata(self) -> Fields:
        return Fields(self, self.types.relations)

    def local_scope(self) -> AbstractContextManager[None]:
        """Within the block, fields that you set or delete are private to it, and never stored.

        What message passing computes from your arrays then reads back as arrays, with autograd.
        """
        return self.scopes.enter()

    @property
    def torch_device(self) -> Any:
        """Where edges and degrees come back, or None for NumPy."""
        return self.made_on or self.scopes.torch_device()

    def fetch(self, *lazy: values.Value) -> list[Array]:
        """Compute values as this graph's kind of array: torch if it was made from torch, else NumPy."""
        builder = Builder()
        return evaluation.evaluate(builder, [builder.adopt(each) for each in lazy], self.torch_device)

    def as_ours(self, array: np.ndarray) -> Array:
        return array if (device := self.torch_device) is None else arrays.to_device(array, device)

    def as_ids(self, ids: np.ndarray) -> Array:
        return self.as_ours(ids.astype(self.id_dtype, copy=False))

    # Keys.

    @property
    def keys(self) -> Any:
        """Each node's key, or None if nodes are named by position. With several node types, a dict by type."""
        found = {ntype: self.keys_of(ntype) for ntype in self.types.nodes}
        return found if len(found) > 1 and self.is_keyed else found[self.types.nodes[0]]

    def positions(self, nodes: Any, label: str = "'nodes'", ntype: str | None = None) -> Array:
        """The positions of some nodes, which on a keyed graph are named by key."""
        if not self.is_keyed or (own := self.types.node(ntype)) not in self._keyed:
            return arrays.as_ids(nodes, label)
        return self.client.send(commands.FindNodes(self.ref, own, keys.listed(nodes, label), label))["positions"]

    def keys_of(self, ntype: str) -> Any:
        return self.client.send(commands.ReadKeys(self.ref, ntype))["keys"] if ntype in self._keyed else None


def require_graph(name: str, argument: str, g: Any) -> Graph:
    if not isinstance(g, Graph):
        library = {"dgl": "dgl", "torch_geometric": "pyg", "networkx": "networkx"}.get(type(g).__module__.split(".")[0])
        advice = f"convert it with fanin.from_{library}" if library else "pass a graph from client.create_graph"
        raise InvalidArgument(f"{name}: '{argument}' is {quote(g)}; {advice}")
    return g
