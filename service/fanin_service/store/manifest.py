"""A stored graph's manifest: its description, and the file that holds each part. docs/operations.md has the format."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fanin.commands import Document
from fanin_service.store import parts
from fanin_service.store.files import SUFFIX, Damaged, PartFile

NAME = "manifest.json"
FORMAT = 1
PART_NAME = re.compile(r"[0-9a-f]{24}" + re.escape(SUFFIX))
_KEPT = (
    "name",
    "id",
    "version",
    "num_nodes",
    "num_edges",
    "node_types",
    "relations",
    "fields",
    "id_dtype",
    "keyed",
    "bytes",
)


class Manifest(NamedTuple):
    description: Document
    files: Mapping[parts.Key, PartFile]

    def encode(self) -> bytes:
        files = [self.files[key] for key in parts.keys_of(self.description)]
        content = {
            "format": FORMAT,
            "graph": {name: self.description[name] for name in _KEPT},
            "files": [{"name": file.path.name, "bytes": file.size, "crc32": file.crc32} for file in files],
        }
        return json.dumps({**content, "sha256": _digest(content)}, indent=1).encode() + b"\n"


def read(folder: Path) -> Manifest:
    shown = f"{folder.parent.name}/{folder.name}/{NAME}"
    try:
        content = json.loads((folder / NAME).read_bytes())
        if content["format"] > FORMAT:
            raise Damaged(f"{shown} has format {content['format']}, and this Fanin reads up to {FORMAT}; upgrade it")
        if content.pop("sha256") != _digest(content):
            raise Damaged(f"{shown} does not match its checksum")
        if not all(PART_NAME.fullmatch(file["name"]) for file in content["files"]):
            raise Damaged(f"{shown} names a file outside its folder")
        files = [PartFile(folder / file["name"], file["bytes"], file["crc32"]) for file in content["files"]]
        return Manifest(content["graph"], dict(zip(parts.keys_of(content["graph"]), files, strict=True)))
    except OSError as error:
        raise Damaged(f"{shown} cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Damaged(f"{shown} is not a manifest") from None


def name_in(folder: Path) -> str | None:
    """What is left of the graph's name in a damaged manifest."""
    try:
        found = re.search(rb'"graph": {\s*"name": ("(?:[^"\\]|\\.)*")', (folder / NAME).read_bytes())
        return json.loads(found[1]) if found else None
    except (OSError, ValueError):
        return None


def _digest(content: Document) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
