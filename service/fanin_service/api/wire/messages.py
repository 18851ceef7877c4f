"""What routes are handed: the body, an encoder and the engine's client. And the check of a body by its schema."""

import contextlib
import functools
import re
from collections.abc import Set
from typing import Annotated, Any, NamedTuple, TypeVar

import pydantic
from fastapi import Depends, Query, Request
from fastapi.dependencies.models import Dependant
from starlette.datastructures import QueryParams
from starlette.types import Scope

from fanin import Client, arrays
from fanin.errors import InvalidArgument, quote
from fanin.protocol.commands import Document
from fanin_service import calls
from fanin_service.api.wire.bodies import Body
from fanin_service.api.wire.negotiation import Format
from fanin_service.api.wire.replies import Encoder

Model = TypeVar("Model", bound=pydantic.BaseModel)

# In a request's ASGI scope. Only Flight sets the second, since there the call decides the reply's form.
BODY_KEY, REPLY_KEY = "fanin.body", "fanin.reply"
FORMAT_HELP = "Overrides the Accept header."
WARNINGS_HEADER = b"fanin-warnings"  # a JSON list, for the replies that have no document to hold it
ID_HELP = "Answer 409 unless the graph has this id."


class Exchange(NamedTuple):
    client: Client
    body: Body
    encode: Encoder

    @classmethod
    def of(cls, scope: Scope, format: Format | None, also_known: Set[str] = frozenset()) -> "Exchange":
        encode = Encoder(header(scope, b"accept"), format, scope.get(REPLY_KEY))
        if scope["query_string"] and (call := calls.current.get()):
            known, query = _declared(scope["route"].dependant) | also_known, QueryParams(scope["query_string"])
            call.unread = query.keys() - known
            scope[BODY_KEY].query = {name: query.getlist(name) for name in call.unread}
        scope[BODY_KEY].idempotency_key = header(scope, b"idempotency-key")
        scope[BODY_KEY].headers = scope["headers"]
        return cls(scope["app"].state.client, scope[BODY_KEY], encode)


def _declared(dependant: Dependant) -> set[str]:
    return {field.alias for field in dependant.query_params}.union(*map(_declared, dependant.dependencies))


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


def read_body(model: type[Model], body: Body, fields_key: str | None = None, is_needed: bool = True) -> Model:
    """A request's body. A key that it leaves out may be a query parameter.

    Args:
        fields_key: A plain Arrow table has no nesting, so its further columns are the fields under this key.
        is_needed: If not, only the query is read.
    """
    document = body.document() if is_needed and (len(body.data) or not body.query) else {}
    if fields_key and fields_key not in document:
        is_data = (name for name, x in document.items() if arrays.is_array(x) and name not in model.model_fields)
        if further := list(is_data):
            document[fields_key] = {name: document.pop(name) for name in further}
    for name, texts in body.query.items():
        if (field := model.model_fields.get(name)) and document.get(name) is None and (call := calls.current.get()):
            document[name] = _from_query(name, field.annotation, texts)
            call.unread.discard(name)
    if body.idempotency_key and "idempotency_key" in model.model_fields and document.get("idempotency_key") is None:
        document["idempotency_key"] = body.idempotency_key
    return validate(model, document)


def _from_query(name: str, kind: Any, texts: list[str]) -> Any:
    if kind is Any:  # nodes or ids
        return list(map(int, texts)) if all(re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text) for text in texts) else texts
    for given in (*texts[: len(texts) == 1], texts):
        with contextlib.suppress(pydantic.ValidationError):
            return _adapter(kind).validate_python(given)
    raise InvalidArgument(f"the query parameter {quote(name)} is {quote(texts)}; see /docs for what it takes")


_adapter = functools.cache(pydantic.TypeAdapter)


def invalid(errors: Any, where: str = "") -> InvalidArgument:
    """The first of pydantic's complaints, without its echo of the whole input."""
    first = errors[0]
    name = quote(where + ".".join(str(part) for part in first["loc"] if part not in ("query", "path")))
    if first["type"] == "missing":
        return InvalidArgument(f"{name} is missing")
    if first["type"] == "extra_forbidden":
        return InvalidArgument(f"{name} is not a known key")
    return InvalidArgument(f"{name} is {quote(first['input'])}: {first['msg']}")
