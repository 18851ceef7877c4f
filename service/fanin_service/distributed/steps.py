"""The steps that only a worker runs."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from fanin.ir import Node
from fanin.ir.rules import parts_of
from fanin.protocol.commands import Binding, GraphRef
from fanin.protocol.descriptions import frame_of
from fanin_service.distributed.mesh import Mesh
from fanin_service.distributed.shard import Fold, Shard, State
from fanin_service.runtime.bindings import Bindings
from fanin_service.runtime.steps import empty, step
from fanin_service.store.model.gather import as_bytes
from fanin_service.store.model.graph import StoredGraph


class ShardBindings(Bindings):
    def __init__(self, mesh: Mesh, shard: Shard, bindings: Sequence[Binding]) -> None:
        super().__init__(mesh.target, cast(Any, None), bindings, shard.derived)
        self.mesh, self.shard = mesh, shard

    def _resolve(self, ref: GraphRef) -> StoredGraph:
        return self.shard.graph


def _winners(better: Any, held: State, offered: State) -> State:
    """As in csrc/common/reducers.h: a NaN beats every number, and the lowest edge id wins a tie."""
    (a, a_id), (b, b_id) = held, offered

    def beats(x: Tensor, y: Tensor) -> Tensor:
        return better(x, y) | (x.isnan() & ~y.isnan())

    takes = (b_id >= 0) & ((a_id < 0) | beats(b, a) | (~beats(a, b) & (b_id < a_id)))
    return torch.where(takes, b, a), torch.where(takes, b_id, a_id)


def _softmaxes(held: State, offered: State) -> State:
    """A row is its peaks, and then its scales: 1 over the mass, or 0 where there is none."""
    (a_peak, a_scale), (b_peak, b_scale) = held[0].unbind(-2), offered[0].unbind(-2)
    peak = torch.maximum(a_peak, b_peak)

    def mass(own_peak: Tensor, scale: Tensor) -> Tensor:
        return ((own_peak - peak).exp() / scale).masked_fill_(scale == 0, 0)

    total = mass(a_peak, a_scale) + mass(b_peak, b_scale)
    return [torch.stack([peak, total.reciprocal().masked_fill_(total == 0, 0)], -2)]


# Any other merger is one of torch's functions of two tensors.
_FOLDS: dict[str, Fold] = {
    "argmax": functools.partial(_winners, torch.gt),
    "argmin": functools.partial(_winners, torch.lt),
    "softmax": _softmaxes,
}


@step
def _merge(bound: ShardBindings, node: Node, *state: Tensor) -> Tensor:
    merger, serial = node.attrs["merger"], node.attrs["serial"]
    fold = _FOLDS.get(merger) or (lambda held, offered: [getattr(torch, merger)(held[0], offered[0])])
    if node.args[-1].op == "degree":  # the rest are overwritten, but a worker's own degrees are read again
        state = (state[-1].clone(),)
    if node.domain is None or parts_of(node.domain)[0].op != "nodes":
        with bound.mesh.exchange(serial):  # every worker folds in the same order, and so has the same bits
            by_worker: list[State] = list(zip(*(bound.mesh.everyones(x).unbind() for x in state), strict=True))
        return state[-1].copy_(functools.reduce(fold, by_worker)[-1])
    counts = list(map(bound.count, parts_of(node.domain)))
    for domain, *partial in zip(parts_of(node.domain), *(x.split(counts) for x in state), strict=True):
        bound.shard.replicas[frame_of(domain)].merge(partial, fold, serial)
    return state[-1]


@step
def _find(bound: ShardBindings, node: Node, ids: Tensor, table: Tensor) -> Tensor:
    absent = len(table) if node.attrs["past_end"] else -1
    if not len(table):
        return empty(bound, node).fill_(absent)
    rising, order = table.sort() if (table[1:] < table[:-1]).any() else (table, None)
    flat = ids.contiguous().view(-1)
    at = torch.searchsorted(rising, flat, out_int32=True).clamp_(max=len(table) - 1)
    found = at if order is None else order.index_select(0, at).int()
    return found.masked_fill_(rising.index_select(0, at) != flat, absent).view(ids.shape)


@step
def _pick(bound: ShardBindings, node: Node, x: Tensor, positions: Tensor) -> Tensor:
    mesh, out, here = bound.mesh, empty(bound, node), (positions >= 0).nonzero().flatten()
    mine = as_bytes(x).index_select(0, positions.index_select(0, here))
    with mesh.exchange(node.attrs["serial"]):
        counts = mesh.everyones(here.new_full([1], len(here))).flatten().cpu().tolist()

        def shared(rows: Tensor) -> Tensor:
            into = bound.target.empty([sum(counts), *rows.shape[1:]], rows.dtype)
            return mesh.swap(into, torch.cat([rows] * mesh.size), counts, [len(rows)] * mesh.size)

        as_bytes(out).index_copy_(0, shared(here), shared(mine))
    return out
