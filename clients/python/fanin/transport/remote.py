"""A service, over REST or Flight. Only what is safe to repeat is retried."""

import os
import random
import time
from urllib.parse import urlsplit

from fanin import arrays
from fanin.errors import FaninError, InvalidArgument, Unavailable, quote
from fanin.protocol import commands
from fanin.protocol.commands import Command, Document
from fanin.protocol.routes import request_for
from fanin.transport.connection import Connection, Endpoint, Interrupted

_FLIGHT_SCHEMES = ("grpc", "grpc+tcp", "grpc+tls")
_SECURE_SCHEMES = ("https", "grpc+tls")
_jitter = random.Random()  # of our own, so that a retry does not move the caller's seeded stream


class RemoteTransport:
    def __init__(
        self, url: str, api_key: str | None, timeout: float | None, ca_file: str | os.PathLike[str] | None, retries: int
    ) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise InvalidArgument(f"'timeout' is {quote(timeout)}; pass seconds above 0, or None")
        self._timeout = None if timeout == float("inf") else timeout
        self._retries, self._closed = arrays.as_count(retries, "'retries'"), False
        self._endpoint = _endpoint(url, api_key, ca_file or os.environ.get("FANIN_CA_FILE") or None)
        self._connection, self._process = self._connect(), os.getpid()

    def send(self, command: Command) -> Document:
        if self._closed:
            raise Unavailable("this client is closed")
        if self._process != os.getpid():  # a forked child must not speak on its parent's sockets
            if self._endpoint.is_flight:
                raise Unavailable("gRPC does not survive a fork; use an http:// URL, or start processes by 'spawn'")
            self._inherited = self._connection  # kept, since closing it could wait on a lock that the fork left held
            self._connection, self._process = self._connect(), os.getpid()
        request, began, timeout, attempt = request_for(command), time.monotonic(), self._timeout, 0
        while True:
            try:
                return self._connection.call(request, timeout)
            except Interrupted as cause:
                if not commands.is_safe_to_repeat(command):
                    raise self._endpoint.unreachable(f"{cause}; the write may or may not have been made") from None
                error: FaninError = self._endpoint.refused(cause)
            except FaninError as refusal:
                error = refusal
            if error.retry_after is None or attempt == self._retries:
                raise error
            pause = error.retry_after * _jitter.uniform(1, 2**attempt + 0.5)
            if self._timeout is not None and (timeout := began + self._timeout - time.monotonic() - pause) <= 0:
                raise error
            time.sleep(pause)
            attempt += 1

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            if self._process == os.getpid():
                self._connection.close()

    def _connect(self) -> Connection:
        if self._endpoint.is_flight:
            from fanin.transport.flight import FlightConnection

            return FlightConnection(self._endpoint)
        from fanin.transport.rest import RestConnection

        return RestConnection(self._endpoint)


def _endpoint(url: str, api_key: str | None, ca_file: str | os.PathLike[str] | None) -> Endpoint:
    try:
        parts = urlsplit(url) if isinstance(url, str) else None
        if not parts or parts.scheme not in ("http", "https", *_FLIGHT_SCHEMES) or not parts.hostname:
            raise ValueError("pass one like http://localhost:8000 or grpc://localhost:8815, or none to run embedded")
        if parts.port is None and parts.scheme in _FLIGHT_SCHEMES:
            raise ValueError("Flight needs a port, as in grpc://localhost:8815")
    except ValueError as error:
        raise InvalidArgument(f"'url' is {quote(url)}; {error}") from None
    if parts.username is not None:
        raise InvalidArgument("'url' holds credentials; pass a key as 'api_key'")

    if api_key is None:
        api_key = os.environ.get("FANIN_API_KEY") or os.environ.get("FANIN_READ_API_KEY")
    if api_key is not None and not (isinstance(api_key, str) and api_key.isascii() and api_key.isprintable()):
        raise InvalidArgument("'api_key' must be printable ASCII text")
    if ca_file is not None and not os.path.isfile(ca_file):
        raise InvalidArgument(f"'ca_file' is {quote(os.fspath(ca_file))}, which is no file")
    return Endpoint(
        address=f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}",
        secure=parts.scheme in _SECURE_SCHEMES,
        headers={"authorization": f"Bearer {api_key.strip()}"} if api_key else {},
        ca_file=None if ca_file is None else os.fspath(ca_file),
    )
