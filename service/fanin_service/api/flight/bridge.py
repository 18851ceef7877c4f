"""One gRPC call as one request to the ASGI application."""

import asyncio
import contextlib
import json
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, NamedTuple, NoReturn
from urllib.parse import quote, unquote

import grpc
from starlette.types import Message

from fanin.errors import InvalidArgument, ResourceExhausted
from fanin.transport.connection import PROBLEM_HEADER, SIZE_HEADER, TIMEOUT_HEADER
from fanin_service.api.server.gate import Gate
from fanin_service.api.wire import flight_messages, problems
from fanin_service.api.wire.messages import REPLY_KEY, WARNINGS_HEADER
from fanin_service.api.wire.replies import STREAMED_FROM

Reply = Literal["json", "batches", "arrow"]

_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    405: grpc.StatusCode.INVALID_ARGUMENT,
    406: grpc.StatusCode.INVALID_ARGUMENT,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    409: grpc.StatusCode.ALREADY_EXISTS,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    415: grpc.StatusCode.INVALID_ARGUMENT,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
    507: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
_OF_GRPC = re.compile(rf"grpc-.*|.*-bin|host|te|content-(type|length)|{SIZE_HEADER}")  # every other header is passed in
_PASSED_OUT = (b"x-request-id", b"server-timing", b"retry-after", WARNINGS_HEADER)
_ROUTE = re.compile(r"(?:(GET|PUT|POST|DELETE) )?([^?]*)(?:\?(.*))?", re.DOTALL)
_FRAMING = 128  # a batch's own bytes are less than this share of its data
_MAX_DETAIL = 600  # gRPC refuses large trailers
_MAX_JSON_REPLY = 2**25  # it is one message, so it is held whole
_TOO_LONG = f"a JSON reply over Flight is limited to {_MAX_JSON_REPLY:,} bytes; use do_get or do_exchange"
_DISCONNECT: Message = {"type": "http.disconnect"}


class Route(NamedTuple):
    method: str
    raw_path: str  # as in a URL
    query: str = ""

    @classmethod
    def parse(cls, text: str, method: str) -> "Route":
        """`[METHOD ]path[?query]`, as in a URL. A path with no leading slash is under /v1."""
        match = _ROUTE.fullmatch(text)
        assert match
        path = match[2] if match[2].startswith("/") else f"/v1/{match[2]}"
        if not path.startswith("/v1/"):
            raise InvalidArgument("Flight serves the routes under /v1 only")
        return cls(match[1] or method, path, quote(match[3] or "", safe="%&=+"))


