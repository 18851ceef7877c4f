"""Vertex cuts, by the host operators of csrc/extension/partition.h."""

import torch
from torch import Tensor

from fanin_kernels import host_memory
from fanin_kernels.toolchain import extension

METHODS = ("ne", "libra")
MAX_PARTS = 1024

_HEAVIEST_LOAD = 2**30
_BYTES_PER_EDGE, _BYTES_PER_NODE = 40, 32


def cut_edges(
    src: Tensor,
    dst: Tensor,
    num_nodes: int,
    parts: int,
    method: str = "ne",
    seed: int = 0,
    weights: Tensor | None = None,
) -> Tensor:
    """Give each edge a part, so that the parts have even loads and few of them hold any one node.

    Args:
        src, dst: Contiguous int32 ids on the host, checked to be below `num_nodes`. Direction is ignored.
        method: `"ne"` is neighbourhood expansion, and `"libra"` a greedy stream that copies more nodes.
        seed: From 0 to 2^63 - 1. The cut is the same for a seed on every platform and thread count.
        weights: The load of each edge: float64 on the host, checked to be finite and not negative.
            Without them, or where all are zero, each edge counts as 1.

    Returns:
        `(num_edges,)` int32, from 0 to `parts - 1`. With few edges, some parts may be empty.
    """
    if method not in METHODS:
        raise ValueError(f"cut_edges: 'method' is {method!r}; pass one of {METHODS}")
    if not 1 <= parts <= MAX_PARTS:
        raise ValueError(f"cut_edges: 'parts' is {parts}; pass a number from 1 to {MAX_PARTS}")
    num_ends = 2 * len(src)
    needed = _BYTES_PER_EDGE * len(src) + _BYTES_PER_NODE * min(num_nodes, num_ends)
    host_memory.require(needed, f"cutting {len(src):,} edges")
    if num_nodes > num_ends:
        # Isolated nodes should cost no memory. The others keep their order, so the cut is the same.
        used, ends = torch.stack([src, dst]).unique(return_inverse=True)
        (src, dst), num_nodes = ends.int(), len(used)
    cuts = extension.ops("cuts")
    cut = cuts.cut_by_expansion if method == "ne" else cuts.cut_greedily
    return cut(src, dst, _loads(weights), num_nodes, parts, seed)


def _loads(weights: Tensor | None) -> Tensor:
    """Positive integers, whose sums neither round nor overflow. Empty where all edges weigh the same."""
    if weights is None or not len(weights) or weights.min() == weights.max():
        return torch.empty(0, dtype=torch.int32, device="cpu")
    scaled = weights.detach().numpy() / weights.max().item()
    scaled *= _HEAVIEST_LOAD
    return torch.from_numpy(scaled.astype("int32")).clamp_(min=1)
