"""Programs under torch's autograd. The engine keeps no tape: backward is another program, sent with what it reads."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin import arrays
from fanin.errors import Conflict, InvalidArgument, NotFound
from fanin.ir import Node, build, functions, gradients, integers, make, postorder, rewrite
from fanin.lazy import torch_op
from fanin.protocol import commands
from fanin.protocol.commands import Binding, FieldRef, GraphRef
from fanin.torch_hooks import torch_modes
from fanin.transport.session import Session

# Results that cost a pass over the edges or a matrix product. Backward reads these rather than repeating them.
_WORTH_SAVING = frozenset(["reduce", "matmul", "typed_matmul", "at"])
_UNUSED = 0  # stands in the slot of an array that backward does not read
_CACHED_PROGRAMS = 1024
_REQUIRES_GRAD, _FALSE = itertools.repeat("requires_grad"), itertools.repeat(False)  # to map without a frame


class _Forward(NamedTuple):
    outputs: tuple[Node, ...]  # the caller's, then what backward saves
    inputs: frozenset[Node]  # that need gradients
    differentiable: tuple[bool, ...]  # of each output
    saved: frozenset[int]  # the slots that backward reads
    backward: tuple[Node, ...]  # as it is when each of the caller's outputs has a gradient


def run(client: Session, outputs: tuple[Node, ...], bindings: Sequence[Binding], device: Any) -> list[Tensor]:
    """Evaluate a program. The results carry gradients to the tensors among its bindings."""
    if not torch_modes.is_eager():
        rules = _with_rules if torch_modes.is_transforming() else torch_op.record
        return rules(client, outputs, bindings, device)
    if not torch.is_grad_enabled() or True not in (wanted := _wanted(bindings)):
        return _as_tensors(client._compute(outputs, bindings), device)
    return list(_Program.apply(client, _forward(outputs, wanted), device, *bindings)[: len(outputs)])


def _with_rules(client: Session, outputs: tuple[Node, ...], bindings: Sequence[Binding], device: Any) -> list[Tensor]:
    # Under a transform, a tensor does not say whether some outer one wants its derivative.
    floats = tuple(isinstance(x, Tensor) and x.is_floating_point() for x in bindings)
    program = _forward(outputs, floats if torch_modes.is_transforming() else _wanted(bindings))
    return list(_Transformable.apply(client, program, device, *bindings)[: len(outputs)])


def backward_program(outputs: tuple[Node, ...], bindings: Sequence[Binding]) -> tuple[Node, ...]:
    program = _forward(outputs, _wanted(bindings))
    if not program.inputs:
        raise InvalidArgument("there is no backward pass, since no tensor in the value requires grad")
    return program.backward


def saved_slots(outputs: tuple[Node, ...], bindings: Sequence[Binding]) -> list[int]:
    """The bindings that backward will read."""
    return [slot for slot in _forward(outputs, _wanted(bindings)).saved if slot < len(bindings)]


def _wanted(bindings: Sequence[Binding]) -> tuple[bool, ...]:
    return tuple(map(getattr, bindings, _REQUIRES_GRAD, _FALSE))


def _send(client: Session, outputs: tuple[Node, ...], bindings: Sequence[Binding], device: Any) -> list[Tensor]:
    return _as_tensors(client.send(commands.Run(outputs, bindings))["out"], device)


def _pinned(binding: Binding, revisions: Mapping[str, int]) -> Binding:
    """Backward must find the edges and the rows that forward read."""

    def at_revision(ref: GraphRef) -> GraphRef:
        return GraphRef(ref.name, ref.id, revisions.get(ref.name, 0), ref)

    if isinstance(binding, FieldRef):
        return dataclasses.replace(binding, graph=at_revision(binding.graph))
    return at_revision(binding) if isinstance(binding, GraphRef) else binding


def _as_tensors(results: Sequence[arrays.Array], device: Any) -> list[Tensor]:
    return [x if type(x) is Tensor and x.device == device else arrays.to_device(x, device) for x in results]


class _Program(torch.autograd.Function):
    """Backward's slots are forward's bindings, then forward's results, then the gradients of those."""

    @staticmethod
    def forward(ctx: Any, client: Session, program: _Forward, device: Any, *bindings: Binding) -> tuple[Tensor, ...]:
        reply = client._transport.send(commands.Run(program.outputs, bindings, then=program.backward))
        # Autograd forbids changing in place a view that a custom function made.
        results = [x.detach() if x._is_view() else x for x in _as_tensors(reply["out"], device)]
        _save(ctx, (client, program, device), bindings, results, reply.get("revisions", {}))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        client, program, device, devices = ctx.call
        seeded = tuple(grad is not None for grad in grads)
        slots, outputs = _backward(program.outputs, ctx.inputs, seeded, len(devices))
        known = list(ctx.others)
        for slot, tensor in zip(ctx.slots, ctx.saved_tensors, strict=True):
            known[slot] = tensor
        try:
            results = run(client, outputs, [*known, *(_UNUSED if grad is None else grad for grad in grads)], device)
        except NotFound as error:
            raise Conflict(f"{error}; it was deleted between the forward and backward passes") from None
        totals: list[Tensor | None] = [None] * len(devices)
        for slot, result in zip(slots, results, strict=True):
            earlier, result = totals[slot], result if devices[slot] == device else result.to(devices[slot])
            totals[slot] = result if earlier is None else earlier + result
        return None, None, None, *totals


