"""Where an evicted graph's parts wait if the data directory does not hold them: host memory, or scratch files."""

import contextlib
import dataclasses
import fcntl
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fanin.protocol import codec
from fanin.protocol.commands import Document
from fanin_service.store.io import files
from fanin_service.store.io.files import PartFile

_PREFIX, _CLAIMED = "fanin-spill-", "claimed"


@dataclass(frozen=True)
class HostPart:
    document: Document
    version: int

    def read(self, room: memoryview | None = None) -> Document:
        return self.document


Part = PartFile | HostPart


class Spill:
    def __init__(self, folder: Path | None) -> None:
        self._folder, self._making = folder, threading.Lock()
        self._remove: Callable[[], object] | None = None

    def folder(self) -> Path:
        with self._making:
            self._folder = self._folder or self._temporary_folder()
            return self._folder

    def write(self, part: Document | codec.Encoded, version: int) -> PartFile:
        """The file lasts as long as the object."""
        file = dataclasses.replace(PartFile.write(self.folder(), part, durable=False), version=version)
        weakref.finalize(file, _in_owner, os.getpid(), files.discard, file.path)
        return file

    def _temporary_folder(self) -> Path:
        _remove_abandoned()
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        claim = os.open(folder, os.O_RDONLY)
        fcntl.flock(claim, fcntl.LOCK_EX)  # also keeps systemd-tmpfiles from ageing the files out
        (folder / _CLAIMED).touch()
        self._remove = weakref.finalize(self, _in_owner, os.getpid(), _release, folder, claim)
        return folder

    def close(self) -> None:
        """Remove the temporary folder, if one was made."""
        if self._remove:
            self._remove()


def _in_owner(process: int, action: Callable[..., None], *arguments: object) -> None:
    if os.getpid() == process:  # a forked child's copies do not own the files
        action(*arguments)


def _release(folder: Path, claim: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.close(claim)


def _remove_abandoned() -> None:
    """The folders of killed processes, which no longer hold their locks."""
    for claimed in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_CLAIMED}"):
        with contextlib.suppress(OSError):
            claim = os.open(claimed.parent, os.O_RDONLY | os.O_NOFOLLOW)
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(claim).st_uid == os.getuid():
                    shutil.rmtree(claimed.parent, ignore_errors=True)
            finally:
                os.close(claim)
