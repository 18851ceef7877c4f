"""Requests over Arrow Flight: each is one DoExchange, whose descriptor names the route."""

import contextlib
import re
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import flight

from fanin import codec
from fanin.commands import Document
from fanin.errors import FaninError, InvalidArgument
from fanin.transport.connection import PROBLEM_HEADER, SIZE_HEADER, Endpoint, Interrupted, error_of
from fanin.transport.routes import Request

# By default gRPC waits up to two minutes before it tries a restarted service again.
_OPTIONS = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 200)]
_NEVER_SENT = "failed to connect"


class _Trailers(flight.ClientMiddleware):
    """Keeps the service's problem document, which pyarrow's own errors leave out."""

    problem = ""

    def received_headers(self, headers: dict[str, list[str]]) -> None:
        self.problem = headers.get(PROBLEM_HEADER, [self.problem])[0]


class _Listener(flight.ClientMiddlewareFactory):
    def __init__(self) -> None:
        self.calling = threading.local()

    def start_call(self, info: Any) -> _Trailers:
        return self.calling.trailers


class FlightConnection:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._listener = endpoint, _Listener()
        self._headers = [(name.encode(), value.encode()) for name, value in endpoint.headers.items()]
        trusted = (endpoint.ca_file or ssl.get_default_verify_paths().cafile) if endpoint.secure else None
        try:
            self._client = flight.FlightClient(
                endpoint.address,
                tls_root_certs=Path(trusted).read_bytes() if trusted else None,
                middleware=[self._listener],
                generic_options=_OPTIONS,
            )
        except pa.ArrowException as error:
            raise InvalidArgument(f"cannot connect to {endpoint.address}: {error}") from None

    def call(self, request: Request, timeout: float | None) -> Document:
        schema, batches, size = codec.encode_batches(request.body or {})
        options = flight.FlightCallOptions(timeout, headers=[*self._headers, (SIZE_HEADER.encode(), b"%d" % size)])
        descriptor = flight.FlightDescriptor.for_command(f"{request.method} {request.target}")
        trailers = self._listener.calling.trailers = _Trailers()
        try:
            with self._exchange(descriptor, options) as (writer, reader):
                if request.body is not None:
                    writer.begin(schema)
                    for batch in batches:
                        writer.write_batch(batch)
                writer.done_writing()
                return codec.decode_batches(reader.schema, (chunk.data for chunk in reader))
        except (pa.ArrowException, OSError, ValueError) as error:
            raise error_of(trailers.problem) or self._failure(error) from None

    def close(self) -> None:
        self._client.close()

    @contextlib.contextmanager
    def _exchange(self, descriptor: flight.FlightDescriptor, options: flight.FlightCallOptions) -> Iterator[Any]:
        writer, reader = self._client.do_exchange(descriptor, options)
        try:
            yield writer, reader
        except BaseException as error:
            # Closing alone would tell the service that a half-sent body was whole.
            if not isinstance(error, pa.ArrowException | OSError):
                reader.cancel()
                with contextlib.suppress(pa.ArrowException, OSError):
                    writer.close()
                raise
            writer.close()  # raises the call's own status, if it has one
            raise
        writer.close()

    def _failure(self, error: Exception) -> FaninError | Interrupted:
        cause = re.sub(
            r"^Flight .*?message: |\. (gRPC client debug|Detail|Client context).*", "", str(error), flags=re.S
        )
        if isinstance(error, flight.FlightTimedOutError):
            return self._endpoint.silent()
        return self._endpoint.refused(cause[:300]) if _NEVER_SENT in cause else Interrupted(cause[:300])
