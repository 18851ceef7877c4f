"""Runs one stage of a plan, in whichever order of edges suits its operands and its relation."""

import math
from typing import Any

from torch import Tensor

from fanin.ir import Node, dtypes
from fanin_kernels import edge_copies, softmax_sweep
from fanin_kernels.stage import StageKernel
from fanin_kernels.target import Target
from fanin_service.compiler.plan import Stage
from fanin_service.compiler.terms import Role
from fanin_service.runtime import steps
from fanin_service.runtime.bindings import Bindings
from fanin_service.store.relation import Relation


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
        reads, writes = [target.as_operand(values[node]) for node in self._inputs], []
        for node, dtype in self._outputs:
            writes.append(values.setdefault(node, target.empty(bound.shape(node), dtype)))
        if stage.relation is None:
            self._kernel.over_rows(bound.count(stage.rows), reads, writes, stage.scalars)
        else:
            self._over_edges(values[stage.relation], reads, writes)

    def _over_edges(self, relation: Relation, reads: list[Tensor], writes: list[Tensor]) -> None:
        target, stage, side = self._target, self._stage, self._stage.side
        num_rows = relation.counts[side]
        if softmax_sweep.serves(target, stage.functor, num_rows, relation.num_edges) and not relation.is_sorted(side):
            softmax_sweep.softmax(target, relation.endpoints(side), num_rows, reads[0], writes[0])
            return
        rows, in_walk_order = relation.adjacency(side), False
        is_scattered = rows.num_edges >= target.copies_from_edges and rows.edge_ids.numel()
        if not self._kernel.goes_abreast(rows.num_edges):
            rows = relation.walk(side, self._neighbour_bytes, self._edge_bytes)
        if self._weights and is_scattered:
            copies = {
                i: copy for i in self._weights if (copy := rows.edge_copies.of(reads[i], rows.edge_ids)) is not None
            }
            if in_walk_order := len(copies) == len(self._weights):
                reads = [copies.get(i, given) for i, given in enumerate(reads)]
        self._kernel.over_edges(rows, reads, writes, stage.scalars, in_walk_order)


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
