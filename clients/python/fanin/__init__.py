"""Graph neural network aggregation on resident graphs, as a service or embedded."""

from fanin import fn, functional, ops
from fanin.client import Client, connect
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
from fanin.readout import readout_edges, readout_nodes
from fanin.transforms import add_self_loop, batch, reverse
from fanin.values import Value, compute, value
from fanin.version import __version__

__all__ = [
    "Client",
    "Conflict",
    "DeadlineExceeded",
    "FaninError",
    "Graph",
    "InvalidArgument",
    "NotFound",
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
    "fn",
    "functional",
    "ops",
    "readout_edges",
    "readout_nodes",
    "reverse",
    "value",
]