class _Transformable(_Program):
    """The same, in the slower form that `torch.func` needs, with rules for forward mode and for `vmap`."""

    @staticmethod
    def forward(client: Session, program: _Forward, device: Any, *bindings: Binding) -> tuple[Tensor, ...]:  # type: ignore[override]
        if torch_modes.is_recording():
            return tuple(torch_op.record(client, program.outputs, bindings, device))
        return tuple(result.detach() for result in _send(client, program.outputs, bindings, device))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
        client, program, _, *bindings = inputs
        graphs = [] if torch_modes.is_recording() else [x for x in bindings if isinstance(x, GraphRef)]
        revisions = {ref.name: client.send(commands.DescribeGraph(ref))["revision"] for ref in graphs}
        _save(ctx, inputs[:3], bindings, output, revisions)
        ctx.inputs = frozenset(node for node in program.inputs if ctx.needs_input_grad[3 + node.attrs["slot"]])
        if torch_modes.is_transforming():
            ctx.save_for_forward(*(x if isinstance(x, Tensor) else None for x in bindings))
            ctx.given = [None if isinstance(x, Tensor) else x for x in bindings]

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        client, program, device, _ = ctx.call
        bindings = [other if x is None else x for x, other in zip(ctx.saved_tensors, ctx.given, strict=True)]
        moving = frozenset(node for node in program.inputs if tangents[3 + node.attrs["slot"]] is not None)
        outputs = _tangents(program.outputs, program.differentiable, moving, len(bindings))
        results = iter(run(client, outputs, [*bindings, *(_UNUSED if t is None else t for t in tangents[3:])], device))
        return tuple(next(results) if flows else None for flows in program.differentiable)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[Any], *inputs: Any) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
        """One run for each member of the batch."""
        client, program, device, *bindings = inputs
        if not info.batch_size:
            raise InvalidArgument("vmap: the batch is empty")
        members = [
            x.unbind(dim) if isinstance(dim, int) else [x] * info.batch_size
            for x, dim in zip(bindings, in_dims[3:], strict=True)
        ]
        results = [run(client, program.outputs, member, device) for member in zip(*members, strict=True)]
        return tuple(map(_stacked, zip(*results, strict=True))), (0,) * len(program.outputs)


def _stacked(results: Sequence[Tensor]) -> Tensor:
    """Whole numbers come as float64 or as int64, by their size, and torch would round the second."""
    is_mixed = len({x.dtype for x in results}) > 1
    return torch.stack([x.long() for x in results] if is_mixed else list(results))


def _save(
    ctx: Any,
    call: tuple[Any, ...],
    bindings: Sequence[Binding],
    results: Sequence[Tensor],
    revisions: Mapping[str, int],
) -> None:
    program, slots, tensors = call[1], [], []
    others: list[Binding] = []
    for slot, x in enumerate((*bindings, *results)):
        if isinstance(x, Tensor):
            others.append(_UNUSED)
            if slot in program.saved:
                slots.append(slot)
                tensors.append(x)
        elif isinstance(x, np.ndarray):  # torch notices when a saved tensor is changed, but nothing would for this
            others.append(x.copy() if slot in program.saved else _UNUSED)
        else:
            others.append(_pinned(x, revisions))
    ctx.save_for_backward(*tensors)
    ctx.call = *call, [getattr(binding, "device", None) for binding in bindings]
    ctx.slots, ctx.others, ctx.inputs = slots, others, program.inputs
    if False in program.differentiable:
        ctx.mark_non_differentiable(*(x for x, flows in zip(results, program.differentiable, strict=True) if not flows))
    ctx.set_materialize_grads(False)


