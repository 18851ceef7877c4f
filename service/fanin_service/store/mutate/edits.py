"""From a caller's append, update or removal to a Change. Everything is checked here, before anything is written."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin import arrays
from fanin.errors import Conflict, InvalidArgument, NotFound, quote
from fanin.ir import dtypes
from fanin.protocol import codec, commands
from fanin.protocol.commands import (
    AddEdges,
    AddNodes,
    Coding,
    Edit,
    Expire,
    Frame,
    RemoveEdges,
    RemoveNodes,
    SetCoding,
    SetStrict,
    SetTime,
    Transact,
    UpdateRows,
)
from fanin.protocol.node_keys import KeyList
from fanin_kernels import host_memory
from fanin_service.store.model import codings, ids
from fanin_service.store.model.graph import FieldKey, StoredGraph
from fanin_service.store.model.ingest import members
from fanin_service.store.model.key_index import Keys
from fanin_service.store.mutate import removals, strictness
from fanin_service.store.mutate.changes import Change, Rows, Step

_MAX_KEY_LENGTH = 200
MAX_CHANGES = 1000  # in a transaction


def steps_of(write: Edit | Transact) -> list[Step]:
    if not isinstance(write, Transact):
        return [functools.partial(_guarded, write, functools.partial(_change_for, write))]
    if len(write.changes) > MAX_CHANGES:
        raise InvalidArgument(f"'changes' has {len(write.changes):,} entries; pass up to {MAX_CHANGES:,}, of any size")
    steps: list[Any] = [functools.partial(_nth_change, *each) for each in enumerate(write.changes)]
    first, *others = steps or [lambda _: Change()]
    return [functools.partial(_guarded, write, first), *others]


def _guarded(write: Edit | Transact, step: Callable[[StoredGraph], Change], graph: StoredGraph) -> Change | None:
    """None if its idempotency key shows that it has been made."""
    key, idempotency = write.idempotency_key, None
    if key is not None:
        if not isinstance(key, str) or not 0 < len(key) <= _MAX_KEY_LENGTH:
            raise InvalidArgument(f"'idempotency_key' is {quote(key)}; pass 1 to {_MAX_KEY_LENGTH} characters")
        idempotency = key, _digest(write)
        if graph.idempotency_keys.has(*idempotency):
            return None
        if graph.idempotency_keys.has(key):
            raise Conflict(f"the idempotency key {quote(key)} was used for another request; use a new one")
    if write.if_version is not None and arrays.as_count(write.if_version, "'if_version'") != graph.version:
        raise Conflict(f"the graph has the version {graph.version}, and not {write.if_version}; nothing was changed")
    return dataclasses.replace(step(graph), idempotency=idempotency) if idempotency else step(graph)


def _nth_change(position: int, edit: Edit, graph: StoredGraph) -> Change:
    try:
        if edit.idempotency_key is not None or edit.if_version is not None:
            raise InvalidArgument("'idempotency_key' and 'if_version' belong to the whole transaction")
        return _change_for(edit, graph)
    except (InvalidArgument, NotFound, Conflict) as error:
        raise type(error)(f"'changes'[{position}]: {error}") from None


def _change_for(edit: Edit, graph: StoredGraph) -> Change:
    match edit:
        case AddNodes():
            return strictness.checked(graph, _add_nodes(graph, edit))
        case AddEdges():
            return strictness.checked(graph, _add_edges(graph, edit))
        case UpdateRows():
            at = positions(graph, edit.frame, edit.rows, "'rows'", edit.by_position)
            return strictness.checked(graph, Change(rows=_rows(graph, edit.frame, at, edit.data)))
        case RemoveEdges(edge_ids=None, src=src, dst=dst) if src is not None and dst is not None:
            ends = {
                "src": positions(graph, edit.etype[0], src, "'src'"),
                "dst": positions(graph, edit.etype[2], dst, "'dst'"),
            }
            return removals.of(graph, {edit.etype: removals.between(graph, edit.etype, _paired(ends))})
        case RemoveEdges(src=None, dst=None) if edit.edge_ids is not None:
            return removals.of(graph, {edit.etype: positions(graph, edit.etype, edit.edge_ids, "'edge_ids'")})
        case RemoveEdges():
            raise InvalidArgument("remove_edges: pass the edges' ids, or both 'src' and 'dst'")
        case RemoveNodes():
            return removals.of(graph, {edit.ntype: positions(graph, edit.ntype, edit.nodes, "'nodes'")})
        case Expire():
            return removals.of(graph, removals.older(graph, edit.before))


def for_meaning(graph: StoredGraph, command: SetTime | SetCoding | SetStrict) -> Change:
    """A change to what some fields stand for, or to what they must hold."""
    if isinstance(command, SetStrict):
        return Change(strict=bool(command.strict))
    if isinstance(command, SetCoding):
        frame = codings.holder(graph, command.field, (command.ntype, command.etype))
        return Change(codings={(frame, command.field): Coding(command.unit, command.categories)})
    if command.field is not None:
        commands.check_name(command.field, "field")
    named = [key for key in graph.fields if key[1] == command.field and command.unit]
    if taken := {graph.fields[key].unit for key in named} - {None, command.unit}:
        raise InvalidArgument(f"the field {quote(command.field)} came from dates, and its unit is {taken.pop()!r}")
    return Change(time=command.field or "", codings=dict.fromkeys(named, Coding(command.unit)))


def positions(graph: StoredGraph, frame: Frame, given: Any, label: str, by_position: bool = False) -> np.ndarray:
    """Of edges, or of nodes, which are named by key if their type has keys. As int32."""
    count = graph.count(frame)
    if isinstance(frame, str) and frame in graph.keys and not by_position:
        return graph.keys[frame].positions(given, label).astype(np.int32)
    return ids.checked_on_host(given, count, label, members(frame))


def _add_nodes(graph: StoredGraph, edit: AddNodes) -> Change:
    before, known, count = graph.count(edit.ntype), graph.keys.get(edit.ntype), edit.count
    added: dict[str, KeyList] = {}
    if edit.keys is not None:
        if known is None:
            raise InvalidArgument(f"the {members(edit.ntype)} have no keys; pass how many to add")
        added[edit.ntype] = new = known.conformed(edit.keys, "'keys'")
        if count not in (None, len(new)) or len(_distinct(new)) != len(new):
            raise InvalidArgument(f"'keys' has {len(_distinct(new))} distinct entries; pass one for each new node")
        if len(taken := np.flatnonzero(known.find(new) >= 0)):
            raise Conflict(f"'keys'[{taken[0]}] is {quote(_listed(new)[taken[0]])}, which is a node's key already")
        count = len(new)
    elif count is None:
        columns: Any = (rows.get("counts") if isinstance(rows, dict) else rows for rows in edit.data.values())
        count = next((len(rows) for rows in columns if isinstance(rows, list) or getattr(rows, "ndim", 0) > 0), None)
    count = arrays.as_count(count, "the number of nodes to add")
    commands.check_count(before + count, "the number of nodes")
    if known is not None and edit.keys is None:
        if known.are_text or known.largest + count >= 2**63:
            raise InvalidArgument(f"the {members(edit.ntype)} are named by keys; pass the new ones' keys")
        host_memory.require(Keys.bytes_for(count), "the new nodes' keys")
        added[edit.ntype] = np.arange(count, dtype=np.int64) + (known.largest + 1 if count else 0)
    rows = _rows(graph, edit.ntype, range(before, before + count), edit.data)
    return Change({edit.ntype: count}, added if count else {}, rows=rows)


def _add_edges(graph: StoredGraph, edit: AddEdges) -> Change:
    before, ntypes = graph.count(edit.etype), {"src": edit.etype[0], "dst": edit.etype[2]}
    ends: dict[str, np.ndarray] = {}
    fresh: dict[str, dict[Any, int]] = {}  # by node type: the position of each new key
    for side, given in (("src", edit.src), ("dst", edit.dst)):
        ntype, label = ntypes[side], f"'{side}'"
        if (known := graph.keys.get(ntype)) is None:
            ends[side] = positions(graph, ntype, given, label)
            continue
        found, new = known.find(keys := known.conformed(given, label)), fresh.setdefault(ntype, {})
        missing, listed = np.flatnonzero(found < 0), _listed(keys)
        found[missing] = [new.setdefault(listed[at], len(known) + len(new)) for at in missing.tolist()]
        commands.check_count(len(known) + len(new), "the number of nodes")
        ends[side] = found.astype(np.int32)
    ends = _paired(ends)
    commands.check_count(after := before + len(ends["dst"]), "the number of edges")
    added = {ntype: graph.keys[ntype].conformed(list(new), "the new keys") for ntype, new in fresh.items() if new}
    if any(len(_distinct(keys)) != len(keys) for keys in added.values()):
        raise InvalidArgument("'src' and 'dst' name nodes by different kinds of key; use strings or integers")
    rows = _rows(graph, edit.etype, range(before, after), edit.data)
    return Change({ntype: len(keys) for ntype, keys in added.items()}, added, {edit.etype: ends}, rows)


def _paired(ends: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """As in DGL, a lone node is an end of every edge."""
    if len(set(lengths := [len(each) for each in ends.values()])) == 1:
        return ends
    if 1 not in lengths or 0 in lengths:
        raise InvalidArgument(f"'src' has {lengths[0]} ids, but 'dst' has {lengths[1]}; pass one of each per edge")
    return {side: np.resize(each, max(lengths)) for side, each in ends.items()}


def _rows(graph: StoredGraph, frame: Frame, at: np.ndarray | range, data: Mapping[str, Any]) -> dict[FieldKey, Rows]:
    rows: dict[FieldKey, Rows] = {}
    for name, given in data.items():
        commands.check_name(name, "field")
        label, old = f"the field {quote(name)}", graph.fields.get((frame, name))
        strictness.require_known(graph, frame, name, given)
        array, unit = codings.numbers(given, old, label)
        if array.shape[:1] != (len(at),) or (old and tuple(array.shape[1:]) != old.shape[1:] and len(at)):
            wanted = (len(at), *old.shape[1:]) if old else f"{len(at)} rows"
            raise InvalidArgument(f"{label} has shape {tuple(array.shape)}, but it needs {wanted}")
        tensor = arrays.to_torch(array).detach().cpu()
        if old:
            tensor = _converted(tensor, old.dtype, label).reshape(len(at), *old.shape[1:])
        places = np.arange(at.start, at.stop, dtype=np.int32) if isinstance(at, range) else at
        rows[frame, name] = Rows(places, tensor, unit=unit)
    return rows


def _converted(tensor: Tensor, dtype: torch.dtype, label: str) -> Tensor:
    """Floats may round. No other number changes."""
    if tensor.dtype == dtype:
        return tensor
    converted = tensor.to(dtype)
    before, after = (arrays.to_numpy(x).ravel() for x in (tensor, converted))
    if {arrays.dtype_of(tensor), arrays.dtype_of(converted)} <= set(dtypes.FLOATS):
        changed = np.isinf(after) & np.isfinite(before)
    else:
        changed = before.astype(np.longdouble) != after.astype(np.longdouble)
    if changed.any():
        raise InvalidArgument(
            f"{label} holds {arrays.dtype_of(converted)}, which cannot hold {before[changed.argmax()]}; "
            "store the field in a 'dtype' that can"
        )
    return converted


def _listed(keys: KeyList) -> list[Any]:
    return keys if isinstance(keys, list) else keys.tolist()


def _distinct(keys: KeyList) -> set[Any]:
    return set(_listed(keys))


def _digest(edit: Edit | Transact) -> str:
    """The same for the same arrays by any transport, and in any order of its fields."""

    def plain(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {name: plain(part[name]) for name in sorted(part)}
        if arrays.is_array(part) and arrays.dtype_of(part) in dtypes.INTEGERS:  # JSON has no int32
            return arrays.to_numpy(part).tolist()
        return part

    def stated(each: Edit) -> Any:
        """Stored digests must go on matching, so arguments that have been added count only if they are given."""
        given = {name: x for name, x in vars(each).items() if x is not None or name not in ("src", "dst")}
        return plain({name: x for name, x in given.items() if name not in ("graph", "if_version")})

    if isinstance(edit, Transact):
        request = {"changes": [[type(each).__name__, stated(each)] for each in edit.changes]}
    else:
        request = stated(edit)
    digest = hashlib.blake2b(type(edit).__name__.encode(), digest_size=12)
    for piece in codec.encode(request).slices():
        digest.update(piece)
    return digest.hexdigest()
