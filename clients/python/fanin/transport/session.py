"""A connection to an engine, remote or embedded, as the SDK's lower layers see it. `Client` adds what users call."""

import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

from fanin.errors import FaninWarning, InvalidArgument
from fanin.ir import Node
from fanin.protocol import commands
from fanin.protocol.commands import Binding, Command, Document
from fanin.torch_hooks import torch_modes
from fanin.torch_hooks.dynamo import opaque_methods
from fanin.transport import Transport, embedded
from fanin.transport.leases import Leases


def _warn(text: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "fanin":
        frame, level = frame.f_back, level + 1
    warnings.warn(text, FaninWarning, level)


@opaque_methods
class Session:
    """Safe to share between threads."""

    def __init__(self, transport: Transport, url: str | None = None, warn: Callable[[str], None] = _warn) -> None:
        self.url, self._warn = url, warn
        self.edits: dict[str, int] = {}  # by graph, so that a model that was compiled whole is compiled again after one
        self._transport = transport
        # A whole layer has kernels of its own for every width, which no precompiled cache can hold.
        self._fuses_layers: bool = getattr(transport, "can_compile", False)
        self.leases = Leases(transport, in_background=url is not None)

    def __repr__(self) -> str:
        return f"<fanin.Client {'remote' if self.url else 'embedded'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def send(self, command: Command) -> Document:
        if type(command) is not commands.DescribeGraph and not torch_modes.is_eager():
            return self._send_outside_torch(command)
        if type(command) is not commands.Run or command.store:
            self._count_edits(command)
        reply = self._transport.send(command)
        if "warnings" in reply:
            for text in reply["warnings"]:
                self._warn(text)
        return reply

    def _compute(self, outputs: tuple[Node, ...], bindings: Sequence[Binding]) -> list[Any]:
        """`send` of a run that stores nothing, for a caller who knows that torch is eager."""
        return self._transport.send(commands.Run(outputs, bindings))["out"]

    def _send_outside_torch(self, command: Command) -> Document:
        """Torch is tracing or transforming the caller, and the engine's own work is no part of that."""
        if torch_modes.is_recording() and commands.edited_graphs(command):
            raise InvalidArgument(
                "a stored graph cannot be changed while torch exports, traces or compiles whole, since the trace "
                "would not repeat the change; set fields inside `with g.local_scope():`"
            )
        with torch_modes.eagerly():
            self._count_edits(command)
            return self._transport.send(torch_modes.with_real_tensors(command))

    def _count_edits(self, command: Command) -> None:
        if isinstance(command, commands.DeleteGraph):
            self.edits.pop(command.graph.name, None)
        for name in () if self.url else commands.edited_graphs(command):
            self.edits[name] = self.edits.get(name, 0) + 1

    def close(self) -> None:
        """Delete this client's unnamed graphs, and close its connections. Leaving a `with` block does the same.

        Examples:
            >>> client = fanin.connect()
            >>> client.close()
        """
        self.leases.release_all()
        self._transport.close()

    @classmethod
    def nearest(cls, device: Any) -> Self:
        """On the embedded engine that serves calls with no graph and no client, for tensors on this torch device."""
        return _session_near(cls, device)  # type: ignore[arg-type]


@functools.cache
def _session_near(kind: Any, device: Any) -> Any:
    return _default_session(kind, str(device) if device is not None and device.type == "cuda" else "cpu")


@functools.cache
def _default_session(kind: Any, device: str) -> Any:
    return kind(_default_engine(device))


@functools.cache
def _default_engine(device: str) -> Transport:
    return embedded.start_engine(device, None, None, 0)
