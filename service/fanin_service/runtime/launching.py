"""Runs one stage of a plan, in whichever order of edges suits its operands and its relation."""

import math
from typing import Any

from torch import Tensor

from fanin.ir import Node, dtypes
from fanin_kernels.launch import dense, softmax_sweep
from fanin_kernels.launch.stage import OPERANDS_AT, StageKernel
from fanin_kernels.structure.adjacency import NOTHING
from fanin_kernels.targets.target import Target
from fanin_service.compiler.plan import Stage
from fanin_service.compiler.terms import Role
from fanin_service.runtime import orders, products, steps
from fanin_service.runtime.bindings import Bindings
from fanin_service.store.model.relation import Relation

_LIGHT_BYTES = 256  # of an edge's operands. Beyond, the time goes to fetching them, whatever the rows' lengths
_LEAST_STRIPS = 4
_NARROW_BYTES = 64  # of an edge's row of a field. Beyond, it fills the cache lines that it is read in


class Launcher:
    def __init__(self, target: Target, stage: Stage) -> None:
        self._target, self._stage, self._kernel = target, stage, StageKernel(target, stage.functor)
        self._inputs = [node for node, _ in stage.reads]
        self._outputs = [(node, steps.dtype_of(node)) for node, _ in stage.writes]
        self._neighbour_bytes, self._edge_bytes = _row_bytes(stage, Role.NEIGHBOUR), _row_bytes(stage, Role.EDGE)
        self._edge_inputs = _edge_inputs(stage)
        self._small_below = min(
            target.copies_from_edges,
            target.by_length_from_edges,
            target.sweeps_from_edges,
            target.cluster_from_bytes / max(1, self._neighbour_bytes + self._edge_bytes),
        )
        self.nbytes = self._kernel.nbytes

    def __call__(self, bound: Bindings, values: dict[Node, Any]) -> None:
        target, stage = self._target, self._stage
        reads, writes = list(map(target.as_operand, map(values.__getitem__, self._inputs))), []
        for node, dtype in self._outputs:
            writes.append(values.setdefault(node, target.empty(bound.shape(node), dtype)))
        if stage.relation is None:
            self._kernel.over_rows(bound.count(stage.rows), reads, writes, stage.scalars)
        elif (relation := values[stage.relation]).num_edges < self._small_below:
            self._kernel.over_edges(relation.adjacency(stage.side), reads, writes, stage.scalars)
        else:
            self._over_many_edges(bound, bound.owner_of(stage.relation), relation, reads, writes)

    def _over_many_edges(
        self, bound: Bindings, owner: str, relation: Relation, reads: list[Tensor], writes: list[Tensor]
    ) -> None:
        target, stage, side, derived = self._target, self._stage, self._stage.side, bound.derived
        num_rows = relation.counts[side]
        if softmax_sweep.serves(target, stage.functor, num_rows, relation.num_edges) and not relation.is_sorted(side):
            softmax_sweep.softmax(target, relation.endpoints(side), num_rows, reads[0], writes[0])
            return
        are_stored = bool(self._edge_inputs) and all(map(bound.is_field, self._edge_inputs.values()))
        given = relation.adjacency(side)
        rows = orders.by_community(derived, owner, relation, side, self._neighbour_bytes, self._edge_bytes)
        if rows is None and self._neighbour_bytes + self._edge_bytes <= _LIGHT_BYTES:
            rows = orders.by_length(derived, owner, target, given)
        rows, in_walk_order = rows or given, False
        if are_stored and rows.edge_ids.numel() and rows.num_edges >= target.copies_from_edges:
            copies = {
                i: orders.in_walking_order(derived, owner, target, rows, bound.tensor(node))
                for i, node in self._edge_inputs.items()
            }
            if in_walk_order := all(copy is not None for copy in copies.values()):
                reads = [read if (copy := copies.get(i)) is None else copy for i, read in enumerate(reads)]
        self._kernel.over_edges(rows, reads, writes, stage.scalars, in_walk_order)


class _AfterProducts(Launcher):
    """For a stage that is the epilogue of dense products. On the CPU, those need never leave the cache."""

    def __init__(self, target: Target, stage: Stage) -> None:
        super().__init__(target, stage)
        self._products = {node: products.function_of(target, node) for node in stage.products.values()}
        order = list(self._products)
        self._slots = {OPERANDS_AT + position: order.index(node) for position, node in stage.products.items()}
        self._strips_from = strips_from(target, stage)
        if self._strips_from < math.inf:
            self._multiply = target.kernel(products.dense_source(target, order[0]))

    def __call__(self, bound: Bindings, values: dict[Node, Any]) -> None:
        target, stage, rows = self._target, self._stage, bound.count(self._stage.rows)
        in_strips, made = rows >= self._strips_from, {}
        for node, multiply in self._products.items():
            if not in_strips:
                made[node] = multiply(bound, node, *map(values.__getitem__, node.args))
            elif node in stage.kept:
                made[node] = steps.empty(bound, node)
        values.update((node, made[node]) for node in stage.kept)
        reads = [
            made.get(stage.products[position], NOTHING) if position in stage.products else target.as_operand(values[x])
            for position, x in enumerate(self._inputs)
        ]
        writes = [values.setdefault(node, target.empty(bound.shape(node), dtype)) for node, dtype in self._outputs]
        if not in_strips:
            self._kernel.over_rows(rows, reads, writes, stage.scalars)
            return
        factors = [
            dense.Product(
                target.as_operand(values[node.args[0]]), target.as_operand(values[node.args[1]]), made.get(node)
            )
            for node in self._products
        ]
        epilogue = self._kernel.in_strips(rows, reads + writes, stage.scalars)
        dense.before_stage(self._multiply, factors, epilogue, self._slots, rows)


def launcher_of(target: Target, stage: Stage) -> Launcher:
    return (_AfterProducts if stage.products else Launcher)(target, stage)


def strips_from(target: Target, stage: Stage) -> float:
    """The number of rows from which a stage computes its products a strip at a time, and so does not store them."""
    nodes = set(stage.products.values())
    if len({node.dtype for node in nodes}) != 1 or not all(products.is_ours(target, node) for node in nodes):
        return math.inf
    return _LEAST_STRIPS * dense.strip_rows(sum(node.shape[0] * dtypes.itemsize(node.dtype) for node in nodes))


def _row_bytes(stage: Stage, role: Role) -> int:
    nodes = [node for node, each in (*stage.reads, *stage.writes) if each is role]
    return sum(math.prod(node.shape) * dtypes.itemsize(node.dtype) for node in nodes)


def _edge_inputs(stage: Stage) -> dict[int, Node]:
    """The reads by edge, if copies in walking order could stand in for them: narrow inputs, with no use for ids."""
    by_edge = {i: steps.viewed(node) for i, (node, role) in enumerate(stage.reads) if role is Role.EDGE}
    are_narrow = _row_bytes(stage, Role.EDGE) <= _NARROW_BYTES * len(by_edge)
    are_given = all(node.op == "input" for node in by_edge.values())
    return by_edge if are_narrow and are_given and not stage.functor.needs_edge_ids else {}
