"""A graph's parts as Arrow IPC files, each checked against its size and checksum before it is believed."""

import contextlib
import errno
import os
import secrets
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fanin.errors import InvalidArgument, ResourceExhausted, Unavailable
from fanin.protocol import codec
from fanin.protocol.commands import Document
from fanin_kernels import host_memory

SUFFIX = ".arrows"
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Damaged(Exception):
    """Stored data is not as it was written."""


@dataclass(frozen=True)
class PartFile:
    path: Path
    size: int
    crc32: int
    version: int = 0  # of the graph that it was written from; the journal has what came later

    @classmethod
    def write(cls, folder: Path, part: Document | codec.Encoded, *, durable: bool) -> "PartFile":
        """Under a name that was never used, so that no published file ever changes."""
        path, encoded = (
            folder / (secrets.token_hex(12) + SUFFIX),
            codec.encode(part) if isinstance(part, dict) else part,
        )
        return cls(path, encoded.size, write_file(path, encoded.slices(), durable=durable))

    def check_size(self) -> None:
        with reading(self.path):
            if (size := self.path.stat().st_size) != self.size:
                raise Damaged(f"{shown(self.path)} has {size:,} bytes, but {self.size:,} were written")

    def read(self, room: memoryview | None = None) -> Document:
        """Its arrays lie in `room`, if that is given and large enough."""
        self.check_size()
        data = room[: self.size] if room and len(room) >= self.size else host_memory.buffer(self.size)
        with reading(self.path), self.path.open("rb") as file:
            intact = file.readinto(data) == self.size and zlib.crc32(data) == self.crc32
        if not intact:
            raise Damaged(f"{shown(self.path)} does not match its checksum")
        try:
            return codec.decode(data)
        except InvalidArgument as error:
            raise Damaged(f"{shown(self.path)} cannot be read: {error}") from None


def shown(path: Path) -> str:
    return "/".join(path.parts[-3:])


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Damaged(f"{shown(path)} cannot be read: {error.strerror}") from None


def write_file(path: Path, pieces: Iterable[bytes | memoryview], *, durable: bool) -> int:
    """Write a new file whole, or leave none. Returns its CRC-32."""
    checksum = 0
    try:
        with path.open("wb") as file:
            for piece in pieces:
                file.write(piece)
                checksum = zlib.crc32(piece, checksum)
            if durable:
                file.flush()
                os.fsync(file.fileno())
    except BaseException:
        discard(path)
        raise
    return checksum


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


@contextlib.contextmanager
def writing(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _FULL:
            raise ResourceExhausted(f"the disk is full, so {what} failed: {error.strerror}").of_disk() from None
        raise Unavailable(f"{what} failed on disk: {error.strerror}") from None