@functools.lru_cache(_CACHED_PROGRAMS)
def _forward(outputs: tuple[Node, ...], wanted: tuple[bool, ...]) -> _Forward:
    computed = set(postorder(outputs))
    inputs = frozenset(node for node in computed if node.op == "input" and wanted[node.attrs["slot"]])

    walked = {node.domain for node in computed if node.op == "gather" and node.args[1].op != "index"}

    # What a product by node reads is stored for it anyway.
    factors = {node.args[0] for node in computed if node.op == "matmul" and node.domain not in (None, *walked)}

    def is_saved(node: Node) -> bool:
        if node in factors and node.op in functions.ELEMENTWISE:
            return node not in outputs and not integers.is_integer(node)
        if node.op == "winner":
            return node.args[0] in computed
        if node.op not in _WORTH_SAVING or node not in computed or integers.is_integer(node):
            return False
        # A product on edges may never be stored at all, once it is hoisted or grouped.
        return not (node.op in ("matmul", "typed_matmul") and node.domain in walked)

    _, backward = _backward(outputs, inputs, (True,) * len(outputs), len(wanted))
    read = postorder(backward, lambda node: () if is_saved(node) else node.args)
    given, outputs = len(outputs), outputs + tuple(filter(is_saved, read))

    active = gradients.dependents(outputs, inputs)
    differentiable = tuple(node in active for node in outputs)
    _, backward = _backward(outputs, inputs, differentiable, len(wanted))
    saved = frozenset(node.attrs["slot"] for node in postorder(backward) if node.op == "input")
    seeded = differentiable[:given] + (False,) * (len(outputs) - given)
    return _Forward(outputs, inputs, differentiable, saved, _backward(outputs, inputs, seeded, len(wanted))[1])


@functools.lru_cache(_CACHED_PROGRAMS)
def _backward(
    outputs: tuple[Node, ...], inputs: frozenset[Node], seeded: tuple[bool, ...], bindings: int
) -> tuple[tuple[int, ...], tuple[Node, ...]]:
    """The slots that get gradients, and the program for them."""
    first_seed = bindings + len(outputs)
    seeds = [(node, _bound(node, first_seed + i, "a gradient")) for i, node in enumerate(outputs) if seeded[i]]
    found = gradients.gradients(seeds, inputs)
    saved = {
        node: _bound(node, bindings + i, "a saved result")
        for i, node in enumerate(outputs)
        if node.dtype != "float64" or not integers.is_integer(node)  # which may have come back as int64
    }
    program = rewrite(list(found.values()), lambda node, args: saved.get(node) or node.with_args(args))
    return tuple(node.attrs["slot"] for node in found), program


@functools.lru_cache(_CACHED_PROGRAMS)
def _tangents(
    outputs: tuple[Node, ...], differentiable: tuple[bool, ...], inputs: frozenset[Node], bindings: int
) -> tuple[Node, ...]:
    """Forward mode, with tangents bound after the inputs. Backward is linear in its seeds; this is its gradient."""
    flowing = [node for node, flows in zip(outputs, differentiable, strict=True) if flows]
    seeds = [_bound(node, 2 * bindings + i, "a gradient") for i, node in enumerate(flowing)]
    backward = gradients.gradients(list(zip(flowing, seeds, strict=True)), inputs)
    tangents = [(grad, _bound(node, bindings + node.attrs["slot"], "a tangent")) for node, grad in backward.items()]
    found = gradients.gradients(tangents, seeds)
    return tuple(found.get(seed) or build.zeros_like(seed) for seed in seeds)


def _bound(node: Node, slot: int, label: str) -> Node:
    domain = [node.domain] if node.domain else []
    return make("input", *domain, slot=slot, shape=node.shape, dtype=node.dtype, label=label)


torch_op.use_rules(_with_rules)
