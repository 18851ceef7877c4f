"""The numbers, names and tensors of a DGL file. A declared size is compared with the bytes left before it is used."""

import math
import os
import struct
from collections.abc import Callable, Hashable
from typing import Any, BinaryIO, TypeVar

import numpy as np

from fanin.errors import InvalidArgument, ResourceExhausted, quote
from fanin.io.dgl.layout import DTYPES, TENSOR, TENSOR_HEAD, Fields

T = TypeVar("T")

_MOST_AXES = 32
_MOST_ELEMENTS = 2**48  # An empty tensor has no bytes to bound its other axes.
_WORDS = [struct.Struct(f"<{count}Q") for count in range(_MOST_AXES + 2)]


class Cursor:
    """It reads one part of the file at a time, from `at` up to `end`. `part` names that part in errors."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._last: dict[Hashable, tuple[bytes, Any]] = {}
        self.size = file.seek(0, os.SEEK_END)
        self.enter("the header", 0, self.size)

    def enter(self, part: str, start: int, end: int) -> None:
        self.part, self.at, self.end = part, start, end
        if not 0 <= start <= end <= self.size:
            raise self.damaged(f"it should lie from byte {start:,} to {end:,}, but the file has {self.size:,}")
        self._file.seek(start)

    def damaged(self, cause: str) -> InvalidArgument:
        where = f"in {self.part}, near byte {min(max(self.at, 0), self.size):,}"
        return InvalidArgument(f"the DGL file is truncated or damaged {where}: {cause}; copy or save it again")

    def _too_long(self, size: int, what: str) -> InvalidArgument:
        return self.damaged(f"{what} needs {size:,} bytes, but {self.end - self.at:,} are left")

    def take(self, size: int, what: str) -> bytes:
        if size > self.end - self.at or len(content := self._file.read(size)) != size:
            raise self._too_long(size, what)
        self.at += size
        return content

    def words(self, count: int, what: str) -> tuple[int, ...]:
        return _WORDS[count].unpack(self.take(8 * count, what))

    def marked(self, mark: int, count: int, what: str) -> tuple[int, ...]:
        """The words that follow the mark with which `what` begins."""
        found = self.words(1 + count, what)
        if found[0] != mark:
            raise self.damaged(f"{what} should begin here, but its mark is missing")
        return found[1:]

    def count(self, what: str, expected: int | None = None) -> int:
        """The length of a list, whose items take at least a word each."""
        (count,) = self.words(1, what)
        if expected is not None and count != expected:
            raise self.damaged(f"{what} has {count:,} entries, and should have {expected:,}")
        if 8 * count > self.end - self.at:
            raise self.damaged(f"{what} declares {count:,} entries, but {self.end - self.at:,} bytes are left")
        return count

    def numbers(self, what: str, expected: int) -> np.ndarray:
        return np.frombuffer(self.take(8 * self.count(what, expected), what), "<u8")

    def name(self) -> str:
        content = self.take(self.words(1, "a name")[0], "a name")
        try:
            return content.decode()
        except UnicodeDecodeError:
            raise self.damaged(f"the name {quote(content[:80])} is not UTF-8") from None

    def tensor(self, what: str) -> np.ndarray:
        mark, _, _, _, axes, code, bits, lanes = TENSOR_HEAD.unpack(self.take(TENSOR_HEAD.size, what))
        if mark != TENSOR:
            raise self.damaged(f"{what} should begin here, but its mark is missing")
        if (dtype := DTYPES.get((code, bits))) is None or lanes != 1:
            raise InvalidArgument(
                f"in {self.part} of the DGL file, {what} has a dtype that is not read here (DLPack's code {code}, "
                f"{bits} bits, {lanes} lanes); if the file is not damaged, convert that tensor and save it again"
            )
        if axes > _MOST_AXES:
            raise self.damaged(f"{what} declares {axes:,} axes")
        *shape, size = self.words(axes + 1, what)
        if math.prod(shape) * dtype.itemsize != size or (not size and math.prod(filter(None, shape)) > _MOST_ELEMENTS):
            raise self.damaged(f"{what} declares {size:,} bytes for the shape {quote(shape)} of {bits}-bit numbers")
        if size > self.end - self.at:
            raise self._too_long(size, what)
        try:
            array = np.empty(shape, dtype)
        except MemoryError:
            raise ResourceExhausted(f"there is no memory for the {size:,} bytes of {what} in {self.part}") from None
        if size and self._file.readinto(array) != size:  # type: ignore[attr-defined]
            raise self._too_long(size, what)
        self.at += size
        return array

    def fields(self) -> Fields:
        fields: Fields = {}
        for _ in range(self.count("a list of tensors")):
            if (name := self.name()) in fields:
                raise self.damaged(f"two tensors are named {quote(name)}")
            fields[name] = self.tensor(f"the tensor {name[:80]!r}")
        return fields

    def repeated(self, key: Hashable, parse: Callable[["Cursor"], T]) -> T:
        """`parse(self)`, unless the same bytes came last time. The graphs of a data set all have the same types."""
        start = self.at
        if (last := self._last.get(key)) and len(last[0]) <= self.end - start:
            if self._file.read(len(last[0])) == last[0]:
                self.at += len(last[0])
                return last[1]
            self._file.seek(start)
        parsed = parse(self)
        self._file.seek(start)
        self._last[key] = self._file.read(self.at - start), parsed
        return parsed

    def finish(self) -> None:
        if self.at != self.end:
            raise self.damaged(f"{self.end - self.at:,} bytes are left over")
