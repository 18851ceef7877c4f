"""What routes are handed: the body, an encoder and the engine's client. And the check of a body by its schema."""

from typing import Annotated, Any, NamedTuple, TypeVar

import pydantic
from fastapi import Depends, Query, Request
from starlette.types import Scope

from fanin import Client, arrays
from fanin.commands import Document
from fanin.errors import InvalidArgument, quote
from fanin_service.api.bodies import Body
from fanin_service.api.negotiation import Format
from fanin_service.api.replies import Encoder

Model = TypeVar("Model", bound=pydantic.BaseModel)

# In a request's ASGI scope. Only Flight sets the second, since there the call decides the reply's form.
BODY_KEY, REPLY_KEY = "fanin.body", "fanin.reply"
FORMAT_HELP = "Overrides the Accept header."
ID_HELP = "Answer 409 unless the graph has this id."


class Exchange(NamedTuple):
    client: Client
    body: Body
    encode: Encoder

    @classmethod
    def of(cls, scope: Scope, format: Format | None) -> "Exchange":
        encode = Encoder(header(scope, b"accept"), format, scope.get(REPLY_KEY))
        return cls(scope["app"].state.client, scope[BODY_KEY], encode)


def header(scope: Scope, name: bytes) -> str:
    """A header that is a list, whether it came in one line or several."""
    return b",".join([value for each, value in scope["headers"] if each == name]).decode("latin-1")


async def _exchange(
    request: Request, format: Annotated[Format | None, Query(description=FORMAT_HELP)] = None
) -> Exchange:
    return Exchange.of(request.scope, format)


ExchangeDep = Annotated[Exchange, Depends(_exchange)]


def validate(model: type[Model], document: Document, where: str = "") -> Model:
    try:
        return model.model_validate(document)
    except pydantic.ValidationError as error:
        raise invalid(error.errors(include_url=False), where) from None


def validate_with_columns(model: type[Model], document: Document, fields_key: str) -> Model:
    """A plain Arrow table has no nesting, so its further columns are the fields under `fields_key`."""
    further = [name for name, x in document.items() if arrays.is_array(x) and name not in model.model_fields]
    if further and fields_key not in document:
        document[fields_key] = {name: document.pop(name) for name in further}
    return validate(model, document)


def invalid(errors: Any, where: str = "") -> InvalidArgument:
    """The first of pydantic's complaints, without its echo of the whole input."""
    first = errors[0]
    name = quote(where + ".".join(str(part) for part in first["loc"] if part not in ("query", "path")))
    if first["type"] == "missing":
        return InvalidArgument(f"{name} is missing")
    if first["type"] == "extra_forbidden":
        return InvalidArgument(f"{name} is not a known key")
    return InvalidArgument(f"{name} is {quote(first['input'])}: {first['msg']}")
