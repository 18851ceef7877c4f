"""Small answers of a deployed program, replayed as CUDA graphs: one launch, in place of one for each kernel.

A graph has fixed sizes and addresses. So the receptive field is padded to one of a few sizes, and each request's ids
are copied over the last one's.
"""

import enum
import logging
import weakref
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from fanin.ir import Node, functions, postorder
from fanin_kernels.targets import transfers
from fanin_kernels.targets.card import Card
from fanin_service.runtime.bindings import Bindings
from fanin_service.runtime.executable import Executable
from fanin_service.runtime.plan_cache import bytes_of, plans
from fanin_service.runtime.staging import Shipment
from fanin_service.store.model.program import Program

MOST_ROWS = 2**14  # nodes and edges of a field. Past that, launches are a small part of an answer's time
MOST_WORKSPACE = 2**23  # bytes
_MOST_BYTES, _MOST_SHAPES = 2**26, 1024  # of all the replays together
_PLACE_BYTES = 8

# Steps whose launches follow from the counts alone, and that neither copy from the host nor wait for the device.
_CAPTURED = functions.ELEMENTWISE | {
    *("input", "constant", "positions", "pairs", "index", "degree", "endpoints", "gather", "lookup"),
    *("matmul", "sum", "extreme", "cat", "join_rows", "cast", "where"),
    *("align", "as_parameter", "as_rows", "detach", "expand", "reshape", "permute", "slice", "part_rows", "first_rows"),
}
_log = logging.getLogger("fanin")


def can_replay(executable: Executable, bound: Bindings) -> bool:
    """Whether it reads only its weights and its receptive field, so that no write can outdate a capture."""
    return _is_capturable(executable) and not any(map(bound.is_field, executable.staging.inputs))


@plans.remembers(lambda _, executable: executable.nbytes + bytes_of(executable.plan.outputs))
def _is_capturable(executable: Executable) -> bool:
    plan = executable.plan
    reads_graph = any(node.op == "graph" for node in postorder(plan.outputs))
    return not reads_graph and all(step.op in _CAPTURED for step in plan.steps if isinstance(step, Node))


class _Replay:
    """Keeps alive all that its graph points to, but for scratch memory, which the card's pool does."""

    def __init__(self, card: Card, executable: Executable, shipment: Shipment) -> None:
        self._card, self._executable, self._rooms = card, executable, shipment.rooms()
        every_row_changed = [n for room in self._rooms.values() for n in (room.nbytes, _PLACE_BYTES * len(room))]
        size = transfers.packed_bytes([*(x.nbytes for x in shipment.arrays()), *every_row_changed])
        self._parcel = card.empty([size], torch.uint8)
        self._graph: tuple[Callable[[], None], list[Tensor]] | None = None
        self._inputs: list[object] = []

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in (self._parcel, *self._rooms.values(), *(self._graph[1] if self._graph else ())))

    def run(self, bound: Bindings, shipment: Shipment) -> list[Tensor]:
        """The first run captures the graph."""
        shipment.fill(self._rooms, placed := bound.target.send(shipment.arrays(), self._parcel))
        if self._graph is None:
            values = shipment.values(self._rooms, placed)
            self._inputs = list(values.values())  # the weights among them
            self._graph = self._card.capture(lambda: self._executable.run(bound, values))
        launch, outputs = self._graph
        launch()
        return outputs


class _Seen(enum.Enum):
    ONCE = enum.auto()  # a plain run is also how cuBLAS gets ready for a capture
    UNFIT = enum.auto()


class Replays:
    """For one thread and one stream. A result must be read before the next run."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._known: weakref.WeakKeyDictionary[Program, dict[Hashable, _Replay | _Seen]] = weakref.WeakKeyDictionary()

    @property
    def nbytes(self) -> int:
        kept = [each for shapes in list(self._known.values()) for each in list(shapes.values())]
        return sum(each.nbytes for each in kept if isinstance(each, _Replay))

    def run(self, program: Program, executable: Executable, bound: Bindings) -> list[Tensor]:
        """`bound` is a padded field's. A shape is captured the second time that it comes."""
        shipment = Shipment(executable.staging, bound, is_padded=True)
        shape = executable, *map(bound.count, executable.staging.domains)
        known = self._known.get(program, {}).get(shape)
        if isinstance(known, _Replay):
            return known.run(bound, shipment)
        if known is None:
            self._remember(program, shape, _Seen.ONCE if shipment.has_every_relation else _Seen.UNFIT)
        elif known is _Seen.ONCE:
            try:
                outputs = (replay := _Replay(self._card, executable, shipment)).run(bound, shipment)
            except RuntimeError as error:
                _log.warning("a program runs without a CUDA graph, since its capture failed: %s", error)
                self._remember(program, shape, _Seen.UNFIT)
            else:
                self._remember(program, shape, replay)
                return outputs
        return executable.run(bound, shipment.deliver())

    def _remember(self, program: Program, shape: Hashable, replay: _Replay | _Seen) -> None:
        kept = [each for shapes in list(self._known.values()) for each in shapes.values()]
        if len(kept) >= _MOST_SHAPES or sum(getattr(each, "nbytes", 0) for each in (*kept, replay)) > _MOST_BYTES:
            self._known.clear()
        self._known.setdefault(program, {})[shape] = replay
