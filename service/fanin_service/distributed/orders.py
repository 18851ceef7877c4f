"""What a worker does for its coordinator: hold a shard, hold a field, or run a program."""

import json
import math
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from fanin.errors import FaninError, ResourceExhausted
from fanin.ir import Node, wire
from fanin.ir.rules import parts_of
from fanin.protocol.commands import Binding, Document, Frame
from fanin.protocol.descriptions import frame_of
from fanin_service import failures
from fanin_service.compiler.fuser import Leaning
from fanin_service.distributed.links import FOR_EVER, Link, Rows, breaking
from fanin_service.distributed.mesh import Mesh, PeerFailed
from fanin_service.distributed.shard import Shard
from fanin_service.distributed.steps import ShardBindings
from fanin_service.runtime.plan_cache import bytes_of, plans
from fanin_service.runtime.runner import checks_of, prepared
from fanin_service.store.model import footprint


class Orders:
    """An order succeeds on every worker or on none. Anything unexpected ends the worker, and so its group."""

    def __init__(self, link: Link, mesh: Mesh, memory_limit: int | None) -> None:
        self._link, self._mesh, self._target, self._limit = link, mesh, mesh.target, memory_limit
        self._shards: dict[int, Shard] = {}

    def take_next(self) -> None:
        order = self._link.receive(FOR_EVER)
        for token in order["drop"]:
            self._shards.pop(token, None)
            for shard in self._shards.values():
                shard.fields.pop(token, None)
        reply: Document = {}
        results: Sequence[Tensor] = ()
        try:
            with self._mesh.together():
                tensors = self._receive(order["tensors"])
                results = self._carry_out(order, tensors)
        except PeerFailed:
            reply, results = {"failed": None}, ()  # the worker that failed says why
        except Exception as error:
            if not (known := error if isinstance(error, FaninError) else failures.translated(error)):
                raise
            reply = {"failed": {"code": known.code, "detail": str(known)}}
        held = [[token, shard.nbytes] for token, shard in self._shards.items()]
        self._link.send(reply | {"held": held, "sent": self._mesh.sent_bytes}, list(map(Rows, results)))

    def _carry_out(self, order: Document, tensors: list[Tensor]) -> list[Tensor]:
        match order["do"]:
            case "run":
                return self._run(order, tensors)
            case "hold_shard":
                self._hold_shard(order, tensors)
            case "hold_field":
                (self._shards[order["shard"]].fields[order["field"]],) = tensors
            case "report":  # every order drops what is unwanted, and is answered with what is held
                pass
        return []

    def _receive(self, listed: Sequence[Document]) -> list[Tensor]:
        """They are on their way, so they are read even if there is no room for them."""
        forms = [(each["shape"], getattr(torch, each["dtype"])) for each in listed]
        try:
            self._require(sum(math.prod(shape) * dtype.itemsize for shape, dtype in forms))
            tensors = [self._target.empty(*form) for form in forms]
        except Exception:
            with breaking():
                for form in forms:
                    self._link.skip(*form)
            raise
        with breaking():
            for tensor in tensors:
                self._link.receive_into(Rows(tensor))
        return tensors

    def _held(self) -> int:
        return sum(shard.nbytes for shard in self._shards.values())

    def _require(self, nbytes: int) -> None:
        if not self._limit:
            return
        for shard in self._shards.values():
            shard.derived.shed(self._held() + nbytes - self._limit)
        if (held := self._held()) + nbytes > self._limit:
            raise ResourceExhausted(
                f"worker {self._mesh.rank} holds {held:,} bytes and needs {nbytes:,} more, "
                f"but its memory limit is {self._limit:,}"
            )

    def _hold_shard(self, order: Document, tensors: list[Tensor]) -> None:
        counts = {entry["ntype"]: sum(entry["by_root"]) for entry in order["node_types"]}
        self._require(
            sum(
                footprint.of_relation(self._target, entry["held"], [counts[ntype] for ntype in entry["etype"][::2]])
                for entry in order["relations"]
            )
        )
        shard = self._shards[order["shard"]] = Shard(self._mesh, order, tensors)
        if limit := self._limit:
            derived = weakref.proxy(shard.derived)
            shard.derived.room = lambda: limit - self._held() + derived.nbytes

    def _run(self, order: Document, tensors: list[Tensor]) -> list[Tensor]:
        """Sends back its own rows of each output. Worker 0 sends those that are whole everywhere."""
        shard, program = self._shards[order["shard"]], _decoded(order["program"])
        bound = ShardBindings(self._mesh, shard, [_binding(each, shard, tensors) for each in order["bindings"]])
        executable, estimate = prepared(self._target, program, Leaning(order["side"]))
        if self._limit:
            self._require(sum(x.nbytes for x in tensors) + estimate(bound).peak)
        outputs = executable.run(bound, checks_of(program).inputs(bound))
        if self._target.card:  # so that a fault is known before the others are told that all is well
            self._target.card.wait()
        sent = []
        for node, output, token in zip(program, outputs, order["keep"], strict=True):
            if token is not None:
                shard.fields[token] = output
            if node.domain and parts_of(node.domain)[0].op in ("nodes", "edges"):
                sent += shard.owned_rows(output, list(map(frame_of, parts_of(node.domain))))
            elif self._mesh.rank == 0:
                sent.append(output)
        return sent


@plans.remembers(lambda program, text: len(text) + bytes_of(program))
def _decoded(text: str) -> tuple[Node, ...]:
    return wire.decode(**json.loads(text), internal=True)


def _binding(given: Document, shard: Shard, tensors: Sequence[Tensor]) -> Binding:
    match given:
        case {"rows": count}:
            return count
        case {"field": token}:
            return shard.fields[token]
        case {"ids": listed}:
            frames: list[Frame] = [each if isinstance(each, str) else tuple(each) for each in listed]
            return shard.ids(frames)
        case {"tensors": positions}:  # one for each part of a union
            return torch.cat([tensors[i] for i in positions]) if len(positions) > 1 else tensors[positions[0]]
    return shard.graph.ref
