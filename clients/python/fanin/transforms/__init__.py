"""New graphs from old ones."""

import functools

from fanin import dgl_names, moved
from fanin.transforms.callables import (
    AddReverse,
    AddSelfLoop,
    BaseTransform,
    Compose,
    DropEdge,
    DropNode,
    KHopGraph,
    LineGraph,
    RemoveSelfLoop,
    ToSimple,
)

__all__ = [
    "AddReverse",
    "AddSelfLoop",
    "BaseTransform",
    "Compose",
    "DropEdge",
    "DropNode",
    "KHopGraph",
    "LineGraph",
    "RemoveSelfLoop",
    "ToSimple",
]

dgl_names.also_at(__name__, "functional", "module", "to_block")
__getattr__ = functools.partial(moved.attribute, "transforms")
