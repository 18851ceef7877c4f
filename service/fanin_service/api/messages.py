"""Request bodies and replies, in whichever of JSON, Arrow IPC and .npy the caller chose."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import pydantic
from fastapi import Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from fanin import Client, arrays, codec
from fanin.commands import Document
from fanin.errors import InvalidArgument, quote
from fanin_kernels import host_memory
from fanin_service.api import json_tensors, npy

Model = TypeVar("Model", bound=pydantic.BaseModel)
Format = Literal["json", "arrow", "npy"]

_STREAMED_FROM = 2**20


class Body:
    """Its format is told from its content, since `curl -d` and `--data-binary` call everything a form."""

    def __init__(self, data: memoryview, declared_type: str) -> None:
        self.data, self._declared_type = data, declared_type.lower()

    @property
    def is_arrow(self) -> bool:
        return codec.is_arrow(self.data) or "arrow" in self._declared_type

    @property
    def is_npy(self) -> bool:
        return npy.is_npy(self.data) or "npy" in self._declared_type

    @property
    def is_json(self) -> bool:
        return "json" in self._declared_type or bool(re.match(rb"\s*[{\[]", self.data[:4096]))

    def parse(self) -> Any:
        if not self.data:
            raise InvalidArgument("the request has no body")
        if self.is_arrow:
            return codec.decode(self.data)
        if self.is_npy:
            return npy.decode(self.data)
        try:
            return json.loads(bytes(self.data), parse_constant=str)
        except (ValueError, RecursionError) as error:
            raise InvalidArgument(f"the body is not valid JSON: {str(error)[:200]}") from None

    def document(self) -> Document:
        parsed = self.parse()
        if not isinstance(parsed, dict):
            raise InvalidArgument("the body is a lone value; pass a JSON object or an Arrow table")
        return parsed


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


class Encoder:
    def __init__(self, format: Format) -> None:
        self._format = format

    def __call__(self, document: Document, status: int = 200) -> Response:
        if self._format == "arrow":
            encoded = codec.encode(document)
            if encoded.size < _STREAMED_FROM:
                return Response(b"".join(encoded.slices()), status, media_type=codec.MEDIA_TYPE)
            return StreamingResponse(_stream(encoded), status, {"content-length": str(encoded.size)}, codec.MEDIA_TYPE)
        if self._format == "npy" and (tensors := list(_tensors_in(document))):
            if len(tensors) > 1:
                raise InvalidArgument(f"the reply has {len(tensors)} tensors, but .npy holds one; accept JSON or Arrow")
            return Response(npy.encode(tensors[0]), status, media_type=npy.MEDIA_TYPE)
        text = json.dumps(document, default=json_tensors.encode, allow_nan=False)
        return Response(text, status, media_type="application/json")


def _tensors_in(part: Any) -> Iterator[arrays.Array]:
    if arrays.is_array(part):
        yield part
    elif isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _tensors_in(each)


async def _stream(encoded: codec.Encoded) -> AsyncIterator[bytes]:
    for piece in encoded.slices():
        yield piece


async def _read_body(request: Request) -> Body:
    declared_type = request.headers.get("content-type", "")
    if "content-length" not in request.headers:
        grown = bytearray()
        async for chunk in request.stream():
            grown += chunk
        return Body(memoryview(grown), declared_type)
    length, filled = int(request.headers["content-length"]), 0
    host_memory.require(length, "the request's body")
    data = np.empty(length, np.uint8).data
    async for chunk in request.stream():
        data[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    return Body(data[:filled], declared_type)


async def _choose_encoder(
    request: Request, format: Annotated[Format | None, Query(description="Overrides the Accept header.")] = None
) -> Encoder:
    named = re.search(r"json|arrow|npy|numpy|octet-stream", request.headers.get("accept", "").lower())
    accepted: Format = "json" if not named or named[0] == "json" else "arrow" if named[0] == "arrow" else "npy"
    return Encoder(format or accepted)


async def _client(request: Request) -> Client:
    return request.app.state.client


BodyDep = Annotated[Body, Depends(_read_body)]
EncoderDep = Annotated[Encoder, Depends(_choose_encoder)]
ClientDep = Annotated[Client, Depends(_client)]
