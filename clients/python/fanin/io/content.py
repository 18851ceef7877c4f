"""A file's bytes: fetched, decompressed and decoded."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa

from fanin.errors import FaninError, InvalidArgument, ResourceExhausted, quote
from fanin.io import paths

Source = str | os.PathLike | bytes | memoryview
Progress = Callable[[int, int], None]

_CHUNK = 1 << 22
_START = 1 << 14
_BYTE_ORDER_MARKS = {  # UTF-32 comes first because its little-endian mark begins with UTF-16's.
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
# A declaration that can be read as ASCII is not in UTF-16 or UTF-32, whatever it says.
_XML_DECLARATION = rb"""(?i)<\?xml[^>]{,200}\sencoding\s*=\s*["'](?!utf-?(?:16|32))([\w.-]+)"""
_PRINTABLE = bytes([*range(9, 14), *range(32, 256)])
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[BinaryIO], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh\d(1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    "Zstandard": (rb"\x28\xb5\x2f\xfd", lambda file: pa.CompressedInputStream(file, "zstd")),
}


@dataclass
class Budget:
    """What one step of unpacking or decoding may produce."""

    limit: int | None
    spent: int = 0

    def spend(self, size: int) -> None:
        self.spent += size
        if self.limit is not None and self.spent > self.limit:
            raise ResourceExhausted(f"the file holds more than the limit of {self.limit:,} bytes")


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Around a library's parser. None of them keeps to one class of error for damaged input."""
    try:
        yield
    except FaninError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InvalidArgument(f"the {what} is truncated or damaged ({cause!a}); copy or export it again") from None


@contextmanager
def naming(member: str) -> Iterator[None]:
    """Say which of several files an error is about. A lone file is named ''."""
    try:
        yield
    except InvalidArgument as error:
        raise InvalidArgument(f"in {quote(member)}, {error}" if member else str(error)) from None


def read_content(source: Source, budget: Budget, progress: Progress | None = None) -> bytes:
    """The bytes of a path or an upload, decompressed. `progress` counts them as they are stored."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _read(io.BufferedReader(pa.BufferReader(source)), memoryview(source).nbytes, budget, progress)
    if not isinstance(source, str | os.PathLike) or "\0" in os.fsdecode(source):
        raise InvalidArgument(f"the file is {quote(source)}; pass a path, or the content as bytes")
    with paths.reading(source) as file:
        return _read(file, os.fstat(file.fileno()).st_size, budget, progress)


def _read(file: io.BufferedReader, size: int, budget: Budget, progress: Progress | None) -> bytes:
    start = file.peek(10)
    name = next((name for name, (magic, _) in _COMPRESSIONS.items() if re.match(magic, start)), None)
    stream = _COMPRESSIONS[name][1](file) if name else file
    content = io.BytesIO()
    while True:
        try:
            chunk = stream.read(_CHUNK)
        except (EOFError, OSError, MemoryError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
            if name is None:
                raise
            raise InvalidArgument(f"the {name} file is truncated or damaged ({error}); copy it again") from None
        budget.spend(len(chunk))
        content.write(chunk)
        if progress and size:  # A pipe has no size.
            progress(min(file.tell(), size) if chunk else size, size)
        if not chunk:
            return content.getvalue()


class Text:
    """A file's text, in the `encoding` that the caller or the file names, or else in UTF-8. Nothing is guessed."""

    def __init__(self, content: bytes, encoding: str | None) -> None:
        if encoding is None:
            declared = re.match(_XML_DECLARATION, content)
            marked = (name for name, marks in _BYTE_ORDER_MARKS.items() if content.startswith(marks))
            encoding = next(marked, declared[1].decode() if declared else "utf-8")
        try:
            "".encode(encoding)
            if codecs.lookup(encoding).name in ("idna", "punycode"):  # These are for host names, and take n^2 steps.
                raise LookupError
        except (LookupError, TypeError, ValueError):
            raise InvalidArgument(f"{quote(encoding)} is no text encoding; try encoding='cp1252'") from None
        self._content, self._encoding = content, encoding
        self.start = next(self.blocks(_START), b"").decode()[:_START]  # Enough to tell the format.

    def whole(self) -> str:
        return b"".join(self.blocks()).decode()

    def blocks(self, size: int = _CHUNK) -> Iterator[bytes]:
        """Whole lines as UTF-8, each with a line feed, in blocks so that a large file is never held twice."""
        file, line = io.TextIOWrapper(io.BytesIO(self._content), self._encoding), 1
        advice = "if it is text, name its encoding, such as encoding='cp1252' or encoding='utf-16-le'"
        try:
            while lines := file.read(size) + file.readline():
                # Files that were joined end to end have a byte-order mark where each began.
                block = f"\n{lines}".replace("\n\ufeff", "\n")[1:].removesuffix("\x1a").encode()
                if controls := block.translate(None, _PRINTABLE):
                    line += block.count(b"\n", 0, block.index(controls[0]))
                    raise InvalidArgument(f"the file is binary: line {line} has the byte {controls[0]:#04x}; {advice}")
                line += block.count(b"\n")
                yield block if block.endswith(b"\n") else block + b"\n"
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                at = file.buffer.tell() - len(error.object) + error.start
                line = 1 + max(self._content.count(end, 0, at) for end in b"\n\r")
            raise InvalidArgument(
                f"line {line}: the file is binary, or not {self._encoding.upper()}; {advice}"
            ) from None
