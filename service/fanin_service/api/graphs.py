"""Routes that create, list, describe and delete graphs."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from starlette.concurrency import run_in_threadpool

from fanin import Client, Graph, arrays, commands, uploads
from fanin.commands import EDGE_ARRAYS, CreateGraph, Document, Edges, GraphRef
from fanin.errors import Conflict, InvalidArgument, quote
from fanin.ir.build import SIDES
from fanin.ir.rules import EdgeType
from fanin.readers import EdgeTable, read_edges
from fanin_kernels import host_memory
from fanin_service import calls
from fanin_service.api import json_tensors, schemas
from fanin_service.api.bodies import FILE_EXPANSION, Body, parsing_text
from fanin_service.api.messages import ID_HELP, ExchangeDep, validate

router = APIRouter(prefix="/v1", tags=["graphs"])

_UPLOAD = schemas.request_body(schemas.reference(schemas.GraphUpload), takes_npy=True, takes_file=True)
_ATTEMPTS = 32


@dataclasses.dataclass
class _FileOptions:
    num_nodes: list[int] | None
    undirected: bool | None
    columns: list[str] | None


async def _file_options(
    num_nodes: Annotated[list[int] | None, Query(description="Give it twice for a bipartite graph.")] = None,
    undirected: Annotated[bool | None, Query(description="For an edge file: add each edge's reverse.")] = None,
    columns: Annotated[list[str] | None, Query(description="For an edge file: source, then destination.")] = None,
) -> _FileOptions:
    return _FileOptions(num_nodes, undirected, columns)


async def _graph_ref(graph: str, id: Annotated[str | None, Query(description=ID_HELP)] = None) -> GraphRef:
    return GraphRef(graph, id)


RefDep = Annotated[GraphRef, Depends(_graph_ref)]


EtypeQuery = Annotated[list[str] | None, Query(description="A relation's name, or three times for its triple.")]
_OptionsDep = Annotated[_FileOptions, Depends(_file_options)]


def on_graph(client: Client, ref: GraphRef, work: Callable[[Graph], Document]) -> Document:
    """A route reads a graph's description, and then runs on it. If another request comes between, it starts again."""
    attempts = _ATTEMPTS
    while True:
        before = client.send(commands.DescribeGraph(ref))
        try:
            return work(Graph(client, before))
        except Conflict:
            after, attempts = client.send(commands.DescribeGraph(ref)), attempts - 1
            if not attempts or (after["id"], after["version"]) == (before["id"], before["version"]):
                raise


def find_etype(graph: Graph, etype: list[str] | None) -> EdgeType:
    return graph.to_canonical_etype(
        None if not etype else (etype[0], etype[1], etype[2]) if len(etype) == 3 else etype[0]
    )


@router.get("/graphs")
def list_graphs(exchange: ExchangeDep) -> Response:
    """Describe every named graph, under `graphs`. Any that cannot be read are under `damaged`."""
    return exchange.encode(exchange.client.send(commands.ListGraphs()))


@router.put("/graphs/{graph}", status_code=201, openapi_extra=_UPLOAD)
def put_graph(graph: str, exchange: ExchangeDep, options: _OptionsDep, replace: bool = False) -> Response:
    """Store a graph from JSON, Arrow, a `(2, edges)` .npy array or an edge file. 409 if the name is taken."""
    return exchange.encode(exchange.client.send(_upload(exchange.body, options, graph, replace)), 201)


@router.post("/graphs", status_code=201, openapi_extra=_UPLOAD)
def post_unnamed_graph(exchange: ExchangeDep, options: _OptionsDep) -> Response:
    """Store an unlisted graph under a generated name. It expires unless it is used or renewed."""
    return exchange.encode(exchange.client.send(_upload(exchange.body, options, None, False)), 201)


@router.post("/leases", status_code=204, openapi_extra=schemas.request_body(schemas.reference(schemas.Renewal)))
def renew_graphs(exchange: ExchangeDep) -> None:
    """Keep unnamed graphs for another `expires_after` seconds."""
    exchange.client.send(commands.RenewGraphs(validate(schemas.Renewal, exchange.body.document()).graphs))


@router.post("/derive", status_code=201, openapi_extra=schemas.request_body(schemas.reference(schemas.Derivation)))
def derive_graph(exchange: ExchangeDep) -> Response:
    """Make a graph from stored ones."""
    given = validate(schemas.Derivation, exchange.body.document())
    parts = [commands.GraphPart(GraphRef(part.graph, part.id), part.etypes) for part in given.graphs]
    command = commands.DeriveGraph(graphs=parts, **given.model_dump(exclude={"graphs"}))
    return exchange.encode(exchange.client.send(command), 201)


