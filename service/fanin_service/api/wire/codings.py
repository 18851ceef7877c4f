"""A body's Content-Encoding, undone as it arrives."""

import zlib
from collections.abc import Iterator

from fanin.errors import InvalidArgument, quote
from fanin_service.api.wire import problems

_GZIP = 16 + zlib.MAX_WBITS
_WINDOW_BITS = {"gzip": _GZIP, "x-gzip": _GZIP, "deflate": zlib.MAX_WBITS}
_PLAIN = ("", "identity", "utf-8")  # the last is no coding, but many clients put their charset here
_INPUT_BYTES, _OUTPUT_BYTES = 2**14, 2**18  # at a time, so that a bomb is met by the limit and stalls nobody


class Inflater:
    """Decompresses a body. Several gzip members are read end to end."""

    def __init__(self, coding: str) -> None:
        self._coding = coding
        self._stream: zlib._Decompress | None = None

    @classmethod
    def of(cls, content_encoding: str) -> "Inflater | None":
        """None for a body that is sent as it is."""
        codings = [each.strip() for each in content_encoding.lower().split(",") if each.strip() not in _PLAIN]
        return cls(", ".join(codings)) if codings else None

    def pieces(self, chunk: bytes | memoryview) -> Iterator[bytes]:
        """What the body's next chunk holds, a little at a time."""
        for start in range(0, len(chunk), _INPUT_BYTES):
            rest, is_full = chunk[start : start + _INPUT_BYTES], False
            while rest or is_full:
                stream = self._stream = self._stream if self._stream and not self._stream.eof else self._new_stream()
                try:
                    piece = stream.decompress(rest, _OUTPUT_BYTES)
                except zlib.error as error:
                    cause = str(error).rpartition(": ")[2]
                    raise InvalidArgument(f"the body is not {self._coding}, its Content-Encoding: {cause}") from None
                rest = stream.unused_data if stream.eof else stream.unconsumed_tail
                is_full = len(piece) == _OUTPUT_BYTES and not stream.eof
                yield piece

    def finish(self) -> None:
        """Refuses a body that stopped before its checksum."""
        if self._stream and not self._stream.eof:
            raise InvalidArgument(f"the body's {self._coding} stream was cut short")

    def _new_stream(self) -> "zlib._Decompress":
        if self._coding not in _WINDOW_BITS:
            unknown = InvalidArgument(f"the Content-Encoding is {quote(self._coding)}; use gzip or deflate, or none")
            raise problems.with_status(unknown, 415)
        return zlib.decompressobj(_WINDOW_BITS[self._coding])
