"""A partition as a folder of .npy files. docs/distributed.md has the format."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fanin import arrays
from fanin.errors import FaninError, InvalidArgument, NotFound, ResourceExhausted, quote
from fanin.graphs.core import GraphCore
from fanin.lazy.builder import Builder
from fanin.protocol import commands
from fanin.protocol.commands import Document, Frame, LoadPart, Share
from fanin.protocol.descriptions import entry_of, fields_of

if TYPE_CHECKING:
    from fanin.graphs.partitions.partition import Partition

FORMAT = 1
SUMMARY = "partition.json"


def check_free(path: str | os.PathLike[str]) -> Path:
    root = Path(path)
    try:
        is_used = root.exists() and not (root.is_dir() and not any(root.iterdir()))
    except OSError as error:
        raise InvalidArgument(f"cannot write the partition to {quote(os.fspath(root))}: {error.strerror}") from None
    if is_used:
        raise InvalidArgument(f"{quote(os.fspath(root))} is in use; write the partition to a new or empty folder")
    return root


def write(partition: "Partition", path: str | os.PathLike[str]) -> None:
    """The summary is written last, so a folder that has one is whole."""
    root = check_free(path)
    partition.check_current()
    try:
        root.mkdir(parents=True, exist_ok=True)
        try:
            summary = json.dumps(_write_arrays(partition, root), indent=1)
            partition.check_current()
            (root / SUMMARY).write_text(summary + "\n")
        except BaseException:
            for folder in [*root.glob("part-*"), *root.glob("nodes-*")]:
                shutil.rmtree(folder, ignore_errors=True)
            raise
    except OSError as error:
        raise ResourceExhausted(f"cannot write the partition to {quote(os.fspath(root))}: {error.strerror}") from None


def _write_arrays(partition: "Partition", root: Path) -> Document:
    g, layout, described = partition.graph, partition.layout, partition.graph.describe()
    folders: dict[Frame, str] = {ntype: f"nodes-{i}" for i, ntype in enumerate(g.ntypes)}
    folders |= {etype: f"edges-{i}" for i, etype in enumerate(g.canonical_etypes)}
    for ntype in g.ntypes:
        copies, keys = partition.copies(ntype), g.keys_of(ntype)
        _save(root / folders[ntype], **copies._asdict(), split=copies.split)
        for part in partition:
            ids, folder = part.node_ids(ntype), root / f"part-{part.number}" / folders[ntype]
            _save(folder, ids=ids, root=part.roots(ntype))
            if keys is not None:
                listed = [keys[i] for i in ids.tolist()] if isinstance(keys, list) else np.asarray(keys)[ids].tolist()
                (folder / "keys.json").write_text(json.dumps(listed))
    for part in partition:
        for etype in g.canonical_etypes:
            src, dst = part.edges(etype)
            _save(root / f"part-{part.number}" / folders[etype], ids=part.edge_ids(etype), src=src, dst=dst)
    for frame, folder_name in folders.items():
        for i, name in enumerate(fields_of(described, frame)):
            data = _fetch(g, frame, name)
            for number, ids in enumerate(layout.ids[frame]):
                _save(root / f"part-{number}" / folder_name, **{f"field-{i}": data[ids]})

    def summary(frame: Frame) -> Document:
        fields = [{"name": name, "dtype": field["dtype"]} for name, field in fields_of(described, frame).items()]
        return entry_of(described, frame) | {"per_part": list(map(len, layout.ids[frame])), "fields": fields}

    return {
        "format": FORMAT,
        **{name: getattr(partition, name) for name in ("parts", "method", "seed", "replication_factor", "imbalance")},
        "id_dtype": described["id_dtype"],
        "node_types": list(map(summary, g.ntypes)),
        "relations": list(map(summary, g.canonical_etypes)),
    }


def _fetch(g: GraphCore, frame: Frame, name: str) -> np.ndarray:
    """With every bit kept: bfloat16 as uint16."""
    builder = Builder()
    field = builder.field(builder.frame(g, frame), name, f"the field {quote(name)}", pinned=True)
    data = arrays.to_carrier(g.client.send(commands.Run((field,), builder.bindings))["out"][0])
    return data.view(np.uint16) if data.dtype == arrays.BFLOAT16_BITS else data


def _save(folder: Path, **named: np.ndarray) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in named.items():
        np.save(folder / f"{name}.npy", array, allow_pickle=False)


def read(path: str | os.PathLike[str], name: str | None, replace: bool) -> Iterator[LoadPart]:
    """One part at a time, with the rows that are its own. The engine checks that together they make a whole graph."""
    root, load = Path(path), secrets.token_hex(12)
    if not os.path.isfile(root / SUMMARY):
        raise NotFound(f"{quote(os.fspath(root))} has no {SUMMARY}; pass a folder that `fanin partition` wrote")
    summary = _json(root / SUMMARY)
    try:
        if summary["format"] > FORMAT:
            raise InvalidArgument(f"the partition has format {summary['format']}; this Fanin reads up to {FORMAT}")
        for number in range(max(1, summary["parts"])):
            shares = _shares(root / f"part-{number}", number, summary)
            yield LoadPart(load, number, summary["parts"], shares, summary["id_dtype"], name, replace)
    except FaninError:
        raise
    except (KeyError, TypeError, ValueError, IndexError) as error:
        problem = f"{type(error).__name__}: {str(error)[:200]}"
        raise InvalidArgument(f"the files in {quote(os.fspath(root))} do not match its {SUMMARY}: {problem}") from None


def _shares(part: Path, number: int, summary: Document) -> dict[Frame, Share]:
    def fields(folder: Path, entry: Document, rows: slice) -> dict[str, np.ndarray]:
        found = {}
        for i, field in enumerate(entry["fields"]):
            data = _array(folder / f"field-{i}.npy", entry["per_part"][number])[rows]
            data = data.view(arrays.BFLOAT16_BITS) if (field["dtype"], data.dtype) == ("bfloat16", np.uint16) else data
            if arrays.dtype_of(data) != field["dtype"]:
                raise ValueError(f"the field {quote(field['name'])} holds {data.dtype} in {part.name}")
            found[field["name"]] = data
        return found

    shares: dict[Frame, Share] = {}
    node_ids = {}
    for i, entry in enumerate(summary["node_types"]):
        folder, held = part / f"nodes-{i}", entry["per_part"][number]
        ids = node_ids[entry["ntype"]] = _array(folder / "ids.npy", held)
        own = slice(np.count_nonzero(_array(folder / "root.npy", held) == number))
        keys = _json(folder / "keys.json")[own] if entry["keyed"] else None
        data, sizes = fields(folder, entry, own), entry.get("batch_sizes")
        shares[entry["ntype"]] = Share(entry["num_nodes"], ids[own], data, keys=keys, batch_sizes=sizes)
    for i, entry in enumerate(summary["relations"]):
        folder, held, (src_type, relation, dst_type) = part / f"edges-{i}", entry["per_part"][number], entry["etype"]
        ids, src, dst = (_array(folder / f"{name}.npy", held) for name in ("ids", "src", "dst"))
        if held and min(src.min(), dst.min()) < 0:
            raise ValueError(f"{part.name}/{folder.name} has a negative id")
        ends = node_ids[src_type][src], node_ids[dst_type][dst]
        data, sizes = fields(folder, entry, slice(None)), entry.get("batch_sizes")
        shares[src_type, relation, dst_type] = Share(entry["num_edges"], ids, data, *ends, batch_sizes=sizes)
    return shares


def _array(path: Path, rows: int) -> np.ndarray:
    try:
        array = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise _unreadable(path, error) from None
    if array.shape[:1] != (rows,):
        raise ValueError(f"{'/'.join(path.parts[-3:])} has shape {array.shape}, not {rows} rows")
    return arrays.to_carrier(arrays.as_array(array, path.name))


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: Exception) -> InvalidArgument:
    return InvalidArgument(f"cannot read {os.fspath(path)!r}: {getattr(error, 'strerror', None) or str(error)[:200]}")
