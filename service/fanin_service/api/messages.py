"""What routes are handed: the body, an encoder and the engine's client."""

from typing import Annotated, Any, NamedTuple, TypeVar

import pydantic
from fastapi import Depends, Query, Request

from fanin import Client
from fanin.commands import Document
from fanin.errors import InvalidArgument, quote
from fanin_service.api.bodies import Body
from fanin_service.api.replies import Encoder, Format

Model = TypeVar("Model", bound=pydantic.BaseModel)

BODY_KEY, TRANSPORT_KEY = "fanin.body", "fanin.transport"  # in a request's ASGI scope


class Exchange(NamedTuple):
    client: Client
    body: Body
    encode: Encoder


async def _exchange(
    request: Request, format: Annotated[Format | None, Query(description="Overrides the Accept header.")] = None
) -> Exchange:
    over_flight = request.scope.get(TRANSPORT_KEY) == "flight"
    encode = Encoder(request.headers.get("accept", ""), format, over_flight)
    return Exchange(request.app.state.client, request.scope[BODY_KEY], encode)


ExchangeDep = Annotated[Exchange, Depends(_exchange)]


def validate(model: type[Model], document: Document, where: str = "") -> Model:
    try:
        return model.model_validate(document)
    except pydantic.ValidationError as error:
        raise invalid(error.errors(include_url=False), where) from None


def invalid(errors: Any, where: str = "") -> InvalidArgument:
    """The first of pydantic's complaints, without its echo of the whole input."""
    first = errors[0]
    name = quote(where + ".".join(str(part) for part in first["loc"] if part not in ("query", "path")))
    if first["type"] == "missing":
        return InvalidArgument(f"{name} is missing")
    if first["type"] == "extra_forbidden":
        return InvalidArgument(f"{name} is not a known key")
    return InvalidArgument(f"{name} is {quote(first['input'])}: {first['msg']}")
