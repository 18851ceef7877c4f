"""New graphs from old ones."""

import functools

from fanin import moved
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

__getattr__ = functools.partial(moved.attribute, "transforms")
