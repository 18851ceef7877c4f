"""Runs one stage of a plan, in whichever order of edges suits its operands and its relation."""

import math
from typing import Any

from torch import Tensor

from fanin.ir import Node, dtypes
from fanin_kernels.launch import softmax_sweep
from fanin_kernels.launch.stage import StageKernel
from fanin_kernels.structure import edge_copies
from fanin_kernels.targets.target import Target
from fanin_service.compiler.plan import Stage
from fanin_service.compiler.terms import Role
from fanin_service.runtime import orders, steps
from fanin_service.runtime.bindings import Bindings
from fanin_service.store.model.relation import Relation


class Launcher:
    def __init__(self, target: Target, stage: Stage) -> None:
        self._target, self._stage, self._kernel = target, stage, StageKernel(target, stage.functor)
        self._inputs = [node for node, _ in stage.reads]
        self._outputs = [(node, steps.dtype_of(node)) for node, _ in stage.writes]
        self._neighbour_bytes, self._edge_bytes = _row_bytes(stage, Role.NEIGHBOUR), _row_bytes(stage, Role.EDGE)
        self._weights = _weights(stage)
        self.nbytes = self._kernel.nbytes

    def __call__(self, bound: Bindings, values: dict[Node, Any]) -> None:
        target, stage = self._target, self._stage
        reads, writes = list(map(target.as_operand, map(values.__getitem__, self._inputs))), []
        for node, dtype in self._outputs:
            writes.append(values.setdefault(node, target.empty(bound.shape(node), dtype)))
        if stage.relation is None:
            self._kernel.over_rows(bound.count(stage.rows), reads, writes, stage.scalars)
        else:
            self._over_edges(bound, stage.relation, values[stage.relation], reads, writes)

    def _over_edges(
        self, bound: Bindings, edges: Node, relation: Relation, reads: list[Tensor], writes: list[Tensor]
    ) -> None:
        target, stage, side = self._target, self._stage, self._stage.side
        num_rows = relation.counts[side]
        if softmax_sweep.serves(target, stage.functor, num_rows, relation.num_edges) and not relation.is_sorted(side):
            softmax_sweep.softmax(target, relation.endpoints(side), num_rows, reads[0], writes[0])
            return
        rows, in_walk_order, by_length = relation.adjacency(side), False, None
        is_small = rows.num_edges < min(target.copies_from_edges, target.abreast_from_edges)
        if is_small and rows.num_edges * (self._neighbour_bytes + self._edge_bytes) < target.cluster_from_bytes:
            self._kernel.over_edges(rows, reads, writes, stage.scalars)
            return
        is_scattered = rows.num_edges >= target.copies_from_edges and rows.edge_ids.numel()
        derived, owner = bound.derived, bound.owner_of(edges)
        if not self._kernel.goes_abreast(rows.num_edges):
            rows = orders.by_community(derived, owner, relation, side, self._neighbour_bytes, self._edge_bytes) or rows
        if self._weights and is_scattered:
            copies = {i: orders.in_walking_order(derived, owner, rows, reads[i]) for i in self._weights}
            if in_walk_order := all(copy is not None for copy in copies.values()):
                reads = [given if (copy := copies.get(i)) is None else copy for i, given in enumerate(reads)]
        if self._kernel.gains_abreast(rows, in_walk_order):
            by_length = orders.by_length(derived, owner, relation, rows, self._kernel)
        self._kernel.over_edges(by_length or rows, reads, writes, stage.scalars, in_walk_order, by_length is not None)


def _row_bytes(stage: Stage, role: Role) -> int:
    nodes = [node for node, each in (*stage.reads, *stage.writes) if each is role]
    return sum(math.prod(node.shape) * dtypes.itemsize(node.dtype) for node in nodes)


def _weights(stage: Stage) -> list[int]:
    """The reads by edge, if they may be the same in the next call: narrow inputs that meet a neighbour's features."""
    by_edge = {i: node for i, (node, role) in enumerate(stage.reads) if role is Role.EDGE}
    fits = len(by_edge) <= edge_copies.MOST_TENSORS and _row_bytes(stage, Role.EDGE) <= edge_copies.MOST_ROW_BYTES
    are_given = all(steps.viewed(node).op == "input" for node in by_edge.values())
    weigh = _row_bytes(stage, Role.NEIGHBOUR) and not stage.functor.needs_edge_ids
    return list(by_edge) if fits and are_given and weigh else []
