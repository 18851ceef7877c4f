"""How a graph from DGL's constructors differs from any other. It is embedded, and these are all its special rules."""

from collections.abc import Container, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from fanin import arrays
from fanin.arrays import Array
from fanin.client import Client
from fanin.errors import quote
from fanin.graphs import field_views, host_graph
from fanin.graphs.homes import Private, PrivateFields, StoredFields
from fanin.graphs.host_graph import HostGraph
from fanin.handles import Graph
from fanin.ir.rules import EdgeType
from fanin.lazy import evaluation
from fanin.lazy.builder import Builder
from fanin.lazy.values import Value
from fanin.protocol import descriptions
from fanin.protocol.commands import GraphRef


class TorchFields(PrivateFields):
    """Its fields are torch tensors in the handle, with autograd, and none is ever stored."""

    grows_for_edges = starts_as_draft = True
    _shared: GraphRef | None = None  # edges that another handle has too
    _shown: Mapping[tuple[GraphRef, str], Any] = MappingProxyType({})

    def derived(self, fields: Private, device: Any) -> StoredFields:
        return TorchFields(
            {key: arrays.to_device(x, device) if isinstance(x, np.ndarray) else x for key, x in fields.items()}
        )

    def branched(self, edges: GraphRef) -> StoredFields:
        branch = TorchFields(dict(self.private or {}))
        self._shared = branch._shared = edges
        branch.time_field, branch._shown = self.time_field, self._shown
        return branch

    def kept(self, data: Array | Value) -> Array:
        return data if arrays.is_torch(data) else data.torch() if isinstance(data, Value) else arrays.to_torch(data)

    def follows(self, reads_callers_arrays: bool) -> bool:
        return True

    def to_store(self, given: Mapping[str, Array], held: Mapping[str, Array]) -> dict[str, Array]:
        return {name: arrays.to_numpy(x) for name, x in given.items() if name == self.time_field and arrays.is_array(x)}

    def show_engine(self, g: Graph, name: str | None) -> None:
        """It gets a copy, and another whenever the field is replaced, or is changed in a way that torch counts."""
        own = {frame: x for (frame, each), x in (self.private or {}).items() if each == name and arrays.is_torch(x)}
        stamp = [(frame, id(x), x.is_inference() or x._version) for frame, x in own.items()]
        if name and own and self._shown.get((g.ref, name), [None])[0] != stamp:
            self.before_edit(g)
            g._outdate_draft()
            builder, label = Builder(), f"the field {quote(name)}"
            rows = [builder.operand(x.detach(), label, builder.frame(g, frame)) for frame, x in own.items()]
            evaluation.store(builder, [(name, each) for each in rows])
            self._shown = {**self._shown, (g.ref, name): (stamp, own)}  # the tensors keep their ids from being reused

    def after_assigning(self, g: Graph, names: Container[str | None]) -> None:
        if self.time_field in names:
            self.show_engine(g, self.time_field)

    def before_edit(self, g: Graph) -> None:
        """An edit does not reach the results of `local_var`, `int` or `long`."""
        if g.ref is self._shared:
            unit = self.time_field and descriptions.time_unit(g.describe())
            g.ref, g._draft = g.clone().ref, None
            if self.time_field:
                g.set_time(self.time_field, unit)

    def before_new_edges(self, g: Graph, etype: EdgeType, src: Any, dst: Any) -> None:
        """Edges add the nodes that they need."""
        are_ids = all(isinstance(ends, np.ndarray) and len(ends) and ends.min() >= 0 for ends in (src, dst))
        if are_ids and (len(src) == len(dst) or 1 in (len(src), len(dst))):
            for ntype, ends in ((etype[0], src), (etype[2], dst)):
                if (missing := int(ends.max()) + 1 - g.num_nodes(ntype)) > 0:
                    g.add_nodes(missing, ntype=ntype)

    def copied_to(self, g: Graph, device: Any) -> Graph:
        moved = as_dgl_graph(host_graph.read(g), device)
        moved.__class__ = type(g)
        vars(moved).update(g._extras())
        return moved

    def pickled(self, g: Graph) -> Any:
        return as_dgl_graph, (host_graph.read(g), g.made_on)


def as_dgl_graph(host: HostGraph, device: Any) -> Graph:
    """Pickles name this function."""
    graph = host_graph.at_home(host, Graph, Client.nearest(device), device, TorchFields({}))
    if host.fields:
        field_views.assign(graph, {key: arrays.to_device(x, device) for key, x in host.fields.items()})
    return graph