class Bridge:
    """The application runs as a task of its own, so that it can unwind and release what a cancelled call held."""

    def __init__(self, gate: Gate, context: Any) -> None:
        self._gate, self._context = gate, context
        self.metadata = dict(context.invocation_metadata() or ())
        if token := self.metadata.get("auth-token-bin"):  # what a handshake gave
            self.metadata.setdefault("authorization", f"Bearer {token.decode('latin-1')}")
        self._chunks: deque[bytes | memoryview] = deque()
        self._uploading = self._has_data = self._body_ended = False
        self._form: Reply = "json"
        self._gone = asyncio.Event()
        self._status, self._complete, self._reply = 0, False, bytearray()
        self._trailers: list[tuple[str, str]] = []

    async def read(self) -> bytes | None:
        encoded = await self._context.read()
        return None if encoded is grpc.aio.EOF else encoded

    def upload(self, first: dict[int, memoryview]) -> None:
        """The body is the rest of the call's FlightData."""
        self._uploading = True
        self._queue(flight_messages.as_ipc(first))

    async def call(self, route: Route, body: bytes = b"", *, reply: Reply = "json") -> bytes:
        """Returns the reply if it is JSON. Batches, or the slices of an Arrow stream, are written as they come."""
        self._form = reply
        self._chunks += [body] if body else []
        scope = {
            "type": "http",
            "method": route.method,
            "path": unquote(route.raw_path),
            "raw_path": route.raw_path.encode(),
            "query_string": route.query.encode(),
            "headers": self._headers(),
            REPLY_KEY: reply,
        }
        try:
            await asyncio.shield(self._gate(scope, self._receive, self._send))
        finally:
            self._gone.set()
        if self._status >= 400:
            await self.refuse(json.loads(self._reply))
        if not self._complete:
            await self._context.abort(grpc.StatusCode.UNAVAILABLE, "the reply was cut short")
        self._context.set_trailing_metadata(self._trailers)
        return bytes(self._reply)

    async def refuse(self, problem: dict[str, Any]) -> NoReturn:
        detail = problem["detail"].encode("ascii", "backslashreplace").decode()[:_MAX_DETAIL]
        whole = json.dumps(problem | {"detail": problem["detail"][:_MAX_DETAIL]})
        code = _CODES.get(problem["status"], grpc.StatusCode.INTERNAL)
        await self._context.abort(code, f"{problem['code']}: {detail}", (*self._trailers, (PROBLEM_HEADER, whole)))
        raise AssertionError("abort raises")

    def _headers(self) -> list[tuple[bytes, bytes]]:
        headers = {name: value for name, value in self.metadata.items() if not _OF_GRPC.fullmatch(name)}
        if self._uploading and (size := self.metadata.get(SIZE_HEADER, "")[:20]).isdecimal():
            headers[SIZE_HEADER] = str(int(size) + int(size) // _FRAMING + 2**12)
        if (remaining := self._context.time_remaining()) is not None:
            with contextlib.suppress(ValueError):  # the gate refuses a header that is no number
                headers[TIMEOUT_HEADER] = str(min(float(headers.get(TIMEOUT_HEADER, remaining)), max(0, remaining)))
        return [(name.encode(), value.encode()) for name, value in headers.items()]

    def _queue(self, chunks: Iterable[bytes | memoryview]) -> None:
        self._chunks += chunks
        self._has_data = self._has_data or bool(self._chunks)

    async def _receive(self) -> Message:
        try:
            while self._uploading and not self._chunks:
                if (encoded := await self.read()) is not None:
                    self._queue(flight_messages.as_ipc(flight_messages.fields_of(encoded)))
                    continue
                self._uploading = False
                if self._has_data:
                    # A stream that was cut looks like one that ended, until something is sent on it.
                    await self._context.send_initial_metadata(())
                    self._chunks.append(flight_messages.END_OF_STREAM)
        except Exception as error:
            if isinstance(error, InvalidArgument):
                raise
            self._gone.set()
        if self._body_ended or self._gone.is_set():
            await self._gone.wait()
            return _DISCONNECT
        chunk = self._chunks.popleft() if self._chunks else b""
        self._body_ended = not self._uploading and not self._chunks
        return {"type": "http.request", "body": chunk, "more_body": not self._body_ended}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status = message["status"]
            self._trailers = [
                (name.decode(), value.decode()) for name, value in message["headers"] if name in _PASSED_OUT
            ]
            size = dict(message["headers"]).get(b"content-length", b"0").decode()
            if self._form == "arrow" and int(size) >= STREAMED_FROM:
                await self._unless_gone(self._context.send_initial_metadata, [(SIZE_HEADER, size)])
            return
        self._complete = not message.get("more_body")
        if self._form == "json" or self._status >= 400:
            self._reply += message["body"]
            if len(self._reply) > _MAX_JSON_REPLY:
                self._status, self._reply = 413, bytearray(problems.answer(ResourceExhausted(_TOO_LONG)).body)
                raise ResourceExhausted(_TOO_LONG)
        elif self._form == "batches" and self._status == 204:
            await self._unless_gone(self._context.write, next(flight_messages.data_messages({})))
        elif piece := message["body"]:
            await self._unless_gone(
                self._context.write, flight_messages.message({1: piece}) if self._form == "arrow" else piece
            )

    async def _unless_gone(self, send: Callable[[Any], Awaitable[None]], what: Any) -> None:
        if not self._gone.is_set():
            try:
                await send(what)
            except Exception:  # grpcio has several classes for a call that has ended, and exports only some
                self._gone.set()
