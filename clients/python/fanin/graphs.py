"""A handle on a stored graph."""

import copy
import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

import fanin
from fanin import arrays, commands, evaluation, keys, values
from fanin.arrays import Array, DType
from fanin.builder import Builder, count_of, entry_of
from fanin.commands import Document, Frame, GraphRef
from fanin.dynamo import opaque_methods
from fanin.editing import Editing
from fanin.errors import InvalidArgument, NotFound, quote, require_choice
from fanin.frames import Fields
from fanin.ir import Node, build, make
from fanin.ir.rules import EdgeType
from fanin.partitions.methods import Partitioning
from fanin.passing.methods import MessagePassing
from fanin.scopes import Scopes
from fanin.serving import Serving

if TYPE_CHECKING:
    from fanin.client import Client


@opaque_methods
class Graph(MessagePassing, Editing, Serving, Partitioning):
    """Holds no data, so it is cheap to make. Counts and fields are read from the engine as they are now.

    A handle belongs to one graph: if another replaces it under the same name, calls raise `Conflict`.
    """

    def __init__(self, client: "Client", description: Document, torch_device: Any = None) -> None:
        self.client = client
        self.ref = GraphRef(description["name"], description["id"])
        self.is_view = False  # of only some of the stored graph's relations
        self._set_types(
            [entry["ntype"] for entry in description["node_types"]],
            [tuple(entry["etype"]) for entry in description["relations"]],
        )
        self.idtype = DType(description["id_dtype"])
        self._keyed = {entry["ntype"] for entry in description["node_types"] if entry["keyed"]}
        self.is_keyed = bool(self._keyed)
        self.made_on = torch_device  # the torch device of the edges that it was made from, if any
        self.scopes = Scopes()
        self.summary: str | None = None  # of the file that this handle was loaded from

    def __repr__(self) -> str:
        return f"<fanin.Graph {self.name or 'unnamed'}: {self.num_nodes():,} nodes, {self.num_edges():,} edges>"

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

    # Types.

    @property
    def etypes(self) -> list[str]:
        return [name for _, name, _ in self.canonical_etypes]

    @property
    def srctypes(self) -> list[str]:
        return sorted({src for src, _, _ in self.canonical_etypes})

    @property
    def dsttypes(self) -> list[str]:
        return sorted({dst for _, _, dst in self.canonical_etypes})

    @property
    def frames(self) -> list[Frame]:
        return [*self.ntypes, *self.canonical_etypes]

    def to_ntype(self, ntype: str | None = None) -> str:
        return _only(self._ntypes_by_key, ntype, "node type")

    def to_canonical_etype(self, etype: str | EdgeType | None = None) -> EdgeType:
        """The triple of a relation given by its name, its triple, or the triple joined by colons."""
        return _only(self._etypes_by_key, etype, "relation")

    def key_of(self, frame: Frame) -> Frame:
        """What results are keyed by: a node type, a relation's name, or its triple if the name is repeated."""
        return frame if isinstance(frame, str) or len(self._etypes_by_key[frame[1]]) > 1 else frame[1]

    def __getitem__(self, etype: str | EdgeType) -> "Graph":
        """A view of one relation and its node types. It shares this graph's fields."""
        if isinstance(etype, tuple) and slice(None) in etype:  # g["user", :, "item"]
            fits = [
                all(part in (name, slice(None)) for part, name in zip(etype, each, strict=False))
                for each in self.canonical_etypes
            ]
            return self.edge_type_subgraph(list(itertools.compress(self.canonical_etypes, fits)) or [etype])
        return self.edge_type_subgraph([etype])

    def edge_type_subgraph(self, etypes: Sequence[str | EdgeType]) -> "Graph":
        """A view of some relations and their node types. It shares this graph's fields."""
        if not isinstance(etypes, list | tuple) or not etypes:
            raise InvalidArgument(f"edge_type_subgraph: 'etypes' is {quote(etypes)}; pass a list of relations")
        chosen = sorted(set(map(self.to_canonical_etype, etypes)))
        view = copy.copy(self)
        view.is_view = True
        view._set_types(sorted({ntype for src, _, dst in chosen for ntype in (src, dst)}), chosen)
        return view

    def _set_types(self, ntypes: list[str], etypes: list[EdgeType]) -> None:
        self.ntypes, self.canonical_etypes = ntypes, etypes
        self._ntypes_by_key: dict[Any, list[str]] = {None: ntypes} | {ntype: [ntype] for ntype in ntypes}
        self._etypes_by_key: dict[Any, list[EdgeType]] = {None: etypes}
        for etype in etypes:
            for key in (etype, etype[1], ":".join(etype)):
                self._etypes_by_key.setdefault(key, []).append(etype)

    def relation(self, builder: Builder, etype: str | EdgeType | None = None) -> Node:
        return make("relation", builder.graph(self), etype=self.to_canonical_etype(etype))

    # Counts.

    def num_nodes(self, ntype: str | None = None) -> int:
        return self._count(self.ntypes if ntype is None else [self.to_ntype(ntype)])

    def num_src_nodes(self, ntype: str | None = None) -> int:
        return self._count(self.srctypes if ntype is None else [self.to_ntype(ntype)])

    def num_dst_nodes(self, ntype: str | None = None) -> int:
        return self._count(self.dsttypes if ntype is None else [self.to_ntype(ntype)])

    def num_edges(self, etype: str | EdgeType | None = None) -> int:
        return self._count(self.canonical_etypes if etype is None else [self.to_canonical_etype(etype)])

    number_of_nodes, number_of_src_nodes, number_of_dst_nodes = num_nodes, num_src_nodes, num_dst_nodes
    number_of_edges = num_edges
    is_block = False  # whether it is from a NodeFlow, so that its first sources are its destinations

    @property
    def batch_size(self) -> int:
        return len(self.batch_sizes(self.ntypes[0]))

    def batch_num_nodes(self, ntype: str | None = None) -> Array:
        return self.as_ours(np.array(self.batch_sizes(self.to_ntype(ntype)), self.idtype.name))

    def batch_num_edges(self, etype: str | EdgeType | None = None) -> Array:
        return self.as_ours(np.array(self.batch_sizes(self.to_canonical_etype(etype)), self.idtype.name))

    def batch_sizes(self, frame: Frame) -> list[int]:
        """The rows of each graph that `fanin.batch` joined. Any other graph is a batch of one."""
        description = self.describe()
        return entry_of(description, frame).get("batch_sizes") or [count_of(description, frame)]

    def _count(self, frames: list[Any]) -> int:
        description = self.describe()
        return sum(count_of(description, frame) for frame in frames)

    # Fields.

    @property
    def ndata(self) -> Fields:
        return Fields(self, list(self.ntypes))

    @property
    def srcdata(self) -> Fields:
        return Fields(self, list(self.srctypes))

    @property
    def dstdata(self) -> Fields:
        return Fields(self, list(self.dsttypes))

    @property
    def edata(self) -> Fields:
        return Fields(self, list(self.canonical_etypes))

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

    # Structure.

    @property
    def nodes(self) -> "_Members":
        """`g.nodes()` lists the positions; `g.nodes[type].data` holds one type's fields."""
        return _Members(self, self._node_ids, self.to_ntype)

    @property
    def edges(self) -> "_Members":
        """`g.edges()` is `(src, dst)` in upload order; `g.edges[relation].data` holds one relation's fields."""
        return _Members(self, self._endpoints, self.to_canonical_etype)

    def in_degrees(self, v: Any = None, etype: str | EdgeType | None = None, *, lazy: bool = False) -> Any:
        """The in-degree of each node, or of the nodes `v`. With `lazy`, a float32 Value read at run time."""
        return self._degrees("dst", v, etype, lazy)

    def out_degrees(self, u: Any = None, etype: str | EdgeType | None = None, *, lazy: bool = False) -> Any:
        """The out-degree of each node, or of the nodes `u`. With `lazy`, a float32 Value read at run time."""
        return self._degrees("src", u, etype, lazy)

    def adj_tensors(self, fmt: str, etype: str | EdgeType | None = None) -> tuple[Array, ...]:
        """`(src, dst)` for "coo". For "csr", by source, or "csc", by destination: `(indptr, indices, edge_ids)`."""
        require_choice("adj_tensors: 'fmt'", fmt, commands.EDGE_ARRAYS)
        if fmt == "coo":
            return self._endpoints(etype=etype)
        builder, side = Builder(), "src" if fmt == "csr" else "dst"
        relation = self.relation(builder, etype)
        order = make("edge_order", relation, side=side)
        indices = make("lookup", order, make("endpoints", relation, side=build.other_side(side)))
        parts = [build.cast(part, self.idtype.name) for part in (make("degree", relation, side=side), indices, order)]
        degrees, *others = evaluation.evaluate(builder, parts)
        return tuple(map(self.as_ours, (np.r_[0, degrees.cumsum()].astype(degrees.dtype), *others)))

    def reverse(self, copy_ndata: bool = True, copy_edata: bool = False) -> "Graph":
        """See `fanin.reverse`."""
        return fanin.reverse(self, copy_ndata, copy_edata)

    def add_self_loop(self, *args: Any, **kwargs: Any) -> "Graph":
        """See `fanin.add_self_loop`."""
        return fanin.add_self_loop(self, *args, **kwargs)

    @property
    def keys(self) -> Any:
        """Each node's key, or None if nodes are named by position. With several node types, a dict by type."""
        found = {ntype: self.keys_of(ntype) for ntype in self.ntypes}
        return found if len(found) > 1 and self.is_keyed else found[self.ntypes[0]]

    def positions(self, nodes: Any, label: str = "'nodes'", ntype: str | None = None) -> Array:
        """The positions of some nodes, which on a keyed graph are named by key."""
        if not self.is_keyed or self.to_ntype(ntype) not in self._keyed:
            return arrays.as_ids(nodes, label)
        return self.client.send(commands.FindNodes(self.ref, self.to_ntype(ntype), keys.listed(nodes, label), label))[
            "positions"
        ]

    def keys_of(self, ntype: str) -> Any:
        return self.client.send(commands.ReadKeys(self.ref, ntype))["keys"] if ntype in self._keyed else None

    def _node_ids(self, ntype: str | None = None) -> Array:
        return self.as_ours(np.arange(self.num_nodes(self.to_ntype(ntype)), dtype=self.idtype.name))

    def _endpoints(self, form: str = "uv", order: str | None = "eid", etype: str | EdgeType | None = None) -> Any:
        require_choice("edges: 'form'", form, ("uv", "eid", "all"))
        require_choice("edges: 'order'", order or "eid", ("eid", "srcdst"))
        builder = Builder()
        relation = self.relation(builder, etype)
        ends = [build.cast(make("endpoints", relation, side=side), self.idtype.name) for side in build.SIDES]
        src, dst = evaluation.evaluate(builder, ends)
        if order == "srcdst":
            ids = np.lexsort((dst, src)).astype(src.dtype)
            src, dst = src[ids], dst[ids]
        else:
            ids = np.arange(0 if form == "uv" else len(src), dtype=src.dtype)
        src, dst, ids = map(self.as_ours, (src, dst, ids))
        return {"uv": (src, dst), "eid": ids, "all": (src, dst, ids)}[form]

    def _degrees(self, side: str, nodes: Any, etype: str | EdgeType | None, lazy: bool) -> Any:
        builder = Builder()
        degrees = make("degree", self.relation(builder, etype), side=side)
        one = nodes is not None and np.ndim(nodes) == 0
        if nodes is not None:
            positions = self.positions([nodes] if one else nodes, ntype=degrees.rows.attrs["ntype"])
            degrees = build.take(degrees, builder.ids(positions, "'nodes'"), "'nodes'")
        if lazy:
            return values.lazy(builder, build.cast(degrees, "float32"))
        (counts,) = evaluation.evaluate(builder, [build.cast(degrees, self.idtype.name)], self.torch_device)
        return int(counts[0]) if one else counts

    def as_ours(self, array: np.ndarray) -> Array:
        return array if self.torch_device is None else arrays.to_torch(array).to(self.torch_device)


def require_graph(name: str, argument: str, g: Any) -> Graph:
    if not isinstance(g, Graph):
        raise InvalidArgument(f"{name}: '{argument}' is {quote(g)}; pass a graph from client.create_graph")
    return g


class _Members:
    def __init__(self, graph: Graph, listing: Callable[..., Any], resolve: Callable[[Any], Frame]) -> None:
        self._graph, self._listing, self._resolve = graph, listing, resolve

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._listing(*args, **kwargs)

    def __getitem__(self, key: Any) -> SimpleNamespace:
        return SimpleNamespace(data=Fields(self._graph, [self._resolve(key)]))


def _only(by_key: dict[Any, list[Any]], wanted: Any, what: str) -> Any:
    try:
        matches = by_key[wanted]
    except (KeyError, TypeError):
        raise NotFound(f"the graph has no {what} {quote(wanted)}; it has {quote(by_key[None])}") from None
    if len(matches) != 1:
        raise InvalidArgument(f"name one {what} of {quote(matches)}")
    return matches[0]
