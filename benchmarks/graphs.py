"""The graphs: seeded ones in the shapes of well-known data sets, made on the device, or a file's."""

import math
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fanin.io.graphs import read_graph


class EdgeList(NamedTuple):
    name: str
    src: Tensor
    dst: Tensor
    num_nodes: int


class Shape(NamedTuple):
    nodes: int
    edges: int
    community: int  # nodes in each
    inside: float  # the share of edges drawn within a community
    skew: tuple[float, float]  # of sources and of destinations; 1 is uniform, and more makes hubs
    cpu_scale: float


SHAPES = {
    "arxiv": Shape(169_343, 1_166_243, 4_000, 0.65, (1.3, 3.0), 1),
    "reddit": Shape(232_965, 114_615_892, 5_700, 0.76, (1.6, 1.6), 1 / 16),
    "products": Shape(2_449_029, 123_718_280, 2_000, 0.81, (1.8, 1.8), 1 / 16),
    "social": Shape(1_200_000, 16_000_000, 1_200_000, 0, (2.5, 2.5), 1 / 8),  # it has hubs, and no communities
}
ROAD_NODES, ROAD_EDGES, ROAD_CPU_SCALE = 1_965_206, 5_533_214, 1 / 4
GENERATED = (*SHAPES, "road")


def label(name: str) -> str:
    """What the figures call a generated graph, or the file at this path."""
    stem = Path(name).name.partition(".")[0]
    return Path(name).parent.name if stem == "edges" else stem


def load(name: str, device: torch.device, scale: float | None = None) -> EdgeList:
    """A generated graph, or else the file at this path. By default a GPU gets the full size, and a CPU a part."""
    if name not in GENERATED:
        *ends, num_nodes = read_graph(Path(name)).untyped()
        src, dst = (torch.tensor(ids, device=device).long() for ids in ends)
        return EdgeList(label(name), src, dst, num_nodes)
    if scale is None:
        scale = 1 if device.type == "cuda" else SHAPES[name].cpu_scale if name in SHAPES else ROAD_CPU_SCALE
    random = torch.Generator(device).manual_seed(0)
    nodes, keys = _communities(SHAPES[name], scale, random) if name in SHAPES else _roads(scale, random)
    # Ids say nothing of communities. As in most edge files, the edges are distinct and in order of source.
    shuffled = torch.randperm(nodes, generator=random, device=device)
    keys = (shuffled[keys // nodes] * nodes + shuffled[keys % nodes]).sort().values
    return EdgeList(name, keys // nodes, keys % nodes, nodes)


def _communities(shape: Shape, scale: float, random: torch.Generator) -> tuple[int, Tensor]:
    nodes = max(2, round(shape.nodes * scale))
    edges, groups = min(round(shape.edges * scale), nodes**2 // 8), max(1, nodes // shape.community)

    def uniform(count: int) -> Tensor:
        return torch.rand(count, generator=random, device=random.device, dtype=torch.float64)

    def member(group: Tensor, skew: float) -> Tensor:
        """Node i is in community i % groups, and the low ids of each are its hubs."""
        size = (nodes - group + groups - 1) // groups
        return group + groups * (uniform(len(group)) ** skew * size).long()

    keys = torch.empty(0, dtype=torch.int64, device=random.device)
    while (missing := edges - len(keys)) > edges // 200:  # repeats are dropped, and drawn again
        home = (uniform(missing) * groups).long()
        away = home.where(uniform(missing) < shape.inside, (uniform(missing) * groups).long())
        keys = torch.cat([keys, member(away, shape.skew[0]) * nodes + member(home, shape.skew[1])]).unique()
    return nodes, keys


def _roads(scale: float, random: torch.Generator) -> tuple[int, Tensor]:
    """A square grid with some of its two-way streets left out."""
    side = max(2, math.isqrt(round(ROAD_NODES * scale)))
    nodes, grid = side**2, torch.arange(side**2, device=random.device).view(side, side)
    a, b = (
        torch.cat([grid[:, :-1].flatten(), grid[:-1].flatten()]),
        torch.cat([grid[:, 1:].flatten(), grid[1:].flatten()]),
    )
    kept = torch.rand(len(a), generator=random, device=random.device) < ROAD_EDGES / ROAD_NODES / 4
    return nodes, torch.cat([a[kept] * nodes + b[kept], b[kept] * nodes + a[kept]])
