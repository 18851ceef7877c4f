"""The formulas of docs/sizing.md, for a graph of one relation."""

import numpy as np

from fanin import Partition


def worker_bytes(nodes: float, edges: float, served: float, node_bytes: int, edge_bytes: int) -> float:
    """`served` counts the replicas, on other workers, of the nodes that this one is root of."""
    return nodes * (44 + node_bytes) + edges * (28 + edge_bytes) + served * 8 + 17_000


def exchange_bytes(replicas: float, state_bytes: int) -> float:
    """Of all the workers together: to the roots, and back."""
    return 2 * replicas * state_bytes


def of_partition(partition: Partition, node_bytes: int, edge_bytes: int) -> list[float]:
    copies = partition.copies()
    served = np.bincount(copies.root, np.diff(copies.offsets) - 1, len(partition))
    sizes = [(len(part.node_ids()), len(part.edge_ids()), served[part.number]) for part in partition]
    return [worker_bytes(*size, node_bytes, edge_bytes) for size in sizes]
