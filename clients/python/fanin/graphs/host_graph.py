"""A whole graph as arrays in this process: what converters and transforms put together, and then make a graph of."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fanin import arrays
from fanin.arrays import Array
from fanin.errors import quote
from fanin.graphs import field_views, structure
from fanin.graphs.core import G, GraphCore
from fanin.graphs.drafts import Draft
from fanin.graphs.homes import PrivateFields, StoredFields
from fanin.ir.rules import EdgeType
from fanin.lazy.builder import Builder
from fanin.lazy.values import Value
from fanin.protocol import commands
from fanin.protocol.commands import CreateGraph, Edges, Frame
from fanin.transport.session import Session

FieldArrays = dict[tuple[Frame, str], Array]


@dataclass
class HostGraph:
    edges: dict[EdgeType, tuple[Array, Array]]
    num_nodes: dict[str, int]  # a type left out has as many nodes as its ids need
    id_dtype: str
    fields: FieldArrays = field(default_factory=dict)
    batch_sizes: dict[Frame, list[int]] = field(default_factory=dict)
    keys: dict[str, Any] = field(default_factory=dict)
    is_block: bool = False
    node_order: Sequence[str] = ()  # of the node types; by default, sorted

    @property
    def whole_batch_sizes(self) -> dict[Frame, list[int]]:
        """Those that an engine takes. Where only some frames have been given sizes, the handle holds them."""
        return self.batch_sizes if len(set(map(len, self.batch_sizes.values()))) == 1 else {}

    def end_to_end(self) -> tuple[np.ndarray, np.ndarray]:
        """All the relations' sources and destinations, with each node type numbered on from the one before."""
        starts = dict(zip(self.num_nodes, np.cumsum([0, *self.num_nodes.values()]), strict=False))
        src, dst = (
            np.concatenate([np.asarray(ends[i], np.int64) + starts[etype[2 * i]] for etype, ends in self.edges.items()])
            for i in (0, 1)
        )
        return src, dst

    def rows(self, frame: Frame, ids: Any) -> dict[str, Array]:
        """Some rows of each field of a node type or a relation."""
        return {name: x[ids] for (owner, name), x in self.fields.items() if owner == frame}

    def set_fields(self, frame: Frame, fields: dict[str, Array]) -> None:
        self.fields.update({(frame, name): x for name, x in fields.items()})

    def shrink_batch(self, frame: Frame, kept: np.ndarray) -> None:
        if self.batch_sizes:
            self.batch_sizes[frame] = arrays.sizes_after(self.batch_sizes[frame], kept)

    def keep_edges(self, etype: EdgeType, ids: np.ndarray) -> None:
        """Those edges, in that order, with their fields."""
        src, dst = self.edges[etype]
        self.edges[etype] = src[ids], dst[ids]
        self.set_fields(etype, self.rows(etype, ids))

    def keep_nodes(self, ntype: str, ids: np.ndarray) -> None:
        """Those nodes, numbered in that order, with their fields and keys. No edge may be left at another."""
        numbers = np.full(self.num_nodes[ntype], -1)
        numbers[ids] = np.arange(len(ids))
        for etype, (src, dst) in self.edges.items():
            self.edges[etype] = numbers[src] if etype[0] == ntype else src, numbers[dst] if etype[2] == ntype else dst
        self.num_nodes[ntype] = len(ids)
        self.set_fields(ntype, self.rows(ntype, ids))
        if ntype in self.keys:
            self.keys[ntype] = keys_at(self.keys[ntype], ids)


def keys_at(keys: Any, ids: np.ndarray) -> Any:
    return [keys[i] for i in ids] if isinstance(keys, list) else keys[ids]


def read(g: GraphCore, *, ndata: bool = True, edata: bool = True) -> HostGraph:
    """Fetch a graph. Its edges come as NumPy, and its private fields as they are, with their gradients."""
    reader, types = field_views.FieldReader(g), g.types
    wanted: list[Frame] = [*(types.nodes if ndata else ()), *(types.relations if edata else ())]
    fields = {(frame, name): reader.read(frame, name) for frame in wanted for name in reader.names(frame)}
    edges = {etype: structure.endpoints(g, etype) for etype in types.relations}
    return HostGraph(
        {etype: (src, dst) for etype, (src, dst) in edges.items()},
        {ntype: reader.count(ntype) for ntype in types.nodes},
        g.id_dtype,
        computed(g, fields),
        {frame: g.batch_sizes(frame) for frame in types.frames} if g._sizes or g.batch_size > 1 else {},
        keys_of(g, types.nodes),
        types.is_block,
        tuple(types.nodes),
    )


def keys_of(g: GraphCore, ntypes: Sequence[str]) -> dict[str, Any]:
    return {ntype: keys for ntype in ntypes if (keys := g.keys_of(ntype)) is not None}


