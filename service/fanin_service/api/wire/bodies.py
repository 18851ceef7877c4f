"""Request bodies, in whichever of JSON, Arrow IPC and .npy the caller chose."""

import contextlib
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fanin.errors import InvalidArgument, ResourceExhausted
from fanin.protocol import codec
from fanin.protocol.codec import json_text
from fanin.protocol.commands import Document
from fanin_kernels import host_memory
from fanin_service import calls
from fanin_service.api.wire import npy

MAX_JSON_BYTES = 2**28
JSON_EXPANSION, FILE_EXPANSION = 8, 32  # memory that parsing takes, per byte of text
_BYTES_PER_LIST = 80
_QUICK_BYTES = 2**17  # more than this is not parsed on the event loop
_POOLED_FROM = 2**14
_BELIEVED_FROM = 2**18  # bytes that must arrive before a larger declared size is given its room
_RECHECKED_EVERY = 2**26  # room takes memory only as it is filled, so others may have taken that since
_JSON_START = re.compile(rb"\s*[{\[]")
_parsing = threading.Lock()


class Body:
    """Its format is told from its content, since `curl -d` and `--data-binary` call everything a form."""

    def __init__(self, declared_type: str, limit: int) -> None:
        self.limit, self._declared_type = limit, declared_type.lower()
        self._room, self._size = memoryview(b""), 0
        self._expected = 0
        self.idempotency_key = ""  # from the header
        self.headers: Sequence[tuple[bytes, bytes]] = ()
        self.query: dict[str, list[str]] = {}  # the parameters that its route does not declare

    @property
    def data(self) -> memoryview:
        return self._room[: self._size]

    def expect(self, nbytes: int) -> None:
        """Refuse a declared size at once, or remember it so that only the body's start is ever copied."""
        self._check_content(nbytes, "the body has")
        host_memory.require(nbytes, "the request's body")
        self._expected = nbytes

    def append(self, chunk: bytes | memoryview) -> None:
        """Bytes count against the queue as they arrive, since a declared size costs its sender nothing."""
        end = self._size + len(chunk)
        self._check_content(end, "the body expands to at least")
        calls.hold(len(chunk))
        if end // _RECHECKED_EVERY > self._size // _RECHECKED_EVERY:
            host_memory.require(len(self._room) - self._size, "the rest of the request's body")
        if end > len(self._room):
            believed = self._expected if end > _BELIEVED_FROM else min(self._expected, _BELIEVED_FROM)
            self._grow(believed if end <= believed else min(self.limit, max(end, 2 * len(self._room))))
        self._room[self._size : end], self._size = chunk, end

    def check_size(self, nbytes: int, what: str) -> None:
        if nbytes > self.limit:
            raise ResourceExhausted(f"{what} {nbytes:,} bytes, but the limit is {self.limit:,} (--body-limit)")

    def release(self) -> None:
        self._room, self._size = memoryview(b""), 0

    @property
    def is_arrow(self) -> bool:
        return codec.is_arrow(self.data) or "arrow" in self._declared_type

    @property
    def is_npy(self) -> bool:
        return npy.is_npy(self.data) or "npy" in self._declared_type

    @property
    def is_json(self) -> bool:
        return "json" in self._declared_type or bool(_JSON_START.match(self.data[:4096]))

    def parse(self) -> Any:
        if not self._size:
            raise InvalidArgument("the request has no body")
        if self.is_arrow:
            return codec.decode(self.data, self._make_room, _pooled)
        if self.is_npy:
            return npy.decode(self.data)
        return self.json(self._size)

    def json(self, size: int) -> Any:
        """Its first so many bytes."""
        _check_json_size(size)
        text = bytes(self.data[:size])
        _reserve(size * JSON_EXPANSION + text.count(b"[") * _BYTES_PER_LIST, "parsing the JSON")
        try:
            return json_text.loads(text, parse_constant=str)
        except ValueError as error:
            raise InvalidArgument(f"the body is not valid JSON: {str(error)[:200]}") from None

    def document(self) -> Document:
        parsed = self.parse()
        if not isinstance(parsed, dict):
            raise InvalidArgument("the body is a lone value; pass a JSON object or an Arrow table")
        return parsed

    def _check_content(self, nbytes: int, what: str) -> None:
        self.check_size(nbytes, what)
        if "json" in self._declared_type:
            _check_json_size(nbytes)

    def _grow(self, nbytes: int) -> None:
        host_memory.require(nbytes - len(self._room), "the request's body")
        room = memoryview(bytearray(nbytes)) if nbytes < _POOLED_FROM else host_memory.buffer(nbytes)
        room[: self._size] = self.data
        self._room = room

    def _make_room(self, nbytes: int) -> None:
        self.check_size(nbytes, "the Arrow body expands to")
        _reserve(nbytes, "reading the Arrow body")


def _reserve(nbytes: int, purpose: str) -> None:
    """Host memory for the request in hand: 429 if others have it, 413 if nobody does."""
    if nbytes > _QUICK_BYTES:
        calls.may_block()
    calls.hold(nbytes)
    host_memory.require(nbytes, purpose)


@contextlib.contextmanager
def parsing_text() -> Iterator[None]:
    """One file at a time, since a compressed one does not say how much memory it will take."""
    with calls.timed("queue"):
        while not _parsing.acquire(timeout=calls.POLL_SECONDS):
            calls.check()
    try:
        yield
    finally:
        _parsing.release()


def _pooled(count: int, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(host_memory.buffer(count * dtype.itemsize), dtype)


def _check_json_size(nbytes: int) -> None:
    if nbytes > MAX_JSON_BYTES:
        raise ResourceExhausted(
            f"the JSON body has {nbytes:,} bytes, but the limit is {MAX_JSON_BYTES:,}; send Arrow or .npy"
        )
