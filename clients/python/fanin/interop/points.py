"""Graphs that join points to those near them, as DGL makes them. They are embedded, on the points' device."""

import numbers
import warnings
from typing import Any

import numpy as np

from fanin import arrays, optional
from fanin.errors import FaninWarning, InvalidArgument, quote, require_choice
from fanin.graphs.host_graph import HostGraph
from fanin.handles import Graph
from fanin.interop.dgl_rules import as_dgl_graph
from fanin.protocol.commands import HOMOGENEOUS, check_count
from fanin.torch_hooks.dynamo import opaque

_ALGORITHMS = ("bruteforce-blas", "bruteforce", "bruteforce-sharemem", "kd-tree", "nn-descent")
_COMPUTE_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")


@opaque
def knn_graph(
    x: Any, k: int, algorithm: str = "bruteforce-blas", dist: str = "euclidean", exclude_self: bool = False
) -> Graph:
    """A graph with an edge into each point from each of its `k` nearest, the nearest first.

    It holds a bounded number of distances at a time. If SciPy is installed, many points of few dimensions on the CPU
    are searched with a k-d tree.

    Args:
        x: `(points, dimensions)`, or `(sets, points, dimensions)` for a batch with a graph for each set.
        k: If there are too few points, it is lowered, with a warning.
        algorithm: One of DGL's names. Each gives the exact neighbours, by the method that suits the points.
        dist: `euclidean` or `cosine`.
        exclude_self: Whether a point is left out of its own neighbours. It still has `k` of them.

    Examples:
        >>> fanin.knn_graph(torch.tensor([[0.0], [1.0], [5.0]]), 1, exclude_self=True).edges()
        (tensor([1, 0, 1]), tensor([0, 1, 2]))
    """
    points = _points("knn_graph", x, 2, 3)
    sizes = np.full(len(points) if points.ndim == 3 else 1, points.shape[-2])
    return _nearest("knn_graph", points.flatten(0, -2), k, sizes, algorithm, dist, exclude_self)


@opaque
def segmented_knn_graph(
    x: Any, k: int, segs: Any, algorithm: str = "bruteforce-blas", dist: str = "euclidean", exclude_self: bool = False
) -> Graph:
    """Like `knn_graph`, for sets of points of different sizes. It gives a batch with a graph for each set.

    Args:
        x: `(points, dimensions)`, with the sets end to end.
        k: If the smallest set has too few points, it is lowered for all, with a warning.
        segs: How many points each set has.
        algorithm: With `dist` and `exclude_self`, as for `knn_graph`.

    Examples:
        >>> g = fanin.segmented_knn_graph(torch.tensor([[0.0], [1.0], [2.0], [4.0], [9.0]]), 2, [2, 3])
        >>> g.batch_num_edges()
        tensor([4, 6])
    """
    points, sizes = _points("segmented_knn_graph", x, 2), arrays.as_positions(segs, "segmented_knn_graph: 'segs'")
    if sizes.sum() != len(points) or sizes.min() < 1:
        raise InvalidArgument(
            f"segmented_knn_graph: 'segs' is {quote(sizes.tolist())}; it must share out the {len(points)} points, "
            "with at least one for each set"
        )
    return _nearest("segmented_knn_graph", points, k, sizes.astype(np.int64), algorithm, dist, exclude_self)


@opaque
def radius_graph(
    x: Any,
    r: float,
    p: float = 2,
    self_loop: bool = False,
    compute_mode: str = "donot_use_mm_for_euclid_dist",
    get_distances: bool = False,
) -> Any:
    """A graph with an edge each way between points that are at most `r` apart, sorted by source and destination.

    It searches as `knn_graph` does, so its memory grows with the edges and not with the pairs of points.

    Args:
        x: `(points, dimensions)`.
        r: The radius, above 0.
        p: Distances are by the p-norm.
        self_loop: Whether each point has an edge to itself.
        compute_mode: As for `torch.cdist`, where all pairs are compared.
        get_distances: Whether to return each edge's length too, with its gradient.

    Returns:
        The graph, or `(graph, distances)`, whose distances have the shape `(edges, 1)`.

    Examples:
        >>> g, distances = fanin.radius_graph(torch.tensor([[0.0], [1.0], [5.0]]), 2.0, get_distances=True)
        >>> g.edges(), distances.tolist()
        ((tensor([0, 1]), tensor([1, 0])), [[1.0], [1.0]])
    """
    points = _points("radius_graph", x, 2)
    from fanin.interop import nearby  # it needs torch

    if not (isinstance(r, numbers.Real) or (arrays.is_array(r) and r.ndim == 0)) or not float(r) > 0:
        raise InvalidArgument(f"radius_graph: 'r' is {quote(r)}; pass a number above 0")
    if not isinstance(p, numbers.Real) or not float(p) >= 0:
        raise InvalidArgument(f"radius_graph: 'p' is {quote(p)}; pass a number of 0 or more")
    require_choice("radius_graph: 'compute_mode'", compute_mode, _COMPUTE_MODES)
    src, dst = nearby.within(points.detach(), float(r), float(p), self_loop, compute_mode)
    g = as_dgl_graph(HostGraph({HOMOGENEOUS: (src, dst)}, {HOMOGENEOUS[0]: len(points)}, "int64"), points.device)
    return (g, nearby.lengths(points, src, dst, float(p))[:, None]) if get_distances else g


def _points(name: str, x: Any, *ranks: int) -> Any:
    optional.require_torch(name)
    points = arrays.to_torch(arrays.as_array(x, f"{name}: 'x'"))
    if points.ndim not in ranks or not points.numel():
        raise InvalidArgument(f"{name}: 'x' has shape {tuple(points.shape)}; pass one or more points, with a row each")
    if not points.isfinite().all():
        raise InvalidArgument(f"{name}: 'x' holds NaN or an infinity, which is at no distance from anything")
    if points.is_floating_point():
        return points if points.element_size() >= 4 else points.float()
    return points.double()


def _nearest(name: str, x: Any, k: int, sizes: np.ndarray, algorithm: str, dist: str, exclude_self: bool) -> Graph:
    from fanin.interop import nearby  # it needs torch

    require_choice(f"{name}: 'algorithm'", algorithm, _ALGORITHMS)
    require_choice(f"{name}: 'dist'", dist := dist.lower() if isinstance(dist, str) else dist, ["euclidean", "cosine"])
    loops = int(not exclude_self)
    if (k := arrays.as_count(k, f"{name}: 'k'")) < loops:
        raise InvalidArgument(f"{name}: 'k' is 0; pass 1 or more")
    if k > (most := int(sizes.min()) - 1 + loops):
        warnings.warn(f"{name}: 'k' is {k}, but a point can have only {most} neighbours", FaninWarning, stacklevel=4)
        k = most
    check_count(k * len(x), f"{name}: the number of edges")
    src, dst = nearby.nearest(x.detach(), sizes, k - loops, bool(loops), is_cosine=dist == "cosine")
    found = HostGraph({HOMOGENEOUS: (src, dst)}, {HOMOGENEOUS[0]: len(x)}, "int64")
    if len(sizes) > 1:
        found.batch_sizes = {HOMOGENEOUS[0]: sizes.tolist(), HOMOGENEOUS: (k * sizes).tolist()}
    return as_dgl_graph(found, x.device)
