"""What uvicorn leaves open before a request exists: its head's size, the wait for it, and an offer to upgrade."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 2**20
_INVALID = "Invalid HTTP request received."


class BoundedConnection(HttpToolsProtocol):
    _in_head, _head_bytes = False, 0
    _head_timer: asyncio.TimerHandle | None = None
    _declined = b""  # the head of a request that offers an upgrade, without the offer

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
        if self.parser.should_upgrade() and self.parser.get_method() != b"CONNECT":
            line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
            kept = (b"%b: %b" % header for header in self.headers if header[0] != b"upgrade")
            self._declined = b"\r\n".join([line, *kept, b"", b""])
        else:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self._declined:
            super().on_message_complete()

    def on_body(self, body: bytes) -> None:
        if self.cycle.body or self.cycle.response_complete:
            super().on_body(body)
        else:  # the usual case, where uvicorn would copy the chunk twice and pause the socket
            self.cycle.body = body  # type: ignore[assignment]
            self.cycle.message_event.set()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._parse(data)
        if not self._in_head and self.cycle and self.cycle.response_complete:  # the rest of a body that was refused
            self._stop_waiting()
            self._await_head()
        if self._in_head and not self.transport.is_closing():
            self._head_bytes += len(data)
            self._await_head()
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response(f"The request line and headers exceed {MAX_HEAD_BYTES:,} bytes.")

    def _parse(self, data: bytes) -> None:
        """The parser takes whatever follows an offer to upgrade for another protocol, so it is told the head again."""
        pending: list[bytes | memoryview] = [data]
        while pending:
            try:
                self.parser.feed_data(piece := pending.pop())
            except httptools.HttpParserUpgrade as offer:
                if self._declined:
                    pending += [memoryview(piece)[offer.args[0] :], self._declined]
                    self._declined, self.parser = b"", httptools.HttpRequestParser(self)
                    self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
            except httptools.HttpParserError:
                self.logger.warning(_INVALID)
                return self.send_400_response(_INVALID)

    def _await_head(self) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(self.timeout_keep_alive, self.transport.abort)

    def _stop_waiting(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
