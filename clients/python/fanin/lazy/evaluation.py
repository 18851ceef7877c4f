"""Running a built program, and handing its results back as the caller's kind of array."""

import contextvars
import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from fanin import arrays
from fanin.arrays import Array
from fanin.errors import InvalidArgument
from fanin.ir import Node, postorder, query_rules
from fanin.lazy.builder import Builder, Built, note
from fanin.optional import require_torch
from fanin.protocol import commands
from fanin.protocol.commands import Binding
from fanin.transport.session import Session


class Trace(NamedTuple):
    """A caller's function is being traced."""

    grad_enabled: bool  # when it was called
    as_torch: bool  # it was written for tensors, so integers promote as they do in torch


tracing: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("tracing", default=None)


def client_of(builder: Builder) -> Session:
    """The builder's client, or else the embedded engine nearest to its arrays."""
    return builder.client or Session.nearest(torch_device(builder.bindings))


def torch_device(bindings: Sequence[Binding]) -> Any:
    if torch := sys.modules.get("torch"):
        for binding in bindings:
            if isinstance(binding, torch.Tensor):
                return binding.device
    return None


def evaluate(builder: Builder, outputs: Sequence[Node], device: Any = None) -> list[Array]:
    """Torch results if an input is torch or a `device` is given; else NumPy."""
    if builder.lazy and tracing.get():
        raise InvalidArgument("it needs the data of a value, and there is none while tracing")
    program, bindings = tuple(outputs), builder.bindings
    results = run(builder.client, program, bindings, device)
    note(Built(program, bindings, results) if device is None or torch_device(bindings) else None)
    return results


def run(
    client: Session | None, outputs: tuple[Node, ...], bindings: Sequence[Binding], device: Any = None
) -> list[Array]:
    found = torch_device(bindings)
    client, device = client or Session.nearest(found), found or device
    if device is None:
        return [arrays.to_numpy(result) for result in client.send(commands.Run(outputs, bindings))["out"]]
    return _autograd().run(client, outputs, bindings, device)


@functools.cache
def _autograd() -> Any:
    require_torch("a torch result or a gradient")
    from fanin.lazy import autograd  # the SDK needs torch only for callers who use it

    return autograd


def store(builder: Builder, fields: Sequence[tuple[str, Node]]) -> None:
    """Keep the nodes as fields of their domains, all or none."""
    names, outputs = zip(*fields, strict=True)
    if arrays.grad_enabled() and any(arrays.is_torch(x) and x.requires_grad for x in builder.bindings):
        raise InvalidArgument(
            f"the field {names[0]!r} would come from a tensor that requires grad, and a stored field has no "
            "gradient; set it inside `with g.local_scope():`, or detach the tensor"
        )
    client_of(builder).send(commands.Run(outputs, builder.bindings, names))


def explain(builder: Builder, outputs: Sequence[Node], form: str, backward: bool) -> str:
    program, bindings = tuple(outputs), builder.bindings
    if backward:
        program = _autograd().backward_program(program, bindings)
    # Only sizes and selections matter to a plan, so no other array is sent.
    selections = {node.args[0].attrs.get("slot") for node in postorder(program) if node.op == "index"}
    queries = [arg for node in postorder(program) if node.op == "at" for arg in node.args[: len(query_rules.QUERY)]]
    selections |= {node.attrs.get("slot") for node in postorder(queries)}
    sizes = [0 if arrays.is_array(x) and slot not in selections else x for slot, x in enumerate(bindings)]
    plan = client_of(builder).send(commands.Run(program, sizes, explain=form))["explain"]
    if plan.startswith("selected") and arrays.grad_enabled() and any(getattr(x, "requires_grad", 0) for x in bindings):
        return plan.replace("\n", "; but .torch() keeps gradients, and so runs the full pass\n", 1)
    return plan
