"""Running a built program, and handing its results back as the caller's kind of array."""

import contextvars
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fanin import arrays, commands
from fanin.arrays import Array
from fanin.builder import Builder
from fanin.errors import InvalidArgument
from fanin.ir import Node

if TYPE_CHECKING:
    from fanin.client import Client


class Trace(NamedTuple):
    """A caller's function is being traced."""

    grad_enabled: bool  # when it was called
    as_torch: bool  # it was written for tensors, so integers promote as they do in torch


tracing: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("tracing", default=None)


def client_of(builder: Builder) -> "Client":
    """The builder's client, or else the embedded engine nearest to its arrays."""
    if builder.client is not None:
        return builder.client
    from fanin.client import default_client  # that module is built on this one

    device = torch_device(builder)
    return default_client(str(device) if device is not None and device.type == "cuda" else "cpu")


def torch_device(builder: Builder) -> Any:
    return next((binding.device for binding in builder.bindings if arrays.is_torch(binding)), None)


def evaluate(builder: Builder, outputs: Sequence[Node], device: Any = None) -> list[Array]:
    """Torch results if an input is torch or a `device` is given; else NumPy."""
    if builder.lazy and tracing.get():
        raise InvalidArgument("it needs the data of a value, and there is none while tracing")
    device = torch_device(builder) or device
    if device is not None:
        from fanin import autograd  # the SDK needs torch only for callers who use it

        return autograd.run(client_of(builder), tuple(outputs), builder.bindings, device)
    results = client_of(builder).send(commands.Run(tuple(outputs), builder.bindings))["out"]
    return [arrays.to_numpy(result) for result in results]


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
        from fanin import autograd

        program = autograd.backward_program(program, bindings)
    # Only sizes matter to a plan, so no array is sent.
    sizes = [0 if arrays.is_array(binding) else binding for binding in bindings]
    return client_of(builder).send(commands.Run(program, sizes, explain=form))["explain"]
