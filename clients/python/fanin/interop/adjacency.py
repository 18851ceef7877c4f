"""DGL's functions of adjacency matrices. The engine works out products and sums, which are given their types here."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin import ops, optional
from fanin.errors import InvalidArgument, quote
from fanin.graphs import host_graph, structure
from fanin.graphs.core import require_graph
from fanin.graphs.field_views import FieldReader
from fanin.graphs.graph_types import Relation
from fanin.graphs.host_graph import HostGraph
from fanin.handles import Graph
from fanin.ir.rules import EdgeType
from fanin.protocol.commands import HOMOGENEOUS, DeriveGraph
from fanin.torch_hooks.dynamo import opaque
from fanin.transforms.derived import derive, refuse_typed_block

_MOST_DENSE = 64  # nodes. ARPACK refuses the smallest matrices


@opaque
def adj_product_graph(A: Graph, B: Graph, weight_name: str, etype: str = HOMOGENEOUS[1]) -> Graph:
    """The graph of the product of two weighted adjacency matrices, as by `ops.csrmm`. The weights keep their gradients.

    Args:
        A: A graph of one relation. Its sources are the result's.
        B: Another, with a source for each destination of `A`. Its destinations are the result's.
        weight_name: The edge field, of one number for each edge, that both have and that the result gets.
        etype: The name of the result's relation.

    Returns:
        A graph with no other fields, whose edges are sorted by source and destination.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> g.edata["w"] = torch.tensor([10.0, 20.0, 30.0])
        >>> two_hops = fanin.adj_product_graph(g, g, "w")
        >>> two_hops.edges(), two_hops.edata["w"]
        ((tensor([0]), tensor([2])), tensor([300.]))
    """
    left, right = (_weights("adj_product_graph", *each, weight_name) for each in (("A", A), ("B", B)))
    relation = A.types.relation()[0], etype, B.types.relation()[2]
    counts = FieldReader(A).count(relation[0]), FieldReader(B).count(relation[2])
    if relation[0] == relation[2] and counts[0] != counts[1]:
        raise InvalidArgument(
            f"adj_product_graph: 'A' has {counts[0]} nodes of type {quote(relation[0])} and 'B' {counts[1]}; "
            "give them the same, or use two types"
        )
    keys = host_graph.keys_of(B, relation[2:]) | host_graph.keys_of(A, relation[:1])
    return host_graph.like(A, _typed(A, relation, keys, weight_name, *ops.csrmm(A, left, B, right)))


@opaque
def adj_sum_graph(graphs: Sequence[Graph], weight_name: str) -> Graph:
    """The graph of the sum of weighted adjacency matrices, as by `ops.csrsum`. The weights keep their gradients.

    Args:
        graphs: A list of graphs of one relation each, with the same nodes. The result has the types of the first.
        weight_name: The edge field, of one number for each edge, that all have and that the result gets.

    Returns:
        A graph with no other fields, whose edges are sorted by source and destination.

    Examples:
        >>> g = fanin.graph(([0, 1], [1, 0]))
        >>> g.edata["w"] = torch.tensor([10.0, 20.0])
        >>> fanin.adj_sum_graph([g, g.reverse(copy_edata=True)], "w").edata["w"]
        tensor([30., 30.])
    """
    if not isinstance(graphs, list | tuple) or not graphs:
        raise InvalidArgument(f"adj_sum_graph: 'graphs' is {quote(graphs)}; pass a list of one or more graphs")
    weights = [_weights("adj_sum_graph", f"graphs[{i}]", g, weight_name) for i, g in enumerate(graphs)]
    first, relation = graphs[0], graphs[0].types.relation()
    found = _typed(first, relation, host_graph.keys_of(first, relation[::2]), weight_name, *ops.csrsum(graphs, weights))
    found.node_order = first.types.nodes
    return host_graph.like(first, found)


@opaque
def metapath_reachable_graph(g: Graph, metapath: Sequence[Relation]) -> Graph:
    """A new graph with one edge from `u` to `v` wherever following the relations in turn leads from `u` to `v`.

    Args:
        metapath: A list of relations, each of which starts at the node type where the one before it ends.

    Returns:
        A graph of the first and the last node type, with their fields. Its edges are sorted by source and destination.

    Examples:
        >>> g = fanin.heterograph({("user", "buys", "item"): ([0], [0]), ("item", "bought", "user"): ([0, 0], [0, 1])})
        >>> fanin.metapath_reachable_graph(g, ["buys", "bought"]).edges()
        (tensor([0, 0]), tensor([0, 1]))
    """
    refuse_typed_block("metapath_reachable_graph", g)
    first, *others = steps = g.types.path(metapath, "metapath_reachable_graph: 'metapath'")
    reached = g[first] if others else derive(DeriveGraph("sum"), [g[first]])  # which merges parallel edges
    for etype in others:
        reached = derive(DeriveGraph("product"), [reached, g[etype]])
    relation = first[0], HOMOGENEOUS[1], steps[-1][2]
    return host_graph.like(g, host_graph.with_nodes_of(g, {relation: tuple(structure.endpoints(reached))}))


def _weights(function: str, argument: str, g: Graph, name: str) -> Any:
    refuse_typed_block(function, require_graph(function, argument, g))
    if len(g.types.relations) > 1:
        raise InvalidArgument(f"{function}: '{argument}' has the relations {quote(g.etypes)}; pass one, as g[relation]")
    return FieldReader(g).read(g.types.relation(), name)


def _typed(like: Graph, etype: EdgeType, keys: dict[str, Any], name: str, matrix: Graph, weights: Any) -> HostGraph:
    src, dst = structure.endpoints(matrix)
    counts = {etype[0]: matrix.num_src_nodes(), etype[2]: matrix.num_dst_nodes()}
    fields = host_graph.computed(like, {(etype, name): weights})
    return HostGraph({etype: (src, dst)}, counts, like.id_dtype, fields, keys=keys)


@opaque
def laplacian_lambda_max(g: Graph) -> list[float]:
    """The largest eigenvalue of the normalised Laplacian of each graph in a batch, for `nn.ChebConv`. It needs SciPy.

    Examples:
        >>> [round(x, 3) for x in fanin.laplacian_lambda_max(fanin.graph(([0, 1], [1, 0])))]
        [2.0]
    """
    if not require_graph("laplacian_lambda_max", "g", g).is_homogeneous:
        raise InvalidArgument("laplacian_lambda_max: the graph has several types; pass it through to_homogeneous")
    sparse = optional.require("scipy", "laplacian_lambda_max").sparse
    adjacency = g.adj_external(transpose=True, scipy_fmt="csr").astype(float)
    norm = sparse.diags(np.asarray(adjacency.sum(1)).ravel().clip(1) ** -0.5)
    laplacian = (sparse.eye(g.num_nodes()) - norm @ adjacency @ norm).tocsr()
    found = []
    for start, stop in itertools.pairwise(np.cumsum([0, *g.batch_num_nodes().tolist()])):
        if not (own := laplacian[start:stop, start:stop]).count_nonzero():
            values = np.zeros(1)
        elif stop - start > _MOST_DENSE:
            values = sparse.linalg.eigs(own, 1, return_eigenvectors=False)
        else:
            values = np.linalg.eigvals(own.toarray())
        found.append(float(max(values, key=abs).real))
    return found
