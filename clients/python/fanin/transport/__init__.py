"""The ways a command reaches an engine."""

from typing import Protocol

from fanin.protocol.commands import Command, Document


class Transport(Protocol):
    def send(self, command: Command) -> Document: ...

    def close(self) -> None: ...
