"""Reading a snapshot from a service into a folder, and checking it there."""

import contextlib
import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fanin import Client
from fanin.errors import Conflict, FaninError, InvalidArgument, Unavailable, quote
from fanin.protocol import commands
from fanin.protocol.commands import Document
from fanin_service.store.disk import directory, manifest
from fanin_service.store.io import files

Progress = Callable[[int, int], None]  # told of the bytes so far, and of their total

_PATH = re.compile(rf"[0-9a-f]{{32}}/({re.escape(manifest.NAME)}|{manifest.PART_NAME.pattern})")


def as_data_directory(client: Client, root: Path, progress: Progress) -> Document:
    """It becomes one by a single rename, once every file is checked and on disk. No engine opens it before that."""
    unfinished = root / directory.UNFINISHED
    with files.writing(f"writing a snapshot to {root}"):
        if root.exists() and {each.name for each in root.iterdir()} - {directory.UNFINISHED, "lost+found"}:
            raise InvalidArgument(f"{root} is not empty; name a new or an empty folder")
        unfinished.mkdir(parents=True, exist_ok=True, mode=0o700)
        with _claimed(unfinished):
            for leftover in unfinished.iterdir():
                shutil.rmtree(leftover)
            found = fetch(client, None, unfinished, progress, durable=True)
            files.sync_folder(unfinished)
            unfinished.rename(root / directory.GRAPHS)
        for folder in (root, root.absolute().parent):
            files.sync_folder(folder)
    return found


def fetch(client: Client, graphs: Sequence[str] | None, into: Path, progress: Progress, durable: bool) -> Document:
    """A folder for each graph. Returns each graph's version, and the bytes."""
    begun = client.send(commands.BeginSnapshot(graphs))
    done, total, checksums = 0, sum(file["bytes"] for file in begun["files"]), {}

    def pieces(number: int, file: Document) -> Iterator[memoryview]:
        nonlocal done
        offset = 0
        while offset < file["bytes"]:
            if not len(data := client.send(commands.ReadSnapshot(begun["snapshot"], number, offset))["data"]):
                raise Unavailable(f"the service's file {file['path']} is cut short")
            offset, done = offset + len(data), done + len(data)
            yield data.data
            progress(done, total)

    for number, file in enumerate(begun["files"]):
        if not _PATH.fullmatch(file["path"]):
            raise Unavailable(f"the snapshot lists {quote(file['path'])}, which is no file of a data directory")
        (path := into / file["path"]).parent.mkdir(parents=True, exist_ok=True)
        checksums[path] = files.write_file(path, pieces(number, file), durable=durable)
    with contextlib.suppress(FaninError):  # it would expire anyway
        client.send(commands.EndSnapshot(begun["snapshot"]))
    for name in begun["graphs"]:
        _verify(folder := into / directory.folder_name(name), name, checksums)
        if durable:
            files.sync_folder(folder)
    return {"graphs": begun["graphs"], "bytes": total}


def _verify(folder: Path, name: str, checksums: dict[Path, int]) -> None:
    try:
        found = manifest.read(folder)
        for part in found.files.values():
            if checksums.get(part.path) != part.crc32:
                raise files.Damaged(f"{part.path.name} does not match its checksum")
        for _ in found.journal.records() if found.journal else ():
            pass
    except files.Damaged as damage:
        advice = "if that happens again, the service's own file is damaged, so store that part or the graph again"
        raise Unavailable(f"the copy of the graph {quote(name)} is damaged: {damage}; {advice}") from None


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(f"another snapshot is being written to {folder.parent}") from None
        yield
    finally:
        os.close(descriptor)
