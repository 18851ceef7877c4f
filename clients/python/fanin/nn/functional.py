"""DGL's `nn.functional`."""

from collections.abc import Mapping
from typing import Any

from fanin import ops
from fanin.base import ALL
from fanin.handles import Graph


def edge_softmax(graph: Graph, logits: Any, eids: Any = ALL, norm_by: str = "dst") -> Any:
    """`ops.edge_softmax`, except that on a heterograph the result is keyed by each relation's triple."""
    out = ops.edge_softmax(graph, logits, eids, norm_by)
    return {graph.to_canonical_etype(key): x for key, x in out.items()} if isinstance(out, Mapping) else out
