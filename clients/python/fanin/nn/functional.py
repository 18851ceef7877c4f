"""DGL's `nn.functional`."""

from collections.abc import Mapping
from typing import Any

from fanin import ops
from fanin.base import ALL
from fanin.handles import Graph


def edge_softmax(graph: Graph, logits: Any, eids: Any = ALL, norm_by: str = "dst") -> Any:
    """Normalise edge scores among the edges that share an endpoint, as `fanin.ops.edge_softmax` does.

    Args:
        logits: One row per edge, in upload order. On a heterograph, a dict by relation.
        eids: Only these edges take part, and `logits` has one row for each of them. By default, all.
        norm_by: `dst` groups a node's incoming edges, `src` its outgoing ones.

    Returns:
        The shape of `logits`. On a heterograph it is a dict by each relation's triple, as in DGL, and not by its name.

    Examples:
        >>> g = fanin.graph(([0, 0, 1], [1, 2, 2]))
        >>> fanin.nn.functional.edge_softmax(g, torch.tensor([7.0, 3.0, 3.0]))
        tensor([1.0000, 0.5000, 0.5000])
    """
    out = ops.edge_softmax(graph, logits, eids, norm_by)
    return {graph.to_canonical_etype(key): x for key, x in out.items()} if isinstance(out, Mapping) else out
