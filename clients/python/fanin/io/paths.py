"""Opening a caller's path, with errors that name it."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from io import BufferedReader
from typing import BinaryIO

from fanin.errors import InvalidArgument, NotFound, quote

Path = str | os.PathLike[str]


def _local(path: Path) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in (text := os.fsdecode(path)):
        raise InvalidArgument(f"the file is {quote(path)}; pass a path")
    return text


@contextlib.contextmanager
def reading(path: Path) -> Iterator[BufferedReader]:
    name = _local(path)
    try:
        with open(name, "rb") as file:
            yield file
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(f"there is no file {quote(name)}") from None
    except OSError as error:
        raise InvalidArgument(f"cannot read {quote(name)} ({error.strerror or error}); pass a readable file") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The file appears, with its folders, only once it is whole. So a data set never finds half a cache."""
    target = os.path.realpath(name := _local(path))
    if "://" in name or (os.path.exists(target) and not os.path.isfile(target)):
        raise InvalidArgument(f"{quote(name)} is a folder, a device or a URL; pass the path of a local file")
    partial = os.path.join(os.path.dirname(target), f".{uuid.uuid4().hex}.partial")
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(partial, "xb") as file:
            if os.path.exists(target):
                shutil.copymode(target, partial)
            yield file
        os.replace(partial, target)
    except OSError as error:
        raise InvalidArgument(f"cannot write {quote(name)} ({error.strerror or error})") from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)
