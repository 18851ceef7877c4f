"""The edges of a real `edge_index` or sparse matrix. Those that come again are sorted only once.

They are compared with a private copy at each call, which notices every kind of write and costs far less than a sort.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import loop

from fanin.client import Client
from fanin.ir import Node, make
from fanin.ir.build import SIDES
from fanin.ir.rules import EdgeType
from fanin.lazy.builder import Expression
from fanin.protocol import commands
from fanin.pyg import scope
from fanin.pyg.deferred import real
from fanin.pyg.edges import Block, EdgeList, Edges

MOST_KEPT = 64  # of the tensors that are still alive
MOST_SIZES = 4  # of one list of edges

_SQUARE, _BIPARTITE = ("_N", "_E", "_N"), ("_U", "_E", "_V")
_kept: dict[int, tuple[weakref.ref[Tensor], "GivenEdges"]] = {}
_changing = threading.RLock()


class GivenEdges(Edges):
    is_live = False

    def __init__(self, ids: Tensor, source: Sequence[Tensor] = (), form: Hashable = None) -> None:
        self._ids, self._source, self._form = ids, source, form
        self.count, self.dtype, self.device = ids.shape[1], ids.dtype, ids.device
        self._made: dict[Hashable, Any] = {}

    def came_from(self, source: Sequence[Tensor], form: Hashable) -> bool:
        return form == self._form and all(map(torch.equal, source, self._source))

    def ids(self) -> Tensor:
        return self._ids.clone()

    def block(self, counts: Mapping[str, int]) -> Block:
        return self._once((counts["src"], counts["dst"]), self._stored, counts)

    def without_loops(self, data: Any) -> tuple[Edges, Any]:
        edges, kept = self._once("without loops", self._without_loops)
        return (self, data) if edges is None else (edges, None if data is None else real(data).index_select(0, kept))

    def with_loops(self, data: Any, fill: Any, num_nodes: int) -> tuple[Edges, Any]:
        edges = self._once(num_nodes, self._with_loops, num_nodes)
        if data is None:
            return edges, None
        index, data = EdgeList.of(self, {"src": num_nodes, "dst": num_nodes}), real(data)
        return edges, torch.cat([data, loop.compute_loop_attr(index, data, num_nodes, False, fill)])

    def with_remaining_loops(self, data: Any, fill: Any, num_nodes: int) -> tuple[Edges, Any]:
        data = real(data)
        others, kept = self.without_loops(data)
        edges = others.with_loops(None, None, num_nodes)[0]
        if data is None:
            return edges, None
        at_loops = real(loop.compute_loop_attr(self._ids, data, num_nodes, False, fill))
        if others is not self:  # a node that had a loop keeps its data
            is_loop = self._ids[0] == self._ids[1]
            at_loops[self._ids[0][is_loop]] = data[is_loop]
        return edges, torch.cat([kept, at_loops])

    def inverse_root_degrees(self, side: str, num_nodes: int, dtype: torch.dtype) -> Tensor:
        """0 for a node with no edges."""

        def compute() -> Tensor:
            degrees = self._ids[SIDES.index(side)].bincount(minlength=num_nodes)
            return degrees.to(dtype).rsqrt_().nan_to_num_(posinf=0)

        return self._once((side, num_nodes, dtype), compute)

    def _once(self, key: Hashable, make_it: Callable[..., Any], *arguments: Any) -> Any:
        if (made := self._made.get(key)) is None:
            if len(self._made) > 2 * MOST_SIZES:
                self._made.clear()
            with torch.inference_mode(False):  # a later call may train
                made = self._made[key] = make_it(*arguments)
        return made

    def _stored(self, counts: Mapping[str, int]) -> Block:
        client = Client.nearest(self.device)
        etype = _SQUARE if counts["src"] == counts["dst"] else _BIPARTITE
        edges = {etype: commands.Edges("coo", (self._ids[0], self._ids[1]))}
        reply = client.send(commands.CreateGraph(None, edges, {etype[0]: counts["src"], etype[2]: counts["dst"]}))
        client.leases.hold(ref := commands.GraphRef(reply["name"], reply["id"]), None)
        return Block(Expression(_relation(etype), (ref,), client), counts, self.count)

    def _without_loops(self) -> tuple[Edges | None, Tensor | None]:
        kept = (self._ids[0] != self._ids[1]).nonzero().flatten()
        return (None, None) if len(kept) == self.count else (GivenEdges(self._ids[:, kept]), kept)

    def _with_loops(self, num_nodes: int) -> Edges:
        loops = torch.arange(num_nodes, device=self.device).expand(2, -1)
        return GivenEdges(torch.cat([self._ids, loops], 1))


def is_edge_index(x: Any) -> bool:
    is_dense = isinstance(x, Tensor) and x.layout is torch.strided
    return is_dense and x.dtype in (torch.int64, torch.int32) and x.ndim == 2 and len(x) == 2 and x.numel() > 0


def of_index(edge_index: Tensor) -> GivenEdges:
    plain = edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index  # PyG's EdgeIndex
    return _recognised(edge_index, [plain], torch.strided, lambda ids: ids)


def of_matrix(adj_t: Tensor) -> GivenEdges:
    """A row of the matrix lists a node's in-edges. The edges are in the order of its `values()`."""
    if adj_t.layout is torch.sparse_coo:
        return _recognised(adj_t, [adj_t.indices()], adj_t.layout, lambda ids: ids.flip(0))
    by_row = adj_t.layout is torch.sparse_csr
    source = [adj_t.crow_indices(), adj_t.col_indices()] if by_row else [adj_t.ccol_indices(), adj_t.row_indices()]

    def as_ids(offsets: Tensor, others: Tensor) -> Tensor:
        return torch._convert_indices_from_csr_to_coo(offsets, others, transpose=by_row)

    return _recognised(adj_t, source, adj_t.layout, as_ids)


def _recognised(owner: Tensor, source: Sequence[Tensor], layout: Any, as_ids: Callable[..., Tensor]) -> GivenEdges:
    call, form = scope.current.get(), (layout, source[0].dtype, source[0].device, *(x.shape for x in source))
    assert call is not None
    known = _kept.get(id(owner))
    candidates = [*(known[1:] if known else ()), *call.used, *call.recent]
    edges = next((each for each in candidates if each.came_from(source, form)), None)
    if edges is None:
        with torch.inference_mode(False):
            copies = [x.clone(memory_format=torch.contiguous_format) for x in source]
            edges = GivenEdges(as_ids(*copies), copies, form)
        call.has_new_edges = True
    if not known or known[1] is not edges:
        with _changing:
            _kept[id(owner)] = weakref.ref(owner, functools.partial(_kept.pop, id(owner))), edges
            if len(_kept) > MOST_KEPT:
                _kept.pop(list(_kept)[0], None)  # noqa: RUF015, since a tensor may die meanwhile
    if edges not in call.used:
        call.used.append(edges)
    return edges


@functools.cache
def _relation(etype: EdgeType) -> Node:
    return make("relation", make("graph", slot=0), etype=etype)
