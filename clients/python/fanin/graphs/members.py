"""`g.nodes` and `g.edges`: called, they list the members; indexed, they lead to the members' fields."""

from collections.abc import Iterator, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from fanin.arrays import Array
from fanin.errors import InvalidArgument
from fanin.graphs import selections, structure
from fanin.graphs.core import GraphCore
from fanin.graphs.field_views import FieldReader, Fields
from fanin.graphs.graph_types import Relation
from fanin.graphs.passing.call import Call
from fanin.lazy.indexing import is_everything
from fanin.protocol.commands import Frame
from fanin.torch_hooks.traceable import Traceable


class Members(NamedTuple):
    data: MutableMapping[str, Any]


class Nodes(Traceable):
    def __init__(self, graph: GraphCore, side: str | None = None) -> None:
        self._graph, self._side = graph, side

    def __call__(self, ntype: str | None = None) -> Array:
        g = self._graph
        return g.as_ids(np.arange(g.num_nodes(g.types.node(ntype, self._side))))

    def __getitem__(self, key: Any) -> Members:
        """A node type; or some nodes, alone or as `nodes, ntype`."""
        g = self._graph
        if key is None or isinstance(key, str):
            return Members(Fields(g, [g.types.node(key, self._side)]))
        nodes, ntype = key if isinstance(key, tuple) and len(key) == 2 else (key, None)
        ntype = g.types.node(ntype, self._side)
        if is_everything(nodes):
            return self[ntype]
        return Members(_Rows(g, ntype, selections.nodes(FieldReader(g), ntype, nodes, "'nodes'")))


class Edges(Traceable):
    def __init__(self, graph: GraphCore) -> None:
        self._graph = graph

    def __call__(self, form: str = "uv", order: str | None = "eid", etype: Relation = None) -> Any:
        return structure.all_edges(self._graph, form, order, etype)

    def __getitem__(self, key: Any) -> Members:
        """A relation; or some edges, by id or as `u, v`."""
        g, key = self._graph, None if is_everything(key) else key
        if key is None or isinstance(key, str) or (isinstance(key, tuple) and len(key) == 3):
            return Members(Fields(g, [g.types.relation(key)]))
        etype = g.types.relation()
        return Members(_Rows(g, etype, selections.edges(FieldReader(g), etype, key, "'edges'")[2]))


class _Rows(MutableMapping[str, Any]):
    """Some rows of each field. Assigning to a new field leaves 0 in the others."""

    def __init__(self, graph: GraphCore, frame: Frame, ids: np.ndarray) -> None:
        self._graph, self._frame, self._ids = graph, frame, ids.astype(np.int64)
        self._whole = Fields(graph, [frame])

    def __getitem__(self, name: str) -> Any:
        return self._whole[name][self._ids]

    def __setitem__(self, name: str, data: Any) -> None:
        call = Call(self._graph)
        rows = call.rows(data, "the new rows")
        if len(rows) != len(self._ids):
            raise InvalidArgument(f"{len(rows)} rows were assigned to {len(self._ids)} ids; pass a row for each")
        last = len(self._ids) - 1 - selections.firsts(self._ids[::-1])  # of a repeated id, the last row counts
        call.write(self._frame, {name: rows[call.ids(last)]}, call.ids(self._ids[last]))
        call.commit()

    def __delitem__(self, name: str) -> None:
        raise InvalidArgument("a field cannot be deleted from only some rows; use g.ndata or g.edata")

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)
