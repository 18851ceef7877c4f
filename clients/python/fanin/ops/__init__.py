"""The operators. Arrays in give arrays out; if an operand is a lazy Value, so is the result."""

from collections.abc import Callable
from typing import Any

from fanin.ops.graph import edge_softmax, gsddmm, gspmm
from fanin.ops.matmul import gather_mm, segment_mm
from fanin.ops.named import NAMED_FORMS
from fanin.ops.segment import scatter_add, segment_reduce, segment_softmax
from fanin.ops.sparse import csrmask, csrmm, csrsum

__all__ = [
    "csrmask",
    "csrmm",
    "csrsum",
    "edge_softmax",
    "gather_mm",
    "gsddmm",
    "gspmm",
    "scatter_add",
    "segment_mm",
    "segment_reduce",
    "segment_softmax",
]
__all__ += NAMED_FORMS


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in NAMED_FORMS:
        raise AttributeError(f"fanin.ops has no operator {name!r}")
    return NAMED_FORMS[name]


def __dir__() -> list[str]:
    return __all__
