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
from fanin_service.store.relation import Relation


class _Entry(NamedTuple):
    owner: weakref.ref[Tensor]
    key: Hashable
    ids: Tensor  # a private copy
    relation: Relation


_entries: dict[int, _Entry] = {}


def relation_of(ids: Tensor, key: Hashable, build: Callable[[], Relation]) -> Relation:
    """What `build` gives. Besides `ids`, it may depend only on `key`."""
    if ids.dtype not in (torch.int32, torch.int64):
        return build()
    identity, key = id(ids), (key, ids.dtype, ids.device)
    entry = _entries.get(identity)
    if entry is None or entry.key != key or not are_same(entry.ids, ids):
        relation, forget = build(), _entries.pop
        owner = weakref.ref(ids, lambda _: forget(identity, None))
        entry = _entries[identity] = _Entry(owner, key, ids.clone(), relation)
    return entry.relation
