"""What every request passes through, from either port: its key, admission, its body, and the record of how it went."""

import asyncio
import contextlib
import json
import logging
import math
import os
import re
import time
import traceback
from collections.abc import Awaitable
from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fanin.errors import (
    DeadlineExceeded,
    FaninError,
    InvalidArgument,
    PermissionDenied,
    ResourceExhausted,
    Unavailable,
    quote,
)
from fanin.transport.connection import SIZE_HEADER, TIMEOUT_HEADER
from fanin_service import calls
from fanin_service.api.console import overview, pages
from fanin_service.api.server.admission import PACE_BYTES, PACE_SECONDS, RETRY_SECONDS, SMALL_BYTES, Admission, Ticket
from fanin_service.api.server.auth import Keys
from fanin_service.api.server.health import Health
from fanin_service.api.server.metrics import Metrics
from fanin_service.api.server.origins import Origins
from fanin_service.api.wire import problems
from fanin_service.api.wire.bodies import Body
from fanin_service.api.wire.codings import Inflater
from fanin_service.api.wire.messages import BODY_KEY, REPLY_KEY, WARNINGS_HEADER, header
from fanin_service.api.wire.replies import HEAD_KEY

Result = TypeVar("Result")

OPEN_PATHS = frozenset(
    ["/healthz", "/readyz", "/v2/health/live", "/v2/health/ready", "/openapi.json", overview.ACCESS_PATH, *pages.FILES]
)
_POLLED = ("/metrics", overview.PATH)  # most wanted when the queue is full, and no part of the traffic that they show
_FOLLOW = "/v1/follow"
_WRITES = ("PUT", "DELETE")
_UPLOAD = ("POST", "/v1/graphs")  # these are refused before their bodies are read; the engine refuses other writes
_METHODS = ("GET", "HEAD", "POST", *_WRITES)
_REQUEST_ID = re.compile(rb"[\w.:-]{1,64}")
_TIMEOUT, _SIZE = TIMEOUT_HEADER.encode(), SIZE_HEADER.encode()
_IDLE_STEP, _IDLE_WHILE_DRAINING = 0.1, 3.0
_CALLER_WENT_AWAY = 499
_MAX_WARNINGS = 2000
_FIELD_PATH = re.compile(rb"/v1/graphs/[^/]+/(n|e|src|dst)data/")
_TOO_SLOW = f"the caller moved under {PACE_BYTES:,} bytes in {PACE_SECONDS} s, and other requests needed its room"
_log = logging.getLogger("fanin")


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        keys: Keys,
        origins: Origins,
        admission: Admission,
        health: Health,
        metrics: Metrics,
        body_limit: int,
        idle: float,
        primary: str | None = None,
    ) -> None:
        self.keys, self.body_limit, self.idle_seconds = keys, body_limit, idle
        self._app, self._admission, self._health, self._metrics = app, admission, health, metrics
        self._origins = origins
        self._denial = primary and f"this service is a read-only replica; send writes to its primary, {primary}"
        self._waits: dict[asyncio.Timeout, tuple[float, Ticket | None]] = {}  # since when, and whose
        self._timer: asyncio.TimerHandle | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "HEAD":  # the server leaves the body out, going by its own copy of the scope
            scope = {**scope, "method": "GET", HEAD_KEY: True}
        foreign = self._origins.refusal(scope)
        if scope["path"] in OPEN_PATHS and not foreign:
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        given = headers.get(b"x-request-id", b"")
        call = calls.Call(given.decode() if _REQUEST_ID.fullmatch(given) else os.urandom(8).hex())
        call.is_inference = scope["path"].partition("/v2/")[0] in ("", "/v2")
        token, reply = calls.current.set(call), _Reply(self, call, send)
        try:
            try:
                if foreign:
                    raise foreign
                call.may_write = self.keys.may_write(headers.get(b"authorization", b""))
                if self._denial:
                    call.may_write, call.denial = False, self._denial
                if scope["path"] in _POLLED:
                    return await self._app(scope, receive, send)
                await self._serve(scope, headers, receive, reply, call)
            except Exception as error:
                problem = await self._explain(error)
                call.problem = str(problem)
                _clear_frames(error)
                if not reply.status:
                    with contextlib.suppress(DeadlineExceeded):
                        await problems.answer(problem)(scope, receive, reply.send)
            self._record(scope, call, reply)
        finally:
            calls.current.reset(token)

    def drain(self) -> None:
        """Take no more requests, and stop waiting long for a caller that has stalled."""
        self._health.draining, self.idle_seconds = True, min(self.idle_seconds, _IDLE_WHILE_DRAINING)

    async def unless_idle(self, transfer: Awaitable[Result], ticket: Ticket | None = None) -> Result:
        """A read or a write, which a caller that has stalled cannot hold up for ever."""
        wait = asyncio.timeout(None)  # most end at once, so one timer watches them all
        try:
            async with wait:
                self._waits[wait] = time.monotonic(), ticket
                self._timer = self._timer or asyncio.get_running_loop().call_later(_IDLE_STEP, self._end_idle_waits)
                return await transfer
        except TimeoutError:
            idle = f"the caller moved no data for {self.idle_seconds:g} s (--idle-timeout)"
            stalled = DeadlineExceeded(_TOO_SLOW if ticket and ticket.must_yield else idle)
            raise problems.with_status(stalled, 408) from None
        finally:
            self._waits.pop(wait, None)

    def _end_idle_waits(self) -> None:
        loop, oldest = asyncio.get_running_loop(), time.monotonic() - self.idle_seconds
        for wait, (since, ticket) in list(self._waits.items()):
            if since < oldest or (ticket and ticket.must_yield):
                del self._waits[wait]
                wait.reschedule(loop.time())
        self._timer = loop.call_later(_IDLE_STEP, self._end_idle_waits) if self._waits else None

    async def _serve(
        self, scope: Scope, headers: dict[bytes, bytes], receive: Receive, reply: "_Reply", call: calls.Call
    ) -> None:
        if refusal := self._health.refusal():
            raise refusal.retried_after(RETRY_SECONDS)
        if not call.may_write and (scope["method"] in _WRITES or (scope["method"], scope["path"]) == _UPLOAD):
            raise PermissionDenied(call.denial)
        if b"%" in scope["raw_path"]:
            _check_segments(scope["raw_path"])
        if _TIMEOUT in headers:
            call.deadline = time.monotonic() + _number(headers, _TIMEOUT)
        ticket, watcher = self._admission.admit(), _Watcher(call, receive)
        call.hold, reply.ticket = ticket.hold, ticket
        body = scope[BODY_KEY] = Body(headers.get(b"content-type", b"").decode("latin-1"), self.body_limit)
        try:
            await self._read(body, scope, receive, call, ticket)
            watcher.start()
            await self._app(scope, receive, reply.send)
        finally:
            reply.ticket = None
            watcher.stop()
            body.release()
            ticket.release()

    async def _read(self, body: Body, scope: Scope, receive: Receive, call: calls.Call, ticket: Ticket) -> None:
        headers, sent = dict(scope["headers"]), 0
        inflater = Inflater.of(header(scope, b"content-encoding")) if b"content-encoding" in headers else None
        if declared := next((name for name in (b"content-length", _SIZE) if name in headers), None):
            body.expect(nbytes := int(_number(headers, declared)))
            ticket.check(nbytes)
        ticket.begin_transfer()
        while True:
            message = await self.unless_idle(receive(), ticket)
            if message["type"] == "http.disconnect":
                call.abandoned = True
                raise InvalidArgument("the body was cut short")
            if chunk := message.get("body"):
                ticket.moved(len(chunk))
                body.check_size(sent := sent + len(chunk), "the body has at least")
                for piece in inflater.pieces(chunk) if inflater else [chunk]:
                    await self._await_room(body, ticket, len(piece))
                    body.append(piece)
                    if inflater:
                        await asyncio.sleep(0)  # a small chunk can hold a great deal
            if not message.get("more_body"):
                break
            calls.check()
        ticket.end_transfer()
        if inflater:
            inflater.finish()

    async def _await_room(self, body: Body, ticket: Ticket, nbytes: int) -> None:
        """A body that is well under way waits out a burst of work, since a refusal would waste what was sent."""
        began = time.monotonic()
        while len(body.data) > SMALL_BYTES and ticket.should_wait(nbytes):
            if time.monotonic() - began > self.idle_seconds:
                return
            await asyncio.sleep(calls.POLL_SECONDS)
            calls.check()

    async def _explain(self, error: Exception) -> FaninError:
        if isinstance(error, MemoryError):
            return ResourceExhausted(str(error) or "out of memory")
        if isinstance(error, FaninError) and (not isinstance(error, Unavailable) or error.retry_after):
            return error
        if not isinstance(error, FaninError):
            _log.error("a request failed inside Fanin", exc_info=error)
        await run_in_threadpool(self._health.check_device)
        if self._health.fault and (refusal := self._health.refusal()):
            return refusal
        if isinstance(error, FaninError):
            return error
        return FaninError(f"Fanin failed with {type(error).__name__}; the service's log has the details")

    def _record(self, scope: Scope, call: calls.Call, reply: "_Reply") -> None:
        seconds, transport = time.perf_counter() - reply.began, "flight" if REPLY_KEY in scope else "rest"
        status = _CALLER_WENT_AWAY if call.abandoned else reply.status
        method = "HEAD" if HEAD_KEY in scope else scope["method"]
        route = getattr(scope.get("route"), "path_format", "none")
        if not (is_following := route == _FOLLOW and status < 400):  # its wait for a change is no latency
            self._metrics.record(
                (transport, method if method in _METHODS else "other", route, status), seconds, call.seconds
            )
        if call.program:
            self._metrics.record_run(call.program, status, seconds)
        level = logging.ERROR if status >= 500 and status != DeadlineExceeded.status else logging.INFO
        if _log.isEnabledFor(level) and not is_following:
            fields = {"transport": transport, "method": method, "path": scope["path"][:600], "status": status}
            fields |= {f"{phase}_ms": round(s * 1e3, 3) for phase, s in (*call.seconds.items(), ("total", seconds))}
            fields |= dict(zip(("graph", "program", "program_version"), call.program or (), strict=False))
            fields["error"] = call.problem
            _log.handle(_log.makeRecord(_log.name, level, "", 0, "request", (), None, extra={"fields": fields}))


