"""Graph neural network aggregation on resident graphs, as a service or embedded."""

import importlib
from typing import Any

from fanin import fn, functional, ops
from fanin import torch_calls as torch_calls
from fanin.client import Client, connect
from fanin.constructors import graph, heterograph
from fanin.errors import (
    Conflict,
    DeadlineExceeded,
    FaninError,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
)
from fanin.graphs import Graph
from fanin.node_flow import EID, NID, NodeFlow
from fanin.partitions.partition import Part, Partition
from fanin.passing.bucketing import Eager as eager
from fanin.passing.vertex import VertexProgram as vertex_program
from fanin.readout import readout_edges, readout_nodes
from fanin.transforms import add_self_loop, batch, reverse
from fanin.values import Value, compute, explain, value
from fanin.version import __version__

__all__ = [
    "EID",
    "NID",
    "Client",
    "Conflict",
    "DeadlineExceeded",
    "FaninError",
    "Graph",
    "InvalidArgument",
    "NodeFlow",
    "NotFound",
    "Part",
    "Partition",
    "PermissionDenied",
    "ResourceExhausted",
    "Unauthenticated",
    "Unavailable",
    "Value",
    "__version__",
    "add_self_loop",
    "batch",
    "compute",
    "connect",
    "eager",
    "explain",
    "fn",
    "functional",
    "graph",
    "heterograph",
    "ops",
    "readout_edges",
    "readout_nodes",
    "reverse",
    "value",
    "vertex_program",
]


def __getattr__(name: str) -> Any:
    if name != "nn":
        raise AttributeError(f"module 'fanin' has no attribute {name!r}")
    return importlib.import_module("fanin.nn")  # it needs torch, which the SDK does not
