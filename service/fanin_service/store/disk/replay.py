"""A part as it was saved, with what the journal says that it has gained and lost since."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fanin import arrays
from fanin.protocol.commands import Document
from fanin_kernels import host_memory
from fanin_service.store.disk.parts import Key
from fanin_service.store.io.spill import Part
from fanin_service.store.model import footprint
from fanin_service.store.model.gaps import NO_GAPS, Gaps

_FRAME_BYTES = 2**10  # more than a file has around a field's rows
_MOVED_AT_ONCE = 2**16


def replayed(description: Document, key: Key, saved: Part | None, deltas: Sequence[Document]) -> Document:
    """Removed rows stay as gaps until the end, so that the work does not follow the part's size times the records."""
    if key.kind == "field":
        return {"data": _field(description, key, saved, deltas)}
    pieces = [saved.read()] if saved else []
    if key.kind == "program":
        return pieces[0] | {"removals": [*pieces[0].get("removals", ()), *deltas]}
    gaps: dict[str | None, Gaps] = {None: NO_GAPS}  # of its own rows, and of the nodes at each side
    for delta in deltas:
        if "removed" in delta:
            side = delta.get("side")
            gaps[side] = gaps.get(side, NO_GAPS).opened(delta["removed"])
        else:
            pieces.append({name: gaps.get(name, NO_GAPS).slots_of(x) for name, x in delta.items()})
    return {name: gaps.get(name, NO_GAPS).ids_of(_joined([x[name] for x in pieces], gaps[None])) for name in pieces[0]}


def _field(description: Document, key: Key, saved: Part | None, deltas: Sequence[Document]) -> arrays.Array:
    """A file is read into room for all the rows, and changed where it lies, so there is never a second copy."""
    described = next(entry for entry in description["fields"] if Key.of_field(entry) == key)
    # A field that was deleted and made again starts from where it was last made.
    made = [at for at, delta in enumerate(deltas) if delta.get("creates")]
    deltas, (count, *row) = deltas[max(made, default=0) :], described["shape"]
    shape = [count + sum(len(delta.get("removed", ())) for delta in deltas), *row]
    room = host_memory.buffer(footprint.of_part(described | {"shape": shape}) + _FRAME_BYTES)
    if made or saved is None:
        first = arrays.to_carrier(deltas[0]["data"])[:0]
    else:
        first = arrays.to_carrier(saved.read(room)["data"])
        if not deltas and len(first) == count:
            return first
    at = first.ctypes.data - np.frombuffer(room, np.uint8).ctypes.data
    if first.size and 0 <= at <= _FRAME_BYTES:
        data = np.ndarray(shape, first.dtype, room, at)
    else:
        data = np.ndarray(shape, first.dtype, room)
        data[: len(first)] = first
    data[len(first) :], gaps = np.zeros((), first.dtype), NO_GAPS
    for delta in deltas:
        if "removed" in delta:
            gaps = gaps.opened(delta["removed"])
        else:
            data[gaps.slots_of(delta["rows"])] = arrays.to_carrier(delta["data"])
    for start in range(gaps.slots[0], count, _MOVED_AT_ONCE) if gaps else ():
        stop = min(count, start + _MOVED_AT_ONCE)
        data[start:stop] = data[gaps.slots_of(np.arange(start, stop))]
    return data[:count]


def _joined(pieces: list[Any], gaps: Gaps) -> Any:
    pieces = [piece for piece in pieces if len(piece)] or pieces
    if len({isinstance(piece, list) for piece in pieces}) == 1 and not isinstance(pieces[0], list):
        return gaps.closed(pieces[0] if len(pieces) == 1 else np.concatenate(pieces))
    items = [item for piece in pieces for item in (piece if isinstance(piece, list) else piece.tolist())]
    return gaps.closed(np.array(items, object)).tolist() if gaps else items
