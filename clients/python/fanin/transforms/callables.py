"""DGL's transforms as objects, which a data set applies to each of its graphs. None changes its input."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, quote
from fanin.graphs import host_graph
from fanin.graphs.core import G, GraphCore, require_graph
from fanin.graphs.host_graph import HostGraph
from fanin.ir.rules import EdgeType
from fanin.protocol import drawing
from fanin.transforms import cutting, derived, paths, rewiring, subgraphs


class BaseTransform:
    """The base class of transforms. A subclass defines `__call__`, which takes a graph and returns one.

    Examples:
        >>> class Reverse(fanin.BaseTransform):
        ...     def __call__(self, g):
        ...         return g.reverse()
        >>> Reverse(), Reverse()(fanin.graph(([0], [1]))).edges()
        (Reverse(), (tensor([1]), tensor([0])))
    """

    def __call__(self, g: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Compose(BaseTransform):
    """Apply several transforms in turn.

    Args:
        transforms: A list of transforms, or of any functions from a graph to a graph.

    Examples:
        >>> fanin.Compose([fanin.AddReverse(), fanin.AddSelfLoop()])(fanin.graph(([0], [1]))).edges()
        (tensor([0, 1, 0, 1]), tensor([1, 0, 0, 1]))
    """

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Iterable) else []
        if not isinstance(transforms, Iterable) or not all(map(callable, self.transforms)):
            raise InvalidArgument(f"Compose: 'transforms' is {quote(transforms)}; pass a list of transforms")

    def __call__(self, g: Any) -> Any:
        for transform in self.transforms:
            g = transform(g)
        return g

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.transforms})"


class AddSelfLoop(BaseTransform):
    """Give each node a loop, in every relation that stays within one node type, as `fanin.add_self_loop` does.

    Args:
        allow_duplicate: Whether the loops that it has already stay. Otherwise they are removed first.
        new_etypes: Whether each node type also gets a relation `self`, of loops alone.
        edge_feat_names: The edge fields that get `fill_data`. The others get 0. By default, all.
        fill_data: A number, or for floats a reducer, such as `mean`, of the field over the node's in-edges.

    Examples:
        >>> fanin.AddSelfLoop()(fanin.graph(([0, 0], [0, 1]))).edges()
        (tensor([0, 0, 1]), tensor([1, 0, 1]))
    """

    def __init__(
        self,
        allow_duplicate: bool = False,
        new_etypes: bool = False,
        edge_feat_names: Sequence[str] | None = None,
        fill_data: float | str = 1.0,
    ) -> None:
        self.allow_duplicate = allow_duplicate
        self.new_etypes = new_etypes
        self.edge_feat_names = edge_feat_names
        self.fill_data = fill_data

    def __call__(self, g: G) -> G:
        for etype in _within_one_type(self, g):
            g = g if self.allow_duplicate else rewiring.remove_self_loop(g, etype)
            g = derived.add_self_loop(g, self.edge_feat_names, self.fill_data, etype)
        if not self.new_etypes:
            return g
        found = _to_extend(self, g)
        for ntype, count in found.num_nodes.items():
            found.edges.setdefault((ntype, "self", ntype), (np.arange(count), np.arange(count)))
        return host_graph.like(g, found)


class RemoveSelfLoop(BaseTransform):
    """Remove the edges from a node to itself, in every relation.

    Examples:
        >>> fanin.RemoveSelfLoop()(fanin.graph(([0, 0], [0, 1]))).edges()
        (tensor([0]), tensor([1]))
    """

    def __call__(self, g: G) -> G:
        for etype in _within_one_type(self, g):
            g = rewiring.remove_self_loop(g, etype)
        return g


class AddReverse(BaseTransform):
    """Add the reverse of each edge: after the others, or between two node types in a new relation `rev_<name>`.

    Args:
        copy_edata: Whether a reverse gets the row of its edge. Otherwise it gets 0, and a new relation has no fields.
        sym_new_etype: Whether a relation within one node type gets a new relation too.

    Examples:
        >>> fanin.AddReverse()(fanin.heterograph({("user", "buys", "item"): ([0], [0])})).canonical_etypes
        [('item', 'rev_buys', 'user'), ('user', 'buys', 'item')]
    """

    def __init__(self, copy_edata: bool = False, sym_new_etype: bool = False) -> None:
        self.copy_edata = copy_edata
        self.sym_new_etype = sym_new_etype

    def __call__(self, g: G) -> G:
        found = _to_extend(self, g)
        for etype, (src, dst) in list(found.edges.items()):
            fields = found.rows(etype, slice(None))
            if etype[0] == etype[2] and not self.sym_new_etype:
                found.edges[etype] = np.r_[src, dst], np.r_[dst, src]
                found.set_fields(etype, {name: self._doubled(x) for name, x in fields.items()})
            elif (back := (etype[2], f"rev_{etype[1]}", etype[0])) in found.edges:
                raise InvalidArgument(f"AddReverse: the graph has the relation {quote(back)} already")
            else:
                found.edges[back] = dst, src
                found.set_fields(back, fields if self.copy_edata else {})
        return host_graph.like(g, found)

    def _doubled(self, x: arrays.Array) -> arrays.Array:
        if self.copy_edata:
            return arrays.join([x, x])
        return arrays.join([x, x.new_zeros(x.shape) if arrays.is_torch(x) else np.zeros_like(x)])


class ToSimple(BaseTransform):
    """Merge parallel edges, as `fanin.to_simple` does, and keep the edge fields.

    Args:
        return_counts: The edge field that says how many each edge stands for, or None.
        aggregator: What a merged edge gets of its rows: `arbitrary` is that of the lowest id, or else `sum` or `mean`.

    Examples:
        >>> fanin.ToSimple()(fanin.graph(([0, 0], [1, 1]))).edata["count"]
        tensor([2])
    """

    def __init__(self, return_counts: str | None = "count", aggregator: str = "arbitrary") -> None:
        self.return_counts = return_counts
        self.aggregator = aggregator

    def __call__(self, g: G) -> G:
        return rewiring.to_simple(g, self.return_counts, copy_edata=True, aggregator=self.aggregator)


class LineGraph(BaseTransform):
    """`fanin.line_graph`, with the edge fields as its node fields.

    Args:
        backtracking: Whether `u -> v` leads to `v -> u` too.

    Examples:
        >>> fanin.LineGraph()(fanin.graph(([0, 1], [1, 2]))).edges()
        (tensor([0]), tensor([1]))
    """

    def __init__(self, backtracking: bool = True) -> None:
        self.backtracking = backtracking

    def __call__(self, g: G) -> G:
        return paths.line_graph(g, self.backtracking, shared=True)


class KHopGraph(BaseTransform):
    """`fanin.khop_graph`, with the node fields.

    Args:
        k: The length of the paths.

    Examples:
        >>> fanin.KHopGraph(2)(fanin.graph(([0, 1], [1, 2]))).edges()
        (tensor([0]), tensor([2]))
    """

    def __init__(self, k: int) -> None:
        self.k = k

    def __call__(self, g: G) -> G:
        return paths.khop_graph(g, self.k)


class DropEdge(BaseTransform):
    """Remove edges at random. It follows `torch.manual_seed`, and a batch stays one.

    Args:
        p: The chance that an edge is removed.

    Examples:
        >>> fanin.DropEdge(1.0)(fanin.graph(([0, 1], [1, 2]))).num_edges()
        0
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = drawing.chance(p, "DropEdge: 'p'")

    def __call__(self, g: G) -> G:
        found = host_graph.read(require_graph("DropEdge", "g", g))
        for etype, (src, _) in found.edges.items():
            found.keep_edges(etype, kept := np.flatnonzero(~drawing.coins(self.p, len(src))))
            found.shrink_batch(etype, kept)
        return host_graph.like(g, found)._with_attributes_of(g)


class DropNode(BaseTransform):
    """Remove nodes at random, with their edges. It follows `torch.manual_seed`, and a batch stays one.

    Args:
        p: The chance that a node is removed.

    Examples:
        >>> fanin.DropNode(1.0)(fanin.graph(([0, 1], [1, 2]))).num_nodes()
        0
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = drawing.chance(p, "DropNode: 'p'")

    def __call__(self, g: G) -> G:
        reader = cutting.reader_of("DropNode", g)
        kept = {ntype: np.flatnonzero(~drawing.coins(self.p, reader.count(ntype))) for ntype in g.types.nodes}
        return subgraphs.with_only(reader, kept, store_ids=False)


def _within_one_type(transform: BaseTransform, g: GraphCore) -> list[EdgeType]:
    cutting.reader_of(type(transform).__name__, g)  # refuses a block
    return [etype for etype in g.types.relations if etype[0] == etype[2]]


def _to_extend(transform: BaseTransform, g: GraphCore) -> HostGraph:
    """A graph that is to have more edges, and so is no batch."""
    found = host_graph.read(cutting.reader_of(type(transform).__name__, g).graph)
    found.batch_sizes, found.node_order = {}, ()
    return found
