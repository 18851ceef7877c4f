"""What REST and Flight have in common: where to connect, and how a failure is told."""

import json
from dataclasses import dataclass
from typing import Protocol

from fanin.errors import ERROR_OF_CODE, DeadlineExceeded, FaninError, ResourceExhausted, Unavailable
from fanin.protocol.commands import Document
from fanin.protocol.routes import Request

TIMEOUT_HEADER = "fanin-timeout"
PROBLEM_HEADER = "fanin-problem"  # Flight's, since its errors have no body
SIZE_HEADER = "fanin-size"  # Flight's, since its streams have no length
_RECONNECT_SECONDS = 0.1


class Interrupted(Exception):
    """The connection broke, and the service may or may not have done what was asked."""


class Connection(Protocol):
    def call(self, request: Request, timeout: float | None) -> Document: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Endpoint:
    address: str  # the URL, without credentials
    secure: bool
    headers: dict[str, str]
    ca_file: str | None

    @property
    def is_flight(self) -> bool:
        return self.address.startswith("grpc")

    def unreachable(self, cause: object) -> Unavailable:
        return Unavailable(f"cannot reach Fanin at {self.address}: {cause}")

    def refused(self, cause: object) -> Unavailable:
        return self.unreachable(cause).retried_after(_RECONNECT_SECONDS)

    def silent(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"{self.address} did not answer within the timeout")


def error_of(problem: str | bytes) -> FaninError | None:
    """The error in a problem document, if it is one of Fanin's."""
    try:
        document = json.loads(problem)
        error = ERROR_OF_CODE[document["code"]](document["detail"])
        if isinstance(error, ResourceExhausted):
            error.status = document.get("status", error.status)
        return error.retried_after(float(document["retry_after"])) if "retry_after" in document else error
    except (ValueError, KeyError, TypeError):
        return None