def with_nodes_of(g: GraphCore, edges: dict[EdgeType, Any], ndata: bool = True) -> HostGraph:
    """Other edges among the nodes of `g`, of the types that those join."""
    reader, ntypes = field_views.FieldReader(g), sorted({ntype for etype in edges for ntype in etype[::2]})
    fields = {(t, name): reader.read(t, name) for t in (ntypes if ndata else ()) for name in reader.names(t)}
    counts = {ntype: reader.count(ntype) for ntype in ntypes}
    return HostGraph(edges, counts, g.id_dtype, computed(g, fields), keys=keys_of(g, ntypes))


def computed(g: GraphCore, fields: dict[Any, Any]) -> FieldArrays:
    """The fields, with each lazy one fetched."""
    lazy = {key: x for key, x in fields.items() if isinstance(x, Value)}
    if not lazy:
        return fields
    if g.home.private is not None:
        return fields | dict(zip(lazy, g.fetch(*lazy.values()), strict=True))
    # These are to be stored again, so bfloat16 must not widen as it does for a caller.
    builder = Builder()
    reply = g.client.send(commands.Run(tuple(map(builder.adopt, lazy.values())), builder.bindings))
    return fields | dict(zip(lazy, map(arrays.to_carrier, reply["out"]), strict=True))


def restored(host: HostGraph, kind: type[G], session: type[Session], device: Any) -> G:
    """An embedded graph with private fields, which are arrays of the kind that they were. Pickles name this."""
    graph = upload(host, kind, session.nearest(device), {})
    graph.made_on, graph.home = device, PrivateFields(host.fields)
    return graph


def stored(host: HostGraph, kind: type[G], client: Session, name: str | None = None, replace: bool = False) -> G:
    """A graph on `client`'s engine, with stored fields."""
    field_views.require_storable(
        (name, arrays.as_array(x, f"the field {quote(name)}")) for (_, name), x in host.fields.items()
    )
    for etype, ends in host.edges.items():  # the engine takes the graph's id type from these
        src, dst = (arrays.to_numpy(ids).astype(host.id_dtype, copy=False) for ids in ends)
        host.edges[etype] = src, dst
    return upload(host, kind, client, host.fields, name, replace)


def like(g: G, host: HostGraph) -> G:
    """An unnamed graph where `g` lives, which keeps its fields as `g` does now."""
    if g.home.private is None:
        graph = stored(host, type(g), g.client)
    else:
        fields = {key: x if arrays.is_torch(x) else g.as_ours(x) for key, x in host.fields.items()}
        graph = at_home(host, type(g), g.client, g.torch_device, g.home.derived(fields, g.torch_device))
    graph.made_on = g.torch_device
    if g._initializers:
        graph._initializers = g._initializers
    return graph


def at_home(host: HostGraph, kind: type[G], client: Session, device: Any, home: StoredFields) -> G:
    """A graph of the edges alone, whose fields are those of `home`."""
    may_wait = home.starts_as_draft and device.type == "cpu" and not host.keys
    if draft := may_wait and Draft.checked(host.edges, host.num_nodes, host.whole_batch_sizes, host.is_block):
        _check_names(tuple(draft.counts))
        return _finished(kind.drafted(client, draft, host.id_dtype, device, home), host)
    graph = upload(host, kind, client, {})
    graph.made_on, graph.home = device, home
    return graph


def upload(
    host: HostGraph, kind: type[G], client: Session, fields: FieldArrays, name: str | None = None, replace: bool = False
) -> G:
    by_frame: dict[Frame, dict[str, Array]] = {}
    for (frame, field_name), x in fields.items():
        by_frame.setdefault(frame, {})[field_name] = x
    relations = {etype: Edges("coo", ends, by_frame.get(etype, {})) for etype, ends in host.edges.items()}
    ndata = {frame: data for frame, data in by_frame.items() if isinstance(frame, str)}
    counts, sizes = host.num_nodes, host.whole_batch_sizes
    graph = kind.uploaded(client, CreateGraph(name, relations, counts, host.keys, replace, ndata, sizes, host.is_block))
    graph.id_dtype = host.id_dtype
    if host.is_block:
        graph.types = graph.types.as_block()
    return _finished(graph, host)


def _finished(graph: G, host: HostGraph) -> G:
    """With what only a handle knows."""
    if host.node_order:
        graph.types = graph.types.in_order(host.node_order)
    if host.batch_sizes and not host.whole_batch_sizes:
        graph._sizes = dict(host.batch_sizes)
    return graph


@functools.lru_cache(64)
def _check_names(frames: tuple[Frame, ...]) -> None:
    for frame in frames:
        commands.check_name(*((frame, "node type") if isinstance(frame, str) else (frame[1], "relation")))