@router.get("/graphs/{graph}")
async def describe_graph(ref: RefDep, exchange: ExchangeDep) -> Response:
    """Its counts, fields, version, device and bytes."""
    description = exchange.client.send(commands.DescribeGraph(ref))
    is_long = (
        len(description["relations"]) + len(description["fields"]) > 100
        or "batch_sizes" in description["node_types"][0]
    )
    return await run_in_threadpool(exchange.encode, description) if is_long else exchange.encode(description)


@router.get("/graphs/{graph}/edges")
def read_edge_list(ref: RefDep, exchange: ExchangeDep, etype: EtypeQuery = None) -> Response:
    """`src` and `dst`, as positions, in upload order."""

    def read(graph: Graph) -> Document:
        return dict(zip(SIDES, graph.edges(etype=find_etype(graph, etype)), strict=True))

    return exchange.encode(on_graph(exchange.client, ref, read))


@router.get("/graphs/{graph}/keys")
def read_keys(ref: RefDep, exchange: ExchangeDep) -> Response:
    """Each node's id in the file that it came from, or null if ids were positions."""
    return exchange.encode(exchange.client.send(commands.ReadKeys(ref)))


@router.post("/graphs/{graph}/find_edges", openapi_extra=schemas.request_body(schemas.reference(schemas.EdgeSearch)))
def find_edges(ref: RefDep, exchange: ExchangeDep) -> Response:
    """The `src`, `dst` and `edge_ids` of some edges. Nodes are positions."""
    search = validate(schemas.EdgeSearch, exchange.body.document())
    given = {name: getattr(search, name) for name in ("edge_ids", "src", "dst")}
    by = {name: json_tensors.decode_ids(raw, f"'{name}'") for name, raw in given.items() if raw is not None}

    def find(graph: Graph) -> Document:
        return graph.client.send(
            commands.FindEdges(graph.ref, graph.to_canonical_etype(search.etype), search.label, **by)
        )

    return exchange.encode(on_graph(exchange.client, ref, find))


@router.delete("/graphs/{graph}", status_code=204)
def delete_graph(ref: RefDep, exchange: ExchangeDep) -> None:
    exchange.client.send(commands.DeleteGraph(ref))


def _upload(body: Body, options: _FileOptions, name: str | None, replace: bool) -> CreateGraph:
    counts = options.num_nodes
    if counts and len(counts) > 2:
        raise InvalidArgument(f"'num_nodes' is {quote(counts)}; give one count, or two for a bipartite graph")
    num_nodes = None if not counts else counts[0] if len(counts) == 1 else (counts[0], counts[1])
    if not (body.is_json or body.is_arrow or body.is_npy):
        with parsing_text():
            table = _read_file(body, options, num_nodes)
            calls.hold(table.src.nbytes * (2 + len(table.fields)))
        return uploads.from_table(table, name, replace)
    if options.undirected or options.columns:
        raise InvalidArgument("'undirected' and 'columns' apply to edge files only")
    if body.is_npy:
        return CreateGraph(name, *uploads.describe(body.parse(), num_nodes), replace=replace)

    document = body.document()
    further = [key for key, x in document.items() if arrays.is_array(x) and key not in schemas.GraphUpload.model_fields]
    if further:  # of a plain Arrow table
        document["edata"] = {key: document.pop(key) for key in further}
    upload = validate(schemas.GraphUpload, document)
    relations, known = uploads.describe(_relations(upload), num_nodes if upload.num_nodes is None else upload.num_nodes)
    return CreateGraph(name, relations, known, _keys(upload.keys), replace)


def _read_file(body: Body, options: _FileOptions, num_nodes: Any) -> EdgeTable:
    return read_edges(
        body.data,
        num_nodes=num_nodes,
        undirected=options.undirected,
        columns=uploads.parse_columns(",".join(options.columns)) if options.columns else None,
        max_bytes=min(body.limit, host_memory.available() // FILE_EXPANSION),
    )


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
    first, second = (json_tensors.decode_ids(getattr(given, name), f"'{name}'") for name in names)
    data = {name: json_tensors.decode(raw, f"the field {quote(name)}") for name, raw in given.edata.items()}
    return Edges(given.format, (first, second), data)


def _keys(raw: object) -> arrays.Array:
    are_names = isinstance(raw, list) and all(isinstance(key, str) for key in raw)
    return raw if raw is None or are_names else json_tensors.decode_ids(raw, "'keys'")
