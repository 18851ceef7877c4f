"""Fanin's errors. Each has the same class embedded and on every transport."""

import reprlib
from collections.abc import Collection
from http import HTTPStatus
from typing import Any, Self


class FaninError(Exception):
    """Base of all errors. Raised as itself only for a fault inside Fanin.

    Attributes:
        status: Its HTTP status.
        code: Its name in a service's replies.
        retry_after: Seconds to wait before trying again. It is None unless the request was never begun.

    Examples:
        >>> try:
        ...     fanin.connect().graph("absent")
        ... except fanin.FaninError as error:
        ...     print(error.status, error.code)
        404 not_found
    """

    status = 500
    code = "internal"
    retry_after: float | None = None  # seconds; set only if the request was never begun, so that any can be repeated

    def retried_after(self, seconds: float) -> Self:
        self.retry_after = seconds
        return self


class InvalidArgument(FaninError, ValueError):
    """The request is wrong, and repeating it will not help. It is also a `ValueError`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> ops.copy_u_sum(g, np.ones(2))
        Traceback (most recent call last):
        fanin.errors.InvalidArgument: gspmm: 'lhs_data' has 2 rows, ...
    """

    status = 400
    code = "invalid_argument"


class Unauthenticated(FaninError):
    """The API key is missing or unknown. Pass `api_key` to `fanin.connect`, or set `FANIN_API_KEY`.

    Examples:
        >>> fanin.Unauthenticated.status
        401
    """

    status = 401
    code = "unauthenticated"


class PermissionDenied(FaninError):
    """The API key does not allow this request, as when a read-only key is used to change a graph.

    Examples:
        >>> fanin.PermissionDenied.status
        403
    """

    status = 403
    code = "permission_denied"


class NotFound(FaninError, KeyError):
    """No graph, field or key has that name. It is also a `KeyError`.

    Examples:
        >>> g = fanin.connect().create_graph(([0, 0, 1], [1, 2, 2]))
        >>> g.ndata["x"]
        Traceback (most recent call last):
        fanin.errors.NotFound: there is no node field 'x'; there are []
    """

    status = 404
    code = "not_found"

    __str__ = Exception.__str__  # KeyError would wrap the message in quotes.


class Conflict(FaninError):
    """The name is taken, or the data changed since the caller read it.

    Examples:
        >>> client = fanin.connect()
        >>> g = client.create_graph(([0], [1]), name="toy")
        >>> client.create_graph(([1], [0]), name="toy")
        Traceback (most recent call last):
        fanin.errors.Conflict: ...
    """

    status = 409
    code = "conflict"


class ResourceExhausted(FaninError):
    """There is no room for the request. Its `status` says why.

    - 413: the work does not fit, or exceeds a stated limit.
    - 429: the service is busy, and `retry_after` is set.
    - 507: the disk is full.

    Examples:
        >>> fanin.connect(memory_limit="1MB").create_graph(np.zeros((2, 10**6), np.int64))
        Traceback (most recent call last):
        fanin.errors.ResourceExhausted: ...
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
    """The service, its device or its compiler cannot be used.

    Examples:
        >>> fanin.Unavailable.status
        503
    """

    status = 503
    code = "unavailable"


class DeadlineExceeded(FaninError):
    """No answer came within the `timeout` of `fanin.connect`. The request may still have taken effect.

    Examples:
        >>> fanin.DeadlineExceeded.status
        504
    """

    status = 504
    code = "deadline_exceeded"


class FaninWarning(UserWarning):
    """A request succeeded, with an effect that you may not want, such as breaking a deployed program.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("error", fanin.FaninWarning)  # raise it instead
    """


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
