"""Routes that create, list, describe and delete graphs."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from starlette.concurrency import run_in_threadpool

from fanin import Client, Graph, commands, keys
from fanin.builder import entry_of
from fanin.commands import Document, GraphRef
from fanin.errors import Conflict
from fanin.ir.build import SIDES
from fanin.ir.rules import EdgeType
from fanin_service import calls
from fanin_service.api import json_tensors, schemas
from fanin_service.api.messages import ID_HELP, ExchangeDep, read_body
from fanin_service.api.uploads import OptionsDep, upload

router = APIRouter(prefix="/v1", tags=["graphs"])

_UPLOAD = schemas.request_body(schemas.reference(schemas.GraphUpload), takes_npy=True, takes_file=True)
_ATTEMPTS = 32


async def _graph_ref(graph: str, id: Annotated[str | None, Query(description=ID_HELP)] = None) -> GraphRef:
    return GraphRef(graph, id)


RefDep = Annotated[GraphRef, Depends(_graph_ref)]


EtypeQuery = Annotated[list[str] | None, Query(description="A relation's name, or three times for its triple.")]
LoadQuery = Annotated[bool, Query(description="If false, answer 409 rather than bring the graph back to the device.")]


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


def triple(client: Client, ref: GraphRef, etype: str | EdgeType) -> EdgeType:
    return (
        Graph(client, client.send(commands.DescribeGraph(ref))).to_canonical_etype(etype)
        if isinstance(etype, str)
        else etype
    )


def find_etype(graph: Graph, etype: list[str] | None) -> EdgeType:
    return graph.to_canonical_etype(
        None if not etype else (etype[0], etype[1], etype[2]) if len(etype) == 3 else etype[0]
    )


@router.get("/graphs")
def list_graphs(
    exchange: ExchangeDep,
    limit: Annotated[int | None, Query(ge=1, description="The most to describe. By default, all.")] = None,
    after: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
) -> Response:
    """Describe the named graphs, under `graphs`. Any that cannot be read are under `damaged`."""
    return exchange.encode(exchange.client.send(commands.ListGraphs(after, limit)))


@router.put("/graphs/{graph}", status_code=201, openapi_extra=_UPLOAD)
def put_graph(graph: str, exchange: ExchangeDep, options: OptionsDep, replace: bool = False) -> Response:
    """Store a graph from JSON, Arrow, a `(2, edges)` .npy array or an edge file. 409 if the name is taken."""
    return exchange.encode(upload(exchange.client, exchange.body, options, graph, replace), 201)


@router.post("/graphs", status_code=201, openapi_extra=_UPLOAD)
def post_unnamed_graph(exchange: ExchangeDep, options: OptionsDep) -> Response:
    """Store an unlisted graph under a generated name. It expires unless it is used or renewed."""
    return exchange.encode(upload(exchange.client, exchange.body, options, None, False), 201)


@router.post("/leases", status_code=204, openapi_extra=schemas.request_body(schemas.reference(schemas.Renewal)))
def renew_graphs(exchange: ExchangeDep) -> None:
    """Keep unnamed graphs for another `expires_after` seconds."""
    exchange.client.send(commands.RenewGraphs(read_body(schemas.Renewal, exchange.body).graphs))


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


@router.get("/graphs/{graph}/degree_histogram")
def count_degrees(ref: RefDep, exchange: ExchangeDep, etype: EtypeQuery = None, load: LoadQuery = True) -> Response:
    """How many nodes have an `in` and an `out` degree of 0, 1, 2 to 3, 4 to 7 and so on; by default, of all edges."""

    def count(graph: Graph) -> Document:
        return graph.client.send(commands.CountDegrees(graph.ref, find_etype(graph, etype) if etype else None, load))

    return exchange.encode(on_graph(exchange.client, ref, count))


@router.get("/graphs/{graph}/keys")
def read_keys(ref: RefDep, exchange: ExchangeDep, ntype: str | None = None) -> Response:
    """Each node's key, or null if nodes are named by position."""
    return exchange.encode(
        on_graph(exchange.client, ref, lambda g: g.client.send(commands.ReadKeys(g.ref, g.types.node(ntype))))
    )


@router.post("/graphs/{graph}/find_nodes", openapi_extra=schemas.request_body(schemas.reference(schemas.NodeSearch)))
def find_nodes(ref: RefDep, exchange: ExchangeDep) -> Response:
    """The `positions` of some keys."""
    search = read_body(schemas.NodeSearch, exchange.body)
    nodes = json_tensors.decode_nodes(search.nodes, search.label)

    def find(graph: Graph) -> Document:
        return graph.client.send(commands.FindNodes(graph.ref, graph.types.node(search.ntype), nodes, search.label))

    return exchange.encode(on_graph(exchange.client, ref, find))


@router.post("/graphs/{graph}/node_flow", openapi_extra=schemas.request_body(schemas.reference(schemas.FlowRequest)))
def sample_blocks(ref: RefDep, exchange: ExchangeDep) -> Response:
    """Sampled `blocks`, the input layer's first. Layer i is the first `sizes[i]` of `nodes`."""
    asked = read_body(schemas.FlowRequest, exchange.body)
    seeds = json_tensors.decode_nodes(asked.seeds, "'seeds'")

    def sample(graph: Graph) -> Document:
        etype = graph.to_canonical_etype(asked.etype)
        return graph.client.send(commands.SampleBlocks(graph.ref, etype, seeds, asked.fanout, asked.seed))

    return exchange.encode(on_graph(exchange.client, ref, sample))


@router.post("/graphs/{graph}/find_edges", openapi_extra=schemas.request_body(schemas.reference(schemas.EdgeSearch)))
def find_edges(ref: RefDep, exchange: ExchangeDep) -> Response:
    """The `src`, `dst` and `edge_ids` of some edges. The reply's nodes are positions."""
    search = read_body(schemas.EdgeSearch, exchange.body)

    def positions(graph: Graph, side: str, ntype: str) -> Any:
        if (raw := getattr(search, side)) is None:
            return None
        if search.keyed or keys.are_text(raw):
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


@router.delete("/graphs/{graph}", status_code=204)
def delete_graph(ref: RefDep, exchange: ExchangeDep) -> None:
    exchange.client.send(commands.DeleteGraph(ref))
