"""Finding the points near each point, without ever holding the distances between all of them."""

import importlib.util
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin.protocol.commands import check_count

MOST_DISTANCES = 2**22  # at a time, on the CPU
_MORE_ON_A_GPU = 16
TREE_FROM, _TREE_DIMENSIONS = 512, 8  # with fewer points or more dimensions, comparing all pairs is as fast
_SLACK = 1 + 1e-5  # a tree works in float64, so it must offer whatever float32 may round into range


def nearest(x: Tensor, sizes: np.ndarray, others: int, loops: bool, is_cosine: bool) -> tuple[Tensor, Tensor]:
    """`(src, dst)`: for each point in turn, itself if `loops`, and then the nearest `others` of its own set."""
    if is_cosine:
        x = torch.nn.functional.normalize(x)
    own, starts = torch.arange(len(x), device=x.device), sizes.cumsum() - sizes
    found = own[:, None].repeat(1, loops + others)
    for size in np.unique(sizes).tolist() if others else ():  # the sets of one size are searched together
        rows = torch.from_numpy(starts[sizes == size, None] + np.arange(size)).to(x.device)
        search = _nearest_by_tree if _suits_a_tree(x, size) else _nearest_by_pairs
        found[rows, int(loops) :] = search(x[rows], others) + rows[:, :1, None]
    return found.flatten(), own.repeat_interleave(found.shape[1])


def within(x: Tensor, radius: float, p: float, loops: bool, compute_mode: str) -> tuple[Tensor, Tensor]:
    """`(src, dst)` of the pairs that are at most `radius` apart, sorted."""
    count, own = len(x), torch.arange(len(x), device=x.device)
    if p >= 1 and _suits_a_tree(x, count):
        tree = _tree(x)
        check_count(int(tree.count_neighbors(tree, radius, p)) - count, "radius_graph: the number of edges")
        pairs = torch.from_numpy(tree.query_pairs(radius * _SLACK, p, output_type="ndarray")).long()
        u, v = pairs[lengths(x, pairs[:, 0], pairs[:, 1], p) <= radius].T
        codes = torch.cat([u * count + v, v * count + u, own[: count * loops] * (count + 1)])
        codes.numpy().sort()  # which is quicker than torch's
        return codes // count, codes % count
    parts, total = [], 0
    for rows in own.split(max(1, _at_a_time(x) // count)):
        is_near = torch.cdist(x[rows], x, p, compute_mode) <= radius
        is_near[own[: len(rows)], rows] = bool(loops)
        parts.append(pairs := is_near.nonzero())
        pairs[:, 0] += rows[0]
        check_count(total := total + len(pairs), "radius_graph: the number of edges so far")
    src, dst = torch.cat(parts).T
    return src, dst


def lengths(x: Tensor, src: Tensor, dst: Tensor, p: float) -> Tensor:
    step = max(1, _at_a_time(x) // x.shape[1])
    pieces = zip(src.split(step), dst.split(step), strict=True)
    return torch.cat([torch.linalg.vector_norm(x[u] - x[v], p, dim=1) for u, v in pieces])


def _nearest_by_pairs(sets: Tensor, k: int) -> Tensor:
    """For `(sets, points, dimensions)`: the `k` nearest other points of each, as positions in its set."""
    count, most = sets.shape[1], _at_a_time(sets)
    sets = sets - sets.mean(1, keepdim=True)  # far from the origin, the products below would lose the distances
    found = torch.empty((*sets.shape[:2], k), dtype=torch.int64, device=sets.device)
    together, rows = max(1, most // count**2), max(1, most // count)
    for points, out in zip(sets.split(together), found.split(together), strict=True):
        squares = points.square().sum(2)[:, None]
        for start in range(0, count, rows):
            # A squared distance, less the square of the row's own point, which does not change the order.
            with torch.autocast(sets.device.type, enabled=False):
                scores = torch.baddbmm(squares, points[:, start : start + rows], points.mT, alpha=-2)
            scores.diagonal(start, 1, 2).fill_(torch.inf)
            out[:, start : start + rows] = scores.topk(k, largest=False).indices
    return found


def _nearest_by_tree(sets: Tensor, k: int) -> Tensor:
    found = np.stack([_tree(x).query(x.numpy(), k + 1, workers=torch.get_num_threads())[1] for x in sets])
    is_own = found == np.arange(sets.shape[1])[:, None]
    is_own[..., -1] |= ~is_own.any(2)  # points that coincide can crowd one out of its own list
    return torch.from_numpy(found[~is_own].reshape(*sets.shape[:2], k))


def _suits_a_tree(x: Tensor, count: int) -> bool:
    is_low = x.is_cpu and count >= TREE_FROM and x.shape[1] <= _TREE_DIMENSIONS
    return is_low and importlib.util.find_spec("scipy") is not None


def _tree(x: Tensor) -> Any:
    from scipy.spatial import KDTree

    return KDTree(x.numpy())


def _at_a_time(x: Tensor) -> int:
    return MOST_DISTANCES if x.is_cpu else MOST_DISTANCES * _MORE_ON_A_GPU
