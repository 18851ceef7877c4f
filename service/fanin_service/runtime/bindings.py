"""What a program's slots stand for in one run, checked against the program."""

import itertools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin import arrays
from fanin.errors import Conflict, InvalidArgument
from fanin.ir import Node
from fanin.ir.rules import parts_of
from fanin.protocol.commands import MAX_COUNT, Binding, FieldRef, GraphRef, check_count
from fanin.protocol.descriptions import frame_of
from fanin_kernels.targets.target import Target
from fanin_service.store.model.derived import Derived
from fanin_service.store.model.field import Field
from fanin_service.store.model.gather import Gather
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.ingest import members
from fanin_service.store.model.program import Program
from fanin_service.store.residency.lease import Lease

Slot = Binding | Field | Callable[..., Gather]  # the last gives a selection's rows


class Bindings:
    """Each graph is looked up once, so a run sees one version of it."""

    deployed: Program | None = None  # if they are a deployed program's
    is_selection = False  # whether the last of them are a receptive field's
    _vouched: Container[int] = ()  # the slots of ids that we numbered ourselves

    def __init__(self, target: Target, lease: Lease, bindings: Sequence[Slot], derived: Derived | None = None) -> None:
        self.target, self.derived = target, derived or lease.derived
        self._lease, self._bindings = lease, bindings
        self.is_distributed = False  # whether a graph that has been looked up is
        self._graphs: dict[str, StoredGraph] = {}
        self._graph_at: dict[Node, StoredGraph] = {}
        self._counts: dict[Node, int] = {}
        self._starts: dict[Node, list[int]] = {}

    @property
    def num_slots(self) -> int:
        return len(self._bindings)

    @property
    def slots(self) -> Sequence[Any]:
        return self._bindings

    def graph(self, node: Node) -> StoredGraph:
        graph = self._graph_at.get(node)
        if graph is None:
            graph = self._graph_at[node] = self._resolve(self._bound(node, GraphRef, "a graph"))
        return graph

    def owner_of(self, relation: Node) -> str:
        """The id of the graph whose edges these are, if they are a graph's."""
        stored = relation
        while stored.op in ("bundle", "into_groups", "of_groups"):
            stored = stored.args[0]
        return self.graph(stored.args[0]).id if stored.op == "relation" else ""

    def count(self, domain: Node) -> int:
        count = self._counts.get(domain)
        if count is None:
            count = self._counts[domain] = self._count(domain)
        return count

    def found(self, groups: Node, count: int) -> None:
        self._counts[groups] = count

    def starts(self, union: Node) -> list[int]:
        """Where each part of a union begins."""
        if union not in self._starts:
            self._starts[union] = [0, *itertools.accumulate(map(self.count, parts_of(union)[:-1]))]
        return self._starts[union]

    def check_references(self) -> None:
        """Refuse a changed graph or field even if the program does not read it, as a backward pass may not."""
        for binding in self._bindings:
            if isinstance(binding, FieldRef):
                self._resolve(binding.graph).field(binding)
            elif isinstance(binding, GraphRef):
                self._resolve(binding)

    def shape(self, node: Node) -> tuple[int, ...]:
        return node.shape if node.domain is None else (self.count(node.domain), *node.shape)

    def extended(self, more: Sequence[Slot] = (), target: Target | None = None) -> "Bindings":
        """With further slots or on another target, on the same versions of the graphs."""
        longer = Bindings(target or self.target, self._lease, [*self._bindings, *more], self.derived)
        longer._graphs, longer.is_distributed = self._graphs, self.is_distributed
        return longer

    def selecting(self, more: Sequence[Slot], vouched: Container[int], counts: Mapping[Node, int]) -> "Bindings":
        """`extended` by a receptive field. It may `vouch` for some slots, and override the `counts` of some domains."""
        longer = self.extended(more)
        longer.is_selection, longer._vouched, longer._counts = True, vouched, dict(counts)
        return longer

    def is_vouched(self, node: Node) -> bool:
        return node.op == "input" and node.attrs["slot"] in self._vouched

    def revisions(self) -> dict[str, int]:
        revised = {}
        for name, graph in self._graphs.items():
            if graph.revision:
                revised[name] = graph.revision
        return revised

    def is_field(self, node: Node) -> bool:
        return isinstance(self._bound(node, object, "a tensor"), FieldRef | Field)

    def source(self, node: Node) -> Tensor | Field:
        """What an input is bound to, checked, and where it lies. It must not be changed or returned."""
        bound = self._bindings[slot] if (slot := node.attrs["slot"]) < len(self._bindings) else None
        source: Tensor | Field
        if isinstance(bound, Tensor):
            source = bound.detach() if bound.requires_grad else bound
        elif isinstance(bound, FieldRef):
            source = self._resolve(bound.graph).field(bound)
        elif isinstance(bound, Field):  # a deployed program's table
            source = bound
        elif arrays.is_array(bound):
            source = arrays.to_torch(bound)
        elif callable(bound):  # the rows of a selection
            source = bound().onto(self.target)
        else:
            raise InvalidArgument(
                f"input {node.attrs['slot']} must be a tensor{'' if bound is None else ' or a field'}"
            )

        shape, dtype, domain = tuple(source.shape), arrays.dtype_of(source), node.domain
        if dtype != node.dtype or (shape[1:] if domain else shape) != node.shape or (domain and not shape):
            error = Conflict if isinstance(bound, FieldRef) else InvalidArgument
            wanted = [*(["rows"] if domain else []), *node.shape]
            raise error(f"{node.attrs['label']} is {dtype}{list(shape)}, but the program takes {node.dtype}{wanted}")
        if domain and shape[0] != self.count(domain):
            self.require_rows(node.attrs["label"], shape[0], domain)
        return source

    def tensor(self, node: Node, on_device: bool = True) -> Tensor:
        source = self.source(node)
        return source.tensor if isinstance(source, Field) else self.target.put(source) if on_device else source

    def rows(self, node: Node, positions: np.ndarray, are_ids: bool = False) -> Gather:
        """Some of an input's. If they `are_ids`, which the host sorts by, a GPU's field is read from a host copy."""
        source = self.source(node)
        if not isinstance(source, Field):
            return Gather(source, torch.from_numpy(positions))
        return source.gather(positions, self.target if are_ids and self.target.holds(source.base) else None)

    def selected_rows(self, node: Node, are_ids: bool) -> Gather | None:
        """If the input is some `rows` of another."""
        bound = self._bound(node, object, "a tensor")
        return bound(are_ids) if callable(bound) else None

    def require_rows(self, label: str, rows: int, domain: Node) -> None:
        if rows != (count := self.count(domain)):
            raise InvalidArgument(
                f"{label} has {rows} rows, but there are {count} {members_of(domain)}; pass one row for each"
            )

    def _count(self, domain: Node) -> int:
        if domain.op in ("nodes", "edges"):
            return self.graph(domain.args[0]).count(frame_of(domain))
        if domain.op == "one_row":
            return 1
        if domain.op == "groups":  # at most, until they are `found`
            (relation, types), side = domain.args, domain.attrs["side"]
            return min(self.count(relation.rows), self.count(relation.end(side)) * self.count(types.end("dst")))
        if domain.op == "union":
            check_count(count := sum(map(self.count, domain.args)), "the number of joined rows")
            return count
        count = self._bound(domain, int, "a row count")
        if not 0 <= count <= MAX_COUNT:
            raise InvalidArgument(f"input {domain.attrs['slot']} is {count} rows; pass 0 to {MAX_COUNT:,}")
        return count

    def _bound(self, leaf: Node, kind: type, what: str) -> Any:
        slot = leaf.attrs["slot"]
        if slot >= len(self._bindings) or not isinstance(self._bindings[slot], kind):
            raise InvalidArgument(f"input {slot} must be {what}")
        return self._bindings[slot]

    def _resolve(self, ref: GraphRef) -> StoredGraph:
        graph = self._graphs.get(ref.name)
        if graph is None or ref.id not in (None, graph.id):
            graph = self._graphs[ref.name] = self._lease.get(ref)
            self.is_distributed |= graph.placement is not None
        return graph


def members_of(domain: Node) -> str:
    return members(frame_of(domain)) if domain.op in ("nodes", "edges") else "rows"


def _check_count(bindings: Bindings, node: Node) -> None:
    if (count := bindings.count(node.args[0].rows)) != node.attrs["count"]:
        raise Conflict(f"a value had {node.attrs['count']} rows when it was used as a parameter, and has {count} now")


# What can be checked from the bindings alone, before any step runs.
ROW_CHECKS: dict[str, Callable[[Bindings, Node], None]] = {
    "align": lambda bound, node: bound.require_rows(node.attrs["label"], bound.count(node.args[0].rows), node.rows),
    "as_rows": lambda bound, node: bound.require_rows(node.attrs["label"], node.args[0].shape[0], node.rows),
    "as_parameter": _check_count,
}
