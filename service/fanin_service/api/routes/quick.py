"""Routes whose calls are often tiny.

FastAPI's layers and a change of threads each cost more than such a call's own work. So these routes are matched ahead
of it, read their few parameters themselves, and try a small request on the event loop first.
"""

import asyncio
import contextlib
import re
import typing
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from fanin.errors import require_choice
from fanin.protocol.commands import Document, GraphRef
from fanin_service import calls
from fanin_service.api.wire.messages import FORMAT_HELP, ID_HELP, Exchange
from fanin_service.api.wire.negotiation import Format

Handler = Callable[..., Document | Response]

_SMALL_BODY = 2**14
_FORMATS = typing.get_args(Format)
_endpoints: set[Callable[..., Any]] = set()


class Shortcut:
    """Answers these routes itself, and leaves every other request to FastAPI."""

    def __init__(self, app: FastAPI) -> None:
        self._app = app
        routes = [route for route in app.routes if isinstance(route, APIRoute) and route.endpoint in _endpoints]
        self._routes = [route for route in routes if route.methods == {"POST"}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route in self._routes if scope["method"] == "POST" else ():
            if found := route.path_regex.match(scope["path"]):
                scope.update(app=self._app, route=route, path_params=found.groupdict())
                response = await route.endpoint(Request(scope))
                return await response(scope, receive, send)
        await self._app(scope, receive, send)


def route(
    router: APIRouter,
    method: str,
    path: str,
    spec: dict[str, Any],
    status: int = 200,
    topic: str | None = None,
    is_slow: bool = False,
) -> Callable[[Handler], Handler]:
    """The handler takes the client, the body and the path's parameters, with `graph` as a GraphRef.

    One that `is_slow` is not tried on the event loop.
    """

    known = {parameter["name"] for parameter in _parameters(path) if parameter["in"] == "query"}

    def register(handler: Handler) -> Handler:
        async def endpoint(request: Request) -> Response:
            query: Any = request.query_params if request.scope["query_string"] else {}
            if "format" in query:
                require_choice("'format'", query["format"], _FORMATS)
            exchange, parameters = Exchange.of(request.scope, query.get("format"), known), dict(request.path_params)
            if "graph" in parameters:
                parameters["graph"] = GraphRef(parameters["graph"], query.get("id"))

            def encoded(reply: Document | Response) -> Response:
                if isinstance(reply, Response):
                    return reply
                return Response(status_code=status) if status == 204 else exchange.encode(reply, status)

            def answer() -> Response:
                return encoded(handler(exchange.client, exchange.body, **parameters))

            with contextlib.suppress(calls.WouldBlock):
                try:
                    return _quickly(answer, is_slow or len(exchange.body.data) > _SMALL_BODY)
                except calls.HandedOver as handed:
                    reply = handed.reply
                return encoded(await asyncio.wrap_future(reply))
            return await run_in_threadpool(answer)

        _endpoints.add(endpoint)
        router.add_api_route(
            path,
            endpoint,
            methods=[method],
            status_code=status,
            name=handler.__name__,
            description=handler.__doc__,
            tags=[topic] if topic else None,
            include_in_schema=router.include_in_schema,
            openapi_extra=spec | {"parameters": [*_parameters(path), *spec.get("parameters", ())]},
        )
        return handler

    return register


def _quickly(answer: Callable[[], Response], is_slow: bool) -> Response:
    if is_slow or (call := calls.current.get()) is None:
        raise calls.WouldBlock
    call.on_loop = True
    try:
        return answer()
    finally:
        call.on_loop = False


def _parameters(path: str) -> list[dict[str, Any]]:
    text, names = {"type": "string"}, re.findall(r"{(\w+)}", path)
    return [
        *({"name": name, "in": "path", "required": True, "schema": text} for name in names),
        *([{"name": "id", "in": "query", "description": ID_HELP, "schema": text}] if "graph" in names else []),
        {"name": "format", "in": "query", "description": FORMAT_HELP, "schema": {**text, "enum": list(_FORMATS)}},
    ]
