"""A graph that arrives a part at a time. It is put together in mapped files, and never lies on one device."""

import dataclasses
import threading
import time
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin import arrays
from fanin.errors import Conflict, InvalidArgument, quote, require_choice
from fanin.protocol import commands
from fanin.protocol.commands import CreateGraph, Edges, Frame, LoadPart, Share
from fanin_service.store.io.mapped import MappedTarget
from fanin_service.store.model import ids
from fanin_service.store.model.field import Field
from fanin_service.store.model.graph import StoredGraph
from fanin_service.store.model.ingest import build_graph, members
from fanin_service.store.model.placement import Placement
from fanin_service.store.mutate import vertex_cuts

_KEPT_SECONDS = 3600  # for the next part


class PartUploads:
    def __init__(self, mapped: MappedTarget) -> None:
        self._mapped, self._lock = mapped, threading.Lock()
        self._waiting: dict[str, tuple[float, _Upload | _Whole]] = {}

    def take(self, command: LoadPart) -> StoredGraph | None:
        """The graph, if that was its last part. A part that is refused ends its load."""
        self.expire()
        with self._lock:
            _, upload = self._waiting.pop(command.load, (0, None))
        if isinstance(upload, _Whole) and (upload.part, upload.form) == (command.part, _form_of(command)):
            return upload.graph
        if command.part == 0:
            upload = _Upload(self._mapped, command)
        if not isinstance(upload, _Upload) or command.part != upload.count:
            raise Conflict(f"part {command.part} came out of turn, or after its load had ended; load them all again")
        upload.add(command)
        if upload.count == command.parts:
            return upload.graph(command)
        self._keep(command.load, upload)
        return None

    def put_back(self, last: LoadPart, graph: StoredGraph) -> None:
        """A graph that could not be stored for now, until its last part comes again."""
        self._keep(last.load, _Whole(last.part, _form_of(last), graph))

    def expire(self) -> None:
        with self._lock:
            oldest = time.monotonic() - _KEPT_SECONDS
            self._waiting = {load: each for load, each in self._waiting.items() if each[0] > oldest}

    def _keep(self, load: str, upload: "_Upload | _Whole") -> None:
        with self._lock:
            self._waiting[load] = time.monotonic(), upload


class _Whole(NamedTuple):
    part: int
    form: Any
    graph: StoredGraph


class _Upload:
    def __init__(self, mapped: MappedTarget, first: LoadPart) -> None:
        vertex_cuts.check_parts(first.parts)
        require_choice("'id_dtype'", first.id_dtype, ("int32", "int64"))
        etypes = [frame for frame in first.shares if not isinstance(frame, str)]
        if not etypes or any(ntype not in first.shares for etype in etypes for ntype in etype[::2]):
            raise InvalidArgument("a part needs one or more relations, and every node type that they join")
        self._mapped, self._form, self.count = mapped, _form_of(first), 0
        self._part_of: dict[Frame, np.ndarray] = {}  # of each row, from 1; 0 until it comes
        self._ends: dict[tuple[Frame, str], Tensor] = {}
        self._fields: dict[tuple[Frame, str], Tensor] = {}
        self._keys: dict[Frame, np.ndarray] = {}
        for frame, share in first.shares.items():
            commands.check_count(total := arrays.as_count(share.total, "'total'"), f"the number of {members(frame)}")
            self._part_of[frame] = mapped.empty([total], torch.int16).zero_().numpy()
            for side in () if isinstance(frame, str) else ("src", "dst"):
                self._ends[frame, side] = mapped.empty([total], torch.int32)
            for name, data in share.data.items():
                commands.check_name(name, "field")
                self._fields[frame, name] = mapped.empty([total, *data.shape[1:]], arrays.to_torch(data).dtype)
            if share.keys is not None and isinstance(frame, str):
                self._keys[frame] = np.empty(total, object)

    def add(self, command: LoadPart) -> None:
        if _form_of(command) != self._form:
            raise InvalidArgument(f"part {command.part} has other types, counts or fields than part 0")
        for frame, share in command.shares.items():
            label = f"part {command.part}: "
            rows = self._checked(share.ids, frame, f"{label}'ids'")
            part_of = self._part_of[frame]
            if part_of[rows].any() or len(np.unique(rows)) < len(rows):
                raise InvalidArgument(f"{label}some of its {members(frame)} have come already")
            part_of[rows] = command.part + 1
            columns = [(self._fields[frame, name], x, f"the field {quote(name)}") for name, x in share.data.items()]
            if not isinstance(frame, str):
                for side, ntype, given in (("src", frame[0], share.src), ("dst", frame[2], share.dst)):
                    columns.append(
                        (
                            self._ends[frame, side],
                            self._checked(arrays.as_ids(given, label), ntype, f"{label}'{side}'"),
                            side,
                        )
                    )
            for into, given, what in columns:
                if given.shape[:1] != rows.shape:
                    raise InvalidArgument(f"{label}{what} has shape {tuple(given.shape)}, for {len(rows)} rows")
                arrays.to_carrier(into)[rows] = arrays.to_carrier(given)
            if frame in self._keys:
                if len(keys := [] if share.keys is None else list(share.keys)) != len(rows):
                    raise InvalidArgument(f"{label}there are {len(keys)} keys, for {len(rows)} nodes")
                self._keys[frame][rows] = np.array(keys, object)
        self.count += 1

    def graph(self, last: LoadPart) -> StoredGraph:
        for frame, part_of in self._part_of.items():
            if not part_of.all():
                raise InvalidArgument(f"no part has number {part_of.argmin()} of the {members(frame)}")
        etypes = sorted(frame for frame in last.shares if not isinstance(frame, str))
        upload = CreateGraph(
            last.name,
            {etype: Edges("coo", (self._ends[etype, "src"], self._ends[etype, "dst"])) for etype in etypes},
            {frame: share.total for frame, share in last.shares.items() if isinstance(frame, str)},
            {str(ntype): keys.tolist() for ntype, keys in self._keys.items()},
            batch_sizes={frame: share.batch_sizes for frame, share in last.shares.items() if share.batch_sizes},
        )
        for etype in etypes:
            self._part_of[etype] -= 1  # in place, so that it stays in mapped files
        edge_part = {etype: self._part_of[etype].view(np.uint16) for etype in etypes}
        return dataclasses.replace(
            build_graph(self._mapped, upload),
            id_dtype=last.id_dtype,
            fields={key: Field(tensor, 1) for key, tensor in self._fields.items()},
            placement=Placement(self._mapped, last.parts, edge_part),
        )

    def _checked(self, given: arrays.Array, frame: Frame, label: str) -> np.ndarray:
        return ids.checked_on_host(given, len(self._part_of[frame]), label, members(frame))


def _form_of(command: LoadPart) -> Any:
    def form(share: Share) -> Any:
        fields = {name: (arrays.dtype_of(x), tuple(x.shape[1:])) for name, x in share.data.items()}
        return share.total, fields, share.keys is None

    return command.parts, command.name, {frame: form(share) for frame, share in command.shares.items()}
