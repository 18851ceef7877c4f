"""The checks that let kernels trust their indices. Each gives a private int32 copy on the host."""

import numpy as np
import torch
from torch import Tensor

from fanin.commands import MAX_COUNT, check_count
from fanin.errors import InvalidArgument
from fanin_kernels import host_memory


def on_host(ids: Tensor) -> np.ndarray:
    return ids.detach().cpu().numpy()


def count_needed(ids: np.ndarray, label: str) -> int:
    """One more than the largest id."""
    largest = int(ids.max()) if len(ids) else -1
    if largest >= MAX_COUNT:
        raise InvalidArgument(f"{label}[{ids.argmax()}] is {largest}, but ids must be below {MAX_COUNT:,}")
    return max(largest + 1, 0)


def checked_ids(ids: np.ndarray, count: int, label: str, members: str) -> Tensor:
    if len(ids) and (ids.min() < 0 or int(ids.max()) >= count):
        position = int(((ids < 0) | (ids >= count)).argmax())
        valid = f"use ids from 0 to {count - 1}" if count else "no id is valid"
        raise InvalidArgument(f"{label}[{position}] is {ids[position]}, but there are {count} {members}; {valid}")
    return _as_int32(ids)


def checked_offsets(offsets: np.ndarray, total: int, label: str, members: str) -> Tensor:
    if not len(offsets):
        raise InvalidArgument(f"{label} is empty; it must start with 0")
    if offsets[0] != 0:
        raise InvalidArgument(f"{label}[0] is {offsets[0]}; it must be 0")
    if (falls := offsets[1:] < offsets[:-1]).any():
        at = int(falls.argmax()) + 1
        raise InvalidArgument(f"{label}[{at}] is {offsets[at]}, after {offsets[at - 1]}; offsets cannot fall")
    if int(offsets[-1]) != total:
        raise InvalidArgument(f"{label}[{len(offsets) - 1}] is {offsets[-1]}, but there are {total} {members}")
    return _as_int32(offsets)


def offsets_of_lengths(lengths: np.ndarray, total: int, label: str, members: str) -> Tensor:
    if len(lengths) and lengths.min() < 0:
        at = int((lengths < 0).argmax())
        raise InvalidArgument(f"{label}[{at}] is {lengths[at]}; a length cannot be negative")
    if len(lengths) and int(lengths.max()) > total:  # or the sum could wrap round
        at = int(lengths.argmax())
        raise InvalidArgument(f"{label}[{at}] is {lengths[at]}, but there are only {total} {members}")
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    if offsets[-1] != total:
        raise InvalidArgument(f"{label} adds up to {offsets[-1]}, but there are {total} {members}")
    return _as_int32(offsets)


def _as_int32(ids: np.ndarray) -> Tensor:
    check_count(len(ids), "the number of ids")
    narrowed = host_memory.empty([len(ids)], torch.int32)
    np.copyto(narrowed.numpy(), ids, casting="unsafe")
    return narrowed
