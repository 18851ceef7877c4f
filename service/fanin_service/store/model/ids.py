"""The checks that let kernels trust their indices. Each gives a private int32 copy, where the ids were read."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin import arrays
from fanin.errors import InvalidArgument
from fanin.protocol.commands import MAX_COUNT, check_count
from fanin_kernels import host_memory
from fanin_kernels.targets.target import Target
from fanin_kernels.toolchain import extension

Ids = np.ndarray | Tensor

_IN_ONE_PASS_FROM = 2**16  # ids. Fewer stay in the cache through NumPy's three passes.


def readable(target: Target, ids: arrays.Array) -> Ids:
    """A long tensor is checked on the device, if it is there or will be sorted there. Anything else is as NumPy."""
    if isinstance(ids, Tensor) and ids.dtype in (torch.int32, torch.int64):
        is_there = target.holds(ids) or not target.plans_on_host(len(ids))
        if is_there and target.builds_structure(len(ids)):
            return target.put(ids)
    return arrays.to_numpy(ids)


def count_needed(ids: Ids, label: str) -> int:
    """One more than the largest id."""
    largest = int(ids.max()) if len(ids) else -1
    if largest >= MAX_COUNT:
        raise InvalidArgument(f"{label}[{int(ids.argmax())}] is {largest}, but ids must be below {MAX_COUNT:,}")
    return max(largest + 1, 0)


def checked_ids(ids: Ids, count: int, label: str, members: str) -> Tensor:
    if isinstance(ids, Tensor):
        least, most = torch.stack(ids.aminmax()).tolist()
        if least >= 0 and most < count:
            return _as_int32(ids)
        ids = arrays.to_numpy(ids)  # the host words every refusal
    elif len(ids) >= _IN_ONE_PASS_FROM and ids.dtype in (np.int32, np.int64) and ids.flags.c_contiguous:
        check_count(len(ids), "the number of ids")
        narrowed = host_memory.empty([len(ids)], torch.int32)
        if extension.ops().narrow_ids(arrays.to_torch(ids), count, narrowed):
            return narrowed
    if len(ids) and (ids.min() < 0 or int(ids.max()) >= count):
        position = int(((ids < 0) | (ids >= count)).argmax())
        valid = f"use ids from 0 to {count - 1}" if count else "no id is valid"
        raise InvalidArgument(f"{label}[{position}] is {ids[position]}, but there are {count} {members}; {valid}")
    return _as_int32(ids)


def checked_on_host(given: Any, count: int, label: str, members: str) -> np.ndarray:
    """A caller's list or array of ids, for work that the host does."""
    return checked_ids(arrays.to_numpy(arrays.as_ids(given, label)), count, label, members).numpy()


def checked_offsets(offsets: Ids, total: int, label: str, members: str) -> Tensor:
    if isinstance(offsets, Tensor):
        if torch.stack([offsets[0], offsets[-1], (offsets[1:] < offsets[:-1]).any()]).tolist() == [0, total, 0]:
            return _as_int32(offsets)
        offsets = arrays.to_numpy(offsets)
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


def offsets_of_lengths(lengths: Ids, total: int, label: str, members: str) -> Tensor:
    if isinstance(lengths, Tensor):
        ends = lengths.cumsum(0)
        least, most, last = torch.stack([*lengths.aminmax(), ends[-1]]).tolist()
        if least >= 0 and most <= total == last:
            return _as_int32(torch.nn.functional.pad(ends, (1, 0)))
        lengths = arrays.to_numpy(lengths)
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


def _as_int32(ids: Ids) -> Tensor:
    check_count(len(ids), "the number of ids")
    if isinstance(ids, Tensor):
        return ids.to(torch.int32, memory_format=torch.contiguous_format, copy=True)
    narrowed = host_memory.empty([len(ids)], torch.int32)
    np.copyto(narrowed.numpy(), ids, casting="unsafe")
    return narrowed
