"""A graph with its nodes and edges numbered anew, with DGL's arguments."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fanin import arrays, optional
from fanin.errors import InvalidArgument, require_choice
from fanin.graphs import host_graph, structure
from fanin.graphs.core import G, GraphCore, require_graph
from fanin.graphs.field_views import FieldReader
from fanin.graphs.partitions.methods import partition
from fanin.torch_hooks.dynamo import opaque
from fanin.transforms.cutting import cut


@opaque
def reorder_graph(
    g: G,
    node_permute_algo: str | None = None,
    edge_permute_algo: str = "src",
    store_ids: bool = True,
    permute_config: Mapping[str, Any] | None = None,
) -> G:
    """A new graph with the same nodes, edges and fields, in another order. It must have one relation and one node type.

    With `edge_permute_algo="dst"`, the edges are in the order that Fanin walks them in. Weights, scores and other
    values by edge are then read and written in sequence, which is several times as fast where they are narrow.

    Args:
        node_permute_algo: None keeps the nodes' order. `"rcmk"` is reverse Cuthill-McKee, and needs SciPy. `"metis"`
            groups the nodes into `permute_config["k"]` parts, by `Graph.partition`. `"custom"` takes the old id of each
            new node from `permute_config["nodes_perm"]`.
        edge_permute_algo: `"src"` or `"dst"` sorts the edges by that end, and keeps the order of those that share it.
            `"custom"` takes the old id of each new edge from `permute_config["edges_perm"]`.
        store_ids: Whether the fields `fanin.NID` and `fanin.EID` hold the positions that its rows had.
        permute_config: What the algorithms need.

    Examples:
        >>> g = fanin.reorder_graph(fanin.graph(([0, 0, 1], [2, 1, 0])), edge_permute_algo="dst")
        >>> g.edges(), g.edata[fanin.EID]
        ((tensor([1, 0, 0]), tensor([0, 1, 2])), tensor([2, 1, 0]))
    """
    types = require_graph("reorder_graph", "g", g).types
    if types.is_block or len(types.nodes) > 1 or len(types.relations) > 1:
        raise InvalidArgument("reorder_graph: the graph must have one node type and one relation; see to_homogeneous")
    if node_permute_algo is not None:
        require_choice("reorder_graph: 'node_permute_algo'", node_permute_algo, ["rcmk", "metis", "custom"])
    require_choice("reorder_graph: 'edge_permute_algo'", edge_permute_algo, ["src", "dst", "custom"])
    (src, dst), config = structure.endpoints(g), permute_config or {}
    nodes = _node_order(g, src, dst, g.num_nodes(), node_permute_algo, config)
    if edge_permute_algo == "custom":
        edges = _permutation(config, "edges_perm", len(src))
    else:
        edges = np.argsort(np.argsort(nodes)[src if edge_permute_algo == "src" else dst], kind="stable")
    found = {types.relation(): [src[edges], dst[edges], edges]}
    return host_graph.like(g, cut(FieldReader(g), found, {types.node(): nodes}, store_ids))


def _node_order(g: GraphCore, src: Any, dst: Any, count: int, algo: str | None, config: Mapping[str, Any]) -> Any:
    if algo == "custom":
        return _permutation(config, "nodes_perm", count)
    if algo == "metis":
        return np.argsort(partition(g, _setting(config, "k")).copies().root, kind="stable")
    if algo is None or not count:
        return np.arange(count)
    sparse = optional.require("scipy", "reorder_graph with 'rcmk'").sparse
    return sparse.csgraph.reverse_cuthill_mckee(sparse.csr_matrix((np.ones(len(src)), (src, dst)), (count, count)))


def _permutation(config: Mapping[str, Any], name: str, count: int) -> np.ndarray:
    ids = arrays.to_numpy(arrays.as_ids(_setting(config, name), f"reorder_graph: {name!r}"))
    if not np.array_equal(np.sort(ids), np.arange(count)):
        raise InvalidArgument(f"reorder_graph: {name!r} must hold each id below {count} once")
    return ids


def _setting(config: Mapping[str, Any], name: str) -> Any:
    if not isinstance(config, Mapping) or name not in config:
        raise InvalidArgument(f"reorder_graph: this algorithm needs permute_config[{name!r}]")
    return config[name]
