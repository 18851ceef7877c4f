"""A stored graph's manifest: its description, and the file that holds each part. docs/operations.md has the format."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fanin.protocol.commands import Document
from fanin_service.store.disk import journal, parts
from fanin_service.store.disk.journal import Journal
from fanin_service.store.io.files import SUFFIX, Damaged, PartFile

NAME = "manifest.json"
FORMAT = 3
PART_NAME = re.compile(rf"[0-9a-f]{{24}}({re.escape(SUFFIX)}|{re.escape(journal.SUFFIX)})")
_TRANSIENT = ("device", "damage", "expires_after")


class Manifest(NamedTuple):
    description: Document
    files: Mapping[parts.Key, PartFile]
    journal: Journal | None  # format 1 has none

    def encode(self) -> bytes:
        assert self.journal is not None
        files = [self.files[key] for key in parts.keys_of(self.description)]
        content = {
            "format": FORMAT,
            "graph": lasting(self.description),
            "files": [{"name": f.path.name, "bytes": f.size, "crc32": f.crc32, "version": f.version} for f in files],
            "journal": {"name": self.journal.path.name, "bytes": self.journal.size},
        }
        return json.dumps({**content, "sha256": _digest(content)}, indent=1).encode() + b"\n"

    def paths(self) -> list[Path]:
        return [each.path for each in (*self.files.values(), self.journal) if each]


def lasting(description: Document) -> Document:
    return {name: value for name, value in description.items() if name not in _TRANSIENT}


def read(folder: Path) -> Manifest:
    shown = f"{folder.parent.name}/{folder.name}/{NAME}"
    try:
        content = json.loads((folder / NAME).read_bytes())
        if content["format"] > FORMAT:
            raise Damaged(f"{shown} has format {content['format']}, and this Fanin reads up to {FORMAT}; upgrade it")
        if content.pop("sha256") != _digest(content):
            raise Damaged(f"{shown} does not match its checksum")
        graph, log = _upgraded(content["graph"]) if content["format"] == 1 else content["graph"], content.get("journal")
        if not all(PART_NAME.fullmatch(file["name"]) for file in (*content["files"], log) if file):
            raise Damaged(f"{shown} names a file outside its folder")
        files = [PartFile(folder / f["name"], f["bytes"], f["crc32"], f.get("version", 0)) for f in content["files"]]
        by_part = dict(zip(parts.keys_of(graph), files, strict=True))
        return Manifest(graph, by_part, log and Journal(folder / log["name"], log["bytes"], sealed=log["bytes"]))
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


def _upgraded(graph: Document) -> Document:
    """From format 1, whose keyed graphs had one node type."""
    node_types = [entry | {"keyed": graph["keyed"]} for entry in graph["node_types"]]
    return graph | {"node_types": node_types, "revision": 0, "renumbered": 0, "programs": [], "idempotency_keys": 0}


def _digest(content: Document) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
