"""The operators. Arrays in give arrays out; if an operand is a lazy Value, so is the result.

Most are DGL's names for a case of `gspmm` or `gsddmm`, such as `u_mul_e_sum`, `copy_u_max` and `u_dot_v`. In those, `u`
is an edge's source, `e` the edge itself and `v` its destination. Torch tensors carry gradients through all of them.
"""

from collections.abc import Callable
from typing import Any

from fanin import dgl_names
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
dgl_names.also_at(__name__, "edge_softmax", "gather_mm", "sddmm", "spmm")


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in NAMED_FORMS:
        raise AttributeError(f"fanin.ops has no operator {name!r}")
    return NAMED_FORMS[name]


def __dir__() -> list[str]:
    return __all__
