"""Requests over Arrow Flight: an action if the body is small, else an exchange of batches."""

import contextlib
import re
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import flight

from fanin.errors import FaninError, InvalidArgument
from fanin.protocol import codec
from fanin.protocol.codec.encoding import SLICE_BYTES
from fanin.protocol.commands import Document
from fanin.protocol.routes import Request
from fanin.transport.connection import PROBLEM_HEADER, SIZE_HEADER, Endpoint, Interrupted, error_of

# By default gRPC waits up to two minutes before it tries a restarted service again.
_OPTIONS = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 200)]
_NEVER_SENT = "failed to connect"


class _Heard(flight.ClientMiddleware):
    """A call's headers and trailers, which pyarrow's results and errors leave out."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}

    def received_headers(self, headers: dict[str, list[str]]) -> None:
        self.headers |= {name: values[0] for name, values in headers.items()}


class _Listener(flight.ClientMiddlewareFactory):
    def __init__(self) -> None:
        self.calling = threading.local()

    def start_call(self, info: Any) -> _Heard:
        return self.calling.heard


class FlightConnection:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._listener = endpoint, _Listener()
        self._headers = [(name.encode(), value.encode()) for name, value in endpoint.headers.items()]
        # Once glibc has freed a large block, it stops giving each message's pages back and faulting in new ones.
        np.empty(2**24, np.uint8)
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
        route, heard = f"{request.method} {request.target}", _Heard()
        self._listener.calling.heard = heard
        try:
            if request.body is None:
                return self._act(route, b"", timeout, heard)
            if (encoded := codec.encode(request.body)).size < SLICE_BYTES:
                return self._act(route, bytes(encoded), timeout, heard)
            return self._send_batches(route, request.body, timeout)
        except FaninError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise error_of(heard.headers.get(PROBLEM_HEADER, "")) or self._failure(error) from None

    def close(self) -> None:
        self._client.close()

    def _act(self, route: str, body: bytes, timeout: float | None, heard: _Heard) -> Document:
        """One message each way, where an exchange takes seven."""
        options = flight.FlightCallOptions(timeout, headers=[*self._headers, (b"accept", codec.MEDIA_TYPE.encode())])
        reply, filled = None, 0
        for result in self._client.do_action(flight.Action(route, body), options):
            piece = np.frombuffer(result.body, np.uint8)
            reply = np.empty(int(heard.headers.get(SIZE_HEADER, len(piece))), np.uint8) if reply is None else reply
            reply[filled : filled + len(piece)] = piece
            filled += len(piece)
        return {} if reply is None else codec.decode(reply[:filled].data)

    def _send_batches(self, route: str, body: Document, timeout: float | None) -> Document:
        schema, batches, size = codec.encode_batches(body)
        options = flight.FlightCallOptions(timeout, headers=[*self._headers, (SIZE_HEADER.encode(), b"%d" % size)])
        with self._exchange(flight.FlightDescriptor.for_command(route), options) as (writer, reader):
            writer.begin(schema)
            for batch in batches:
                writer.write_batch(batch)
            writer.done_writing()
            return codec.decode_batches(reader.schema, (chunk.data for chunk in reader))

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
