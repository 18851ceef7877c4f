"""What every graph handle is: which graph, its types, and where its fields live. `fanin.handles` adds the methods."""

import copy
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import Any, Self, TypeVar

import numpy as np

from fanin import arrays
from fanin.arrays import Array, DType
from fanin.errors import InvalidArgument, quote
from fanin.graphs.drafts import Draft, UploadedWhenRead
from fanin.graphs.graph_types import Relation, shared_types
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

# The attributes that tie a handle to its graph. Any other is a setting or the user's, and goes along with a copy.
_BINDING = {"client", "ref", "types", "id_dtype", "_keyed", "is_keyed", "made_on", "home", "summary", "_draft"}


@opaque_methods
class GraphCore(Resident):
    ref: GraphRef = UploadedWhenRead()  # type: ignore[assignment]
    _draft: Draft | None = None

    # The settings of a handle. Its copies start with the same dicts, so each is replaced and never changed.
    _sizes: Mapping[Frame, list[int]] = MappingProxyType({})  # of a batch's graphs, in place of the engine's
    _initializers: Mapping[tuple[Frame, str | None], Callable[..., Any]] = MappingProxyType({})
    _formats: Mapping[str, bool] = MappingProxyType({"coo": True, "csr": False, "csc": False})  # and whether made

    @classmethod
    def described(cls, client: Session, description: Document, torch_device: Any = None) -> Self:
        """On a graph that the engine has."""
        graph = object.__new__(cls)
        graph._bind(client, description, torch_device)
        return graph

    def _bind(self, client: Session, description: Document, torch_device: Any) -> None:
        self.client = client
        self.ref = GraphRef(description["name"], description["id"])
        self.types = shared_types(
            tuple(entry["ntype"] for entry in description["node_types"]),
            tuple(tuple(entry["etype"]) for entry in description["relations"]),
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
        graph = cls.described(client, description, torch_device)
        if graph.name is None:
            client.leases.hold(graph.ref, description.get("expires_after"))
        return graph

    @classmethod
    def drafted(cls, client: Session, draft: Draft, id_dtype: str, device: Any, home: StoredFields) -> Self:
        """On a graph that has no keys, and whose fields are never stored."""
        graph, frames = object.__new__(cls), tuple(draft.counts)
        graph.types = shared_types(frames[: -len(draft.edges)], frames[-len(draft.edges) :], draft.is_block)
        graph.client, graph._draft, graph.id_dtype, graph.made_on, graph.home = client, draft, id_dtype, device, home
        graph._keyed, graph.is_keyed, graph.summary = set(), False, None
        return graph

    def _current_draft(self) -> Draft | None:
        return draft if (draft := self._draft) and not draft.edits else None

    def _trace_guard(self) -> int:
        return self._draft.edits if self._draft else super()._trace_guard()

    def _outdate_draft(self) -> None:
        if self._draft:
            self._draft.edits += 1

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _extras(self) -> dict[str, Any]:
        """Its settings, and the attributes that the user has given it."""
        return {name: x for name, x in vars(self).items() if name not in _BINDING}

    def _with_attributes_of(self, g: "GraphCore") -> Self:
        """For an edited copy of `g`, which has batch sizes of its own."""
        vars(self).update({name: x for name, x in g._extras().items() if name != "_sizes"})
        return self

    def _call_form(self) -> Hashable:
        return self.types.form, self.id_dtype

    @property
    def name(self) -> str | None:
        """The name that it is stored under, or None. A graph from `fanin.graph` can be given one, as a mere label.

        Examples:
            >>> fanin.connect().create_graph(([0], [1]), name="toy").name
            'toy'
        """
        return vars(self).get("name", self.ref.name if commands.is_named(self.ref.name) else None)

    @name.setter
    def name(self, label: str | None) -> None:
        if self.home.own is None or (not self._draft and commands.is_named(self.ref.name)):
            raise AttributeError("a stored graph keeps its name; use another attribute for a label")
        vars(self)["name"] = label

    def info(self) -> Document:
        """A dict of its counts, fields, programs, version, device and bytes, as the engine has them now.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> g.info()["num_edges"]
            3
        """
        return copy.deepcopy(self.describe())

    def delete(self) -> None:
        """Delete the graph from its engine, with its fields and programs.

        Examples:
            >>> client = fanin.connect()
            >>> client.create_graph(([0], [1]), name="toy").delete()
            >>> client.graphs()
            []
        """
        if self.is_view:
            raise InvalidArgument("this is a view of some relations; delete the graph that it came from")
        self.client.send(commands.DeleteGraph(self.ref))
        self._outdate_draft()

    # Types.

    @property
    def ntypes(self) -> list[str]:
        """The names of the node types. A graph without types has the one type `_N`.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.ntypes
            ['item', 'user']
        """
        return self.types.names(self.types.nodes)

    @property
    def canonical_etypes(self) -> list[EdgeType]:
        """Each relation's `(src_type, relation, dst_type)` triple, sorted.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.canonical_etypes
            [('user', 'buys', 'item')]
        """
        return self.types.names(self.types.relations)

    @property
    def etypes(self) -> list[str]:
        """The names of the relations, in the order of `canonical_etypes`. A graph without types has the one, `_E`.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.etypes
            ['buys']
        """
        return [name for _, name, _ in self.types.relations]

    @property
    def srctypes(self) -> list[str]:
        """The node types that receive no edges, if the graph `is_unibipartite`; else all.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.srctypes
            ['user']
        """
        return self.types.names(self.types.sides["src"])

    @property
    def dsttypes(self) -> list[str]:
        """The node types that receive edges, if the graph `is_unibipartite`; else all.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.dsttypes
            ['item']
        """
        return self.types.names(self.types.sides["dst"])

    @property
    def frames(self) -> list[Frame]:
        return self.types.frames

    @property
    def is_block(self) -> bool:
        """Whether it is one layer of a sample, so that its first sources are its destinations.

        Examples:
            >>> fanin.create_block(([0, 1], [0, 0])).is_block
            True
        """
        return self.types.is_block

    @property
    def is_view(self) -> bool:
        """Whether it is a view of some relations, as `g[relation]` and `edge_type_subgraph` give.

        Examples:
            >>> edges = {("user", "buys", "item"): ([0, 1], [0, 0]), ("user", "follows", "user"): ([0], [1])}
            >>> g = fanin.connect().create_graph(edges)
            >>> g.is_view, g["buys"].is_view
            (False, True)
        """
        return self.types.is_view

    @property
    def is_homogeneous(self) -> bool:
        """Whether it has one node type and one relation.

        Examples:
            >>> fanin.graph(([0], [1])).is_homogeneous
            True
        """
        return len(self.types.nodes) == 1 == len(self.types.relations)

    @property
    def is_unibipartite(self) -> bool:
        """Whether no node type both sends and receives.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.is_unibipartite
            True
        """
        return self.types.is_unibipartite

    @property
    def idtype(self) -> Any:
        """The dtype of its ids: torch's if they come back as torch; else a name, which equals NumPy's and torch's.

        Examples:
            >>> fanin.graph(([0], [1])).idtype
            torch.int64
        """
        return DType(self.id_dtype) if self.torch_device is None else getattr(sys.modules["torch"], self.id_dtype)

    def to_canonical_etype(self, etype: Relation = None) -> EdgeType:
        """The triple of the relation `etype`: a name, a triple, a triple joined by colons, or None for the only one.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.to_canonical_etype("buys")
            ('user', 'buys', 'item')
        """
        return self.types.name(self.types.relation(etype))

    def get_ntype_id(self, ntype: str | None) -> int:
        """The position of `ntype` in `ntypes`. None stands for the only type.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.get_ntype_id("user")
            1
        """
        return self.types.nodes.index(self.types.node(ntype))

    def get_etype_id(self, etype: Relation) -> int:
        """The position of `etype` in `canonical_etypes`. None stands for the only relation.

        Examples:
            >>> edges = {("user", "buys", "item"): ([0, 1], [0, 0]), ("user", "follows", "user"): ([0], [1])}
            >>> g = fanin.connect().create_graph(edges)
            >>> g.get_etype_id("follows")
            1
        """
        return self.types.relations.index(self.types.relation(etype))

    def __getitem__(self, etype: Any) -> Self:
        """A view of the relation `etype` and its node types, or of all that fit, as in `g["user", :, "item"]`.

        Examples:
            >>> edges = {("user", "buys", "item"): ([0, 1], [0, 0]), ("user", "follows", "user"): ([0], [1])}
            >>> g = fanin.connect().create_graph(edges)
            >>> g["buys"].num_edges()
            2
        """
        is_pattern = isinstance(etype, tuple) and slice(None) in etype
        fitting = [
            each
            for each in (self.types.relations if is_pattern else ())
            if all(part in (name, slice(None)) for part, name in zip(etype, self.types.name(each), strict=False))
        ] or [self.types.relation(etype)]
        view = copy.copy(self)
        view.types = self.types.of_relations(fitting) if fitting[1:] else self.types.of_relation(fitting[0])
        return view

    def relation(self, builder: Builder, etype: Relation = None) -> Node:
        return make("relation", builder.graph(self), etype=self.types.relation(etype))

    # Counts.

    def num_nodes(self, ntype: str | None = None) -> int:
        """How many nodes the type `ntype` has, or by default all types together.

        Examples:
            >>> g = fanin.connect().create_graph({("user", "buys", "item"): ([0, 1], [0, 0])})
            >>> g.num_nodes(), g.num_nodes("user")
            (3, 2)
        """
        return self._count(self.types.nodes if ntype is None else [self.types.node(ntype)])

    def num_src_nodes(self, ntype: str | None = None) -> int:
        """How many nodes the source type `ntype` has, or by default all of `srctypes` together.

        Examples:
            >>> fanin.create_block(([0, 1], [0, 0])).num_src_nodes()
            2
        """
        return self._count(self.types.sides["src"] if ntype is None else [self.types.node(ntype, "src")])

    def num_dst_nodes(self, ntype: str | None = None) -> int:
        """How many nodes the destination type `ntype` has, or by default all of `dsttypes` together.

        Examples:
            >>> fanin.create_block(([0, 1], [0, 0])).num_dst_nodes()
            1
        """
        return self._count(self.types.sides["dst"] if ntype is None else [self.types.node(ntype, "dst")])

    def num_edges(self, etype: Relation = None) -> int:
        """How many edges the relation `etype` has, or by default all relations together.

        Examples:
            >>> edges = {("user", "buys", "item"): ([0, 1], [0, 0]), ("user", "follows", "user"): ([0], [1])}
            >>> g = fanin.connect().create_graph(edges)
            >>> g.num_edges(), g.num_edges("buys")
            (3, 2)
        """
        return self._count(self.types.relations if etype is None else [self.types.relation(etype)])

    number_of_nodes, number_of_src_nodes, number_of_dst_nodes = num_nodes, num_src_nodes, num_dst_nodes
    number_of_edges = num_edges

    @property
    def batch_size(self) -> int:
        """How many graphs `fanin.batch` joined. Any other graph is a batch of one.

        Examples:
            >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
            >>> g.batch_size
            2
        """
        return len(self.batch_sizes(self.types.nodes[0]))

    def batch_num_nodes(self, ntype: str | None = None) -> Array:
        """How many nodes each graph of a batch has. With several node types, name one as `ntype`.

        Examples:
            >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
            >>> g.batch_num_nodes()
            tensor([2, 3])
        """
        return self.as_ids(np.array(self.batch_sizes(self.types.node(ntype))))

    def batch_num_edges(self, etype: Relation = None) -> Array:
        """How many edges each graph of a batch has. With several relations, name one as `etype`.

        Examples:
            >>> g = fanin.batch([fanin.graph(([0], [1])), fanin.graph(([0, 1], [1, 2]))])
            >>> g.batch_num_edges()
            tensor([1, 2])
        """
        return self.as_ids(np.array(self.batch_sizes(self.types.relation(etype))))

    def batch_sizes(self, frame: Frame) -> list[int]:
        """The rows of each graph that `fanin.batch` joined. Any other graph is a batch of one."""
        if (own := self._sizes.get(frame)) and sum(own) == self._count([frame]):  # another handle may have edited it
            return list(own)
        return draft.sizes_of(frame) if (draft := self._current_draft()) else batch_sizes_of(self.describe(), frame)

    def _count(self, frames: Sequence[Frame]) -> int:
        if draft := self._current_draft():
            return sum(map(draft.counts.__getitem__, frames))
        description = self.describe()
        return sum(count_of(description, frame) for frame in frames)

    # Fields, and the kind of array that comes back.

    def local_scope(self) -> AbstractContextManager[None]:
        """A context manager within which the fields that you set or delete are private, and never stored.

        They belong to the block and its thread. What message passing computes from your arrays then reads back as
        arrays, with autograd. Edits such as `add_edges` are not private.

        Examples:
            >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
            >>> with g.local_scope():
            ...     g.ndata["x"] = np.array([1.0, 2.0, 4.0])
            ...     g.update_all(fn.copy_u("x", "m"), fn.sum("m", "h"))
            ...     g.ndata["h"]
            array([0., 1., 3.])
            >>> "h" in g.ndata
            False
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
        """Each node's key, by position, or None if the graph has no keys. With several node types, a dict by type.

        Examples:
            >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
            >>> g.keys
            ['ann', 'bo', 'cy']
        """
        found = {ntype: self.keys_of(ntype) for ntype in self.types.nodes}
        return found if len(found) > 1 and self.is_keyed else found[self.types.nodes[0]]

    def positions(self, nodes: Any, label: str = "'nodes'", ntype: str | None = None) -> Array:
        """The positions of some nodes, which is where their rows are in a field or a result.

        Args:
            nodes: A list or an array of keys. An unknown one raises `NotFound`. On a graph without keys they are
                positions already, and come back as they are.
            label: What an error message calls `nodes`.
            ntype: The node type, if the graph has several.

        Examples:
            >>> g = fanin.connect().create_graph((["ann", "bo"], ["cy", "cy"]))
            >>> g.positions(["cy", "ann"])
            array([2, 0])
        """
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
