"""A stored tensor. Changed, appended and removed rows wait beside it, until a full pass needs them merged."""

import copy
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from fanin import arrays
from fanin_kernels.targets.target import Target
from fanin_service.store.model import merges
from fanin_service.store.model.gaps import MOST_GAPS, NO_GAPS, Gaps, Removal
from fanin_service.store.model.gather import Gather, as_bytes, select_rows
from fanin_service.store.model.growth import SMALL_RUN
from fanin_service.store.model.key_index import Keys

_lineages = itertools.count()
_mirrors = WeakTensorKeyDictionary()  # of a GPU's fields of ids, which the host sorts by
_least = WeakTensorKeyDictionary()  # of each block of a field of times
_BLOCK_ROWS = 2**12


class _Patch(NamedTuple):
    """On the host."""

    rows: np.ndarray  # rising slots
    data: np.ndarray  # each row's bytes

    @classmethod
    def latest(cls, rows: np.ndarray, data: np.ndarray) -> "_Patch":
        """The last of each row."""
        distinct, from_end = np.unique(rows[::-1], return_index=True)
        return cls(distinct, data[len(rows) - 1 - from_end])

    def find(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these rows it has, and where."""
        at = np.minimum(self.rows.searchsorted(rows), len(self.rows) - 1)
        hits = np.flatnonzero(self.rows[at] == rows)
        return hits, at[hits]


class Field:
    """Its content never changes. A row that neither the base nor a patch has is 0."""

    unit: str | None = None  # if it holds dates
    categories: Keys | None = None  # if it holds their codes, which count from 1

    def __init__(self, tensor: Tensor, version: int) -> None:
        self.lineage = next(_lineages)  # which the versions that have only had rows appended share
        self.version = version  # of the graph, when the field was assigned
        self.shape, self.dtype = tuple(tensor.shape), tensor.dtype
        # One attribute, so that other threads see a merge whole. The last is where to merge, or None if it is merged.
        self._layers: tuple[Tensor, tuple[_Patch, ...], Gaps, Target | None] = tensor, (), NO_GAPS, None

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def settled_bytes(self) -> int:
        return self.shape[0] * self.row_bytes + (self.categories.settled_bytes if self.categories else 0)

    @property
    def nbytes(self) -> int:
        """With the rows that only a merge will allocate."""
        base, patches, gaps, _ = self._layers
        patched = sum(p.rows.nbytes + p.data.nbytes for p in patches if p.rows[0] < len(base))
        return self.settled_bytes + patched + len(gaps) * self.row_bytes

    @property
    def base(self) -> Tensor:
        """Which versions of a field share."""
        return self._layers[0]

    @property
    def is_merged(self) -> bool:
        return self._layers[-1] is None

    @property
    def tensor(self) -> Tensor:
        base, patches, gaps, target = self._layers
        if target is None:
            return base
        merged = target.empty(self.shape, self.dtype)
        self._fill(merged, base, patches, gaps, target)
        target.share([merged])
        self._layers = merged, (), NO_GAPS, None
        merges.note()
        return merged

    def as_of(self, version: int) -> "Field":
        same = copy.copy(self)
        same.version = version
        return same

    def coded(self, unit: str | None, categories: Keys | None) -> "Field":
        same = copy.copy(self)
        same.unit, same.categories = unit, categories
        return same

    def on_host(self, scratch: Target | None = None) -> Tensor:
        """With no merge on the device. If one is due, it is made on `scratch`, or else in new memory."""
        base, patches, gaps, target = self._layers
        if target is None:
            return base.cpu()
        out = scratch.empty(self.shape, self.dtype) if scratch else torch.empty(self.shape, dtype=self.dtype)
        return self._fill(out, base.cpu() if gaps else base, patches, gaps)

    def patched(
        self, target: Target, count: int, rows: np.ndarray | None, data: Tensor | None, version: int
    ) -> "Field":
        """With `count` rows in all, and host `data` in some. Each patch is over twice the size of the next."""
        base, patches, gaps, _ = self._layers
        result = self.as_of(version)
        if rows is not None and data is not None and data.numel():
            result.lineage = self.lineage if rows.min() >= self.shape[0] else next(_lineages)
            rows, new = gaps.slots_of(rows), as_bytes(data).numpy()
            while patches and len(patches[-1].rows) <= max(2 * len(rows), SMALL_RUN):
                (old_rows, old), patches = patches[-1], patches[:-1]
                rows, new = np.concatenate([old_rows, rows]), np.concatenate([old, new])
            patches = (*patches, _Patch.latest(rows, new))
        result.shape, result._layers = (count, *self.shape[1:]), (base, patches, gaps, target)
        return result

    def without(self, target: Target, removal: Removal) -> "Field":
        (base, patches, gaps, _), result = self._layers, copy.copy(self)
        result.shape = (self.shape[0] - len(removal.ids), *self.shape[1:])
        result._layers = base, patches, (gaps := removal.after(gaps)), target
        return result.merged() if len(gaps) > MOST_GAPS else result

    def merged(self) -> "Field":
        _ = self.tensor
        return self

    def rows_below(self, target: Target, limit: np.ndarray) -> np.ndarray:
        """Of a field of one number each. It reads only the changed rows, and the blocks that have had such a row."""
        base, patches, gaps, _ = self._layers
        if base not in _least:
            numbers = arrays.to_numpy(target.fetch([base])[0] if target.holds(base) else base).reshape(-1)
            _least[base] = np.minimum.reduceat(numbers, range(0, len(base), _BLOCK_ROWS)) if len(base) else numbers
        slots = (np.flatnonzero(_least[base] < limit)[:, None] * _BLOCK_ROWS + np.arange(_BLOCK_ROWS)).ravel()
        slots = functools.reduce(np.union1d, (patch.rows for patch in patches), slots[slots < len(base)])
        rows = gaps.ids_of(slots[~gaps.has(slots)]).astype(np.int32)
        return rows[self.read(target, rows) < limit]

    def take(self, target: Target, rows: np.ndarray) -> Tensor:
        """Some rows, at a cost that follows their number."""
        return self.gather(rows).onto(target)

    def read(self, target: Target, rows: np.ndarray) -> np.ndarray:
        """Some rows of a field of one number each, on the host."""
        is_far = target.card and target.holds(self.base)
        return arrays.to_numpy(self.gather(rows, target if is_far else None).in_place()).reshape(-1)

    def gather(self, rows: np.ndarray, mirrored_from: Target | None = None) -> Gather:
        """How to read some rows: from the device, or from a copy of that target's field which the host keeps."""
        base, patches, gaps, _ = self._layers
        rows = gaps.slots_of(rows)
        if mirrored_from:
            if base not in _mirrors:
                (_mirrors[base],) = mirrored_from.fetch([base])
            base = _mirrors[base]
        if not patches and len(base) == self.shape[0] + len(gaps):
            return Gather(base, torch.from_numpy(rows))
        found = [(patch, *patch.find(rows)) for patch in patches]
        places = functools.reduce(np.union1d, (hits for _, hits, _ in found), np.flatnonzero(rows >= len(base)))
        data = np.zeros((len(places), self.row_bytes), np.uint8)
        for patch, hits, at in found:
            data[places.searchsorted(hits)] = patch.data[at]
        return Gather(base, *map(torch.from_numpy, (np.minimum(rows, len(base) - 1), places, data)))

    @staticmethod
    def _fill(
        out: Tensor, base: Tensor, patches: tuple[_Patch, ...], gaps: Gaps, target: Target | None = None
    ) -> Tensor:
        if not out.numel():
            return out
        if gaps:
            kept = torch.from_numpy(gaps.closed(np.arange(len(base), dtype=np.int32)))
            if count := len(kept):
                select_rows(base, target.put(kept) if target else kept, out[:count])
        else:
            out[: (count := len(base))].copy_(base)
        as_bytes(out)[count:].zero_()
        for rows, data in patches:
            is_kept = ~gaps.has(rows) if gaps else slice(None)
            _put_rows(out, gaps.ids_of(rows[is_kept]).astype(np.int64), data[is_kept], target)
        return out


def _put_rows(out: Tensor, rows: np.ndarray, data: np.ndarray, target: Target | None) -> None:
    index, new = (target.put(torch.from_numpy(x)) if target else torch.from_numpy(x) for x in (rows, data))
    as_bytes(out).index_copy_(0, index, new)
