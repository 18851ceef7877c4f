"""Graph neural network aggregation on resident graphs, as a service or embedded.

`connect` gives a `Client`, which uploads a `Graph`. The operators in `fanin.ops`, message passing with `fanin.fn` and
the layers in `fanin.nn` compute on it. Every example in this help assumes these imports:

    import numpy as np
    import torch

    import fanin
    from fanin import fn, ops
    from fanin import functional as F

Examples:
    >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
    >>> ops.copy_u_sum(g, np.array([1.0, 2.0, 4.0]))
    array([0., 1., 3.])
"""

import importlib
from typing import Any

from fanin import data, dgl_names, fn, function, functional, init, moved, ops, sampling, transforms, utils
from fanin.base import ALL, EID, ETYPE, NID, NTYPE, DGLError
from fanin.client import Client, connect
from fanin.data import load_graphs, save_graphs
from fanin.errors import (
    Conflict,
    DeadlineExceeded,
    FaninError,
    FaninWarning,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
)
from fanin.graphs.exports import to_networkx
from fanin.graphs.partitions.partition import Part, Partition
from fanin.graphs.passing.bucketing import Eager as eager
from fanin.graphs.passing.vertex import VertexProgram as vertex_program
from fanin.graphs.transactions import Transaction
from fanin.handles import Graph
from fanin.interop import graph_class as graph_class
from fanin.interop import torch_calls as torch_calls
from fanin.interop.adjacency import adj_product_graph, adj_sum_graph, laplacian_lambda_max, metapath_reachable_graph
from fanin.interop.constructors import create_block, graph, heterograph, rand_bipartite, rand_graph
from fanin.interop.converters import bipartite_from_scipy, from_dgl, from_networkx, from_pyg, from_scipy
from fanin.interop.points import knn_graph, radius_graph, segmented_knn_graph
from fanin.lazy.pairs import pairs
from fanin.lazy.values import Value, compute, explain, query_time, value
from fanin.ops.readout import (
    broadcast_edges,
    broadcast_nodes,
    max_edges,
    max_nodes,
    mean_edges,
    mean_nodes,
    readout_edges,
    readout_nodes,
    softmax_edges,
    softmax_nodes,
    sum_edges,
    sum_nodes,
    topk_edges,
    topk_nodes,
)
from fanin.sampling.node_flow import NodeFlow
from fanin.sampling.seeding import seed
from fanin.transforms.batching import batch
from fanin.transforms.blocks import block_to_graph, to_block
from fanin.transforms.callables import (
    AddReverse,
    AddSelfLoop,
    BaseTransform,
    Compose,
    DropEdge,
    DropNode,
    KHopGraph,
    LineGraph,
    RemoveSelfLoop,
    ToSimple,
)
from fanin.transforms.derived import add_edges, add_nodes, add_self_loop, remove_edges, reverse
from fanin.transforms.paths import khop_graph, line_graph
from fanin.transforms.reordering import reorder_graph
from fanin.transforms.retyping import to_heterogeneous, to_homogeneous
from fanin.transforms.rewiring import (
    add_reverse_edges,
    remove_self_loop,
    to_bidirected,
    to_simple,
    unbatch,
)
from fanin.transforms.subgraphs import (
    compact_graphs,
    edge_subgraph,
    edge_type_subgraph,
    in_subgraph,
    khop_in_subgraph,
    khop_out_subgraph,
    node_subgraph,
    node_type_subgraph,
    out_subgraph,
    remove_nodes,
)
from fanin.utils import apply_each
from fanin.version import __version__

DGLGraph = DGLHeteroGraph = Graph

# These, and their documented members, are the public names. So are `nn`, `pyg` and `dataloading`, but `import *`
# must not need torch.
__all__ = [  # noqa: RUF022
    # Engines, graphs and values
    "connect",
    "Client",
    "Graph",
    "NodeFlow",
    "Partition",
    "Part",
    "Value",
    "value",
    "compute",
    "explain",
    "query_time",
    "pairs",
    "Transaction",
    "__version__",
    # Computing
    "ops",
    "sampling",
    "fn",
    "functional",
    "vertex_program",
    "eager",
    # Errors
    "FaninError",
    "FaninWarning",
    "InvalidArgument",
    "Unauthenticated",
    "PermissionDenied",
    "NotFound",
    "Conflict",
    "ResourceExhausted",
    "Unavailable",
    "DeadlineExceeded",
    # Other libraries' graphs
    "from_dgl",
    "from_pyg",
    "from_networkx",
    "from_scipy",
    "bipartite_from_scipy",
    "to_networkx",
    # DGL's constructors and transforms
    "graph",
    "heterograph",
    "create_block",
    "rand_graph",
    "rand_bipartite",
    "knn_graph",
    "segmented_knn_graph",
    "radius_graph",
    "reverse",
    "add_nodes",
    "add_edges",
    "remove_nodes",
    "remove_edges",
    "add_self_loop",
    "remove_self_loop",
    "add_reverse_edges",
    "to_bidirected",
    "to_simple",
    "to_homogeneous",
    "to_heterogeneous",
    "to_block",
    "block_to_graph",
    "node_subgraph",
    "edge_subgraph",
    "in_subgraph",
    "out_subgraph",
    "khop_in_subgraph",
    "khop_out_subgraph",
    "edge_type_subgraph",
    "node_type_subgraph",
    "compact_graphs",
    "reorder_graph",
    "line_graph",
    "khop_graph",
    "metapath_reachable_graph",
    "adj_product_graph",
    "adj_sum_graph",
    "laplacian_lambda_max",
    # DGL's files
    "data",
    "load_graphs",
    "save_graphs",
    # DGL's transforms as objects
    "transforms",
    "AddReverse",
    "AddSelfLoop",
    "BaseTransform",
    "Compose",
    "DropEdge",
    "DropNode",
    "KHopGraph",
    "LineGraph",
    "RemoveSelfLoop",
    "ToSimple",
    # DGL's batches
    "batch",
    "unbatch",
    "readout_nodes",
    "sum_nodes",
    "mean_nodes",
    "max_nodes",
    "softmax_nodes",
    "broadcast_nodes",
    "topk_nodes",
    "readout_edges",
    "sum_edges",
    "mean_edges",
    "max_edges",
    "softmax_edges",
    "broadcast_edges",
    "topk_edges",
    # DGL's other names
    "DGLGraph",
    "DGLHeteroGraph",
    "DGLError",
    "function",
    "utils",
    "init",
    "seed",
    "apply_each",
    "ALL",
    "NID",
    "EID",
    "NTYPE",
    "ETYPE",
]

dgl_names.also_at(__name__, "_ffi", "_ffi.base", "batch", "convert", "generators", "heterograph", "random", "subgraph")


def __getattr__(name: str) -> Any:
    if name in ("nn", "pyg", "dataloading"):
        return importlib.import_module(f"fanin.{name}")  # they need torch, which the SDK does not
    return moved.attribute("", name)
