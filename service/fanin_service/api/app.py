"""The FastAPI application: its routes, probes and OpenAPI spec."""

import functools
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.routing import Match

from fanin import Client, __version__
from fanin.errors import InvalidArgument, NotFound, quote
from fanin_service import calls
from fanin_service.api.console import overview, pages
from fanin_service.api.routes import (
    declared,
    edits,
    examples,
    fields,
    graphs,
    inference,
    operators,
    partitions,
    programs,
    schemas,
)
from fanin_service.api.server import metrics
from fanin_service.api.server.gate import OPEN_PATHS
from fanin_service.api.server.health import Health
from fanin_service.api.wire import messages, problems
from fanin_service.engine import Engine

_PROBLEM = {
    "description": "A problem",
    "content": {problems.MEDIA_TYPE: {"schema": schemas.reference(schemas.Problem)}},
}


def create_app(engine: Engine, health: Health, figures: metrics.Metrics, needs_key: bool) -> FastAPI:
    """It belongs behind a Gate, which reads the bodies and answers the errors."""
    app = FastAPI(title="Fanin", version=__version__, docs_url=None, redoc_url=None)
    app.router.redirect_slashes = False
    app.state.client = Client(engine, warn=calls.warn)
    app.state.engine, app.state.health = engine, health
    for module in (programs, operators, declared, graphs, fields, edits, partitions, inference):
        app.router.routes += module.router.routes  # include_router would match every request twice

    @app.get("/healthz", tags=["service"])
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["service"], responses={503: {"description": "Loading, catching up, draining or failed"}})
    async def readyz() -> Response:
        """The stored graphs are loaded, the device works, and the service is not shutting down."""
        return JSONResponse({"status": health.state}, 200 if health.state == "ready" else 503)

    @app.get("/metrics", tags=["service"], response_class=_MetricsText)
    async def read_metrics() -> Response:
        """For Prometheus."""
        return _MetricsText(figures.text())

    app.router.routes += [*overview.router(engine, health, figures, needs_key).routes, *pages.router.routes]
    for kind in (RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer_bad_route)
    app.add_exception_handler(Exception, _leave_to_the_gate)
    app.openapi = functools.cache(lambda: _openapi(app))  # type: ignore[method-assign]
    return app


class _MetricsText(Response):
    media_type = metrics.MEDIA_TYPE


async def _leave_to_the_gate(request: Request, error: Exception) -> Response:
    raise error


async def _answer_bad_route(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return problems.answer(messages.invalid(error.errors()))
    assert isinstance(error, HTTPException)
    kind = NotFound if error.status_code == NotFound.status else InvalidArgument
    advice = "that path takes another method, so see /docs" if error.status_code == 405 else "see /docs"
    problem = kind(f"there is no route {quote(request.method + ' ' + request.scope['path'])}; {advice}")
    headers = {"allow": _allowed_methods(request)} if error.status_code == 405 else error.headers
    return problems.answer(problems.with_status(problem, error.status_code), headers)


def _allowed_methods(request: Request) -> str:
    """Each method of a path is a route of its own, and Starlette names only the first."""
    routes = [route for route in request.app.routes if route.matches(request.scope)[0] is not Match.NONE]
    methods = {method for route in routes for method in route.methods}
    return ", ".join(sorted(methods | {"HEAD"} if "GET" in methods else methods))


def _openapi(app: FastAPI) -> dict[str, Any]:
    spec = get_openapi(title=app.title, version=app.version, routes=app.routes)
    models = [(model, "validation") for model in (*schemas.MODELS, *declared.MODELS)]
    _, found = models_json_schema(models, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
    components = spec.setdefault("components", {})
    components.setdefault("schemas", {}).update(found["$defs"])
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path in spec["paths"].keys() - OPEN_PATHS:
        for operation in spec["paths"][path].values():
            operation["security"] = [{"key": []}, {}]
            operation["responses"].pop("422", None)
            operation["responses"] |= {"4XX": _PROBLEM, "5XX": _PROBLEM}
    return examples.with_examples(spec)
