"""A whole graph as arrays in this process: what converters and transforms put together, and then make a graph of."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fanin import arrays, commands, evaluation, frames
from fanin.arrays import Array
from fanin.builder import Builder
from fanin.commands import CreateGraph, Edges, Frame
from fanin.errors import quote
from fanin.ir.rules import EdgeType
from fanin.scopes import Scopes
from fanin.values import Value

if TYPE_CHECKING:
    from fanin.client import Client
    from fanin.graphs import Graph

FieldArrays = dict[tuple[Frame, str], Array]


@dataclass
class Contents:
    edges: dict[EdgeType, tuple[Array, Array]]
    num_nodes: dict[str, int]  # a type left out has as many nodes as its ids need
    id_dtype: str
    fields: FieldArrays = field(default_factory=dict)
    batch_sizes: dict[Frame, list[int]] = field(default_factory=dict)
    keys: dict[str, Any] = field(default_factory=dict)
    is_block: bool = False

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
        if (keys := self.keys.get(ntype)) is not None:
            self.keys[ntype] = [keys[i] for i in ids] if isinstance(keys, list) else keys[ids]


def read(g: "Graph", *, ndata: bool = True, edata: bool = True) -> Contents:
    """Fetch a graph. Its edges come as NumPy, and its private fields as they are, with their gradients."""
    reader, types = frames.FieldReader(g), g.types
    wanted: list[Frame] = [*(types.nodes if ndata else ()), *(types.relations if edata else ())]
    fields = {(frame, name): reader.read(frame, name) for frame in wanted for name in reader.names(frame)}
    edges = {etype: g.endpoints(etype) for etype in types.relations}
    return Contents(
        {etype: (src, dst) for etype, (src, dst) in edges.items()},
        {ntype: reader.count(ntype) for ntype in types.nodes},
        g.id_dtype,
        computed(g, fields),
        {frame: g.batch_sizes(frame) for frame in types.frames} if g.batch_size > 1 else {},
        {ntype: keys for ntype in types.nodes if (keys := g.keys_of(ntype)) is not None},
        types.is_block,
    )


def computed(g: "Graph", fields: FieldArrays) -> FieldArrays:
    """The fields, with each lazy one fetched."""
    lazy = {key: x for key, x in fields.items() if isinstance(x, Value)}
    if not lazy:
        return fields
    if g.scopes.fields is not None:
        return fields | dict(zip(lazy, g.fetch(*lazy.values()), strict=True))
    # These are to be stored again, so bfloat16 must not widen as it does for a caller.
    builder = Builder()
    reply = g.client.send(commands.Run(tuple(map(builder.adopt, lazy.values())), builder.bindings))
    return fields | dict(zip(lazy, map(arrays.to_carrier, reply["out"]), strict=True))


def held(contents: Contents, device: Any) -> "Graph":
    """An embedded graph that behaves as DGL's does: its fields are torch tensors in the handle."""
    graph = _upload(contents, evaluation.nearest_client(device), {})
    graph.made_on, graph.scopes = device, Scopes({}, as_dgl=True)
    frames.assign(graph, {key: arrays.to_device(x, device) for key, x in contents.fields.items()})
    return graph


def local(contents: Contents, device: Any) -> "Graph":
    """An embedded graph with private fields, which are arrays of the kind that they were."""
    graph = _upload(contents, evaluation.nearest_client(device), {})
    graph.made_on, graph.scopes = device, Scopes(contents.fields)
    return graph


def stored(contents: Contents, client: "Client", name: str | None = None, replace: bool = False) -> "Graph":
    """A graph on `client`'s engine, with stored fields."""
    frames.require_storable(
        (name, arrays.as_array(x, f"the field {quote(name)}")) for (_, name), x in contents.fields.items()
    )
    for etype, ends in contents.edges.items():  # the engine takes the graph's id type from these
        src, dst = (arrays.to_numpy(ids).astype(contents.id_dtype, copy=False) for ids in ends)
        contents.edges[etype] = src, dst
    return _upload(contents, client, contents.fields, name, replace)


def like(g: "Graph", contents: Contents) -> "Graph":
    """An unnamed graph where `g` lives, which keeps its fields as `g` does now."""
    if g.scopes.as_dgl:
        return held(contents, g.made_on)
    if g.scopes.fields is None:
        graph = stored(contents, g.client)
    else:
        graph = _upload(contents, g.client, {})
        graph.scopes = Scopes({key: x if arrays.is_torch(x) else g.as_ours(x) for key, x in contents.fields.items()})
    graph.made_on = g.torch_device
    return graph


def _upload(
    contents: Contents, client: "Client", fields: FieldArrays, name: str | None = None, replace: bool = False
) -> "Graph":
    by_frame: dict[Frame, dict[str, Array]] = {}
    for (frame, field_name), x in fields.items():
        by_frame.setdefault(frame, {})[field_name] = x
    relations = {etype: Edges("coo", ends, by_frame.get(etype, {})) for etype, ends in contents.edges.items()}
    ndata = {frame: data for frame, data in by_frame.items() if isinstance(frame, str)}
    counts, sizes = contents.num_nodes, contents.batch_sizes
    graph = client.upload(CreateGraph(name, relations, counts, contents.keys, replace, ndata, sizes, contents.is_block))
    graph.id_dtype = contents.id_dtype
    if contents.is_block:
        graph.types = graph.types.as_block()
    return graph
