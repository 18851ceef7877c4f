"""A file's bytes: fetched, decompressed and decoded."""

import codecs
import gzip
import io
import os
import zlib

from fanin.errors import InvalidArgument, NotFound, ResourceExhausted, quote

Source = str | os.PathLike | bytes | memoryview

_CHUNK = 1 << 22
# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_CONTROLS = bytes([*range(9), *range(14, 32)])


def read_content(source: Source, max_bytes: int | None) -> bytes:
    """The bytes of a path or an upload, decompressed if they are gzip."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _read(io.BufferedReader(io.BytesIO(source)), max_bytes)
    if not isinstance(source, str | os.PathLike):
        raise InvalidArgument(f"the edge file is {quote(source)}; pass a path, or the content as bytes")
    path = quote(os.fspath(source))
    try:
        with open(source, "rb") as file:
            return _read(file, max_bytes)
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(f"there is no file {path}") from None
    except OSError as error:
        raise InvalidArgument(f"cannot read {path} ({error.strerror}); pass a readable file") from None


def _read(file: io.BufferedReader, max_bytes: int | None) -> bytes:
    stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    content = io.BytesIO()
    try:
        while chunk := stream.read(_CHUNK):
            content.write(chunk)
            if max_bytes is not None and content.tell() > max_bytes:
                raise ResourceExhausted(f"the file holds more than the limit of {max_bytes:,} bytes")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InvalidArgument(f"the gzip file is truncated or damaged ({error}); copy it again") from None
    return content.getvalue()


def to_utf8(content: bytes) -> bytes:
    """Text as valid UTF-8 with no byte-order mark, and a line feed after every line.

    Other 8-bit text becomes U+FFFD. That is harmless in a comment, and refused later in an id.
    """
    if encoding := _wide_encoding(content):
        try:
            content = content.decode(encoding).encode()
        except UnicodeDecodeError as error:
            raise InvalidArgument(
                f"the file is binary, or {encoding} text damaged at byte {error.start}; save it as UTF-8"
            ) from None
    if not content.isascii():
        content = content.replace(codecs.BOM_UTF8, b"").decode(errors="replace").encode()
    text = content.removesuffix(b"\x1a").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if len(text.translate(None, _CONTROLS)) < len(text):
        at = min(found for byte in _CONTROLS if (found := text.find(byte)) >= 0)
        line = text.count(b"\n", 0, at) + 1
        raise InvalidArgument(
            f"the file is binary or damaged: line {line} has the byte {text[at]:#04x}; pass text or CSV"
        )
    return text if text.endswith(b"\n") else text + b"\n"


def _wide_encoding(content: bytes) -> str | None:
    for encoding in _WIDE_ENCODINGS:
        start = content[:16].decode(encoding, errors="replace")
        if start.startswith("\ufeff") or (start and start.isascii() and "\0" not in start):
            return encoding
    return None
