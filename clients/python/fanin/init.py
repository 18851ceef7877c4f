"""DGL's initialisers, for `Graph.set_n_initializer` and `Graph.set_e_initializer`."""

import sys
from typing import Any

import numpy as np

from fanin.arrays import Array

__all__ = ["base_initializer", "zero_initializer"]


def base_initializer(shape: tuple[int, ...], dtype: Any, ctx: Any, id_range: slice) -> Array:
    """The form of an initialiser, which gives the rows of a field that nothing else has set. It only raises.

    Args:
        shape: Of the array to return. Its first axis is the number of rows.
        dtype: The field's dtype: torch's if the graph's arrays are torch, and else NumPy's.
        ctx: The graph's device.
        id_range: The slice of the nodes or edges that the rows are for.

    Examples:
        >>> def ones(shape, dtype, ctx, id_range):
        ...     return torch.ones(shape, dtype=dtype, device=ctx)
        >>> fanin.graph(([0], [1])).set_n_initializer(ones)
    """
    raise NotImplementedError("base_initializer only shows an initialiser's arguments; pass a function that takes them")


def zero_initializer(shape: tuple[int, ...], dtype: Any, ctx: Any, id_range: slice) -> Array:
    """Zeros, which is the default. `shape`, `dtype`, `ctx` and `id_range` are as for `base_initializer`.

    Examples:
        >>> fanin.init.zero_initializer((2,), torch.float32, "cpu", slice(0, 2))
        tensor([0., 0.])
    """
    torch = sys.modules.get("torch")
    if torch and isinstance(dtype, torch.dtype):
        return torch.zeros(shape, dtype=dtype, device=ctx)
    return np.zeros(shape, dtype)
