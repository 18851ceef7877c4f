"""Takes a selection to a GPU in one copy: its ids, its relations as the host has sorted them, and what to gather."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fanin.ir import Node, postorder
from fanin_kernels.structure import adjacency
from fanin_kernels.structure.adjacency import Adjacency, Side
from fanin_kernels.targets.target import Placed, Target
from fanin_service.compiler.plan import Plan, Stage, Step, inputs_of
from fanin_service.compiler.selection import is_stack
from fanin_service.runtime import steps
from fanin_service.runtime.bindings import Bindings
from fanin_service.store.model.gather import Gather
from fanin_service.store.model.relation import Planned, Relation

_FROM_IDS = ("pairs", "index")
_BY_TYPE = ("typed_matmul", "typed_outer")


class _Forms(NamedTuple):
    """What a plan reads of a relation."""

    sides: list[str]
    with_ends: bool


class Staging:
    """What a plan needs on the device before its first step."""

    def __init__(self, plan: Plan) -> None:
        readers: dict[Node, list[Step]] = defaultdict(list)
        for step in plan.steps:
            for node in inputs_of(step):
                readers[node].append(step)
        nodes = [step for step in plan.steps if isinstance(step, Node)]

        def are_ids(node: Node) -> bool:
            only_sorted = all(isinstance(step, Node) and step.op in (*_FROM_IDS, "segments") for step in readers[node])
            return only_sorted and node not in plan.outputs

        self.domains = [node for node in postorder(plan.outputs) if node.op == "rows"]
        self.inputs = {node: are_ids(node) for node in nodes if node.op == "input"}
        self.relations = {node: _forms(readers[node]) for node in nodes if node.op in _FROM_IDS and not is_stack(node)}


class Shipment:
    """One run's inputs and relations. Send its `arrays`, `fill` rooms with the rows, and then take its `values`.

    Args:
        is_padded: Whether the field is, so that the relations must have launches of a fixed size too.
    """

    def __init__(self, staging: Staging, bound: Bindings, is_padded: bool = False) -> None:
        self._bound, target = bound, bound.target
        self._ids: dict[Node, Tensor] = {}  # they stay where they are
        self._tensors: dict[Node, Tensor] = {}
        self._relations: dict[Node, tuple[Relation, Planned]] = {}
        self.gathers: dict[Node, Gather] = {}
        for node, are_ids in staging.inputs.items():
            rows = bound.selected_rows(node, are_ids)
            if rows is not None and target.holds(rows.base):
                self.gathers[node] = rows
            else:
                tensor = bound.tensor(node, on_device=False) if rows is None else rows.in_place()
                (self._ids if are_ids else self._tensors)[node] = tensor
        for node, forms in staging.relations.items():
            ends = [self._on_host(given) for given in inputs_of(node)]
            if len(known := [ids for ids in ends if ids is not None]) == len(ends):
                relation = steps.relation_between(bound, node, known)
                planner = _padded_planner(node) if is_padded else adjacency.plan_on_host
                self._relations[node] = relation, relation.plan(*forms, planner)
        self.has_every_relation = len(self._relations) == len(staging.relations)

    def arrays(self) -> list[Tensor]:
        """In a padded field, all but those of the gathers, which come last, have sizes that follow from its counts."""
        planned = [array for _, each in self._relations.values() for array in each.arrays()]
        return [*self._tensors.values(), *planned, *(x for rows in self.gathers.values() for x in rows.arrays())]

    def rooms(self) -> dict[Node, Tensor]:
        return {node: steps.empty(self._bound, node) for node in self.gathers}

    def fill(self, rooms: Mapping[Node, Tensor], placed: Placed) -> None:
        for node, rows in self.gathers.items():
            rows.fill(rooms[node], placed)

    def values(self, rooms: Mapping[Node, Tensor], placed: Placed) -> dict[Node, Any]:
        for relation, planned in self._relations.values():
            relation.receive(planned, placed)
        relations = {node: relation for node, (relation, _) in self._relations.items()}
        return {**self._ids, **{node: placed(x) for node, x in self._tensors.items()}, **rooms, **relations}

    def deliver(self) -> dict[Node, Any]:
        """All of that, into new memory."""
        rooms, placed = self.rooms(), self._bound.target.send(self.arrays())
        self.fill(rooms, placed)
        return self.values(rooms, placed)

    def _on_host(self, node: Node) -> Tensor | None:
        """Some ids, if the host can have them with no wait."""
        node, bound = steps.viewed(node) if node.op == "align" else node, self._bound
        if node.op == "positions":
            return torch.arange(bound.count(node.rows), dtype=steps.dtype_of(node), device="cpu")
        if node.op == "join_rows":
            parts = [ids for ids in map(self._on_host, node.args) if ids is not None]
            return torch.cat(parts) if len(parts) == len(node.args) else None
        if node.op != "input":
            return None
        ids = self._ids.get(node, self._tensors.get(node))
        if ids is None and (rows := bound.selected_rows(node, True)) and not bound.target.holds(rows.base):
            ids = rows.in_place()
        return ids if ids is not None and ids.is_cpu and not bound.target.holds(ids) else None


def _forms(readers: list[Step]) -> _Forms:
    sides, with_ends = set(), False
    for step in readers:
        if isinstance(step, Stage):
            sides.add(step.side)
        elif step.op in (*_BY_TYPE, "degree", "edge_order"):
            sides.add(step.attrs.get("side", "dst"))
        else:
            with_ends = True
    return _Forms(sorted(sides), with_ends)


def _padded_planner(relation: Node) -> Callable[[Target, Side], Adjacency]:
    return lambda target, side: adjacency.plan_padded(target, side, has_sink=relation.op == "pairs")