class _Reply:
    """Adds the request's id and its timings."""

    def __init__(self, gate: Gate, call: calls.Call, send: Send) -> None:
        self.began, self.status = time.perf_counter(), 0
        self.ticket: Ticket | None = None  # while the request has one
        self._gate, self._call, self._send = gate, call, send

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            phases = (*self._call.seconds.items(), ("total", time.perf_counter() - self.began))
            timing = ", ".join(f"{phase};dur={seconds * 1e3:.3f}" for phase, seconds in phases)
            ours = [(b"x-request-id", self._call.id.encode()), (b"server-timing", timing.encode())]
            if self.status < 400 and (self._call.warnings or self._call.unread):
                ours.append((WARNINGS_HEADER, json.dumps(self._call.all_warnings())[:_MAX_WARNINGS].encode()))
            message = {**message, "headers": [*message["headers"], *ours]}
            if self.ticket:
                self.ticket.begin_transfer()
        await self._gate.unless_idle(self._send(message), self.ticket)
        if self.ticket:
            self.ticket.moved(len(message.get("body", b"")))


class _Watcher:
    """Notices a caller going away. Most requests end before it would be worth a task."""

    def __init__(self, call: calls.Call, receive: Receive) -> None:
        self._call, self._receive = call, receive
        self._pending: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def start(self) -> None:
        self._pending = asyncio.get_running_loop().call_later(calls.POLL_SECONDS / 5, self._begin)

    def stop(self) -> None:
        if self._pending:
            self._pending.cancel()

    def _begin(self) -> None:
        self._pending = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._call.abandoned = True


def _check_segments(raw_path: bytes) -> None:
    """Routes match the decoded path, where a slash in a name leads to another route. Only a field's may have one."""
    names = found[0] if (found := _FIELD_PATH.match(raw_path)) else raw_path
    if b"%2f" in names.lower():
        raise InvalidArgument(
            f"a name in {quote(names.decode('latin-1'))} holds a slash, which no graph's or program's can"
        )


def _clear_frames(error: BaseException | None) -> None:
    """An error that crossed threads is part of a cycle, which would keep the body until the collector came."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _number(headers: dict[bytes, bytes], name: bytes) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(headers[name])) < math.inf:
            return number
    raise InvalidArgument(f"the header {name.decode()} is {quote(headers[name].decode('latin-1'))}; pass a number")
