"""The FastAPI application: its routes, probes and problem documents."""

import functools
import json
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from fanin import Client, __version__, commands
from fanin.errors import FaninError, InvalidArgument, NotFound, ResourceExhausted, quote
from fanin_service.api import fields, graphs, messages, operators, programs, schemas
from fanin_service.engine import Engine

_PROBLEM = "application/problem+json"
_PROBLEM_REPLY = {"description": "A problem", "content": {_PROBLEM: {"schema": schemas.reference(schemas.Problem)}}}


def create_app(engine: Engine) -> FastAPI:
    app = FastAPI(title="Fanin", version=__version__, redoc_url=None, responses={"4XX": _PROBLEM_REPLY})
    app.state.client = Client(engine)
    for module in (graphs, fields, operators, programs):
        app.include_router(module.router)

    @app.get("/healthz", tags=["service"])
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["service"])
    async def readyz() -> dict[str, str]:
        """The device has passed its start-up test. The port opens only after that."""
        return {"status": "ready"}

    @app.get("/v1/info", tags=["service"])
    def info(encode: messages.EncoderDep) -> Response:
        """The version, the device and totals."""
        return encode(engine.send(commands.DescribeService()))

    for kind in (FaninError, RequestValidationError, HTTPException, ClientDisconnect, MemoryError, Exception):
        app.add_exception_handler(kind, _answer_error)
    app.openapi = functools.cache(lambda: _openapi(app))  # type: ignore[method-assign]
    return app


async def _answer_error(request: Request, error: Exception) -> Response:
    status, headers = None, None
    match error:
        case FaninError():
            problem = error
        case RequestValidationError():
            problem = messages.invalid(error.errors())
        case HTTPException():
            status, headers = error.status_code, error.headers
            kind = NotFound if status == NotFound.status else InvalidArgument
            problem = kind(f"there is no route {request.method} {quote(request.url.path)}; see /docs")
        case ClientDisconnect():
            problem = InvalidArgument("the body was cut short")
        case MemoryError():
            problem = ResourceExhausted(str(error) or "out of memory")
        case _:  # uvicorn logs the traceback
            problem = FaninError(f"Fanin failed with {type(error).__name__}; the service's log has the details")
    status = status or problem.status
    title = HTTPStatus(status).phrase
    document = {"type": "about:blank", "title": title, "status": status, "detail": str(problem), "code": problem.code}
    return Response(json.dumps(document), status, headers, _PROBLEM)


def _openapi(app: FastAPI) -> dict[str, Any]:
    spec = get_openapi(title=app.title, version=app.version, routes=app.routes)
    models = [(model, "validation") for model in schemas.MODELS]
    _, found = models_json_schema(models, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
    spec.setdefault("components", {}).setdefault("schemas", {}).update(found["$defs"])
    return spec
