"""Keeps the relation that was built from a tensor of ids for as long as that tensor lives.

A model passes the same index at every step, and again in backward. Comparing ids costs far less than sorting them,
and unlike torch's version counter it notices every kind of write.
"""

import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from fanin_kernels.edge_copies import are_same
from fanin_kernels.target import Target
from fanin_service.store.relation import Relation


class _Entry(NamedTuple):
    owner: weakref.ref[Tensor]
    key: Hashable
    ids: Tensor | None  # a private copy, unless they cannot change
    relation: Relation


_entries: dict[tuple[int, Hashable], _Entry] = {}


def relation_of(
    target: Target, ids: Tensor, key: Hashable, build: Callable[[], Relation], is_stored: bool = False
) -> Relation:
    """What `build` gives. Besides `ids`, it may depend only on `key`. Stored ids never change, so are not compared."""
    if ids.dtype not in (torch.int32, torch.int64):
        return build()
    identity, key = (id(ids), target.stream()), (target, key, ids.dtype, ids.device, is_stored)
    entry = _entries.get(identity)
    if entry is None or entry.key != key or (entry.ids is not None and not are_same(entry.ids, ids)):
        relation, forget = build(), _entries.pop
        owner = weakref.ref(ids, lambda _: forget(identity, None))
        entry = _entries[identity] = _Entry(owner, key, None if is_stored else ids.clone(), relation)
    return entry.relation
