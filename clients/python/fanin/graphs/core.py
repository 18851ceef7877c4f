"""What every graph handle is: which graph, its types, and where its fields live. `fanin.handles` adds the methods."""

import copy
import sys
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

import numpy as np

from fanin import arrays
from fanin.arrays import Array, DType
from fanin.errors import InvalidArgument, quote
from fanin.graphs.graph_types import Relation, Types
from fanin.graphs.homes import StoredFields
from fanin.ir import Node, make
from fanin.ir.rules import EdgeType
from fanin.lazy import evaluation, values
from fanin.lazy.builder import Builder, Resident
from fanin.protocol import commands, node_keys, uploads
from fanin.protocol.commands import Document, Frame, GraphRef
from fanin.protocol.descriptions import batch_sizes_of, count_of
from fanin.torch_hooks.dynamo import opaque_methods
from fanin.transport.session import Session

G = TypeVar("G", bound="GraphCore")


@opaque_methods
class GraphCore(Resident):
    def __init__(self, client: Session, description: Document, torch_device: Any = None) -> None:
        self.client = client
        self.ref = GraphRef(description["name"], description["id"])
        self.types = Types(
            [entry["ntype"] for entry in description["node_types"]],
            [tuple(entry["etype"]) for entry in description["relations"]],
        )
        self.id_dtype: str = description["id_dtype"]
        self._keyed = {entry["ntype"] for entry in description["node_types"] if entry["keyed"]}
        self.is_keyed = bool(self._keyed)
        self.made_on = torch_device  # the torch device of the edges that it was made from, if any
        self.home = StoredFields()
        self.summary: str | None = None  # of the file or the table that this handle was loaded from

    @classmethod
    def uploaded(cls, client: Session, command: commands.CreateGraph) -> Self:
        uploads.check(command)
        return cls.first_handle(client, client.send(command), uploads.torch_device(command))

    @classmethod
    def first_handle(cls, client: Session, description: Document, torch_device: Any) -> Self:
        """On a graph that this client has just made. An unnamed graph goes when it does."""
        graph = cls(client, description, torch_device)
        if graph.name is None:
            client.leases.hold(graph.ref, description.get("expires_after"))
        return graph

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _call_form(self) -> Hashable:
        return (self.types.relations[0], self.id_dtype) if len(self.types.relations) == 1 else None

    @property
    def name(self) -> str | None:
        return self.ref.name if commands.is_named(self.ref.name) else None

    def info(self) -> Document:
        """Its counts, fields, version, device and bytes."""
        return copy.deepcopy(self.describe())

    def delete(self) -> None:
        if self.is_view:
            raise InvalidArgument("this is a view of some relations; delete the graph that it came from")
        self.client.send(commands.DeleteGraph(self.ref))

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
    def is_view(self) -> bool:
        """Whether it has only some of the stored graph's relations."""
        return self.types.is_view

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

    def __getitem__(self, etype: Any) -> Self:
        """A view of one relation and its node types, or of all that fit, as in `g["user", :, "item"]`."""
        if not isinstance(etype, tuple) or slice(None) not in etype:
            return self.edge_type_subgraph([etype])
        fitting = [
            each
            for each in self.canonical_etypes
            if all(part in (name, slice(None)) for part, name in zip(etype, each, strict=False))
        ]
        return self.edge_type_subgraph(fitting or [etype])

    def edge_type_subgraph(self, etypes: Sequence[Relation]) -> Self:
        """A view of some relations and their node types. It shares this graph's fields."""
        if not isinstance(etypes, list | tuple) or not etypes:
            raise InvalidArgument(f"edge_type_subgraph: 'etypes' is {quote(etypes)}; pass a list of relations")
        view = copy.copy(self)
        view.types = self.types.of_relations(sorted(set(map(self.types.relation, etypes))))
        return view

    def node_type_subgraph(self, ntypes: Sequence[str]) -> Self:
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
        return batch_sizes_of(self.describe(), frame)

    def _count(self, frames: Sequence[Frame]) -> int:
        description = self.describe()
        return sum(count_of(description, frame) for frame in frames)

    # Fields, and the kind of array that comes back.

    def local_scope(self) -> AbstractContextManager[None]:
        """Within the block, fields that you set or delete are private to it, and never stored.

        What message passing computes from your arrays then reads back as arrays, with autograd.
        """
        return self.home.scope()

    @property
    def torch_device(self) -> Any:
        """Where edges and degrees come back, or None for NumPy."""
        return self.made_on or self.home.torch_device()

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
        return self.client.send(commands.FindNodes(self.ref, own, node_keys.listed(nodes, label), label))["positions"]

    def keys_of(self, ntype: str) -> Any:
        return self.client.send(commands.ReadKeys(self.ref, ntype))["keys"] if ntype in self._keyed else None


def require_graph(name: str, argument: str, g: G) -> G:
    if not isinstance(g, GraphCore):
        library = {"dgl": "dgl", "torch_geometric": "pyg", "networkx": "networkx"}.get(type(g).__module__.split(".")[0])
        advice = f"convert it with fanin.from_{library}" if library else "pass a graph from client.create_graph"
        raise InvalidArgument(f"{name}: '{argument}' is {quote(g)}; {advice}")
    return g
