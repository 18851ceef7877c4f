"""Fetching and unpacking a data set's raw files. Slow imports wait for the call that needs them."""

import gzip
import hashlib
import os
import shutil
from typing import Any, BinaryIO

from fanin.errors import InvalidArgument, Unavailable, quote
from fanin.io import paths
from fanin.io.paths import Path

_SILENCE = 60  # seconds without a byte, after which an attempt has failed


def get_download_dir() -> str:
    """The folder for data sets, which is made if need be. It is DGL's, so files that are already there are found.

    That is `DGL_DOWNLOAD_DIR` if the variable is set, and otherwise `.dgl` in the home folder.

    Examples:
        >>> from unittest import mock
        >>> with mock.patch.dict("os.environ", DGL_DOWNLOAD_DIR="sets"):
        ...     fanin.data.get_download_dir()
        'sets'
    """
    folder = os.environ.get("DGL_DOWNLOAD_DIR") or os.path.expanduser(os.path.join("~", ".dgl"))
    os.makedirs(folder, exist_ok=True)
    return folder


def check_sha1(filename: Path, sha1_hash: str) -> bool:
    """Whether the SHA-1 of the file `filename` is `sha1_hash`, in hexadecimal.

    Examples:
        >>> open("empty", "w").close()
        >>> fanin.data.check_sha1("empty", "da39a3ee5e6b4b0d3255bfef95601890afd80709")
        True
    """
    with paths.reading(filename) as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash.lower()


def download(
    url: str,
    path: Path | None = None,
    overwrite: bool = True,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
    log: bool = True,
) -> str:
    """Fetch a file. It appears only once it is whole, and a failure raises `Unavailable`.

    Args:
        url: An `http`, `https` or `file` URL.
        path: The file to write, or a folder that exists. By default, the URL's last part in the current folder.
        overwrite: Whether to fetch it even if the file is there. One with the wrong hash is always fetched again.
        sha1_hash: The SHA-1 that it must have, in hexadecimal.
        retries: How many attempts to make. There is always at least one.
        verify_ssl: Whether to check the server's certificate.
        log: Whether to print each attempt.

    Returns:
        The file's path.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("edges.csv").write_text("0,1")
        >>> fanin.data.download(Path("edges.csv").resolve().as_uri(), "raw/edges.csv", log=False)
        'raw/edges.csv'
    """
    import ssl

    target = "" if path is None else os.path.expanduser(path)
    if not target or os.path.isdir(target):
        target = os.path.join(target, url.rpartition("/")[2])
    if not overwrite and os.path.isfile(target) and (not sha1_hash or check_sha1(target, sha1_hash)):
        return target
    context = None if verify_ssl else ssl._create_unverified_context()
    for _ in range(max(retries, 1)):
        if log:
            print(f"Fetching {url} as {target}")
        try:
            with paths.replacing(target) as file:
                _fetch(url, context, file, sha1_hash)
            return target
        except Unavailable as error:
            cause = str(error)
    raise Unavailable(f"cannot download {url}: {cause}; try again, or put the file at {quote(target)} yourself")


def _fetch(url: str, context: Any, file: BinaryIO, sha1_hash: str | None) -> None:
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    digest = hashlib.sha1()
    try:
        request = Request(url, headers={"User-Agent": "fanin"})  # Some hosts turn away urllib's own.
        with urlopen(request, timeout=_SILENCE, context=context) as reply:
            while chunk := reply.read(1 << 20):
                digest.update(chunk)
                file.write(chunk)
            if missing := getattr(reply, "length", None):  # urllib takes a closed connection for the end.
                raise Unavailable(f"the connection closed {missing:,} bytes early")
    except (OSError, ValueError, HTTPException) as error:
        raise Unavailable(str(error)) from None
    if sha1_hash and digest.hexdigest() != sha1_hash.lower():
        raise Unavailable(f"its SHA-1 is {digest.hexdigest()}, and should be {sha1_hash}")


def extract_archive(file: Path, target_dir: Path, overwrite: bool = True) -> None:
    """Unpack a zip or tar archive, or a file that gzip compressed. Nothing is written outside the folder.

    Args:
        file: The archive. Its name says which kind it is.
        target_dir: The folder to unpack it in, which is made if need be.
        overwrite: Whether to unpack it even if the folder exists.

    Examples:
        >>> import os, zipfile
        >>> with zipfile.ZipFile("toy.zip", "w") as archive:
        ...     archive.writestr("edges.csv", "0,1")
        >>> fanin.data.extract_archive("toy.zip", "toy")
        >>> os.listdir("toy")
        ['edges.csv']
    """
    import tarfile

    name = os.path.basename(file)
    if not overwrite and os.path.exists(target_dir):
        return
    if name.endswith((".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")):
        if not hasattr(tarfile, "data_filter"):
            raise Unavailable("before Python 3.11.4, a tar archive could write anywhere; upgrade, or use `tar`")
        shutil.unpack_archive(file, target_dir, filter="data")
    elif name.endswith(".zip"):
        shutil.unpack_archive(file, target_dir)
    elif name.endswith(".gz"):
        with gzip.open(file) as source, paths.replacing(os.path.join(target_dir, name.removesuffix(".gz"))) as target:
            shutil.copyfileobj(source, target)
    else:
        raise InvalidArgument(f"{quote(name)} is not named as an archive; pass a .zip, .tar, .tar.gz, .tgz or .gz")
