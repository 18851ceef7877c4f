"""A device's failures, as Fanin's errors."""

import torch

from fanin.errors import FaninError, ResourceExhausted, Unavailable
from fanin_kernels.errors import KernelUnavailable

# The CUDA driver, cuBLAS and torch's CPU allocator report it as plain errors.
_OUT_OF_MEMORY = ("out of memory", "ALLOC_FAILED", "can't allocate memory", "bad_alloc")


def translated(error: Exception) -> FaninError | None:
    """None for a fault that is not expected. The result holds no traceback, and so none of a run's tensors."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return ResourceExhausted(str(error)[:300] or "out of memory")
    if isinstance(error, KernelUnavailable | RuntimeError) and any(sign in str(error) for sign in _OUT_OF_MEMORY):
        return ResourceExhausted(str(error).partition("\n")[0][:300])
    return Unavailable(str(error)) if isinstance(error, KernelUnavailable) else None
