"""`torch.ops.fanin.run`: a program's run as an operator, which is how tracers and compilers record it.

An eager call does not come this way, since the dispatcher takes longer than a small kernel.
"""

import secrets
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin import arrays
from fanin.errors import Conflict, InvalidArgument, NotFound
from fanin.ir import Node
from fanin.lazy.builder import Builder
from fanin.protocol import commands
from fanin.protocol.commands import Binding, FieldRef, GraphRef
from fanin.torch_hooks import torch_modes
from fanin.transport.session import Session

Runner = Callable[[Session, tuple[Node, ...], Sequence[Binding], Any], list[Tensor]]


class _Recorded(NamedTuple):
    client: Session
    outputs: tuple[Node, ...]
    others: tuple[Binding | None, ...]  # None where a tensor goes
    device: Any
    shapes: tuple[tuple[int, ...], ...]
    edits: tuple[int, ...]  # of its graphs, since a trace holds as constants whatever else it read of them

    def bindings(self, tensors: Sequence[Tensor]) -> list[Binding]:
        given = iter(tensors)
        return [next(given) if other is None else other for other in self.others]


# Nothing tells when the last trace that names one is gone, so these and their graphs last as long as the process.
_recorded: dict[str, _Recorded] = {}
_names: dict[Hashable, str] = {}

_library = torch.library.Library("fanin", "FRAGMENT")  # the extension has the same namespace
_library.define("run(str call, Tensor[] tensors) -> Tensor[]")


def record(client: Session, outputs: tuple[Node, ...], bindings: Sequence[Binding], device: Any) -> list[Tensor]:
    """Run a program through the operator."""
    if client.url:
        raise InvalidArgument(
            "a call to a service cannot be exported, traced or compiled whole; use an embedded graph, "
            "or torch.compile without fullgraph=True"
        )
    sizes = Builder(client)
    sizes.bindings = list(bindings)
    shapes = tuple((*([sizes.count(node.domain)] if node.domain else []), *node.shape) for node in outputs)
    others = [None if isinstance(x, Tensor) else x.copy() if arrays.is_array(x) else x for x in bindings]
    edits = _edits(client, others)
    key = (client, outputs, device, shapes, edits, *(x.tobytes() if isinstance(x, np.ndarray) else x for x in others))
    name = _names.setdefault(key, secrets.token_hex(8))
    _recorded.setdefault(name, _Recorded(client, outputs, tuple(others), device, shapes, edits))
    return list(torch.ops.fanin.run(name, [x for x in bindings if isinstance(x, Tensor)]))


def _edits(client: Session, bindings: Sequence[Binding | None]) -> tuple[int, ...]:
    graphs = [x.graph if isinstance(x, FieldRef) else x for x in bindings if isinstance(x, FieldRef | GraphRef)]
    return tuple(client.edits.get(ref.name, 0) for ref in graphs)


def _named(name: str) -> _Recorded:
    if name not in _recorded:
        raise NotFound(
            "this model was exported or traced in another process, which held its graph; save its state_dict "
            "and export it again here, or serve it with g.deploy"
        )
    return _recorded[name]


def _run(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    call = _named(name)
    if _edits(call.client, call.others) != call.edits:
        raise Conflict("the graph has been edited since the model was exported or traced; do that again")
    results = call.client.send(commands.Run(call.outputs, call.bindings(tensors)))["out"]
    for result, node, shape in zip(results, call.outputs, call.shapes, strict=True):
        if result.shape != shape:
            raise Conflict("an operand has changed size since the model was exported or traced; do that again")
        if arrays.dtype_of(result) != node.dtype:
            raise InvalidArgument(
                "a result has integers that float64 would round, and a traced result cannot change its dtype; "
                "ask for it with .astype('int64')"
            )
    return [arrays.to_device(result, call.device).contiguous().detach() for result in results]


def _fake(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    call = _named(name)
    dtypes = (getattr(torch, node.dtype) for node in call.outputs)
    return [
        torch.empty(shape, dtype=dtype, device=call.device) for shape, dtype in zip(call.shapes, dtypes, strict=True)
    ]


def use_rules(differentiated: Runner) -> None:
    """Give the operator the derivative and batching rules of eager calls, by running a recorded call as one."""

    def with_rules(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
        call = _named(name)
        return differentiated(call.client, call.outputs, call.bindings(tensors), call.device)

    def under_autograd(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
        has_tangents = torch._C._is_fwd_grad_enabled() and torch_modes.is_transforming()
        if has_tangents or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
            return with_rules(name, tensors)
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.fanin.run(name, tensors)

    _library.impl("run", under_autograd, "Autograd")
    _library.impl("run", with_rules, "FuncTorchDynamicLayerFrontMode")


_library.impl("run", _run, "CompositeExplicitAutograd")
torch.library.register_fake("fanin::run", _fake, lib=_library)
