"""DGL's random walks. The engine's sampler takes each step for all the walks, so the graph is never fetched."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.arrays import Array
from fanin.errors import InvalidArgument
from fanin.graphs import selections
from fanin.graphs.core import require_graph
from fanin.graphs.field_views import FieldReader
from fanin.graphs.graph_types import Relation
from fanin.ir.rules import EdgeType
from fanin.protocol import drawing
from fanin.sampling.samples import Sample
from fanin.torch_hooks.dynamo import opaque

_SPARE_DRAWS = 2**12  # take less time than another request


@opaque
def random_walk(
    g: Any,
    nodes: Any,
    *,
    metapath: Sequence[Relation] | None = None,
    length: int | None = None,
    prob: str | None = None,
    restart_prob: Any = None,
    return_eids: bool = False,
) -> tuple[Array, ...]:
    """Walk from each of `nodes` along random out-edges. It follows `fanin.seed`, or else `torch.manual_seed`.

    Args:
        nodes: Where the walks start. A node may be there many times, and each of its walks is drawn by itself.
        metapath: The relation of each step. A graph of several types needs it.
        length: The number of steps, in place of `metapath`.
        prob: The edge field to draw by. A weight of 0 is never drawn, and a relation that lacks it is uniform.
        restart_prob: The chance that a walk ends before a step, or an array with one for each step.
        return_eids: Whether to return the edges too.

    Returns:
        `(traces, types)`, or `(traces, eids, types)`. A row of `traces` has the positions of a walk's nodes, and a row
        of `eids` its edges, with -1 once it has ended. `types` has each column's position in `g.ntypes`.

    Examples:
        >>> g = fanin.graph(([0, 1], [1, 2]))
        >>> fanin.sampling.random_walk(g, [0, 1], length=2)[0].tolist()
        [[0, 1, 2], [1, 2, -1]]
    """
    steps = _steps(require_graph("random_walk", "g", g), metapath, length)
    ntypes = [steps[0][0] if steps else g.types.node(), *(etype[2] for etype in steps)]
    starts = selections.nodes(FieldReader(g), ntypes[0], nodes, "random_walk: 'nodes'")
    chances, random = _chances(restart_prob, len(steps)), np.random.default_rng(drawing.seed_of(None))
    traces, eids = (np.full((len(starts), len(steps) + more), -1, g.id_dtype) for more in (1, 0))
    traces[:, 0], walking = starts, np.arange(len(starts))
    for i, etype in enumerate(steps):
        if not len(walking := walking[random.random(len(walking)) >= chances[i]]):
            break
        traces[walking, i + 1], eids[walking, i] = _step(g, etype, traces[walking, i], prob, random)
        walking = walking[eids[walking, i] >= 0]
    types = np.array([g.types.nodes.index(ntype) for ntype in ntypes])
    return tuple(map(g.as_ids, (traces, eids, types) if return_eids else (traces, types)))


def pack_traces(traces: Any, types: Any) -> tuple[Array, ...]:
    """Join the walks that `random_walk` gives end to end, without their -1s.

    Args:
        traces: A row of nodes for each walk.
        types: The node type of each column.

    Returns:
        `(nodes, types, lengths, offsets)`. The last two say how long each walk is, and where it starts.

    Examples:
        >>> fanin.sampling.pack_traces(torch.tensor([[0, 1, 2], [1, 2, -1]]), torch.tensor([0, 0, 0]))
        (tensor([0, 1, 2, 1, 2]), tensor([0, 0, 0, 0, 0]), tensor([3, 2]), tensor([0, 3]))
    """
    rows = arrays.to_numpy(arrays.as_array(traces, "pack_traces: 'traces'"))
    columns = arrays.as_positions(types, "pack_traces: 'types'")
    if rows.shape[1:] != columns.shape:
        raise InvalidArgument(f"pack_traces: 'traces' has shape {rows.shape}; it needs (walks, {len(columns)})")
    is_real = rows >= 0
    lengths = is_real.sum(1)
    packed = rows[is_real], columns[is_real.nonzero()[1]], lengths, lengths.cumsum() - lengths
    return tuple(arrays.to_device(x, traces.device) for x in packed) if arrays.is_torch(traces) else packed


def _steps(g: Any, metapath: Any, length: Any) -> list[EdgeType]:
    if metapath is None:
        if not g.is_homogeneous or length is None:
            raise InvalidArgument("random_walk: pass 'metapath', or on a graph of one type and one relation 'length'")
        return g.types.relations * arrays.as_count(length, "random_walk: 'length'")
    return g.types.path(metapath, "random_walk: 'metapath'")


def _chances(given: Any, count: int) -> list[float]:
    label = "random_walk: 'restart_prob'"
    if given is None or isinstance(given, numbers.Real):
        return [drawing.chance(given or 0, label)] * count
    chances = arrays.to_numpy(arrays.as_array(given, label))
    if chances.ndim != 1 or len(chances) < count:
        raise InvalidArgument(f"{label} has shape {chances.shape}; pass a number, or one for each of {count} steps")
    return [drawing.chance(each, f"an entry of {label}") for each in chances.tolist()]


def _step(g: Any, etype: EdgeType, at: np.ndarray, prob: str | None, random: np.random.Generator) -> np.ndarray:
    """Two rows: the node that each walk goes to and the edge that it takes, or -1.

    The sampler draws once for a node, however often it is named, so a node is asked for as many edges as it has walks.
    A request has one fanout, so those counts are rounded up, to keep the requests few.
    """
    order = np.argsort(at, kind="stable")
    firsts = np.flatnonzero(np.diff(at[order], prepend=-1))
    nodes, crowds = at[order[firsts]], np.diff(firsts, append=len(at))
    rounded = 4 ** np.ceil(np.log2(crowds) / 2).astype(np.int64)
    fanouts = np.minimum(np.maximum(rounded, _SPARE_DRAWS // len(nodes)), crowds.max())
    owners = np.arange(len(nodes)).repeat(crowds)
    turns, taken = np.arange(len(at)) - firsts[owners], np.full((2, len(at)), -1)
    for fanout in np.unique(fanouts).tolist():
        asked, seed = np.flatnonzero(fanouts == fanout), int(random.integers(2**62))
        how: dict[str, Any] = {"prob": prob, "replace": True, "side": "src", "by_position": True}
        sample = Sample(g, {etype[0]: nodes[asked]}, [fanout], seed, etype, **how)
        (block,), met = sample.edges[etype], arrays.to_numpy(sample.nodes[etype[2]]["nodes"])
        src, dst, ids = (arrays.to_numpy(block[part]) for part in ("src", "dst", "edge_ids"))
        rows = np.full(len(nodes), -1)  # a node has a whole row of draws, or none
        rows[asked[src[::fanout]]] = np.arange(len(src) // fanout)
        draws = np.arange(len(src)).reshape(-1, fanout)
        if prob is not None:  # weighted draws come sorted
            draws = random.permuted(draws, axis=1)
        walks = np.flatnonzero(rows[owners] >= 0)
        picks = draws[rows[owners[walks]], turns[walks]]
        taken[:, order[walks]] = met[dst[picks]], ids[picks]
    return taken
