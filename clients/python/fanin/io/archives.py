"""A source as the files in it: those of a folder, a zip or a tar, or only itself. Nothing is written to disk."""

import io
import os
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fanin.errors import InvalidArgument, quote
from fanin.io.content import Budget, Progress, Source, naming, parsing, read_content
from fanin.io.formats import TAR, ZIP, binary_format

# What archivers, Spark and the publishers of data sets put beside the data.
_CLUTTER = r"(?i)(^|/)(\.(?!/)|__MACOSX/|_temporary/|(_SUCCESS|_(common_)?metadata|_(started|committed)\w*)$)"
_PROSE = r"(?i)(^|/)(readme|licen[cs]e|release_v)[^/]*$"


@dataclass(frozen=True)
class Archive:
    """Files by their relative paths. Each is read and decompressed when it is asked for."""

    members: Mapping[str, Callable[[], bytes]]

    def read(self, name: str) -> bytes:
        with naming(name):
            return self.members[name]()

    @property
    def is_npz(self) -> bool:
        return all(name.endswith(".npy") for name in self.members)

    def refusal(self, wanted: str) -> InvalidArgument:
        if "[Content_Types].xml" in self.members or "mimetype" in self.members:
            return InvalidArgument("the file is a spreadsheet or an office document; save the sheet as CSV")
        return InvalidArgument(f"there are several files, {quote(list(self.members))}, that are not {wanted}; pass one")


def open_source(source: Source, max_bytes: int | None, progress: Progress | None) -> bytes | Archive:
    budget = Budget(max_bytes)
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        members = _folder(Path(source), budget, progress)
    else:
        content = read_content(source, Budget(max_bytes), progress)
        if (format := binary_format(content)) not in (ZIP, TAR):
            return content
        members = _zip(content, budget) if format == ZIP else _tar(content, budget)
    if len(members) == 1:
        ((name, read),) = members.items()
        with naming(name):
            only = read()
        # An .npz is a zip, and may itself be zipped. Nothing deeper is opened.
        members = _zip(only, Budget(max_bytes)) if binary_format(only) == ZIP else {name: lambda: only}
    if not members:
        raise InvalidArgument("the folder or archive has no data files")
    return Archive(dict(sorted(members.items(), key=lambda member: _natural_order(member[0]))))


def _is_data(name: str) -> bool:
    return not re.search(_CLUTTER, name) and not re.search(_PROSE, name)


def _natural_order(name: str) -> str:
    """Part 2 comes before part 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _folder(root: Path, budget: Budget, progress: Progress | None) -> dict[str, Callable[[], bytes]]:
    try:
        paths = {path.relative_to(root).as_posix(): path for path in root.rglob("*")}
        found = {name: path.stat() for name, path in paths.items() if _is_data(name)}
    except OSError as error:
        raise InvalidArgument(f"cannot read {quote(error.filename)} ({error.strerror})") from None
    sizes = {name: status.st_size for name, status in found.items() if stat.S_ISREG(status.st_mode)}
    total, finished = sum(sizes.values()), 0

    def read(name: str) -> bytes:
        nonlocal finished
        content = read_content(paths[name], budget, progress and (lambda done, _: progress(finished + done, total)))
        finished += sizes[name]
        return content

    return {name: partial(read, name) for name in sizes}


def _zip(content: bytes, budget: Budget) -> dict[str, Callable[[], bytes]]:
    with parsing("zip archive"):
        archive = zipfile.ZipFile(io.BytesIO(content))
    declared = Budget(budget.limit)

    def read(member: zipfile.ZipInfo) -> bytes:
        # zipfile bounds the output of no other method.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
            raise InvalidArgument(
                "the zip archive is encrypted, or compressed by a method other than deflate; unzip it"
            )
        declared.spend(member.file_size)
        with parsing("zip archive"), archive.open(member) as file:
            stored = b"".join(iter(partial(file.read, 1 << 22), b""))
        return read_content(stored, budget)

    files = (member for member in archive.infolist() if not member.filename.endswith("/"))
    return {member.filename: partial(read, member) for member in files if _is_data(member.filename)}


def _tar(content: bytes, budget: Budget) -> dict[str, Callable[[], bytes]]:
    files: list[tarfile.TarInfo] = []
    with parsing("tar archive"), tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        previous = -1
        for member in archive:
            if member.size < 0 or member.offset <= previous:  # tarfile would go round for ever.
                raise ValueError("a member has a negative size")
            previous = member.offset
            if member.isreg() and not member.issparse() and _is_data(member.name):
                files.append(member)
        # tarfile takes a damaged header for the end.
        if content[archive.offset : archive.offset + tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
            raise ValueError(f"no header at byte {archive.offset}")
    view = memoryview(content)
    return {file.name: partial(read_content, view[file.offset_data :][: file.size], budget) for file in files}
