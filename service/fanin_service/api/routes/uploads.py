"""A request's body as a graph to store: JSON, Arrow, .npy or a file as it is."""

import dataclasses
from typing import Annotated, Any

from fastapi import Depends, Query

from fanin import Client
from fanin.errors import InvalidArgument, quote
from fanin.io.graph_file import GraphFile
from fanin.io.graphs import read_graph
from fanin.protocol import node_keys, uploads
from fanin.protocol.codec.framing import FILE_MAGIC
from fanin.protocol.commands import EDGE_ARRAYS, Coding, CreateGraph, Document, Edges
from fanin_kernels import host_memory
from fanin_service import calls
from fanin_service.api.routes import schemas
from fanin_service.api.wire import json_tensors
from fanin_service.api.wire.bodies import FILE_EXPANSION, Body, parsing_text
from fanin_service.api.wire.messages import read_body


@dataclasses.dataclass
class _FileOptions:
    num_nodes: list[int] | None
    given: dict[str, Any]  # the others, as `read_graph` takes them


async def _file_options(
    num_nodes: Annotated[list[int] | None, Query(description="Give it twice for a bipartite graph.")] = None,
    undirected: Annotated[bool | None, Query(description="For an edge file: add each edge's reverse.")] = None,
    columns: Annotated[list[str] | None, Query(description="For an edge file: source, then destination.")] = None,
    ntypes: Annotated[list[str] | None, Query(description="For an edge file: the two ends' node types.")] = None,
    encoding: Annotated[str | None, Query(description="Of a text file. By default, UTF-8.")] = None,
    delimiter: Annotated[str | None, Query(description="Between a text table's columns.")] = None,
    header: Annotated[bool | None, Query(description="Whether a text table's first row names its columns.")] = None,
    categories: Annotated[list[str] | None, Query(description="The text columns to keep, as codes.")] = None,
    day_first: Annotated[bool | None, Query(description="Whether a date like 03/04/2024 has its day first.")] = None,
) -> _FileOptions:
    given: dict[str, Any] = {"undirected": undirected, "encoding": encoding, "delimiter": delimiter, "header": header}
    given |= {"categories": categories, "day_first": day_first}
    lists = {
        "columns": columns and uploads.parse_columns(",".join(columns)),
        "ntypes": ntypes[0].split(",") if ntypes and len(ntypes) == 1 else ntypes,
    }
    return _FileOptions(num_nodes, given | lists)


OptionsDep = Annotated[_FileOptions, Depends(_file_options)]


def upload(client: Client, body: Body, options: _FileOptions, name: str | None, replace: bool) -> Document:
    counts = options.num_nodes
    if counts and len(counts) > 2:
        raise InvalidArgument(f"'num_nodes' is {quote(counts)}; give one count, or two for a bipartite graph")
    num_nodes = None if not counts else counts[0] if len(counts) == 1 else (counts[0], counts[1])
    if _is_file(body):
        with parsing_text():
            file = _read_file(body, options, num_nodes)
            held = [x for each in file.relations.values() for x in (*each.arrays, *each.data.values())]
            calls.hold(sum(x.nbytes for x in (*held, *(x for each in file.ndata.values() for x in each.values()))))
        return client.send(file.command(name, replace)) | {"summary": file.summary}
    if options.given["undirected"] or options.given["columns"]:
        raise InvalidArgument("'undirected' and 'columns' apply to edge files only")
    if unused := [name for name, value in options.given.items() if value]:
        calls.warn(f"{quote(unused)} were not used, since they apply to edge files only")
    if body.is_npy:
        return client.send(uploads.command_for(body.parse(), num_nodes, name, replace))

    given = read_body(schemas.GraphUpload, body, "edata")
    counts_given = num_nodes if given.num_nodes is None else given.num_nodes
    command = uploads.command_for(_relations(given), counts_given, name, replace, keyed=given.keyed)
    return client.send(dataclasses.replace(command, block=given.block, **_by_frame(given, command)))


def _is_file(body: Body) -> bool:
    """An Arrow file is read as `load_graph` reads it. A stream is a request's body, with positions for ids."""
    return body.data[: len(FILE_MAGIC)] == FILE_MAGIC or not (body.is_json or body.is_arrow or body.is_npy)


def _by_frame(upload: schemas.GraphUpload, command: CreateGraph) -> dict[str, Any]:
    """Keys and node fields name their type, unless the graph has one."""
    ntypes = sorted({*command.num_nodes, *(ntype for etype in command.relations for ntype in etype[::2])})

    def by_type(given: Any, is_typed: bool, label: str) -> dict[str, Any]:
        if not is_typed and len(ntypes) != 1:
            raise InvalidArgument(f"{label} could belong to any of {quote(ntypes)}; pass an object by node type")
        return given if is_typed else {ntypes[0]: given}

    named = {} if upload.keys is None else by_type(upload.keys, isinstance(upload.keys, dict), "'keys'")
    if named and command.keys:
        raise InvalidArgument("'keys' names the nodes by position, but 'src' and 'dst' are keys already")
    is_typed = all(ntype in ntypes and isinstance(data, dict) for ntype, data in upload.ndata.items())
    ndata = by_type(upload.ndata, is_typed, "'ndata'")
    return {
        "keys": command.keys or {ntype: json_tensors.decode_nodes(raw, "'keys'") for ntype, raw in named.items()},
        "ndata": {ntype: json_tensors.decode_fields(data) for ntype, data in ndata.items()},
        "codings": {(x.etype or x.ntype, x.field): Coding(x.unit, x.categories) for x in upload.codings},
        "time": upload.time_field,
        "batch_sizes": {entry.etype or entry.ntype: entry.sizes for entry in upload.batch_sizes},
    }


def _read_file(body: Body, options: _FileOptions, num_nodes: Any) -> GraphFile:
    most = min(body.limit, host_memory.available() // FILE_EXPANSION)
    return read_graph(body.data, num_nodes=num_nodes, max_bytes=most, **options.given)


def _relations(upload: schemas.GraphUpload) -> Edges | dict[tuple[str, str, str], Edges]:
    if upload.relations is None:
        return _edges(upload)
    if both := sorted(upload.model_fields_set & set(schemas.EdgeSet.model_fields)):
        raise InvalidArgument(f"{quote(both[0])} belongs inside each of 'relations'")
    relations = {relation.etype: _edges(relation) for relation in upload.relations}
    if len(relations) != len(upload.relations):
        raise InvalidArgument("'relations' lists one 'etype' twice")
    return relations


def _edges(given: schemas.EdgeSet) -> Edges:
    names = EDGE_ARRAYS[given.format]
    present = tuple(name for name in ("src", "dst", "indptr", "indices") if getattr(given, name) is not None)
    if present != names:
        raise InvalidArgument(
            f"the 'format' {given.format} takes {names[0]!r} and {names[1]!r}, but got {list(present)}"
        )
    raws = {f"'{name}'": getattr(given, name) for name in names}
    first, second = (
        raw if node_keys.are_text(raw) else json_tensors.decode_ids(raw, label) for label, raw in raws.items()
    )
    return Edges(given.format, (first, second), json_tensors.decode_fields(given.edata))
