"""The ways a command reaches an engine."""

from typing import Protocol

from fanin.commands import Command, Document


class Transport(Protocol):
    def send(self, command: Command) -> Document: ...

    def close(self) -> None: ...
