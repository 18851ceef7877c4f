"""Bounds on what comes before a request exists, which uvicorn leaves open: its head's size, and the wait for it."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 2**20


class BoundedConnection(HttpToolsProtocol):
    _in_head, _head_bytes = False, 0
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self._in_head, self._head_bytes = True, 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_head = False
        self._stop_waiting()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self.cycle.body or self.cycle.response_complete:
            super().on_body(body)
        else:  # the usual case, where uvicorn would copy the chunk twice and pause the socket
            self.cycle.body = body  # type: ignore[assignment]
            self.cycle.message_event.set()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if not self._in_head and self.cycle and self.cycle.response_complete:  # the rest of a body that was refused
            self._stop_waiting()
            self._await_head()
        if self._in_head and not self.transport.is_closing():
            self._head_bytes += len(data)
            self._await_head()
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response(f"The request line and headers exceed {MAX_HEAD_BYTES:,} bytes.")

    def _await_head(self) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(self.timeout_keep_alive, self.transport.abort)

    def _stop_waiting(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
