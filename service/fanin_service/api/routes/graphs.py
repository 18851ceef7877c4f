"""Routes that create, list, describe and delete graphs."""

import copy
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from fanin import Client, Graph
from fanin.errors import Conflict
from fanin.graphs.homes import StoredFields
from fanin.ir.build import SIDES
from fanin.ir.rules import EdgeType
from fanin.protocol import commands, node_keys
from fanin.protocol.commands import Document, GraphRef
from fanin.protocol.descriptions import entry_of
from fanin_service import calls
from fanin_service.api.routes import schemas
from fanin_service.api.routes.uploads import OptionsDep, upload
from fanin_service.api.wire import json_tensors
from fanin_service.api.wire.messages import ID_HELP, ExchangeDep, read_body

router = APIRouter(prefix="/v1", tags=["graphs"])

_UPLOAD = schemas.request_body(schemas.reference(schemas.GraphUpload), takes_npy=True, takes_file=True)
_ATTEMPTS, _FEW_RELATIONS, _MOST_HANDLES = 32, 16, 64
_handles: dict[str, Graph] = {}  # by id


async def _graph_ref(graph: str, id: Annotated[str | None, Query(description=ID_HELP)] = None) -> GraphRef:
    return GraphRef(graph, id)


RefDep = Annotated[GraphRef, Depends(_graph_ref)]


EtypeQuery = Annotated[list[str] | None, Query(description="A relation's name, or three times for its triple.")]


def on_graph(client: Client, ref: GraphRef, work: Callable[[Graph], Document]) -> Document:
    """A route reads a graph's description, and then runs on it. If another request comes between, it starts again."""
    attempts = _ATTEMPTS
    while True:
        before = client.send(commands.DescribeGraph(ref))
        try:
            return work(_handle(client, before))
        except Conflict:
            after, attempts = client.send(commands.DescribeGraph(ref)), attempts - 1
            if not attempts or (after["id"], after["version"]) == (before["id"], before["version"]):
                raise


def _handle(client: Client, description: Document) -> Graph:
    """A graph's types never change, and with many relations it takes longer to list them than to append an edge."""
    if (g := _handles.get(description["id"])) is None or g.client is not client:
        g = Graph.described(client, description)
        if len(description["relations"]) > _FEW_RELATIONS:
            if len(_handles) >= _MOST_HANDLES:
                _handles.clear()
            _handles[description["id"]] = g
    (g := copy.copy(g)).home = StoredFields()
    return g


def triple(client: Client, ref: GraphRef, etype: str | EdgeType) -> EdgeType:
    return (
        Graph.described(client, client.send(commands.DescribeGraph(ref))).to_canonical_etype(etype)
        if isinstance(etype, str)
        else etype
    )


def find_etype(graph: Graph, etype: list[str] | None) -> EdgeType:
    return graph.to_canonical_etype(
        None if not etype else (etype[0], etype[1], etype[2]) if len(etype) == 3 else etype[0]
    )


@router.put("/graphs/{graph}", status_code=201, openapi_extra=_UPLOAD)
def put_graph(graph: str, exchange: ExchangeDep, options: OptionsDep, replace: bool = False) -> Response:
    """Store a graph from JSON, Arrow, a `(2, edges)` .npy array or an edge file. 409 if the name is taken."""
    return exchange.encode(upload(exchange.client, exchange.body, options, graph, replace), 201)


@router.post("/graphs", status_code=201, openapi_extra=_UPLOAD)
def post_unnamed_graph(exchange: ExchangeDep, options: OptionsDep) -> Response:
    """Store an unlisted graph under a generated name. It expires unless it is used or renewed."""
    return exchange.encode(upload(exchange.client, exchange.body, options, None, False), 201)


@router.post("/derive", status_code=201, openapi_extra=schemas.request_body(schemas.reference(schemas.Derivation)))
def derive_graph(exchange: ExchangeDep) -> Response:
    """Make a graph from stored ones."""
    given = read_body(schemas.Derivation, exchange.body)
    client, parts = exchange.client, []
    for part in given.graphs:
        ref = GraphRef(part.graph, part.id)
        parts.append(
            commands.GraphPart(
                ref, None if part.etypes is None else [triple(client, ref, each) for each in part.etypes]
            )
        )
    etype = triple(client, parts[0].graph, given.etype) if parts and given.etype else None
    command = commands.DeriveGraph(graphs=parts, etype=etype, **given.model_dump(exclude={"graphs", "etype"}))
    return exchange.encode(exchange.client.send(command), 201)


@router.get("/graphs/{graph}/edges")
def read_edge_list(ref: RefDep, exchange: ExchangeDep, etype: EtypeQuery = None) -> Response:
    """`src` and `dst`, as positions, in upload order."""

    def read(graph: Graph) -> Document:
        return dict(zip(SIDES, graph.edges(etype=find_etype(graph, etype)), strict=True))

    return exchange.encode(on_graph(exchange.client, ref, read))


@router.post("/graphs/{graph}/find_edges", openapi_extra=schemas.request_body(schemas.reference(schemas.EdgeSearch)))
def find_edges(ref: RefDep, exchange: ExchangeDep) -> Response:
    """The `src`, `dst` and `edge_ids` of some edges. The reply's nodes are positions."""
    search = read_body(schemas.EdgeSearch, exchange.body)

    def positions(graph: Graph, side: str, ntype: str) -> Any:
        if (raw := getattr(search, side)) is None:
            return None
        if search.keyed or node_keys.are_text(raw):
            return graph.positions(json_tensors.decode_nodes(raw, f"'{side}'"), f"'{side}'", ntype)
        if search.keyed is None and entry_of(graph.describe(), ntype)["keyed"]:
            calls.warn(f"the integers in '{side}' were read as positions; pass 'keyed' to say whether they are keys")
        return json_tensors.decode_ids(raw, f"'{side}'")

    def find(graph: Graph) -> Document:
        etype = graph.to_canonical_etype(search.etype)
        edge_ids = None if search.edge_ids is None else json_tensors.decode_ids(search.edge_ids, "'edge_ids'")
        ends = map(positions, (graph, graph), SIDES, etype[::2])
        return graph.client.send(commands.FindEdges(graph.ref, etype, search.label, edge_ids, *ends))

    return exchange.encode(on_graph(exchange.client, ref, find))
