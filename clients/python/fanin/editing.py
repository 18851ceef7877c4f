"""The methods that change a graph in place. Each is atomic, and durable if the engine has a data directory."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fanin import arrays, commands, keys
from fanin.builder import count_of
from fanin.commands import Frame
from fanin.dynamo import opaque_methods
from fanin.errors import InvalidArgument, quote
from fanin.ir.rules import EdgeType
from fanin.scopes import DELETED

if TYPE_CHECKING:
    from fanin.graphs import Graph

Data = Mapping[str, Any] | None


@opaque_methods
class Editing:
    """In `data`, a field that is left out gets 0 in the new rows, and a new one gets 0 in the old rows.

    A call that is repeated with its `idempotency_key` changes nothing, so the SDK retries it after a broken connection.
    """

    @property
    def _edited(self) -> "Graph":
        return cast("Graph", self)

    def add_nodes(
        self, num: Any, data: Data = None, ntype: str | None = None, *, idempotency_key: str | None = None
    ) -> None:
        """Append nodes. `num` is how many, or on a keyed graph their keys; integer keys can also just count on."""
        g, ntype = self._edited, self._edited.to_ntype(ntype)
        is_count = not isinstance(num, str) and np.ndim(num) == 0
        count, named = (
            (arrays.as_count(num, "add_nodes: 'num'"), None) if is_count else (None, keys.listed(num, "'keys'"))
        )
        self._append(
            ntype, count or 0, data, lambda rows: commands.AddNodes(g.ref, ntype, count, named, rows, idempotency_key)
        )

    def add_edges(
        self,
        u: Any,
        v: Any,
        data: Data = None,
        etype: str | EdgeType | None = None,
        *,
        idempotency_key: str | None = None,
    ) -> None:
        """Append the edges `u[i] -> v[i]`. On a keyed graph, a new key adds its node."""
        g, etype = self._edited, self._edited.to_canonical_etype(etype)
        src, dst = keys.listed(u, "'src'"), keys.listed(v, "'dst'")
        for ntype, ends in ((etype[0], src), (etype[2], dst)) if g.scopes.as_dgl else ():
            if len(ends) and (missing := int(np.max(ends)) + 1 - g.num_nodes(ntype)) > 0:
                g.add_nodes(missing, ntype=ntype)
        self._append(
            etype,
            max(len(src), len(dst)),
            data,
            lambda rows: commands.AddEdges(g.ref, etype, src, dst, rows, idempotency_key),
        )

    def update_rows(
        self,
        field: str,
        nodes: Any = None,
        data: Any = None,
        *,
        edges: Any = None,
        ntype: str | None = None,
        etype: str | EdgeType | None = None,
        idempotency_key: str | None = None,
    ) -> None:
        """Set the rows of some nodes, or with `edges=` of some edge ids. Of a repeated row, the last counts."""
        g = self._edited
        if (nodes is None) == (edges is None):
            raise InvalidArgument("update_rows: pass 'nodes', or for an edge field 'edges'")
        frame: Frame = g.to_ntype(ntype) if edges is None else g.to_canonical_etype(etype)
        chosen = nodes if edges is None else edges
        rows, new = keys.listed(chosen, "'nodes'" if edges is None else "'edges'"), _arrays({field: data})[field]
        new = new[None] if keys.is_one(chosen) and new.shape[:1] != (1,) else new
        if (private := g.scopes.fields) is None or (frame, field) not in private:
            g.client.send(commands.UpdateRows(g.ref, frame, rows, _storable({field: new}), idempotency_key))
            return
        if not arrays.is_array(old := private[frame, field]):
            raise InvalidArgument(f"update_rows: the field {quote(field)} is lazy or deleted in this scope")
        changed, at = arrays.snapshot(old), g.positions(rows, ntype=frame) if isinstance(frame, str) else rows
        changed[np.asarray(at)] = arrays.to_torch(new).to(old) if arrays.is_torch(old) else arrays.to_numpy(new)
        private[frame, field] = changed

    def remove_edges(
        self, eids: Any, etype: str | EdgeType | None = None, *, idempotency_key: str | None = None
    ) -> None:
        """Later ids shift down, so this costs the size of the relation and its fields."""
        g, etype = self._edited, self._edited.to_canonical_etype(etype)
        doomed, held = arrays.as_ids(keys.listed(eids, "'eids'"), "'eids'"), self._held(etype)
        kept = np.arange(g.num_edges(etype)) if held else None
        g.client.send(commands.RemoveEdges(g.ref, etype, doomed, idempotency_key))
        g.scopes.pending.pop(etype, None)
        if kept is not None and g.scopes.fields is not None:
            g.scopes.fields.update({(etype, name): x[np.delete(kept, doomed)] for name, x in held.items()})

    def load_node_data(
        self,
        path: str | os.PathLike[str],
        key: str | int | None = None,
        *,
        columns: Sequence[str | int] | None = None,
        ntype: str | None = None,
        stack_as: str | None = None,
    ) -> None:
        """Set node fields from a table, joined on its key. A node that it leaves out gets 0.

        Args:
            key: The column of keys; of positions, if the graph has no keys. By default a well-known name, or the first.
            columns: Those to load. By default every numeric one, each as the field of its name.
            stack_as: Make them the columns of this one field instead, in float32.
        """
        from fanin.node_tables import load  # pyarrow's readers are slow to import

        load(self._edited, self._edited.to_ntype(ntype), path, key, columns, stack_as)

    def _append(
        self, frame: Frame, added: int, data: Data, command_for: Callable[[Mapping[str, Any]], commands.Edit]
    ) -> None:
        g, given = self._edited, _arrays(data)
        if not g.scopes.as_dgl or (private := g.scopes.fields) is None:
            g.client.send(command_for(_storable(given)))
            return
        # A graph from `fanin.graph` keeps its fields in its handle, where they grow with their gradients.
        before, held, torch = count_of(g.describe(), frame), self._held(frame), sys.modules["torch"]
        grown = {}
        for name in {*held, *given}:
            new = arrays.to_torch(given[name]) if name in given else held[name].new_zeros(added, *held[name].shape[1:])
            old = held[name] if name in held else new.new_zeros(before, *new.shape[1:])
            if new.shape != (added, *old.shape[1:]):
                raise InvalidArgument(
                    f"the field {quote(name)} has shape {tuple(new.shape)}, but it needs {(added, *old.shape[1:])}"
                )
            grown[frame, name] = torch.cat([old, new.to(old)])
        g.client.send(command_for({}))
        private.update(grown)

    def _held(self, frame: Frame) -> dict[str, Any]:
        private = self._edited.scopes.fields or {}
        return {name: x for (owner, name), x in private.items() if owner == frame and x is not DELETED}


def _arrays(data: Data) -> dict[str, arrays.Array]:
    if not isinstance(data, Mapping | None):
        raise InvalidArgument(f"'data' is {quote(data)}; pass a dict of fields")
    return {name: arrays.as_array(x, f"the field {quote(name)}") for name, x in (data or {}).items()}


def _storable(data: dict[str, arrays.Array]) -> dict[str, arrays.Array]:
    for name, array in data.items():
        commands.check_name(name, "field")
        if arrays.is_torch(array) and array.requires_grad and arrays.grad_enabled():
            raise InvalidArgument(f"the field {quote(name)} requires grad, and a stored field has none; detach it")
    return data
