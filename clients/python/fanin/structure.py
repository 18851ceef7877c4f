"""The methods that ask about a graph's edges, with DGL's arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin import arrays, commands, evaluation, keys, selections, values
from fanin.arrays import Array
from fanin.base import is_all
from fanin.builder import Builder
from fanin.dynamo import opaque_methods
from fanin.errors import InvalidArgument, require_choice
from fanin.frames import FieldReader
from fanin.graph_types import Relation
from fanin.ir import build, make
from fanin.mixins import GraphMethods

_FORMS = ("uv", "eid", "all")


@opaque_methods
class Structure(GraphMethods):
    """Answers are positions, as torch if the graph was made from torch and else as NumPy.

    A `form` is `uv` for `(src, dst)`, `eid` for edge ids, or `all` for `(src, dst, ids)`.
    """

    def all_edges(self, form: str = "uv", order: str | None = "eid", etype: Relation = None) -> Any:
        """Every edge: in upload order, or by source and then destination if `order` is `srcdst`."""
        require_choice("edges: 'form'", form, _FORMS)
        require_choice("edges: 'order'", order or "eid", ("eid", "srcdst"))
        if order == "srcdst":
            src, dst = self.endpoints(etype)
            ids = np.lexsort((dst, src))
            return self._in_form(form, [src[ids], dst[ids], ids])
        wanted = {"uv": build.SIDES, "eid": ["id"], "all": [*build.SIDES, "id"]}[form]
        listed = self._listed(wanted, etype, self._graph.torch_device)
        return listed[0] if form == "eid" else tuple(listed)

    def endpoints(self, etype: Relation = None) -> list[np.ndarray]:
        """`edges()`, always as NumPy."""
        return self._listed(build.SIDES, etype, None)

    def _listed(self, wanted: Sequence[str], etype: Relation, device: Any) -> list[Array]:
        """Each edge's `src`, `dst` or `id`. On the engine's own device, they never leave it."""
        g, builder = self._graph, Builder()
        relation = g.relation(builder, etype)
        parts = [make("positions", relation.rows) if x == "id" else make("endpoints", relation, side=x) for x in wanted]
        return evaluation.evaluate(builder, [build.cast(part, g.id_dtype) for part in parts], device)

    def in_edges(self, v: Any, form: str = "uv", etype: Relation = None) -> Any:
        """The edges into the nodes `v`, node by node."""
        require_choice("in_edges: 'form'", form, _FORMS)
        return self._in_form(form, self._edges_at("dst", v, etype, "in_edges: 'v'"))

    def out_edges(self, u: Any, form: str = "uv", etype: Relation = None) -> Any:
        """The edges out of the nodes `u`, node by node."""
        require_choice("out_edges: 'form'", form, _FORMS)
        return self._in_form(form, self._edges_at("src", u, etype, "out_edges: 'u'"))

    def predecessors(self, v: Any, etype: Relation = None) -> Array:
        return self._graph.as_ids(self._edges_at("dst", v, etype, "predecessors: 'v'")[0])

    def successors(self, v: Any, etype: Relation = None) -> Array:
        return self._graph.as_ids(self._edges_at("src", v, etype, "successors: 'v'")[1])

    def find_edges(self, eid: Any, etype: Relation = None) -> tuple[Array, Array]:
        """The sources and the destinations of some edges."""
        g, label = self._graph, "find_edges: 'eid'"
        found = selections.edges(FieldReader(g), g.types.relation(etype), keys.listed(eid, label), label)
        return self._in_form("uv", found)

    def edge_ids(self, u: Any, v: Any, return_uv: bool = False, etype: Relation = None) -> Any:
        """The lowest id of an edge `u[i] -> v[i]`. With `return_uv`, `(src, dst, ids)` of all that there are."""
        src, dst, counts, ids = self._between(u, v, etype, "edge_ids: (u, v)")
        if return_uv:
            return self._in_form("all", [src.repeat(counts), dst.repeat(counts), ids])
        if not counts.all():
            at = counts.argmin()
            raise InvalidArgument(f"edge_ids: (u, v)[{at}] is {src[at]} -> {dst[at]}, which is no edge")
        lowest = ids[counts.cumsum() - counts]
        return int(lowest[0]) if keys.is_one(u) and keys.is_one(v) else self._graph.as_ids(lowest)

    def has_edges_between(self, u: Any, v: Any, etype: Relation = None) -> Any:
        found = self._between(u, v, etype, "has_edges_between: (u, v)")[2] > 0
        return bool(found[0]) if keys.is_one(u) and keys.is_one(v) else self._graph.as_ours(found)

    def has_nodes(self, vid: Any, ntype: str | None = None) -> Any:
        g, given = self._graph, keys.listed(vid, "has_nodes: 'vid'")
        if (known := g.keys_of(g.types.node(ntype))) is not None:
            found = np.isin(np.array(given, str), np.array(known, str))  # a decimal string stands for an integer
        else:
            positions = arrays.as_ids(given, "has_nodes: 'vid'")
            found = (positions >= 0) & (positions < g.num_nodes(g.types.node(ntype)))
        return bool(found[0]) if keys.is_one(vid) else g.as_ours(found)

    @property
    def is_multigraph(self) -> bool:
        """Whether any relation has parallel edges."""
        codes = (pair_codes(*self.endpoints(etype)) for etype in self._graph.types.relations)
        return any(len(np.unique(each)) < len(each) for each in codes)

    def in_degrees(self, v: Any = None, etype: Relation = None, *, lazy: bool = False) -> Any:
        """The in-degree of each node, or of the nodes `v`. With `lazy`, a float32 Value read at run time."""
        return self._degrees("dst", v, etype, lazy)

    def out_degrees(self, u: Any = None, etype: Relation = None, *, lazy: bool = False) -> Any:
        """The out-degree of each node, or of the nodes `u`. With `lazy`, a float32 Value read at run time."""
        return self._degrees("src", u, etype, lazy)

    def adj_tensors(self, fmt: str, etype: Relation = None) -> tuple[Array, ...]:
        """`(src, dst)` for "coo". For "csr", by source, or "csc", by destination: `(indptr, indices, edge_ids)`."""
        require_choice("adj_tensors: 'fmt'", fmt, commands.EDGE_ARRAYS)
        if fmt == "coo":
            return self.all_edges(etype=etype)
        g, builder, side = self._graph, Builder(), "src" if fmt == "csr" else "dst"
        relation = g.relation(builder, etype)
        order = make("edge_order", relation, side=side)
        indices = make("lookup", order, make("endpoints", relation, side=build.other_side(side)))
        parts = [build.cast(part, g.id_dtype) for part in (make("degree", relation, side=side), indices, order)]
        degrees, *others = evaluation.evaluate(builder, parts, g.torch_device)
        return arrays.join([g.as_ids(np.zeros(1)), degrees.cumsum(0, dtype=degrees.dtype)]), *others

    def _in_form(self, form: str, found: selections.Found) -> Any:
        if form == "eid":
            return self._graph.as_ids(found[2])
        return tuple(map(self._graph.as_ids, found[:2] if form == "uv" else found))

    def _edges_at(self, side: str, nodes: Any, etype: Relation, label: str) -> selections.Found:
        reader, relation = FieldReader(self._graph), self._graph.types.relation(etype)
        positions = selections.nodes(reader, relation[0 if side == "src" else 2], nodes, label)
        return selections.find(reader, relation, label, **{side: positions})

    def _between(self, u: Any, v: Any, etype: Relation, label: str) -> list[np.ndarray]:
        """The pairs, how many edges each has, and the ids of those: pair by pair, the lowest first."""
        reader, relation = FieldReader(self._graph), self._graph.types.relation(etype)
        src, dst = selections.pairs(reader, relation, u, v, label)
        *ends, ids = selections.find(reader, relation, label, src=np.unique(src))
        codes, wanted = pair_codes(*ends), pair_codes(src, dst)
        order = np.lexsort((ids, codes))
        starts = np.searchsorted(codes, wanted, "left", order)
        counts = np.searchsorted(codes, wanted, "right", order) - starts
        places = np.arange(counts.sum()) + (starts - (counts.cumsum() - counts)).repeat(counts)
        return [src, dst, counts, ids[order[places]]]

    def _degrees(self, side: str, nodes: Any, etype: Relation, lazy: bool) -> Any:
        g, builder = self._graph, Builder()
        degrees = make("degree", g.relation(builder, etype), side=side)
        if not is_all(nodes):
            positions = g.positions(keys.listed(nodes, "'nodes'"), ntype=degrees.rows.attrs["ntype"])
            degrees = build.take(degrees, builder.ids(positions, "'nodes'"), "'nodes'")
        if lazy:
            return values.lazy(builder, build.cast(degrees, "float32"))
        (counts,) = evaluation.evaluate(builder, [build.cast(degrees, g.id_dtype)], g.torch_device)
        return int(counts[0]) if not is_all(nodes) and keys.is_one(nodes) else counts


def pair_codes(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """One integer for each edge, which sorts by source and then destination."""
    return src.astype(np.int64) << 32 | dst.astype(np.int64)
