"""The names of a type's nodes. Their versions share what they have in common."""

import re
from functools import cached_property
from typing import Any

import numpy as np

from fanin import arrays
from fanin.errors import InvalidArgument, NotFound, quote
from fanin.protocol.node_keys import KeyList
from fanin_service.store.model.gaps import MOST_GAPS, NO_GAPS, Gaps, Removal
from fanin_service.store.model.numbering import Numbering

_DECIMAL = re.compile(r"[-+]?[0-9]{1,19}")
_STRING_BYTES = 140  # an object, and its places in a list and a dict


class _Integers:
    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray | None]:
        order = None if (self.keys[1:] > self.keys[:-1]).all() else np.argsort(self.keys).astype(np.int32)
        return self.keys if order is None else self.keys[order], order

    @property
    def is_distinct(self) -> bool:
        keys = self._sorted[0]
        return bool((keys[1:] > keys[:-1]).all())

    @property
    def largest(self) -> int:
        return int(self._sorted[0][-1]) if len(self.keys) else -1

    def find(self, wanted: np.ndarray) -> np.ndarray:
        keys, order = self._sorted
        if not len(keys):
            return np.full(len(wanted), -1)
        at = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
        return np.where(keys[at] == wanted, at if order is None else order[at], -1)


class Keys:
    """All strings or all int64. A type with no nodes takes whichever comes first.

    Integers that came in bulk are `first`, an array. Strings, and integers added since, are `later`, in a dict.
    """

    def __init__(self, first: _Integers, later: Numbering, are_text: bool, largest: int, gaps: Gaps = NO_GAPS) -> None:
        self._first, self._later, self._are_text, self.largest, self._gaps = first, later, are_text, largest, gaps

    @classmethod
    def of(cls, keys: Any, label: str = "'keys'") -> "Keys":
        first, later = _Integers(np.empty(0, np.int64)), Numbering()
        keys = cls(first, later, False, -1).conformed(keys, label)
        if isinstance(keys, list):
            later = Numbering(keys)
        else:
            first = _Integers(keys.copy())
        if not (first.is_distinct and later.is_distinct):
            distinct = len(set(keys if isinstance(keys, list) else keys.tolist()))
            raise InvalidArgument(f"{label} has {len(keys)} entries, {distinct} distinct; pass one for each node")
        return cls(first, later, isinstance(keys, list), first.largest)

    def __len__(self) -> int:
        return len(self._first.keys) + self._later.count - len(self._gaps)

    @property
    def are_text(self) -> bool:
        return self._are_text and len(self) > 0

    @cached_property
    def are_numerals(self) -> bool:
        return self.are_text and all(map(_DECIMAL.fullmatch, self._later.items()))

    @staticmethod
    def bytes_for(count: int) -> int:
        return _STRING_BYTES * count

    @property
    def settled_bytes(self) -> int:
        return len(self) * (_STRING_BYTES if self.are_text else self._first.keys.itemsize)

    @property
    def nbytes(self) -> int:
        return self._first.keys.nbytes + _STRING_BYTES * self._later.count

    def first(self) -> str | int | None:
        return self.at(np.zeros(1, np.int64))[0] if len(self) else None

    def at(self, positions: np.ndarray) -> list[Any]:
        first, slots = self._first.keys, self._gaps.slots_of(positions).tolist()
        return [first.item(slot) if slot < len(first) else self._later.item(slot - len(first)) for slot in slots]

    def all(self) -> KeyList:
        if self.are_text:
            keys = self._later.items()
            return self._gaps.closed(np.array(keys, object)).tolist() if self._gaps else keys
        return self._gaps.closed(np.concatenate([self._first.keys, np.array(self._later.items(), np.int64)]))

    def conformed(self, given: Any, label: str, error: type[Exception] = InvalidArgument) -> KeyList:
        """A caller's keys as this kind. A decimal string stands for an integer, since JSON cannot always carry one."""
        if isinstance(given, np.ndarray) and given.dtype.kind in "UOT":
            given = given.tolist()
        elif arrays.is_array(given):
            given = arrays.to_numpy(arrays.as_ids(given, label))
            if not self.are_text and (given.dtype != np.uint64 or int(given.max(initial=0)) < 2**63):
                return given.astype(np.int64, copy=False)
            given = given.tolist()
        if not isinstance(given, list | tuple):
            raise InvalidArgument(f"{label} is {quote(given)}; pass a list of keys")
        if given and (self.are_text or not len(self)) and all(type(key) is str for key in given):
            return list(given)
        given = [key.item() if isinstance(key, np.generic) or arrays.is_torch(key) else key for key in given]
        as_text = self.are_text or (not len(self) and any(isinstance(key, str) for key in given[:1]))
        keys: list[Any] = [
            int(key) if not as_text and isinstance(key, str) and _DECIMAL.fullmatch(key) else key for key in given
        ]
        for position, key in enumerate(keys):
            if not (isinstance(key, str) if as_text else type(key) is int and -(2**63) <= key < 2**63):
                kind = "strings" if as_text else "integers of 64 bits"
                raise error(f"{label}[{position}] is {quote(key)}, which is the key of no node; the keys are {kind}")
        return keys if as_text else np.array(keys, np.int64)

    def find(self, keys: KeyList) -> np.ndarray:
        """Positions, or -1."""
        if isinstance(keys, list):
            return self._gaps.ids_of(self._present(np.fromiter(map(self._later.position, keys), np.int64, len(keys))))
        found = self._present(self._first.find(keys).astype(np.int64))
        if self._later.count and len(missing := np.flatnonzero(found < 0)):
            later = np.fromiter(map(self._later.position, keys[missing].tolist()), np.int64, len(missing))
            found[missing] = self._present(np.where(later < 0, -1, later + len(self._first.keys)))
        return self._gaps.ids_of(found)

    def _present(self, slots: np.ndarray) -> np.ndarray:
        return np.where(self._gaps.has(slots), -1, slots) if self._gaps else slots

    def positions(self, given: Any, label: str) -> np.ndarray:
        found = self.find(keys := self.conformed(given, label, NotFound))
        if len(found) and found.min() < 0:
            at = int(found.argmin())
            key = keys[at] if isinstance(keys, list) else int(keys[at])
            raise NotFound(f"{label}[{at}] is {quote(key)}, which is the key of no node")
        return found

    def extended(self, new: KeyList) -> "Keys":
        if isinstance(new, list):
            return Keys(self._first, self._later.extended(new), True, -1, self._gaps)
        largest = int(new.max(initial=self.largest))
        if len(new) > len(self):  # sorted integers take far less room, and this at least doubles them
            return Keys(_Integers(np.concatenate([self.all(), new])), Numbering(), False, largest)
        return Keys(self._first, self._later.extended(new.tolist()), False, largest, self._gaps)

    def without(self, removal: Removal) -> "Keys":
        if len(removal.ids) == len(self):
            return Keys.of([])
        left = Keys(self._first, self._later, self._are_text, self.largest, removal.after(self._gaps))
        return Keys.of(left.all()) if len(left._gaps) > MOST_GAPS else left
