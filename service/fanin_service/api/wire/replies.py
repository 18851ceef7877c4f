"""Replies, in the format that the caller chose. A large one is encoded as it is sent."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any

from fastapi import Response
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from fanin import arrays
from fanin.errors import InvalidArgument, ResourceExhausted
from fanin.protocol import codec
from fanin.protocol.commands import Document
from fanin_service import calls
from fanin_service.api.wire import flight_messages, json_tensors, npy
from fanin_service.api.wire.negotiation import Format, acceptable

HEAD_KEY = "fanin.head"  # in the scope of a GET that stands for a HEAD
MAX_JSON_NUMBERS = 2**28
STREAMED_FROM = 2**16
_NEGOTIATED = (b"vary", b"Accept")


class Encoder:
    def __init__(self, accept: str, format: Format | None, imposed: str | None) -> None:
        self._formats: tuple[str, ...] = (chosen,) if (chosen := imposed or format) else acceptable(accept)

    def __call__(self, document: Document, status: int = 200) -> Response:
        if (call := calls.current.get()) and (call.warnings or call.unread):
            document = document | {"warnings": call.all_warnings()}
        if "node_types" in document and "fields" in document and _is_long(document):
            calls.may_block()
        format, *others = self._formats
        if format == "npy" and others and len(list(_tensors_in(document))) != 1:
            format = others[0]
        response = self._encode(document, status, format)
        response.raw_headers.append(_NEGOTIATED)
        return response

    def _encode(self, document: Document, status: int, format: str) -> Response:
        if format == "batches":
            return _Streamed(flight_messages.data_messages(document), status, codec.MEDIA_TYPE)
        if format == "arrow":
            return _binary(codec.encode(document), status, codec.MEDIA_TYPE)
        tensors = list(_tensors_in(document))
        if format == "npy" and tensors:
            if len(tensors) > 1:
                raise InvalidArgument(f"the reply has {len(tensors)} tensors, but .npy holds one; accept JSON or Arrow")
            return _binary(npy.encode(tensors[0]), status, npy.MEDIA_TYPE)
        numbers = sum(map(json_tensors.cells_in, tensors))
        if numbers > MAX_JSON_NUMBERS:
            raise ResourceExhausted(
                f"the reply has {numbers:,} numbers, but the limit for JSON is {MAX_JSON_NUMBERS:,}; accept Arrow"
            )
        if numbers >= STREAMED_FROM:
            return _Streamed(map(str.encode, _json_pieces(document)), status, "application/json", in_thread=True)
        text = json.dumps(document, default=json_tensors.encode, allow_nan=False)
        return Response(text, status, media_type="application/json")


class _Streamed(Response):
    def __init__(
        self, pieces: Iterator[Any], status: int, media_type: str, length: int | None = None, in_thread: bool = False
    ) -> None:
        self._pieces, self._in_thread = pieces, in_thread
        self.status_code, self.media_type, self.background = status, media_type, None
        self.init_headers(None if length is None else {"content-length": str(length)})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        pieces, self._pieces, call = self._pieces, iter(()), calls.current.get()
        pieces = iter(()) if HEAD_KEY in scope else pieces
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        while not (call and call.abandoned):
            piece = await run_in_threadpool(next, pieces, None) if self._in_thread else next(pieces, None)
            await send({"type": "http.response.body", "body": piece or b"", "more_body": piece is not None})
            if piece is None:
                return
            await asyncio.sleep(0)  # a fast reader would otherwise keep the loop to itself


def _is_long(description: Document) -> bool:
    """Whether a graph's description is too much to encode on the event loop."""
    is_batch = "batch_sizes" in description["node_types"][0]
    return is_batch or len(description["relations"]) + len(description["fields"]) > 100


def _binary(encoded: codec.Encoded, status: int, media_type: str) -> Response:
    if encoded.size < STREAMED_FROM:
        return Response(bytes(encoded), status, media_type=media_type)
    return _Streamed(encoded.slices(), status, media_type, encoded.size)


def _tensors_in(part: Any) -> Iterator[arrays.Array]:
    if isinstance(part, list) and part and isinstance(part[0], int | str):  # keys or sizes, and maybe many
        return
    if isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _tensors_in(each)
    elif arrays.is_array(part):
        yield part


def _json_pieces(part: Any) -> Iterator[str]:
    if arrays.is_array(part):
        yield from json_tensors.encode_in_pieces(part)
    elif isinstance(part, dict | list) and any(True for _ in _tensors_in(part)):
        keyed = isinstance(part, dict)
        opening, closing = ("{", "}") if keyed else ("[", "]")
        for i, each in enumerate(part):
            yield (", " if i else opening) + (f"{json.dumps(each)}: " if keyed else "")
            yield from _json_pieces(part[each] if keyed else each)
        yield closing
    else:
        yield json.dumps(part)
