"""Fanin's errors. Each has the same class embedded and on every transport."""

import reprlib
from collections.abc import Collection
from http import HTTPStatus
from typing import Any, Self


class FaninError(Exception):
    """Base of all errors. Raised as itself only for a fault inside Fanin."""

    status = 500
    code = "internal"
    retry_after: float | None = None  # seconds; set only if the request was never begun, so that any can be repeated

    def retried_after(self, seconds: float) -> Self:
        self.retry_after = seconds
        return self


class InvalidArgument(FaninError, ValueError):
    """The request is wrong, and repeating it will not help."""

    status = 400
    code = "invalid_argument"


class Unauthenticated(FaninError):
    """The API key is missing or unknown."""

    status = 401
    code = "unauthenticated"


class PermissionDenied(FaninError):
    """The API key does not allow this request."""

    status = 403
    code = "permission_denied"


class NotFound(FaninError, KeyError):
    """No graph, field or key has that name."""

    status = 404
    code = "not_found"

    __str__ = Exception.__str__  # KeyError would wrap the message in quotes.


class Conflict(FaninError):
    """The name is taken, or the data changed since the caller read it."""

    status = 409
    code = "conflict"


class ResourceExhausted(FaninError):
    """There is no room for the request. Its `status` says why.

    413: the work does not fit, or exceeds a stated limit.
    429: the service is busy, and `retry_after` is set.
    507: the disk is full.
    """

    status = 413
    code = "resource_exhausted"

    def of_disk(self) -> Self:
        """The same error, blaming a full disk and not the request."""
        self.status = HTTPStatus.INSUFFICIENT_STORAGE.value
        return self

    def retried_after(self, seconds: float) -> Self:
        self.status = 429
        return super().retried_after(seconds)


class Unavailable(FaninError):
    """The service, its device or its compiler cannot be used."""

    status = 503
    code = "unavailable"


class DeadlineExceeded(FaninError):
    """No answer came within the timeout."""

    status = 504
    code = "deadline_exceeded"


class FaninWarning(UserWarning):
    """A request succeeded, with an effect that you may not want, such as breaking a deployed program."""


ERROR_OF_CODE = {FaninError.code: FaninError} | {kind.code: kind for kind in FaninError.__subclasses__()}

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80
_SHORT.maxlevel = 2
_SHORT.maxlist = _SHORT.maxtuple = 10


def quote(value: Any) -> str:
    """A caller's value for an error message: escaped, and short whatever its size."""
    return _SHORT.repr(value)


def require_choice(label: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgument(f"{label} is {quote(value)}; use one of {', '.join(choices)}")
