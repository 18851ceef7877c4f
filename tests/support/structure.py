"""Structure that a device builds. The sanitizer watches this check too."""

import numpy as np
import torch

from fanin import Client, ops
from fanin_kernels.targets.launch_table import LaunchTable
from fanin_service.engine import Engine
from fanin_service.runtime import orders

ON_DEVICE = LaunchTable(
    device_structure_from=1, host_structure_below=0, cluster_from_bytes=1, cluster_from_degree=0, sort_window=16
)


def skewed(random, rows, edges):
    return torch.tensor(rows * random.random(edges) ** 4, dtype=torch.int32)


def by_community(engine, g):
    """The graph's one relation, and its rows in that order by side, or None."""
    (relation,) = engine.catalog.find(g.ref).graph.relations.values()
    return relation, engine.catalog.derived.peek(relation, orders.BY_COMMUNITY)


def check_order_by_community(target):
    random = np.random.default_rng(0)
    edges, x = (skewed(random, 200, 3000), skewed(random, 200, 3000)), torch.randn(200, 12)
    g = Client(engine := Engine(target)).create_graph(edges, num_nodes=200)
    before = g.info()["bytes"]

    def run():
        return ops.copy_u_sum(g, x), ops.edge_softmax(g, x[edges[0], 0])

    rounds = [run() for _ in range(3)]

    relation, clustered = by_community(engine, g)
    rows = relation.adjacency("dst")
    assert rows.num_slots and clustered["dst"].items.tolist() != rows.items.tolist()
    assert all(torch.equal(first, last) for first, last in zip(rounds[0], rounds[-1], strict=True))
    assert g.info()["bytes"] >= before + 2 * 200 * 16
