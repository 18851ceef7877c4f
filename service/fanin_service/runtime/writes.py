"""The fields that a run stores. One that only has some rows overwritten, as by `pull`, costs only those rows."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fanin import arrays
from fanin.errors import Conflict, InvalidArgument, quote
from fanin.ir import Node
from fanin.protocol import commands
from fanin.protocol.commands import Document, FieldRef, Run
from fanin.protocol.descriptions import frame_of
from fanin_service.runtime.bindings import Bindings, members_of
from fanin_service.store.model import ids
from fanin_service.store.model.field import Field
from fanin_service.store.model.graph import FieldKey, StoredGraph
from fanin_service.store.mutate import dependents
from fanin_service.store.mutate.changes import Change, Rows
from fanin_service.store.residency.lease import Lease
from fanin_service.store.residency.memory import Shortfall


class Writes:
    """`outputs` is what must be computed for them."""

    def __init__(self, run: Run, bound: Bindings) -> None:
        nodes = run.outputs[max(0, len(run.outputs) - len(run.store)) :]
        _check(run.store, nodes, bound)
        self._graph = bound.graph(nodes[0].rows.args[0])
        self._target = self._graph.placement.mapped if self._graph.placement else bound.target
        self._keys = [(frame_of(node.rows), name) for node, name in zip(nodes, run.store, strict=True)]
        self._rows = [self._overwritten(key, node, run, bound) for key, node in zip(self._keys, nodes, strict=True)]
        self.outputs = [node if rows is None else node.args[1] for node, rows in zip(nodes, self._rows, strict=True)]

    def commit(self, lease: Lease, results: Sequence[Tensor]) -> Document:
        """Returns what the reply should say of it."""
        writes = list(zip(self._keys, self._rows, results, strict=True))
        patches = {key: Rows(rows, x.cpu(), reassigns=True) for key, rows, x in writes if rows is not None}

        def change_for(latest: StoredGraph) -> Change:
            if (latest.placement is None) != (self._graph.placement is None):
                raise Shortfall  # it has moved, so the results are in the wrong place
            if latest.renumbered > self._graph.version and any(not isinstance(frame, str) for frame, _ in self._keys):
                raise Conflict("edges were removed while their field was being computed; store it again")
            if latest.nodes_renumbered > self._graph.version:
                raise Conflict("nodes were removed while a field was being computed; store it again")
            for key, (_, data, *_) in patches.items():
                if (old := latest.fields.get(key)) and (old.shape[1:], old.dtype) != (data.shape[1:], data.dtype):
                    raise Conflict(f"the field {quote(key[1])} was reassigned while its rows were being computed")
            return Change(
                rows=patches, assigned={key: self._whole(latest, key, x) for key, rows, x in writes if rows is None}
            )

        return dependents.of_stored(lease.update(self._graph.ref, change_for), [name for _, name in self._keys])

    def _whole(self, latest: StoredGraph, key: FieldKey, tensor: Tensor) -> Field:
        """Rows that were appended meanwhile are as they would be had the append come after this write."""
        field, count, old = Field(tensor, 0), latest.count(key[0]), latest.fields.get(key)
        if count == len(tensor):
            return field
        added, is_alike = (
            np.arange(len(tensor), count, dtype=np.int32),
            old and (old.shape[1:], old.dtype) == (field.shape[1:], field.dtype),
        )
        return field.patched(
            self._target, count, added, old.take(self._target, added).cpu() if old and is_alike else None, 0
        )

    def _overwritten(self, key: FieldKey, node: Node, run: Run, bound: Bindings) -> np.ndarray | None:
        """The rows, if the rest of the field stays as it is stored, or is 0 in a new one."""
        if node.op != "overwrite" or (given := node.args[2].args[0]).op != "input":
            return None
        old, count = node.args[0], bound.count(node.rows)
        if old.op == "input":
            source = run.bindings[old.attrs["slot"]] if bound.is_field(old) else None
            keeps = isinstance(source, FieldRef) and (source.graph.name, source.frame, source.name) == (
                self._graph.name,
                *key,
            )
        else:
            keeps = old.op == "expand" and old.args[0].attrs.get("number") == "0.0" and key not in self._graph.fields
        if not keeps:
            return None
        rows = arrays.to_numpy(bound.tensor(given, on_device=False))
        return ids.checked_ids(rows, count, node.args[2].attrs["label"], members_of(node.rows)).numpy()


def _check(names: Sequence[str], nodes: Sequence[Node], bound: Bindings) -> None:
    if len(names) != len(nodes):
        raise InvalidArgument(f"'store' has {len(names)} names, but the program has {len(nodes)} outputs")
    for name, node in zip(names, nodes, strict=True):
        commands.check_name(name, "field")
        if node.domain is None or node.domain.op not in ("nodes", "edges"):
            raise InvalidArgument(f"the field {quote(name)} needs one row for each node or each edge of a graph")
    if len(graphs := {bound.graph(node.rows.args[0]).name for node in nodes}) > 1:
        raise InvalidArgument(f"'store' writes to the graphs {quote(sorted(graphs))}; a write is atomic on one only")
    if len({(node.rows, name) for node, name in zip(nodes, names, strict=True)}) < len(names):
        raise InvalidArgument(f"'store' is {quote(names)}, which names a field twice")
